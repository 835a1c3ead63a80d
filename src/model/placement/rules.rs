//! The entries of the config's `aggregates`, `filters` and `weighers`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attributes, Fact, LARGEST_FACTOR, Locality, Ratios, Requires, check_attributes, check_number,
    check_overcommit, check_requires,
};
use crate::{
    Error, Result,
    model::{Name, Resources, check_name, is_default, words},
};

/// Settings that some hosts share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Aggregate {
    /// Unique among aggregates.
    pub name: Name,
    /// Each is a host's name, its name up to the first dot, or a prefix that ends in `*`.
    #[serde(default)]
    pub hosts: Vec<Name>,
    /// Added to the attributes of each host. One that is given twice has both values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
    /// For hosts with none of their own. Of several, the smallest stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overcommit: Ratios,
    /// For hosts with none of their own. Of several, the largest stands.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub reserved: Resources,
    /// What a unit must be like to come in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admits: Requires,
}

impl Aggregate {
    /// Refuses an aggregate that is malformed or breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("aggregate", &self.name)?;
        self.hosts.iter().try_for_each(|host| check_name("host", host))?;
        check_attributes(&self.attributes).map_err(|error| error.at("attributes"))?;
        check_overcommit(&self.overcommit).map_err(|error| error.at("overcommit"))?;
        self.reserved.check()?;
        check_requires(&self.admits).map_err(|error| error.at("admits"))
    }
}

words! {
    /// A built-in rule that a filter can lend its name to.
    pub enum BuiltIn {
        /// The unit's devices are free.
        Devices = "devices",
        /// The unit fits the host's NUMA cells.
        Numa = "numa",
    }
}

/// A rule for every unit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Filter {
    /// Unique among filters. Rules of labels and demands may share it.
    pub name: Name,
    /// Switches off this filter, and every rule of a label or a demand that shares its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub off: bool,
    /// What the host must be like.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// For a fact of the unit, the attribute in which a host may list the values that it admits.
    /// If both end in `*`, they stand for each trait that the unit has and that begins so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listed_in: BTreeMap<Name, Name>,
    /// The resource whose room it checks, in place of the built-in `capacity`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Name>,
    /// With `capacity`: the attribute whose smallest value replaces the host's overcommit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overcommit_from: Option<Name>,
    /// The built-in rule that goes by this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_in: Option<BuiltIn>,
}

impl Filter {
    /// Refuses a filter that is malformed or breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("filter", &self.name)?;
        check_requires(&self.requires).map_err(|error| error.at("requires"))?;
        let fault = if self.overcommit_from.is_some() && self.capacity.is_none() {
            "`overcommit-from` needs `capacity`"
        } else if self.listed_in.iter().any(|(a, b)| a.ends_with('*') != b.ends_with('*')) {
            "listed-in: either both names end in `*`, or neither"
        } else if self.off && self.built_in == Some(BuiltIn::Devices) {
            "devices are always checked, or two grants could get the same one"
        } else {
            return Ok(());
        };
        Err(Error::bad_input(fault))
    }
}

/// A kind of device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DeviceClass {
    /// What such a device is like.
    pub requires: Requires,
    /// How near it must be to the NUMA cells of its unit.
    #[serde(skip_serializing_if = "is_default")]
    pub locality: Locality,
}

words! {
    /// How a weigher's raw values are normalised among the hosts that could take a unit.
    #[derive(Default)]
    pub enum Scale {
        /// They are left as they are.
        #[default]
        None = "none",
        /// They are divided by the largest. Those below zero count as zero.
        Largest = "largest",
        /// The smallest becomes 0 and the largest 1.
        Range = "range",
    }
}

/// One part of a host's score. The highest score wins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Weigher {
    /// Unique among weighers. It replaces a built-in one of the same name.
    pub name: Name,
    /// The raw value is the sum of these facts, each times its number.
    pub by: Ratios,
    /// Added to that sum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: f64,
    /// The least raw value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<f64>,
    /// The raw value of a host that lacks one of the facts. Absent: that fact counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<f64>,
    /// How raw values are normalised.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scale: Scale,
    /// What the normalised value is multiplied by.
    #[serde(default = "one")]
    pub multiplier: f64,
    /// The attribute whose smallest value replaces the multiplier, on hosts that have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiplier_from: Option<Name>,
    /// Whether the result is taken off the score.
    #[serde(default, skip_serializing_if = "is_default")]
    pub penalty: bool,
}

fn one() -> f64 {
    1.0
}

impl Weigher {
    /// Weighs one fact as it stands.
    pub fn of(name: &str, fact: &str, multiplier: f64) -> Self {
        Self {
            name: name.into(),
            by: [(fact.into(), 1.0)].into(),
            base: 0.0,
            floor: None,
            missing: None,
            scale: Scale::None,
            multiplier,
            multiplier_from: None,
            penalty: false,
        }
    }

    /// Refuses a weigher that is malformed or breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("weigher", &self.name)?;
        for name in self.by.keys() {
            if let Fact::Unit(_) | Fact::Name | Fact::Aggregate = name.parse()? {
                return Err(Error::bad_input(format!("by: {name} does not measure a host")));
            }
        }
        let named = [
            ("multiplier", Some(self.multiplier)),
            ("base", Some(self.base)),
            ("floor", self.floor),
            ("missing", self.missing),
        ];
        let named = named.into_iter().filter_map(|(key, number)| Some((key, number?)));
        let mut numbers = self.by.iter().map(|(key, ratio)| (key.as_str(), *ratio)).chain(named);
        numbers.try_for_each(|(key, n)| check_number(key, n, -LARGEST_FACTOR..=LARGEST_FACTOR))
    }
}
