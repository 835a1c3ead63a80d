//! Hosts: anything with capacity that grants land on.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Name, Resources, check_name, format_quantity, is_default,
    placement::{
        Attributes, Cell, CpuSet, Device, Numa, Ratios, Requires, check_attributes,
        check_overcommit, check_requires, is_gpu, is_kubernetes_gpu,
    },
    scale_of, words,
};
use crate::{Error, Result};

/// A host as the config describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Host {
    /// Unique among hosts.
    pub name: Name,
    /// In a file, stands for `name-1` to `name-N`. A stored host is always a single one.
    #[serde(default, skip_serializing)]
    pub count: Option<u64>,
    /// What it has. It has none of a resource that is not named.
    #[serde(default)]
    pub capacity: Resources,
    /// The only labels that it serves. Absent: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<Vec<Name>>,
    /// Facts that labels and demands can require.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
    /// Whether a driver launches and deletes its grants. The commands are never in the log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub driver: bool,
    /// How many times over it hands out a resource. No one unit gets more than it really has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overcommit: Ratios,
    /// What it keeps for itself.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub reserved: Resources,
    /// What is in use outside fairlog, its own use included. The reserve covers the first of it.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub used: Resources,
    /// What a unit must be like to come in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admits: Requires,
    /// Its named devices. GPUs that are only in `capacity` are numbered from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    /// Its NUMA cells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cells: Vec<Cell>,
    /// What runs on it outside fairlog, by name. Their resources belong in `used`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub guests: BTreeMap<Name, Guest>,
    /// What it reports of its work outside fairlog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub activity: Activity,
}

/// Something that runs on a host outside fairlog, as a neighbour of its grants.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Guest {
    /// What affinity knows it by, besides its name.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<Name>,
    /// Facts about it, such as its image.
    #[serde(skip_serializing_if = "is_default")]
    pub traits: Attributes,
}

/// Counts that a host reports. Each stands until the config changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Activity {
    /// Its guests, if it has more than it names.
    #[serde(skip_serializing_if = "is_default")]
    pub guests: u32,
    /// The launches under way.
    #[serde(skip_serializing_if = "is_default")]
    pub launches: u32,
    /// The launches that have failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
}

impl Host {
    /// The most devices that one host may name, and the most GPUs of one kind that are numbered.
    pub const DEVICES: usize = 1024;

    /// The most of all those together.
    const ALL_DEVICES: usize = 16 * Self::DEVICES;

    /// The most CPUs in one core.
    const THREADS: usize = 64;

    /// Whether its list of labels lets `label` in.
    pub fn serves(&self, label: &str) -> bool {
        self.labels.as_ref().is_none_or(|labels| labels.iter().any(|name| name == label))
    }

    /// Refuses a host that breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("host", &self.name)?;
        self.labels.iter().flatten().try_for_each(|label| check_name("label", label))?;
        [&self.capacity, &self.reserved, &self.used].into_iter().try_for_each(Resources::check)?;
        check_attributes(&self.attributes).map_err(|error| error.at("attributes"))?;
        check_overcommit(&self.overcommit).map_err(|error| error.at("overcommit"))?;
        check_requires(&self.admits).map_err(|error| error.at("admits"))?;
        for (name, guest) in &self.guests {
            guest.tags.iter().chain([name]).try_for_each(|tag| check_name("guest", tag))?;
            check_attributes(&guest.traits).map_err(|error| error.at(name))?;
        }
        self.check_cells().map_err(|error| error.at("cells"))?;
        self.check_devices().map_err(|error| error.at("devices"))
    }

    fn check_cells(&self) -> Result<()> {
        let cores = || self.cells.iter().flat_map(|cell| &cell.cores);
        let in_two_cores = |cell: &Cell| CpuSet::in_two(cell.cores.iter());
        let fault = if self.cells.len() > Numa::CELLS {
            format!("there are {}; the limit is {}", self.cells.len(), Numa::CELLS)
        } else if let Some(id) = self.cells.iter().map(|cell| cell.id).duplicates().next() {
            format!("two have the id {id}")
        } else if let Some(cpu) = CpuSet::in_two(self.cells.iter().map(|cell| &cell.dedicated)) {
            format!("two have the dedicated CPU {cpu}")
        } else if let Some(core) = cores().find(|core| core.count() > Self::THREADS) {
            format!("a core has {} CPUs; the limit is {}", core.count(), Self::THREADS)
        } else if let Some(cpu) = self.cells.iter().find_map(in_two_cores) {
            format!("two cores have CPU {cpu}")
        } else {
            return self.cells.iter().try_for_each(|cell| cell.capacity.check());
        };
        Err(Error::bad_input(fault))
    }

    fn check_devices(&self) -> Result<()> {
        let counts =
            [(self.named_count(), Self::DEVICES), (self.device_count(), Self::ALL_DEVICES)];
        if let Some((count, limit)) = counts.iter().find(|(count, limit)| *count > *limit as u64) {
            return Err(Error::bad_input(format!("there are {count}; the limit is {limit}")));
        }
        let mut names = BTreeSet::new();
        for device in &self.devices {
            device
                .resource
                .iter()
                .chain([&device.name])
                .try_for_each(|n| check_name("device", n))?;
            check_attributes(&device.attributes).map_err(|error| error.at(&device.name))?;
            if let Some(name) = Self::device_names(device).find(|name| !names.insert(name.clone()))
            {
                return Err(Error::bad_input(format!("two are called {name}")));
            }
        }
        for (resource, named) in self.device_capacity().iter() {
            if let Some(stated) = self.capacity.get(resource).filter(|stated| *stated != named) {
                let [named, stated] = [named, stated].map(|n| format_quantity(resource, n));
                let message = format!("{named} are {resource}, but the capacity says {stated}");
                return Err(Error::bad_input(message).hint("leave it out of the capacity"));
            }
        }
        Ok(())
    }

    fn named_count(&self) -> u64 {
        self.devices.iter().map(|device| u64::from(device.count.unwrap_or(1))).sum()
    }

    /// Its devices, named or not.
    pub(super) fn device_count(&self) -> u64 {
        let unnamed = self.unnamed_gpus().map(|(resource, amount)| {
            amount.unsigned_abs().div_ceil(scale_of(resource).unsigned_abs())
        });
        self.named_count() + unnamed.sum::<u64>()
    }

    /// The GPUs that only its capacity tells of, and that are numbered as devices.
    pub(super) fn unnamed_gpus(&self) -> impl Iterator<Item = (&Name, i64)> {
        let is_named = |name: &str| {
            self.devices
                .iter()
                .any(|it| it.resource.as_deref() == Some(name) && it.count != Some(0))
        };
        // Beside a plain `gpu`, the typed ones count those same devices again.
        let is_typed = self.capacity.amount("gpu") == 0 && !is_named("gpu");
        // So does a Kubernetes resource beside either.
        let resources =
            self.capacity.iter().filter(|(_, amount)| *amount > 0).map(|(name, _)| name);
        let has_native_gpus = resources
            .chain(self.devices.iter().filter_map(|device| device.resource.as_ref()))
            .any(|name| is_gpu(name) && !is_kubernetes_gpu(name));
        self.capacity.iter().filter(move |(name, amount)| {
            // More than any one machine has is a pool, whose devices nobody could tell apart.
            (*name == "gpu" || is_typed && is_gpu(name))
                && !(has_native_gpus && is_kubernetes_gpu(name))
                && !is_named(name)
                && *amount <= Self::DEVICES as i64 * scale_of(name)
        })
    }

    /// The name of each device that one entry stands for.
    pub(super) fn device_names(device: &Device) -> impl Iterator<Item = Name> {
        (1..=device.count.unwrap_or(1)).map(|number| match device.count {
            Some(_) => smol_str::format_smolstr!("{}-{number}", device.name),
            None => device.name.clone(),
        })
    }

    /// What its named devices add up to.
    pub(super) fn device_capacity(&self) -> Resources {
        let mut amounts = BTreeMap::new();
        for device in &self.devices {
            if let Some(resource) = &device.resource {
                let amount = i64::from(device.count.unwrap_or(1)) * scale_of(resource);
                *amounts.entry(resource.clone()).or_default() += amount;
            }
        }
        amounts.into_iter().collect()
    }

    /// Whether placement can tell it from `other` only by its name.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let Self {
            name: _,
            count: _,
            driver: _,
            capacity,
            labels,
            attributes,
            overcommit,
            reserved,
            used,
            admits,
            devices,
            cells,
            guests,
            activity,
        } = other;
        (&self.capacity, &self.labels, &self.attributes) == (capacity, labels, attributes)
            && (&self.overcommit, &self.reserved, &self.used) == (overcommit, reserved, used)
            && (&self.admits, &self.devices, &self.cells) == (admits, devices, cells)
            && (&self.guests, &self.activity) == (guests, activity)
    }
}

words! {
    /// Whether a host takes new grants. Those in use on it stay until they are released.
    #[derive(Default)]
    pub enum HostState {
        /// It takes new grants.
        #[default]
        Up = "up",
        /// An operator is emptying it.
        Drained = "drained",
        /// It cannot be reached.
        Down = "down",
    }
}
