//! Questions about placement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    Result,
    audit::{
        At, Moment,
        explain::{self, ExplainOptions, Explanation, Subject},
        profile::{self, Costs},
    },
    engine::Clock,
    model::{Demand, Name},
    store::Store,
};

/// Every host's verdict and score for a grant or a demand.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// A grant such as `g34`, or a demand such as `d12`.
    pub subject: Subject,
    /// The host to set against the winner, in place of the runner-up.
    pub host: Option<Name>,
    /// The most hosts to list of those that passed, and of those that were refused. Absent: all.
    pub limit: Option<usize>,
    /// When. Absent: now.
    pub at: Option<At>,
}

impl Query for Explain {
    const NAME: &'static str = "explain";
    type Answer = Explanation;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Explanation> {
        let moment = Moment::resolve(self.at, store, clock)?;
        explain::explain_subject(
            store,
            self.subject,
            moment,
            &ExplainOptions { host: self.host, limit: self.limit },
        )
    }
}

/// As [`Explain`], for a demand that has not been made.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    /// The demand.
    pub demand: Demand,
    /// The seed of the round that would follow it.
    #[serde(default)]
    pub seed: u32,
    /// The most hosts to list of those that pass, and of those that are refused. Absent: all.
    pub limit: Option<usize>,
}

impl Query for Preview {
    const NAME: &'static str = "preview";
    type Answer = Explanation;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Explanation> {
        let now = Moment::latest(store, clock)?;
        explain::preview_demand(
            store,
            self.demand,
            self.seed,
            now,
            &ExplainOptions { host: None, limit: self.limit },
        )
    }
}

/// What each filter costs and removes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// Whether to measure every unit, however long the log.
    pub all: bool,
    /// Up to when. Absent: now.
    pub at: Option<At>,
}

impl Query for Profile {
    const NAME: &'static str = "profile";
    type Answer = Costs;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Costs> {
        let moment = Moment::resolve(self.at, store, clock)?;
        profile::profile(store, moment, self.all)
    }
}
