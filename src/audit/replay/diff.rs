//! Comparing two logs, such as a record and a what-if of it.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Measures, tally::Tally};
use crate::{
    Result,
    event::{Event, Record},
    model::{Config, Timestamp, config::Key},
    state::State,
    store::{Records, Store},
};

/// How two logs differ. Each pair is in the order in which they were named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// Whether both give and end the same grants, at the same times and in the same order.
    pub same: bool,
    /// The first event of each where that is not so. Absent on one side: that log has no more.
    pub first: Option<[Option<Record>; 2]>,
    /// The entries in which their last configs differ.
    pub config: Vec<EntryDiff>,
    /// How each went.
    pub measures: [Measures; 2],
}

/// One config entry in two logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EntryDiff {
    /// The entry.
    pub key: Key,
    /// Its value in each. Absent: there is none.
    pub values: [Option<Value>; 2],
}

/// Compares the whole of two logs.
pub fn diff(a: &mut Store, b: &mut Store) -> Result<Diff> {
    let tally = |store: &mut Store| store.time_of(1).map(|from| Tally::new(State::default(), from));
    let (mut tally_a, mut tally_b) = (tally(a)?, tally(b)?);
    let (mut a, mut b, mut first) = (a.records(..), b.records(..), None);
    loop {
        match [next_turn(&mut a, &mut tally_a)?, next_turn(&mut b, &mut tally_b)?] {
            [None, None] => break,
            [Some(a), Some(b)] if agree(&a, &b) => {}
            pair => _ = first.get_or_insert(pair),
        }
    }
    Ok(Diff {
        same: first.is_none(),
        first,
        config: entries([&tally_a.state().config, &tally_b.state().config]),
        measures: [tally_a, tally_b].map(|tally| tally.finish(Timestamp::EPOCH)),
    })
}

/// Reads on to the next event that gives or ends a grant.
fn next_turn(records: &mut Records<'_>, tally: &mut Tally) -> Result<Option<Record>> {
    for record in records {
        let record = record?;
        tally.see(&record)?;
        if matches!(record.event, Event::Granted(_) | Event::Claimed(_) | Event::Ended(_)) {
            return Ok(Some(record));
        }
    }
    Ok(None)
}

/// Rounds are numbered, and hosts scored, in each log's own way.
fn agree(a: &Record, b: &Record) -> bool {
    a.at == b.at
        && match (&a.event, &b.event) {
            (Event::Granted(a), Event::Granted(b)) => {
                (a.demand, &a.label, &a.host, &a.resources, &a.assignment)
                    == (b.demand, &b.label, &b.host, &b.resources, &b.assignment)
            }
            (Event::Claimed(a), Event::Claimed(b)) => (a.grant, a.demand) == (b.grant, b.demand),
            (Event::Ended(a), Event::Ended(b)) => (a.grant, a.outcome) == (b.grant, b.outcome),
            _ => false,
        }
}

fn entries(configs: [&Config; 2]) -> Vec<EntryDiff> {
    let keys = configs.iter().flat_map(|config| config.keys()).sorted().dedup();
    let entries =
        keys.map(|key| EntryDiff { values: configs.map(|config| config.entry(&key)), key });
    entries.filter(|entry| entry.values[0] != entry.values[1]).collect()
}
