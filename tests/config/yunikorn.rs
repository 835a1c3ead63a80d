use serde_json::json;

use super::*;

const HOSTS: &str = "
hosts:
  - {name: node, count: 2, capacity: {cpu: 8, memory: 64Gi}}
  - {name: dgx, capacity: {cpu: 8, memory: 64Gi}, attributes: {partition: gpu}}
labels: [{name: pod, resources: {cpu: 1, memory: 1Gi}}]";

fn cluster() -> Pool {
    let (pool, _) = applied("yunikorn/queues.yaml");
    pool.apply(HOSTS);
    pool
}

fn running(pool: &Pool) -> Vec<String> {
    pool.sql("select group_name, count(*) from grants where state = 'in-use' group by 1")
}

#[test]
fn queues_become_groups_and_the_rest_is_named() {
    let (pool, out) = applied("yunikorn/queues.yaml");
    let research = entry(&pool, "groups.research");
    assert_eq!(research["quota"], json!({"cpu": 4, "memory": 4_i64 << 30}));
    assert_eq!(research["ceiling"], json!({"cpu": 8}));
    assert_eq!(entry(&pool, "placement.prefer"), "pack");
    assert_eq!(entry(&pool, "placement.weights"), json!({"cpu": 4.0, "memory": 1.0}));
    assert_eq!(entry(&pool, "policy.order"), "fifo");
    for note in [
        "7 groups",
        "lists them: staff",
        "not honoured: childtemplate, the property quota.preemption.delay",
    ] {
        assert!(out.contains(note), "{note}: {out}");
    }
}

#[test]
fn the_tree_can_be_listed_before_there_are_hosts() {
    let (pool, _) = applied("yunikorn/queues.yaml");
    let out = pool.ok("list groups");
    let research = out.lines().find(|line| line.starts_with("  research ")).unwrap();
    assert!(research.contains("cpu=4 memory=4Gi  cpu=8"), "{out}");
}

#[test]
fn a_config_map_gives_the_same() {
    let queues = std::fs::read_to_string(fixture("yunikorn/queues.yaml")).unwrap();
    let block: String = queues.lines().flat_map(|line| ["    ", line, "\n"]).collect();
    apply(format!("apiVersion: v1\nkind: ConfigMap\ndata:\n  queues.yaml: |\n{block}"))
        .says(0, "7 groups");
}

#[test]
fn rules_place_demands_and_acls_guard_queues() {
    let pool = cluster();
    pool.ok("demand pod --user guest --group web");
    pool.ok("demand pod --user alice --group root.research.models");
    pool.run("demand pod --user bob --group research.models").says(1, "bob may not ask here");
    pool.run("demand pod --user bob --group nowhere").says(1, "none of policy.group-rules");
    pool.ok("apply --set policy.teams[staff]=[bob]");
    pool.ok("demand pod --user bob --group research.models");
    assert_eq!(running(&pool), ["research.models|2", "scratch.guest|1"]);
}

#[test]
fn limits_on_users_and_applications_hold() {
    let pool = cluster();
    pool.ok("demand pod -n 2 --user carol --group web");
    pool.ok("demand pod -n 2 --user carol --group research.models");
    for _ in 0..3 {
        pool.ok("demand pod -n 2 --user guest");
    }
    assert_eq!(running(&pool), ["research.models|1", "scratch.guest|4", "web|2"]);
}

#[test]
fn partitions_keep_to_their_own_hosts() {
    let pool = cluster();
    pool.ok("demand pod -n 2 --user alice --group gpu.training");
    pool.ok("demand pod -n 30 --user alice --group web");
    assert_eq!(
        pool.sql("select group_name, host, count(*) from grants group by 1, 2"),
        ["gpu.training|dgx|2", "web|node-1|8", "web|node-2|8"]
    );
}

#[test]
fn a_guarantee_is_restored_under_a_full_ceiling_after_the_delay() {
    let pool = cluster();
    pool.ok("demand pod -n 8 --user bob --group research.sweeps");
    pool.ok("demand pod -n 6 --user alice --group research.models");
    assert_eq!(running(&pool), ["research.sweeps|8"]);
    pool.pass("5s");
    pool.ok("round");
    assert_eq!(running(&pool), ["research.models|4", "research.sweeps|4"]);
}

#[test]
fn what_yunikorn_would_refuse_is_refused() {
    for (queue, message) in [
        ("{name: a, resource: {}}", "did you mean `resources`?"),
        ("{name: a.b}", "is not 1 to 64 letters"),
        ("{name: a}, {name: A}", "root.a is given twice"),
        ("{name: a, resources: {max: {vcore: lots}}}", "`lots` of cpu is not a quantity"),
        (
            "{name: a, resources: {guaranteed: {vcore: 2}, max: {vcore: 1}}}",
            "root.a: guaranteed cpu is above max",
        ),
        ("{name: root, resources: {max: {vcore: 1}}}", "root queue may not set resources"),
        ("{name: a, properties: {priority.offset: high}}", "expected a whole number"),
    ] {
        apply(format!("partitions: [{{name: default, queues: [{queue}]}}]")).says(2, message);
    }
}
