//! `explain` names the hosts that a round excluded, and says when it cannot know them.

use fairlog::{
    decide::Request,
    engine::{Clock, Engine},
    model::GrantId,
};
use serde_json::{Value, json};

use crate::{
    assert_says,
    common::{Pool, fixture},
    items, named, text,
};

const TWO_HOSTS: &str = "
hosts: [{name: large, capacity: {cpu: 8}}, {name: small, capacity: {cpu: 4}}]
labels: [{name: job, resources: {cpu: 1}}]
";

const DRIVEN_HOSTS: &str = "
hosts: [{name: h, count: 2, capacity: {servers: 3}, driver: true}]
labels: [{name: node, resources: {servers: 1}}]
";

/// Asserts that `explanation` excludes `host` and no other, with `exclusion` and `description`.
#[track_caller]
fn assert_excluded(explanation: &Value, host: &str, exclusion: &Value, description: &str) {
    assert_eq!(
        named(&explanation["hosts"], "host", host)["refused"],
        json!([
            {"rule": "kept", "wanted": "not excluded", "had": description, "exclusion": exclusion}
        ])
    );
    assert_eq!(named(&explanation["filters"], "name", "kept")["removed"], 1);
    assert_eq!(explanation["exclusions_known"], true);
    assert_eq!(explanation["agrees"], json!(explanation["grant"].as_u64().map(|_| true)));
    let sentence = format!("The round excluded {host}: {description}.");
    assert_says(&text(&explanation["reason"]), &[&sentence]);
}

#[track_caller]
fn assert_exclusions_unknown(explanation: &Value, cause: &str) {
    assert_eq!(explanation["exclusions_known"], false);
    assert!(items(&explanation["filters"]).all(|filter| filter["name"] != "kept"), "{explanation}");
    let sentence = format!("{cause}, so it is unknown which hosts were excluded");
    assert_says(&text(&explanation["reason"]), &[&sentence]);
}

/// Returns a pool in which d3 waits for all of `large`, and `small` has 2 free cores.
fn create_blocked_pool(policy: &str) -> Pool {
    let pool = Pool::new(&format!("{TWO_HOSTS}policy: {policy}"));
    pool.ok("demand job --on large --limit 1h");
    pool.ok("demand job --on small --resource cpu=2 --limit 1h");
    pool.ok("demand job --resource cpu=8");
    pool
}

/// Records a launch failure as a server's driver does, then runs a round.
fn fail_launch(pool: &Pool, grant: u64) {
    let clock = Clock::Fixed("2026-01-01T00:00:00Z".parse().unwrap());
    let request = Request::LaunchFailed { grant: GrantId(grant), reason: "no image".into() };
    let mut engine = Engine::open(&pool.path("fairlog.db"), clock).unwrap();
    engine.transact(|transaction| transaction.submit(&"driver".into(), request)).unwrap();
    pool.ok("round");
}

#[test]
fn a_reserved_host_names_its_holder_for_grants_previews_and_pending_demands() {
    let pool = create_blocked_pool("{}");
    let exclusion = json!({"kind": "reserved", "value": 3});
    let description = "reserved for d3, which this unit could delay";
    let demand = "job --resource cpu=2 --limit 2h";
    let get_preview = || pool.json(&format!("demand {demand} --dry-run"))["explanation"].take();

    assert_excluded(&get_preview(), "large", &exclusion, description);
    assert_eq!(pool.place(demand), ["small"]);
    assert_excluded(&pool.json("explain g3"), "large", &exclusion, description);
    assert_says(&pool.ok("explain g3"), &["large    kept  not excluded  reserved for d3"]);
    assert_says(&pool.ok("explain g3 -o csv"), &["large,,,kept,,,,,,not excluded,\"reserved for"]);

    assert_excluded(&get_preview(), "large", &exclusion, description);
    assert!(pool.place(demand).is_empty());
    let pending = pool.json("explain d5");
    assert_excluded(&pending, "large", &exclusion, description);
    assert_eq!((&pending["passed"], &pending["winner"]), (&json!(0), &Value::Null));

    // The reservation has ended, but not for a past grant or a past round.
    let round = pool.one("select max(id) from rounds");
    pool.ok("cancel d3");
    assert_excluded(&pool.json("explain g3"), "large", &exclusion, description);
    assert_eq!(pool.json(&format!("explain d5 --at r{round}")), pending);
}

#[test]
fn a_reserved_host_is_not_excluded_for_a_unit_that_can_backfill() {
    let pool = create_blocked_pool("{}");
    pool.ok("demand job --limit 10m");
    let explanation = pool.json("explain g3");
    assert_eq!((&explanation["passed"], &explanation["agrees"]), (&json!(2), &json!(true)));
}

#[test]
fn a_nominated_host_names_the_preemptor() {
    let pool = Pool::new(&format!("{TWO_HOSTS}policy: {{preempt: true, preempt-grace: 5m}}"));
    pool.ok("demand job --on large");
    pool.ok("demand job --resource cpu=8 --priority 9");
    assert_eq!(pool.one("select state from grants"), "ending");
    assert_eq!(pool.place("job --limit 1s"), ["small"]);
    assert_excluded(
        &pool.json("explain g2"),
        "large",
        &json!({"kind": "nominated", "value": 2}),
        "nominated for d2, which waits for evicted grants to end",
    );
}

#[test]
fn a_head_of_line_block_names_the_blocked_demand() {
    let pool = create_blocked_pool("{order: fifo, backfill: false}");
    assert_eq!(pool.place("job --limit 10m"), ["small"]);
    assert_excluded(
        &pool.json("explain g3"),
        "large",
        &json!({"kind": "head-of-line", "value": 3}),
        "blocked for d3, which is at the head of the line with backfill off",
    );
}

#[test]
fn a_launch_backoff_names_its_end() {
    let pool = Pool::new(DRIVEN_HOSTS);
    assert_eq!(pool.place("node"), ["h-1"]);
    fail_launch(&pool, 1);
    assert_eq!(pool.one("select host from grants where id = 2"), "h-2");
    assert_excluded(
        &pool.json("explain g2"),
        "h-1",
        &json!({"kind": "launch-backoff", "value": "2026-01-01T00:00:02.000Z"}),
        "in backoff until 2026-01-01T00:00:02.000Z, after a failed launch for this demand",
    );
}

#[test]
fn a_host_outside_the_gang_domain_names_the_topology_key() {
    let pool = Pool::new(
        "
hosts:
  - {name: a, count: 2, capacity: {cpu: 4}, attributes: {zone: a}}
  - {name: b, capacity: {cpu: 4}, attributes: {zone: b}}
labels: [{name: job, resources: {cpu: 1}}]",
    );
    assert_eq!(pool.place("job -n 3 --together zone"), ["a-1", "a-2", "a-1"]);
    let exclusion = json!({"kind": "outside-gang-domain"});
    for grant in ["g1", "g2", "g3"] {
        let explanation = pool.json(&format!("explain {grant}"));
        assert_excluded(&explanation, "b", &exclusion, "outside the zone that the gang shares");
    }
}

#[test]
fn a_requeued_gang_unit_has_a_different_exclusion_on_each_host() {
    let pool = Pool::new(DRIVEN_HOSTS);
    assert_eq!(pool.place("node -n 2 --together host"), ["h-1", "h-1"]);
    fail_launch(&pool, 2);
    assert_says(
        &pool.reason("d1"),
        &[
            "It waits with the cause `launch-failed`",
            "The round excluded h-1: in backoff until",
            "The round excluded h-2: outside the host that the gang shares.",
        ],
    );
}

#[test]
fn a_host_that_was_cleared_for_a_later_gang_unit_was_not_available_to_the_first() {
    let pool = Pool::new(&format!("{TWO_HOSTS}policy: {{preempt: true}}"));
    pool.ok("demand job --on large --resource cpu=8");
    assert_eq!(pool.place("job -n 2 --gang --resource cpu=4 --priority 9"), ["small", "large"]);
    assert_excluded(
        &pool.json("explain g2"),
        "large",
        &json!({"kind": "cleared-later"}),
        "usable only after evictions for later units of the gang",
    );
}

#[test]
fn fragmentation_is_named_when_it_decides_among_the_hosts_that_are_not_excluded() {
    let pool = Pool::new(
        "
hosts:
  - {name: a, capacity: {cpu: 8, gpu: 2}, attributes: {model: t4}}
  - {name: b, capacity: {cpu: 8, gpu: 2}, attributes: {model: v100}}
  - {name: c, capacity: {cpu: 16, gpu: 2}, attributes: {model: v100}}
labels: [{name: job, resources: {cpu: 1, gpu: 1}}, {name: batch, resources: {cpu: 1}}]",
    );
    pool.ok("demand job --requires model=t4");
    // A shorter first grant would let the next job backfill by its estimate.
    pool.pass("2h");
    pool.ok("release g1");
    pool.ok("demand batch --on c --limit 1h");
    pool.ok("demand batch --resource cpu=16");
    // d3 reserves `c` once a later demand would overtake it there.
    pool.ok("demand batch --on c --limit 2h");
    assert_eq!(pool.place("job --limit 2h"), ["b"]);
    let explanation = pool.json("explain g3");
    let exclusion = json!({"kind": "reserved", "value": 3});
    assert_excluded(&explanation, "c", &exclusion, "reserved for d3, which this unit could delay");
    assert_eq!(explanation["decided_by"], "fragmentation");
    assert_says(&text(&explanation["reason"]), &["b beats a by", "because of fragmentation"]);
}

#[test]
fn the_summary_abbreviates_many_excluded_hosts_but_lists_the_requested_one() {
    let pool = Pool::new(
        "hosts: [{name: h, count: 7, capacity: {cpu: 4}}]\nlabels: [{name: job, resources: {cpu: 1}}]",
    );
    pool.ok("demand job -n 2 --together host");
    assert_says(&pool.reason("g1"), &["The round excluded h-2, h-3, h-4 and 3 more: outside"]);
    assert_says(&pool.reason("g1 --host h-7"), &["The round excluded h-7, h-2, h-3 and 3 more"]);
}

#[test]
fn exclusions_are_unknown_until_a_round_follows_the_last_request() {
    let pool = create_blocked_pool("{}");
    pool.ok("demand job --resource cpu=4 --limit 2h --no-round");
    assert_exclusions_unknown(
        &pool.json("explain d4"),
        "No round has ended since the last request",
    );
    pool.ok("round");
    assert_says(&pool.reason("d4"), &["The round excluded large: reserved for d3"]);
}

#[test]
fn a_grant_of_an_older_rules_version_is_explained_by_its_record() {
    let pool = Pool::empty();
    pool.file("fairlog.db", std::fs::read(fixture("frozen/format-3/live.db")).unwrap());
    for row in pool.sql("select id, round, host from grants") {
        let [grant, round, host] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let explanation = pool.json(&format!("explain g{grant}"));
        assert_eq!((&explanation["winner"], &explanation["agrees"]), (&json!(host), &json!(false)));
        let version = fairlog::decide::RULES_VERSION;
        let cause = format!(
            "Round r{round} was decided under version 3 of the rules, and this is version {version}"
        );
        assert_exclusions_unknown(&explanation, &cause);
    }
    let explanation = pool.json("explain g10");
    assert_eq!([&explanation["rival"], &explanation["decided_by"]], ["node-2", "spread"]);
    assert_says(
        &text(&explanation["reason"]),
        &["records that node-1 outscored node-2 because of spread: -0.142 against -0.267."],
    );
    // Without a recorded runner-up there is no comparison to report.
    let explanation = pool.json("explain g22");
    assert_eq!([&explanation["rival"], &explanation["decided_by"]], [&Value::Null; 2]);
    assert_says(&text(&explanation["reason"]), &["The grant records node-2, and no runner-up."]);
}

#[test]
fn a_grant_that_the_replay_does_not_reproduce_is_explained_by_its_record() {
    let pool = create_blocked_pool("{}");
    let round = pool.json("demand job --limit 2h")["round"].take();
    pool.tamper(
        "UPDATE events SET body = json_set(body, '$.host', 'large')
         WHERE kind = 'granted' AND body ->> 'grant' = 3",
    );
    let explanation = pool.json("explain g3");
    assert_eq!((&explanation["winner"], &explanation["agrees"]), (&json!("large"), &json!(false)));
    let cause = format!("A replay of round r{round} differs from the log (see `fairlog replay`)");
    assert_exclusions_unknown(&explanation, &cause);
}

#[test]
fn a_grant_from_before_an_exported_window_says_that_its_round_is_missing() {
    let pool = create_blocked_pool("{}");
    let round = pool.json("demand job --limit 2h")["round"].take();
    pool.ok("demand job --limit 2h");
    pool.ok(&format!("export window.jsonl --since r{round}"));
    pool.ok("import window.jsonl --db window.db");
    let explanation = pool.json("explain g3 --db window.db");
    assert_exclusions_unknown(&explanation, "The round precedes the start of this log");
    assert_says(&pool.reason("g4 --db window.db"), &["The round excluded large: reserved for d3"]);
}
