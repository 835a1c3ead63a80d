//! The loop that plays a scenario.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    ACTOR, Scenario, Variant,
    duration_model::LogPosition,
    event_queue::EventQueue,
    grant_tracker::{GrantTracker, Transition},
    scenario::{RoundSchedule, ScenarioEvent},
};
use crate::{
    Error, Result,
    decide::{Journal, Request, Scheduler, is_aged_out},
    event::{Configured, Event, Record},
    model::{Config, Timestamp, config::Change},
};

/// The maximum number of warm grants that one run may replace for exceeding `max-ready-age`.
const MAX_WARM_REPLACEMENTS: u64 = 10_000_000;

/// Under [`RoundSchedule::Batched`], one round follows 1 in this many of the planned actions, so
/// batching leaves at most that fraction of the grants' capacity idle.
const BATCH_DIVISOR: usize = 256;

pub(super) struct Runner<'a> {
    scenario: &'a Scenario,
    variant: &'a Variant,
    /// The scenario's remaining events.
    events: &'a [(LogPosition, ScenarioEvent)],
    scheduler: Scheduler,
    journal: Journal,
    tracker: GrantTracker,
    queue: EventQueue<'a>,
    /// The scenario's current config, without the variant.
    config: Arc<Config>,
    /// The number of rounds that emitted events.
    round_count: usize,
    last_round_at: Timestamp,
    /// Whether a request has been submitted since the last round.
    has_new_request: bool,
    /// Whether a request has been submitted that no recorded round will follow.
    needs_round: bool,
    warm_replacement_count: u64,
}

impl<'a> Runner<'a> {
    pub fn new(
        scenario: &'a Scenario,
        variant: &'a Variant,
        scheduler: Scheduler,
        records: Vec<Record>,
    ) -> Self {
        let state = scheduler.state();
        let tracker = GrantTracker::new(state);
        let mut queue = EventQueue::new(scenario);
        for id in state.grants.keys() {
            let grant = tracker.get_grant(*id).expect("every live grant is tracked");
            queue.schedule_action(*id, grant, state, scenario.start);
        }
        Self {
            events: &scenario.events,
            journal: Journal { now: scenario.start, actor: ACTOR, records },
            config: Arc::clone(&state.config),
            last_round_at: state.at,
            round_count: 0,
            warm_replacement_count: 0,
            has_new_request: false,
            needs_round: !scenario.schedule.is_recorded(),
            scenario,
            variant,
            scheduler,
            tracker,
            queue,
        }
    }

    pub fn run(
        mut self,
        mut sink: impl FnMut(&Scheduler, &mut Vec<Record>) -> Result<ControlFlow<()>>,
    ) -> Result<(Scheduler, Vec<Record>)> {
        if self.config.revision > 0 && !self.variant.is_empty() {
            self.needs_round |= self.configure_with_variant(&[])?;
        }
        loop {
            let now = self.journal.now;
            while self.submit_next_input(now)? {}
            let due = self.scheduler.next_due(self.last_round_at);
            if self.needs_round || self.get_round_time(due) == Some(now) {
                self.journal.actor = ACTOR;
                self.run_round()?;
            }
            self.check_warm_replacement_rate()?;
            if sink(&self.scheduler, &mut self.journal.records)?.is_break() {
                break;
            }
            let Some(next) = self.find_next_instant() else { break };
            self.journal.now = next.max(now);
        }
        Ok((self.scheduler, self.journal.records))
    }

    /// Refuses a run whose rate so far would take it past [`MAX_WARM_REPLACEMENTS`].
    fn check_warm_replacement_rate(&self) -> Result<()> {
        let Scenario { start, horizon, runs_to_completion, ref schedule, .. } = *self.scenario;
        if self.warm_replacement_count < MAX_WARM_REPLACEMENTS / 1_000
            || matches!(schedule, RoundSchedule::Batched)
        {
            return Ok(());
        }
        let mut end = horizon.max(self.journal.now);
        if runs_to_completion {
            let last_action = self.queue.iter().next_back().map(|((at, _), _)| at);
            let last_event = self.events.last().map(|(position, _)| position.at);
            end = last_action.into_iter().chain(last_event).fold(end, Timestamp::max);
        }
        let (total, elapsed) = (end - start, self.journal.now - start);
        let expected = self.warm_replacement_count as f64 * total.secs_f64() / elapsed.secs_f64();
        if expected <= MAX_WARM_REPLACEMENTS as f64 {
            return Ok(());
        }
        Err(Error::bad_input(format!(
            "max-ready-age would replace some {expected:.0} warm grants in the run's {total}; \
             the limit is {MAX_WARM_REPLACEMENTS}"
        ))
        .hint("raise max-ready-age, or run a shorter time"))
    }

    fn find_next_instant(&self) -> Option<Timestamp> {
        let Self { scenario, scheduler, last_round_at, .. } = self;
        let is_batched = matches!(scenario.schedule, RoundSchedule::Batched);
        let get_future_time = |due| self.get_round_time(due).filter(|at| *at > self.journal.now);

        let action_index = if is_batched { self.queue.iter().len() / BATCH_DIVISOR } else { 0 };
        let next_action = self.queue.iter().nth(action_index).map(|((at, _), _)| at);
        let next_event = self.events.first().map(|(position, _)| position.at);
        let next_input = next_action.into_iter().chain(next_event).min();
        let find_next_work = || {
            let next_round = get_future_time(scheduler.next_due_for_demands(*last_round_at));
            next_input.into_iter().chain(next_round).min()
        };
        if is_batched {
            return find_next_work();
        }
        let next_round = get_future_time(scheduler.next_due(*last_round_at));
        let next = next_input.into_iter().chain(next_round).min()?;
        // Warm grants expire indefinitely, so their expiry alone does not extend a run.
        let has_work = || next_input.is_some() || find_next_work().is_some();
        (next <= scenario.horizon || scenario.runs_to_completion && has_work()).then_some(next)
    }

    /// Returns when a round that is `due` would run.
    fn get_round_time(&self, due: Option<Timestamp>) -> Option<Timestamp> {
        let due = due?.max(self.journal.now);
        let RoundSchedule::Recorded { idle_intervals } = &self.scenario.schedule else {
            return Some(due);
        };
        match idle_intervals.get(idle_intervals.partition_point(|(_, end)| *end <= due)) {
            Some((start, end)) if *start <= due => Some(*end),
            _ => Some(due),
        }
    }

    /// Submits the earliest action or scenario event that is due by `now`. Returns whether there
    /// was one.
    fn submit_next_input(&mut self, now: Timestamp) -> Result<bool> {
        let event = self.events.first().filter(|(position, _)| position.at <= now);
        let action = self.queue.iter().next().filter(|((at, _), _)| *at <= now);
        match (action, event) {
            (Some((sort_key, grant)), _)
                if event.is_none_or(|(position, _)| sort_key <= (position.at, position.seq)) =>
            {
                let planned = self.queue.take_action(grant);
                self.needs_round |= sort_key.1 == 0;
                self.set_actor(planned.log_position);
                self.submit_request(planned.action.into_request(grant))?;
            }
            (_, Some((position, event))) => {
                self.events = &self.events[1..];
                self.needs_round |= !self.scenario.schedule.is_recorded();
                self.set_actor(Some(position));
                self.submit_scenario_event(event)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn set_actor(&mut self, position: Option<&LogPosition>) {
        self.journal.actor = match position {
            Some(position) if self.scenario.schedule.is_recorded() => position.actor.clone(),
            _ => ACTOR,
        };
    }

    fn submit_scenario_event(&mut self, event: &ScenarioEvent) -> Result<()> {
        let state = self.scheduler.state();
        let event: Event = match event {
            ScenarioEvent::Round { follows_request }
                if self.has_new_request || !follows_request =>
            {
                return self.run_round();
            }
            ScenarioEvent::Submit(demand) => {
                return self.submit_request(Request::Demand(vec![demand.clone()]));
            }
            ScenarioEvent::Configure(changes) if self.variant.is_empty() => {
                Configured { revision: state.config.revision + 1, changes: changes.clone() }.into()
            }
            ScenarioEvent::Configure(changes) => {
                self.config = Arc::new(self.config.revised(changes)?);
                return self.configure_with_variant(changes).map(drop);
            }
            ScenarioEvent::Arrive(demand) => {
                let mut demand = demand.clone();
                if !self.variant.is_empty()
                    && state.config.policy.group_rules != self.config.policy.group_rules
                {
                    self.scheduler.quotas().assign_group(&mut demand);
                }
                if !self.variant.is_empty() {
                    self.scheduler.quotas().apply_default_limit(&mut demand);
                }
                demand.into()
            }
            ScenarioEvent::Mark(marked) if state.config.hosts.contains_key(&marked.host) => {
                marked.clone().into()
            }
            ScenarioEvent::Cancel(cancelled) if state.demands.contains_key(&cancelled.demand) => {
                cancelled.clone().into()
            }
            // In this run its request has moved, or its host or demand no longer exists.
            ScenarioEvent::Round { .. } | ScenarioEvent::Mark(_) | ScenarioEvent::Cancel(_) => {
                return Ok(());
            }
        };
        self.has_new_request = true;
        self.track_grants(|scheduler, journal| scheduler.submit_event(event, journal))
    }

    /// Submits `changes` with the variant applied over them. Returns whether the config changed.
    fn configure_with_variant(&mut self, changes: &[Change]) -> Result<bool> {
        let mut draft = self.variant.draft(&self.config).0;
        draft.entries.splice(0..0, changes.iter().cloned());
        let changes = self.scheduler.state().config.plan(&draft, false)?.changes;
        if changes.is_empty() {
            return Ok(false);
        }
        self.submit_request(Request::Configure(changes))?;
        Ok(true)
    }

    fn run_round(&mut self) -> Result<()> {
        let seeds = &self.scenario.seeds;
        let seed_index = self.round_count.min(seeds.len().saturating_sub(1));
        let offset = (self.round_count - seed_index) as u32;
        let seed = seeds.get(seed_index).unwrap_or(&0).wrapping_add(offset);
        let start = self.journal.records.len();
        let round = self.track_grants(|scheduler, journal| scheduler.round(seed, journal))?;
        let aged_out = self.journal.records[start..].iter().filter(|it| is_aged_out(&it.event));
        self.warm_replacement_count += aged_out.count() as u64;
        self.round_count += usize::from(round.is_some());
        self.last_round_at = self.journal.now;
        (self.has_new_request, self.needs_round) = (false, false);
        Ok(())
    }

    fn submit_request(&mut self, request: Request) -> Result<()> {
        self.has_new_request = true;
        self.track_grants(|scheduler, journal| scheduler.submit(request, journal))
    }

    /// Runs `operation`, and schedules the next action of each grant that it changed.
    fn track_grants<T>(
        &mut self,
        operation: impl FnOnce(&mut Scheduler, &mut Journal) -> Result<T>,
    ) -> Result<T> {
        let start = self.journal.records.len();
        let value = operation(&mut self.scheduler, &mut self.journal)?;
        for record in &self.journal.records[start..] {
            let Some((id, transition)) = self.tracker.apply_event(record) else { continue };
            if let Event::Claimed(_) = record.event
                && let Transition::PhaseStarted(grant) | Transition::Rekeyed(grant) = transition
            {
                self.queue.reset_cursor(id, &grant.key);
            }
            match transition {
                Transition::PhaseStarted(grant) => {
                    self.queue.schedule_action(id, grant, self.scheduler.state(), record.at);
                }
                Transition::Rekeyed(_) => {}
                Transition::Ended => drop(self.queue.remove_grant(id)),
            }
        }
        Ok(value)
    }
}
