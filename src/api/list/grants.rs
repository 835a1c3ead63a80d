//! Grants.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Row, Selection};
use crate::{
    Result,
    api::Query,
    engine::Clock,
    event::{Event, Record},
    model::{
        DemandId, GrantId, GrantState, Name, Outcome, Resources, Span, Timestamp, named,
        placement::Assignment,
    },
    state::{Grant, State},
    store::Store,
};

/// Grants.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Grants(pub Selection);

/// A grant.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantRow {
    /// Its number.
    pub id: GrantId,
    /// Whom it is for. Absent: it is warm stock.
    pub demand: Option<DemandId>,
    /// The kind of unit.
    pub label: Name,
    /// The demand's group.
    pub group_name: Option<Name>,
    /// The demand's user.
    pub user: Option<Name>,
    /// Where it is.
    pub host: Name,
    /// What it takes.
    pub resources: Resources,
    /// Which parts of the host.
    pub assignment: Option<Box<Assignment>>,
    /// Where it stands, or how it ended.
    pub state: Name,
    /// When it got its room.
    pub granted_at: Timestamp,
    /// How long it has had that room, or had it.
    pub age_s: Span,
    /// When its hold or grace period runs out.
    pub until: Option<Timestamp>,
    /// Why it is held, or why it ended.
    pub reason: Option<Name>,
    /// What its launch command printed.
    pub output: Option<Name>,
}

impl GrantRow {
    fn of(state: &State, grant: &Grant, now: Timestamp) -> Self {
        let Grant {
            id, label, host, resources, assignment, granted_at, until, reason, output, ..
        } = grant.clone();
        let demand = state.demand_of(grant);
        Self {
            id,
            demand: grant.demand,
            label,
            group_name: demand.and_then(|demand| named(&demand.group)).cloned(),
            user: demand.and_then(|demand| named(&demand.user)).cloned(),
            host,
            resources,
            assignment,
            state: grant.state.as_str().into(),
            granted_at,
            age_s: now - granted_at,
            until,
            reason,
            output,
        }
    }
}

impl Row for GrantRow {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn state(&self) -> &str {
        &self.state
    }

    fn states() -> impl Iterator<Item = &'static str> {
        let outcomes = Outcome::ALL.iter().map(|outcome| outcome.as_str());
        GrantState::ALL.iter().map(|state| state.as_str()).chain(outcomes)
    }

    fn first_event(store: &mut Store, id: u64) -> Option<Result<Record>> {
        store.records_of_grant(GrantId(id)).next()
    }

    fn live(selection: &Selection, state: &State, now: Timestamp) -> impl Iterator<Item = Self> {
        let grants = state.grants.range(GrantId(selection.first_id())..).map(|(_, grant)| grant);
        let taken = grants.filter(|grant| selection.takes(&grant.label, state.demand_of(grant)));
        taken.map(move |grant| Self::of(state, grant, now))
    }

    fn ended(selection: &Selection, state: &State, record: &Record) -> Option<Self> {
        let Event::Ended(ended) = &record.event else { return None };
        let grant = state.grants.get(&ended.grant)?;
        selection.takes(&grant.label, state.demand_of(grant)).then(|| Self {
            state: ended.outcome.as_str().into(),
            until: None,
            reason: ended.reason.clone().or_else(|| grant.reason.clone()),
            ..Self::of(state, grant, record.at)
        })
    }
}

impl Query for Grants {
    const NAME: &str = "grants";
    type Answer = Vec<GrantRow>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<GrantRow>> {
        self.0.rows(store, clock)
    }
}
