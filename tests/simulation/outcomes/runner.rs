//! Plays a workload through a [`Scheduler`] in virtual time.

use std::collections::BTreeMap;

use fairlog::{
    decide::{Journal, Request, Scheduler},
    engine::creation,
    event::{Event, Mode},
    import::config,
    model::{Config, Demand, GrantId, Span, Timestamp},
};

use super::{
    tracker::OutcomeTracker,
    workload::{Job, Workload},
};

fn to_timestamp(seconds: i64) -> Timestamp {
    Timestamp::EPOCH + Span::from_secs(seconds)
}

fn make_demand(job: &Job) -> Demand {
    let mut demand = Demand::of("job", job.unit_count as u32);
    demand.asks[0].resources = [("cpu".into(), job.unit_size * 1_000)].into_iter().collect();
    demand.gang = job.unit_count > 1;
    demand.group = job.group.as_str().into();
    demand.user = job.user.as_str().into();
    demand.limit = job.limit.map(Span::from_secs);
    demand
}

/// At each instant grants are released, then jobs are submitted, then one round runs.
pub fn run_workload(workload: &Workload) -> OutcomeTracker<'_> {
    let (mut scheduler, mut journal) = (Scheduler::default(), Journal::default());
    let base = Config::default();
    let draft =
        config::read_text("pool.yaml", &workload.format_config(), &Default::default(), &base);
    let changes = base.plan(&draft.unwrap(), false).unwrap().changes;
    scheduler.submit(creation(Mode::Simulated), &mut journal).unwrap();
    scheduler.submit(Request::Configure(changes), &mut journal).unwrap();

    let (mut tracker, mut sampler) = (OutcomeTracker::new(workload), workload.sampler.clone());
    let mut arrivals = workload.jobs.iter().peekable();
    let mut releases: BTreeMap<i64, Vec<GrantId>> = BTreeMap::new();
    let (mut now, mut round_seed) = (0, 0);
    while now < workload.end_time {
        journal.now = to_timestamp(now);
        if let Some(grants) = releases.remove(&now) {
            let request = Request::Release { grants, failed: false, reason: None };
            scheduler.submit(request, &mut journal).unwrap();
        }
        let mut jobs = Vec::new();
        while let Some(job) = arrivals.next_if(|job| job.submit_time == now) {
            jobs.push(job.clone());
        }
        for group in &workload.groups {
            let Some(shape) = group.backlog_shape else { continue };
            // More than the pool, so that some of it still waits after the round.
            let mut waiting_size = tracker.sum_waiting_size(&group.name);
            while waiting_size <= workload.get_pool_size() {
                waiting_size +=
                    jobs.push_mut(sampler.sample_job(now, &group.name, shape)).get_total_size();
            }
        }
        for job in jobs {
            scheduler.submit(Request::Demand(vec![make_demand(&job)]), &mut journal).unwrap();
            tracker.add_job(job);
        }
        round_seed += 1;
        scheduler.round(round_seed, &mut journal).unwrap();

        for record in journal.records.drain(..) {
            tracker.apply_event(&record.event);
            if let Event::Granted(granted) = &record.event
                && let Some(duration) = tracker.get_job(granted.demand.unwrap()).duration
            {
                releases.entry(now + duration).or_default().push(granted.grant);
            }
        }
        let due_time = scheduler.next_due(journal.now).map(|due| (due.millis() + 999) / 1_000);
        assert!(due_time.is_none_or(|due| due > now), "a timer is overdue at {now} s");
        let next_arrival = arrivals.peek().map(|job| job.submit_time);
        let next_times = [due_time, next_arrival, releases.keys().next().copied()];
        now = next_times.into_iter().flatten().fold(workload.end_time, i64::min);
        tracker.advance_time(now);
    }
    tracker
}
