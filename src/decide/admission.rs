//! Request validation, and the decisions that follow from a request without a round.

use std::{collections::BTreeSet, fmt::Display};

use super::{
    Scheduler, gang,
    termination::{Termination, awaits_deletion},
};
use crate::{
    Error, Result,
    event::{Cancelled, Configured, Created, Event, Held, HostMarked, Launched, Rejected, Unheld},
    model::{
        Demand, DemandId, GrantId, GrantState, HostState, Name, Outcome, Refusal, Span, Timestamp,
        check_text, config::Change, limits,
    },
    state::{Grant, State},
};

/// An input to the scheduler. It is accepted or refused atomically.
#[derive(Clone, Debug)]
pub enum Request {
    /// Starts the log.
    Create(Created),
    /// Revises the config.
    Configure(Vec<Change>),
    /// Marks hosts up, drained or down.
    Mark {
        /// The hosts.
        hosts: Vec<Name>,
        /// Their new state.
        state: HostState,
        /// The reason to record.
        reason: Option<Name>,
    },
    /// Submits demands, which get consecutive ids.
    Demand(Vec<Demand>),
    /// Withdraws demands and ends their grants, except those that are held.
    Cancel {
        /// The demands.
        demands: Vec<DemandId>,
        /// Whether the cause is lease expiry.
        lease_expired: bool,
    },
    /// Releases grants, including held ones.
    Release {
        /// The grants.
        grants: Vec<GrantId>,
        /// Whether they end as `failed`.
        failed: bool,
        /// The reason to record.
        reason: Option<Name>,
    },
    /// Holds grants for inspection.
    Hold {
        /// The grants.
        grants: Vec<GrantId>,
        /// The reason to record.
        reason: Option<Name>,
        /// The time until the holds expire.
        duration: Option<Span>,
    },
    /// Removes holds.
    Unhold(Vec<GrantId>),
    /// A driver launched a grant.
    Launched(Launched),
    /// A driver could not launch a grant. Its unit is requeued.
    LaunchFailed {
        /// The grant.
        grant: GrantId,
        /// The driver's error message.
        reason: Name,
    },
    /// A driver deleted a grant that was ending.
    Deleted(GrantId),
}

impl Request {
    /// Validates the request and returns the events that record it.
    pub(super) fn into_events(self, scheduler: &Scheduler, now: Timestamp) -> Result<Vec<Event>> {
        let state = scheduler.state();
        if matches!(self, Self::Create(_)) != (state.seq == 0) {
            return Err(Error::conflict("a log is created once, before anything else"));
        }
        if let Some(text) = self.get_free_text() {
            check_text("reason or output", text)?;
        }
        let find_building_grant =
            |id| find_grant_in_states(state, id, &[GrantState::Building], "is not being launched");
        match self {
            Self::Create(created) => Ok(vec![created.into()]),
            Self::Configure(changes) => {
                let config = state.config.revised(&changes)?;
                config.check()?;
                Ok(vec![Configured { revision: config.revision, changes }.into()])
            }
            Self::Mark { hosts, state: new_state, reason } => map_unique(hosts, |host| {
                if !state.config.hosts.contains_key(&host) {
                    let error = Error::not_found(format!("there is no host {host}"));
                    return Err(error.suggest(&host, state.config.hosts.keys()));
                }
                Ok(HostMarked { host, state: new_state, reason: reason.clone() }.into())
            }),
            Self::Demand(demands) => {
                demands.iter().try_for_each(Demand::check)?;
                let units = demands.iter().map(Demand::count).sum();
                let limit = limits::UNITS_PER_REQUEST;
                if limit < units {
                    let message = format!("{units} units at once; the limit is {limit}");
                    return Err(Error::bad_input(message));
                }
                let numbered = demands.into_iter().zip(state.last_demand.0 + 1..);
                let events = numbered.map(|(mut demand, id)| {
                    demand.id = DemandId(id);
                    scheduler.quotas().assign_group(&mut demand);
                    scheduler.quotas().apply_default_limit(&mut demand);
                    Ok(demand.into())
                });
                events.collect()
            }
            Self::Cancel { demands, lease_expired } => map_unique(demands, |demand| {
                if !state.demands.contains_key(&demand) {
                    return Err(build_not_found_error("demand", demand, state.last_demand));
                }
                Ok(Cancelled { demand, lapsed: lease_expired }.into())
            }),
            Self::Release { grants, failed, reason } => map_unique(grants, |id| {
                let grant = find_grant(state, id)?;
                if awaits_deletion(grant) {
                    return Err(Error::conflict(format!("{id} is already being deleted")));
                }
                let outcome = if failed { Outcome::Failed } else { Outcome::Released };
                let termination = Termination { reason: reason.clone(), ..outcome.into() };
                Ok(termination.into_stopped_event(state, grant))
            }),
            Self::Hold { grants, reason, duration } => map_unique(grants, |grant| {
                let states = [GrantState::Ready, GrantState::InUse, GrantState::Held];
                find_grant_in_states(state, grant, &states, "cannot be held")?;
                let until = duration.map(|duration| now + duration);
                Ok(Held { grant, reason: reason.clone(), until }.into())
            }),
            Self::Unhold(grants) => map_unique(grants, |grant| {
                find_grant_in_states(state, grant, &[GrantState::Held], "has no hold to lift")?;
                Ok(Unheld { grant }.into())
            }),
            Self::Launched(launched) => {
                find_building_grant(launched.grant)?;
                Ok(vec![launched.into()])
            }
            Self::LaunchFailed { grant, reason } => {
                let grant = find_building_grant(grant)?;
                let (reason, requeue) = (Some(reason), grant.is_active());
                let termination = Termination { reason, requeue, ..Outcome::Failed.into() };
                Ok(vec![termination.into_stopped_event(state, grant)])
            }
            Self::Deleted(grant) => {
                let states = [GrantState::Ending];
                let grant = find_grant_in_states(state, grant, &states, "is not being deleted")?;
                Ok(vec![Termination::from(Outcome::Released).into_deleted_event(grant)])
            }
        }
    }

    fn get_free_text(&self) -> Option<&Name> {
        match self {
            Self::Mark { reason, .. }
            | Self::Release { reason, .. }
            | Self::Hold { reason, .. } => reason.as_ref(),
            Self::Launched(Launched { output: text, .. })
            | Self::LaunchFailed { reason: text, .. } => Some(text),
            _ => None,
        }
    }
}

/// Maps each distinct item to an event.
fn map_unique<T: Ord + Clone>(
    items: Vec<T>,
    event: impl FnMut(T) -> Result<Event>,
) -> Result<Vec<Event>> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).map(event).collect()
}

fn find_grant(state: &State, id: GrantId) -> Result<&Grant> {
    let grant = state.grants.get(&id).map(Box::as_ref);
    grant.ok_or_else(|| build_not_found_error("grant", id, state.last_grant))
}

fn find_grant_in_states<'a>(
    state: &'a State,
    id: GrantId,
    states: &[GrantState],
    error_suffix: &str,
) -> Result<&'a Grant> {
    let grant = find_grant(state, id)?;
    if !states.contains(&grant.state) {
        return Err(Error::conflict(format!("{id} is {} and {error_suffix}", grant.state)));
    }
    Ok(grant)
}

fn build_not_found_error<Id: Ord + Default + Display>(noun: &str, id: Id, last: Id) -> Error {
    let message = if id > last || id == Id::default() {
        format!("there is no {noun} {id}")
    } else {
        format!("{noun} {id} has already ended")
    };
    Error::not_found(message).hint(format!("`fairlog list {noun}s` shows those that are live"))
}

/// Returns the decisions that `request` requires immediately. It must already be folded.
pub(super) fn derive_consequences(scheduler: &Scheduler, request: &Event) -> Vec<Event> {
    let state = scheduler.state();
    match request {
        Event::Demanded(demand) => match find_refusal(scheduler, demand) {
            Some(refusal) => vec![Rejected { demand: demand.id, refusal }.into()],
            None => Vec::new(),
        },
        Event::Cancelled(cancelled) => {
            let Some(live) = state.demands.get(&cancelled.demand) else { return Vec::new() };
            let expired = || Termination::new(Outcome::Expired, "its lease ran out");
            let released = || Termination::new(Outcome::Released, "cancelled");
            let grants = live.grants.iter().map(|id| &state.grants[id]);
            let events = grants.filter_map(|grant| match grant.state {
                GrantState::Held => None,
                _ if awaits_deletion(grant) => None,
                _ if cancelled.lapsed => Some(expired().into_stopped_event(state, grant)),
                GrantState::Ending => None,
                _ => Some(released().into_interrupt_event(state, grant, state.at, Span::ZERO)),
            });
            events.collect()
        }
        Event::Configured(_) => release_stale_warm_grants(scheduler, true),
        Event::HostMarked(_) | Event::Unheld(_) => release_stale_warm_grants(scheduler, false),
        _ => Vec::new(),
    }
}

/// Releases the warm grants that no demand could claim and, if `trim`, those above min-ready.
fn release_stale_warm_grants(Scheduler { state, index, .. }: &Scheduler, trim: bool) -> Vec<Event> {
    let (placer, mut events) = (&index.placer, Vec::new());
    for pool in index.warm_pools.values() {
        let (spec, mut kept_count) = (&pool.unit.spec, 0);
        for grant in pool.iter_grants().map(|id| &state.grants[&id]) {
            let host = placer.find_host_id(&grant.host);
            let reason = match host.filter(|host| placer.is_feasible(spec, *host)) {
                Some(host) if !placer.is_up(host) => "its host is not up",
                Some(_) if trim && kept_count >= pool.min_ready => "min-ready was lowered",
                Some(host)
                    if grant.resources == spec.resources
                        && placer.is_assignment_valid(spec, host, grant.assignment.as_deref()) =>
                {
                    kept_count += 1;
                    continue;
                }
                _ => "its label or host changed",
            };
            let termination = Termination::new(Outcome::Released, reason);
            events.push(termination.into_stopped_event(state, grant));
        }
    }
    events
}

/// Returns why a demand that has just arrived could never be served.
fn find_refusal(Scheduler { state, index, .. }: &Scheduler, demand: &Demand) -> Option<Refusal> {
    if demand.queue_anyway {
        return index.quotas.find_refusal(demand, &index.placer.axes().zero_size());
    }
    let units = index.list_pending_units(state, demand.id);
    let mut specs = units.iter().map(|(unit, _)| &unit.spec);
    if let Some(refusal) = specs.clone().find_map(|spec| index.placer.find_refusal(spec)) {
        Some(refusal)
    } else if !demand.gang {
        specs.find_map(|spec| index.quotas.find_refusal(demand, &spec.size))
    } else if gang::is_too_large(index, demand, &units) {
        let together = demand.together.as_deref().cloned();
        Some(Refusal::GangTooLarge { wanted: demand.count(), together })
    } else {
        index.quotas.find_refusal(demand, &gang::sum_sizes(&units))
    }
}
