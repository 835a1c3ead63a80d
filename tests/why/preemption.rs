//! Who preempted a subject, and why a subject did not preempt.

use serde_json::{Value, json};

use crate::{common::Pool, says};

/// Builds an 8-GPU pool with preemption on. `groups` and `policy` are YAML fragments.
fn build_pool(groups: &str, policy: &str) -> Pool {
    Pool::new(&format!(
        "hosts: [{{name: box, capacity: {{gpu: 8}}}}]
labels: [{{name: job, resources: {{gpu: 1}}}}]
groups: [{groups}]
policy: {{preempt: true, {policy}}}"
    ))
}

const OWNER_AND_GUEST: &str = "{name: owner, quota: {gpu: 6}}, {name: guest, quota: {gpu: 2}}";

/// d1 of ann has all 8 GPUs for an hour, until d2 preempts it. Two more hours pass.
fn build_preempted_pool() -> Pool {
    let pool = build_pool(OWNER_AND_GUEST, "");
    pool.ok("demand job --group guest --user ann --resource gpu=8");
    pool.pass("1h");
    pool.ok("demand job --group owner --user bob --resource gpu=4");
    pool.pass("2h");
    pool
}

/// Returns each barrier of `answer` as `barrier victim_group seconds`.
fn list_barriers(answer: &Value) -> Vec<String> {
    let barriers = answer["preemption"]["barriers"].as_array().unwrap().iter();
    let format_barrier = |it: &Value| {
        let [barrier, group] =
            ["barrier", "victim_group"].map(|key| it[key].as_str().unwrap_or("-"));
        format!("{barrier} {group} {}", it["duration_s"])
    };
    barriers.map(format_barrier).collect()
}

#[test]
fn every_kind_of_subject_names_its_preemptor() {
    let pool = build_preempted_pool();
    let expected = json!([{
        "demand": 2, "label": "job", "group": "owner", "user": "bob", "priority": 0,
        "grant_count": 1, "at": "2026-01-01T01:00:00.000Z",
    }]);
    for subject in ["d1", "--user ann", "job", "guest", "--resource gpu", "d1 --since 1h"] {
        let text = "It lost 1 grant to d2 (job for bob in owner) at 2026-01-01T01:00:00Z.";
        let answer = pool.blames(subject, "preempted", &[text]);
        assert_eq!(answer["preemptors"], expected, "{subject}");
        assert_eq!(answer["scene"]["obstacle"]["demand"], 2, "{subject}");
        assert!(!answer["findings"].to_string().contains("came free"), "{subject}");
    }
    assert_eq!(pool.json("why")["queues"][0]["cause"], "preempted");
}

#[test]
fn a_demand_behind_a_preempted_one_is_not_preempted() {
    let pool = build_preempted_pool();
    pool.ok("demand job --group guest --resource gpu=5");
    pool.pass("1h");
    assert_eq!(pool.blames("d3", "capacity", &[])["preemptors"], json!([]));
}

#[test]
fn a_preemptor_is_named_after_it_has_ended() {
    let pool = build_preempted_pool();
    pool.ok("release g2");
    pool.pass("1h");
    let answer = pool.blames("d1", "preempted", &["d1 waited 2h", "d2 (job for bob in owner)"]);
    assert_eq!(answer["waited_s"], 7200);
}

#[test]
fn the_cure_for_preempted_is_capacity_and_not_the_end_of_guarantees() {
    let pool = build_preempted_pool();
    let screen = pool.ok("why guest --fix");
    says(&screen, "The best cure is 1 more like box");
    assert!(!screen.contains("policy.preempt=false"), "{screen}");
}

#[test]
fn enabling_preemption_is_the_onset_of_a_preempted_wait() {
    let pool = build_pool(OWNER_AND_GUEST, "");
    pool.ok("apply --set policy.preempt=false");
    pool.ok("demand job --group guest --resource gpu=8");
    pool.ok("demand job --group owner");
    pool.pass("1h");
    pool.ok("apply --set policy.preempt=true");
    pool.pass("1h");
    assert_eq!(
        pool.blames("guest", "preempted", &[])["onset"]["edit"]["setting"],
        "policy.preempt"
    );
}

#[test]
fn each_barrier_is_named() {
    let exempt = "{name: owner, quota: {gpu: 6}}, {name: guest, preemption: exempt}";
    let fence = "{name: owner, quota: {gpu: 6}, preemption: fence}, {name: guest}";
    let within = "{name: owner, quota: {gpu: 0}}, {name: guest, quota: {gpu: 8}}";
    for (groups, request, barrier, text) in [
        (exempt, "owner", "exempt", "group guest was exempt"),
        (fence, "owner", "fence", "guest was outside the preemption fence around group owner"),
        (within, "owner", "victim-within-guarantee", "group guest was not above its guarantee"),
        (OWNER_AND_GUEST, "owner --resource gpu=7", "above-guarantee", "group owner above its"),
        (OWNER_AND_GUEST, "guest", "priority", "own group had the same or a higher priority"),
    ] {
        let pool = build_pool(groups, "");
        pool.ok("demand job --group guest -n 8");
        pool.ok(&format!("demand job --group {request}"));
        pool.blames("d2", "capacity", &["Preemption was on, but was barred: ", text]);
        pool.pass("1h");
        let answer = pool.blames("d2", "capacity", &["Preemption was on, but was barred: ", text]);
        assert_eq!(list_barriers(&answer), [format!("{barrier} guest 3600")]);
        assert_eq!(answer["preemption"]["barriers"][0]["max_grant_count"], 8);
    }
}

#[test]
fn a_hold_is_a_barrier() {
    let pool = build_pool(OWNER_AND_GUEST, "");
    pool.ok("demand job --group guest --resource gpu=8");
    pool.ok("hold g1");
    pool.ok("demand job --group owner");
    pool.pass("1h");
    let answer = pool.blames("owner", "held", &["a held grant cannot be preempted"]);
    assert_eq!(list_barriers(&answer), ["held guest 3600"]);
}

#[test]
fn the_delay_and_the_grace_period_are_separate_parts_of_the_wait() {
    let pool = Pool::simulated(
        &format!(
            "hosts: [{{name: box, capacity: {{gpu: 8}}}}]
labels: [{{name: job, resources: {{gpu: 1}}}}]
groups: [{OWNER_AND_GUEST}]
policy: {{preempt: true, preempt-delay: 1h, preempt-grace: 5m}}"
        ),
        "at,label,group,gpu,duration\n0,job,guest,8,72h\n60,job,owner,4,1h\n",
    );
    let texts =
        ["was barred for 1h: it had not yet waited for preempt-delay", "still ending for 5m"];
    let answer = pool.blames("d2", "capacity", &texts);
    assert_eq!(list_barriers(&answer), ["delay - 3600"]);
    assert_eq!(answer["preemption"]["nominated_s"], 300);
    assert_eq!(answer["preemption"]["insufficient_s"], Value::Null);
    says(&pool.ok("why owner --fix"), "policy.preempt-delay=0s");
}

#[test]
fn victims_that_free_too_little_are_reported_with_the_barrier_of_the_rest() {
    let groups = format!("{OWNER_AND_GUEST}, {{name: infra, preemption: exempt}}");
    let pool = build_pool(&groups, "preempt-delay: 10m");
    pool.ok("demand job --group guest --resource gpu=3");
    pool.ok("demand job --group infra --resource gpu=5");
    pool.ok("demand job --group owner --resource gpu=4");
    pool.pass("1h");
    let text = "was barred for 10m, and could not free enough for 50m: group infra was exempt";
    let answer = pool.blames("d3", "capacity", &[text]);
    assert_eq!(list_barriers(&answer), ["exempt infra 3600", "delay - 600"]);
}

#[test]
fn barriers_cover_the_whole_wait_and_not_its_last_state() {
    // The extra rounds all fall in the last tenth of the wait, which must not gain weight by them.
    for (round_count, is_sampled, tolerance_s) in [(4, false, 0), (100, true, 36_000 / 32)] {
        let mut workload = "at,label,group,gpu,duration\n0,job,infra,8,9h\n".to_owned();
        workload += "1,job,guest,8,1h\n1,job,owner,7,1h\n";
        for index in 0..round_count {
            workload += &format!("{},other,,,1s\n", 32_400 + 10 * index + 5);
        }
        let pool = Pool::simulated(
            "hosts:
  - {name: box, capacity: {gpu: 8}, labels: [job]}
  - {name: side, capacity: {cpu: 1}, labels: [other]}
labels: [{name: job, resources: {gpu: 1}}, {name: other, resources: {cpu: 1}}]
groups:
  - {name: infra, priority: 2, preemption: exempt}
  - {name: guest, priority: 1, quota: {gpu: 8}, preempt-delay: 1d}
  - {name: owner}
policy: {preempt: true}",
            &workload,
        );
        let analysis = &pool.json("why d3")["preemption"];
        assert_eq!(analysis["sampled"], is_sampled);
        assert_eq!(
            (&analysis["waited_s"], &analysis["barred_s"]),
            (&35_999.into(), &35_999.into())
        );
        let expected = [("exempt", 32_399.0), ("victim-within-guarantee", 3_600.0)];
        let barriers = analysis["barriers"].as_array().unwrap();
        assert_eq!(barriers.len(), expected.len(), "{analysis}");
        for (actual, (barrier, seconds)) in barriers.iter().zip(expected) {
            assert_eq!(actual["barrier"], barrier);
            let error_s = (actual["duration_s"].as_f64().unwrap() - seconds).abs();
            assert!(error_s <= f64::from(tolerance_s), "{analysis}");
        }
    }
}

#[test]
fn nothing_is_said_of_preemption_while_it_is_off() {
    let pool = build_pool(OWNER_AND_GUEST, "");
    pool.ok("apply --set policy.preempt=false");
    pool.ok("demand job --group guest -n 8");
    pool.ok("demand job --group owner");
    pool.pass("1h");
    assert_eq!(pool.blames("d2", "capacity", &[])["preemption"], Value::Null);
}
