//! Makes shares hold over time. Entitlements compare only current usage, so a group could take the
//! pool by asking for more than its entitlement at once, every time that it has nothing running.
//!
//! While a group's decayed usage is above its share, and a group below its share waits for the same
//! hosts, a demand that would take it above its entitlement is deferred: it goes last and reserves
//! nothing. The rest of its queue goes last with it, or the usage would never fall.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Candidate, Round};
use crate::decide::{
    index::SubQueueId,
    placement::FeasibleHostSet,
    quota::{GroupId, GroupStanding},
    resources::{self, Size},
};

/// A group is above its share only beyond this ratio, so that equal groups are not reordered.
const SHARE_TOLERANCE: f64 = 1.02;

/// Deferral idles capacity, and usage fluctuates around the share. Up to this usage ratio a group is
/// therefore deferred only for a backlogged queue.
const MAX_TOLERATED_USAGE_RATIO: f64 = 2.0;

#[derive(Default)]
pub struct Deferral {
    /// The groups that are above their shares.
    groups: BTreeMap<GroupId, GroupStanding>,
    /// Computed on first use.
    competitors: Option<Vec<Competitor>>,
    /// By group and host set id: whether a competitor defers the group there.
    is_contested: FxHashMap<(GroupId, usize), bool>,
}

/// A host set that some group at or below its share waits for.
struct Competitor {
    host_set: Arc<FeasibleHostSet>,
    is_backlogged: bool,
}

impl Deferral {
    pub fn new(standings: &[GroupStanding]) -> Self {
        let above_share = standings.iter().filter(|it| it.usage_ratio > SHARE_TOLERANCE);
        Self { groups: above_share.map(|it| (it.group, it.clone())).collect(), ..Self::default() }
    }

    /// Returns the groups that are above their shares, or none if nothing has been deferred.
    pub fn list_groups(&self) -> Vec<GroupId> {
        if !self.is_contested.values().any(|is_contested| *is_contested) {
            return Vec::new();
        }
        self.groups.keys().copied().collect()
    }
}

impl Round<'_> {
    pub(super) fn is_deferred(&mut self, candidate: &Candidate) -> bool {
        let headroom =
            self.get_undeferred_headroom(candidate.unit.group, candidate.unit.feasible_hosts());
        headroom.is_some_and(|headroom| !resources::fits(&candidate.total, &headroom))
    }

    /// Returns the most that `group` may start on `host_set` without being deferred.
    pub(super) fn get_undeferred_headroom(
        &mut self,
        group: GroupId,
        host_set: &FeasibleHostSet,
    ) -> Option<Size> {
        self.pass.deferral.groups.get(&group)?;
        if self.pass.deferral.competitors.is_none() {
            self.pass.deferral.competitors = Some(self.list_competitors());
        }
        let Deferral { groups, competitors, is_contested } = &mut self.pass.deferral;
        let GroupStanding { usage_ratio, entitlement, .. } = &groups[&group];
        let defers_group = |competitor: &Competitor| {
            (competitor.is_backlogged || *usage_ratio > MAX_TOLERATED_USAGE_RATIO)
                && competitor.host_set.hosts.iter().any(|host| host_set.contains(*host))
        };
        let is_contested = is_contested
            .entry((group, host_set.id))
            .or_insert_with(|| competitors.iter().flatten().any(defers_group));
        is_contested.then(|| self.scheduler.index.quotas.subtract_usage(group, entitlement))
    }

    /// Whether the queue of sub-queue `id` has not been empty for the whole overdue threshold.
    pub(super) fn is_backlogged(&self, id: SubQueueId) -> bool {
        let (state, queues) = (&self.scheduler.state, &self.scheduler.index.queues);
        let wait = state.wait(queues.get_sub_queue(id).head().label(), &queues.get_key(id).group);
        wait.is_some_and(|wait| self.now - wait.since > self.overdue_threshold)
    }

    /// A group that could not use the hosts anyway is no reason to defer another, which would then
    /// starve for as long as that lasted.
    fn list_competitors(&self) -> Vec<Competitor> {
        let queues = &self.scheduler.index.queues;
        let mut competitors = BTreeMap::new();
        let is_stuck =
            |group| self.reservations.iter().any(|it| it.is_stuck && it.holder.unit.group == group);
        for group in queues.iter_waiting_groups() {
            if self.pass.deferral.groups.contains_key(&group) || is_stuck(group) {
                continue;
            }
            for id in queues.get_queues(group).iter().flat_map(|queue| queue.sub_queues.values()) {
                let head = queues.get_sub_queue(*id).head();
                let host_set = head.feasible_hosts();
                let is_backlogged = self.is_backlogged(*id);
                if !competitors.contains_key(&(host_set.id, is_backlogged))
                    && let candidate = self.build_candidate(head)
                    && self.find_limit_conflict(&candidate).is_none()
                    && self.could_start_when_drained(&candidate)
                {
                    let competitor = Competitor { host_set: Arc::clone(host_set), is_backlogged };
                    competitors.insert((host_set.id, is_backlogged), competitor);
                }
            }
        }
        competitors.into_values().collect()
    }
}
