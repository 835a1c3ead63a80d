//! Nominations: the reservations of demands that wait only for evicted grants to end, as in
//! kube-scheduler. Their capacity goes to nobody else, or a victim could restart in the gap.
//!
//! Unlike other reservations there can be any number on a host. A nominated unit counts as used
//! during a round, or its group would go on preempting beyond its guarantee.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use crate::{
    Result,
    decide::{
        Scheduler,
        gang::{self, Layout},
        index::{Index, Position, Unit},
        placement::HostId,
        quota::LimitUsage,
        resources::{self, Size},
        round::{AttemptResult, Candidate, Round},
    },
    event::{ReservationEndReason, Reserved},
    model::{DemandId, GrantState, Timestamp},
};

#[derive(Default)]
pub struct NominationTable {
    /// Each layout is sorted by host.
    by_demand: BTreeMap<DemandId, Layout>,
    by_host: BTreeMap<HostId, NominatedHost>,
    with_affinity: BTreeSet<DemandId>,
    /// The demands whose recorded nomination may be out of date.
    changed: BTreeSet<DemandId>,
}

#[derive(Default)]
struct NominatedHost {
    /// Sorted by position.
    units: Vec<Arc<Unit>>,
    total: Size,
    /// The free and ending capacity that `units` leave.
    headroom: Size,
    /// How many of `units` need a device, a cell or particular neighbours.
    constrained_count: usize,
}

impl NominationTable {
    pub fn is_empty(&self) -> bool {
        self.by_demand.is_empty()
    }

    pub fn contains(&self, demand: DemandId) -> bool {
        self.by_demand.contains_key(&demand)
    }

    pub fn is_nominated(&self, host: HostId) -> bool {
        self.by_host.contains_key(&host)
    }

    /// Returns how many units of an ask are nominated. The ask must not be part of a gang.
    pub fn count_units(&self, position: Position) -> usize {
        let layout = self.by_demand.get(&position.0);
        layout.filter(|layout| layout[0].0.position() == position).map_or(0, Vec::len)
    }

    /// Whether `unit` could be nominated beside what its demand already has.
    pub fn may_add(&self, unit: &Unit) -> bool {
        self.by_demand.get(&unit.demand).is_none_or(|layout| layout[0].0.starts_with(unit))
    }

    pub fn get_units(&self, host: HostId) -> &[Arc<Unit>] {
        self.by_host.get(&host).map_or(&[], |nominated| &nominated.units)
    }

    pub fn iter_hosts(&self) -> impl Iterator<Item = HostId> {
        self.by_host.keys().copied()
    }

    pub fn iter_with_affinity(&self) -> impl Iterator<Item = &(Arc<Unit>, HostId)> {
        self.with_affinity.iter().flat_map(|demand| &self.by_demand[demand])
    }

    pub fn subtract_nominated(&self, host: HostId, mut capacity: Size) -> Size {
        if let Some(nominated) = self.by_host.get(&host) {
            resources::add_scaled(&mut capacity, &nominated.total, -1);
        }
        capacity
    }

    /// Returns a demand that could lose its capacity if `unit` and its gang took `amount` of `host`.
    /// Amounts say nothing of devices, so a host that needs some is closed to all but its nominees.
    /// It is closed to warm grants too, which would be built only to be reclaimed.
    pub fn find_conflict(
        &self,
        unit: &Unit,
        host: HostId,
        amount: &[i64],
        is_own_host: bool,
    ) -> Option<DemandId> {
        let nominated = self.by_host.get(&host)?;
        let is_closed = nominated.constrained_count > 0 && !is_own_host || unit.is_warm();
        (is_closed || !resources::fits(amount, &nominated.headroom))
            .then(|| nominated.units[0].demand)
    }

    /// Must be called after any change to the grants on `host`.
    pub fn update_host(&mut self, index: &Index, host: HostId) {
        if let Some(nominated) = self.by_host.get_mut(&host) {
            nominated.headroom =
                resources::sum_scaled(index.placer.free_capacity(host), &nominated.total, -1);
            if let Some(ending) = index.host_grants.ending_sizes.get(&host) {
                resources::add_scaled(&mut nominated.headroom, ending, 1);
            }
        }
    }

    /// Must be called when `demand` is granted or nominated, since either outdates its record.
    pub fn mark_changed(&mut self, demand: DemandId) {
        if self.contains(demand) {
            self.changed.insert(demand);
        }
    }

    pub fn add(&mut self, scheduler: &mut Scheduler, unit: Arc<Unit>, host: HostId) {
        let nominated = self.by_host.entry(host).or_default();
        let index = nominated.units.partition_point(|other| other.position() <= unit.position());
        nominated.units.insert(index, Arc::clone(&unit));
        self.adjust_totals(scheduler, &unit, host, 1);
        if unit.spec.class.has_affinity() {
            self.with_affinity.insert(unit.demand);
        }
        let layout = self.by_demand.entry(unit.demand).or_default();
        let key = |unit: &Unit, host: HostId| (host, unit.ask);
        let index =
            layout.partition_point(|(other, its_host)| key(other, *its_host) <= key(&unit, host));
        layout.insert(index, (unit, host));
    }

    fn remove(&mut self, scheduler: &mut Scheduler, unit: &Unit, host: HostId) {
        let layout = self.by_demand.get_mut(&unit.demand).expect("the unit is nominated");
        layout.remove(
            layout.partition_point(|(it, its_host)| (*its_host, it.ask) <= (host, unit.ask)) - 1,
        );
        if layout.is_empty() {
            self.by_demand.remove(&unit.demand);
            self.with_affinity.remove(&unit.demand);
        }
        self.adjust_totals(scheduler, unit, host, -1);
        let units = &mut self.by_host.get_mut(&host).expect("the unit is nominated").units;
        units.remove(units.partition_point(|other| other.position() <= unit.position()) - 1);
        if units.is_empty() {
            self.by_host.remove(&host);
        }
    }

    fn adjust_totals(&mut self, scheduler: &mut Scheduler, unit: &Unit, host: HostId, sign: i64) {
        let nominated = self.by_host.get_mut(&host).expect("the host has an entry");
        nominated.total.resize(unit.spec.size.len(), 0);
        resources::add_scaled(&mut nominated.total, &unit.spec.size, sign);
        if !unit.is_size_only() {
            nominated.constrained_count =
                nominated.constrained_count.strict_add_signed(sign as isize);
        }
        count_as_used(scheduler, unit, sign);
        scheduler.index.free_capacity.mark_changed(host, sign < 0);
        self.update_host(&scheduler.index, host);
    }
}

fn count_as_used(Scheduler { state, index, .. }: &mut Scheduler, unit: &Unit, sign: i64) {
    index.quotas.add_used(unit.group, &state.demands[&unit.demand].demand, &unit.spec.size, sign);
    index.quotas.add_waiting(unit.group, &unit.spec.size, -sign);
}

impl Round<'_> {
    /// Loads the recorded nominations, and ends those that no longer fit their hosts.
    pub fn load_nominations(&mut self) -> Result<()> {
        let recorded = self.scheduler.state.reservations.iter().filter(|(_, it)| it.is_nominated);
        for demand in recorded.map(|(demand, _)| *demand).collect_vec() {
            match self.restore_nomination(demand) {
                Some(layout) => {
                    for (unit, host) in layout {
                        self.nominations.add(self.scheduler, unit, host);
                    }
                }
                None => self.end_reservation(demand, ReservationEndReason::Infeasible)?,
            }
        }
        Ok(())
    }

    fn restore_nomination(&self, demand: DemandId) -> Option<Layout> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let (unit, hosts) =
            (self.get_recorded_holder(demand), self.resolve_recorded_hosts(demand)?);
        let units = if unit.is_gang {
            index.list_pending_units(state, demand)
        } else {
            let counts = hosts
                .iter()
                .map(|(_, amount)| resources::count_fitting_units(&unit.spec.size, amount));
            let pending_count = state.demands[&demand].waiting[usize::from(unit.ask)];
            let count = counts.fold(0, u32::saturating_add).min(pending_count);
            vec![(unit, count)]
        };
        let fits = hosts.iter().all(|(host, amount)| {
            resources::fits(
                amount,
                &self.nominations.subtract_nominated(*host, index.get_available(*host)),
            )
        });
        fits.then(|| gang::restore_layout(state, index, &units, &hosts))?
    }

    /// Starts the nominated units that fit, and drops those that have nothing left to wait for.
    pub fn start_nominated_units(&mut self) -> Result<()> {
        for layout in self.nominations.by_demand.values().cloned().collect_vec() {
            let batch_size = if layout[0].0.is_gang { layout.len() } else { 1 };
            for batch in layout.chunks(batch_size) {
                self.start_nominated_batch(batch)?;
            }
        }
        Ok(())
    }

    fn start_nominated_batch(&mut self, batch: &[(Arc<Unit>, HostId)]) -> Result<()> {
        let (index, unit) = (&self.scheduler.index, &batch[0].0);
        let ending = &index.host_grants.ending_sizes;
        let is_waiting = self.find_overdrawn_limit(unit).is_some()
            || batch.iter().any(|(unit, host)| {
                ending.contains_key(host) || unit.spec.class.has_affinity() && !ending.is_empty()
            });
        let may_fit_own_host = batch.iter().any(|(_, host)| {
            resources::fits(&unit.spec.size, &index.get_reclaimable(*host))
                || index.host_grants.warm_sizes.contains_key(host)
        });
        if is_waiting && !may_fit_own_host && !self.may_fit(unit) {
            return Ok(());
        }
        for (unit, host) in batch {
            self.nominations.remove(self.scheduler, unit, *host);
        }
        let nominated_hosts = batch.iter().map(|(_, host)| *host).dedup().collect();
        let candidate = Candidate { nominated_hosts, ..self.build_candidate(unit) };
        if self.try_schedule(&candidate, false)? == AttemptResult::Blocked && is_waiting {
            for (unit, host) in batch {
                self.nominations.add(self.scheduler, Arc::clone(unit), *host);
            }
        } else {
            self.nominations.changed.insert(unit.demand);
        }
        Ok(())
    }

    /// Returns a limit that the nominated `unit` exceeds until ending grants under it have ended.
    pub fn find_overdrawn_limit(&self, unit: &Unit) -> Option<LimitUsage<'_>> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let user = &state.demands[&unit.demand].demand.user;
        let mut usages = index.quotas.list_limit_usages(unit.group, user).into_iter();
        usages.find(LimitUsage::is_overdrawn_by_ending)
    }

    /// Records each changed nomination once, however many of its units this round has added.
    pub fn record_nominations(&mut self) -> Result<()> {
        for demand in std::mem::take(&mut self.nominations.changed) {
            let Scheduler { state, index, .. } = &*self.scheduler;
            if let Some(layout) = self.nominations.by_demand.get(&demand) {
                let hosts = gang::sum_by_host(layout);
                let idle = hosts.iter().flat_map(|(host, _)| index.host_grants.iter_idle(*host));
                let limit = self.find_overdrawn_limit(&layout[0].0);
                let limited = limit.iter().flat_map(LimitUsage::iter_demands);
                let limited =
                    limited.flat_map(|demand| state.demands[&demand].grants.iter().copied());
                let ending = limited.filter(|id| state.grants[id].state == GrantState::Ending);
                let ends = idle.chain(ending).filter_map(|id| state.grants[&id].until);
                let start = ends.fold(self.now, Timestamp::max);
                let event = self.build_reserved_event(&layout[0].0, &hosts);
                self.emit(Reserved { start_by: Some(start), nominated: true, ..event })?;
            } else if state.reservations.get(&demand).is_some_and(|it| it.is_nominated) {
                self.end_reservation(demand, ReservationEndReason::Infeasible)?;
            }
        }
        Ok(())
    }

    /// Restores the quotas to what the log says.
    pub fn unload_nominations(&mut self) {
        for (unit, _) in self.nominations.by_demand.values().flatten() {
            count_as_used(self.scheduler, unit, -1);
        }
    }
}
