//! Filters: whether a unit may run on a host.

pub(super) mod affinity;
mod assignment;
pub(super) mod devices;
mod matching;
pub(super) mod numa;
pub(super) mod rules;
