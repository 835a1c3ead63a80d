//! Tokens, roles and other sites.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{serve::NODE, support::*};

#[test]
fn every_route_wants_a_token_of_its_role() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let stranger = Client { secret: "fairlog_0".into(), ..server.client.clone() };
    let reader = server.client(&pool, "reader --role read");
    let submitter = server.client(&pool, "ada --role submit");
    let document = stranger.ok("GET /openapi.json", "");
    let mut open = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let words = path.split('/').map(|word| if word.starts_with('{') { "1" } else { word });
            let line = format!("{} {}", method.to_uppercase(), words.collect::<Vec<_>>().join("/"));
            if stranger.call(&line, "").status != 401 {
                open.push(line);
            } else if path.starts_with("/v1/tokens") {
                reader.call(&line, "").expect(403);
                submitter.call(&line, "").expect(403);
            } else if method != "get" && !path.starts_with("/v1/query/") {
                reader.call(&line, "").expect(403);
            }
        }
    }
    assert_eq!(open, ["GET /health"]);
    reader.ok("POST /v1/query/why", r#"{"name": "node"}"#);
    reader.call("POST /v1/query/sql", r#"{"query": "delete from events"}"#).expect(400);
}

#[test]
fn a_submitter_acts_only_on_its_own_and_in_its_groups() {
    let pool =
        pool(&SLOTS.replace("servers: 2", "servers: 9").replace("1}}]", "1}, min-ready: 1}]"));
    let server = Server::start(&pool, "");
    let ada = server.client(&pool, "laptop --role submit --user ada --group physics");
    let bob = server.client(&pool, "bob --role submit");
    let asking =
        |field: &str, value: &str| json!({"asks": [{"label": "node"}], field: value}).to_string();
    assert_eq!(ada.ok("POST /v1/demands", NODE)["grants"][0]["id"], 1);
    ada.ok("POST /v1/demands", &asking("group", "physics.lab"));
    ada.call("POST /v1/demands", &asking("group", "physics2")).expect(403);
    ada.call("POST /v1/demands", &asking("user", "bob")).expect(403);
    let before = pool.json("status")["seq"].clone();
    for line in [
        "DELETE /v1/demands/1",
        "POST /v1/demands/1/renew",
        "POST /v1/demands/1/finish",
        "POST /v1/grants/1/release",
        "POST /v1/grants/1/hold",
        "POST /v1/grants/1/unhold",
        // Warm stock is nobody's.
        "POST /v1/grants/3/release",
        "POST /v1/hosts/cloud/heartbeat",
    ] {
        bob.call(line, "").expect(403);
    }
    bob.call("PUT /v1/hosts/cloud", r#"{"name": "cloud"}"#).expect(403);
    for action in [
        json!("round"),
        json!({"cancel": [1]}),
        json!({"mark": {"hosts": ["cloud"], "state": "down"}}),
        json!({"apply": {"draft": {"entries": []}, "prune": true}}),
    ] {
        for dry_run in [false, true] {
            let write = json!({"action": action, "dry_run": dry_run});
            bob.call("POST /v1/write", &write.to_string()).expect(403);
        }
    }
    assert_eq!(pool.json("status")["seq"], before);
    ada.ok("POST /v1/grants/1/release", "");
    server.client.ok("DELETE /v1/demands/2", "");
    assert_eq!(
        pool.sql("select user, group_name from demands"),
        ["ada|physics", "ada|physics.lab"]
    );
    let actors =
        pool.sql("select actor from events where kind in ('demanded', 'cancelled') order by seq");
    assert_eq!(actors, ["laptop", "laptop", "admin"]);
}

#[test]
fn tokens_are_private_hashed_and_revoked_at_once() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let remote = server.flag();
    let secret = pool.ok(&format!("token create ci --role submit {remote}")).trim().to_owned();
    pool.run("token create ci --role read").says(2, "there is already a token ci");
    pool.file("ci.token", format!("\u{feff}{secret}\r\n"));
    pool.ok(&format!("demand node {remote} --token-file ci.token"));
    assert_eq!(pool.one("select user from demands"), "ci");
    for name in ["fairlog.db.token", "fairlog.db-token-hashes"] {
        assert_eq!(fs::metadata(pool.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let holds = |name, text: &str| {
        String::from_utf8_lossy(&fs::read(pool.path(name)).unwrap()).contains(text)
    };
    let hash = blake3::hash(secret.as_bytes()).to_hex();
    assert!(holds("fairlog.db-token-hashes", &hash) && !holds("fairlog.db-token-hashes", &secret));
    assert!(
        ["fairlog.db", "fairlog.db-wal"].iter().all(|it| !holds(it, &hash) && !holds(it, &secret))
    );
    assert!(!server.process.said().contains(&secret));
    assert_eq!(pool.ok("token list"), pool.ok(&format!("token list {remote}")));
    pool.ok("token revoke ci");
    pool.run(&format!("status {remote} --token-file ci.token")).says(2, "has been revoked");
}

#[test]
fn pages_of_other_sites_are_refused() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "--allow-host pool.example.org");
    let own = format!("http://{}", server.client.address);
    for (header, status) in [
        (("Origin", &*own), 200),
        (("Origin", "https://pool.example.org"), 200),
        (("Host", "pool.example.org"), 200),
        (("Host", "localhost:1"), 200),
        (("Host", "[::1]:1"), 200),
        (("Host", "other.example.org"), 403),
        (("Origin", "https://other.example.org"), 403),
        (("Origin", "http://127.0.0.1:1"), 403),
        (("Origin", "null"), 403),
    ] {
        let answer = server.client.send("GET /v1/whoami", &[header], "").unwrap();
        assert_eq!(answer.status, status, "{header:?}");
        assert!(!answer.head.contains("access-control") && !answer.head.contains("cookie"));
    }
    assert!(server.client.call("GET /", "").head.contains("default-src 'none'"));
}
