//! `bisect`.

use serde_json::Value;

use crate::{CI, common::Pool, order_changed, says};

fn bisect(pool: &Pool, args: &[&str], status: i32) -> Value {
    serde_json::from_str(
        &pool.run_args(&[&["bisect", "-o", "json"], args].concat()).expect(status).out,
    )
    .unwrap()
}

#[test]
fn starvation_is_traced_to_its_round_and_its_setting() {
    let pool = order_changed();
    let found = pool.json("bisect --starved f20 --for 1h");
    let expected = pool.one(
        "select min(id) from rounds where unixepoch(at) >= 3600 + (select unixepoch(max(granted_at)) from grants where label = 'f20')",
    );
    assert_eq!(found["round"].to_string(), expected);
    assert_eq!(
        (&found["last_change"]["revision"], &found["onset"]["revision"]["revision"]),
        (&6.into(), &4.into())
    );
    assert_eq!(found["last_change"]["summary"], "policy.max-hold-age set to 1d");
    pool.run("bisect --starved f20 --for 1d").says(1, "never waited 1d");
    pool.run("bisect --starved f2").says(1, "did you mean `f20`?");

    let query = "select count(*) < 5 from grants where label = 'f20'";
    let run = format!("'{}' sql \"{query}\" -o csv | grep -x 0", env!("CARGO_BIN_EXE_fairlog"));
    for harm in [&["--starved", "f20", "--for", "2h"][..], &["--bad", query], &["--run", &run], &[]]
    {
        let blame = bisect(&pool, &[&["--policy", "1", "7"], harm].concat(), 0);
        assert_eq!(blame["culprits"].as_array().unwrap().len(), 1, "{blame:#}");
        assert_eq!(blame["culprits"][0]["setting"], "policy.order");
        assert_eq!(blame["harmless"].as_array().unwrap().len(), 5);
    }
    pool.run("bisect --policy 1 3 --starved f20 --for 2h")
        .says(1, "The bad config does not do the harm");
    pool.run("bisect --policy 4 7 --starved f20 --for 2h").says(1, "The good config also");
    pool.run_args(&["bisect", "--policy", "1", "7", "--run", "exit 125"])
        .says(2, "cannot judge the bad config");
    pool.run("bisect --policy 1 9").says(1, "there is no config revision 9");
    pool.run("bisect --policy 2 2").says(2, "do not differ");

    pool.file("good.yaml", CI);
    pool.file("bad.yaml", "policy: {order: proportional, patience: 5m}");
    says(&pool.ok("bisect --policy good.yaml bad.yaml"), "policy.order from fair to proportional");
}

#[test]
fn two_settings_that_harm_only_together_are_both_blamed() {
    let config = |capacity, size, zone| {
        format!(
            "hosts: [{{name: h, capacity: {{cpu: {capacity}}}, attributes: {{zone: {zone}}}}}]
labels: [{{name: long, resources: {{cpu: {size}}}}}, {{name: short, resources: {{cpu: 2}}}}]"
        )
    };
    let pool = Pool::simulated(&config(8, 2, "a"), "at,label,duration\n0,long,9000\n1,short,60\n");
    pool.file("bad.yaml", config(5, 4, "b"));
    let blame = pool.json("bisect --policy 1 bad.yaml --starved short");
    let settings: Vec<_> =
        blame["culprits"].as_array().unwrap().iter().map(|it| &it["setting"]).collect();
    assert_eq!(settings, ["hosts[h].capacity", "labels[long].resources"]);
}

/// f20 waits in rounds 3 and 4, and again from round 7 on.
fn flipping() -> Pool {
    let pool = Pool::new(CI);
    for line in [
        "demand precise -n 2",
        "demand f20",
        "hold g1",
        "release g1",
        "hold g2",
        "demand f20",
        "unhold g2",
        "hold g2",
    ] {
        pool.pass("1m");
        pool.ok(line);
    }
    pool
}

const WAITS: &str = "select count(*) from demands where state = 'waiting'";

#[test]
fn a_query_that_flips_back_gives_the_true_first_round() {
    let pool = flipping();
    let found = bisect(&pool, &["--bad", WAITS], 0);
    assert_eq!((&found["round"], &found["search"]), (&3.into(), &"scan".into()));
    assert_eq!(found["events"][0]["kind"], "demanded");
    assert_eq!(bisect(&pool, &["--bad", WAITS, "--since", "r4"], 0)["round"], 7);
    assert_eq!(bisect(&pool, &["--bad", WAITS, "--at", "r2"], 1)["round"], Value::Null);
    pool.run_args(&["bisect", "--bad", "select nothing"]).says(2, "SQL");
}

#[test]
fn a_command_is_asked_as_git_would_ask_it() {
    let pool = flipping();
    let binary = env!("CARGO_BIN_EXE_fairlog");
    let check = format!("cd / && '{binary}' sql \"{WAITS}\"  -o csv | grep -x 0");
    let found = bisect(&pool, &["--run", &check], 0);
    assert_eq!((&found["round"], &found["search"]), (&7.into(), &"binary".into()));
    says(&found["verdict"].to_string(), "assumes that bad stays bad");
    assert_eq!(bisect(&pool, &["--run", &check, "--scan"], 0)["round"], 3);
    let skips = "case $FAIRLOG_AT in r[1-4]) exit 0;; r5) exit 125;; *) exit 1;; esac";
    pool.run_args(&["bisect", "--run", skips]).says(0, "could not be tested");
    pool.run_args(&["bisect", "--run", "exit 127"]).says(2, "stopped the search at r9");
}
