//! The JSON that `openstack ... -f json` prints.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{Error, Result, model::placement::Scalar};

/// One object, with its keys in lower case and `_` for spaces, and without those that are blank.
pub(super) struct Row(Map<String, Value>);

/// The rows of one file, by what they describe.
pub(super) enum Listing {
    Flavors(Vec<Row>),
    Aggregates(Vec<Row>),
    Hosts(Vec<Row>),
    Inventories(Vec<Row>),
    Empty,
}

impl Listing {
    pub fn is_json(text: &str) -> bool {
        text.trim_start().starts_with(['[', '{']) && !super::ini::recognises(text)
    }

    /// A native config is never a list. It may be a JSON object, but then it is none of these.
    pub fn recognises(text: &str) -> bool {
        let is_listing =
            || matches!(Self::parse(text), Ok(listing) if !matches!(listing, Self::Empty));
        Self::is_json(text) && (text.trim_start().starts_with('[') || is_listing())
    }

    /// Reads a list, an object, or several of either, as a shell loop leaves them.
    pub fn parse(text: &str) -> Result<Self> {
        let (mut rows, mut keys) = (Vec::new(), Vec::new());
        for value in serde_json::Deserializer::from_str(text).into_iter() {
            let value = value.map_err(|fault| Error::bad_input(format!("not JSON: {fault}")))?;
            let values = if let Value::Array(values) = value { values } else { vec![value] };
            for value in values {
                let Value::Object(fields) = value else {
                    return Err(Error::bad_input(format!(
                        "item {} is not an object",
                        rows.len() + 1
                    )));
                };
                let plain = |key: &str| key.trim().to_lowercase().replace(' ', "_");
                if rows.is_empty() {
                    keys = fields.keys().map(|key| plain(key)).collect();
                }
                let fields =
                    fields.into_iter().filter(|(_, value)| !value.is_null() && value != "");
                rows.push(Row(fields.map(|(key, value)| (plain(&key), value)).collect()));
            }
        }
        let has = |wanted: &[&str]| keys.iter().any(|key| wanted.contains(&key.as_str()));
        if rows.is_empty() {
            Ok(Self::Empty)
        } else if has(&["resource_class", "inventories"]) {
            Ok(Self::Inventories(rows))
        } else if has(&["hypervisor_hostname", "host"]) && !has(&["binary"]) {
            Ok(Self::Hosts(rows))
        } else if has(&["name"]) && has(&["ram", "vcpus"]) {
            Ok(Self::Flavors(rows))
        } else if has(&["name"]) && has(&["availability_zone", "hosts"]) {
            Ok(Self::Aggregates(rows))
        } else {
            Err(Error::bad_input(
                "this JSON lists no flavors, aggregates, hypervisors or inventories",
            )
            .hint("save it with `openstack flavor|aggregate|hypervisor list --long -f json`"))
        }
    }
}

/// Reads each row as a `T` and hands it to `lower`. An error names the row.
pub(super) fn each<T: DeserializeOwned>(
    rows: Vec<Row>,
    mut lower: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    rows.into_iter().zip(1..).try_for_each(|(Row(fields), number)| {
        let name = ["name", "hypervisor_hostname", "host"]
            .iter()
            .find_map(|key| fields.get(*key)?.as_str());
        let place = name.map_or(format!("item {number}"), |name| {
            format!("item {number} ({})", name.escape_debug())
        });
        let row = serde_path_to_error::deserialize(&fields).map_err(Error::bad_input);
        row.and_then(&mut lower).map_err(|error| error.at(place))
    })
}

/// Extra specs or metadata. Older clients print them as one text: `a='b', c='d'`.
#[derive(Default)]
pub(super) struct Properties(pub BTreeMap<String, String>);

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs: Option<_> = match Value::deserialize(deserializer)? {
            Value::Object(fields) => {
                let pair = |(key, value): (&String, _)| {
                    Some((key.clone(), Scalar::of(value)?.text().into_owned()))
                };
                fields.iter().map(pair).collect()
            }
            Value::String(text) => text.strip_suffix('\'').and_then(|text| {
                let pairs = text.split("', ").map(|pair| pair.split_once("='"));
                pairs
                    .map(|pair| pair.map(|(key, value)| (key.to_owned(), value.to_owned())))
                    .collect()
            }),
            _ => None,
        };
        pairs.map(Self).ok_or_else(|| serde::de::Error::custom("expected keys with text values"))
    }
}
