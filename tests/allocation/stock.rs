//! Warm stock is held to the same rules as a new grant.

use crate::common::Pool;

const WARM: &str = "
hosts: [{name: h, count: 2, capacity: {cpu: 4}}]
labels: [{name: web, resources: {cpu: 1}, min-ready: 1}, {name: db, resources: {cpu: 1}}]";

const IN_USE: &str = "select host from grants where state = 'in-use' order by id";

#[test]
fn a_gang_keeps_its_affinity_with_the_unit_that_it_claims() {
    let pool = Pool::new(WARM);
    pool.run("demand web -n 3 --gang --anti-affinity set").says(0, "constraint");
    pool.ok("demand web -n 2 --gang --affinity other");
    assert_eq!(pool.sql(IN_USE), ["h-1", "h-1"]);
    assert_eq!(pool.one("select demand from grants where id = 1"), "2");
}

#[test]
fn stock_is_not_claimed_beside_a_neighbour_that_its_label_forbids() {
    let pool = Pool::new(&WARM.replace("min-ready: 1", "min-ready: 1, affinity: [{apart: db}]"));
    pool.ok("demand db --on h-1");
    pool.ok("demand web");
    assert_eq!(pool.sql(IN_USE), ["h-1", "h-2"]);
    pool.ok("demand web");
    let first = pool.json("list grants --all");
    assert_eq!(first[0]["reason"], "its neighbours changed");
    assert_eq!(pool.one("select count(*) from events where kind = 'claimed'"), "1");
}

#[test]
fn stock_on_another_host_gives_way_to_a_demand_that_it_hinders() {
    const RACKS: &str = "
hosts:
  - {name: big, capacity: {cpu: 16}, attributes: {rack: a}, labels: [web]}
  - {name: far, capacity: {cpu: 1}, attributes: {rack: b}}
  - {name: near, capacity: {cpu: 1}, attributes: {rack: a}}
labels:
  - {name: db, resources: {cpu: 1}, min-ready: 2}
  - {name: web, resources: {cpu: 4}, affinity: [{apart: db, by: rack}]}";
    let grants = "select host, state from grants order by id";
    let pool = Pool::new(RACKS);
    pool.ok("demand web");
    assert_eq!(pool.sql(grants), ["far|ready", "near|released", "big|in-use", "near|ready"]);

    // Until a driver has deleted it the demand waits, and no more is built in its way.
    let pool = Pool::new(
        &RACKS.replace("near, capacity: {cpu: 1}", "near, driver: true, capacity: {cpu: 1}"),
    );
    pool.ok("demand web");
    pool.ok("apply --set hosts[near].capacity.cpu=2");
    assert_eq!(pool.sql(grants), ["far|ready", "near|ending"]);
}

#[test]
fn stock_does_not_tie_its_label_to_a_host_that_is_too_small() {
    for demand in ["-n 6 --gang", "-n 6 --together host", "--resource cpu=8"] {
        let pool = Pool::new(
            "hosts: [{name: a, capacity: {cpu: 4}}]
labels: [{name: web, resources: {cpu: 1}, min-ready: 1, affinity: [{together: web}]}]",
        );
        pool.apply("hosts: [{name: b, capacity: {cpu: 16}}]");
        pool.run(&format!("demand web {demand}")).says(0, "d1 granted");
        assert_eq!(pool.sql("select distinct host from grants where state != 'released'"), ["b"]);
    }
}

#[test]
fn stock_ends_when_its_parts_no_longer_do_and_only_then() {
    const CONFIG: &str = "
hosts:
  - name: box
    capacity: {cpu: 16, memory: 16, gpu: 4}
    devices: [{name: arm, attributes: {arch: arm}}, {name: riscv, attributes: {arch: riscv}}]
    cells:
      - {id: 0, capacity: {memory: 8}, dedicated: 0-3, cores: [[0, 1], [2, 3]]}
      - {id: 1, capacity: {memory: 8}, shared: 4-7}
labels:
  - {name: gpu, resources: {gpu: 1.5}, min-ready: 2}
  - {name: rig, resources: {cpu: 1}, devices: [{requires: {arch: arm}}], min-ready: 1}
  - {name: pinned, resources: {cpu: 3, memory: 2}, numa: {pin: true, threads: require}, min-ready: 1}
  - {name: plain, resources: {cpu: 1, memory: 1}, min-ready: 1}";
    for (old, new, ended) in [
        ("cpu: 16", "cpu: 32", None),
        ("gpu: 4", "gpu: 8", None),
        ("gpu: 4", "gpu: 2", Some("gpu")),
        ("requires: {arch: arm}", "requires: {arch: riscv}", Some("rig")),
        ("name: arm", "name: other", Some("rig")),
        ("0-3, cores: [[0, 1], [2, 3]]", "8-11, cores: [[8, 9], [10, 11]]", Some("pinned")),
        ("numa: {pin: true, threads: require}, ", "", Some("pinned")),
        ("name: plain,", "name: plain, numa: {cells: 1},", Some("plain")),
    ] {
        let pool = Pool::new(CONFIG);
        assert_eq!(pool.one("select count(*) from grants"), "5");
        pool.apply(&CONFIG.replace(old, new));
        let released = pool.sql("select label from grants where state = 'released'");
        assert_eq!(released, Vec::from_iter(ended), "{new}");
    }
}

#[test]
fn a_host_keeps_its_driver_while_there_is_anything_to_delete() {
    let pool = Pool::new(&WARM.replace("count: 2", "driver: true"));
    pool.run("apply --set hosts[h]=").says(2, "host h cannot be removed while g1 is on it");
    pool.ok("drain h");
    pool.run("apply --set hosts[h].driver=false").says(2, "cannot lose its driver while g1");
    assert_eq!(pool.sql("select state from grants"), ["ending"]);
}

#[test]
fn stock_is_not_claimed_beside_a_victim_of_a_cap_until_that_has_gone() {
    let pool = Pool::new(&format!(
        "{}\ngroups: [{{name: lab, share: 1, ceiling: {{cpu: 1}}}}]
policy: {{preempt: true, preempt-grace: 60}}",
        WARM.replace("count: 2, ", "")
    ));
    pool.ok("demand db --group lab");
    pool.ok("demand web --group lab --priority 1 --away-from db");
    assert_eq!(pool.sql("select state from grants order by id"), ["ready", "ending"]);
    pool.pass("60s");
    pool.ok("round");
    assert_eq!(pool.one("select demand from grants where id = 1"), "2");
}

#[test]
fn a_grant_counts_against_ceilings_until_its_driver_has_deleted_it() {
    for limit in ["ceiling: {servers: 2}", "user-limits: {'*': {ceiling: {servers: 2}}}"] {
        let pool = Pool::new(&format!(
            "hosts: [{{name: cloud, capacity: {{servers: 10}}, driver: true}}]
labels: [{{name: vm, resources: {{servers: 1}}}}]
groups: [{{name: tenant, {limit}}}]"
        ));
        pool.ok("demand vm -n 2 --group tenant");
        pool.ok("cancel d1");
        assert_eq!(pool.sql("select distinct state from grants"), ["ending"]);
        assert!(pool.ok("demand vm --group tenant").contains("(quota)"));
        assert_eq!(pool.json("why d2")["cause"], "quota");
        assert_eq!(pool.json("list groups --group tenant")[0]["in_use"]["servers"], 2.0);
        pool.ok("verify");
    }
}
