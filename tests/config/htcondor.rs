use serde_json::json;

use super::*;

#[test]
fn every_form_of_the_syntax_is_read() {
    let (pool, out) = applied("htcondor/syntax.config");
    for expected in [
        json!({"name": "Physics", "quota": {"cpu": 40}, "accept-surplus": false}),
        json!({"name": "Physics.Theory", "share": 0.25, "accept-surplus": false}),
        json!({"name": "chemistry", "share": 0.5}),
        json!({"name": "biology", "share": 0.0, "accept-surplus": false}),
        json!({"name": "geology", "quota": {"cpu": 10}, "accept-surplus": false}),
    ] {
        assert_eq!(
            entry(&pool, &format!("groups.{}", expected["name"].as_str().unwrap())),
            expected
        );
    }
    assert_eq!(entry(&pool, "policy.allocation-rounds"), 3);
    assert_eq!(entry(&pool, "policy.round-robin-rate"), Value::Null);
    assert_eq!(entry(&pool, "policy.half-life"), 43200);
    for note in [
        "5 groups",
        "repeats: CHEMISTRY",
        "parents: lost.child",
        "use at ",
        "not honoured: GROUP_SORT_EXPR",
    ] {
        assert!(out.contains(note), "{note}: {out}");
    }
    assert!(!(out + &log(&pool)).contains("hunter2"));
}

#[test]
fn files_share_their_macros() {
    let pool = Pool::empty();
    pool.file("10-names", "GROUP_NAMES = a\nGROUP_QUOTA_a = $(SLOTS)");
    pool.file("hosts.yaml", "hosts: [{name: h, capacity: {cpu: 8}}]");
    pool.file("20-sizes", "SLOTS = 4.5");
    pool.ok("apply 10-names hosts.yaml 20-sizes");
    assert_eq!(entry(&pool, "groups.a")["quota"], json!({"cpu": 4.5}));
}

#[test]
fn only_cores_count_and_case_does_not() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 10, memory: 10Gi}}]
labels: [{name: fat, resources: {cpu: 1, memory: 2Gi}}]",
    );
    pool.apply("GROUP_NAMES = group_CMS\nGROUP_QUOTA_DYNAMIC_group_CMS = 0.4");
    pool.ok("demand fat -n 9 --group group_cms.alice");
    assert_eq!(pool.one("select count(*) from grants"), "4");
}

#[test]
fn what_would_stop_the_negotiator_is_refused() {
    for (line, message) in [
        ("GROUP_QUOTA_a = 7 # seven", "config:2: GROUP_QUOTA_a: `7 # seven` is not a number"),
        ("GROUP_QUOTA_a = -1", "-1 is below 0"),
        ("GROUP_QUOTA_a = 1/0", "is not a number"),
        ("GROUP_QUOTA_DYNAMIC_a = 1.5", "1.5 is above 1"),
        ("GROUP_ACCEPT_SURPLUS = maybe", "not True or False"),
        ("GROUP_QUOTA_a 7", "config:2: expected NAME = VALUE"),
        ("GROUP_NAMES = a, b # and more", "`#` cannot be part of a group's name"),
        ("GROUP_NAMES = a, \\\nGROUP_QUOTA_a = 1", "`=` cannot be part of a group's name"),
        ("if true", "has no `endif`"),
        ("else", "has no `if`"),
        ("X @=end", "no line `@end`"),
        ("GROUP_QUOTA_a = $(X)\nX = $(Y)\nY = $(X)", "$(X) refers to itself in a loop"),
    ] {
        apply(format!("GROUP_NAMES = a\n{line}")).says(2, message);
    }
}
