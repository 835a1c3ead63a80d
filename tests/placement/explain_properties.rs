//! On seeded random histories with every feature mixed, `explain` agrees with each grant's record.

// The generator of the seeded simulation, of which this needs only a part.
#[allow(dead_code)]
#[path = "../simulation/world.rs"]
mod world;

use std::{collections::BTreeMap, path::Path};

use fairlog::{
    Code,
    audit::{
        Moment,
        explain::{ExplainOptions, Explanation, Subject, explain_subject},
    },
    decide::{HostExclusion, Request},
    engine::{Clock, Engine},
    event::{Event, Granted, Record},
    model::{Name, Span, Timestamp},
    state::State,
};
use serde_json::json;

use self::world::World;
use crate::text;

const SEED_COUNT: u64 = 8;
const STEPS_PER_SEED: usize = 80;
const ACTOR: Name = Name::new_static("test");

fn generate_history(seed: u64, store_path: &Path) -> Engine {
    let (mut world, mut now) = (World::new(seed), Timestamp::EPOCH + Span::from_secs(1_000_000));
    let mut engine = Engine::open_or_create(store_path, Clock::Fixed(now), &ACTOR).unwrap();
    let config = Request::Configure(world.first_config());
    engine.transact(|transaction| transaction.submit(&ACTOR, config)).unwrap();
    for _ in 0..STEPS_PER_SEED {
        now = world.later_or_earlier(now);
        engine.clock = Clock::Fixed(now);
        let request = world.request(engine.scheduler().unwrap().state());
        let round_seed = world.below(1 << 30) as u32;
        let result = engine.transact(|transaction| {
            if let Some(request) = request {
                transaction.submit(&ACTOR, request)?;
            }
            transaction.round_with_seed(&ACTOR, round_seed)
        });
        // The generator also makes requests that must be refused.
        if let Err(error) = result {
            assert_ne!(error.code, Code::Internal, "seed {seed}: {error}");
        }
    }
    engine
}

/// Checks `explanation` against the record. `state` is from just before the grant.
fn check_grant(explanation: &Explanation, granted: &Granted, state: &State) {
    assert_eq!(explanation.winner.as_ref(), Some(&granted.host));
    assert!(explanation.exclusions_known);
    let choice = granted.choice.as_deref().cloned().unwrap_or_default();
    assert_eq!(explanation.compared_host, choice.runner_up);
    if explanation.agrees != Some(true) {
        // Only a gang's plan can make the scored state differ from the logged one.
        assert!(state.demands[&granted.demand.unwrap()].demand.gang);
        assert!(explanation.reason.contains("the tables differ"));
        return;
    }
    // The ranking is a full scan, independent of the search that made the choice.
    let rank = explanation.find_verdict(&granted.host).unwrap().rank.unwrap();
    assert!(rank <= choice.drawn_from.unwrap_or(1) as usize);
    assert_eq!(explanation.passed_count > 1, choice.runner_up.is_some());
    if let Some(weigher) = &explanation.decided_by {
        assert!(choice.parts.contains_key(weigher));
    }
}

/// Checks `exclusion` of `host` against facts in `state`, which is from just before the grant.
fn check_exclusion(exclusion: HostExclusion, host: &Name, granted: &Granted, state: &State) {
    let live = granted.demand.map(|id| &state.demands[&id]);
    if let Some(holder) = exclusion.get_holder() {
        assert!(state.demands[&holder].units_waiting() > 0);
    }
    match exclusion {
        HostExclusion::Reserved(holder) => {
            assert!(state.reservations[&holder].hosts.contains_key(host));
        }
        HostExclusion::HeadOfLine(_) => assert!(!state.config.policy.backfill),
        HostExclusion::LaunchBackoff(_) => {
            assert!(live.unwrap().retry.as_ref().unwrap().failed_on.contains_key(host));
        }
        HostExclusion::OutsideGangDomain => assert!(live.unwrap().demand.together.is_some()),
        HostExclusion::OutsideGangLayout | HostExclusion::ClearedLater => {
            assert!(live.unwrap().demand.gang);
        }
        // A round records nominations only as it ends, and the others leave no event.
        HostExclusion::Nominated(_)
        | HostExclusion::AffinityConflict(_)
        | HostExclusion::NotCleared => {}
    }
}

#[test]
fn the_best_host_that_is_not_excluded_is_the_recorded_one() {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for seed in 0..SEED_COUNT {
        let directory = tempfile::tempdir().unwrap();
        let mut engine = generate_history(seed, &directory.path().join("fairlog.db"));
        let store = engine.store();
        let records: Vec<Record> = store.records(..).map(Result::unwrap).collect();
        let mut state = State::default();
        for record in &records {
            if let Event::Granted(granted) = &record.event {
                let (subject, options) = (Subject::Grant(granted.grant), ExplainOptions::default());
                let moment = Moment { seq: record.seq, time: record.at };
                let explanation = explain_subject(store, subject, moment, &options).unwrap();
                println!("seed {seed}, {}: {}", granted.grant, explanation.reason);
                check_grant(&explanation, granted, &state);
                *counts.entry(format!("agrees={}", json!(explanation.agrees))).or_default() += 1;
                for verdict in &explanation.hosts {
                    for exclusion in verdict.refused.iter().filter_map(|it| it.exclusion) {
                        check_exclusion(exclusion, &verdict.host, granted, &state);
                        *counts.entry(text(&json!(exclusion)["kind"])).or_default() += 1;
                    }
                }
            }
            state.apply(record).unwrap();
        }
        // Every request was followed by a round, so each pending demand has a trace too.
        let moment = Moment { seq: state.seq, time: state.at };
        for (id, _) in state.demands.iter().filter(|(_, live)| live.units_waiting() > 0).take(5) {
            let (subject, options) = (Subject::Demand(*id), ExplainOptions::default());
            let explanation = explain_subject(store, subject, moment, &options).unwrap();
            assert!(explanation.exclusions_known, "seed {seed}, {id}: {}", explanation.reason);
        }
    }
    println!("{counts:?}");
    for kind in ["reserved", "outside-gang-domain"] {
        assert!(counts.contains_key(kind), "no history has the exclusion {kind}: {counts:?}");
    }
    assert!(counts.get("agrees=false").unwrap_or(&0) * 50 < counts["agrees=true"], "{counts:?}");
}
