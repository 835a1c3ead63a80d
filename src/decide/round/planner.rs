//! Plans how a candidate could start now. The plan is made in a sandbox, so a gang starts whole or
//! not at all, and nothing is evicted for a demand that would still not fit.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Candidate, ExclusionTrace, HostExclusion, PlacedUnit, PreemptionRights, Round, RoundGrants,
    Sandbox, TraceTarget, derive_grant_seed, host_exclusion::HostFilter,
};
use crate::{
    decide::{
        Scheduler,
        index::Unit,
        placement::{HostId, HostSelection},
        resources::{self, Size},
    },
    event::Event,
    model::{GrantId, Timestamp},
};

#[derive(Debug, Default)]
pub struct Plan {
    pub placed: SmallVec<PlacedUnit, 1>,
    /// The events that end the grants in its way, each with its grant's host.
    pub evictions: Vec<(Event, Option<HostId>)>,
    /// Whether some of those grants are active, and not merely warm.
    pub has_victims: bool,
    /// Whether it must wait for ending grants.
    pub is_deferred: bool,
}

/// The hosts on which a unit may be placed.
#[derive(Clone, Copy)]
pub enum HostRange<'a> {
    All,
    /// These hosts, in ascending order, and why the others are excluded.
    Listed(&'a [HostId], HostExclusion),
    /// The hosts in some domain that the gang could still use.
    Matching(&'a dyn Fn(HostId) -> bool),
}

impl HostRange<'_> {
    fn check_host(self, host: HostId) -> Result<(), HostExclusion> {
        match self {
            Self::Listed(hosts, exclusion) if hosts.binary_search(&host).is_err() => Err(exclusion),
            Self::Matching(predicate) if !predicate(host) => Err(HostExclusion::OutsideGangDomain),
            _ => Ok(()),
        }
    }
}

pub type HostCheck<'a> = &'a dyn Fn(HostId) -> Result<(), HostExclusion>;

pub struct Planner<'a> {
    pub sandbox: Sandbox<'a>,
    pub candidate: &'a Candidate,
    pub filter: HostFilter<'a>,
    pub round_grants: &'a RoundGrants,
    pub now: Timestamp,
    /// The candidate's rights, unless preemption is known to fail.
    pub rights: PreemptionRights,
    /// Whether the units will wait for terminating grants on other hosts, which then do not count
    /// for affinity.
    pub waits_for_neighbours: bool,
    /// False only if no host had capacity for the candidate when planning began.
    may_fit: bool,
    seed: u32,
    trace: Option<&'a mut ExclusionTrace>,
}

impl Round<'_> {
    /// Returns how `candidate` could start, and leaves the index unchanged.
    pub fn plan_start(&mut self, candidate: &Candidate) -> Option<Plan> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let limits = candidate.list_limits(state, &index.quotas);
        let is_over_limit =
            limits.iter().any(|(it, amount)| !resources::fits(amount, &it.headroom));
        if candidate.units.iter().any(|(unit, _)| !unit.spec.has_feasible_host)
            || self.find_limit_reservation(candidate, &limits).is_some()
        {
            return None;
        }
        let may_fit = candidate.units.iter().all(|(unit, _)| self.may_fit(unit));
        let failure_key = self.build_preemption_key(candidate).filter(|_| !is_over_limit);
        let is_known_to_fail =
            failure_key.is_some_and(|key| self.pass.failed_preemptions.covers(key, candidate));
        let rights = if is_known_to_fail || self.is_in_preempt_delay(&candidate.unit) {
            PreemptionRights::None
        } else {
            candidate.rights
        };
        if rights == PreemptionRights::None && (is_over_limit || !may_fit) {
            return None;
        }
        let Self { scheduler, reservations, nominations, pass, .. } = self;
        let planner = Planner {
            sandbox: Sandbox::new(&scheduler.state, &mut scheduler.index),
            filter: HostFilter {
                candidate,
                reservations,
                nominations,
                head_of_line: &pass.head_of_line,
            },
            round_grants: &self.grants,
            now: self.now,
            waits_for_neighbours: false,
            may_fit: may_fit || candidate.unit.is_gang,
            seed: self.seed,
            trace: self.trace.as_deref_mut(),
            candidate,
            rights,
        };
        let plan = planner.build_plan(is_over_limit);
        if may_fit && plan.as_ref().is_none_or(|plan| plan.has_victims) {
            self.scheduler.index.free_capacity.invalidate(candidate.unit.feasible_hosts());
        }
        if let (None, Some(key)) = (&plan, failure_key) {
            self.pass.failed_preemptions.insert(key, candidate);
        }
        plan
    }
}

impl Planner<'_> {
    fn build_plan(mut self, is_over_limit: bool) -> Option<Plan> {
        // A demand does not keep hosts idle for ending grants that it has not evicted itself.
        if is_over_limit && (!self.preempt_for_limits() || self.sandbox.removed.is_empty()) {
            return None;
        }
        let waits_for_limit = is_over_limit && self.is_limit_occupied();
        let fits = self.place_all() || self.place_without_idle_neighbours();
        let plan = fits.then(|| self.finish_plan())?;
        Some(Plan { is_deferred: plan.is_deferred || waits_for_limit, ..plan })
    }

    /// Whether the victims so far, or earlier ones, will exceed a limit beyond this round.
    fn is_limit_occupied(&self) -> bool {
        let (Sandbox { state, index, removed, .. }, unit) = (&self.sandbox, &self.candidate.unit);
        let demand = &state.demands[&unit.demand].demand;
        removed.iter().any(|id| self.outlasts_round(&state.grants[id]))
            || index.quotas.find_exceeded_limit(unit.group, demand, &self.candidate.total).is_some()
    }

    /// Places every unit of the candidate, or changes nothing.
    pub fn place_all(&mut self) -> bool {
        match self.candidate.units.as_slice() {
            [(unit, 1)] => self.place_unit(unit, HostRange::All).is_some(),
            _ => self.place_gang(),
        }
    }

    pub fn try_or_roll_back(&mut self, attempt: impl FnOnce(&mut Self) -> bool) -> bool {
        let checkpoint = self.sandbox.create_checkpoint();
        let succeeded = attempt(self);
        if !succeeded {
            self.sandbox.roll_back(checkpoint);
        }
        succeeded
    }

    /// Whether some host may have capacity without a further eviction.
    pub fn may_have_capacity(&self) -> bool {
        self.may_fit || !self.sandbox.removed.is_empty()
    }

    /// Places one unit on a warm grant of its label, else on free capacity, else by eviction.
    pub fn place_unit(&mut self, unit: &Arc<Unit>, range: HostRange<'_>) -> Option<HostId> {
        // The last unit of a plan need never be put on its host, which makes a single unit cheap.
        if let Some(last) = self.sandbox.placed.last().cloned() {
            self.sandbox.add_unit(last);
        }
        let (filter, earlier_amounts) = (self.filter, self.sum_placed_on_claimed_hosts());
        let get_amount = |host| match earlier_amounts.iter().find(|(other, _)| *other == host) {
            Some((_, earlier)) => resources::sum_scaled(earlier, &unit.spec.size, 1),
            None => unit.spec.size.clone(),
        };
        let check = |host| {
            range.check_host(host)?;
            filter.check_host(unit, host, &get_amount(host))
        };
        let (mut selection, mut claim) = (None, None);
        if self.may_have_capacity() {
            (selection, claim) = self.find_warm_grant(unit, &check).unzip();
            selection = selection.or_else(|| self.select_host(unit, range, &check));
        }
        if selection.is_none() {
            let host = self.evict_on_best_host(unit, &|host| {
                range.check_host(host)?;
                filter.check_host_for_eviction(unit, host, &get_amount(host))
            })?;
            let range = HostRange::Listed(std::slice::from_ref(&host), HostExclusion::NotCleared);
            // For the trace, a host that was excluded anyway keeps that more specific reason.
            selection = self.select_host(unit, range, &|host| {
                range.check_host(host).or_else(|exclusion| check(host).and(Err(exclusion)))
            });
        }
        let selection = selection?;
        let host = selection.host;
        self.sandbox.placed.push(PlacedUnit { unit: Arc::clone(unit), selection, claim });
        Some(host)
    }

    /// Returns what the gang's earlier units take of the hosts that are reserved or nominated.
    fn sum_placed_on_claimed_hosts(&self) -> Vec<(HostId, Size)> {
        let HostFilter { reservations, nominations, .. } = self.filter;
        if reservations.is_empty() && nominations.is_empty() {
            return Vec::new();
        }
        let placed = self.sandbox.placed.iter().map(|placed| (&placed.unit, placed.selection.host));
        let placed = placed.filter(|(_, host)| {
            let scope = crate::decide::reservation::Scope::Host(*host);
            reservations.iter_on(&scope).any(|it| it.binds(self.candidate))
                || nominations.is_nominated(*host)
        });
        crate::decide::gang::sum_by_host(
            &placed.map(|(unit, host)| (Arc::clone(unit), host)).collect::<Vec<_>>(),
        )
    }

    fn select_host(
        &mut self,
        unit: &Unit,
        range: HostRange<'_>,
        check: HostCheck<'_>,
    ) -> Option<HostSelection> {
        let new_count = self.sandbox.placed.iter().filter(|placed| placed.claim.is_none()).count();
        let grant = GrantId(self.sandbox.state.last_grant.0 + 1 + new_count as u64);
        let listed = if let HostRange::Listed(hosts, _) = range { Some(hosts) } else { None };
        let only_host = if let Some(&[host]) = listed { Some(host) } else { None };
        let seed = derive_grant_seed(self.seed, grant);
        let selection = self.with_terminating_grants(unit, only_host, |placer| {
            placer.select_host_among(&unit.spec, listed, &|host| check(host).is_ok(), seed)
        })?;
        if let Some(trace) = &mut self.trace
            && trace.target == TraceTarget::Grant(grant)
        {
            trace.record_selection(&self.sandbox.index.placer, unit, check);
        }
        Some(selection)
    }
}
