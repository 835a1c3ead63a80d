//! The quota tree, each group's entitlement, and the order in which groups are scheduled.
//!
//! Three values constrain a group, from weakest to strongest. Its *entitlement* only affects the
//! order. Its *guarantee* decides who may preempt whom. Its hard *limits* are never exceeded.

mod admission;
mod entitlement;
mod entitlement_log;
mod group_order;
mod guarantee;
mod limits;
mod rational;
mod remainder;
mod status;
mod tree;

use std::{collections::BTreeMap, sync::Arc};

use smallvec::SmallVec;

pub use self::{
    group_order::{GroupOrder, GroupStanding},
    guarantee::PreemptionBasis,
    limits::{LimitId, LimitUsage},
    status::{Amounts, GroupStatus},
};
use self::{
    limits::{LimitAccount, UsageKind},
    tree::QuotaTree,
};
use super::{
    DecayedUsage,
    resources::{ResourceAxes, Size},
};
use crate::{
    model::{Config, Demand, Name, Timestamp},
    state::Grant,
};

/// The index of a declared group. It is valid until the config changes.
pub type GroupId = usize;

/// The root group, which schedules the demands that have no declared group.
pub const ROOT: GroupId = 0;

/// An amount of each resource, wide enough for sums over the pool.
type WideSize = SmallVec<i128, 4>;

/// The quota tree, with each group's used and waiting amounts. Rebuilt when the config changes.
#[derive(Clone, Debug)]
pub struct Quotas {
    tree: Arc<QuotaTree>,
    /// Indexed by group.
    loads: Vec<GroupLoad>,
    /// By axis: the number of waiting units of each amount. Empty if no group is declared.
    waiting_amounts: Vec<BTreeMap<i64, i64>>,
}

/// The used and waiting amounts of one group.
#[derive(Clone, Debug)]
struct GroupLoad {
    /// This and `waiting` cover only the demands in the group itself.
    used: WideSize,
    waiting: WideSize,
    units_waiting: i64,
    /// By axis: the number of waiting units that request that resource.
    units_by_axis: SmallVec<i64, 4>,
    /// The usage of the group and its descendants.
    subtree: LimitAccount,
    /// The part of `subtree` under each user limit, by user or `@team`.
    users: BTreeMap<Name, LimitAccount>,
    /// By axis: its own and its subtree's entitlement. Set only for `preempt-up-to: entitlement`.
    entitlements: Vec<(i128, i128)>,
}

impl Quotas {
    /// Builds the tree of `config` with no usage. `pool` is the capacity of the hosts that are up.
    pub fn new(config: &Config, axes: &ResourceAxes, pool: &[i128]) -> Self {
        let tree = QuotaTree::new(config, axes, pool);
        let empty_load = GroupLoad {
            used: std::iter::repeat_n(0, pool.len()).collect(),
            waiting: std::iter::repeat_n(0, pool.len()).collect(),
            units_waiting: 0,
            units_by_axis: std::iter::repeat_n(0, pool.len()).collect(),
            subtree: LimitAccount::new(pool.len()),
            users: BTreeMap::new(),
            entitlements: Vec::new(),
        };
        let axis_count = if config.groups.is_empty() { 0 } else { pool.len() };
        Self {
            loads: vec![empty_load; tree.nodes.len()],
            waiting_amounts: vec![BTreeMap::new(); axis_count],
            tree: Arc::new(tree),
        }
    }

    /// Recomputes the quotas for a new `pool` under the same `config`.
    pub fn resize_pool(&mut self, config: &Config, pool: &[i128]) {
        self.tree = Arc::new(QuotaTree::new(config, &self.tree.axes, pool));
    }

    /// Each group's name, by id.
    pub fn names(&self) -> &[Name] {
        &self.tree.names
    }

    /// Returns the group that `name` is scheduled as: itself, or its nearest declared ancestor.
    pub fn resolve_group(&self, name: &str) -> GroupId {
        self.tree.resolve_group(name)
    }

    /// Returns the group that is declared as `name`.
    pub fn find_declared_group(&self, name: &str) -> Option<GroupId> {
        self.tree.find_declared_group(self.tree.strip_root_prefix(name))
    }

    /// Whether `group` is `ancestor` or one of its descendants.
    pub fn is_within(&self, group: GroupId, ancestor: GroupId) -> bool {
        self.tree.iter_path(group).any(|id| id == ancestor)
    }

    /// Adds `units` waiting units of `size` to `group`. A negative `units` removes them.
    pub fn add_waiting(&mut self, group: GroupId, size: &[i64], units: i64) {
        let load = &mut self.loads[group];
        add_scaled(&mut load.waiting, size, units);
        load.units_waiting += units;
        for (count, _) in load.units_by_axis.iter_mut().zip(size).filter(|(_, size)| **size > 0) {
            *count += units;
        }
        for (amounts, amount) in self.waiting_amounts.iter_mut().zip(size) {
            adjust_count(amounts, *amount, units);
        }
    }

    /// Adds `units` grants of `size` to `demand`. A negative `units` reverts that exactly. Held
    /// grants count as used; ending grants do not.
    pub fn add_used(&mut self, group: GroupId, demand: &Demand, size: &[i64], units: i64) {
        add_scaled(&mut self.loads[group].used, size, units);
        for id in self.tree.iter_path(group) {
            self.loads[id].add_usage(&self.tree, id, UsageKind::Used, demand, size, units);
        }
    }

    /// Adds a `grant` of `size` if `sign` is 1, and removes it if `sign` is -1.
    pub fn adjust_grant(&mut self, demand: &Demand, grant: &Grant, size: &[i64], sign: i64) {
        let group = self.resolve_group(&demand.group);
        if grant.counts_as_use() {
            return self.add_used(group, demand, size, sign);
        }
        for id in self.tree.iter_path(group) {
            self.loads[id].add_usage(&self.tree, id, UsageKind::Ending, demand, size, sign);
        }
    }

    /// Returns what remains of `amounts` after the usage of the demands in `group` itself.
    pub fn subtract_usage(&self, group: GroupId, amounts: &[i64]) -> Size {
        let pairs = amounts.iter().zip(&self.loads[group].used);
        pairs.map(|(amount, used)| (i128::from(*amount) - used).max(0) as i64).collect()
    }

    /// Whether the demands in `group` itself use any resource.
    pub fn has_usage(&self, group: GroupId) -> bool {
        self.loads[group].used.iter().any(|amount| *amount > 0)
    }

    /// Returns each group's own and subtree decayed usage, as fractions of the pool.
    fn sum_decayed_usage(&self, usage: &DecayedUsage, now: Timestamp) -> Vec<(f64, f64)> {
        let mut sums = vec![(0.0, 0.0); self.loads.len()];
        for (name, fraction) in usage.iter_group_fractions(now, self.tree.policy.half_life) {
            let group = self.resolve_group(name);
            sums[group].0 += fraction;
            for id in self.tree.iter_path(group) {
                sums[id].1 += fraction;
            }
        }
        sums
    }

    /// Returns the allocation step of `axis`: the smallest positive amount of any waiting unit.
    fn get_granularity(&self, axis: usize) -> i128 {
        let min = self.waiting_amounts.get(axis).and_then(|amounts| amounts.range(1..).next());
        min.map_or(1, |(amount, _)| i128::from(*amount))
    }

    /// Whether, on some axis, the pool's free amount is below that of every waiting unit.
    pub fn is_pool_full(&self) -> bool {
        self.waiting_amounts.iter().enumerate().any(|(axis, amounts)| {
            let free = self.tree.pool[axis] - self.loads[ROOT].subtree.used[axis];
            amounts.first_key_value().is_some_and(|(min, _)| i128::from(*min) > free.max(0))
        })
    }

    /// Returns each group's priority among its siblings, or an empty vector if none is set.
    fn compute_priorities(&self) -> Vec<i64> {
        if !self.tree.has_priorities {
            return Vec::new();
        }
        let mut priorities = vec![0; self.loads.len()];
        let mut highest: Vec<Option<i64>> =
            self.loads.iter().map(|load| (load.units_waiting > 0).then_some(0)).collect();
        for (id, node) in self.tree.nodes.iter().enumerate().rev() {
            let inherited = if node.config.priority_fence { None } else { highest[id] };
            priorities[id] = i64::from(node.config.priority) + inherited.unwrap_or(0);
            if let (Some(parent), Some(_)) = (node.parent, highest[id]) {
                highest[parent] = highest[parent].max(Some(priorities[id]));
            }
        }
        priorities
    }
}

fn add_scaled(total: &mut [i128], size: &[i64], units: i64) {
    for (sum, amount) in total.iter_mut().zip(size) {
        *sum += i128::from(*amount) * i128::from(units);
    }
}

/// Adds `delta` to the count of `key`, and removes the entry if it becomes 0.
fn adjust_count<K: Ord + Copy>(counts: &mut BTreeMap<K, i64>, key: K, delta: i64) {
    let count = counts.entry(key).or_default();
    *count += delta;
    if *count == 0 {
        counts.remove(&key);
    }
}
