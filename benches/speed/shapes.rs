//! Work that nothing was tuned to, at two sizes, to show how its cost grows.

use std::fmt::Write;

use crate::{
    harness::{Report, Site},
    targets::undecided,
    workloads::{self, Sizes},
};

/// One round of 10,000 demands on 1,000 hosts, and then of ten times both.
pub fn rounds(report: &mut Report) {
    let plain = |scale: usize| workloads::backlog(10_000 * scale, 20, 5, Sizes::OfLabels);
    let pool = |scale: usize| workloads::pool(1_000 * scale, 20, 5);
    let mut measure = |work: &str, prepare: &dyn Fn(usize) -> Site| {
        report.growth(
            &format!("`round`, {work}"),
            [1, 10].map(|scale| prepare(scale).time_on_copy(&["round"])),
        );
    };
    let on = |config: String, workload: String| undecided(&[("pool.yaml", &config)], &workload);
    measure("1,000 groups", &|scale| {
        on(
            workloads::pool(500 * scale, 20, 1_000),
            workloads::backlog(10_000 * scale, 20, 1_000, Sizes::OfLabels),
        )
    });
    measure("1,000 labels", &|scale| {
        on(
            workloads::pool(1_000 * scale, 1_000, 5),
            workloads::backlog(10_000 * scale, 1_000, 5, Sizes::OfLabels),
        )
    });
    measure("twice the demand that fits", &|scale| {
        on(workloads::pool(350 * scale, 20, 5), plain(scale))
    });
    measure("pack", &|scale| on(pool(scale) + "placement: {prefer: pack}", plain(scale)));
    for order in ["fifo", "fair-share", "lottery"] {
        measure(order, &|scale| {
            on(format!("{}policy: {{order: {order}}}", pool(scale)), plain(scale))
        });
    }
    measure("anti-affinity within each label", &|scale| {
        let mut config = pool(scale);
        for label in 0..20 {
            config = config.replace(
                &format!("name: l{label},"),
                &format!("name: l{label}, affinity: [{{apart: [l{label}]}}],"),
            );
        }
        on(config, plain(scale))
    });
    for (work, together) in [("gangs of 8", ""), ("gangs of 8, each on one host", "host")] {
        measure(work, &|scale| {
            let mut rows = "label,group,count,gang,together\n".to_owned();
            for gang in 0..1_250 * scale {
                writeln!(rows, "l{},g{},8,true,{together}", gang % 20, gang % 5).unwrap();
            }
            on(pool(scale), rows)
        });
    }
    let behind_full_pool = |policy: &str, scale: usize| {
        let site = on(
            format!("{}{policy}", workloads::pool(100 * scale, 20, 5)),
            format!("label,group,count\nl3,g4,{}\n", 1_600 * scale),
        );
        site.run(&["round"]);
        site.file("more.csv", &workloads::backlog(10_000 * scale, 20, 4, Sizes::AllDifferent));
        site.run(&["demand", "--file", "more.csv", "--no-round"]);
        site
    };
    measure("a backlog that fits nowhere", &|scale| behind_full_pool("", scale));
    for (work, policy) in [
        ("the same without backfill", "policy: {backfill: false}"),
        ("preempting most of a pool", "policy: {preempt: true}"),
        ("the same with a grace period", "policy: {preempt: true, preempt-grace: 1m}"),
    ] {
        measure(work, &|scale| behind_full_pool(policy, scale));
    }
}

/// 20,000 jobs in each format that large histories come in, and then ten times as many.
pub fn histories(report: &mut Report) {
    type Writer = fn(usize) -> String;
    let formats: [(&str, Writer); 3] = [
        ("trace.swf", workloads::swf),
        ("jobs.sacct", workloads::sacct),
        ("condor.long", workloads::classads),
    ];
    for (name, write) in formats {
        let sites = [1, 10].map(|scale| {
            let site = Site::new();
            site.file(name, &write(20_000 * scale));
            site
        });
        for command in ["import", "simulate"] {
            let times = sites.each_ref().map(|site| site.time_afresh(&[command, name]));
            report.growth(&format!("`{command} {name}`"), times);
        }
    }
    let times = [1, 10].map(|scale| {
        let site = Site::new();
        site.file("pool.yaml", &workloads::pool(10_000 * scale, 100 * scale, 100 * scale));
        site.time_afresh(&["apply", "pool.yaml"])
    });
    report.growth("`apply` of 10,000 hosts, 100 labels and 100 groups", times);
}
