//! The grants on each host, and when grants expire.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::{
        fair_share::duration::{DurationEstimates, GrantTiming},
        placement::HostId,
        resources::{self, Size},
        termination,
    },
    model::{GrantId, GrantState, Timestamp},
    state::{Grant, State},
};

#[derive(Clone, Debug, Default)]
pub struct HostGrants {
    /// By host: the active and the ending grants, which release their capacity by themselves.
    timed: Vec<BTreeMap<GrantId, (GrantTiming, Size)>>,
    /// The summed size of the held, ending and warm grants, for the hosts that have any.
    pub held_sizes: BTreeMap<HostId, Size>,
    pub ending_sizes: BTreeMap<HostId, Size>,
    pub warm_sizes: BTreeMap<HostId, Size>,
    /// The ending and the warm grants, by host.
    idle: BTreeSet<(HostId, GrantId)>,
    /// The hosts of the warm grants, oldest grant first.
    pub warm_hosts: BTreeMap<GrantId, HostId>,
    /// The grants that are building or ending.
    pub in_transit: BTreeSet<GrantId>,
    expiries: BTreeSet<(Timestamp, GrantId)>,
    warm_expiries: BTreeSet<(Timestamp, GrantId)>,
}

impl HostGrants {
    pub fn new(host_count: usize) -> Self {
        Self { timed: vec![BTreeMap::new(); host_count], ..Self::default() }
    }

    /// Adds `grant` if `sign` is 1, and removes it if `sign` is -1.
    pub fn adjust(
        &mut self,
        (state, durations): (&State, &DurationEstimates),
        grant: &Grant,
        host: Option<HostId>,
        size: &Size,
        sign: i64,
    ) {
        if let Some(expiry) = termination::get_expiry_time(state, grant) {
            let set = if grant.is_stock() { &mut self.warm_expiries } else { &mut self.expiries };
            adjust_set(set, (expiry, grant.id), sign);
        }
        if matches!(grant.state, GrantState::Building | GrantState::Ending) {
            adjust_set(&mut self.in_transit, grant.id, sign);
        }
        let Some(host) = host else { return };
        if grant.state == GrantState::Held {
            return adjust_sum(&mut self.held_sizes, host, size, sign);
        }
        if !grant.is_active() {
            adjust_set(&mut self.idle, (host, grant.id), sign);
            let sums = if grant.is_stock() { &mut self.warm_sizes } else { &mut self.ending_sizes };
            adjust_sum(sums, host, size, sign);
        }
        match (grant.is_stock(), sign > 0) {
            (true, true) => _ = self.warm_hosts.insert(grant.id, host),
            (true, false) => _ = self.warm_hosts.remove(&grant.id),
            (false, true) => {
                let timing = durations.get_timing(state, grant);
                self.timed[host].insert(grant.id, (timing, size.clone()));
            }
            (false, false) => _ = self.timed[host].remove(&grant.id),
        }
    }

    /// Iterates over the active and the ending grants on `host`.
    pub fn iter_timed(&self, host: HostId) -> impl Iterator<Item = (GrantId, &GrantTiming, &Size)> {
        self.timed[host].iter().map(|(id, (timing, size))| (*id, timing, size))
    }

    /// Iterates over the ending and the warm grants on `host`.
    pub fn iter_idle(&self, host: HostId) -> impl Iterator<Item = GrantId> {
        let first = GrantId::default();
        self.idle.range((host, first)..(host + 1, first)).map(|(_, id)| *id)
    }

    /// Iterates over the ending and the warm grants on all hosts.
    pub fn iter_all_idle(&self) -> impl Iterator<Item = GrantId> {
        self.idle.iter().map(|(_, id)| *id)
    }

    pub fn get_next_expiry(&self) -> Option<Timestamp> {
        self.expiries.first().map(|(time, _)| *time)
    }

    pub fn get_next_warm_expiry(&self) -> Option<Timestamp> {
        self.warm_expiries.first().map(|(time, _)| *time)
    }

    /// Returns the grant that expired first, if any has expired by `now`.
    pub fn find_expired(&self, now: Timestamp) -> Option<GrantId> {
        let earliest = self.expiries.first().into_iter().chain(self.warm_expiries.first()).min();
        earliest.filter(|(time, _)| *time <= now).map(|(_, id)| *id)
    }
}

pub(super) fn adjust_set<T: Ord>(set: &mut BTreeSet<T>, item: T, sign: i64) {
    if sign > 0 {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

fn adjust_sum(sums: &mut BTreeMap<HostId, Size>, host: HostId, size: &Size, sign: i64) {
    let sum = sums.entry(host).or_insert_with(|| size.iter().map(|_| 0).collect());
    resources::add_scaled(sum, size, sign);
    if sum.iter().all(|amount| *amount == 0) {
        sums.remove(&host);
    }
}
