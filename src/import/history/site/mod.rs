//! What a history ran on: lists of hosts and shares, and what can be inferred without them.

mod hosts;
mod infer;
mod shares;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

pub use self::{
    hosts::read_hosts,
    shares::{leaf, read_shares},
};
use super::Job;
use crate::{
    Result,
    model::{
        Config, Host, Label, Name, Resources,
        config::{Draft, Key, Section},
        phrase::some_of,
        scale_of,
    },
};

/// The source of every config entry that is worked out from the jobs.
pub const INFERRED: Name = Name::new_static("inferred from the history");
/// What a job takes one of, when nothing says what it takes.
const SLOTS: Name = Name::new_static("slots");
/// How many names a note lists.
const NAMED: usize = 3;

/// Whether `host` is one that an import makes to stand for many machines: an inferred pool, or the
/// whole machine of an SWF log.
pub fn is_imported_pool(host: &Host) -> bool {
    host.name.starts_with(infer::POOL)
        || host.name == super::swf::HOST && host.capacity.iter().all(|(name, _)| name == "cpu")
}

/// Fits `jobs` to `site`, and gives the config that they need besides, to be applied after it.
pub fn settle(jobs: &mut [Job], site: &Config) -> Result<Draft> {
    let mut draft = Draft::default();
    let limits = Key { section: Section::Policy, name: "enforce-limits".into() };
    if site.provenance(&limits).is_none() {
        // Recorded run times stand, even those past their limit.
        draft.entry(limits.section, limits.name, &false, &INFERRED);
    }
    let listed = listed_resources(site);
    let labels = add_labels(jobs, site, &listed, &mut draft);
    name_groups(jobs, site);
    let unserved = admit(jobs, site, labels, &mut draft)?;
    drop_unlisted(jobs, &listed, &unserved, &mut draft);
    infer::hosts(jobs, &unserved, site.hosts.is_empty(), &mut draft)?;
    Ok(draft)
}

/// The resources that some host of `site` lists. A job that is fitted to it keeps no others.
pub(super) fn listed_resources(site: &Config) -> BTreeSet<&Name> {
    site.hosts.values().flat_map(|host| host.capacity.iter().map(|(name, _)| name)).collect()
}

/// Declares the labels that `site` does not, and gives each run what its label takes.
fn add_labels(
    jobs: &mut [Job],
    site: &Config,
    listed: &BTreeSet<&Name>,
    draft: &mut Draft,
) -> BTreeSet<Name> {
    let mut has_cores = BTreeMap::<Name, bool>::new();
    let mut has_size = BTreeSet::new();
    for job in jobs.iter() {
        let size = &job.demand.asks[0].resources;
        *has_cores.entry(job.label().clone()).or_default() |= size.get("cpu").is_some();
        if !size.is_empty() {
            has_size.insert(job.label().clone());
        }
    }
    let counted = ["slots", "runners", "servers", "cpu"].map(Name::new_static);
    let counted = counted.into_iter().find(|name| listed.contains(name)).unwrap_or(SLOTS);
    let mut units = BTreeMap::new();
    for (name, has_cores) in has_cores {
        let resources = site.labels.get(&name).map(|label| label.resources.clone());
        let resources = resources.unwrap_or_else(|| {
            let resource = if has_cores { "cpu".into() } else { counted.clone() };
            let is_counted = has_cores || !has_size.contains(&name);
            let unit = is_counted.then(|| (resource.clone(), scale_of(&resource)));
            let label = Label {
                name: name.clone(),
                resources: unit.into_iter().collect(),
                ..Label::default()
            };
            draft.label(&label, &INFERRED);
            label.resources
        });
        units.insert(name, resources);
    }
    for job in jobs {
        let unit = &units[job.label()];
        if let Some(run) = &mut job.observed.run {
            run.resources = unit.overridden_by(&run.resources);
        }
    }
    units.into_keys().collect()
}

/// A history names an account alone, where the config names it by its path.
fn name_groups(jobs: &mut [Job], site: &Config) {
    let by_leaf = site.groups.keys().into_group_map_by(|name| name.rsplit('.').next());
    for job in jobs.iter_mut().filter(|job| !site.groups.contains_key(&job.demand.group)) {
        let leaf = leaf(&job.demand.group);
        if let Some([path]) = by_leaf.get(&Some(leaf.as_str())).map(Vec::as_slice) {
            job.demand.group = (*path).clone();
        }
    }
}

/// Lets each label that no listed host serves onto the hosts that it ran on and, if it is a set
/// such as `arm64+linux`, those that have all its parts. Gives the labels that still have no host.
fn admit(
    jobs: &[Job],
    site: &Config,
    mut labels: BTreeSet<Name>,
    draft: &mut Draft,
) -> Result<BTreeSet<Name>> {
    labels.retain(|label| !site.hosts.values().any(|host| host.serves(label)));
    let mut added = BTreeMap::<&Name, BTreeSet<Name>>::new();
    for (label, host) in labels.iter().cartesian_product(site.hosts.values()) {
        let parts = host.labels.iter().flatten();
        if label.split('+').all(|part| parts.clone().any(|has| has.eq_ignore_ascii_case(part))) {
            added.entry(&host.name).or_default().insert(label.clone());
        }
    }
    let mut strangers = BTreeSet::new();
    for job in jobs.iter().filter(|_| !site.hosts.is_empty()) {
        for host in job.hosts() {
            if !site.hosts.contains_key(host) {
                strangers.extend((!labels.contains(job.label())).then_some(host));
            } else if labels.contains(job.label()) {
                added.entry(host).or_default().insert(job.label().clone());
            }
        }
    }
    if !strangers.is_empty() {
        let names = some_of(strangers.iter(), NAMED);
        draft.notes.push(format!("jobs ran on hosts that are not listed: {names}"));
    }
    for (name, more) in added {
        labels.retain(|label| !more.contains(label));
        let mut host = Host::clone(&site.hosts[name]);
        host.labels.get_or_insert_default().extend(more);
        let key = Key { section: Section::Hosts, name: name.clone() };
        draft.host(host, site.provenance(&key).map_or(&INFERRED, |origin| &origin.1))?;
    }
    Ok(labels)
}

/// A list of hosts that leaves out memory does not mean that they have none.
fn drop_unlisted(
    jobs: &mut [Job],
    listed: &BTreeSet<&Name>,
    unserved: &BTreeSet<Name>,
    draft: &mut Draft,
) {
    let mut dropped = BTreeSet::new();
    for job in jobs.iter_mut().filter(|job| !unserved.contains(job.label())) {
        let size = &mut job.demand.asks[0].resources;
        if size.iter().any(|(name, _)| !listed.contains(name)) {
            let amounts = size.iter().map(|(name, amount)| (name.clone(), amount));
            let (kept, rest): (Vec<_>, Vec<_>) =
                amounts.partition(|(name, _)| listed.contains(name));
            dropped.extend(rest.into_iter().map(|(name, _)| name));
            *size = Resources::from_iter(kept);
        }
    }
    if !dropped.is_empty() {
        let names = some_of(dropped.iter(), NAMED);
        draft.notes.push(format!("no host lists {names}, so no job is taken to need any"));
    }
}
