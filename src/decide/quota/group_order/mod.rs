//! The order in which one round schedules groups.
//!
//! Groups first grow proportionally up to their entitlements. If some cannot use theirs, the pool
//! is divided again without them, repeatedly. Finally the groups still active take any surplus.

mod fair_tree;
mod htcondor;
mod progress;

use std::{cmp::Reverse, collections::BinaryHeap};

use self::{
    fair_tree::FairTree,
    htcondor::RoundRobinPasses,
    progress::{GroupProgress, GroupSortKey},
};
use super::{
    GroupId, Quotas, entitlement::EntitlementTable, entitlement_log, remainder::get_last_remainders,
};
use crate::{
    decide::{DecayedUsage, resources::Size},
    model::{Cause, Entitlement, Obstacle, Order, Timestamp},
    state::State,
};

/// Bounds the cost of a round. Capacity still free after this many divisions of the pool is granted
/// in proportion to the last one, so the bound never leaves a host idle.
const MAX_DIVISIONS: u32 = 32;

/// How a waiting group's decayed usage compares with its share.
#[derive(Clone, Debug)]
pub struct GroupStanding {
    /// The group.
    pub group: GroupId,
    /// Its fraction of the waiting groups' usage, divided by its fraction of their shares.
    pub usage_ratio: f64,
    /// Its entitlement in this round, not rounded up: with large units that could be the whole pool.
    pub entitlement: Size,
}

/// Yields the groups of one round in scheduling order.
#[derive(Debug)]
pub struct GroupOrder(OrderMode);

#[derive(Debug)]
enum OrderMode {
    /// At most one group is waiting.
    Single(Option<GroupId>),
    Multiple(Box<GroupOrderState>),
}

#[derive(Debug, Default)]
struct GroupOrderState {
    /// By group: whether it may still be scheduled in this round.
    is_active: Vec<bool>,
    last_remainders: Vec<u64>,
    /// The entitlements at the start of the round. Empty under `fair-share`.
    initial_table: EntitlementTable,
    /// The current entitlements, if they have been recomputed.
    latest_table: Option<EntitlementTable>,
    division_count: u32,
    /// Whether a group has been exhausted since the last division.
    is_stale: bool,
    uses_round_robin: bool,
    stage: Stage,
    heap: BinaryHeap<Reverse<GroupSortKey>>,
    /// The group last returned. It is not in `heap`.
    current: Option<GroupId>,
    is_remainder: bool,
    /// The groups that `policy.allocation-rounds` deactivated, in ascending order.
    cut_off_groups: Vec<GroupId>,
}

#[derive(Debug, Default)]
enum Stage {
    /// Up to entitlements, one unit at a time.
    #[default]
    Proportional,
    /// Up to entitlements, in HTCondor's passes.
    RoundRobin(RoundRobinPasses),
    FairShare(FairTree),
    /// Beyond entitlements.
    Surplus,
}

impl Quotas {
    /// Builds the order of one round over the `waiting` groups.
    pub fn build_group_order(
        &self,
        state: &State,
        usage: &DecayedUsage,
        now: Timestamp,
        waiting: impl Iterator<Item = GroupId>,
    ) -> GroupOrder {
        let mut waiting: smallvec::SmallVec<GroupId, 8> = waiting.collect();
        if self.tree.policy.allocation_rounds.is_some() {
            // As in HTCondor, demands with no feasible host count in the first division.
            waiting.extend((0..self.loads.len()).filter(|id| self.loads[*id].units_waiting > 0));
            waiting.sort_unstable();
            waiting.dedup();
        }
        if waiting.len() < 2 {
            return GroupOrder(OrderMode::Single(waiting.first().copied()));
        }
        let mut order = GroupOrderState {
            is_active: vec![false; self.loads.len()],
            division_count: 1,
            heap: BinaryHeap::with_capacity(waiting.len()),
            ..GroupOrderState::default()
        };
        for &group in &waiting {
            order.is_active[group] = true;
        }
        if self.tree.policy.order == Order::FairShare {
            let decayed_usage = self.sum_decayed_usage(usage, now);
            order.stage = Stage::FairShare(FairTree::new(self, decayed_usage, &waiting));
        } else {
            order.last_remainders = get_last_remainders(self, state);
            order.initial_table = order.divide_pool(self);
            order.promote_starved_group(self, state);
            order.start_entitled_stage(self);
        }
        GroupOrder(OrderMode::Multiple(Box::new(order)))
    }
}

impl GroupOrder {
    /// Returns the groups that may still be scheduled, in ascending order.
    pub fn list_groups(&self) -> Vec<GroupId> {
        match &self.0 {
            OrderMode::Single(group) => group.iter().copied().collect(),
            OrderMode::Multiple(order) => order.iter_active_groups().collect(),
        }
    }

    /// Returns the entitlements that the log should record at the start of this round.
    pub fn list_changed_entitlements(&self, quotas: &Quotas, state: &State) -> Vec<Entitlement> {
        let OrderMode::Multiple(order) = &self.0 else { return Vec::new() };
        entitlement_log::list_changed_entitlements(quotas, &order.initial_table, state)
    }

    /// Compares the waiting groups' decayed usage. Returns nothing if they have none, or if fewer
    /// than two wait.
    pub fn list_standings(
        &self,
        quotas: &Quotas,
        usage: &DecayedUsage,
        now: Timestamp,
    ) -> Vec<GroupStanding> {
        let OrderMode::Multiple(order) = &self.0 else { return Vec::new() };
        let tree = &quotas.tree;
        // `allocation-rounds` reproduces HTCondor's outcomes, which do not depend on past usage.
        if tree.policy.allocation_rounds.is_some() {
            return Vec::new();
        }
        let table = match order.stage {
            Stage::FairShare(_) => {
                &EntitlementTable::new(quotas, |_| true, &vec![0; quotas.loads.len()])
            }
            _ => &order.initial_table,
        };
        let usage = quotas.sum_decayed_usage(usage, now);
        let get_share = |group| {
            let shares = table.iter_shares(group);
            shares.map(|(axis, it)| it.exact / tree.pool[axis].max(1) as f64).fold(0.0, f64::max)
        };
        let total_usage: f64 = order.iter_active_groups().map(|group| usage[group].0).sum();
        let total_share: f64 = order.iter_active_groups().map(get_share).sum();
        let get_entitlement = |group: GroupId| {
            let amounts = table
                .by_axis
                .iter()
                .map(|shares| shares.get(group).map(|it| it.rounded.min(it.exact.round() as i128)));
            amounts.map(|it| it.and_then(|it| it.try_into().ok()).unwrap_or(i64::MAX)).collect()
        };
        let standings = order.iter_active_groups().filter_map(|group| {
            let usage_ratio = usage[group].0 * total_share / (get_share(group) * total_usage);
            let entitlement = get_entitlement(group);
            (!usage_ratio.is_nan()).then_some(GroupStanding { group, usage_ratio, entitlement })
        });
        standings.collect()
    }

    /// Returns the group to schedule next. Between two calls, only the group last returned may gain
    /// usage, although preemption may reduce that of others.
    pub fn next_group(&mut self, quotas: &Quotas) -> Option<GroupId> {
        match &mut self.0 {
            OrderMode::Single(group) => *group,
            OrderMode::Multiple(order) => order.next_group(quotas),
        }
    }

    /// Whether the group last returned is being scheduled for a remainder unit.
    pub fn is_remainder(&self) -> bool {
        matches!(&self.0, OrderMode::Multiple(order) if order.is_remainder)
    }

    /// Records that nothing more can be granted to `group` in this round.
    pub fn mark_exhausted(&mut self, group: GroupId) {
        match &mut self.0 {
            OrderMode::Single(single) => *single = single.filter(|single| *single != group),
            OrderMode::Multiple(order) => (order.is_active[group], order.is_stale) = (false, true),
        }
    }

    /// Whether `policy.round-robin-rate` applies, which can favour one served group over another.
    pub fn uses_round_robin(&self) -> bool {
        matches!(&self.0, OrderMode::Multiple(order) if order.uses_round_robin)
    }

    /// Returns why capacity that `loser` could have used went to `winner`, at the end of the round.
    pub fn explain_passed_over(
        &self,
        quotas: &Quotas,
        loser: GroupId,
        winner: GroupId,
    ) -> (Cause, Obstacle) {
        let OrderMode::Multiple(order) = &self.0 else { return (Cause::Turn, Obstacle::default()) };
        let tree = &quotas.tree;
        let progress = |group| GroupProgress::new(quotas, &order.initial_table, group);
        if tree.policy.order == Order::FairShare {
            (Cause::Turn, tree.build_obstacle(loser, None))
        } else if progress(loser).is_entitled() {
            if order.uses_round_robin && progress(winner).has_overtaken(&progress(loser)) {
                (Cause::Turn, tree.build_obstacle(loser, Some("policy.round-robin-rate".into())))
            } else {
                (Cause::Turn, Obstacle::default())
            }
        } else if let Some(group) = find_outranking_group(quotas, loser, winner) {
            let setting = tree.format_setting(group, "priority");
            (Cause::Priority, tree.build_obstacle(group, Some(setting)))
        } else {
            (Cause::Quota, tree.build_obstacle(loser, None))
        }
    }

    /// Returns the setting that deactivated `group` before it was exhausted, if one did.
    pub fn find_cutoff_setting(&self, quotas: &Quotas, group: GroupId) -> Option<Obstacle> {
        let OrderMode::Multiple(order) = &self.0 else { return None };
        order.cut_off_groups.binary_search(&group).ok()?;
        Some(quotas.tree.build_obstacle(group, Some("policy.allocation-rounds".into())))
    }
}

/// Returns the group whose priority ordered `winner` before `loser`, if priority did.
pub(super) fn find_outranking_group(
    quotas: &Quotas,
    loser: GroupId,
    winner: GroupId,
) -> Option<GroupId> {
    let tree = &quotas.tree;
    let sum_priorities = |from, other| {
        let path = tree.iter_path(from).take_while(move |id| !quotas.is_within(other, *id));
        // Priorities below a fence are not visible outside it.
        path.fold((0, None), |(sum, source), id| {
            let group = &tree.nodes[id].config;
            let (sum, source) = if group.priority_fence { (0, None) } else { (sum, source) };
            (sum + i64::from(group.priority), source.or((group.priority != 0).then_some(id)))
        })
    };
    let (low, high) = (sum_priorities(loser, winner), sum_priorities(winner, loser));
    if high.0 > low.0 { high.1.or(low.1) } else { None }
}

impl GroupOrderState {
    fn next_group(&mut self, quotas: &Quotas) -> Option<GroupId> {
        if let Some(group) = self.current.take() {
            self.enqueue_group(quotas, group);
        }
        let group = loop {
            if let Stage::FairShare(fair_tree) = &mut self.stage {
                match fair_tree.find_first() {
                    Some(group) if self.is_active[group] && !needs_autoregroup(quotas, group) => {
                        break group;
                    }
                    Some(group) => fair_tree.update_group(quotas, group, false),
                    None => self.start_surplus_stage(quotas),
                }
                continue;
            }
            match self.heap.pop() {
                Some(Reverse(key)) if self.is_active[key.group] => break key.group,
                Some(_) => {}
                None if matches!(self.stage, Stage::Surplus) => return None,
                None => self.advance_stage(quotas),
            }
        };
        self.is_remainder =
            GroupProgress::new(quotas, self.current_table(), group).is_on_remainder();
        self.current = Some(group);
        self.current
    }

    fn advance_stage(&mut self, quotas: &Quotas) {
        let limit = quotas.tree.policy.allocation_rounds;
        // On a full pool no division can place a unit. Each group still gets an attempt, to record
        // its wait cause and possibly to preempt.
        if quotas.is_pool_full() {
            self.start_surplus_stage(quotas);
        } else if limit.is_some_and(|limit| self.division_count >= limit) && self.is_stale {
            let is_at_limit = |id| quotas.is_at_surplus_limit(id) || quotas.is_at_ceiling(id);
            let is_cut_off =
                |id: &GroupId| quotas.loads[*id].units_waiting > 0 && !is_at_limit(*id);
            self.cut_off_groups = self.iter_active_groups().filter(is_cut_off).collect();
            for &group in &self.cut_off_groups {
                self.is_active[group] = false;
            }
            self.start_surplus_stage(quotas);
        } else if self.is_stale
            && self.division_count < MAX_DIVISIONS
            && self.iter_active_groups().nth(1).is_some()
        {
            self.latest_table = Some(self.divide_pool(quotas));
            (self.division_count, self.is_stale) = (self.division_count + 1, false);
            self.start_entitled_stage(quotas);
        } else {
            self.start_surplus_stage(quotas);
        }
    }

    fn iter_active_groups(&self) -> impl Iterator<Item = GroupId> {
        (0..self.is_active.len()).filter(|group| self.is_active[*group])
    }

    fn divide_pool(&self, quotas: &Quotas) -> EntitlementTable {
        EntitlementTable::new(quotas, |group| self.is_active[group], &self.last_remainders)
    }

    fn current_table(&self) -> &EntitlementTable {
        self.latest_table.as_ref().unwrap_or(&self.initial_table)
    }

    fn start_entitled_stage(&mut self, quotas: &Quotas) {
        if let Some(rate) = quotas.tree.policy.round_robin_rate {
            let progress = |group| GroupProgress::new(quotas, self.current_table(), group);
            let groups = self.iter_active_groups().map(progress).collect();
            self.stage =
                Stage::RoundRobin(RoundRobinPasses::new(rate, groups, self.is_active.len()));
            self.uses_round_robin = true;
        }
        self.enqueue_all(quotas);
    }

    fn start_surplus_stage(&mut self, quotas: &Quotas) {
        self.stage = Stage::Surplus;
        self.enqueue_all(quotas);
    }

    fn enqueue_all(&mut self, quotas: &Quotas) {
        for group in 0..self.is_active.len() {
            self.enqueue_group(quotas, group);
        }
    }

    /// Enqueues `group` with its current sort key, if it is eligible in this stage.
    fn enqueue_group(&mut self, quotas: &Quotas, group: GroupId) {
        let table = self.latest_table.as_ref().unwrap_or(&self.initial_table);
        let progress = GroupProgress::new(quotas, table, group);
        let key = match &mut self.stage {
            Stage::FairShare(fair_tree) => {
                return fair_tree.update_group(quotas, group, self.is_active[group]);
            }
            _ if !self.is_active[group] => return,
            Stage::Surplus => progress.compute_surplus_key(needs_autoregroup(quotas, group)),
            _ if !progress.is_entitled() => return,
            Stage::Proportional => progress.compute_proportional_key(),
            Stage::RoundRobin(passes) => passes.compute_sort_key(&progress),
        };
        self.heap.push(Reverse(key));
    }

    /// Gives one attempt to a group whose entitlement is below one unit, if the pool has turned
    /// over since any such group had a grant. Remainders alone could starve it, behind a group that
    /// holds one in a permanent grant or never uses the one that it is allocated.
    fn promote_starved_group(&mut self, quotas: &Quotas, state: &State) {
        let progress = |group| GroupProgress::new(quotas, &self.initial_table, group);
        let small_groups: Vec<_> =
            (0..self.is_active.len()).filter(|id| progress(*id).is_under_one_unit()).collect();
        let is_served = |id: &GroupId| progress(*id).has_usage() || progress(*id).is_entitled();
        let latest = small_groups.iter().map(|id| self.last_remainders[*id]).max().unwrap_or(0);
        let is_recent = || state.last_grant.0 - latest <= state.grants.len() as u64;
        if small_groups.iter().any(is_served) || is_recent() {
            return;
        }
        if let Some(group) = small_groups.into_iter().min_by_key(|id| self.last_remainders[*id]) {
            self.heap.push(Reverse(progress(group).compute_proportional_key()));
        }
    }
}

/// Whether `group` can get more only through `autoregroup`.
fn needs_autoregroup(quotas: &Quotas, group: GroupId) -> bool {
    quotas.tree.nodes[group].config.autoregroup && quotas.is_at_surplus_limit(group)
}
