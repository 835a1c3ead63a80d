//! Grant termination: the workload stops, the driver deletes the grant, and only then is its
//! capacity free. A step is skipped if there is no running workload or no driver.

use crate::{
    event::{Ended, Ending, Event},
    model::{DemandId, GrantState, Name, Outcome, Span, Timestamp},
    state::{Grant, State},
};

const MAX_READY_AGE_REASON: &str = "max-ready-age";

/// The outcome and reason with which a grant ends.
#[derive(Clone, Debug)]
pub(super) struct Termination {
    pub outcome: Outcome,
    pub reason: Option<Name>,
    pub for_demand: Option<DemandId>,
    pub requeue: bool,
}

impl Termination {
    pub fn new(outcome: Outcome, reason: &'static str) -> Self {
        Self { outcome, reason: Some(Name::new_static(reason)), for_demand: None, requeue: false }
    }

    /// Ends a grant that may be in use. A leased grant keeps its capacity until the client reports
    /// that it has stopped, even if `grace` is zero.
    pub fn into_interrupt_event(
        self,
        state: &State,
        grant: &Grant,
        now: Timestamp,
        grace: Span,
    ) -> Event {
        if grant.state == GrantState::InUse && (grace > Span::ZERO || is_leased(state, grant)) {
            self.into_ending_event(grant, Some(now + grace))
        } else {
            self.into_stopped_event(state, grant)
        }
    }

    /// Ends a grant whose workload has stopped.
    pub fn into_stopped_event(self, state: &State, grant: &Grant) -> Event {
        match state.config.hosts.get(&grant.host) {
            Some(host) if host.driver => self.into_ending_event(grant, None),
            _ => self.into_deleted_event(grant),
        }
    }

    /// Ends a grant that no longer exists on its host.
    pub fn into_deleted_event(self, grant: &Grant) -> Event {
        let Self { outcome, reason, for_demand, requeue } = self.keep_existing_outcome(grant);
        Ended { grant: grant.id, outcome, reason, for_demand, requeue }.into()
    }

    fn into_ending_event(self, grant: &Grant, until: Option<Timestamp>) -> Event {
        let Self { outcome, reason, for_demand, requeue } = self.keep_existing_outcome(grant);
        Ending { grant: grant.id, outcome, reason, for_demand, requeue, until }.into()
    }

    /// A grant that is already terminating keeps its original outcome.
    fn keep_existing_outcome(self, grant: &Grant) -> Self {
        grant.outcome.map_or(self, Self::from)
    }
}

impl From<Outcome> for Termination {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, reason: None, for_demand: None, requeue: false }
    }
}

pub(super) fn is_leased(state: &State, grant: &Grant) -> bool {
    state.demand_of(grant).is_some_and(|demand| demand.lease.is_some())
}

/// Whether `grant` is terminating and waits only for its driver.
pub(super) fn awaits_deletion(grant: &Grant) -> bool {
    grant.state == GrantState::Ending && grant.until.is_none()
}

/// Returns the time at which `grant` expires without a request, if it does.
pub(super) fn get_expiry_time(state: &State, grant: &Grant) -> Option<Timestamp> {
    let policy = &state.config.policy;
    match grant.state {
        GrantState::Building => None,
        GrantState::Ready => {
            Some(grant.since + state.config.labels.get(&grant.label)?.max_ready_age?)
        }
        GrantState::InUse if policy.enforce_limits => {
            Some(grant.used_from? + state.demand_of(grant)?.limit?)
        }
        GrantState::InUse => None,
        GrantState::Held => {
            grant.until.into_iter().chain(policy.max_hold_age.map(|age| grant.since + age)).min()
        }
        GrantState::Ending if is_leased(state, grant) => None,
        GrantState::Ending => grant.until,
    }
}

/// Builds the event for a grant that has reached [`get_expiry_time`].
pub(super) fn build_expiry_event(state: &State, grant: &Grant, now: Timestamp) -> Event {
    let reason = match grant.state {
        GrantState::Ready => MAX_READY_AGE_REASON,
        GrantState::Held => "the hold ran out",
        _ => "it reached its limit",
    };
    Termination::new(Outcome::Expired, reason).into_interrupt_event(state, grant, now, Span::ZERO)
}

/// Whether `event` terminates a warm grant for exceeding `max-ready-age`.
pub fn is_aged_out(event: &Event) -> bool {
    match event {
        Event::Ending(Ending { reason, .. }) | Event::Ended(Ended { reason, .. }) => {
            reason.as_deref() == Some(MAX_READY_AGE_REASON)
        }
        _ => false,
    }
}
