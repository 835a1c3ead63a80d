//! Hosts and labels, with what is on them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GrantCounts;
use crate::{
    Result,
    api::Query,
    audit::{At, Moment},
    engine::{Clock, state_at},
    model::{Cause, HostState, Name, Resources, Span, Timestamp, limits, placement::Attributes},
    state::{Grant, State},
    store::Store,
};

/// Every host.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hosts {
    /// When. Absent: now.
    pub at: Option<At>,
}

/// A host and its use.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostRow {
    /// The host.
    pub name: Name,
    /// Whether it takes new grants.
    pub state: HostState,
    /// Why not.
    pub reason: Option<Name>,
    /// What it can hand out, after overcommit and reserved amounts.
    pub capacity: Resources,
    /// What its grants take. It may be more.
    pub used: Resources,
    /// Its grants.
    #[serde(flatten)]
    pub grants: GrantCounts,
    /// The only labels that it serves. Absent: any.
    pub labels: Option<Vec<Name>>,
    /// Facts about it.
    pub attributes: Attributes,
}

impl Query for Hosts {
    const NAME: &str = "hosts";
    type Answer = Vec<HostRow>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<HostRow>> {
        let seq = Moment::resolve(self.at, store, clock)?.seq;
        let state = state_at(store, seq)?;
        let mut grants: BTreeMap<&Name, Vec<&Grant>> = BTreeMap::new();
        for grant in state.grants.values() {
            grant.hosts().for_each(|host| grants.entry(host).or_default().push(grant));
        }
        let sites = state.config.sites();
        let rows = state.config.hosts.keys().zip(&sites).map(|(name, site)| {
            let mut counts = GrantCounts::default();
            let mut used: BTreeMap<Name, i64> =
                site.room.iter().map(|(name, _)| (name.clone(), 0)).collect();
            for grant in grants.get(name).into_iter().flatten() {
                counts.add(grant.state);
                for (resource, amount) in grant.resources.iter() {
                    let sum = used.entry(resource.clone()).or_default();
                    *sum = (*sum + amount / grant.hosts().count() as i64).min(limits::QUANTITY);
                }
            }
            HostRow {
                name: name.clone(),
                state: state.host_state(name),
                reason: state.outages.get(name).and_then(|outage| outage.reason.clone()),
                capacity: site.room.clone(),
                used: used.into_iter().collect(),
                grants: counts,
                labels: site.host.labels.clone(),
                attributes: site.attributes.clone(),
            }
        });
        Ok(rows.collect())
    }
}

/// Every label.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Labels {
    /// When. Absent: now.
    pub at: Option<At>,
}

/// A label, what it has and what it waits for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LabelRow {
    /// The label.
    pub name: Name,
    /// What one unit takes.
    pub resources: Resources,
    /// Its share of turns.
    pub weight: f64,
    /// The warm grants that it should have.
    pub min_ready: u32,
    /// Its grants.
    #[serde(flatten)]
    pub grants: GrantCounts,
    /// The units that demands wait for.
    pub waiting: u64,
    /// The warm grants that it lacks.
    pub unmet_ready: u64,
    /// Why the one of its queues that has waited longest waits.
    pub cause: Option<Cause>,
    /// Since when its oldest waiting demand has waited, or else its unmet min-ready.
    pub waiting_since: Option<Timestamp>,
    /// How long that is.
    pub oldest_wait_s: Option<Span>,
}

impl Query for Labels {
    const NAME: &str = "labels";
    type Answer = Vec<LabelRow>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<LabelRow>> {
        let moment = Moment::resolve(self.at, store, clock)?;
        Ok(label_rows(&state_at(store, moment.seq)?, moment.time))
    }
}

/// A row for each label that is declared, or that something still has or waits for.
pub fn label_rows(state: &State, now: Timestamp) -> Vec<LabelRow> {
    let mut rows: BTreeMap<&Name, LabelRow> = BTreeMap::new();
    for (name, label) in &state.config.labels {
        let (resources, weight, min_ready) =
            (label.resources.clone(), label.weight(), label.min_ready);
        rows.insert(
            name,
            LabelRow {
                resources,
                weight,
                min_ready,
                unmet_ready: min_ready.into(),
                ..LabelRow::default()
            },
        );
    }
    for grant in state.grants.values() {
        let row = rows.entry(&grant.label).or_default();
        row.grants.add(grant.state);
        row.unmet_ready = row.unmet_ready.saturating_sub(grant.is_stock().into());
    }
    for live in state.demands.values() {
        for (ask, waiting) in live.asks_waiting() {
            let row = rows.entry(&ask.label).or_default();
            row.waiting += u64::from(waiting);
            row.waiting_since = row.waiting_since.into_iter().chain([live.waiting_since()]).min();
        }
    }
    let rows = rows.into_iter().map(|(name, row)| {
        let longest =
            state.waits.get(name).and_then(|groups| groups.values().min_by_key(|wait| wait.since));
        let waiting_since = row.waiting_since.or(longest.map(|wait| wait.since));
        let oldest_wait_s = waiting_since.map(|since| now - since);
        LabelRow {
            name: name.clone(),
            cause: longest.map(|wait| wait.cause),
            waiting_since,
            oldest_wait_s,
            ..row
        }
    });
    rows.collect()
}
