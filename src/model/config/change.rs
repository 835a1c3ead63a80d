//! One changed entry, as a config revision stores it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Name, is_default, words};

words! {
    /// A top-level key of the config.
    pub enum Section {
        /// Entries are hosts.
        Hosts = "hosts",
        /// Entries are labels.
        Labels = "labels",
        /// Entries are groups.
        Groups = "groups",
        /// Entries are aggregates of hosts.
        Aggregates = "aggregates",
        /// Entries are filters.
        Filters = "filters",
        /// Entries are weighers.
        Weighers = "weighers",
        /// Entries are single settings.
        Policy = "policy",
        /// Entries are single settings.
        Placement = "placement",
    }
}

impl Section {
    /// Whether its entries are single settings, not named things.
    pub fn holds_settings(self) -> bool {
        matches!(self, Self::Policy | Self::Placement)
    }
}

/// Names one entry. Prints as `--set` spells it: `labels[f20]`, `policy.order`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Key {
    /// Where it stands.
    pub section: Section,
    /// Its name there.
    pub name: Name,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.section.holds_settings() {
            true => write!(f, "{}.{}", self.section, self.name),
            false => write!(f, "{}[{}]", self.section, self.name),
        }
    }
}

/// An entry set to a new value, or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Where the entry stands.
    pub section: Section,
    /// Its name there.
    pub name: Name,
    /// The whole entry in native form. Absent: it is removed, or a setting is back at its default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// The file or flag that it came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Name,
}

impl Change {
    /// The entry that it changes.
    pub fn key(&self) -> Key {
        Key { section: self.section, name: self.name.clone() }
    }
}
