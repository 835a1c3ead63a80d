//! The fuzzer detects each defect that can be injected into a parser.

#[path = "../common/fail_points.rs"]
mod fail_points;

#[test]
#[ignore = "needs the fault-injection feature; `make test-fail-points` runs it"]
fn every_fail_point_is_detected() {
    let names = [
        "quantity-overflow",
        "duration-range-unchecked",
        "zero-host-range-step",
        "split-inside-character",
    ];
    let fail_points = names.map(|name| (name, "a panic for"));
    fail_points::assert_detected("fuzz", ("FAIRLOG_CASES", "1500"), &fail_points);
}
