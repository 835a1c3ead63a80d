//! Candidates that add capacity, in amounts that an operator can buy and a waiting unit can use.

use std::cmp::Reverse;

use itertools::Itertools;

use super::candidates::{Candidate, ChangeKind, format_mapping, round_up_amount};
use crate::{
    audit::why::{Scene, words::list},
    decide::placement::{HostId, Placer, UnitSpec},
    import::history::is_imported_pool,
    model::{Demand, Host, Name, Resources, limits, scale_of},
    simulate::Variant,
    state::State,
};

/// A candidate adds 1 in this many of what the waiting unit can already use.
const GROWTH_DIVISOR: u64 = 4;

/// A host with more cores or GPUs than this stands for many machines.
const MAX_MACHINE_PROCESSORS: i64 = 1024;

pub(super) enum CapacityOptions {
    Candidates(Vec<Candidate>),
    /// No new host could take the unit. The sentence says why.
    Pinned(String),
}

/// Lists the ways to add capacity for the waiting unit of `scene`. `state` is that of `scene.seq`.
pub(super) fn list_capacity_options(scene: &Scene, state: &State) -> CapacityOptions {
    let demand = scene.demand.and_then(|id| state.demands.get(&id)).map(|live| &live.demand);
    let mut placer = Placer::new(state);
    let spec = placer.build_spec(&scene.label, scene.wanted.clone(), demand);
    let unit_count = u64::from(scene.units);
    let needs_one_host =
        demand.and_then(|it| it.together.as_deref()).is_some_and(|it| it == "host");
    let min_units_per_host = if needs_one_host { unit_count } else { 1 };
    let feasible_hosts = spec.class.feasible.hosts.iter().copied().filter(|host| {
        placer.is_feasible(&spec, *host) && count_units(&placer, &spec, *host) >= min_units_per_host
    });
    let feasible_hosts = feasible_hosts.collect_vec();

    // The template is a host of the most common class, and one that is up if any is.
    let class_sizes = feasible_hosts.iter().counts_by(|host| placer.site(*host).id);
    let template = feasible_hosts
        .iter()
        .copied()
        .min_by_key(|host| (Reverse(class_sizes[&placer.site(*host).id]), !placer.is_up(*host)));
    let Some(template) = template else { return CapacityOptions::Candidates(Vec::new()) };
    let host = &placer.hosts()[template];

    // A larger pool does not help if it is down, or if a rule and not its size refused the unit.
    let is_refused_by_rule = scene.obstacle.rule.is_some() && scene.obstacle.host.is_some();
    if is_pool(host) && placer.is_up(template) && !is_refused_by_rule {
        let pool_unit_count = count_units(&placer, &spec, template);
        let added_unit_count = pool_unit_count.div_ceil(GROWTH_DIVISOR).max(unit_count);
        let candidate = grow_pool(host, &scene.wanted, added_unit_count);
        return CapacityOptions::Candidates(candidate.into_iter().collect());
    }
    if is_pinned(scene, state, demand, &host.name) {
        let names = feasible_hosts.iter().map(|host| &placer.hosts()[*host].name);
        let unit = demand.map_or_else(|| scene.label.to_string(), |demand| demand.id.to_string());
        return CapacityOptions::Pinned(format!(
            "{unit} is pinned to {}, so another host would not help.",
            list(names, 3)
        ));
    }
    let growth_count = (feasible_hosts.len() as u64).div_ceil(GROWTH_DIVISOR);
    let gang_count = unit_count.div_ceil(count_units(&placer, &spec, template));
    let host_counts = [growth_count, gang_count.max(growth_count)];
    CapacityOptions::Candidates(host_counts.map(|count| add_hosts(&host.name, count)).into())
}

/// Whether `host` stands for many machines, such as a cloud provider's quota or a whole SWF
/// machine. Such a host grows by raising its capacity, and any other only by adding hosts.
fn is_pool(host: &Host) -> bool {
    let counts_machines = |(resource, amount): (&Name, i64)| match resource.as_str() {
        "servers" | "runners" => amount > 1,
        "cpu" | "gpu" => amount > MAX_MACHINE_PROCESSORS * scale_of(resource),
        _ => false,
    };
    host.devices.is_empty()
        && host.cells.is_empty()
        && (is_imported_pool(host) || host.capacity.iter().any(counts_machines))
}

/// Returns how many units of `spec` fit on `host` when it is empty, by size alone.
fn count_units(placer: &Placer, spec: &UnitSpec, host: HostId) -> u64 {
    let amounts = placer.allocatable(host).iter().zip(&spec.size);
    let counts = amounts.filter(|(_, size)| **size > 0).map(|(total, size)| total / size);
    counts.min().map_or(u64::from(limits::UNITS_PER_DEMAND), |count| count.max(0) as u64)
}

/// Whether the unit's filters would refuse a new host like `template`, as they do if they name hosts.
fn is_pinned(scene: &Scene, state: &State, demand: Option<&Demand>, template: &Name) -> bool {
    // If the host cannot be added, the candidate's replay reports the error.
    let Ok(config) = add_hosts(template, 1).variant.apply_to(&state.config) else { return false };
    let mut placer = Placer::new(&State { config: config.into(), ..State::default() });
    let spec = placer.build_spec(&scene.label, scene.wanted.clone(), demand);
    let added_host = placer.find_host_id(&Variant::format_added_host_name(template, 1));
    added_host.is_some_and(|host| !spec.class.feasible.contains(host))
}

fn add_hosts(template: &Name, host_count: u64) -> Candidate {
    let host_count = host_count.min(limits::HOSTS as u64) as u32;
    Candidate {
        change: format!("{host_count} more like {template}"),
        variant: Variant {
            add_hosts: [(template.clone(), host_count)].into(),
            ..Variant::default()
        },
        kind: ChangeKind::Capacity { amount: u64::from(host_count) },
    }
}

/// Raises the capacity of `pool` by `unit_count` units of `unit_size`. Returns `None` if that
/// changes nothing, as when the capacity is unlimited.
fn grow_pool(pool: &Host, unit_size: &Resources, unit_count: u64) -> Option<Candidate> {
    let grow = |(resource, amount): (&Name, i64)| {
        let added = unit_size.amount(resource).saturating_mul(unit_count as i64);
        (resource.clone(), round_up_amount(resource, amount.saturating_add(added)))
    };
    let capacity: Resources = pool.capacity.iter().map(grow).collect();
    if capacity == pool.capacity {
        return None;
    }
    let assignment = format!("hosts[{}].capacity={}", pool.name, format_mapping(&capacity));
    Some(Candidate {
        change: format!("{} with {capacity}", pool.name),
        ..Candidate::from_assignment(ChangeKind::Capacity { amount: unit_count }, assignment)
    })
}
