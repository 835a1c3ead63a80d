//! The change that did it, and the change that would have cured it.

use serde_json::{Value, json};

use crate::{CI, common::Pool, order_changed, says};

#[test]
fn a_change_of_order_is_found_among_harmless_ones_and_undone() {
    let pool = order_changed();
    let answer =
        pool.blames("f20", "turn", &["revision 4", "policy.order from fair to proportional"]);
    assert_eq!(answer["onset"]["after"]["granted"], 0);
    assert_eq!(answer["onset"]["after"]["passed_over"], 24);

    let cures = pool.json("why f20 --fix");
    assert_eq!(cures["fixes"][0]["change"], "policy.order=fair", "{cures:#}");
    assert_eq!(cures["baseline"]["passed_over"], answer["passed_over"]);
    let (before, after) = (&cures["baseline"], &cures["fixes"][0]["outcome"]);
    assert!(after["own"]["granted"].as_u64() > before["own"]["granted"].as_u64());
    assert!(after["others"]["granted"].as_u64() < before["others"]["granted"].as_u64());

    // Once it is cured, the past is still told under the order that was then in force.
    pool.ok("apply --set policy.order=fair");
    pool.pass("10m");
    pool.ok("release g37");
    pool.blames("f20", "turn", &["policy.order=proportional", "revision 4"]);
}

#[test]
fn only_capacity_cures_a_pool_that_is_too_small() {
    let workload = "at,label,duration\n0,precise,600\n0,precise,600\n1,f20,600\n";
    let pool = Pool::simulated(CI, workload);
    says(&pool.ok("why f20 --fix"), "The best cure is cloud with servers=3");
    says(&pool.ok("why precise --fix"), "did not wait");
}

#[test]
fn the_demo_tells_the_story_and_leaves_a_store_to_query() {
    let pool = Pool::empty();
    let story = pool.ok("demo");
    for text in [
        "policy.order from fair to proportional",
        "The first bad round is",
        "The setting to blame is policy.order",
        "The best cure is policy.order=fair",
    ] {
        says(&story, text);
    }
    assert!(story.lines().count() <= 100, "{story}");
    assert_eq!(pool.json("why f20 --db fairlog-demo.db")["cause"], "turn");
    pool.ok("replay --db fairlog-demo.db");
}

#[test]
fn a_change_is_blamed_only_if_it_took_room_from_the_label() {
    let pool = Pool::new(
        "hosts:
  - {name: x86, count: 2, capacity: {cpu: 2}, attributes: {arch: x86}}
  - {name: arm, count: 2, capacity: {cpu: 1}, attributes: {arch: arm}}
labels: [{name: arm64, resources: {cpu: 1}, requires: {arch: arm}}]",
    );
    pool.ok("demand arm64");
    for innocent in
        ["hosts[x86-1].capacity.cpu=1", "hosts[x86-2]=", "hosts[arm-1].attributes.rack=7"]
    {
        pool.pass("1m");
        pool.ok(&format!("apply --set {innocent}"));
    }
    pool.ok("demand arm64 -n 2");
    pool.pass("1h");
    pool.blames("arm64", "capacity", &["No config change accounts for it (3 revisions"]);

    pool.ok("cancel d2");
    pool.ok("apply --set hosts[arm-2].attributes.arch=x86");
    pool.ok("demand arm64");
    pool.pass("9h");
    pool.blames(
        "arm64",
        "capacity",
        &["revision 5", "hosts[arm-2].attributes from {arch: arm} to {arch: x86}"],
    );
    assert_eq!(
        pool.json("why arm64 --fix")["fixes"][0]["change"],
        "hosts[arm-2].attributes as before revision 5"
    );
}

#[test]
fn a_smaller_share_is_blamed_for_waiting_on_quota() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 4}}]
labels: [{name: job, resources: {cpu: 1}}]
groups: [{name: lab, share: 0.5}, {name: ops, share: 0.5}]",
    );
    pool.ok("demand job -n 40 --group lab --no-round");
    pool.ok("demand job -n 40 --group ops");
    for grant in 1..=24 {
        pool.pass("10m");
        pool.ok(&format!("release {grant}"));
        if grant == 6 {
            pool.ok("apply --set groups[lab].share=0 --set groups[ops].share=1");
        }
    }
    let answer = pool.blames("lab", "quota", &["groups[lab].share from 0.5 to 0"]);
    assert_eq!(answer["rivals"][0]["group"], "ops");
}

#[test]
fn a_change_that_starts_a_demand_late_is_only_part_of_a_cure() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20");
    pool.pass("3h");
    pool.ok("hold g1");
    pool.pass("1h");
    let fixes = pool.json("why d2 --fix")["fixes"].clone();
    assert_eq!(
        (&fixes[0]["change"], &fixes[0]["effect"]),
        (&"cloud with servers=3".into(), &1.0.into())
    );
    assert_eq!(fixes[1]["change"], "policy.max-hold-age=10m");
    assert_eq!(fixes[1]["outcome"]["own"]["longest_wait_s"], 3 * 3600 + 600);
    assert!(fixes[1]["effect"].as_f64() < Some(0.25));
}

/// Four GPUs, of which each of two groups is guaranteed two.
const SHARED_BOX: &str = "
hosts: [{name: box, capacity: {gpu: 4, cpu: 64}}]
labels: [{name: gpu, resources: {gpu: 1, cpu: 2}}]
groups: [{name: train, quota: {gpu: 2}}, {name: dev, quota: {gpu: 2}}]
policy: {quota-resources: [gpu]}";

const SACCT_HEADER: &str = "JobID|User|Account|Partition|Submit|Start|End|AllocCPUS|NodeList|State";

/// Simulates four 10-hour `train` units, and two 1-hour `dev` units that arrive `dev_hour` later.
fn simulate_training(dev_hour: u32) -> Pool {
    let dev_at = dev_hour * 3600;
    let workload =
        format!("at,label,count,group,duration\n0,gpu,4,train,36000\n{dev_at},gpu,2,dev,3600\n");
    Pool::simulated(SHARED_BOX, &workload)
}

fn list_changes(answer: &Value) -> Vec<&str> {
    answer["fixes"].as_array().unwrap().iter().map(|it| it["change"].as_str().unwrap()).collect()
}

#[track_caller]
fn find_change<'a>(answer: &'a Value, change: &str) -> &'a Value {
    let found = answer["fixes"].as_array().unwrap().iter().find(|it| it["change"] == change);
    found.unwrap_or_else(|| panic!("expected `{change}` in {:?}", list_changes(answer)))
}

#[test]
fn preemption_that_loses_more_work_than_it_saves_waiting_is_not_recommended() {
    // dev waits 2 h for each of two GPUs, and preempting them would lose 8 h on each.
    let pool = simulate_training(8);
    let answer = pool.json("why dev --fix");
    assert_eq!(list_changes(&answer), ["1 more like box", "policy.preempt=true"]);
    let preempt = &answer["fixes"][1];
    assert_eq!((&preempt["effect"], &preempt["net_effect"]), (&json!(1.0), &json!(0.0)));
    let others = &preempt["outcome"]["others"];
    assert_eq!(others["preempted"], 2);
    assert_eq!(others["lost_hours"], json!({"cpu": 32.0, "gpu": 16.0}));
    // Six grants went to four units, and two of those units waited an hour to run again.
    assert_eq!(
        (&others["granted"], &answer["baseline"]["others"]["granted"]),
        (&json!(4), &json!(4))
    );
    assert_eq!(others["mean_wait_s"], 1800);

    let screen = pool.ok("why dev --fix");
    says(&screen, "The best cure is 1 more like box.");
    says(&screen, "of the harm, but it preempts 2 grants and loses 16 gpu-hours of work.");
    says(&screen, "PREEMPTED WORK LOST");
    says(&screen, "30m 4 2 16 gpu-hours");
    assert!(pool.ok("why dev --fix -o csv").contains(",0,2,16 gpu-hours"));
}

#[test]
fn preemption_that_loses_little_is_recommended_with_its_cost() {
    // dev waits 9 h for each of two GPUs, and preempting them would lose 1 h on each.
    let pool = simulate_training(1);
    let best = &pool.json("why dev --fix")["fixes"][0];
    assert!((best["net_effect"].as_f64().unwrap() - 8.0 / 9.0).abs() < 1e-9, "{best:#}");
    let screen = pool.ok("why dev --fix");
    says(&screen, "The best cure is policy.preempt=true.");
    says(&screen, "It preempts 2 grants and loses 2 gpu-hours of work.");
    assert!(!screen.contains("their grants"), "{screen}");
}

#[test]
fn a_grant_preempted_with_a_grace_period_counts_once() {
    let pool = Pool::new(SHARED_BOX);
    pool.ok("apply --set policy.preempt-grace=5m");
    pool.ok("demand gpu -n 4 --group train");
    pool.pass("1h");
    pool.ok("demand gpu --group dev");
    pool.pass("9h");
    let answer = pool.json("why dev --fix");
    let outcome = &find_change(&answer, "policy.preempt=true")["outcome"];
    assert_eq!(outcome["own"]["mean_wait_s"], 300);
    assert_eq!(outcome["lost_work"], "1 gpu-hour");
    let others = &outcome["others"];
    assert_eq!((&others["preempted"], &others["granted"]), (&json!(1), &json!(3)));
}

#[test]
fn a_full_node_is_cured_by_another_node() {
    let pool = Pool::in_real_time();
    let jobs = (0..4).map(|job| {
        let [submit, start, end] = [0, job, job + 1].map(|it| format!("2026-01-01T00:0{it}:00"));
        format!("{}|ann|chem|cap|{submit}|{start}|{end}|4|cap1|COMPLETED\n", job + 1)
    });
    pool.file("jobs.sacct", format!("{SACCT_HEADER}\n{}", jobs.collect::<String>()));
    pool.ok("import jobs.sacct");
    let screen = pool.ok("why cap --fix");
    says(
        &screen,
        "The best cure is 1 more like cap1. For cap, the mean wait goes from 1m 30s to 30s",
    );
    says(&screen, "its longest wait is 3m, where the history has 3m.");
    says(&screen, "fairlog replay --add-hosts cap1=1");
}

#[test]
fn a_wait_that_the_replay_does_not_reproduce_has_no_cure() {
    // Job 2 waited five days, of which the node was busy for an hour.
    let pool = Pool::in_real_time();
    let jobs = "\
1|ann|bio|cpu|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T01:00:00|8|n1|COMPLETED
2|bob|geo|cpu|2026-01-01T00:00:00|2026-01-06T00:00:00|2026-01-06T01:00:00|8|n1|COMPLETED";
    pool.file("jobs.sacct", format!("{SACCT_HEADER}\n{jobs}\n"));
    pool.ok("import jobs.sacct");
    let answer = pool.json("why geo --fix");
    assert_eq!(find_change(&answer, "1 more like n1")["effect"], 1.0);
    assert_eq!(answer["next"], json!([]));
    let screen = pool.ok("why geo --fix");
    says(&screen, "none helps.");
    says(&screen, "its longest wait is 1h, where the history has 5d. The replay misses most");
}

#[test]
fn a_pool_grows_by_at_least_one_waiting_unit() {
    let pool = Pool::in_real_time();
    pool.file(
        "jobs.swf",
        "; MaxProcs: 100
1 0 0 3600 64 -1 -1 64 3600 -1 1 1 1 -1 -1 -1 -1 -1
2 0 3600 3600 64 -1 -1 64 3600 -1 1 2 2 -1 -1 -1 -1 -1
",
    );
    pool.ok("import jobs.swf");
    says(&pool.ok("why group-2 --fix"), "The best cure is machine with cpu=164.");
}

#[test]
fn one_of_several_providers_grows_instead_of_being_copied() {
    let pool = Pool::new(
        "hosts: [{name: cloud, count: 2, capacity: {servers: 8}}]
labels: [{name: vm, resources: {servers: 1}}]",
    );
    pool.ok("demand vm -n 18");
    pool.pass("1h");
    assert_eq!(list_changes(&pool.json("why vm --fix")), ["cloud-1 with servers=10"]);
}

#[test]
fn added_hosts_are_of_the_most_common_usable_class_and_can_hold_a_gang() {
    let pool = Pool::new(
        "hosts:
  - {name: a-large, capacity: {cpu: 12}}
  - {name: b-small, count: 9, capacity: {cpu: 4}}
  - {name: node, count: 7, capacity: {cpu: 8}}
labels: [{name: job, resources: {cpu: 8}}]",
    );
    pool.ok("demand job -n 8");
    pool.ok("demand job -n 5 --gang");
    pool.pass("1h");
    let answer = pool.json("why d2 --fix");
    assert_eq!(list_changes(&answer), ["5 more like node-1", "2 more like node-1"]);
    assert_eq!(
        (&answer["fixes"][0]["effect"], &answer["fixes"][1]["effect"]),
        (&json!(1.0), &json!(0.0))
    );
}

#[test]
fn no_host_is_added_for_a_pinned_demand() {
    let pool = Pool::new(
        "hosts: [{name: ws, count: 2, capacity: {gpu: 4}}]
labels: [{name: gpu, resources: {gpu: 1}}]",
    );
    pool.ok("demand gpu -n 8 --user ann");
    pool.ok("demand gpu --user bob --on ws-1");
    pool.pass("1h");
    assert_eq!(pool.json("why bob --fix")["fixes"], json!([]));
    says(&pool.ok("why bob --fix"), "d2 is pinned to ws-1, so another host would not help.");
}

#[test]
fn many_times_more_grants_with_nearly_the_same_wait_is_no_cure() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20 -n 100");
    pool.pass("6d");
    let best = &pool.json("why f20 --fix")["fixes"][0];
    assert_eq!(best["outcome"]["own"]["granted"], 1);
    assert!((best["effect"].as_f64().unwrap() - 0.01).abs() < 1e-9, "{best:#}");
    let screen = pool.ok("why f20 --fix");
    says(&screen, "Of 1 change tried, none helps.");
    assert!(!screen.contains("Next:"), "{screen}");
}

#[test]
fn a_partial_gain_is_not_called_a_cure() {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 2");
    pool.ok("demand f20 -n 4");
    pool.pass("6d");
    says(
        &pool.ok("why f20 --fix"),
        "No change tried is a cure. The best is cloud with servers=3, which removes 25% of the harm",
    );
}

#[test]
fn the_suggested_replay_covers_the_same_window() {
    let pool = order_changed();
    let answer = pool.json("why f20 --fix --since 2026-01-01T01:00 --until 2026-01-01T05:00");
    let command = answer["next"][0]["command"].as_array().unwrap();
    let words: Vec<_> = command.iter().map(|word| word.as_str().unwrap()).collect();
    let measures = &pool.json(&words.join(" "))["runs"][0]["measures"];
    assert_eq!(
        measures["labels"]["f20"]["granted"],
        answer["fixes"][0]["outcome"]["own"]["granted"]
    );
}
