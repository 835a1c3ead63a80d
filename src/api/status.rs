//! The pool at a glance.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Query,
    list::{LabelRow, label_rows},
};
use crate::{
    Result,
    audit::{At, Moment},
    engine::{Clock, state_at},
    event::Mode,
    model::{
        DemandId, GrantId, GrantState, HostState, Name, Order, RoundId, Timestamp, limits, scale_of,
    },
    state::{Grant, State},
    store::Store,
};

/// The pool at a glance.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Status {
    /// When. Absent: now.
    pub at: Option<At>,
}

/// What there is, what is used, and what waits.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// What the store holds.
    pub mode: Mode,
    /// The last event.
    pub seq: u64,
    /// The time that ages count up to.
    pub at: Timestamp,
    /// The last round, or 0.
    pub round: RoundId,
    /// The config revision in force.
    pub revision: u32,
    /// The order in force.
    pub order: Order,
    /// How many hosts are in each state.
    pub hosts: BTreeMap<HostState, u64>,
    /// Each resource of the pool.
    pub resources: Vec<ResourceRow>,
    /// Each label.
    pub labels: Vec<LabelRow>,
    /// The room that is being kept.
    pub reservations: Vec<ReservationRow>,
}

/// One resource over all hosts: `cpu` in cores, `gpu` in devices, `memory` in bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRow {
    /// The resource.
    pub name: Name,
    /// What all hosts can hand out, apart from those that have no limit.
    pub capacity: f64,
    /// How many hosts have no limit.
    pub unlimited_hosts: u64,
    /// Taken by demands' grants, and by those that are ending.
    pub in_use: f64,
    /// Taken by warm grants.
    pub warm: f64,
    /// Taken by holds.
    pub held: f64,
    /// Left on the hosts that are up and have a limit.
    pub free: f64,
}

/// Room kept for a demand.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReservationRow {
    /// The demand.
    pub demand: DemandId,
    /// The label that it waits for.
    pub label: Name,
    /// Where. Empty: what is kept is room under a quota.
    pub hosts: Vec<Name>,
    /// Since when.
    pub since: Timestamp,
    /// The guaranteed start, if it has one.
    pub start_by: Option<Timestamp>,
    /// The start that duration estimates predicted when it was made.
    pub estimated_start: Option<Timestamp>,
    /// Whether the demand has evicted grants, and waits only for them to end.
    pub nominated: bool,
    /// The grants in its way. It starts when enough of them have ended.
    pub waits_for: Vec<GrantId>,
}

impl Query for Status {
    const NAME: &str = "status";
    type Answer = Overview;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Overview> {
        let moment = Moment::resolve(self.at, store, clock)?;
        Ok(Overview::of(&state_at(store, moment.seq)?, moment.time))
    }
}

impl Overview {
    /// Sums up `state`, with ages as of `now`.
    pub fn of(state: &State, now: Timestamp) -> Self {
        let mut hosts = BTreeMap::new();
        for host in state.config.hosts.keys() {
            *hosts.entry(state.host_state(host)).or_default() += 1;
        }
        Self {
            mode: state.mode,
            seq: state.seq,
            at: now,
            round: state.last_round,
            revision: state.config.revision,
            order: state.config.policy.order,
            hosts,
            resources: resource_rows(state),
            labels: label_rows(state, now),
            reservations: reservation_rows(state),
        }
    }
}

fn resource_rows(state: &State) -> Vec<ResourceRow> {
    let sites = state.config.sites();
    let mut rows: BTreeMap<&Name, ResourceRow> = BTreeMap::new();
    let mut used: FxHashMap<(&Name, &Name), f64> = FxHashMap::default();
    for grant in state.grants.values() {
        for (resource, amount) in grant.resources.iter() {
            let row = rows.entry(resource).or_default();
            *match grant.state {
                GrantState::Held => &mut row.held,
                _ if grant.is_stock() => &mut row.warm,
                _ => &mut row.in_use,
            } += amount as f64;
            let each = amount as f64 / grant.hosts().count() as f64;
            grant.hosts().for_each(|host| *used.entry((host, resource)).or_default() += each);
        }
    }
    for (host, site) in state.config.hosts.keys().zip(&sites) {
        for (resource, amount) in site.room.iter() {
            let row = rows.entry(resource).or_default();
            if amount >= limits::QUANTITY / 2 {
                row.unlimited_hosts += 1;
                continue;
            }
            row.capacity += amount as f64;
            if state.host_state(host) == HostState::Up {
                row.free += (amount as f64 - used.get(&(host, resource)).unwrap_or(&0.0)).max(0.0);
            }
        }
    }
    let rows = rows.into_iter().map(|(name, mut row)| {
        for amount in
            [&mut row.capacity, &mut row.in_use, &mut row.warm, &mut row.held, &mut row.free]
        {
            *amount = amount.round() / scale_of(name) as f64;
        }
        ResourceRow { name: name.clone(), ..row }
    });
    rows.collect()
}

fn reservation_rows(state: &State) -> Vec<ReservationRow> {
    // Room is kept on some hosts or else in a group, and only the grants there can be in its way.
    let (mut on_hosts, mut in_groups) = (FxHashMap::default(), FxHashMap::default());
    for (id, reservation) in &state.reservations {
        on_hosts.extend(reservation.hosts.keys().map(|host| (host, Vec::<&Grant>::new())));
        if reservation.hosts.is_empty() {
            in_groups.insert(&state.demands[id].demand.group, Vec::<&Grant>::new());
        }
    }
    for grant in state.grants.values().filter(|grant| grant.state != GrantState::Held) {
        let demand = if in_groups.is_empty() { None } else { state.demand_of(grant) };
        let in_group = demand.and_then(|demand| in_groups.get_mut(&demand.group));
        on_hosts.get_mut(&grant.host).into_iter().chain(in_group).for_each(|it| it.push(grant));
    }
    let rows = state.reservations.iter().map(|(id, reservation)| {
        let demand = &state.demands[id].demand;
        let in_group = in_groups.get(&demand.group).filter(|_| reservation.hosts.is_empty());
        let near = reservation.hosts.keys().map(|host| &on_hosts[host]).chain(in_group).flatten();
        // Without a guaranteed start, a backfilled grant can be in the way too.
        let in_the_way = near.filter(|grant| {
            let deadline = || Some(grant.used_from? + state.demand_of(grant)?.limit?);
            reservation.start_by.is_none_or(|start| {
                grant.id <= reservation.last_grant
                    && (!grant.is_active() || deadline().is_some_and(|end| end <= start))
            })
        });
        ReservationRow {
            demand: *id,
            label: demand.asks[usize::from(reservation.ask)].label.clone(),
            hosts: reservation.hosts.keys().cloned().collect(),
            since: reservation.since,
            start_by: reservation.start_by,
            estimated_start: reservation.estimated_start,
            nominated: reservation.is_nominated,
            waits_for: in_the_way.map(|grant| grant.id).sorted().collect(),
        }
    });
    rows.collect()
}
