//! Files that would fill memory or the stack.

use std::io::Write;

use crate::folder;

#[test]
fn a_row_with_no_end_is_refused_in_every_syntax() {
    let pool = folder();
    let swf = format!("{}\n", "1 ".repeat(18));
    for (start, filler) in [
        ("submit,start,end\n1,2,", "3"),
        ("JobID|Start|End\n1|2|", "3"),
        ("QDate = 1\n", &format!("Args = {}\n", "x".repeat(999))),
        (&swf, "1"),
    ] {
        pool.file("h", start.to_owned() + &filler.repeat((17 << 20) / filler.len()));
        pool.run("import h").says(2, "one row is over the limit of 16 MiB");
    }
    // The quote is closed, but only past the limit.
    let lines = format!("{}\n", "3".repeat(1 << 10)).repeat(17 << 10);
    pool.file("h", format!("submit,start,end\n1,2,\"{lines}\"\n"));
    pool.run("import h").says(2, "line 2: a quote is never closed");
}

#[test]
fn a_small_archive_of_endless_text_is_refused() {
    let mut zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    zipper.write_all(format!(";{}\n", " ".repeat(1 << 20)).as_bytes()).unwrap();
    let (member, pool) = (zipper.finish().unwrap(), folder());
    pool.file("bomb.gz", member.repeat(1_000));
    pool.run("apply bomb.gz").says(2, "unzips to over 500 times its size");
}

#[test]
fn what_is_too_wide_too_deep_or_too_many_is_refused() {
    let chain: String = (1..100).map(|number| format!("a{number}|a{}|1\n", number - 1)).collect();
    for (text, line, message) in [
        (format!("label{}\n", ",x".repeat(5_000)), "simulate f", "5001 columns; the limit is 4096"),
        (
            format!("{}1{}", "{\"\":".repeat(100_000), "}".repeat(100_000)),
            "import f",
            "when jobs ran",
        ),
        ("submit,start,end,count\n1,2,3,4000000000\n".into(), "import f", "its count is too large"),
        ("host,cpu\nn[1-4000000000],1\n".into(), "import pods.csv --hosts f", "a million hosts"),
        (
            format!("host,model\nn[1-99999],{}\n", "x".repeat(4_000)),
            "import pods.csv --hosts f",
            "limit of 256 MiB",
        ),
        ("submit,start,end,host\n1,2,3,n[1-300000]\n".into(), "import f", "the limit is 250000"),
        (
            format!("label,count\n{}", "a,1000000\n".repeat(100)),
            "simulate f",
            "line 22: it takes the workload past the limit of 20000000 units",
        ),
        ("count,cpu\n1000000000,1\n".into(), "import pods.csv --hosts f", "limit of 1000000 hosts"),
        (
            format!("Account|ParentName|Share\n{chain}"),
            "import lab.sacct --shares f",
            "more than 64",
        ),
    ] {
        let pool = folder();
        pool.file("f", text);
        pool.run(line).says(2, message);
    }
}

#[test]
fn too_many_rows_are_refused_before_any_is_read() {
    let pool = folder();
    // A reader would stop at the first row, which is bad.
    pool.file("long.csv", format!("label,count\na,x\n{}", "a\n".repeat(20_002_000)));
    pool.run("simulate long.csv").says(2, "long.csv: it has more rows than the limit of 20000000");
}

#[test]
fn a_simulation_that_would_only_replace_warm_grants_is_refused() {
    let pool = folder();
    pool.file(
        "pool.yaml",
        "hosts: [{name: h}]\nlabels: [{name: l, min-ready: 100, max-ready-age: 1}]",
    );
    pool.file("year.csv", "at,label\n0,l\n31536000,l\n");
    pool.run("simulate year.csv --config pool.yaml").says(2, "max-ready-age would replace some");
    assert!(!pool.path("fairlog.db").exists());
}
