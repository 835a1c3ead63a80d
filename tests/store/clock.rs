//! Jumps of the system clock. In a store that runs in real time, `--now` is a reading of that clock.

#![cfg(target_os = "linux")]

use std::time::Duration;

use crate::{CONFIG, Server, common::Pool};

const FUTURE: &str = "--now 2999-01-01T00:00:00Z";

fn create_pool() -> Pool {
    let pool = Pool::in_real_time();
    pool.apply(CONFIG);
    pool
}

fn count_future_events(pool: &Pool) -> u64 {
    pool.one("select count(*) from events where at >= '2999'").parse().unwrap()
}

fn assert_limit_is_enforced(pool: &Pool) {
    let line = format!("run job --limit 1s --locks {} -- sleep 60", pool.path("").display());
    pool.run(&line).says(124, "it reached its limit");
}

#[test]
fn forward_jump_expires_no_grant_and_stops_no_timer() {
    let pool = create_pool();
    pool.ok("demand job --limit 8h");
    for command in ["round", "status", "drain cloud", "up cloud"] {
        pool.run(&format!("{command} {FUTURE}")).says(0, "ahead of the store's time");
    }
    assert!(pool.json(&format!("status {FUTURE}"))["at"].as_str().unwrap() < "2999");
    assert_eq!(pool.one("select state from grants"), "in-use");
    assert_eq!(count_future_events(&pool), 0);
    assert_eq!(pool.run("status").expect(0).err, "");
    assert_limit_is_enforced(&pool);
    pool.ok("verify");
}

#[test]
fn limits_expire_on_time_while_the_clock_stays_wrong() {
    for (clock, direction) in [(FUTURE, "ahead of"), ("--now 1970-01-01T00:00:00Z", "behind")] {
        let pool = create_pool();
        pool.run(&format!("demand job --limit 8h {clock}")).says(0, direction);
        pool.ok(&format!("demand job --limit 1s {clock}"));
        std::thread::sleep(Duration::from_millis(1500));
        pool.ok(&format!("round {clock}"));
        assert_eq!(pool.sql("select state from grants order by id"), ["in-use", "expired"]);
    }
}

#[test]
fn accepted_jump_takes_effect_and_timers_survive_its_reversal() {
    let pool = create_pool();
    pool.ok("demand job --limit 8h");
    assert_eq!(pool.run(&format!("round --accept-clock {FUTURE}")).expect(0).err, "");
    assert_eq!(pool.one("select state from grants"), "expired");
    assert!(count_future_events(&pool) > 0);

    // The log is now far ahead of the system clock.
    assert_limit_is_enforced(&pool);
    pool.run("status").says(0, "behind the store's time");
    let server = Server::start(pool.command().args(["serve", "--listen", "127.0.0.1:0"]));
    let server_flag = format!("--server {}", server.url);
    pool.ok(&format!("demand job -n 2 --limit 1s {server_flag}"));
    pool.ok(&format!("demand job --wait --timeout 60s {server_flag}"));
    pool.run(&format!("round --accept-clock {server_flag}")).says(2, "not through a server");
    pool.ok("verify");
    pool.ok("replay");
}
