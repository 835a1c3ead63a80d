//! The HTTP service.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{common::Pool, support::*};

pub const NODE: &str = r#"{"asks": [{"label": "node"}]}"#;

#[test]
fn the_command_line_prints_the_same_through_a_server() {
    let (local, served) = (Pool::new(SLOTS), Pool::new(SLOTS));
    let server = Server::start(&served, "");
    for line in [
        "demand node -n 3 --user ada",
        "demand nod",
        "demand node --dry-run",
        "hold g1 --reason look",
        "release g9",
        "apply --set policy.order=fifo",
        "cancel d1",
        "status",
        "list grants --all -o csv",
        "list demands --all -o json",
        "list groups",
        "why node",
        "explain g2",
        "status --at r2",
        "replay -o json",
        "sql select(1) -o json",
    ] {
        let mut command = served.command();
        command.args(line.split(' ')).env("FAIRLOG_SERVER", &server.client.address);
        let (here, there) = (local.run(line), command.output().unwrap());
        // Only the actor differs: the login here, the token there.
        let login = local.one("select actor from events where seq = 1");
        let text = |bytes| String::from_utf8(bytes).unwrap().replace("admin", &login);
        let there = (there.status.code().unwrap(), text(there.stdout), text(there.stderr));
        assert_eq!((here.status, here.out, here.err), there, "{line}");
    }
}

#[test]
fn a_long_poll_ends_when_a_local_command_frees_room_or_the_server_stops() {
    let pool = pool(SLOTS);
    let mut server = Server::start(&pool, "");
    let client = &server.client;
    let states = [(); 4].map(|()| client.ok("POST /v1/demands", NODE)["state"].clone());
    assert_eq!(states, ["granted", "granted", "waiting", "waiting"]);
    assert_eq!(client.ok("GET /v1/demands/3?wait=0.1", "")["cause"], "capacity");
    let polls = [3, 4].map(|id| client.open(&format!("GET /v1/demands/d{id}?wait=5m"), &[], ""));
    let [third, fourth] = polls.map(Result::unwrap);
    pool.ok("release g1");
    assert_eq!(answer(third).unwrap().expect(200)["grants"][0]["id"], 3);
    assert_eq!(client.ok("GET /v1/demands/1", "")["state"], "done");
    client.call("GET /v1/demands/5", "").expect(404);
    server.process.signal(Signal::SIGTERM);
    assert_eq!(answer(fourth).unwrap().expect(200)["state"], "waiting");
    server.process.expect(0);
    assert!(!pool.path("fairlog.db-wal").exists());
    assert!(server.process.said().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn the_event_stream_resumes_where_it_broke_off() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let follow = |line, headers: &[_]| {
        let lines = BufReader::new(server.client.open(line, headers, "").unwrap()).lines();
        lines.filter_map(|line| {
            serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok()
        })
    };
    let mut events = follow("GET /v1/events?after=0", &[]);
    assert_eq!(events.next().unwrap()["kind"], "created");
    pool.ok("demand node");
    let seq = events.find(|event| event["kind"] == "demanded").unwrap()["seq"].to_string();
    server.client.ok("POST /v1/grants/1/release", "");
    let log = pool.json(&format!("log --since e{seq}"));
    let resumed = follow("GET /v1/events?after=0", &[("Last-Event-ID", &seq)]);
    assert_eq!(json!(resumed.take(log.as_array().unwrap().len()).collect::<Vec<_>>()), log);
    server.client.call("GET /v1/events?after=999", "").expect(404);

    let reader = server.client(&pool, "reader --role read");
    let mut stream = BufReader::new(reader.open("GET /v1/events", &[], "").unwrap()).lines();
    assert!(stream.next().unwrap().unwrap().contains("200"));
    pool.ok("token revoke reader");
    assert!(stream.all(|line| !line.unwrap().starts_with("data")));
}

#[test]
fn every_acknowledged_write_survives_kills_and_none_is_made_twice() {
    let pool = pool(&SLOTS.replace("servers: 2", "servers: 1000000"));
    let mut server = Server::restartable(&pool, "");
    let client = server.client.clone();
    let (answered, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    let insist = |line: &str, key: &str, body: &str| {
        let mut answer = None;
        until("the server answers", || {
            let sent = client.send(line, &[("Idempotency-Key", key)], body).ok();
            answer = sent.filter(|it| serde_json::from_str::<Value>(&it.body).is_ok());
            answer.is_some()
        });
        answered.fetch_add(1, Relaxed);
        answer.unwrap().expect(200)
    };
    let work = |worker| {
        let mut acknowledged = Vec::new();
        while !is_over.load(Relaxed) {
            let key = format!("{worker}-{}", acknowledged.len());
            let demand = insist("POST /v1/demands", &key, NODE);
            let grant = &demand["grants"][0]["id"];
            insist(&format!("POST /v1/grants/{grant}/hold"), &format!("h{key}"), "");
            insist(&format!("POST /v1/grants/{grant}/release"), &format!("r{key}"), "");
            acknowledged.push(format!("{key}|{}|{grant}", demand["id"]));
        }
        acknowledged
    };
    let (acknowledged, _server): (BTreeSet<_>, _) = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|worker| scope.spawn(move || work(worker))).collect();
        for _ in 0..20 {
            let enough = answered.load(Relaxed) + 30;
            until("there has been load", || answered.load(Relaxed) > enough);
            drop(server);
            server = Server::start_at(&pool, &client.address, "");
        }
        is_over.store(true, Relaxed);
        (workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect(), server)
    });
    let stored = pool.sql(
        "select d.body ->> 'key', d.subject, g.subject from events d
         left join events g on g.demand = d.subject where d.kind = 'demanded' order by 1",
    );
    assert_eq!(stored.len(), acknowledged.len());
    assert_eq!(stored.into_iter().collect::<BTreeSet<_>>(), acknowledged);
    let counts = pool.one("select sum(kind = 'held'), sum(kind = 'ended') from events");
    assert_eq!(counts, format!("{0}|{0}", acknowledged.len()));
    audit(&pool);
}

#[test]
fn a_key_belongs_to_one_request() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let keyed = |line, body| server.client.send(line, &[("Idempotency-Key", "k")], body).unwrap();
    assert_eq!(keyed("POST /v1/demands", NODE).expect(200)["id"], 1);
    assert_eq!(keyed("POST /v1/demands", NODE).expect(200)["repeated"], true);
    keyed("POST /v1/demands", r#"{"asks": [{"label": "node", "count": 2}]}"#).expect(409);
    let first = keyed("POST /v1/grants/1/hold", "").expect(200);
    pool.ok("unhold g1");
    assert_eq!(keyed("POST /v1/grants/1/hold", "").expect(200), first);
    keyed("POST /v1/grants/1/release", "").expect(409);
    assert_eq!(pool.one("select state from grants"), "in-use");
}

#[test]
fn lists_come_in_pages() {
    let pool = pool(SLOTS);
    pool.file("five.csv", "label\nnode\nnode\nnode\nnode\nnode\n");
    pool.ok("demand --file five.csv");
    let server = Server::start(&pool, "");
    let page = |query: &str| {
        let page = server.client.ok(&format!("GET /v1/{query}"), "");
        let ids: Vec<_> = page["items"].as_array().unwrap().iter().map(|row| &row["id"]).collect();
        json!([ids, page["next"]])
    };
    assert_eq!(page("demands?limit=3"), json!([[1, 2, 3], 3]));
    assert_eq!(page("demands?limit=2&after=3"), json!([[4, 5], null]));
    assert_eq!(page("demands?state=waiting&at=r2"), json!([[3, 4, 5], null]));
    assert_eq!(page("grants"), json!([[1, 2], null]));
    server.client.call("GET /v1/grants?limt=1", "").expect(400);
}

#[test]
fn overload_is_refused_quickly_and_audits_never_stall_a_grant() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "--max-body 1Ki --max-audits 1 --max-queue 1");
    let client = &server.client;
    let huge = [("Content-Length", "1000000000")];
    client.send("POST /v1/demands", &huge, "").unwrap().expect(413);

    // Those that are taken cannot finish, so the first answer is a refusal.
    let first_refusal = |line: &str, body: &str, count: usize| {
        let streams: Vec<_> = (0..count).map(|_| client.open(line, &[], body).unwrap()).collect();
        let mut refused = None;
        until("one is refused", || {
            refused = streams.iter().find(|stream| {
                stream.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
                stream.peek(&mut [0]).is_ok()
            });
            refused.is_some()
        });
        let refused = refused.unwrap().try_clone().unwrap();
        refused.set_read_timeout(None).unwrap();
        let refusal = answer(refused).unwrap();
        assert_eq!(refusal.expect(429)["error"]["code"], "busy");
        assert!(refusal.head.contains("retry-after: 1"));
        streams
    };
    let mut store = fairlog::store::Store::open_to_write(&pool.path("fairlog.db")).unwrap();
    let while_locked = |_: &mut _| {
        first_refusal("POST /v1/write", r#"{"action": "round"}"#, 3);
        Ok(())
    };
    store.write(while_locked).unwrap();
    let endless =
        "with recursive n(i) as (select 1 union all select i from n) select max(i) from n";
    let query = json!({"query": endless, "timeout": 120}).to_string();
    let _waiting = first_refusal("POST /v1/query/sql", &query, 10);
    until("there is a grant", || client.call("POST /v1/demands", NODE).status == 200);
    client.call("POST /v1/query/status", "").expect(429);
}

#[test]
fn metrics_say_what_waits_and_why() {
    let pool = Pool::new(&SLOTS.replace("name: node", r#"name: 'a"b'"#));
    pool.ok("demand a\"b -n 5");
    pool.pass("90s");
    let server = Server::start(&pool, "");
    let metrics = server.client.call("GET /metrics", "").body;
    for sample in [
        r#"fairlog_waiting_units{label="a\"b",cause="capacity"} 3"#,
        r#"fairlog_oldest_wait_seconds{label="a\"b"} 90.0"#,
        r#"fairlog_grants{label="a\"b",state="in-use"} 2"#,
        r#"fairlog_resource{resource="servers",state="free"} 0.0"#,
        r#"fairlog_commit_seconds_bucket{le="+Inf"} 0"#,
    ] {
        assert!(metrics.lines().any(|line| line == sample), "no {sample} in {metrics}");
    }
}

#[test]
fn only_a_live_store_is_served_and_only_once() {
    let pool = pool(SLOTS);
    let _server = Server::start(&pool, "");
    pool.run("serve --listen 127.0.0.1:0").says(2, "another server has this store");
    Pool::empty().run("serve --listen 127.0.0.1:0").says(1, "there is no store");
    let simulated = Pool::simulated(SLOTS, "label\nnode\n");
    simulated.run("serve --listen 127.0.0.1:0").says(2, "simulated, not live");
}

#[test]
fn every_query_has_a_route() {
    fn names(folder: &std::path::Path) -> Vec<String> {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let in_file = |path| {
            let text = std::fs::read_to_string(path).unwrap();
            let lines = text.lines().filter(|line| line.contains("const NAME"));
            lines.filter_map(|line| line.split('"').nth(1).map(str::to_owned)).collect()
        };
        paths.flat_map(|path| if path.is_dir() { names(&path) } else { in_file(path) }).collect()
    }
    let pool = pool(SLOTS);
    let document = Server::start(&pool, "").client.ok("GET /openapi.json", "");
    let names = names(concat!(env!("CARGO_MANIFEST_DIR"), "/src/api").as_ref());
    assert!(names.contains(&"status".to_owned()));
    let has_route = |name: &&String| document["paths"][format!("/v1/query/{name}")].is_object();
    assert_eq!(names.iter().filter(|name| !has_route(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_two_types_in_the_document_share_a_name_and_events_come_in_pages() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let document = server.client.ok("GET /openapi.json", "");
    let names = document["components"]["schemas"].as_object().unwrap().keys();
    let numbered = names.filter(|name| name.ends_with(|c: char| c.is_ascii_digit()));
    assert_eq!(numbered.collect::<Vec<_>>(), [""; 0]);
    for query in [r#"{"limit": 100001}"#, r#"{"tail": 100001}"#, r#"{"tail": 1, "limit": 1}"#] {
        server.client.call("POST /v1/query/log", query).expect(400);
    }
}
