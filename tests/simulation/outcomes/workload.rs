//! Generates a pool and its timed jobs from a seed. Times are in seconds and sizes in cores.

use std::{fmt, ops::RangeInclusive};

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

/// D: the longest that a grant lasts, unless it is permanent. Bounds are multiples of it.
pub const MAX_DURATION: i64 = 2 * 3_600;
const DURATIONS: RangeInclusive<i64> = MAX_DURATION / 10..=MAX_DURATION;
/// Permanent grants start at time 0 and other jobs from this time on. No scheduler can tell a
/// permanent grant from an ordinary one before it has outlived D.
const FIRST_ARRIVAL_TIME: i64 = 4 * MAX_DURATION;
const PROBE_TIME: i64 = 12 * MAX_DURATION;
const ARRIVALS_END_TIME: i64 = 44 * MAX_DURATION;
/// Five times the default `policy.half-life`.
const BACKLOG_END_TIME: i64 = 5 * 86_400;
/// The part of the offered work that is in whole hosts and gangs, which need reservations.
const LARGE_WORK_FRACTION: f64 = 0.25;
/// The only user and group of the probe demand.
pub const PROBE: &str = "probe";

#[derive(Clone, Debug)]
pub struct Job {
    pub submit_time: i64,
    /// `None` is permanent.
    pub duration: Option<i64>,
    pub limit: Option<i64>,
    pub unit_size: i64,
    /// More than one unit makes a gang.
    pub unit_count: i64,
    pub group: String,
    pub user: String,
}

impl Job {
    pub fn get_total_size(&self) -> i64 {
        self.unit_size * self.unit_count
    }
}

#[derive(Default)]
pub struct Group {
    pub name: String,
    pub share: f64,
    pub ceiling: Option<i64>,
    pub user_ceiling: Option<i64>,
    pub user_max_running: Option<usize>,
    /// The unit count and unit size of the jobs that the group always has waiting, if it has any.
    pub backlog_shape: Option<(i64, i64)>,
}

pub struct Workload {
    pub host_sizes: Vec<i64>,
    pub groups: Vec<Group>,
    /// In order of arrival.
    pub jobs: Vec<Job>,
    pub start_time: i64,
    pub end_time: i64,
    /// Continues the seed's sequence, for the jobs that refill backlogs.
    pub sampler: JobSampler,
    summary: String,
}

#[derive(Clone)]
pub struct JobSampler {
    random: ChaCha8Rng,
    limit_probability: f64,
    user_count: u32,
}

impl JobSampler {
    pub fn sample_job(&mut self, submit_time: i64, group: &str, shape: (i64, i64)) -> Job {
        let duration = self.random.random_range(DURATIONS);
        let limit = duration * self.choose_item(&[1, 2, 4]);
        Job {
            submit_time,
            duration: Some(duration),
            limit: self.random.random_bool(self.limit_probability).then_some(limit),
            unit_count: shape.0,
            unit_size: shape.1,
            group: group.to_owned(),
            user: format!("{group}-user{}", self.random.random_range(0..self.user_count)),
        }
    }

    fn choose_item<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.random).unwrap()
    }

    /// Returns groups with random shares that sum to 1.
    fn sample_groups(&mut self, names: &[&str]) -> Vec<Group> {
        let weights: Vec<f64> = names.iter().map(|_| self.choose_item(&[1.0, 2.0, 4.0])).collect();
        let groups = names.iter().zip(&weights).map(|(name, weight)| Group {
            name: (*name).to_owned(),
            share: weight / weights.iter().sum::<f64>(),
            ..Group::default()
        });
        groups.collect()
    }

    /// Returns Poisson arrivals that keep `offered_cores` busy on average.
    fn sample_arrivals(
        &mut self,
        groups: &[&str],
        shapes: &[(i64, i64)],
        offered_cores: f64,
    ) -> Vec<Job> {
        let total_size: i64 = shapes.iter().map(|(count, size)| count * size).sum();
        let mean_duration = (DURATIONS.start() + DURATIONS.end()) as f64 / 2.0;
        let mean_interval = total_size as f64 / shapes.len() as f64 * mean_duration / offered_cores;
        let (mut jobs, mut at) = (Vec::new(), FIRST_ARRIVAL_TIME as f64);
        while at < ARRIVALS_END_TIME as f64 {
            let (group, shape) = (self.choose_item(groups), self.choose_item(shapes));
            jobs.push(self.sample_job(at as i64, group, shape));
            at -= mean_interval * libm::log(1.0 - self.random.random::<f64>());
        }
        jobs
    }
}

impl Workload {
    pub fn generate(seed: u64) -> Self {
        let mut sampler = JobSampler {
            random: ChaCha8Rng::seed_from_u64(seed),
            limit_probability: 0.0,
            user_count: 1,
        };
        sampler.limit_probability = sampler.choose_item(&[0.0, 0.0, 0.5, 1.0]);
        sampler.user_count = sampler.choose_item(&[1, 3, 10]);
        if seed.is_multiple_of(3) {
            Self::generate_backlogs(sampler)
        } else {
            Self::generate_arrivals(sampler)
        }
    }

    /// Groups that always wait for single cores, whole hosts or gangs. Hosts are equal, gang widths
    /// divide their count and nothing is capped, so time slicing can give any shares.
    fn generate_backlogs(mut sampler: JobSampler) -> Self {
        let (host_count, host_size) = sampler.choose_item(&[(2, 8), (4, 4), (6, 2), (6, 4)]);
        let shapes = [1, host_count / 2, host_count].map(|width| (width, host_size));
        let group_count = sampler.random.random_range(2..=3);
        let mut groups = sampler.sample_groups(&["a", "b", "c"][..group_count]);
        for group in &mut groups {
            let is_narrow = sampler.random.random_bool(0.4);
            group.backlog_shape =
                Some(if is_narrow { (1, 1) } else { sampler.choose_item(&shapes) });
        }
        Self {
            host_sizes: vec![host_size; host_count as usize],
            groups,
            jobs: Vec::new(),
            start_time: 0,
            end_time: BACKLOG_END_TIME,
            sampler,
            summary: "every group backlogged".to_owned(),
        }
    }

    /// Random arrivals beside permanent grants, demands that those block for ever, and a probe.
    fn generate_arrivals(mut sampler: JobSampler) -> Self {
        // A slot is the size of the smallest host, and a permanent grant makes at most one unusable.
        let (slot_size, max_host_count) = sampler.choose_item(&[(4, 8), (8, 4)]);
        let host_count = sampler.random.random_range(2..=max_host_count);
        let large_host_count = sampler.random.random_range(0..=host_count / 2);
        let mut host_sizes = vec![2 * slot_size; large_host_count as usize];
        host_sizes.resize(host_count as usize, slot_size);
        let slot_count = host_count + large_host_count;
        let (pool_size, half_slot_count) = (slot_count * slot_size, slot_count / 2);
        let permanent_count = sampler.random.random_range(0..=half_slot_count.min(3));
        let blocked_count =
            if permanent_count > 0 { sampler.choose_item(&[0, 0, 1, 2]) } else { 0 };

        let active_groups = &["a", "b", "c", "d"][..sampler.random.random_range(1..=4)];
        let mut groups = sampler.sample_groups(&[active_groups, &["blocked", PROBE]].concat());
        for group in &mut groups[..active_groups.len()] {
            // The widest ordinary gang needs the whole of such a ceiling.
            match sampler.random.random_range(0..8) {
                0 | 1 => group.ceiling = Some(half_slot_count * slot_size),
                2 => group.user_ceiling = Some(half_slot_count * slot_size),
                3 => group.user_max_running = Some(4),
                _ => {}
            }
        }

        let load = sampler.choose_item(&[0.5, 0.7, 0.9, 1.2]);
        let large_cores = load * pool_size as f64 * LARGE_WORK_FRACTION;
        let small_cores = load * pool_size as f64 - large_cores;
        let large_shapes: Vec<_> = (1..=half_slot_count).map(|count| (count, slot_size)).collect();
        let mut jobs = sampler.sample_arrivals(active_groups, &large_shapes, large_cores);
        jobs.extend(sampler.sample_arrivals(active_groups, &[(1, 1), (1, 2)], small_cores));
        for _ in 0..permanent_count {
            jobs.push(Job { duration: None, limit: None, ..sampler.sample_job(0, "", (1, 1)) });
        }
        for _ in 0..blocked_count {
            let submit_time = sampler.random.random_range(FIRST_ARRIVAL_TIME..PROBE_TIME);
            jobs.push(sampler.sample_job(submit_time, "blocked", (slot_count, slot_size)));
        }
        let probe_shape = sampler.choose_item(&[
            (1, slot_size),
            (half_slot_count, slot_size),
            (slot_count - permanent_count, slot_size),
            (pool_size * 3 / 4, 1),
        ]);
        jobs.push(sampler.sample_job(PROBE_TIME, PROBE, probe_shape));
        jobs.sort_by_key(|job| job.submit_time);
        Self {
            host_sizes,
            groups,
            jobs,
            start_time: FIRST_ARRIVAL_TIME,
            end_time: ARRIVALS_END_TIME,
            sampler,
            summary: format!(
                "load {load}, {permanent_count} permanent grants, \
                 {blocked_count} demands that can never start"
            ),
        }
    }

    pub fn get_pool_size(&self) -> i64 {
        self.host_sizes.iter().sum()
    }

    /// Returns the native config. Host `h3` has index 3 in `host_sizes`.
    pub fn format_config(&self) -> String {
        let mut text = "labels: [{name: job, resources: {cpu: 1}}]\nhosts:\n".to_owned();
        for (index, size) in self.host_sizes.iter().enumerate() {
            text += &format!("  - {{name: h{index}, capacity: {{cpu: {size}}}}}\n");
        }
        text += "groups:\n";
        for group in &self.groups {
            text += &format!("  - {}\n", group.format_config());
        }
        text
    }
}

impl Group {
    fn format_config(&self) -> String {
        let mut text = format!("{{name: {}, share: {:.6}", self.name, self.share);
        if let Some(cpu) = self.ceiling {
            text += &format!(", ceiling: {{cpu: {cpu}}}");
        }
        if let Some(cpu) = self.user_ceiling {
            text += &format!(", user-limits: {{'*': {{ceiling: {{cpu: {cpu}}}}}}}");
        }
        if let Some(count) = self.user_max_running {
            text += &format!(", user-limits: {{'*': {{max-running: {count}}}}}");
        }
        text + "}"
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<String> = self.groups.iter().map(Group::format_config).collect();
        write!(
            formatter,
            "{}, {:.0}% with limits, host sizes {:?}, groups {}",
            self.summary,
            100.0 * self.sampler.limit_probability,
            self.host_sizes,
            groups.join(" ")
        )
    }
}
