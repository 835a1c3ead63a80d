//! The cause `reserved`, and the holder that `why` names for it.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::common::Pool;

const TWO_POOLS: &str = "
hosts:
  - {name: east, capacity: {cpu: 8}, labels: [wide-east, small-east, any]}
  - {name: west, capacity: {cpu: 8}, labels: [wide-west, small-west, any]}
labels:
  - {name: wide-east, resources: {cpu: 8}}
  - {name: small-east, resources: {cpu: 2}}
  - {name: wide-west, resources: {cpu: 8}}
  - {name: small-west, resources: {cpu: 2}}
  - {name: any, resources: {cpu: 2}}
policy: {order: fifo}";

#[test]
fn the_holder_is_that_of_the_host_with_free_capacity() {
    let pool = Pool::new(TWO_POOLS);
    // d2 reserves east, which d3 then fills. d5 reserves west, which keeps 6 cores free.
    pool.ok("demand small-east -n 3 --limit 5h");
    pool.ok("demand wide-east --limit 1h");
    pool.ok("demand small-east --limit 4h");
    pool.ok("demand small-west --limit 5h");
    pool.ok("demand wide-west --limit 1h");
    // d6 leads the queue, and fits nowhere.
    pool.ok("demand any --resource cpu=7 --limit 9h");
    pool.ok("demand any --user ann --limit 9h");
    pool.pass("1h");
    assert_eq!(pool.sql("select demand from reservations order by 1"), ["2", "5"]);
    for subject in ["d7", "--user ann", "any"] {
        let answer = pool.blames(subject, "reserved", &["on west, which was reserved for d5"]);
        assert_eq!(answer["scene"]["obstacle"]["demand"], 5, "{subject}");
        assert_eq!(answer["scene"]["reservation"]["duration_s"], 3600, "{subject}");
    }
    pool.blames("d6", "capacity", &[]);
}

#[test]
fn a_reservation_without_a_guarantee_shows_its_estimate() {
    let pool = Pool::new(TWO_POOLS);
    pool.ok("apply --set policy.order=fair");
    pool.ok("demand small-east --limit 5h");
    pool.ok("demand wide-east --limit 1h");
    pool.ok("demand small-east --limit 9h");
    pool.pass("1h");
    let start = "for a start then estimated at 2026-01-01T05:00:00Z";
    let reservation = &pool.blames("d3", "reserved", &[start])["scene"]["reservation"];
    assert_eq!(reservation["start_by"], Value::Null);
    assert_eq!(reservation["estimated_start"], "2026-01-01T05:00:00.000Z");
    let outlook = &pool.blames("d2", "capacity", &["reserved on east", start])["demand"];
    assert_eq!(outlook["reservation_estimated_start"], "2026-01-01T05:00:00.000Z");

    pool.ok("apply --set policy.enforce-limits=false");
    pool.pass("5h");
    pool.blames("d2", "capacity", &["past the start then estimated (2026-01-01T05:00:00Z)"]);
}

#[test]
fn reserved_headroom_names_its_limit_and_holder() {
    let pool = Pool::new(
        "hosts: [{name: box, capacity: {gpu: 8}}]
labels: [{name: job, resources: {gpu: 1}}]
groups: [{name: lab, ceiling: {gpu: 4}}]
policy: {order: fifo}",
    );
    pool.ok("demand job --group lab --limit 5h");
    pool.ok("demand job --group lab --resource gpu=4 --limit 1h");
    pool.ok("demand job --group lab --user bob --limit 9h");
    pool.pass("1h");
    for subject in ["d3", "--user bob"] {
        let text = "The headroom under groups[lab].ceiling (gpu=4) was reserved for d2 (job)";
        pool.blames(subject, "reserved", &[text]);
    }
    pool.blames("d2", "quota", &["with headroom reserved under its limit"]);
}

#[test]
fn without_backfill_the_holder_is_a_demand_that_could_use_the_host() {
    let pool = Pool::new(TWO_POOLS);
    pool.ok("apply --set policy.backfill=false");
    for label in ["small-east", "wide-east", "small-west", "wide-west", "small-west"] {
        pool.ok(&format!("demand {label}"));
    }
    pool.pass("1h");
    for subject in ["d5", "small-west"] {
        pool.blames(
            subject,
            "reserved",
            &["fitted on west, but could not overtake d4 (wide-west)"],
        );
    }
}

#[test]
fn without_backfill_the_holder_is_first_in_the_rounds_order_and_not_by_arrival() {
    let pool = Pool::new(
        "hosts: [{name: box, capacity: {cpu: 8}}]
labels: [{name: job, resources: {cpu: 1}}]
groups: [{name: low, share: 0.5}, {name: high, share: 0.5, priority: 1}]
policy: {backfill: false}",
    );
    pool.ok("demand job --group low --resource cpu=6");
    pool.ok("demand job --group low --resource cpu=4");
    pool.ok("demand job --group high --resource cpu=4");
    pool.ok("demand job --group low");
    pool.pass("1h");
    pool.blames("d4", "reserved", &["could not overtake d3 (job)"]);
}

#[test]
fn a_holder_that_took_the_host_is_named_after_its_reservation_has_ended() {
    let pool = Pool::new(TWO_POOLS);
    pool.ok("demand small-east --limit 5h");
    pool.ok("demand wide-east");
    pool.ok("demand small-east --limit 9h");
    pool.ok("release g1");
    pool.pass("1h");
    for subject in ["d3", "small-east"] {
        pool.blames(subject, "reserved", &["on east, which was reserved for d2 (wide-east)."]);
    }
}

#[test]
fn a_demand_that_preempted_beside_reserved_capacity_is_reserved() {
    let pool = Pool::new(
        "hosts: [{name: n, count: 2, capacity: {cpu: 4}}]
labels: [{name: job, resources: {cpu: 1}}]
groups: [{name: owner, quota: {cpu: 7}}, {name: guest, quota: {cpu: 1}}]
policy: {order: fifo, preempt: true, preempt-grace: 5m}",
    );
    pool.ok("demand job --group owner --on n-1 --limit 1h");
    pool.ok("demand job --group guest --on n-2 --resource cpu=4");
    pool.ok("demand job --group owner --on n-1 --resource cpu=4");
    pool.ok("demand job --group owner");
    pool.pass("1m");
    let texts =
        ["on n-1, which was reserved for d3", "Grants that it had evicted were still ending"];
    pool.blames("d4", "reserved", &texts);
}

/// Simulates `DEMAND_COUNT` demands of mixed sizes, some of them gangs, in two groups.
fn simulate_mixed_sizes(seed: u64) -> Pool {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let order = ["fair", "fifo"][seed as usize % 2];
    let config = format!(
        "hosts: [{{name: n, count: 3, capacity: {{cpu: 8}}}}]
labels: [{{name: job, resources: {{cpu: 1}}}}]
groups: [{{name: a, share: 0.5, ceiling: {{cpu: 16}}}}, {{name: b, share: 0.5}}]
policy: {{order: {order}}}"
    );
    let (mut workload, mut at) = ("at,label,group,cpu,count,gang,duration,limit\n".to_owned(), 0);
    for _ in 0..DEMAND_COUNT {
        at += random.random_range(0..900);
        let (group, is_gang) = (["a", "b"][random.random_range(0..2)], random.random_bool(0.15));
        let (cpu, count) = ([1, 2, 4, 8][random.random_range(0..4)], 1 + u8::from(is_gang));
        let duration = random.random_range(300..6000);
        let limit = duration * random.random_range(1..3);
        workload += &format!("{at},job,{group},{cpu},{count},{is_gang},{duration},{limit}\n");
    }
    Pool::simulated(&config, &workload)
}

const DEMAND_COUNT: u32 = 40;

#[test]
fn a_demand_that_fits_never_waits_for_capacity_and_its_holder_had_the_host() {
    let (mut capacity_count, mut reserved_count) = (0, 0);
    for seed in 0..2 {
        let pool = simulate_mixed_sizes(seed);
        for id in 1..=DEMAND_COUNT {
            let answer = pool.json(&format!("why d{id}"));
            let (scene, context) = (&answer["scene"], format!("seed {seed}, d{id}"));
            if answer["cause"] == "capacity" {
                assert_eq!(scene["fit_s"], 0, "{context}");
                capacity_count += 1;
            }
            if answer["cause"] == "reserved"
                && let Some(host) = scene["obstacle"]["host"].as_str()
            {
                let [since, until] = ["since", "until"].map(|key| answer[key].as_str().unwrap());
                let overlap_count = pool.one(&format!(
                    "select count(*) from reservations, json_each(hosts)
                     where demand = {} and key = '{host}' and since < '{until}' and until > '{since}'",
                    scene["obstacle"]["demand"]
                ));
                assert_ne!(overlap_count, "0", "{context}");
                reserved_count += 1;
            }
        }
    }
    assert!(capacity_count > 0 && reserved_count > 0, "{capacity_count}, {reserved_count}");
}
