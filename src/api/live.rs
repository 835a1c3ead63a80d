//! Following one demand, and what a live store needs done with no request to prompt it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{DemandReceipt, list::DemandState};
use crate::{
    Error, Result,
    decide::Request,
    engine::Engine,
    event::Event,
    model::{DemandId, GrantState, Name, Span, Timestamp},
    state::{Grant, LiveDemand, State},
    store::Store,
};

/// The actor of what time alone causes, and of a round that follows several people's requests.
pub const FAIRLOG: Name = Name::new_static("fairlog");

/// How long to wait before answering about a demand.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Watch {
    /// Wait up to this long, at most 5 minutes, for the demand to be served or over.
    pub wait: Span,
    /// Wait instead for it to differ from the answer that had this `version`.
    pub version: Option<u32>,
}

impl Watch {
    /// Whether there is no need to wait any longer.
    pub fn is_met(&self, standing: &Standing) -> bool {
        self.version.map_or(standing.demand.is_settled(), |seen| seen != standing.version)
    }
}

/// How a demand stands now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DemandStanding")]
pub struct Standing {
    /// Its state and its live grants.
    #[serde(flatten)]
    pub demand: DemandReceipt,
    /// Whether it was cancelled because its lease ran out.
    pub lapsed: bool,
    /// The store's identity.
    pub store: Uuid,
    /// The store's time, which a grant's `until` is measured against.
    pub at: Timestamp,
    /// Changes whenever the demand or one of its grants does.
    pub version: u32,
}

impl Standing {
    /// Reads the log only for a demand that is cancelled, or has nothing left but grants that are ending.
    pub fn of(id: DemandId, state: &State, store: &mut Store, at: Timestamp) -> Result<Self> {
        check_exists(id, state)?;
        let over = || DemandReceipt { state: DemandState::Done, ..DemandReceipt::empty(id) };
        let mut demand = DemandReceipt::live(id, state).unwrap_or_else(over);
        let mut lapsed = false;
        let is_over =
            demand.waiting == 0 && demand.grants.iter().all(|it| it.state == GrantState::Ending);
        if is_over || demand.state == DemandState::Cancelled {
            demand.state = DemandState::Done;
            for record in store.records_of_demand(id) {
                match record?.event {
                    Event::Rejected(it) => demand = DemandReceipt::rejected(id, &it.refusal, state),
                    Event::Cancelled(it) if demand.state == DemandState::Done => {
                        (demand.state, lapsed) = (DemandState::Cancelled, it.lapsed);
                    }
                    _ => {}
                }
            }
        }
        let version = crc32fast::hash(&serde_json::to_vec(&demand).map_err(Error::internal)?);
        Ok(Self { demand, lapsed, store: state.store, at, version })
    }
}

pub(super) fn check_exists(id: DemandId, state: &State) -> Result<()> {
    if id > state.last_demand || id == DemandId::default() {
        return Err(Error::not_found(format!("there is no demand {id}")));
    }
    Ok(())
}

/// Whether a grant is its holder's to give back: it is neither held nor being deleted.
pub(super) fn is_with_holder(grant: &Grant) -> bool {
    grant.state != GrantState::Held && (grant.state != GrantState::Ending || grant.until.is_some())
}

/// Whether a lapse of the demand's lease would change anything.
pub fn can_lapse(state: &State, live: &LiveDemand) -> bool {
    live.demand.lease.is_some()
        && (live.units_waiting() > 0
            || live.grants.iter().any(|id| is_with_holder(&state.grants[id])))
}

/// Runs the rounds that time calls for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer {
    /// When it last ran one.
    last: Timestamp,
}

impl Timer {
    /// Records that the leases of `lapsed` ran out, and runs a round if that or the time calls for
    /// one. Otherwise it takes no lock and writes nothing.
    pub fn tend(&mut self, engine: &mut Engine, mut lapsed: Vec<DemandId>) -> Result<()> {
        let (_, _, now) = engine.present()?;
        let scheduler = engine.last_seen().expect("`present` has loaded the scheduler");
        if lapsed.is_empty() && scheduler.next_due(self.last).is_none_or(|due| due > now) {
            return Ok(());
        }
        self.last = engine.transact(|transaction| {
            let state = transaction.scheduler().state();
            lapsed.retain(|id| state.demands.get(id).is_some_and(|live| can_lapse(state, live)));
            transaction
                .submit(&FAIRLOG, Request::Cancel { demands: lapsed, lease_expired: true })?;
            transaction.round(&FAIRLOG)?;
            Ok(transaction.now())
        })?;
        Ok(())
    }
}
