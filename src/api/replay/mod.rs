//! Checking a log, and deciding it again.

mod copy;
mod what_if;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    copy::{Backup, Export, backup, restore},
    what_if::{Comparison, Prepared, Run, WhatIf},
};
use super::Query;
use crate::{
    Result,
    audit::{
        At, Moment,
        replay::{Replayed, replay},
        verify::{Verified, verify},
    },
    engine::Clock,
    store::{Hash, Store},
};

/// Decides each round again, and compares with the record.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Replay {
    /// Start after this round or event, or at this time. Absent: the start of the log.
    pub since: Option<At>,
    /// Where to stop. Absent: the end of the log.
    pub at: Option<At>,
}

impl Query for Replay {
    const NAME: &str = "replay";
    type Answer = Replayed;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Replayed> {
        let (from, to) = window(self.since, self.at, store, clock)?;
        replay(store, from.map_or(0, |from| from.seq), to.map_or(u64::MAX, |to| to.seq))
    }
}

/// Audits the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// The head that an earlier audit gave. It must still be in the chain.
    pub head: Option<Hash>,
}

impl Query for Verify {
    const NAME: &str = "verify";
    type Answer = Verified;

    fn answer(self, store: &mut Store, _: Clock) -> Result<Verified> {
        verify(store, self.head)
    }
}

/// Where a window opens and closes, as far as that is given.
fn window(
    since: Option<At>,
    at: Option<At>,
    store: &mut Store,
    clock: Clock,
) -> Result<(Option<Moment>, Option<Moment>)> {
    let from = since.map(|since| Moment::opening(since, store, clock)).transpose()?;
    let to = at.map(|at| Moment::resolve(Some(at), store, clock)).transpose()?;
    from.zip(to).map_or(Ok(()), |(from, to)| from.check_precedes(to))?;
    Ok((from, to))
}
