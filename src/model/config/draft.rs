//! Config on its way in: what files say, and how that differs from what is in force.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Change, Config, Key, Section, to_value};
use crate::{
    Error, Result,
    model::{
        Group, Host, Label, Name, Policy, limits,
        placement::{Aggregate, Filter, Placement, Weigher},
    },
};

/// A native config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// Its hosts.
    pub hosts: Vec<Host>,
    /// Its labels.
    pub labels: Vec<Label>,
    /// Its groups.
    pub groups: Vec<Group>,
    /// Its aggregates.
    pub aggregates: Vec<Aggregate>,
    /// Its filters.
    pub filters: Vec<Filter>,
    /// Its weighers.
    pub weighers: Vec<Weigher>,
    /// Its policy, with defaults for the settings that it leaves out.
    pub policy: Policy,
    /// Its placement, with defaults for the settings that it leaves out.
    pub placement: Placement,
}

/// Entries gathered from files and flags, in order. Of two with one key, the later stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Draft {
    /// The entries. One with no value asks for its removal.
    pub entries: Vec<Change>,
    /// What the readers ignored or assumed, for the operator to see.
    #[serde(default)]
    pub notes: Vec<String>,
}

/// What applying a draft would do.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The entries that differ from those in force.
    pub changes: Vec<Change>,
    /// Entries in force that the draft does not mention, and that stay.
    pub unmentioned: Vec<Key>,
    /// The config afterwards.
    pub config: Config,
}

impl Draft {
    /// Adds a host, or as many as its `count` stands for.
    pub fn host(&mut self, mut host: Host, source: &Name) -> Result<()> {
        let Some(count) = host.count.take() else {
            self.entry(Section::Hosts, host.name.clone(), &host, source);
            return Ok(());
        };
        if count.saturating_add(self.entries.len() as u64) > limits::HOSTS as u64 {
            let (name, limit) = (&host.name, limits::HOSTS);
            return Err(Error::bad_input(format!(
                "hosts[{name}]: a count of {count} takes the config past the limit of {limit} hosts"
            )));
        }
        let stem = host.name.clone();
        for number in 1..=count {
            host.name = smol_str::format_smolstr!("{stem}-{number}");
            self.entry(Section::Hosts, host.name.clone(), &host, source);
        }
        Ok(())
    }

    /// Adds a label.
    pub fn label(&mut self, label: &Label, source: &Name) {
        self.entry(Section::Labels, label.name.clone(), label, source);
    }

    /// Adds a group.
    pub fn group(&mut self, group: &Group, source: &Name) {
        self.entry(Section::Groups, group.name.clone(), group, source);
    }

    /// Adds any entry, such as the single setting `policy.order`.
    pub fn entry(
        &mut self,
        section: Section,
        name: impl Into<Name>,
        value: &impl Serialize,
        source: &Name,
    ) {
        let value = Some(to_value(value)).filter(|value| !value.is_null());
        self.entries.push(Change { section, name: name.into(), value, source: source.clone() });
    }

    /// Adds all of a later draft.
    pub fn extend(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.notes.extend(later.notes);
    }

    /// The entry that `key` would name once this draft is applied to `config`.
    pub fn entry_over(&self, config: &Config, key: &Key) -> Option<Value> {
        let drafted = self.entries.iter().rev().find(|entry| entry.key() == *key);
        drafted.map_or_else(|| config.entry(key), |entry| entry.value.clone())
    }
}

impl Config {
    /// Works out what `draft` changes. With `prune`, entries that it does not mention are removed.
    pub fn plan(&self, draft: &Draft, prune: bool) -> Result<Plan> {
        let mut wanted: BTreeMap<Key, Change> =
            draft.entries.iter().map(|entry| (entry.key(), entry.clone())).collect();
        let mut unmentioned: Vec<Key> =
            self.keys().filter(|key| !wanted.contains_key(key)).collect();
        if prune {
            for Key { section, name } in unmentioned.drain(..) {
                let removal = Change { section, name, value: None, source: Name::default() };
                wanted.insert(removal.key(), removal);
            }
        }
        // Entries are compared once they have been read, so `8Gi` does not differ from its bytes.
        let all: Vec<Change> = wanted.into_values().collect();
        let read = self.revised(&all)?;
        read.check()?;
        let mut changes = Vec::new();
        for mut change in all {
            let key = change.key();
            change.value = change.value.and_then(|_| read.entry(&key));
            if change.value != self.provenance(&key).and_then(|_| self.entry(&key)) {
                check_named_as_keyed(&change)?;
                changes.push(change);
            }
        }
        let config = if changes.is_empty() { self.clone() } else { self.revised(&changes)? };
        Ok(Plan { changes, unmentioned, config })
    }
}

fn check_named_as_keyed(change: &Change) -> Result<()> {
    match &change.value {
        Some(value)
            if !change.section.holds_settings() && value["name"] != change.name.as_str() =>
        {
            Err(Error::bad_input(format!("{} is named {}", change.key(), value["name"])))
        }
        _ => Ok(()),
    }
}
