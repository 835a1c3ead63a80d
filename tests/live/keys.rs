//! The scope of an idempotency key, and the response to a repeat.

use serde_json::{Value, json};

use crate::{common::Pool, serve::NODE, support::*};

fn send_with_key(client: &Client, request_line: &str, key: &str, body: &str) -> Value {
    client.send(request_line, &[("Idempotency-Key", key)], body).unwrap().expect(200)
}

#[test]
fn a_key_belongs_to_its_user() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let ann = server.client(&pool, "ann --role submit");
    let laptop = server.client(&pool, "laptop --role submit --user ann");
    let bob = server.client(&pool, "bob --role submit");
    let write = json!({"action": {"demand": [{"asks": [{"label": "node"}]}]}}).to_string();
    for (client, expected_id) in [(&ann, 1), (&bob, 2), (&laptop, 1), (&bob, 2)] {
        assert_eq!(send_with_key(client, "POST /v1/demands", "build-1", NODE)["id"], expected_id);
    }
    for (client, expected_id) in [(&ann, 3), (&bob, 4), (&laptop, 3)] {
        let receipt = send_with_key(client, "POST /v1/write", "build-2", &write);
        assert_eq!(receipt["demands"][0]["id"], expected_id);
    }
    assert_eq!(send_with_key(&ann, "POST /v1/demands", "\"build-1\"", NODE)["id"], 1);
    let demands = ["cy", "di", "cy"]
        .map(|user| json!({"asks": [{"label": "node"}], "user": user, "key": "build-1"}));
    server.client.ok("POST /v1/write", &json!({"action": {"demand": demands}}).to_string());
    let users = pool.sql("select user from demands order by id");
    assert_eq!(users, ["ann", "bob", "ann", "bob", "cy", "di"]);
    audit(&pool);
}

#[test]
fn a_repeat_over_http_reports_no_grant_that_has_ended() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let write = json!({"action": {"demand": [{"asks": [{"label": "node"}]}]}}).to_string();
    let submit_both = || {
        let first = send_with_key(&server.client, "POST /v1/demands", "a", NODE);
        let second = send_with_key(&server.client, "POST /v1/write", "b", &write);
        [&first, &second["demands"][0]]
            .map(|demand| (demand["state"].clone(), demand["grants"].as_array().unwrap().len()))
    };
    for _ in 0..2 {
        assert_eq!(submit_both(), [(json!("granted"), 1), (json!("granted"), 1)]);
    }
    pool.ok("release g1");
    pool.ok("cancel d2");
    assert_eq!(submit_both(), [(json!("done"), 0), (json!("cancelled"), 0)]);
    assert_eq!(pool.one("select count(*) from demands"), "2");
}

#[test]
fn a_repeat_reports_the_status_after_its_own_round() {
    let pool = Pool::new(GPU);
    let (first, second) = ("demand gpu --key a --limit 1h", "demand gpu --key b");
    pool.run(first).says(0, "d1 granted: g1");
    pool.run(second).says(0, "d2 waits");
    pool.pass("1h");
    // The round of this repeat is the one that expires g1.
    pool.run(first).says(1, "d1 is done");
    pool.run(second).says(0, "d2 granted: g2");
    pool.ok("hold g2");
    pool.run(second).says(0, "held");
}
