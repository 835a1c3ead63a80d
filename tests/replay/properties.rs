//! What must hold of any log, tried on random ones. `SEEDS=500` tries more.

use std::path::Path;

use fairlog::{
    api::replay::{Export, restore},
    audit::{
        At, Moment,
        replay::{Past, replay},
        verify::verify,
    },
    engine::{Clock, state_at},
    event::{Event, Record},
    model::GrantState,
    simulate::Variant,
    store::Store,
};
use serde_json::json;

use crate::{common::Pool, story};

fn each_log(seeds: u64, check: impl Fn(u64, &Pool, &[Record])) {
    let seeds = std::env::var("SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (pool, records) = (Pool::empty(), story::random(seed, 150));
        story::write(&pool.path("fairlog.db"), records.clone());
        check(seed, &pool, &records);
    }
}

fn open(pool: &Pool) -> Store {
    Store::open(&pool.path("fairlog.db")).unwrap()
}

#[track_caller]
fn assert_sound(store: &Path) {
    let mut store = Store::open(store).unwrap();
    assert_eq!(verify(&mut store, None).unwrap().faults, []);
    assert_eq!(replay(&mut store, 0, u64::MAX).unwrap().first, None);
}

/// With nothing changed, a what-if gives each event of the log again.
#[track_caller]
fn assert_reproduced(store: &Path, from: Option<Moment>) {
    let past = Past::read(&mut Store::open(store).unwrap(), from, None).unwrap();
    let mut again = Vec::new();
    let measures = past.watch(&Variant::default(), |_, record| again.push(record.clone())).unwrap();
    let recorded = story::records(store);
    let recorded = &recorded[again[0].seq as usize - 1..];
    recorded.iter().zip(&again).for_each(|(recorded, again)| assert_eq!(recorded, again));
    assert_eq!(recorded.len(), again.len());
    assert_eq!(measures, past.recorded);
}

fn a_third_in(records: &[Record]) -> Moment {
    let record = &records[records.len() / 3];
    Moment { seq: record.seq, time: record.at }
}

#[test]
fn the_random_logs_hold_every_kind_of_event() {
    let records: Vec<Record> = (0..8).flat_map(|seed| story::random(seed, 150)).collect();
    let missing = Event::KINDS
        .iter()
        .filter(|kind| records.iter().all(|record| record.event.kind() != **kind));
    assert_eq!(missing.collect::<Vec<_>>(), [&"resumed"]);
}

#[test]
fn with_nothing_changed_a_what_if_is_the_log() {
    each_log(12, |_, pool, records| {
        let store = pool.path("fairlog.db");
        assert_sound(&store);
        assert_reproduced(&store, None);
        assert_reproduced(&store, Some(a_third_in(records)));
    });
}

#[test]
fn any_what_if_gives_an_ordinary_store() {
    each_log(8, |seed, pool, records| {
        let variant = Variant {
            set: vec![story::CHANGES[seed as usize * 5 % story::CHANGES.len()].into()],
            ..Variant::default()
        };
        let past = Past::read(&mut open(pool), (seed % 3 == 0).then(|| a_third_in(records)), None)
            .unwrap();
        let (measures, new) = past.keep(&variant, &mut open(pool), &pool.path("kept.db")).unwrap();
        new.publish(false).unwrap();
        assert_eq!(measures, past.run(&variant).unwrap());
        assert_sound(&pool.path("kept.db"));
        assert_reproduced(&pool.path("kept.db"), None);
    });
}

#[test]
fn an_exported_window_starts_from_the_same_state_and_replays() {
    each_log(6, |seed, pool, records| {
        let pseudonymise = seed % 2 == 1;
        let export =
            Export { since: Some(At::Event(a_third_in(records).seq - 1)), at: None, pseudonymise };
        let mut text = Vec::new();
        let written = export.write(&mut open(pool), Clock::System, &mut text).unwrap();
        assert_eq!(restore(text.as_slice(), &pool.path("home.db"), 0o600).unwrap(), written);
        assert_sound(&pool.path("home.db"));
        assert_reproduced(&pool.path("home.db"), None);
        if pseudonymise {
            let text = String::from_utf8(text).unwrap();
            for secret in [
                "alice", "bob", "carol", "physics", "theory", "biology", "alpha", "gamma",
                "10.0.0.7",
            ] {
                assert!(
                    !text.contains(secret),
                    "{:?}",
                    text.lines().find(|line| line.contains(secret))
                );
            }
        } else {
            let home = state_at(&mut Store::open(&pool.path("home.db")).unwrap(), written.carried)
                .unwrap();
            let mut there =
                state_at(&mut open(pool), records.len() as u64 + written.carried - written.events)
                    .unwrap();
            (there.seq, there.store) = (home.seq, home.store);
            assert_eq!(home, there);
        }
    });
}

#[test]
fn the_views_agree_with_the_fold_at_any_moment() {
    each_log(4, |_, pool, records| {
        for seq in [a_third_in(records).seq, records.len() as u64] {
            let mut store = open(pool);
            let state = state_at(&mut store, seq).unwrap();
            let mut ask =
                |sql| json!(store.query(sql, Some(seq), std::time::Duration::MAX).unwrap().rows);
            let grants =
                state.grants.values().map(|grant| json!([grant.id, grant.demand, grant.state]));
            assert_eq!(
                ask("select id, demand, state from grants where ended_at is null order by id"),
                json!(Vec::from_iter(grants))
            );
            let waiting = state
                .demands
                .values()
                .filter(|live| live.units_waiting() > 0)
                .map(|live| [live.demand.id]);
            assert_eq!(
                ask("select id from demands where state = 'waiting' order by id"),
                json!(Vec::from_iter(waiting))
            );
            let held = state
                .grants
                .values()
                .filter(|grant| grant.state == GrantState::Held)
                .map(|grant| [grant.id]);
            assert_eq!(
                ask("select grant_id from holds where until is null order by 1"),
                json!(Vec::from_iter(held))
            );
            let reserved = state.reservations.keys().map(|demand| [demand]);
            assert_eq!(
                ask("select demand from reservations where until is null order by 1"),
                json!(Vec::from_iter(reserved))
            );
            let hosts = state.config.hosts.keys().map(|host| json!([host, state.host_state(host)]));
            assert_eq!(
                ask("select name, state from hosts order by 1"),
                json!(Vec::from_iter(hosts))
            );
            let waits = state.waits.iter().flat_map(|(label, groups)| {
                groups.iter().map(move |(group, wait)| json!([label, group, wait.cause]))
            });
            assert_eq!(
                ask(
                    "select label, ifnull(group_name, ''), cause from waits where until is null order by 1, 2"
                ),
                json!(Vec::from_iter(waits))
            );
            let starving = state.waits.keys().map(|label| [label]);
            assert_eq!(
                ask("select label from starvation where until is null order by 1"),
                json!(Vec::from_iter(starving))
            );
        }
    });
}
