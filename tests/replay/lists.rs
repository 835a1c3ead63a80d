//! Listings and `log`, which take short cuts, against the log read plainly.

use std::collections::BTreeMap;

use fairlog::{
    api::{
        Query,
        list::{Demands, Grants, Selection},
        log::Log,
    },
    audit::At,
    engine::Clock,
    event::{Event, Record},
    model::{DemandId, GrantId},
    store::Store,
};
use serde_json::{Value, json};

use crate::{
    common::Pool,
    story::{self, TWO_SLOTS, eventful},
};

fn ask<Q: Query>(store: &mut Store, query: Q) -> Q::Answer {
    query.answer(store, Clock::Fixed(Default::default())).unwrap()
}

fn random(seed: u64) -> (Pool, Store, Vec<Record>) {
    let (pool, records) = (Pool::empty(), story::random(seed, 150));
    story::write(&pool.path("fairlog.db"), records.clone());
    let store = Store::open(&pool.path("fairlog.db")).unwrap();
    (pool, store, records)
}

#[test]
fn the_log_of_a_demand_or_grant_is_every_event_about_it() {
    for seed in 0..4 {
        let (_pool, mut store, records) = random(seed);
        let mut owners = BTreeMap::new();
        let mut about: BTreeMap<_, Vec<Record>> = BTreeMap::new();
        for record in records {
            let (grant, demand) = (record.event.grant(), record.event.demand());
            owners.extend(grant.zip(demand));
            let demand = demand.or_else(|| owners.get(&grant?).copied());
            for key in [(demand, None), (None, grant)] {
                about.entry(key).or_default().push(record.clone());
            }
        }
        about.remove(&(None::<DemandId>, None::<GrantId>));
        for ((demand, grant), expected) in about {
            let log = Log { demand, grant, ..Log::default() };
            assert_eq!(ask(&mut store, log.clone()).events, expected, "seed {seed}");
            let since = Some(At::Event(expected[0].seq));
            assert_eq!(ask(&mut store, Log { since, ..log }).events, expected[1..]);
        }
    }
}

#[test]
fn any_filter_gives_the_same_events_whole_in_pages_or_from_the_end() {
    let filters = [
        json!({"label": "small"}),
        json!({"group": "physics"}),
        json!({"host": "alpha", "group": "physics"}),
        json!({"host": "beta", "label": "small", "kinds": ["claimed", "ended"]}),
        json!({"kinds": ["configured", "held"]}),
    ];
    let mut claims = 0;
    for seed in 0..8 {
        let (_pool, mut store, _) = random(seed);
        for filter in &filters {
            let log: Log = serde_json::from_value(filter.clone()).unwrap();
            let whole = ask(&mut store, log.clone()).events;
            let (mut paged, mut since) = (Vec::new(), None);
            while paged.len() < whole.len() {
                let page = ask(&mut store, Log { since, limit: Some(7), ..log.clone() });
                assert!(!page.events.is_empty(), "seed {seed}, {filter}");
                paged.extend(page.events);
                since = Some(At::Event(page.seq));
            }
            assert_eq!(paged, whole, "seed {seed}, {filter}");
            let tail = ask(&mut store, Log { tail: Some(3), ..log }).events;
            assert_eq!(tail, whole[whole.len().saturating_sub(3)..], "seed {seed}, {filter}");
            if filter["host"] == "alpha" {
                claims += whole.iter().filter(|it| matches!(it.event, Event::Claimed(_))).count();
            }
        }
    }
    assert!(claims > 0);
}

#[test]
fn a_group_takes_in_those_under_it_in_every_command() {
    let pool = Pool::new(&format!("{TWO_SLOTS}groups: [{{name: Lab, share: 1}}]"));
    for group in ["Lab.x", "lab", "labour"] {
        pool.ok(&format!("demand small --group {group}"));
    }
    let count = |line: &str| pool.json(line).as_array().unwrap().len();
    assert_eq!(count("log --group Lab --kind demanded"), 2);
    assert_eq!(count("list demands --group Lab"), 2);
    assert_eq!(pool.json("why Lab")["granted"], 2);
    pool.run("list demands --state wating").says(2, "did you mean `waiting`?");
    pool.run("list grants --all --state done").says(2, "released");
}

#[test]
fn pages_of_all_demands_and_grants_add_up_to_the_views() {
    let jobs = (0..900).map(|job| {
        let (label, duration) = if job % 9 == 0 { ("large", 1) } else { ("small", job % 4 + 1) };
        format!("{},{label},{},{duration}\n", job * 3, job % 2 + 1)
    });
    let workload = format!("at,label,count,duration\n{}3000,small,3,\n", jobs.collect::<String>());
    let pool = Pool::simulated(TWO_SLOTS, &workload);
    let mut store = Store::open(&pool.path("fairlog.db")).unwrap();
    type List = fn(&mut Store, Selection) -> Value;
    let lists: [(&str, &str, List); 2] = [
        ("demands", "submitted_at", |store, it| json!(ask(store, Demands(it)))),
        ("grants", "granted_at", |store, it| json!(ask(store, Grants(it)))),
    ];
    for (view, time, list) in lists {
        let (mut listed, mut after) = (Vec::new(), None);
        loop {
            let (label, limit) = (Some("small".into()), Some(170));
            let page =
                list(&mut store, Selection { all: true, label, after, limit, ..<_>::default() });
            let Some(last) = page.as_array().unwrap().last() else { break };
            after = last["id"].as_u64();
            let row = |it: &Value| format!("{}|{}|{}", it["id"], it["state"], it[time]);
            listed.extend(page.as_array().unwrap().iter().map(|it| row(it).replace('"', "")));
        }
        let query =
            format!("select id, state, {time} from {view} where label = 'small' order by 1");
        assert_eq!(listed, pool.sql(&query));
    }
}

#[test]
fn a_demand_waited_until_its_last_unit_came_whatever_has_become_of_that() {
    let pool = Pool::new(TWO_SLOTS);
    pool.ok("demand small");
    pool.ok("demand small -n 2");
    for line in ["release g1", "release g3"] {
        pool.pass("10m");
        pool.ok(line);
    }
    assert_eq!(pool.json("list demands")[0]["waited_s"], 600);
    pool.ok("release g2");
    assert_eq!(pool.json("list demands --all")[1]["waited_s"], 600);
    assert_eq!(pool.one("select wait_s from demands where id = 2"), "600");
}

#[test]
fn the_rounds_of_an_exported_window_are_listed() {
    let pool = eventful();
    pool.ok("export part.jsonl --since r3 --until r6");
    pool.ok("import part.jsonl --db part.db");
    let ids = |line: &str| {
        pool.json(line).as_array().unwrap().iter().map(|it| it["id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(ids("list rounds --db part.db"), [4, 5, 6]);
    assert_eq!(ids("list rounds -n 2 --at r3"), [2, 3]);
}
