//! Taking grants back.

use crate::{common::Pool, cores};

const VICTIMS: &str = "select id from grants where state = 'preempted'";
const IN_USE: &str = "select group_name, count(*) from grants where state = 'in-use' group by 1";

fn halves(policy: &str) -> Pool {
    let groups = "groups: [{name: a, share: 0.5}, {name: b, share: 0.5}]";
    Pool::new(&format!("{}{groups}\npolicy: {{preempt: true, {policy}}}", cores(1, 16)))
}

#[test]
fn nothing_is_preempted_by_default() {
    let pool = Pool::new(&cores(1, 1));
    pool.ok("demand small");
    assert!(pool.ok("demand small --priority 9").contains("waits"));
}

#[test]
fn a_group_takes_back_its_guarantee_and_no_more_and_nothing_ping_pongs() {
    let pool = halves("");
    pool.ok("demand small -n 16 --group b");
    pool.ok("demand small -n 16 --group a");
    assert_eq!(pool.sql(IN_USE), ["a|8", "b|8"]);
    assert_eq!(pool.ok("round").trim(), "nothing to decide");
    assert!(pool.ok("log --kind ended").contains("preempted for d2: a is under its guarantee"));
}

#[test]
fn a_victim_may_fall_below_its_guarantee_and_does_not_preempt_back() {
    for demand in ["small --resource cpu=12", "small -n 12 --gang"] {
        let pool = halves("");
        pool.ok(&format!("demand {demand} --group b"));
        assert!(pool.ok("demand large --group a").contains("granted"), "{demand}");
        pool.pass("1h");
        pool.ok("round");
        assert_eq!(pool.sql(IN_USE), ["a|1"]);
    }
}

#[test]
fn preemption_up_to_the_entitlement_also_divides_an_idle_groups_share() {
    let groups = "groups: [{name: a, share: 0.25}, {name: b, share: 0.25}, {name: c, share: 0.5}]";
    for (threshold, expected) in [("guarantee", ["a|4", "b|12"]), ("entitlement", ["a|8", "b|8"])] {
        let policy = format!("policy: {{preempt: true, preempt-up-to: {threshold}}}");
        let pool = Pool::new(&format!("{}{groups}\n{policy}", cores(1, 16)));
        pool.ok("demand small -n 16 --group b");
        pool.ok("demand small -n 16 --group a");
        assert_eq!(pool.sql(IN_USE), expected);
        assert_eq!(pool.ok("round").trim(), "nothing to decide");
    }
}

#[test]
fn a_group_of_higher_priority_preempts_another_down_to_its_guarantee() {
    let groups = "groups: [{name: a, share: 0.25, priority: 1}, {name: b, share: 0.25}]";
    for (is_enabled, expected) in [(false, ["a|4", "b|12"]), (true, ["a|12", "b|4"])] {
        let policy = format!("policy: {{preempt: true, preempt-by-group-priority: {is_enabled}}}");
        let pool = Pool::new(&format!("{}{groups}\n{policy}", cores(1, 16)));
        pool.ok("demand small -n 16 --group b");
        pool.ok("demand small -n 16 --group a");
        assert_eq!(pool.sql(IN_USE), expected);
        assert_eq!(pool.ok("round").trim(), "nothing to decide");
    }
}

#[test]
fn every_preemptor_is_nominated_at_once_and_starts_after_one_grace_period() {
    let pool = Pool::new(&(cores(2, 4) + "policy: {preempt: true, preempt-grace: 1m}"));
    pool.ok("demand small -n 8");
    for _ in 0..8 {
        pool.ok("demand small --priority 1");
    }
    assert_eq!(pool.one("select count(*) from reservations where nominated"), "8");
    pool.pass("1m");
    pool.ok("round");
    assert_eq!(pool.sql("select distinct wait_s from grants where demand > 1"), ["60"]);
}

#[test]
fn the_fewest_grants_go_and_the_victim_queues_again_in_its_old_place() {
    let pool = Pool::new(&(cores(1, 12) + "policy: {preempt: true, order: fifo}"));
    pool.ok("demand large");
    pool.ok("demand small -n 4");
    pool.ok("demand large");
    pool.ok("demand small --resource cpu=6 --priority 1");
    assert_eq!(pool.sql(VICTIMS), ["1"]);
    assert!(pool.ok("cancel d4").contains("for d1"));
}

#[test]
fn nothing_is_evicted_for_a_demand_that_would_still_not_fit_and_holds_are_safe() {
    let pool = Pool::new(&(cores(1, 8) + "policy: {preempt: true}"));
    pool.ok("demand small -n 8");
    pool.ok("hold g8");
    pool.ok("demand large --priority 1");
    pool.ok("demand small -n 8 --gang --priority 1");
    assert_eq!(pool.sql(VICTIMS), [""; 0]);
}

#[test]
fn a_gang_is_preempted_whole_and_last() {
    let pool = Pool::new(&(cores(2, 2) + "policy: {preempt: true}"));
    pool.ok("demand small");
    pool.ok("demand small -n 3 --gang");
    pool.ok("demand small --priority 1");
    assert_eq!(pool.sql(VICTIMS), ["1"]);
    pool.ok("demand small --priority 1");
    assert_eq!(pool.sql(VICTIMS), ["1", "2", "3", "4"]);
}

#[test]
fn preemption_waits_for_its_delay_and_then_for_the_grace_period() {
    let pool = halves("preempt-delay: 30s, preempt-grace: 1m");
    pool.ok("demand small -n 16 --group b");
    pool.ok("demand small -n 3 --group a");
    let ending = "select count(*) from grants where state = 'ending'";
    for (time, expected) in [("29s", "0"), ("1s", "3"), ("59s", "3"), ("1s", "0")] {
        pool.pass(time);
        pool.ok("round");
        assert_eq!(pool.one(ending), expected);
    }
    assert_eq!(pool.sql(IN_USE), ["a|3", "b|13"]);
}

#[test]
fn the_victim_does_not_get_back_the_room_that_it_gave_up() {
    let groups = "groups: [{name: lab, quota: {cpu: 2}}, {name: guest, quota: {cpu: 0}}]\npolicy: {preempt: true, preempt-grace: 1m}";
    let pool = Pool::new(&(cores(1, 8) + groups));
    pool.ok("demand large --group guest");
    pool.ok("demand small --group lab");
    pool.pass("1m");
    pool.ok("round");
    assert_eq!(pool.sql("select demand, state from grants"), ["1|preempted", "2|in-use"]);
}

#[test]
fn nor_does_it_start_again_in_a_gap_that_the_taker_is_counting_on() {
    let pool = Pool::new(&(cores(1, 8) + "policy: {preempt: true, preempt-grace: 1m}"));
    pool.ok("demand small -n 8");
    pool.ok("demand large --priority 1");
    assert!(!pool.ok("release g1").contains("granted"));
    pool.pass("1m");
    assert!(pool.ok("round").contains("g9 large"));
}

#[test]
fn priority_preempts_within_a_group_that_is_at_its_ceiling() {
    let pool = Pool::new(
        &(cores(1, 8)
            + "groups: [{name: a, share: 1, ceiling: {cpu: 2}}]\npolicy: {preempt: true}"),
    );
    pool.ok("demand small -n 2 --group a");
    assert!(pool.ok("demand small --group a --priority 1").contains("granted"));
    assert_eq!(pool.sql(VICTIMS), ["2"]);
}

#[test]
fn backfill_does_not_preempt_on_a_reserved_host() {
    let pool = halves("preempt-grace: 1m");
    pool.ok("demand large --group a --limit 1h");
    pool.ok("demand large --group b --resource cpu=16");
    assert!(pool.ok("demand small --group a").contains("reserved"));
    pool.ok("demand small --group a --resource cpu=12 --priority 1 --limit 5m");
    assert_eq!(pool.sql("select distinct state from grants"), ["in-use"]);
}

#[test]
fn room_that_a_victim_leaves_on_a_reserved_host_is_named_as_reserved() {
    let pool = Pool::new(&(cores(2, 4) + "policy: {preempt: true, order: fifo}"));
    pool.ok("demand small -n 2 --gang");
    pool.ok("demand small -n 2 --resource cpu=2 --priority 5");
    pool.ok("demand small --resource cpu=4");
    assert!(pool.ok("demand small --on node-2").contains("node-1 for d3"));
    pool.ok("hold g5");
    pool.ok("demand large --resource cpu=2 --priority=-1");
    pool.ok("demand small --on node-2 --priority 1");
    assert_eq!(pool.sql(VICTIMS), ["1", "2"]);
    assert_eq!(
        pool.one("select cause from waits where label = 'large' and until is null"),
        "reserved"
    );
}

/// Two racks, of which only the first has a host for `wide`.
const RACKS: &str = "
hosts:
  - {name: a, capacity: {cpu: 1}, labels: [web], attributes: {rack: r1}}
  - {name: b, capacity: {cpu: 2}, labels: [wide], attributes: {rack: r1}}
  - {name: c, capacity: {cpu: 2}, labels: [any], attributes: {rack: r2}}
labels: [{name: web, resources: {cpu: 1}}, {name: wide, resources: {cpu: 2}}, {name: any, resources: {cpu: 2}}]
groups: [{name: team, share: 1, ceiling: {cpu: 2}}]
policy: {preempt: true}";

#[test]
fn a_victim_on_another_host_is_a_neighbour_until_it_has_gone() {
    let after = |settings: &str, label: &str| {
        let pool = Pool::new(RACKS);
        pool.ok(&format!("apply --set {settings}"));
        pool.ok("demand web --group team");
        pool.ok(&format!("demand {label} --group team --priority 1 --away-from web --by rack"));
        pool.sql("select host, state from grants")
    };
    assert_eq!(after("policy.preempt-grace=0", "wide"), ["a|preempted", "b|in-use"]);
    assert_eq!(after("policy.preempt-grace=60", "wide"), ["a|ending"]);
    // It could avoid the victim's rack, but the victim still counts against the ceiling.
    let anywhere = "policy.preempt-grace=60 --set hosts[b].labels=[any,wide]";
    assert_eq!(after(anywhere, "any"), ["a|ending"]);
}

#[test]
fn a_unit_that_waits_for_a_victim_is_no_company_and_is_not_said_to_start_sooner() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 8}}]
labels:
  - {name: old, resources: {cpu: 2}}
  - {name: db, resources: {cpu: 1}, affinity: [{apart: old}]}
  - {name: side, resources: {cpu: 1}, affinity: [{together: db}]}
policy: {preempt: true, preempt-grace: 10m}",
    );
    let live = "select label from grants where state = 'in-use' order by id";
    pool.ok("demand old");
    pool.ok("demand db --priority 5");
    pool.ok("demand side");
    assert_eq!(pool.sql(live), [""; 0]);
    let (status, grants) = (pool.json("status"), pool.json("list grants"));
    assert_eq!(status["reservations"][0]["start_by"].as_str().unwrap(), grants[0]["until"]);
    pool.pass("10m");
    pool.ok("round");
    assert_eq!(pool.sql(live)[..2], ["db", "side"]);
}

#[test]
fn a_cancelled_demand_stays_so_while_its_held_grant_lasts_and_never_waits_again() {
    let pool = Pool::new(&(cores(1, 1) + "policy: {preempt: true}"));
    for line in ["demand small", "hold g1", "cancel d1"] {
        pool.ok(line);
    }
    assert_eq!(pool.json("list demands")[0]["state"], "cancelled");
    for line in ["unhold g1", "demand small --priority 1", "release g2"] {
        pool.ok(line);
    }
    assert_eq!(pool.sql("select state from grants"), ["preempted", "released"]);
}

#[test]
fn a_preemptor_at_a_ceiling_starts_when_its_victim_has_ended() {
    let policy = "groups: [{name: lab, ceiling: {cpu: 2}}]
policy: {preempt: true, preempt-grace: 1m}";
    let pool = Pool::new(&(cores(2, 4) + policy));
    pool.ok("demand small -n 2 --group lab");
    assert!(pool.ok("demand small --group lab --priority 1").contains("(quota)"));
    pool.pass("30s");
    pool.ok("round");
    assert_eq!(pool.sql("select state from grants order by id"), ["in-use", "ending"]);
    let start_by = pool.one("select start_by from reservations where nominated and demand = 2");
    assert_eq!(pool.json("status")["reservations"][0]["start_by"], start_by);
    pool.pass("30s");
    pool.ok("round");
    assert_eq!(pool.one("select wait_s from grants where demand = 2"), "60");
    assert_eq!(pool.one("select granted_at from grants where demand = 2"), start_by);
    assert_eq!(pool.one("select count(*) from preemptions"), "1");
    pool.ok("verify");
}
