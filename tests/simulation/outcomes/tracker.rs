//! Accumulates waits, idle capacity and usage from events. It shares no logic with the scheduler.

use std::collections::{BTreeMap, BTreeSet};

use fairlog::{
    event::Event,
    model::{DemandId, GrantId},
};

use super::workload::{Job, Workload};

pub struct TrackedJob {
    pub job: Job,
    /// When it first had a reservation on hosts.
    pub reservation_time: Option<i64>,
    pub start_time: Option<i64>,
}

pub struct OutcomeTracker<'a> {
    workload: &'a Workload,
    now: i64,
    pub jobs: BTreeMap<DemandId, TrackedJob>,
    waiting: BTreeSet<DemandId>,
    /// The demand and host index of each live grant.
    grants: BTreeMap<GrantId, (DemandId, usize)>,
    /// The free core-seconds that waiting demands could have used within their caps.
    pub idle_core_seconds: i64,
    pub core_seconds_by_group: BTreeMap<String, i64>,
}

/// Takes the units of `job` from `free` by first fit, or changes nothing if they do not all fit.
pub fn try_allocate(job: &Job, free: &mut [i64]) -> bool {
    if free.iter().map(|cores| cores / job.unit_size).sum::<i64>() < job.unit_count {
        return false;
    }
    for _ in 0..job.unit_count {
        *free.iter_mut().find(|cores| **cores >= job.unit_size).unwrap() -= job.unit_size;
    }
    true
}

impl<'a> OutcomeTracker<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self {
            workload,
            now: 0,
            jobs: BTreeMap::new(),
            waiting: BTreeSet::new(),
            grants: BTreeMap::new(),
            idle_core_seconds: 0,
            core_seconds_by_group: BTreeMap::new(),
        }
    }

    /// Registers the job of the next demand id.
    pub fn add_job(&mut self, job: Job) {
        let id = DemandId(self.jobs.len() as u64 + 1);
        self.jobs.insert(id, TrackedJob { job, reservation_time: None, start_time: None });
    }

    pub fn get_job(&self, id: DemandId) -> &Job {
        &self.jobs[&id].job
    }

    pub fn sum_waiting_size(&self, group: &str) -> i64 {
        let jobs = self.waiting.iter().map(|id| self.get_job(*id));
        jobs.filter(|job| job.group == group).map(Job::get_total_size).sum()
    }

    pub fn apply_event(&mut self, event: &Event) {
        match event {
            Event::Demanded(demand) => _ = self.waiting.insert(demand.id),
            Event::Rejected(rejected) => panic!("a demand that fits the pool got {rejected:?}"),
            Event::Reserved(reserved) if !reserved.hosts.is_empty() => {
                self.jobs
                    .get_mut(&reserved.demand)
                    .unwrap()
                    .reservation_time
                    .get_or_insert(self.now);
            }
            Event::Granted(granted) => {
                let id = granted.demand.expect("no label has min-ready");
                self.waiting.remove(&id);
                self.jobs.get_mut(&id).unwrap().start_time = Some(self.now);
                self.grants.insert(granted.grant, (id, granted.host[1..].parse().unwrap()));
            }
            Event::Ended(ended) => _ = self.grants.remove(&ended.grant),
            _ => {}
        }
    }

    /// Accounts for the interval up to `time`, in which nothing changes.
    pub fn advance_time(&mut self, time: i64) {
        let elapsed = time - self.now;
        self.idle_core_seconds += elapsed * self.count_idle_cores();
        for (id, _) in self.grants.values() {
            let job = &self.jobs[id].job;
            *self.core_seconds_by_group.entry(job.group.clone()).or_default() +=
                elapsed * job.unit_size;
        }
        self.now = time;
    }

    /// Returns the cores of each host that the grants of jobs matching `predicate` leave free.
    pub fn get_free_cores(&self, predicate: impl Fn(&Job) -> bool) -> Vec<i64> {
        let mut free = self.workload.host_sizes.clone();
        for (id, host_index) in self.grants.values() {
            let job = self.get_job(*id);
            if predicate(job) {
                free[*host_index] -= job.unit_size;
            }
        }
        free
    }

    /// Returns the cores that first fit, in order of arrival, would give to waiting demands now.
    fn count_idle_cores(&self) -> i64 {
        let mut free = self.get_free_cores(|_| true);
        let running_ids: BTreeSet<DemandId> = self.grants.values().map(|(id, _)| *id).collect();
        let mut running: Vec<&Job> = running_ids.into_iter().map(|id| self.get_job(id)).collect();
        let (free_total, mut idle_total) = (free.iter().sum::<i64>(), 0);
        // More jobs of one user can only be capped further, so one refusal stands for its size.
        let mut refused = BTreeSet::new();
        for job in self.waiting.iter().map(|id| self.get_job(*id)) {
            if idle_total == free_total {
                break;
            }
            let key = (job.unit_size, job.unit_count, &job.user);
            if refused.contains(&key) {
                continue;
            }
            if self.is_within_caps(job, &running) && try_allocate(job, &mut free) {
                idle_total += job.get_total_size();
                running.push(job);
            } else {
                refused.insert(key);
            }
        }
        idle_total
    }

    fn is_within_caps(&self, job: &Job, running: &[&Job]) -> bool {
        let group = self.workload.groups.iter().find(|group| group.name == job.group);
        let Some(group) = group else { return true };
        let group_jobs =
            running.iter().copied().filter(|other| other.group == job.group).chain([job]);
        let user_jobs = group_jobs.clone().filter(|other| other.user == job.user);
        group.ceiling.is_none_or(|max| group_jobs.map(Job::get_total_size).sum::<i64>() <= max)
            && group.user_max_running.is_none_or(|max| user_jobs.clone().count() <= max)
            && group
                .user_ceiling
                .is_none_or(|max| user_jobs.map(Job::get_total_size).sum::<i64>() <= max)
    }
}
