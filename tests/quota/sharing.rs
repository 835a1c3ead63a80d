//! The tree: caps, remainders, several resources, priorities and fences.

use super::*;

#[test]
fn a_ceiling_caps_a_subtree_and_frees_its_share() {
    let pool = pool_of(
        20,
        "groups: [{name: a, share: 0.5, ceiling: {cpu: 6}}, {name: a.x}, {name: a.y}, {name: b, share: 0.1}]",
    );
    ask(&pool, &[("a.x", 20), ("a.y", 20), ("b", 9)]);
    assert_eq!(in_use(&pool), "a.x=3 a.y=3 b=9");
    assert_eq!(cause(&pool, "a.x"), "quota groups[a].ceiling");
    pool.run("demand slot --resource cpu=7 --group a.y")
        .says(1, "needs 7 cpu at once, and groups[a].ceiling allows 6");
}

#[test]
fn apply_warns_of_quotas_that_come_to_nothing() {
    let out = Pool::empty().apply(&slots_config(
        10,
        "groups:
  - {name: tiny, share: 0.05, accept-surplus: false}
  - {name: typo, quota: {cores: 4}}
  - {name: bare}
  - {name: bare.child, quota: {cpu: 2}}",
    ));
    for warning in [
        "capped at zero cpu",
        ": tiny",
        "typo is of nothing that hosts have",
        "since bare has no quota",
    ] {
        assert!(out.contains(warning), "{warning}: {out}");
    }
}

#[test]
fn a_remainder_goes_to_the_largest_fraction_and_then_takes_turns() {
    let pool = pool_of(
        10,
        "groups: [{name: a, share: 0.32}, {name: b, share: 0.35}, {name: c, share: 0.33}]",
    );
    ask(&pool, &[("a", 50), ("b", 50), ("c", 50)]);
    assert_eq!(in_use(&pool), "a=3 b=4 c=3");
    for (holder, then) in [("b", "a=3 b=3 c=4"), ("c", "a=4 b=3 c=3"), ("a", "a=3 b=4 c=3")] {
        release_from(&pool, if holder == "a" { "b" } else { "a" });
        release_from(&pool, holder);
        assert_eq!(in_use(&pool), then);
    }
}

#[test]
fn an_entitlement_under_one_unit_gets_its_turn() {
    let pool = pool_of(10, "groups: [{name: big, share: 0.97}, {name: tiny, share: 0.03}]");
    ask(&pool, &[("big", 50), ("tiny", 50)]);
    assert_eq!(in_use(&pool), "big=10");
    (0..3).for_each(|_| release_from(&pool, "big"));
    assert_eq!(in_use(&pool), "big=9 tiny=1");
    release_from(&pool, "tiny");
    assert_eq!(in_use(&pool), "big=10");
}

#[test]
fn it_gets_its_turn_even_when_another_keeps_the_remainder_for_ever() {
    let pool = pool_of(
        10,
        "groups: [{name: busy, share: 0.5}, {name: stuck, share: 0.47}, {name: tiny, share: 0.03}]",
    );
    ask(&pool, &[("busy", 50), ("stuck", 50), ("tiny", 50)]);
    assert_eq!(in_use(&pool), "busy=5 stuck=5");
    (0..3).for_each(|_| release_from(&pool, "busy"));
    assert_eq!(in_use(&pool), "busy=4 stuck=5 tiny=1");
}

#[test]
fn entitlements_are_rounded_to_the_units_that_wait() {
    let small: String = (0..4).map(|n| format!(", {{name: s{n}, share: 0.05}}")).collect();
    let pool = pool_of(40, &format!("groups: [{{name: big, share: 0.8}}{small}]"));
    for group in ["big", "s0", "s1", "s2", "s3"] {
        pool.ok(&format!("demand slot -n 9 --resource cpu=8 --group {group} --no-round"));
    }
    pool.ok("round");
    assert_eq!(in_use(&pool), "big=4 s0=1");
}

/// The example in the paper on dominant resource fairness, by Ghodsi and others (2011).
#[test]
fn several_resources_go_by_dominant_share() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 9, memory: 18Gi}}]
labels: [{name: fat, resources: {cpu: 1, memory: 4Gi}}, {name: hot, resources: {cpu: 3, memory: 1Gi}}]
groups: [{name: a, share: 0.5}, {name: b, share: 0.5}]",
    );
    pool.ok("demand fat -n 20 --group a --no-round");
    pool.ok("demand hot -n 20 --group b");
    assert_eq!(in_use(&pool), "a=3 b=2");
}

#[test]
fn a_few_suitable_hosts_are_shared_by_quota_however_much_is_asked() {
    let pool = Pool::new(
        "hosts: [{name: few, capacity: {cpu: 20}}, {name: many, capacity: {cpu: 980}, labels: []}]
labels: [{name: slot, resources: {cpu: 1}}]
groups: [{name: a, quota: {cpu: 10}}, {name: b, quota: {cpu: 30}}, {name: none}]",
    );
    ask(&pool, &[("a", 800), ("b", 20), ("none", 50)]);
    assert_eq!(in_use(&pool), "a=5 b=15");
}

#[test]
fn priority_decides_surplus_but_not_quota() {
    let pool = pool_of(
        10,
        "groups:
  - {name: batch, quota: {cpu: 3}}
  - {name: ops, quota: {cpu: 1}}
  - {name: ops.urgent, priority: 100}
  - {name: tenants, quota: {cpu: 1}, priority-fence: true}
  - {name: tenants.pushy, priority: 1000}
  - {name: tenants.meek}",
    );
    ask(&pool, &[("batch", 20), ("ops.urgent", 20), ("tenants.pushy", 20), ("tenants.meek", 20)]);
    assert_eq!(in_use(&pool), "batch=3 ops.urgent=6 tenants.pushy=1");
    assert_eq!(cause(&pool, "tenants.meek").split(' ').next(), Some("priority"));
}

#[test]
fn preemption_respects_fences_exemptions_and_parents() {
    for (taker, victim, after) in [
        ("", "", "p.x=5 q=5"),
        ("preemption: fence", "", "q=10"),
        ("", "preemption: exempt", "q=10"),
        ("", "preemption: fence", "p.x=5 q=5"),
    ] {
        let groups = format!(
            "[{{name: p, share: 0.5, {taker}}}, {{name: p.x}}, {{name: q, share: 0.5, {victim}}}]"
        );
        let pool = pool_of(10, &format!("groups: {groups}\npolicy: {{preempt: true}}"));
        ask(&pool, &[("q", 10)]);
        ask(&pool, &[("p.x", 10)]);
        assert_eq!(in_use(&pool), after, "{groups}");
    }
}

#[test]
fn steady_churn_adds_few_entitlements_to_the_log() {
    let rows = (0..600).map(|job| {
        format!("{job},slot,{},{}\n", ["a", "b", "b", "c", "c"][job % 5], 5 + job * 7 % 23)
    });
    let pool = Pool::simulated(
        &slots_config(
            10,
            "groups: [{name: a, share: 0.5}, {name: b, share: 0.25}, {name: c, share: 0.25}]",
        ),
        &rows.fold("at,label,group,duration\n".to_owned(), |rows, row| rows + &row),
    );
    let count = |kind: &str| -> u64 {
        pool.one(&format!("select count(*) from events where kind = '{kind}'")).parse().unwrap()
    };
    assert!((1..=count("round") / 20).contains(&count("entitled")), "{}", count("entitled"));
}

#[test]
fn an_idle_round_writes_nothing() {
    let pool = pool_of(
        10,
        "groups: [{name: a, share: 0.5}, {name: b, share: 0.5}, {name: c, share: 0.5}]",
    );
    ask(&pool, &[("a", 2), ("b", 50), ("c", 50)]);
    release_from(&pool, "a");
    let events = pool.one("select count(*) from events");
    pool.pass("1h");
    pool.ok("round");
    assert_eq!(pool.one("select count(*) from events"), events);
}

#[test]
fn a_thousand_groups_share_the_pool() {
    let names: Vec<_> = (0..1000).map(|n| format!("d{}.g{n}", n % 10)).collect();
    let departments = (0..10).map(|n| format!("  - {{name: d{n}, share: 0.1}}\n"));
    let groups: String = departments
        .chain(names.iter().map(|name| format!("  - {{name: {name}, share: 0.5}}\n")))
        .collect();
    let pool = pool_of(2500, &format!("groups:\n{groups}"));
    ask(&pool, &names.iter().map(|name| (name.as_str(), 5)).collect::<Vec<_>>());
    assert_eq!(
        pool.sql("select got, count(*) from (select count(*) as got from grants group by group_name) group by 1"),
        ["2|500", "3|500"]
    );
}
