//! Devices and NUMA cells.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{assert_says, common::Pool, items};

impl Pool {
    /// Asks, and gives the assignment of each grant.
    fn assigned(&self, demand: &str) -> Vec<Value> {
        let receipt = self.json(&format!("demand {demand}"));
        items(&receipt["demands"][0]["grants"]).map(|grant| grant["assignment"].clone()).collect()
    }
}

const BOXES: &str = "
hosts: [{name: box, count: 2, capacity: {cpu: 64, gpu: 2}}]
labels: [{name: gpu, resources: {cpu: 16, gpu: 1}}, {name: cpu, resources: {cpu: 1}}]
";

#[test]
fn gpus_are_numbered_packed_and_reused() {
    let pool = Pool::new(BOXES);
    let gpu = |name: &str| json!({"devices": {"gpu": [name]}});
    assert_eq!(pool.assigned("gpu -n 2"), [gpu("0"), gpu("1")]);
    assert_says(&pool.reason("g2"), &["box-1 beats box-2", "box-2 has all its devices free"]);
    assert_eq!(pool.place("cpu"), ["box-1"]);
    assert_says(&pool.reason("g3"), &["box-2 is spared for units that take its devices"]);
    pool.ok("release g1");
    assert_eq!(pool.assigned("gpu"), [gpu("0")]);
    assert_eq!(pool.assigned("gpu --resource gpu=2"), [json!({"devices": {"gpu": ["0", "1"]}})]);
}

#[test]
fn a_fraction_never_spans_two_devices() {
    let pool = Pool::new(BOXES);
    let part =
        |name: &str, share: u32| json!({"devices": {"gpu": [name]}, "thousandths": {name: share}});
    assert_eq!(pool.assigned("cpu --on box-1 --resource gpu=0.6"), [part("0", 600)]);
    assert_eq!(pool.assigned("cpu --on box-1 --resource gpu=0.7"), [part("1", 700)]);
    assert_eq!(pool.assigned("cpu --on box-1 --resource gpu=0.1"), [part("1", 100)]);
    assert_eq!(pool.assigned("cpu --on box-1 --resource gpu=0.5"), [json!(null); 0]);
    assert_says(
        &pool.ok("explain d4"),
        &["0.5 gpu", "0 of 2 such gpu free, and at most 0.4 of another"],
    );
}

#[test]
fn named_devices_are_matched_not_taken_greedily() {
    let pool = Pool::new(
        "
hosts:
  - name: lab
    devices:
      - {name: left, resource: rig, attributes: {arch: arm}}
      - {name: right, resource: rig, attributes: {arch: riscv}}
      - {name: fast, attributes: {kind: nic, speed: 100}}
      - {name: slow, attributes: {kind: nic, speed: 10}}
labels:
  - {name: riscv, resources: {rig: 1}, devices: [{resource: rig, requires: {arch: riscv}}]}
  - {name: router, devices: [{class: nic}, {class: nic, requires: {speed: 100}}]}
placement: {device-classes: {nic: {requires: {kind: nic}}}}",
    );
    assert_eq!(pool.assigned("riscv -n 2"), [json!({"devices": {"rig": ["right"]}})]);
    assert_eq!(pool.assigned("router"), [json!({"devices": {"nic": ["fast", "slow"]}})]);
    pool.run("demand router --device nic").says(1, "refused by devices");
    pool.run("demand router --device nix --dry-run").says(1, "no class nix");
}

#[test]
fn pinned_units_get_their_own_cpus_pages_and_near_devices() {
    let pool = Pool::new(
        "
hosts:
  - name: server
    capacity: {cpu: 8, memory: 16Gi}
    devices: [{name: 0, resource: gpu, cell: 1}]
    cells:
      - {id: 0, capacity: {memory: 8Gi}, dedicated: 0-3, cores: [[0, 2], [1, 3]], pages: {4Ki: 1048576, 1Gi: 4}}
      - {id: 1, capacity: {memory: 8Gi}, dedicated: 4-7, cores: ['4,6', '5,7'], pages: {4Ki: 1572864, 1Gi: 2}}
labels: [{name: pinned, resources: {cpu: 2, memory: 2Gi}, numa: {pin: true, pages: large}}]",
    );
    let cells = |demand| {
        pool.assigned(demand)
            .iter()
            .map(|parts| format!("{} {}", parts["cells"][0]["cell"], parts["cells"][0]["pinned"]))
            .collect_vec()
    };
    assert_eq!(cells("pinned --resource gpu=1"), [r#"1 "4,6""#]);
    assert_eq!(cells("pinned -n 3"), [r#"0 "0,2""#, r#"0 "1,3""#]);
    assert_says(
        &pool.ok("explain d2"),
        &["1 cell of 2 pinned cpu and 2Gi, large pages", "0 in 1Gi pages"],
    );
    pool.ok("release g1");
    assert_eq!(pool.one("select count(*) from grants"), "4");
}

/// A host passes just when some way of giving each of the unit's cells its own host cell works.
#[test]
fn the_numa_search_agrees_with_trying_every_order() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    // For each cell: its CPUs, its memory, and how many devices are attached to it.
    let cell = |random: &mut ChaCha8Rng| {
        [random.random_range(1..5), random.random_range(1..5), random.random_range(0..2_u32)]
    };
    let hosts: Vec<Vec<_>> = (0..60)
        .map(|_| (0..random.random_range(1..6)).map(|_| cell(&mut random)).collect())
        .collect();
    let listed = hosts.iter().enumerate().map(|(index, cells)| {
        let devices = cells.iter().zip(0..).map(|([.., count], id)| json!({"name": format!("d{id}"), "count": count, "cell": id}));
        let cells = cells.iter().zip(0..).map(|([cpus, memory, _], id)| {
            json!({"id": id, "capacity": {"memory": memory}, "shared": format!("{}-{}", id * 8 + 1, id * 8 + cpus)})
        });
        json!({"name": format!("h{index:02}"), "capacity": {"cpu": 99, "memory": 99}, "cells": cells.collect::<Value>(), "devices": devices.collect::<Value>()})
    });
    let pool = Pool::new(
        &json!({"hosts": listed.collect::<Value>(), "labels": [{"name": "unit"}]}).to_string(),
    );
    for _ in 0..12 {
        let wants: Vec<_> = (0..random.random_range(1..4)).map(|_| cell(&mut random)).collect();
        let [cpu, memory, devices] =
            [0, 1, 2].map(|part| wants.iter().map(|want| want[part]).sum::<u32>());
        let works = |order: Vec<&[u32; 3]>| {
            order.iter().zip(&wants).all(|(has, want)| has[0] >= want[0] && has[1] >= want[1])
                && order.iter().map(|has| has[2]).sum::<u32>() >= devices
        };
        let expected =
            hosts.iter().positions(|cells| cells.iter().permutations(wants.len()).any(works));
        let split: Value =
            wants.iter().map(|want| json!({"cpu": want[0], "memory": want[1]})).collect();
        let needs = json!({"numa": {"split": split}, "devices": [{"count": devices}]});
        let passing = pool.passing(&format!(
            "unit --resource cpu={cpu} --resource memory={memory} --needs {needs}"
        ));
        assert_eq!(passing, expected.map(|index| format!("h{index:02}")).collect_vec(), "{needs}");
    }
}
