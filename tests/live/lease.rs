//! Leases and heartbeats through a server.

use nix::sys::signal::{Signal, kill};

use crate::{common::Pool, support::*};

const LEASED: &str = r#"{"asks": [{"label": "node"}], "lease": 3}"#;

/// Returns once the server has attended for `seconds`, as a hold of that length shows.
fn pass(pool: &Pool, server: &Server, seconds: u32) {
    let demand = server.client.ok("POST /v1/demands", r#"{"asks": [{"label": "timer"}]}"#);
    let grant = &demand["grants"][0]["id"];
    server.client.ok(&format!("POST /v1/grants/{grant}/hold"), &format!(r#"{{"for": {seconds}}}"#));
    until_rows(pool, &format!("select state from grants where id = {grant}"), &["expired"]);
}

fn with_timer(config: &str) -> Pool {
    let pool = pool(config);
    pool.apply(
        "{hosts: [{name: clock, capacity: {t: 1}}], labels: [{name: timer, resources: {t: 1}}]}",
    );
    pool
}

#[test]
fn a_lease_lasts_while_it_is_renewed_and_renewals_write_nothing() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "--grace 0");
    let client = &server.client;
    client.ok("POST /v1/demands", &LEASED.replace('3', "6"));
    let mut standing = client.ok("POST /v1/demands/1/renew", "");
    let written = || std::fs::read(pool.path("fairlog.db-wal")).unwrap();
    let before = written();
    // Each is answered after a third of the lease.
    for _ in 0..4 {
        let line = format!("POST /v1/demands/1/renew?wait=60&version={}", standing["version"]);
        standing = client.ok(&line, "");
        assert_eq!(standing["state"], "granted");
    }
    assert!(written() == before);
    let end = client.ok(&format!("GET /v1/demands/1?wait=100&version={}", standing["version"]), "");
    assert_eq!((&end["state"], &end["lapsed"]), (&"cancelled".into(), &true.into()));
    assert_eq!(pool.one("select actor from events where kind = 'cancelled'"), "fairlog");
    assert_eq!(pool.one("select state from grants"), "expired");
}

#[test]
fn holders_get_time_to_renew_after_the_servers_own_downtime() {
    let pool = with_timer(SLOTS);
    let server = Server::start(&pool, "");
    server.client.ok("POST /v1/demands", &LEASED.replace('3', "0.1"));
    drop(server);
    pool.ok("round");
    let server = Server::start(&pool, "--grace 1h");
    pass(&pool, &server, 1);
    assert_eq!(server.client.ok("POST /v1/demands/1/renew", "")["state"], "granted");
    drop(server);
    let _server = Server::start(&pool, "--grace 0.2");
    until_rows(&pool, "select state from grants where id = 1", &["expired"]);
}

#[test]
fn an_outage_does_not_stop_a_command() {
    let pool = pool(GPU);
    let server = Server::restartable(&pool, "");
    let mut work = run(&pool, &format!("gpu --machine box {}", server.flag()), &gated("it"));
    let pid = pid_in(&pool, "it.pid");
    let address = server.client.address.clone();
    drop(server);
    work.until_it_says("the command goes on");
    let _server = Server::start_at(&pool, &address, "");
    work.until_it_says("in touch again");
    assert!(is_running(pid));
    pool.file("it.go", "");
    work.expect(0);
    assert_eq!(pool.one("select state from grants"), "released");
}

#[test]
fn a_sleeping_machine_keeps_its_grants_and_a_dead_run_on_a_live_one_does_not() {
    let pool = with_timer(GPU);
    let server = Server::start(&pool, "--grace 0");
    let flags = format!("gpu --machine box --lease 3 {}", server.flag());
    let script = format!("setsid sleep 600 & echo $! >daemon; {}", gated("it"));
    let first = run(&pool, &flags, &script);
    let (keeper, command) = (pid_in(&pool, "it.keeper"), pid_in(&pool, "it.pid"));
    let overdue = |count| {
        let sample = format!("\nfairlog_leases_overdue {count}\n");
        until(&sample, || server.client.call("GET /metrics", "").body.contains(&sample));
    };
    kill(keeper, Signal::SIGSTOP).unwrap();
    overdue(1);
    pass(&pool, &server, 4);
    kill(keeper, Signal::SIGCONT).unwrap();
    overdue(0);
    assert!(is_running(command));
    assert_eq!(pool.one("select state from grants where id = 1"), "in-use");

    first.signal(Signal::SIGSTOP);
    kill(keeper, Signal::SIGKILL).unwrap();
    drop(first);
    let daemon = pid_in(&pool, "daemon");
    run(&pool, &flags, &format!("[ ! -e /proc/{daemon}/fd/0 ]")).expect(0);
    assert_eq!(pool.one("select state from grants where id = 1"), "expired");
    audit(&pool);
}

#[test]
fn a_run_that_slept_in_the_queue_asks_again() {
    let pool = pool(GPU);
    pool.ok("demand gpu");
    let server = Server::start(&pool, "--grace 0");
    let mut sleeper = run(&pool, &format!("gpu --machine box --lease 3 {}", server.flag()), "true");
    sleeper.until_it_says("d2 waits");
    let keeper = sleeper.only_child();
    kill(keeper, Signal::SIGSTOP).unwrap();
    until_rows(&pool, "select state from demands where id = 2", &["cancelled"]);
    kill(keeper, Signal::SIGCONT).unwrap();
    sleeper.until_it_says("asking again");
    pool.ok("release g1");
    sleeper.expect(0);
}

#[test]
fn a_host_registers_goes_down_in_silence_and_comes_back() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "--grace 0 --host-timeout 0.5");
    let agent = server.client(&pool, "agent --role submit --host edge");
    agent.call("POST /v1/hosts/edge/heartbeat", "").expect(404);
    agent.ok("PUT /v1/hosts/edge", r#"{"name": "edge", "capacity": {"servers": 1}}"#);
    agent.call("PUT /v1/hosts/edge", r#"{"name": "cloud"}"#).expect(400);
    drop(server);
    let server = Server::start(&pool, "--grace 0 --host-timeout 0.5");
    let marks =
        "select body ->> 'host', body ->> 'state', actor from events where kind = 'host-marked'";
    until_rows(&pool, marks, &["edge|down|fairlog"]);
    drop(server);
    let server = Server::start(&pool, "");
    let agent = Client { address: server.client.address.clone(), ..agent };
    agent.ok("POST /v1/hosts/edge/heartbeat", "");
    assert_eq!(pool.sql(marks), ["edge|down|fairlog", "edge|up|agent"]);
    pool.ok("drain edge");
    let before = pool.json("status")["seq"].clone();
    agent.ok("PUT /v1/hosts/edge", r#"{"name": "edge", "capacity": {"servers": 1}}"#);
    assert_eq!(agent.ok("POST /v1/hosts/edge/heartbeat", "")["seq"], before);
}
