//! What holds of any history, tried on seeded random ones.

use std::fmt::Write;

use fairlog::{
    event::{Event, Origin, Record},
    import::history::{Earlier, Options, observe, read_observed},
    model::{Cause, Config},
    state::State,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

struct Row {
    id: u32,
    label: char,
    host: u32,
    cpu: u32,
    submit: u32,
    /// Absent: it gave up.
    start: Option<u32>,
    end: u32,
}

/// Times are coarse and ids few, so that many jobs share both.
fn rows(seed: u64) -> Vec<Row> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut row = |_| {
        let submit = rng.random_range(0..20) * 50;
        let start = submit + rng.random_range(0..5) * 50;
        let (id, cpu) = (rng.random_range(0..1000), rng.random_range(1..4));
        let (label, host) = (rng.random_range('a'..='c'), rng.random_range(0..3));
        let end = start + rng.random_range(0..5) * 50;
        Row { id, label, host, cpu, submit, start: rng.random_bool(0.8).then_some(start), end }
    };
    (0..40).map(&mut row).collect()
}

/// What an export made at `until` would say of the jobs that were alive after `since`.
fn export(rows: &[Row], since: u32, until: u32) -> String {
    let mut text = "id,label,host,cpu,submit,start,end\n".to_owned();
    let known = |time: Option<u32>| time.filter(|time| *time <= until).map(|t| t.to_string());
    for row in rows.iter().filter(|row| row.submit <= until && row.end >= since) {
        let Row { id, label, host, cpu, submit, .. } = row;
        let [start, end] = [row.start, Some(row.end)].map(|time| known(time).unwrap_or_default());
        writeln!(text, "{id},{label},h{host},{cpu},{submit},{start},{end}").unwrap();
    }
    text
}

fn import(log: Vec<Record>, text: &str) -> Vec<Record> {
    let mut earlier = Earlier::default();
    log.into_iter().for_each(|record| earlier.add(record).unwrap());
    let (history, _) = read_observed("h", text.as_bytes(), &Options::default(), earlier).unwrap();
    let plan = Config::default().plan(&history.config, false).unwrap();
    let mut log = Vec::new();
    let emit = |at, event| {
        let seq = log.len() as u64 + 1;
        log.push(Record { seq, at, origin: Origin::Observed, actor: "test".into(), event });
        Ok(())
    };
    observe(uuid::Uuid::nil(), plan, &history.jobs, emit).unwrap();
    log
}

#[test]
fn a_queue_has_a_cause_just_while_it_waits_and_outside_only_while_there_is_room() {
    let mut outside = 0;
    for seed in 0..60 {
        let mut state = State::default();
        let log = import(Vec::new(), &export(&rows(seed), 0, 900));
        for instant in log.chunk_by(|one, next| one.at == next.at) {
            instant.iter().for_each(|record| state.apply(record).unwrap());
            for label in state.config.labels.keys() {
                let mut waiting = state.demands.values().filter(|live| live.units_waiting() > 0);
                let oldest = waiting.find(|live| live.demand.asks[0].label == *label);
                let cause = state.wait(label, "").map(|wait| wait.cause);
                assert_eq!(cause.is_some(), oldest.is_some(), "seed {seed} at {}", state.at);
                if let (Some(Cause::Outside), Some(oldest)) = (cause, oldest) {
                    let wanted = oldest.demand.asks[0].resources.amount("cpu");
                    let fits = state.config.hosts.values().any(|host| {
                        let grants = state.grants.values().filter(|grant| grant.host == host.name);
                        let used: i64 = grants.map(|grant| grant.resources.amount("cpu")).sum();
                        host.serves(label) && used + wanted <= host.capacity.amount("cpu")
                    });
                    assert!(fits, "seed {seed} at {}", state.at);
                    outside += 1;
                }
            }
        }
    }
    assert!(outside > 100);
}

#[test]
fn overlapping_exports_in_either_order_give_the_same_grants_as_one() {
    let grants = |log: &[Record]| {
        let facts = log.iter().filter_map(|record| match &record.event {
            Event::Granted(g) => {
                Some(format!("{} {} {} {:?}", record.at, g.label, g.host, g.wait_s))
            }
            Event::Demanded(_) | Event::Ended(_) | Event::Cancelled(_) => {
                Some(format!("{} {}", record.at, record.event.kind()))
            }
            _ => None,
        });
        itertools::sorted(facts).collect::<Vec<_>>()
    };
    for seed in 0..60 {
        let rows = rows(seed);
        let whole = import(Vec::new(), &export(&rows, 0, u32::MAX));
        let (first, second) = (export(&rows, 0, 600), export(&rows, 400, u32::MAX));
        for (one, other) in [(&first, &second), (&second, &first)] {
            let merged = import(import(Vec::new(), one), other);
            assert_eq!(grants(&merged), grants(&whole), "seed {seed}");
            assert_eq!(import(merged.clone(), &second), merged, "seed {seed}");
        }
    }
}
