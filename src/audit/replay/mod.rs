//! Deciding the past again: as it was, to check the record, or under another config.

mod again;
mod diff;
mod measures;
mod past;
mod step;
mod tally;

pub(super) use self::step::{begins_step, end_of_step};
pub use self::{
    again::{Difference, Reason, Replayed, replay},
    diff::{Diff, EntryDiff, diff},
    measures::{Measures, Use, Waits},
    past::Past,
};
