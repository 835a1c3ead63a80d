//! Auditing a log: its hash chain, its fold, its snapshots and the promises that decisions keep.

mod caps;
mod promises;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{caps::Caps, promises::Promises};
use super::threads::alongside;
use crate::{
    Code, Result,
    decide::Scheduler,
    engine::{SNAPSHOT_VERSION, decode_snapshot},
    event::{Mode, Record},
    model::words,
    store::{Hash, Store},
};

/// More faults than this are counted, not listed.
const LISTED: usize = 20;

/// What an audit found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// Whether every check passed.
    pub sound: bool,
    /// The events in the log.
    pub events: u64,
    /// The hash that stands for all of them. Kept elsewhere, it later shows a cut or rewritten log.
    pub head: Hash,
    /// The grants and claims checked.
    pub grants: u64,
    /// The snapshots that agree with the fold.
    pub snapshots: u64,
    /// The snapshots that cannot be read. They are passed over, and nothing is lost.
    pub unreadable_snapshots: u64,
    /// How many faults there are.
    pub fault_count: u64,
    /// The first few of them.
    pub faults: Vec<Fault>,
}

/// One failed check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// Which check.
    pub check: Check,
    /// The place and what is wrong there.
    pub message: String,
}

words! {
    /// What a log is checked for.
    pub enum Check {
        /// No event was changed, removed, moved or added.
        Chain = "chain",
        /// Each event can be read, and can follow those before it.
        Fold = "fold",
        /// Each snapshot is what the fold gives.
        Snapshot = "snapshot",
        /// No decision gives out more than a host has.
        Capacity = "capacity",
        /// No device or pinned CPU is given out twice.
        Device = "device",
        /// No decision takes a group, a user or a team past a ceiling or a `max-running`.
        Cap = "cap",
        /// A grant lands only on a host that is up and serves its label.
        Host = "host",
        /// A gang starts whole, together if it asks to be, and is preempted whole.
        Gang = "gang",
        /// A held grant is never taken for a demand.
        Hold = "hold",
        /// What a grant repeats of its demand and round is true.
        Record = "record",
        /// Decisions and observations stay in the kinds of store that may hold them.
        Origin = "origin",
    }
}

impl Verified {
    fn add(&mut self, check: Check, message: String) {
        self.fault_count += 1;
        if self.faults.len() < LISTED {
            self.faults.push(Fault { check, message });
        }
    }

    /// Damage is a finding. Any other failure means that there is no answer.
    fn note<T>(&mut self, check: Check, result: Result<T>) -> Result<()> {
        match result {
            Err(error) if error.code == Code::Damaged => self.add(check, error.message),
            other => drop(other?),
        }
        Ok(())
    }
}

/// Audits the whole log. `earlier` is the head that a previous audit gave.
pub fn verify(store: &mut Store, earlier: Option<Hash>) -> Result<Verified> {
    // In this order, so that a snapshot which a writer adds meanwhile is not taken to be past the end.
    let snapshots = store.snapshot_seqs(SNAPSHOT_VERSION)?;
    let (head, mut second) = (store.head()?, Store::open(store.path())?);
    let mut found = Verified::default();
    let (chain, fold) = alongside(
        |give| store.read_checked(earlier, |record| _ = give(record)),
        |records| fold(records, &mut second, &snapshots, &mut found),
    );
    let head = *chain.as_ref().unwrap_or(&head);
    (found.events, found.head) = (head.seq, head.hash);
    if head.seq == 0 {
        found.add(Check::Fold, "the log has no events".to_owned());
    }
    if let Some(seq) = snapshots.iter().find(|seq| **seq > head.seq) {
        found.add(
            Check::Snapshot,
            format!("there is a snapshot of event {seq}, so the log has lost its end"),
        );
    }
    found.note(Check::Fold, fold)?;
    // A broken chain explains all else, so it comes first.
    let others = std::mem::take(&mut found.faults);
    found.note(Check::Chain, chain)?;
    found.faults.extend(others);
    found.sound = found.fault_count == 0;
    Ok(found)
}

fn fold(
    records: &mut dyn Iterator<Item = Result<Record>>,
    store: &mut Store,
    snapshots: &[u64],
    found: &mut Verified,
) -> Result<()> {
    let (mut scheduler, mut promises) = (Scheduler::default(), Promises::default());
    let (mut caps, mut snapshots) = (Caps::default(), snapshots.iter().peekable());
    for record in records {
        let record = record?;
        promises.check(scheduler.state(), &record, found);
        caps.before(scheduler.state(), &record);
        scheduler.fold(&record)?;
        caps.after(scheduler.state(), &record, found);
        if snapshots.next_if(|seq| **seq == record.seq).is_some() {
            check_snapshot(store, &scheduler, found)?;
        }
    }
    promises.close_round(scheduler.state(), found);
    Ok(())
}

fn check_snapshot(store: &mut Store, folded: &Scheduler, found: &mut Verified) -> Result<()> {
    let seq = folded.state().seq;
    let snapshot = store.snapshot(SNAPSHOT_VERSION, seq)?.filter(|(intact, _)| *intact == seq);
    match snapshot.and_then(|(_, body)| decode_snapshot(&body)) {
        None => found.unreadable_snapshots += 1,
        // Nothing is decided in an observed store, so fairness has nothing to remember there.
        Some((state, memory))
            if state == *folded.state()
                && (state.mode == Mode::Observed || memory == *folded.fair_share()) =>
        {
            found.snapshots += 1;
        }
        Some(_) => found.add(
            Check::Snapshot,
            format!("the snapshot of event {seq} is not what the log folds to"),
        ),
    }
    Ok(())
}
