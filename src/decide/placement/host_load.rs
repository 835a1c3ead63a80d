//! The current allocations on each host.

use std::{collections::BTreeMap, sync::Arc};

use super::{HostId, HostPool, Occupant, filter::affinity::AffinityCounts};
use crate::{
    decide::capacity::CapacityLedger,
    fault_injection::is_injected,
    model::{
        Name, Timestamp,
        placement::{Assignment, Failures, Site},
    },
    state::State,
};

#[derive(Clone, Debug)]
pub(super) struct PoolLoad {
    pub ledger: CapacityLedger,
    pub hosts: Vec<HostLoad>,
    pub affinity: AffinityCounts,
    failures: Failures,
    now: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(super) struct HostLoad {
    pub launch_count: i32,
    pub failure_count: u32,
    /// `None` until a grant has been assigned a device or a NUMA cell on the host.
    pub hardware: Option<Box<HardwareLoad>>,
}

/// The allocations of a host's devices and NUMA cells, in the order of its [`Site`].
#[derive(Clone, Debug)]
pub(super) struct HardwareLoad {
    pub device_thousandths: Vec<i32>,
    pub cells: Vec<CellLoad>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct CellLoad {
    pub cpu: i64,
    pub memory: i64,
    /// The grant count of each CPU. It exceeds 1 only after a config change.
    pub pinned: BTreeMap<u16, i32>,
    pub bytes_by_page_size: BTreeMap<i64, i64>,
}

impl PoolLoad {
    /// Builds the hosts of `state` with no grants.
    pub fn new(pool: &HostPool, state: &State) -> Self {
        let mut ledger = CapacityLedger::new(Arc::clone(&pool.inventory));
        for (name, outage) in &state.outages {
            ledger.set_host_state(name, outage.state);
        }
        let mut load = Self {
            ledger,
            hosts: vec![HostLoad::default(); pool.hosts.len()],
            affinity: AffinityCounts::new(pool),
            failures: state.failures.clone(),
            now: state.at,
        };
        load.update_failure_counts(pool, |_| ());
        load
    }

    pub fn clone_empty(&self, pool: &HostPool) -> Self {
        let hosts =
            self.hosts.iter().map(|host| HostLoad { launch_count: 0, hardware: None, ..*host });
        let (affinity, failures) = (self.affinity.clone_empty(pool), self.failures.clone());
        let ledger = self.ledger.clone_empty();
        Self { ledger, hosts: hosts.collect(), affinity, failures, now: self.now }
    }

    /// Adds `occupant` if `delta` is 1, or removes it if `delta` is -1.
    pub fn adjust_occupant(&mut self, pool: &HostPool, occupant: &Occupant, delta: i32) {
        let mut size = pool.axes.to_size(occupant.resources);
        if is_injected("grant-takes-no-capacity") && occupant.grant.0.is_multiple_of(7) {
            size.fill(0);
        }
        self.ledger.apply_unit(occupant.host, &size, delta);
        let host = &mut self.hosts[occupant.host];
        host.launch_count += delta * i32::from(occupant.is_building);
        if let Some(assignment) = occupant.assignment {
            let site = &pool.get_class(occupant.host).site;
            let hardware = host.hardware.get_or_insert_with(|| HardwareLoad::new(site));
            hardware.adjust_assignment(site, assignment, delta);
        }
        self.affinity.adjust_occupant(pool, occupant, delta);
    }

    /// Advances to `now`. `launch` is the host and the success of a launch that ends at that time.
    pub fn advance_time(
        &mut self,
        pool: &HostPool,
        now: Timestamp,
        launch: Option<(Name, bool)>,
        mut on_change: impl FnMut(HostId),
    ) {
        let mut is_stale = std::mem::replace(&mut self.now, now) != now;
        if let Some((name, succeeded)) = launch {
            self.failures.note(&name, now, succeeded);
            is_stale |= !succeeded;
            if succeeded && let Some(host) = pool.find_host_id(&name) {
                self.hosts[host].failure_count = 0;
                on_change(host);
            }
        }
        if is_stale && !self.failures.is_empty() {
            self.update_failure_counts(pool, on_change);
        }
    }

    fn update_failure_counts(&mut self, pool: &HostPool, mut on_change: impl FnMut(HostId)) {
        let window = pool.config.placement.failure_memory;
        for (name, count) in self.failures.recent(self.now, window) {
            if let Some(host) = pool.find_host_id(name)
                && self.hosts[host].failure_count != count as u32
            {
                self.hosts[host].failure_count = count as u32;
                on_change(host);
            }
        }
    }
}

impl HardwareLoad {
    pub fn new(site: &Site) -> Box<Self> {
        let cells = vec![CellLoad::default(); site.host.cells.len()];
        Box::new(Self { device_thousandths: vec![0; site.devices.len()], cells })
    }

    /// Ignores devices and cells that are no longer in the config.
    fn adjust_assignment(&mut self, site: &Site, assignment: &Assignment, delta: i32) {
        for (name, share) in assignment.shares() {
            if let Some(slot) = site.devices.iter().position(|slot| slot.name == *name) {
                self.device_thousandths[slot] += i32::from(share) * delta;
            }
        }
        for share in &assignment.cells {
            // A CPU stays allocated even if the config has since moved it to another cell.
            for (cell, load) in site.host.cells.iter().zip(&mut self.cells) {
                let cpus = share.pinned.0.iter().chain(&share.idle.0);
                for cpu in cpus.filter(|cpu| {
                    cell.dedicated.0.contains(*cpu)
                        && !(is_injected("sibling-thread-not-counted") && *cpu == 2)
                }) {
                    *load.pinned.entry(cpu).or_default() += delta;
                }
                if cell.id == share.cell {
                    let amount = |resource| share.resources.amount(resource) * i64::from(delta);
                    load.cpu = load.cpu.saturating_add(amount("cpu"));
                    load.memory = load.memory.saturating_add(amount("memory"));
                    if let Some(size) = share.page {
                        let bytes = load.bytes_by_page_size.entry(size).or_default();
                        *bytes = bytes.saturating_add(amount("memory"));
                    }
                }
            }
        }
    }
}
