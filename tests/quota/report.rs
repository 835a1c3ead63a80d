//! Red Hat's bug 644904 against HTCondor, and other public reports about group quotas.

use super::*;

/// 100 slots of which b holds 50, and then a.a1 and a.a2 ask for 100 each.
fn report(policy: &str) -> Pool {
    let groups = "[{name: a, share: 0.8}, {name: b, share: 0.4}, {name: a.a1, share: 0.6}, {name: a.a2, share: 0.4}]";
    let pool = pool_of(100, &format!("groups: {groups}\npolicy: {{{policy}}}"));
    ask(&pool, &[("b", 50)]);
    pool.pass("1h");
    ask(&pool, &[("a.a1", 100), ("a.a2", 100)]);
    pool
}

#[test]
fn by_default_groups_grow_in_step() {
    let pool = report("");
    insta::assert_snapshot!(pool.ok("list groups"), @r"
    GROUP     RESOURCE  QUOTA  REQUESTED  ENTITLED  IN USE  BORROWED  WAITING  RECENT USE
    (root)    cpu         100        250       100     100         0      150        1.4%
      a       cpu       66.67        200        66      50         0      150
        a.a1  cpu          40        100        40      30         0       70
        a.a2  cpu       26.67        100        26      20         0       80
      b       cpu       33.33         50        34      50     16.67        0        1.4%
    ");
    let before = pool.json("list groups --at r2 --group b");
    assert_eq!(before.as_array().unwrap().len(), 1);
    assert_eq!(before[0]["entitled"]["cpu"], 50.0);
    assert!(
        pool.ok("list groups -o csv")
            .contains("\na.a1,a,cpu,40.0,40.0,,100.0,40.0,30.0,0.0,70.0,0.0\n")
    );
    pool.run("list groups --group a.a3").says(1, "no group a.a3");
}

#[test]
fn one_pass_gives_the_reported_split_and_is_blamed() {
    let pool = report("round-robin-rate: 100");
    assert_eq!(in_use(&pool), "a.a1=40 a.a2=10 b=50");
    assert_eq!(cause(&pool, "a.a2"), "turn policy.round-robin-rate");
    assert_eq!(cause(&pool, "a.a1"), "capacity");
    pool.pass("10m");
    pool.run("why a.a2").says(0, "policy.round-robin-rate");
    assert_eq!(in_use(&report("round-robin-rate: 1")), "a.a1=30 a.a2=20 b=50");
}

#[test]
fn preemption_takes_only_what_guarantees_need() {
    let pool = report("preempt: true");
    pool.pass("1h");
    pool.ok("round");
    assert_eq!(in_use(&pool), "a.a1=40 a.a2=26 b=34");
    assert_eq!(pool.one("select count(*) from grants where state = 'preempted'"), "16");
}

#[test]
fn the_demo_tells_the_report_and_its_cures() {
    let pool = Pool::empty();
    let out = pool.ok("demo quotas --db fairlog.db");
    assert!(out.contains("policy.round-robin-rate (100) is to blame"), "{out}");
    let rows = out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let had: Vec<_> =
        rows.filter(|row| row.starts_with(&["a.a2", "cpu"])).map(|row| row[5]).collect();
    assert_eq!(had, ["10", "20", "26"]);
    pool.ok("replay");
}

#[test]
fn a_wide_group_under_its_quota_is_not_starved_by_narrow_jobs() {
    let pool = Pool::simulated(
        "hosts: [{name: node, count: 4, capacity: {cpu: 8}}]
labels: [{name: narrow, resources: {cpu: 1}}, {name: wide, resources: {cpu: 8}}]
groups: [{name: narrow, quota: {cpu: 16}}, {name: wide, quota: {cpu: 16}}]",
        &((0..400)
            .map(|job| format!("0,narrow,narrow,{}\n", 20 + job % 31))
            .fold("at,label,group,duration\n".to_owned(), |rows, row| rows + &row)
            + "1,wide,wide,100\n"),
    );
    assert_eq!(pool.one("select wait_s <= 50 from grants where label = 'wide'"), "1");
}

#[test]
fn a_backlog_that_fits_nowhere_starves_nobody() {
    let config = "
hosts:
  - {name: small, capacity: {cpu: 2}, labels: [rare]}
  - {name: large, capacity: {cpu: 10}, labels: [slot]}
labels: [{name: rare, resources: {cpu: 1}}, {name: slot, resources: {cpu: 1}}]
groups: [{name: a, share: 0.9}, {name: b, share: 0.1}]";
    let pool = Pool::new(config);
    pool.ok("demand rare -n 500 --group a --priority 9 --no-round");
    ask(&pool, &[("a", 3), ("b", 50)]);
    assert_eq!(in_use(&pool), "a=5 b=7");

    let pool = Pool::new(&format!("{config}\npolicy: {{allocation-rounds: 1}}"));
    pool.ok("demand rare -n 500 --group a --no-round");
    ask(&pool, &[("b", 50)]);
    assert_eq!(in_use(&pool), "a=2 b=1");
    assert_eq!(cause(&pool, "b"), "quota policy.allocation-rounds");
}

#[test]
fn demands_with_no_group_get_the_unassigned_share() {
    let pool = pool_of(10, "groups: [{name: a, share: 0.7}]");
    ask(&pool, &[("a", 50)]);
    ask(&pool, &[("", 50)]);
    (0..6).for_each(|_| release_from(&pool, "a"));
    assert_eq!(in_use(&pool), "=3 a=7");
}
