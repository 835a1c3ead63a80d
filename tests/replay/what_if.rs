//! What-if and diff, as an operator uses them.

use serde_json::Value;

use crate::{
    common::{Pool, fixture},
    story::{TWO_SLOTS, eventful},
};

/// Two slots. d1 runs for an hour and is then held for two; d2 wants both, and runs for ten minutes.
fn held_up() -> Pool {
    let pool = Pool::new(TWO_SLOTS);
    for (after, command) in [
        ("0s", "demand small"),
        ("10m", "demand large"),
        ("50m", "hold g1"),
        ("2h", "release g1"),
        ("10m", "release g2"),
    ] {
        pool.pass(after);
        pool.ok(command);
    }
    pool
}

fn longest_waits(answer: &Value) -> Vec<i64> {
    let runs = answer["runs"].as_array().unwrap().iter().map(|run| &run["measures"]);
    [&answer["recorded"]]
        .into_iter()
        .chain(runs)
        .map(|run| run["all"]["longest_wait_s"].as_i64().unwrap())
        .collect()
}

#[test]
fn grants_keep_their_lengths_and_not_their_ends() {
    let pool = held_up();
    let before = std::fs::read(pool.path("fairlog.db")).unwrap();
    pool.run("replay --add-hosts cloud=1 --into more.db")
        .says(0, "longest wait falls from 2h 50m to 0s");
    assert_eq!(std::fs::read(pool.path("fairlog.db")).unwrap(), before);
    let grants = pool.run_args(&[
        "sql",
        "--db",
        "more.db",
        "-o",
        "csv",
        "select demand, host, granted_at, seconds from grants",
    ]);
    assert_eq!(
        grants.out,
        "demand,host,granted_at,seconds\n1,cloud,2026-01-01T00:00:00.000Z,10800.0\n2,cloud+1,2026-01-01T00:10:00.000Z,600.0\n"
    );
    pool.run("diff fairlog.db more.db")
        .says(1, "hosts[cloud+1]")
        .says(1, "granted g2 large on cloud+1");
    pool.run("diff more.db more.db").says(0, "the same grants");
    pool.run("replay --into more.db").says(2, "already exists");
}

#[test]
fn a_sweep_runs_every_combination() {
    let pool = held_up();
    let answer = pool.json("replay --set policy.max-hold-age=10m,1h");
    assert_eq!(longest_waits(&answer), [10_200, 3_600, 6_600]);
    let ages = "--set policy.max-hold-age=10m --set policy.max-hold-age=1h";
    let answer = pool.json(&format!(
        r#"replay {ages} --set hosts[cloud].capacity={{"servers":2,"cpu":1}},{{"servers":3}}"#
    ));
    assert_eq!(longest_waits(&answer), [10_200, 3_600, 0, 6_600, 0]);
    assert_eq!(pool.ok("replay --set policy.order=fifo,fair -o csv").lines().count(), 1 + 3 * 4);
    pool.run("replay --set policy.order=fifo,fair --into x.db")
        .says(2, "a sweep has several results");
}

#[test]
fn a_window_starts_from_the_recorded_state() {
    let answer = held_up().json("replay --since 2026-01-01T02:00 --set policy.max-hold-age=10m");
    assert_eq!(longest_waits(&answer), [10_200, 6_600]);
    let answer = held_up().json("replay --until 2026-01-01T00:40 --set policy.order=fair");
    assert_eq!(longest_waits(&answer), [1_800, 1_800]);
    assert_eq!(answer["recorded"]["all"]["waiting"], 1);
}

#[test]
fn a_change_stands_over_later_revisions_and_leaves_the_rest_of_them() {
    let pool = Pool::new(TWO_SLOTS);
    pool.ok(
        "apply --set policy.order=lottery --set labels[late]={} --set labels[late].min-ready=0",
    );
    pool.ok("apply --set labels[late].resources.servers=2");
    pool.ok("replay --set policy.order=fair --set labels[late].weight=3 --into kept.db");
    let sql = "select name, value from config_changes where until is null and name in ('order', 'late') order by 1";
    pool.run_args(&["sql", "--db", "kept.db", sql])
        .says(0, r#""resources":{"servers":2},"weight":3.0"#)
        .says(0, "fair");
    pool.run("replay --set labels[lat].weight=3").says(2, "did you mean `late`?");
    pool.run("replay --add-hosts clod=3").says(2, "did you mean `cloud`?");
}

#[test]
fn work_that_is_turned_away_is_no_gain() {
    held_up().run("replay --remove-hosts cloud").says(0, "2 units more would be rejected");
}

#[test]
fn a_use_that_outlasts_the_log_does_not_run_for_ever() {
    let pool = held_up();
    for (after, command) in [
        ("0s", "demand large"),
        ("0s", "demand large"),
        ("10m", "release g3"),
        ("1m", "demand small"),
    ] {
        pool.pass(after);
        pool.ok(command);
    }
    pool.ok("replay --add-hosts cloud=1 --into more.db");
    let lengths = pool.run_args(&[
        "sql",
        "--db",
        "more.db",
        "-o",
        "csv",
        "select state, seconds from grants where demand = 4",
    ]);
    assert_eq!(lengths.out, "state,seconds\nreleased,600.0\n");
}

#[test]
fn what_is_assumed_is_stated() {
    eventful()
        .run("replay --set policy.order=fair")
        .says(0, "Units that never started (")
        .says(0, "still held at the end (1)")
        .says(0, "preempted");
}

#[test]
fn unmet_min_ready_counts_though_no_demand_waits() {
    let pool = Pool::new(TWO_SLOTS);
    pool.ok("demand large");
    pool.ok("apply --set labels[small].min-ready=2");
    pool.pass("1h");
    pool.ok("release g1");
    let answer = pool.json("replay --add-hosts cloud=1");
    let small = |run: &Value| {
        ["unmet_ready_s", "longest_starvation_s", "stocked"]
            .map(|key| run["labels"]["small"][key].as_i64().unwrap())
    };
    assert_eq!(small(&answer["recorded"]), [7_200, 3_600, 2]);
    assert_eq!(small(&answer["runs"][0]["measures"]), [0, 0, 2]);
}

#[test]
fn a_check_exits_as_git_bisect_expects() {
    let pool = held_up();
    pool.file("short.yaml", "policy: {max-hold-age: 10m}");
    pool.file("long.yaml", "policy: {max-hold-age: 1h}");
    pool.file("broken.yaml", "policy: {max-hold: 1h}");
    let status =
        |config, sql| pool.run_args(&["replay", "--config", config, "--check", sql]).status;
    let sql = "select max(wait_s) <= 3600 from grants";
    assert_eq!(
        ["short.yaml", "long.yaml", "broken.yaml"].map(|config| status(config, sql)),
        [0, 1, 125]
    );
    assert_eq!(
        ["select nonsense", "select 'yes'"].map(|sql| status("short.yaml", sql)),
        [255, 255]
    );
}

#[test]
fn a_what_if_of_a_simulation_is_the_other_simulation() {
    let config = "hosts: [{name: m, count: 2, capacity: {cpu: 8}}]\nlabels: [{name: a}, {name: b}]";
    let jobs = (0..150_u32).map(|n| {
        let (cpu, duration) = (1 + n * 5 % 8, n * 37 % 90);
        format!(
            "{},{},{cpu},{duration},{},{},{}\n",
            n * 7 / 2 * 2,
            ["a", "b"][n as usize % 2],
            40 + n * 11 % 80,
            n % 3 / 2,
            1 + n % 5 / 4
        )
    });
    let pool = Pool::in_real_time();
    pool.file("config.yaml", config);
    pool.file(
        "jobs.csv",
        format!("at,label,cpu,duration,limit,priority,count\n{}", jobs.collect::<String>()),
    );
    let policies = [
        "--set policy.order=fifo --set policy.backfill=false --set policy.preempt=false",
        "--set policy.order=fifo --set policy.backfill=true --set policy.preempt=false",
        "--set policy.order=lottery --set policy.backfill=true --set policy.preempt=true",
    ];
    for (number, policy) in policies.iter().enumerate() {
        pool.ok(&format!(
            "simulate jobs.csv --config config.yaml --seed 7 {policy} --db {number}.db"
        ));
    }
    for (from, to) in [(0, 1), (1, 0), (1, 2), (2, 0), (2, 2)] {
        pool.ok(&format!("replay --db {from}.db {} --into {from}{to}.db", policies[to]));
        pool.ok(&format!("diff {to}.db {from}{to}.db"));
    }
    pool.run("diff 0.db 1.db").expect(1);
}

#[test]
fn an_imported_history_gets_a_baseline() {
    let pool = Pool::in_real_time();
    pool.ok(&format!(
        "import {} --hosts {}",
        fixture("history/lab.sacct"),
        fixture("history/lab-nodes.txt")
    ));
    pool.ok("verify");
    pool.run("replay").says(2, "another scheduler decided");
    pool.run("replay --set policy.patience=61s --into mine.db")
        .says(0, "baseline")
        .says(0, "Not modelled")
        .says(0, "error is larger");
    pool.ok("verify --db mine.db");
    let answer = pool.json("replay --set policy.order=fair");
    let jobs = |run: &Value| {
        ["granted", "waiting", "rejected"]
            .map(|key| run["all"][key].as_i64().unwrap())
            .iter()
            .sum::<i64>()
    };
    assert_eq!(jobs(&answer["recorded"]), jobs(&answer["baseline"]["measures"]));
    pool.ok("replay --since r3 --set policy.order=fair --into later.db");
    pool.ok("verify --db later.db");
    pool.ok("replay --db later.db");
}
