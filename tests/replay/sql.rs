//! The views, the cookbook, and the bounds on users' SQL.

use std::process::Command;

use fairlog::{
    api::{
        Query,
        sql::{Guide, Sql},
    },
    engine::Clock,
    store::Store,
};
use serde_json::Value;

use crate::{
    common::Pool,
    story::{self, TWO_SLOTS, eventful},
};

#[test]
fn each_view_says_what_happened() {
    let pool = eventful();
    let cases: [(&str, &[&str]); 10] = [
        (
            "select id, state, count, wait_s from demands",
            &["1|done|4|0", "2|waiting|1|3000", "3|done|1|0", "4|granted|1|0", "5|waiting|9|null"],
        ),
        (
            "select id, state, seconds, reason from grants where id in (5, 6)",
            &["5|failed|300.0|null", "6|preempted|1800.0|priority 5 outranks 0"],
        ),
        ("select label, count from asks where demand = 5", &["small|9"]),
        (
            "select grant_id, reason, seconds, until is null from holds",
            &["1|kernel-panic-for-alice|1800.0|0", "7|null|1200.0|1"],
        ),
        (
            "select grant_id, demand, user, lost_s, for_demand, for_group from preemptions",
            &["6|2|bob|1800.0|4|physics"],
        ),
        (
            "select label, seconds, until is null from starvation where label = 'large'",
            &["large|3000.0|0", "large|1800.0|1"],
        ),
        (
            "select name, state, reason, capacity ->> 'cpu' from hosts",
            &["north.example.org|up|null|4", "south.example.org|drained|fans|2"],
        ),
        (
            "select section, name, previous, value, source from config_changes where revision = 2",
            &["policy|preempt|null|1|--set"],
        ),
        ("select demand, start_by from reservations limit 1", &["2|2026-01-01T02:00:00.000Z"]),
        (
            "select requested from entitlements where group_name = 'biology' and until is null",
            &["9"],
        ),
    ];
    for (query, rows) in cases {
        assert_eq!(pool.sql(query), rows, "{query}");
    }
}

#[test]
fn a_demand_is_granted_when_it_has_every_unit_at_once() {
    let pool = Pool::new(TWO_SLOTS);
    pool.ok("apply --set policy.preempt=true");
    let steps = [
        "demand small --priority 9",
        "demand small -n 2",
        "demand small --priority 5",
        "release g3",
        "release g1",
    ];
    for step in steps {
        pool.ok(step);
        pool.pass("1m");
    }
    assert_eq!(
        pool.one("select granted_at, wait_s from demands where id = 2"),
        "2026-01-01T00:04:00.000Z|180"
    );
}

#[test]
fn the_schema_describes_every_column_of_every_view() {
    let pool = eventful();
    let views = Guide::built_in().views;
    let names: Vec<&str> = views.iter().skip(1).map(|view| view.name.as_str()).collect();
    assert_eq!(pool.sql("select name from sqlite_schema where type = 'view'"), names);
    for view in &views {
        let rows = pool
            .run_args(&["sql", "-o", "csv", &format!("select * from {}", view.name)])
            .expect(0)
            .out;
        let columns: Vec<&str> = view.columns.iter().map(|column| column.name.as_str()).collect();
        assert_eq!(rows.lines().next().unwrap(), columns.join(","));
        assert!(rows.lines().count() > 1, "{} is empty", view.name);
        assert!(include_str!("../../docs/sql.md").contains(&format!("`{}`", view.name)));
    }
    Pool::empty().run("sql --schema grants").says(0, "wait_s");
    pool.run("sql --schema grant").says(1, "did you mean `grants`?");
}

#[test]
fn every_recipe_of_the_cookbook_finds_something() {
    let (pool, cookbook) = (eventful(), Guide::built_in().cookbook);
    assert_eq!(cookbook.len(), include_str!("../../docs/sql.md").matches("```sql").count());
    for recipe in cookbook {
        assert!(!pool.sql(&recipe.query).is_empty(), "{}", recipe.title);
    }
}

/// A step of a plan that reads all events, or all of a kind, once for each row of something else.
#[test]
fn no_view_reads_the_log_once_for_each_row() {
    let pool = eventful();
    for view in Guide::built_in().views.iter().skip(1) {
        for at in [&[][..], &["--at", "r9"]] {
            let sql = format!("explain query plan select * from {}", view.name);
            let plan = pool.run_args(&[&["sql", "-o", "json", &sql], at].concat()).expect(0).out;
            let plan: Vec<Value> = serde_json::from_str(&plan).unwrap();
            let detail = |step: &Value| step["detail"].as_str().unwrap().to_owned();
            let reads_log = |step: &&Value| {
                ["events_by_", "PRIMARY KEY", "SCAN events", "SCAN main.events"]
                    .iter()
                    .any(|text| detail(step).contains(text))
            };
            for step in plan.iter().filter(reads_log) {
                let mut above = std::iter::successors(Some(step), |step| {
                    plan.iter().find(|other| other["id"] == step["parent"])
                });
                let is_inner =
                    plan.iter().filter(reads_log).find(|other| other["parent"] == step["parent"])
                        != Some(step);
                let repeats = is_inner || above.any(|step| detail(step).starts_with("CORRELATED"));
                let is_narrow = ["subject=?", "demand=?", "rowid=?"]
                    .iter()
                    .any(|key| detail(step).contains(key));
                assert!(is_narrow || !repeats, "{} {at:?}: {}", view.name, detail(step));
            }
        }
    }
}

#[test]
fn a_query_can_only_read_and_only_so_much() {
    let pool = eventful();
    let ask = |sql: &str| pool.run_args(&["sql", sql, "--timeout", "200ms"]);
    for sql in [
        "delete from commits",
        "attach 'other.db' as other",
        "vacuum into 'other.db'",
        "pragma query_only = off",
        "create temp table t (x)",
    ] {
        ask(sql).says(2, "can only read");
    }
    assert!(!pool.path("other.db").exists());
    ask("select 1; select 2").says(2, "one statement");
    ask("select zeroblob(900000000)").says(2, "too big");
    let endless = "with recursive n(x) as (select 1 union all select x + 1 from n) select x from n";
    ask(&format!("{endless} where x < 0")).says(1, "was stopped");
    assert_eq!(
        pool.run_args(&["sql", "-o", "csv", "select '=1+1' as a, -1 as b"]).out,
        "a,b\n'=1+1,-1\n"
    );

    let answer =
        |sql: Sql| sql.answer(&mut Store::open(&pool.path("fairlog.db")).unwrap(), Clock::System);
    let endless = Sql { query: endless.into(), ..Sql::default() };
    assert_eq!(answer(Sql { limit: Some(3), ..endless.clone() }).unwrap().rows.len(), 3);
    assert!(
        answer(Sql { max_bytes: Some(10_000), ..endless })
            .unwrap_err()
            .message
            .contains("over the limit")
    );
}

#[test]
#[ignore = "needs the sqlite3 program"]
fn stock_sqlite3_gives_the_same_rows() {
    let (random, guide) = (Pool::empty(), Guide::built_in());
    story::write(&random.path("fairlog.db"), story::random(1, 300));
    let views = guide.views.iter().map(|view| format!("select * from {}", view.name));
    let queries: Vec<String> =
        views.chain(guide.cookbook.iter().map(|recipe| recipe.query.clone())).collect();
    // The two print numbers with different digits, and need not give rows in one order.
    let rows = |json: &str| {
        let rows: Vec<serde_json::Map<String, Value>> =
            serde_json::from_str(if json.is_empty() { "[]" } else { json }).unwrap();
        let cell = |value: &Value| {
            value
                .as_f64()
                .map_or_else(|| value.to_string(), |number| format!("{:.5}", number + 0.0))
        };
        let mut rows: Vec<Vec<String>> =
            rows.iter().map(|row| row.values().map(cell).collect()).collect();
        rows.sort();
        rows
    };
    for pool in [eventful(), random] {
        for query in &queries {
            let stock = Command::new("sqlite3")
                .arg("-json")
                .arg(pool.path("fairlog.db"))
                .arg(query)
                .output()
                .unwrap();
            assert!(stock.status.success(), "{query}: {}", String::from_utf8_lossy(&stock.stderr));
            let ours = pool.run_args(&["sql", "-o", "json", query]).expect(0).out;
            assert_eq!(rows(&String::from_utf8_lossy(&stock.stdout)), rows(&ours), "{query}");
        }
    }
}
