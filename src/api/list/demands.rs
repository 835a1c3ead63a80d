//! Demands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Row, Selection};
use crate::{
    Result,
    api::Query,
    engine::Clock,
    event::{Event, Record},
    model::{Cause, Demand, DemandId, Name, Span, Timestamp, named, words},
    state::{LiveDemand, State},
    store::Store,
};

words! {
    /// Where a demand stands.
    pub enum DemandState {
        /// Some of its units wait.
        Waiting = "waiting",
        /// It has all its units, and some are still live.
        Granted = "granted",
        /// It had all its units, and they have ended.
        Done = "done",
        /// It was withdrawn.
        Cancelled = "cancelled",
        /// No known host could ever serve it.
        Rejected = "rejected",
    }
}

/// Demands.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Demands(pub Selection);

/// A demand.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DemandRow {
    /// Its number.
    pub id: DemandId,
    /// The label of its first ask.
    pub label: Name,
    /// Its group.
    pub group_name: Option<Name>,
    /// Who asked.
    pub user: Option<Name>,
    /// Higher goes first.
    pub priority: i32,
    /// The units of all its asks.
    pub count: u64,
    /// How many of them wait.
    pub waiting: u64,
    /// Where it stands.
    pub state: DemandState,
    /// Why its queue waits.
    pub cause: Option<Cause>,
    /// When it was made.
    pub submitted_at: Timestamp,
    /// From then until its last unit, or until now while it waits.
    pub waited_s: Span,
}

impl DemandState {
    pub(in crate::api) fn of(live: &LiveDemand) -> Self {
        match live.units_waiting() {
            _ if live.cancelled => Self::Cancelled,
            0 => Self::Granted,
            _ => Self::Waiting,
        }
    }
}

impl DemandRow {
    fn of(state: &State, live: &LiveDemand, now: Timestamp) -> Self {
        let (demand, waiting) = (&live.demand, live.units_waiting());
        let made_earlier = demand.foreign.as_ref().and_then(|foreign| foreign.submitted_at);
        let submitted_at = made_earlier.unwrap_or(live.submitted_at);
        Self {
            id: demand.id,
            label: demand.asks[0].label.clone(),
            group_name: named(&demand.group).cloned(),
            user: named(&demand.user).cloned(),
            priority: demand.priority,
            count: demand.count(),
            waiting,
            state: DemandState::of(live),
            cause: state.cause_of(live),
            submitted_at,
            waited_s: if waiting > 0 { now } else { live.served_at } - submitted_at,
        }
    }
}

impl Row for DemandRow {
    fn id(&self) -> u64 {
        self.id.0
    }

    fn state(&self) -> &str {
        self.state.as_str()
    }

    fn states() -> impl Iterator<Item = &'static str> {
        DemandState::ALL.iter().map(|state| state.as_str())
    }

    fn first_event(store: &mut Store, id: u64) -> Option<Result<Record>> {
        store.records_of_demand(DemandId(id)).next()
    }

    fn live(selection: &Selection, state: &State, now: Timestamp) -> impl Iterator<Item = Self> {
        let demands = state.demands.range(DemandId(selection.first_id())..).map(|(_, live)| live);
        let taken = demands.filter(|live| takes(selection, &live.demand));
        taken.map(move |live| Self::of(state, live, now))
    }

    fn ended(selection: &Selection, state: &State, record: &Record) -> Option<Self> {
        let (id, ended_as) = match &record.event {
            Event::Rejected(rejected) => (rejected.demand, DemandState::Rejected),
            Event::Cancelled(cancelled) => (cancelled.demand, DemandState::Cancelled),
            Event::Ended(ended) if !ended.requeue => {
                (state.grants.get(&ended.grant)?.demand?, DemandState::Done)
            }
            _ => return None,
        };
        let live = state.demands.get(&id).filter(|live| takes(selection, &live.demand))?;
        let is_last = live.grants.len() == 1 && live.units_waiting() == 0;
        (ended_as != DemandState::Done || is_last).then(|| Self {
            waiting: 0,
            state: ended_as,
            cause: None,
            ..Self::of(state, live, record.at)
        })
    }
}

fn takes(selection: &Selection, demand: &Demand) -> bool {
    demand.asks.iter().any(|ask| selection.takes(&ask.label, Some(demand)))
}

impl Query for Demands {
    const NAME: &str = "demands";
    type Answer = Vec<DemandRow>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<DemandRow>> {
        self.0.rows(store, clock)
    }
}
