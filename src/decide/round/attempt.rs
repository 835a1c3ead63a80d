//! One attempt to start a candidate: from its plan, through the last checks, to its events.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Candidate, PlacedUnit, Plan, Round};
use crate::{
    Error, Result,
    decide::{
        Scheduler,
        index::Unit,
        placement::HostId,
        reservation::Scope,
        resources::{self, Size},
    },
    event::{Claimed, Event, Granted},
    model::{GrantState, Name},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Granted,
    /// It will start when the grants in its way have ended.
    Nominated,
    Blocked,
}

/// A grant or claim of this round.
pub struct GrantRecord {
    pub unit: Arc<Unit>,
    /// The group's name in the demand.
    pub group: Name,
    pub host: HostId,
    /// The host's available capacity just before.
    pub available: Size,
    pub was_reserved: bool,
}

impl Round<'_> {
    pub fn try_schedule(
        &mut self,
        candidate: &Candidate,
        is_remainder: bool,
    ) -> Result<AttemptResult> {
        // A demand has one reservation, which is for one ask.
        let may_nominate =
            candidate.nominated_hosts.is_empty() && self.nominations.may_add(&candidate.unit);
        // Each further iteration follows a new reservation, of which a pass has a finite list.
        while let Some(plan) =
            self.plan_start(candidate).filter(|it| may_nominate || !it.is_deferred)
        {
            let hosts: SmallVec<HostId, 1> =
                plan.placed.iter().map(|it| it.selection.host).collect();
            // The overtaken demands are planned too, which must not overwrite this plan's trace.
            let trace = self.trace.take();
            let has_reserved = self.reserve_for_overtaken(candidate, &hosts)?;
            self.trace = trace;
            if !has_reserved {
                return self.apply_plan(candidate, plan, is_remainder);
            }
        }
        Ok(AttemptResult::Blocked)
    }

    fn apply_plan(
        &mut self,
        candidate: &Candidate,
        plan: Plan,
        mut is_remainder: bool,
    ) -> Result<AttemptResult> {
        let Scheduler { state, index, .. } = &mut *self.scheduler;
        let was_reserved = state.reservations.contains_key(&candidate.unit.demand);
        if !self.reservations.is_empty() {
            self.pass.needs_restart |= self.reservations.remove(index, candidate.unit.demand);
            for (usage, amount) in candidate.list_limits(state, &index.quotas) {
                self.reservations.charge(candidate, &Scope::Limit(usage.id), &amount);
            }
            for PlacedUnit { unit, selection, .. } in &plan.placed {
                self.reservations.charge(candidate, &Scope::Host(selection.host), &unit.spec.size);
            }
        }
        // A victim may leave more than the candidate needs, and its unit is pending again.
        // So may a warm grant, which the nominated units have not asked for.
        self.pass.needs_restart |=
            plan.has_victims || !plan.evictions.is_empty() && !self.nominations.is_empty();
        for (event, host) in plan.evictions {
            self.emit(event)?;
            self.reservations.invalidate_bounds();
            if let Some(host) = host {
                self.nominations.update_host(&self.scheduler.index, host);
            }
        }
        for placed in plan.placed {
            let host = placed.selection.host;
            if plan.is_deferred {
                self.nominations.add(self.scheduler, placed.unit, host);
            } else {
                self.grant_unit(placed, std::mem::take(&mut is_remainder), was_reserved)?;
                self.nominations.update_host(&self.scheduler.index, host);
            }
        }
        self.nominations.mark_changed(candidate.unit.demand);
        Ok(if plan.is_deferred { AttemptResult::Nominated } else { AttemptResult::Granted })
    }

    fn grant_unit(
        &mut self,
        placed: PlacedUnit,
        remainder: bool,
        was_reserved: bool,
    ) -> Result<()> {
        self.check_grant(&placed)?;
        let (Scheduler { state, index, .. }, PlacedUnit { unit, selection, claim }) =
            (&*self.scheduler, placed);
        let live = state.demands.get(&unit.demand);
        let (group, user) =
            live.map_or_default(|it| (it.demand.group.clone(), it.demand.user.clone()));
        let (round, ask, label) = (self.id, unit.ask, unit.label().clone());
        let wait_s = live.map(|live| self.now - live.waiting_since());
        self.grants.claimed.extend(claim);
        self.grants.records.push(GrantRecord {
            unit: Arc::clone(&unit),
            group: group.clone(),
            host: selection.host,
            available: index.get_available(selection.host),
            was_reserved,
        });
        if let Some((grant, wait_s)) = claim.zip(wait_s) {
            let demand = unit.demand;
            return self.emit(Claimed {
                grant,
                round,
                demand,
                ask,
                label,
                group,
                user,
                wait_s,
                remainder,
            });
        }
        let host = &index.placer.hosts()[selection.host];
        let event = Event::Granted(Granted {
            grant: state.last_grant.next(),
            round,
            demand: live.map(|live| live.demand.id),
            ask,
            label,
            group,
            user,
            host: host.name.clone(),
            other_hosts: Vec::new(),
            resources: unit.spec.resources.clone(),
            assignment: selection.assignment,
            state: match live {
                _ if host.driver => GrantState::Building,
                Some(_) => GrantState::InUse,
                None => GrantState::Ready,
            },
            wait_s,
            remainder,
            choice: selection.choice,
        });
        self.emit(event)
    }

    /// Checks capacity and limits against the folded state, independently of the planner. An error
    /// aborts the transaction, so nothing of the round is stored.
    fn check_grant(&self, PlacedUnit { unit, selection, claim }: &PlacedUnit) -> Result<()> {
        let (Scheduler { state, index, .. }, size) = (&*self.scheduler, &unit.spec.size);
        if claim.is_none() && !resources::fits(size, index.placer.free_capacity(selection.host)) {
            let host = &index.placer.hosts()[selection.host].name;
            return Err(Error::internal(format!("{} would over-commit host {host}", self.id)));
        }
        if index.quotas.has_limits(unit.group)
            && let Some(live) = state.demands.get(&unit.demand)
            && let Some(limit) = index.quotas.find_exceeded_limit(unit.group, &live.demand, size)
        {
            let setting = limit.rule.unwrap_or_default();
            return Err(Error::internal(format!(
                "{} would exceed {setting} for {}",
                self.id, unit.demand
            )));
        }
        Ok(())
    }

    pub(super) fn check_gangs_are_whole(&self) -> Result<()> {
        let gangs = self.grants.records.iter().map(|it| &it.unit).filter(|unit| unit.is_gang);
        for demand in gangs.map(|unit| unit.demand) {
            let pending_count = self.scheduler.state.demands[&demand].units_waiting();
            if pending_count > 0 {
                let message = format!(
                    "{} started gang {demand} in part: {pending_count} units are pending",
                    self.id
                );
                return Err(Error::internal(message));
            }
        }
        Ok(())
    }
}
