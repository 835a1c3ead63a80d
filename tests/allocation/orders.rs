//! Each order, on the steps of Nodepool's bug 1308407 and on backlogs.

use crate::{common::Pool, longest_dry_run, slots, wins};

/// Fills the pool with holds, then frees one slot at a time and holds each new node. Every step is
/// a new process. Returns the label that got each slot.
fn follow_the_report(labels: &[&str], order: &str) -> (Pool, Vec<String>) {
    let pool = Pool::new(&format!("{}policy: {{order: {order}}}", slots(10, labels)));
    (1..=10).for_each(|grant| _ = pool.ok(&format!("hold g{grant}")));
    for grant in 1..=100 {
        pool.pass("2m");
        pool.ok(&format!("release g{grant}"));
        pool.ok(&format!("hold g{}", grant + 10));
    }
    let winners = pool.sql("select label from grants where id > 10 order by id");
    (pool, winners)
}

#[test]
fn fair_keeps_the_ratio_and_bounds_the_wait_whichever_label_comes_first() {
    for (large, small) in [("a", "b"), ("b", "a")] {
        let labels = [format!("{large}, min-ready: 4"), format!("{small}, min-ready: 1")];
        let (_, winners) = follow_the_report(&[&labels[0], &labels[1]], "fair");
        assert_eq!((wins(&winners, large), wins(&winners, small)), (80, 20));
        assert_eq!(longest_dry_run(&winners, small), 4);
    }
}

#[test]
fn round_robin_loses_the_ratio() {
    let (_, winners) =
        follow_the_report(&["precise, min-ready: 4", "f20, min-ready: 1"], "round-robin");
    assert_eq!((wins(&winners, "precise"), wins(&winners, "f20")), (50, 50));
}

#[test]
fn proportional_starves_and_the_log_says_so() {
    let (pool, winners) =
        follow_the_report(&["precise, min-ready: 4", "f20, min-ready: 1"], "proportional");
    assert_eq!(wins(&winners, "precise"), 100);
    assert_eq!(
        pool.one("select cause from waits where label = 'f20' order by seconds desc limit 1"),
        "turn"
    );
}

/// Gives one slot `turns` times to labels that each have a backlog of the size given.
fn backlog(config: &str, labels: &[(&str, u32)], turns: u32) -> Vec<String> {
    let rows = labels.iter().map(|(label, count)| format!("{label},{count},10\n"));
    let pool =
        Pool::simulated(config, &format!("label,count,duration\n{}", rows.collect::<String>()));
    pool.sql(&format!("select label from grants order by id limit {turns}"))
}

#[test]
fn fair_is_within_two_of_every_exact_share() {
    let weights = [("a", 50), ("b", 20), ("c", 10), ("d", 5), ("e", 1)];
    let labels = weights.map(|(label, weight)| format!("{label}, weight: {weight}"));
    let config = slots(1, &labels.each_ref().map(String::as_str));
    let winners = backlog(&config, &weights.map(|(label, weight)| (label, weight * 13)), 1000);
    for (label, weight) in weights {
        let exact = 1000.0 * f64::from(weight) / 86.0;
        assert!(
            (wins(&winners, label) as f64 - exact).abs() < 2.0,
            "{label}: {}",
            wins(&winners, label)
        );
    }
}

#[test]
fn fair_charges_by_size() {
    let config = "hosts: [{name: node, capacity: {cpu: 4}}]
labels: [{name: one, resources: {cpu: 1}}, {name: four, resources: {cpu: 4}}]";
    let winners = backlog(config, &[("one", 200), ("four", 50)], 100);
    assert_eq!((wins(&winners, "one"), wins(&winners, "four")), (80, 20));
}

#[test]
fn fifo_goes_by_arrival_across_labels() {
    let config = slots(1, &["a", "b, weight: 100"]) + "policy: {order: fifo}";
    assert_eq!(backlog(&config, &[("a", 2), ("b", 1), ("a", 1)], 4), ["a", "a", "b", "a"]);
}

#[test]
fn lottery_follows_demand_and_its_seed() {
    let config = slots(1, &["a", "b"]) + "policy: {order: lottery}";
    let winners = backlog(&config, &[("a", 800), ("b", 200)], 300);
    assert!((40..=80).contains(&wins(&winners, "b")), "{}", wins(&winners, "b"));
    // Pinned, so that a new version of a library cannot change recorded rounds unnoticed.
    assert_eq!(winners[..20].concat(), "aaaaaabaaaaaaabaaaaa");
}

#[test]
fn proportional_rounds_as_nodepool_did() {
    let config =
        |servers| slots(servers, &["a", "b", "c", "d", "e"]) + "policy: {order: proportional}";
    assert_eq!(backlog(&config(1), &[("a", 4), ("b", 3), ("c", 3)], 1), ["b"]);
    assert_eq!(backlog(&config(1), &["a", "b", "c", "d", "e"].map(|label| (label, 1)), 1), ["d"]);
    assert_eq!(backlog(&config(5), &[("a", 40), ("b", 10)], 5).concat(), "aaaab");
}

#[test]
fn users_take_turns_within_a_queue() {
    let pool = Pool::simulated(
        &slots(2, &["job"]),
        "at,label,count,user,duration\n0,job,200,first,60\n1,job,1,second,60\n",
    );
    assert_eq!(pool.one("select wait_s from grants where user = 'second'"), "59");
}

#[test]
fn a_higher_priority_goes_first_until_age_catches_up() {
    let urgent = (0..30).map(|minute| format!("{},job,3,60\n", minute * 60)).collect::<String>();
    let workload = format!("at,label,priority,duration\n0,job,0,60\n{urgent}");
    let wait = "select wait_s from demands where id = 1";
    let pool = Pool::simulated(&slots(1, &["job"]), &workload);
    assert_eq!(pool.one(wait), "1800");
    assert_eq!(
        Pool::simulated(&(slots(1, &["job"]) + "policy: {ageing: 2m}"), &workload).one(wait),
        "360"
    );
}
