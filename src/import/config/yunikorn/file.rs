//! The layout of queues.yaml. As in YuniKorn, an unknown key is an error.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Result,
    model::{Name, Resources, limits, parse_quantity},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub partitions: Vec<Partition>,
    #[serde(rename = "checksum")]
    _checksum: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Partition {
    pub name: Name,
    pub queues: Vec<Queue>,
    pub placementrules: Vec<Rule>,
    pub limits: Vec<Limit>,
    pub nodesortpolicy: NodeSortPolicy,
    pub preemption: PreemptionSettings,
    pub usergroupresolver: Option<IgnoredAny>,
    #[serde(rename = "statedumpfilepath")]
    _state_dump: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeSortPolicy {
    #[serde(rename = "type")]
    pub kind: Option<NodeOrder>,
    pub resourceweights: BTreeMap<Name, f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum NodeOrder {
    Fair,
    Binpacking,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PreemptionSettings {
    pub enabled: Option<bool>,
    pub quotapreemptionenabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Queue {
    pub name: Name,
    pub queues: Vec<Queue>,
    #[serde(rename = "parent")]
    _parent: bool,
    pub resources: QueueResources,
    pub maxapplications: u32,
    pub limits: Vec<Limit>,
    pub submitacl: String,
    pub adminacl: String,
    pub childtemplate: Option<IgnoredAny>,
    pub properties: BTreeMap<Name, String>,
}

impl Queue {
    /// A root over `queues`, for a partition that does not write one.
    pub fn root(queues: Vec<Self>) -> Self {
        Self { queues, ..Self::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct QueueResources {
    pub guaranteed: Quantities,
    pub max: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limit {
    #[serde(rename = "limit")]
    _description: Option<IgnoredAny>,
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub maxresources: Quantities,
    pub maxapplications: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    pub name: Name,
    pub value: Name,
    pub create: bool,
    pub parent: Option<Box<Rule>>,
    pub filter: Filter,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    #[serde(rename = "type")]
    pub kind: Name,
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
}

/// Amounts under YuniKorn's names for resources.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<Name, String>")]
pub(super) struct Quantities(pub Resources);

impl TryFrom<BTreeMap<Name, String>> for Quantities {
    type Error = crate::Error;

    fn try_from(amounts: BTreeMap<Name, String>) -> Result<Self> {
        let amount = |(name, text): (&Name, &String)| {
            let name = resource(name);
            // People write exabytes to mean no limit, and that is more than a quantity holds.
            let exa = text.strip_suffix("E").or(text.strip_suffix("Ei"));
            let amount = match exa.and_then(|digits| digits.trim().parse::<u8>().ok()) {
                Some(1..=7) if name != "cpu" => limits::QUANTITY,
                _ => parse_quantity(&name, text)?,
            };
            Ok((name, amount))
        };
        amounts.iter().map(amount).collect::<Result<_>>().map(Self)
    }
}

/// fairlog's name for one of YuniKorn's resources.
pub(super) fn resource(name: &Name) -> Name {
    if name == "vcore" { "cpu".into() } else { name.clone() }
}
