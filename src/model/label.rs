//! Labels: the kinds of thing that can be asked for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Name, Resources, Span, check_name, is_default, limits,
    placement::{Affinity, Attributes, DeviceAsk, Needs, Numa, Requires},
};
use crate::{Error, Result};

/// A label as the config describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Label {
    /// Unique among labels.
    pub name: Name,
    /// What one unit takes, unless a demand overrides it.
    #[serde(default)]
    pub resources: Resources,
    /// What a host must be like to serve it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Further requirements, each under the name that explanations call it by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: BTreeMap<Name, Requires>,
    /// What a host had better be like.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefers: Requires,
    /// Facts about its units that hosts can admit them by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: Attributes,
    /// What affinity knows its units by, besides its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<Name>,
    /// Whom its units must be, or would like to be, with or away from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Vec<Affinity>,
    /// The devices that one unit takes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<DeviceAsk>,
    /// How one unit lies on NUMA cells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub numa: Numa,
    /// Its share of turns under `fair`. Absent: `min-ready`, and at least 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// How many warm, unclaimed grants to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready: u32,
    /// How long a warm grant may stay unclaimed before it is replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ready_age: Option<Span>,
}

impl Label {
    /// The weight in force.
    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(f64::from(self.min_ready.max(1)))
    }

    /// What each of its units needs of a host.
    pub fn needs(&self) -> Needs {
        Needs {
            requires: self.requires.clone(),
            rules: self.rules.clone(),
            prefers: self.prefers.clone(),
            traits: self.traits.clone(),
            tags: self.tags.clone(),
            affinity: self.affinity.clone(),
            devices: self.devices.clone(),
            numa: self.numa.clone(),
            ..Needs::default()
        }
    }

    /// Refuses a label that breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("label", &self.name)?;
        self.resources.check()?;
        self.needs().check()?;
        let fault = if self.min_ready > limits::MIN_READY {
            format!("min-ready is {}; the limit is {}", self.min_ready, limits::MIN_READY)
        } else if !limits::WEIGHT.contains(&self.weight()) {
            let (least, most) = limits::WEIGHT.into_inner();
            format!("weight is {}; it must be from {least} to {most}", self.weight())
        } else if self.max_ready_age.is_some_and(|age| age < Span::from_secs(1)) {
            "max-ready-age is under a second; leave it out to keep warm grants for ever".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::bad_input(fault))
    }
}
