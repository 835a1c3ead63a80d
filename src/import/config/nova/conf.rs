//! nova.conf. Only the keys listed here are kept; nothing else in the file is stored or shown.

use std::{collections::BTreeMap, str::FromStr};

use serde_json::{Value, json};
use smol_str::format_smolstr;

use super::{MIB, Release, filters, image, ini, pci, weighers};
use crate::{
    Error, Result,
    model::{
        Name, Resources,
        config::{Draft, Section},
        placement::Prefer,
    },
};

const SCHEDULER: &str = "filter_scheduler";

/// The release that dropped the old spellings in `[DEFAULT]`.
const ALIASES_GONE: Release = Release(24);

/// Each key that is read: its section, its name, and its old name in `[DEFAULT]`, if it had one.
/// An old name of `=` is the same as the new.
const KEYS: &[(&str, &str, &str)] = &[
    (SCHEDULER, "enabled_filters", "scheduler_default_filters"),
    (SCHEDULER, "weight_classes", "scheduler_weight_classes"),
    (SCHEDULER, "host_subset_size", "scheduler_host_subset_size"),
    (SCHEDULER, "shuffle_best_same_weighed_hosts", ""),
    (SCHEDULER, "max_io_ops_per_host", "="),
    (SCHEDULER, "max_instances_per_host", "="),
    (SCHEDULER, "isolated_hosts", "="),
    (SCHEDULER, "isolated_images", "="),
    (SCHEDULER, "restrict_isolated_hosts_to_isolated_images", "="),
    (SCHEDULER, "aggregate_image_properties_isolation_namespace", "="),
    (SCHEDULER, "aggregate_image_properties_isolation_separator", "="),
    (SCHEDULER, "image_properties_default_architecture", ""),
    (SCHEDULER, "image_props_weight_setting", ""),
    (SCHEDULER, "ram_weight_multiplier", "="),
    (SCHEDULER, "cpu_weight_multiplier", ""),
    (SCHEDULER, "disk_weight_multiplier", "="),
    (SCHEDULER, "io_ops_weight_multiplier", "="),
    (SCHEDULER, "pci_weight_multiplier", ""),
    (SCHEDULER, "soft_affinity_weight_multiplier", "="),
    (SCHEDULER, "soft_anti_affinity_weight_multiplier", "="),
    (SCHEDULER, "build_failure_weight_multiplier", ""),
    (SCHEDULER, "cross_cell_move_weight_multiplier", ""),
    (SCHEDULER, "num_instances_weight_multiplier", ""),
    (SCHEDULER, "hypervisor_version_weight_multiplier", ""),
    (SCHEDULER, "image_props_weight_multiplier", ""),
    ("metrics", "weight_setting", ""),
    ("metrics", "weight_multiplier", ""),
    ("metrics", "weight_of_unavailable", ""),
    ("metrics", "required", ""),
    ("pci", "alias", "pci_alias"),
    ("DEFAULT", "cpu_allocation_ratio", ""),
    ("DEFAULT", "ram_allocation_ratio", ""),
    ("DEFAULT", "disk_allocation_ratio", ""),
    ("DEFAULT", "initial_cpu_allocation_ratio", ""),
    ("DEFAULT", "initial_ram_allocation_ratio", ""),
    ("DEFAULT", "initial_disk_allocation_ratio", ""),
    ("DEFAULT", "reserved_host_cpus", ""),
    ("DEFAULT", "reserved_host_memory_mb", ""),
    ("DEFAULT", "reserved_host_disk_mb", ""),
    ("DEFAULT", "default_availability_zone", ""),
    ("DEFAULT", "service_down_time", ""),
];

/// The scheduler's settings, from every nova.conf read so far.
#[derive(Debug)]
pub(super) struct Conf {
    pub release: Release,
    is_assumed: bool,
    /// Every value of each key, in order. The last stands, unless the key may be repeated.
    settings: BTreeMap<&'static str, Vec<Setting>>,
    file: Name,
}

#[derive(Debug)]
struct Setting {
    value: String,
    /// The file and the line.
    place: Name,
    is_alias: bool,
}

impl Conf {
    pub fn new(release: Option<Release>) -> Self {
        let (is_assumed, release) = (release.is_none(), release.unwrap_or(Release::LATEST));
        Self { release, is_assumed, settings: BTreeMap::new(), file: Name::default() }
    }

    pub fn read(&mut self, file: &Name, text: &str) -> Result<Draft> {
        let mut draft = Draft::default();
        draft.notes.push(match self.is_assumed {
            true => {
                format!("assuming the defaults of {}; --nova-release names another", self.release)
            }
            false => format!("using the defaults of {}", self.release),
        });
        self.file = file.clone();
        for line in ini::parse(file, text)? {
            draft.notes.extend(self.keep(line));
        }
        filters::lower(self, &mut draft)?;
        weighers::lower(self, &mut draft)?;
        self.lower_placement(&mut draft)?;
        Ok(draft)
    }

    /// Keeps a line that Nova's scheduler would read. Gives a note for one that was meant for it.
    fn keep(&mut self, line: ini::Line) -> Option<String> {
        let ini::Line { section, key, value, number } = line;
        let found = KEYS.iter().find(|(_, name, old)| *name == key || *old == key && old.len() > 1);
        let Some(&(home, name, old)) = found else {
            let mut names =
                KEYS.iter().filter(|(home, ..)| *home == section).map(|(_, name, _)| *name);
            let meant = names.find(|name| strsim::levenshtein(name, &key.to_lowercase()) <= 2)?;
            return Some(format!(
                "line {number}: Nova knows no such key in [{section}]; is it {meant}?"
            ));
        };
        let was_alias = section == "DEFAULT" && (old == key || old == "=");
        let is_alias = was_alias && self.release < ALIASES_GONE;
        if is_alias || (section == home && key == name) {
            // An indented line goes on with the value above it, and may well be a secret.
            let holds_pairs = name == "alias" || name.ends_with("weight_setting");
            let is_setting = |line: &str| !holds_pairs && line.contains(['=', ':']);
            let lines: Vec<_> = value.lines().collect();
            let own = 1 + lines.iter().skip(1).take_while(|line| !is_setting(line)).count();
            let (swallows, value) = (own < lines.len(), lines[..own.min(lines.len())].join("\n"));
            let place = format_smolstr!("{}:{number}", self.file);
            self.settings.entry(name).or_default().push(Setting { value, place, is_alias });
            return swallows.then(|| {
                format!("line {number}: Nova takes the indented lines below as part of {name}; they are left out")
            });
        }
        let was = was_alias.then(|| format!(", since Nova {}", ALIASES_GONE.0));
        // Other sections have their own `required` and `alias`.
        (name.contains('_') || key != name).then(|| {
            format!(
                "line {number}: Nova silently ignores {key} in [{section}]{}, and so does fairlog; it belongs in [{home}]{}",
                was.unwrap_or_default(),
                if key == name { String::new() } else { format!(" as {name}") },
            )
        })
    }

    fn setting(&self, key: &str) -> Option<&Setting> {
        debug_assert!(KEYS.iter().any(|(_, name, _)| *name == key), "{key}");
        self.settings.get(key)?.iter().max_by_key(|setting| !setting.is_alias)
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.setting(key).is_some()
    }

    /// Where the first of `keys` that is set stands, or else whose default is in force.
    pub fn source(&self, keys: &[&str]) -> Name {
        let place = keys.iter().find_map(|key| Some(self.setting(key)?.place.clone()));
        place.unwrap_or_else(|| {
            format_smolstr!("{} (unset: default of Nova {})", self.file, self.release.0)
        })
    }

    pub fn fault(&self, key: &str, why: impl std::fmt::Display) -> Error {
        Error::bad_input(format!("{key} {why}")).at(self.source(&[key]))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.setting(key).map(|setting| setting.value.trim()).filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> Option<Vec<&str>> {
        let items = self.setting(key)?.value.split(',').map(str::trim);
        Some(items.filter(|item| !item.is_empty()).collect())
    }

    fn parsed<T: FromStr>(
        &self,
        key: &str,
        what: &str,
        valid: fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let parse = |text: &str| text.parse().ok().filter(valid);
        let parse =
            |text| parse(text).ok_or_else(|| self.fault(key, format_args!("is not {what}")));
        self.text(key).map(parse).transpose()
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.parsed(key, "a number", |number: &f64| number.is_finite())
    }

    pub fn count(&self, key: &str) -> Result<Option<u32>> {
        self.parsed(key, "a whole number from 0 up", |_| true)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err(self.fault(key, "is neither true nor false")),
        };
        self.text(key).map(parse).transpose()
    }

    /// A list of `name=ratio`.
    pub fn ratios(&self, key: &str) -> Result<Vec<(&str, f64)>> {
        let parse = |item| {
            let (name, ratio) = str::split_once(item, '=')?;
            Some((name.trim(), ratio.trim().parse().ok().filter(|ratio: &f64| ratio.is_finite())?))
        };
        let ratios: Option<_> = self.list(key).into_iter().flatten().map(parse).collect();
        ratios.ok_or_else(|| self.fault(key, "is not a list of name=ratio"))
    }

    fn lower_placement(&self, draft: &mut Draft) -> Result<()> {
        let mut set = |name: &str, value: Value, keys: &[&str]| {
            draft.entry(Section::Placement, name, &value, &self.source(keys));
        };
        set("prefer", json!(Prefer::Custom), &["weight_classes"]);
        set("pack-devices", json!(false), &[]);
        set("spare-scarce-hosts", json!(false), &[]);
        let subset = self.count("host_subset_size")?.unwrap_or(1).max(1);
        set("subset", json!(subset), &["host_subset_size"]);
        let shuffle = "shuffle_best_same_weighed_hosts";
        set("shuffle", json!(self.flag(shuffle)?.unwrap_or(false)), &[shuffle]);

        let usual = if self.release >= Release(27) { [4.0, 1.0, 1.0] } else { [16.0, 1.5, 1.0] };
        let (mut overcommit, mut keys) = (BTreeMap::new(), Vec::new());
        for ((resource, word), usual) in
            [("cpu", "cpu"), ("memory", "ram"), ("disk", "disk")].into_iter().zip(usual)
        {
            let own = ["", "initial_"].map(|first| format!("{first}{word}_allocation_ratio"));
            let ratios = [
                self.number(&own[0])?,
                self.number(&own[1])?.filter(|_| self.release > Release::ROCKY),
            ];
            // A ratio of 0 has always meant "not set".
            let ratio = ratios.into_iter().flatten().find(|ratio| *ratio != 0.0);
            overcommit.insert(resource, ratio.unwrap_or(usual));
            keys.extend(own);
        }
        set("overcommit", json!(overcommit), &keys.iter().map(String::as_str).collect::<Vec<_>>());

        let keys = ["reserved_host_memory_mb", "reserved_host_disk_mb", "reserved_host_cpus"];
        let mut reserved = Vec::new();
        for (key, (resource, unit, usual)) in
            keys.iter().zip([("memory", MIB, 512), ("disk", MIB, 0), ("cpu", 1000, 0)])
        {
            reserved.push((resource.into(), i64::from(self.count(key)?.unwrap_or(usual)) * unit));
        }
        let reserved: Resources = reserved.into_iter().filter(|(_, amount)| *amount > 0).collect();
        set("reserved", json!(reserved), &keys);

        let mut attributes =
            json!({"zone": self.text("default_availability_zone").unwrap_or("nova")});
        if let Some(architecture) = self.default_architecture() {
            attributes[image::DEFAULT_ARCHITECTURE] = architecture.into();
        }
        set("attributes", attributes, &["default_availability_zone"]);
        set("device-classes", json!(pci::classes(self)?), &["alias"]);
        Ok(())
    }

    pub fn default_architecture(&self) -> Option<String> {
        self.text("image_properties_default_architecture").map(image::architecture)
    }

    /// Every value of a key that may be repeated, with its place.
    pub fn repeated(&self, key: &str) -> impl Iterator<Item = (&str, &Name)> {
        let settings = self.settings.get(key).into_iter().flatten();
        settings
            .filter(|each| !each.value.is_empty())
            .map(|each| (each.value.as_str(), &each.place))
    }
}
