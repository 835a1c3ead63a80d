//! The `scene` of a `why` response.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    audit::why::{ResourceStats, StalledGrant},
    decide::quota::{Amounts, GroupStatus},
    model::{
        DemandId, GrantId, GrantState, HostState, Name, Obstacle, Order, Refusal, Resources,
        RoundId, Span, Timestamp,
    },
    state::{Grant, State},
};

/// The capacity that a subject waited for, on the hosts that could serve its first waiting unit.
///
/// Who held it is weighted by time over `waited_s`, and what was requested and free over `cause_s`.
/// If no time passed, they are the figures at `round`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scene {
    /// The last round of the longest interval in which `label` waited for the main cause.
    pub round: RoundId,
    /// The last event of that interval.
    pub seq: u64,
    /// The time of that event.
    pub at: Timestamp,
    /// The middle of that interval, rounded down to a second. Null: it is too short for that.
    pub midpoint: Option<Timestamp>,
    /// Whether that interval lasts to the end of the window.
    pub current: bool,
    /// The order in force at `round`.
    pub order: Order,
    /// `policy.backfill` at `round`.
    pub backfill: bool,
    /// The subject's label that waited longest for the main cause.
    pub label: Name,
    /// The group that waited in that interval. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// The first waiting demand at `round`. Null: it is warm stock, or is being launched.
    pub demand: Option<DemandId>,
    /// The user of `demand`. Null: there is none.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub user: Name,
    /// How long the subject waited for `label`, with any cause.
    pub waited_s: Span,
    /// The part of `waited_s` with the main cause.
    pub cause_s: Span,
    /// What one unit takes, in the request that was first for longest.
    pub wanted: Resources,
    /// How many units of that request must start at once.
    pub units: u32,
    /// How many hosts could serve it.
    pub hosts: u64,
    /// The first of them.
    pub host: Option<Name>,
    /// What the first waiting demand requested, for all its units together.
    pub requested_stats: ResourceStats,
    /// The mean of `capacity_stats`, rounded.
    pub capacity: Resources,
    /// What the hosts have in all.
    pub capacity_stats: ResourceStats,
    /// Whether that was inferred from a history, as their peak use.
    pub inferred: bool,
    /// The mean of `free_stats`, rounded.
    pub free: Resources,
    /// What was free on the hosts that were up.
    pub free_stats: ResourceStats,
    /// How long none of any requested resource was free.
    pub exhausted_s: Span,
    /// How long each resource was too scarce for the request, whatever else was free.
    pub shortage_s: BTreeMap<Name, Span>,
    /// The resources of which that is true for at least half of `cause_s`.
    pub short_of: Vec<Name>,
    /// How long each resource sufficed, but not all of them on one host or in one topology domain.
    pub fragmented_s: Span,
    /// How long the request would have fitted.
    pub fit_s: Span,
    /// The 20 holders with the largest shares.
    pub holders: Vec<Holder>,
    /// How many holders there were.
    pub holder_count: u64,
    /// The 20 largest shares by label and group, of all their users together.
    pub queue_shares: Vec<QueueShare>,
    /// The mean number of grants on the hosts, rounded.
    pub grants: u64,
    /// The mean number of holds on them during `cause_s`, rounded.
    pub held: u64,
    /// The 20 holds that lasted for most of `cause_s`.
    pub holds: Vec<Hold>,
    /// The 20 outages of the hosts that lasted for most of `cause_s`.
    pub outages: Vec<Outage>,
    /// The 20 grants that were stalled for most of `cause_s`, on the hosts or under its limit.
    pub stalled_grants: Vec<StalledGrant>,
    /// How many grants were stalled.
    pub stalled_count: u64,
    /// Whether they explain the wait, so that neither more capacity nor a setting is the cure.
    pub blocked_by_stall: bool,
    /// What blocked it.
    pub obstacle: Obstacle,
    /// The value of the setting that the obstacle names, or what its rule expected and found.
    #[serde(rename = "rule_says")]
    pub rule_detail: Option<String>,
    /// Why no host could ever take it, if none could.
    pub refusal: Option<Refusal>,
    /// The reservation of the demand that the obstacle names.
    pub reservation: Option<BlockingReservation>,
    /// The status at `round` of its group, or of the group that the obstacle names.
    pub standing: Option<GroupStatus>,
    /// That group's mean use during `waited_s`.
    pub group_mean_use: Option<Amounts>,
}

/// The grants of one label, group and user.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// The label.
    pub label: Name,
    /// The group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// The user. Null: there is none, as for warm stock.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub user: Name,
    /// For how much of the wait it had any grant.
    pub duration_s: Span,
    /// The mean number of its grants during `duration_s`, rounded.
    pub grants: u64,
    /// The mean number of those that were held, rounded.
    pub held: u64,
    /// The mean of `resource_stats`, rounded.
    pub resources: Resources,
    /// What its grants took during `duration_s`.
    pub resource_stats: ResourceStats,
    /// Its largest fraction of any requested resource, as a mean over the whole wait.
    pub share: f64,
}

/// The grants of one label and group.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueShare {
    /// The label.
    pub label: Name,
    /// The group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// Their largest fraction of any requested resource, as a mean over the whole wait.
    pub share: f64,
}

/// A grant that was kept for inspection.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The grant.
    pub grant: GrantId,
    /// Its host.
    pub host: Name,
    /// When the hold began.
    pub since: Timestamp,
    /// When it expires, if it does.
    pub until: Option<Timestamp>,
    /// The reason given.
    pub reason: Option<Name>,
    /// For how much of `cause_s` it lasted.
    pub duration_s: Span,
    /// Whether it lasts to the end of the window.
    pub ongoing: bool,
}

impl Hold {
    /// Returns `None` unless `grant` is held.
    pub(in crate::audit::why) fn from_grant(grant: &Grant) -> Option<Self> {
        (grant.state == GrantState::Held).then(|| Self {
            grant: grant.id,
            host: grant.host.clone(),
            since: grant.since,
            until: grant.until,
            reason: grant.reason.clone(),
            duration_s: Span::ZERO,
            ongoing: true,
        })
    }
}

/// A host that was drained or down.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// The host.
    pub host: Name,
    /// Which of the two.
    pub state: HostState,
    /// When the outage began.
    pub since: Timestamp,
    /// The reason given.
    pub reason: Option<Name>,
    /// For how much of `cause_s` the host was not up.
    pub duration_s: Span,
    /// Whether it is not up at the end of the window.
    pub ongoing: bool,
}

impl Outage {
    /// Returns `None` if `host` is up.
    pub(in crate::audit::why) fn from_state(state: &State, host: &Name) -> Option<Self> {
        state.outages.get(host).map(|outage| Self {
            host: host.clone(),
            state: outage.state,
            since: outage.since,
            reason: outage.reason.clone(),
            duration_s: Span::ZERO,
            ongoing: true,
        })
    }
}

/// The reservation of another demand.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Kept")]
pub struct BlockingReservation {
    /// That demand's label.
    pub label: Name,
    /// The reserved hosts.
    pub hosts: Vec<Name>,
    /// Its guaranteed start, if it has one: under `fifo` with limits, or after it has preempted.
    pub start_by: Option<Timestamp>,
    /// The start that duration estimates predicted when it reserved these hosts.
    pub estimated_start: Option<Timestamp>,
    /// For how much of `cause_s` it kept the subject from the host or limit that the obstacle names.
    /// Null: it blocked the subject indirectly, as under `backfill: false`, or by starting there.
    pub duration_s: Option<Span>,
}

impl BlockingReservation {
    /// Returns `None` unless demand `id` is live. `hosts` is empty if it has no reservation.
    pub(in crate::audit::why) fn from_state(state: &State, id: DemandId) -> Option<Self> {
        let reservation = state.reservations.get(&id);
        let ask_index = reservation.map_or(0, |it| usize::from(it.ask));
        Some(Self {
            label: state.demands.get(&id)?.demand.asks[ask_index].label.clone(),
            hosts: reservation.iter().flat_map(|it| it.hosts.keys().cloned()).collect(),
            start_by: reservation.and_then(|reservation| reservation.start_by),
            estimated_start: reservation.and_then(|reservation| reservation.estimated_start),
            duration_s: None,
        })
    }
}
