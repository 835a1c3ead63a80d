//! Packs a gang into given capacities by first fit, without scoring and without changing any index.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, iter::repeat_n, sync::Arc};

use itertools::Itertools;

use super::{UnitCounts, sum_sizes};
use crate::{
    decide::{
        index::{Index, Unit},
        placement::{GangFitSimulation, HostId},
        resources::{self, Size},
    },
    fault_injection::is_injected,
    model::{Demand, Name},
    state::State,
};

/// The host of each unit.
pub type Layout = Vec<(Arc<Unit>, HostId)>;

/// Gives the capacity of a host, or `None` if the gang may not use it.
type GetCapacity<'a> = &'a dyn Fn(HostId) -> Option<Size>;

/// Packs one pending gang, under any number of assumptions about capacity.
pub struct GangPacker<'a> {
    state: &'a State,
    index: &'a Index,
    units: &'a UnitCounts,
    /// The hosts of each topology domain that the gang may use.
    domains: Cow<'a, [Vec<HostId>]>,
    /// Built on first use, because that visits every host.
    simulation: Option<GangFitSimulation<'a>>,
    /// The first rule that rejected a host with enough capacity.
    pub blocking_rule: Option<(&'a Name, HostId)>,
}

impl<'a> GangPacker<'a> {
    pub fn new(state: &'a State, index: &'a Index, units: &'a UnitCounts) -> Self {
        let live = &state.demands[&units[0].0.demand];
        let domains = match index.placer.find_gang_domain(state, live) {
            Some(hosts) => Cow::Owned(vec![hosts]),
            None => Cow::Borrowed(index.get_domains(&live.demand).hosts.as_slice()),
        };
        Self { state, index, units, domains, simulation: None, blocking_rule: None }
    }

    /// Whether [`Self::pack_emptiest_first`] would succeed.
    pub fn can_pack(&mut self, get_capacity: GetCapacity<'_>) -> bool {
        if is_order_dependent(self.units) {
            return self.pack_emptiest_first(get_capacity).is_some();
        }
        // Any order gives the same answer, so the hosts need not be sorted.
        let (placer, domains) = (&self.index.placer, std::mem::take(&mut self.domains));
        let fits = domains.iter().any(|hosts| {
            self.pack(hosts.iter().copied().filter(|host| placer.is_up(*host)), get_capacity)
                .is_some()
        });
        self.domains = domains;
        fits
    }

    /// Fills the emptiest hosts first, so that the gang waits for as few grants as possible.
    pub fn pack_emptiest_first(&mut self, get_capacity: GetCapacity<'_>) -> Option<Layout> {
        let domains =
            self.domains.iter().map(|hosts| sort_emptiest_first(self.index, self.units, hosts));
        let mut domains = domains.sorted_by_key(|hosts| hosts.first().copied());
        domains.find_map(|hosts| self.pack(hosts.iter().map(|(_, host)| *host), get_capacity))
    }

    /// Fills `hosts` in order, with no more units on a host than their rules allow together.
    pub fn pack(
        &mut self,
        hosts: impl Iterator<Item = HostId> + Clone,
        get_capacity: GetCapacity<'_>,
    ) -> Option<Layout> {
        let Self { state, index, units, simulation, blocking_rule, .. } = self;
        let by_size = fill_hosts(index, units, hosts.clone(), get_capacity, |_, _| true)?;
        if units.iter().all(|(unit, _)| unit.is_size_only()) || is_injected("gang-rules-ignored") {
            return Some(by_size);
        }
        let simulation = simulation.get_or_insert_with(|| {
            let demand = &state.demands[&units[0].0.demand].demand;
            GangFitSimulation::new(&index.placer, demand, state.last_grant)
        });
        let layout = fill_hosts(index, units, hosts, get_capacity, |unit, host| {
            let result = simulation.add_unit(&unit.spec, host);
            result.inspect_err(|rule| _ = blocking_rule.get_or_insert((rule, host))).is_ok()
        });
        simulation.clear();
        layout
    }
}

/// First fit. `accept` is asked about each unit for which a host has the capacity.
fn fill_hosts<'a>(
    index: &Index,
    units: &'a UnitCounts,
    hosts: impl Iterator<Item = HostId> + Clone,
    get_capacity: GetCapacity<'_>,
    mut accept: impl FnMut(&'a Unit, HostId) -> bool,
) -> Option<Layout> {
    let (mut remaining, mut counts) = (BTreeMap::<HostId, Size>::new(), Vec::new());
    for (unit, mut missing) in sort_hardest_first(units) {
        let mut hosts = hosts.clone().filter(|host| unit.feasible_hosts().contains(*host));
        while missing > 0 {
            let host = hosts.next()?;
            let Some(capacity) = remaining.get(&host).cloned().or_else(|| get_capacity(host))
            else {
                continue;
            };
            // Size is tested first: most hosts have no capacity, and matching devices is slow.
            let fitting = resources::count_fitting_units(&unit.spec.size, &capacity).min(missing);
            if fitting > 0 && index.placer.is_feasible(&unit.spec, host) {
                let count = (0..fitting).take_while(|_| accept(unit, host)).count();
                remaining.insert(
                    host,
                    resources::sum_scaled(&capacity, &unit.spec.size, -(count as i64)),
                );
                counts.push((unit, host, count));
                missing -= count as u32;
            }
        }
    }
    let layout = counts
        .into_iter()
        .flat_map(|(unit, host, count)| repeat_n((Arc::clone(unit), host), count));
    Some(layout.collect())
}

/// Reconstructs a layout of all `units` from the amounts that a reservation records by host.
pub fn restore_layout(
    state: &State,
    index: &Index,
    units: &UnitCounts,
    hosts: &[(HostId, Size)],
) -> Option<Layout> {
    let get_amount = |host| {
        let index = hosts.binary_search_by_key(&host, |(host, _)| *host).ok()?;
        Some(hosts[index].1.clone())
    };
    let ids = hosts.iter().map(|(host, _)| *host);
    let layout = match units {
        [_] => fill_hosts(index, units, ids, &get_amount, |_, _| true),
        _ => GangPacker::new(state, index, units).pack(ids, &get_amount),
    };
    layout.filter(|layout| sum_by_host(layout) == hosts)
}

/// Returns the amount that `layout` takes of each of its hosts, sorted by host.
pub fn sum_by_host(layout: &[(Arc<Unit>, HostId)]) -> Vec<(HostId, Size)> {
    let mut amounts: BTreeMap<HostId, Size> = BTreeMap::new();
    for (unit, host) in layout {
        let amount =
            amounts.entry(*host).or_insert_with(|| unit.spec.size.iter().map(|_| 0).collect());
        resources::add_scaled(amount, &unit.spec.size, 1);
    }
    amounts.into_iter().collect()
}

/// Whether a gang certainly fits no domain, even an empty one. First fit can miss a packing of
/// several sizes, so each ask is packed alone.
pub fn is_too_large(index: &Index, demand: &Demand, units: &UnitCounts) -> bool {
    let get_capacity = |host| Size::from(index.placer.allocatable(host));
    let total = sum_sizes(units);
    !index.get_domains(demand).hosts.iter().any(|hosts| {
        let fits_alone = |ask| {
            fill_hosts(index, ask, hosts.iter().copied(), &|it| Some(get_capacity(it)), |_, _| true)
                .is_some()
        };
        has_total_capacity(units, &total, hosts, get_capacity) && units.chunks(1).all(fits_alone)
    })
}

/// Whether the order of the hosts can decide if `units` fit.
pub(super) fn is_order_dependent(units: &UnitCounts) -> bool {
    units.len() > 1 || units[0].0.spec.class.has_affinity()
}

/// Returns the usable `hosts` by ascending shortfall for the whole gang. Reserving and starting both
/// use this order, so a gang can take the capacity that was reserved for it.
pub(super) fn sort_emptiest_first(
    index: &Index,
    units: &UnitCounts,
    hosts: &[HostId],
) -> Vec<(i64, HostId)> {
    let total = sum_sizes(units);
    let hosts = iter_feasible(units, hosts).filter(|host| index.placer.is_up(*host));
    let hosts =
        hosts.map(|host| (resources::compute_shortfall(&total, &index.get_available(host)), host));
    hosts.sorted_unstable().collect()
}

/// Sorts by the number of feasible hosts, then by descending size.
pub(super) fn sort_hardest_first(units: &UnitCounts) -> impl Iterator<Item = (&Arc<Unit>, u32)> {
    let units = units.iter().map(|(unit, count)| (unit, *count));
    units.sorted_by_key(|(unit, _)| (unit.feasible_hosts().hosts.len(), Reverse(unit.spec.share)))
}

/// Whether the capacities of `hosts` add up to `total`, the size of all `units`.
pub(super) fn has_total_capacity(
    units: &UnitCounts,
    total: &[i64],
    hosts: &[HostId],
    get_capacity: impl Fn(HostId) -> Size,
) -> bool {
    let mut missing = Size::from(total);
    iter_feasible(units, hosts).any(|host| {
        for (missing, free) in missing.iter_mut().zip(get_capacity(host)) {
            *missing = missing.saturating_sub(free.max(0));
        }
        missing.iter().all(|amount| *amount <= 0)
    })
}

fn iter_feasible(units: &UnitCounts, hosts: &[HostId]) -> impl Iterator<Item = HostId> {
    let is_feasible = |host| units.iter().any(|(unit, _)| unit.feasible_hosts().contains(host));
    hosts.iter().copied().filter(move |host| is_feasible(*host))
}
