//! Jobs on equal hosts, and their schedule as `fairlog simulate` decides it. Times are in seconds.

use serde_json::{Value, json};

use crate::common::Pool;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

#[derive(Clone)]
pub struct Job {
    pub submit_time: i64,
    pub duration: i64,
    /// How much of the cluster's resource each unit takes.
    pub unit_size: i64,
    /// More than one unit makes a gang.
    pub unit_count: i64,
    pub user: String,
    pub group: String,
    pub priority: i32,
    pub limit: Option<i64>,
}

impl Job {
    /// Returns a job of one unit with no limit, in the root group.
    pub fn new(user: impl Into<String>, submit_time: i64, duration: i64, unit_size: i64) -> Self {
        Self {
            submit_time,
            duration,
            unit_size,
            unit_count: 1,
            user: user.into(),
            group: String::new(),
            priority: 0,
            limit: None,
        }
    }

    pub fn get_total_size(&self) -> i64 {
        self.unit_size * self.unit_count
    }
}

pub struct Cluster {
    pub host_count: i64,
    pub host_size: i64,
    pub resource: &'static str,
    pub groups: Value,
    pub policy: Value,
}

impl Cluster {
    pub fn new(host_count: i64, host_size: i64) -> Self {
        Self { host_count, host_size, resource: "cpu", groups: json!([]), policy: json!({}) }
    }

    pub fn get_total_size(&self) -> i64 {
        self.host_count * self.host_size
    }

    /// Returns the store in which `jobs` have been simulated. A job's id is its index.
    pub fn simulate_into_store(&self, jobs: &[Job]) -> Pool {
        let Self { host_count, host_size, resource, groups, policy } = self;
        let config = json!({
            "hosts": [{"name": "node", "count": host_count, "capacity": {*resource: host_size}}],
            "labels": [{"name": "job", "resources": {*resource: 1}}],
            "groups": groups,
            "policy": policy,
        });
        let mut indexed_jobs: Vec<_> = jobs.iter().enumerate().collect();
        indexed_jobs.sort_by_key(|(_, job)| job.submit_time);
        let mut csv =
            format!("id,label,at,duration,{resource},count,gang,user,group,priority,limit\n");
        for (index, job) in indexed_jobs {
            let Job { submit_time, duration, unit_size, unit_count, user, group, priority, limit } =
                job;
            let (is_gang, limit) = (*unit_count > 1, limit.map_or_default(|it| it.to_string()));
            csv += &format!(
                "{index},job,{submit_time},{duration},{unit_size},{unit_count},{is_gang},\
                 {user},{group},{priority},{limit}\n"
            );
        }
        Pool::simulated(&config.to_string(), &csv)
    }

    pub fn simulate_jobs<'a>(&self, jobs: &'a [Job]) -> Schedule<'a> {
        Schedule::read(&self.simulate_into_store(jobs), jobs)
    }
}

/// Jobs with their waits, which are infinite for those that never started.
pub struct Schedule<'a>(pub Vec<(&'a Job, f64)>);

impl<'a> Schedule<'a> {
    /// Reads the waits of `jobs` from a store whose foreign ids are their indexes.
    pub fn read(store: &Pool, jobs: &'a [Job]) -> Self {
        let mut entries: Vec<_> = jobs.iter().map(|job| (job, f64::INFINITY)).collect();
        for row in store.sql("select foreign_id, wait_s from demands where wait_s is not null") {
            let (index, wait) = row.split_once('|').unwrap();
            entries[index.parse::<usize>().unwrap()].1 = wait.parse().unwrap();
        }
        Self(entries)
    }

    pub fn select_jobs(&self, predicate: impl Fn(&Job) -> bool) -> Self {
        let entries: Vec<_> = self.0.iter().copied().filter(|(job, _)| predicate(job)).collect();
        assert!(!entries.is_empty(), "no job matches the predicate");
        Self(entries)
    }

    pub fn get_mean_wait(&self) -> f64 {
        self.0.iter().map(|(_, wait)| wait).sum::<f64>() / self.0.len() as f64
    }

    pub fn get_max_wait(&self) -> f64 {
        self.0.iter().map(|(_, wait)| *wait).fold(0.0, f64::max)
    }

    pub fn get_first_start_time(&self) -> f64 {
        self.0.iter().map(|(job, wait)| job.submit_time as f64 + wait).fold(f64::INFINITY, f64::min)
    }

    /// Returns the mean of response time over duration, with durations counted as at least 10 s.
    pub fn get_mean_bounded_slowdown(&self) -> f64 {
        let slowdowns = self.0.iter().map(|(job, wait)| {
            let duration = job.duration as f64;
            ((wait + duration) / duration.max(10.0)).max(1.0)
        });
        slowdowns.sum::<f64>() / self.0.len() as f64
    }

    /// Returns the resource-seconds in use from `since` to `until`.
    pub fn sum_usage(&self, since: i64, until: i64) -> f64 {
        let usages = self.0.iter().map(|(job, wait)| {
            let start = job.submit_time as f64 + wait;
            let overlap = (start + job.duration as f64).min(until as f64) - start.max(since as f64);
            job.get_total_size() as f64 * overlap.max(0.0)
        });
        usages.sum()
    }
}

pub fn to_hours(seconds: f64) -> f64 {
    seconds / HOUR as f64
}
