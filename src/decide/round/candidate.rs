//! A candidate is what one attempt tries to start: a unit, or a whole gang.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{HostExclusion, Round};
use crate::{
    decide::{
        Scheduler, gang,
        index::{Unit, iter_launch_backoffs},
        placement::{HostId, Placer},
        quota::{GroupId, LimitId, LimitUsage, Quotas},
        reservation::{Precedence, Reservation, Scope},
        resources::{self, Size},
    },
    fault_injection::is_injected,
    model::{DemandId, Timestamp},
    state::State,
};

/// Whose active grants an attempt may preempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionRights {
    None,
    OtherGroups,
    AllGroups,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    /// The unit that the queue offered.
    pub unit: Arc<Unit>,
    /// All that must start together, `unit` included.
    pub units: SmallVec<(Arc<Unit>, u32), 1>,
    pub total: Size,
    /// When its limit would end it, if it started now.
    pub limit_end: Option<Timestamp>,
    /// When its estimate would end it, if it started now.
    pub estimated_end: Timestamp,
    /// That of its own reservation.
    pub precedence: Option<Precedence>,
    pub rights: PreemptionRights,
    /// The hosts that it was nominated for, if this attempt starts a nomination.
    pub nominated_hosts: Vec<HostId>,
    /// Whether its group may preempt for it by guarantee or entitlement.
    pub is_within_threshold: bool,
    pub outranked_groups: Vec<GroupId>,
    pub launch_backoffs: Vec<(HostId, Timestamp)>,
    /// Where the rest of its gang runs, after one unit's launch has failed.
    pub gang_domain: Option<Vec<HostId>>,
}

/// Why a hard limit keeps a candidate from starting.
pub enum LimitConflict {
    Exceeded(LimitId),
    /// The headroom is reserved for this demand.
    Reserved(LimitId, DemandId),
    /// `max-running` is reached. It treats all sizes alike, so it is no reason to reserve.
    MaxRunning,
}

impl Candidate {
    pub fn is_size_only(&self) -> bool {
        self.units.iter().all(|(unit, _)| unit.is_size_only())
    }

    pub fn has_affinity(&self) -> bool {
        self.units.iter().any(|(unit, _)| unit.spec.class.has_affinity())
    }

    pub fn is_feasible_on(&self, placer: &Placer, host: HostId) -> bool {
        self.units.iter().any(|(unit, _)| placer.is_feasible(&unit.spec, host))
    }

    pub fn may_preempt_other_groups(&self) -> bool {
        self.is_within_threshold || !self.outranked_groups.is_empty()
    }

    /// Whether it may ignore a reservation of `other`, because it could preempt that demand anyway.
    pub fn outranks(&self, other: &Self) -> bool {
        if self.unit.group == other.unit.group {
            return self.unit.priority > other.unit.priority;
        }
        !other.is_within_threshold
            && (self.is_within_threshold || self.outranked_groups.contains(&other.unit.group))
    }

    /// Checks the exclusions that come from the demand's own failed launches.
    pub fn check_host_history(&self, host: HostId) -> Result<(), HostExclusion> {
        if self.gang_domain.as_ref().is_some_and(|hosts| hosts.binary_search(&host).is_err()) {
            return Err(HostExclusion::OutsideGangDomain);
        }
        match self.launch_backoffs.iter().find(|(other, _)| *other == host) {
            Some((_, until)) => Err(HostExclusion::LaunchBackoff(*until)),
            None => Ok(()),
        }
    }

    /// Returns each limit on the candidate, with the amount that it would take.
    pub fn list_limits<'a>(
        &self,
        state: &'a State,
        quotas: &'a Quotas,
    ) -> Vec<(LimitUsage<'a>, Size)> {
        if !quotas.has_limits(self.unit.group) || self.unit.is_warm() {
            return Vec::new();
        }
        let demand = &state.demands[&self.unit.demand].demand;
        let usages = quotas.list_limit_usages(self.unit.group, &demand.user).into_iter();
        usages
            .map(|usage| (usage.to_amount(demand.id, &self.total), usage))
            .map(|(amount, usage)| (usage, amount))
            .collect()
    }
}

impl Round<'_> {
    pub fn build_candidate(&self, unit: &Arc<Unit>) -> Candidate {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let units: SmallVec<_, 1> = if unit.is_gang && !is_injected("partial-gang-start") {
            index.list_pending_units(state, unit.demand).into()
        } else {
            [(Arc::clone(unit), 1)].into()
        };
        let mut candidate = Candidate {
            unit: Arc::clone(unit),
            total: gang::sum_sizes(&units),
            units,
            limit_end: unit.limit.map(|limit| self.now + limit),
            estimated_end: Timestamp::MAX,
            precedence: self.reservations.get(unit.demand).map(Reservation::get_precedence),
            rights: PreemptionRights::None,
            nominated_hosts: Vec::new(),
            is_within_threshold: false,
            outranked_groups: Vec::new(),
            launch_backoffs: Vec::new(),
            gang_domain: None,
        };
        let Some(live) = state.demands.get(&unit.demand) else { return candidate };
        candidate.estimated_end =
            self.now + self.scheduler.estimate_duration(unit.label(), &live.demand);
        candidate.gang_domain = index.placer.find_gang_domain(state, live);
        for (host, until) in iter_launch_backoffs(live).filter(|(_, until)| *until > self.now) {
            candidate.launch_backoffs.extend(index.placer.find_host_id(host).map(|id| (id, until)));
        }
        if self.config.policy.preempt {
            candidate.is_within_threshold =
                index.quotas.is_within_threshold(unit.group, &candidate.total);
            candidate.outranked_groups = index.quotas.list_outranked_groups(unit.group);
        }
        candidate
    }

    /// Rebuilds a candidate from earlier in the round. `None` if it has started or been nominated.
    pub fn refresh_candidate(&self, candidate: &Candidate) -> Option<Candidate> {
        let unit = self.scheduler.index.queues.get_unit(candidate.unit.position())?;
        (!self.nominations.contains(unit.demand)).then(|| self.build_candidate(unit))
    }

    /// Whether some pending unit of this ask has not been nominated.
    pub fn is_schedulable(&self, unit: &Unit) -> bool {
        let pending_count =
            self.scheduler.state.demands[&unit.demand].waiting[usize::from(unit.ask)];
        if unit.is_gang {
            pending_count > 0 && !self.nominations.contains(unit.demand)
        } else {
            pending_count as usize > self.nominations.count_units(unit.position())
        }
    }

    pub fn find_limit_conflict(&self, candidate: &Candidate) -> Option<LimitConflict> {
        let limits = candidate.list_limits(&self.scheduler.state, &self.scheduler.index.quotas);
        let axis_count = candidate.total.len();
        let lacks_slot = |(usage, amount): &(LimitUsage<'_>, Size)| {
            !resources::fits(&amount[axis_count..], &usage.headroom[axis_count..])
        };
        if limits.iter().any(lacks_slot) {
            return Some(LimitConflict::MaxRunning);
        }
        match limits.iter().find(|(usage, amount)| !resources::fits(amount, &usage.headroom)) {
            Some((usage, _)) => Some(LimitConflict::Exceeded(usage.id.clone())),
            None => self.find_limit_reservation(candidate, &limits),
        }
    }

    /// Returns the conflict with a reservation under one of `limits`, which are the candidate's.
    pub(super) fn find_limit_reservation(
        &self,
        candidate: &Candidate,
        limits: &[(LimitUsage<'_>, Size)],
    ) -> Option<LimitConflict> {
        if !candidate.nominated_hosts.is_empty() {
            return None;
        }
        limits.iter().find_map(|(usage, amount)| {
            let scope = Scope::Limit(usage.id.clone());
            let refusing = self
                .reservations
                .iter_on(&scope)
                .find(|it| !it.admits(candidate, &scope, amount))?;
            Some(LimitConflict::Reserved(usage.id.clone(), refusing.holder.unit.demand))
        })
    }
}
