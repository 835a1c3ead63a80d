//! Small facts about a log, each found without loading all that is live.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use crate::{
    Error, Result,
    event::{Event, Mode, Record},
    model::{Config, RoundId},
    store::{Bounds, Store},
};

/// How long a query that is used as a test may run.
const TEST_LIMIT: Duration = Duration::from_secs(30);

pub fn mode_of(store: &mut Store) -> Result<Mode> {
    match store.records(1..=1).next().transpose()?.map(|record| record.event) {
        Some(Event::Created(created)) => Ok(created.mode),
        _ => {
            Err(Error::damaged("the log does not start with `created`")
                .hint("run `fairlog verify`"))
        }
    }
}

/// In an exported window, the event with which its opening state is complete.
pub fn resumption(store: &mut Store) -> Result<Option<Record>> {
    store.records_by_kind("resumed").last().transpose()
}

/// The last `count` events of some `kinds` up to event `last`, or all of them if there are fewer.
pub fn last_of(
    store: &mut Store,
    kinds: &[&'static str],
    mut last: u64,
    count: usize,
) -> Result<Vec<Record>> {
    let (mut found, mut length) = (Vec::new(), 256);
    while last > 0 && found.len() < count {
        let before = last.saturating_sub(length);
        let earlier: Vec<Record> = store.records_of(kinds, before + 1..=last).try_collect()?;
        found.splice(..0, earlier);
        (last, length) = (before, length * 2);
    }
    Ok(found.split_off(found.len().saturating_sub(count)))
}

/// The last round to have begun by event `seq`, or 0.
pub fn last_round(store: &mut Store, seq: u64) -> Result<RoundId> {
    Ok(match last_of(store, &["round", "resumed"], seq, 1)?.pop().map(|record| record.event) {
        Some(Event::Round(round)) => round.round,
        Some(Event::Resumed(resumed)) => resumed.last_round,
        _ => RoundId::default(),
    })
}

/// The entries in force just after event `seq`. It does not say which revision set each.
pub fn config_at(store: &mut Store, seq: u64) -> Result<Config> {
    let (mut changes, mut revision) = (Vec::new(), 0);
    for record in store.records_by_kind("configured").filter_ok(|record| record.seq <= seq) {
        if let Event::Configured(configured) = record?.event {
            changes.extend(configured.changes);
            revision = configured.revision;
        }
    }
    // All as one revision, since each makes a copy of the config.
    let mut config = Config::default().revised(&changes).map_err(Error::damaged)?;
    config.revision = revision;
    Ok(config)
}

/// The first value that a query gives over the log up to event `seq`. With no row, it is null.
pub fn first_value(store: &mut Store, sql: &str, seq: Option<u64>) -> Result<Value> {
    let rows = store.query_within(sql, seq, Bounds { rows: 1, ..TEST_LIMIT.into() })?.rows;
    Ok(rows.into_iter().flatten().next().unwrap_or_default())
}

/// Null, zero and empty text are not true.
pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !matches!(text.as_str(), "" | "0" | "false"),
        number => number.as_f64() != Some(0.0),
    }
}
