//! The sets of hosts that waiting units could use, each with its total free capacity.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    decide::{
        capacity::{Allocation, CapacityLedger, ChangeCursor, ClusterId},
        placement::{HostId, Placer, UnitSpec},
        resources::{self, Size},
    },
    model::limits,
};

/// The index of a set in [`HostSets`].
pub(super) type HostSetId = usize;

pub(super) struct HostSet {
    /// In ascending order.
    pub hosts: Vec<HostId>,
    pub allocatable: Size,
    /// Set if it stands for a whole cluster, including the grants on no configured host.
    cluster: Option<ClusterId>,
    free: Vec<i128>,
    /// By axis: an upper bound on what one host has free, and the host that reached it.
    max_free: Vec<(i64, HostId)>,
    cursor: ChangeCursor,
}

impl HostSet {
    fn new(placer: &Placer, hosts: Vec<HostId>, cluster: Option<ClusterId>) -> Self {
        let mut allocatable = placer.axes().zero_size();
        for &host in &hosts {
            resources::add_scaled(&mut allocatable, placer.allocatable(host), 1);
        }
        let (free, max_free) = (vec![0; allocatable.len()], vec![(0, 0); allocatable.len()]);
        Self { hosts, allocatable, cluster, free, max_free, cursor: ChangeCursor::default() }
    }

    pub fn contains(&self, host: HostId) -> bool {
        // Most sets are one range of ids, in which the offset of a host is its index.
        let offset = host.wrapping_sub(self.hosts.first().copied().unwrap_or(0));
        self.hosts.get(offset) == Some(&host) || self.hosts.binary_search(&host).is_ok()
    }

    /// Returns what `allocation` takes from the set, if it is on it.
    pub fn compute_overlap(&self, allocation: &Allocation) -> Option<Size> {
        let mut part_count =
            allocation.hosts.iter().filter(|host| self.contains(**host)).count() as i64;
        if let Some((cluster, unplaced_count)) = allocation.unplaced
            && self.cluster == Some(cluster)
        {
            part_count += unplaced_count;
        }
        // Parts are rounded up, but a holder is never reported with more than it had.
        let amounts = allocation.size.iter().zip(&allocation.total);
        let overlap = amounts.map(|(part, total)| part.saturating_mul(part_count).min(*total));
        (part_count > 0).then(|| overlap.collect())
    }

    /// Returns the free capacity of the hosts that are up, and updates [`Self::has_host_with`].
    pub fn sum_free(&mut self, ledger: &CapacityLedger) -> Size {
        if let Some(changes) = ledger.read_changes(&mut self.cursor) {
            for change in changes {
                if ledger.is_up(change.host) && self.contains(change.host) {
                    add_free(&mut self.free, &change.before, -1);
                    add_free(&mut self.free, &change.after, 1);
                    raise_bounds(&mut self.max_free, ledger, change.host);
                }
            }
        } else {
            self.free.fill(0);
            for &host in self.hosts.iter().filter(|host| ledger.is_up(**host)) {
                add_free(&mut self.free, ledger.get_free(host), 1);
            }
            self.recompute_bounds(ledger);
        }
        let get_free = |axis| match self.cluster {
            Some(cluster) => ledger.get_cluster_free(cluster, axis),
            None => self.free[axis],
        };
        (0..self.free.len())
            .map(|axis| get_free(axis).min(limits::QUANTITY.into()) as i64)
            .collect()
    }

    /// Whether some host that is up has a positive `amount` free on `axis`.
    pub fn has_host_with(&mut self, ledger: &CapacityLedger, axis: usize, amount: i64) -> bool {
        let (bound, host) = self.max_free[axis];
        if bound >= amount && ledger.get_free(host)[axis] < amount {
            self.recompute_bounds(ledger);
        }
        self.max_free[axis].0 >= amount
    }

    fn recompute_bounds(&mut self, ledger: &CapacityLedger) {
        self.max_free.fill((0, 0));
        for &host in self.hosts.iter().filter(|host| ledger.is_up(**host)) {
            raise_bounds(&mut self.max_free, ledger, host);
        }
    }
}

fn raise_bounds(bounds: &mut [(i64, HostId)], ledger: &CapacityLedger, host: HostId) {
    for (bound, free) in bounds.iter_mut().zip(ledger.get_free(host)) {
        if *free > bound.0 {
            *bound = (*free, host);
        }
    }
}

fn add_free(total: &mut [i128], free: &[i64], sign: i64) {
    for (sum, amount) in total.iter_mut().zip(free) {
        *sum += i128::from(amount.max(&0) * sign);
    }
}

#[derive(PartialEq, Eq, Hash)]
enum HostSetKey {
    /// The id of a feasible set, and whether the unit is feasible on each host class in it.
    Feasible(usize, SmallVec<bool, 16>),
    Cluster(ClusterId),
}

/// The host sets of one config revision.
#[derive(Default)]
pub(super) struct HostSets {
    pub sets: Vec<HostSet>,
    ids: FxHashMap<HostSetKey, HostSetId>,
    /// By feasible set id: one host of each class in it.
    class_samples: FxHashMap<usize, Vec<HostId>>,
}

impl HostSets {
    /// Returns the set of the hosts on which `spec` would fit if they were up and empty.
    pub fn intern_feasible(&mut self, placer: &Placer, spec: &UnitSpec) -> HostSetId {
        let feasible = &spec.class.feasible;
        let samples = self.class_samples.entry(feasible.id).or_insert_with(|| {
            feasible.hosts.iter().copied().unique_by(|host| placer.site(*host).id).collect()
        });
        let is_feasible = |host: &HostId| placer.is_feasible(spec, *host);
        let key = HostSetKey::Feasible(feasible.id, samples.iter().map(is_feasible).collect());
        self.intern(key, || {
            HostSet::new(placer, feasible.hosts.iter().copied().filter(is_feasible).collect(), None)
        })
    }

    pub fn intern_cluster(&mut self, placer: &Placer, cluster: ClusterId) -> HostSetId {
        self.intern(HostSetKey::Cluster(cluster), || {
            let hosts = placer.ledger().inventory().list_cluster_hosts(cluster);
            HostSet::new(placer, hosts, Some(cluster))
        })
    }

    fn intern(&mut self, key: HostSetKey, build: impl FnOnce() -> HostSet) -> HostSetId {
        *self.ids.entry(key).or_insert_with(|| {
            self.sets.push(build());
            self.sets.len() - 1
        })
    }
}
