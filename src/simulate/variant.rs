//! What a what-if changes.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    import::config::set,
    model::{
        Config, Host, Name,
        config::{Draft, Key, Section},
        limits,
    },
};

/// The most runs in one sweep.
const MAX_RUNS: usize = 64;

const ADDED: Name = Name::new_static("--add-hosts");

/// Changes to the config. They stand over every revision that the scenario makes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    /// Whole entries, as config files give them.
    pub config: Draft,
    /// Then single settings, as `--set` spells them.
    pub set: Vec<String>,
    /// Then so many more hosts like each of these.
    pub add_hosts: BTreeMap<Name, u32>,
}

impl Variant {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.config.entries.is_empty() && self.set.is_empty() && self.add_hosts.is_empty()
    }

    /// Each change in a few words.
    pub fn describe(&self) -> Vec<String> {
        let files = self.config.entries.iter().map(|entry| entry.source.to_string()).unique();
        let hosts = self.add_hosts.iter().map(|(host, count)| format!("{count} more like {host}"));
        files.chain(self.set.iter().cloned()).chain(hosts).collect()
    }

    /// One variant for each combination, where a key is set more than once or to `a,b,c`.
    pub fn sweep(&self) -> Result<Vec<Self>> {
        let mut keys: Vec<(&str, Vec<String>)> = Vec::new();
        for assignment in &self.set {
            let key = split_outside_brackets(assignment, '=')[0];
            let choices = match assignment[key.len()..].strip_prefix('=') {
                Some(values) => {
                    let values = split_outside_brackets(values, ',').into_iter();
                    values.map(|value| format!("{}={}", key.trim(), value.trim())).collect()
                }
                None => vec![assignment.clone()],
            };
            match keys.iter_mut().find(|(known, _)| *known == key.trim()) {
                Some((_, earlier)) => earlier.extend(choices),
                None => keys.push((key.trim(), choices)),
            }
        }
        let choices =
            keys.into_iter().map(|(_, choices)| choices.into_iter().unique().collect_vec());
        let sets = choices.multi_cartesian_product().take(MAX_RUNS + 1).collect_vec();
        if sets.len() > MAX_RUNS {
            return Err(Error::bad_input(format!(
                "the sweep has more than {MAX_RUNS} combinations"
            )));
        }
        Ok(sets.into_iter().map(|set| Self { set, ..self.clone() }).collect())
    }

    /// Returns the name of the `number`th host added like `template`, counted from 1.
    pub fn format_added_host_name(template: &str, number: u32) -> Name {
        smol_str::format_smolstr!("{template}+{number}")
    }

    /// Returns `base` with these changes applied.
    pub fn apply_to(&self, base: &Config) -> Result<Config> {
        let (draft, outcomes) = self.draft(base);
        outcomes.into_iter().collect::<Result<()>>()?;
        base.revised(&base.plan(&draft, false)?.changes)
    }

    /// What it changes in `base`, and how each setting and each host to add went. A label or host
    /// that a log adds later does not exist in its earlier revisions.
    pub(super) fn draft(&self, base: &Config) -> (Draft, Vec<Result<()>>) {
        let mut draft = self.config.clone();
        let mut outcomes =
            self.set.iter().map(|assignment| set(&mut draft, base, assignment)).collect_vec();
        outcomes.extend(
            self.add_hosts.iter().map(|(like, count)| add_hosts(&mut draft, base, like, *count)),
        );
        (draft, outcomes)
    }

    /// Refuses a part that applies to none of `configs`. Returns the notes on the first.
    pub(super) fn check(&self, mut configs: impl Iterator<Item = Config>) -> Result<Vec<String>> {
        let first = configs.next().unwrap_or_default();
        let (draft, mut outcomes) = self.draft(&first);
        first.plan(&draft, false)?;
        while outcomes.iter().any(Result::is_err)
            && let Some(config) = configs.next()
        {
            let here = outcomes.into_iter().zip(self.draft(&config).1);
            outcomes = here.map(|(so_far, here)| here.or(so_far)).collect();
        }
        outcomes.into_iter().collect::<Result<()>>().map(|()| draft.notes)
    }
}

fn add_hosts(draft: &mut Draft, base: &Config, like: &Name, count: u32) -> Result<()> {
    let Some(entry) = draft.entry_over(base, &Key { section: Section::Hosts, name: like.clone() })
    else {
        return Err(Error::bad_input(format!("there is no host {like} to add more of"))
            .suggest(like, base.hosts.keys()));
    };
    if count as usize > limits::HOSTS {
        return Err(Error::bad_input(format!(
            "{count} more hosts; the limit is {}",
            limits::HOSTS
        )));
    }
    let host: Host = serde_json::from_value(entry).map_err(Error::bad_input)?;
    let names = (1..=count).map(|number| Variant::format_added_host_name(like, number));
    let names = names.collect_vec();
    // Placement sees a host through its aggregates, so one that is like it must be in them too.
    for aggregate in base.aggregates.values() {
        let key = Key { section: Section::Aggregates, name: aggregate.name.clone() };
        if aggregate.hosts.iter().any(|pattern| base.hosts_matching(pattern).contains(like))
            && let Some(mut entry) = draft.entry_over(base, &key)
            && let Some(hosts) = entry["hosts"].as_array_mut()
        {
            hosts.extend(names.iter().map(|name| name.as_str().into()));
            draft.entry(key.section, key.name, &entry, &ADDED);
        }
    }
    let fresh = Host {
        used: Default::default(),
        guests: Default::default(),
        activity: Default::default(),
        ..host
    };
    names.into_iter().try_for_each(|name| draft.host(Host { name, ..fresh.clone() }, &ADDED))
}

/// Splits at each `separator` that is not within brackets, braces or quotes.
fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut quote) = (0_i32, None);
    let parts = text.split(|c| {
        match (quote, c) {
            (Some(open), _) => quote = Some(open).filter(|open| *open != c),
            (None, '"' | '\'') if separator == ',' => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            (None, _) => return depth == 0 && c == separator,
        }
        false
    });
    parts.collect()
}
