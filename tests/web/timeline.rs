//! The figures behind the charts, against SQL and against `status`.

use std::fmt::Write;

use fairlog::{
    Code, Result,
    api::{Query, status::Status, timeline::Timeline},
    audit::{
        At,
        timeline::{Band, By, Chart},
    },
    engine::Clock,
    model::Span,
    store::Store,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::common::Pool;

const CONFIG: &str = "
hosts: [{name: h, count: 2, capacity: {cpu: 8, memory: 32Gi}}]
labels:
  - {name: a, resources: {cpu: 1, memory: 1Gi}}
  - {name: b, resources: {cpu: 2.5, memory: 1Gi}}
  - {name: c, resources: {cpu: 4, memory: 8Gi}}
";

fn ask<Q: Query>(pool: &Pool, query: Q) -> Result<Q::Answer> {
    let end = Clock::Fixed(Default::default());
    query.answer(&mut Store::open(&pool.path("fairlog.db"))?, end)
}

/// Busy stretches with long quiet ones between them.
fn bursts(seed: u64, demands: usize) -> Pool {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (mut workload, mut at) = ("at,label,group,duration\n".to_owned(), 0);
    for place in 0..demands {
        at += random.random_range(0..20) + if place % 700 == 699 { 20_000 } else { 0 };
        let label = ["a", "b", "c"][random.random_range(0..3)];
        let (group, duration) = (random.random_range(0..12), random.random_range(1..120));
        writeln!(workload, "{at},{label},g{group},{duration}").unwrap();
    }
    Pool::simulated(CONFIG, &workload)
}

fn band<'a>(chart: &'a Chart, name: &str) -> &'a Band {
    chart.bands.iter().find(|band| band.name.as_deref() == Some(name)).unwrap()
}

fn area(chart: &Chart, values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64 * (chart.until - chart.since).secs_f64()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 0.5 + expected * 1e-4, "{found} is not {expected}");
}

#[test]
fn the_area_under_each_band_is_what_sql_adds_up() {
    for seed in 0..4 {
        let pool = bursts(seed, 150);
        let chart = ask(&pool, Timeline { columns: 37, ..Timeline::default() }).unwrap();
        assert!(!chart.sampled);
        assert_eq!((chart.resource.as_str(), &chart.capacity), ("cpu", &vec![16.0; 37]));
        for (label, cores) in [("a", 1.0), ("b", 2.5), ("c", 4.0)] {
            let sum = |of: &str| -> f64 {
                let query = format!("select total({of}) from grants where label = '{label}'");
                pool.one(&query).parse().unwrap()
            };
            let held_for = sum("unixepoch(ended_at) - unixepoch(granted_at)");
            assert_near(area(&chart, &band(&chart, label).used), cores * held_for);
            assert_near(area(&chart, &band(&chart, label).waiting), sum("wait_s"));
        }
    }
}

#[test]
fn small_groups_share_a_band_and_nothing_is_lost() {
    let pool = bursts(7, 150);
    let by_label = ask(&pool, Timeline::default()).unwrap();
    let total = |chart: &Chart| chart.bands.iter().map(|band| area(chart, &band.used)).sum();
    for group in ["g0", "g1", "g11"] {
        let query =
            Timeline { by: By::Group, bands: 1, keep: Some(group.into()), ..<_>::default() };
        let chart = ask(&pool, query).unwrap();
        let names: Vec<_> = chart.bands.iter().map(|band| band.name.as_deref()).collect();
        assert_eq!(names, [Some(group), None]);
        assert_near(total(&chart), total(&by_label));
    }
}

#[test]
fn unmet_min_ready_waits_and_revisions_are_marked() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {servers: 2}}]\nlabels: [{name: a, resources: {servers: 1}, min-ready: 3}]",
    );
    for change in ["labels[a].min-ready=6", "hosts[h].capacity.servers=5", "policy.order=fifo"] {
        pool.pass("1h");
        pool.ok(&format!("apply --set {change}"));
    }
    let chart = ask(&pool, Timeline { columns: 3, ..Timeline::default() }).unwrap();
    assert_eq!(band(&chart, "a").waiting, [1.0, 4.0, 1.0]);
    assert_eq!(band(&chart, "a").used, [2.0, 2.0, 5.0]);
    assert_eq!(chart.capacity, [2.0, 2.0, 5.0]);
    assert_eq!(chart.marks.len(), 4);
    assert_eq!(chart.marks[3].text, "revision 4: policy.order=fifo");

    let sampled = ask(&pool, Timeline { columns: 3, budget: 1, ..Timeline::default() }).unwrap();
    assert!(sampled.sampled);
    assert_eq!(band(&sampled, "a").waiting, [1.0, 4.0, 1.0]);
    assert_eq!(sampled.capacity, chart.capacity);
}

#[test]
fn sampling_shows_quiet_stretches_as_quiet() {
    let pool = bursts(1, 2_000);
    assert_ne!(pool.one("select count(*) from snapshots"), "0");
    let budget = pool.one("select max(seq) - 1 from events").parse().unwrap();
    let chart = ask(&pool, Timeline { columns: 60, budget, ..Timeline::default() }).unwrap();
    assert!(chart.sampled);
    let width = (chart.until - chart.since).millis() / 60;
    let is_idle = |edge: i64| {
        let at = Some(At::Time(chart.since + Span::from_millis(width * edge)));
        ask(&pool, Status { at }).unwrap().resources[0].in_use == 0.0
    };
    let idle: Vec<bool> = (0..=60).map(is_idle).collect();
    let used = |column: usize| chart.bands.iter().map(|band| band.used[column]).sum::<f64>();
    let columns = |all: bool| idle.windows(2).enumerate().filter(move |it| it.1 == [all, all]);
    assert!(columns(true).count() > 20 && columns(false).count() > 10);
    columns(true).for_each(|(column, _)| assert_eq!(used(column), 0.0, "{column}"));
    columns(false).for_each(|(column, _)| assert!(used(column) > 0.0, "{column}"));
}

#[test]
fn a_store_with_no_past_has_no_columns_and_bad_shapes_are_refused() {
    let pool = Pool::new(CONFIG);
    let chart = ask(&pool, Timeline::default()).unwrap();
    assert!(chart.capacity.is_empty() && chart.bands.is_empty());
    let error = ask(&pool, Timeline { columns: usize::MAX, ..<_>::default() }).unwrap_err();
    assert_eq!(error.code, Code::BadInput);
    let error = ask(&pool, Timeline { resource: Some("memry".into()), ..<_>::default() });
    assert_eq!(error.unwrap_err().hint.unwrap(), "did you mean `memory`?");
}

#[test]
fn piped_status_has_no_bars() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand c -n 9");
    pool.pass("10m");
    assert!(pool.ok("status").is_ascii());
}
