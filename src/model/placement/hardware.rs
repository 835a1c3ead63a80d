//! The parts of a host that are handed out by name: devices, NUMA cells and their CPUs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attributes, CpuSet, Scalar};
use crate::{
    Error, Result,
    model::{Name, Resources, format_quantity, is_default, parse_quantity},
};

/// One device, in the thousandths that it is shared in.
pub const WHOLE_DEVICE: u16 = 1000;

/// A device of a host, as the config describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Device {
    /// What a grant calls it. Unique on its host.
    #[serde(deserialize_with = "name_or_number")]
    pub name: Name,
    /// Stands for `name-1` to `name-N`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// The resource that it is one of, such as `gpu`. Absent: it is asked for by its attributes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Name>,
    /// The NUMA cell that it is attached to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell: Option<u32>,
    /// Facts that a unit can require of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

fn name_or_number<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
    Written::deserialize(deserializer)?.text().map_err(serde::de::Error::custom)
}

/// A value that people write as text, as a number or as a list of either.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Written(Value);

impl Written {
    pub(super) fn text(&self) -> Result<Name> {
        let values = self.0.as_array().map_or(std::slice::from_ref(&self.0), Vec::as_slice);
        let texts: Option<Vec<_>> = values.iter().map(|v| Some(Scalar::of(v)?.text())).collect();
        let fault = || Error::bad_input(format!("{} is neither text nor a number", self.0));
        Ok(texts.ok_or_else(fault)?.join(",").into())
    }
}

/// A NUMA cell, as the config describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cell {
    /// Unique on its host.
    pub id: u32,
    /// The socket that it belongs to. Absent: it has one to itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<u32>,
    /// Its `memory`.
    pub capacity: Resources,
    /// The CPUs that unpinned units float over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: CpuSet,
    /// The CPUs that units can be pinned to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dedicated: CpuSet,
    /// The sets of CPUs that are threads of one core. A CPU in none is a core by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: Vec<CpuSet>,
    /// How many pages it has of each size. Empty: its memory is all in small pages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pages: Pages,
    /// What is in use outside fairlog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub used: CellUse,
}

/// What is in use of a NUMA cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct CellUse {
    /// The `cpu` that floats over its shared CPUs, and its `memory`.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    /// The dedicated CPUs that are taken.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: CpuSet,
    /// The pages that are taken.
    #[serde(skip_serializing_if = "is_default")]
    pub pages: Pages,
}

/// A count of pages for each size in bytes. Written as `{4Ki: 1000, 2Mi: 512}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<String, u32>", into = "BTreeMap<String, u32>")]
pub struct Pages(pub BTreeMap<i64, u32>);

impl TryFrom<BTreeMap<String, u32>> for Pages {
    type Error = Error;

    fn try_from(counts: BTreeMap<String, u32>) -> Result<Self> {
        let counts = counts.into_iter().map(|(size, count)| Ok((page_bytes(&size)?, count)));
        counts.collect::<Result<_>>().map(Self)
    }
}

impl From<Pages> for BTreeMap<String, u32> {
    fn from(pages: Pages) -> Self {
        pages.0.into_iter().map(|(size, count)| (format_quantity("memory", size), count)).collect()
    }
}

pub(super) fn page_bytes(text: &str) -> Result<i64> {
    let bytes = parse_quantity("memory", text)?;
    if bytes.count_ones() == 1 && (1 << 10..=1 << 40).contains(&bytes) {
        return Ok(bytes);
    }
    Err(Error::bad_input(format!("`{text}` is not a page size, such as 4Ki, 2Mi or 1Gi")))
}
