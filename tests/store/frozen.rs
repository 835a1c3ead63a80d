//! Stores and an export that an earlier build wrote. Every later build must open them, fold them to
//! the same state and verify them, so no file in `fixtures/frozen/` may ever be made again.

use std::{collections::BTreeSet, fs};

use fairlog::{
    event::{Event, Record},
    model::{
        Group, Host, Label, Policy,
        config::{Key, Section},
        placement::{Aggregate, Filter, Placement, Weigher},
    },
    state::State,
    store::Store,
};
use serde_json::{Value, json};

use crate::{
    CONFIG,
    common::{Pool, fixture},
};

const LIVE: &str = "format-3/live.db";
const OBSERVED: &str = "format-3/observed.db";
const FILES: [&str; 6] = [
    LIVE,
    "format-3/simulated.db",
    OBSERVED,
    "format-3/excerpt.jsonl",
    "format-4/reservations.jsonl",
    "format-4/limits.jsonl",
];

fn thawed(name: &str) -> Pool {
    let (pool, path) = (Pool::empty(), fixture(&format!("frozen/{name}")));
    match name.ends_with(".db") {
        true => _ = pool.file("fairlog.db", fs::read(path).unwrap()),
        false => _ = pool.run_args(&["import", &path]).expect(0),
    }
    pool
}

fn records(pool: &Pool) -> Vec<Record> {
    Store::open(&pool.path("fairlog.db")).unwrap().records(..).map(Result::unwrap).collect()
}

/// What the state means, in a form that does not change when the types that hold it do.
fn describe(state: &State) -> Vec<String> {
    let mut lines =
        vec![format!("event {} at {}, after {}", state.seq, state.at, state.last_round)];
    for (name, outage) in &state.outages {
        lines.push(format!("{name} is {} since {}", outage.state, outage.since));
    }
    for (id, live) in state.demands.iter() {
        let (user, since) = (&live.demand.user, live.waiting_since());
        lines.push(format!("{id} of '{user}' since {since} waits for {:?}", live.waiting));
    }
    for (id, it) in state.grants.iter() {
        let parts = it.assignment.as_deref().cloned().unwrap_or_default();
        let (label, host, size) = (&it.label, &it.host, &it.resources);
        lines.push(format!(
            "{id} {label} on {host}: {size} [{parts}] {} since {}",
            it.state, it.since
        ));
    }
    for (label, groups) in &state.waits {
        for (group, wait) in groups {
            lines.push(format!(
                "{label} in '{group}' waits for {} since {}",
                wait.cause, wait.since
            ));
        }
    }
    for (demand, reservation) in &state.reservations {
        lines.push(format!("{demand} has reserved {:?}", reservation.hosts.keys()));
    }
    let entries = state.config.keys().filter(|key| !key.section.holds_settings());
    lines.extend(entries.map(|key| format!("{key} {}", state.config.entry(&key).unwrap())));
    lines
}

/// Every setting, since the log leaves out those at their defaults.
fn settings(state: &State) -> Vec<String> {
    let config = &state.config;
    let sections =
        [(Section::Policy, json!(config.policy)), (Section::Placement, json!(config.placement))];
    let lines = sections.iter().flat_map(|&(section, ref values)| {
        let values = values.as_object().unwrap().iter();
        values.map(move |(name, value)| format!("{} {value}", Key { section, name: name.into() }))
    });
    lines.collect()
}

#[test]
fn each_folds_to_the_same_state_under_the_same_defaults() {
    for name in FILES {
        let mut state = State::default();
        records(&thawed(name)).iter().for_each(|record| state.apply(record).unwrap());
        let frozen = fs::read_to_string(fixture(&format!("frozen/{name}.txt"))).unwrap();
        let (things, frozen_settings) = frozen.split_once("\n\n").unwrap();
        // A reservation's line ends with a timer of rules version 3, which is not part of the state.
        let expected = things.lines().map(|line| match line.contains(" has reserved ") {
            true => line.split_once(", at ").map_or(line, |(reservation, _)| reservation),
            false => line,
        });
        assert_eq!(describe(&state), expected.collect::<Vec<_>>(), "{name}");
        // A later build may have more settings.
        let now = settings(&state);
        let changed = frozen_settings.lines().find(|line| !now.iter().any(|it| it == line));
        assert_eq!(changed, None, "{name}");
    }
}

#[test]
fn every_event_is_read_whole() {
    for pool in FILES.map(thawed) {
        let bodies = pool.sql("select body from events order by seq");
        for (record, body) in records(&pool).iter().zip(bodies) {
            assert_eq!(json!(record.event)["body"], body.parse::<Value>().unwrap());
        }
    }
}

#[test]
fn each_verifies_and_replays_and_the_live_one_can_be_added_to() {
    for pool in FILES.map(thawed) {
        pool.ok("verify");
    }
    for pool in FILES.into_iter().filter(|name| *name != OBSERVED).map(thawed) {
        let answer: Value = pool.run("replay -o json").out.parse().unwrap();
        assert!(answer["differing"] == 0 || answer["first"]["reason"] == "rules", "{answer}");
    }
    let live = thawed(LIVE);
    live.ok("demand small");
    live.ok("verify");
}

/// sqlx refuses to migrate a store whose earlier migrations have since been edited.
#[test]
fn no_migration_that_they_have_had_has_changed() {
    let checksums = "select hex(checksum) from _sqlx_migrations where version <= 3";
    assert_eq!(thawed(LIVE).sql(checksums), Pool::new(CONFIG).sql(checksums));
}

/// The keys of every map under `value`, or only of the maps that are the value of the key `under`.
fn keys(value: &Value, under: Option<&str>, found: &mut BTreeSet<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        match under {
            None => _ = found.insert(key.clone()),
            Some(under) if under == key => found.extend(inner.as_object().unwrap().keys().cloned()),
            Some(_) => {}
        }
        keys(inner, under, found);
    }
    value.as_array().into_iter().flatten().for_each(|inner| keys(inner, under, found));
}

#[test]
fn together_they_have_every_kind_of_event_and_every_field() {
    let records: Vec<Record> = FILES.map(thawed).iter().flat_map(records).collect();
    let mut kinds = Event::KINDS.to_vec();
    kinds.retain(|kind| records.iter().all(|record| record.event.kind() != *kind));
    assert!(kinds.is_empty(), "freeze a further store that has {kinds:?}");

    let (mut fields, mut stored) = Default::default();
    let schema = schemars::schema_for!((Record, Host, Label, Group, Aggregate, Filter, Weigher));
    keys(schema.as_value(), Some("properties"), &mut fields);
    for settings in [schemars::schema_for!(Policy), schemars::schema_for!(Placement)] {
        keys(&settings.as_value()["$defs"], Some("properties"), &mut fields);
    }
    keys(&json!(records), None, &mut stored);
    let missing: Vec<_> = fields.difference(&stored).collect();
    assert!(missing.is_empty(), "freeze a further store that has {missing:?}");
}
