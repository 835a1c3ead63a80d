//! A group's part of the core time follows its share, whatever the size of its demands.

use serde_json::json;

use crate::{
    random::Random,
    targets::Targets,
    workload::{Cluster, DAY, HOUR, Job, MINUTE},
};

/// Six half-lives of past usage.
const MEASURED_DURATION: i64 = 6 * DAY;
const MAX_JOB_DURATION: i64 = 90 * MINUTE;

/// Group `wide` queues jobs of `wide_shape` (unit count, unit size), and `narrow` single cores.
fn check_wide_share(
    targets: &mut Targets,
    cluster: Cluster,
    share: f64,
    wide_shape: (i64, i64),
    limit: Option<i64>,
    seed: u64,
) {
    let (mut random, mut jobs) = (Random::from_seed(seed), Vec::new());
    for (group, (unit_count, unit_size)) in [("wide", wide_shape), ("narrow", (1, 1))] {
        // Either group alone could keep the cluster full for longer than is measured.
        let mut backlog = cluster.get_total_size() * (MEASURED_DURATION + 6 * HOUR);
        while backlog > 0 {
            let duration = random.sample_uniform(30 * MINUTE..=MAX_JOB_DURATION);
            let job = Job::new("user", 0, duration, unit_size);
            jobs.push(Job { unit_count, group: group.to_owned(), limit, ..job });
            backlog -= unit_count * unit_size * duration;
        }
    }

    let groups =
        json!([{"name": "wide", "share": share}, {"name": "narrow", "share": 1.0 - share}]);
    let cluster = Cluster { groups, ..cluster };
    let schedule = cluster.simulate_jobs(&jobs);
    let total_usage = schedule.sum_usage(0, MEASURED_DURATION);
    let wide_usage =
        schedule.select_jobs(|job| job.group == "wide").sum_usage(0, MEASURED_DURATION);
    let utilization = total_usage / (cluster.get_total_size() * MEASURED_DURATION) as f64;
    let case = format!(
        "share {share}, jobs of {} x {} on {} x {} cores, limit {limit:?}",
        wide_shape.0, wide_shape.1, cluster.host_count, cluster.host_size
    );
    let expected_fraction = share * 0.5..=share * 1.5;
    targets.check(&case, "fraction of core time", wide_usage / total_usage, expected_fraction);
    targets.check(&case, "utilization", utilization, 0.8..);
}

#[test]
fn wide_gangs_get_their_share() {
    let mut targets = Targets::default();
    for (cluster, share, gang_width, limit, seed) in [
        (Cluster::new(4, 4), 0.1, 2, None, 1),
        (Cluster::new(4, 4), 0.1, 4, None, 2),
        (Cluster::new(4, 4), 0.1, 4, Some(MAX_JOB_DURATION), 3),
        (Cluster::new(6, 2), 0.25, 3, None, 4),
        (Cluster::new(4, 4), 0.5, 4, None, 5),
    ] {
        let wide_shape = (gang_width, cluster.host_size);
        check_wide_share(&mut targets, cluster, share, wide_shape, limit, seed);
    }
    targets.assert_all_met();
}

#[test]
fn large_single_units_get_their_share() {
    let mut targets = Targets::default();
    for (cluster, share, unit_size, limit, seed) in [
        (Cluster::new(4, 4), 0.1, 4, None, 5),
        (Cluster::new(1, 8), 0.1, 8, None, 6),
        (Cluster::new(1, 8), 0.2, 4, Some(MAX_JOB_DURATION), 7),
    ] {
        check_wide_share(&mut targets, cluster, share, (1, unit_size), limit, seed);
    }
    targets.assert_all_met();
}

/// Rounding entitlements to whole units gives the larger group the whole pool in every round.
#[test]
fn two_groups_of_whole_pool_gangs_get_their_shares() {
    let groups = json!([{"name": "a", "share": 0.667}, {"name": "b", "share": 0.333}]);
    let cluster = Cluster { groups, ..Cluster::new(2, 8) };
    let build_job = |index: usize| {
        let group = ["a", "b"][index % 2].to_owned();
        Job { unit_count: 2, group, ..Job::new("user", 0, HOUR, 8) }
    };
    let jobs: Vec<_> = (0..400).map(build_job).collect();
    let schedule = cluster.simulate_jobs(&jobs);
    let usage = schedule.select_jobs(|job| job.group == "b").sum_usage(0, MEASURED_DURATION);
    let mut targets = Targets::default();
    let fraction = usage / schedule.sum_usage(0, MEASURED_DURATION);
    targets.check("share 0.333", "fraction of core time", fraction, 0.28..=0.38);
    targets.assert_all_met();
}
