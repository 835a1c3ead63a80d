//! All units or none.

use crate::{common::Pool, cores};

#[test]
fn two_gangs_that_cannot_both_fit_run_one_after_the_other() {
    let pool = Pool::new(&cores(2, 3));
    pool.ok("demand small -n 4 --gang --no-round");
    pool.ok("demand small -n 4 --gang");
    assert_eq!(pool.sql("select demand, count(*) from grants group by 1"), ["1|4"]);
    pool.ok("release g1");
    assert_eq!(pool.one("select count(*) from grants where demand = 2"), "0");
    pool.ok("release g2");
    assert_eq!(
        pool.one("select count(*), count(distinct round) from grants where demand = 2"),
        "4|1"
    );
}

#[test]
fn a_gang_of_several_labels_is_packed_where_spreading_would_not_fit() {
    let pool = Pool::new(
        "hosts: [{name: node, count: 2, capacity: {cpu: 6}}]
labels: [{name: three, resources: {cpu: 3}}, {name: two, resources: {cpu: 2}}]",
    );
    pool.ok("demand three -n 2 --with two=3 --gang");
    assert_eq!(
        pool.sql("select label, count(*), count(distinct host) from grants group by 1"),
        ["three|2|1", "two|3|1"]
    );
}

#[test]
fn a_gang_can_be_kept_on_one_host_or_in_one_zone() {
    let pool = Pool::new(
        "hosts:
  - {name: a, count: 2, capacity: {cpu: 2}, attributes: {zone: a}}
  - {name: b, count: 3, capacity: {cpu: 2}, attributes: {zone: b}}
labels: [{name: small, resources: {cpu: 1}}]",
    );
    pool.run("demand small -n 3 --together host").says(1, "would not fit in any one host");
    pool.ok("demand small -n 5 --together zone");
    pool.ok("demand small -n 2 --together host");
    let places = "select demand, min(substr(host, 1, 1)), max(substr(host, 1, 1)), count(distinct host) from grants group by 1";
    assert_eq!(pool.sql(places), ["2|b|b|3", "3|a|a|1"]);
}

#[test]
fn a_gang_claims_warm_grants_and_reclaims_others() {
    let pool = Pool::new(&crate::slots(3, &["x, min-ready: 1", "y, min-ready: 2"]));
    pool.ok("demand x -n 3 --gang");
    assert_eq!(
        pool.sql("select label, state, count(*) from grants group by 1, 2"),
        ["x|in-use|3", "y|released|2"]
    );
}

const TWO_HOSTS: &str = "
hosts: [{name: h, count: 2, capacity: {cpu: 4}}]
labels:
  - {name: one, resources: {cpu: 1}}
  - {name: four, resources: {cpu: 4}}
  - {name: lone, resources: {cpu: 1}, affinity: [{apart: lone}]}";

#[test]
fn a_gang_that_its_own_rules_forbid_keeps_nothing_idle() {
    for backfill in [true, false] {
        let pool = Pool::new(TWO_HOSTS);
        pool.ok(&format!("apply --set policy.backfill={backfill}"));
        pool.ok("demand lone -n 3 --gang");
        pool.run("demand four -n 2").says(0, "d2 granted");
        assert_eq!(pool.sql("select cause, obstacle ->> 'rule' from waits"), ["constraint|apart"]);
        assert_eq!(pool.one("select count(*) from reservations"), "0");
    }
}

#[test]
fn a_gang_that_must_be_apart_reserves_a_host_for_each_unit() {
    let pool = Pool::new(TWO_HOSTS);
    pool.ok("demand four -n 2");
    pool.ok("demand lone -n 2 --gang");
    pool.ok("demand four");
    pool.ok("release g1");
    let kept = pool.one("select hosts from reservations");
    assert_eq!(kept, r#"{"h-1":{"cpu":1},"h-2":{"cpu":1}}"#);
    pool.ok("release g2");
    assert_eq!(pool.sql("select host from grants where demand = 2 order by 1"), ["h-1", "h-2"]);
}

#[test]
fn a_victim_does_not_start_again_where_the_gang_that_took_its_place_must_be_alone() {
    let pool = Pool::new(TWO_HOSTS);
    pool.ok("apply --set policy.preempt=true --set policy.preempt-grace=60");
    pool.ok("demand lone");
    pool.ok("demand lone -n 2 --gang --priority 1");
    pool.pass("61s");
    pool.ok("round");
    assert_eq!(
        pool.sql("select demand, state from grants"),
        ["1|preempted", "2|in-use", "2|in-use"]
    );
}

#[test]
fn nor_elsewhere_in_a_rack_that_it_was_cleared_from() {
    let pool = Pool::new(TWO_HOSTS);
    pool.ok("apply --set policy.preempt=true --set policy.preempt-grace=60 --set hosts[h-*].attributes.rack=r");
    pool.ok("demand one");
    pool.ok("demand four --away-from one --by rack --priority 1");
    assert_eq!(pool.one("select cause from waits where label = 'one'"), "preempted");
    pool.pass("61s");
    pool.ok("round");
    assert_eq!(
        pool.sql("select demand, state from grants"),
        ["1|preempted", "2|in-use", "1|in-use"]
    );
}
