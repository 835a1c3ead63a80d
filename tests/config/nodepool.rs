use serde_json::json;

use super::*;

#[test]
fn the_2014_layout_makes_each_provider_a_host() {
    let (pool, out) = applied("nodepool/2014.yaml");
    assert!(out.contains("3 hosts, 4 labels") && out.contains("dburi, targets"), "{out}");
    assert_eq!(entry(&pool, "hosts.east")["labels"], json!(["precise", "f20"]));
    assert_eq!(entry(&pool, "hosts.closed")["capacity"], json!({"servers": 0}));
    assert_eq!(entry(&pool, "labels.precise-3-node")["resources"], json!({"servers": 3}));
    assert_eq!(
        pool.sql("select label, count(*) from grants group by 1"),
        ["f20|2", "precise|4", "precise-3-node|1"]
    );
    pool.run("demand retired").says(1, "no host serves retired");
}

#[test]
fn the_modern_layout_makes_each_pool_and_static_node_a_host() {
    let (pool, out) = applied("nodepool/modern.yaml");
    for note in
        ["unlimited: cluster-pods", "serves: unserved", "not honoured: launch-retries, max-cores"]
    {
        assert!(out.contains(note), "{out}");
    }
    for (host, servers) in [
        ("cloud-main", json!(8)),
        ("cloud-spare", json!(0)),
        ("cluster-pods", json!("unlimited")),
        ("mac-1", json!(2)),
        ("mac-2", json!(1)),
    ] {
        assert_eq!(
            entry(&pool, &format!("hosts.{host}"))["capacity"]["servers"],
            servers,
            "{host}"
        );
    }
    assert_eq!(entry(&pool, "labels.jammy")["max-ready-age"], 3600);
    assert_eq!(entry(&pool, "policy.max-hold-age"), 86400);

    pool.ok("demand pod -n 50");
    pool.ok("demand noble -n 5 --group docs");
    assert_eq!(
        pool.sql("select label, count(*) from grants where demand is not null group by 1"),
        ["noble|2", "pod|50"]
    );
}

#[test]
fn no_credential_is_stored_or_shown() {
    for name in ["nodepool/2014.yaml", "nodepool/modern.yaml"] {
        let (pool, out) = applied(name);
        assert!(!(out + &log(&pool)).contains("hunter2"), "{name}");
    }
    for broken in [
        "providers:\n  - {name: a, password: hunter2, max-servers: many}",
        "providers:\n  - name: a\n    password: \"hunter2\n",
        "providers:\n  - name: a\n    password: hunter2: x\n",
        "providers: hunter2",
        "providers: [hunter2]",
        "providers: [{name: a, pools: [{name: b, nodes: [{name: c, labels: {x: hunter2}}]}]}]",
        "labels: []\ndburi: hunter2",
    ] {
        let ran = apply(broken).expect(2);
        assert!(ran.err.contains("config:") && !ran.err.contains("hunter2"), "{}", ran.err);
    }
}
