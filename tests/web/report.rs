//! The page's files, and the file that `fairlog report` writes.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::common::Pool;

const NAME: &str = "</script><script>alert(1)</script><!--";

fn starved() -> Pool {
    let config = json!({
        "hosts": [{"name": "h", "capacity": {"servers": 1}}],
        "labels": [{"name": NAME, "resources": {"servers": 1}}],
    });
    let pool = Pool::new(&config.to_string());
    pool.run_args(&["demand", NAME, "-n", "2"]).expect(0);
    pool.pass("2h");
    pool
}

fn contents(html: &str) -> Value {
    let (_, rest) = html.split_once(r#"id="report">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn answer(html: &str, name: &str) -> Option<Value> {
    let answers = contents(html)["answers"].as_array().unwrap().clone();
    answers.into_iter().find(|it| it["name"] == name).map(|it| it["answer"].clone())
}

#[test]
fn every_file_of_the_page_is_in_the_binary_and_nothing_else() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/web/page");
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let served = fairlog::web::asset(&format!("/{name}")).map(|(_, bytes)| bytes.to_vec());
        assert_eq!(
            served,
            (!name.ends_with(".d.ts")).then(|| fs::read(entry.path()).unwrap()),
            "{name}"
        );
    }
    assert_eq!(fairlog::web::asset("/"), fairlog::web::asset("/index.html"));
    assert_eq!(fairlog::web::asset("/../mod.rs"), None);
}

#[test]
fn a_report_holds_the_answers_of_the_command_line_and_no_name_as_markup() {
    let pool = starved();
    let html = pool.run_args(&["report", NAME, "--out", "-"]).expect(0).out;
    assert_eq!(html.matches("<script").count(), 3);
    assert!(!html.contains("<!--") && !html.contains(" src="));
    assert_eq!(contents(&html)["pages"][0], json!({"view": "label", "name": NAME, "group": null}));
    let why = pool.run_args(&["why", NAME, "-o", "json"]).expect(0).out;
    let why: Value = serde_json::from_str(&why).unwrap();
    assert_eq!(answer(&html, "why").unwrap()["verdict"], why["verdict"]);
    assert_eq!(answer(&html, "status").unwrap(), pool.json("status"));
    assert!(answer(&html, "fix").is_some());
}

#[test]
fn a_report_holds_no_character_that_would_act_on_a_terminal() {
    let (pool, reason) = (starved(), "\u{9b}2J\u{7f}\u{202e}");
    pool.run_args(&["hold", "g1", "--reason", reason]).expect(0);
    let html = pool.ok("report --no-fix --out -");
    assert!(!html.contains(['\u{9b}', '\u{7f}', '\u{202e}']));
    assert_eq!(answer(&html, "grants").unwrap()[0]["reason"], reason);
}

#[test]
fn a_report_keeps_to_its_window() {
    let pool = starved();
    pool.ok("release g1");
    pool.pass("1h");
    let html = pool.ok("report --since 150m --at 90m --no-fix --out -");
    assert_eq!(answer(&html, "status").unwrap(), pool.json("status --at 90m"));
    assert_eq!(answer(&html, "why").unwrap()["waited_s"], 3_600);
    assert_eq!(answer(&html, "fix"), None);
}

#[test]
fn a_report_replaces_only_a_report() {
    let pool = starved();
    pool.run("report --out fairlog.db").says(2, "is not a report");
    pool.ok("verify");
    pool.run("report nobody").says(1, "there is no label");
    assert!(!pool.path("fairlog-report.html").exists());
    for _ in 0..2 {
        pool.run("report").says(0, "wrote fairlog-report.html");
    }
    pool.run("report --out nowhere/report.html").says(255, "nowhere: No such file");
}
