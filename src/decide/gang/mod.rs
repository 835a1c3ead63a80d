//! Gangs start all their units or none. No gang holds some units while it waits for others, so two
//! gangs cannot deadlock.

mod packing;
mod placement;
mod topology;

use std::sync::Arc;

pub use self::{
    packing::{GangPacker, Layout, is_too_large, restore_layout, sum_by_host},
    topology::TopologyDomains,
};
use super::{
    index::Unit,
    resources::{self, Size},
};

/// Units that must start together, each with its count.
pub type UnitCounts = [(Arc<Unit>, u32)];

/// Returns the total size of `units`, which must not be empty.
pub fn sum_sizes(units: &UnitCounts) -> Size {
    let mut total: Size = units[0].0.spec.size.iter().map(|_| 0).collect();
    for (unit, count) in units {
        resources::add_scaled(&mut total, &unit.spec.size, i64::from(*count));
    }
    total
}
