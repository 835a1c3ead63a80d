//! Who can read launch output, and until when a token is valid.

use std::io::{BufRead, BufReader};

use crate::{serve::NODE, support::*};

const OUTPUT: &str = "address-of-the-node";

#[test]
fn a_submit_token_reads_only_its_own_launch_output() {
    let pool = pool(&SLOTS.replace("name: cloud,", "name: cloud, driver: true,"));
    let driver = format!("{{hosts: [cloud], launch: [echo, {OUTPUT}], delete: ['true']}}");
    pool.file("drivers.yaml", format!("drivers: [{driver}]"));
    let server = Server::start(&pool, "--drivers drivers.yaml");
    let ann = server.client(&pool, "ann --role submit");
    let bob = server.client(&pool, "bob --role submit");
    let reader = server.client(&pool, "reader --role read");
    ann.ok("POST /v1/demands", NODE);
    ann.ok("GET /v1/demands/1?wait=100", "");
    let sees_output = |client: &Client, request_line: &str, body: &str| {
        client.ok(request_line, body).to_string().contains(OUTPUT)
    };
    for (request_line, body, is_shown_to_owner) in [
        ("GET /v1/demands/1", "", true),
        ("GET /v1/grants", "", true),
        ("GET /v1/grants?all=true", "", true),
        ("POST /v1/query/grants", "", true),
        ("POST /v1/query/log", "", false),
        ("POST /v1/query/lines", "", false),
    ] {
        let actual =
            [&server.client, &reader, &ann, &bob].map(|it| sees_output(it, request_line, body));
        assert_eq!(actual, [true, true, is_shown_to_owner, false], "{request_line}");
    }
    for (client, expected) in [(&reader, true), (&bob, false)] {
        let stream = BufReader::new(client.open("GET /v1/events?after=0", &[], "").unwrap());
        let event = stream.lines().map(Result::unwrap).find(|line| line.contains("\"launched\""));
        assert_eq!(event.unwrap().contains(OUTPUT), expected);
    }
    let sql = r#"{"query": "select body from events"}"#;
    assert!(sees_output(&reader, "POST /v1/query/sql", sql));
    bob.call("POST /v1/query/sql", sql).expect(403);
    bob.call("POST /v1/query/bisect", r#"{"bad": "select 1"}"#).expect(403);
    for (name, body) in [
        ("status", ""),
        ("demands", ""),
        ("rounds", ""),
        ("replay", ""),
        ("verify", ""),
        ("timeline", ""),
        ("why", r#"{"name": "d1"}"#),
    ] {
        assert!(!sees_output(&bob, &format!("POST /v1/query/{name}"), body), "{name}");
    }
    pool.file("bob.token", &bob.secret);
    assert!(
        !pool
            .ok(&format!("explain g1 -o json {} --token-file bob.token", server.flag()))
            .contains(OUTPUT)
    );
}

#[test]
fn a_token_is_refused_once_it_has_expired() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let create = |name: &str, flags: &str| {
        server.client(&pool, &format!("{name} --role read --expires-in 1d {flags}"))
    };
    create("current", &server.flag()).ok("GET /v1/whoami", "");
    let response = create("old", "--now 2020-01-01T00:00:00Z").call("GET /v1/whoami", "");
    assert_eq!(
        response.expect(401)["error"]["message"],
        "the token old expired at 2020-01-02T00:00:00.000Z"
    );
    pool.run("token list").says(0, "2020-01-02");
}
