//! Why a pending demand does not preempt although `policy.preempt` is set.

use std::collections::BTreeMap;

use crate::{
    decide::{Scheduler, gang, preemption::check_victim},
    model::{DemandId, GrantState, Name, PreemptionBarrier, Timestamp},
};

/// The verdicts on the grants that are in the way of one pending demand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreemptionReport {
    /// The name of the demand's declared group.
    pub group: Name,
    /// When it has waited for `preempt-delay`. Until then it may preempt nothing.
    pub delay_end: Timestamp,
    /// Whether it has evicted grants, and waits for them to end. No grant is counted then.
    pub is_nominated: bool,
    /// How many grants it may not preempt, by the reason and the name of their declared group.
    pub barred_counts: BTreeMap<(PreemptionBarrier, Name), u64>,
    /// How many it may preempt from `delay_end` on. If it waits all the same, they would not free
    /// enough, or another demand is ahead of it.
    pub preemptible_count: u64,
}

impl Scheduler {
    /// Checks every grant on the feasible hosts of `demand` as a round would. Returns `None` if
    /// preemption is off, or if the demand is not pending.
    pub fn explain_preemption(&mut self, demand: DemandId) -> Option<PreemptionReport> {
        self.index.quotas.update_preemption_thresholds();
        let Self { state, index, .. } = &*self;
        let live = state.demands.get(&demand).filter(|_| state.config.policy.preempt)?;
        let mut units = index.list_pending_units(state, demand);
        if !units.first()?.0.is_gang {
            units = vec![(units.swap_remove(0).0, 1)];
        }
        let (unit, total) = (&units[0].0, gang::sum_sizes(&units));
        let mut report = PreemptionReport {
            group: index.quotas.names()[unit.group].clone(),
            delay_end: live.waiting_since() + index.quotas.get_preempt_delay(unit.group),
            is_nominated: state.reservations.get(&demand).is_some_and(|it| it.is_nominated),
            ..PreemptionReport::default()
        };
        if report.is_nominated {
            return Some(report);
        }
        for grant in state.grants.values().filter(|grant| grant.state != GrantState::Ending) {
            let host = index.placer.find_host_id(&grant.host);
            let is_feasible =
                |host| units.iter().any(|(it, _)| index.placer.is_feasible(&it.spec, host));
            if grant.is_stock() || grant.demand == Some(demand) || !host.is_some_and(is_feasible) {
                continue;
            }
            let Err(barrier) = check_victim(state, index, (unit, &total), grant) else {
                report.preemptible_count += 1;
                continue;
            };
            let group =
                index.quotas.resolve_group(state.demand_of(grant).map_or("", |it| &it.group));
            *report
                .barred_counts
                .entry((barrier, index.quotas.names()[group].clone()))
                .or_default() += 1;
        }
        Some(report)
    }
}
