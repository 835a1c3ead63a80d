//! Preemption starts every entitled demand after one grace period.

use serde_json::json;

use crate::{
    targets::Targets,
    workload::{Cluster, DAY, HOUR, Job, MINUTE, Schedule},
};

/// As many urgent demands arrive as the full cluster has grants.
#[test]
fn all_urgent_demands_start_after_one_grace_period() {
    let mut targets = Targets::default();
    for (grace_period, host_count, host_size) in [(300, 10, 10), (60, 1, 16), (900, 12, 3)] {
        let policy = json!({"preempt": true, "preempt-grace": grace_period});
        let cluster = Cluster { policy, ..Cluster::new(host_count, host_size) };
        let grant_count = cluster.get_total_size() as usize;
        let mut jobs = vec![Job::new("user", 0, DAY, 1); grant_count];
        jobs.resize(2 * grant_count, Job { priority: 5, ..Job::new("user", MINUTE, DAY, 1) });

        let wait = cluster.simulate_jobs(&jobs).select_jobs(|job| job.priority > 0).get_max_wait();
        let case = format!("{grant_count} urgent demands, grace period {grace_period} s");
        targets.check(&case, "longest wait in grace periods", wait / grace_period as f64, ..=1.01);
    }
    targets.assert_all_met();
}

/// The only victim is one job on the whole cluster, so its group falls below its own guarantee.
#[test]
fn a_group_reclaims_its_guarantee_from_one_large_job() {
    let mut targets = Targets::default();
    for (host_count, owner_quota, owner_size) in [(1, 6, 4), (1, 2, 1), (3, 16, 8)] {
        let cluster = Cluster::new(host_count, 8);
        let groups = json!([
            {"name": "owner", "quota": {"gpu": owner_quota}},
            {"name": "guest", "quota": {"gpu": cluster.get_total_size() - owner_quota}},
        ]);
        let cluster =
            Cluster { resource: "gpu", groups, policy: json!({"preempt": true}), ..cluster };
        let jobs = [
            Job { group: "guest".into(), unit_count: host_count, ..Job::new("", 0, 3 * DAY, 8) },
            Job { group: "owner".into(), ..Job::new("", MINUTE, HOUR, owner_size) },
        ];

        let store = cluster.simulate_into_store(&jobs);
        let wait =
            Schedule::read(&store, &jobs).select_jobs(|job| job.group == "owner").get_max_wait();
        let preempted_count = store
            .one("select count(*) from grants where group_name = 'owner' and state = 'preempted'");
        let case = format!("guarantee of {owner_quota} of {} GPUs", cluster.get_total_size());
        targets.check(&case, "wait of the owner (s)", wait, ..=0.0);
        targets.check(&case, "preemptions of the owner", preempted_count.parse().unwrap(), ..=0.0);
    }
    targets.assert_all_met();
}
