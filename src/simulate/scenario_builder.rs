//! Builds a scenario from a log: it keeps the requests and drops the decisions.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    ACTOR, Scenario,
    duration_model::{GrantAction, LogPosition, PhaseDuration, PhaseEnd, TICK, compute_medians},
    grant_tracker::{GrantKey, GrantTracker, Phase, TrackedGrant, Transition},
    scenario::{RoundSchedule, ScenarioEvent},
};
use crate::{
    Result,
    decide::Scheduler,
    event::{Cancelled, Ended, Ending, Event, Mode, Origin, Record},
    import::history::spread_over_hosts,
    model::{Demand, DemandId, GrantId, GrantState, Name, Outcome, Span, Timestamp},
    state::State,
};

/// Builds a [`Scenario`] from consecutive events of a log.
pub struct ScenarioBuilder {
    scheduler: Scheduler,
    scenario: Scenario,
    tracker: GrantTracker,
    /// The key and start of each live grant's open phase, which is the last recorded for that key.
    open_phases: FxHashMap<GrantId, (GrantKey, Timestamp)>,
    /// The duration of each phase that a request ended, by label.
    samples: FxHashMap<(Name, Phase), Vec<Span>>,
    withdrawn: FxHashSet<DemandId>,
    idle_intervals: Vec<(Timestamp, Timestamp)>,
    last_round_at: Timestamp,
    has_new_request: bool,
    /// Whether every event so far could have come from simulating a workload.
    is_workload_simulation: bool,
}

impl ScenarioBuilder {
    /// Starts at `start`, from the folds of the log up to then.
    pub fn new(scheduler: Scheduler, start: Timestamp) -> Self {
        let state = scheduler.state();
        let mut builder = Self {
            scenario: Scenario { start, ..Scenario::default() },
            tracker: GrantTracker::new(state),
            open_phases: FxHashMap::default(),
            samples: FxHashMap::default(),
            withdrawn: FxHashSet::default(),
            idle_intervals: Vec::new(),
            last_round_at: state.at,
            has_new_request: false,
            is_workload_simulation: state.mode == Mode::Simulated,
            scheduler,
        };
        for id in builder.state().grants.keys().copied().collect::<Vec<_>>() {
            let grant = builder.tracker.get_grant(id).expect("every live grant is tracked").clone();
            builder.open_phase(id, grant);
        }
        builder
    }

    /// The state after the events so far.
    pub fn state(&self) -> &State {
        self.scheduler.state()
    }

    /// Converts a demand of `state`'s log to a form that fairlog can place.
    pub fn to_placeable(state: &State, demand: &Demand) -> Demand {
        let mut demand = demand.clone();
        if state.mode == Mode::Observed && state.config.hosts.len() > 1 {
            spread_over_hosts(&mut demand);
        }
        demand
    }

    /// Adds the next event of the log.
    pub fn apply_event(&mut self, record: &Record) -> Result<()> {
        self.record_idle_interval(record.at);
        let position =
            || LogPosition { at: record.at, seq: record.seq, actor: record.actor.clone() };
        let is_request = record.origin != Origin::Decision;
        self.is_workload_simulation &= record.actor == ACTOR;
        let event = match &record.event {
            Event::Configured(configured) => {
                self.is_workload_simulation &= configured.revision == 1;
                Some(ScenarioEvent::Configure(configured.changes.clone()))
            }
            Event::HostMarked(marked) => Some(ScenarioEvent::Mark(marked.clone())),
            Event::Demanded(demand) => {
                Some(ScenarioEvent::Arrive(Self::to_placeable(self.state(), demand)))
            }
            Event::Cancelled(cancelled) => self.convert_cancel(cancelled, position()),
            Event::Round(round) => {
                self.scenario.seeds.push(round.seed);
                self.last_round_at = record.at;
                let follows_request = std::mem::take(&mut self.has_new_request);
                Some(ScenarioEvent::Round { follows_request })
            }
            Event::Rejected(rejected) => {
                self.scenario.assumed.never_started += self.count_waiting_units(rejected.demand);
                None
            }
            _ => None,
        };
        self.scenario.events.extend(event.map(|event| (position(), event)));
        self.has_new_request |= is_request;

        let previous = record.event.grant().and_then(|id| self.tracker.get_grant(id)).cloned();
        if let Some((id, transition)) = self.tracker.apply_event(record) {
            let (ends_phase, next) = match transition {
                Transition::PhaseStarted(grant) => (true, Some(grant.clone())),
                Transition::Rekeyed(_) => (false, None),
                Transition::Ended => (true, None),
            };
            if ends_phase && let Some(grant) = previous {
                let end = match infer_action(record, &grant) {
                    Some(action) if is_request => PhaseEnd::Requested(action, position()),
                    _ => {
                        let is_use =
                            grant.phase == Phase::InUse && self.open_phases.contains_key(&id);
                        self.scenario.assumed.interrupted += u64::from(is_use);
                        PhaseEnd::Censored
                    }
                };
                self.close_phase(id, &grant, record.at, end);
            }
            if let Some(grant) = next {
                self.open_phase(id, grant);
            }
        }
        self.scheduler.fold(record)
    }

    /// Ends the scenario at `horizon`. `is_end_of_log` says that the log has no later event.
    pub fn finish(mut self, horizon: Timestamp, is_end_of_log: bool) -> Scenario {
        self.record_idle_interval(horizon + TICK);
        let state = self.scheduler.state();
        let waiting_count: u64 = state.demands.values().map(|live| live.units_waiting()).sum();
        let is_observed = state.mode == Mode::Observed;
        let is_complete = if is_observed {
            waiting_count == 0
        } else {
            self.is_workload_simulation && self.scheduler.next_due_for_demands(state.at).is_none()
        };
        self.scenario.runs_to_completion = is_end_of_log && is_complete;
        for id in state.grants.keys().copied().collect::<Vec<_>>() {
            self.close_phase_at_horizon(id, horizon);
        }
        let Self { mut scenario, scheduler, withdrawn, mut samples, .. } = self;
        scenario.assumed.never_started += waiting_count;
        scenario.assumed.withdrawn = withdrawn.len() as u64;
        let mut overall_samples = FxHashMap::<_, Vec<Span>>::default();
        for ((_, phase), durations) in &samples {
            overall_samples.entry((Name::default(), *phase)).or_default().extend(durations);
        }
        samples.extend(overall_samples);
        scenario.durations.medians = compute_medians(samples);
        scenario.assumed.median_use =
            scenario.durations.medians.get(&(Name::default(), Phase::InUse)).copied();
        (scenario.horizon, scenario.config) = (horizon, Arc::clone(&scheduler.state().config));
        if !self.is_workload_simulation && !is_observed {
            scenario.schedule = RoundSchedule::Recorded { idle_intervals: self.idle_intervals };
            return scenario;
        }
        scenario.events.retain(|(_, event)| match event {
            ScenarioEvent::Arrive(demand) => !withdrawn.contains(&demand.id),
            event => !matches!(event, ScenarioEvent::Round { .. }),
        });
        // A simulated client stops at the end of whatever grace period the config gives it.
        for phases in scenario.durations.phases.values_mut() {
            phases.retain(|recorded| recorded.phase != Phase::Grace);
        }
        if is_observed {
            scenario.seeds.clear();
        }
        scenario
    }

    /// Closes the phase of a grant that is still live at `horizon`.
    fn close_phase_at_horizon(&mut self, id: GrantId, horizon: Timestamp) {
        let grant = self.tracker.get_grant(id).expect("every live grant is tracked").clone();
        let is_observed = self.state().mode == Mode::Observed;
        let Scenario { durations, assumed, runs_to_completion, .. } = &mut self.scenario;
        let end = match (grant.phase, &grant.key) {
            // A grant that a complete simulation never released has no duration in its workload.
            (Phase::InUse, GrantKey::Attempt(unit, _)) if *runs_to_completion && !is_observed => {
                durations.demand_durations.insert(unit.demand, None);
                PhaseEnd::Open
            }
            (Phase::InUse, GrantKey::Attempt(unit, _)) => {
                // The other hosts of an observed job have no record, and must last as long. A
                // longer estimate would extend the run past the history, and lower its utilization.
                if is_observed {
                    let duration = horizon - grant.since + TICK;
                    durations.demand_durations.insert(unit.demand, Some(duration));
                }
                assumed.still_running += 1;
                PhaseEnd::Censored
            }
            (phase, _) => {
                assumed.still_held += u64::from(phase == Phase::Held);
                PhaseEnd::Open
            }
        };
        self.close_phase(id, &grant, horizon, end);
    }

    /// Records the interval up to `next_event_at` if a round was due in it and none ran.
    fn record_idle_interval(&mut self, next_event_at: Timestamp) {
        let now = self.state().at;
        if next_event_at == now || self.state().mode == Mode::Observed {
            return;
        }
        let due = self.scheduler.next_due(self.last_round_at);
        let Some(due) = due.filter(|due| *due < next_event_at) else { return };
        match self.idle_intervals.last_mut() {
            Some((_, end)) if *end >= due.max(now) => *end = next_event_at,
            _ => self.idle_intervals.push((due.max(now), next_event_at)),
        }
    }

    /// A cancel that ends a grant in use becomes the end of that use, and so moves with it. Any
    /// other keeps its time.
    fn convert_cancel(
        &mut self,
        cancelled: &Cancelled,
        position: LogPosition,
    ) -> Option<ScenarioEvent> {
        let Cancelled { demand, lapsed: lease_expired } = *cancelled;
        let state = self.scheduler.state();
        if state.mode == Mode::Observed {
            self.withdrawn.insert(demand);
            return Some(ScenarioEvent::Cancel(cancelled.clone()));
        }
        let grants = state.demands.get(&demand)?.grants.iter().rev();
        let in_use = grants.copied().find(|id| state.grants[id].state == GrantState::InUse);
        self.scenario.assumed.never_started += self.count_waiting_units(demand);
        let Some((id, grant)) =
            in_use.and_then(|id| Some((id, self.tracker.get_grant(id)?.clone())))
        else {
            return Some(ScenarioEvent::Cancel(cancelled.clone()));
        };
        let (at, action) = (position.at, GrantAction::Cancel { demand, lease_expired });
        self.close_phase(id, &grant, at, PhaseEnd::Requested(action, position));
        None
    }

    fn count_waiting_units(&self, demand: DemandId) -> u64 {
        self.state().demands.get(&demand).map_or(0, |live| live.units_waiting())
    }

    fn open_phase(&mut self, id: GrantId, TrackedGrant { key, phase, since, .. }: TrackedGrant) {
        let durations = &mut self.scenario.durations;
        if let GrantKey::Attempt(unit, attempt @ 1..) = key {
            let last_attempt = durations.last_attempts.entry(unit).or_default();
            *last_attempt = attempt.max(*last_attempt);
        }
        let recorded = PhaseDuration { phase, duration: Span::ZERO, end: PhaseEnd::Open };
        durations.phases.entry(key.clone()).or_default().push(recorded);
        self.open_phases.insert(id, (key, since));
    }

    fn close_phase(&mut self, id: GrantId, grant: &TrackedGrant, now: Timestamp, end: PhaseEnd) {
        let Some((key, since)) = self.open_phases.remove(&id) else { return };
        let (durations, duration) = (&mut self.scenario.durations, now - since);
        if let PhaseEnd::Requested(action, _) = &end
            && !matches!(action, GrantAction::FailLaunch(_))
        {
            self.samples.entry((grant.label.clone(), grant.phase)).or_default().push(duration);
            if let (Phase::InUse, GrantKey::Attempt(unit, _)) = (grant.phase, &key) {
                durations.demand_durations.insert(unit.demand, Some(duration));
            }
        }
        if let Some(recorded) = durations.phases.get_mut(&key).and_then(|it| it.last_mut()) {
            (recorded.duration, recorded.end) = (duration, end);
        }
    }
}

/// Returns the request that would cause `record` for `grant`.
fn infer_action(record: &Record, grant: &TrackedGrant) -> Option<GrantAction> {
    Some(match &record.event {
        Event::Launched(launched) => GrantAction::Launch(launched.output.clone()),
        Event::Held(held) => GrantAction::Hold {
            reason: held.reason.clone(),
            duration: held.until.map(|until| until - record.at),
        },
        Event::Unheld(_) => GrantAction::Unhold,
        Event::Ended(_) if matches!(grant.phase, Phase::Grace | Phase::Deleting) => {
            GrantAction::Delete
        }
        Event::Ending(Ending { outcome, reason, requeue, .. })
        | Event::Ended(Ended { outcome, reason, requeue, .. }) => {
            let failed = *outcome == Outcome::Failed;
            let is_warm = matches!(grant.key, GrantKey::Warm(..));
            match reason {
                Some(reason)
                    if failed && grant.phase == Phase::Building && (*requeue || is_warm) =>
                {
                    GrantAction::FailLaunch(reason.clone())
                }
                _ => GrantAction::Release { failed, reason: reason.clone() },
            }
        }
        _ => return None,
    })
}
