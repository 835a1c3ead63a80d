//! What a unit needs of its host, beyond room.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Attributes, Condition, Requires, check_attributes, check_requires,
    hardware::{Written, page_bytes},
};
use crate::{
    Error, Result,
    model::{Name, Resources, check_name, format_quantity, is_default, words},
};

/// What one demand needs of a host, beyond what its labels need. Both apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Needs {
    /// What the host must be like.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Further requirements, each under the name that explanations call it by.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: BTreeMap<Name, Requires>,
    /// What the host had better be like.
    #[serde(skip_serializing_if = "is_default")]
    pub prefers: Requires,
    /// The only hosts that will do. Empty: any.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<Name>,
    /// Facts about the unit, such as its image, that hosts can admit it by.
    #[serde(skip_serializing_if = "is_default")]
    pub traits: Attributes,
    /// What the affinity of other units knows it by, besides its label and its grant's id.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<Name>,
    /// Whom it must be, or would like to be, with or away from.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Vec<Affinity>,
    /// The devices that it takes.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<DeviceAsk>,
    /// How it lies on the host's NUMA cells.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: Numa,
    /// The guest or grant whose place it takes. It need not keep apart from itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Name>,
}

impl Needs {
    /// The most rules, tags, traits or kinds of device that one label or demand may have.
    const PARTS: usize = 256;

    /// Refuses needs that are malformed or break a limit.
    pub fn check(&self) -> Result<()> {
        let counts = [
            ("rules", self.rules.len()),
            ("traits", self.traits.len()),
            ("tags", self.tags.len()),
            ("affinity", self.affinity.len()),
            ("devices", self.devices.len()),
        ];
        if let Some((key, count)) = counts.iter().find(|(_, count)| *count > Self::PARTS) {
            let limit = Self::PARTS;
            return Err(Error::bad_input(format!("{key} has {count} parts; the limit is {limit}")));
        }
        check_requires(&self.requires).map_err(|error| error.at("requires"))?;
        for (name, requires) in &self.rules {
            check_name("rule", name)?;
            check_requires(requires).map_err(|error| error.at(name))?;
        }
        check_requires(&self.prefers).map_err(|error| error.at("prefers"))?;
        let prefers = Condition::of(&self.prefers);
        if let Some(fact) = prefers.facts().into_iter().find(|fact| !fact.is_settled()) {
            return Err(Error::bad_input(format!("prefers: {fact} changes with every grant"))
                .hint("weigh it with an entry under `weighers`"));
        }
        self.hosts.iter().try_for_each(|host| check_name("host", host))?;
        self.tags.iter().chain(&self.replaces).try_for_each(|tag| check_name("tag", tag))?;
        check_attributes(&self.traits).map_err(|error| error.at("traits"))?;
        self.affinity.iter().try_for_each(Affinity::check).map_err(|error| error.at("affinity"))?;
        self.devices.iter().try_for_each(DeviceAsk::check).map_err(|error| error.at("devices"))?;
        self.numa.check().map_err(|error| error.at("numa"))
    }
}

/// Labels, tags, guests or grant ids. One may be written without a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "OneOrMany")]
pub struct Tags(pub Vec<Name>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a name or a list of names")]
enum OneOrMany {
    One(Name),
    Many(Vec<Name>),
}

impl From<OneOrMany> for Tags {
    fn from(written: OneOrMany) -> Self {
        match written {
            OneOrMany::One(tag) => Self(vec![tag]),
            OneOrMany::Many(tags) => Self(tags),
        }
    }
}

/// A rule about a unit's neighbours. It has either `together` or `apart`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Affinity {
    /// Whom to be with. If the unit is itself one of them, the first goes anywhere.
    #[serde(skip_serializing_if = "is_default")]
    pub together: Tags,
    /// Whom to be away from.
    #[serde(skip_serializing_if = "is_default")]
    pub apart: Tags,
    /// The attribute, such as `rack`, whose hosts count as one place. Absent: each host is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Name>,
    /// With `apart`: how many may share a place. Absent: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
    /// Whether it only weighs, and refuses no host.
    #[serde(skip_serializing_if = "is_default")]
    pub soft: bool,
    /// The name that explanations call it by. Absent: `together` or `apart`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
}

impl Affinity {
    fn check(&self) -> Result<()> {
        let fault = match (self.together.0.is_empty(), self.apart.0.is_empty(), self.max) {
            (true, true, _) | (false, false, _) => "a rule has either `together` or `apart`",
            (_, _, Some(0)) => "`max` must be at least 1",
            (_, together, Some(_)) if together || self.soft => "only a hard `apart` has a `max`",
            _ => {
                let names = self.together.0.iter().chain(&self.apart.0);
                let mut names = names.chain(&self.by).chain(&self.name);
                return names.try_for_each(|name| check_name("tag", name));
            }
        };
        Err(Error::bad_input(fault))
    }
}

words! {
    /// How near a device must be to the NUMA cells of its unit.
    #[derive(Default)]
    pub enum Locality {
        /// On one of them.
        Cell = "cell",
        /// On one of them, or on no cell at all.
        #[default]
        CellOrNone = "cell-or-none",
        /// On the socket of one of them.
        Socket = "socket",
        /// Anywhere, though near ones are taken first.
        Any = "any",
    }
}

/// Some devices that a unit takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DeviceAsk {
    /// Says which devices may serve this resource of the unit, whose amount says how many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Name>,
    /// One of `placement.device-classes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Name>,
    /// What each device must be like.
    #[serde(skip_serializing_if = "is_default")]
    pub requires: Requires,
    /// Without `resource`: how many. Absent: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// Absent: that of its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locality: Option<Locality>,
}

impl DeviceAsk {
    fn check(&self) -> Result<()> {
        if self.resource.is_some() && self.count.is_some() {
            return Err(Error::bad_input("with `resource`, the unit's amount of it is the count"));
        }
        self.resource.iter().chain(&self.class).try_for_each(|name| check_name("device", name))?;
        check_requires(&self.requires)
    }
}

words! {
    /// What a pinned unit does about the threads of a core.
    pub enum Threads {
        /// It takes whole cores where it can.
        Prefer = "prefer",
        /// It takes only threads of free cores that have several.
        Require = "require",
        /// No other thread runs on its cores.
        Isolate = "isolate",
    }
}

/// The pages that back a unit's memory. Written `small`, `large`, `any` or as a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "String")]
pub enum PageSize {
    /// The smallest that the cell has.
    Small,
    /// Any other, the largest first.
    Large,
    /// Any, the largest first.
    Any,
    /// Just this many bytes.
    Exact(i64),
}

impl FromStr for PageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "small" => Ok(Self::Small),
            "large" => Ok(Self::Large),
            "any" => Ok(Self::Any),
            _ => page_bytes(text).map(Self::Exact).map_err(|_| {
                Error::bad_input(format!("`{text}` is not small, large, any or a size such as 2Mi"))
            }),
        }
    }
}

impl TryFrom<Written> for PageSize {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        written.text()?.parse()
    }
}

impl From<PageSize> for String {
    fn from(size: PageSize) -> Self {
        size.to_string()
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Small => f.write_str("small"),
            Self::Large => f.write_str("large"),
            Self::Any => f.write_str("any"),
            Self::Exact(bytes) => f.write_str(&format_quantity("memory", *bytes)),
        }
    }
}

/// How a unit lies on NUMA cells. It has no such needs unless it has cells, pins or pages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Numa {
    /// How many cells share its `cpu` and `memory` evenly. Absent: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cells: Option<u32>,
    /// In place of an even share, the `cpu` and `memory` of each cell.
    #[serde(skip_serializing_if = "is_default")]
    pub split: Vec<Resources>,
    /// Whether it gets dedicated CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin: Option<bool>,
    /// Absent: `prefer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<Threads>,
    /// Absent: small pages, which unpinned units may overcommit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<PageSize>,
    /// The locality of all its devices, whatever they say themselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<Locality>,
}

impl Numa {
    /// The most cells that a host or a unit may have.
    pub const CELLS: usize = 64;

    /// Whether it asks anything of a host's cells.
    pub fn applies(&self) -> bool {
        self.cells.is_some()
            || !self.split.is_empty()
            || self.pin == Some(true)
            || self.pages.is_some()
    }

    /// How many cells the unit has.
    pub fn cell_count(&self) -> usize {
        self.cells.map_or(self.split.len().max(1), |cells| cells as usize)
    }

    fn check(&self) -> Result<()> {
        let (cells, limit) = (self.cell_count(), Self::CELLS);
        if !(1..=limit).contains(&cells) {
            return Err(Error::bad_input(format!("{cells} cells; there may be 1 to {limit}")));
        }
        if ![0, cells].contains(&self.split.len()) {
            let parts = self.split.len();
            return Err(Error::bad_input(format!("{cells} cells, but a split into {parts}")));
        }
        self.split.iter().try_for_each(Resources::check)
    }
}
