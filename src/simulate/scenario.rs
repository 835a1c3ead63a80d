//! The external inputs of a pool, independent of any scheduler's decisions.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    ACTOR, Variant,
    duration_model::{DurationModel, LogPosition},
    runner::Runner,
};
use crate::{
    Result,
    decide::Scheduler,
    event::{Cancelled, HostMarked, Record},
    import::history::Job,
    model::{Config, Demand, DemandId, Span, Timestamp, config::Change},
    state::State,
};

/// Timed arrivals and config changes, with the durations of use, hold and launch.
#[derive(Debug, Default)]
pub struct Scenario {
    /// The time of its first instant.
    pub start: Timestamp,
    /// The end of its source log.
    pub horizon: Timestamp,
    /// Whether it continues past `horizon` until no work remains.
    pub runs_to_completion: bool,
    /// What its source log does not record.
    pub assumed: Assumed,
    /// The config at `horizon`.
    pub config: Arc<Config>,
    pub(super) events: Vec<(LogPosition, ScenarioEvent)>,
    pub(super) durations: DurationModel,
    pub(super) schedule: RoundSchedule,
    /// The seed of each round in order. Later rounds increment the last seed.
    pub(super) seeds: Vec<u32>,
}

/// Counts of the units whose durations the source log does not record.
#[derive(Clone, Debug, Default)]
pub struct Assumed {
    /// Units that never started.
    pub never_started: u64,
    /// Grants still in use at the end.
    pub still_running: u64,
    /// Grants still held at the end.
    pub still_held: u64,
    /// Uses that were preempted or reached their limit.
    pub interrupted: u64,
    /// Observed jobs that were withdrawn before they ran, and are omitted.
    pub withdrawn: u64,
    /// The median duration of use, over all labels.
    pub median_use: Option<Span>,
}

/// An input with a fixed time.
#[derive(Debug)]
pub(super) enum ScenarioEvent {
    Configure(Vec<Change>),
    Mark(HostMarked),
    /// A demand from a workload, not yet validated or assigned to a group.
    Submit(Demand),
    /// A demand from a log. It keeps its id.
    Arrive(Demand),
    Cancel(Cancelled),
    /// A recorded round, with whether a request came between it and the previous one.
    Round {
        follows_request: bool,
    },
}

/// When rounds run.
#[derive(Debug, Default)]
pub(super) enum RoundSchedule {
    /// At each instant: releases, then arrivals, then one round.
    #[default]
    Immediate,
    /// As in the source log, for inputs whose time is unchanged. A live log has requests with no
    /// round after them, and without a server nothing expires until the next command.
    Recorded {
        /// The intervals, in order, during which a round was due and none ran.
        idle_intervals: Vec<(Timestamp, Timestamp)>,
    },
    /// As `Immediate`, with fewer rounds: in a large pool consecutive releases share one, and the
    /// expiry of a warm grant waits for the next.
    Batched,
}

impl RoundSchedule {
    pub fn is_recorded(&self) -> bool {
        matches!(self, Self::Recorded { .. })
    }
}

impl Scenario {
    pub(super) fn from_jobs(config: Vec<Change>, jobs: Vec<Job>, seed: u32) -> Self {
        let start = jobs.first().map_or(Timestamp::EPOCH, |job| job.at);
        let demand_durations = (1..).map(DemandId).zip(jobs.iter().map(|job| job.duration));
        let durations =
            DurationModel { demand_durations: demand_durations.collect(), ..Default::default() };
        let arrivals = jobs.into_iter().map(|job| (job.at, ScenarioEvent::Submit(job.demand)));
        let events = [(start, ScenarioEvent::Configure(config))].into_iter().chain(arrivals);
        Self {
            start,
            horizon: start,
            runs_to_completion: true,
            events: events
                .map(|(at, event)| (LogPosition { at, seq: 0, actor: ACTOR }, event))
                .collect(),
            durations,
            seeds: vec![seed],
            ..Self::default()
        }
    }

    /// Builds the future of `state` from `now`, with no arrivals. `estimate_duration` returns how
    /// long a demand is expected to use each grant, or `None` for indefinitely.
    pub fn from_state(
        state: &State,
        now: Timestamp,
        mut estimate_duration: impl FnMut(&Demand) -> Option<Span>,
    ) -> Self {
        let demands = state.demands.values().map(|live| &live.demand);
        let demand_durations = demands.map(|it| (it.id, estimate_duration(it))).collect();
        Self {
            start: now,
            horizon: now,
            runs_to_completion: true,
            config: Arc::clone(&state.config),
            durations: DurationModel { demand_durations, ..DurationModel::default() },
            schedule: RoundSchedule::Batched,
            ..Self::default()
        }
    }

    /// Plays the scenario from `scheduler` under `variant`, and returns the remaining events. After
    /// each instant, `sink` gets the scheduler and may drain the events, which begin with `records`.
    pub fn play(
        &self,
        scheduler: Scheduler,
        records: Vec<Record>,
        variant: &Variant,
        mut sink: impl FnMut(&Scheduler, &mut Vec<Record>) -> Result<()>,
    ) -> Result<(Scheduler, Vec<Record>)> {
        Runner::new(self, variant, scheduler, records)
            .run(|scheduler, records| sink(scheduler, records).map(ControlFlow::Continue))
    }

    /// Plays the scenario from `scheduler` until `should_stop` returns `Break`, and returns that
    /// value, or `None` if the scenario ends first. `should_stop` gets the state after each
    /// instant, and that instant's events.
    pub fn play_until<T>(
        &self,
        scheduler: Scheduler,
        mut should_stop: impl FnMut(&State, &[Record]) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let mut result = None;
        Runner::new(self, &Variant::default(), scheduler, Vec::new()).run(
            |scheduler, records| {
                let flow = should_stop(scheduler.state(), records);
                records.clear();
                Ok(flow.map_break(|value| result = Some(value)))
            },
        )?;
        Ok(result)
    }

    /// Refuses a variant with a part that applies to no config from `opening` on. Otherwise returns
    /// the notes about it.
    pub fn check_variant(&self, opening: &Config, variant: &Variant) -> Result<Vec<String>> {
        let revisions = self.events.iter().filter_map(|(_, event)| match event {
            ScenarioEvent::Configure(changes) => Some(changes),
            _ => None,
        });
        let later_configs = revisions.scan(opening.clone(), |config, changes| {
            *config = config.revised(changes).ok()?;
            Some(config.clone())
        });
        // The final config is tried first, because a variant is nearly always written against it.
        variant.check([&self.config, opening].into_iter().cloned().chain(later_configs))
    }
}
