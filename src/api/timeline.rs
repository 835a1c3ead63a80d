//! The log laid out in time: as figures for a chart, and as lines to read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Query, log::Log};
use crate::{
    Error, Result,
    audit::{
        At, Window,
        timeline::{By, Chart, Layout, chart},
    },
    engine::Clock,
    model::{DemandId, GrantId, Name, Timestamp},
    store::Store,
};

/// The most columns, and the most bands, that a chart may have.
const MOST: usize = 1_000;

/// The most events that a chart folds, which takes a few tenths of a second.
const BUDGET: u64 = 300_000;

/// Use and waiting over time, with the config changes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeline {
    /// The start of the window. Absent: that of the log.
    pub since: Option<At>,
    /// Its end. Absent: now.
    pub at: Option<At>,
    /// What to stack by.
    pub by: By,
    /// The resource whose use is given. Absent: `cpu`, or else the first that hosts have.
    pub resource: Option<Name>,
    /// How many equal parts the window is cut into, up to 1,000.
    pub columns: usize,
    /// How many labels or groups get a band of their own, up to 1,000.
    pub bands: usize,
    /// A label or group that gets one however small it is.
    pub keep: Option<Name>,
    /// A window with more events than this is sampled. At most 300,000.
    pub budget: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        let (since, at, by, resource, keep) = Default::default();
        Self { since, at, by, resource, columns: 180, bands: 7, keep, budget: BUDGET }
    }
}

impl Query for Timeline {
    const NAME: &str = "timeline";
    type Answer = Chart;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Chart> {
        let Self { since, at, by, resource, columns, bands, keep, budget } = self;
        for (what, number, most) in [
            ("columns", columns as u64, MOST as u64),
            ("bands", bands as u64, MOST as u64),
            ("budget", budget, BUDGET),
        ] {
            if !(1..=most).contains(&number) {
                let message = format!("`{what}` is {number}; it must be from 1 to {most}");
                return Err(Error::bad_input(message));
            }
        }
        let window = Window::resolve(since, at, store, clock)?;
        chart(store, window, &Layout { by, resource, columns, bands, keep, budget })
    }
}

/// The events that `log` gives, each in the words that the command line uses.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Lines(pub Log);

/// An event in words.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    /// Its place in the log.
    pub seq: u64,
    /// When it happened.
    pub at: Timestamp,
    /// Who caused it.
    pub actor: Name,
    /// Its kind.
    pub kind: Name,
    /// What happened.
    pub text: String,
    /// The demand that it is about.
    pub demand: Option<DemandId>,
    /// The grant that it is about.
    pub grant: Option<GrantId>,
}

impl Query for Lines {
    const NAME: &str = "lines";
    type Answer = Vec<Line>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<Line>> {
        let lines = self.0.answer(store, clock)?.events.into_iter().map(|record| Line {
            seq: record.seq,
            at: record.at,
            actor: record.actor,
            kind: record.event.kind().into(),
            text: record.event.to_string(),
            demand: record.event.demand(),
            grant: record.event.grant(),
        });
        Ok(lines.collect())
    }
}
