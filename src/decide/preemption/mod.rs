//! Eviction: reclaiming warm grants, and preempting active ones.
//!
//! If the evicted grants take time to end, the preemptor is *nominated*: it reserves their capacity.

mod candidates;
mod nomination;
mod terminating;
mod victims;

use rustc_hash::FxHashMap;

pub use self::nomination::NominationTable;
use super::{
    Scheduler,
    index::{Index, MinFrontier, Unit},
    quota::{GroupId, PreemptionBasis},
    round::{Candidate, PreemptionRights, Round},
};
use crate::{
    model::{GrantState, PreemptionBarrier},
    state::{Grant, State},
};

/// Checks whether `unit`, which needs `total` to start, may preempt a demand's `grant`.
pub fn check_victim(
    state: &State,
    index: &Index,
    (unit, total): (&Unit, &[i64]),
    grant: &Grant,
) -> Result<PreemptionBasis, PreemptionBarrier> {
    let victim = state.demand_of(grant).filter(|_| grant.state != GrantState::Held);
    let victim = victim.ok_or(PreemptionBarrier::Held)?;
    let group = index.quotas.resolve_group(&victim.group);
    if group != unit.group {
        let lost = index.placer.axes().to_size(&grant.resources);
        index.quotas.check_preemption((group, &lost), (unit.group, total))
    } else if !index.quotas.is_preemptible(group) {
        Err(PreemptionBarrier::Exempt)
    } else if victim.priority >= unit.priority {
        Err(PreemptionBarrier::Priority)
    } else {
        Ok(PreemptionBasis::DemandPriority)
    }
}

/// What candidates share if the failure of one to preempt implies that of all larger ones: group,
/// priority, host set id, and whether they are within their group's threshold.
pub type PreemptionKey = (GroupId, i32, usize, bool);

/// The points for which no victims were found since the last event. On a full pool most attempts
/// are alike, and each would otherwise visit every possible victim.
#[derive(Default)]
pub struct FailedPreemptions(FxHashMap<(PreemptionKey, bool), MinFrontier>);

impl FailedPreemptions {
    pub fn covers(&self, key: PreemptionKey, candidate: &Candidate) -> bool {
        let points = self.0.get(&(key, candidate.rights == PreemptionRights::AllGroups));
        points.is_some_and(|points| points.covers(&candidate.total))
    }

    pub fn insert(&mut self, key: PreemptionKey, candidate: &Candidate) {
        let key = (key, candidate.rights == PreemptionRights::AllGroups);
        self.0.entry(key).or_default().insert(&candidate.total);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Round<'_> {
    /// Returns `None` if more than the key and the size decides whether `candidate` finds victims.
    pub fn build_preemption_key(&self, candidate: &Candidate) -> Option<PreemptionKey> {
        let unit = &candidate.unit;
        let is_plain = candidate.rights != PreemptionRights::None
            && !unit.is_gang
            && unit.is_size_only()
            && candidate.precedence.is_none()
            && self.scheduler.state.demands[&unit.demand].demand.needs.is_none()
            && self.scheduler.state.demands[&unit.demand].retry.is_none()
            && !self.is_in_preempt_delay(unit);
        is_plain.then(|| {
            (unit.group, unit.priority, unit.feasible_hosts().id, candidate.is_within_threshold)
        })
    }

    pub fn is_in_preempt_delay(&self, unit: &Unit) -> bool {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let delay = index.quotas.get_preempt_delay(unit.group);
        state.demands.get(&unit.demand).is_none_or(|live| self.now < live.waiting_since() + delay)
    }

    /// False only if no pending unit of `group` may preempt another group.
    pub fn may_preempt_other_groups(&self, group: GroupId) -> bool {
        let Index { quotas, placer, .. } = &self.scheduler.index;
        quotas.may_be_within_threshold(group, &placer.axes().zero_size())
            || !quotas.list_outranked_groups(group).is_empty()
    }

    /// Whether `group` has an active grant of a lower priority than one of its pending units.
    pub fn has_lower_priority_grants(&self, group: GroupId) -> bool {
        let Index { victims, queues, .. } = &self.scheduler.index;
        let min_priority = victims.get_min_priority(group);
        min_priority.is_some_and(|min| queues.get_queues(group).iter().any(|it| it.priority > min))
    }
}
