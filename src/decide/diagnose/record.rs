//! Records why each queue still waits when a round ends. Only changes are recorded, so the log grows
//! with what happened and not with how long anything waited.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::{WaitClass, WaitReason, classify_wait, round_view::RoundView};
use crate::{
    Result,
    decide::{
        Scheduler,
        index::{MaxFrontier, Position, SearchPoint, Unit},
        quota::{GroupId, GroupOrder},
        resources,
        round::{Candidate, GrantRecord, Round},
    },
    event::Waiting,
    fault_injection::is_injected,
    model::{Cause, Name, Obstacle},
    state::Wait,
};

/// The grants of a round, summarized so that most queues need not look at each.
struct GrantSummary {
    /// The label and group name of each queue that got a grant.
    served_queues: FxHashSet<(Name, Name)>,
    served_groups: BTreeSet<GroupId>,
    /// The capacity that their hosts had just before.
    available: MaxFrontier,
}

impl Round<'_> {
    pub(in crate::decide) fn record_wait_causes(&mut self, group_order: &GroupOrder) -> Result<()> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let find_warm_unit = |label: &Name, group: &Name| {
            let pool = index.warm_pools.get(label)?;
            (group.is_empty() && pool.count_missing() > 0).then(|| Arc::clone(&pool.unit))
        };
        let mut changes = Vec::new();
        for (label, groups) in &state.waits {
            for group in groups.keys() {
                if index.queues.get_named(label, group).is_none()
                    && find_warm_unit(label, group).is_none()
                {
                    let (label, group) = (label.clone(), group.clone());
                    changes.push(Waiting { label, group, cause: None, obstacle: None });
                }
            }
        }
        let root = Name::default();
        let warm_only = index.warm_pools.iter().filter(|(label, pool)| {
            pool.count_missing() > 0 && index.queues.get_named(label, &root).is_none()
        });
        let queues = index.queues.iter_named().chain(warm_only.map(|(label, _)| (label, &root)));
        let queues = queues.map(|(label, group)| {
            let head =
                index.queues.get_named(label, group).and_then(|it| index.queues.find_head(it));
            (label.clone(), group.clone(), head.cloned().or_else(|| find_warm_unit(label, group)))
        });
        let mut summary = None;
        for (label, group, head) in queues.collect_vec() {
            let reason = match head {
                Some(head) => {
                    let summary =
                        summary.get_or_insert_with(|| GrantSummary::new(&self.grants.records));
                    self.classify_queue(&head, &group, summary, group_order)
                }
                None => Some(Cause::Launching.into()),
            };
            if let Some(WaitReason { cause, obstacle }) = reason
                && has_changed(cause, &obstacle, self.scheduler.state.wait(&label, &group))
                && !(is_injected("cause-not-recorded") && cause == Cause::Quota)
            {
                let obstacle = (obstacle != Obstacle::default()).then(|| Box::new(obstacle));
                changes.push(Waiting { label, group, cause: Some(cause), obstacle });
            }
        }
        changes.into_iter().try_for_each(|change| self.emit(change))
    }

    /// Returns the cause of the queue that `head` leads, or `None` if the recorded one stands.
    fn classify_queue(
        &mut self,
        head: &Arc<Unit>,
        group: &Name,
        summary: &GrantSummary,
        group_order: &GroupOrder,
    ) -> Option<WaitReason> {
        let candidate = &self.build_candidate(head);
        let shortage = match classify_wait(&mut RoundView { round: self, candidate, group_order }) {
            WaitClass::Blocked(reason) => return Some(reason),
            WaitClass::Shortage(reason) => reason,
        };
        let reason = if summary.served_queues.contains(&(head.label().clone(), group.clone())) {
            Some(self.find_unfair_share_cause(candidate, summary, group_order).unwrap_or(shortage))
        } else {
            let may_have_fitted =
                summary.available.iter_points().any(|it| resources::fits(&candidate.total, it));
            let records = if may_have_fitted { self.grants.records.as_slice() } else { &[] };
            let rival = records.iter().find(|record| self.would_have_fitted(candidate, record));
            let recorded = self.scheduler.state.wait(head.label(), group);
            self.account_for_rival(candidate, shortage, recorded, rival, group_order)
        };
        match reason {
            Some(reason) if reason.cause == Cause::Capacity => {
                Some(self.explain_excluded_follower(head, group, group_order).unwrap_or(reason))
            }
            reason => reason,
        }
    }

    /// The first unit of a queue may lack capacity while a smaller one is kept from capacity that is
    /// reserved. The queue then does not wait for `capacity`.
    fn explain_excluded_follower(
        &mut self,
        head: &Unit,
        group: &Name,
        group_order: &GroupOrder,
    ) -> Option<WaitReason> {
        let index = &mut self.scheduler.index;
        let mut unused = MaxFrontier::default();
        for host in self.reservations.iter_hosts() {
            unused.insert(&index.get_reclaimable(host));
        }
        let fits = |point: SearchPoint<'_>| {
            unused.iter_points().any(|it| resources::fits(point.size(), it))
        };
        let queue = index.queues.get_named(head.label(), group).filter(|_| !unused.is_empty())?;
        let followers = queue.sub_queues.clone().into_iter().filter_map(|id| {
            let (unit, _) = index.queues.get_sub_queue_mut(id).find(Position::default(), &fits)?;
            Some(Arc::clone(unit))
        });
        followers.sorted_by_key(|unit| unit.position()).find_map(|unit| {
            let candidate = &self.build_candidate(&unit);
            let is_limited = self.find_limit_conflict(candidate).is_some();
            let view = RoundView { round: self, candidate, group_order };
            if is_limited { None } else { view.explain_excluded_host() }
        })
    }

    /// Returns the cause of a queue that got nothing, given the first grant that it could have had.
    ///
    /// Once passed over, a queue keeps that cause until it is served, since a full pool is then not
    /// the whole truth. Holds and outages take over again, unless it is passed over twice in spite
    /// of them, which shows that ending them would only help its rivals.
    fn account_for_rival(
        &self,
        candidate: &Candidate,
        shortage: WaitReason,
        recorded: Option<&Wait>,
        rival: Option<&GrantRecord>,
        group_order: &GroupOrder,
    ) -> Option<WaitReason> {
        let had_cause =
            |causes: &[Cause]| recorded.is_some_and(|wait| causes.contains(&wait.cause));
        let earlier = recorded.and_then(|wait| wait.obstacle.as_deref());
        let earlier_rival = earlier.and_then(|obstacle| obstacle.label.clone());
        let was_bypassed = earlier.is_some_and(|obstacle| obstacle.proven);
        let was_obstructed = had_cause(&[Cause::Held, Cause::HostDown]);
        // A holder's queue is `reserved` only for the sake of its followers, which is checked anew.
        let was_reserved = had_cause(&[Cause::Reserved]) && candidate.precedence.is_none();
        let is_obstructed = shortage.cause != Cause::Capacity;
        let with_label =
            |label| WaitReason { obstacle: Obstacle { label, ..shortage.obstacle }, ..shortage };
        let Some(rival) = rival else {
            let was_passed_over = earlier_rival.is_some() && !was_obstructed;
            let stands = was_bypassed || !is_obstructed && (was_passed_over || was_reserved);
            return (!stands).then(|| with_label(earlier_rival.filter(|_| is_obstructed)));
        };
        let is_still_reserved = rival.was_reserved
            || !self.reservations.is_empty()
            || !self.pass.head_of_line.is_empty();
        if was_reserved && is_still_reserved {
            return None;
        }
        let label = Some(rival.unit.label().clone());
        if is_obstructed && earlier_rival.is_none() {
            return Some(with_label(label));
        }
        let (loser, winner) = (&candidate.unit, &rival.unit);
        let (cause, obstacle) = if loser.is_warm() == winner.is_warm()
            && loser.group != winner.group
        {
            group_order.explain_passed_over(&self.scheduler.index.quotas, loser.group, winner.group)
        } else if winner.priority > loser.priority {
            (Cause::Priority, Obstacle::default())
        } else {
            (Cause::Turn, Obstacle::default())
        };
        let proven = was_bypassed || is_obstructed || was_obstructed;
        Some(WaitReason { cause, obstacle: Obstacle { label, proven, ..obstacle } })
    }

    /// For a queue that was served: returns the setting that gave another group more than its share.
    fn find_unfair_share_cause(
        &self,
        candidate: &Candidate,
        summary: &GrantSummary,
        group_order: &GroupOrder,
    ) -> Option<WaitReason> {
        if !group_order.uses_round_robin() || candidate.unit.is_warm() {
            return None;
        }
        let loser = candidate.unit.group;
        summary.served_groups.iter().filter(|winner| **winner != loser).find_map(|&winner| {
            let (cause, obstacle) =
                group_order.explain_passed_over(&self.scheduler.index.quotas, loser, winner);
            obstacle.rule.as_ref()?;
            let mut records = self
                .grants
                .records
                .iter()
                .filter(|it| it.unit.group == winner && !it.unit.is_warm());
            let label =
                records.find(|it| self.would_have_fitted(candidate, it))?.unit.label().clone();
            Some(WaitReason { cause, obstacle: Obstacle { label: Some(label), ..obstacle } })
        })
    }

    fn would_have_fitted(&self, candidate: &Candidate, record: &GrantRecord) -> bool {
        let placer = &self.scheduler.index.placer;
        resources::fits(&candidate.total, &record.available)
            && candidate.units.iter().all(|(unit, _)| placer.is_feasible(&unit.spec, record.host))
    }
}

impl GrantSummary {
    fn new(records: &[GrantRecord]) -> Self {
        let mut available = MaxFrontier::default();
        records.iter().for_each(|record| available.insert_approximate(&record.available));
        let queues = records.iter().map(|record| (record.unit.label(), &record.group)).dedup();
        Self {
            served_queues: queues.map(|(label, group)| (label.clone(), group.clone())).collect(),
            served_groups: records.iter().map(|record| record.unit.group).collect(),
            available,
        }
    }
}

/// A new obstacle under the same cause is recorded only where later causes depend on it.
fn has_changed(cause: Cause, obstacle: &Obstacle, recorded: Option<&Wait>) -> bool {
    let get_marks = |obstacle: &Obstacle| (obstacle.label.is_some(), obstacle.proven);
    recorded.is_none_or(|wait| {
        wait.cause != cause
            || wait.obstacle.as_deref().map_or_default(get_marks) != get_marks(obstacle)
    })
}
