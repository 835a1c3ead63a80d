//! The response of `explain`.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    decide::HostExclusion,
    model::{
        Config, DemandId, GrantId, Name, Resources, RoundId, Timestamp,
        config::{Key, Provenance},
        placement::{Assignment, Choice, Scale},
    },
};

/// Every host's verdict and score for one unit.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// A summary of what decided the placement.
    pub reason: String,
    /// The grant, if the unit has one.
    pub grant: Option<GrantId>,
    /// The unit's demand. Absent for a warm grant.
    pub demand: Option<DemandId>,
    /// The demand's other grants, if the subject is a demand.
    pub other_grants: Vec<GrantId>,
    /// The round that placed the unit.
    pub round: Option<RoundId>,
    /// The time that the explanation describes.
    pub at: Timestamp,
    /// The config revision at that time.
    pub revision: u32,
    /// The unit's label.
    pub label: Name,
    /// The unit's resources.
    pub resources: Resources,
    /// The grant's host or, without a grant, the best host that could take the unit.
    pub winner: Option<Name>,
    /// The devices and NUMA cells that the grant got.
    pub assignment: Option<Box<Assignment>>,
    /// The runner-up, or the host that the query named.
    #[serde(rename = "rival")]
    pub compared_host: Option<Name>,
    /// The weigher that contributed most to the score difference between those two hosts.
    pub decided_by: Option<Name>,
    /// Whether this explanation reproduces the grant's record. If not, the record is authoritative.
    pub agrees: Option<bool>,
    /// Whether a replay of the round supplied the exclusions. If not, `hosts` lists none.
    pub exclusions_known: bool,
    /// The choice that the grant recorded.
    pub recorded: Option<Arc<Choice>>,
    /// The number of hosts in the pool.
    pub host_count: usize,
    /// The number of hosts that passed every filter and were not excluded.
    #[serde(rename = "passed")]
    pub passed_count: usize,
    /// The rules that apply to the unit, in name order, then `kept` if the round excluded a host.
    pub filters: Vec<FilterCount>,
    /// The rules of the label or demand that the config disables.
    #[serde(rename = "switched_off")]
    pub disabled_rules: Vec<Name>,
    /// The weighers, in name order.
    pub weighers: Vec<WeigherSetting>,
    /// The hosts that passed, by rank, then the refused hosts, by ascending number of refusals.
    pub hosts: Vec<Verdict>,
}

impl Explanation {
    /// Returns the verdict on `host`, if it is listed.
    pub fn find_verdict(&self, host: &str) -> Option<&Verdict> {
        self.hosts.iter().find(|verdict| verdict.host == host)
    }
}

/// The origin of a setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// The config key, in the syntax of `--set`.
    pub entry: String,
    /// The file or flag that set it. Absent if it has its default value.
    pub file: Option<Name>,
    /// The revision that set it.
    pub revision: Option<u32>,
}

impl Source {
    /// Returns the origin of `key` in `config`.
    pub fn of(config: &Config, key: &Key) -> Self {
        let provenance = config.provenance(key).cloned();
        let (revision, file) =
            provenance.map(|Provenance(revision, file)| (revision, file)).unzip();
        Self { entry: key.to_string(), file, revision }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file.as_ref().zip(self.revision) {
            Some((file, revision)) => write!(f, "{file}, revision {revision}"),
            None => write!(f, "the default of {}", self.entry),
        }
    }
}

/// The result of the rules with one name. Each is evaluated on every host, so no count depends on
/// their order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FilterCount {
    /// Their name in the config or the demand.
    pub name: Name,
    /// The number of hosts that they refused.
    #[serde(rename = "removed")]
    pub removed_count: usize,
    /// The number of those hosts that no other rule refused.
    #[serde(rename = "alone")]
    pub exclusive_count: usize,
    /// The config entries that define them. Empty for the demand's own rules and built-in ones.
    pub sources: Vec<Source>,
}

/// The settings of one weigher.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WeigherSetting {
    /// Its name in the config.
    pub name: Name,
    /// The expression of its raw value.
    #[serde(rename = "measures")]
    pub expression: String,
    /// How the raw value is normalised.
    pub scale: Scale,
    /// The multiplier for hosts whose attributes do not override it.
    pub multiplier: f64,
    /// Whether its result is subtracted from the score.
    pub penalty: bool,
    /// The multiplier at which `winner` and `rival` would swap ranks, if nothing else changed.
    #[serde(rename = "flips_at")]
    pub break_even_multiplier: Option<f64>,
    /// The config entry that defines it.
    pub source: Source,
}

/// The result for one host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// The host's name.
    pub host: Name,
    /// Its rank among the hosts that passed, from 1.
    pub rank: Option<usize>,
    /// The sum of its parts. It is 0 if no other host passed.
    pub score: Option<f64>,
    /// One part for each weigher.
    pub parts: Vec<Part>,
    /// Every rule that refused it, or else the round's exclusion.
    pub refused: Vec<Refused>,
}

/// One weigher's part of one host's score.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// The weigher's name.
    pub weigher: Name,
    /// The value of its expression.
    pub raw: f64,
    /// `raw`, normalised over the hosts that passed.
    pub normalised: f64,
    /// The multiplier for this host.
    pub multiplier: f64,
    /// The aggregate or host whose attribute overrode the multiplier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multiplier_source: Option<Source>,
    /// Its contribution to the host's score.
    pub score: f64,
    /// The magnitude of `score`, as a fraction of the sum over the host's parts.
    pub share: f64,
}

/// One rule's refusal of one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    /// The rule's name in the config or the demand, or `kept` if the round excluded the host.
    pub rule: Name,
    /// What the rule requires.
    #[serde(rename = "wanted")]
    pub expected: String,
    /// What the host had.
    #[serde(rename = "had")]
    pub actual: String,
    /// Why the round excluded the host. Absent if a filter refused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclusion: Option<HostExclusion>,
}
