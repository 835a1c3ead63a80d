//! Capacity, ceilings, priorities and limits apply to every demand.

use serde_json::json;

use crate::{common::Pool, serve::NODE, support::*};

const LIMITED_NODE: &str = r#"{"asks": [{"label": "node"}], "limit": "1h"}"#;
const LIMITS_QUERY: &str =
    "select body ->> 'limit' from events where kind = 'demanded' order by seq";

#[test]
fn an_override_of_zero_is_refused_for_a_resource_that_the_label_takes() {
    let pool = pool(
        "
hosts: [{name: cloud, capacity: {servers: 3, cpu: 100}}]
labels: [{name: vm, resources: {servers: 1, cpu: 1}}]
groups: [{name: tenant, ceiling: {servers: 2}}]",
    );
    let server = Server::start(&pool, "");
    let ann = server.client(&pool, "ann --role submit");
    let body = json!({"asks": [{"label": "vm", "count": 50, "resources": {"servers": 0}}]});
    ann.call("POST /v1/demands", &body.to_string()).expect(400);
    for flags in ["", "--queue-anyway", "--dry-run", "--gang"] {
        pool.run(&format!("demand vm -n 50 --group tenant --resource servers=0 {flags}"))
            .says(2, "servers cannot be 0");
    }
    pool.file("work.csv", "label,servers\nvm,1\nvm,0\n");
    pool.run("demand --file work.csv").says(2, "servers cannot be 0");
    assert_eq!(pool.one("select count(*) from demands"), "0");
}

#[test]
fn an_override_of_zero_does_not_apply_to_a_label_that_is_declared_later() {
    let pool = Pool::new(SLOTS);
    let command = "demand vm -n 50 --resource servers=0 --queue-anyway --key k";
    pool.ok(command);
    pool.ok("apply --set labels[vm]={} --set labels[vm].resources.servers=1");
    pool.run(command).says(0, "waits for 48 units");
    assert_eq!(pool.one("select count(*) from grants"), "2");
    audit(&pool);
}

#[test]
fn a_submit_token_needs_max_priority_to_raise_its_priority() {
    let pool = pool(&format!("{SLOTS}\ngroups: [{{name: urgent, max-priority: 5}}]"));
    let server = Server::start(&pool, "");
    let ann = server.client(&pool, "ann --role submit");
    let submit = |client: &Client, group: &str, priority: i32| {
        let body = json!({"asks": [{"label": "node"}], "group": group, "priority": priority});
        client.call("POST /v1/demands", &body.to_string())
    };
    submit(&ann, "", 1).expect(403);
    assert_eq!(submit(&ann, "", -1).expect(200)["state"], "granted");
    assert_eq!(submit(&ann, "urgent.team", 5).expect(200)["state"], "granted");
    assert_eq!(submit(&ann, "urgent", 6).expect(200)["state"], "rejected");
    assert_eq!(submit(&server.client, "", 1000).expect(200)["state"], "waiting");
    pool.ok("apply --set policy.max-priority=1");
    assert_eq!(submit(&ann, "", 1).expect(200)["state"], "waiting");
    pool.run("demand node --priority 2").says(1, "its priority is 2, and policy.max-priority is 1");
    pool.run("demand node --priority 6 --group urgent").says(1, "groups[urgent].max-priority is 5");
    audit(&pool);
}

#[test]
fn the_nearest_default_limit_and_max_limit_apply() {
    let pool = Pool::new(
        "
hosts: [{name: cloud, capacity: {servers: 9}}]
labels: [{name: node, resources: {servers: 1}}]
groups: [{name: long, max-limit: 900, default-limit: 500}, {name: short, max-limit: 50}]
policy: {default-limit: 100, max-limit: 200}",
    );
    for flags in ["--key k", "--key k", "--limit 200", "--group long.a", "--group short"] {
        pool.ok(&format!("demand node {flags}"));
    }
    pool.ok("demand node --group long --limit 900");
    pool.ok("apply --set policy.default-limit=");
    pool.ok("demand node");
    assert_eq!(pool.sql(LIMITS_QUERY), ["100", "200", "500", "50", "900", "200"]);
    pool.run("demand node --limit 201").says(1, "policy.max-limit is 3m 20s");
    pool.run("demand node --limit 51 --group short --queue-anyway")
        .says(1, "groups[short].max-limit is 50s");
    pool.pass("100");
    pool.ok("round");
    assert_eq!(pool.sql("select id from grants where state = 'expired' order by id"), ["1", "4"]);
    audit(&pool);
    pool.run("apply --set groups[short].default-limit=51").says(2, "exceeds max-limit");
    pool.run("apply --set policy.max-limit=0").says(2, "max-limit must be above zero");
}

#[test]
fn a_simulation_and_a_what_if_apply_the_default_limit() {
    let workload = "at,label,duration\n0,node,1000\n";
    let pool = Pool::simulated(&format!("{SLOTS}\npolicy: {{max-limit: 100}}"), workload);
    assert_eq!(pool.one("select state from grants"), "expired");
    let pool = Pool::simulated(SLOTS, workload);
    pool.ok("replay --set policy.default-limit=100 --into variant.db");
    let grants = pool.json("list grants --all --db variant.db");
    assert_eq!(grants[0]["state"], "expired");
}

#[test]
fn a_hold_by_a_submit_token_ends_at_the_limit() {
    let pool = pool(&SLOTS.replace("servers: 2", "servers: 9"));
    let server = Server::start(&pool, "");
    let ann = server.client(&pool, "ann --role submit");
    for body in [LIMITED_NODE; 5].into_iter().chain([NODE]) {
        ann.ok("POST /v1/demands", body);
    }
    ann.ok("POST /v1/grants/1/hold", "");
    ann.ok("POST /v1/grants/2/hold", r#"{"for": "30d"}"#);
    ann.ok("POST /v1/grants/2/hold", r#"{"for": "30d"}"#);
    ann.ok("POST /v1/write", r#"{"action": {"finish": {"demand": 3, "hold": true}}}"#);
    ann.ok("POST /v1/grants/4/hold", r#"{"for": "30m"}"#);
    server.client.ok("POST /v1/grants/5/hold", "");
    ann.ok("POST /v1/grants/6/hold", "");
    let hold_ends = pool.sql(
        "select g.id, round((julianday(h.body ->> 'until') - julianday(g.granted_at)) * 86400000) = 3600000
         from grants g join events h on h.kind = 'held' and h.subject = g.id order by h.seq",
    );
    assert_eq!(hold_ends, ["1|1", "2|1", "2|1", "3|1", "4|0", "5|null", "6|null"]);
    ann.call("POST /v1/grants/1/unhold", "").expect(403);
    ann.ok("POST /v1/grants/6/unhold", "");
    server.client.ok("POST /v1/grants/1/unhold", "");
    audit(&pool);
}

#[test]
fn a_command_stops_at_its_limit_although_its_user_holds_the_grant() {
    let pool = pool(SLOTS);
    let server = Server::start(&pool, "");
    let ann = server.client(&pool, "ann --role submit");
    pool.file("ann.token", &ann.secret);
    let flags = format!("node --limit 10 {} --token-file ann.token", server.flag());
    let mut command = run(&pool, &flags, &gated("job"));
    pid_in(&pool, "job.pid");
    ann.ok("POST /v1/grants/1/hold", "");
    command.expect(124);
    assert_eq!(pool.one("select state from grants"), "expired");
}
