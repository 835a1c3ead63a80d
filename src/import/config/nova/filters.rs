//! Nova's 30 filters.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Release, aggregates::TENANTS, conf::Conf, image, requires};
use crate::{
    Result,
    error::nearest,
    model::{
        config::{Draft, Section},
        placement::{BuiltIn, Filter},
    },
};

pub(super) const CAPABILITIES: &str = "ComputeCapabilitiesFilter";
pub(super) const EXTRA_SPECS: &str = "AggregateInstanceExtraSpecsFilter";
pub(super) const IMAGE: &str = "ImagePropertiesFilter";
pub(super) const ZONE: &str = "AvailabilityZoneFilter";
pub(super) const RETRY: &str = "RetryFilter";
pub(super) const JSON: &str = "JsonFilter";
pub(super) const CIDR: &str = "SimpleCIDRAffinityFilter";
pub(super) const SAME_HOST: &str = "SameHostFilter";
pub(super) const DIFFERENT_HOST: &str = "DifferentHostFilter";
pub(super) const AFFINITY: &str = "ServerGroupAffinityFilter";
pub(super) const ANTI_AFFINITY: &str = "ServerGroupAntiAffinityFilter";

/// How a filter is lowered.
#[derive(Clone, Copy)]
enum Form {
    /// Flavors and requests make its rules, which apply only while it is enabled.
    Optional,
    /// Requests make its rules. Nova never ignores what they ask, so they always apply.
    Binding,
    /// The room for a resource, perhaps with an aggregate's ratio under this key.
    Room(&'static str, Option<&'static str>),
    /// A limit on a count: the fact, the key, its default, and whether aggregates may set it.
    Limit(&'static str, &'static str, u32, bool),
    /// Anything else.
    Own(fn(&Conf, &mut Filter) -> Result<()>),
}

const INSTANCES: &str = "max_instances_per_host";
const IO_OPS: &str = "max_io_ops_per_host";
const NUMA: &str = "NUMATopologyFilter";
const PCI: &str = "PciPassthroughFilter";

const FILTERS: [(&str, Form); 30] = [
    ("AllHostsFilter", Form::Own(|_, _| Ok(()))),
    ("ComputeFilter", Form::Own(compute)),
    (ZONE, Form::Binding),
    (RETRY, Form::Optional),
    ("RamFilter", Form::Room("memory", None)),
    ("CoreFilter", Form::Room("cpu", None)),
    ("DiskFilter", Form::Room("disk", None)),
    ("AggregateRamFilter", Form::Room("memory", Some("ram_allocation_ratio"))),
    ("AggregateCoreFilter", Form::Room("cpu", Some("cpu_allocation_ratio"))),
    ("AggregateDiskFilter", Form::Room("disk", Some("disk_allocation_ratio"))),
    ("NumInstancesFilter", Form::Limit("host.grants", INSTANCES, 50, false)),
    ("AggregateNumInstancesFilter", Form::Limit("host.grants", INSTANCES, 50, true)),
    ("IoOpsFilter", Form::Limit("host.launches", IO_OPS, 8, false)),
    ("AggregateIoOpsFilter", Form::Limit("host.launches", IO_OPS, 8, true)),
    (
        "AggregateTypeAffinityFilter",
        Form::Own(|_, filter| listed(filter, "label", "metadata.instance_type")),
    ),
    ("AggregateMultiTenancyIsolation", Form::Own(|_, filter| listed(filter, "group", TENANTS))),
    ("AggregateImagePropertiesIsolation", Form::Own(image_isolation)),
    (EXTRA_SPECS, Form::Optional),
    (CAPABILITIES, Form::Optional),
    (IMAGE, Form::Own(image_properties)),
    ("IsolatedHostsFilter", Form::Own(isolated_hosts)),
    (DIFFERENT_HOST, Form::Optional),
    (SAME_HOST, Form::Optional),
    (CIDR, Form::Optional),
    (ANTI_AFFINITY, Form::Binding),
    (AFFINITY, Form::Binding),
    ("MetricsFilter", Form::Own(metrics)),
    (JSON, Form::Optional),
    (NUMA, Form::Optional),
    (PCI, Form::Binding),
];

/// Keys that do nothing unless one of these filters is enabled.
const NEEDED_BY: [(&str, &[&str]); 4] = [
    (INSTANCES, &["NumInstancesFilter", "AggregateNumInstancesFilter"]),
    (IO_OPS, &["IoOpsFilter", "AggregateIoOpsFilter"]),
    ("isolated_hosts", &["IsolatedHostsFilter"]),
    ("isolated_images", &["IsolatedHostsFilter"]),
];

fn enabled(conf: &Conf) -> Vec<&str> {
    conf.list("enabled_filters").unwrap_or_else(|| {
        let old = [(RETRY, Release(20)), (ZONE, Release(24))];
        let old = old.into_iter().filter(|(_, until)| conf.release < *until).map(|(name, _)| name);
        old.chain(["ComputeFilter", CAPABILITIES, IMAGE, ANTI_AFFINITY, AFFINITY]).collect()
    })
}

/// Gives every one of Nova's filters an entry, or a removal, so that none outlives its nova.conf.
pub(super) fn lower(conf: &Conf, draft: &mut Draft) -> Result<()> {
    let enabled = enabled(conf);
    for (name, form) in FILTERS {
        let (is_enabled, mut keys) = (enabled.contains(&name), vec!["enabled_filters"]);
        let built_in = [(NUMA, BuiltIn::Numa), (PCI, BuiltIn::Devices)];
        let built_in = built_in.into_iter().find(|(own, _)| *own == name).map(|(_, rule)| rule);
        let mut filter = Filter { name: name.into(), built_in, ..Filter::default() };
        filter.off = !is_enabled && (matches!(form, Form::Optional) || name == IMAGE);
        match form {
            _ if !is_enabled => {}
            Form::Optional | Form::Binding => {}
            Form::Room(resource, key) => {
                filter.capacity = Some(resource.into());
                filter.overcommit_from = key.map(|key| format!("metadata.{key}").into());
            }
            Form::Limit(fact, key, usual, by_aggregate) => {
                let limit = conf.count(key)?.unwrap_or(usual);
                let from = json!({"from": format!("metadata.{key}"), "else": limit});
                let limit = if by_aggregate { from } else { json!(limit) };
                filter.requires = requires(json!({fact: {"below": limit}}));
                keys.insert(0, key);
            }
            Form::Own(lower) => lower(conf, &mut filter)?,
        }
        let filter = (is_enabled || filter.off).then_some(filter);
        draft.entry(Section::Filters, name, &filter, &conf.source(&keys));
    }
    draft.notes.extend(enabled.iter().unique().filter_map(|name| remark(name)));
    draft.notes.extend(
        enabled.iter().duplicates().map(|name| format!("{name} is listed twice and runs once")),
    );
    for (key, filters) in NEEDED_BY {
        if conf.is_set(key) && !filters.iter().any(|name| enabled.contains(name)) {
            draft.notes.push(format!("{key} does nothing, as {} is not enabled", filters[0]));
        }
    }
    Ok(())
}

/// What an operator should know of an enabled filter.
fn remark(name: &str) -> Option<String> {
    let (gone, successor) = match FILTERS.iter().find(|(own, _)| *own == name) {
        Some((RETRY, _)) => (
            22,
            "alternate hosts replace it, and fairlog retries a failed launch elsewhere by itself",
        ),
        Some((ZONE, _)) => (28, "Placement checks the zone instead, and fairlog always does"),
        Some((_, Form::Room(_, None))) => {
            (22, "Placement checks capacity instead, and fairlog always does")
        }
        Some((_, Form::Room(..))) => {
            (22, "a ratio on each host replaces it; in fairlog, an aggregate's `overcommit`")
        }
        Some(_) => return None,
        None => {
            let known = FILTERS.iter().map(|(own, _)| *own);
            let meant = nearest(name, known).filter(|own| strsim::levenshtein(own, name) <= 2);
            let advice = match meant {
                Some(meant) => format!("is it {meant}?"),
                None => "write what it does under `filters` in a native file".to_owned(),
            };
            return Some(format!(
                "{} is not one of Nova's filters and is NOT applied, so hosts that it would refuse are used; {advice}",
                name.escape_debug()
            ));
        }
    };
    Some(format!("{name} is applied, but is obsolete and gone from Nova {gone}: {successor}"))
}

fn listed(filter: &mut Filter, fact: &str, list: &str) -> Result<()> {
    filter.listed_in.insert(fact.into(), list.into());
    Ok(())
}

fn compute(conf: &Conf, filter: &mut Filter) -> Result<()> {
    let silence = conf.count("service_down_time")?.unwrap_or(60);
    filter.requires = requires(json!({
        "service.status": {"not": "disabled"},
        "service.state": {"not": "down"},
        "service.heartbeat_age_s": {"not": {"above": silence}},
    }));
    Ok(())
}

fn image_isolation(conf: &Conf, filter: &mut Filter) -> Result<()> {
    let separator = conf.text("aggregate_image_properties_isolation_separator").unwrap_or(".");
    let namespace = conf.text("aggregate_image_properties_isolation_namespace");
    let prefix = namespace.map(|namespace| format!("{namespace}{separator}")).unwrap_or_default();
    listed(filter, &format!("image.{prefix}*"), &format!("metadata.{prefix}*"))
}

/// The image's architecture, type and mode must all be in one entry of what the host supports.
fn image_properties(conf: &Conf, filter: &mut Filter) -> Result<()> {
    let usual = conf.default_architecture();
    let facts = image::PLATFORM.map(|property| format!("unit.image.{property}"));
    let fallbacks = [usual.as_deref().unwrap_or(""), "", ""];
    let words =
        facts.iter().zip(fallbacks).map(|(fact, usual)| json!({"from": fact, "else": usual}));
    let supported = json!({"any": [{"exists": false}, {"words": words.collect::<Value>()}]});
    let mut ways = vec![json!({image::SUPPORTS: supported})];
    if usual.is_none() {
        ways.push(facts.iter().map(|fact| (fact.clone(), json!({"exists": false}))).collect());
    }
    filter.requires = requires(json!({"any": ways}));
    Ok(())
}

fn isolated_hosts(conf: &Conf, filter: &mut Filter) -> Result<()> {
    let [hosts, images] =
        ["isolated_hosts", "isolated_images"].map(|key| conf.list(key).unwrap_or_default());
    let is_restricted = conf.flag("restrict_isolated_hosts_to_isolated_images")?.unwrap_or(true);
    let (isolated, ordinary) =
        (json!({"host.name": hosts}), json!({"unit.image": {"not": images}}));
    let ways = match is_restricted {
        true => [
            json!({"all": [isolated, {"unit.image": images}]}),
            json!({"all": [{"not": isolated}, ordinary]}),
        ],
        false => [isolated, ordinary],
    };
    filter.requires = requires(json!({"any": ways}));
    Ok(())
}

fn metrics(conf: &Conf, filter: &mut Filter) -> Result<()> {
    let names = conf.ratios("weight_setting")?.into_iter();
    filter.requires = names
        .map(|(name, _)| (format!("metrics.{name}").into(), json!({"exists": true})))
        .collect();
    Ok(())
}
