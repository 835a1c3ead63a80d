//! Files as people save them give the same store as clean ones.

use std::io::Write;

use crate::{after, common::fixture, folder, log};

fn text(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("history/{name}"))).unwrap()
}

fn assert_alike(name: &str, variants: impl IntoIterator<Item = Vec<u8>>) {
    let clean = log(&after(&format!("import {name}")));
    for (number, variant) in variants.into_iter().enumerate() {
        let pool = folder();
        pool.file("variant", variant);
        pool.ok("import variant");
        assert_eq!(log(&pool), clean, "variant {number} of {name}");
    }
}

#[test]
fn every_format_survives_windows() {
    for name in ["quirks.sacct", "quirks.swf", "condor.long", "github-jobs.json", "pods.csv"] {
        let text = format!("\u{feff}{}\r\n", text(name).replace('\n', "\r\n"));
        assert_alike(name, [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into()]);
    }
}

#[test]
fn a_table_survives_a_spreadsheet() {
    let text = text("pods.csv");
    let (header, rows) = text.split_once('\n').unwrap();
    let variants = [
        text.replace(',', ";"),
        text.replace(',', "\t"),
        format!("{}\n{rows}", header.replace('_', " ").to_uppercase()),
        format!("Pods by name, all users\n,,\n{header}\n\n{}", rows.replace('\n', "\n,,,\n")),
        text.replace("4000", "4000.0"),
    ];
    assert_alike("pods.csv", variants.map(String::into_bytes));
}

#[test]
fn a_spreadsheets_days_are_dates_once_that_is_said() {
    let pool = folder();
    pool.file(
        "h.csv",
        "id,submit,start,end\n1,46083.375,46083.5,46084\nTotal,46083.375,46083.5,46084\n",
    );
    pool.run("import h.csv").says(2, "--dates days");
    pool.run("import h.csv --dates days").says(0, "a row of totals");
    assert_eq!(pool.one("select granted_at, wait_s from grants"), "2026-03-02T12:00:00.000Z|10800");
}

#[test]
fn bars_that_could_be_in_either_of_two_columns_are_not_guessed_at() {
    let pool = folder();
    pool.file("h", "JobID|JobName|User|Comment|Start|End|State\n1|a|ana|b|1|2|FAILED\n2|x|ana|y|z|1|2|FAILED\n3|x|ben|y|z|1|2|FAILED\n");
    pool.run("import h").says(0, "the row is malformed (line 4)");
    assert_eq!(pool.sql("select foreign_id, user from demands"), ["1|ana", "2|ana"]);
}

#[test]
fn exports_joined_into_one_file_hold_each_job_once() {
    assert_alike("lab.sacct", [text("lab.sacct").repeat(2).into()]);
}

#[test]
fn a_stray_byte_matters_only_in_a_column_that_is_read() {
    let latin1 = |word: &str| {
        let text = text("quirks.sacct").replacen(word, "caf\0", 1);
        text.bytes().map(|byte| if byte == 0 { 0xe9 } else { byte }).collect::<Vec<_>>()
    };
    assert_alike("quirks.sacct", [latin1("plain")]);
    let pool = folder();
    pool.file("h", latin1("ana"));
    pool.run("import h").says(2, "line 2: column `User`: the text is not UTF-8");
}

#[test]
fn gzip_and_standard_input_are_read_and_a_cut_archive_is_refused() {
    let clean = log(&after("import quirks.swf"));
    let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipper.write_all(text("quirks.swf").as_bytes()).unwrap();
    let (zipped, pool) = (zipper.finish().unwrap(), folder());
    pool.file("cut.swf.gz", &zipped[..zipped.len() - 20]);
    pool.run("import cut.swf.gz").says(2, "cut.swf.gz");
    pool.file("whole.swf.gz", zipped);
    pool.ok("import whole.swf.gz");
    assert_eq!(log(&pool), clean);

    let pool = folder();
    let input = std::fs::File::open(pool.path("quirks.swf")).unwrap();
    assert!(pool.command().args(["import", "-"]).stdin(input).output().unwrap().status.success());
    assert_eq!(log(&pool), clean);
}

#[test]
fn a_bad_workload_is_refused_with_its_place_and_cause() {
    for (workload, message) in [
        ("at,label,count\n0,a,1\n5,a,two\n", "line 3: column `count`: `two` is not a whole number"),
        ("label,durtion\na,5\n", "did you mean `duration`?"),
        ("label,why\na,hello\n", "--map 'ignore=why'"),
        ("label;limit\na;1.500\n", "`1.500` could be 1500 or 1.500"),
        ("at,label\n46083.375,a\n", "--dates days"),
        ("at,label\n0,\"a\n1,b\n", "line 2: a quote is never closed"),
        ("at,count\n0,1\n", "needs a column `label`"),
        ("label;cpu\na;1,500\n", "`1,500` could be 1500 or 1.500"),
        ("{\"label\":\"a\"}\n{\"label\":\"a\",}\n", "line 2: broken JSON"),
        ("", "the file is empty"),
    ] {
        let pool = folder();
        pool.file("w", workload);
        pool.run("simulate w").says(2, message);
    }
}

#[test]
fn tabs_part_the_columns_even_where_their_names_have_blanks() {
    let pool = folder();
    pool.file(
        "h",
        "Job Name\tUser Name\tSubmit Time\tStart Time\tEnd Time\nbig one\tann\t1\t3\t9\n",
    );
    pool.ok("import h");
    assert_eq!(pool.one("select user, wait_s from demands"), "ann|2");
}

#[test]
fn a_status_that_was_saved_as_a_fraction_keeps_its_meaning() {
    let saved = text("condor.long").replace("JobStatus = 3", "JobStatus = 3.0");
    assert_ne!(saved, text("condor.long"));
    assert_alike("condor.long", [saved.into()]);
}

#[test]
fn a_row_of_totals_or_units_is_neither_a_host_nor_an_account() {
    let pool = folder();
    pool.file("units", "host,cpu\n-,-\na,8\n");
    pool.run("import pods.csv --hosts units").says(2, "line 2: the row has neither");
    pool.file("hosts", "host,cpu\na,8\nb,n/a\nTotal,8\n");
    pool.file("shares", text("lab-shares.txt") + "Total|||205\n");
    pool.run("import lab.sacct --hosts hosts --shares shares")
        .says(0, "line 4 is a row of totals")
        .says(0, "it gives no cpu for b");
    assert_eq!(pool.sql("select name from hosts order by 1"), ["a", "b"]);
    let share = "select value ->> 'share' from config_changes where name = 'genomics'";
    assert_eq!(pool.one(share), "0.1");
}

#[test]
fn a_row_of_totals_is_no_part_of_a_workload() {
    let pool = crate::common::Pool::new("hosts: [{name: h}]\nlabels: [{name: a}]");
    pool.file("work.csv", "at,label,count\n0,a,2\n0,a,3\nTotal,,5\n");
    pool.ok("demand --file work.csv");
    assert_eq!(pool.one("select sum(count) from demands"), "5");
}
