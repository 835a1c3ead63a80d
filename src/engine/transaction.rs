//! What happens between taking the lock and committing.

use rustc_hash::FxHashMap;

use super::Clock;
use crate::{
    Error, Result,
    decide::{Journal, Request, Scheduler},
    event::{Event, Record},
    fault_injection::is_injected,
    model::{Name, RoundId, Timestamp, check_name},
    state::State,
    store::Store,
};

/// A long round is appended in parts of this many events, on another thread, while it goes on.
/// Nothing is committed until it is over.
const PART: usize = 2_048;

/// Requests and rounds that are committed together, all at one time.
#[derive(Debug)]
pub struct Transaction<'a> {
    scheduler: &'a mut Scheduler,
    /// Absent in a dry run before there is a store.
    store: Option<&'a mut Store>,
    journal: Journal,
    /// How many of the journal's records are already in the store, if they are to go there at all.
    appended: Option<usize>,
    /// The journal index of each demand that has an idempotency key, by user and key.
    keys: FxHashMap<(Name, Name), usize>,
}

impl<'a> Transaction<'a> {
    /// Starts on `scheduler`. Only [`Engine::transact`](super::Engine::transact) stores what is recorded.
    pub fn new(scheduler: &'a mut Scheduler, store: Option<&'a mut Store>, clock: Clock) -> Self {
        let now = clock.now(scheduler.state().mode, scheduler.state().at);
        Self {
            scheduler,
            store,
            journal: Journal { now, ..Journal::default() },
            appended: None,
            keys: FxHashMap::default(),
        }
    }

    /// Starts within [`Store::write`], to be stored.
    pub(super) fn storing(
        scheduler: &'a mut Scheduler,
        store: &'a mut Store,
        clock: Clock,
    ) -> Self {
        Self { appended: Some(0), ..Self::new(scheduler, Some(store), clock) }
    }

    /// Its records, and how many of them have been appended.
    pub(super) fn finish(self) -> (Vec<Record>, usize) {
        (self.journal.records, self.appended.unwrap_or(0))
    }

    /// The scheduler, with all that has been recorded so far.
    pub fn scheduler(&self) -> &Scheduler {
        self.scheduler
    }

    /// The store, which may not yet have what this transaction has recorded.
    pub fn store(&mut self) -> Option<&mut Store> {
        self.store.as_deref_mut()
    }

    /// Borrows the state together with [`Self::store`].
    pub fn get_state_and_store(&mut self) -> (&State, Option<&mut Store>) {
        (self.scheduler.state(), self.store.as_deref_mut())
    }

    /// The time of its events.
    pub fn now(&self) -> Timestamp {
        self.journal.now
    }

    /// All that has been recorded so far.
    pub fn records(&self) -> &[Record] {
        &self.journal.records
    }

    /// Records a request. One that is refused leaves the transaction as it was.
    pub fn submit(&mut self, actor: &Name, request: Request) -> Result<()> {
        let start = self.act_as(actor)?;
        self.scheduler.submit(request, &mut self.journal)?;
        for (place, record) in self.journal.records.iter().enumerate().skip(start) {
            if let Event::Demanded(demand) = &record.event
                && let Some(key) = demand.key.as_deref()
            {
                self.keys.insert((demand.user.clone(), key.clone()), place);
            }
        }
        Ok(())
    }

    /// Runs a round, with a fresh seed.
    pub fn round(&mut self, actor: &Name) -> Result<Option<RoundId>> {
        self.round_with_seed(actor, rand::random())
    }

    /// As [`Self::round`], with a seed of the caller's choosing.
    pub fn round_with_seed(&mut self, actor: &Name, seed: u32) -> Result<Option<RoundId>> {
        self.act_as(actor)?;
        let Self { scheduler, store: Some(store), journal, appended: Some(appended), .. } = self
        else {
            return self.scheduler.round(seed, &mut self.journal);
        };
        std::thread::scope(|scope| {
            let (sender, parts) = std::sync::mpsc::channel::<Vec<Record>>();
            let mut work = Some(move || parts.into_iter().try_for_each(|part| store.append(&part)));
            let mut writer = None;
            let round = scheduler.round_with_observer(seed, journal, &mut |records| {
                if records.len() - *appended >= PART {
                    writer = writer.take().or_else(|| work.take().map(|work| scope.spawn(work)));
                    // This fails only once the writer has, and that is reported below.
                    _ = sender.send(records[*appended..].to_vec());
                    *appended = records.len();
                }
            });
            drop(sender);
            let written = writer.map_or(Ok(Ok(())), |writer| writer.join());
            written.map_err(|_| Error::internal("the thread that appends has stopped"))??;
            round
        })
    }

    /// The `demanded` event of `user` that has the idempotency `key`, committed or not.
    pub fn demand_by_key(&mut self, user: &str, key: &str) -> Result<Option<Record>> {
        match (self.keys.get(&(user.into(), key.into())), &mut self.store) {
            (Some(place), _) => Ok(Some(self.journal.records[*place].clone())),
            (None, _) if is_injected("committed-key-not-found") => Ok(None),
            (None, Some(store)) => store.demand_by_key(user, key),
            (None, None) => Ok(None),
        }
    }

    fn act_as(&mut self, actor: &Name) -> Result<usize> {
        check_name("actor", actor)?;
        self.journal.actor.clone_from(actor);
        Ok(self.journal.records.len())
    }
}
