//! Extra-spec operators, and the fields of a host that specs and queries can name.

use serde_json::{Value, json};

use crate::{Error, Result};

/// Each of Nova's host fields, the fact that it is, and whether it is a number.
const FIELDS: [(&str, &str, bool); 18] = [
    ("host", "host.name", false),
    ("nodename", "host.name", false),
    ("hypervisor_hostname", "host.name", false),
    ("host_ip", "ip", false),
    ("hypervisor_type", "hypervisor.type", false),
    ("hypervisor_version", "hypervisor.version", true),
    ("cpu_info", "cpu_info", false),
    ("stats", "stats", false),
    ("vcpus_total", "host.capacity.cpu", true),
    ("vcpus_used", "host.used.cpu", true),
    ("total_usable_ram_mb", "host.capacity.memory/Mi", true),
    ("free_ram_mb", "host.free.memory/Mi", true),
    ("total_usable_disk_gb", "host.capacity.disk/Gi", true),
    ("free_disk_mb", "host.free.disk/Mi", true),
    ("disk_mb_used", "host.used.disk/Mi", true),
    ("num_instances", "host.grants", true),
    ("num_io_ops", "host.launches", true),
    ("failed_builds", "host.failures", true),
];

/// The fact at a path that starts with a host field, and whether it is a number.
pub(super) fn field(path: &[&str]) -> Option<(String, bool)> {
    let (head, rest) = path.split_first()?;
    let (_, fact, is_number) = FIELDS.iter().find(|(name, ..)| name == head)?;
    let goes_deeper = matches!(*fact, "cpu_info" | "stats");
    (goes_deeper || rest.is_empty()).then(|| ([&[*fact], rest].concat().join("."), *is_number))
}

/// The test that an extra spec's value stands for.
pub(super) fn test(spec: &str) -> Result<Value> {
    let words: Vec<_> = spec.split_whitespace().collect();
    let number = |word: &str| {
        let number = word.parse().ok().filter(|number: &f64| number.is_finite());
        number.ok_or_else(|| Error::bad_input(format!("`{word}` is not a number")))
    };
    Ok(match words[..] {
        ["=" | ">=", word, ..] => json!({"at-least": number(word)?}),
        ["<=", word, ..] => json!({"at-most": number(word)?}),
        // Nova takes `1.50` for 1.5, where a plain equality would take it for a version.
        ["==", word, ..] if number(word)?.fract() != 0.0 => {
            json!({"at-least": number(word)?, "at-most": number(word)?})
        }
        ["!=", word, ..] if number(word)?.fract() != 0.0 => {
            json!({"any": [{"below": number(word)?}, {"above": number(word)?}]})
        }
        ["==", word, ..] => json!(number(word)?),
        ["!=", word, ..] => json!({"other-than": number(word)?}),
        ["s==", word, ..] => json!(word),
        ["s!=", word, ..] => json!({"other-than": word}),
        ["s<", word, ..] => json!({"before": word}),
        ["s>", word, ..] => json!({"after": word}),
        ["s<=", word, ..] => json!({"any": [{"before": word}, word]}),
        ["s>=", word, ..] => json!({"any": [{"after": word}, word]}),
        ["<in>", word, ..] => json!({"contains": word}),
        ["<all-in>", _, ..] => json!({"contains": words[1..]}),
        ["<or>", ..] => words[1..].iter().step_by(2).copied().collect(),
        [
            "=" | ">=" | "<=" | "==" | "!=" | "s==" | "s!=" | "s<" | "s>" | "s<=" | "s>=" | "<in>"
            | "<all-in>",
        ] => json!({"any": []}),
        _ => json!(spec),
    })
}

/// Whether `spec` looks like a comparison but is taken as plain text, as `> 4` and `>=4` are.
pub(super) fn is_false_friend(spec: &str) -> bool {
    spec.starts_with(['<', '>', '=', '!']) && test(spec).is_ok_and(|test| test == spec)
}
