//! On seeded random histories, `why` agrees with what SQL works out by another route.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{common::Pool, millis};

const LABELS: [&str; 3] = ["a", "b", "c"];

/// Every unit is one slot, so a label is passed over by each other grant of a round that leaves it
/// waiting.
fn random_history(seed: u64, jobs: usize) -> Pool {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let order = ["fair", "fifo", "lottery", "proportional"][seed as usize % 4];
    let labels =
        LABELS.map(|label| format!("{{name: {label}, resources: {{slots: 1}}}}")).join(", ");
    let config = format!(
        "hosts: [{{name: h, count: 2, capacity: {{slots: 2}}}}]\nlabels: [{labels}]\npolicy: {{order: {order}}}"
    );
    let (mut workload, mut at) = ("at,label,count,priority,duration\n".to_owned(), 0);
    for _ in 0..jobs {
        at += random.random_range(0..40);
        let (label, count) = (LABELS[random.random_range(0..3)], random.random_range(1..3));
        let (priority, duration) = (u8::from(random.random_bool(0.1)), random.random_range(1..90));
        workload += &format!("{at},{label},{count},{priority},{duration}\n");
    }
    Pool::simulated(&config, &workload)
}

#[test]
fn the_figures_are_those_of_the_views() {
    // The last is long enough to be read by several threads.
    for (seed, jobs) in [(0, 60), (1, 60), (2, 60), (3, 60), (4, 1500)] {
        let pool = random_history(seed, jobs);
        let survey = pool.json("why");
        for label in LABELS {
            let answer = pool.json(&format!("why {label}"));
            let longest =
                pool.one(&format!("select max(wait_s) from grants where label = '{label}'"));
            assert_eq!(answer["longest_wait_s"].to_string(), longest, "seed {seed}");
            let row = survey["queues"]
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["label"] == label)
                .unwrap();
            assert_eq!(
                (&row["longest_wait_s"], &row["waited_s"]),
                (&answer["longest_wait_s"], &answer["waited_s"])
            );

            let shares = answer["causes"].as_array().unwrap().iter();
            let mut shares: Vec<_> = shares
                .map(|it| format!("{}|{}", it["cause"].as_str().unwrap(), it["seconds"]))
                .collect();
            shares.sort();
            let by_cause = format!(
                "select cause, cast(round(sum(seconds)) as int) from waits where label = '{label}' group by 1 order by 1"
            );
            assert_eq!(shares, pool.sql(&by_cause), "seed {seed}");

            let passes = pool.one(&format!(
                "with w as materialized (select since, until from waits where label = '{label}'),
                      g as materialized (select granted_at from grants where label != '{label}')
                 select count(*) from g join w on since <= granted_at and granted_at < until"
            ));
            assert_eq!(answer["passed_over"].to_string(), passes, "seed {seed}");
            let buckets = answer["timeline"].as_array().unwrap().iter();
            let charted = buckets
                .flat_map(|bucket| bucket["waited_s"].as_object().unwrap().values())
                .map(millis);
            assert_eq!(charted.sum::<i64>(), millis(&answer["waited_s"]));
        }
    }
}

#[test]
fn each_holders_share_equals_the_overlap_of_its_grants_with_the_waits() {
    for seed in 0..4 {
        let pool = random_history(seed, 200);
        for label in LABELS {
            let scene = &pool.json(&format!("why {label}"))["scene"];
            let slot_seconds = 4.0 * scene["waited_s"].as_f64().unwrap();
            let holders = scene["holders"].as_array().unwrap().iter().map(|holder| {
                let seconds = (holder["share"].as_f64().unwrap() * slot_seconds).round();
                format!("{}|{seconds}", holder["label"].as_str().unwrap())
            });
            let expected = pool.sql(&format!(
                "with w as materialized (select since, until from waits where label = '{label}'),
                      g as materialized (select label, granted_at, ended_at from grants)
                 select label, sum(unixepoch(min(until, ended_at)) - unixepoch(max(since, granted_at)))
                 from g join w on since < ended_at and granted_at < until group by 1 order by 1"
            ));
            assert_eq!(expected.len(), LABELS.len());
            assert_eq!(itertools::sorted(holders).collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
}
