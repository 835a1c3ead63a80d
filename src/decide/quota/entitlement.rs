//! Entitlements: the division of the pool among the groups that request it, one resource at a time.
//!
//! HTCondor gives each group the minimum of its request and its quota, then distributes surplus
//! from the leaves up, by quota, siblings first. One top-down pass of weighted max-min fairness
//! (water-filling) gives the same result, with quotas as weights and requests as upper bounds.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{
    GroupId, Quotas, ROOT,
    rational::Rational,
    remainder::RemainderAllocator,
    tree::{Node, UNLIMITED, Weight},
};

/// The entitlement to one resource of the demands in a group itself, excluding its subgroups.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GroupShare {
    /// The used amount plus the waiting amount.
    pub requested: i128,
    /// The exact entitlement, used for ordering.
    pub exact: f64,
    /// `exact`, rounded down to whole units.
    pub floor: i128,
    /// `floor` plus any remainder units.
    pub rounded: i128,
    /// The entitlement if the request were unbounded. Usage grows in proportion to it, so inflating
    /// a request gains nothing when only a few hosts are feasible.
    pub growth_rate: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct EntitlementTable {
    /// Indexed by axis, then by group. Empty for an axis that quotas do not divide.
    pub by_axis: Vec<Vec<GroupShare>>,
}

impl EntitlementTable {
    /// Divides the pool. A group for which `is_active` is false requests only what it uses.
    /// `last_remainders` is the result of
    /// [`get_last_remainders`](super::remainder::get_last_remainders).
    pub fn new(
        quotas: &Quotas,
        is_active: impl Fn(GroupId) -> bool,
        last_remainders: &[u64],
    ) -> Self {
        let priorities = quotas.compute_priorities();
        let mut by_axis = vec![Vec::new(); quotas.tree.pool.len()];
        for &axis in &quotas.tree.divided_axes {
            let shares = quotas.loads.iter().enumerate().map(|(id, load)| GroupShare {
                requested: load.used[axis] + if is_active(id) { load.waiting[axis] } else { 0 },
                ..GroupShare::default()
            });
            let mut shares: Vec<_> = shares.collect();
            let allocated = divide_resource(quotas, axis, &priorities, &mut shares);
            if shares.iter().any(|share| share.rounded < share.requested) {
                RemainderAllocator::new(quotas, axis, last_remainders, &allocated, &mut shares)
                    .allocate_all();
            }
            by_axis[axis] = shares;
        }
        Self { by_axis }
    }

    /// Iterates over the axes and shares of `group`.
    pub fn iter_shares(
        &self,
        group: GroupId,
    ) -> impl Iterator<Item = (usize, &GroupShare)> + Clone {
        (0..).zip(&self.by_axis).filter_map(move |(axis, shares)| Some((axis, shares.get(group)?)))
    }
}

/// A recipient of a group's allocation: a child, or the demands in the group itself.
struct Member<'a> {
    /// `None` for the group itself.
    child: Option<GroupId>,
    priority: i64,
    quota: &'a Rational,
    weight: &'a Weight,
    /// The request minus `allocated`.
    unmet: Rational,
    allocated: Rational,
}

/// Fills in `shares`, without remainders, and returns the allocation of each subtree.
fn divide_resource(
    quotas: &Quotas,
    axis: usize,
    priorities: &[i64],
    shares: &mut [GroupShare],
) -> Vec<Rational> {
    let (nodes, pool) = (&quotas.tree.nodes, quotas.tree.pool[axis]);
    // `requests` sums the requests of each group's members. `allocated` starts as that sum, clamped
    // to the subtree's limit, and becomes the allocation.
    let mut requests: Vec<Rational> = shares.iter().map(|share| share.requested.into()).collect();
    let mut allocated = vec![Rational::ZERO; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent
            && !requests[id].is_zero()
        {
            let limit = get_subtree_limit(node, axis).filter(|limit| *limit < requests[id]);
            allocated[id] = limit.unwrap_or_else(|| requests[id].clone());
            requests[parent] = &requests[parent] + &allocated[id];
        }
    }

    let granularity = quotas.get_granularity(axis);
    let mut rates = vec![0.0; nodes.len()];
    (allocated[ROOT], rates[ROOT]) = (requests[ROOT].clone().min(pool.into()), pool as f64);
    let mut members = Vec::new();
    for (id, node) in nodes.iter().enumerate().filter(|(id, _)| !requests[*id].is_zero()) {
        let is_met = allocated[id] == requests[id];
        let requested = shares[id].requested;
        let mut set_share = |amount: &Rational, rate: f64| {
            let share = &mut shares[id];
            let floor = if is_met { share.requested } else { amount.floor_to_multiple(1) };
            share.floor =
                if floor == share.requested { floor } else { floor - floor % granularity };
            (share.rounded, share.exact, share.growth_rate) = (share.floor, amount.to_f64(), rate);
        };
        if node.children.is_empty() {
            set_share(&allocated[id], rates[id]);
            continue;
        }

        let subtree =
            |id: GroupId| (Some(id), &nodes[id].quotas[axis].subtree, allocated[id].clone());
        let children = node.children.iter().copied().map(subtree);
        let candidates = children.chain([(None, &node.quotas[axis].own, requested.into())]);
        for ((child, quota, unmet), weight) in candidates.zip(&node.weights[axis]) {
            if !unmet.is_zero() {
                let priority = child.and_then(|child| priorities.get(child).copied()).unwrap_or(0);
                let allocated = Rational::ZERO;
                members.push(Member { child, priority, quota, weight, unmet, allocated });
            }
        }
        let member_rates =
            allocate_to_members((!is_met).then(|| allocated[id].clone()), rates[id], &mut members);
        for member in members.drain(..) {
            let rate = member_rates.get_rate(&member);
            let Some(child) = member.child else {
                set_share(&member.allocated, rate);
                continue;
            };
            rates[child] = get_subtree_limit(&nodes[child], axis)
                .map_or(rate, |limit| rate.min(limit.to_f64()));
            allocated[child] = member.allocated;
        }
    }
    allocated
}

/// Returns the maximum allocation of a subtree, if it has one.
fn get_subtree_limit(node: &Node, axis: usize) -> Option<Rational> {
    let ceiling = (node.ceiling[axis] != UNLIMITED).then(|| node.ceiling[axis].into());
    let quota = node.refuses_surplus(axis).then(|| node.quotas[axis].subtree.clone());
    ceiling.into_iter().chain(quota).min()
}

/// The parameters that give the [`GroupShare::growth_rate`] of each member of one group.
struct GrowthRates {
    /// The rate per unit of weight. If `None`, a member's rate is its allocation.
    per_weight: Option<f64>,
    /// The minimum rate of a member with no quota.
    without_quota: f64,
}

impl GrowthRates {
    fn get_rate(&self, member: &Member) -> f64 {
        match self.per_weight {
            Some(rate) if !member.quota.is_zero() => rate * member.weight.approximate,
            _ => member.allocated.to_f64().max(self.without_quota),
        }
    }
}

/// Divides `scarce_amount` among `members`, or meets every request if it is `None`. `rate` is the
/// growth rate of their group.
fn allocate_to_members(
    scarce_amount: Option<Rational>,
    rate: f64,
    members: &mut [Member],
) -> GrowthRates {
    let has_one_priority = members.iter().map(|member| member.priority).all_equal();
    let mut level = None;
    match scarce_amount {
        None => {
            for member in &mut *members {
                std::mem::swap(&mut member.allocated, &mut member.unmet);
            }
        }
        Some(mut remaining) if has_one_priority => level = water_fill(&mut remaining, members),
        Some(mut remaining) => {
            // Priority applies only to surplus, so every quota is allocated first.
            let mut requests = BTreeMap::new();
            for member in &mut *members {
                let within_quota = (&member.unmet).min(member.quota).clone();
                requests.insert(member.child, std::mem::replace(&mut member.unmet, within_quota));
            }
            water_fill(&mut remaining, members);
            for member in &mut *members {
                member.unmet = &requests[&member.child] - &member.allocated;
            }
            members.sort_by_key(|member| Reverse(member.priority));
            for peers in members.chunk_by_mut(|a, b| a.priority == b.priority) {
                water_fill(&mut remaining, peers);
            }
        }
    }
    let weight_sum: f64 = members.iter().map(|member| member.weight.approximate).sum();
    if !has_one_priority {
        GrowthRates { per_weight: None, without_quota: 0.0 }
    } else if weight_sum > 0.0 {
        GrowthRates { per_weight: level.or(Some(rate / weight_sum)), without_quota: 0.0 }
    } else {
        GrowthRates { per_weight: None, without_quota: rate / members.len() as f64 }
    }
}

/// Moves `remaining` to `members`, each up to `unmet`: in proportion to quota, then equally among
/// those with no quota. Returns the amount per unit of weight if the first step exhausts it.
fn water_fill(remaining: &mut Rational, members: &mut [Member]) -> Option<f64> {
    // Sort by saturation level. Non-negative floats have the same order as their bits.
    members.sort_by_cached_key(|member| {
        let has_no_quota = member.quota.is_zero();
        let weight = if has_no_quota { 1.0 } else { member.weight.approximate };
        (has_no_quota, (member.unmet.to_f64() / weight).to_bits())
    });
    let (with_quota, without_quota) =
        members.split_at_mut(members.partition_point(|member| !member.quota.is_zero()));
    static EQUAL: Rational = Rational::ONE;
    let level = water_fill_sorted(remaining, with_quota, |member| &member.weight.exact);
    water_fill_sorted(remaining, without_quota, |_| &EQUAL);
    level
}

/// As [`water_fill`], for `members` sorted by saturation level, all with positive weights.
fn water_fill_sorted<'a>(
    remaining: &mut Rational,
    members: &mut [Member<'a>],
    get_weight: impl Fn(&Member<'a>) -> &'a Rational,
) -> Option<f64> {
    let mut weight_sum: Rational = members.iter().map(&get_weight).sum();
    let mut level: Option<Rational> = None;
    for member in members {
        let (weight, unmet) = (get_weight(member), &member.unmet);
        if level.is_none() && unmet * &weight_sum > &*remaining * weight {
            level = Some(&*remaining / &weight_sum);
            *remaining = Rational::ZERO;
        }
        let amount = match &level {
            Some(level) => (level * weight).min(unmet.clone()),
            None => {
                (*remaining, weight_sum) = (&*remaining - unmet, &weight_sum - weight);
                unmet.clone()
            }
        };
        member.allocated =
            if member.allocated.is_zero() { amount } else { &member.allocated + &amount };
    }
    level.map(|level| level.to_f64())
}
