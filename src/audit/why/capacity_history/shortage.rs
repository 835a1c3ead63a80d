//! What the first waiting ask requested, and what was free for it, integrated over one cause.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    QueueHead,
    host_set::{HostSet, HostSetId, HostSets},
    integral::{Integral, ResourceIndex},
    intervals::IntervalSet,
};
use crate::{
    audit::why::{
        BlockingReservation,
        wait_tracker::{PoolView, Requirement},
    },
    decide::{
        capacity::{ChangeCursor, ClusterId, UnitCounter, UnitRequest},
        placement::HostId,
        resources::{self, Size},
    },
    model::{DemandId, Name, Obstacle, Resources},
    state::{LiveDemand, State},
};

/// What one ask requested, in terms that outlast a config revision.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(in crate::audit::why) struct RequestSummary {
    pub resources: Resources,
    pub unit_count: u32,
    pub host_count: usize,
    pub first_host: Option<Name>,
}

/// The totals over the time in which one label waited for one cause.
#[derive(Default)]
pub(in crate::audit::why) struct CauseTotals {
    /// The size of all units of the first ask together.
    pub requested: Integral,
    pub free: Integral,
    /// Each request's milliseconds as the first, and how many distinct ones preceded it.
    pub requests: FxHashMap<RequestSummary, (i64, usize)>,
    /// How long none of any requested resource was free.
    pub exhausted_millis: i64,
    /// By resource index: how long that resource alone ruled out a start.
    pub shortage_millis: Vec<i64>,
    /// How long each resource sufficed, but not all on one host or in one topology domain.
    pub fragmented_millis: i64,
    /// How long the ask would have fitted.
    pub fit_millis: i64,
    /// Only recorded while a hold or an outage lasts.
    pub intervals: IntervalSet,
    /// By holder and host, which is `None` for a limit. Only recorded for the cause `reserved`.
    pub reservations: FxHashMap<(DemandId, Option<Name>), ReservationTotals>,
    probe: Option<Probe>,
}

/// The time for which one reservation kept the subject from one host or limit.
pub(in crate::audit::why) struct ReservationTotals {
    pub obstacle: Obstacle,
    /// As it was when that time began.
    pub reservation: BlockingReservation,
    pub millis: i64,
}

/// Evaluates the first ask, for as long as the same one is first.
struct Probe {
    /// The demand, the index of the ask, and its waiting units.
    ask: Option<(DemandId, usize, u32)>,
    requirement: Requirement,
    total_size: Size,
    host_set: HostSetId,
    cluster: Option<ClusterId>,
    /// Each requested axis and, for a gang, the units that would fit if no other were requested.
    axes: SmallVec<(usize, Option<Box<UnitCounter>>), 3>,
    /// For a single unit: where it fitted at `cursor`.
    fit_host: Option<HostId>,
    cursor: ChangeCursor,
    summary: RequestSummary,
    millis: i64,
}

impl CauseTotals {
    /// Makes `ask` of `label` the first ask.
    pub(super) fn set_first_ask(
        &mut self,
        pool: &mut PoolView,
        state: &State,
        sets: &mut HostSets,
        label: &Name,
        ask: Option<(&LiveDemand, usize)>,
    ) {
        let key = ask.map(|(live, index)| (live.demand.id, index, live.waiting[index]));
        if self.probe.as_ref().is_some_and(|probe| probe.ask == key) {
            return;
        }
        let requirement = Requirement::new(&mut pool.placer, state, label, ask);
        let host_set = sets.intern_feasible(&pool.placer, &requirement.spec);
        if let Some(probe) = self.probe.as_mut().filter(|probe| probe.host_set == host_set)
            && probe.requirement.request() == requirement.request()
            && probe.requirement.topology_key == requirement.topology_key
        {
            probe.ask = key;
            return;
        }
        self.flush();
        let (request, hosts) = (requirement.request(), &sets.sets[host_set].hosts);
        let size = pool.placer.axes().to_size(&requirement.spec.resources);
        let axes = size.iter().positions(|amount| *amount > 0).map(|axis| {
            let counter = requirement.is_gang().then(|| {
                let mut request = UnitRequest { size: pool.placer.axes().zero_size(), ..*request };
                request.size[axis] = size[axis];
                Box::new(UnitCounter::new(request))
            });
            (axis, counter)
        });
        self.probe = Some(Probe {
            ask: key,
            total_size: size
                .iter()
                .map(|it| it.saturating_mul(request.unit_count.into()))
                .collect(),
            host_set,
            cluster: pool.ledger.inventory().find_cluster(label),
            axes: axes.collect(),
            fit_host: None,
            cursor: ChangeCursor::default(),
            summary: RequestSummary {
                resources: requirement.spec.resources.clone(),
                unit_count: request.unit_count,
                host_count: hosts.len(),
                first_host: hosts.first().map(|host| pool.placer.hosts()[*host].name.clone()),
            },
            millis: 0,
            requirement,
        });
    }

    /// Counts the current pool for `millis`, and returns the hosts that it measured.
    pub(super) fn advance(
        &mut self,
        pool: &PoolView,
        sets: &mut HostSets,
        resources: &ResourceIndex,
        millis: i64,
    ) -> HostSetId {
        let probe = self.probe.as_mut().expect("`set_first_ask` precedes `advance`");
        let ledger = &pool.ledger;
        let (mut measured_set, mut free) =
            (probe.host_set, sets.sets[probe.host_set].sum_free(ledger));
        // While some grants are on no configured host, only the totals of a cluster are known.
        if let Some(cluster) = probe.cluster.filter(|cluster| ledger.has_unplaced(*cluster)) {
            measured_set = sets.intern_cluster(&pool.placer, cluster);
            free = sets.sets[measured_set].sum_free(ledger);
        }
        probe.millis += millis;
        self.requested.add(resources, &probe.total_size, millis);
        self.free.add(resources, &free, millis);
        if probe.axes.iter().all(|(axis, _)| free[*axis] == 0) {
            self.exhausted_millis += millis;
        }

        self.shortage_millis.resize(resources.names.len(), 0);
        let (set, mut has_shortage) = (&mut sets.sets[probe.host_set], false);
        for (axis, gang_counter) in &mut probe.axes {
            let amount = probe.total_size[*axis];
            let is_sufficient = free[*axis] >= amount
                && match gang_counter {
                    Some(counter) => {
                        counter.update(ledger, &set.hosts, |host| set.contains(host).then_some(()));
                        counter.has_fit()
                    }
                    None => set.has_host_with(ledger, *axis, amount),
                };
            if !is_sufficient {
                self.shortage_millis[resources.indexes[*axis]] += millis;
                has_shortage = true;
            }
        }
        if !has_shortage {
            if probe.check_fit(pool, set) {
                self.fit_millis += millis;
            } else {
                self.fragmented_millis += millis;
            }
        }
        measured_set
    }

    /// Adds `millis` to the reservation that is now in the way. The log names only the one with which
    /// the cause began.
    pub(super) fn add_blocking_reservation(
        &mut self,
        pool: &PoolView,
        state: &State,
        head: QueueHead<'_>,
        millis: i64,
    ) {
        let probe = self.probe.as_mut().expect("`set_first_ask` precedes this call");
        if let Some(obstacle) = probe.find_blocking_reservation(pool, state, head)
            && let Some(holder) = obstacle.demand
        {
            let entry = self.reservations.entry((holder, obstacle.host.clone()));
            let build_totals = || {
                let reservation = BlockingReservation::from_state(state, holder);
                let reservation = reservation.expect("the holder of a reservation is live");
                ReservationTotals { obstacle, reservation, millis: 0 }
            };
            entry.or_insert_with(build_totals).millis += millis;
        }
    }

    /// Brings `requests` up to date and drops what depends on the config.
    pub(super) fn flush(&mut self) {
        if let Some(probe) = self.probe.take() {
            let order = self.requests.len();
            self.requests.entry(probe.summary).or_insert((0, order)).0 += probe.millis;
        }
    }
}

impl Probe {
    fn find_blocking_reservation(
        &mut self,
        pool: &PoolView,
        state: &State,
        head: QueueHead<'_>,
    ) -> Option<Obstacle> {
        let (id, spec) = (self.ask.map(|(id, ..)| id), Arc::clone(&self.requirement.spec));
        let is_feasible = |host| pool.placer.is_feasible(&spec, host);
        if self.requirement.is_gang() {
            self.requirement.update_counts(pool, is_feasible);
        }
        if let Some(obstacle) = pool.find_host_reservation(&self.requirement, state, id) {
            Some(obstacle)
        } else if head.has_limit_obstacle {
            pool.find_limit_reservation(state, id?)
        } else if head.shares_cause {
            // The first ask fits nowhere, but a smaller one does.
            pool.find_reserved_host(state, None, |host, unused| {
                is_feasible(host) && self.axes.iter().all(|(axis, _)| unused[*axis] > 0)
            })
        } else {
            None
        }
    }

    /// Whether the ask fits on `set`, given that each of its resources alone does.
    fn check_fit(&mut self, pool: &PoolView, set: &HostSet) -> bool {
        let (ledger, requirement) = (&pool.ledger, &mut self.requirement);
        if self.axes.len() == 1 && requirement.topology_key.is_none() {
            return true;
        }
        if requirement.is_gang() {
            requirement.update_counts(pool, |host| set.contains(host));
            return requirement.has_fit();
        }
        let fits = |host: &HostId| {
            resources::fits(&self.total_size, ledger.get_free(*host)) && ledger.is_up(*host)
        };
        self.fit_host = match (self.fit_host, ledger.read_changes(&mut self.cursor)) {
            (Some(host), _) if fits(&host) => Some(host),
            (None, Some(changes)) => changes
                .iter()
                .map(|change| change.host)
                .find(|host| fits(host) && set.contains(*host)),
            _ => set.hosts.iter().copied().find(fits),
        };
        self.fit_host.is_some()
    }
}
