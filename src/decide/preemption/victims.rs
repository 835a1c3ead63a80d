//! Selects the grants to evict on one host, and builds the events that evict them.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    decide::{
        index::Unit,
        placement::HostId,
        quota::PreemptionBasis,
        resources,
        round::{Plan, Planner, PreemptionRights},
        termination::Termination,
    },
    fault_injection::is_injected,
    model::{GrantId, GrantState, Outcome},
    state::Grant,
};

/// Grants that can only be evicted together: one grant, or a whole gang.
pub type VictimSet = Vec<GrantId>;

impl Planner<'_> {
    /// Takes grants off `host` until `unit` fits: ending ones, then warm ones, then with
    /// `may_preempt` active ones. Returns the number of active ones.
    pub(super) fn select_victims_on_host(
        &mut self,
        unit: &Unit,
        host: HostId,
        may_preempt: bool,
    ) -> Option<usize> {
        let (state, grants) = (self.sandbox.state, &self.sandbox.index.host_grants);
        let idle = grants.iter_idle(host).filter(|id| !self.sandbox.is_claimed_or_removed(*id));
        let (warm, ending): (Vec<_>, Vec<_>) = idle.partition(|id| state.grants[id].is_stock());
        ending.iter().for_each(|id| self.sandbox.remove_grant(*id));
        let nominated = self.filter.nominations.get_units(host);
        if !nominated.is_empty() && !self.sandbox.projected_hosts.contains(&host) {
            self.sandbox.projected_hosts.push(host);
            for other in nominated {
                self.sandbox.try_add_unit(other, host);
            }
        }
        let mut taken: Vec<VictimSet> = vec![ending];
        for id in warm {
            if !self.fits_on_host(unit, host) {
                self.sandbox.remove_grant(id);
                taken.push(vec![id]);
            }
        }
        if may_preempt && !self.fits_on_host(unit, host) {
            self.preempt_on_host(unit, host, &mut taken);
        }
        let fits = self.fits_on_host(unit, host);
        fits.then(|| self.reprieve_victims(&taken, |planner| planner.fits_on_host(unit, host)))
    }

    /// Takes one grant if one suffices. Otherwise takes the largest first, which needs the fewest.
    fn preempt_on_host(&mut self, unit: &Unit, host: HostId, taken: &mut Vec<VictimSet>) {
        let (state, index) = (self.sandbox.state, &*self.sandbox.index);
        let grants =
            index.host_grants.iter_timed(host).filter(|(id, ..)| self.check_victim(*id).is_some());
        let grants = grants.filter_map(|(id, _, size)| {
            Some((state.demand_of(&state.grants[&id])?, id, size.clone()))
        });
        let mut grants =
            grants.sorted_by_key(|(demand, id, _)| (demand.priority, Reverse(*id))).collect_vec();
        let free = resources::Size::from(index.placer.free_capacity(host));
        for (_, id, size) in &grants {
            if resources::fits(&unit.spec.size, &resources::sum_scaled(&free, size, 1))
                && let Some(victims) = self.remove_victim(*id)
            {
                if victims.len() == 1 && self.fits_on_host(unit, host) {
                    return taken.push(victims);
                }
                victims.into_iter().for_each(|id| self.sandbox.restore_grant(id));
            }
        }
        let missing =
            unit.spec.size.iter().zip(&free).map(|(amount, free)| i128::from(amount - free));
        let missing = missing.collect_vec();
        grants.sort_by_cached_key(|(demand, _, size)| {
            (demand.gang, Reverse(resources::compute_dominant_share(size, &missing)))
        });
        for (_, id, _) in grants {
            if !self.fits_on_host(unit, host) {
                taken.extend(self.remove_victim(id));
            }
        }
    }

    /// Removes a grant and the rest of its gang, if all of them may be preempted. A gang is checked
    /// before any of it is removed, so its group may end below its guarantee.
    pub(super) fn remove_victim(&mut self, id: GrantId) -> Option<VictimSet> {
        let state = self.sandbox.state;
        let live = &state.demands[&state.grants[&id].demand?];
        let is_gang = live.demand.gang && !is_injected("partial-gang-preemption");
        let mut victims = if is_gang { live.grants.to_vec() } else { vec![id] };
        victims.retain(|id| state.grants[id].state != GrantState::Ending);
        if victims.iter().any(|id| self.check_victim(*id).is_none()) {
            return None;
        }
        victims.iter().for_each(|id| self.sandbox.remove_grant(*id));
        Some(victims)
    }

    /// Returns why the candidate may preempt grant `id`, if it may.
    pub(super) fn check_victim(&self, id: GrantId) -> Option<PreemptionBasis> {
        let (state, grant) = (self.sandbox.state, &self.sandbox.state.grants[&id]);
        if !grant.is_active()
            || self.round_grants.contains(id)
            || self.sandbox.removed.contains(&id)
        {
            return None;
        }
        let preemptor = (&*self.candidate.unit, self.candidate.total.as_slice());
        let basis = super::check_victim(state, self.sandbox.index, preemptor, grant).ok()?;
        (basis != PreemptionBasis::DemandPriority || self.rights == PreemptionRights::AllGroups)
            .then_some(basis)
    }

    fn fits_on_host(&mut self, unit: &Unit, host: HostId) -> bool {
        self.with_terminating_grants(unit, Some(host), |placer| {
            placer.fits_on_host(&unit.spec, host)
        })
    }

    /// Restores the victims that later ones have made unnecessary. Returns how many active grants
    /// remain evicted.
    pub(super) fn reprieve_victims(
        &mut self,
        taken: &[VictimSet],
        is_sufficient: impl Fn(&mut Self) -> bool,
    ) -> usize {
        let mut count = 0;
        for victims in taken.iter().rev() {
            victims.iter().for_each(|id| self.sandbox.restore_grant(*id));
            if !is_sufficient(self) {
                victims.iter().for_each(|id| self.sandbox.remove_grant(*id));
                count +=
                    victims.iter().filter(|id| self.sandbox.state.grants[*id].is_active()).count();
            }
        }
        count
    }

    /// Returns the plan that the sandbox holds.
    pub fn finish_plan(&mut self) -> Plan {
        let (state, sandbox) = (self.sandbox.state, &self.sandbox);
        // A nominated unit is on its host in the sandbox, but is no neighbour until it starts.
        let is_deferred = sandbox.placed.iter().any(|it| it.unit.spec.class.requires_colocation())
            && !sandbox.projected_hosts.is_empty();
        let mut plan = Plan { is_deferred, ..Plan::default() };
        for grant in sandbox.removed.iter().map(|id| &*state.grants[id]) {
            plan.is_deferred |= self.must_end_first(grant.id) && self.outlasts_round(grant);
            if grant.state != GrantState::Ending {
                let grace = state.config.policy.preempt_grace;
                let event = self
                    .build_termination(grant)
                    .into_interrupt_event(state, grant, self.now, grace);
                plan.evictions.push((event, sandbox.index.placer.find_host_id(&grant.host)));
                plan.has_victims |= grant.is_active();
            }
        }
        Plan { placed: std::mem::take(&mut self.sandbox.placed), ..plan }
    }

    fn build_termination(&self, grant: &Grant) -> Termination {
        let (state, unit) = (self.sandbox.state, &self.candidate.unit);
        let for_demand = Some(unit.demand);
        let Some(victim) = grant.demand.map(|id| &state.demands[&id]) else {
            return Termination {
                for_demand,
                ..Termination::new(Outcome::Released, "its room was reclaimed")
            };
        };
        let quotas = &self.sandbox.index.quotas;
        let get_name = |group: usize| match quotas.names()[group].as_str() {
            "" => "the root",
            name => name,
        };
        let victim_group = quotas.resolve_group(&victim.demand.group);
        let reason = if victim_group == unit.group {
            format!("priority {} outranks {}", unit.priority, victim.demand.priority)
        } else if self.candidate.is_within_threshold {
            format!("{} is under its {}", get_name(unit.group), state.config.policy.preempt_up_to)
        } else {
            format!("group {} outranks {}", get_name(unit.group), get_name(victim_group))
        };
        Termination {
            outcome: Outcome::Preempted,
            reason: Some(reason.into()),
            for_demand,
            requeue: !victim.cancelled,
        }
    }
}
