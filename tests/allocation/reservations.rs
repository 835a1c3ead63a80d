//! Large demands are not starved by small ones, and room is not kept idle in vain.

use crate::{common::Pool, cores};

/// One-core jobs of ten minutes, far more than the pool can serve, so that cores free up singly.
fn stream(hours: u32, every_s: u32) -> String {
    (0..hours * 3600 / every_s).map(|job| format!("{},small,600\n", job * every_s)).collect()
}

const HEADER: &str = "at,label,duration\n";
const LARGE_WAIT: &str = "select wait_s from grants where label = 'large'";

fn number(text: String) -> f64 {
    text.parse().unwrap()
}

#[test]
fn a_large_demand_starts_once_the_grants_on_its_host_have_ended() {
    let pool = Pool::simulated(&cores(2, 8), &format!("{HEADER}1000,large,60\n{}", stream(2, 20)));
    assert!(number(pool.one(LARGE_WAIT)) <= 620.0);
    assert_eq!(pool.one("select count(*) from events where kind = 'reserved'"), "1");
    assert_eq!(
        pool.one("select count(*) > 0 from waits where label = 'small' and cause = 'reserved'"),
        "1"
    );
}

#[test]
fn it_still_starts_when_either_host_has_a_grant_that_never_ends() {
    for endless_at in [0, 10] {
        let workload = format!(
            "{HEADER}5,small,600\n{endless_at},small,\n1000,large,60\n{}",
            stream(3, 20).replacen("0,small,600\n", "", 1)
        );
        let pool = Pool::simulated(&cores(2, 8), &workload);
        assert!(number(pool.one(LARGE_WAIT)) < 3000.0);
    }
}

#[test]
fn a_reservation_behind_a_permanent_grant_stands_and_small_demands_backfill_it() {
    let workload = format!("{HEADER}0,small,\n1000,large,60\n{}", stream(6, 200));
    let pool = Pool::simulated(&cores(1, 8), &workload);
    assert_eq!(pool.sql("select label from demands where state = 'waiting'"), ["large"]);
    assert_eq!(pool.sql("select kind from events where kind like '%reserved'"), ["reserved"]);
    assert!(number(pool.one("select max(wait_s) from grants")) <= 600.0);
}

#[test]
fn backfill_stops_when_the_grant_that_predates_the_reservation_ends() {
    let workload = format!("{HEADER}0,small,20000\n1000,large,60\n{}", stream(14, 100));
    let pool = Pool::simulated(&cores(1, 8), &workload);
    assert!(number(pool.one(LARGE_WAIT)) <= 19_000.0 + 600.0);
}

#[test]
fn only_fifo_guarantees_a_start_time_and_other_orders_backfill_by_estimate() {
    for (order, guaranteed_start, outcome) in
        [("fifo", Some("2026-01-01T01:00:00.000Z"), "(reserved)"), ("fair", None, "granted")]
    {
        let pool = Pool::new(&format!("{}policy: {{order: {order}}}", cores(1, 8)));
        pool.ok("demand small --limit 1h");
        pool.ok("demand large");
        pool.pass("20m");
        assert!(pool.ok("demand small").contains(outcome), "{order}");
        let reservation = &pool.json("status")["reservations"][0];
        assert_eq!(reservation["start_by"].as_str(), guaranteed_start);
        assert_eq!(reservation["estimated_start"], "2026-01-01T01:00:00.000Z");
    }
}

#[test]
fn two_demands_for_the_same_hosts_share_one_reservation() {
    let pool = Pool::new(&(cores(2, 8) + "groups: [{name: a, share: 0.5}, {name: b, share: 0.5}]"));
    pool.ok("demand small -n 2 --resource cpu=5 --group a");
    pool.ok("demand large --group a");
    pool.ok("demand large --group b");
    assert!(pool.ok("demand small --group a").contains("granted"));
    assert_eq!(pool.json("status")["reservations"].as_array().unwrap().len(), 1);
}

#[test]
fn others_backfill_only_where_they_cannot_delay_it() {
    let pool = Pool::new(&(cores(1, 10) + "policy: {order: fifo}"));
    pool.ok("demand small -n 4 --limit 1h");
    pool.ok("demand large");
    assert!(pool.ok("demand small -n 2 --limit 1h").contains("granted"), "they end in time");
    assert!(
        pool.ok("demand small -n 3").contains("waits for 1 unit (reserved)"),
        "two cores are spare"
    );
    let reservation = &pool.json("status")["reservations"][0];
    assert_eq!(reservation["start_by"], "2026-01-01T01:00:00.000Z");
    assert_eq!(reservation["waits_for"], serde_json::json!([1, 2, 3, 4]));
    pool.pass("1h");
    assert!(pool.ok("round").contains("large on node-1 for d2"));
}

#[test]
fn without_backfill_nothing_overtakes() {
    let pool = Pool::new(&(cores(1, 10) + "policy: {order: fifo, backfill: false}"));
    pool.ok("demand small -n 4 --limit 1h");
    pool.ok("demand large");
    assert!(pool.ok("demand small --limit 1m").contains("(reserved)"));
}

#[test]
fn no_reservation_is_made_or_kept_where_a_hold_makes_it_hopeless() {
    let pool = Pool::new(&(cores(1, 8) + "policy: {order: fifo}"));
    pool.ok("demand small");
    pool.ok("demand large");
    assert!(pool.ok("demand small").contains("(reserved)"));
    let output = pool.ok("hold g1");
    assert!(output.contains("d2: hopeless") && output.contains("for d3"), "{output}");
    assert!(pool.ok("demand small").contains("granted"));
}

#[test]
fn a_reservation_moves_only_to_an_earlier_start() {
    let pool = Pool::new(&(cores(2, 8) + "policy: {order: fifo}\nplacement: {defragment: false}"));
    for limit in ["2h", "3h", "1h", "1h"] {
        pool.ok(&format!("demand small --limit {limit}"));
    }
    pool.ok("demand large");
    pool.ok("demand small --limit 1m");
    pool.ok("release g2");
    pool.ok("demand small -n 4 --limit 1m");
    let starts = "select substr(body ->> 'start_by', 12, 5) from events where kind = 'reserved'";
    assert_eq!(pool.sql(starts), ["02:00", "01:00"]);
}

#[test]
fn a_higher_priority_may_use_reserved_room() {
    let pool = Pool::new(&(cores(1, 8) + "policy: {order: fifo}"));
    pool.ok("demand small");
    pool.ok("demand large");
    pool.ok("demand small");
    assert!(pool.ok("demand small --priority 1").contains("granted"));
}

#[test]
fn small_units_do_not_starve_a_large_one_under_their_groups_ceiling() {
    let config = cores(4, 8) + "groups: [{name: lab, share: 1, ceiling: {cpu: 8}}]";
    let rows = format!("1000,large,60\n{}", stream(3, 50)).replace('\n', ",lab\n");
    let pool = Pool::simulated(&config, &format!("at,label,duration,group\n{rows}"));
    assert!(number(pool.one(LARGE_WAIT)) < 2500.0);
}
