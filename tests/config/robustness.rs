//! Files as people really save them, and files that nobody should write.

use std::{collections::BTreeMap, sync::Arc};

use fairlog::model::{Config, Name};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::*;

const SAMPLES: [&str; 5] = [
    "config/pool.yaml",
    "htcondor/syntax.config",
    "nodepool/2014.yaml",
    "nodepool/modern.yaml",
    "yunikorn/queues.yaml",
];

fn sample(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

#[test]
fn line_ends_and_encodings_change_nothing() {
    for text in SAMPLES.map(sample) {
        let clean = apply(&text).expect(0).out;
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(apply(windows).out, clean);
        assert_eq!(apply(wide).out, clean);
        assert_eq!(apply(text.replace('\n', "\r")).out, clean);
    }
}

#[test]
fn what_would_fill_memory_is_refused() {
    let steps = |step: fn(usize) -> String| (1..40).map(step).collect::<String>();
    let aliases = steps(|n| format!("      a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]\n", n - 1));
    let macros = steps(|n| format!("X{n} = $(X{0})$(X{0})\n", n - 1));
    let cell =
        |keys: String| format!("hosts: [{{name: h, cells: [{{id: 0, capacity: {{}}, {keys}}}]}}]");
    for (text, message) in [
        (
            format!("hosts:\n  - name: h\n    attributes:\n      a0: &a0 x\n{aliases}"),
            "expand to more than",
        ),
        (
            format!("providers: [&a {{name: {}}}, {}]", "x".repeat(1 << 20), "*a, ".repeat(99)),
            "more than 64 MiB of text",
        ),
        (
            format!("providers: [{{name: {}, pools: [{{name: a}}]}}]", "x".repeat(999)),
            "provider name is 999 bytes",
        ),
        (cell(format!("cores: [{}]", "0-65535, ".repeat(20_000))), "a core has 65536 CPUs"),
        (cell("cores: [0-1, 1-2]".to_owned()), "two cores have CPU 1"),
        (
            format!(
                "hosts: [{{name: h, cells: [{}]}}]",
                "{id: 0, capacity: {}, dedicated: 0-65535},".repeat(2_000)
            ),
            "cells: there are 2000; the limit is 64",
        ),
        (
            format!(
                "hosts: [{{name: h, capacity: {{{}}}}}]",
                steps(|n| format!("'gpu:{n}': 1000,"))
            ),
            "devices: there are 39000; the limit is 16384",
        ),
        (
            format!("labels:\n{}", steps(|n| format!("- {{name: l{n}, min-ready: 100000}}\n"))),
            "3900000 warm grants under min-ready; the limit is 1000000",
        ),
        (
            format!(
                "groups: [{{name: g, requires: {}{{a: b}}{}}}]",
                "{not: ".repeat(40),
                "}".repeat(40)
            ),
            "nested more than 32 deep",
        ),
        (format!("providers: {}", "[".repeat(100_000)), "config:1:"),
        ("hosts: [{name: h, count: 1000000000}]".to_owned(), "past the limit of 1000000 hosts"),
        (
            format!("hosts: [{{name: h, count: 900000, attributes: {{a: {}}}}}]", "x".repeat(4000)),
            "past the limit of 256 MiB",
        ),
        (format!("GROUP_NAMES = $(X39)\n{macros}"), "macros expand to more than"),
        (format!("X = x\n{}", "X = $(X)$(X)\n".repeat(60)), "macros expand to more than"),
        (
            format!("GROUP_NAMES = {}{}", "$(".repeat(1000), ")".repeat(1000)),
            "macros nest more than",
        ),
        (format!("GROUP_NAMES = a\nGROUP_QUOTA_a = {}", "(".repeat(100_000)), "is not a number"),
    ] {
        apply(text).says(2, message);
    }
}

/// `count` entries of one section, each made from its number.
fn many<T: DeserializeOwned>(
    count: usize,
    entry: impl Fn(usize) -> Value,
) -> BTreeMap<Name, Arc<T>> {
    let named = |number| {
        let (name, mut entry) = (format!("n{number}"), entry(number));
        entry["name"] = name.as_str().into();
        (name.into(), serde_json::from_value(entry).unwrap())
    };
    (0..count).map(named).collect()
}

#[test]
fn parts_that_multiply_one_another_are_limited_together() {
    let plain = |_| json!({});
    let refusal = |change: &dyn Fn(&mut Config)| {
        let mut config = Config::default();
        change(&mut config);
        config.check().unwrap_err().message
    };
    let unlike = |number: usize| json!({"capacity": {"cpu": number, "gpu": 1024}});
    for (message, expected) in [
        (refusal(&|it| it.filters = many(257, plain)), "257 filters; the limit is 256"),
        (refusal(&|it| it.weighers = many(65, |_| json!({"by": {}}))), "65 weighers"),
        (refusal(&|it| it.hosts = many(10_000, unlike)), "10240000 devices on hosts that differ"),
        (
            refusal(&|it| (it.hosts, it.labels) = (many(32_000, plain), many(32_000, plain))),
            "32000 hosts times 32000 labels",
        ),
        (
            refusal(&|it| it.hosts = many(10_001, |n| json!({"capacity": {format!("r{n}"): 1}}))),
            "times 10001 resources",
        ),
        (
            refusal(&|it| {
                it.hosts = many(2_000, plain);
                it.aggregates = many(1, |_| json!({"hosts": vec!["*"; 5_001]}));
            }),
            "aggregates[n0]: it takes the hosts in aggregates past the limit",
        ),
        (
            refusal(&|it| {
                it.hosts = many(1_000, unlike);
                it.placement.attributes.insert("a".into(), json!(vec!["x".repeat(1_000); 300]));
            }),
            "that hosts take from aggregates and placement",
        ),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_length_of_time_is_shown_as_one_and_never_taken_for_months_by_mistake() {
    let pool = Pool::new("policy: {patience: 90}");
    pool.run("apply --set policy.patience=2h").says(0, "1m 30s -> 2h");
    pool.run("apply --set policy.patience=30M").says(2, "could be minutes or months");
    pool.run("apply --set policy.patience=1month").says(0, "2h -> 30d");
}
