//! Reading, at one size and at ten times that.

use std::time::Instant;

use crate::{
    harness::{Report, Site, median},
    server::{Server, block_on},
    targets::undecided,
    workloads::{self, Sizes},
};

const COMMANDS: &[&[&str]] = &[
    &["status"],
    &["status", "--at", "r9000"],
    &["list", "groups", "--at", "r9000"],
    &["list", "demands", "--all"],
    &["list", "grants", "--all"],
    &["log", "--label", "l7"],
    &["log", "--demand", "d9000"],
    &["list", "rounds"],
    &["why"],
    &["why", "--user", "u3"],
    &["why", "l7"],
    &["why", "d9000"],
    &["explain", "g9000"],
    &["profile"],
    &["bisect", "--starved", "l7", "--for", "5s"],
    &["verify"],
    &["replay"],
    &["replay", "--set", "policy.order=fifo"],
    &["export", "-"],
    &["report", "--no-fix", "--out", "-"],
];

/// What the web page asks for, beside the queries that the commands make.
const ROUTES: &[(&str, &str)] = &[
    ("POST /v1/query/timeline", "{}"),
    ("POST /v1/query/lines", r#"{"tail": 200}"#),
    ("GET /v1/demands", ""),
    ("GET /v1/grants", ""),
];

/// Every way to read the log of a small, busy pool.
pub fn long_log(report: &mut Report) {
    let sites = [1, 10].map(|scale| {
        let site = Site::new();
        site.file("pool.yaml", &workloads::pool(20, 20, 5))
            .file("jobs.csv", &workloads::stream(17_000 * scale, 0.47, 20, 5, 100));
        site
    });
    let simulate = ["simulate", "jobs.csv", "--config", "pool.yaml"];
    let times = sites.each_ref().map(|site| site.time_afresh(&simulate));
    let events = indicatif::HumanCount(sites[0].number("select max(seq) from events") as u64);
    report.growth(&format!("`simulate` of a full pool, writing {events} events"), times);
    for args in COMMANDS {
        report
            .growth(&format!("`{}`", args.join(" ")), sites.each_ref().map(|site| site.time(args)));
    }

    let views = "select name from sqlite_schema where type = 'view'";
    for view in sites[0].run(&["sql", views, "-o", "csv"]).1.lines().skip(1) {
        // Every column of every row is worked out, and nothing is printed.
        let query =
            format!("with every as materialized (select * from {view}) select count(*) from every");
        let times = sites.each_ref().map(|site| site.time(&["sql", &query, "--timeout", "10m"]));
        report.growth(&format!("All of the view `{view}`"), times);
    }

    routes(report, &sites, "ui", ROUTES);
}

/// A full pool of 350 hosts with 10,000 demands, of which a third wait, and then ten times that.
pub fn large_state(report: &mut Report) {
    let sites = [1, 10].map(|scale| {
        let backlog = workloads::backlog(10_000 * scale, 20, 5, Sizes::OfLabels);
        let site = undecided(&[("pool.yaml", &workloads::pool(350 * scale, 20, 5))], &backlog);
        site.run(&["round"]);
        site
    });
    for args in [
        &["status"][..],
        &["list", "groups"],
        &["why", "l7"],
        &["explain", "g900"],
        &["demand", "l7"],
    ] {
        let work = format!("`{}` with 10,000 live demands", args.join(" "));
        report.growth(&work, sites.each_ref().map(|site| site.time(args)));
    }
    let live = [
        ("GET /metrics", ""),
        ("GET /v1/demands", ""),
        ("POST /v1/demands", r#"{"asks":[{"label":"l7"}]}"#),
    ];
    routes(report, &sites, "serve", &live);
}

fn routes(report: &mut Report, sites: &[Site; 2], command: &str, routes: &[(&str, &str)]) {
    let servers = sites.each_ref().map(|site| Server::start(site, command));
    for (route, body) in routes {
        let time = |server: &Server| {
            let start = Instant::now();
            block_on(async { server.connect().await.send(route, body).await });
            start.elapsed()
        };
        let times = servers.each_ref().map(|server| median(|| time(server)));
        report.growth(&format!("`{route}` of `{command}`"), times);
    }
}
