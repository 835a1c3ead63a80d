//! The free CPUs and memory of one NUMA cell.

use range_set_blaze::SortedDisjoint;

use crate::{
    decide::placement::{filter::devices::HostHardware, host_load::CellLoad},
    model::placement::{Cell, CpuSet, Pages, overcommitted},
};

/// One cell of a host, with its allocations.
#[derive(Clone, Copy)]
pub(super) struct HostCell<'a> {
    pub host: HostHardware<'a>,
    pub config: &'a Cell,
    load: Option<&'a CellLoad>,
}

impl<'a> HostCell<'a> {
    pub fn new(host: HostHardware<'a>, index: usize) -> Self {
        let load = host.load.map(|load| &load.cells[index]);
        Self { host, config: &host.site.host.cells[index], load }
    }

    pub fn get_used(&self, resource: &str, granted: fn(&CellLoad) -> i64) -> i64 {
        self.config.used.resources.amount(resource).saturating_add(self.load.map_or(0, granted))
    }

    pub fn get_free_memory(&self, ratio: f64) -> i64 {
        overcommitted(self.config.capacity.amount("memory"), ratio)
            - self.get_used("memory", |load| load.memory)
    }

    pub fn get_page_bytes(&self, size: i64, only_free: bool) -> i64 {
        let pages = |pages: &Pages| {
            i64::from(pages.0.get(&size).copied().unwrap_or(0)).saturating_mul(size)
        };
        let granted =
            self.load.and_then(|load| load.bytes_by_page_size.get(&size)).copied().unwrap_or(0);
        let used = pages(&self.config.used.pages).saturating_add(granted);
        pages(&self.config.pages) - if only_free { used } else { 0 }
    }

    fn is_granted(&self, cpu: u16) -> bool {
        self.load.and_then(|load| load.pinned.get(&cpu)).is_some_and(|count| *count != 0)
    }

    fn is_pinnable(&self, cpu: u16) -> bool {
        self.config.dedicated.0.contains(cpu) && !self.config.used.pinned.0.contains(cpu)
    }

    fn iter_pinnable_ranges(&self) -> impl SortedDisjoint<u16> + use<'a> {
        self.config.dedicated.0.ranges() - self.config.used.pinned.0.ranges()
    }

    pub fn iter_free_cpus(&self) -> impl Iterator<Item = u16> {
        self.iter_pinnable_ranges().flatten().filter(|cpu| !self.is_granted(*cpu))
    }

    /// Equals the length of [`Self::iter_free_cpus`], without iterating over every CPU.
    pub fn count_free_cpus(&self) -> usize {
        let pinned = self.load.into_iter().flat_map(|load| load.pinned.keys().copied());
        let granted = pinned.filter(|cpu| self.is_granted(*cpu) && self.is_pinnable(*cpu)).count();
        self.iter_pinnable_ranges().map(|range| range.len()).sum::<usize>() - granted
    }

    pub fn has_smt(&self) -> bool {
        self.config.cores.iter().any(|core| core.count() > 1)
    }

    /// Iterates over the multi-threaded cores whose threads are all free.
    pub fn iter_free_cores(&self) -> impl Iterator<Item = &'a CpuSet> {
        let is_free = |cpu| self.is_pinnable(cpu) && !self.is_granted(cpu);
        self.config.cores.iter().filter(move |core| core.count() > 1 && core.0.iter().all(is_free))
    }
}
