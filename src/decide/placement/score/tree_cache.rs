//! A cache of [`HostTree`]s. Each is updated lazily from a list of changed hosts, so a tentative
//! placement and its roll-back cost almost nothing.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{host_tree::HostTree, weighers::ScoreContext};
use crate::decide::placement::{FeasibleHostSet, HostId};

/// The least recently used trees are evicted when all trees hold more hosts than this in total.
const MAX_LEAVES: usize = 1 << 20;

/// The feasible set id, the device size bucket, and the key of the fragmentation estimator.
type TreeKey = (usize, Option<u32>, Option<(usize, i8)>);

#[derive(Clone, Debug, Default)]
pub(in crate::decide::placement) struct TreeCache {
    /// Each tree has the number of its first unseen change.
    trees: FxHashMap<TreeKey, (HostTree, usize)>,
    leaf_count: usize,
    /// Starts at the change numbered `first_change`.
    changed_hosts: Vec<HostId>,
    first_change: usize,
}

impl TreeCache {
    /// Records that the free capacity, state or counts of `host` may have changed.
    pub fn mark_changed(&mut self, host: HostId) {
        if self.leaf_count == 0 {
            return;
        }
        // A tree with more unseen changes than hosts is rebuilt, so older entries are not needed.
        if self.changed_hosts.len() >= 2 * self.leaf_count {
            self.changed_hosts.drain(..self.leaf_count);
            self.first_change += self.leaf_count;
        }
        self.changed_hosts.push(host);
    }

    /// Returns the up-to-date tree of `set` for a unit of `size`.
    pub fn get_tree(
        &mut self,
        context: ScoreContext<'_>,
        set: &Arc<FeasibleHostSet>,
        size: &[i64],
    ) -> &mut HostTree {
        // Packing ranks hosts with a small free device fraction first. With one tree per power of
        // two of the request, larger units never visit those hosts.
        let amounts =
            size.iter().zip(&context.pool.is_device_axis).filter(|(_, is_device)| **is_device);
        let size_bucket = amounts.map(|(amount, _)| amount.leading_zeros()).min().unwrap_or(0);
        let size_bucket = context.requests_devices().then_some(size_bucket);
        let key = (set.id, size_bucket, context.estimator.map(|estimator| estimator.key));
        while self.leaf_count > MAX_LEAVES && !self.trees.contains_key(&key) {
            self.evict_oldest_tree();
        }
        let end = self.first_change + self.changed_hosts.len();
        let (tree, next_change) = self.trees.entry(key).or_insert_with(|| {
            self.leaf_count += set.hosts.len();
            (HostTree::new(context, set, size), end)
        });
        let start = std::mem::replace(next_change, end).checked_sub(self.first_change);
        tree.refresh(context, size, start.map(|start| &self.changed_hosts[start..]));
        tree
    }

    fn evict_oldest_tree(&mut self) {
        let oldest = self.trees.iter().min_by_key(|(_, (_, next_change))| *next_change);
        let key = *oldest.expect("`leaf_count` is not 0").0;
        let (tree, _) = self.trees.remove(&key).expect("`key` is in `trees`");
        self.leaf_count -= tree.leaf_count();
    }
}
