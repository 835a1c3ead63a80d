//! Reservations start large demands, and do not idle the capacity that small ones could use.

use serde_json::json;

use crate::{
    random::Random,
    targets::Targets,
    workload::{Cluster, DAY, HOUR, Job, MINUTE, to_hours},
};

/// One unit is in use for days with no limit, and some demands need the whole cluster.
#[test]
fn small_jobs_run_beside_a_long_grant_that_blocks_large_demands() {
    let mut targets = Targets::default();
    for (cluster, large_count, large_user_count, day_count) in [
        (Cluster::new(1, 8), 1, 1, 14),
        (Cluster::new(1, 8), 2, 2, 14),
        (Cluster { resource: "gpu", ..Cluster::new(1, 8) }, 2, 1, 5),
        (Cluster::new(4, 4), 3, 3, 5),
    ] {
        let end = day_count * DAY;
        let mut jobs = vec![Job::new("notebook", 0, end, 1)];
        jobs.extend((0..large_count).map(|index| {
            let user = format!("large{}", index % large_user_count);
            let job = Job::new(user, 10 + index, HOUR, cluster.host_size);
            Job { unit_count: cluster.host_count, ..job }
        }));
        let submit_times = (100..end + 2 * DAY).step_by(30 * MINUTE as usize);
        jobs.extend(submit_times.map(|at| Job::new(format!("small{}", at % 7), at, HOUR, 1)));

        let schedule = cluster.simulate_jobs(&jobs);
        let small =
            schedule.select_jobs(|job| job.user.starts_with("small") && job.submit_time < end);
        let large = schedule.select_jobs(|job| job.user.starts_with("large"));
        let Cluster { host_count, host_size, resource, .. } = cluster;
        let case = format!("{large_count} large demands on {host_count} x {host_size} {resource}");
        targets.check(
            &case,
            "mean wait of small jobs (h)",
            to_hours(small.get_mean_wait()),
            ..=1.0,
        );
        let delay = to_hours(large.get_first_start_time() - end as f64);
        targets.check(&case, "first large start after the long grant (h)", delay, ..=3.0);
    }
    targets.assert_all_met();
}

/// The smallest case of the above, in which no grant has ended yet to estimate durations from.
#[test]
fn a_short_job_takes_the_free_gpu_beside_blocked_wide_demands() {
    let mut targets = Targets::default();
    for (gpu_count, wide_count) in [(4, 2), (8, 3)] {
        let mut jobs = vec![Job::new("", 0, 10 * HOUR, gpu_count - 1)];
        jobs.extend((0..wide_count).map(|index| Job::new("", 10 + index, HOUR, gpu_count)));
        jobs.push(Job::new("", 20, 10 * MINUTE, 1));

        let cluster = Cluster { resource: "gpu", ..Cluster::new(1, gpu_count) };
        let wait =
            cluster.simulate_jobs(&jobs).select_jobs(|job| job.unit_size == 1).get_max_wait();
        let case = format!("{wide_count} demands for all {gpu_count} GPUs");
        targets.check(&case, "wait of the short job (min)", wait / MINUTE as f64, ..=15.0);
    }
    targets.assert_all_met();
}

/// Hosts at 70% load turn over every 12 h, except those with a permanent 1-core service.
#[test]
fn a_gang_starts_beside_permanent_services() {
    let mut targets = Targets::default();
    for (host_count, service_count, gang_width, seed) in
        [(32, 4, 16, 1), (16, 3, 8, 2), (12, 2, 6, 3)]
    {
        let (cluster, end) = (Cluster::new(host_count, 8), 10 * DAY);
        let mean_core_seconds = (3 * 8 * HOUR) as f64;
        let mean_interval = mean_core_seconds / (0.7 * cluster.get_total_size() as f64);
        let (mut random, mut jobs, mut at) = (Random::from_seed(seed), Vec::new(), 0.0);
        while at < end as f64 {
            let user = format!("user{}", random.sample_uniform(0..=4));
            let duration = random.sample_uniform(4 * HOUR..=12 * HOUR);
            jobs.push(Job::new(user, at as i64, duration, random.choose_item(&[2, 4])));
            at += random.sample_exponential(mean_interval);
        }
        for _ in 0..service_count {
            jobs.push(Job::new("service", random.sample_uniform(0..=DAY), end, 1));
        }
        jobs.push(Job { unit_count: gang_width, ..Job::new("gang", 2 * DAY, HOUR, 8) });

        let schedule = cluster.simulate_jobs(&jobs);
        let gang_wait = schedule.select_jobs(|job| job.user == "gang").get_max_wait();
        let other_wait = schedule.select_jobs(|job| job.user.starts_with("user")).get_mean_wait();
        let case = format!("gang of {gang_width} of {host_count} hosts, {service_count} services");
        targets.check(&case, "wait of the gang (h)", to_hours(gang_wait), ..=30.0);
        targets.check(&case, "mean wait of others (h)", to_hours(other_wait), ..=1.0);
    }
    targets.assert_all_met();
}

/// A demand needs its group's whole ceiling while short jobs of that group keep arriving.
#[test]
fn a_demand_as_large_as_its_ceiling_starts() {
    let mut targets = Targets::default();
    for (ceiling, host_size, resource) in
        [(4, 8, "cpu"), (4, 8, "gpu"), (2, 8, "cpu"), (8, 16, "cpu")]
    {
        let end = 3 * DAY;
        let make_job = |user, group: &str, at, duration, size| Job {
            group: group.to_owned(),
            limit: Some(duration + MINUTE),
            ..Job::new(user, at, duration, size)
        };
        let mut jobs = Vec::new();
        for at in (0..end).step_by((4 * HOUR / host_size) as usize) {
            jobs.push(make_job("other", "other", at, 4 * HOUR, 1));
        }
        for at in (15 * MINUTE..end).step_by(30 * MINUTE as usize) {
            jobs.push(make_job("short", "lab", at, 10 * MINUTE, 1));
        }
        jobs.push(make_job("large", "lab", DAY + 100, HOUR, ceiling));

        let groups = json!([
            {"name": "lab", "share": 0.5, "ceiling": {resource: ceiling}},
            {"name": "other", "share": 0.5},
        ]);
        let cluster = Cluster { resource, groups, ..Cluster::new(1, host_size) };
        let wait =
            cluster.simulate_jobs(&jobs).select_jobs(|job| job.user == "large").get_max_wait();
        let case = format!("ceiling of {ceiling} of {host_size} {resource}");
        targets.check(&case, "wait of the large demand (h)", to_hours(wait), ..=5.0);
    }
    targets.assert_all_met();
}

/// Half of the hosts become empty after an hour, and two gangs each need that many.
#[test]
fn competing_gangs_do_not_split_the_free_hosts() {
    let mut targets = Targets::default();
    for (gang_width, host_size) in [(2, 8), (4, 16)] {
        let at = 3 * DAY + 100;
        let mut jobs = vec![Job::new("user", 0, 3 * DAY, 1)];
        for index in 0..2 * gang_width {
            let duration = if index % 2 == 0 { 5 * DAY } else { HOUR };
            jobs.push(Job::new("user", at + index, duration, 1 + index));
        }
        for (group, delay) in [("a", 10), ("b", 11)] {
            let job = Job::new("user", at + delay, HOUR, host_size);
            jobs.push(Job { unit_count: gang_width, group: group.to_owned(), ..job });
        }
        jobs.push(Job::new("user", at + 20, MINUTE, 1));

        let groups = json!([{"name": "a", "share": 0.33}, {"name": "b", "share": 0.33}]);
        let cluster = Cluster { groups, ..Cluster::new(2 * gang_width, host_size) };
        let wait =
            cluster.simulate_jobs(&jobs).select_jobs(|job| job.unit_count > 1).get_max_wait();
        let case = format!("two gangs of {gang_width} hosts");
        targets.check(&case, "longest wait (h)", to_hours(wait), ..=3.0);
    }
    targets.assert_all_met();
}
