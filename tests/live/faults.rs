//! What `why` reports when a driver or a lease holder fails, and checks of warm grants.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::{
    common::{Pool, fixture},
    support::*,
};

const CLOUD: &str = "
hosts: [{name: cloud, capacity: {servers: 2}, driver: true}]
labels: [{name: node, resources: {servers: 1}}]";

/// `driver` has the keys of the driver of the host `cloud`, with each command as a shell script.
fn start_server(pool: &Pool, mut driver: Value) -> Server {
    for step in ["launch", "delete", "check"] {
        driver[step] = json!(["sh", "-c", driver[step].as_str().unwrap_or("true")]);
    }
    driver["hosts"] = json!(["cloud"]);
    pool.file("drivers.yaml", json!({"drivers": [driver]}).to_string());
    Server::start(pool, "--drivers drivers.yaml")
}

fn wait_until_blocked_by_stall(pool: &Pool, subject: &str, stalled_count: u64) {
    until("`why` blames stalled grants", || {
        let scene = &pool.json(&format!("why {subject}"))["scene"];
        scene["blocked_by_stall"] == true && scene["stalled_count"] == stalled_count
    });
}

/// Asserts that the verdicts of `why` and `why --fix` contain `expected`, and advise no change.
#[track_caller]
fn assert_fault_is_named(pool: &Pool, subject: &str, expected: &str) {
    let (why, fix) =
        (pool.json(&format!("why {subject}")), pool.json(&format!("why {subject} --fix")));
    for response in [&why, &fix] {
        assert!(response["verdict"].to_string().contains(expected), "{}", response["verdict"]);
    }
    assert!(!why["next"].to_string().contains("--fix"), "{}", why["next"]);
    assert_eq!(fix["fixes"], json!([]));
}

#[test]
fn why_names_the_launch_error() {
    let pool = pool(CLOUD);
    let driver = json!({"launch": "echo image f20 not found >&2; false", "retries": 0});
    let _server = start_server(&pool, driver);
    pool.ok("demand node");
    until("`why` blames the launches", || {
        let why = pool.json("why node");
        why["cause"] == "launch-failed" && why["waited_s"].as_f64().unwrap() > 3.0
    });
    let expected = "launch failed: exit status: 1: image f20 not found";
    assert_fault_is_named(&pool, "node", expected);
    assert_eq!(pool.json("why d1")["last_launch_failure"]["error"], expected);
}

#[test]
fn why_names_failing_deletes_under_capacity_and_under_a_ceiling() {
    let pool = pool(&format!("{CLOUD}\ngroups: [{{name: tenant, ceiling: {{servers: 2}}}}]"));
    let driver = json!({"delete": "[ -e repaired ] || { echo volume is busy >&2; false; }"});
    let server = start_server(&pool, driver);
    pool.ok(&format!("demand node -n 2 --group tenant --wait {}", server.flag()));
    pool.ok("release g1 g2");
    pool.ok("demand node --group tenant");
    pool.ok("demand node");
    let expected = "is failing (delete failed: exit status: 1: volume is busy)";
    for (subject, cause) in [("d2", "quota"), ("d3", "capacity")] {
        wait_until_blocked_by_stall(&pool, subject, 2);
        assert_eq!(pool.json(&format!("why {subject}"))["cause"], cause);
        assert_fault_is_named(&pool, subject, expected);
    }
    pool.file("repaired", "");
    until_rows(&pool, "select count(*) from grants where state = 'in-use'", &["2"]);
    assert!(!pool.ok("why d3").contains("is failing"));
}

#[test]
fn why_names_an_overdue_lease_with_and_without_a_limit() {
    for (limit, expected_state) in [(None, "in-use"), (Some(1), "ending")] {
        let pool = pool(&SLOTS.replace('2', "1"));
        let server = Server::start(&pool, "--grace 0");
        let mut demand = json!({"asks": [{"label": "node"}], "lease": 1, "key": "run/1@pod-1"});
        if let Some(limit) = limit {
            demand["limit"] = json!(limit);
        }
        server.client.ok("POST /v1/demands", &demand.to_string());
        until_rows(&pool, "select state from grants", &[expected_state]);
        pool.ok("demand node");
        until("`why` reports the overdue lease", || {
            pool.json("why d2")["scene"]["stalled_grants"][0]["kind"] == "overdue-lease"
        });
        wait_until_blocked_by_stall(&pool, "node", 1);
        let expected =
            "The lease of g1 on cloud is overdue: its holder on pod-1 has not renewed it";
        assert_fault_is_named(&pool, "node", expected);
        let remote_subject = format!("d2 {} --token-file fairlog.db.token", server.flag());
        assert_fault_is_named(&pool, &remote_subject, expected);
        assert_eq!(pool.json("why d2")["next"][0]["command"], json!(["release", "g1"]));
        pool.ok("cancel d2");
        assert_eq!(pool.json("why node")["next"][0]["command"], json!(["release", "g1"]));
    }
}

#[test]
fn a_dead_warm_node_is_replaced_and_not_claimed() {
    let pool = pool(&CLOUD.replace("{servers: 1}", "{servers: 1}, min-ready: 1"));
    let drivers = fs::read_to_string(fixture("driver/drivers.yaml")).unwrap();
    pool.file("drivers.yaml", drivers.replace("[local]", "[cloud]"));
    std::os::unix::fs::symlink(fixture("driver/process.sh"), pool.path("process.sh")).unwrap();
    let server = Server::start(&pool, "--drivers drivers.yaml");
    until_rows(&pool, "select state from grants", &["ready"]);
    let output = pool.json("list grants")[0]["output"].clone();
    let pid = output.as_str().unwrap().strip_prefix("pid ").unwrap().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    until_rows(&pool, "select state from grants order by id", &["failed", "ready"]);
    let reason = pool.json("list grants --all")[0]["reason"].clone();
    pool.ok("demand node");
    let states = pool.sql("select state from grants where id <= 2 order by id");

    // Nodes outlive the server, so delete them all before any assertion can fail.
    pool.ok("apply --set labels[node].min-ready=0");
    pool.ok("cancel d1");
    until("every node is deleted", || pool.json("list grants") == json!([]));
    drop(server);
    assert_eq!(reason, "check failed: exit status: 1: its process has exited");
    assert_eq!(states, ["failed", "in-use"]);
    audit(&pool);
}

#[test]
fn a_check_that_hangs_fails_and_one_that_passes_writes_nothing() {
    let pool = pool(&CLOUD.replace("{servers: 1}", "{servers: 1}, min-ready: 1"));
    let check = "if [ {grant} = g1 ]; then sleep 600; fi; echo >>checks";
    let _server =
        start_server(&pool, json!({"check": check, "check-interval": 0.1, "check-timeout": 3}));
    until_rows(&pool, "select state from grants order by id", &["failed", "ready"]);
    assert_eq!(pool.json("list grants --all")[0]["reason"], "check failed: it took more than 3s");
    let event_count = pool.one("select count(*) from events");
    until("g2 has passed 3 checks", || fs::read(pool.path("checks")).is_ok_and(|it| it.len() >= 3));
    assert_eq!(pool.one("select count(*) from events"), event_count);
}

#[test]
fn a_check_that_fails_after_the_claim_does_not_end_the_grant() {
    let pool = pool(&CLOUD.replace("{servers: 1}", "{servers: 1}, min-ready: 1"));
    let check = format!("[ {{grant}} != g1 ] || {{ {}; false; }}", gated("check"));
    let server =
        start_server(&pool, json!({"check": check, "check-interval": 0.1, "check-timeout": 600}));
    pid_in(&pool, "check.pid");
    pool.ok("demand node");
    pool.file("check.go", "");
    server.process.until_it_says("check failed");
    // The writer commits a driver's report before any write that follows it.
    server.client.ok("POST /v1/demands", r#"{"asks": [{"label": "node"}]}"#);
    assert_eq!(pool.one("select state from grants where id = 1"), "in-use");
}

#[test]
fn a_zero_check_interval_is_refused() {
    let pool = pool(CLOUD);
    pool.file(
        "drivers.yaml",
        "drivers: [{hosts: [a], launch: [a], delete: [b], check-interval: 0}]",
    );
    pool.run("serve --listen 127.0.0.1:0 --drivers drivers.yaml").says(2, "check-interval");
}
