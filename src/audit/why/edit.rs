//! Differences between two configs, one setting at a time.

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    event::Configured,
    model::{
        Config, Name,
        config::{Key, brief},
    },
};

/// One setting, one field of an entry, or a whole entry that was added or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    /// As `--set` spells it: `policy.order`, `labels[f20].weight`.
    pub setting: String,
    /// The entry.
    pub key: Key,
    /// The field. Null: all of the entry.
    pub field: Option<Name>,
    /// The old value.
    pub before: Value,
    /// The new value.
    pub after: Value,
}

impl Edit {
    /// What a revision did to `old` to make `new`.
    pub(in crate::audit) fn of_revision(
        revision: &Configured,
        old: &Config,
        new: &Config,
    ) -> Vec<Self> {
        revision.changes.iter().flat_map(|change| Self::all(&change.key(), old, new)).collect()
    }

    /// How the entry `key` differs from `old` to `new`.
    pub(in crate::audit) fn all(key: &Key, old: &Config, new: &Config) -> Vec<Self> {
        let [before, after] = [old, new].map(|config| config.entry(key).unwrap_or_default());
        let edit = |field: Option<&String>, before: &Value, after: &Value| {
            (before != after).then(|| Self {
                setting: field.map_or_else(|| key.to_string(), |field| format!("{key}.{field}")),
                key: key.clone(),
                field: field.map(Name::from),
                before: before.clone(),
                after: after.clone(),
            })
        };
        match (&before, &after) {
            (Value::Object(old), Value::Object(new)) if !key.section.holds_settings() => {
                let fields = old.keys().chain(new.keys()).unique();
                fields
                    .filter_map(|field| edit(Some(field), &before[field], &after[field]))
                    .collect()
            }
            _ => edit(None, &before, &after).into_iter().collect(),
        }
    }

    /// The argument of `--set` that undoes it.
    pub fn undo(&self) -> String {
        let value = match &self.before {
            Value::Null => String::new(),
            Value::String(word) if word.chars().all(|c| c.is_ascii_lowercase() || c == '-') => {
                word.clone()
            }
            other => other.to_string(),
        };
        format!("{}={value}", self.setting)
    }
}

/// `policy.order from fair to fifo`, `hosts[a] removed`.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, before, after, .. } = self;
        let is_entry = self.field.is_none() && !self.key.section.holds_settings();
        let [old, new] = [before, after].map(|value| briefer(setting, value));
        match (before, after) {
            (Value::Null, _) if is_entry => write!(f, "{setting} added"),
            (_, Value::Null) => write!(f, "{setting} removed"),
            (Value::Null, _) => write!(f, "{setting} set to {new}"),
            _ => write!(f, "{setting} from {old} to {new}"),
        }
    }
}

/// The value of a setting that an obstacle names, such as `groups[a].ceiling`.
pub(super) fn value_of(config: &Config, setting: &str) -> Option<String> {
    let (entry, path) = match setting.strip_prefix("policy.") {
        Some(path) => (serde_json::to_value(&config.policy), path),
        None => {
            let (group, path) = setting.strip_prefix("groups[")?.split_once("].")?;
            (serde_json::to_value(config.groups.get(group)?), path)
        }
    };
    let entry = entry.ok()?;
    let value = match path.strip_suffix(']').and_then(|path| path.split_once('[')) {
        Some((field, name)) => &entry[field][name],
        None => &entry[path],
    };
    (!value.is_null()).then(|| briefer(setting, value))
}

/// A value short enough for a sentence.
fn briefer(setting: &str, value: &Value) -> String {
    const LONGEST: usize = 60;
    let text = brief(setting, value);
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
