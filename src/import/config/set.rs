//! `--set KEY=VALUE`: one change to the config, typed on the command line.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    native,
    yaml::{self, Dialect},
};
use crate::{
    Error, Result,
    model::{
        Config, Name,
        config::{Draft, Key, Section},
    },
};

const SOURCE: Name = Name::new_static("--set");

/// Adds to `draft` what `assignment` changes, over `base` and what the draft already says.
///
/// The key is a path such as `policy.order` or `hosts[node-*].capacity.cpu`, and the value is
/// YAML. With no value, the entry or field is removed.
pub fn set(draft: &mut Draft, base: &Config, assignment: &str) -> Result<()> {
    // Other flags remove entries through here too.
    let place = match assignment.strip_suffix('=') {
        Some(key) => format!("removing {}", key.escape_debug()),
        None => format!("--set {}", assignment.escape_debug()),
    };
    let changes = changes(draft, base, assignment).map_err(|error| error.at(place))?;
    draft.extend(changes);
    Ok(())
}

fn changes(draft: &Draft, base: &Config, assignment: &str) -> Result<Draft> {
    let malformed = || {
        Error::bad_input("expected KEY=VALUE")
            .hint("for example --set policy.order=fifo or --set 'groups[a.a1].share=0.3'")
    };
    let (path, text) = split(assignment).ok_or_else(malformed)?;
    let [section, name, fields @ ..] = &path[..] else { return Err(malformed()) };
    let section: Section = section.parse()?;
    let value: Value = match text {
        "" => Value::Null,
        _ => yaml::parse(text, Dialect::Native).map_err(|fault| fault.error)?,
    };

    if fields == ["name"] && !section.holds_settings() {
        return Err(
            Error::bad_input("an entry cannot be renamed").hint("remove it and add another")
        );
    }

    if value.is_null() {
        check_key_exists(section, name, fields)?;
    }

    let mut result = Draft::default();
    let mut entries = entries(draft, base, section, name);
    if entries.is_empty() {
        let key = Key { section, name: (*name).into() };
        // A group may be in use before it is declared. Any other unknown name is likely a slip.
        let creates = fields.is_empty() || section == Section::Groups;
        if !section.holds_settings() && (value.is_null() || !creates || name.ends_with('*')) {
            let mut error = Error::bad_input(format!("there is no {key}"));
            if !value.is_null() {
                error =
                    error.hint(format!("to add it, give the whole entry: --set '{key}={{...}}'"));
            }
            return Err(error.suggest(name, self::entries(draft, base, section, "*").keys()));
        }
        if !section.holds_settings() && !fields.is_empty() {
            result.notes.push(format!("--set declares {key}, which is new"));
        }
        entries.insert(key.name, Value::Null);
    }

    for (name, entry) in &mut entries {
        assign(entry, fields, &value)?;
        if section == Section::Groups && !value.is_null() {
            // These are two ways to say one thing, so the new one takes the old one's place.
            match fields.first() {
                Some(&"share") => assign(entry, &["quota"], &Value::Null)?,
                Some(&"quota") => assign(entry, &["share"], &Value::Null)?,
                _ => {}
            }
        }
        if entry.is_null() {
            result.entry(section, name.clone(), entry, &SOURCE);
        } else if !section.holds_settings() {
            assign(entry, &["name"], &name.as_str().into())?;
        }
    }
    entries.retain(|_, entry| !entry.is_null());

    // Reading the result as a file gives it the checks and hints that a file gets.
    let document = match section.holds_settings() {
        true => json!({section.as_str(): entries}),
        false => json!({section.as_str(): entries.into_values().collect::<Vec<_>>()}),
    };
    let read = native::lower(&SOURCE, &document.to_string()).map_err(|fault| fault.error)?;
    result.entries.extend(read.entries);
    Ok(result)
}

/// The steps of the key, and the value. A step in brackets may hold dots and equals signs.
fn split(assignment: &str) -> Option<(Vec<&str>, &str)> {
    let (mut path, mut rest) = (Vec::new(), assignment.trim());
    loop {
        if let Some(value) = rest.trim_start().strip_prefix('=') {
            return Some((path, value.trim()));
        }
        let (step, after) = match rest.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => {
                let bare = rest.strip_prefix('.').unwrap_or(rest);
                bare.split_at(bare.find(['.', '[', '='])?)
            }
        };
        path.push(Some(step.trim()).filter(|step| !step.is_empty())?);
        rest = after;
    }
}

/// The entries of `section` as they stand after `draft`: the one called `pattern`, or if that ends
/// in `*`, all that start that way.
fn entries(draft: &Draft, base: &Config, section: Section, pattern: &str) -> BTreeMap<Name, Value> {
    let matches = |key: &Key| {
        let by_stem = pattern.strip_suffix('*').map(|stem| key.name.starts_with(stem));
        key.section == section && by_stem.unwrap_or(key.name == pattern)
    };
    // A setting that was never set has no key in `base`, but it has a default.
    let in_force = base.keys().chain([Key { section, name: pattern.into() }]).filter(matches);
    let in_force = in_force.map(|key| (key.name.clone(), base.entry(&key)));
    let drafted = draft.entries.iter().filter(|entry| matches(&entry.key()));
    let latest: BTreeMap<_, _> =
        in_force.chain(drafted.map(|entry| (entry.name.clone(), entry.value.clone()))).collect();
    latest.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn assign(target: &mut Value, fields: &[&str], value: &Value) -> Result<()> {
    let [field, deeper @ ..] = fields else {
        *target = value.clone();
        return Ok(());
    };
    if target.is_null() {
        *target = json!({});
    }
    let Some(map) = target.as_object_mut() else {
        return Err(Error::bad_input(format!("expected keys with values, one of them `{field}`")));
    };
    if deeper.is_empty() && value.is_null() {
        map.shift_remove(*field);
        return Ok(());
    }
    assign(map.entry(*field).or_insert(Value::Null), deeper, value)
}

/// Refuses to remove a key that cannot exist, which would otherwise pass in silence.
fn check_key_exists(section: Section, name: &str, fields: &[&str]) -> Result<()> {
    let mut entry = Value::Null;
    assign(&mut entry, fields, &json!(0))?;
    let entries = if section.holds_settings() { json!({name: entry}) } else { json!([entry]) };
    match native::lower(&SOURCE, &json!({section.as_str(): entries}).to_string()) {
        Err(fault) if fault.error.message.starts_with(yaml::UNKNOWN_KEY) => Err(fault.error),
        _ => Ok(()),
    }
}
