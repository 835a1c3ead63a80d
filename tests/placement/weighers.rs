//! Which of the hosts that fit is chosen.

use std::collections::BTreeSet;

use crate::{assert_says, common::Pool, named};

/// Capacity and use, as `[cpu, memory]` each.
type Node = (&'static str, [u32; 2], [u32; 2]);

/// Each node's usage, and the node tried first, under a queues.yaml with this policy.
fn yunikorn(nodes: &[Node], policy: &str, weights: &str) -> (Vec<f64>, String) {
    let pool = Pool::empty();
    let hosts = nodes.iter().map(|(name, [cpu, memory], [cpu_used, memory_used])| {
        format!("  - {{name: {name}, capacity: {{cpu: {cpu}m, memory: {memory}}}, used: {{cpu: {cpu_used}m, memory: {memory_used}}}}}\n")
    });
    pool.file(
        "nodes.yaml",
        format!(
            "labels: [{{name: pod, resources: {{memory: 1}}}}]\nhosts:\n{}",
            hosts.collect::<String>()
        ),
    );
    pool.file(
        "queues.yaml",
        format!("partitions:\n- name: default\n  nodesortpolicy: {{type: {policy}, resourceweights: {{{weights}}}}}\n  queues: [{{name: root, submitacl: '*', queues: [{{name: work}}]}}]\n"),
    );
    pool.ok("apply nodes.yaml queues.yaml");
    let first = pool.place("pod --group work").remove(0);
    let (explanation, weigher) =
        (pool.json("explain g1"), if policy == "fair" { "spread" } else { "pack" });
    let usage = |(name, ..): &Node| {
        named(&named(&explanation["hosts"], "host", name)["parts"], "weigher", weigher)["raw"]
            .as_f64()
    };
    (nodes.iter().map(|node| (usage(node).unwrap() * 1e9).round() / 1e9).collect(), first)
}

#[test]
fn yunikorns_worked_numbers_hold() {
    const HEAVY: &str = "vcore: 4.0, memory: 1.0";
    let opposite = [("n1", [2000, 16000], [500, 12000]), ("n2", [2000, 16000], [1500, 4000])];
    let empty = [("test1", [2000, 4000], [0, 0]), ("test2", [2000, 4000], [0, 0])];
    let half = [empty[0], ("test2", [2000, 4000], [1000, 2000])];
    let no_cpu = [("n1", [0, 16000], [0, 12000]), ("n2", [1000, 16000], [500, 0])];
    let examples = [("issue", [1000, 1000], [600, 200]), ("manual", [1000, 1000], [900, 500])];
    let by_text = [("n2", [1000, 1000], [0, 0]), ("n10", [1000, 1000], [0, 0])];
    for (nodes, weights, usages, fair, packed) in [
        (opposite, HEAVY, [0.35, 0.65], "n1", "n2"),
        (empty, "", [0.0, 0.0], "test1", "test1"),
        (half, "", [0.0, 0.5], "test1", "test2"),
        (no_cpu, "vcore: 4.0, memory: 0", [0.0, 0.5], "n1", "n2"),
        (examples, "", [0.40, 0.70], "issue", "manual"),
        (examples, HEAVY, [0.52, 0.82], "issue", "manual"),
        (by_text, "", [0.0, 0.0], "n10", "n10"),
    ] {
        assert_eq!(yunikorn(&nodes, "fair", weights), (usages.into(), fair.to_owned()));
        assert_eq!(yunikorn(&nodes, "binpacking", weights), (usages.into(), packed.to_owned()));
    }
}

#[test]
fn spread_and_pack_are_opposites_and_each_pick_sees_the_last() {
    let config = "hosts: [{name: n, count: 3, capacity: {cpu: 2}}]\nlabels: [{name: unit, resources: {cpu: 1}}]\n";
    assert_eq!(Pool::new(config).place("unit -n 4"), ["n-1", "n-2", "n-3", "n-1"]);
    let pool = Pool::new(&format!("{config}placement: {{prefer: pack}}"));
    assert_eq!(pool.place("unit -n 4"), ["n-1", "n-1", "n-2", "n-2"]);
}

#[test]
fn a_label_with_other_hosts_leaves_the_scarce_one_alone() {
    let pool = Pool::new(
        "
hosts:
  - {name: both, capacity: {servers: 3}}
  - {name: only-x86, capacity: {servers: 3}, labels: [x86]}
labels: [{name: x86, resources: {servers: 1}}, {name: arm, resources: {servers: 1}}]",
    );
    let hosts: Vec<_> = (0..4).flat_map(|_| pool.place("x86")).collect();
    assert_eq!(hosts, ["only-x86", "only-x86", "only-x86", "both"]);
    assert_says(
        &pool.reason("g3"),
        &["because of scarce: both is spared as the only host for arm"],
    );
}

#[test]
fn labels_with_nearly_as_many_hosts_do_not_defeat_spread() {
    let pool = Pool::new(
        "
hosts:
  - {name: a, count: 51, capacity: {cpu: 4}, attributes: {zone: a}}
  - {name: b, count: 49, capacity: {cpu: 4}, attributes: {zone: b}}
labels:
  - {name: any, resources: {cpu: 1}}
  - {name: in-a, resources: {cpu: 1}, requires: {zone: a}}
  - {name: in-b, resources: {cpu: 1}, requires: {zone: b}}",
    );
    assert_eq!(pool.place("any -n 100").into_iter().collect::<BTreeSet<_>>().len(), 100);
}

#[test]
fn an_aggregate_sets_its_own_multiplier() {
    let pool = Pool::new(
        "
hosts: [{name: n, count: 2, capacity: {cpu: 8}, attributes: {speed: 1}}]
aggregates: [{name: favoured, hosts: [n-2], attributes: {speed-multiplier: 5}}]
weighers: [{name: speed, by: {speed: 1}, multiplier-from: speed-multiplier}]
labels: [{name: unit, resources: {cpu: 1}}]",
    );
    assert_eq!(pool.place("unit"), ["n-2"]);
    let parts = [
        "5 from aggregates[favoured] in config.yaml, revision 1 against 1 from",
        "the multiplier of speed passes 5",
    ];
    assert_says(&pool.reason("g1"), &parts);
}

#[test]
fn a_draw_stays_within_the_subset_or_the_ties() {
    let config = "
hosts:
  - {name: best, count: 6, capacity: {cpu: 100}, attributes: {speed: 2}}
  - {name: slow, count: 6, capacity: {cpu: 100}, attributes: {speed: 1}}
weighers: [{name: speed, by: {speed: 1}}]
labels: [{name: unit, resources: {cpu: 0.1}}]
";
    for (settings, count, last) in
        [("subset: 1", 1, "best-1"), ("subset: 7", 7, "slow-1"), ("shuffle: true", 6, "best-6")]
    {
        let pool = Pool::new(&format!("{config}placement: {{prefer: custom, {settings}}}"));
        let hosts: BTreeSet<_> = pool.place("unit -n 300").into_iter().collect();
        assert_eq!((hosts.len(), hosts.last().unwrap().as_str()), (count, last), "{settings}");
        assert_eq!(pool.json("explain g200")["agrees"], true);
    }
}
