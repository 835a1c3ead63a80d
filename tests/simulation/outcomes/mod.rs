//! Timed workloads under the default policy, run in memory, with bounds on their outcomes: waits,
//! idle capacity and share error.

mod bounds;
mod runner;
mod tracker;
mod workload;

use self::{bounds::list_violations, runner::run_workload, workload::Workload};
use crate::{failure::capture_failure, seeds::play_seeds};

/// What one workload counts towards `FAIRLOG_STEPS`: it takes about as long as that many steps of
/// the simulation on SQLite.
const STEPS_PER_WORKLOAD: u64 = 100;

#[test]
fn waits_idle_capacity_and_share_error_are_bounded() {
    let failures = play_seeds(|seed| {
        let workload = Workload::generate(seed);
        let violations = capture_failure(|| list_violations(&workload, &run_workload(&workload)))
            .unwrap_or_else(|failure| vec![failure.to_string()]);
        let report = format!("FAIRLOG_SEED={seed}: {workload}\n  {}", violations.join("\n  "));
        (STEPS_PER_WORKLOAD, (!violations.is_empty()).then_some(report))
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
