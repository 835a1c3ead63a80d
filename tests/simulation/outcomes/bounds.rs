//! The bounds on a workload's outcomes, each with its derivation. D is [`MAX_DURATION`].

use super::{
    tracker::{OutcomeTracker, try_allocate},
    workload::{MAX_DURATION, PROBE, Workload},
};

/// The grants that predate a reservation reach their limits, which are overstated up to four times,
/// within 4 D. What was backfilled beside them ends within another D.
const MAX_RESERVED_WAIT: i64 = 5 * MAX_DURATION;

/// The probe's group uses nothing, so it is first in the order. It waits for the reservation in
/// force, for one more if it loses a tie to another group that uses nothing, and for its own.
/// Arrivals go on for 32 D after it.
const MAX_PROBE_WAIT: i64 = 3 * MAX_RESERVED_WAIT;

/// A reserved core drains after about 0.35 D and the last one after about D, so it idles for about
/// as long as a job then runs on it (0.55 D). Jobs that reserve more than two cores are a quarter
/// of the work, which gives a fifth of the pool. The probe may idle all of it for 3 D of 40 D.
const MAX_IDLE_FRACTION: f64 = 0.3;

/// A scheduler that steers by decayed usage can be off by one job of D on the whole pool. That is
/// 5.8% of the decayed usage, whose mean age is 34.6 h, and 1.7% of the five days measured.
const MAX_SHARE_ERROR: f64 = 0.075;

/// Every group may always have its entitlement. With three groups, what is left beside one group's
/// single cores may not suit the other two groups' gangs, so the error is larger.
const MAX_SHARE_ERROR_OF_THREE: f64 = 0.15;

/// For a small share, [`MAX_SHARE_ERROR`] alone would pass near starvation.
const MAX_RELATIVE_SHARE_ERROR: f64 = 0.6;

pub fn list_violations(workload: &Workload, tracker: &OutcomeTracker) -> Vec<String> {
    let mut violations = Vec::from_iter(check_reserved_waits(workload, tracker));
    if workload.groups.iter().all(|group| group.backlog_shape.is_some()) {
        violations.extend(check_shares(workload, tracker));
    } else {
        violations.extend(check_probe_wait(workload, tracker));
        violations.extend(check_idle_capacity(workload, tracker));
    }
    violations
}

fn format_time(seconds: i64) -> String {
    format!("{:.1} D", seconds as f64 / MAX_DURATION as f64)
}

/// Reports the longest wait after a reservation, among the demands that can be served.
fn check_reserved_waits(workload: &Workload, tracker: &OutcomeTracker) -> Option<String> {
    let usable_cores = tracker.get_free_cores(|job| job.duration.is_none());
    let waits = tracker.jobs.iter().filter_map(|(id, tracked)| {
        let wait = tracked.start_time.unwrap_or(workload.end_time) - tracked.reservation_time?;
        try_allocate(&tracked.job, &mut usable_cores.clone()).then_some((wait, id, &tracked.job))
    });
    let (wait, id, job) = waits.max_by_key(|(wait, ..)| *wait)?;
    (wait > MAX_RESERVED_WAIT).then(|| {
        let (wait, bound) = (format_time(wait), format_time(MAX_RESERVED_WAIT));
        format!("reserved wait: {id} waited {wait} after its reservation (bound {bound}): {job:?}")
    })
}

fn check_probe_wait(workload: &Workload, tracker: &OutcomeTracker) -> Option<String> {
    let probe = tracker.jobs.iter().find(|(_, tracked)| tracked.job.group == PROBE);
    let (id, probe) = probe.expect("a workload of arrivals has a probe");
    let wait = probe.start_time.unwrap_or(workload.end_time) - probe.job.submit_time;
    (wait > MAX_PROBE_WAIT).then(|| {
        let (wait, bound) = (format_time(wait), format_time(MAX_PROBE_WAIT));
        format!("probe wait: {id} waited {wait} (bound {bound}): {:?}", probe.job)
    })
}

fn check_idle_capacity(workload: &Workload, tracker: &OutcomeTracker) -> Option<String> {
    let pool_core_seconds = workload.get_pool_size() * (workload.end_time - workload.start_time);
    let fraction = tracker.idle_core_seconds as f64 / pool_core_seconds as f64;
    (fraction > MAX_IDLE_FRACTION).then(|| {
        format!(
            "idle capacity: {fraction:.3} of the pool was free beside demands that fit \
             (bound {MAX_IDLE_FRACTION})"
        )
    })
}

fn check_shares(workload: &Workload, tracker: &OutcomeTracker) -> Vec<String> {
    let total_usage: i64 = tracker.core_seconds_by_group.values().sum();
    assert!(total_usage > 0, "no backlogged group got a grant");
    let max_error =
        if workload.groups.len() > 2 { MAX_SHARE_ERROR_OF_THREE } else { MAX_SHARE_ERROR };
    let mut violations = Vec::new();
    for group in &workload.groups {
        let usage = tracker.core_seconds_by_group.get(&group.name).copied().unwrap_or(0);
        let fraction = usage as f64 / total_usage as f64;
        let tolerance = max_error.min(MAX_RELATIVE_SHARE_ERROR * group.share);
        if (fraction - group.share).abs() > tolerance {
            let (unit_count, unit_size) = group.backlog_shape.unwrap();
            violations.push(format!(
                "share error: group {} with jobs of {unit_count} x {unit_size} cores got \
                 {fraction:.3} of the core time, expected {:.3} +/- {tolerance:.3}",
                group.name, group.share
            ));
        }
    }
    violations
}
