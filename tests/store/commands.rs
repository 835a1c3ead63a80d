//! What the everyday commands do and say.

use crate::{CONFIG, common::Pool, files_in, long_log};

#[test]
fn apply_says_what_changed_and_records_only_that() {
    let pool = Pool::new(CONFIG);
    assert!(pool.apply(CONFIG).contains("nothing changed"));
    let output = pool.apply("hosts: [{name: cloud, capacity: {servers: 5}}]");
    assert!(output.contains("~ hosts[cloud]  capacity: servers=2 -> servers=5"), "{output}");
    assert!(
        output.contains("no file mentions them (--prune removes them): labels[job]"),
        "{output}"
    );
    assert_eq!(
        pool.sql(
            "select json_array_length(body, '$.changes') from events where kind = 'configured'"
        ),
        ["2", "1"]
    );
    assert!(pool.ok("apply config.yaml --prune").contains("- labels[job]"));
}

#[test]
fn only_apply_creates_a_store_and_only_when_it_succeeds() {
    let pool = Pool::empty();
    for command in ["status", "demand job", "round", "log", "verify"] {
        pool.run(command).says(1, "there is no store at fairlog.db");
    }
    pool.file("bad.yaml", "labels: [{name: x, weight: 0}]");
    pool.run("apply bad.yaml").says(2, "labels[x]");
    pool.file("good.yaml", CONFIG);
    pool.run("apply good.yaml --dry-run").says(0, "+ hosts[cloud]");
    assert_eq!(files_in(&pool), ["bad.yaml", "good.yaml"]);
    pool.ok("apply good.yaml");
    pool.ok("status");
    pool.one("select 1");
    assert_eq!(files_in(&pool), ["bad.yaml", "fairlog.db", "good.yaml"]);
}

#[test]
fn a_key_gives_the_first_demand_again_or_names_what_differs() {
    let pool = Pool::new(CONFIG);
    let first = pool.ok("demand job --key build-7");
    pool.pass("1m");
    assert_eq!(pool.ok("demand job --key build-7"), first);
    pool.ok("release g1");
    pool.run("demand job --key build-7").says(1, "d1 is done");
    pool.run("demand job --key build-7 --priority 3").says(2, "differs in priority");
    let rejected = pool.run("demand nothing --key build-8").expect(1).out;
    assert_eq!(pool.run("demand nothing --key build-8").expect(1).out, rejected);
    assert_eq!(pool.one("select count(*) from demands"), "2");
}

#[test]
fn a_file_of_demands_is_one_round_and_can_be_retried() {
    let pool = Pool::new(CONFIG);
    pool.file("work.csv", "label,priority\njob,0\njob,1\njob,2\n");
    pool.ok("demand --file work.csv --key batch");
    pool.ok("demand --file work.csv --key batch");
    assert_eq!(pool.sql("select id, state from demands"), ["1|waiting", "2|granted", "3|granted"]);
}

#[test]
fn dry_runs_and_idle_rounds_store_nothing() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand job -n 2");
    pool.ok("demand job");
    let before = pool.one("select count(*) from events");
    pool.run("release g1 --dry-run").says(0, "g3 job on cloud for d2");
    pool.pass("1h");
    pool.ok("round");
    assert_eq!(pool.one("select count(*) from events"), before);
}

#[test]
fn a_command_is_done_whole_or_not_at_all() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand job -n 2");
    pool.run("release g1 g9").says(1, "there is no grant g9");
    pool.ok("release 1 g1");
    pool.run("release g2 g1").says(1, "grant g1 has already ended");
    assert_eq!(pool.sql("select state from grants"), ["released", "in-use"]);
}

#[test]
fn time_never_runs_backwards() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand job --now 2020-01-01T00:00:00Z");
    assert_eq!(
        pool.one("select count(distinct at), min(at) from events"),
        "1|2026-01-01T00:00:00.000Z"
    );
}

#[test]
fn reading_commands_look_at_the_past() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand job -n 3");
    pool.pass("1h");
    pool.ok("release g1 g2");
    for at in ["r2", "2", "2026-01-01T00:30:00Z", "2026-01-01T00:30", "30m"] {
        assert_eq!(pool.json(&format!("status --at {at}"))["labels"][0]["waiting"], 1, "{at}");
        assert_eq!(pool.json(&format!("list grants --at {at}"))[0]["id"], 1, "{at}");
    }
    assert_eq!(pool.json("list grants")[0]["id"], 3);
    pool.run("status --at r9").says(1, "there is no round r9");
    pool.run("release g3 --at r2").says(2, "the past cannot be written to");
}

#[test]
fn hosts_that_are_alike_are_still_counted_apart() {
    let pool = Pool::new(&CONFIG.replace("name: cloud", "name: cloud, count: 3"));
    pool.ok("demand job -n 4");
    let hosts = pool.json("list hosts");
    let used =
        hosts.as_array().unwrap().iter().map(|host| format!("{} {}", host["name"], host["in_use"]));
    assert_eq!(used.collect::<Vec<_>>(), [r#""cloud-1" 2"#, r#""cloud-2" 1"#, r#""cloud-3" 1"#]);
    assert_eq!(pool.json("status")["resources"][0]["free"], 2.0);
}

#[test]
fn listings_agree_with_the_views() {
    let pool = Pool::new(CONFIG);
    for command in
        ["demand job", "demand job -n 2", "demand job", "demand job", "release g1", "cancel d3"]
    {
        pool.pass("1m");
        pool.ok(command);
    }
    pool.run("demand nothing").expect(1);
    for noun in ["demands", "grants"] {
        let listed = pool.json(&format!("list {noun} --all"));
        let listed = listed
            .as_array()
            .unwrap()
            .iter()
            .map(|row| format!("{}|{}", row["id"], row["state"].as_str().unwrap()));
        assert_eq!(
            listed.collect::<Vec<_>>(),
            pool.sql(&format!("select id, state from {noun} order by id"))
        );
    }
    assert_eq!(
        pool.json("list rounds -n 2")[1]["id"].to_string(),
        pool.one("select max(id) from rounds")
    );
}

#[test]
fn the_log_is_filtered_by_what_its_events_are_about() {
    let pool = long_log();
    let kinds = |filter: &str| {
        let events = pool.json(&format!("log {filter}"));
        events
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds("--demand d7"), ["demanded", "granted", "ended"]);
    assert_eq!(kinds("--grant g7"), ["granted", "ended"]);
    assert_eq!(kinds("--kind created,configured -n 5"), ["created", "configured"]);
    assert_eq!(kinds("--label job --kind ended -n 2"), ["ended", "ended"]);
    assert_eq!(kinds("--round r1"), ["round", "granted"]);
    pool.run("log --kind grant").says(2, "did you mean `granted`");
}

#[test]
fn following_prints_what_is_appended() {
    use std::io::{BufRead, BufReader};
    let pool = Pool::new(CONFIG);
    let mut follower = pool
        .command()
        .args(["log", "--follow", "-o", "json"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("created"));
    pool.ok("demand job");
    assert!(lines.any(|line| line.contains(r#""kind":"granted""#)));
    follower.kill().unwrap();
    follower.wait().unwrap();
}

#[test]
fn a_long_round_is_stored_whole_and_its_dry_run_not_at_all() {
    let pool = Pool::new(&CONFIG.replace("servers: 2", "servers: 5000"));
    pool.ok("demand job -n 5000 --dry-run");
    assert_eq!(pool.one("select count(*) from grants"), "0");
    pool.ok("demand job -n 5000");
    assert_eq!(pool.one("select count(*), count(distinct round) from grants"), "5000|1");
    pool.ok("verify");
}

#[test]
fn snapshots_take_under_a_quarter_of_the_log() {
    let pool = long_log();
    let sizes = "select count(*) > 0, sum(length(body)) * 4 < (select sum(length(body) + length(at) + length(kind)) from events) from snapshots";
    assert_eq!(pool.one(sizes), "1|1");
}

#[test]
fn a_history_is_not_a_file_of_demands() {
    let pool = Pool::new(CONFIG);
    pool.file("jobs.csv", "label,submit,duration\njob,0,60\njob,never,60\n");
    pool.run("demand --file jobs.csv").says(2, "a history is for `fairlog import`");
    assert_eq!(pool.one("select count(*) from demands"), "0");
}

#[test]
fn the_columns_of_a_query_keep_their_names() {
    let ran = Pool::new(CONFIG).run_args(&["sql", r#"select null as "late?", 'x' as ">1h""#]);
    assert_eq!(ran.out, "late?  >1h\n       x\n");
}
