//! The transaction: lock, fold what others appended, decide, append, commit, and only then answer.

mod bulk;
mod clock;
mod snapshot;
mod transaction;

use std::path::Path;

use uuid::Uuid;

pub use self::{
    bulk::BulkWriter,
    clock::{Clock, ClockSkew},
    snapshot::{SNAPSHOT_VERSION, decode_snapshot, scheduler_at, state_at},
    transaction::Transaction,
};
use self::{clock::JumpDetector, snapshot::Spacing};
use crate::{
    Code, Result,
    decide::{Journal, Request, Scheduler},
    event::{Created, Mode},
    fault_injection::is_injected,
    model::{Name, Timestamp, check_name},
    state::State,
    store::{NewStore, Store, is_vacant},
};

/// The request that begins a new log.
pub fn creation(mode: Mode) -> Request {
    Request::Create(Created { store: Uuid::new_v4(), mode })
}

/// A store with its scheduler. Any number of processes may each have one on the same file.
#[derive(Debug)]
pub struct Engine {
    /// The time of each transaction.
    pub clock: Clock,
    store: Store,
    jump_detector: JumpDetector,
    /// Absent until first needed, and after a failure that may have left it ahead of the store.
    loaded: Option<(Scheduler, Spacing)>,
}

impl Engine {
    /// Opens an existing store.
    pub fn open(path: &Path, clock: Clock) -> Result<Self> {
        Ok(Self {
            clock,
            store: Store::open_to_write(path)?,
            jump_detector: JumpDetector::default(),
            loaded: None,
        })
    }

    /// Opens a store, first making a live one if there is none.
    pub fn open_or_create(path: &Path, clock: Clock, actor: &Name) -> Result<Self> {
        if is_vacant(path) {
            check_name("actor", actor)?;
            let now = clock.now(Mode::Live, Timestamp::EPOCH);
            let mut journal = Journal { now, actor: actor.clone(), records: Vec::new() };
            Scheduler::default().submit(creation(Mode::Live), &mut journal)?;
            let mut new = NewStore::create_live(path)?;
            new.store.write(|store| {
                store.append(&journal.records)?;
                clock.record_boot_time(store)
            })?;
            match new.publish(false) {
                // Another process made it first, which serves as well.
                Err(error) if error.code == Code::Conflict => {}
                published => published?,
            }
        }
        Self::open(path, clock)
    }

    /// The store, for reading.
    pub fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    /// The scheduler, caught up with all that any process has committed.
    pub fn scheduler(&mut self) -> Result<&Scheduler> {
        let loaded = catch_up(&mut self.store, self.loaded.take())?;
        Ok(&self.loaded.insert(loaded).0)
    }

    /// The scheduler as the last call left it, which may be behind other processes.
    pub fn last_seen(&self) -> Option<&Scheduler> {
        self.loaded.as_ref().map(|(scheduler, _)| scheduler)
    }

    /// The state once caught up, with the store and the time.
    pub fn present(&mut self) -> Result<(&State, &mut Store, Timestamp)> {
        let loaded = catch_up(&mut self.store, self.loaded.take())?;
        let state = self.loaded.insert(loaded).0.state();
        let now = self.jump_detector.get_time(self.clock, &mut self.store, state.mode, state.at)?;
        Ok((state, &mut self.store, now))
    }

    /// Runs `work` as one transaction. If this returns `Ok`, all that it recorded is on disk.
    pub fn transact<T>(
        &mut self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        if self.loaded.is_none() {
            // Loading can take a while, and others need not wait for it.
            self.scheduler()?;
        }
        let Self { store, loaded, clock, jump_detector } = self;
        let (value, committed) = store.write(|store| {
            let (mut scheduler, mut spacing) = catch_up(store, loaded.take())?;
            let state = scheduler.state();
            let now = jump_detector.get_time(*clock, store, state.mode, state.at)?;
            let mut transaction = Transaction::storing(&mut scheduler, store, Clock::Fixed(now));
            let result = work(&mut transaction);
            let (records, appended) = transaction.finish();
            if (records.is_empty() || is_injected("state-kept-after-rollback"))
                && result.as_ref().is_err_and(|error| error.code != Code::Internal)
            {
                // A refusal changed nothing, so a server need not load everything again.
                *loaded = Some((scheduler, spacing));
                return result.map(|value| (value, None));
            }
            let value = result?;
            store.append(&records[appended..])?;
            jump_detector.save(store)?;
            if let Some(body) = spacing.take(&scheduler).filter(|_| !records.is_empty()) {
                store.put_snapshot(SNAPSHOT_VERSION, scheduler.state().seq, body)?;
            }
            Ok((value, Some((scheduler, spacing))))
        })?;
        *loaded = committed;
        Ok(value)
    }

    /// Runs `work` on a copy, and stores nothing.
    pub fn dry_run<T>(
        &mut self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut copy = self.scheduler()?.clone();
        let state = copy.state();
        let now = self.jump_detector.get_time(self.clock, &mut self.store, state.mode, state.at)?;
        work(&mut Transaction::new(&mut copy, Some(&mut self.store), Clock::Fixed(now)))
    }
}

impl Drop for Engine {
    /// Freeing a large state takes long enough to notice, and nobody need wait for it.
    fn drop(&mut self) {
        const LARGE: usize = 10_000;
        if let Some(loaded) =
            self.loaded.take_if(|(scheduler, _)| scheduler.state().demands.len() > LARGE)
        {
            _ = std::thread::Builder::new().spawn(move || drop(loaded));
        }
    }
}

fn catch_up(
    store: &mut Store,
    loaded: Option<(Scheduler, Spacing)>,
) -> Result<(Scheduler, Spacing)> {
    let head = store.head()?.seq;
    let (mut scheduler, spacing) = match loaded {
        Some(loaded) => loaded,
        None => snapshot::restore(store, head)?,
    };
    snapshot::fold_to(store, scheduler.state().seq, head, |record| scheduler.fold(record))?;
    Ok((scheduler, spacing))
}
