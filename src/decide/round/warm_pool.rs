//! Warm grants in a round: claiming them, replacing those that cannot be claimed, and building more.

use std::sync::Arc;

use itertools::Itertools;

use super::{AttemptResult, Planner, Round, planner::HostCheck};
use crate::{
    Result,
    decide::{
        Scheduler, fair_share::queue_order::QueueSortInput, index::Unit, placement::HostSelection,
        termination::Termination,
    },
    model::{GrantId, Outcome},
};

impl Planner<'_> {
    /// Returns the first warm grant that `unit` can claim on a host that passes `check`.
    pub(super) fn find_warm_grant(
        &mut self,
        unit: &Unit,
        check: HostCheck<'_>,
    ) -> Option<(HostSelection, GrantId)> {
        let (state, index) = (self.sandbox.state, &*self.sandbox.index);
        let pool = index
            .warm_pools
            .get(unit.label())
            .filter(|it| it.unit.spec.resources == unit.spec.resources)?;
        let has_constraints = state.demands.get(&unit.demand)?.demand.needs.is_some();
        let grants = pool.iter_grants().filter(|id| !self.sandbox.is_claimed_or_removed(*id));
        let mut grants = grants.filter_map(|id| {
            let host = index.placer.find_host_id(&state.grants[&id].host)?;
            (check(host).is_ok() && index.placer.is_feasible(&unit.spec, host))
                .then_some((host, id))
        });
        let (host, id) = if has_constraints || unit.spec.class.has_affinity() {
            grants.collect_vec().into_iter().find(|&(host, id)| {
                // Its neighbours may have changed since it was built. A demand with constraints of
                // its own takes only the devices that placement would give it.
                self.sandbox.remove_grant(id);
                let is_suitable = self.with_terminating_grants(unit, Some(host), |placer| {
                    if !has_constraints {
                        return placer.satisfies_affinity(&unit.spec, host);
                    }
                    let selection = placer.assign_on_host(&unit.spec, host);
                    selection.is_some_and(|it| it.assignment == state.grants[&id].assignment)
                });
                self.sandbox.restore_grant(id);
                is_suitable
            })?
        } else {
            grants.next()?
        };
        Some((HostSelection { host, assignment: None, choice: None }, id))
    }
}

impl Round<'_> {
    /// Builds warm grants from the capacity that no demand could use.
    pub(super) fn replenish_warm_pools(&mut self) -> Result<()> {
        self.end_unclaimable_grants()?;
        let pools = self.scheduler.index.warm_pools.values();
        let pools =
            pools.filter(|pool| pool.count_missing() > 0 && pool.unit.spec.has_feasible_host);
        let queues = pools.map(|pool| {
            let (label, weight) = (pool.unit.spec.class.label_id, pool.weight);
            let unit_count = pool.count_missing();
            (
                Arc::clone(&pool.unit),
                QueueSortInput { label, priority: 0, weight, unit_count, demand: None },
            )
        });
        let mut queues = queues.collect_vec();
        let mut budgets =
            self.compute_budgets(queues.iter().map(|(unit, it)| (unit, it.unit_count)));
        while let Some(first) =
            self.build_queue_order(None, &budgets).find_first(queues.iter().map(|(_, it)| it))
        {
            let (unit, queue) = &mut queues[first];
            let result = self.try_schedule(&self.build_candidate(unit), false)?;
            queue.unit_count =
                if result == AttemptResult::Granted { queue.unit_count - 1 } else { 0 };
            budgets.entry(queue.label).and_modify(|budget| *budget = budget.saturating_sub(1));
            if queue.unit_count == 0 {
                queues.remove(first);
            }
        }
        Ok(())
    }

    /// Ends the warm grants whose neighbours now break their affinity. It waits until a demand for
    /// their label is served, or grants with conflicting rules would be replaced indefinitely.
    fn end_unclaimable_grants(&mut self) -> Result<()> {
        let pools = self.scheduler.index.warm_pools.iter().filter(|(label, pool)| {
            pool.unit.spec.class.has_affinity()
                && self.grants.records.iter().any(|it| it.unit.label() == *label)
        });
        let grants =
            pools.flat_map(|(_, pool)| pool.iter_grants().map(|id| (Arc::clone(&pool.unit), id)));
        for (unit, id) in grants.collect_vec() {
            let Scheduler { state, index, .. } = &mut *self.scheduler;
            let (grant, placer) = (&state.grants[&id], &mut index.placer);
            let Some(occupant) = placer.build_occupant(state, grant) else { continue };
            placer.adjust_affinity_counts(&occupant, -1);
            let is_claimable = placer.satisfies_affinity(&unit.spec, occupant.host);
            placer.adjust_affinity_counts(&occupant, 1);
            if !is_claimable {
                let termination = Termination::new(Outcome::Released, "its neighbours changed");
                let event = termination.into_stopped_event(state, grant);
                self.emit(event)?;
            }
        }
        Ok(())
    }
}
