//! `openstack aggregate list --long`.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Release,
    listing::{Properties, Row, each},
};
use crate::{
    Error, Result,
    model::{
        Name,
        config::{Draft, Section},
        placement::{Aggregate, Attributes},
    },
};

/// The attribute that lists the projects of every `filter_tenant_id` key.
pub(super) const TENANTS: &str = "tenants";

#[derive(Deserialize)]
struct Listed {
    name: Name,
    availability_zone: Option<String>,
    #[serde(default, alias = "metadata")]
    properties: Properties,
    hosts: Option<Vec<Name>>,
}

pub(super) fn read(source: &Name, rows: Vec<Row>, release: Release) -> Result<Draft> {
    let mut draft = Draft::default();
    each(rows, |Listed { name, availability_zone, properties, hosts }| {
        let hosts = hosts.ok_or_else(|| {
            Error::bad_input("it does not say which hosts are in it")
                .hint("use `openstack aggregate list --long -f json`, or with an old client, `aggregate show` for each")
        })?;
        let mut metadata = properties.0;
        metadata.extend(availability_zone.map(|zone| ("availability_zone".to_owned(), zone)));
        let (mut attributes, mut tenants) = (Attributes::new(), Vec::new());
        for (key, text) in &metadata {
            // Nova reads these as one number each, so that `1,5` is a slip and not two values.
            let is_number = key.ends_with("_weight_multiplier")
                || key.ends_with("_allocation_ratio")
                || key.ends_with("_per_host");
            let values: Vec<_> = text.split(|c| c == ',' && !is_number).map(str::trim).collect();
            let value: Value =
                if let [one] = values[..] { one.into() } else { values.clone().into() };
            if is_number && !text.trim().parse().is_ok_and(f64::is_finite) {
                let (key, text) = (key.escape_debug(), text.escape_debug());
                draft.notes.push(format!(
                    "{name}: {key} is `{text}`, which is no number, so its hosts use the default"
                ));
            }
            if key == "availability_zone" {
                attributes.insert("zone".into(), value.clone());
            }
            if key
                .strip_prefix("filter_tenant_id")
                .is_some_and(|rest| rest.is_empty() || release > Release::ROCKY)
            {
                tenants.extend(values);
            }
            attributes.insert(format!("metadata.{key}").into(), value);
        }
        attributes.extend((!tenants.is_empty()).then(|| (TENANTS.into(), tenants.into())));
        let aggregate = Aggregate { name, hosts, attributes, ..Aggregate::default() };
        aggregate.check()?;
        draft.entry(Section::Aggregates, aggregate.name.clone(), &aggregate, source);
        Ok(())
    })?;
    Ok(draft)
}
