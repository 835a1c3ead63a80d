//! What hosts are like, what demands need of them, and what a choice among them records.
//!
//! These few rules are all that the engine knows. Nova's filters and weighers and YuniKorn's node
//! order are lowered onto them by `import`.

mod condition;
mod cpus;
mod fact;
mod failures;
mod gpu;
mod hardware;
mod needs;
mod record;
mod rules;
mod site;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::gpu::is_kubernetes_gpu;
pub use self::{
    condition::{Condition, Facts, Operator},
    cpus::CpuSet,
    fact::{Amount, Fact, Reading, Scalar, attribute, is_version},
    failures::Failures,
    gpu::{is_gpu, is_gpu_id, parse_gpu_index},
    hardware::{Cell, CellUse, Device, Pages, WHOLE_DEVICE},
    needs::{Affinity, DeviceAsk, Locality, Needs, Numa, PageSize, Tags, Threads},
    record::{Assignment, CellShare, Choice},
    rules::{Aggregate, BuiltIn, DeviceClass, Filter, Scale, Weigher},
    site::{Site, Slot, overcommitted, short_name},
};
use super::{Name, Resources, Span, check_name, check_text, words};
use crate::{Error, Result};

/// Facts about a host, device or unit: text, numbers, booleans, lists and maps of them.
pub type Attributes = BTreeMap<Name, Value>;

/// A [`Condition`] as it is written.
pub type Requires = BTreeMap<Name, Value>;

/// A plain number for each name.
pub type Ratios = BTreeMap<Name, f64>;

words! {
    /// Which of the hosts that a unit fits it goes to.
    #[derive(Default)]
    pub enum Prefer {
        /// The one with the smallest fraction in use.
        #[default]
        Spread = "spread",
        /// The one with the largest fraction in use.
        Pack = "pack",
        /// The `weighers` of the config decide alone, with none of the built-in ones.
        Custom = "custom",
    }
}

/// The `placement` section of the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Placement {
    /// Emptier hosts or fuller ones.
    pub prefer: Prefer,
    /// What each resource counts for in the fraction in use. Empty: all but devices count alike.
    pub weights: Ratios,
    /// Whether a unit that takes devices goes where it leaves the fewest unusable.
    pub pack_devices: bool,
    /// Whether `spread` packs the hosts of a label for `policy.half-life` after it reserved hosts.
    pub defragment: bool,
    /// Whether a unit keeps off the hosts of labels that have few others.
    pub spare_scarce_hosts: bool,
    /// How long a failed launch counts against its host.
    pub failure_memory: Span,
    /// The winner is drawn from this many of the best hosts.
    pub subset: u32,
    /// Whether all the hosts that tie for first place are in that draw.
    pub shuffle: bool,
    /// The overcommit of hosts that have none of their own or of an aggregate.
    pub overcommit: Ratios,
    /// The reserve of such hosts.
    pub reserved: Resources,
    /// The attributes of such hosts.
    pub attributes: Attributes,
    /// Kinds of device that labels and demands can ask for by name.
    pub device_classes: BTreeMap<Name, DeviceClass>,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            prefer: Prefer::Spread,
            weights: Ratios::new(),
            pack_devices: true,
            defragment: true,
            spare_scarce_hosts: true,
            failure_memory: Span::from_secs(600),
            subset: 1,
            shuffle: false,
            overcommit: Ratios::new(),
            reserved: Resources::default(),
            attributes: Attributes::new(),
            device_classes: BTreeMap::new(),
        }
    }
}

impl Placement {
    /// Refuses settings that no round could follow.
    pub fn check(&self) -> Result<()> {
        let at = |key: &'static str| move |error: Error| error.at(format_args!("placement.{key}"));
        if self.subset == 0 {
            return Err(at("subset")(Error::bad_input("it must be at least 1")));
        }
        check_ratios(&self.weights, 0.0..=LARGEST_FACTOR).map_err(at("weights"))?;
        check_overcommit(&self.overcommit).map_err(at("overcommit"))?;
        self.reserved.check().map_err(at("reserved"))?;
        check_attributes(&self.attributes).map_err(at("attributes"))?;
        let mut classes = self.device_classes.values();
        classes.try_for_each(|class| check_requires(&class.requires)).map_err(at("device-classes"))
    }
}

/// Keeps every product of a quantity and a few factors finite.
const LARGEST_FACTOR: f64 = 1e15;

/// Far below the depth at which an event could be written but not read again.
const DEPTH: usize = 32;

fn check_number(what: &str, number: f64, range: std::ops::RangeInclusive<f64>) -> Result<()> {
    if range.contains(&number) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::bad_input(format!("{what} is {number}; it must be from {least} to {most:e}")))
}

fn check_ratios(ratios: &Ratios, range: std::ops::RangeInclusive<f64>) -> Result<()> {
    ratios.iter().try_for_each(|(name, ratio)| {
        check_name("resource", name)?;
        check_number(name, *ratio, range.clone())
    })
}

pub(super) fn check_overcommit(ratios: &Ratios) -> Result<()> {
    check_ratios(ratios, 0.001..=1e6)
}

pub(super) fn check_requires(requires: &Requires) -> Result<()> {
    requires.values().try_for_each(|value| check_value(value, DEPTH))?;
    Condition::parse(requires).map(drop)
}

pub(super) fn check_attributes(attributes: &Attributes) -> Result<()> {
    attributes.iter().try_for_each(|(name, value)| {
        check_name("attribute", name)?;
        if condition::KEYWORDS.contains(&name.as_str())
            || !matches!(name.parse(), Ok(Fact::Attribute(_)))
        {
            return Err(Error::bad_input(format!("an attribute cannot be called `{name}`"))
                .hint("conditions keep any, all, not, host.* and unit.* for themselves"));
        }
        check_value(value, DEPTH).map_err(|error| error.at(name))
    })
}

fn check_value(value: &Value, depth: usize) -> Result<()> {
    let depth = depth
        .checked_sub(1)
        .ok_or_else(|| Error::bad_input(format!("it is nested more than {DEPTH} deep")))?;
    match value {
        Value::String(text) => check_text("value", text),
        Value::Array(values) => values.iter().try_for_each(|value| check_value(value, depth)),
        Value::Object(values) => values.values().try_for_each(|value| check_value(value, depth)),
        _ => Ok(()),
    }
}
