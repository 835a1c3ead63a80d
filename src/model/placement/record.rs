//! What a grant records of its placement.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vecmap::VecMap;

use super::{CpuSet, WHOLE_DEVICE, is_gpu};
use crate::model::{Name, Resources, format_quantity, is_default};

/// The particular parts of its host that a grant was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Assignment {
    /// Its devices, by the resource or class that they serve.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: BTreeMap<Name, Vec<Name>>,
    /// Its share of each device that it does not have whole.
    #[serde(skip_serializing_if = "is_default")]
    pub thousandths: BTreeMap<Name, u16>,
    /// Where each of its NUMA cells lies.
    #[serde(skip_serializing_if = "is_default")]
    pub cells: Vec<CellShare>,
}

/// What a grant has of one NUMA cell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CellShare {
    /// The host's cell.
    pub cell: u32,
    /// Its `memory`, and the `cpu` that is not pinned.
    pub resources: Resources,
    /// The CPUs that it is pinned to.
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: CpuSet,
    /// The other threads of their cores, which stay idle.
    #[serde(skip_serializing_if = "is_default")]
    pub idle: CpuSet,
    /// The size in bytes of the pages that its memory takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<i64>,
}

impl Assignment {
    /// Each device, with the thousandths of it that the grant has.
    pub fn shares(&self) -> impl Iterator<Item = (&Name, u16)> {
        let devices = self.devices.values().flatten();
        devices.map(|name| (name, self.thousandths.get(name).copied().unwrap_or(WHOLE_DEVICE)))
    }

    /// The devices that serve a GPU resource.
    pub fn gpus(&self) -> impl Iterator<Item = &Name> {
        self.devices.iter().filter(|(kind, _)| is_gpu(kind)).flat_map(|(_, names)| names)
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = |name: &Name| match self.thousandths.get(name) {
            Some(share) => format!("{name} ({}%)", f64::from(*share) / 10.0),
            None => name.to_string(),
        };
        let devices = self.devices.iter();
        let devices =
            devices.map(|(kind, names)| format!("{kind} {}", names.iter().map(device).join(",")));
        let cells = self.cells.iter().map(|share| {
            let pinned = (!share.pinned.0.is_empty()).then(|| format!(" cpus {}", share.pinned));
            let page = share.page.map(|size| format!(" {} pages", format_quantity("memory", size)));
            format!("cell {}{}{}", share.cell, pinned.unwrap_or_default(), page.unwrap_or_default())
        });
        f.write_str(&devices.chain(cells).join("; "))
    }
}

/// What a grant records of why its host won. `explain` recomputes the rest and compares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Choice {
    /// How many hosts passed the rules whose verdict cannot change while the config stands.
    pub hosts: u32,
    /// How many each of those rules refused.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<Name, u32>")]
    pub removed: VecMap<Name, u32>,
    /// The best other host. Absent: no other could take the unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner_up: Option<Name>,
    /// What each weigher gave the winner and the runner-up, to six places, unless both got 0.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<Name, [f64; 2]>")]
    pub parts: VecMap<Name, [f64; 2]>,
    /// How many hosts the winner was drawn from, if it was drawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drawn_from: Option<u32>,
}

impl Choice {
    /// A weigher's part as it is recorded.
    pub fn rounded(score: f64) -> f64 {
        0.0 + libm::rint(score * 1e6) / 1e6
    }
}
