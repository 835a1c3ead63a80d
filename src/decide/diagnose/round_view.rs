//! The facts about a pending unit as a round ends.

use super::{WaitReason, WaitView};
use crate::{
    decide::{
        Scheduler,
        gang::GangPacker,
        placement::HostId,
        quota::GroupOrder,
        resources,
        round::{Candidate, LimitConflict, Round},
    },
    model::{Cause, DemandId, Name, Obstacle},
    state::LiveDemand,
};

pub(super) struct RoundView<'a, 'r> {
    pub round: &'a mut Round<'r>,
    pub candidate: &'a Candidate,
    pub group_order: &'a GroupOrder,
}

impl RoundView<'_, '_> {
    fn get_host_name(&self, host: HostId) -> Name {
        self.round.scheduler.index.placer.hosts()[host].name.clone()
    }

    /// Returns the unit's demand, unless it is nominated and so waits only for ending grants.
    fn get_unnominated_demand(&self) -> Option<&LiveDemand> {
        let demand = self.candidate.unit.demand;
        if self.round.nominations.contains(demand) {
            return None;
        }
        self.round.scheduler.state.demands.get(&demand).map(Box::as_ref)
    }

    fn build_constraint(&self, rule: Name, host: HostId) -> WaitReason {
        let obstacle = Obstacle {
            rule: Some(rule),
            host: Some(self.get_host_name(host)),
            ..Obstacle::default()
        };
        WaitReason { cause: Cause::Constraint, obstacle }
    }

    /// Returns the reservation that keeps the unit from a limit's headroom.
    fn explain_reserved_limit(&self) -> Option<WaitReason> {
        let LimitConflict::Reserved(id, holder) = self.round.find_limit_conflict(self.candidate)?
        else {
            return None;
        };
        let user = &self.get_unnominated_demand()?.demand.user;
        let limit =
            self.round.scheduler.index.quotas.describe_limit(&id, self.candidate.unit.group, user);
        Some(WaitReason {
            cause: Cause::Reserved,
            obstacle: Obstacle { demand: Some(holder), ..limit },
        })
    }

    /// Returns the rule that would keep a gang out of even an empty pool.
    fn explain_gang_constraint(&self) -> Option<WaitReason> {
        let Scheduler { state, index, .. } = &*self.round.scheduler;
        if !self.candidate.unit.is_gang || self.candidate.is_size_only() {
            return None;
        }
        let mut packer = GangPacker::new(state, index, &self.candidate.units);
        let fits = packer.can_pack(&|host| Some(index.get_drained_capacity(host)));
        let (rule, host) = packer.blocking_rule.filter(|_| !fits)?;
        Some(self.build_constraint(rule.clone(), host))
    }

    /// Returns the demand for which a host with enough unused capacity is kept.
    pub(super) fn explain_excluded_host(&self) -> Option<WaitReason> {
        let (round, unit) = (&*self.round, &self.candidate.unit);
        let (index, filter) = (&round.scheduler.index, round.build_host_filter(self.candidate));
        // Only head-of-line blocks and affinity exclude hosts that are not themselves reserved.
        let may_exclude_any = !round.pass.head_of_line.is_empty()
            || round.reservations.iter_with_affinity().next().is_some()
            || round.nominations.iter_with_affinity().next().is_some();
        let other_hosts =
            if may_exclude_any { unit.feasible_hosts().hosts.as_slice() } else { &[] };
        let hosts = round.reservations.iter_hosts().chain(round.nominations.iter_hosts());
        let (host, holder) = hosts.chain(other_hosts.iter().copied()).find_map(|host| {
            let capacity = index.get_reclaimable(host);
            let count = resources::count_fitting_units(&unit.spec.size, &capacity);
            if count == 0
                || !index.placer.is_up(host)
                || !index.placer.is_feasible(&unit.spec, host)
            {
                return None;
            }
            let amount = resources::min_by_axis(&self.candidate.total, &capacity);
            Some((host, filter.check_host(unit, host, &amount).err()?.get_holder()?))
        })?;
        let obstacle = Obstacle {
            demand: Some(holder),
            host: Some(self.get_host_name(host)),
            ..Obstacle::default()
        };
        let fits = !unit.is_gang
            || round.fits_capacity(self.candidate, &|host| Some(index.get_reclaimable(host)));
        fits.then_some(WaitReason { cause: Cause::Reserved, obstacle })
    }

    /// Returns the first of `hosts` whose extra capacity would let the unit start. One unit's
    /// capacity says little of a gang, so a gang must be unable to start without them at all.
    fn find_decisive_host(
        &self,
        hosts: impl Iterator<Item = (HostId, resources::Size)>,
    ) -> Option<Name> {
        let (placer, unit) = (&self.round.scheduler.index.placer, &self.candidate.unit);
        let (host, _) = { hosts }.find(|(host, capacity)| {
            resources::fits(&unit.spec.size, capacity) && placer.is_feasible(&unit.spec, *host)
        })?;
        (!unit.is_gang || !self.round.could_start_when_drained(self.candidate))
            .then(|| self.get_host_name(host))
    }
}

impl WaitView for RoundView<'_, '_> {
    fn has_feasible_host(&mut self) -> bool {
        self.candidate.units.iter().all(|(unit, _)| unit.spec.has_feasible_host)
    }

    fn find_total_outage(&mut self) -> Option<Name> {
        let (Scheduler { state, index, .. }, unit) = (&*self.round.scheduler, &self.candidate.unit);
        let hosts = unit.feasible_hosts().hosts.iter().copied();
        let mut hosts = hosts.filter(|host| index.placer.is_feasible(&unit.spec, *host));
        let is_total =
            !state.outages.is_empty() && hosts.clone().all(|host| !index.placer.is_up(host));
        is_total.then(|| hosts.next().map(|host| self.get_host_name(host)))?
    }

    fn find_preemptor(&mut self) -> Option<DemandId> {
        self.round.scheduler.state.demands.get(&self.candidate.unit.demand)?.find_preemptor()
    }

    fn find_exceeded_limit(&mut self) -> Option<Obstacle> {
        let (Scheduler { state, index, .. }, unit) = (&*self.round.scheduler, &self.candidate.unit);
        let demand = &state.demands.get(&unit.demand)?.demand;
        if self.round.nominations.contains(unit.demand) {
            let id = self.round.find_overdrawn_limit(unit)?.id;
            return Some(index.quotas.describe_limit(&id, unit.group, &demand.user));
        }
        index.quotas.find_exceeded_limit(unit.group, demand, &self.candidate.total)
    }

    fn find_launch_backoff(&mut self) -> Option<Name> {
        self.get_unnominated_demand()?.find_launch_backoff(self.round.now).cloned()
    }

    fn explain_unused_capacity(&mut self) -> Option<WaitReason> {
        let unit = &self.candidate.unit;
        if self.round.nominations.contains(unit.demand) {
            return None;
        }
        let may_fit = self.round.may_fit(unit);
        let reason = self.explain_reserved_limit().or_else(|| self.explain_gang_constraint());
        if reason.is_some() || !may_fit && self.round.nominations.is_empty() {
            return reason;
        }
        let index = &self.round.scheduler.index;
        let explain_cutoff = || {
            let obstacle = self.group_order.find_cutoff_setting(&index.quotas, unit.group)?;
            let fits =
                self.round.fits_capacity(self.candidate, &|host| Some(index.get_available(host)));
            (fits && !unit.is_warm()).then_some(WaitReason { cause: Cause::Quota, obstacle })
        };
        self.explain_excluded_host().or_else(explain_cutoff).or_else(|| {
            let (rule, host) = index.placer.find_blocking_rule(&unit.spec)?;
            Some(self.build_constraint(rule, host))
        })
    }

    fn find_held_host(&mut self) -> Option<Name> {
        let index = &self.round.scheduler.index;
        let held =
            index.host_grants.held_sizes.iter().filter(|(host, _)| index.placer.is_up(**host));
        self.find_decisive_host(held.map(|(host, held)| {
            (*host, resources::sum_scaled(&index.get_available(*host), held, 1))
        }))
    }

    fn find_down_host(&mut self) -> Option<Name> {
        let Scheduler { state, index, .. } = &*self.round.scheduler;
        let hosts = state.outages.keys().filter_map(|host| index.placer.find_host_id(host));
        self.find_decisive_host(hosts.map(|host| (host, index.get_available(host))))
    }
}
