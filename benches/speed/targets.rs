//! The work that fairlog has a stated target for.

use std::time::Instant;

use fairlog::{state::State, store::Store};

use crate::{
    harness::{Report, Site, median, per_second, shown},
    peers,
    workloads::{self, Sizes},
};

/// A store with a config and a backlog, on which no round has run.
pub fn undecided(configs: &[(&str, &str)], workload: &str) -> Site {
    let site = Site::new();
    for (name, text) in configs {
        site.file(name, text).run(&["apply", name]);
    }
    site.file("backlog.csv", workload).run(&["demand", "--file", "backlog.csv", "--no-round"]);
    site
}

pub fn round(report: &mut Report) {
    let pool = workloads::pool(10_000, 20, 5);
    let native = [("pool.yaml", pool.as_str())];
    let nova = [native[0], ("nova.conf", "[filter_scheduler]\nhost_subset_size = 1\n")];
    for (work, configs, sizes, target, peer) in [
        (
            "`round`: 100,000 demands of 20 labels in 5 groups onto 10,000 hosts",
            &native[..],
            Sizes::OfLabels,
            "120,000/s",
            "htcondor",
        ),
        (
            "The same, every demand a different size",
            &native,
            Sizes::AllDifferent,
            "30,000/s",
            "htcondor-shapes",
        ),
        (
            "The same, under Nova's default filters and weighers",
            &nova,
            Sizes::OfLabels,
            "25,000/s",
            "nova",
        ),
    ] {
        let site = undecided(configs, &workloads::backlog(100_000, 20, 5, sizes));
        let (time, grants) = (site.time_on_copy(&["round"]), site.count("granted"));
        report.row(
            work,
            &per_second(grants, "grants", time),
            target,
            &peers::compare(peer, &[], grants / time.as_secs_f64()),
        );
    }
}

/// `FAIRLOG_SWF` names a real trace to use in place of the seeded one.
pub fn trace(report: &mut Report) {
    let site = Site::new();
    let seeded = || site.file("seeded.swf", &workloads::swf(30_000)).path("seeded.swf");
    let trace = std::env::var_os("FAIRLOG_SWF")
        .map_or_else(seeded, |path| std::fs::canonicalize(path).unwrap());
    let (name, path) = (trace.file_name().unwrap().display(), trace.to_str().unwrap());
    let time = site.time_afresh(&["simulate", path, "--set", "policy.order=fifo"]);
    let jobs = site.count("granted");
    let peer = peers::compare("accasim", &[path], jobs / time.as_secs_f64());
    report.row(
        &format!("`simulate {name}` with backfill, log written"),
        &per_second(jobs, "jobs", time),
        "45,000/s",
        &peer,
    );
    report.row(
        "`replay` of that",
        &shown(site.time(&["replay"])),
        &format!("under {}", shown(time)),
        "",
    );
}

pub fn long_log(report: &mut Report) {
    let site = Site::new();
    site.file("pool.yaml", &workloads::pool(100, 20, 5))
        .file("jobs.csv", &workloads::stream(2_760_000, 1.6, 20, 5, 1_000));
    let (writing, _) = site.run(&["simulate", "jobs.csv", "--config", "pool.yaml"]);
    let (events, units) = (site.number("select max(seq) from events"), site.count("granted"));
    let log = format!("a log of {} events", indicatif::HumanCount(events as u64));
    report.row(
        &format!("`simulate`, writing {log}"),
        &per_second(events, "events", writing),
        "",
        "",
    );

    let snapshots = site.number("select sum(length(body)) from snapshots");
    let bytes = std::fs::metadata(site.path("fairlog.db")).unwrap().len() as f64 - snapshots;
    let disk =
        format!("{:.0} B, and {:.0}% more for snapshots", bytes / units, 100.0 * snapshots / bytes);
    report.row("Disk for one unit, from arrival to release", &disk, "1,024 B, and 25%", "");

    report.row(
        "`verify` of that log",
        &per_second(events, "events", site.run(&["verify"]).0),
        "500,000/s",
        "",
    );
    let fold = median(|| {
        let (start, mut state) = (Instant::now(), State::default());
        Store::open(&site.path("fairlog.db"))
            .unwrap()
            .records(..)
            .for_each(|record| state.apply(&record.unwrap()).unwrap());
        start.elapsed()
    });
    report.row("The fold alone", &per_second(events, "events", fold), "1,500,000/s", "");
    report.row(
        "`replay`",
        &shown(site.run(&["replay"]).0),
        &format!("under {}", shown(writing)),
        "",
    );
    for args in [&["status"][..], &["demand", "l0"]] {
        report.row(
            &format!("`{}` as a new process, with 1,000 live grants", args[0]),
            &shown(site.time(args)),
            "50 ms",
            "",
        );
    }
}
