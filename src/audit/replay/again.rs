//! Feeding a log's requests to the scheduler again, and comparing its decisions with the record.

use itertools::{EitherOrBoth, Itertools};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::begins_step;
use crate::{
    Code, Error, Result,
    audit::lookup::mode_of,
    decide::{Journal, RULES_VERSION, Scheduler},
    engine::scheduler_at,
    event::{Event, Mode, Origin, Record},
    model::{RoundId, Timestamp, words},
    store::{Records, Store},
};

/// Each difference costs a copy of the scheduler, and more than this many say nothing new.
const MOST_DIFFERENCES: u64 = 1_000;

/// What came of deciding again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replayed {
    /// The rounds decided again.
    pub rounds: u64,
    /// How many rounds, or requests decided at once, came out otherwise. Each starts from the
    /// recorded state, so that one difference does not cause the next.
    pub differing: u64,
    /// The recorded decisions compared.
    pub decisions: u64,
    /// The event at which it gave up, after too many differences.
    pub stopped_at: Option<u64>,
    /// The first difference.
    pub first: Option<Difference>,
}

/// One place where the record and the scheduler disagree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// The round. Absent: it is in what followed at once from a request.
    pub round: Option<RoundId>,
    /// The event.
    pub seq: u64,
    /// Its time.
    pub at: Timestamp,
    /// What the log says. Absent: the recorded decisions had ended.
    pub recorded: Option<Event>,
    /// What the scheduler decides. Absent: nothing more.
    pub replayed: Option<Event>,
    /// What explains it.
    pub reason: Reason,
    /// The version of the rules that the log was decided by.
    pub recorded_rules_version: u32,
    /// The version of this fairlog's rules.
    pub rules_version: u32,
    /// What the hash chain shows, if it is broken.
    pub damage: Option<String>,
}

words! {
    /// Why a replay differs.
    pub enum Reason {
        /// The log is not as it was written.
        Damage = "damage",
        /// The log is intact, and was decided by another version of the rules.
        Rules = "rules",
        /// The chain is sound and the rules are the same: the log was rewritten with its chain, or
        /// fairlog has a fault.
        Unexplained = "unexplained",
    }
}

/// Decides again all that follows event `after`, up to and including event `last`.
pub fn replay(store: &mut Store, after: u64, last: u64) -> Result<Replayed> {
    if mode_of(store)? == Mode::Observed {
        return Err(Error::conflict(
            "another scheduler decided this history, so fairlog has no decisions to check",
        )
        .hint("to see what fairlog would decide, use `fairlog replay --set policy.order=fair`"));
    }
    let mut replay = Replay {
        scheduler: scheduler_at(store, after)?,
        recorded: None,
        second: Store::open(store.path())?,
        journal: Journal::default(),
        rules_version: RULES_VERSION,
        result: Replayed::default(),
    };
    // The step that `last` is in may go on, and only the whole of it can be compared.
    let head = store.head()?.seq;
    let outcome = replay.run(store.records(after + 1..=head), last);
    let Replay { mut result, .. } = replay;
    match &mut result.first {
        // A changed event often makes later ones impossible, but the difference came first.
        Some(first) => match store.check_chain(None) {
            Err(error) if error.code == Code::Damaged => {
                (first.reason, first.damage) = (Reason::Damage, Some(error.message));
            }
            checked => checked.and(outcome)?,
        },
        None => outcome.map_err(|error| error.hint("run `fairlog verify`"))?,
    }
    Ok(result)
}

struct Replay {
    scheduler: Scheduler,
    /// From the first difference on: the fold of the record, to carry on from after each.
    recorded: Option<Scheduler>,
    /// For looking back while the first connection reads ahead.
    second: Store,
    journal: Journal,
    /// Those of the latest round.
    rules_version: u32,
    result: Replayed,
}

impl Replay {
    fn run(&mut self, records: Records<'_>, last: u64) -> Result<()> {
        let mut step: Vec<Record> = Vec::new();
        for record in records {
            let record = record?;
            if begins_step(&record) {
                self.step(&step)?;
                step.clear();
                if record.seq > last {
                    break;
                }
                if self.result.differing == MOST_DIFFERENCES {
                    self.result.stopped_at = Some(record.seq);
                    break;
                }
            }
            step.push(record);
        }
        self.step(&step)
    }

    fn step(&mut self, step: &[Record]) -> Result<()> {
        let Some(first) = step.first() else { return Ok(()) };
        let Self { scheduler, journal, result, .. } = self;
        journal.records.clear();
        journal.now = first.at;
        let round = match (&first.event, first.origin) {
            (Event::Round(round), Origin::Decision) => {
                scheduler.round(round.seed, journal)?;
                (self.rules_version, result.rounds) = (round.rules_version, result.rounds + 1);
                Some(round.round)
            }
            (request, Origin::Request) => {
                let accepted = scheduler.submit_event(request.clone(), journal);
                accepted.map_err(Error::damaged)?;
                None
            }
            // What was observed, or the rest of a step that began before the window.
            _ => {
                let mut folds = [scheduler].into_iter().chain(&mut self.recorded);
                return folds.try_for_each(|each| step.iter().try_for_each(|one| each.fold(one)));
            }
        };
        result.decisions += step.len() as u64 - 1;
        let Some(pair) = step.iter().zip_longest(&journal.records).find(|pair| !agree(pair)) else {
            return self.follow_record(step);
        };
        result.differing += 1;
        result.first.get_or_insert_with(|| Difference {
            round,
            seq: pair.into_left().seq,
            at: first.at,
            recorded: pair.left().map(|record| record.event.clone()),
            replayed: pair.right().map(|record| record.event.clone()),
            reason: if self.rules_version == RULES_VERSION {
                Reason::Unexplained
            } else {
                Reason::Rules
            },
            recorded_rules_version: self.rules_version,
            rules_version: RULES_VERSION,
            damage: None,
        });
        if self.recorded.is_none() {
            self.recorded = Some(scheduler_at(&mut self.second, first.seq - 1)?);
        }
        self.follow_record(step)?;
        self.scheduler = self.recorded.clone().expect("it was just set");
        Ok(())
    }

    fn follow_record(&mut self, step: &[Record]) -> Result<()> {
        let Some(recorded) = &mut self.recorded else { return Ok(()) };
        step.iter().try_for_each(|record| recorded.fold(record))
    }
}

fn agree(pair: &EitherOrBoth<&Record>) -> bool {
    let EitherOrBoth::Both(recorded, replayed) = pair else { return false };
    (recorded.seq, recorded.at) == (replayed.seq, replayed.at)
        && match (&recorded.event, &replayed.event) {
            // Other rules that come to the same decisions are no difference.
            (Event::Round(recorded), Event::Round(replayed)) => recorded.round == replayed.round,
            (recorded, replayed) => recorded == replayed,
        }
}
