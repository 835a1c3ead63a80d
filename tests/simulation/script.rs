//! A run as text: a config and timed steps, which stay playable when decisions change.
//!
//! The format is JSON Lines with `#` comments: one config entry a line, then one step a line.

use std::{collections::BTreeMap, fmt, str::FromStr};

use fairlog::{
    decide::Request,
    event::Launched,
    model::{Demand, DemandId, GrantId, HostState, Name, Span, Timestamp, config::Change},
    state::State,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Maps the demand ids of a script to those of the store, which differ once steps are deleted.
pub type DemandIdMap = BTreeMap<DemandId, DemandId>;

#[derive(Clone, Default)]
pub struct Script {
    pub comment: String,
    pub config: Vec<Change>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub at: Timestamp,
    /// `None` is a bare round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub action: Option<Action>,
    /// `None` runs no round after the action.
    #[serde(default, skip_serializing_if = "is_default")]
    pub round_seed: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub writer_index: usize,
    /// Whether a first attempt at the transaction is rolled back by a storage error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fails_once: bool,
}

/// A [`Request`] with stable references, or an operation on the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Configure(Vec<Change>),
    Mark {
        hosts: Vec<Name>,
        state: HostState,
    },
    Demand(Vec<Demand>),
    Cancel {
        demand: DemandId,
        lease_expired: bool,
    },
    Release(Vec<GrantRef>),
    Hold {
        grant: GrantRef,
        duration: Option<Span>,
    },
    Unhold(GrantRef),
    Launched(GrantRef),
    LaunchFailed(GrantRef),
    Deleted(GrantRef),
    /// Sends a demand with an idempotency key again.
    Retry(DemandId),
    /// Reopens the step's writer.
    Restart,
    Snapshot,
}

/// Names a grant by its owner, because grant ids change with every decision.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantRef {
    #[serde(default, skip_serializing_if = "is_default")]
    demand: Option<DemandId>,
    /// The label of a warm grant, which has no demand.
    #[serde(default, skip_serializing_if = "is_default")]
    label: Option<Name>,
    /// The index among the owner's live grants, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    ordinal: usize,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn list_owned_grants(
    state: &State,
    demand: Option<DemandId>,
    label: Option<&Name>,
) -> impl Iterator<Item = GrantId> {
    let owned_grants = state.grants.values().filter(move |grant| {
        grant.demand == demand && (demand.is_some() || Some(&grant.label) == label)
    });
    owned_grants.map(|grant| grant.id)
}

impl GrantRef {
    /// An `id` that is not live gives a reference with no owner, which never resolves.
    fn from_id(id: GrantId, state: &State) -> Self {
        let Some(grant) = state.grants.get(&id) else {
            return Self { demand: None, label: None, ordinal: 0 };
        };
        let label = grant.demand.is_none().then(|| grant.label.clone());
        let ordinal = list_owned_grants(state, grant.demand, label.as_ref())
            .take_while(|other| *other != id)
            .count();
        Self { demand: grant.demand, label, ordinal }
    }

    fn find_id(&self, state: &State, demand_ids: &DemandIdMap) -> Option<GrantId> {
        let demand = self.demand.map(|id| map_demand_id(id, demand_ids));
        list_owned_grants(state, demand, self.label.as_ref()).nth(self.ordinal)
    }
}

/// Returns 0, which no demand has, if the script did not submit `id`.
pub fn map_demand_id(id: DemandId, demand_ids: &DemandIdMap) -> DemandId {
    demand_ids.get(&id).copied().unwrap_or_default()
}

impl Action {
    /// Converts a request that the generator has made for `state`.
    pub fn from_request(request: Request, state: &State) -> Self {
        let to_ref = |id| GrantRef::from_id(id, state);
        match request {
            Request::Create(_) => unreachable!("the engine creates the log"),
            Request::Configure(changes) => Self::Configure(remove_sources(changes)),
            Request::Mark { hosts, state, .. } => Self::Mark { hosts, state },
            Request::Demand(mut demands) => {
                for (demand, id) in demands.iter_mut().zip(state.last_demand.0 + 1..) {
                    demand.id = DemandId(id);
                }
                Self::Demand(demands)
            }
            Request::Cancel { demands, lease_expired } => {
                Self::Cancel { demand: demands[0], lease_expired }
            }
            Request::Release { grants, .. } => {
                Self::Release(grants.into_iter().map(to_ref).collect())
            }
            Request::Hold { grants, duration, .. } => {
                Self::Hold { grant: to_ref(grants[0]), duration }
            }
            Request::Unhold(grants) => Self::Unhold(to_ref(grants[0])),
            Request::Launched(launched) => Self::Launched(to_ref(launched.grant)),
            Request::LaunchFailed { grant, .. } => Self::LaunchFailed(to_ref(grant)),
            Request::Deleted(grant) => Self::Deleted(to_ref(grant)),
        }
    }

    /// Returns `None` for an operation on the store. A reference that does not resolve becomes
    /// id 0, which the scheduler refuses; a release leaves it out if another one resolves.
    pub fn to_request(&self, state: &State, demand_ids: &DemandIdMap) -> Option<Request> {
        let to_id = |grant: &GrantRef| grant.find_id(state, demand_ids).unwrap_or_default();
        Some(match self {
            Self::Configure(changes) => Request::Configure(changes.clone()),
            Self::Mark { hosts, state } => {
                Request::Mark { hosts: hosts.clone(), state: *state, reason: None }
            }
            Self::Demand(demands) => Request::Demand(demands.clone()),
            Self::Cancel { demand, lease_expired } => Request::Cancel {
                demands: vec![map_demand_id(*demand, demand_ids)],
                lease_expired: *lease_expired,
            },
            Self::Release(references) => {
                let mut grants: Vec<GrantId> =
                    references.iter().filter_map(|it| it.find_id(state, demand_ids)).collect();
                if grants.is_empty() {
                    grants.push(GrantId::default());
                }
                Request::Release { grants, failed: false, reason: None }
            }
            Self::Hold { grant, duration } => {
                Request::Hold { grants: vec![to_id(grant)], reason: None, duration: *duration }
            }
            Self::Unhold(grant) => Request::Unhold(vec![to_id(grant)]),
            Self::Launched(grant) => {
                Request::Launched(Launched { grant: to_id(grant), output: "ready".into() })
            }
            Self::LaunchFailed(grant) => {
                Request::LaunchFailed { grant: to_id(grant), reason: "no image".into() }
            }
            Self::Deleted(grant) => Request::Deleted(to_id(grant)),
            Self::Retry(_) | Self::Restart | Self::Snapshot => return None,
        })
    }

    fn list_demand_ids_mut(&mut self) -> Vec<&mut DemandId> {
        match self {
            Self::Demand(demands) => demands.iter_mut().map(|demand| &mut demand.id).collect(),
            Self::Cancel { demand, .. } | Self::Retry(demand) => vec![demand],
            Self::Release(grants) => grants.iter_mut().flat_map(|it| &mut it.demand).collect(),
            Self::Hold { grant, .. }
            | Self::Unhold(grant)
            | Self::Launched(grant)
            | Self::LaunchFailed(grant)
            | Self::Deleted(grant) => grant.demand.iter_mut().collect(),
            Self::Configure(_) | Self::Mark { .. } | Self::Restart | Self::Snapshot => Vec::new(),
        }
    }
}

/// Removes the file names from config entries, since they decide nothing.
pub fn remove_sources(changes: Vec<Change>) -> Vec<Change> {
    changes.into_iter().map(|change| Change { source: Name::default(), ..change }).collect()
}

impl Script {
    /// Gives the demands the ids that the store will, so that failure messages match the text.
    pub fn renumber_demands(&mut self) {
        let mut demand_ids = DemandIdMap::new();
        for action in self.steps.iter_mut().flat_map(|step| &mut step.action) {
            if let Action::Demand(demands) = action {
                let first_id = demand_ids.len() as u64 + 1;
                demand_ids.extend(demands.iter().map(|it| it.id).zip((first_id..).map(DemandId)));
            }
            for id in action.list_demand_ids_mut() {
                *id = map_demand_id(*id, &demand_ids);
            }
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "# {}", self.comment)?;
        let entries = self.config.iter().map(serde_json::to_string);
        for line in entries.chain(self.steps.iter().map(serde_json::to_string)) {
            writeln!(formatter, "{}", line.expect("a script has only text keys"))?;
        }
        Ok(())
    }
}

impl FromStr for Script {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let comment = text.lines().next().and_then(|line| line.strip_prefix("# "));
        let comment = comment.ok_or("line 1: expected a `# ` comment that names the invariant")?;
        let mut script = Self { comment: comment.to_owned(), ..Self::default() };
        for (line, line_number) in text.lines().zip(1..).filter(|(line, _)| !line.starts_with('#'))
        {
            let describe_error = |error| format!("line {line_number}: {error}");
            let value: Value = serde_json::from_str(line).map_err(describe_error)?;
            if value.get("section").is_some() {
                script.config.push(serde_json::from_value(value).map_err(describe_error)?);
            } else {
                script.steps.push(serde_json::from_value(value).map_err(describe_error)?);
            }
        }
        Ok(script)
    }
}
