//! What a token may do, beyond what its role settles.

use super::{Role, Token};
use crate::{
    Code, Error, Result,
    api::Action,
    decide::Scheduler,
    model::{Demand, DemandId, GrantId, GrantState, Span, Timestamp},
    state::State,
};

impl Token {
    /// Refuses a token whose role is less than `role`.
    pub(super) fn require(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(self.refuse(format!("has the role {}, and this needs {role}", self.role)))
    }

    /// Refuses an action that this token may not take. Fills in the user of a demand, and caps the
    /// duration of a hold that starts at `now`.
    pub(super) fn admit(
        &self,
        action: &mut Action,
        scheduler: &Scheduler,
        now: Timestamp,
    ) -> Result<()> {
        let state = scheduler.state();
        match action {
            Action::Demand(demands) => {
                demands.iter_mut().try_for_each(|demand| self.admit_demand(demand, scheduler))
            }
            Action::Cancel(demands) => demands.iter().try_for_each(|id| self.owns(*id, state)),
            Action::Finish { demand, hold_duration, .. } => {
                let grants = state.demands.get(demand).into_iter().flat_map(|live| &live.grants);
                let in_use = grants.filter(|id| state.grants[*id].state == GrantState::InUse);
                self.cap_hold_duration(hold_duration, in_use, state, now);
                self.owns(*demand, state)
            }
            Action::Release { grants, .. } => {
                grants.iter().try_for_each(|id| self.owns_grant(*id, state))
            }
            Action::Hold { grants, length, .. } => {
                self.cap_hold_duration(length, grants.iter(), state, now);
                grants.iter().try_for_each(|id| self.owns_grant(*id, state))
            }
            Action::Unhold(grants) => {
                grants.iter().try_for_each(|id| self.admit_unhold(*id, state))
            }
            _ => self.require(Role::Admin),
        }
    }

    /// Refuses another user's demand. What is not live is left for the action itself to refuse.
    pub(super) fn owns(&self, id: DemandId, state: &State) -> Result<()> {
        match state.demands.get(&id) {
            Some(live) if self.role != Role::Admin && live.demand.user != *self.user() => {
                Err(self.refuse(format!("acts for {}, and {id} is not theirs", self.user())))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn speaks_for(&self, host: &str) -> Result<()> {
        if self.role == Role::Admin || self.hosts.iter().any(|own| own == host) {
            return Ok(());
        }
        Err(self.refuse(format!("does not speak for the host {host}")))
    }

    fn owns_grant(&self, id: GrantId, state: &State) -> Result<()> {
        match state.grants.get(&id).map(|grant| grant.demand) {
            Some(Some(demand)) => self.owns(demand, state),
            Some(None) => self.require(Role::Admin),
            None => Ok(()),
        }
    }

    /// Returns when the limit of grant `id` expires, if it has one that this token may not extend.
    fn get_binding_deadline(&self, id: GrantId, state: &State) -> Option<Timestamp> {
        if self.role == Role::Admin || !state.config.policy.enforce_limits {
            return None;
        }
        let grant = state.grants.get(&id)?;
        Some(grant.used_from? + state.demand_of(grant)?.limit?)
    }

    /// Shortens `duration` to the earliest deadline of `grants`, because a hold suspends a limit.
    fn cap_hold_duration<'a>(
        &self,
        duration: &mut Option<Span>,
        grants: impl Iterator<Item = &'a GrantId>,
        state: &State,
        now: Timestamp,
    ) {
        let deadlines = grants.filter_map(|id| self.get_binding_deadline(*id, state));
        *duration = deadlines.map(|deadline| deadline.max(now) - now).chain(*duration).min();
    }

    fn admit_unhold(&self, id: GrantId, state: &State) -> Result<()> {
        self.owns_grant(id, state)?;
        if self.get_binding_deadline(id, state).is_some() {
            let error = self.refuse(format!("may not unhold {id}, which would restart its limit"));
            return Err(error.hint("release the grant, or ask an admin to unhold it"));
        }
        Ok(())
    }

    fn admit_demand(&self, demand: &mut Demand, scheduler: &Scheduler) -> Result<()> {
        if demand.user.is_empty() {
            demand.user = self.user().clone();
        }
        if self.role != Role::Admin && demand.user != *self.user() {
            return Err(self.refuse(format!("acts for {}, not {}", self.user(), demand.user)));
        }
        if let ([only], "") = (self.groups.as_slice(), demand.group.as_str()) {
            demand.group = only.clone();
        }
        if self.role == Role::Admin || self.groups.is_empty() && demand.priority <= 0 {
            return Ok(());
        }
        // What counts is the group that the config's rules put it in. Only the token's own
        // spelling is let through, since two declared groups may differ in nothing but case.
        let mut placed = demand.clone();
        scheduler.quotas().assign_group(&mut placed);
        // A configured maximum applies to every actor, and the scheduler enforces it.
        if demand.priority > 0 && !scheduler.quotas().has_max_priority(&placed.group) {
            let error = self.refuse(format!("may not set priority {}, above 0", demand.priority));
            return Err(error.hint("an admin can set `max-priority` in the policy or on a group"));
        }
        let is_within = |own: &str| {
            let rest = placed.group.strip_prefix(own);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if self.groups.is_empty() || self.groups.iter().any(|own| is_within(own)) {
            return Ok(());
        }
        Err(self.refuse(format!("may ask only in {}", self.groups.join(", "))))
    }

    pub(super) fn refuse(&self, why: String) -> Error {
        Error::new(Code::Forbidden, format!("the token {} {why}", self.name))
    }
}
