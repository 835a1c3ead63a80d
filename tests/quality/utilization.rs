//! Utilization and waits relative to EASY, at 85% offered load with one job in ten a gang.

use serde_json::json;

use crate::{
    easy::simulate_easy,
    random::Random,
    targets::Targets,
    workload::{Cluster, DAY, Job, Schedule},
};

const OFFERED_LOAD: f64 = 0.85;
const HOST_SIZE: i64 = 32;
/// One congested day can decide the waits of a workload, so each ratio is a mean over these seeds.
const SEEDS: [u64; 3] = [1, 2, 3];

struct Case {
    host_count: i64,
    job_count: usize,
    group_count: i64,
    has_limits: bool,
}

fn generate_jobs(case: &Case, seed: u64) -> Vec<Job> {
    let (mut random, mut jobs) = (Random::from_seed(seed), Vec::new());
    for _ in 0..case.job_count {
        let duration = (random.sample_log_normal(1_800.0, 1.5) as i64 + 10).min(2 * DAY);
        let (unit_count, unit_size) = if random.sample_bool(0.1) {
            (random.choose_item(&[2, 2, 4, 8]), HOST_SIZE)
        } else {
            (1, random.choose_item(&[1, 2, 4, 4, 8, 8, 16, 32]))
        };
        let user = format!("user{}", random.sample_uniform(1..=20));
        let group = format!("group{}", random.sample_uniform(1..=case.group_count));
        let limit = case.has_limits.then_some(duration * random.sample_uniform(1..=3));
        jobs.push(Job { unit_count, group, limit, ..Job::new(user, 0, duration, unit_size) });
    }
    let core_seconds: i64 = jobs.iter().map(|job| job.get_total_size() * job.duration).sum();
    let offered_cores = OFFERED_LOAD * (case.host_count * HOST_SIZE) as f64;
    let mean_interval = core_seconds as f64 / offered_cores / jobs.len() as f64;
    let mut at = 0.0;
    for job in &mut jobs {
        at += random.sample_exponential(mean_interval);
        job.submit_time = at as i64;
    }
    jobs
}

fn assert_competitive_with_easy(case: Case) {
    let Case { host_count, group_count, has_limits, .. } = case;
    let groups = (1..=group_count)
        .map(|index| json!({"name": format!("group{index}"), "share": 1.0 / group_count as f64}));
    let cluster = Cluster { groups: groups.collect(), ..Cluster::new(host_count, HOST_SIZE) };
    let (mut usage, mut mean_wait, mut max_wait) = (0.0, 0.0, 0.0);
    for seed in SEEDS {
        let jobs = generate_jobs(&case, seed);
        let (schedule, easy) = (cluster.simulate_jobs(&jobs), simulate_easy(&cluster, &jobs));
        let get_ratio = |metric: &dyn Fn(&Schedule) -> f64| {
            metric(&schedule) / metric(&easy) / SEEDS.len() as f64
        };
        // The first quarter is left out, since the cluster starts empty.
        let end = jobs.last().unwrap().submit_time;
        usage += get_ratio(&|it| it.sum_usage(end / 4, end));
        mean_wait += get_ratio(&|it| it.get_mean_wait());
        max_wait += get_ratio(&|it| it.get_max_wait());
    }
    let name = format!("{host_count} hosts, {group_count} groups, has_limits={has_limits}");
    let mut targets = Targets::default();
    targets.check(&name, "utilization / EASY's", usage, 0.97..);
    targets.check(&name, "mean wait / EASY's", mean_wait, ..=1.0);
    targets.check(&name, "longest wait / EASY's", max_wait, ..=2.5);
    targets.assert_all_met();
}

#[test]
fn one_group_without_limits_is_competitive_with_easy() {
    let case = Case { host_count: 32, job_count: 3_000, group_count: 1, has_limits: false };
    assert_competitive_with_easy(case);
}

#[test]
fn eight_groups_without_limits_are_competitive_with_easy() {
    let case = Case { host_count: 24, job_count: 2_000, group_count: 8, has_limits: false };
    assert_competitive_with_easy(case);
}

#[test]
fn eight_groups_with_limits_are_competitive_with_easy() {
    let case = Case { host_count: 24, job_count: 2_000, group_count: 8, has_limits: true };
    assert_competitive_with_easy(case);
}
