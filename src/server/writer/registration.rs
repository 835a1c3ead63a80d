//! Merges a host's registration with the settings that an admin gave the host.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::liveness::REGISTERED;
use crate::{
    Error, Result,
    engine::Transaction,
    event::{Event, Record},
    model::{Host, config::Section},
};

/// The body of a registration: a host's config entry, in which `name` is optional.
#[derive(Deserialize)]
#[serde(transparent)]
pub(in crate::server) struct Registration(Map<String, Value>);

impl Registration {
    /// `name` is the host that the request's path names.
    pub fn into_host(mut self, name: &str) -> Result<Host> {
        self.0.entry("name").or_insert_with(|| name.into());
        let host: Host = serde_json::from_value(self.0.into()).map_err(Error::bad_input)?;
        if host.name != name || host.count.is_some() {
            return Err(Error::bad_input("the body must be the one host that the path names"));
        }
        Ok(host)
    }
}

impl JsonSchema for Registration {
    fn schema_name() -> Cow<'static, str> {
        "Registration".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Host::json_schema(generator);
        schema.remove("required");
        schema
    }
}

/// The keys of a host entry that are policy. The others describe hardware and use, which the host
/// knows best.
const POLICY_KEYS: [&str; 5] = ["labels", "admits", "driver", "overcommit", "reserved"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Setting {
    Policy(&'static str),
    Attribute(String),
}

type Settings = BTreeMap<Setting, Value>;

/// Returns `host` with each attribute and policy key that an admin last set at the admin's value.
pub(super) fn keep_admin_settings(transaction: &mut Transaction<'_>, host: Host) -> Result<Host> {
    let Some(current) = transaction.scheduler().state().config.hosts.get(&host.name) else {
        return Ok(host);
    };
    let current = extract_settings(&serde_json::to_value(current).map_err(Error::internal)?);
    let mut entry = serde_json::to_value(&host).map_err(Error::internal)?;
    let requested = extract_settings(&entry);
    if current.iter().all(|(setting, value)| requested.get(setting) == Some(value)) {
        return Ok(host);
    }
    for (setting, value) in read_admin_settings(transaction, &host.name)? {
        match setting {
            Setting::Policy(key) => entry[key] = value,
            Setting::Attribute(name) => entry["attributes"][name] = value,
        }
    }
    serde_json::from_value(entry).map_err(Error::internal)
}

/// The config records only the source of a whole entry, so this folds the host's revisions.
fn read_admin_settings(transaction: &mut Transaction<'_>, host: &str) -> Result<Settings> {
    let (mut settings, mut admin_settings) = (Settings::new(), Settings::new());
    let mut last_seq = 0;
    let mut apply_record = |record: &Record| {
        // The store may already have some of the transaction's records.
        if record.seq <= last_seq {
            return;
        }
        last_seq = record.seq;
        let Event::Configured(configured) = &record.event else { return };
        let changes = configured.changes.iter();
        for change in changes.filter(|it| it.section == Section::Hosts && it.name == host) {
            let revised = change.value.as_ref().map_or_default(extract_settings);
            admin_settings.retain(|setting, value| revised.get(setting) == Some(value));
            for (setting, value) in &revised {
                if change.source != REGISTERED && settings.get(setting) != Some(value) {
                    admin_settings.insert(setting.clone(), value.clone());
                }
            }
            settings = revised;
        }
    };
    if let Some(store) = transaction.store() {
        for record in store.records_by_kind("configured") {
            apply_record(&record?);
        }
    }
    transaction.records().iter().for_each(apply_record);
    Ok(admin_settings)
}

fn extract_settings(entry: &Value) -> Settings {
    let policy =
        POLICY_KEYS.into_iter().filter_map(|key| Some((Setting::Policy(key), entry.get(key)?)));
    let attributes = entry["attributes"].as_object().into_iter().flatten();
    let attributes = attributes.map(|(name, value)| (Setting::Attribute(name.clone()), value));
    policy.chain(attributes).map(|(setting, value)| (setting, value.clone())).collect()
}
