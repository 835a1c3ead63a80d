//! The reference scheduler: EASY backfilling on several hosts, sharing no code with fairlog.
//!
//! Jobs start in order of arrival, first fit. The first blocked job gets the only reservation,
//! which is recomputed at each event. A later job starts if its limit ends it by the reserved
//! start time, or if it takes only what the reservation leaves spare.

use std::iter::repeat_n;

use crate::workload::{Cluster, HOUR, Job, Schedule};

/// The assumed duration of a running job with no limit, beyond the end of any workload.
const UNLIMITED_DURATION: i64 = 1 << 40;

struct RunningJob {
    end_time: i64,
    limit_time: i64,
    unit_size: i64,
    hosts: Vec<usize>,
}

struct Reservation {
    start_time: i64,
    /// What each host will have free at `start_time`, beside the reserving job.
    spare: Vec<i64>,
}

pub fn simulate_easy<'a>(cluster: &Cluster, jobs: &'a [Job]) -> Schedule<'a> {
    assert!(jobs.is_sorted_by_key(|job| job.submit_time), "jobs must be in order of arrival");
    let mut schedule = Schedule(jobs.iter().map(|job| (job, f64::INFINITY)).collect());
    let mut free = vec![cluster.host_size; cluster.host_count as usize];
    let mut arrivals = jobs.iter().enumerate().peekable();
    let (mut queue, mut running) = (Vec::new(), Vec::<RunningJob>::new());
    loop {
        let next_arrival = arrivals.peek().map(|(_, job)| job.submit_time);
        let Some(now) = running.iter().map(|job| job.end_time).chain(next_arrival).min() else {
            return schedule;
        };
        for job in running.extract_if(.., |job| job.end_time <= now) {
            add_capacity(&mut free, &job.hosts, job.unit_size);
        }
        while let Some(arrival) = arrivals.next_if(|(_, job)| job.submit_time <= now) {
            queue.push(arrival);
        }
        let mut reservation: Option<Reservation> = None;
        queue.retain(|&(index, job)| {
            let delayed_reservation = reservation
                .as_mut()
                .filter(|it| job.limit.is_none_or(|limit| now + limit > it.start_time));
            let usable = match &delayed_reservation {
                Some(it) => free.iter().zip(&it.spare).map(|(a, b)| *a.min(b)).collect(),
                None => free.clone(),
            };
            let Some(hosts) = find_hosts(job, &usable) else {
                reservation.get_or_insert_with(|| plan_reservation(job, &free, &mut running));
                return true;
            };
            add_capacity(&mut free, &hosts, -job.unit_size);
            if let Some(reservation) = delayed_reservation {
                add_capacity(&mut reservation.spare, &hosts, -job.unit_size);
            }
            running.push(RunningJob {
                end_time: now + job.duration,
                limit_time: now + job.limit.unwrap_or(UNLIMITED_DURATION),
                unit_size: job.unit_size,
                hosts,
            });
            schedule.0[index].1 = (now - job.submit_time) as f64;
            false
        });
    }
}

fn plan_reservation(job: &Job, free: &[i64], running: &mut [RunningJob]) -> Reservation {
    running.sort_by_key(|other| other.limit_time);
    let mut spare = free.to_vec();
    for simultaneous in running.chunk_by(|left, right| left.limit_time == right.limit_time) {
        for other in simultaneous {
            add_capacity(&mut spare, &other.hosts, other.unit_size);
        }
        if let Some(hosts) = find_hosts(job, &spare) {
            add_capacity(&mut spare, &hosts, -job.unit_size);
            return Reservation { start_time: simultaneous[0].limit_time, spare };
        }
    }
    panic!("{} units of {} do not fit the empty cluster", job.unit_count, job.unit_size);
}

/// Returns the host of each unit of `job`, first fit.
fn find_hosts(job: &Job, free: &[i64]) -> Option<Vec<usize>> {
    let slots = free.iter().enumerate();
    let slots = slots.flat_map(|(host, free)| repeat_n(host, (free / job.unit_size) as usize));
    let hosts: Vec<usize> = slots.take(job.unit_count as usize).collect();
    (hosts.len() == job.unit_count as usize).then_some(hosts)
}

fn add_capacity(free: &mut [i64], hosts: &[usize], amount: i64) {
    for host in hosts {
        free[*host] += amount;
    }
}

#[test]
fn the_reference_backfills_only_what_cannot_delay_the_first_blocked_job() {
    let make_job =
        |hours, size| Job { limit: Some(hours * HOUR), ..Job::new("user", 0, hours * HOUR, size) };
    // The second job reserves 6 of 8 cores from hour 2. The third ends by then, the fourth takes
    // the spare 2 cores, and the fifth fits from hour 1 but would delay the second.
    let jobs = [make_job(2, 4), make_job(1, 6), make_job(1, 2), make_job(9, 2), make_job(9, 1)];
    let schedule = simulate_easy(&Cluster::new(1, 8), &jobs);
    let waits: Vec<i64> = schedule.0.iter().map(|(_, wait)| *wait as i64 / HOUR).collect();
    assert_eq!(waits, [0, 2, 0, 0, 3]);
}
