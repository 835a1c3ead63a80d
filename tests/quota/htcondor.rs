//! The answers of HTCondor's own negotiator; see `fixtures/htcondor/README.md`.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::*;

type Counts = BTreeMap<String, u64>;

/// HTCondor's name for the root.
const ROOT: &str = "<none>";

fn lines<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let text = std::fs::read_to_string(common::fixture(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn grants_after(pool: &Pool, demand: &str) -> Counts {
    let query =
        format!("select group_name, count(*) from grants where demand > {demand} group by 1");
    let rows = pool.sql(&query);
    let counts = rows.iter().map(|row| row.split_once('|').unwrap());
    counts.map(|(group, count)| (group.into(), count.parse().unwrap())).collect()
}

#[derive(Deserialize)]
struct Case {
    name: String,
    config: String,
    slots: u64,
    requested: Counts,
    quota: BTreeMap<String, f64>,
    allocated: Counts,
    allocated_range: BTreeMap<String, [u64; 2]>,
    lost_a_slot: bool,
}

#[test]
fn random_trees_get_what_the_negotiator_gave() {
    for case in lines::<Case>("htcondor/cases.jsonl") {
        let (name, pool) = (&case.name, pool_of(case.slots, ""));
        pool.apply(&case.config);
        ask(
            &pool,
            &case
                .requested
                .iter()
                .map(|(group, count)| (group.as_str(), *count))
                .collect::<Vec<_>>(),
        );

        let (granted, groups) = (grants_after(&pool, "0"), pool.json("list groups"));
        for (group, allocated) in &case.allocated {
            let [least, most] = case.allocated_range.get(group).copied().unwrap_or([*allocated; 2]);
            let got = granted.get(group).copied().unwrap_or(0);
            assert!(
                (least..=most).contains(&got),
                "{name}: {group} got {got}, not {least} to {most}"
            );

            let row = standing(&groups, if group == ROOT { "" } else { group });
            let (quota, logged) = (row["own_quota"]["cpu"].as_f64().unwrap(), case.quota[group]);
            assert!(
                (quota - logged).abs() <= 1e-5 * logged.max(1e-5),
                "{name}: {group} has {quota}, not {logged}"
            );
        }
        let extra = granted.values().sum::<u64>().checked_sub(case.allocated.values().sum());
        assert!(extra == Some(0) || case.lost_a_slot && extra == Some(1), "{name}: {extra:?} more");
    }
}

#[derive(Deserialize)]
struct Scenario {
    name: String,
    config: String,
    slots: Vec<Batch>,
    idle: BTreeMap<String, Batch>,
    htcondor: Outcome,
    right: Option<Outcome>,
}

/// Some equal slots or jobs.
#[derive(Deserialize)]
struct Batch {
    count: u64,
    cpu: Option<u64>,
    kind: Option<String>,
    held_by: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Outcome {
    matches: Counts,
    preemptions: u64,
}

impl Scenario {
    fn play(&self) -> Outcome {
        let hosts = self.slots.iter().enumerate().map(|(index, batch)| {
            json!({
                "name": format!("batch{index}"),
                "count": batch.count,
                "capacity": {"cpu": batch.cpu.unwrap_or(1)},
                "attributes": {"kind": batch.kind.as_deref().unwrap_or("plain")},
            })
        });
        let labels = json!([
            {"name": "any", "resources": {"cpu": 1}},
            {"name": "x", "resources": {"cpu": 1}, "requires": {"kind": "x"}},
            {"name": "none", "resources": {"cpu": 1}, "requires": {"kind": "none"}},
        ]);
        let pool =
            Pool::new(&json!({"hosts": hosts.collect::<Vec<_>>(), "labels": labels}).to_string());
        for (batch, group) in
            self.slots.iter().filter_map(|batch| Some((batch, batch.held_by.as_ref()?)))
        {
            pool.ok(&format!("demand any -n {} --group {group}", batch.count));
        }
        let earlier = pool.one("select count(*) from demands");
        pool.apply(&self.config);
        for (group, jobs) in &self.idle {
            let (label, cpu) = (jobs.kind.as_deref().unwrap_or("any"), jobs.cpu.unwrap_or(1));
            let ask = format!("{label} -n {} --resource cpu={cpu} --group {group}", jobs.count);
            pool.ok(&format!("demand {ask} --queue-anyway --no-round"));
        }
        pool.ok("round");
        let preemptions = pool.one("select count(*) from grants where state = 'preempted'");
        Outcome {
            matches: grants_after(&pool, &earlier),
            preemptions: preemptions.parse().unwrap(),
        }
    }
}

#[test]
fn scenarios_get_the_negotiators_answer_or_the_right_one() {
    let scenarios = lines::<Scenario>("htcondor/scenarios.jsonl");
    let played = scenarios.iter().map(|scenario| (scenario, scenario.play()));
    let wrong = played
        .filter(|(scenario, got)| got != scenario.right.as_ref().unwrap_or(&scenario.htcondor));
    let wrong: Vec<_> = wrong.map(|(scenario, got)| (&scenario.name, got)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
