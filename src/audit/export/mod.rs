//! A log as JSON Lines, to be taken elsewhere and read back: whole or a window of it, with real
//! names or made-up ones.

mod addresses;
mod excerpt;
mod file;
mod names;
mod pseudonymise;

use std::io::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::file::{read, sniff};
use self::{excerpt::Opening, file::Writer, names::Names, pseudonymise::Pseudonymiser};
use super::replay::end_of_step;
use crate::{
    Result,
    event::{Event, Mode},
    model::Timestamp,
    store::Store,
};

/// What an export holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Exported {
    /// The kind of store that it came from.
    pub mode: Mode,
    /// All its events.
    pub events: u64,
    /// Of those, the ones from before its window that give the opening state.
    pub carried: u64,
    /// When its window begins.
    pub since: Timestamp,
    /// The time of its last event.
    pub until: Timestamp,
}

/// Writes the events after `after`, up to and including `last`, with the state that they start from.
pub fn write(
    store: &mut Store,
    after: u64,
    last: u64,
    pseudonymise: bool,
    out: impl Write,
) -> Result<Exported> {
    // Reading an export back makes a new chain, which would give a damaged log a clean record.
    let head = store.check_chain(None).map_err(|error| error.hint("run `fairlog verify`"))?.seq;
    let after = end_of_step(store, after.min(head), head)?;
    let last = end_of_step(store, last.min(head).max(after).max(1), head)?;
    let mut renamer = match pseudonymise {
        true => Some(Pseudonymiser::new(Names::learn(store, last)?)),
        false => None,
    };
    let mut opening = (after > 1).then(Opening::default);
    let is_copy = opening.is_none() && renamer.is_none() && last == head;
    let mut writer = Writer::new(out)?;
    for record in store.records(1..=last) {
        let mut record = record?;
        if let Some(renamer) = &mut renamer {
            record = renamer.follow(record)?;
        }
        if let (Event::Created(created), false) = (&mut record.event, is_copy) {
            created.store = Uuid::new_v4();
        }
        let seq = record.seq;
        match &mut opening {
            Some(opening) => opening.see(record)?,
            None => writer.write(record)?,
        }
        if let Some(opening) = opening.take_if(|_| seq == after) {
            opening.finish().into_iter().try_for_each(|record| writer.write(record))?;
        }
    }
    writer.finish()
}
