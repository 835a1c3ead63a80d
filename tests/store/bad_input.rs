//! Input that is wrong, too large or hostile gets a clear refusal, and text stays text.

use std::process::Stdio;

use crate::{CONFIG, common::Pool, long_log};

#[test]
fn demands_beyond_the_limits_are_refused() {
    let pool = Pool::new(CONFIG);
    let long_name = format!("demand job --group {}", "g".repeat(300));
    for (line, message) in [
        ("demand job -n 4000000000", "the limit is 1000000"),
        ("demand job -n 99999999999", "invalid value"),
        ("demand job -n 0", "at least one unit"),
        ("demand job --resource cpu=99999999999999999999", "too large"),
        ("demand job --resource memory=9Ei", "too large"),
        ("demand job --resource cpu=-1", "negative"),
        ("demand job --resource cpu", "--resource cpu=8"),
        ("demand job --limit soon", "not a length of time"),
        ("release d1", "not a grant id"),
        ("status --at yesterday", "is not a round"),
        (&long_name, "the limit is 255"),
    ] {
        pool.run(line).says(2, message);
    }
    assert_eq!(pool.one("select count(*) from demands"), "0");
}

#[test]
fn configs_beyond_the_limits_are_refused() {
    let pool = Pool::new(CONFIG);
    let deep = format!(
        "hosts: [{{name: h, attributes: {{a: {}{}}}}}]",
        "[".repeat(5000),
        "]".repeat(5000)
    );
    for config in [
        "hosts: [{name: h, count: 1000000000}]",
        "hosts: [{name: h, capacity: {cpu: 1e30}}]",
        "labels: [{name: x, weight: .nan}]",
        "labels: [{name: x, weight: .inf}]",
        "labels: [{name: x, min-ready: 4000000000}]",
        "groups: [{name: g, share: .nan}]",
        &format!("hosts: [{{name: h, capacity: {{cpu: {}}}}}]", "x".repeat(100_000)),
        &deep,
    ] {
        pool.file("bad.yaml", config);
        let refused = pool.run("apply bad.yaml").expect(2);
        assert!(
            refused.err.starts_with("error: ") && refused.err.len() < 2_000,
            "{config}: {}",
            refused.err
        );
    }
    assert_eq!(pool.one("select count(*) from events where kind = 'configured'"), "1");
}

#[test]
fn a_billion_gpus_are_counted_and_not_numbered() {
    let pool = Pool::empty();
    let config =
        "hosts: [{name: h, capacity: {gpu: 1e9}}]\nlabels: [{name: g, resources: {gpu: 1}}]";
    assert!(pool.apply(config).contains("no grant names its devices on: h"));
    assert_eq!(pool.ok("demand g --resource gpu=999999999"), "d1 granted: g1 on h\n");
}

#[test]
fn the_largest_quantities_and_times_do_not_overflow() {
    let pool = Pool::new(
        "hosts: [{name: h, count: 300, capacity: {memory: 63Pi}}]\nlabels: [{name: all, resources: {memory: 63Pi}}]",
    );
    pool.ok("demand all -n 299 --gang --limit 500000000000");
    pool.ok("demand all -n 300 --gang --priority 2147483647");
    pool.ok("demand all -n 1000000 --priority -2147483648");
    pool.ok("hold g1 --for 500000000000");
    for command in
        ["status", "list hosts", "list grants", "list groups", "why all", "verify", "replay"]
    {
        pool.ok(command);
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let pool = Pool::new(CONFIG);
    let hostile = "\u{1b}[2J\u{9b}31m\u{202e}\nforged line";
    let mut printed = vec![
        pool.run_args(&["demand", hostile]).says(2, "control character"),
        pool.run_args(&["drain", hostile]).expect(1),
    ];
    pool.ok("demand job");
    printed.push(pool.run_args(&["hold", "g1", "--reason", hostile]).expect(0));
    for format in ["table", "json", "csv"] {
        for command in
            [&["list", "grants"][..], &["log"], &["sql", "select body ->> 'reason' from events"]]
        {
            printed.push(pool.run_args(&[command, &["-o", format]].concat()).expect(0));
        }
    }
    for ran in printed {
        assert!(
            !(ran.out.clone() + &ran.err).contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{ran:?}"
        );
    }
    assert!(!pool.ok("list grants").contains("\nforged"));
    assert_eq!(pool.json("list grants")[0]["reason"], hostile);
}

#[test]
fn text_is_not_a_formula_in_a_spreadsheet() {
    let pool = Pool::new(CONFIG);
    pool.ok("demand job --user =cmd() --priority -3");
    assert!(pool.ok("list demands -o csv").contains(",'=cmd(),-3,"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let pool = long_log();
    for args in [
        &["log"][..],
        &["list", "grants", "--all", "-o", "json"],
        &["sql", "select * from events", "-o", "csv"],
        &["export", "-"],
        &["completions", "bash"],
    ] {
        let mut child = pool
            .command()
            .args(args)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

#[test]
fn a_request_for_too_many_units_in_all_is_refused() {
    let pool = Pool::new(CONFIG);
    pool.file("many.csv", format!("label,count\n{}", "job,1000000\n".repeat(6)));
    pool.run("demand --file many.csv").says(2, "6000000 units at once; the limit is 5000000");
    assert_eq!(pool.one("select count(*) from demands"), "0");
}
