//! Image properties, and the NUMA keys that images and flavors share.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{MIB, pci};
use crate::{
    Error, Result,
    model::{
        Resources,
        placement::{Attributes, CpuSet, Numa, PageSize},
    },
};

/// The attribute that lists what a host can run, each entry as `x86_64 kvm hvm`.
pub(super) const SUPPORTS: &str = "hypervisor.supports";

/// The attribute that every host has if nova.conf gives images a default architecture.
pub(super) const DEFAULT_ARCHITECTURE: &str = "default_architecture";

/// The properties that are looked for among what a host supports.
pub(super) const PLATFORM: [&str; 3] = ["hw_architecture", "img_hv_type", "hw_vm_mode"];

const VERSION: &str = "img_hv_requested_version";

const OLD_NAMES: [(&str, &str); 4] = [
    ("architecture", "hw_architecture"),
    ("hypervisor_type", "img_hv_type"),
    ("vm_mode", "hw_vm_mode"),
    ("hypervisor_version_requires", VERSION),
];

/// The `os_` properties that Nova knows. Glance has others, such as `os_version`.
const OS: [&str; 8] = [
    "os_admin_user",
    "os_command_line",
    "os_distro",
    "os_require_quiesce",
    "os_secure_boot",
    "os_skip_agent_inject_files_at_boot",
    "os_skip_agent_inject_ssh",
    "os_type",
];

pub(super) fn architecture(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "amd64" => "x86_64",
        "i386" | "i486" | "i586" | "x86_32" | "x86_32p" => "i686",
        name => name,
    }
    .to_owned()
}

/// The properties that Nova knows, under their present names. Its scheduler sees no others.
pub(super) fn known(properties: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let old = OLD_NAMES.iter().filter_map(|(old, new)| Some((*new, properties.get(*old)?)));
    let all = old.chain(properties.iter().map(|(name, value)| (name.as_str(), value)));
    let known = all.filter(|(name, _)| {
        name.starts_with("hw_") || name.starts_with("img_") || OS.contains(name)
    });
    let canonical = |name, value: &str| match (name, value.to_lowercase().as_str()) {
        ("hw_architecture", _) => architecture(value),
        ("hw_vm_mode", "pv") => "xen".to_owned(),
        ("hw_vm_mode", "hv" | "baremetal") => "hvm".to_owned(),
        ("hw_vm_mode" | "img_hv_type" | "os_type", lower) => lower.to_owned(),
        _ => value.to_owned(),
    };
    known.map(|(name, value)| (name.to_owned(), canonical(name, value))).collect()
}

/// Known properties as the traits of a unit or a guest.
pub(super) fn traits(known: &BTreeMap<String, String>) -> Attributes {
    known
        .iter()
        .map(|(name, value)| (format!("image.{name}").into(), value.as_str().into()))
        .collect()
}

/// What `img_hv_requested_version` asks of a host, such as `>=4.2.1,<8.2`.
pub(super) fn version_rule(known: &BTreeMap<String, String>) -> Result<Option<Value>> {
    let Some(text) = known.get(VERSION) else { return Ok(None) };
    let test = |part: &str| {
        let (operator, version) = part.split_at(part.find(|c: char| c.is_ascii_digit())?);
        let operator = match operator.trim() {
            "<" => "below",
            "<=" => "at-most",
            "==" => "is",
            "!=" => "other-than",
            ">=" => "at-least",
            ">" => "above",
            _ => return None,
        };
        let mut numbers =
            version.trim().split('.').map(|number| number.parse::<u16>().ok().map(u64::from));
        let version =
            (0..3).try_fold(0, |sum, _| Some(sum * 1000 + numbers.next().unwrap_or(Some(0))?))?;
        numbers.next().is_none().then(|| json!({operator: version}))
    };
    let tests: Option<Vec<_>> = text.split(',').map(test).collect();
    let tests = tests.ok_or_else(|| {
        Error::bad_input(format!("{VERSION}: `{text}` is not a range, such as >=6.2,<9"))
    })?;
    let rule = json!({"hypervisor.version": {"any": [{"exists": false}, {"all": tests}]}});
    // Nova looks at the version only when it has an architecture, a type or a mode to check too.
    Ok(Some(match PLATFORM.iter().any(|name| known.contains_key(*name)) {
        true => rule,
        false => json!({"any": [{DEFAULT_ARCHITECTURE: {"exists": false}}, rule]}),
    }))
}

/// The NUMA needs among `keys`, whose names begin with `prefix`: `hw:` or `hw_`.
pub(super) fn numa(keys: &BTreeMap<String, String>, prefix: &str) -> Result<Numa> {
    fn read<T>(
        keys: &BTreeMap<String, String>,
        key: String,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        keys.get(&key).map(|text| parse(text.trim()).map_err(|error| error.at(&key))).transpose()
    }
    let key = |name: &str| format!("{prefix}{name}");
    let count = |text: &str| {
        text.parse::<u32>().map_err(|_| Error::bad_input(format!("`{text}` is not a count")))
    };
    let pin = |text: &str| match text {
        "dedicated" => Ok(Some(true)),
        "shared" => Ok(Some(false)),
        "mixed" => Ok(None),
        _ => Err(Error::bad_input(format!("`{text}` is not shared, dedicated or mixed"))),
    };
    let mut numa = Numa {
        cells: read(keys, key("numa_nodes"), count)?,
        split: Vec::new(),
        pin: read(keys, key("cpu_policy"), pin)?.flatten(),
        threads: read(keys, key("cpu_thread_policy"), str::parse)?,
        pages: read(keys, key("mem_page_size"), page_size)?,
        devices: read(keys, key("pci_numa_affinity_policy"), pci::locality)?,
    };
    for cell in 0..numa.cells.unwrap_or(0).min(Numa::CELLS as u32) {
        let cpus = read(keys, key(&format!("numa_cpus.{cell}")), str::parse::<CpuSet>)?;
        let memory = read(keys, key(&format!("numa_mem.{cell}")), count)?;
        if let Some((cpus, memory)) = cpus.zip(memory) {
            let amounts = [
                ("cpu".into(), cpus.count() as i64 * 1000),
                ("memory".into(), i64::from(memory) * MIB),
            ];
            numa.split.push(Resources::from_iter(amounts));
        }
    }
    Ok(numa)
}

/// In Nova a bare number is in KiB, and `MB` and `GB` are binary.
fn page_size(text: &str) -> Result<PageSize> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    match unit.chars().next().unwrap_or('K').to_ascii_uppercase() {
        unit if !number.is_empty() => format!("{number}{unit}i").parse(),
        _ => text.parse(),
    }
}
