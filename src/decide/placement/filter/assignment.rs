//! Revalidation of a warm grant's devices and CPUs after a config change.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::devices::HostHardware;
use crate::{
    decide::placement::{HostId, Placer, UnitSpec, host_load::HardwareLoad},
    model::placement::{Assignment, CellShare, Site},
};

/// More than any cell has, and small enough that sums do not overflow.
const EXHAUSTED: i64 = i64::MAX / 2;

impl Placer {
    /// Whether `host` still has the hardware in `assigned`, and it satisfies the unit.
    pub fn is_assignment_valid(
        &self,
        spec: &UnitSpec,
        host: HostId,
        assigned: Option<&Assignment>,
    ) -> bool {
        let (site, empty) = (self.site(host), Assignment::default());
        let assigned = assigned.unwrap_or(&empty);
        let hardware_load = allocate_all_except(site, assigned);
        let hardware = HostHardware { site, load: Some(&hardware_load) };
        let count_pinned = |assignment: &Assignment| {
            assignment.cells.iter().map(|cell| cell.pinned.count()).sorted().collect_vec()
        };
        let reassigned = spec.class.static_result.hardware.assign(hardware, &spec.resources);
        reassigned.is_some_and(|reassigned| {
            reassigned.shares().sorted().eq(assigned.shares().sorted())
                && count_pinned(&reassigned) == count_pinned(assigned)
        }) && assigned.cells.iter().all(|share| is_pinnable(site, share))
    }
}

/// Returns a load in which every device, cell and page size is allocated, except `assigned`.
fn allocate_all_except(site: &Site, assigned: &Assignment) -> Box<HardwareLoad> {
    let mut hardware_load = HardwareLoad::new(site);
    let shares: BTreeMap<_, _> = assigned.shares().collect();
    for (allocated, slot) in hardware_load.device_thousandths.iter_mut().zip(&site.devices) {
        *allocated = slot.size.saturating_sub(shares.get(&slot.name).copied().unwrap_or(0)).into();
    }
    for (load, cell) in hardware_load.cells.iter_mut().zip(&site.host.cells) {
        match assigned.cells.iter().find(|share| share.cell == cell.id) {
            Some(share) => {
                let others = cell.pages.0.keys().filter(|size| share.page != Some(**size));
                load.bytes_by_page_size = others.map(|size| (*size, EXHAUSTED)).collect();
            }
            None => load.memory = EXHAUSTED,
        }
    }
    hardware_load
}

/// Whether the pinned CPUs of `share` are still dedicated and not used externally.
fn is_pinnable(site: &Site, share: &CellShare) -> bool {
    site.host.cells.iter().find(|cell| cell.id == share.cell).is_some_and(|cell| {
        share.pinned.0.is_subset(&cell.dedicated.0)
            && share.pinned.0.is_disjoint(&cell.used.pinned.0)
    })
}
