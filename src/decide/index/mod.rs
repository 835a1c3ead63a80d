//! Indexes over the state, so that the cost of a round follows what changed.
//!
//! All of them can be rebuilt from the state, and none may change a decision.

mod free_capacity;
mod host_grants;
mod pareto;
mod pending_queues;
mod sub_queue;
mod unit;
mod victims;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use self::{
    free_capacity::FreeCapacityIndex,
    host_grants::{HostGrants, adjust_set},
};
pub use self::{
    pareto::{MaxFrontier, MinFrontier},
    pending_queues::{PendingQueues, SubQueueId},
    unit::{Position, SearchPoint, Unit},
    victims::VictimIndex,
};
use super::{
    fair_share::{duration::DurationEstimates, label_credit::get_weight_thousandths},
    gang::TopologyDomains,
    placement::{HostId, Placer},
    quota::Quotas,
    resources::{self, Size},
};
use crate::{
    event::{Claimed, Ended, Ending, Event, Granted, Record},
    fault_injection::is_injected,
    model::{Demand, DemandId, GrantId, GrantState, Name, Span, Timestamp},
    state::{Grant, LiveDemand, State},
};

#[derive(Clone, Debug)]
pub struct Index {
    pub placer: Placer,
    pub quotas: Quotas,
    pub queues: PendingQueues,
    /// By label, in thousandths.
    pub weights: Vec<i64>,
    /// For each label that has warm grants or a `min-ready`.
    pub warm_pools: BTreeMap<Name, WarmPool>,
    pub host_grants: HostGrants,
    pub victims: VictimIndex,
    pub free_capacity: FreeCapacityIndex,
    /// For each topology key that a gang has used.
    domains: BTreeMap<Option<Box<Name>>, Arc<TopologyDomains>>,
    /// When a preemption delay or a launch backoff ends. Its demand may have started since.
    retry_times: BTreeSet<Timestamp>,
    /// The ask of the grant in the current event. The fold may remove that grant.
    event_position: Option<Position>,
}

/// The warm grants of one label.
#[derive(Clone, Debug)]
pub struct WarmPool {
    pub unit: Arc<Unit>,
    pub weight: i64,
    pub min_ready: u32,
    /// Whether each grant is still building, and its id.
    grants: BTreeSet<(bool, GrantId)>,
}

impl WarmPool {
    /// Iterates over the ready grants and then the building ones, oldest first.
    pub fn iter_grants(&self) -> impl Iterator<Item = GrantId> {
        self.grants.iter().map(|(_, id)| *id)
    }

    /// Returns how many grants are missing for `min-ready`.
    pub fn count_missing(&self) -> u64 {
        u64::from(self.min_ready).saturating_sub(self.grants.len() as u64)
    }
}

/// Iterates over the hosts where a launch for `live` failed, each with the end of its backoff.
pub fn iter_launch_backoffs(live: &LiveDemand) -> impl Iterator<Item = (&Name, Timestamp)> {
    const MAX_BACKOFF: Span = Span::from_secs(300);
    live.retry.iter().flat_map(|retry| {
        let backoff = Span::from_secs(1 << retry.failures.min(16)).min(MAX_BACKOFF);
        retry.failed_on.iter().map(move |(host, failed_at)| (host, *failed_at + backoff))
    })
}

impl Index {
    pub fn new(state: &State, durations: &DurationEstimates) -> Self {
        let placer = Placer::new(state);
        let quotas = Quotas::new(&state.config, placer.axes(), &sum_up_hosts(&placer));
        let labels = state.config.labels.values();
        let mut index = Self {
            queues: PendingQueues::new(quotas.names().len(), &state.config),
            weights: labels.clone().map(|label| get_weight_thousandths(label)).collect(),
            warm_pools: BTreeMap::new(),
            host_grants: HostGrants::new(placer.hosts().len()),
            victims: VictimIndex::default(),
            free_capacity: FreeCapacityIndex::new(placer.hosts().len()),
            domains: BTreeMap::new(),
            retry_times: BTreeSet::new(),
            event_position: None,
            placer,
            quotas,
        };
        for label in labels.filter(|label| label.min_ready > 0) {
            index.get_or_create_warm_pool(state, &label.name);
        }
        for grant in state.grants.values() {
            index.adjust_grant(state, durations, grant, 1);
        }
        for live in state.demands.values() {
            index.adjust_demand(state, live, 1);
        }
        index
    }

    /// Removes what `record` is about to change. An invalid event is left for the fold to reject.
    pub fn before_event(&mut self, state: &State, durations: &DurationEstimates, record: &Record) {
        self.placer.observe_event(state, record);
        if let Some(grant) = record.event.grant().and_then(|id| state.grants.get(&id)) {
            if let Some(occupant) = self.placer.build_occupant(state, grant) {
                self.placer.remove_occupant(&occupant);
            }
            self.adjust_grant(state, durations, grant, -1);
            self.event_position = grant.demand.map(|demand| (demand, grant.ask));
        }
        let Some(live) = record.event.demand().and_then(|id| state.demands.get(&id)) else {
            return;
        };
        match record.event {
            Event::Rejected(_) | Event::Cancelled(_) => self.adjust_demand(state, live, -1),
            Event::Granted(Granted { ask, .. }) | Event::Claimed(Claimed { ask, .. })
                if live.waiting.get(usize::from(ask)).is_some_and(|waiting| *waiting > 0) =>
            {
                self.adjust_pending(state, live, ask, -1);
            }
            _ => {}
        }
        // Every event about a demand ends or replaces its reservation.
        let reservation = state.reservations.get(&live.demand.id);
        for host in reservation.into_iter().flat_map(|reservation| reservation.hosts.keys()) {
            if let Some(host) = self.placer.find_host_id(host) {
                self.free_capacity.mark_changed(host, true);
            }
        }
    }

    /// Adds back what `record` has changed.
    pub fn after_event(&mut self, state: &State, durations: &DurationEstimates, record: &Record) {
        if let Some(grant) = record.event.grant().and_then(|id| state.grants.get(&id)) {
            if let Some(occupant) = self.placer.build_occupant(state, grant) {
                self.placer.add_occupant(&occupant);
            }
            self.adjust_grant(state, durations, grant, 1);
        }
        match &record.event {
            Event::Demanded(demand) => {
                self.queues.collect_garbage();
                self.adjust_demand(state, &state.demands[&demand.id], 1);
            }
            Event::HostMarked(marked) => {
                self.quotas.resize_pool(&state.config, &sum_up_hosts(&self.placer));
                if let Some(host) = self.placer.find_host_id(&marked.host) {
                    self.free_capacity.mark_changed(host, true);
                }
            }
            Event::Ending(Ending { requeue: true, .. })
            | Event::Ended(Ended { requeue: true, .. }) => {
                let (demand, ask) = self.event_position.expect("a requeued grant had a demand");
                self.adjust_pending(state, &state.demands[&demand], ask, 1);
            }
            Event::Round(_) if self.retry_times.first().is_some_and(|at| *at <= record.at) => {
                self.retry_times = self.retry_times.split_off(&(record.at + Span::from_millis(1)));
            }
            _ => {}
        }
    }

    /// Adds `grant` if `sign` is 1, and removes it if `sign` is -1.
    fn adjust_grant(
        &mut self,
        state: &State,
        durations: &DurationEstimates,
        grant: &Grant,
        sign: i64,
    ) {
        let size = self.placer.axes().to_size(&grant.resources);
        let host = self.placer.find_host_id(&grant.host);
        self.host_grants.adjust((state, durations), grant, host, &size, sign);
        if let Some(host) = host
            && !is_injected("stale-capacity-index")
        {
            self.free_capacity.mark_changed(host, sign < 0 || grant.is_stock());
        }
        let is_building = grant.state == GrantState::Building;
        let is_held = grant.demand.is_none() && grant.state == GrantState::Held;
        if grant.is_stock() || is_injected("held-grant-is-warm") && is_held {
            let pool = self.get_or_create_warm_pool(state, &grant.label);
            adjust_set(&mut pool.grants, (is_building, grant.id), sign);
        } else if let Some(demand) = state.demand_of(grant) {
            self.quotas.adjust_grant(demand, grant, &size, sign);
            let key = (demand.priority, Reverse(grant.id));
            match host {
                _ if !state.config.policy.preempt || !grant.is_active() => {}
                Some(host) if sign > 0 => {
                    self.victims.insert(self.quotas.resolve_group(&demand.group), key, host, &size)
                }
                Some(_) => self.victims.remove(self.quotas.resolve_group(&demand.group), key),
                None => {}
            }
            if is_building {
                self.queues.adjust_launching(&grant.label, &demand.group, sign);
            }
        }
    }

    fn adjust_demand(&mut self, state: &State, live: &LiveDemand, sign: i64) {
        for (ask, waiting) in (0..).zip(&live.waiting).filter(|(_, waiting)| **waiting > 0) {
            self.adjust_pending(state, live, ask, sign * i64::from(*waiting));
        }
    }

    fn adjust_pending(&mut self, state: &State, live: &LiveDemand, ask: u16, delta: i64) {
        let (demand, policy) = (&live.demand, &state.config.policy);
        let existing = self.queues.get_unit((demand.id, ask)).cloned();
        let unit = existing.unwrap_or_else(|| self.build_unit(state, live, ask));
        // Under HTCondor's allocation rounds, a demand with no feasible host still takes a share.
        if unit.spec.has_feasible_host || policy.allocation_rounds.is_some() {
            self.quotas.add_waiting(unit.group, &unit.spec.size, delta);
        }
        self.queues.adjust(demand, &unit, &self.weights, delta);
        if delta > 0 {
            let delay = policy.preempt.then(|| self.quotas.get_preempt_delay(unit.group));
            if let Some(delay) = delay.filter(|delay| *delay > Span::ZERO) {
                self.retry_times.insert(live.waiting_since() + delay);
            }
            self.retry_times.extend(iter_launch_backoffs(live).map(|(_, until)| until));
        }
    }

    fn build_unit(&mut self, state: &State, live: &LiveDemand, ask: u16) -> Arc<Unit> {
        let demand = &live.demand;
        if demand.gang && !self.domains.contains_key(&demand.together) {
            let key = demand.together.as_deref().map(Name::as_str);
            let domains = Arc::new(TopologyDomains::new(&self.placer, key));
            self.domains.insert(demand.together.clone(), domains);
        }
        let spec = self.placer.get_or_build_spec(state, &demand.asks[usize::from(ask)], demand);
        let sub_queue =
            spec.has_feasible_host.then(|| self.queues.get_or_create_sub_queue(demand, &spec));
        Arc::new(Unit {
            demand: demand.id,
            ask,
            spec,
            group: self.quotas.resolve_group(&demand.group),
            priority: demand.priority,
            limit: demand.limit,
            is_gang: demand.gang,
            submitted_at: live.submitted_at,
            sub_queue: sub_queue.unwrap_or(SubQueueId::MAX),
        })
    }

    fn get_or_create_warm_pool(&mut self, state: &State, name: &Name) -> &mut WarmPool {
        self.warm_pools.entry(name.clone()).or_insert_with(|| {
            let label = state.config.labels.get(name).cloned().unwrap_or_default();
            let spec = self.placer.build_spec(name, label.resources.clone(), None);
            WarmPool {
                unit: Arc::new(Unit::new_warm(spec)),
                weight: get_weight_thousandths(&label),
                min_ready: label.min_ready,
                grants: BTreeSet::new(),
            }
        })
    }

    /// Returns the topology domains of a pending gang.
    pub fn get_domains(&self, gang: &Demand) -> &Arc<TopologyDomains> {
        &self.domains[&gang.together]
    }

    pub fn get_next_retry_time(&self, after: Timestamp) -> Option<Timestamp> {
        self.retry_times.range((Bound::Excluded(after), Bound::Unbounded)).next().copied()
    }

    /// Returns each pending ask of `demand`, with its number of pending units.
    pub fn list_pending_units(&self, state: &State, demand: DemandId) -> Vec<(Arc<Unit>, u32)> {
        let Some(live) = state.demands.get(&demand) else { return Vec::new() };
        let get_unit = |(ask, count)| Some((self.queues.get_unit((demand, ask))?.clone(), count));
        (0..).zip(live.waiting.iter().copied()).filter_map(get_unit).collect()
    }

    /// Returns the capacity of `host` that is free or in warm grants.
    pub fn get_reclaimable(&self, host: HostId) -> Size {
        let (free, warm) =
            (self.placer.free_capacity(host), self.host_grants.warm_sizes.get(&host));
        warm.map_or_else(|| free.into(), |warm| resources::sum_scaled(free, warm, 1))
    }

    /// Returns the capacity of `host` once all grants but the held ones have ended.
    pub fn get_drained_capacity(&self, host: HostId) -> Size {
        let (all, held) = (self.placer.allocatable(host), self.host_grants.held_sizes.get(&host));
        held.map_or_else(|| all.into(), |held| resources::sum_scaled(all, held, -1))
    }

    /// Returns the capacity of `host` that no demand uses: free, warm or ending.
    pub fn get_available(&self, host: HostId) -> Size {
        self.host_grants.get_available(&self.placer, host)
    }
}

impl HostGrants {
    /// As [`Index::get_available`], for a caller that has borrowed other parts of the index.
    pub fn get_available(&self, placer: &Placer, host: HostId) -> Size {
        let mut available = Size::from(placer.free_capacity(host));
        for idle in [&self.warm_sizes, &self.ending_sizes].iter().filter_map(|it| it.get(&host)) {
            // A warm grant can be claimed even if its host was shrunk below its usage.
            available.iter_mut().for_each(|free| *free = (*free).max(0));
            resources::add_scaled(&mut available, idle, 1);
        }
        available
    }
}

/// Returns the total allocatable capacity of the hosts that are up.
fn sum_up_hosts(placer: &Placer) -> Vec<i128> {
    let mut total = placer.total_allocatable().to_vec();
    for host in (0..placer.hosts().len()).filter(|host| !placer.is_up(*host)) {
        for (sum, amount) in total.iter_mut().zip(placer.allocatable(host)) {
            *sum -= i128::from(*amount);
        }
    }
    total
}
