//! Rounds.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    api::Query,
    audit::{At, Moment, last_of},
    engine::Clock,
    event::{Event, Origin, Record},
    model::{Name, RoundId, Timestamp},
    store::Store,
};

/// The latest rounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rounds {
    /// Up to when. Absent: now.
    pub at: Option<At>,
    /// At most this many. Absent: all.
    pub limit: Option<u64>,
}

/// A round.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RoundRow {
    /// Its number.
    pub id: RoundId,
    /// When it ran.
    pub at: Timestamp,
    /// Who ran it.
    pub actor: Name,
    /// The units that it granted or let be claimed.
    pub granted: u64,
    /// All its decisions, counted by kind.
    pub decisions: BTreeMap<Name, u64>,
}

impl RoundRow {
    /// Its decisions in a few words.
    pub fn summary(&self) -> String {
        self.decisions.iter().map(|(kind, count)| format!("{count} {kind}")).join(", ")
    }
}

impl Query for Rounds {
    const NAME: &str = "rounds";
    type Answer = Vec<RoundRow>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<RoundRow>> {
        let last = Moment::resolve(self.at, store, clock)?.seq;
        let first = match self.limit {
            Some(limit) => {
                let rounds = last_of(store, &["round"], last, limit as usize)?;
                rounds.first().map_or(last + 1, |round| round.seq)
            }
            None => 1,
        };
        let mut rows: Vec<RoundRow> = Vec::new();
        let mut in_round = false;
        for record in store.records(first..=last) {
            let Record { at, origin, actor, event, .. } = record?;
            in_round &= origin != Origin::Request;
            if let Event::Round(round) = event {
                rows.push(RoundRow {
                    id: round.round,
                    at,
                    actor,
                    granted: 0,
                    decisions: BTreeMap::new(),
                });
                in_round = true;
            } else if let Some(row) = rows.last_mut().filter(|_| in_round) {
                row.granted += u64::from(matches!(event, Event::Granted(_) | Event::Claimed(_)));
                *row.decisions.entry(event.kind().into()).or_default() += 1;
            }
        }
        Ok(rows)
    }
}
