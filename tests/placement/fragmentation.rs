//! The `fragmentation` weigher and the demand shapes that it reads.

use std::fmt::Write;

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{assert_says, common::Pool};

/// Replaces the built-in weigher, so that `devices` decides.
const DISABLED: &str = "weighers: [{name: fragmentation, by: {}, multiplier: 0}]";

const MODELS: &str = "
hosts:
  - {name: a, capacity: {cpu: 8, gpu: 2}, attributes: {model: t4}}
  - {name: b, capacity: {cpu: 8, gpu: 2}, attributes: {model: v100}}
labels: [{name: job, resources: {cpu: 1, gpu: 1}}]
";

const MIXED_HOSTS: &str = "
hosts:
  - {name: dense, count: 40, capacity: {cpu: 64, gpu: 8}, attributes: {model: g2}}
  - {name: sparse, count: 40, capacity: {cpu: 64, gpu: 2}, attributes: {model: t4}}
labels: [{name: job, resources: {cpu: 1}}]
";

/// Generates `job_count` jobs of mixed shapes, one every `interval` seconds. `duration` may be empty.
fn generate_workload(seed: u64, job_count: u32, interval: u32, duration: &str) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut workload = "at,label,cpu,gpu,duration\n".to_owned();
    for index in 0..job_count {
        let gpu = [0.25, 0.4, 0.6, 0.75, 1.0, 1.0, 1.0].choose(&mut random).unwrap();
        let cpu = if random.random_bool(0.3) { 16 } else { 3 };
        writeln!(workload, "{},job,{cpu},{gpu},{duration}", index * interval).unwrap();
    }
    workload
}

#[test]
fn a_unit_avoids_stranding_a_gpu_without_cpu() {
    let config = "
hosts: [{name: few-cores, capacity: {cpu: 8, gpu: 2}}, {name: many-cores, capacity: {cpu: 32, gpu: 2}}]
labels: [{name: heavy, resources: {cpu: 8, gpu: 1}}, {name: light, resources: {cpu: 2, gpu: 1}}]
";
    for (weighers, expected) in [
        ("", &["many-cores", "many-cores", "few-cores", "few-cores"][..]),
        (DISABLED, &["few-cores", "many-cores", "many-cores"]),
    ] {
        let pool = Pool::new(&format!("{config}policy: {{order: fifo}}\n{weighers}"));
        pool.ok("demand heavy -n 2 --no-round");
        pool.ok("demand light -n 2");
        assert_eq!(pool.sql("SELECT host FROM grants ORDER BY id"), expected);
    }
}

#[test]
fn a_model_that_recent_demands_required_is_kept_free_and_explain_names_the_weigher() {
    let pool = Pool::new(MODELS);
    assert_eq!(pool.place("job --requires model=t4"), ["a"]);
    pool.ok("release g1");
    let preview = pool.json("demand job --dry-run");
    assert_eq!(preview["explanation"]["decided_by"], "fragmentation");
    assert_eq!(pool.place("job"), ["b"]);

    // The weights are 2/3 for the t4 shape, which cannot use `b`, and 1/3 for the other.
    let explanation = pool.json("explain g2");
    assert_eq!(explanation["agrees"], true);
    assert_eq!(explanation["decided_by"], "fragmentation");
    assert_eq!(explanation["recorded"]["parts"], json!({"fragmentation": [13.34, 0.0]}));
    assert_says(
        &pool.reason("g2"),
        &[
            "because of fragmentation",
            "change by -0.667 on b and by 0 on a",
            "placement.pack-devices",
        ],
    );
    assert_eq!(pool.place("job --prefers model=t4"), ["a"]);
}

#[test]
fn the_setting_disables_it_and_shapes_survive_a_config_change() {
    let pool = Pool::new(&format!("{MODELS}placement: {{pack-devices: false}}"));
    pool.ok("demand job --requires model=t4");
    pool.ok("release g1");
    assert_eq!(pool.place("job"), ["a"]);
    pool.ok("release g2");
    pool.apply("placement: {pack-devices: true}");
    assert_eq!(pool.place("job"), ["b"]);
}

#[test]
fn a_rejected_demand_does_not_change_the_shapes() {
    let pool = Pool::new(MODELS);
    pool.ok("demand job --requires model=t4");
    pool.run("demand job --requires model=t4 --resource cpu=1000").expect(1);
    pool.ok("release g1");
    assert_eq!(pool.place("job"), ["b"]);
}

#[test]
fn a_full_pool_allocates_more_gpus_than_with_best_fit() {
    for seed in 0..3 {
        let workload = generate_workload(seed, 560, 0, "");
        let [enabled, disabled] = ["", DISABLED].map(|weighers| {
            let pool = Pool::simulated(&format!("{MIXED_HOSTS}{weighers}"), &workload);
            let allocated = pool.one("SELECT sum(resources ->> 'gpu') / 400.0 FROM grants");
            allocated.parse::<f64>().unwrap()
        });
        assert!(enabled > disabled + 0.02, "seed {seed}: {enabled} against {disabled}");
    }
}

#[test]
fn snapshots_replay_and_explain_agree_after_the_counts_decay() {
    let pool = Pool::simulated(MIXED_HOSTS, &generate_workload(0, 2500, 1, "400"));
    assert_ne!(pool.one("SELECT count(*) FROM snapshots"), "0");
    pool.ok("verify");
    assert_eq!(pool.json("replay")["differing"], 0);
    for grant in [1, 300, 1025, 1700, 2500] {
        assert_eq!(pool.json(&format!("explain g{grant}"))["agrees"], true, "g{grant}");
    }
}

#[test]
fn the_history_is_bounded_and_adopts_a_new_shape() {
    let mut workload = "at,label,gpu,duration\n".to_owned();
    for index in 0..2500 {
        let thousandths = if index < 900 { index + 1 } else { 2000 };
        writeln!(workload, "{index},job,{},1", f64::from(thousandths) / 1000.0).unwrap();
    }
    let pool = Pool::simulated(MODELS, &workload);
    let bodies = pool.sql("SELECT CAST(body AS TEXT) FROM snapshots ORDER BY seq");
    let histories = bodies
        .iter()
        .map(|body| serde_json::from_str::<Value>(body).unwrap()[1]["placement"].take());
    let histories: Vec<_> = histories.collect();
    assert_eq!(histories[0]["counters"].as_array().unwrap().len(), 128);
    assert_eq!(histories[0]["hints"]["shapes"].as_array().unwrap().len(), 32);
    assert_eq!(histories.last().unwrap()["hints"]["shapes"][0]["resources"]["gpu"], 2);
}
