//! The estimated start of a waiting demand.

use serde_json::Value;

use crate::{common::Pool, says};

const ONE_SLOT: &str = "
hosts: [{name: h, capacity: {cpu: 1}}]
labels: [{name: job, resources: {cpu: 1}}]
policy: {order: fifo}";

/// Builds a one-slot pool in which one grant has run for each of `durations` in turn.
fn build_pool_with_history(durations: &[&str]) -> Pool {
    let pool = Pool::new(ONE_SLOT);
    for (duration, grant) in durations.iter().zip(1..) {
        pool.ok("demand job");
        pool.pass(duration);
        pool.ok(&format!("release g{grant}"));
    }
    pool
}

fn get_estimated_start(pool: &Pool, demand: &str) -> Value {
    pool.json(&format!("why {demand}"))["demand"]["estimated_start"].clone()
}

#[test]
fn grants_are_expected_to_run_for_the_mean_of_their_users_last_two() {
    let pool = build_pool_with_history(&["21h", "1h", "3h"]);
    for _ in 0..3 {
        pool.ok("demand job");
    }
    pool.pass("30m");
    assert_eq!(get_estimated_start(&pool, "d5"), "2026-01-02T03:00:00.000Z");
    assert_eq!(get_estimated_start(&pool, "d6"), "2026-01-02T05:00:00.000Z");
}

#[test]
fn a_new_users_grant_is_expected_to_run_for_the_median_of_its_label() {
    let pool = build_pool_with_history(&["1h", "2h", "21h"]);
    pool.ok("demand job --user newcomer");
    pool.ok("demand job");
    assert_eq!(get_estimated_start(&pool, "d5"), "2026-01-02T02:00:00.000Z");
}

#[test]
fn a_grant_that_outlived_its_estimate_is_expected_to_run_as_long_again() {
    let pool = build_pool_with_history(&["8h"]);
    pool.ok("demand job");
    pool.ok("demand job");
    pool.pass("14d");
    says(&pool.ok("why d3"), "it should start in about 14d, at 2026-01-29T08:00:00Z");
}

#[test]
fn a_limit_caps_the_estimate_until_the_grant_has_outlived_it() {
    let pool = build_pool_with_history(&["1h"]);
    pool.ok("apply --set policy.enforce-limits=false --set policy.order=fair");
    pool.ok("demand job --limit 5h");
    pool.ok("demand job");
    pool.pass("4h");
    assert_eq!(get_estimated_start(&pool, "d3"), "2026-01-01T06:00:00.000Z");
    pool.pass("2h");
    assert_eq!(get_estimated_start(&pool, "d3"), "2026-01-01T13:00:00.000Z");
}

#[test]
fn no_start_is_estimated_without_a_limit_or_a_completed_grant() {
    let pool = build_pool_with_history(&[]);
    pool.ok("demand job");
    pool.ok("demand job");
    pool.pass("1h");
    says(&pool.ok("why d2"), "No start can be estimated");
}

#[test]
fn a_hold_frees_its_capacity_only_when_it_expires() {
    let pool = build_pool_with_history(&["1h"]);
    pool.ok("demand job");
    pool.ok("demand job");
    pool.ok("hold g2");
    assert_eq!(get_estimated_start(&pool, "d3"), Value::Null);
    pool.ok("apply --set policy.max-hold-age=3h");
    assert_eq!(get_estimated_start(&pool, "d3"), "2026-01-01T04:00:00.000Z");
}

#[test]
fn a_start_beyond_the_round_bound_is_reported_as_a_lower_bound() {
    let pool = build_pool_with_history(&["1m"]);
    pool.ok("demand job -n 1000000");
    pool.ok("demand job");
    let outlook = &pool.json("why d3")["demand"];
    assert_eq!(outlook["estimated_start"], Value::Null);
    // Round 20,000 runs 19,999 minutes after the first.
    assert_eq!(outlook["not_before"], "2026-01-14T21:20:00.000Z");
}

#[test]
fn warm_grants_that_keep_expiring_do_not_use_up_the_round_bound() {
    let pool = build_pool_with_history(&[]);
    pool.apply(
        "hosts: [{name: cloud, capacity: {servers: 1}}]
labels: [{name: vm, resources: {servers: 1}, min-ready: 1, max-ready-age: 1m}]",
    );
    pool.ok("demand job --limit 30d");
    pool.ok("demand job");
    assert_eq!(get_estimated_start(&pool, "d2"), "2026-01-31T00:00:00.000Z");
}

#[test]
fn a_what_if_extends_a_running_grant_by_the_same_rule() {
    // d3 waits 4 h, and has run for 3 h at the end of the log, against a median of 2 h.
    let pool = Pool::new(ONE_SLOT);
    for _ in 0..3 {
        pool.ok("demand job");
    }
    for grant in ["g1", "g2"] {
        pool.pass("2h");
        pool.ok(&format!("release {grant}"));
    }
    pool.pass("3h");
    pool.ok("demand job");
    pool.ok("replay --add-hosts h=2 --into what-if.db");
    let query = "select ended_at from grants where demand = 3";
    let rows = pool.run_args(&["sql", query, "--db", "what-if.db", "-o", "csv"]).expect(0).out;
    assert_eq!(rows, "ended_at\n2026-01-01T06:00:00.000Z\n");
}
