//! The first bad round, and the setting that did the harm.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    api::Query,
    audit::{
        At, Window,
        bisect::{self, Bisection, Blame, Harm, Judge, Side},
        why::Subject,
    },
    engine::Clock,
    model::{Name, Span},
    store::Store,
};

/// How long a label must go unserved to have starved, unless a question says otherwise.
const STARVED_FOR: Span = Span::from_secs(3_600);

/// The first bad round. Give one of `bad` and `starved`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bisect {
    /// A query whose first value is true at a bad round.
    pub bad: Option<String>,
    /// A label or group that, by a bad round, has waited `for` and been given nothing.
    pub starved: Option<Name>,
    /// How long. Absent: an hour.
    #[serde(rename = "for")]
    pub length: Option<Span>,
    /// Whether to try every round in order, which finds the true first where bad can turn good.
    pub scan: bool,
    /// Search only after this. Absent: from the start of the log.
    pub since: Option<At>,
    /// And only up to this. Absent: now.
    pub at: Option<At>,
}

impl Bisect {
    fn resolve(self, store: &mut Store, clock: Clock) -> Result<(Harm<'static>, Window)> {
        let window = Window::resolve(self.since, self.at, store, clock)?;
        let harm = match (self.bad, self.starved, self.length) {
            (Some(sql), None, None) => Harm::Query(sql),
            (None, Some(_), Some(Span::ZERO)) => {
                return Err(Error::bad_input("--for must be above zero"));
            }
            (None, Some(name), length) => {
                let subject = Subject::default().named(&name, store, window)?;
                Harm::Starved(subject, length.unwrap_or(STARVED_FOR))
            }
            (None, None, None) => Harm::Worst,
            _ => return Err(undefined()),
        };
        Ok((harm, window))
    }
}

fn undefined() -> Error {
    Error::bad_input("say what is bad in one way: --bad SQL, or --starved LABEL --for TIME")
}

impl Query for Bisect {
    const NAME: &str = "bisect";
    type Answer = Bisection;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Bisection> {
        let scan = self.scan;
        match self.resolve(store, clock)? {
            (Harm::Query(sql), window) => bisect::by_query(store, window, &sql, scan),
            (Harm::Starved(subject, length), window) => {
                bisect::by_starvation(store, window, &subject, length)
            }
            _ => Err(undefined()),
        }
    }
}

/// The smallest set of differences between two configs that does some harm.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BisectPolicy {
    /// The config that does no harm.
    pub good: Side,
    /// The one that does.
    pub bad: Side,
    /// The harm, and the window to replay. With no harm named, it is to the label that suffers most.
    #[serde(default)]
    pub harm: Bisect,
}

impl BisectPolicy {
    /// As [`Query::answer`], with the harm being that `judge` finds a replay bad.
    pub fn judged(self, store: &mut Store, clock: Clock, judge: Judge<'_>) -> Result<Blame> {
        let (Harm::Worst, window) = self.harm.resolve(store, clock)? else {
            return Err(undefined());
        };
        bisect::blame(store, window, [&self.good, &self.bad], Harm::Judged(judge))
    }
}

impl Query for BisectPolicy {
    const NAME: &str = "bisect-policy";
    type Answer = Blame;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Blame> {
        let (harm, window) = self.harm.resolve(store, clock)?;
        bisect::blame(store, window, [&self.good, &self.bad], harm)
    }
}
