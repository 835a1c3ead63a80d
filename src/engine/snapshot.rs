//! Snapshots, so that opening a store costs what is live and not what has happened.

use serde::de::IgnoredAny;

use crate::{
    Error, Result,
    decide::{FairShareState, RULES_VERSION, Scheduler},
    event::Record,
    fault_injection::is_injected,
    state::State,
    store::Store,
};

/// Snapshots of any other version are ignored. Raise the first term when the form of [`State`]
/// changes; [`FairShareState`] changes only with the rules.
pub const SNAPSHOT_VERSION: u32 = 4_000 + RULES_VERSION;

/// Folding this many events takes a few milliseconds, so closer snapshots would gain nothing.
const LEAST_GAP: u64 = 2_000;

/// Bytes of snapshot that each event pays for: under a quarter of what even a small one takes.
const BYTES_PER_EVENT: u64 = 32;

/// About what one host, demand or grant takes in a snapshot.
const BYTES_PER_ENTRY: u64 = 200;

/// Decides when a snapshot is due.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spacing {
    last_seq: u64,
    /// After one turned out larger than it was expected to be: the event by which it is paid for.
    not_before: u64,
}

impl Spacing {
    /// A snapshot of `scheduler`, if enough has happened since the last one to pay for it.
    pub fn take(&mut self, scheduler: &Scheduler) -> Option<Vec<u8>> {
        self.take_of(scheduler.state(), scheduler.fair_share())
    }

    pub fn take_of(&mut self, state: &State, memory: &FairShareState) -> Option<Vec<u8>> {
        let entries = (state.config.hosts.len() + state.demands.len() + state.grants.len()) as u64;
        let gap = LEAST_GAP.max(entries * BYTES_PER_ENTRY / BYTES_PER_EVENT);
        if state.seq < self.not_before.max(self.last_seq + gap) {
            return None;
        }
        let body = serde_json::to_vec(&(state, memory)).expect("state has text or number keys");
        self.not_before = self.last_seq + body.len() as u64 / BYTES_PER_EVENT;
        (state.seq >= self.not_before).then(|| {
            self.last_seq = state.seq;
            body
        })
    }
}

/// The two folds that a snapshot holds, unless it cannot be read.
pub fn decode_snapshot(body: &[u8]) -> Option<(State, FairShareState)> {
    serde_json::from_slice(body).ok()
}

/// The scheduler as of the latest snapshot no later than event `seq`, or else an empty one.
pub(super) fn restore(store: &mut Store, seq: u64) -> Result<(Scheduler, Spacing)> {
    let folds = store.snapshot(SNAPSHOT_VERSION, seq)?.and_then(|(_, body)| decode_snapshot(&body));
    let (state, memory) = folds.unwrap_or_default();
    let spacing = Spacing { last_seq: state.seq, not_before: 0 };
    Ok((
        Scheduler::restore(
            state,
            if is_injected("snapshot-without-fair-share") {
                FairShareState::default()
            } else {
                memory
            },
        ),
        spacing,
    ))
}

/// The scheduler just after event `seq`.
pub fn scheduler_at(store: &mut Store, seq: u64) -> Result<Scheduler> {
    let (mut scheduler, _) = restore(store, seq)?;
    fold_to(store, scheduler.state().seq, seq, |record| scheduler.fold(record))?;
    Ok(scheduler)
}

/// The state just after event `seq`. Cheaper than [`scheduler_at`], as it builds no index.
pub fn state_at(store: &mut Store, seq: u64) -> Result<State> {
    let snapshot = store.snapshot(SNAPSHOT_VERSION, seq)?;
    let folds =
        snapshot.and_then(|(_, body)| serde_json::from_slice::<(State, IgnoredAny)>(&body).ok());
    let mut state = folds.map(|(state, _)| state).unwrap_or_default();
    fold_to(store, state.seq, seq, |record| state.apply(record))?;
    Ok(state)
}

/// Folds the events after `from`, up to and including `to`.
pub(super) fn fold_to(
    store: &mut Store,
    from: u64,
    to: u64,
    mut fold: impl FnMut(&Record) -> Result<()>,
) -> Result<()> {
    let mut reached = from;
    if from < to {
        for record in store.records(from + 1..=to) {
            fold(&record?).map_err(|error| error.hint("run `fairlog verify`"))?;
            reached += 1;
        }
    }
    if reached != to {
        let message =
            format!("the log should reach event {to}, but what was read of it reaches {reached}");
        return Err(Error::damaged(message).hint("run `fairlog verify`"));
    }
    Ok(())
}
