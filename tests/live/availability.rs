//! The server under descriptor exhaustion, expensive queries, a stalled writer and a failing proxy.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
};

use futures_executor::block_on;
use nix::{sys::signal::Signal, unistd::Pid};

use crate::{
    common::{Pool, connect},
    support::*,
};

const ENDLESS_ROWS: &str = "with recursive n(i) as (select 1 union all select i + 1 from n)";

/// With a hard limit of 512 descriptors, there are 384 connections and 288 long polls.
fn start_with_few_descriptors(pool: &Pool) -> Server {
    let mut command = Command::new("sh");
    let script = r#"ulimit -Sn 64 && ulimit -Hn 512 && exec "$0" "$@""#;
    command.args(["-c", script, env!("CARGO_BIN_EXE_fairlog")]);
    command.args([
        "serve",
        "--db",
        "fairlog.db",
        "--listen",
        "127.0.0.1:0",
        "--idle-timeout",
        "1h",
    ]);
    Server::spawn(pool, command.current_dir(pool.path("")))
}

#[track_caller]
fn wait_for_sample(server: &Server, sample: &str) {
    until(sample, || {
        server.client.call("GET /metrics", "").body.lines().any(|line| line == sample)
    });
}

fn find_worker(server: &Server) -> Option<Pid> {
    let parent_line = format!("\nPPid:\t{}\n", server.process.pid());
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        status.contains(&parent_line).then(|| Pid::from_raw(pid))
    })
}

#[test]
fn long_polls_beyond_the_descriptor_limit_get_429_and_renewals_succeed() {
    let pool = pool(SLOTS);
    let server = start_with_few_descriptors(&pool);
    let client = &server.client;
    client.ok("POST /v1/demands", r#"{"asks": [{"label": "node", "count": 2}], "lease": "1h"}"#);
    client.ok("POST /v1/demands", r#"{"asks": [{"label": "node", "count": 1}]}"#);
    let polls: Vec<_> =
        (0..400).map(|_| client.open("GET /v1/demands/2?wait=300", &[], "").unwrap()).collect();
    wait_for_sample(&server, r#"fairlog_http_responses_total{status="429"} 112"#);

    let version = client.ok("POST /v1/demands/1/renew", "")["version"].clone();
    let renewal = client.ok(&format!("POST /v1/demands/1/renew?wait=300&version={version}"), "");
    assert_eq!(renewal["state"], "granted");
    client.ok("POST /v1/query/status", "");

    client.ok("POST /v1/demands/1/finish", "");
    let statuses = polls.into_iter().map(|poll| answer(poll).unwrap().status);
    assert_eq!(statuses.filter(|status| *status == 200).count(), 288);
}

#[test]
fn idle_connections_are_evicted_for_a_renewal_and_streams_are_not() {
    let pool = pool(SLOTS);
    let server = start_with_few_descriptors(&pool);
    let client = &server.client;
    client.ok("POST /v1/demands", r#"{"asks": [{"label": "node", "count": 1}], "lease": "1h"}"#);
    let events = client.open("GET /v1/events", &[], "").unwrap();
    let mut event_lines = BufReader::new(events).lines().map(Result::unwrap);
    assert!(event_lines.any(|line| line.starts_with("id:")));
    let mut idle_connections = Vec::new();
    for _ in 0..450 {
        let mut stream = TcpStream::connect(&client.address).unwrap();
        stream.write_all(b"GET /health HTTP/1.1\r\nHo").unwrap();
        idle_connections.push(stream);
    }
    assert_eq!(client.ok("POST /v1/demands/1/renew", "")["state"], "granted");
    client.ok("POST /v1/demands/1/finish", "");
    assert!(event_lines.any(|line| line.contains("released")));
}

#[test]
fn idle_connections_time_out_and_long_polls_do_not() {
    let pool = pool(SLOTS);
    pool.ok("demand node -n 2");
    pool.ok("demand node");
    let server = Server::start(&pool, "--idle-timeout 2s");
    let poll = server.client.open("GET /v1/demands/2?wait=300", &[], "").unwrap();
    let requests = ["", "GET /health HTTP/1.1\r\nHo", "GET /health HTTP/1.1\r\nHost: a\r\n\r\n"];
    let streams = requests.map(|request| {
        let mut stream = TcpStream::connect(&server.client.address).unwrap();
        stream.set_read_timeout(poll.read_timeout().unwrap()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    });
    for mut stream in streams {
        stream.read_to_end(&mut Vec::new()).expect("the server closes the connection");
    }
    pool.ok("release g1");
    assert_eq!(answer(poll).unwrap().expect(200)["state"], "granted");
}

#[test]
fn write_is_retried_under_the_same_key_after_gateway_errors() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy_address, client) = (listener.local_addr().unwrap(), server.client.clone());
    // The proxy forwards every request, and replaces the first three responses.
    let proxy = std::thread::spawn(move || {
        for status in [502, 503, 504, 200] {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let headers: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let get_header =
                |name| headers.iter().find_map(|line| line.strip_prefix(name)).unwrap();
            let mut body = vec![0; get_header("content-length: ").parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let key = [("Idempotency-Key", get_header("idempotency-key: "))];
            let response = client.send("POST /v1/write", &key, str::from_utf8(&body).unwrap());
            let body = if status == 200 { response.unwrap().body } else { "<html>".to_owned() };
            write!(stream.get_mut(), "HTTP/1.0 {status} X\r\n\r\n{body}").unwrap();
        }
    });
    pool.ok(&format!("demand node --server {proxy_address}"));
    proxy.join().unwrap();
    assert_eq!(pool.one("select count(*) from demands"), "1");
}

#[test]
fn health_fails_while_another_process_holds_the_write_lock() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let get_health = || server.client.call("GET /health", "").status;
    assert_eq!(get_health(), 200);
    assert!(server.client.call("GET /health", "").head.contains("cache-control: no-store"));
    let mut connection = connect(&pool.path("fairlog.db"));
    block_on(sqlx::query("BEGIN IMMEDIATE").execute(&mut connection)).unwrap();
    until("/health fails", || get_health() == 503);
    block_on(sqlx::query("ROLLBACK").execute(&mut connection)).unwrap();
    until("/health recovers with no write", || get_health() == 200);
}

#[test]
fn wal_is_truncated_after_a_long_reader_leaves() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let get_wal_size = || fs::metadata(pool.path("fairlog.db-wal")).unwrap().len();
    let mut reader = connect(&pool.path("fairlog.db"));
    block_on(sqlx::query("BEGIN; SELECT count(*) FROM events").execute(&mut reader)).unwrap();
    while get_wal_size() <= 8 << 20 {
        server.client.ok("POST /v1/demands", r#"{"asks": [{"label": "node", "count": 1}]}"#);
    }
    block_on(sqlx::query("ROLLBACK").execute(&mut reader)).unwrap();
    until("the WAL is truncated with no write", || get_wal_size() == 0);
    audit(&pool);
}

#[test]
fn metrics_report_groups_preemptions_and_failed_launches() {
    let pool = pool(
        "
hosts: [{name: box, capacity: {gpu: 1}}, {name: cloud, capacity: {servers: 1}, driver: true}]
labels: [{name: gpu, resources: {gpu: 1}}, {name: node, resources: {servers: 1}}]
groups: [{name: physics}]
policy: {preempt: true}",
    );
    let drivers = r#"drivers: [{hosts: [cloud], launch: ["false"], delete: ["true"], retries: 0}]"#;
    pool.file("drivers.yaml", drivers);
    let server = Server::start(&pool, "--drivers drivers.yaml");
    pool.ok("demand gpu --group physics");
    pool.ok("demand gpu --group physics --priority 1");
    pool.ok("demand gpu --group physics");
    wait_for_sample(&server, "fairlog_preemptions_total 1");
    wait_for_sample(&server, "fairlog_launch_failures_total 0");
    let sample = r#"fairlog_group_resource{group="physics",resource="gpu",state="in-use"} 1.0"#;
    wait_for_sample(&server, sample);
    let read_value = |series: &str| -> f64 {
        let metrics = server.client.call("GET /metrics", "").body;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series));
        value.unwrap().trim().parse().unwrap()
    };
    let series = r#"fairlog_group_oldest_wait_seconds{group="physics"}"#;
    until("the group has waited", || read_value(series) > 0.0);

    pool.ok("demand node");
    until("a launch fails", || read_value("fairlog_launch_failures_total") > 0.0);
    pool.ok("cancel d4");
    until("the counter equals the log", || {
        let failure_count = pool.one("select count(*) from grants where state = 'failed'");
        read_value("fairlog_launch_failures_total").to_string() == failure_count
    });
}

#[test]
fn query_is_refused_beyond_its_memory_or_temporary_file_limit() {
    let pool = pool(SLOTS);
    pool.ok("demand node -n 3");
    let server = Server::start(&pool, "--max-query-memory 128Mi --max-query-temp 8Mi");
    pool.file("read.token", server.client(&pool, "reader --role read").secret);
    let run_remote = |arguments: &[&str]| {
        let flags = ["--server", &server.client.address, "--token-file", "read.token"];
        pool.run_args(&[arguments, &flags].concat())
    };
    run_remote(&["replay", "--add-hosts", "cloud=900000"]).says(2, "memory limit of 128.00 MiB");
    let sort = format!("{ENDLESS_ROWS} select i, randomblob(1000) from n order by 2");
    run_remote(&["sql", &sort]).says(2, "temporary file limit of 8.00 MiB");
    run_remote(&["replay", "--add-hosts", "cloud=1"]).expect(0);
}

#[test]
fn query_stops_when_its_client_disconnects_or_the_server_is_killed() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "--max-audits 1");
    let body = format!(r#"{{"query": "{ENDLESS_ROWS} select count(*) from n", "timeout": 120}}"#);
    let start_query = || {
        let stream = server.client.open("POST /v1/query/sql", &[], &body).unwrap();
        until("a worker starts", || find_worker(&server).is_some());
        (stream, find_worker(&server).unwrap())
    };
    let (stream, worker) = start_query();
    // A stopped worker cannot end by its own timeout.
    until("the worker opens the store", || {
        let descriptors = fs::read_dir(format!("/proc/{worker}/fd")).unwrap().flatten();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        let is_started =
            fs::read(format!("/proc/{worker}/cmdline")).unwrap().starts_with(b"fairlog\0");
        is_started && targets.any(|target| target.ends_with("fairlog.db"))
    });
    nix::sys::signal::kill(worker, Signal::SIGSTOP).unwrap();
    drop(stream);
    until("the worker is killed", || find_worker(&server).is_none());
    server.client.ok("POST /v1/query/status", "");

    let (_stream, worker) = start_query();
    server.process.signal(Signal::SIGKILL);
    until("the worker exits", || !is_running(worker));
}
