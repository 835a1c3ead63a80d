//! Placement: rules, weighers, devices, NUMA, `explain`, `profile` and Nova's files.

#[path = "../common/mod.rs"]
mod common;
mod defragment;
mod explain;
mod explain_exclusions;
mod explain_properties;
mod fragmentation;
mod hardware;
mod nova_files;
mod nova_reports;
mod plain_scan;
mod rules;
mod weighers;

use common::Pool;
use serde_json::Value;

impl Pool {
    /// Asks, and gives the host of each grant that the demand got.
    fn place(&self, demand: &str) -> Vec<String> {
        let receipt = self.json(&format!("demand {demand}"));
        items(&receipt["demands"][0]["grants"]).map(|grant| text(&grant["host"])).collect()
    }

    /// The hosts that pass the filters for a demand that is not made, in name order.
    fn passing(&self, demand: &str) -> Vec<String> {
        let answer: Value =
            serde_json::from_str(&self.run(&format!("demand {demand} --dry-run -o json")).out)
                .unwrap();
        let passed = items(&answer["explanation"]["hosts"]).filter(|host| !host["rank"].is_null());
        let mut names: Vec<_> = passed.map(|host| text(&host["host"])).collect();
        names.sort();
        names
    }

    /// The sentence that says what decided.
    fn reason(&self, subject: &str) -> String {
        text(&self.json(&format!("explain {subject}"))["reason"])
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The item of `list` whose `key` is `name`.
fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    items(list).find(|item| item[key] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected `{part}` in: {text}");
    }
}
