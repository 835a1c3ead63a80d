//! A history for each cause. Each also has a label that waits on a hold elsewhere, and most have a
//! config change that is innocent.

use fairlog::{
    decide::Request,
    engine::{Clock, Engine, Transaction},
    model::GrantId,
};

use crate::{CI, common::Pool, says};

const BYSTANDER: &str = "
hosts:
  - {name: mac, capacity: {seats: 1}, labels: [mac]}
labels:
  - {name: mac, resources: {seats: 1}}
";

/// A store with `config`, a minute old, in which d1 waits for another label that holds its own host.
fn distracted(config: &str) -> Pool {
    let pool = Pool::new(BYSTANDER);
    pool.ok("demand mac -n 9");
    pool.pass("1m");
    pool.ok("release g1");
    pool.ok("hold g2 --reason elsewhere");
    pool.apply(config);
    pool
}

fn innocent_change(pool: &Pool) {
    pool.pass("1h");
    pool.ok("apply --set labels[mac].weight=3");
    pool.pass("1h");
}

#[test]
fn capacity_is_named_with_who_has_the_room() {
    let pool = distracted(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    innocent_change(&pool);
    pool.ok("release g3");
    let answer = pool.blames(
        "f20",
        "capacity",
        &["waited up to 2h", "precise 100% (2 grants)", "No config change"],
    );
    assert_eq!((&answer["longest_wait_s"], &answer["passed_over"]), (&7200.into(), &0.into()));
    assert_eq!(answer["without_grant_s"], 7200);
}

#[test]
fn a_stranded_resource_is_named() {
    let pool = distracted(
        "hosts: [{name: n, count: 2, capacity: {gpu: 4, memory: 64Gi}}]
labels: [{name: train, resources: {gpu: 1, memory: 16Gi}}, {name: etl, resources: {memory: 60Gi}}]",
    );
    pool.ok("demand etl -n 2");
    pool.ok("demand train");
    innocent_change(&pool);
    pool.blames("--resource gpu", "capacity", &["gpu=8 memory=8Gi free", "on none enough memory"]);
}

#[test]
fn the_report_is_turn_although_the_pool_is_full_of_holds() {
    let pool = distracted(
        "hosts: [{name: cloud, capacity: {servers: 3}}]
labels:
  - {name: precise, resources: {servers: 1}, min-ready: 4}
  - {name: f20, resources: {servers: 1}, min-ready: 1}
policy: {order: proportional}",
    );
    let hold_all = || {
        let ready = pool.sql("select 'g' || id from grants where state = 'ready'");
        pool.ok(&format!("hold {}", ready.join(" ")));
    };
    hold_all();
    let before: u64 = pool.json("why f20")["passed_over"].as_u64().unwrap();
    for _ in 0..12 {
        pool.pass("2m");
        let oldest = pool.one("select min(id) from grants where state = 'held' and host = 'cloud'");
        pool.ok(&format!("release {oldest}"));
        hold_all();
    }
    let answer = pool.blames("f20", "turn", &["policy.order=proportional", "3 held"]);
    assert_eq!(answer["passed_over"], before + 12);
    assert_eq!(answer["rivals"][0]["label"], "precise");
    assert_eq!(answer["longest_wait"]["demand"], serde_json::Value::Null);
    assert!(answer["longest_wait_s"].as_u64().unwrap() >= 24 * 60);
}

#[test]
fn many_passes_outweigh_a_long_full_pool() {
    let pool = distracted(&format!("{CI}policy: {{order: fifo}}"));
    pool.ok("demand precise -n 30");
    pool.ok("demand f20");
    innocent_change(&pool);
    for grant in 3..15 {
        pool.pass("1s");
        pool.ok(&format!("release {grant}"));
    }
    let answer =
        pool.blames("f20", "turn", &["came free 12 times: precise got 12 and it got none"]);
    assert_eq!(answer["causes"][0]["cause"], "capacity");
}

#[test]
fn priority_is_named() {
    let pool = distracted(CI);
    pool.ok("demand precise -n 9 --priority 5");
    pool.ok("demand f20");
    pool.pass("5m");
    pool.ok("release g3");
    innocent_change(&pool);
    pool.ok("release g4");
    assert_eq!(pool.blames("f20", "priority", &["higher priority"])["passed_over"], 2);
    pool.blames("d3", "priority", &[]);
}

#[test]
fn a_ceiling_is_named_with_its_value_and_the_change_that_set_it() {
    let pool = distracted(
        "hosts: [{name: h, capacity: {cpu: 10}}]
labels: [{name: job, resources: {cpu: 1}}]
groups: [{name: lab, share: 0.5}, {name: ops, share: 0.5}]",
    );
    pool.ok("demand job -n 2 --group lab.x");
    pool.pass("1m");
    pool.ok("apply --set groups[lab].ceiling.cpu=2");
    pool.ok("apply --set groups[ops].share=0.4");
    pool.ok("demand job --group lab.x");
    pool.ok("demand job -n 3 --group ops");
    innocent_change(&pool);
    let answer =
        pool.blames("lab", "quota", &["groups[lab].ceiling (cpu=2)", "wanted cpu=3 and had cpu=2"]);
    assert_eq!(answer["onset"]["edit"]["setting"], "groups[lab].ceiling");
    assert_eq!(answer["passed_over"], 0, "room is of no use under a ceiling");
    assert_eq!(pool.json("why ops")["cause"], serde_json::Value::Null);
}

#[test]
fn one_pass_is_blamed_when_no_time_has_passed() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 100}}]
labels: [{name: slot, resources: {cpu: 1}}]
groups:
  - {name: a, share: 0.6666}
  - {name: b, share: 0.3334}
  - {name: a.a1, share: 0.6}
  - {name: a.a2, share: 0.4}
policy: {round-robin-rate: 1000000, allocation-rounds: 1}",
    );
    pool.ok("demand slot -n 50 --group b");
    pool.file("asks.csv", "label,count,group\nslot,100,a.a1\nslot,100,a.a2\n");
    pool.ok("demand --file asks.csv");
    let answer = pool.blames("a.a2", "turn", &["policy.round-robin-rate (1000000) is to blame"]);
    assert_eq!(answer["rivals"][0]["group"], "a.a1");
    pool.blames("d3", "turn", &["policy.round-robin-rate"]);
    assert_eq!(
        pool.json("why a.a2 --fix")["fixes"][0]["variant"]["set"][0],
        "policy.round-robin-rate="
    );
}

#[test]
fn a_reservation_is_named_with_its_demand() {
    let pool = distracted(
        "hosts: [{name: h, capacity: {cpu: 8}}]
labels: [{name: small, resources: {cpu: 2}}, {name: big, resources: {cpu: 8}}]
policy: {order: fifo}",
    );
    pool.ok("demand small -n 3 --limit 5h");
    pool.ok("demand big --limit 1h");
    pool.ok("demand small --limit 9h");
    innocent_change(&pool);
    pool.blames("small", "reserved", &["reserved for d3 (big), to start by 2026-01-01T05:01:00Z"]);
    pool.blames("d4", "reserved", &["d3"]);
    let big = pool.blames("d3", "capacity", &["number 1 of 1", "room reserved on h"]);
    assert_eq!(big["demand"]["estimated_start"], "2026-01-01T05:01:00.000Z");
}

#[test]
fn holds_are_named_with_their_reasons() {
    let pool = distracted(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    pool.pass("10m");
    pool.ok("hold g4 --reason debugging");
    innocent_change(&pool);
    pool.blames(
        "f20",
        "held",
        &["but for 1 hold", "g4 on cloud", "(debugging)", "fairlog release g4"],
    );
    pool.blames("d3", "held", &[]);
    says(&pool.ok("why f20 --fix"), "The best cure is policy.max-hold-age=10m");
}

#[test]
fn a_placement_rule_is_named() {
    let pool = distracted(
        "hosts: [{name: h, count: 2, capacity: {cpu: 8}}]
labels:
  - {name: db, resources: {cpu: 1}, affinity: [{name: one-a-host, apart: db}]}
  - {name: web, resources: {cpu: 1}}",
    );
    pool.ok("demand db -n 3");
    pool.ok("demand web -n 4");
    innocent_change(&pool);
    assert_eq!(
        pool.blames("db", "constraint", &["the rule `one-a-host` refused it"])["passed_over"],
        0
    );
    pool.blames("d2", "constraint", &["one-a-host"]);
}

#[test]
fn an_outage_is_named() {
    let pool = distracted(
        "hosts: [{name: h, count: 2, capacity: {cpu: 1}}]
labels: [{name: job, resources: {cpu: 1}}]",
    );
    pool.ok("down h-2 --reason power");
    pool.ok("demand job -n 2");
    innocent_change(&pool);
    pool.blames(
        "job",
        "host-down",
        &["h-2 was down from 2026-01-01T00:01:00Z (power)", "fairlog up h-2"],
    );
    pool.blames("d2", "host-down", &[]);
}

#[test]
fn no_host_is_named_whether_it_waits_or_is_rejected() {
    let pool = distracted(CI);
    pool.ok("demand f20");
    pool.ok("release g3");
    pool.pass("1m");
    pool.ok("apply --set hosts[cloud].labels=[precise]");
    pool.run("demand f20").expect(1);
    pool.blames("f20", "no-host", &["1 demand rejected: no host serves f20"]);
    pool.blames("d3", "no-host", &["d3 was rejected"]);
    pool.ok("demand f20 --queue-anyway");
    innocent_change(&pool);
    let answer = pool.blames("f20", "no-host", &["no host serves f20"]);
    assert_eq!(answer["onset"]["edit"]["setting"], "hosts[cloud].labels");
}

const DRIVEN: &str = "
hosts: [{name: cloud, capacity: {servers: 2}, driver: true}]
labels: [{name: vm, resources: {servers: 1}}]";

#[test]
fn a_slow_launch_is_named() {
    let pool = distracted(DRIVEN);
    pool.ok("demand vm");
    innocent_change(&pool);
    assert_eq!(pool.blames("vm", "launching", &[])["longest_wait_s"], 7200);
    pool.blames("d2", "launching", &[]);
}

#[test]
fn failed_launches_are_named() {
    let pool = distracted(DRIVEN);
    pool.ok("demand vm");
    for (grant, at) in [(3, "00:01:01"), (4, "00:11:02"), (5, "00:21:03")] {
        let clock = Clock::Fixed(format!("2026-01-01T{at}Z").parse().unwrap());
        let (grant, driver) = (GrantId(grant), &"driver".into());
        let fail = |transaction: &mut Transaction<'_>| {
            transaction
                .submit(driver, Request::LaunchFailed { grant, reason: "no image".into() })?;
            transaction.submit(driver, Request::Deleted(grant))?;
            transaction.round(driver)
        };
        Engine::open(&pool.path("fairlog.db"), clock).unwrap().transact(fail).unwrap();
        pool.pass("10m 1s");
        pool.ok("round");
    }
    let answer = pool.blames("vm", "launch-failed", &["failed 3 times", "cloud"]);
    assert_eq!(answer["longest_wait_s"], 1803);
    pool.blames("d2", "launch-failed", &[]);
}

#[test]
fn an_imported_wait_says_only_what_the_facts_show() {
    let pool = Pool::in_real_time();
    pool.file(
        "jobs.sacct",
        "JobID|User|Account|Partition|Submit|Eligible|Start|End|AllocCPUS|NodeList|State|Reason
11|ann|bio|cpu|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T01:00:00|8|n1|COMPLETED|None
12|bob|geo|cpu|2026-01-01T00:00:00|2026-01-01T00:30:00|2026-01-01T05:00:00|2026-01-01T06:00:00|8|n1|COMPLETED|QOSMaxJobsPerUserLimit
13|cy|art|cpu|2026-01-01T05:30:00|2026-01-01T05:30:00|2026-01-01T09:00:00|2026-01-01T10:00:00|8|n1|COMPLETED|None
14|ann|bio|cpu|2026-01-01T05:45:00|2026-01-01T05:45:00|2026-01-01T06:00:00|2026-01-01T09:00:00|8|n1|COMPLETED|None
",
    );
    pool.ok("import jobs.sacct");
    let texts = ["room stood free", "QOSMaxJobsPerUserLimit", "30m before its jobs were eligible"];
    assert_eq!(pool.blames("geo", "outside", &texts)["longest_wait_s"], 4 * 3600 + 1800);
    assert_eq!(pool.blames("12", "outside", &[])["subject"]["demand"], 2);
    let overtaken = pool.blames("art", "turn", &["cpu in bio got 1", "Another scheduler decided"]);
    assert!(!overtaken["verdict"].to_string().contains("policy.order"));
    pool.blames("--user cy", "turn", &["cpu for ann in bio got 1"]);
    says(&pool.ok("why geo --fix"), "unchanged");
}
