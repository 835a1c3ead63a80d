//! The status of each group, as the CLI and the API report it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    GroupId, Quotas, ROOT, WideSize, entitlement::EntitlementTable, remainder::get_last_remainders,
    tree::UNLIMITED,
};
use crate::{
    decide::DecayedUsage,
    model::{Name, Resources, Timestamp},
    state::State,
};

/// Amounts by resource in display units: cores, devices, bytes. A quota may be fractional.
pub type Amounts = BTreeMap<Name, f64>;

/// Where one group stands. Except for `own_quota`, figures take in the groups under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Standing")]
pub struct GroupStatus {
    /// Empty: the root.
    pub name: Name,
    /// Absent for the root.
    pub parent: Option<Name>,
    /// The root's is 0.
    pub depth: usize,
    /// Its share, as the config gives it.
    pub share: Option<f64>,
    /// Its fixed quota, as the config gives it.
    pub fixed_quota: Option<Resources>,
    /// Its ceiling, as the config gives it.
    pub ceiling: Resources,
    /// Its part of the hosts that are up, after any scaling.
    pub quota: Amounts,
    /// What its children leave of that.
    pub own_quota: Amounts,
    /// The most that it may use, from its ceiling or because it refuses surplus.
    pub cap: Amounts,
    /// What it uses and waits for.
    pub requested: Amounts,
    /// What it would have, in whole units, if the pool were shared out afresh.
    pub entitled: Amounts,
    /// Held and ending grants included.
    pub in_use: Amounts,
    /// What it uses beyond its quota.
    pub borrowed: Amounts,
    /// Leaves out demands that no host could serve.
    pub waiting: Amounts,
    /// The part of the pool that it has used lately, fading with `policy.half-life`.
    pub recent_use: f64,
}

impl GroupStatus {
    /// Returns each set of amounts with its JSON key.
    pub fn list_amounts(&self) -> [(&'static str, &Amounts); 8] {
        [
            ("quota", &self.quota),
            ("own_quota", &self.own_quota),
            ("cap", &self.cap),
            ("requested", &self.requested),
            ("entitled", &self.entitled),
            ("in_use", &self.in_use),
            ("borrowed", &self.borrowed),
            ("waiting", &self.waiting),
        ]
    }

    /// Removes the amounts of every resource except `resource`.
    pub fn retain_resource(&mut self, resource: &str) {
        let Self { quota, own_quota, cap, requested, entitled, in_use, borrowed, waiting, .. } =
            self;
        for amounts in [quota, own_quota, cap, requested, entitled, in_use, borrowed, waiting] {
            amounts.retain(|name, _| name == resource);
        }
    }
}

impl Quotas {
    /// Returns the status of every group, in pre-order.
    pub fn list_group_statuses(
        &self,
        state: &State,
        usage: &DecayedUsage,
        now: Timestamp,
    ) -> Vec<GroupStatus> {
        let tree = &*self.tree;
        let table = EntitlementTable::new(self, |_| true, &get_last_remainders(self, state));
        let decayed_usage = self.sum_decayed_usage(usage, now);
        let waiting = self.sum_subtrees(|id, axis| self.loads[id].waiting[axis]);
        let entitled = self
            .sum_subtrees(|id, axis| table.by_axis[axis].get(id).map_or(0, |share| share.rounded));

        let build_status = |id: GroupId| {
            let (node, account) = (&tree.nodes[id], &self.loads[id].subtree);
            let used: WideSize =
                (0..tree.pool.len()).map(|axis| account.get_occupied(axis)).collect();
            let amounts = |amount: &dyn Fn(usize) -> Option<f64>| -> Amounts {
                let to_entry = |(axis, name): (usize, &Name)| {
                    Some((name.clone(), amount(axis)? / tree.get_unit_scale(axis) as f64))
                };
                tree.axes.names().iter().enumerate().filter_map(to_entry).collect()
            };
            let get_quota = |axis: usize| Some(&node.quotas[axis]).filter(|quota| quota.is_binding);
            let cap = |axis: usize| {
                let surplus_limit =
                    if node.config.autoregroup { UNLIMITED } else { node.surplus_limit[axis] };
                node.ceiling[axis].min(surplus_limit)
            };
            GroupStatus {
                name: tree.names[id].clone(),
                parent: node.parent.map(|parent| tree.names[parent].clone()),
                depth: tree.iter_path(id).count() - 1,
                share: node.config.share,
                fixed_quota: node.config.quota.clone(),
                ceiling: node.config.ceiling.clone(),
                quota: amounts(&|axis| Some(get_quota(axis)?.subtree.to_f64())),
                own_quota: amounts(&|axis| Some(get_quota(axis)?.own.to_f64())),
                cap: amounts(&|axis| (cap(axis) != UNLIMITED).then_some(cap(axis) as f64)),
                requested: amounts(&|axis| Some((used[axis] + waiting[id][axis]) as f64)),
                entitled: amounts(&|axis| {
                    tree.divided_axes.contains(&axis).then_some(entitled[id][axis] as f64)
                }),
                in_use: amounts(&|axis| Some(used[axis] as f64)),
                borrowed: amounts(&|axis| {
                    Some((used[axis] as f64 - get_quota(axis)?.subtree.to_f64()).max(0.0))
                }),
                waiting: amounts(&|axis| Some(waiting[id][axis] as f64)),
                recent_use: decayed_usage[id].1,
            }
        };

        let (mut statuses, mut stack) = (Vec::new(), vec![ROOT]);
        while let Some(id) = stack.pop() {
            statuses.push(build_status(id));
            stack.extend(tree.nodes[id].children.iter().rev());
        }
        statuses
    }

    pub(super) fn sum_subtrees(&self, own: impl Fn(GroupId, usize) -> i128) -> Vec<WideSize> {
        let axes = 0..self.tree.pool.len();
        let mut sums: Vec<WideSize> = (0..self.loads.len())
            .map(|id| axes.clone().map(|axis| own(id, axis)).collect())
            .collect();
        for (id, node) in self.tree.nodes.iter().enumerate().rev() {
            if let Some(parent) = node.parent {
                for axis in axes.clone() {
                    sums[parent][axis] += sums[id][axis];
                }
            }
        }
        sums
    }
}
