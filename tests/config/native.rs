use serde_json::json;

use super::*;

#[test]
fn a_file_sets_only_what_it_names() {
    let (pool, out) = applied("config/pool.yaml");
    assert!(out.contains("4 hosts, 3 labels, 2 groups"), "{out}");
    assert_eq!(entry(&pool, "hosts.node-3")["attributes"], json!({"country": "no"}));
    assert_eq!(entry(&pool, "policy.half-life"), 7200);
    assert_eq!(entry(&pool, "policy.backfill"), Value::Null);

    pool.apply("hosts:\nlabels:\npolicy: {backfill: false}");
    assert_eq!(entry(&pool, "policy.half-life"), 7200);
    pool.run_args(&["apply", &fixture("config/pool.yaml")]).says(0, "nothing changed");
}

#[test]
fn of_two_files_the_later_stands() {
    let pool = Pool::empty();
    pool.file("one.yaml", "hosts: [{name: h, capacity: {cpu: 1}}]\npolicy: {order: fifo}");
    pool.file("two.yaml", "hosts: [{name: h, capacity: {cpu: 2}}]");
    pool.ok("apply one.yaml two.yaml");
    assert_eq!(entry(&pool, "hosts.h")["capacity"], json!({"cpu": 2}));
    assert_eq!(entry(&pool, "policy.order"), "fifo");
}

#[test]
fn a_slip_is_named_with_its_place() {
    for (text, message) in [
        (
            "hosts:\n  - {name: a, capacty: {}}",
            "config:2:15: unknown key `capacty`\nhint: did you mean `capacity`?",
        ),
        ("policy: {order: fiffo}", "did you mean `fifo`?"),
        ("policy:\n  backfill: no", "config:2:13: invalid boolean"),
        (
            "hosts:\n  - {name: a, count: 3}\n  - name: a-2",
            "config:3:11: hosts[a-2] is already given on line 2",
        ),
        ("labels:\n  - {name: a, weight: .nan}", "config:2:12: labels[a]: weight is NaN"),
        ("groups: [{name: a, share: 30}]", "write 30% as 0.3"),
        ("groups: [{name: a, share: 1, quota: {cpu: 1}}]", "both a quota and a share"),
        ("groups: [{name: a..b}]", "both sides of each dot"),
        ("groups: [{share: 1}]", "the key `name` is missing"),
        ("hosts: {name: a}", "config:1:8: expected a list"),
        ("policy: {round-robin-rate: 0.5}", "at least 1"),
        ("policy: {group-rules: [{to: '{usr}'}]}", "may hold {user}"),
    ] {
        apply(text).says(2, message);
    }
}

#[test]
fn likely_slips_are_noted() {
    apply("hosts: [{name: h, labels: [f21]}]").says(0, "labels that nothing declares: f21");
    apply("labels: [{name: free}]").says(0, "take no resources");
    apply("# nothing yet\n").says(0, "config: it sets nothing");
}

#[test]
fn an_empty_file_prunes_nothing() {
    let (pool, _) = applied("config/pool.yaml");
    pool.file("export.yaml", "");
    pool.run("apply export.yaml --prune").says(2, "export.yaml: it sets nothing");
    assert_eq!(pool.json("list hosts").as_array().unwrap().len(), 4);
}

#[test]
fn set_changes_one_field() {
    let (pool, _) = applied("config/pool.yaml");
    pool.ok("apply --set policy.order=fifo --set hosts[node-*].capacity.cpu=32 \
             --set hosts[node-1].capacity[nvidia.com/gpu]=2 --set groups[a.a1].share=0.3 \
             --set labels[f20].weight=2 --set policy.user-factors[j.doe]=2");
    assert_eq!(entry(&pool, "policy.order"), "fifo");
    assert_eq!(entry(&pool, "policy.user-factors"), json!({"j.doe": 2.0}));
    assert_eq!(
        entry(&pool, "hosts.node-1")["capacity"],
        json!({"cpu": 32, "memory": 256_i64 << 30, "nvidia.com/gpu": 2})
    );
    assert_eq!(entry(&pool, "hosts.node-3")["capacity"]["cpu"], 32);
    assert_eq!(
        entry(&pool, "groups.a.a1"),
        json!({"name": "a.a1", "share": 0.3, "accept-surplus": false})
    );
    assert_eq!(entry(&pool, "labels.f20")["min-ready"], 1);
}

#[test]
fn set_adds_and_removes() {
    let (pool, _) = applied("config/pool.yaml");
    pool.run_args(&["apply", "--set", "hosts[new]={count: 2, capacity: {cpu: 4}}"])
        .says(0, "6 hosts");
    pool.run("apply --set groups[b].share=0.2").says(0, "groups[b], which is new");
    pool.run("apply --set hosts[node-*]= --set policy.half-life= --set labels[big].weight=")
        .says(0, "3 hosts");
    assert_eq!(entry(&pool, "policy.half-life"), Value::Null);
    assert_eq!(entry(&pool, "labels.big")["weight"], Value::Null);
}

#[test]
fn set_refuses_what_is_likely_a_slip() {
    let (pool, _) = applied("config/pool.yaml");
    for (assignment, message) in [
        ("labels[f2O].weight=2", "did you mean `f20`?"),
        ("labels[f20].wieght=2", "did you mean `weight`?"),
        ("labels[f20].wieght=", "did you mean `weight`?"),
        ("labels[f20].weight=heavy", "expected a number"),
        ("labels[f20].name=f21", "cannot be renamed"),
        ("polcy.order=fifo", "did you mean `policy`?"),
        ("policy.ordr=", "did you mean `order`?"),
        ("policy.order", "expected KEY=VALUE"),
        ("hosts[gone]=", "there is no hosts[gone]"),
    ] {
        pool.run_args(&["apply", "--set", assignment]).says(2, message);
    }
    assert_eq!(pool.one("select count(*) from events where kind = 'configured'"), "1");
}
