//! `explain`, `demand --dry-run`, `profile` and the demo.

use serde_json::json;

use crate::{assert_says, common::Pool, named, text};

const POOL: &str = "
hosts:
  - {name: big, count: 2, capacity: {cpu: 16, memory: 64Gi}, attributes: {zone: a}}
  - {name: small, capacity: {cpu: 2, memory: 64Gi}, attributes: {zone: b}}
labels: [{name: job, resources: {cpu: 4, memory: 8Gi}, requires: {zone: a}}]
filters: [{name: unused, requires: {broken: {exists: false}}}]
";

#[test]
fn a_past_grant_is_explained_as_things_stood_then() {
    let pool = Pool::new(POOL);
    pool.ok("demand job -n 2");
    pool.ok("release g1");
    pool.ok("apply --set placement.prefer=pack");
    pool.ok("drain big-1");
    let explanation = pool.json("explain g2");
    assert_eq!((&explanation["agrees"], &explanation["revision"]), (&json!(true), &json!(1)));
    assert_says(
        &text(&explanation["reason"]),
        &["big-2 beats big-1 by 0.188 because of spread: big-2 is 0% in use, big-1 18.75%"],
    );
    assert_eq!(
        named(&explanation["hosts"], "host", "small")["refused"],
        json!([
            {"rule": "capacity", "wanted": "cpu 4", "had": "2 in all"},
            {"rule": "requires", "wanted": "zone is a", "had": "zone = b"},
        ])
    );
    let requires = named(&explanation["filters"], "name", "requires");
    assert_eq!((&requires["removed"], &requires["alone"]), (&json!(1), &json!(0)));
    assert_eq!(
        requires["sources"],
        json!([{"entry": "labels[job]", "file": "config.yaml", "revision": 1}])
    );
    assert_says(
        &pool.reason("g2 --host small"),
        &["small is refused by capacity (wanted cpu 4; had 2 in all) and requires"],
    );
    assert_eq!(pool.json("explain d1")["other_grants"], json!([2]));
    assert_says(&pool.ok("explain g2 -o csv"), &["small,,,requires,,,,,,zone is a,zone = b"]);
}

#[test]
fn a_demand_is_explained_waiting_rejected_or_at_a_past_round() {
    let pool = Pool::new(POOL);
    pool.ok("demand job -n 8");
    let round = pool.json("demand job")["round"].clone();
    pool.ok("release g1");
    assert_says(&pool.reason("d2"), &["Only big-1 passes the filters"]);
    assert_says(
        &pool.reason(&format!("d2 --at r{round}")),
        &["It waits with the cause `capacity`", "No host can take it"],
    );
    pool.run("demand job --requires zone=b").expect(1);
    assert_says(&pool.reason("d3"), &["It was rejected", "requires removes 3 of 3"]);
    pool.run("demand jbo").expect(1);
    assert_says(&pool.reason("d4"), &["there is no label jbo"]);

    pool.run("explain g99").says(1, "there is no grant g99");
    pool.run(&format!("explain g9 --at r{round}")).says(1, "there is no grant g9");
    pool.run("explain d99").says(1, "there is no demand d99");
    pool.run("explain g1 --host bog-1").says(1, "did you mean `big-1`");
    pool.run("explain job").says(2, "is not a grant");
}

#[test]
fn a_dry_run_gives_the_explanation_that_the_grant_will_have() {
    let pool = Pool::new(POOL);
    pool.ok("demand job --no-round");
    let events = pool.one("select count(*) from events");
    let preview = pool.json("demand job --dry-run")["explanation"].clone();
    assert_eq!(pool.one("select count(*) from events"), events);
    assert_eq!(pool.place("job"), ["big-2"]);
    assert_eq!(preview, pool.json("explain g2"));
}

#[test]
fn a_choice_is_recorded_briefly_and_only_where_there_was_one() {
    let pool = Pool::new(POOL);
    pool.ok("demand job -n 2");
    pool.ok("demand job --on big-1");
    assert_eq!(
        pool.sql(
            "select body -> 'choice' from events where kind = 'granted' and body ->> 'grant' > 1"
        ),
        [
            r#"{"hosts":2,"removed":{"requires":1},"runner_up":"big-1","parts":{"spread":[0.0,-0.1875]}}"#,
            "null"
        ]
    );
}

#[test]
fn profile_counts_removals_and_names_idle_filters() {
    let pool = Pool::new(POOL);
    pool.ok("demand job -n 3");
    let costs = pool.json("profile");
    assert_eq!((&costs["measured"], &costs["never_removed"]), (&json!(3), &json!(["unused"])));
    let requires = named(&costs["filters"], "name", "requires");
    assert_eq!(
        [&requires["tested"], &requires["removed"], &requires["settled"]],
        [&json!(9), &json!(3), &json!(true)]
    );
    assert_says(&pool.ok("profile"), &["Never removed a host: unused."]);
}

#[test]
fn the_demo_names_the_true_reason_in_each_variant() {
    let pool = Pool::empty();
    assert_says(&pool.ok("demo weighers --db fairlog.db"), &["$ fairlog explain g4"]);
    for (grant, winner, weigher, words) in [
        ("g1", "cpu2", "RAMWeigher", "the multiplier of RAMWeigher passes -0.291"),
        ("g2", "cpu1", "RAMWeigher", "a multiplier of 1 from nova.conf (unset"),
        ("g3", "cpu1", "CPUWeigher", "the multiplier of RAMWeigher passes -2.131"),
        ("g3", "cpu1", "CPUWeigher", "8 against 7 (overcommit 1 from nova.conf:2, revision"),
        ("g4", "cpu1", "BuildFailureWeigher", "host.failures is 0 against 1"),
    ] {
        let explanation = pool.json(&format!("explain {grant}"));
        assert_eq!([&explanation["winner"], &explanation["decided_by"]], [winner, weigher]);
        assert_says(&text(&explanation["reason"]), &[words]);
    }
}
