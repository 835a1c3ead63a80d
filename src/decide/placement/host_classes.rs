//! The static properties of every host, grouped into classes of equivalent hosts.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{HostId, LabelId};
use crate::{
    decide::{
        capacity::HostInventory,
        resources::{self, ResourceAxes, Size},
    },
    event::Mode,
    model::{
        Config, Host, Name,
        placement::{Condition, Fact, Site, overcommitted},
    },
};

#[derive(Debug)]
pub(super) struct HostPool {
    pub config: Arc<Config>,
    pub axes: ResourceAxes,
    pub hosts: Vec<Arc<Host>>,
    pub classes: Vec<HostClassInfo>,
    pub class_ids: Vec<u32>,
    pub inventory: Arc<HostInventory>,
    pub label_ids: FxHashMap<Name, LabelId>,
    /// Includes the hosts that are not up.
    pub total_allocatable: Vec<i128>,
    /// By axis: the distinct physical capacities of the hosts that overcommit it, ascending.
    physical_limits: Vec<Vec<i64>>,
    /// By axis: whether some host provides the resource as devices.
    pub is_device_axis: Vec<bool>,
    /// Whether any rule of the config reads a demand's group or user.
    pub reads_submitter: bool,
}

/// Hosts that differ only in name.
#[derive(Debug)]
pub(super) struct HostClassInfo {
    pub site: Arc<Site>,
    /// In ascending order.
    pub hosts: Vec<HostId>,
    pub allocatable: Size,
    /// By axis: the physical capacity if it is overcommitted, otherwise `i64::MAX`.
    pub physical_limit: Size,
    /// The `admits` condition of each aggregate, with its name, and of the host.
    pub admits: Vec<(Option<Name>, Condition)>,
    /// The axes that these hosts provide as devices.
    pub device_axes: SmallVec<usize, 1>,
    /// By device: the axis of its resource, if it has one.
    pub slot_axes: Vec<Option<usize>>,
    usage_terms: SmallVec<UsageTerm, 3>,
    total_weight: f64,
}

/// One resource's term in the weighted usage of a host.
#[derive(Debug)]
struct UsageTerm {
    axis: usize,
    weight: f64,
    total: f64,
    used_when_full: i64,
}

impl HostPool {
    pub fn new(config: &Arc<Config>, mode: Mode) -> Self {
        let sites = config.sites();
        let mut class_sites: Vec<&Arc<Site>> = Vec::new();
        for site in &sites {
            if site.id == class_sites.len() {
                class_sites.push(site);
            }
        }
        let inventory = Arc::new(HostInventory::new(config, &sites, mode));
        let axes = inventory.axes.clone();
        let mut classes: Vec<_> =
            class_sites.iter().map(|site| HostClassInfo::new(config, &axes, site)).collect();
        for (host, site) in sites.iter().enumerate() {
            classes[site.id].hosts.push(host);
        }
        let limits = (0..axes.names().len()).map(|axis| {
            let limits = classes.iter().map(|class| class.physical_limit[axis]);
            limits.filter(|limit| *limit < i64::MAX).sorted_unstable().dedup().collect()
        });
        let is_device_axis =
            |name: &Name| classes.iter().any(|class| class.site.has_devices_of(name));
        Self {
            label_ids: config.labels.keys().cloned().zip(0..).collect(),
            total_allocatable: inventory.total_allocatable.clone(),
            hosts: config.hosts.values().cloned().collect(),
            class_ids: sites.iter().map(|site| site.id as u32).collect(),
            physical_limits: limits.collect(),
            is_device_axis: axes.names().iter().map(is_device_axis).collect(),
            reads_submitter: config_reads_submitter(config, &classes),
            config: Arc::clone(config),
            inventory,
            axes,
            classes,
        }
    }

    pub fn find_host_id(&self, name: &str) -> Option<HostId> {
        self.inventory.find_host_id(name)
    }

    pub fn get_class(&self, host: HostId) -> &HostClassInfo {
        &self.classes[self.class_ids[host] as usize]
    }

    pub fn find_axis(&self, resource: &str) -> Option<usize> {
        self.axes.names().iter().position(|name| name == resource)
    }

    /// Equal for sizes that request the same device axes and exceed the same physical limits.
    pub fn compute_size_class(&self, size: &[i64]) -> SmallVec<u32, 4> {
        let axes = size.iter().zip(&self.physical_limits).zip(&self.is_device_axis);
        let size_class = axes.map(|((amount, limits), is_device_axis)| {
            let exceeded = limits.partition_point(|limit| limit < amount) as u32;
            exceeded * 2 + u32::from(*is_device_axis && *amount > 0)
        });
        size_class.collect()
    }
}

impl HostClassInfo {
    fn new(config: &Config, axes: &ResourceAxes, site: &Arc<Site>) -> Self {
        let (allocatable, physical) = (axes.to_size(&site.room), axes.to_size(&site.capacity));
        let placement = &config.placement;
        let terms = axes.names().iter().enumerate().filter_map(|(axis, name)| {
            let weight = if placement.weights.is_empty() {
                f64::from(!(placement.pack_devices && site.has_devices_of(name)))
            } else {
                *placement.weights.get(name)?
            };
            let total = overcommitted(site.usable(name), site.ratio(name, None)) as f64;
            let used_when_full = allocatable[axis] + site.outside(name);
            let term = UsageTerm { axis, weight, total, used_when_full };
            (weight > 0.0 && total > 0.0).then_some(term)
        });
        let usage_terms: SmallVec<UsageTerm, 3> = terms.collect();
        let admits = site.aggregates.iter().map(|it| (Some(it.name.clone()), &it.admits));
        let admits = admits.chain([(None, &site.host.admits)]).filter(|(_, rule)| !rule.is_empty());
        let limits = physical.iter().zip(&allocatable).map(|(physical, allocatable)| {
            if physical < allocatable { *physical } else { i64::MAX }
        });
        let slot_axes = site
            .devices
            .iter()
            .map(|slot| axes.names().iter().position(|name| Some(name) == slot.resource.as_ref()));
        Self {
            slot_axes: slot_axes.collect(),
            site: Arc::clone(site),
            hosts: Vec::new(),
            physical_limit: limits.collect(),
            admits: admits.map(|(name, admits)| (name, Condition::of(admits))).collect(),
            device_axes: axes.names().iter().positions(|name| site.has_devices_of(name)).collect(),
            total_weight: usage_terms.iter().map(|term| term.weight).sum(),
            usage_terms,
            allocatable,
        }
    }

    pub fn fits_when_empty(&self, size: &[i64]) -> bool {
        size.len() == self.allocatable.len()
            && resources::fits(size, &self.allocatable)
            && resources::fits(size, &self.physical_limit)
    }

    pub fn has_free_devices(&self, free: &[i64]) -> bool {
        self.device_axes.iter().any(|axis| free[*axis] > 0)
    }

    /// Returns the weighted fraction in use of a host whose free capacity is `free`.
    pub fn compute_usage(&self, free: &[i64]) -> f64 {
        if self.usage_terms.is_empty() {
            return 0.0;
        }
        let terms = self.usage_terms.iter().map(|term| {
            term.weight * (term.used_when_full.saturating_sub(free[term.axis]) as f64 / term.total)
        });
        terms.sum::<f64>() / self.total_weight
    }
}

fn is_submitter_attribute(name: &str) -> bool {
    matches!(name, "group" | "user")
}

pub(super) fn condition_reads_submitter(condition: &Condition) -> bool {
    let facts = condition.facts();
    facts.iter().any(|fact| matches!(fact, Fact::Unit(name) if is_submitter_attribute(name)))
}

fn config_reads_submitter(config: &Config, classes: &[HostClassInfo]) -> bool {
    let filters = || config.filters.values().filter(|filter| !filter.off);
    let labels = config.labels.values();
    let labels =
        labels.flat_map(|label| label.rules.values().chain([&label.requires, &label.prefers]));
    let mut conditions = filters().map(|filter| &filter.requires).chain(labels);
    classes.iter().any(|class| !class.admits.is_empty())
        || filters()
            .flat_map(|filter| filter.listed_in.keys())
            .any(|name| is_submitter_attribute(name) || name.ends_with('*') && !name.contains('.'))
        || conditions.any(|it| !it.is_empty() && condition_reads_submitter(&Condition::of(it)))
}
