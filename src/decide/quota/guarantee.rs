//! Which group may preempt which.
//!
//! Each group has a threshold: its guarantee, or under `preempt-up-to: entitlement` its entitlement
//! if that is higher. The preemptor ends within its threshold, and the victim starts above its own.
//! The victim's unit then does not fit within that threshold, so it cannot preempt back.

use super::{
    GroupId, Quotas, ROOT, entitlement::EntitlementTable, group_order::find_outranking_group,
};
use crate::model::{PreemptUpTo, Preemption, PreemptionBarrier, Span};

/// What a threshold covers: the demands in a group itself, or its whole subtree.
#[derive(Clone, Copy)]
enum Scope {
    Own(GroupId),
    Subtree(GroupId),
}

/// Why a preemption is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionBasis {
    /// The preemptor has a higher priority in the same group.
    DemandPriority,
    /// The preemptor's group stays within its threshold.
    Threshold,
    /// The preemptor's group has a higher priority.
    GroupPriority,
}

impl Quotas {
    /// Recomputes the entitlements that thresholds use. Preemption does not change them, because a
    /// victim's unit is pending again.
    pub fn update_preemption_thresholds(&mut self) {
        let policy = &self.tree.policy;
        if !policy.preempt || policy.preempt_up_to != PreemptUpTo::Entitlement {
            return;
        }
        let table = EntitlementTable::new(self, |_| true, &vec![0; self.loads.len()]);
        let get_entitlement = |id: GroupId, axis: usize| {
            let share = table.by_axis[axis].get(id);
            share.map_or(0, |share| share.floor.max(share.exact as i128))
        };
        let subtrees = self.sum_subtrees(get_entitlement);
        for (id, subtree) in subtrees.iter().enumerate() {
            let pair = |axis| (get_entitlement(id, axis), subtree[axis]);
            self.loads[id].entitlements = (0..subtree.len()).map(pair).collect();
        }
    }

    /// Whether `group` or an ancestor would still be within its threshold with `size` more.
    pub fn is_within_threshold(&self, group: GroupId, size: &[i64]) -> bool {
        self.tree.nodes.len() > 1
            && self.iter_scopes(group, ROOT).any(|scope| self.fits_threshold(scope, size))
    }

    /// True if [`Self::is_within_threshold`] is true for `size` or any larger size, to prune searches.
    pub fn may_be_within_threshold(&self, group: GroupId, size: &[i64]) -> bool {
        self.tree.nodes.len() > 1
            && self.iter_scopes(group, ROOT).any(|scope| {
                self.iter_excesses(scope).any(|(_, excess)| excess < 0)
                    && self.iter_margins(scope, size).all(|(amount, excess)| excess + amount <= 0)
            })
    }

    /// Whether `group` may preempt `other` under `preempt-by-group-priority`.
    fn outranks(&self, group: GroupId, other: GroupId) -> bool {
        self.tree.policy.preempt
            && self.tree.policy.preempt_by_group_priority
            && find_outranking_group(self, other, group).is_some()
    }

    /// Returns the groups that `group` may preempt under `preempt-by-group-priority`.
    pub fn list_outranked_groups(&self, group: GroupId) -> Vec<GroupId> {
        let group_count =
            if self.tree.policy.preempt_by_group_priority { self.loads.len() } else { 0 };
        let others = (0..group_count)
            .filter(|other| self.has_usage(*other) || self.loads[*other].units_waiting > 0);
        others.filter(|other| self.outranks(group, *other)).collect()
    }

    /// Checks whether the group `preemptor` may gain `requested` by taking `lost` from another
    /// group. Only scopes below their common ancestor count: a shared threshold favours neither.
    pub fn check_preemption(
        &self,
        (victim, lost): (GroupId, &[i64]),
        (preemptor, requested): (GroupId, &[i64]),
    ) -> Result<PreemptionBasis, PreemptionBarrier> {
        let common = self.find_common_ancestor(victim, preemptor);
        let mut exited_groups = self.tree.iter_path(preemptor).take_while(|id| *id != common);
        let is_above_threshold = |scope| {
            let mut margins = self.iter_margins(scope, lost).peekable();
            margins.peek().is_none() || margins.any(|(_, excess)| excess > 0)
        };
        if !self.is_preemptible(victim) {
            Err(PreemptionBarrier::Exempt)
        } else if exited_groups.any(|id| self.tree.nodes[id].config.preemption == Preemption::Fence)
        {
            Err(PreemptionBarrier::Fence)
        } else if !self.iter_scopes(victim, common).all(is_above_threshold) {
            Err(PreemptionBarrier::VictimWithinGuarantee)
        } else if self.iter_scopes(preemptor, common).any(|it| self.fits_threshold(it, requested)) {
            Ok(PreemptionBasis::Threshold)
        } else if self.outranks(preemptor, victim) {
            Ok(PreemptionBasis::GroupPriority)
        } else {
            Err(PreemptionBarrier::AboveGuarantee)
        }
    }

    /// Whether grants in `group` may be preempted at all.
    pub fn is_preemptible(&self, group: GroupId) -> bool {
        let mut path = self.tree.iter_path(group);
        path.all(|id| self.tree.nodes[id].config.preemption != Preemption::Exempt)
    }

    /// Returns how long a demand in `group` must wait before it preempts.
    pub fn get_preempt_delay(&self, group: GroupId) -> Span {
        let nearest =
            self.tree.iter_path(group).find_map(|id| self.tree.nodes[id].config.preempt_delay);
        nearest.unwrap_or(self.tree.policy.preempt_delay)
    }

    fn find_common_ancestor(&self, mut a: GroupId, mut b: GroupId) -> GroupId {
        while a != b {
            let deeper = if a > b { &mut a } else { &mut b };
            *deeper = self.tree.nodes[*deeper].parent.unwrap_or(ROOT);
        }
        a
    }

    /// Iterates over the scopes that contain the demands of `group`, below `ancestor`.
    fn iter_scopes(&self, group: GroupId, ancestor: GroupId) -> impl Iterator<Item = Scope> {
        let subtrees = self.tree.iter_path(group).take_while(move |id| *id != ancestor);
        std::iter::once(Scope::Own(group)).chain(subtrees.map(Scope::Subtree))
    }

    fn fits_threshold(&self, scope: Scope, gained: &[i64]) -> bool {
        let mut margins = self.iter_margins(scope, gained).peekable();
        margins.peek().is_some() && margins.all(|(amount, excess)| excess + amount <= 0)
    }

    /// For each guaranteed resource in `size`, yields its amount and usage minus threshold.
    fn iter_margins(&self, scope: Scope, size: &[i64]) -> impl Iterator<Item = (i128, i128)> {
        let excesses = self.iter_excesses(scope).filter(|(axis, _)| size[*axis] > 0);
        excesses.map(|(axis, excess)| (size[axis].into(), excess))
    }

    /// For each guaranteed resource, yields its axis and usage minus threshold.
    fn iter_excesses(&self, scope: Scope) -> impl Iterator<Item = (usize, i128)> {
        let (Scope::Own(id) | Scope::Subtree(id)) = scope;
        let (node, load) = (&self.tree.nodes[id], &self.loads[id]);
        let guaranteed = (0..node.quotas.len()).filter(|axis| node.quotas[*axis].is_binding);
        guaranteed.map(move |axis| {
            let guarantee = node.guarantees[axis];
            let entitlement = load.entitlements.get(axis).unwrap_or(&guarantee);
            match scope {
                Scope::Own(_) => (axis, load.used[axis] - guarantee.0.max(entitlement.0)),
                Scope::Subtree(_) => {
                    (axis, load.subtree.used[axis] - guarantee.1.max(entitlement.1))
                }
            }
        })
    }
}
