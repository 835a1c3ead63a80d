//! The writer's loop.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{Receiver, Sender},
    },
    time::{Duration, Instant},
};

use rustc_hash::FxHashSet;

use super::{
    Job, Order, Reply, Signs, Watcher, batch,
    liveness::{Liveness, SILENT},
};
use crate::{
    Code, Error, Result,
    api::{
        Receipt,
        live::{FAIRLOG, Standing, Timer},
    },
    audit::why::GrantFaults,
    decide::Request,
    driver::{Drivers, lock},
    engine::{Clock, Engine},
    event::Mode,
    model::HostState,
    server::{Settings, busy, metrics::EventCounter},
    store::create_lock_directory,
};

/// The most jobs taken at once, which bounds how long the first waits for the last.
const BATCH: usize = 1_024;

/// How often an idle writer looks at the time and for what other processes have appended.
const TICK: Duration = Duration::from_millis(100);

/// A review looks at all that is live. It then rests this many times as long as it took, so that
/// it follows each commit in a small pool and cannot crowd out writes in a large one.
const REST: u32 = 20;

pub(super) struct Work {
    /// Dropped first, so that no call outlives the lock below.
    drivers: Drivers,
    engine: Engine,
    timer: Timer,
    liveness: Liveness,
    /// As last published for `why`.
    faults: GrantFaults,
    watchers: Vec<Watcher>,
    is_stopping: bool,
    next_review: Instant,
    /// The last event that watchers have been told of.
    reviewed: u64,
    signs: Arc<Signs>,
    /// Two servers would each launch every grant, and lapse the leases renewed with the other.
    _only_server: File,
}

impl Work {
    pub fn new(
        db: &Path,
        clock: Clock,
        settings: &Settings,
        jobs: Sender<Job>,
        signs: Arc<Signs>,
    ) -> Result<Self> {
        let mut engine = Engine::open(db, clock)?;
        let state = engine.scheduler()?.state();
        if state.mode != Mode::Live {
            return Err(Error::conflict(format!("this store is {}, not live", state.mode))
                .hint("look at it with `fairlog ui`"));
        }
        let locks = create_lock_directory(db)?;
        let path = locks.join("server");
        let only_server = lock::open(&path).map_err(|fault| lock::failed(&path, &fault))?;
        if only_server.try_lock().is_err() {
            return Err(Error::conflict("another server has this store").at(db.display()));
        }
        for host in state.config.hosts.values().filter(|host| !host.driver) {
            if settings.drivers.iter().any(|driver| driver.serves(&host.name)) {
                tracing::warn!(host = %host.name, "its driver is unused: it lacks `driver: true`");
            }
        }
        let report = move |report| _ = jobs.send(Job::Driven(report));
        Ok(Self {
            faults: GrantFaults::read(db, state.store),
            liveness: Liveness::new(state, settings, locks.clone()),
            drivers: Drivers::new(settings.drivers.clone(), locks, report),
            engine,
            timer: Timer::default(),
            watchers: Vec::new(),
            is_stopping: false,
            next_review: Instant::now(),
            reviewed: 0,
            signs,
            _only_server: only_server,
        })
    }

    pub fn create_event_counter(&mut self) -> Result<EventCounter> {
        Ok(EventCounter::new(self.engine.scheduler()?.state(), Arc::clone(&self.signs.counters)))
    }

    pub fn run(mut self, inbox: &Receiver<Job>) {
        let mut patience = Duration::ZERO;
        loop {
            let first = inbox.recv_timeout(patience).ok();
            let jobs: Vec<_> = first.into_iter().chain(inbox.try_iter()).take(BATCH).collect();
            let (is_last, is_idle) =
                (jobs.iter().any(|it| matches!(it, Job::Stop)), jobs.is_empty());
            let turn = catch_unwind(AssertUnwindSafe(|| self.turn(jobs, is_idle)));
            let turn = turn.unwrap_or_else(|_| self.reopen());
            if let Err(error) = &turn {
                self.note(Some(error));
            }
            if is_last {
                return;
            }
            let rest = self.next_review.saturating_duration_since(Instant::now());
            patience = if is_idle { TICK.max(rest) } else { TICK.min(rest) };
        }
    }

    /// After a panic, the old connection rolls back whatever it had begun.
    fn reopen(&mut self) -> Result<()> {
        let path = self.engine.store().path().to_owned();
        self.engine = Engine::open(&path, self.engine.clock)?;
        Err(Error::internal("the writer failed, and has read the store again"))
    }

    /// Notes whether the store could be written. Only a change is logged.
    fn note(&self, fault: Option<&Error>) {
        if let Some(error) = fault.filter(|error| error.code == Code::Busy) {
            return tracing::warn!(error = ?error.message, "cannot write just now");
        }
        let was_healthy = self.signs.healthy.swap(fault.is_none(), Relaxed);
        match fault {
            Some(error) if was_healthy => tracing::error!(error = ?error.message, "cannot write"),
            None if !was_healthy => tracing::info!("writing again"),
            _ => {}
        }
    }

    fn turn(&mut self, jobs: Vec<Job>, is_idle: bool) -> Result<()> {
        let (mut orders, mut reports) = (Vec::new(), Vec::new());
        let (mut watchers, mut looks) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Write(order, reply, _place) => orders.push((*order, reply)),
                Job::Watch(watcher) => watchers.push(watcher),
                Job::Look(look) => looks.push(look),
                Job::Driven(report) => {
                    self.signs.counters.driver_calls.inc();
                    reports.extend(self.drivers.settle(report));
                }
                Job::EndWatches | Job::Stop => self.is_stopping = true,
            }
        }
        while !(orders.is_empty() && reports.is_empty()) {
            // A retry that has caught up with its first try goes in the next commit.
            let mut keys = FxHashSet::default();
            let is_retry = |(order, _): &mut (Order, _)| {
                order.key.clone().is_some_and(|key| !keys.insert((order.token.user().clone(), key)))
            };
            let retries = orders.extract_if(.., is_retry).collect();
            self.commit(std::mem::take(&mut reports), std::mem::replace(&mut orders, retries));
        }
        let is_due = is_idle || self.is_stopping || Instant::now() >= self.next_review;
        if !watchers.is_empty() || !looks.is_empty() {
            self.admit(watchers)?;
            let (_, _, now) = self.engine.present()?;
            let scheduler = self.engine.last_seen().expect("`present` loads the scheduler");
            looks.into_iter().for_each(|look| look(scheduler, now));
        }
        if is_due {
            let start = Instant::now();
            let reviewed = self.review();
            self.next_review = Instant::now() + (start.elapsed() * REST).min(TICK * REST);
            reviewed?;
        }
        Ok(())
    }

    fn commit(&mut self, reports: Vec<Request>, orders: Vec<(Order, Reply<Receipt>)>) {
        let start = Instant::now();
        let (orders, replies): (Vec<_>, Vec<_>) = orders.into_iter().unzip();
        let hosts: Vec<_> = orders.iter().map(|order| order.deed.host().cloned()).collect();
        let committed = self.engine.transact(|transaction| {
            let answers = batch::run(transaction, reports, orders)?;
            Ok((answers, transaction.scheduler().state().seq))
        });
        self.note(committed.as_ref().err());
        let answers = match committed {
            Ok((answers, seq)) => {
                self.signs.counters.record_commit(answers.len(), start.elapsed());
                self.announce(seq);
                answers
            }
            Err(error) => vec![Err(error); replies.len()],
        };
        for ((answer, reply), host) in answers.into_iter().zip(replies).zip(hosts) {
            let was_heard = answer.as_ref().map_or_else(|it| it.code == Code::Busy, |_| true);
            host.into_iter().filter(|_| was_heard).for_each(|host| self.liveness.beat(host));
            _ = reply.send(answer);
        }
    }

    fn announce(&self, seq: u64) {
        self.signs.head.send_if_modified(|head| std::mem::replace(head, seq) != seq);
    }

    /// Renews, and answers those who need not wait.
    fn admit(&mut self, watchers: Vec<Watcher>) -> Result<()> {
        let (state, store, now) = self.engine.present()?;
        self.liveness.step(state);
        for mut watcher in watchers {
            let id = watcher.demand;
            let renewed = watcher.renewer.iter().try_for_each(|token| {
                token.owns(id, state)?;
                self.liveness.renew(id);
                Ok(())
            });
            // A renewal is answered in time for the next.
            let lease = state.demands.get(&id).and_then(|live| live.demand.lease);
            if let Some(lease) = lease.filter(|_| watcher.renewer.is_some()) {
                let left = watcher.deadline.saturating_duration_since(Instant::now());
                watcher.deadline = Instant::now() + left.min(Duration::from(lease) / 3);
            }
            let answer = match renewed.and_then(|()| Standing::of(id, state, store, now)) {
                Ok(it) if watcher.watch.is_met(&it) || watcher.deadline <= Instant::now() => Ok(it),
                // The lease is renewed, so the response must not be an error.
                Ok(standing) if watcher.place.is_none() && watcher.renewer.is_some() => {
                    Ok(standing)
                }
                Ok(_) if watcher.place.is_none() => Err(busy("long polls")),
                Ok(_) => {
                    self.watchers.push(watcher);
                    continue;
                }
                Err(error) => Err(error),
            };
            _ = watcher.reply.send(answer);
        }
        Ok(())
    }

    fn review(&mut self) -> Result<()> {
        // Those who wait hear what has happened even while nothing more can be written.
        let tended = if self.is_stopping { Ok(()) } else { self.tend() };
        let (state, store, now) = self.engine.present()?;
        let has_changed = std::mem::replace(&mut self.reviewed, state.seq) != state.seq;
        for watcher in std::mem::take(&mut self.watchers) {
            let is_over = self.is_stopping || watcher.deadline <= Instant::now();
            let standing =
                (is_over || has_changed).then(|| Standing::of(watcher.demand, state, store, now));
            let is_news = |it: &Result<_>| it.as_ref().map_or(true, |it| watcher.watch.is_met(it));
            match standing.filter(|standing| is_over || is_news(standing)) {
                Some(standing) => _ = watcher.reply.send(standing),
                None if watcher.reply.is_closed() => {}
                None => self.watchers.push(watcher),
            }
        }
        let seq = state.seq;
        if let Some(scheduler) = self.engine.last_seen().filter(|_| !self.is_stopping) {
            self.drivers.review(scheduler);
        }
        self.announce(seq);
        if has_changed && tended.is_ok() {
            self.note(None);
        }
        tended
    }

    fn tend(&mut self) -> Result<()> {
        let (state, store, now) = self.engine.present()?;
        self.liveness.step(state);
        let (lapsed, overdue_leases) = self.liveness.lapsed(state, now);
        let (overdue, hosts) = (overdue_leases.len() as u64, self.liveness.silent(state));
        let delete_errors = self.drivers.get_delete_errors();
        let faults = GrantFaults { store: state.store, delete_errors, overdue_leases };
        if faults != self.faults {
            if let Err(error) = faults.write(store.path()) {
                tracing::warn!(%error, "cannot publish failing deletes and overdue leases");
            }
            self.faults = faults;
        }
        if self.signs.counters.leases_overdue.set(overdue) < overdue {
            tracing::warn!(leases = overdue, "keeping the grants of machines that are silent");
        }
        lapsed.iter().for_each(|demand| tracing::info!(%demand, "its lease ran out"));
        if !hosts.is_empty() {
            tracing::warn!(?hosts, "heartbeats stopped");
            let mark = Request::Mark { hosts, state: HostState::Down, reason: Some(SILENT) };
            self.engine.transact(|transaction| {
                transaction.submit(&FAIRLOG, mark)?;
                transaction.round(&FAIRLOG)
            })?;
        }
        self.timer.tend(&mut self.engine, lapsed)
    }
}
