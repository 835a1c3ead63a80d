//! nodepool.yaml, in the 2014 layout (labels name their providers) and the modern one (providers
//! have pools, which name their labels).
//!
//! The types here list every value that is read. All else, credentials included, is skipped by the
//! parser and never held.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    listing,
    yaml::{self, Dialect},
};
use crate::{
    Error, Result,
    model::{
        Group, Host, Label, Name, Resources, Span, check_name,
        config::{Draft, Section},
        limits,
    },
};

/// Keys below the top level that bear on allocation in Nodepool and do nothing here. A node's cores
/// and memory come from the cloud, not from this file, so limits on them cannot be followed.
const NOT_HONOURED: [&str; 9] = [
    "launch-retries",
    "launch-timeout",
    "max-concurrency",
    "max-cores",
    "max-ram",
    "max-resources",
    "max-volume-gb",
    "max-volumes",
    "priority",
];

/// The keys of a map that are not read, without their values.
type Others = BTreeMap<Name, IgnoredAny>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    #[serde(default)]
    labels: Vec<NodeLabel>,
    #[serde(default)]
    providers: Vec<Provider>,
    #[serde(default)]
    tenant_resource_limits: Vec<Tenant>,
    max_hold_age: Option<i64>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct NodeLabel {
    name: Name,
    min_ready: Option<i32>,
    max_ready_age: Option<i64>,
    #[serde(default)]
    subnodes: u16,
    providers: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Provider {
    name: Name,
    max_servers: Option<i64>,
    max_concurrency: Option<i64>,
    #[serde(default)]
    pools: Vec<Pool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pool {
    name: Name,
    max_servers: Option<i64>,
    #[serde(default)]
    labels: Vec<Named>,
    nodes: Option<Vec<StaticNode>>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StaticNode {
    name: Name,
    labels: OneOrMany,
    max_parallel_jobs: Option<i64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a label or a list of labels")]
enum OneOrMany {
    One(Name),
    Many(Vec<Name>),
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Tenant {
    tenant_name: Name,
    max_servers: Option<i64>,
    #[serde(flatten)]
    others: Others,
}

pub(super) fn read(source: &Name, text: &str) -> Result<Draft> {
    let file: File = yaml::parse(text, Dialect::Foreign).map_err(|fault| fault.in_file(source))?;
    file.lower(source).map_err(|error| error.at(source))
}

impl File {
    fn lower(&self, source: &Name) -> Result<Draft> {
        let is_2014 = self.others.contains_key("targets")
            || self.labels.iter().any(|label| label.providers.is_some());
        // Each is copied into the names of all its pools.
        self.providers.iter().try_for_each(|provider| check_name("provider", &provider.name))?;
        let mut draft = Draft::default();
        for label in &self.labels {
            draft.label(&label.lower(is_2014), source);
        }
        let hosts = if is_2014 { self.providers_as_hosts() } else { self.pools_as_hosts() };
        draft.notes = self.notes(&hosts);
        let mut names = BTreeSet::new();
        for host in hosts {
            if !names.insert(host.name.clone()) {
                return Err(Error::bad_input(format!("{} is given twice", host.name)));
            }
            draft.host(host, source)?;
        }
        if let Some(age) = positive_seconds(self.max_hold_age) {
            draft.entry(Section::Policy, "max-hold-age", &age, source);
        }
        // Nodepool has caps but no shares. Equal ones keep a capped tenant from ranking below all
        // the others, who share the part that is left to the root.
        let share = Some(1.0 / (self.limited_tenants().count() + 1) as f64);
        for tenant in self.limited_tenants() {
            let group = Group {
                name: tenant.tenant_name.clone(),
                share,
                ceiling: servers(tenant.max_servers),
                ..Group::default()
            };
            draft.group(&group, source);
        }
        Ok(draft)
    }

    fn limited_tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenant_resource_limits.iter().filter(|tenant| tenant.max_servers.is_some())
    }

    fn providers_as_hosts(&self) -> Vec<Host> {
        let mut served: BTreeMap<&Name, Vec<Name>> = BTreeMap::new();
        // A negative min-ready turns a label off.
        for label in self.labels.iter().filter(|label| label.min_ready.is_none_or(|n| n >= 0)) {
            for provider in label.providers.iter().flatten() {
                served.entry(&provider.name).or_default().push(label.name.clone());
            }
        }
        let host = |provider: &Provider| {
            let labels = served.get(&provider.name).cloned().unwrap_or_default();
            provider.host(provider.name.clone(), provider.max_servers, labels)
        };
        self.providers.iter().map(host).collect()
    }

    fn pools_as_hosts(&self) -> Vec<Host> {
        let mut hosts = Vec::new();
        let mut static_names: BTreeMap<&Name, u32> = BTreeMap::new();
        for provider in &self.providers {
            for pool in &provider.pools {
                let Some(nodes) = &pool.nodes else {
                    let name = smol_str::format_smolstr!("{}-{}", provider.name, pool.name);
                    let labels = pool.labels.iter().map(|label| label.name.clone()).collect();
                    hosts.push(provider.host(
                        name,
                        pool.max_servers.or(provider.max_servers),
                        labels,
                    ));
                    continue;
                };
                for node in nodes {
                    // One machine may be listed again under another login or port.
                    let name =
                        match static_names.entry(&node.name).and_modify(|n| *n += 1).or_insert(1) {
                            1 => node.name.clone(),
                            nth => smol_str::format_smolstr!("{}~{nth}", node.name),
                        };
                    let labels = match &node.labels {
                        OneOrMany::One(label) => vec![label.clone()],
                        OneOrMany::Many(labels) => labels.clone(),
                    };
                    hosts.push(provider.host(name, node.max_parallel_jobs.or(Some(1)), labels));
                }
            }
        }
        hosts
    }

    fn notes(&self, hosts: &[Host]) -> Vec<String> {
        let unlimited = hosts.iter().filter(|host| host.capacity == servers(None));
        let served: BTreeSet<&Name> =
            hosts.iter().flat_map(|host| &host.labels).flatten().collect();
        let unserved =
            self.labels.iter().map(|label| &label.name).filter(|name| !served.contains(name));
        let providers: BTreeSet<&Name> = self.providers.iter().map(|each| &each.name).collect();
        let named = self.labels.iter().flat_map(|label| &label.providers).flatten();
        let missing: BTreeSet<_> =
            named.map(|each| &each.name).filter(|name| !providers.contains(name)).collect();

        let pools = self.providers.iter().flat_map(|provider| &provider.pools);
        let others = (self.providers.iter().map(|provider| &provider.others))
            .chain(pools.map(|pool| &pool.others))
            .chain(self.tenant_resource_limits.iter().map(|tenant| &tenant.others));
        let mut keys: BTreeSet<&str> = others.flat_map(Others::keys).map(Name::as_str).collect();
        if self.providers.iter().any(|provider| provider.max_concurrency.is_some_and(|n| n > 0)) {
            keys.insert("max-concurrency");
        }
        keys.retain(|key| NOT_HONOURED.contains(key));
        // A mistyped line can turn a secret into a key, so only plain words are repeated.
        let is_word = |key: &&Name| key.bytes().all(|c| c.is_ascii_lowercase() || c == b'-');

        let notes = [
            listing("no max-servers, so unlimited", unlimited.map(|host| &host.name)),
            listing("no provider here serves", unserved),
            listing("labels name providers that are not here", missing),
            listing(
                "tenants with max-servers are groups with a ceiling and equal shares",
                self.limited_tenants().map(|tenant| &tenant.tenant_name),
            ),
            listing("not honoured", keys),
            listing(
                "ignored, as are images and cloud settings",
                self.others.keys().filter(is_word),
            ),
        ];
        notes.into_iter().flatten().collect()
    }
}

impl NodeLabel {
    fn lower(&self, is_2014: bool) -> Label {
        let min_ready = self.min_ready.unwrap_or(if is_2014 { 2 } else { 0 });
        Label {
            name: self.name.clone(),
            resources: servers(Some(1 + i64::from(self.subnodes))),
            min_ready: u32::try_from(min_ready).unwrap_or(0),
            max_ready_age: positive_seconds(self.max_ready_age),
            ..Label::default()
        }
    }
}

impl Provider {
    fn host(&self, name: Name, max_servers: Option<i64>, labels: Vec<Name>) -> Host {
        // A provider at max-concurrency 0 takes no requests.
        let labels = if self.max_concurrency == Some(0) { Vec::new() } else { labels };
        Host {
            name,
            capacity: servers(max_servers),
            labels: Some(labels),
            attributes: [("provider".into(), self.name.as_str().into())].into(),
            ..Host::default()
        }
    }
}

/// Nodepool reads a negative limit as none at all of it, and a missing one as no limit.
fn servers(count: Option<i64>) -> Resources {
    let count = count.map_or(limits::QUANTITY, |count| count.clamp(0, limits::QUANTITY));
    [("servers".into(), count)].into_iter().collect()
}

/// Nodepool reads an age of 0 as never.
fn positive_seconds(seconds: Option<i64>) -> Option<Span> {
    seconds.filter(|seconds| *seconds > 0).map(Span::from_secs)
}
