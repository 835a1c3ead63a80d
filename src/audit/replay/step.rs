//! A step is a request, an observation or the start of a round, with the decisions that follow at
//! once. No replay can start or stop within one.

use crate::{
    Result,
    event::{Event, Origin, Record},
    store::Store,
};

pub fn begins_step(record: &Record) -> bool {
    record.origin != Origin::Decision || matches!(record.event, Event::Round(_))
}

/// The last event of the step that event `seq` is in.
pub fn end_of_step(store: &mut Store, mut seq: u64, head: u64) -> Result<u64> {
    for record in store.records(seq + 1..=head) {
        let record = record?;
        if begins_step(&record) {
            break;
        }
        seq = record.seq;
    }
    Ok(seq.min(head))
}
