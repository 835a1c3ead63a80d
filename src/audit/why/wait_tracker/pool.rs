//! The pool as a log is read, and whether a waiting unit would fit in it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Requirement;
use crate::{
    decide::{
        capacity::{Allocation, CapacityLedger},
        placement::{HostId, Placer},
        quota::Quotas,
        resources::{self, Size},
    },
    event::HostMarked,
    model::{DemandId, Label, Name, Obstacle, Resources},
    state::{Grant, State},
};

/// The hosts of a grant, each with its free capacity just before the grant.
pub(super) type FreeBeforeGrant = SmallVec<(HostId, Size), 1>;

pub(in crate::audit::why) struct PoolView {
    /// Has no grants, and serves only the static filters: tracking devices and affinity for every
    /// grant would cost more than the rest of the pass.
    pub placer: Placer,
    pub ledger: CapacityLedger,
    /// `None` unless `new` was given `tracks_limits` and some group has a limit.
    quotas: Option<Quotas>,
    /// By host: the size of its warm grants, which a demand may reclaim.
    warm_sizes: FxHashMap<HostId, Size>,
    /// The hosts that have gained free capacity since the last round ended.
    pub(super) freed_hosts: Vec<HostId>,
}

impl PoolView {
    pub fn new(state: &State, tracks_limits: bool) -> Self {
        let placer = Placer::new(&State {
            mode: state.mode,
            config: state.config.clone(),
            outages: state.outages.clone(),
            ..State::default()
        });
        let ledger = placer.ledger().clone();
        let quotas = tracks_limits.then(|| {
            let axes = 0..placer.axes().names().len();
            let up_capacity: Vec<i128> = axes.map(|axis| ledger.sum_free(axis)).collect();
            Quotas::new(&state.config, placer.axes(), &up_capacity)
        });
        let quotas = quotas.filter(|it| (0..it.names().len()).any(|group| it.has_limits(group)));
        let (warm_sizes, freed_hosts) = Default::default();
        let mut pool = Self { placer, ledger, quotas, warm_sizes, freed_hosts };
        for grant in state.grants.values() {
            let allocation = pool.ledger.inventory().resolve_grant(grant);
            pool.apply_grant(state, grant, &allocation, 1);
        }
        pool
    }

    /// Applies a `host-marked` event that has been folded into `state`.
    pub(super) fn mark_host(&mut self, state: &State, marked: &HostMarked) {
        self.ledger.set_host_state(&marked.host, marked.state);
        // Only the limit of a group that refuses surplus depends on which hosts are up.
        let mut groups = state.config.groups.values();
        if self.quotas.is_some() && groups.any(|group| group.accept_surplus == Some(false)) {
            self.quotas = Self::new(state, true).quotas;
        }
    }

    /// Adds `grant`, which takes `allocation`, if `delta` is 1, or removes it if `delta` is -1.
    pub(super) fn apply_grant(
        &mut self,
        state: &State,
        grant: &Grant,
        allocation: &Allocation,
        delta: i32,
    ) {
        self.ledger.apply_allocation(allocation, delta);
        if delta < 0 {
            self.freed_hosts.extend_from_slice(&allocation.hosts);
        }
        if grant.is_stock() {
            for host in &allocation.hosts {
                let zero_size = || self.placer.axes().zero_size();
                let warm_size = self.warm_sizes.entry(*host).or_insert_with(zero_size);
                resources::add_scaled(warm_size, &allocation.size, delta.into());
            }
        }
        if let Some(quotas) = &mut self.quotas
            && let Some(demand) = state.demand_of(grant)
        {
            quotas.adjust_grant(demand, grant, &allocation.size, delta.into());
        }
    }

    /// Returns for each label the allocatable capacity of all its feasible hosts.
    pub(super) fn sum_feasible_capacity(&mut self, labels: &[&Arc<Label>]) -> Vec<Resources> {
        let (placer, mut totals) = (&mut self.placer, FxHashMap::default());
        let sum_label = |label: &&Arc<Label>| {
            let spec = placer.build_spec(&label.name, label.resources.clone(), None);
            let feasible = &spec.class.feasible;
            let total = totals.entry((feasible.id, spec.size.clone())).or_insert_with(|| {
                let mut total = placer.axes().zero_size();
                for host in feasible.hosts.iter().filter(|host| placer.is_feasible(&spec, **host)) {
                    resources::add_scaled(&mut total, placer.allocatable(*host), 1);
                }
                placer.axes().to_resources(&total)
            });
            total.clone()
        };
        labels.iter().map(sum_label).collect()
    }

    /// Returns for each grant of the last round whether `requirement` could have started just before
    /// it, on capacity that the grant took.
    pub(super) fn mark_bypassing_grants<'a>(
        &self,
        requirement: &Requirement,
        grants: impl DoubleEndedIterator<Item = &'a FreeBeforeGrant>,
    ) -> SmallVec<bool, 8> {
        let count = |host, free: &[i64]| requirement.count_fitting_units(&self.placer, host, free);
        if !requirement.is_gang() {
            let has_fit = |(host, free): &(HostId, Size)| count(*host, free) > 0;
            return grants.map(|hosts| hosts.iter().any(has_fit)).collect();
        }
        // The round is reverted from its end, to see the pool as each grant found it.
        let mut fits_with_gain = requirement.simulate_gains(&self.placer);
        let (mut reverted_counts, mut marks) = (FxHashMap::default(), SmallVec::new());
        for hosts in grants.rev() {
            let mut had_fit = false;
            for (host, free) in hosts {
                let before = count(*host, free);
                if before > 0 {
                    let after = reverted_counts.insert(*host, before);
                    let after = after.unwrap_or_else(|| self.count_free_units(requirement, *host));
                    had_fit |= fits_with_gain(*host, before - after);
                }
            }
            marks.push(had_fit);
        }
        marks.reverse();
        marks
    }

    /// Returns one of `candidates` that is up and has capacity for a unit, if all units fit.
    pub(super) fn find_fit(
        &self,
        requirement: &Requirement,
        candidates: &[HostId],
    ) -> Option<HostId> {
        if requirement.is_gang() && !requirement.has_fit() {
            return None;
        }
        let mut hosts = candidates.iter().copied().filter(|host| self.ledger.is_up(*host));
        hosts.find(|host| self.count_free_units(requirement, *host) > 0)
    }

    /// Whether `requirement` fits once the grants on no configured host are counted too.
    pub(super) fn fits_in_cluster(&self, requirement: &Requirement) -> bool {
        let cluster = self.ledger.inventory().find_cluster(&requirement.spec.class.label);
        cluster.is_none_or(|cluster| self.ledger.fits_in_cluster(cluster, requirement.request()))
    }

    /// Returns a host where `requirement` would fit if there were no holds.
    pub(super) fn find_held_host(&self, requirement: &Requirement) -> Option<HostId> {
        let hosts = self.ledger.iter_held().filter(|(host, _)| self.ledger.is_up(*host));
        let gains = hosts.map(|(host, held)| {
            let mut free = Size::from(self.ledger.get_free(host));
            resources::add_scaled(&mut free, held, 1);
            let count = requirement.count_fitting_units(&self.placer, host, &free);
            (host, count - self.count_free_units(requirement, host))
        });
        self.find_sufficient_gain(requirement, gains)
    }

    /// Returns a host that is not up, where `requirement` would fit.
    pub(super) fn find_down_host(
        &self,
        requirement: &Requirement,
        state: &State,
    ) -> Option<HostId> {
        let hosts = state.outages.keys().filter_map(|host| self.placer.find_host_id(host));
        let gains = hosts.map(|host| (host, self.count_free_units(requirement, host)));
        self.find_sufficient_gain(requirement, gains)
    }

    /// Returns a feasible host of `requirement`, if none of them is up.
    pub(super) fn find_total_outage(&self, requirement: &Requirement) -> Option<HostId> {
        let hosts = requirement.spec.class.feasible.hosts.iter().copied();
        let mut hosts = hosts.filter(|host| self.placer.is_feasible(&requirement.spec, *host));
        if hosts.clone().any(|host| self.ledger.is_up(host)) { None } else { hosts.next() }
    }

    /// Returns the holder and host of the oldest reservation, other than that of demand `id`, with
    /// unused capacity on which `requirement` could start. A gang's counts must be up to date.
    pub fn find_host_reservation(
        &self,
        requirement: &Requirement,
        state: &State,
        id: Option<DemandId>,
    ) -> Option<Obstacle> {
        if requirement.is_gang() && !requirement.has_fit() {
            return None;
        }
        self.find_reserved_host(state, id, |host, unused| {
            requirement.count_fitting_units(&self.placer, host, unused) > 0
        })
    }

    /// Returns the holder and host of the oldest reservation, other than that of `excluded_holder`,
    /// for which `is_usable` accepts a host and its free or warm capacity.
    pub fn find_reserved_host(
        &self,
        state: &State,
        excluded_holder: Option<DemandId>,
        is_usable: impl Fn(HostId, &[i64]) -> bool,
    ) -> Option<Obstacle> {
        let is_usable = |name: &&Name| {
            self.placer.find_host_id(name).is_some_and(|host| {
                let mut unused = Size::from(self.ledger.get_free(host));
                if let Some(warm_size) = self.warm_sizes.get(&host) {
                    resources::add_scaled(&mut unused, warm_size, 1);
                }
                self.ledger.is_up(host) && is_usable(host, &unused)
            })
        };
        let others = state.reservations.iter().filter(|(id, _)| Some(**id) != excluded_holder);
        let (_, holder, host) = others
            .filter_map(|(id, it)| Some((it.since, *id, it.hosts.keys().find(is_usable)?)))
            .min()?;
        Some(Obstacle { demand: Some(holder), host: Some(host.clone()), ..Obstacle::default() })
    }

    /// Returns the holder and limit of the oldest other reservation under a limit of demand `id`.
    pub fn find_limit_reservation(&self, state: &State, id: DemandId) -> Option<Obstacle> {
        let quotas = self.quotas.as_ref()?;
        let list_limits = |id: DemandId| {
            let demand = &state.demands[&id].demand;
            quotas.list_limit_usages(quotas.resolve_group(&demand.group), &demand.user)
        };
        let own_limits = list_limits(id);
        let others = state.reservations.iter().filter(|(holder, _)| **holder != id);
        let (_, holder, limit) = others
            .filter_map(|(holder, reservation)| {
                let mut limits = list_limits(*holder).into_iter().map(|usage| usage.id);
                let limit = limits.find(|limit| own_limits.iter().any(|own| own.id == *limit))?;
                Some((reservation.since, *holder, limit))
            })
            .min()?;
        let demand = &state.demands[&id].demand;
        let limit =
            quotas.describe_limit(&limit, quotas.resolve_group(&demand.group), &demand.user);
        Some(Obstacle { demand: Some(holder), ..limit })
    }

    pub(super) fn get_host_name(&self, host: HostId) -> Name {
        self.placer.hosts()[host].name.clone()
    }

    /// Assumes capacity for more units on one host after another, and returns the host with which
    /// `requirement` would fit.
    fn find_sufficient_gain(
        &self,
        requirement: &Requirement,
        mut gains: impl Iterator<Item = (HostId, i64)>,
    ) -> Option<HostId> {
        let mut fits_with_gain = requirement.simulate_gains(&self.placer);
        gains.find(|&(host, gain)| gain > 0 && fits_with_gain(host, gain)).map(|(host, _)| host)
    }

    /// Returns the hard limit that demand `id` would exceed by starting now.
    pub(super) fn find_exceeded_limit(
        &self,
        requirement: &Requirement,
        state: &State,
        id: DemandId,
    ) -> Option<Obstacle> {
        let (quotas, demand) = (self.quotas.as_ref()?, &state.demands[&id].demand);
        let total = requirement.compute_total_size();
        quotas.find_exceeded_limit(quotas.resolve_group(&demand.group), demand, &total)
    }

    fn count_free_units(&self, requirement: &Requirement, host: HostId) -> i64 {
        requirement.count_fitting_units(&self.placer, host, self.ledger.get_free(host))
    }
}
