//! Virtual time: the real scheduler, driven by a [`Scenario`] instead of a clock.
//!
//! A simulation builds its scenario from a workload, a what-if from a log, and a start estimate from
//! the live state. One runner plays all three.

mod duration_model;
mod event_queue;
mod grant_tracker;
mod runner;
mod scenario;
mod scenario_builder;
mod variant;

pub use self::{
    scenario::{Assumed, Scenario},
    scenario_builder::ScenarioBuilder,
    variant::Variant,
};
use crate::{
    Result,
    decide::{Journal, Scheduler},
    engine,
    event::{Mode, Record},
    import::history::Job,
    model::{Config, Name, config::Draft},
};

/// The actor of simulated events.
const ACTOR: Name = Name::new_static("simulate");

/// Runs `jobs` under `config` until nothing more can happen, and returns the last events.
///
/// At each instant releases come first, then demands in order, then one round. After each instant
/// `sink` sees the scheduler and may take the events so far.
pub fn run(
    config: &Draft,
    jobs: Vec<Job>,
    seed: u32,
    sink: impl FnMut(&Scheduler, &mut Vec<Record>) -> Result<()>,
) -> Result<(Scheduler, Vec<Record>)> {
    let scenario = Scenario::from_jobs(Config::default().plan(config, false)?.changes, jobs, seed);
    let mut scheduler = Scheduler::default();
    let mut journal = Journal { now: scenario.start, actor: ACTOR, records: Vec::new() };
    scheduler.submit(engine::creation(Mode::Simulated), &mut journal)?;
    scenario.play(scheduler, journal.records, &Variant::default(), sink)
}
