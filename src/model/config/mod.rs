//! The config in force: a set of named entries, changed one revision at a time.

mod brief;
mod change;
mod draft;
mod size;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

pub use self::{
    brief::brief,
    change::{Change, Key, Section},
    draft::{Document, Draft, Plan},
};
use super::{
    Group, Host, Label, Name, Policy,
    placement::{Aggregate, Filter, Placement, Weigher},
};
use crate::{Error, Result};

/// Every entry in force. Clones share their entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// How many revisions have been applied.
    pub revision: u32,
    /// By name.
    pub hosts: BTreeMap<Name, Arc<Host>>,
    /// By name.
    pub labels: BTreeMap<Name, Arc<Label>>,
    /// By name.
    pub groups: BTreeMap<Name, Arc<Group>>,
    /// By name.
    pub aggregates: BTreeMap<Name, Arc<Aggregate>>,
    /// By name.
    pub filters: BTreeMap<Name, Arc<Filter>>,
    /// By name.
    pub weighers: BTreeMap<Name, Arc<Weigher>>,
    /// With defaults for what was never set.
    pub policy: Policy,
    /// With defaults for what was never set.
    pub placement: Placement,
    /// Where each entry that was set came from.
    provenance: BTreeMap<Section, BTreeMap<Name, Provenance>>,
}

/// The revision that last set an entry, and the file or flag that it came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance(pub u32, pub Name);

impl Config {
    /// This config after one more revision.
    pub fn revised(&self, changes: &[Change]) -> Result<Self> {
        let mut next = self.clone();
        next.revision += 1;
        for change in changes {
            next.change(change).map_err(|error| error.at(change.key()))?;
        }
        Ok(next)
    }

    /// Refuses a config that breaks a limit. Folding never calls this.
    pub fn check(&self) -> Result<()> {
        check_each(Section::Hosts, &self.hosts, Host::check)?;
        check_each(Section::Labels, &self.labels, Label::check)?;
        check_each(Section::Groups, &self.groups, Group::check)?;
        check_each(Section::Aggregates, &self.aggregates, Aggregate::check)?;
        check_each(Section::Filters, &self.filters, Filter::check)?;
        check_each(Section::Weighers, &self.weighers, Weigher::check)?;
        self.placement.check()?;
        self.policy.check()?;
        self.check_size()
    }

    /// An entry in the form that the log stores. A setting never set has its default.
    pub fn entry(&self, key: &Key) -> Option<Value> {
        match key.section {
            Section::Hosts => self.hosts.get(&key.name).map(to_value),
            Section::Labels => self.labels.get(&key.name).map(to_value),
            Section::Groups => self.groups.get(&key.name).map(to_value),
            Section::Aggregates => self.aggregates.get(&key.name).map(to_value),
            Section::Filters => self.filters.get(&key.name).map(to_value),
            Section::Weighers => self.weighers.get(&key.name).map(to_value),
            Section::Policy => to_value(&self.policy).get(key.name.as_str()).cloned(),
            Section::Placement => to_value(&self.placement).get(key.name.as_str()).cloned(),
        }
    }

    /// The key of every entry that has been set.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.provenance.iter().flat_map(|(&section, names)| {
            names.keys().map(move |name| Key { section, name: name.clone() })
        })
    }

    /// Where an entry came from, if it has been set.
    pub fn provenance(&self, key: &Key) -> Option<&Provenance> {
        self.provenance.get(&key.section)?.get(&key.name)
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        match change.section {
            Section::Hosts => change_entry(&mut self.hosts, change),
            Section::Labels => change_entry(&mut self.labels, change),
            Section::Groups => change_entry(&mut self.groups, change),
            Section::Aggregates => change_entry(&mut self.aggregates, change),
            Section::Filters => change_entry(&mut self.filters, change),
            Section::Weighers => change_entry(&mut self.weighers, change),
            Section::Policy => change_setting(&mut self.policy, change),
            Section::Placement => change_setting(&mut self.placement, change),
        }?;
        let names = self.provenance.entry(change.section).or_default();
        match change.value {
            Some(_) => {
                names.insert(change.name.clone(), Provenance(self.revision, change.source.clone()))
            }
            None => names.remove(&change.name),
        };
        Ok(())
    }
}

fn check_each<T>(
    section: Section,
    entries: &BTreeMap<Name, Arc<T>>,
    check: fn(&T) -> Result<()>,
) -> Result<()> {
    entries.iter().try_for_each(|(name, entry)| {
        check(entry).map_err(|error| error.at(Key { section, name: name.clone() }))
    })
}

fn change_entry<T: DeserializeOwned>(
    entries: &mut BTreeMap<Name, Arc<T>>,
    change: &Change,
) -> Result<()> {
    match &change.value {
        Some(value) => entries.insert(change.name.clone(), Arc::new(from_value(value)?)),
        None => entries.remove(&change.name),
    };
    Ok(())
}

fn change_setting<T: Serialize + DeserializeOwned>(section: &mut T, change: &Change) -> Result<()> {
    let mut settings: Map<String, Value> = from_value(&to_value(section))?;
    match &change.value {
        Some(value) => settings.insert(change.name.to_string(), value.clone()),
        None => settings.remove(change.name.as_str()),
    };
    *section = from_value(&settings.into())?;
    Ok(())
}

fn to_value<T: Serialize>(entry: &T) -> Value {
    serde_json::to_value(entry).expect("config entries have text keys")
}

fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(Error::bad_input)
}
