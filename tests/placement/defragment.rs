//! The `defragment` weigher: packing after a demand has reserved hosts.

use crate::{assert_says, common::Pool};

const CONFIG: &str = "
hosts:
  - {name: n, count: 3, capacity: {cpu: 4}, labels: [small, whole, anywhere]}
  - {name: other, count: 3, capacity: {cpu: 4}, labels: [disjoint, anywhere]}
labels:
  - {name: small, resources: {cpu: 1}}
  - {name: whole, resources: {cpu: 4}}
  - {name: disjoint, resources: {cpu: 1}}
  - {name: anywhere, resources: {cpu: 1}}
policy: {half-life: 1h}
";

const SPREAD: [&str; 3] = ["n-1", "n-2", "n-3"];
const PACKED: [&str; 3] = ["n-1", "n-1", "n-1"];

/// Makes a demand for `whole` reserve a host against a later demand, and then ends both demands.
fn reserve_and_cancel(pool: &Pool) {
    pool.ok("demand whole --priority 1 --no-round");
    pool.ok("demand small");
    let demand = pool.one("SELECT max(id) FROM demands WHERE label = 'whole'");
    let query = format!(
        "SELECT count(*) FROM events WHERE kind = 'reserved' AND body ->> 'demand' = {demand}"
    );
    assert_eq!(pool.one(&query), "1");
    pool.ok(&format!("cancel d{demand}"));
    pool.ok(&format!("release g{}", pool.one("SELECT max(id) FROM grants")));
}

/// Returns a pool with one grant on each of `n-*`, in which a cancelled demand had reserved a host.
fn create_contended_pool(extra_config: &str) -> Pool {
    let pool = Pool::new(&format!("{CONFIG}{extra_config}"));
    assert_eq!(pool.place("small -n 3"), SPREAD);
    reserve_and_cancel(&pool);
    pool
}

#[test]
fn contended_hosts_are_packed_and_explain_names_the_weigher() {
    let pool = create_contended_pool("");
    assert_eq!(pool.place("small -n 3"), PACKED);
    let explanation = pool.json("explain g6");
    assert_eq!(explanation["agrees"], true);
    assert_eq!(explanation["decided_by"], "defragment");
    assert_eq!(explanation["recorded"]["parts"]["defragment"], serde_json::json!([-1.0, -1.5]));
    assert_says(
        &pool.reason("g6"),
        &["whole recently had to reserve hosts", "n-1 is 50% free, n-2 75%"],
    );
    assert_eq!(pool.json("replay")["differing"], 0);
}

#[test]
fn packing_starts_in_the_round_of_the_reservation() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand small -n 3");
    pool.ok("demand whole --priority 1 --no-round");
    let hosts = pool.place("small -n 2");
    assert_eq!(hosts[0], hosts[1]);
    let query = "SELECT kind FROM events WHERE kind IN ('round', 'reserved', 'granted') ORDER BY seq DESC LIMIT 4";
    assert_eq!(pool.sql(query), ["granted", "granted", "reserved", "round"]);
}

#[test]
fn spreading_resumes_after_the_half_life() {
    for (elapsed, expected) in [("59m", PACKED), ("60m", SPREAD)] {
        let pool = create_contended_pool("");
        pool.pass(elapsed);
        assert_eq!(pool.place("small -n 3"), expected, "after {elapsed}");
        assert_eq!(pool.json("explain g6")["agrees"], true);
    }
}

#[test]
fn a_later_reservation_restarts_the_half_life() {
    let pool = create_contended_pool("");
    pool.pass("40m");
    reserve_and_cancel(&pool);
    pool.pass("40m");
    assert_eq!(pool.place("small -n 3"), PACKED);
}

#[test]
fn other_hosts_still_spread_and_rank_above_contended_hosts() {
    let pool = create_contended_pool("placement: {spare-scarce-hosts: false}");
    assert_eq!(pool.place("disjoint -n 3"), ["other-1", "other-2", "other-3"]);
    pool.ok("demand disjoint -n 6");
    assert_eq!(pool.place("anywhere"), ["other-1"]);
    assert_says(
        &pool.reason("g14 --host n-1"),
        &["because of defragment", "can use n-1 but not other-1"],
    );
}

#[test]
fn contention_survives_a_config_change() {
    let pool = create_contended_pool("");
    pool.apply("hosts: [{name: added, capacity: {cpu: 4}, labels: [small, whole]}]");
    assert_eq!(pool.place("small -n 3"), PACKED);
}

#[test]
fn the_setting_disables_it() {
    assert_eq!(create_contended_pool("placement: {defragment: false}").place("small -n 3"), SPREAD);
}

#[test]
fn reserving_quota_does_not_cause_packing() {
    let pool = Pool::new(&format!("{CONFIG}groups: [{{name: lab, ceiling: {{cpu: 4}}}}]"));
    pool.ok("demand disjoint --group lab");
    assert!(pool.place("whole --group lab --priority 1").is_empty());
    pool.pass("1d");
    pool.ok("demand disjoint --group lab");
    assert_eq!(pool.sql("SELECT body -> 'hosts' FROM events WHERE kind = 'reserved'"), ["{}"]);
    assert_eq!(pool.place("small -n 3"), SPREAD);
}

#[test]
fn an_imported_yunikorn_node_order_disables_it() {
    let pool = create_contended_pool("");
    pool.file(
        "queues.yaml",
        "partitions:\n- name: default\n  nodesortpolicy: {type: fair}\n  queues: [{name: root, submitacl: '*', queues: [{name: work}]}]\n",
    );
    pool.ok("apply queues.yaml");
    assert_eq!(pool.place("small -n 3 --group work"), SPREAD);
}
