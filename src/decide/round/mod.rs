//! One round of decisions.
//!
//! A round runs a pass over the [phases](phases::Phase). A preemption or a changed reservation can
//! unblock demands that the pass has already tried, so another pass follows, up to [`MAX_PASSES`].

mod attempt;
mod candidate;
mod deferral;
mod host_exclusion;
mod phases;
mod planner;
mod queue_iterator;
mod sandbox;
mod search;
mod time_slice;
mod warm_pool;

use std::{collections::BTreeSet, sync::Arc};

pub use self::{
    attempt::{AttemptResult, GrantRecord},
    candidate::{Candidate, LimitConflict, PreemptionRights},
    host_exclusion::{ExclusionTrace, HostExclusion, TraceTarget},
    planner::{HostCheck, HostRange, Plan, Planner},
    sandbox::{PlacedUnit, Sandbox},
};
use self::{deferral::Deferral, host_exclusion::HeadOfLineBlocks};
use super::{
    Journal, RULES_VERSION, Scheduler,
    preemption::{FailedPreemptions, NominationTable},
    reservation::{BlockedDemands, ReservationTable},
    termination,
};
use crate::{
    Result,
    event::{self, Event, Origin, Record},
    fault_injection::is_injected,
    model::{Config, GrantId, RoundId, Span, Timestamp},
};

/// The last pass neither preempts nor changes a standing reservation, so it needs no successor.
const MAX_PASSES: u32 = 4;

/// Returns the seed of the random choices for one grant.
pub fn derive_grant_seed(round_seed: u32, grant: GrantId) -> u64 {
    (u64::from(round_seed) << 32) ^ grant.0
}

/// What a round knows beyond the scheduler's state.
pub struct Round<'a> {
    pub scheduler: &'a mut Scheduler,
    pub config: Arc<Config>,
    pub now: Timestamp,
    pub overdue_threshold: Span,
    pub reservations: ReservationTable,
    pub nominations: NominationTable,
    pub grants: RoundGrants,
    pub pass: Pass,
    journal: &'a mut Journal,
    observer: &'a mut dyn FnMut(&[Record]),
    trace: Option<&'a mut ExclusionTrace>,
    id: RoundId,
    seed: u32,
    /// Whether the `round` event has been emitted.
    has_begun: bool,
}

/// What one pass has learnt from the demands that it tried.
#[derive(Default)]
pub struct Pass {
    pub is_last: bool,
    /// Set when a preemption or a reservation change frees capacity.
    pub needs_restart: bool,
    pub blocked: BlockedDemands,
    pub head_of_line: HeadOfLineBlocks,
    deferral: Deferral,
    failed_preemptions: FailedPreemptions,
}

/// The grants and claims of this round. None of them is preempted in it.
#[derive(Default)]
pub struct RoundGrants {
    pub records: Vec<GrantRecord>,
    /// The last grant before the round.
    previous: GrantId,
    claimed: BTreeSet<GrantId>,
}

impl RoundGrants {
    pub fn contains(&self, grant: GrantId) -> bool {
        grant > self.previous || self.claimed.contains(&grant)
    }
}

pub(super) fn run_round<'a>(
    scheduler: &'a mut Scheduler,
    seed: u32,
    journal: &'a mut Journal,
    observer: &'a mut dyn FnMut(&[Record]),
    trace: Option<&'a mut ExclusionTrace>,
) -> Result<Option<RoundId>> {
    let state = &scheduler.state;
    let mut round = Round {
        config: Arc::clone(&state.config),
        now: journal.now.max(state.at),
        overdue_threshold: scheduler.fair_share.get_overdue_threshold(&state.config.policy),
        reservations: ReservationTable::default(),
        nominations: NominationTable::default(),
        grants: RoundGrants { previous: state.last_grant, ..RoundGrants::default() },
        pass: Pass::default(),
        id: state.last_round.next(),
        has_begun: false,
        scheduler,
        journal,
        observer,
        trace,
        seed,
    };
    if round.scheduler.fair_share.is_round_pending {
        round.begin()?;
    }
    round.expire_grants()?;
    round.scheduler.index.quotas.update_preemption_thresholds();
    round.load_nominations()?;
    let mut group_order = round.run_pass(1)?;
    for number in 2..=MAX_PASSES {
        if round.pass.needs_restart {
            group_order = round.run_pass(number)?;
        }
    }
    // After the passes, or a later one could reclaim what an earlier one had just built.
    round.replenish_warm_pools()?;
    round.record_nominations()?;
    round.record_wait_causes(&group_order)?;
    round.trace_pending_demand();
    round.unload_nominations();
    round.check_gangs_are_whole()?;
    Ok(round.has_begun.then_some(round.id))
}

impl Round<'_> {
    fn expire_grants(&mut self) -> Result<()> {
        while let Some(id) = self.scheduler.index.host_grants.find_expired(self.now) {
            let state = &self.scheduler.state;
            self.emit(termination::build_expiry_event(state, &state.grants[&id], self.now))?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        let seed = self.seed ^ u32::from(is_injected("wrong-round-seed"));
        let round = event::Round { round: self.id, seed, rules_version: RULES_VERSION };
        self.scheduler.emit(Origin::Decision, round.into(), self.journal)
    }

    /// Appends a decision to the journal and folds it.
    pub fn emit(&mut self, event: impl Into<Event>) -> Result<()> {
        self.begin()?;
        self.pass.failed_preemptions.clear();
        self.scheduler.emit(Origin::Decision, event.into(), self.journal)?;
        (self.observer)(&self.journal.records);
        Ok(())
    }
}
