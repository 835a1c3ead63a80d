//! Placement's inventories: `openstack resource provider inventory list`, or the API's own JSON.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{
    GIB, MIB,
    amend::{Amended, Known, set},
    listing::{Row, each},
};
use crate::{
    Error, Result,
    import::config::listing,
    model::{Name, config::Draft, scale_of},
};

/// One row of the command, or one answer of the API.
#[derive(Deserialize)]
struct Listed {
    /// Neither prints the provider. Absent: the file is named after it.
    #[serde(alias = "host", alias = "name", alias = "hypervisor_hostname")]
    resource_provider: Option<Name>,
    resource_class: Option<String>,
    // Flattening an `Inventory` here would keep an error from naming its field.
    total: Option<u32>,
    #[serde(default)]
    reserved: u32,
    allocation_ratio: Option<f64>,
    used: Option<u32>,
    #[serde(default)]
    inventories: BTreeMap<String, Inventory>,
    #[serde(default)]
    usages: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Inventory {
    total: Option<u32>,
    reserved: u32,
    allocation_ratio: Option<f64>,
    used: Option<u32>,
}

/// The resource that a Placement class stands for, and how much of it one of the class is.
pub(super) fn resource(class: &str) -> (Name, i64) {
    match class {
        "VCPU" | "PCPU" => ("cpu".into(), 1000),
        "MEMORY_MB" => ("memory".into(), MIB),
        "DISK_GB" => ("disk".into(), GIB),
        _ => {
            let name = class.to_lowercase();
            let unit = scale_of(&name);
            (name.into(), unit)
        }
    }
}

pub(super) fn read(source: &Name, rows: Vec<Row>, known: &Known<'_>) -> Result<Draft> {
    let mut providers: BTreeMap<Name, BTreeMap<String, Inventory>> = BTreeMap::new();
    each(rows, |mut row: Listed| {
        let provider = row.resource_provider.map_or_else(|| named_by_file(source, known), Ok)?;
        let Listed { total, reserved, allocation_ratio, used, .. } = row;
        let own = Inventory { total, reserved, allocation_ratio, used };
        row.inventories.extend(row.resource_class.map(|class| (class, own)));
        for (class, mut inventory) in row.inventories {
            inventory.used = inventory.used.or(row.usages.get(&class).copied());
            if inventory.total.is_none() {
                return Err(Error::bad_input(format!("{} has no total", class.escape_debug()))
                    .hint("use `openstack resource provider inventory list UUID -f json`"));
            }
            if providers.entry(provider.clone()).or_default().insert(class, inventory).is_some() {
                return Err(Error::bad_input(format!("{provider} has this class twice"))
                    .hint("give each host its own file, or each row a `host`"));
            }
        }
        Ok(())
    })?;

    let (mut amended, mut notes) = (Amended::default(), Vec::new());
    for (provider, mut classes) in providers {
        if let Some((dedicated, shared)) = classes.get("PCPU").copied().zip(classes.get_mut("VCPU"))
        {
            *shared = shared.joined(dedicated);
            classes.remove("PCPU");
            notes.push(provider.clone());
        }
        let host = amended.host(&provider, known);
        for (class, inventory) in classes {
            let (name, unit) = resource(&class);
            let amount = |count: u32| i64::from(count) * unit;
            set(&mut host.capacity, &name, amount(inventory.total.unwrap_or(0)));
            set(&mut host.reserved, &name, amount(inventory.reserved));
            if let Some(used) = inventory.used {
                set(&mut host.used, &name, amount(used).saturating_add(amount(inventory.reserved)));
            }
            host.overcommit.insert(name, inventory.allocation_ratio.unwrap_or(1.0));
        }
    }
    let mut draft = amended.into_draft(source)?;
    draft.notes.extend(listing("VCPU and PCPU are added up as cpu on", notes));
    Ok(draft)
}

/// The known host that the file's name stands for, as in `cpu1.json` or `inventory-cpu1.json`.
fn named_by_file(source: &str, known: &Known<'_>) -> Result<Name> {
    let stem = Path::new(source).file_stem().and_then(|stem| stem.to_str()).unwrap_or("");
    let bare = stem.replace("inventories", "").replace("inventory", "");
    let host =
        [stem, bare.trim_matches(['-', '_', '.'])].into_iter().find_map(|name| known.find(name));
    host.map(|host| host.name).ok_or_else(|| {
        Error::bad_input("an inventory does not name its host, and the file is named after no known host")
            .hint("apply the hypervisor list first and call this file HOST.json, or add a `host` to each row")
    })
}

impl Inventory {
    /// One inventory with the room of both.
    fn joined(self, other: Self) -> Self {
        let usable = |each: Self| f64::from(each.total.unwrap_or(0).saturating_sub(each.reserved));
        let room = |each: Self| usable(each) * each.allocation_ratio.unwrap_or(1.0);
        let sum =
            |a: Option<u32>, b: Option<u32>| a.into_iter().chain(b).reduce(u32::saturating_add);
        Self {
            total: sum(self.total, other.total),
            reserved: self.reserved.saturating_add(other.reserved),
            allocation_ratio: Some((room(self) + room(other)) / (usable(self) + usable(other)))
                .filter(|ratio| ratio.is_finite()),
            used: sum(self.used, other.used),
        }
    }
}
