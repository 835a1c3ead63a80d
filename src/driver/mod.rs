//! Real processes: the commands that launch and delete grants, and the trees that hold them.
//!
//! No scheduling logic. The commands come from a file of the server's own, never from the log.

mod byte_range;
mod call;
pub mod devices;
mod file;
pub mod gpus;
pub mod lock;
pub mod tree;
pub mod witness;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use self::call::Call;
pub use self::{call::environment, file::Driver};
use crate::{
    decide::{Request, Scheduler},
    event::Launched,
    model::{GrantId, GrantState, Name, Span, words},
    state::{Grant, State},
};

/// The longest pause before another try.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How long a failed launch slows further launches on its host.
const FAILURE_MEMORY: Span = Span::from_secs(600);

words! {
    /// What a driver is asked to do.
    pub enum Step {
        /// Bring a grant into being.
        Launch = "launch",
        /// Remove whatever there is of it.
        Delete = "delete",
        /// Test whether a warm grant is still usable.
        Check = "check",
    }
}

impl Step {
    fn due(grant: &Grant) -> Option<Self> {
        match grant.state {
            GrantState::Building => Some(Self::Launch),
            GrantState::Ending if grant.until.is_none() => Some(Self::Delete),
            GrantState::Ready => Some(Self::Check),
            _ => None,
        }
    }

    /// Deletes go first, as they free capacity. Checks go last, as no demand waits for them.
    fn get_sort_key(self) -> u8 {
        match self {
            Self::Delete => 0,
            Self::Launch => 1,
            Self::Check => 2,
        }
    }
}

/// How a call went: what it printed, or why it failed.
#[derive(Debug)]
pub struct Report {
    grant: GrantId,
    step: Step,
    result: Result<Name, Name>,
}

/// A step that a grant needs.
#[derive(Debug)]
struct Task {
    step: Step,
    driver: usize,
    failures: u32,
    last_error: Option<Name>,
    not_before: Instant,
    running: Option<JoinHandle<()>>,
}

impl Task {
    fn new(step: Step, driver: usize, not_before: Instant) -> Self {
        Self { step, driver, failures: 0, last_error: None, not_before, running: None }
    }
}

/// Whether `request` reports a failed check of a grant that is no longer warm. Such a grant has
/// been claimed or held during the check, and its user decides when it ends.
pub fn is_stale_check(request: &Request, state: &State) -> bool {
    let Request::Release { grants, .. } = request else { return false };
    grants.iter().any(|id| state.grants.get(id).is_none_or(|it| it.state != GrantState::Ready))
}

/// Makes the calls that the state asks for. It keeps nothing that a restart would miss: a grant
/// that is `building` or waits to be deleted is itself the record that a call is owed.
pub struct Drivers {
    drivers: Vec<Driver>,
    locks: PathBuf,
    report: Arc<dyn Fn(Report) + Send + Sync>,
    tasks: FxHashMap<GrantId, Task>,
    /// The last event that `tasks` takes account of.
    seq: u64,
    /// The last event before the first review. No server was checking the grants that were warm then.
    start_seq: Option<u64>,
    /// The hosts that have been found to lack a driver.
    undriven: BTreeSet<Name>,
    stopping: Arc<AtomicBool>,
}

impl Drivers {
    /// `report` is called on other threads. What it is given belongs in [`Self::settle`].
    pub fn new(
        drivers: Vec<Driver>,
        locks: PathBuf,
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        Self {
            drivers,
            locks,
            report: Arc::new(report),
            tasks: FxHashMap::default(),
            seq: 0,
            start_seq: None,
            undriven: BTreeSet::new(),
            stopping: Arc::default(),
        }
    }

    /// Starts the calls that are due. What `scheduler` has folded must be committed.
    pub fn review(&mut self, scheduler: &Scheduler) {
        let state = scheduler.state();
        if std::mem::replace(&mut self.seq, state.seq) != state.seq {
            self.find_tasks(scheduler);
        }
        let mut busy = vec![0; self.drivers.len()];
        let (now, mut due) = (Instant::now(), Vec::new());
        for (id, task) in &self.tasks {
            match task.running {
                Some(_) => busy[task.driver] += 1,
                None if task.not_before <= now => {
                    // Checks recur, so the longest overdue goes first. Other calls go in grant order.
                    let check_due_at = (task.step == Step::Check).then_some(task.not_before);
                    due.push((task.step.get_sort_key(), check_due_at, *id));
                }
                None => {}
            }
        }
        due.sort_unstable();
        for (.., id) in due {
            let task = self.tasks.get_mut(&id).expect("it was just seen");
            let driver = &self.drivers[task.driver];
            if busy[task.driver] == driver.concurrency.get() {
                continue;
            }
            busy[task.driver] += 1;
            let step = task.step;
            let call = Call::new(driver, step, scheduler, &state.grants[&id], &self.locks);
            let (report, stopping) = (Arc::clone(&self.report), Arc::clone(&self.stopping));
            task.running = Some(std::thread::spawn(move || {
                let result = call.run(&stopping);
                if !stopping.load(Ordering::Relaxed) {
                    report(Report { grant: id, step, result });
                }
            }));
        }
    }

    /// What to record of a finished call, unless it is to be tried again.
    pub fn settle(&mut self, Report { grant, step, result }: Report) -> Option<Request> {
        // The grant may have moved on during the call.
        self.seq = 0;
        let task = self.tasks.get_mut(&grant)?;
        task.running = None;
        task.last_error = result.as_ref().err().cloned();
        task.failures += u32::from(result.is_err());
        // This also spaces out the tries if what is returned here cannot be stored.
        task.not_before = Instant::now() + pause(task.failures.max(1));
        match &result {
            Ok(_) if step == Step::Check => {
                task.not_before = Instant::now() + self.drivers[task.driver].check_interval.into();
            }
            Ok(_) => tracing::info!(%grant, %step, "driver succeeded"),
            Err(reason) => tracing::warn!(%grant, %step, ?reason, task.failures, "driver failed"),
        }
        match (step, result) {
            (Step::Launch, Ok(output)) => Some(Request::Launched(Launched { grant, output })),
            (Step::Launch, Err(reason)) if task.failures > self.drivers[task.driver].retries => {
                Some(Request::LaunchFailed { grant, reason })
            }
            (Step::Delete, Ok(_)) => Some(Request::Deleted(grant)),
            (Step::Check, Err(reason)) => {
                Some(Request::Release { grants: vec![grant], failed: true, reason: Some(reason) })
            }
            (Step::Check, Ok(_)) | (_, Err(_)) => None,
        }
    }

    /// Returns the last error of each grant whose `delete` command is failing.
    pub fn get_delete_errors(&self) -> BTreeMap<GrantId, Name> {
        let deletes = self.tasks.iter().filter(|(_, task)| task.step == Step::Delete);
        deletes.filter_map(|(id, task)| Some((*id, task.last_error.clone()?))).collect()
    }

    fn find_tasks(&mut self, scheduler: &Scheduler) {
        let state = scheduler.state();
        self.tasks.retain(|id, task| {
            task.running.is_some()
                || state.grants.get(id).is_some_and(|grant| Step::due(grant) == Some(task.step))
        });
        // Warm stock is granted again as soon as its failed launch is deleted, and would spin.
        let failures: FxHashMap<_, _> = state.failures.recent(state.at, FAILURE_MEMORY).collect();
        for grant in scheduler.iter_grants_in_transit() {
            let Some(step) = Step::due(grant) else { continue };
            let Some(driver) = self.drivers.iter().position(|it| it.serves(&grant.host)) else {
                if self.undriven.insert(grant.host.clone()) {
                    tracing::error!(host = %grant.host, "its grants wait: --drivers gives it none");
                }
                continue;
            };
            let is_stock_launch = step == Step::Launch && grant.demand.is_none();
            let failures = failures.get(&grant.host).filter(|_| is_stock_launch);
            let not_before = Instant::now() + pause(failures.map_or(0, |count| *count as u32));
            self.tasks.entry(grant.id).or_insert(Task::new(step, driver, not_before));
        }
        if self.drivers.iter().any(|driver| !driver.check.is_empty()) {
            self.add_check_tasks(state);
        }
    }

    fn add_check_tasks(&mut self, state: &State) {
        let is_startup = *self.start_seq.get_or_insert(state.seq) == state.seq;
        for grant in state.grants.values() {
            if grant.state != GrantState::Ready
                || self.tasks.contains_key(&grant.id)
                || !state.config.hosts.get(&grant.host).is_some_and(|host| host.driver)
            {
                continue;
            }
            let Some(index) = self.drivers.iter().position(|it| it.serves(&grant.host)) else {
                continue;
            };
            let driver = &self.drivers[index];
            if !driver.check.is_empty() {
                // The delay also limits the rate of relaunches if every check fails.
                let delay = if is_startup { Span::ZERO } else { driver.check_interval };
                let task = Task::new(Step::Check, index, Instant::now() + delay.into());
                self.tasks.insert(grant.id, task);
            }
        }
    }
}

impl Drop for Drivers {
    /// Ends the calls under way. The next server makes them again.
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.tasks.drain().filter_map(|(_, task)| task.running).for_each(|call| _ = call.join());
    }
}

fn pause(failures: u32) -> Duration {
    (Duration::from_millis(500) * ((1 << failures.min(16)) - 1)).min(LONGEST_PAUSE)
}
