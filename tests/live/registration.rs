//! Hosts that register themselves.

use serde_json::{Value, json};

use crate::{common::Pool, support::*};

fn get_host_entry(pool: &Pool) -> Value {
    let query = "select body -> '$.changes[0].value' from events where kind = 'configured' order by seq desc limit 1";
    serde_json::from_str(&pool.one(query)).unwrap()
}

#[test]
fn a_registration_keeps_the_settings_of_an_admin_and_replaces_its_own() {
    let pool = pool(SLOTS);
    pool.apply(
        "hosts: [{name: edge, capacity: {servers: 1}, labels: [node], attributes: {zone: a}}]",
    );
    let server = Server::start(&pool, "");
    let agent = server.client(&pool, "agent --role submit --host edge");
    let register = |server_count: u32, attributes: Value| {
        let body = json!({"name": "edge", "capacity": {"servers": server_count}, "attributes": attributes});
        agent.ok("PUT /v1/hosts/edge", &body.to_string());
        get_host_entry(&pool)
    };

    let entry = register(2, json!({"kernel": "old", "disk": "ssd"}));
    assert_eq!(entry["attributes"], json!({"zone": "a", "kernel": "old", "disk": "ssd"}));
    assert_eq!((&entry["labels"], &entry["capacity"]["servers"]), (&json!(["node"]), &json!(2)));

    pool.ok("apply --set hosts[edge].attributes.rack=r1");
    let entry = register(2, json!({"kernel": "new", "zone": "b"}));
    assert_eq!(entry["attributes"], json!({"zone": "a", "rack": "r1", "kernel": "new"}));

    let event_count = pool.one("select count(*) from events");
    register(2, json!({"kernel": "new", "zone": "b"}));
    assert_eq!(pool.one("select count(*) from events"), event_count);

    pool.ok("apply --set hosts[edge].attributes.zone=");
    let entry = register(2, json!({"zone": "b"}));
    assert_eq!(entry["attributes"], json!({"zone": "b", "rack": "r1"}));
    audit(&pool);
}

#[test]
fn a_registration_takes_its_name_from_the_path() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    server.client.ok("PUT /v1/hosts/edge", r#"{"capacity": {"servers": 1}}"#);
    assert_eq!(get_host_entry(&pool), json!({"name": "edge", "capacity": {"servers": 1}}));
    for body in [r#"{"name": "cloud"}"#, r#"{"count": 2}"#, r#"{"capacty": {}}"#, "[]"] {
        server.client.call("PUT /v1/hosts/edge", body).expect(400);
    }
}
