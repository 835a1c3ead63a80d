//! Demands, users, windows, the survey, and names that are wrong.

use serde_json::Value;

use crate::{CI, common::Pool, says};

const CORES: &str = "
hosts: [{name: h, capacity: {cpu: 4}}]
labels: [{name: job, resources: {cpu: 1}}]
policy: {order: fifo}";

#[test]
fn a_demand_behind_its_own_queue_has_a_cause_of_its_own() {
    let pool = Pool::new(CORES);
    pool.ok("demand job -n 9 --user ann");
    pool.ok("demand job --user bob");
    for grant in 1..=3 {
        pool.pass("1h");
        pool.ok(&format!("release {grant}"));
    }
    pool.blames("job", "capacity", &[]);
    let answer = pool.blames("d2", "turn", &["job for ann got 3", "number 2 of 2"]);
    assert_eq!(answer["passed_over"], 3);
    // Ann's estimate is 2h 30m. Two of her units follow g5 and g6, and g7 ends at 5h 30m.
    assert_eq!(answer["demand"]["estimated_start"], "2026-01-01T05:30:00.000Z");
    pool.blames("--user bob", "turn", &[]);
    pool.blames("bob", "turn", &[]);
    pool.blames("--user ann", "capacity", &[]);
}

#[test]
fn a_demand_is_not_passed_over_by_room_that_is_too_small_for_it() {
    let pool = Pool::new(CORES);
    pool.ok("demand job -n 9");
    pool.ok("demand job --resource cpu=3");
    pool.pass("1h");
    pool.ok("release 1");
    pool.pass("1h");
    assert_eq!(pool.blames("d2", "capacity", &["It needs cpu=3"])["passed_over"], 0);
}

#[test]
fn a_users_own_limit_is_seen_behind_the_head_of_the_queue() {
    let pool = Pool::new(CORES);
    pool.ok("apply --set policy.user-limits.bob.max-running=1");
    pool.ok("demand job --user bob");
    pool.ok("demand job -n 9 --user ann");
    pool.ok("demand job --user bob");
    pool.pass("1h");
    pool.blames("job", "capacity", &[]);
    pool.blames("d3", "quota", &["policy.user-limits[bob]", "for user bob"]);
}

#[test]
fn a_demand_that_has_started_is_told_up_to_its_start() {
    let pool = Pool::new(CORES);
    pool.ok("demand job -n 4");
    pool.pass("1m");
    pool.ok("demand job");
    pool.pass("1h");
    pool.ok("release 1");
    pool.pass("1d");
    pool.ok("demand job");
    let answer = pool.blames("d2", "capacity", &["d2 waited 1h because"]);
    assert_eq!(
        (&answer["waited_s"], &answer["until"]),
        (&3600.into(), &"2026-01-01T01:01:00.000Z".into())
    );
    says(&pool.ok("why d1"), "d1 did not wait");
    pool.run("why d3 --at r2").says(1, "there is no demand d3");
}

#[test]
fn a_window_takes_only_its_part() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    pool.pass("1h");
    pool.ok("hold g1");
    pool.pass("3h");
    pool.blames("f20", "held", &[]);
    pool.blames("f20 --until 2026-01-01T01:30", "capacity", &["--at 2026-01-01T01:30:00Z --fix"]);
    assert_eq!(pool.blames("f20 --since 2h", "held", &[])["waited_s"], 7200);
    pool.run("why f20 --since 1h --at 2h").says(2, "after the end");
    pool.run("why f20 --at 2020-01-01").says(1, "the log begins later");
}

#[test]
fn the_survey_puts_the_worst_first() {
    let pool = Pool::new(CI);
    says(&pool.ok("why"), "Nothing waited.");
    pool.ok("demand precise -n 3");
    pool.pass("10m");
    pool.ok("release g1");
    pool.ok("demand f20 --group qa");
    pool.pass("2h");
    let queues = pool.json("why")["queues"].clone();
    let row = |row: &Value| {
        format!("{} {} {}", row["label"], row["longest_wait_s"], row["oldest_wait_s"])
    };
    let rows: Vec<_> = queues.as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, [r#""f20" 7200 7200"#, r#""precise" 600 null"#]);
    says(&pool.ok("why"), "fairlog why f20 --group qa");
}

#[test]
fn a_demand_that_no_round_has_seen_is_told_so() {
    let pool = Pool::new(CI);
    pool.ok("demand f20 --no-round");
    says(&pool.ok("why f20"), "no round has run");
}

#[test]
fn wrong_names_are_refused_with_the_nearest() {
    let pool = Pool::new(CI);
    pool.run("why precize").says(1, "did you mean `precise`?");
    pool.run("why --label f2").says(1, "did you mean `f20`?");
    pool.run("why f20 --user nobody").says(1, "there is no user `nobody`");
    pool.run("why --resource gpu").says(1, "there is no resource `gpu`");
    pool.run("why d9").says(1, "there is no demand d9");
    pool.run("why f20 --label precise").says(2, "not both");
    pool.run("why it's").says(1, "there is no label, group or demand");
    pool.run("why --fix").says(2, "name a label");
}

#[test]
fn when_commands_run_back_to_back_the_present_cause_is_the_main_one() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    pool.pass("40ms");
    pool.ok("hold g1 g2");
    pool.pass("10ms");
    pool.blames("f20", "held", &[]);
}

#[test]
fn a_cancelled_demand_waits_no_longer() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    pool.pass("1h");
    pool.ok("cancel d2");
    pool.pass("1h");
    let answer = pool.blames(
        "d2",
        "capacity",
        &["d2 waited 1h because", "cancelled at 2026-01-01T01:00:00Z"],
    );
    assert_eq!(answer["waiting"], Value::Array(Vec::new()));
}

#[test]
fn a_gang_is_passed_over_when_room_for_it_on_several_hosts_goes_to_others() {
    let config = "
hosts:
  - {name: a, count: 2, capacity: {servers: 1}, attributes: {zone: a}}
  - {name: b, count: 2, capacity: {servers: 1}, attributes: {zone: b}}
labels: [{name: wide, resources: {servers: 1}}, {name: small, resources: {servers: 1}}]";
    // Of three grants into three free hosts, the third finds too little left for a gang of two.
    for (shape, freed, passes) in [
        ("--gang", &["a-1", "b-1", "b-2"][..], 2),
        ("--gang", &["a-1"], 0),
        ("--together zone", &["a-1", "b-1"], 0),
        ("--together zone", &["b-1", "b-2"], 1),
    ] {
        let pool = Pool::new(config);
        pool.ok("demand small -n 4");
        pool.ok("demand small -n 9 --priority 5");
        pool.ok(&format!("demand wide -n 2 {shape}"));
        pool.pass("10m");
        let hosts = freed.join("', '");
        let grants = pool.sql(&format!("select id from grants where host in ('{hosts}')"));
        pool.ok(&format!("release {}", grants.join(" ")));
        pool.pass("10m");
        for subject in ["wide", "d3"] {
            let answer = pool.json(&format!("why {subject}"));
            assert_eq!(answer["passed_over"], passes, "{subject} {shape} {freed:?}");
        }
    }
}

#[test]
fn the_window_of_a_demand_that_claimed_warm_stock_ends_with_its_wait() {
    let pool = Pool::new(&CI.replace("weight: 4", "min-ready: 2"));
    for line in ["hold g1 g2", "demand precise", "unhold g1", "release g1"] {
        pool.ok(line);
        pool.pass("10m");
    }
    let answer = pool.json("why d1");
    assert_eq!(answer["longest_wait_s"], 600);
    assert_eq!(answer["until"], "2026-01-01T00:20:00.000Z");
}

#[test]
fn holds_or_outages_on_several_hosts_together_are_what_a_gang_waits_for() {
    let config = "
hosts: [{name: h, count: 3, capacity: {servers: 1}}]
labels: [{name: job, resources: {servers: 1}}]";
    for (lines, cause) in [
        (&["hold g1"][..], "capacity"),
        (&["hold g1 g2"], "held"),
        (&["release g1 g2", "drain h-1 h-2"], "host-down"),
    ] {
        let pool = Pool::new(config);
        pool.ok("demand job -n 3");
        lines.iter().for_each(|line| _ = pool.ok(line));
        pool.ok("demand job -n 2 --gang");
        pool.pass("10m");
        assert_eq!(pool.json("why d2")["cause"], cause, "{lines:?}");
    }
}
