//! Merging, and leaving a store as it was.

use std::{fs, process::Stdio, thread, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{after, common::Pool, folder};

const HEADER: &str = "JobID|Account|Submit|Start|End|State|NCPUS|NodeList\n";

fn sacct(pool: &Pool, name: &str, rows: &str) {
    pool.file(name, format!("{HEADER}{}", rows.replace('@', "2026-03-02T")));
}

#[test]
fn a_later_export_adds_what_is_new_and_keeps_the_hosts_that_were_given() {
    let pool = folder();
    sacct(
        &pool,
        "monday",
        "1|a|@09:00:00|@09:00:00|@09:30:00|COMPLETED|4|gpu01\n\
         2|a|@09:10:00|@09:30:00|Unknown|RUNNING|4|gpu01\n\
         3_[1-2]|a|@09:20:00|Unknown|Unknown|PENDING|4|None assigned\n",
    );
    sacct(
        &pool,
        "tuesday",
        "0|a|@08:00:00|@11:00:00|@12:00:00|COMPLETED|4|gpu02\n\
         2|a|@09:10:00|@09:30:00|@10:30:00|COMPLETED|4|gpu01\n\
         3_1|a|@09:20:00|@10:30:00|@11:00:00|FAILED|4|gpu01\n",
    );
    pool.ok("import monday --hosts lab-nodes.txt");
    let answer = pool.json("import tuesday");
    assert_eq!(answer["merged"].to_string(), r#"{"new":1,"updated":2,"known":0,"lost":1}"#);
    assert_eq!(answer["resources"][0]["capacity"], 64.0);
    let demands = "select foreign_id, state, wait_s from demands";
    let expected = ["0|done|10800", "1|done|0", "2|done|1200", "3_1|done|4200", "3_2|waiting|null"];
    assert_eq!(pool.sql(demands), expected);
    pool.run("import monday").says(0, "0 new, 0 updated, 4 already known");
    assert_eq!(pool.sql(demands), expected);
}

#[test]
fn history_enters_only_an_observed_store_and_nothing_else_does() {
    let live = Pool::new("hosts: [{name: h, capacity: {cpu: 1}}]");
    sacct(&live, "h", "1|a|@09:00:00|@09:00:00|@09:30:00|COMPLETED|4|n1\n");
    live.run("import h").says(2, "is a live store");
    live.file("notes.txt", "not a store");
    live.run("import h --db notes.txt").expect(2);
    assert_eq!(fs::read(live.path("notes.txt")).unwrap(), b"not a store");

    let observed = after("import lab.sacct");
    observed.run("demand gpu").expect(2);
    observed.run("simulate lab.sacct").says(2, "already exists");
}

#[test]
fn a_failed_or_interrupted_import_leaves_the_store_as_it_was() {
    let pool = after("import pods.csv");
    let rows = (0..40_000).map(|n| format!("{n},{},{}\n", n + 1, n + 9));
    pool.file("long.csv", format!("submit,start,end\n{}", String::from_iter(rows)));
    let files = || fs::read_dir(pool.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    let (store, count) = (fs::read(pool.path("fairlog.db")).unwrap(), files().count());

    pool.run("import long.csv --set policy.order=nonsense").expect(2);
    let mut child =
        pool.command().args(["import", "long.csv"]).stderr(Stdio::null()).spawn().unwrap();
    while !files().any(|name| name.to_string_lossy().ends_with(".partial")) {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(2));
    }
    let pid = Pid::from_raw(child.id().cast_signed());
    kill(pid, Signal::SIGSTOP).unwrap();
    let rival = pool.run("import pods.csv");
    [Signal::SIGINT, Signal::SIGCONT].into_iter().for_each(|signal| kill(pid, signal).unwrap());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    rival.says(255, "another import");
    assert!(fs::read(pool.path("fairlog.db")).unwrap() == store);
    assert_eq!(files().count(), count);
}

#[test]
fn what_a_killed_import_left_is_removed_by_the_next() {
    let pool = folder();
    let rows = (0..40_000).map(|n| format!("{n},{},{}\n", n + 1, n + 9));
    pool.file("long.csv", format!("submit,start,end\n{}", String::from_iter(rows)));
    let has_partial = || {
        let mut files = fs::read_dir(pool.path("")).unwrap();
        files.any(|file| file.unwrap().path().extension().is_some_and(|it| it == "partial"))
    };
    let mut child = pool.command().args(["import", "long.csv"]).spawn().unwrap();
    while !has_partial() {
        assert_eq!(child.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(2));
    }
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGSTOP).unwrap();
    pool.ok("import pods.csv --db other.db");
    assert!(has_partial(), "its maker still lives");
    child.kill().unwrap();
    child.wait().unwrap();
    pool.ok("import pods.csv");
    assert!(!has_partial());
}

#[test]
fn the_same_jobs_in_another_zone_are_refused_and_not_doubled() {
    let pool = after("import lab.sacct");
    let before = pool.one("select count(*) from demands");
    pool.run("import lab.sacct --tz Europe/Berlin").says(2, "but 1h apart").says(2, "a new --db");
    assert_eq!(pool.one("select count(*) from demands"), before);

    // A job that runs each night has the same name, and often the same wait.
    for day in [1, 2] {
        let time = format!("2026-03-0{day} 02:00");
        pool.file("night.csv", format!("id,submit,start,end\nbackup,{time},{time},{time}:30\n"));
        pool.ok("import night.csv --db nights.db");
    }
}

#[test]
fn a_file_that_is_read_again_with_a_better_map_corrects_its_jobs() {
    let pool = folder();
    pool.file("jobs.csv", "id,submit,start,end,Kerne,Abteilung\n1,10,20,30,4,a\n2,10,20,40,8,b\n");
    pool.run("import jobs.csv").says(0, "not read: Kerne, Abteilung");
    let again = "import jobs.csv --map cpu=Kerne,group=Abteilung";
    pool.run(again).says(0, "0 new, 2 updated");
    pool.run(again).says(0, "0 updated, 2 already known");
    pool.run("import jobs.csv").says(0, "0 updated, 2 already known");
    assert_eq!(pool.sql("select group_name, resources ->> 'cpu' from grants"), ["a|4", "b|8"]);
}

#[test]
fn no_sample_changes_when_it_is_imported_twice() {
    for line in [
        "lab.sacct",
        "lab.sacct --hosts lab-nodes.txt --shares lab-shares.txt",
        "github-jobs.json",
        "pods.csv",
    ] {
        after(&format!("import {line}")).run(&format!("import {line}")).says(0, "0 new, 0 updated");
    }
}
