//! NUMA placement: the mapping of a unit's cells to a host's cells.
//!
//! Each cell of the unit needs a distinct host cell. That is a bipartite matching, so an 8-cell
//! unit on a 16-cell host costs 128 checks, not 500 million permutations.

mod cell;
mod search;

use std::cmp::Reverse;

use itertools::Itertools;

use self::{cell::HostCell, search::CellSearch};
use super::{
    devices::{DeviceShares, HardwareRequest, HostHardware},
    matching::Matching,
    rules::FilterFailure,
};
use crate::model::{
    Resources, format_quantity,
    placement::{CellShare, CpuSet, Numa, PageSize, Threads, overcommitted},
};

const MILLIS_PER_CPU: i64 = 1000;

/// The merged NUMA constraints of a label and a demand.
#[derive(Debug)]
pub(in crate::decide::placement) struct NumaRequest {
    numa: Numa,
    /// Whether the label forbids pinning and the demand requests it.
    is_contradictory: bool,
}

/// The `cpu` and `memory` of one of the unit's cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct CellSize {
    cpu: i64,
    memory: i64,
}

/// The host cells and devices selected for a unit.
pub(in crate::decide::placement) struct NumaLayout {
    requests: Vec<CellSize>,
    /// The unit's cells are the slots, and the host's cells are the items.
    matching: Matching,
    pub devices: DeviceShares,
}

/// Why a unit has no layout on a host.
pub(in crate::decide::placement) enum LayoutError {
    InvalidRequest(&'static str),
    Cells,
    Devices,
}

/// What one host cell has too little of, with the available amount.
enum Shortage {
    Pages,
    Memory(i64),
    Shared(i64),
    Dedicated(usize),
    Cores(usize),
    Threads,
}

impl NumaRequest {
    /// If both set a value, that of `label` takes precedence.
    pub fn new(label: &Numa, demand: &Numa) -> Option<Self> {
        let source = if label.cells.is_some() || !label.split.is_empty() { label } else { demand };
        let numa = Numa {
            cells: source.cells,
            split: source.split.clone(),
            pin: label.pin.or(demand.pin),
            threads: label.threads.filter(|threads| *threads != Threads::Prefer).or(demand.threads),
            pages: match label.pages {
                Some(PageSize::Any | PageSize::Large) | None => demand.pages.or(label.pages),
                exact => exact,
            },
            devices: label.devices.or(demand.devices),
        };
        let is_contradictory = label.pin == Some(false) && demand.pin == Some(true);
        (numa.applies() || is_contradictory).then_some(Self { numa, is_contradictory })
    }

    fn is_pinned(&self) -> bool {
        self.numa.pin == Some(true)
    }

    fn split_into_cells(&self, resources: &Resources) -> Result<Vec<CellSize>, LayoutError> {
        let to_size =
            |it: &Resources| CellSize { cpu: it.amount("cpu"), memory: it.amount("memory") };
        let (total, cells) = (to_size(resources), self.numa.cell_count().clamp(1, Numa::CELLS));
        let even = CellSize { cpu: total.cpu / cells as i64, memory: total.memory / cells as i64 };
        let requests: Vec<_> = match self.numa.split.as_slice() {
            [] => vec![even; cells],
            split => split.iter().take(cells).map(to_size).collect(),
        };
        let cpu = requests.iter().map(|it| it.cpu).sum();
        let sum = CellSize { cpu, memory: requests.iter().map(|it| it.memory).sum() };
        let reason = if self.is_contradictory {
            "a label that does not allow pinning"
        } else if !self.numa.split.is_empty() && total != sum {
            "a split that does not add up to the unit's cpu and memory"
        } else if self.is_pinned() && requests.iter().any(|it| it.cpu % MILLIS_PER_CPU != 0) {
            "a unit whose cpu does not divide into whole CPUs for each cell"
        } else {
            return Ok(requests);
        };
        Err(LayoutError::InvalidRequest(reason))
    }

    /// Returns the page size that `request` would use on `cell`, or `None` if it reserves no pages.
    fn select_page_size(&self, request: CellSize, cell: HostCell) -> Result<Option<i64>, Shortage> {
        let sizes = || cell.config.pages.0.keys().copied();
        let Some(smallest) = sizes().next() else {
            let max = match self.numa.pages {
                None => cell.config.capacity.amount("memory"),
                Some(PageSize::Small | PageSize::Any) => cell.get_free_memory(1.0),
                Some(_) => return Err(Shortage::Pages),
            };
            return if request.memory <= max { Ok(None) } else { Err(Shortage::Memory(max)) };
        };
        let Some(requested) = self.numa.pages else {
            let fits = request.memory <= cell.get_page_bytes(smallest, self.is_pinned());
            return fits.then(|| self.is_pinned().then_some(smallest)).ok_or(Shortage::Pages);
        };
        let mut sizes = sizes().rev().filter(|size| match requested {
            PageSize::Small => *size == smallest,
            PageSize::Large => *size != smallest,
            PageSize::Any => true,
            PageSize::Exact(bytes) => *size == bytes,
        });
        let has_pages = |size: &i64| {
            request.memory % size == 0 && request.memory <= cell.get_page_bytes(*size, true)
        };
        sizes.find(has_pages).map(Some).ok_or(Shortage::Pages)
    }

    fn check_cell(&self, request: CellSize, cell: HostCell<'_>) -> Result<(), Shortage> {
        self.select_page_size(request, cell)?;
        let ratio = |resource| cell.host.site.ratio(resource, None);
        let memory = cell.get_free_memory(if self.is_pinned() { 1.0 } else { ratio("memory") });
        if request.memory > memory {
            return Err(Shortage::Memory(memory));
        }
        if !self.is_pinned() {
            let shared = cell.config.shared.count() as i64 * MILLIS_PER_CPU;
            let available =
                overcommitted(shared, ratio("cpu")) - cell.get_used("cpu", |load| load.cpu);
            let max = available.min(shared);
            return if request.cpu <= max { Ok(()) } else { Err(Shortage::Shared(max)) };
        }
        let (cpus, free) = ((request.cpu / MILLIS_PER_CPU) as usize, cell.count_free_cpus());
        let cores = || cell.iter_free_cores().count();
        match self.numa.threads {
            _ if cpus > free => Err(Shortage::Dedicated(free)),
            Some(Threads::Require) if cpus > cell.iter_free_cores().map(CpuSet::count).sum() => {
                Err(Shortage::Cores(cores()))
            }
            Some(Threads::Isolate) if cell.has_smt() => {
                // An idle sibling thread is lost to unpinned units, so the two CPU sets must be
                // equal.
                if cell.config.shared != cell.config.dedicated {
                    return Err(Shortage::Threads);
                }
                if cpus <= cores() { Ok(()) } else { Err(Shortage::Cores(cores())) }
            }
            _ => Ok(()),
        }
    }

    /// Selects host cells, most free memory first, and devices that satisfy their locality.
    pub fn find_layout(
        &self,
        hardware: &HardwareRequest,
        host: HostHardware<'_>,
        resources: &Resources,
    ) -> Result<NumaLayout, LayoutError> {
        let requests = self.split_into_cells(resources)?;
        let cells = 0..host.site.host.cells.len().min(Numa::CELLS);
        let candidates = cells.clone().map(|index| {
            let cell = HostCell::new(host, index);
            let fits = |request: &CellSize| self.check_cell(*request, cell).is_ok();
            requests.iter().positions(fits).map(|slot| slot as u16).collect()
        });
        let order =
            cells.sorted_by_key(|index| Reverse(HostCell::new(host, *index).get_free_memory(1.0)));
        let (candidates, order, locality) =
            (candidates.collect(), order.collect(), self.numa.devices);
        let search = CellSearch { hardware, host, resources, locality, candidates, order };
        let (matching, devices) = search.run(requests.len())?;
        Ok(NumaLayout { requests, matching, devices })
    }

    /// Assigns the CPUs and pages of each cell of `layout`.
    pub fn assign_cells(&self, layout: &NumaLayout, host: HostHardware<'_>) -> Vec<CellShare> {
        let share = |(slot, index): (usize, usize)| {
            let (request, cell) = (layout.requests[slot], HostCell::new(host, index));
            let cpus = if self.is_pinned() { (request.cpu / MILLIS_PER_CPU) as usize } else { 0 };
            let (mut pinned, mut idle) = (CpuSet::default(), CpuSet::default());
            if self.numa.threads == Some(Threads::Isolate) && cell.has_smt() {
                for core in cell.iter_free_cores().take(cpus) {
                    pinned.0.extend(core.0.first());
                    idle.0.extend(core.0.iter().skip(1));
                }
            } else {
                let threads =
                    cell.iter_free_cores().flat_map(|core| &core.0).chain(cell.iter_free_cpus());
                pinned.0.extend(threads.unique().take(cpus));
            }
            let floating = (!self.is_pinned()).then(|| ("cpu".into(), request.cpu));
            let resources =
                floating.into_iter().chain([("memory".into(), request.memory)]).collect();
            let page = self.select_page_size(request, cell).unwrap_or(None);
            CellShare { cell: cell.config.id, resources, pinned, idle, page }
        };
        layout.matching.iter_pairs().map(share).collect()
    }

    /// Describes the requested cells and the shortage of each host cell.
    pub fn explain_failure(
        &self,
        error: LayoutError,
        host: HostHardware<'_>,
        resources: &Resources,
    ) -> FilterFailure {
        let requests = self.split_into_cells(resources).unwrap_or_default();
        let bytes = |amount: i64| format_quantity("memory", amount.max(0));
        let pinned = if self.is_pinned() { "pinned " } else { "" };
        let sizes = requests.iter().dedup_with_count().map(|(count, request)| {
            let (cpu, cells) =
                (format_quantity("cpu", request.cpu), ["cell", "cells"][usize::from(count > 1)]);
            format!("{count} {cells} of {cpu} {pinned}cpu and {}", bytes(request.memory))
        });
        let pages = self.numa.pages.map(|size| format!("{size} pages"));
        let threads = self.numa.threads.map(|threads| format!("threads: {threads}"));
        let expected = sizes.chain(pages).chain(threads).join(", ");
        let describe_cell = |index| {
            let cell = HostCell::new(host, index);
            let results = requests.iter().unique().map(|request| self.check_cell(*request, cell));
            let shortages = results.map(|result| match result {
                Ok(()) => "fits".to_owned(),
                Err(Shortage::Pages) => {
                    let sizes = cell.config.pages.0.keys();
                    let free = |size: &i64| bytes(cell.get_page_bytes(*size, true));
                    let sizes =
                        sizes.map(|size| format!("{} in {} pages", free(size), bytes(*size)));
                    let sizes = sizes.pad_using(1, |_| "no huge pages".into()).join(" and ");
                    format!("has {sizes} free")
                }
                Err(Shortage::Memory(free)) => format!("has room for {}", bytes(free)),
                Err(Shortage::Shared(free)) => {
                    format!("has room for {} shared cpu", format_quantity("cpu", free.max(0)))
                }
                Err(Shortage::Dedicated(free)) => format!("has {free} dedicated CPUs free"),
                Err(Shortage::Cores(free)) => {
                    format!("has {free} cores with every thread free")
                }
                Err(Shortage::Threads) => "has several threads a core".to_owned(),
            });
            format!("cell {} {}", cell.config.id, shortages.dedup().join(" / "))
        };
        let actual = match error {
            LayoutError::InvalidRequest(reason) => {
                let expected = "cells for the unit".to_owned();
                return FilterFailure { expected, actual: reason.to_owned() };
            }
            LayoutError::Cells if host.site.host.cells.is_empty() => "no NUMA cells".to_owned(),
            LayoutError::Cells => (0..host.site.host.cells.len()).map(describe_cell).join("; "),
            LayoutError::Devices => "too few free devices near the cells that fit".to_owned(),
        };
        FilterFailure { expected, actual }
    }
}
