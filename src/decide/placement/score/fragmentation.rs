//! Device fragmentation: the free device capacity of a host that recent demands could not use.
//!
//! This is fragmentation gradient descent (Weng et al., USENIX ATC 2023) with two changes. A device
//! is usable only as far as the host's other free resources suffice to fill it. A shape's weight
//! grows with its device amount and falls with its number of feasible devices, which protects the
//! hosts of large and of constrained shapes.

use std::{cell::RefCell, sync::Arc};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    decide::{
        placement::{HostId, HostPool, HostView, Placer},
        resources::Size,
    },
    model::{placement::WHOLE_DEVICE, scale_of},
};

/// The maximum number of shapes that are scored: one for each bit of a [`ShapeMask`].
pub const MAX_SHAPES: usize = ShapeMask::BITS as usize;

/// A unit is scored as the mean unit times a power of two, with at most this absolute exponent.
const MAX_EXPONENT: f64 = 3.0;

/// A shape's weight grows with this power of its device amount. At 0, small units take the empty
/// hosts of a busy pool and multi-device units wait; from 0.25, a full pool leaves more devices idle.
const SIZE_EXPONENT: f64 = 0.125;

const WHOLE: i64 = WHOLE_DEVICE as i64;

type ShapeMask = u32;

/// The shapes of the hints, compiled for the current config.
#[derive(Debug, Default)]
pub(in crate::decide::placement) struct ShapeDistribution {
    /// The weights sum to 1.
    shapes: Vec<(Request, f64)>,
    /// By host: the shapes that are feasible on it.
    masks: Vec<ShapeMask>,
    /// For each distinct device amount: the sum of the other resources, and the unit count.
    totals: Vec<(Request, f64)>,
}

/// A size, split by kind of axis. Each entry is an axis and a positive amount.
#[derive(Clone, Debug, Default)]
struct Request {
    /// In thousandths of a device.
    devices: SmallVec<(usize, i64), 1>,
    others: SmallVec<(usize, f64), 3>,
}

/// Everything that the fragmentation of a host depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
struct HostSlack {
    mask: ShapeMask,
    free: Size,
    /// The axis and the free thousandths of each device that is not full, in ascending order.
    devices: SmallVec<(usize, i64), 8>,
}

/// Computes `host.fragmentation` for one unit.
pub(in crate::decide::placement) struct FragmentationEstimator<'a> {
    distribution: &'a ShapeDistribution,
    /// Units with equal keys get equal values, so they can share a host tree.
    pub key: (usize, i8),
    request: Request,
    cache: RefCell<FxHashMap<HostSlack, f64>>,
}

impl Request {
    fn new(pool: &HostPool, size: &[i64]) -> Self {
        let mut request = Self::default();
        for (axis, (name, &amount)) in pool.axes.names().iter().zip(size).enumerate() {
            if amount > 0 && pool.is_device_axis[axis] {
                request.devices.push((axis, amount.saturating_mul(WHOLE) / scale_of(name)));
            } else if amount > 0 {
                request.others.push((axis, amount as f64));
            }
        }
        request
    }
}

impl HostSlack {
    fn new(view: HostView<'_>, mask: ShapeMask) -> Self {
        let (hardware, class) = (view.hardware(), view.class());
        let mut devices = SmallVec::new();
        let slots = hardware.iter_allocated().zip(&class.site.devices).zip(&class.slot_axes);
        for ((allocated, slot), axis) in slots {
            let free = i64::from(slot.size) - i64::from(allocated);
            if let Some(axis) = axis
                && free > 0
            {
                devices.push((*axis, free));
            }
        }
        devices.sort_unstable();
        Self { mask, free: Size::from(view.load.ledger.get_free(view.host)), devices }
    }

    /// Allocates `request`. As in device matching, a fraction takes the fullest device that fits.
    fn allocate(&mut self, request: &Request) {
        for &(axis, amount) in &request.others {
            self.free[axis] = self.free[axis].saturating_sub(libm::rint(amount) as i64);
        }
        for &(axis, amount) in &request.devices {
            let (mut whole_count, mut fraction) = (amount / WHOLE, amount % WHOLE);
            for (_, free) in self.devices.iter_mut().filter(|(own_axis, _)| *own_axis == axis) {
                if fraction > 0 && *free >= fraction {
                    *free -= std::mem::take(&mut fraction);
                } else if whole_count > 0 && *free == WHOLE {
                    (*free, whole_count) = (0, whole_count - 1);
                }
            }
        }
    }

    /// Returns the free thousandths that units of `request` could use.
    fn compute_usable(&self, request: &Request) -> f64 {
        let mut unit_count = f64::INFINITY;
        for &(axis, amount) in &request.others {
            unit_count = unit_count.min(self.free[axis] as f64 / amount);
        }
        if unit_count < 1.0 {
            return 0.0;
        }
        let mut usable = 0.0;
        for &(axis, amount) in &request.devices {
            let suitable =
                self.devices.iter().filter(|it| it.0 == axis && it.1 >= amount.min(WHOLE));
            let total: i64 = suitable.map(|(_, free)| free).sum();
            if total < amount {
                return 0.0;
            }
            usable += (total as f64).min(unit_count * amount as f64);
        }
        usable
    }
}

impl ShapeDistribution {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// Returns the estimator for a unit of `size`, or `None` if no shape has its device amounts.
    ///
    /// Scoring the exact size would need one host tree for each distinct size.
    pub fn build_estimator(
        &self,
        pool: &HostPool,
        size: &[i64],
    ) -> Option<FragmentationEstimator<'_>> {
        if self.is_empty() {
            return None;
        }
        let Request { devices, .. } = Request::new(pool, size);
        let index = self.totals.iter().position(|(total, _)| total.devices == devices)?;
        let (total, unit_count) = &self.totals[index];
        let means = total.others.iter().map(|(axis, sum)| (*axis, sum / unit_count));
        let ratios = means.clone().map(|(axis, mean)| size[axis] as f64 / mean);
        let exponent = libm::rint(libm::log2(ratios.fold(0.0, f64::max)));
        let exponent = exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT);
        let others = means.map(|(axis, mean)| (axis, mean * libm::exp2(exponent))).collect();
        let request = Request { devices, others };
        let key = (index, exponent as i8);
        Some(FragmentationEstimator { distribution: self, key, request, cache: RefCell::default() })
    }

    /// Returns the expected free thousandths of a host that a random shape could not use.
    fn compute_fragmentation(&self, slack: &HostSlack) -> f64 {
        let free: i64 = slack.devices.iter().map(|(_, free)| free).sum();
        let mut usable = 0.0;
        for (index, (request, weight)) in self.shapes.iter().enumerate() {
            if slack.mask >> index & 1 == 1 {
                usable += weight * slack.compute_usable(request);
            }
        }
        free as f64 - usable
    }

    /// Adds `unit_count` units of `request` to the total of their device amounts.
    fn add_to_total(&mut self, request: &Request, unit_count: f64) {
        let found = self.totals.iter().position(|(total, _)| total.devices == request.devices);
        let (total, total_count) = match found {
            Some(index) => &mut self.totals[index],
            None => {
                let devices = request.devices.clone();
                self.totals.push_mut((Request { devices, ..Request::default() }, 0.0))
            }
        };
        *total_count += unit_count;
        for &(axis, amount) in &request.others {
            match total.others.iter_mut().find(|(own_axis, _)| *own_axis == axis) {
                Some((_, sum)) => *sum += amount * unit_count,
                None => total.others.push((axis, amount * unit_count)),
            }
        }
    }
}

impl FragmentationEstimator<'_> {
    /// Returns the change in the fragmentation of the host if the unit is placed there, in devices.
    ///
    /// It is limited to 1 in either direction, so that explicit preferences always outweigh it, and
    /// rounded to thousandths, so that rounding errors do not break ties.
    pub fn compute_change(&self, view: HostView<'_>) -> f64 {
        let distribution = self.distribution;
        let slack = HostSlack::new(view, distribution.masks[view.host]);
        *self.cache.borrow_mut().entry(slack).or_insert_with_key(|before| {
            let mut after = before.clone();
            after.allocate(&self.request);
            let change = distribution.compute_fragmentation(&after)
                - distribution.compute_fragmentation(before);
            (libm::rint(change) / WHOLE as f64).clamp(-1.0, 1.0)
        })
    }
}

impl Placer {
    pub(super) fn build_shape_distribution(&mut self) -> ShapeDistribution {
        let (hints, pool) = (Arc::clone(&self.hints), Arc::clone(&self.pool));
        let mut distribution = ShapeDistribution::default();
        for shape in hints.shapes.iter().take(MAX_SHAPES) {
            let (constraints, resources) = (shape.constraints.clone(), shape.resources.clone());
            let spec = self.build_selector_spec(&shape.selector, constraints, resources);
            let (request, hosts) =
                (Request::new(&pool, &spec.size), self.list_feasible_hosts(&spec));
            let count_devices = |host: &HostId| {
                let axes = pool.get_class(*host).slot_axes.iter().flatten();
                axes.filter(|axis| spec.size[**axis] > 0).count()
            };
            let device_count: usize = hosts.iter().map(count_devices).sum();
            if device_count == 0 {
                continue;
            }
            distribution.masks.resize(pool.hosts.len(), 0);
            for host in hosts {
                distribution.masks[host] |= 1 << distribution.shapes.len();
            }
            distribution.add_to_total(&request, shape.unit_count);
            let amount: f64 = request.devices.iter().map(|(_, amount)| *amount as f64).sum();
            let weight = shape.unit_count * libm::pow(amount, SIZE_EXPONENT) / device_count as f64;
            distribution.shapes.push((request, weight));
        }
        let total: f64 = distribution.shapes.iter().map(|(_, weight)| weight).sum();
        for (_, weight) in &mut distribution.shapes {
            *weight /= total;
        }
        distribution
    }
}
