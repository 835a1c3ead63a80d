//! The facts about a waiting demand that a pass over the log can establish.

use super::{PoolView, Requirement, queue::Verdict};
use crate::{
    decide::{
        diagnose::{WaitReason, WaitView},
        placement::HostId,
    },
    event::Mode,
    model::{Cause, DemandId, Name, Obstacle},
    state::{LiveDemand, State},
};

/// The first ask of the subject in one queue, as a round ends.
pub(super) struct LogView<'a> {
    pub pool: &'a PoolView,
    pub state: &'a State,
    pub live: &'a LiveDemand,
    pub requirement: &'a Requirement,
    /// A host with free capacity for one of its units, if there is enough for all of them.
    pub fit_host: Option<HostId>,
    /// The cause that the log records for the whole queue.
    pub recorded: Option<&'a Verdict>,
}

impl LogView<'_> {
    fn is_observed(&self) -> bool {
        self.state.mode == Mode::Observed
    }

    /// Whether the demand has evicted grants, and so waits only for them to end.
    fn is_nominated(&self) -> bool {
        self.state.reservations.get(&self.live.demand.id).is_some_and(|it| it.is_nominated)
    }

    /// Returns the obstacle of the whole queue, if it has `cause` and can apply to this demand.
    fn find_recorded(&self, cause: Cause) -> Option<WaitReason> {
        let (recorded_cause, obstacle) = self.recorded?;
        let demand = &self.live.demand;
        let applies = *recorded_cause == cause
            && obstacle.user.as_ref().is_none_or(|user| *user == demand.user);
        applies.then(|| WaitReason { cause, obstacle: obstacle.clone() })
    }

    /// Returns the reservation that keeps the demand from unused capacity or from a limit's headroom.
    fn explain_reservation(&self) -> Option<WaitReason> {
        let Self { pool, state, requirement, .. } = *self;
        let (id, recorded) = (self.live.demand.id, self.find_recorded(Cause::Reserved));
        if self.fit_host.is_none() && recorded.is_none() {
            return None;
        }
        let find_on_limit = || pool.find_limit_reservation(state, id);
        let find_on_host = || pool.find_host_reservation(requirement, state, Some(id));
        // Headroom blocks a demand that fits nowhere too, but only the round knows when it does.
        let obstacle = if recorded.is_some_and(|it| it.obstacle.rule.is_some()) {
            find_on_limit().or_else(find_on_host)
        } else {
            find_on_host().or_else(|| self.fit_host.and_then(|_| find_on_limit()))
        };
        Some(WaitReason { cause: Cause::Reserved, obstacle: obstacle? })
    }

    /// Returns the recorded holder of a host that is not itself reserved, as by an affinity conflict.
    fn find_indirect_reservation(&self) -> Option<WaitReason> {
        let reason = self.find_recorded(Cause::Reserved)?;
        let holder = reason.obstacle.demand?;
        (holder != self.live.demand.id && self.state.reservations.contains_key(&holder))
            .then_some(reason)
    }
}

impl WaitView for LogView<'_> {
    fn has_feasible_host(&mut self) -> bool {
        if self.is_observed() {
            // The history may hold more than its hosts are said to have, so only the importer can
            // determine `no-host`.
            return self.find_recorded(Cause::NoHost).is_none();
        }
        self.requirement.spec.has_feasible_host
    }

    fn find_total_outage(&mut self) -> Option<Name> {
        if self.state.outages.is_empty() {
            return None;
        }
        Some(self.pool.get_host_name(self.pool.find_total_outage(self.requirement)?))
    }

    fn find_preemptor(&mut self) -> Option<DemandId> {
        self.live.find_preemptor()
    }

    fn find_exceeded_limit(&mut self) -> Option<Obstacle> {
        if self.is_observed() || self.is_nominated() {
            return None;
        }
        self.pool.find_exceeded_limit(self.requirement, self.state, self.live.demand.id)
    }

    fn find_launch_backoff(&mut self) -> Option<Name> {
        if self.is_nominated() {
            return None;
        }
        self.live.find_launch_backoff(self.state.at).cloned()
    }

    fn explain_unused_capacity(&mut self) -> Option<WaitReason> {
        if self.is_observed() {
            let is_free = self.fit_host.is_some() && self.pool.fits_in_cluster(self.requirement);
            return is_free.then(|| Cause::Outside.into());
        }
        if self.is_nominated() {
            // It may have preempted only because the free capacity was reserved.
            let id = Some(self.live.demand.id);
            let obstacle = self.pool.find_host_reservation(self.requirement, self.state, id)?;
            return Some(WaitReason { cause: Cause::Reserved, obstacle });
        }
        let Some(host) = self.fit_host else { return self.explain_reservation() };
        let host = self.pool.get_host_name(host);
        let has_rules = !self.requirement.spec.class.has_only_resource_constraints;
        let reason = (self.find_recorded(Cause::Constraint))
            .or_else(|| self.explain_reservation())
            .or_else(|| self.find_recorded(Cause::Quota))
            .or_else(|| self.find_indirect_reservation());
        if reason.is_some() {
            reason
        } else if !self.state.config.policy.backfill {
            Some(WaitReason::on_host(Cause::Reserved, host))
        } else {
            has_rules.then(|| WaitReason::on_host(Cause::Constraint, host))
        }
    }

    fn find_held_host(&mut self) -> Option<Name> {
        Some(self.pool.get_host_name(self.pool.find_held_host(self.requirement)?))
    }

    fn find_down_host(&mut self) -> Option<Name> {
        Some(self.pool.get_host_name(self.pool.find_down_host(self.requirement, self.state)?))
    }
}
