//! Writing through the server.

use std::time::{Duration, Instant};

use indicatif::HumanCount;

use crate::{
    harness::{Report, Site, per_second, shown},
    server::{Server, block_on},
    targets::undecided,
    workloads::{self, Sizes},
};

/// One release and its round in a server whose 10,000 hosts are full.
pub fn backlog(report: &mut Report) {
    const RELEASES: u32 = 1_000;
    for (waiting, sizes, of, grants) in [
        (1_000, Sizes::Some(500), "500 sizes", 160_000),
        (1_000_000, Sizes::Some(500), "500 sizes", 160_000),
        (1_000_000, Sizes::AllDifferent, "all-different sizes", 160_000),
        (1_000_000, Sizes::Some(500), "500 sizes", 10_000),
    ] {
        let filler = format!("label,group,count,cpu\nl3,g4,{grants},{}\n", 640_000 / grants);
        let site = undecided(&[("pool.yaml", &workloads::pool(10_000, 20, 5))], &filler);
        site.run(&["round"]);
        site.file("more.csv", &workloads::backlog(waiting, 20, 5, sizes))
            .run(&["demand", "--file", "more.csv"]);
        let server = Server::start(&site, "serve");
        // With one grant on each host a release frees room for many, which is other work.
        let releases = if grants == 160_000 { RELEASES } else { 0 };
        let spent = block_on(async {
            let mut client = server.connect().await;
            let mut before = Duration::ZERO;
            for nth in 0..20 + releases {
                // The first few build the search trees, once.
                before = if nth == 20 { server.cpu_time() } else { before };
                client.send(&format!("POST /v1/grants/{}/release", 1 + nth * 149), "").await;
            }
            server.cpu_time() - before
        });
        let work = format!("{} waiting, of {of}", HumanCount(waiting as u64));
        if releases > 0 {
            let work = format!("Server CPU for a release and its round, {work}");
            report.row(&work, &shown(spent / releases), "1 ms", "");
        }
        let work =
            format!("Peak memory with 10,000 hosts, {} grants and {work}", HumanCount(grants));
        report.row(&work, &format!("{} MiB", server.peak_mib()), "500 MiB", "");
    }
}

const CLIENTS: usize = 64;

const LENGTH: Duration = Duration::from_secs(5);

const ROOMY_POOL: &str = "
hosts: [{name: node, count: 1000, capacity: {cpu: 10000, memory: 10000Gi}}]
labels: [{name: small, resources: {cpu: 1, memory: 1Gi}}]";

#[derive(Clone, Copy, PartialEq)]
enum Load {
    Kept,
    Keyed,
    Released,
}

/// How many demands a second are granted and committed. The clients share the server's machine.
pub fn demands(report: &mut Report) {
    for (load, work) in [
        (Load::Kept, "`POST /v1/demands` from 64 clients"),
        (Load::Keyed, "The same with idempotency keys"),
        (Load::Released, "The same, each released again"),
    ] {
        let site = Site::new();
        site.file("pool.yaml", ROOMY_POOL).run(&["apply", "pool.yaml"]);
        let (server, start) = (Server::start(&site, "serve"), Instant::now());
        let clients = (0..CLIENTS).map(|number| client(&server, number, load, start + LENGTH));
        let mut waits = block_on(futures_util::future::join_all(clients)).concat();
        let (elapsed, cpu) = (start.elapsed(), server.cpu_time());
        drop(server);
        assert_eq!(site.count("granted") as usize, waits.len(), "an answered demand was lost");

        waits.sort_unstable();
        let at = |percent: usize| shown(waits[(waits.len() - 1) * percent / 100]);
        let (rate, each) =
            (per_second(waits.len() as f64, "demands", elapsed), cpu / waits.len() as u32);
        let measured =
            format!("{rate}; p50 {}, p99 {}; {} of CPU each", at(50), at(99), shown(each));
        report.row(work, &measured, "", "");
    }
}

/// How long each of its demands took.
async fn client(server: &Server, number: usize, load: Load, end: Instant) -> Vec<Duration> {
    let (mut client, mut waits) = (server.connect().await, Vec::new());
    while Instant::now() < end {
        let key = match load {
            Load::Keyed => format!(r#","key":"{number}-{}""#, waits.len()),
            _ => String::new(),
        };
        let (start, body) = (Instant::now(), format!(r#"{{"asks":[{{"label":"small"}}]{key}}}"#));
        let answer = client.json("POST /v1/demands", &body).await;
        waits.push(start.elapsed());
        assert_eq!(answer["state"], "granted", "{answer}");
        if load == Load::Released {
            let route = format!("POST /v1/grants/{}/release", answer["grants"][0]["id"]);
            client.send(&route, "").await;
        }
    }
    waits
}
