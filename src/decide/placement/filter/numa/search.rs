//! The joint search for NUMA cells and devices.

use super::LayoutError;
use crate::{
    decide::placement::filter::{
        devices::{DeviceRequest, DeviceShares, HardwareRequest, HostHardware},
        matching::{Candidates, Matching},
    },
    model::{
        Resources,
        placement::{Locality, Numa},
    },
};

/// Bounds the backtracking search. It is exhaustive on hosts with up to 14 cells.
const MAX_STEPS: u32 = 1 << 14;

/// The search for host cells that fit the unit and satisfy the locality of its devices.
pub(super) struct CellSearch<'a> {
    pub hardware: &'a HardwareRequest,
    pub host: HostHardware<'a>,
    pub resources: &'a Resources,
    pub locality: Option<Locality>,
    /// By host cell: the unit's cells that fit it.
    pub candidates: Vec<Candidates>,
    pub order: Vec<usize>,
}

impl CellSearch<'_> {
    /// Returns a host cell for each of the unit's `cell_count` cells, and the unit's devices.
    pub fn run(&self, cell_count: usize) -> Result<(Matching, DeviceShares), LayoutError> {
        let initial =
            self.complete_matching(Matching::new(cell_count)).ok_or(LayoutError::Cells)?;
        let matching = [true, false].into_iter().find_map(|near_only| {
            if self.match_devices(self.to_cell_mask(&initial), near_only).is_some() {
                return Some(initial.clone());
            }
            self.extend_matching(Matching::new(cell_count), &self.order, near_only, &mut {
                MAX_STEPS
            })
        });
        let matching = matching.ok_or(LayoutError::Devices)?;
        let devices =
            self.match_devices(self.to_cell_mask(&matching), false).ok_or(LayoutError::Devices)?;
        Ok((matching, devices))
    }

    fn to_cell_mask(&self, matching: &Matching) -> u64 {
        matching.iter_pairs().fold(0, |cells, (_, index)| cells | 1 << index)
    }

    fn add_cell(&self, matching: &mut Matching, index: usize) -> bool {
        matching.add_item(index, &|index| self.candidates[index].as_slice())
    }

    /// Adds host cells until `matching` is full. If any layout exists, this finds one that keeps
    /// the cells already chosen, because the matchable sets form a matroid.
    fn complete_matching(&self, mut matching: Matching) -> Option<Matching> {
        let chosen = self.to_cell_mask(&matching);
        for &index in self.order.iter().filter(|index| chosen & 1 << **index == 0) {
            if !matching.is_full() {
                self.add_cell(&mut matching, index);
            }
        }
        matching.is_full().then_some(matching)
    }

    /// Matches devices for the mask `cells`. `near_only` rejects remote `Locality::Any` devices.
    fn match_devices(&self, cells: u64, near_only: bool) -> Option<DeviceShares> {
        let host_cells = &self.host.site.host.cells;
        let chosen =
            || host_cells.iter().zip(0..Numa::CELLS).filter(|(_, bit)| cells & 1 << bit != 0);
        let distance = |request: &DeviceRequest, device_cell: Option<u32>| {
            let socket = || host_cells.iter().find(|cell| Some(cell.id) == device_cell)?.socket;
            match self.locality.unwrap_or(request.locality) {
                _ if chosen().any(|(cell, _)| Some(cell.id) == device_cell) => Some(0),
                Locality::Cell => None,
                Locality::Socket => {
                    let socket = socket()?;
                    chosen().any(|(cell, _)| cell.socket == Some(socket)).then_some(1)
                }
                _ if device_cell.is_none() => Some(1),
                Locality::Any if !near_only => Some(2),
                _ => None,
            }
        };
        self.hardware.match_devices(self.host, self.resources, &distance)
    }

    /// Adds cells from `remaining`, with backtracking, until the devices can be matched.
    fn extend_matching(
        &self,
        matching: Matching,
        remaining: &[usize],
        near_only: bool,
        steps: &mut u32,
    ) -> Option<Matching> {
        *steps = steps.checked_sub(1)?;
        let chosen = self.to_cell_mask(&matching);
        if self.match_devices(chosen, near_only).is_some() {
            return self.complete_matching(matching);
        }
        for (skipped, &index) in remaining.iter().enumerate() {
            let reachable =
                remaining[skipped..].iter().fold(chosen, |cells, index| cells | 1 << index);
            if matching.is_full()
                || *steps == 0
                || self.match_devices(reachable, near_only).is_none()
            {
                break;
            }
            let mut extended = matching.clone();
            if self.add_cell(&mut extended, index)
                && let Some(found) =
                    self.extend_matching(extended, &remaining[skipped + 1..], near_only, steps)
            {
                return Some(found);
            }
        }
        None
    }
}
