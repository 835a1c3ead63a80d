//! Nodepool's bug 1308407: in a full pool, every freed slot goes to the label with more demand.

use super::Stage;
use crate::{
    Result,
    decide::Request,
    engine::Engine,
    model::{Demand, GrantState, Span},
};

const CONFIG: &str = "
hosts:
  - {name: cloud, capacity: {servers: 10}}
labels:
  - {name: precise, resources: {servers: 1}, weight: 4}
  - {name: f20, resources: {servers: 1}, weight: 1}
";

/// The hours of the story at which the config changes. The fourth change is the harmful one.
const CHANGES: [(i64, &str); 6] = [
    (1, "hosts[cloud].attributes.region=east"),
    (2, "labels[docs]={resources: {servers: 1}}"),
    (3, "policy.max-hold-age=1d"),
    (4, "policy.order=proportional"),
    (5, "labels[precise].max-ready-age=1d"),
    (9, "policy.half-life=12h"),
];

const HOUR: Span = Span::from_secs(3_600);
/// Each of ten slots runs a job for an hour, so one comes free this often.
const STEPS_AN_HOUR: i64 = 10;
const STEP: Span = Span::from_secs(3_600 / STEPS_AN_HOUR);
const HOURS_BEFORE_ASKING: i64 = 14;
const HOURS_AFTER_CURE: i64 = 3;

const SHARES: &str = "select label, count(*) as slots from (select label from grants order by id desc limit 30) group by 1";

pub(super) fn play(stage: &mut Stage) -> Result<()> {
    stage.begin(HOUR * (HOURS_BEFORE_ASKING + HOURS_AFTER_CURE))?;
    stage.apply("pool.yaml", CONFIG)?;
    for hour in 0..HOURS_BEFORE_ASKING {
        for (_, change) in CHANGES.iter().filter(|(at, _)| *at == hour) {
            stage.run(&["apply", "--set", change])?;
        }
        work_an_hour(stage, hour)?;
    }
    stage.say(
        "A CI pool of ten servers is full all day, with jobs for precise and f20 at 4:1. Its config has\n\
         changed six times since morning, and now f20 jobs are stuck (Nodepool's bug 1308407).",
    )?;
    stage.show(&["why", "f20"])?;
    stage.say("When did it go wrong, and which of the six changes did it?")?;
    stage.show(&["bisect", "--starved", "f20", "--for", "1h"])?;
    stage
        .say("Replays of the same day, under mixtures of the first and last config, settle it.")?;
    stage.show(&["bisect", "--policy", "1", "7", "--starved", "f20"])?;
    stage.say("What would have cured it, and at what cost to others?")?;
    stage.show(&["why", "f20", "--fix"])?;
    stage.say("Apply the cure, let three hours pass, and see who got the last 30 slots.")?;
    stage.show(&["apply", "--set", "policy.order=fair"])?;
    (0..HOURS_AFTER_CURE).try_for_each(|hour| work_an_hour(stage, HOURS_BEFORE_ASKING + hour))?;
    stage.show(&["sql", SHARES])?;

    stage.say("All of it is in an ordinary SQLite file. Go on asking:")?;
    let mut screen = stage.session.screen();
    let waits = "select label, cause, sum(seconds) from waits group by 1, 2";
    for words in [&["why"][..], &["status", "--at", "8h"], &["sql", waits]] {
        screen.line(format_args!("  {}", screen.command(words)));
    }
    screen.print()
}

/// Jobs end and arrive one at a time. A rush of precise jobs in the first hour leaves a backlog.
fn work_an_hour(stage: &mut Stage, hour: i64) -> Result<()> {
    let mut engine = Engine::open(&stage.session.db, stage.session.clock)?;
    let actor = stage.session.actor.clone();
    for step in 0..STEPS_AN_HOUR {
        stage.pass(STEP);
        engine.clock = stage.session.clock;
        engine.transact(|transaction| {
            let (now, grants) =
                (transaction.now(), transaction.scheduler().state().grants.values());
            let running = grants.filter(|grant| grant.state == GrantState::InUse);
            let done = running.filter(|grant| now - grant.since >= HOUR).map(|grant| grant.id);
            let grants: Vec<_> = done.collect();
            if !grants.is_empty() {
                transaction
                    .submit(&actor, Request::Release { grants, failed: false, reason: None })?;
            }
            let label = if step % 5 == 2 { "f20" } else { "precise" };
            let rush = if (hour, step) == (0, STEPS_AN_HOUR - 1) { 50 } else { 0 };
            let jobs = [label].into_iter().chain(std::iter::repeat_n("precise", rush));
            let jobs = jobs.map(|label| Demand { user: "ci".into(), ..Demand::of(label, 1) });
            transaction.submit(&actor, Request::Demand(jobs.collect()))?;
            transaction.round(&actor)
        })?;
    }
    Ok(())
}
