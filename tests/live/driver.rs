//! Drivers.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    common::{Pool, fixture},
    support::*,
};

/// The example driver's nodes, which outlive the server as a cloud's would.
struct Nodes<'a>(&'a Pool);

impl Nodes<'_> {
    fn pids(&self) -> Vec<Pid> {
        let files = fs::read_dir(self.0.path("nodes")).into_iter().flatten().flatten();
        let texts = files.filter_map(|file| fs::read_to_string(file.path()).ok());
        texts.filter_map(|text| text.trim().parse().ok().map(Pid::from_raw)).collect()
    }
}

impl Drop for Nodes<'_> {
    fn drop(&mut self) {
        self.pids().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

#[test]
fn the_nodepool_report_keeps_four_to_one_with_real_processes() {
    let pool = pool(&fs::read_to_string(fixture("driver/pool.yaml")).unwrap());
    fs::copy(fixture("driver/drivers.yaml"), pool.path("drivers.yaml")).unwrap();
    std::os::unix::fs::symlink(fixture("driver/process.sh"), pool.path("process.sh")).unwrap();
    let nodes = Nodes(&pool);
    let server = Server::start(&pool, "--drivers drivers.yaml");
    let client = &server.client;
    let in_state = |state: &str| {
        let page = client.ok(&format!("GET /v1/grants?state={state}"), "");
        page["items"].as_array().unwrap().clone()
    };
    let hold_all = || {
        until("all ten are held", || {
            for grant in in_state("ready") {
                client.ok(&format!("POST /v1/grants/{}/hold", grant["id"]), "");
            }
            in_state("held").len() == 10
        });
    };
    hold_all();
    for _ in 0..25 {
        let oldest = &in_state("held")[0];
        let pid = oldest["output"].as_str().unwrap().strip_prefix("pid ").unwrap();
        let pid = Pid::from_raw(pid.parse().unwrap());
        assert!(is_running(pid));
        client.ok(&format!("POST /v1/grants/{}/release", oldest["id"]), "");
        hold_all();
        assert!(!is_running(pid));
    }
    let shares = pool.sql("select label, count(*) from grants where id > 10 group by 1");
    assert_eq!(shares, ["f20|5", "precise|20"]);
    assert_eq!(nodes.pids().into_iter().filter(|pid| is_running(*pid)).count(), 10);
    audit(&pool);
}

fn driven(hosts: &str, drivers: &[(&str, &str, &str, &str)]) -> Pool {
    let pool =
        pool(&format!("hosts: {hosts}\nlabels: [{{name: node, resources: {{servers: 1}}}}]"));
    let drivers = drivers.iter().map(|(host, launch, delete, more)| {
        format!("{{hosts: ['{host}'], launch: [sh, -c, {launch:?}], delete: [sh, -c, {delete:?}], {more}}}")
    });
    pool.file("drivers.yaml", format!("drivers: [{}]", drivers.collect::<Vec<_>>().join(",")));
    pool
}

const ONE: &str = "[{name: a, capacity: {servers: 1}, driver: true}]";

#[test]
fn a_failed_launch_is_retried_deleted_and_falls_over_to_another_host() {
    let pool = driven(
        "[{name: a, capacity: {servers: 1}, driver: true}, {name: b-1, capacity: {servers: 1}, driver: true}]",
        &[
            (
                "a",
                "echo launch >>calls; echo no quota >&2; exit 3",
                "echo delete >>calls",
                "retries: 1",
            ),
            ("b-*", "echo {grant}.{host} $FAIRLOG_RESOURCE_SERVERS", "true", ""),
        ],
    );
    let server = Server::start(&pool, "--drivers drivers.yaml");
    let flags = format!("node --prefers name=a {}", server.flag());
    run(&pool, &flags, "echo $FAIRLOG_LAUNCHED >address").expect(0);
    assert_eq!(line_of(&pool, "address"), "g2.b-1 1");
    until_rows(&pool, "select host, state from grants", &["a|failed", "b-1|released"]);
    assert_eq!(fs::read_to_string(pool.path("calls")).unwrap(), "launch\nlaunch\ndelete\n");
    assert_eq!(
        pool.json("list grants --all")[0]["reason"],
        "launch failed: exit status: 3: no quota"
    );
    audit(&pool);
}

#[test]
fn a_unit_whose_launch_failed_starts_again_with_the_rest_of_its_gang() {
    let pool = driven(
        "[{name: h, count: 2, capacity: {servers: 2}, driver: true}]",
        &[("h-*", "[ {grant} != g2 ]", "true", "retries: 0")],
    );
    let _server = Server::start(&pool, "--drivers drivers.yaml");
    pool.ok("demand node -n 2 --together host");
    let rows = ["h-1|in-use", "h-1|failed", "h-1|in-use"];
    until_rows(&pool, "select host, state from grants order by id", &rows);
    audit(&pool);
}

#[test]
fn the_wait_of_such_a_unit_is_explained_by_its_gangs_host() {
    let launch = format!("[ {{grant}} != g2 ] || {{ {}; false; }}", gated("launch"));
    let pool = driven(
        "[{name: h, count: 2, capacity: {servers: 2}, driver: true}]",
        &[("h-*", &launch, "true", "retries: 0")],
    );
    let _server = Server::start(&pool, "--drivers drivers.yaml");
    pool.ok("demand node -n 2 --together host");
    pool.ok("down h-1");
    pool.file("launch.go", "");
    until_rows(&pool, "select state from grants order by id", &["in-use", "failed"]);
    assert_eq!(pool.json("explain d1")["passed"], 0);
    let why = pool.ok("why d1");
    assert!(why.contains("host-down") && !why.contains("h-2"), "{why}");
}

#[test]
fn a_launch_that_hangs_is_killed_and_room_is_free_only_once_delete_succeeds() {
    let launch = "[ -e well ] || { sleep 600 & echo $! >hung; wait; }";
    let pool =
        driven(ONE, &[("a", launch, "echo >>deletes; [ -e well ]", "timeout: 3, retries: 0")]);
    let server = Server::start(&pool, "--drivers drivers.yaml");
    pool.ok("demand node");
    until("delete has failed twice", || {
        fs::read(pool.path("deletes")).is_ok_and(|it| it.len() > 1)
    });
    assert!(!is_running(pid_in(&pool, "hung")));
    assert_eq!(pool.sql("select state from grants"), ["ending"]);
    pool.file("well", "");
    assert_eq!(server.client.ok("GET /v1/demands/1?wait=100", "")["state"], "granted");
    assert_eq!(pool.one("select state from grants where id = 1"), "failed");
}

#[test]
fn a_crash_during_a_launch_leaks_nothing() {
    let launch = format!("{}; echo launched >>calls", gated("launch"));
    let pool = driven(ONE, &[("a", &launch, "echo deleted >>calls", "")]);
    // This grant is committed while no server runs.
    pool.run("demand node").says(0, "building");
    let server = Server::start(&pool, "--drivers drivers.yaml");
    pid_in(&pool, "launch.pid");
    drop(server);
    pool.ok("cancel d1");
    let server = Server::start(&pool, "--drivers drivers.yaml");
    let version = &server.client.ok("GET /v1/demands/1", "")["version"];
    server.client.ok(&format!("GET /v1/demands/1?wait=1&version={version}"), "");
    pool.file("launch.go", "");
    until_rows(&pool, "select state from grants", &["released"]);
    assert_eq!(fs::read_to_string(pool.path("calls")).unwrap(), "launched\ndeleted\n");
}

#[test]
fn calls_are_bounded() {
    let launch = "exec 9>slot; flock -n 9 || echo >clash; sleep 0.05";
    let pool = driven(&ONE.replace('1', "6"), &[("a", launch, "true", "concurrency: 1")]);
    let server = Server::start(&pool, "--drivers drivers.yaml");
    pool.ok(&format!("demand node -n 6 --wait {}", server.flag()));
    assert_eq!(pool.one("select count(*) from grants where state = 'in-use'"), "6");
    assert!(!pool.path("clash").exists());
    assert_eq!(pool.one("select count(*) from events where body like '%flock%'"), "0");
}

#[test]
fn a_bad_file_of_drivers_is_refused() {
    let pool = driven(ONE, &[]);
    for (driver, message) in [
        ("{hosts: [a], launch: [up]}", "driver 1 needs hosts, launch and delete"),
        ("{hosts: [a], launch: up --now, delete: [down]}", "line 1"),
        ("{hosts: [a], lunch: [up]}", "lunch"),
    ] {
        pool.file("drivers.yaml", format!("drivers: [{driver}]"));
        pool.run("serve --listen 127.0.0.1:0 --drivers drivers.yaml").says(2, message);
    }
}
