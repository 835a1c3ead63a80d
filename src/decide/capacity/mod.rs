//! The capacity ledger: what is free and held on each host, and how many units fit there.
//!
//! Placement, `why`, import and replay all count with it. Two rules cover observed histories:
//!
//! - A grant on several hosts takes an equal part on each, rounded up ([`divide_amount`]).
//! - A grant on no configured host is charged to the only host that serves its label or, if several
//!   do, to its label's cluster: the labels that are connected by shared hosts, and those hosts.

mod inventory;
mod unit_counter;

use std::{collections::BTreeMap, sync::Arc};

use smallvec::SmallVec;

pub use self::{
    inventory::{ClusterId, HostInventory, divide_amount, divide_resources},
    unit_counter::{UnitCounter, UnitRequest},
};
use super::{
    placement::HostId,
    resources::{self, Size},
};
use crate::{
    model::HostState,
    state::{Grant, State},
};

/// What one grant or job takes from a ledger.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// What it takes on each host.
    pub size: Size,
    /// What it takes in all, with no rounding.
    pub total: Size,
    /// The hosts that it is charged to.
    pub hosts: SmallVec<HostId, 1>,
    /// The cluster that its other parts are charged to, and their count.
    pub unplaced: Option<(ClusterId, i64)>,
    /// Whether it is a hold.
    pub is_held: bool,
}

/// A change to the free capacity of a host.
#[derive(Clone, Debug)]
pub struct CapacityChange {
    /// The host.
    pub host: HostId,
    /// Its free capacity before the change.
    pub before: Size,
    /// Its free capacity after the change.
    pub after: Size,
}

/// A reader's position among a ledger's changes. The default has read none.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChangeCursor(Option<usize>);

#[derive(Clone, Debug)]
struct ClusterLoad {
    /// By axis: the sum over the hosts that are up, with a negative amount counted as 0.
    host_free: Vec<i128>,
    unplaced: Vec<i128>,
    unplaced_count: i64,
}

/// The free and held capacity of every host.
#[derive(Clone, Debug)]
pub struct CapacityLedger {
    inventory: Arc<HostInventory>,
    /// One row of axes per host.
    free: Vec<i64>,
    states: Vec<HostState>,
    grant_counts: Vec<i32>,
    occupied_host_count: usize,
    held: BTreeMap<HostId, Size>,
    total_used: Vec<i128>,
    clusters: Vec<ClusterLoad>,
    /// The latest changes by [`Self::apply_allocation`]: at most one per host, because reading more
    /// would cost more than reading every host.
    changes: Vec<CapacityChange>,
    dropped_change_count: usize,
}

impl CapacityLedger {
    /// Creates a ledger in which every host is up and empty.
    pub fn new(inventory: Arc<HostInventory>) -> Self {
        let states = vec![HostState::Up; inventory.host_ids.len()];
        Self::with_states(inventory, states)
    }

    /// Returns a copy with the same host states and no grants.
    pub fn clone_empty(&self) -> Self {
        Self::with_states(Arc::clone(&self.inventory), self.states.clone())
    }

    fn with_states(inventory: Arc<HostInventory>, states: Vec<HostState>) -> Self {
        let (host_count, zeros) = (states.len(), vec![0; inventory.axes.names().len()]);
        let cluster =
            ClusterLoad { host_free: zeros.clone(), unplaced: zeros.clone(), unplaced_count: 0 };
        let mut ledger = Self {
            free: inventory.allocatable.clone(),
            states,
            grant_counts: vec![0; host_count],
            occupied_host_count: 0,
            held: BTreeMap::new(),
            total_used: zeros,
            clusters: vec![cluster; inventory.label_scopes.len() + 1],
            changes: Vec::new(),
            dropped_change_count: 0,
            inventory,
        };
        for host in 0..host_count {
            ledger.count_in_cluster(host, 1);
        }
        ledger
    }

    /// Creates a ledger with the hosts, host states and grants of `state`.
    pub fn from_state(state: &State) -> Self {
        let inventory = HostInventory::new(&state.config, &state.config.sites(), state.mode);
        let mut ledger = Self::new(Arc::new(inventory));
        for (name, outage) in &state.outages {
            ledger.set_host_state(name, outage.state);
        }
        for grant in state.grants.values() {
            ledger.apply_grant(grant, 1);
        }
        ledger
    }

    /// The hosts.
    pub fn inventory(&self) -> &HostInventory {
        &self.inventory
    }

    /// Sets the state of the host `name`, if it is configured.
    pub fn set_host_state(&mut self, name: &str, state: HostState) {
        let Some(host) = self.inventory.find_host_id(name) else { return };
        self.count_in_cluster(host, -1);
        self.states[host] = state;
        self.count_in_cluster(host, 1);
        self.invalidate_cursors();
    }

    /// Adds `grant` if `delta` is 1, or removes it if `delta` is -1.
    pub fn apply_grant(&mut self, grant: &Grant, delta: i32) {
        self.apply_allocation(&self.inventory.resolve_grant(grant), delta);
    }

    /// Adds `allocation` if `delta` is 1, or removes it if `delta` is -1.
    pub fn apply_allocation(&mut self, allocation: &Allocation, delta: i32) {
        let size = &allocation.size;
        for &host in &allocation.hosts {
            let before = Size::from(self.get_free(host));
            self.adjust_host(host, size, delta);
            if self.changes.len() >= self.states.len() {
                self.dropped_change_count += self.changes.drain(..).len();
            }
            self.changes.push(CapacityChange { host, before, after: self.get_free(host).into() });
            if allocation.is_held {
                let held = self.held.entry(host).or_insert_with(|| self.inventory.axes.zero_size());
                resources::add_scaled(held, size, delta.into());
                if held.iter().all(|amount| *amount == 0) {
                    self.held.remove(&host);
                }
            }
        }
        if let Some((cluster, part_count)) = allocation.unplaced {
            let (cluster, factor) = (&mut self.clusters[cluster], part_count * i64::from(delta));
            add_wide(&mut cluster.unplaced, size, factor);
            cluster.unplaced_count += factor;
        }
        add_wide(&mut self.total_used, &allocation.total, delta.into());
    }

    /// As [`Self::apply_allocation`] for one unit of `size` on `host`, without the cost of recording
    /// the change. Placement uses it, since most of its units are tentative.
    pub fn apply_unit(&mut self, host: HostId, size: &[i64], delta: i32) {
        self.adjust_host(host, size, delta);
        add_wide(&mut self.total_used, size, delta.into());
        self.invalidate_cursors();
    }

    fn adjust_host(&mut self, host: HostId, size: &[i64], delta: i32) {
        let axis_count = self.total_used.len();
        self.count_in_cluster(host, -1);
        let free = &mut self.free[host * axis_count..][..axis_count];
        resources::add_scaled(free, size, (-delta).into());
        self.count_in_cluster(host, 1);
        self.occupied_host_count -= usize::from(self.grant_counts[host] > 0);
        self.grant_counts[host] += delta;
        self.occupied_host_count += usize::from(self.grant_counts[host] > 0);
    }

    fn count_in_cluster(&mut self, host: HostId, sign: i64) {
        if self.is_up(host) {
            let sums = &mut self.clusters[self.inventory.host_clusters[host]].host_free;
            let free = &self.free[host * sums.len()..];
            for (sum, amount) in sums.iter_mut().zip(free) {
                *sum += i128::from(amount.max(&0) * sign);
            }
        }
    }

    fn invalidate_cursors(&mut self) {
        self.dropped_change_count += self.changes.len() + 1;
        self.changes.clear();
    }

    /// Returns the changes since `cursor` and advances it. `None` means that they are not all
    /// recorded, and the caller must read every host again.
    pub fn read_changes(&self, cursor: &mut ChangeCursor) -> Option<&[CapacityChange]> {
        let position = cursor.0.replace(self.dropped_change_count + self.changes.len())?;
        self.changes.get(position.checked_sub(self.dropped_change_count)?..)
    }

    /// Returns the unallocated capacity of `host`. It is negative if the host was shrunk below its
    /// usage, or if a history exceeds it.
    pub fn get_free(&self, host: HostId) -> &[i64] {
        let axis_count = self.total_used.len();
        &self.free[host * axis_count..][..axis_count]
    }

    /// Returns the state of `host`.
    pub fn get_host_state(&self, host: HostId) -> HostState {
        self.states[host]
    }

    /// Whether `host` accepts new grants.
    pub fn is_up(&self, host: HostId) -> bool {
        self.states[host] == HostState::Up
    }

    /// Returns the number of grants on `host`.
    pub fn get_grant_count(&self, host: HostId) -> i32 {
        self.grant_counts[host]
    }

    /// The number of hosts that have a grant.
    pub fn occupied_host_count(&self) -> usize {
        self.occupied_host_count
    }

    /// Iterates over the hosts that have holds, with the capacity that those take.
    pub fn iter_held(&self) -> impl Iterator<Item = (HostId, &Size)> {
        self.held.iter().map(|(host, held)| (*host, held))
    }

    /// By axis: what all grants take.
    pub fn total_used(&self) -> &[i128] {
        &self.total_used
    }

    /// Returns the free capacity on `axis` of all hosts that are up.
    pub fn sum_free(&self, axis: usize) -> i128 {
        (0..self.clusters.len()).map(|cluster| self.get_cluster_free(cluster, axis)).sum()
    }

    /// Returns the free capacity on `axis` of the hosts of `cluster` that are up, less what is
    /// charged to the cluster itself.
    pub fn get_cluster_free(&self, cluster: ClusterId, axis: usize) -> i128 {
        let cluster = &self.clusters[cluster];
        (cluster.host_free[axis] - cluster.unplaced[axis]).max(0)
    }

    /// Whether anything is charged to `cluster` itself, so that its hosts may have less free than
    /// [`Self::get_free`] returns.
    pub fn has_unplaced(&self, cluster: ClusterId) -> bool {
        self.clusters[cluster].unplaced_count > 0
    }

    /// Whether `request` fits in `cluster` as a whole, which it must as well as on its hosts.
    pub fn fits_in_cluster(&self, cluster: ClusterId, request: &UnitRequest) -> bool {
        request.size.iter().zip(0..self.total_used.len()).all(|(amount, axis)| {
            i128::from(*amount) * i128::from(request.unit_count)
                <= self.get_cluster_free(cluster, axis)
        })
    }
}

fn add_wide(total: &mut [i128], size: &[i64], factor: i64) {
    for (sum, amount) in total.iter_mut().zip(size) {
        *sum += i128::from(*amount) * i128::from(factor);
    }
}
