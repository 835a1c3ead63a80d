//! Limits on a config as a whole. A short file can stand for a great deal, since some of its parts
//! multiply others.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Config, to_value};
use crate::{
    Error, Result,
    model::{Name, limits},
};

impl Config {
    /// Each count is taken only once those that bound its cost have passed.
    pub(super) fn check_size(&self) -> Result<()> {
        let (hosts, labels) = (self.hosts.len(), self.labels.len());
        within(hosts, "hosts", limits::HOSTS)?;
        within(self.filters.len(), "filters", limits::FILTERS)?;
        within(self.weighers.len(), "weighers", limits::WEIGHERS)?;
        let stock = self.labels.values().map(|label| label.min_ready as usize).sum();
        within(stock, "warm grants under min-ready", limits::STOCK)?;
        product_within((hosts, "hosts"), (labels, "labels"), limits::HOSTS_TIMES_LABELS)?;
        self.check_memberships()?;
        self.check_kinds()
    }

    fn check_memberships(&self) -> Result<()> {
        let mut members = self.aggregates.values().flat_map(|aggregate| {
            let hosts = aggregate.hosts.iter().flat_map(|pattern| self.hosts_matching(pattern));
            hosts.map(|_| &aggregate.name)
        });
        let Some(name) = members.nth(limits::MEMBERSHIPS) else { return Ok(()) };
        Err(Error::bad_input(format!(
            "aggregates[{name}]: it takes the hosts in aggregates past the limit of {}",
            limits::MEMBERSHIPS
        )))
    }

    fn check_kinds(&self) -> Result<()> {
        let placement = &self.placement;
        let defaults = bytes(&(&placement.attributes, &placement.overcommit, &placement.reserved));
        let aggregates = self.aggregates.iter().map(|(name, it)| {
            (name, bytes(&(&it.attributes, &it.overcommit, &it.reserved, &it.admits)))
        });
        let aggregates: FxHashMap<&Name, usize> = aggregates.collect();
        let (mut devices, mut inherited, mut resources) = (0, 0, Vec::new());
        self.sort_hosts(|host, own| {
            devices += host.device_count() as usize;
            inherited += defaults + own.iter().map(|it| aggregates[&it.name]).sum::<usize>();
            resources.extend(host.capacity.iter().map(|(name, _)| name.clone()));
            resources.extend(host.devices.iter().filter_map(|device| device.resource.clone()));
        });
        within(devices, "devices on hosts that differ", limits::DEVICES)?;
        let what = "bytes of settings that hosts take from aggregates and placement";
        within(inherited, what, limits::INHERITED_BYTES)?;
        let resources = resources.iter().unique().count();
        let entries = self.hosts.len() + self.labels.len() + self.groups.len();
        let entries = (entries, "hosts, labels and groups");
        product_within(entries, (resources, "resources"), limits::AMOUNTS)
    }
}

fn within(count: usize, what: &str, limit: usize) -> Result<()> {
    match count <= limit {
        true => Ok(()),
        false => {
            Err(Error::bad_input(format!("the config has {count} {what}; the limit is {limit}")))
        }
    }
}

fn product_within(one: (usize, &str), other: (usize, &str), limit: usize) -> Result<()> {
    let what = format!("({} {} times {} {})", one.0, one.1, other.0, other.1);
    within(one.0 * other.0, &format!("pairs {what}"), limit)
}

fn bytes(value: &impl Serialize) -> usize {
    to_value(value).to_string().len()
}
