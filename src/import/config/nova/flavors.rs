//! `openstack flavor list --long`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    GIB, MIB, filters, image, inventory,
    listing::{Properties, Row, each},
    pci, requires, specs,
};
use crate::{
    Error, Result,
    model::{Label, Name, config::Draft},
};

#[derive(Deserialize)]
struct Flavor {
    name: Name,
    vcpus: u32,
    ram: u32,
    #[serde(default)]
    disk: u32,
    #[serde(default, alias = "os-flv-ext-data:ephemeral")]
    ephemeral: u32,
    /// Absent without `--long`, and blank for none with older clients.
    swap: Option<u32>,
    #[serde(alias = "extra_specs")]
    properties: Option<Properties>,
}

/// Specs that bear on Nova's choice of host, and that fairlog does not follow.
const UNMODELLED: [&str; 5] = [
    "hw:emulator_threads_policy",
    "hw:cpu_dedicated_mask",
    "hw:mem_encryption",
    "hw:pmem",
    "accel:device_profile",
];

pub(super) fn read(source: &Name, rows: Vec<Row>) -> Result<Draft> {
    let (mut draft, mut is_long) = (Draft::default(), false);
    each(rows, |flavor: Flavor| {
        is_long |= flavor.properties.is_some() || flavor.swap.is_some();
        let label = lower(flavor, &mut draft.notes)?;
        label.check()?;
        draft.label(&label, source);
        Ok(())
    })?;
    if !is_long {
        draft.notes.push("no flavor has extra specs; was it listed without --long?".to_owned());
    }
    Ok(draft)
}

fn lower(flavor: Flavor, notes: &mut Vec<String>) -> Result<Label> {
    let specs = flavor.properties.unwrap_or_default().0;
    let disks = (i64::from(flavor.disk) + i64::from(flavor.ephemeral)) * GIB;
    let mut resources: Vec<(Name, i64)> = vec![
        ("cpu".into(), i64::from(flavor.vcpus) * 1000),
        ("memory".into(), i64::from(flavor.ram) * MIB),
        ("disk".into(), disks.saturating_add(i64::from(flavor.swap.unwrap_or(0)) * MIB)),
    ];
    let mut label = Label { name: flavor.name, ..Label::default() };
    let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (key, spec) in &specs {
        let mut add = |rule, condition| rules.entry(rule).or_default().push(condition);
        let at = |error: Error| error.at(key);
        let (test, path) = (|| specs::test(spec).map_err(at), key.split(':').collect::<Vec<_>>());
        match path[..] {
            [bare] => {
                let capability = match specs::field(&path) {
                    Some((fact, _)) => json!({fact: test()?}),
                    None => json!({format!("stats.{bare}"): {"any": [{"exists": false}, test()?]}}),
                };
                add(filters::CAPABILITIES, capability);
                add(filters::EXTRA_SPECS, json!({format!("metadata.{bare}"): test()?}));
            }
            ["capabilities", ..] => {
                let stat = || format!("stats.{}", path[1..].join("."));
                let fact = specs::field(&path[1..]).map_or_else(stat, |(fact, _)| fact);
                add(filters::CAPABILITIES, json!({fact: test()?}));
            }
            ["aggregate_instance_extra_specs", ..] => {
                add(
                    filters::EXTRA_SPECS,
                    json!({format!("metadata.{}", path[1..].join(":")): test()?}),
                );
            }
            ["hw", "maxphysaddr_bits"] => {
                let test = specs::test(&format!(">= {spec}")).map_err(at)?;
                add(filters::CAPABILITIES, json!({"cpu_info.maxphysaddr.bits": test}));
            }
            ["trait", name] if spec == "forbidden" => {
                add("traits", json!({"traits": {"not": name}}))
            }
            ["trait", name] => add("traits", json!({"traits": name})),
            ["resources", class] => {
                let (resource, unit) = inventory::resource(class);
                let count = spec
                    .trim()
                    .parse::<u32>()
                    .map_err(|_| at(Error::bad_input("it is not a count")))?;
                resources.push((resource, i64::from(count) * unit));
            }
            ["pci_passthrough", "alias"] => label.devices = pci::asks(spec).map_err(at)?,
            _ => {}
        }
        let is_grouped = ["resources", "trait"]
            .iter()
            .any(|word| path.len() > 1 && path[0] != *word && path[0].starts_with(word));
        let place = format!("{}: {}", label.name, key.escape_debug());
        if is_grouped || UNMODELLED.contains(&key.as_str()) || spec == "mixed" {
            notes.push(format!("{place}={} is not modelled, and is left out", spec.escape_debug()));
        } else if specs::is_false_friend(spec) {
            notes.push(format!(
                "{place}=`{}` is matched as plain text, as in Nova; a comparison is written `>= 4`",
                spec.escape_debug()
            ));
        }
    }
    label.resources = resources.into_iter().collect();
    label.numa = image::numa(&specs, "hw:")?;
    label.rules =
        rules.into_iter().map(|(name, all)| (name.into(), requires(json!({"all": all})))).collect();
    Ok(label)
}
