//! PCI aliases, which become device classes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{conf::Conf, requires};
use crate::{
    Error, Result,
    model::{
        Name,
        placement::{DeviceAsk, DeviceClass, Locality},
    },
};

#[derive(Deserialize)]
struct Alias {
    name: String,
    vendor_id: Option<String>,
    product_id: Option<String>,
    device_type: Option<String>,
    numa_policy: Option<String>,
}

/// The fields that a device must have.
type Spec = BTreeMap<&'static str, String>;

/// The locality that one of Nova's NUMA affinity policies stands for.
pub(super) fn locality(policy: &str) -> Result<Locality> {
    match policy {
        "required" => Ok(Locality::Cell),
        "legacy" => Ok(Locality::CellOrNone),
        "socket" => Ok(Locality::Socket),
        "preferred" => Ok(Locality::Any),
        _ => Err(Error::bad_input("the NUMA policy is not required, legacy, socket or preferred")),
    }
}

/// A class for each alias. Entries that share a name are alternatives.
pub(super) fn classes(conf: &Conf) -> Result<BTreeMap<Name, DeviceClass>> {
    let mut aliases: BTreeMap<Name, (Vec<Spec>, Locality)> = BTreeMap::new();
    for (text, place) in conf.repeated("alias") {
        let alias: Alias = serde_json::from_str(text)
            .map_err(|_| Error::bad_input("alias is not a JSON object with a name").at(place))?;
        let (specs, nearness) = aliases.entry(alias.name.trim().into()).or_default();
        if let Some(policy) = alias.numa_policy {
            *nearness = locality(&policy).map_err(|error| error.at(place))?;
        }
        let fields = [
            ("vendor_id", alias.vendor_id),
            ("product_id", alias.product_id),
            ("dev_type", alias.device_type),
        ];
        let fields =
            fields.into_iter().filter_map(|(key, value)| Some((key, value?.to_lowercase())));
        specs.push(fields.collect());
    }
    let classes = aliases.into_iter().map(|(name, (specs, locality))| {
        // Whole cards go only to an alias that asks for them by type.
        let types: Vec<_> =
            specs.iter().filter_map(|spec| Some(spec.get("dev_type")?.as_str())).collect();
        let barred: Vec<_> =
            ["type-pf", "vdpa"].into_iter().filter(|kind| !types.contains(kind)).collect();
        let mut requires = requires(json!({"any": specs}));
        if specs.iter().any(|spec| !spec.contains_key("dev_type")) {
            requires.insert("dev_type".into(), json!({"not": barred}));
        }
        (name, DeviceClass { requires, locality })
    });
    Ok(classes.collect())
}

/// Reads a flavor's `gpu:2,vf:1`.
pub(super) fn asks(spec: &str) -> Result<Vec<DeviceAsk>> {
    let ask = |item: &str| {
        let (class, count) = item.split_once(':')?;
        let (class, count) = (Some(class.trim().into()), Some(count.trim().parse().ok()?));
        Some(DeviceAsk { class, count, ..DeviceAsk::default() })
    };
    let asks: Option<_> = spec.split(',').map(ask).collect();
    asks.ok_or_else(|| Error::bad_input(format!("`{spec}` is not a list of alias:count")))
}
