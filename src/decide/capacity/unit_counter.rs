//! Counts how many units of one request fit in a ledger.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::{CapacityChange, CapacityLedger, ChangeCursor};
use crate::decide::{
    placement::HostId,
    resources::{self, Size},
};

/// Units of one size that must start together: a single unit, a gang, or an observed multi-host job.
#[derive(Clone, Debug, PartialEq)]
pub struct UnitRequest {
    /// The size of each unit.
    pub size: Size,
    /// How many there are.
    pub unit_count: u32,
    /// Whether each needs a host of its own, as the parts of a multi-host job do.
    pub is_one_per_host: bool,
}

impl UnitRequest {
    /// Returns how many of the units fit on a host that has `free`.
    pub fn count_fitting_units(&self, free: &[i64]) -> i64 {
        if !resources::fits(&self.size, free) {
            0
        } else if self.unit_count == 1 || self.is_one_per_host {
            1
        } else {
            resources::count_fitting_units(&self.size, free).into()
        }
    }
}

/// Counts the units of one request that fit in each topology domain, on hosts that are up. It reads
/// only what changed in the ledger, so a waiting gang does not cost a scan of the hosts per round.
#[derive(Clone, Debug)]
pub struct UnitCounter<Domain = ()> {
    request: UnitRequest,
    counts: FxHashMap<Domain, i64>,
    /// The number of domains in which all units fit.
    sufficient_domain_count: i64,
    cursor: ChangeCursor,
}

impl<Domain: Eq + Hash> UnitCounter<Domain> {
    /// Creates a counter that has read no host yet.
    pub fn new(request: UnitRequest) -> Self {
        let (counts, cursor) = Default::default();
        Self { request, counts, sufficient_domain_count: 0, cursor }
    }

    /// What it counts.
    pub fn request(&self) -> &UnitRequest {
        &self.request
    }

    /// Brings the counts up to date. `find_domain` returns `None` for a host that the units cannot
    /// use, and `hosts` includes all others. All three must be the same in every call.
    pub fn update(
        &mut self,
        ledger: &CapacityLedger,
        hosts: &[HostId],
        find_domain: impl Fn(HostId) -> Option<Domain>,
    ) {
        let Self { request, counts, sufficient_domain_count, cursor } = self;
        let changes = ledger.read_changes(cursor);
        if changes.is_none() {
            counts.clear();
            *sufficient_domain_count = 0;
        }
        let is_sufficient = |count: i64| i64::from(count >= request.unit_count.into());
        let mut add = |host: HostId, delta: i64| {
            if delta != 0
                && ledger.is_up(host)
                && let Some(domain) = find_domain(host)
            {
                let count = counts.entry(domain).or_default();
                *sufficient_domain_count += is_sufficient(*count + delta) - is_sufficient(*count);
                *count += delta;
            }
        };
        if let Some(changes) = changes {
            for CapacityChange { host, before, after } in changes {
                add(
                    *host,
                    request.count_fitting_units(after) - request.count_fitting_units(before),
                );
            }
        } else {
            for &host in hosts {
                add(host, request.count_fitting_units(ledger.get_free(host)));
            }
        }
    }

    /// Returns how many units fit in `domain`.
    pub fn get_count(&self, domain: &Domain) -> i64 {
        self.counts.get(domain).copied().unwrap_or(0)
    }

    /// Whether all units fit in one domain.
    pub fn has_fit(&self) -> bool {
        self.sufficient_domain_count > 0
    }
}
