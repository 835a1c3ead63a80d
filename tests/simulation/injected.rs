//! The simulation detects each defect that can be injected into the engine.

#[path = "../common/fail_points.rs"]
mod fail_points;

/// Each fail point, with a part of the message that the simulation must fail with.
const FAIL_POINTS: &[(&str, &str)] = &[
    ("grant-takes-no-capacity", "over-committed"),
    ("down-host-is-up", "its host is down"),
    ("stale-capacity-index", "warm and new indexes decide differently"),
    ("no-backfill-search", "room is idle beside"),
    ("partial-gang-start", "units are pending"),
    ("partial-gang-preemption", "was preempted in part"),
    ("caps-ignored", "over a cap"),
    ("held-grant-is-warm", "is not warm stock"),
    ("cause-not-recorded", "waits with no cause"),
    ("wrong-round-seed", "replay differs"),
    ("snapshot-without-fair-share", "snapshot and tail differ"),
    ("state-kept-after-rollback", "a writer gave another answer"),
    ("committed-key-not-found", "a retry got another answer"),
    ("gang-rules-ignored", "was never served"),
    ("first-domain-only", "room is idle beside"),
    ("sibling-thread-not-counted", "a CPU is pinned twice"),
];

#[test]
#[ignore = "needs the fault-injection feature; `make test-fail-points` runs it"]
fn every_fail_point_is_detected() {
    fail_points::assert_detected("every_invariant", ("FAIRLOG_STEPS", "30000"), FAIL_POINTS);
}
