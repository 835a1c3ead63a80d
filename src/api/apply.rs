//! Applying config to a live store, and what it is checked against beyond itself: the grants that
//! exist, and the attributes that hosts have.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;

use super::Applied;
use crate::{
    Error, Result,
    decide::{Request, placement::Placer},
    engine::Transaction,
    model::{
        Config, Demand, Host, Name,
        config::{Draft, Section},
        placement::{Affinity, is_gpu},
        scale_of,
    },
    state::{Grant, State},
};

pub(super) fn apply(
    transaction: &mut Transaction<'_>,
    actor: &Name,
    draft: Draft,
    prune: bool,
) -> Result<Applied> {
    let state = transaction.scheduler().state();
    let before = Arc::clone(&state.config);
    let plan = before.plan(&draft, prune)?;
    if plan.changes.iter().any(|change| change.section == Section::Hosts) {
        state.grants.values().try_for_each(|grant| check_kept(state, grant, &plan.config))?;
    }
    check_gpus(&plan.config, &draft)?;
    let mut applied = Applied::of(&before, &plan, draft.notes);
    if !plan.changes.is_empty() {
        transaction.submit(actor, Request::Configure(plan.changes))?;
    }
    let scheduler = transaction.scheduler();
    applied.notes.extend(scheduler.quotas().list_warnings());
    let labels = scheduler.state().config.labels.values();
    for by in unknown_places(scheduler.placer(), labels.flat_map(|label| &label.affinity)) {
        applied
            .notes
            .push(format!("no host has the attribute {by}, so affinity by {by} is by host"));
    }
    Ok(applied)
}

/// Refuses a config under which a grant's GPU could not be identified. Only the hosts and labels
/// in `draft` are checked, so that an entry from an earlier release blocks no unrelated change.
fn check_gpus(config: &Config, draft: &Draft) -> Result<()> {
    let list_names = |section| -> BTreeSet<&Name> {
        draft.entries.iter().filter(|it| it.section == section).map(|it| &it.name).collect()
    };
    let (host_names, label_names) = (list_names(Section::Hosts), list_names(Section::Labels));
    let gpu_labels = config.labels.values();
    let gpu_labels = gpu_labels.filter(|it| it.resources.iter().any(|(name, _)| is_gpu(name)));
    let gpu_labels = gpu_labels.collect_vec();
    let has_gpus = |host: &Arc<Host>| {
        let device_resources = host.devices.iter().filter_map(|device| device.resource.as_ref());
        host.capacity.iter().map(|(name, _)| name).chain(device_resources).any(|it| is_gpu(it))
    };
    if !host_names.iter().filter_map(|name| config.hosts.get(*name)).any(has_gpus)
        && !gpu_labels.iter().any(|label| label_names.contains(&label.name))
    {
        return Ok(());
    }
    let mut checked_sites = BTreeSet::new();
    for (name, site) in config.hosts.keys().zip(config.sites()) {
        let is_in_draft = host_names.contains(name);
        // Such a host stands for many machines. It is schedulable, and `run` refuses its GPUs.
        let is_pool = site.capacity.iter().any(|(resource, amount)| {
            is_gpu(resource) && amount > Host::DEVICES as i64 * scale_of(resource)
        });
        if is_pool || !checked_sites.insert((site.id, is_in_draft)) {
            continue;
        }
        if is_in_draft {
            site.check_gpus().map_err(|error| error.at(format_args!("hosts[{name}]")))?;
        }
        for label in &gpu_labels {
            if (is_in_draft || label_names.contains(&label.name))
                && site.can_serve(&label.name, &label.resources)
            {
                let location = format_args!("labels[{}] on hosts[{name}]", label.name);
                site.check_gpu_request(&label.resources).map_err(|error| error.at(location))?;
            }
        }
    }
    Ok(())
}

/// Refuses a config under which `grant` would have no host, or no driver to delete it.
fn check_kept(state: &State, grant: &Grant, after: &Config) -> Result<()> {
    let (id, host) = (grant.id, &grant.host);
    let had_driver = state.config.hosts.get(host).is_some_and(|host| host.driver);
    let change = match after.hosts.get(host) {
        None if had_driver || !grant.is_stock() => "be removed",
        Some(entry) if had_driver && !entry.driver => "lose its driver",
        _ => return Ok(()),
    };
    let then = if had_driver { "; `fairlog serve --drivers` then deletes them" } else { "" };
    Err(Error::conflict(format!("host {host} cannot {change} while {id} is on it")).hint(format!(
        "run `fairlog drain {host}` and wait for its grants to end, or release them{then}"
    )))
}

/// Refuses affinity by an attribute that no host has, which would quietly be affinity by host.
pub(super) fn check_places(placer: &Placer, demands: &[Demand]) -> Result<()> {
    let needs =
        demands.iter().filter(|demand| !demand.queue_anyway).flat_map(|demand| &demand.needs);
    let Some(by) = unknown_places(placer, needs.flat_map(|needs| &needs.affinity)).next() else {
        return Ok(());
    };
    let known = placer.hosts().iter().flat_map(|host| host.attributes.keys()).unique();
    Err(Error::bad_input(format!("affinity is by {by}, which no host has as an attribute"))
        .hint("`fairlog list hosts -o json` shows their attributes")
        .suggest(by, known))
}

fn unknown_places<'a>(
    placer: &Placer,
    rules: impl Iterator<Item = &'a Affinity>,
) -> impl Iterator<Item = &'a Name> {
    let places = rules.filter_map(|rule| rule.by.as_ref()).unique();
    places.filter(|by| *by != "host" && !placer.hosts().is_empty() && !placer.has_attribute(by))
}
