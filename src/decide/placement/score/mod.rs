//! Scores: the order among the hosts that pass the filters.

pub(super) mod fragmentation;
mod host_tree;
mod scarcity;
pub(super) mod tree_cache;
pub(super) mod weighers;
