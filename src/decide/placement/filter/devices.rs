//! Device matching and assignment.

use std::cmp::Reverse;

use itertools::Itertools;
use smallvec::SmallVec;

use super::{
    matching::{Candidates, Matching},
    numa::NumaRequest,
    rules::FilterFailure,
};
use crate::{
    decide::placement::{HostPool, host_load::HardwareLoad, host_view::AttributeFacts},
    model::{
        Name, Resources, format_quantity,
        placement::{
            Assignment, Attributes, Condition, Device, DeviceAsk, Locality, Site, WHOLE_DEVICE,
        },
        scale_of,
    },
};

/// The devices and NUMA cells of one host.
#[derive(Clone, Copy)]
pub(in crate::decide::placement) struct HostHardware<'a> {
    pub site: &'a Site,
    /// `None` if nothing is allocated.
    pub load: Option<&'a HardwareLoad>,
}

/// The devices and NUMA cells that a unit requests.
#[derive(Debug, Default)]
pub(in crate::decide::placement) struct HardwareRequest {
    pub devices: Vec<DeviceRequest>,
    pub numa: Option<NumaRequest>,
}

/// A request for devices of one kind.
#[derive(Debug, Default)]
pub(in crate::decide::placement) struct DeviceRequest {
    /// The key of these devices in the grant's assignment.
    kind: Name,
    /// If `None`, `kind` is a resource and the unit's amount of it is the count.
    count: Option<u32>,
    conditions: Vec<Condition>,
    pub locality: Locality,
    unknown_class: Option<Name>,
}

/// For each assigned device: its slot, the index of its request, and the thousandths allocated.
pub(in crate::decide::placement) type DeviceShares = SmallVec<(usize, usize, u16), 8>;

/// The distance of a device's NUMA cell, if it has one, for a request. `None` rejects the device.
pub(in crate::decide::placement) type DistanceFn<'a> =
    &'a dyn Fn(&DeviceRequest, Option<u32>) -> Option<u8>;

impl HostHardware<'_> {
    /// Iterates over the allocated thousandths of each device.
    pub fn iter_allocated(&self) -> impl Iterator<Item = i32> {
        (0..self.site.devices.len())
            .map(|slot| self.load.map_or(0, |load| load.device_thousandths[slot]))
    }

    /// Returns the largest request of `resource` that fits: all free devices plus one fraction.
    pub fn get_max_request(&self, resource: &Name) -> i64 {
        let (mut whole, mut fraction) = (0, 0);
        for (allocated, slot) in self.iter_allocated().zip(&self.site.devices) {
            match i32::from(slot.size) - allocated {
                _ if slot.resource.as_ref() != Some(resource) => {}
                free if free >= i32::from(WHOLE_DEVICE) => whole += 1,
                free => fraction = fraction.max(free),
            }
        }
        let scale = scale_of(resource);
        whole * scale + i64::from(fraction) * scale / i64::from(WHOLE_DEVICE)
    }

    pub fn get_device(&self, slot: usize) -> Option<&Device> {
        self.site.devices[slot].entry.map(|entry| &self.site.host.devices[entry])
    }
}

impl DeviceRequest {
    fn new(kind: Name, count: Option<u32>) -> Self {
        Self { kind, count, ..Self::default() }
    }

    /// Builds one request per device resource in `size`, and one per other entry of `asks`.
    pub fn build_all<'a>(
        pool: &HostPool,
        size: &[i64],
        asks: impl Iterator<Item = &'a DeviceAsk>,
    ) -> Vec<Self> {
        let axes = pool.axes.names().iter().zip(size).zip(&pool.is_device_axis);
        let axes = axes.filter(|((_, amount), is_device)| **amount > 0 && **is_device);
        let mut requests: Vec<_> =
            axes.map(|((name, _), _)| Self::new(name.clone(), None)).collect();
        for ask in asks {
            let is_same = |it: &Self| it.count.is_none() && Some(&it.kind) == ask.resource.as_ref();
            let index = requests.iter().position(is_same).unwrap_or_else(|| {
                let kind = ask.resource.as_ref().or(ask.class.as_ref());
                let count = ask.resource.is_none().then(|| ask.count.unwrap_or(1));
                requests.push(Self::new(kind.map_or("device".into(), Name::clone), count));
                requests.len() - 1
            });
            let (request, classes) = (&mut requests[index], &pool.config.placement.device_classes);
            let class = ask.class.as_ref().and_then(|class| classes.get(class));
            if ask.class.is_some() && class.is_none() {
                request.unknown_class.clone_from(&ask.class);
            }
            let requires = class.map(|class| &class.requires).into_iter().chain([&ask.requires]);
            request.conditions.extend(requires.filter(|it| !it.is_empty()).map(Condition::of));
            request.locality =
                ask.locality.or(class.map(|class| class.locality)).unwrap_or(request.locality);
        }
        requests
    }

    /// Returns the number of whole devices requested on `site`, and the thousandths of one more.
    fn get_amount(&self, site: &Site, resources: &Resources) -> (usize, u16) {
        if let Some(count) = self.count {
            return (count as usize, 0);
        }
        let has_conditions = !self.conditions.is_empty() || self.unknown_class.is_some();
        if !has_conditions && !site.has_devices_of(&self.kind) {
            return (0, 0);
        }
        let (amount, whole) = (resources.amount(&self.kind), scale_of(&self.kind));
        ((amount / whole) as usize, (amount % whole) as u16)
    }

    fn matches_device(&self, host: HostHardware<'_>, slot: usize) -> bool {
        static NO_ATTRIBUTES: Attributes = Attributes::new();
        let device = host.get_device(slot);
        let attributes = AttributeFacts(device.map_or(&NO_ATTRIBUTES, |it| &it.attributes));
        host.site.devices[slot].resource.as_ref() == self.count.is_none().then_some(&self.kind)
            && self.unknown_class.is_none()
            && self.conditions.iter().all(|condition| condition.holds(&attributes))
    }

    /// Lists the devices with `share` free: nearest first, then fullest, to limit fragmentation.
    fn list_candidates(&self, host: HostHardware, share: u16, distance: DistanceFn) -> Candidates {
        let slots = host.iter_allocated().zip(&host.site.devices).enumerate();
        let slots = slots.filter_map(|(index, (allocated, slot))| {
            let free = i32::from(slot.size) - allocated;
            let fits = free >= i32::from(share) && self.matches_device(host, index);
            let cell = fits.then(|| host.get_device(index).and_then(|device| device.cell))?;
            Some((distance(self, cell)?, free, index as u16))
        });
        let mut slots: SmallVec<_, 16> = slots.collect();
        slots.sort_unstable();
        slots.into_iter().map(|(.., index)| index).collect()
    }
}

impl HardwareRequest {
    /// Matches every request to distinct devices, if a matching exists.
    pub fn match_devices(
        &self,
        host: HostHardware<'_>,
        resources: &Resources,
        distance: DistanceFn<'_>,
    ) -> Option<DeviceShares> {
        let mut groups: SmallVec<(usize, u16, Candidates), 2> = SmallVec::new();
        let mut items: SmallVec<usize, 8> = SmallVec::new();
        for (index, request) in self.devices.iter().enumerate() {
            let (whole, fraction) = request.get_amount(host.site, resources);
            for (count, share) in [(usize::from(fraction > 0), fraction), (whole, WHOLE_DEVICE)] {
                if count == 0 {
                    continue;
                }
                let candidates = request.list_candidates(host, share, distance);
                if candidates.len() < count || items.len() + count > host.site.devices.len() {
                    return None;
                }
                items.extend(std::iter::repeat_n(groups.len(), count));
                groups.push((index, share, candidates));
            }
        }
        let mut matching = Matching::new(host.site.devices.len());
        let candidates = |item: usize| groups[items[item]].2.as_slice();
        (0..items.len()).all(|item| matching.add_item(item, &candidates)).then(|| {
            let pairs = matching.iter_pairs().map(|(slot, item)| (slot, &groups[items[item]]));
            pairs.map(|(slot, (request, share, _))| (slot, *request, *share)).collect()
        })
    }

    pub fn match_anywhere(
        &self,
        host: HostHardware,
        resources: &Resources,
    ) -> Option<DeviceShares> {
        self.match_devices(host, resources, &|_, _| Some(0))
    }

    /// Returns the devices and NUMA cells that the unit would get on `host`.
    pub fn assign(&self, host: HostHardware<'_>, resources: &Resources) -> Option<Assignment> {
        let mut assignment = Assignment::default();
        let shares = match &self.numa {
            Some(numa) => {
                let layout = numa.find_layout(self, host, resources).ok()?;
                assignment.cells = numa.assign_cells(&layout, host);
                layout.devices
            }
            None => self.match_anywhere(host, resources)?,
        };
        for (slot, request, share) in shares {
            let name = &host.site.devices[slot].name;
            let kind = self.devices[request].kind.clone();
            assignment.devices.entry(kind).or_default().push(name.clone());
            if share < WHOLE_DEVICE {
                assignment.thousandths.insert(name.clone(), share);
            }
        }
        Some(assignment)
    }

    /// Describes the requested devices and the free devices of `host`.
    pub fn explain_failure(&self, host: HostHardware<'_>, resources: &Resources) -> FilterFailure {
        let expected = self.devices.iter().map(|request| {
            let amount = || format_quantity(&request.kind, resources.amount(&request.kind));
            let count = request.count.map_or_else(amount, |count| count.to_string());
            let conditions =
                request.conditions.iter().map(|it| format!(" where {it}")).join(" and");
            format!("{count} {}{conditions}", request.kind)
        });
        let actual = self.devices.iter().map(|request| {
            if let Some(class) = &request.unknown_class {
                return format!("no class {class} in placement.device-classes");
            }
            let slots = host.iter_allocated().zip(&host.site.devices).enumerate();
            let slots = slots.filter(|(index, _)| request.matches_device(host, *index));
            let free = slots.map(|(_, (allocated, slot))| i32::from(slot.size) - allocated);
            let free: Vec<_> = free.sorted_by_key(|free| Reverse(*free)).collect();
            let whole = free.partition_point(|free| *free >= i32::from(WHOLE_DEVICE));
            let fraction = free.get(whole).filter(|free| **free > 0);
            let fraction =
                fraction.map(|free| format!(", and at most {} of another", f64::from(*free) / 1e3));
            let (total, kind) = (free.len(), &request.kind);
            format!("{whole} of {total} such {kind} free{}", fraction.unwrap_or_default())
        });
        FilterFailure { expected: { expected }.join("; "), actual: { actual }.join("; ") }
    }
}
