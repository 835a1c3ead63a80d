//! Warm stock, holds and hosts. Most of these are real Nodepool bugs, with their right outcomes.

use crate::{common::Pool, slots};

const LIVE: &str = "select label, state from grants where ended_at is null order by id";

#[test]
fn a_host_over_its_limit_counts_as_full_and_inflates_nothing() {
    let config = |limit| {
        format!(
            "hosts: [{{name: a, capacity: {{servers: {limit}}}}}, {{name: b, capacity: {{servers: 20}}}}]
labels: [{{name: job, resources: {{servers: 1}}}}]"
        )
    };
    let pool = Pool::new(&config(10));
    pool.ok("drain b");
    pool.ok("demand job -n 10");
    pool.apply(&config(5));
    pool.ok("up b");
    pool.ok("demand job -n 5");
    assert_eq!(pool.one("select host, count(*) from grants where demand = 2"), "b|5");
    assert_eq!(pool.json("status")["resources"][0]["free"], 15.0);
}

#[test]
fn real_work_comes_before_stock_and_nothing_is_built_only_to_be_deleted() {
    let pool = Pool::new(&slots(2, &["warm, min-ready: 1", "job"]));
    pool.ok("demand job -n 5");
    (2..=4).for_each(|grant| _ = pool.ok(&format!("release g{grant}")));
    assert_eq!(pool.sql("select label, count(*) from grants group by 1"), ["job|5", "warm|1"]);
    pool.ok("release g5");
    assert_eq!(pool.sql(LIVE), ["job|in-use", "warm|ready"]);
}

#[test]
fn the_oldest_idle_node_makes_way() {
    let pool = Pool::new(&slots(2, &["x, min-ready: 2", "y"]));
    assert!(pool.ok("demand y").contains("d1 granted: g3"));
    assert_eq!(pool.sql("select id, state from grants"), ["1|released", "2|ready", "3|in-use"]);
    assert_eq!(pool.ok("round").trim(), "nothing to decide");
}

#[test]
fn a_demand_claims_a_warm_grant_and_the_stock_is_refilled() {
    let pool = Pool::new(&slots(3, &["x, min-ready: 1"]));
    pool.pass("1h");
    assert!(pool.ok("demand x").contains("d1 granted: g1"));
    assert_eq!(
        pool.sql("select id, demand, state, wait_s from grants"),
        ["1|1|in-use|0", "2|null|ready|null"]
    );
}

#[test]
fn old_stock_is_replaced_and_unwanted_stock_ends() {
    let pool = Pool::new(&slots(3, &["x, min-ready: 2, max-ready-age: 1h"]));
    pool.pass("61m");
    pool.ok("round");
    pool.ok("apply --set labels[x].min-ready=1");
    assert_eq!(pool.sql("select state from grants"), ["expired", "expired", "ready", "released"]);
    pool.ok("drain cloud");
    assert_eq!(pool.sql(LIVE), [""; 0]);
    assert_eq!(pool.one("select cause from waits where until is null"), "host-down");
}

#[test]
fn blocked_demands_finish_in_order_before_anything_new() {
    let pool = Pool::new(&slots(1, &["job"]));
    for priority in [0, 1, 5, 1] {
        pool.ok(&format!("demand job --priority {priority}"));
    }
    for grant in 1..=3 {
        pool.ok(&format!("release g{grant} --no-round"));
        pool.ok("demand job --priority 1");
    }
    assert_eq!(pool.sql("select demand from grants order by id"), ["1", "3", "2", "4"]);
}

#[test]
fn freed_slots_are_saved_for_a_set_and_an_impossible_set_is_refused() {
    let pool = Pool::new(&slots(4, &["job"]));
    pool.ok("demand job -n 3");
    pool.ok("demand job -n 2 --gang");
    pool.run("demand job -n 5 --gang").says(1, "would not fit even if every host were empty");
    assert!(pool.ok("demand job").contains("d4 waits"));
    pool.ok("release g1");
    assert_eq!(
        pool.sql("select id, state from demands where id > 1"),
        ["2|granted", "3|rejected", "4|waiting"]
    );
}

const STATIC: &str = "hosts:
  - {name: one, capacity: {servers: 1}, labels: [a]}
  - {name: two, capacity: {servers: 2}, labels: [b]}
labels:
  - {name: a, resources: {servers: 1}}
  - {name: b, resources: {servers: 1}}
  - {name: c, resources: {servers: 1}}\n";

#[test]
fn a_busy_or_down_label_waits_alone() {
    for policy in ["", "policy: {order: fifo, backfill: false}"] {
        let pool = Pool::new(&format!("{STATIC}{policy}"));
        pool.ok("demand a -n 2");
        assert!(pool.ok("demand b").contains("granted"));
        pool.ok("down one");
        assert!(pool.ok("demand b").contains("granted"));
        assert_eq!(
            pool.sql("select cause from waits where label = 'a'"),
            ["capacity", "host-down"]
        );
    }
}

#[test]
fn an_impossible_demand_fails_at_once_however_full_the_pool() {
    let pool = Pool::new(STATIC);
    pool.ok("demand a -n 9");
    pool.run("demand c").says(1, "no host serves c");
    pool.run("demand a --resource servers=2").says(1, "the most that any has is servers=1");
    pool.run("demand a --resource gpu=1").says(1, "rejected");
    pool.run("demand bb").says(1, "did you mean `b`");
    assert_eq!(pool.one("select count(*) from demands where state = 'rejected'"), "4");
}

#[test]
fn an_impossible_demand_can_wait_for_its_host() {
    let pool = Pool::new(STATIC);
    assert!(pool.ok("demand c --queue-anyway").contains("no-host"));
    assert!(
        pool.apply("hosts: [{name: three, capacity: {servers: 1}}]")
            .contains("g1 c on three for d1")
    );
}

#[test]
fn a_label_with_a_choice_leaves_the_scarce_host() {
    let pool = Pool::new(
        "hosts: [{name: both, capacity: {servers: 4}}, {name: other, capacity: {servers: 1}, labels: [x]}]
labels: [{name: x, resources: {servers: 1}}, {name: y, resources: {servers: 1}}]",
    );
    assert!(pool.ok("demand x").contains("on other"));
    assert!(pool.ok("demand x").contains("on both"));
}

#[test]
fn a_lowered_limit_stops_grants_only_until_use_is_under_it() {
    let pool = Pool::new(&slots(10, &["job"]));
    pool.ok("demand job -n 8");
    pool.apply(&slots(5, &["job"]));
    pool.ok("demand job");
    assert!(!pool.ok("release g1 g2 g3").contains("granted"));
    assert!(pool.ok("release g4").contains("granted"));
}

#[test]
fn a_grant_that_nobody_wants_is_returned() {
    let pool = Pool::new(&slots(2, &["job"]));
    pool.ok("demand job -n 3");
    pool.ok("demand job -n 2");
    pool.ok("cancel d1");
    assert_eq!(pool.sql("select id, state from demands"), ["1|cancelled", "2|granted"]);
    assert_eq!(pool.json("list grants").as_array().unwrap().len(), 2);
}

#[test]
fn a_server_counts_until_it_is_gone() {
    let pool = Pool::new(&slots(1, &["job"]).replace("name: cloud", "name: cloud, driver: true"));
    pool.ok("demand job");
    pool.ok("release g1");
    assert!(pool.ok("demand job").contains("waits"));
    assert_eq!(pool.sql(LIVE), ["job|ending"]);
}

#[test]
fn a_hold_survives_other_events_uses_room_and_can_expire() {
    let pool = Pool::new(&slots(1, &["job"]));
    pool.ok("demand job --limit 10m");
    pool.ok("hold g1 --reason debugging --for 1h");
    pool.ok("cancel d1");
    pool.pass("59m");
    assert!(pool.ok("demand job").contains("(held)"));
    assert!(pool.ok("list grants").contains("debugging"));
    pool.pass("1m");
    pool.ok("round");
    assert_eq!(pool.sql("select state from grants"), ["expired", "in-use"]);
}

#[test]
fn a_held_grant_is_not_ready_until_its_hold_is_lifted() {
    let pool = Pool::new(&slots(1, &["x, min-ready: 1"]));
    pool.ok("hold g1");
    assert!(pool.ok("demand x").contains("waits"));
    assert!(pool.ok("unhold g1").contains("claimed"));
    pool.run("unhold g1").says(2, "g1 is in-use and has no hold to lift");
}

#[test]
fn a_grant_expires_at_its_limit() {
    let pool =
        Pool::simulated(&slots(1, &["job"]), "label,duration,limit\njob,500,100\njob,50,100\n");
    assert_eq!(pool.sql("select state, wait_s from grants"), ["expired|0", "released|100"]);
}

#[test]
fn a_host_with_grants_in_use_is_not_pruned() {
    let pool = Pool::new(STATIC);
    pool.ok("demand a");
    pool.file("less.yaml", slots(1, &["a"]));
    pool.run("apply less.yaml --prune").says(2, "host one cannot be removed while g1 is on it");
}
