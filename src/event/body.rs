//! The body of each kind of event.
//!
//! Grants and claims repeat their demand's label, group and user, and carry its wait, so that the
//! common SQL questions need no join.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{
    Cause, DemandId, GrantId, GrantState, HostState, Name, Obstacle, Outcome, Refusal, Resources,
    RoundId, Span, Timestamp,
    config::Change,
    is_default,
    placement::{Assignment, Choice, Failures},
    words,
};

words! {
    /// What a store holds. It never changes.
    #[derive(Default)]
    pub enum Mode {
        /// Decisions about real things, in real time.
        #[default]
        Live = "live",
        /// Decisions in virtual time.
        Simulated = "simulated",
        /// What another scheduler decided.
        Observed = "observed",
    }
}

/// The first event of every log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Created {
    /// Tells this store, and copies of it, from all others.
    pub store: Uuid,
    /// What it holds.
    pub mode: Mode,
}

/// An excerpt of a longer log begins. The events before are only those that live things need; this
/// gives what they cannot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    /// The latest round before the excerpt.
    pub last_round: RoundId,
    /// The latest demand.
    pub last_demand: DemandId,
    /// The latest grant.
    pub last_grant: GrantId,
    /// When each group last got a remainder, as the latest grant at that time.
    pub remainders: BTreeMap<Name, GrantId>,
    /// The launches that had failed lately.
    pub failures: Failures,
    /// How far each reservation had got.
    pub reservations: Vec<ReservationProgress>,
    /// The version of the rules that `memory` belongs to. Other versions start afresh.
    pub rules_version: u32,
    /// What fairness remembered, as JSON text that only those rules can read.
    pub memory: String,
}

/// What a `reserved` event that is carried into an excerpt cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationProgress {
    /// The demand that the room is kept for.
    pub demand: DemandId,
    /// The latest grant when it was made.
    pub last_grant: GrantId,
    /// Written only by rules version 3: when a grant that it waited for last ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress_at: Option<Timestamp>,
}

/// A config revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Configured {
    /// Counted from 1.
    pub revision: u32,
    /// Only the entries that changed.
    pub changes: Vec<Change>,
}

/// A host was drained, went down or came up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostMarked {
    /// The host.
    pub host: Name,
    /// Its state from now on.
    pub state: HostState,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
}

/// A demand could never be served, and does not wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejected {
    /// The demand.
    pub demand: DemandId,
    /// Why.
    pub refusal: Refusal,
}

/// A demand waits no longer. Any grants that it has end by events of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    /// The demand.
    pub demand: DemandId,
    /// Its lease ran out, so nobody is left to use it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lapsed: bool,
}

/// A round began. Together with the time, this is all that it needs to be decided again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// Counted from 1.
    pub round: RoundId,
    /// The source of all its random choices.
    pub seed: u32,
    /// The version of the rules that decided it.
    pub rules_version: u32,
}

/// A unit got room on a host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Granted {
    /// Counted from 1.
    pub grant: GrantId,
    /// The round that decided it.
    pub round: RoundId,
    /// Whom it is for. Absent: it is warm stock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<DemandId>,
    /// Which of the demand's asks, counted from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: u16,
    /// The kind of unit.
    pub label: Name,
    /// The demand's group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// The demand's user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Name,
    /// Where it is.
    pub host: Name,
    /// The further hosts of an observed job that spans several. All share its resources evenly.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_hosts: Vec<Name>,
    /// What it takes.
    pub resources: Resources,
    /// Which parts of the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Box<Assignment>>,
    /// `building`, `ready` or `in-use`.
    pub state: GrantState,
    /// How long its demand had waited. Absent for stock, and where a history does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_s: Option<Span>,
    /// Whether it is a remainder: a unit beyond the whole units of its group's entitlement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remainder: bool,
    /// Why this host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Arc<Choice>>,
}

/// A demand took a warm grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    /// The grant.
    pub grant: GrantId,
    /// The round that decided it.
    pub round: RoundId,
    /// The demand.
    pub demand: DemandId,
    /// Which of its asks, counted from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: u16,
    /// The kind of unit.
    pub label: Name,
    /// The demand's group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// The demand's user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Name,
    /// How long the demand had waited.
    pub wait_s: Span,
    /// Whether it is a remainder: a unit beyond the whole units of its group's entitlement.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remainder: bool,
}

/// A driver finished launching a grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Launched {
    /// The grant.
    pub grant: GrantId,
    /// What the launch command printed, such as an address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Name,
}

/// A grant was put on hold, or its hold was given a new reason and end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Held {
    /// The grant.
    pub grant: GrantId,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// When the grant expires. Absent: never, unless `policy.max-hold-age` says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// A hold was lifted: the grant is back with its demand, or warm again if it never had one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unheld {
    /// The grant.
    pub grant: GrantId,
}

/// A grant is over, but a grace period must pass or a driver must delete it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// The grant.
    pub grant: GrantId,
    /// How it ends.
    pub outcome: Outcome,
    /// Why, where the outcome does not say it all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// The demand that its room is wanted for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_demand: Option<DemandId>,
    /// Its unit waits again at once, in its old place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeue: bool,
    /// The end of the grace period. Absent: its holder has stopped, and it waits to be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// A grant is over and its room is free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ended {
    /// The grant.
    pub grant: GrantId,
    /// How it ended. After an `ending` event, the same as there.
    pub outcome: Outcome,
    /// Why, where neither the outcome nor an `ending` event says it all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// The demand that its room is wanted for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_demand: Option<DemandId>,
    /// Its unit waits again, in its old place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeue: bool,
}

/// A queue began to wait, waits for another cause, or stopped waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The queue's label.
    pub label: Name,
    /// The queue's group, as its demands name it. Unmet min-ready waits in the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// Why it waits from now on. Absent: it waits no longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// What is in its way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Box<Obstacle>>,
}

/// Room is being kept for a demand, in place of any that was kept for it before. The reservation
/// ends with no event of its own when the demand gets a grant or is cancelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reserved {
    /// The demand.
    pub demand: DemandId,
    /// Which of its asks, counted from 0. For a gang the room is for all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: u16,
    /// The label of that ask.
    pub label: Name,
    /// Its group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// What is kept, by host. Empty: what is kept is room under a quota, on whatever host.
    pub hosts: BTreeMap<Name, Resources>,
    /// The guaranteed start: when the grants in its way reach their limits or end their grace periods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_by: Option<Timestamp>,
    /// When the grants in its way are expected to have ended, by their duration estimates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Timestamp>,
    /// When the demand first reserved hosts, if this event moves that reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// Whether the demand has evicted grants for this capacity, and waits only for them to end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nominated: bool,
}

words! {
    /// Why a reservation was given up.
    pub enum ReservationEndReason {
        /// It timed out. Only rules version 3 decided this.
        Stalled = "stalled",
        /// Holds, quota or a change to its hosts mean that it could not start there.
        Infeasible = "hopeless",
        /// A demand of higher priority needs its hosts.
        Outranked = "outranked",
    }
}

/// A reservation was given up before its demand could start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unreserved {
    /// The demand.
    pub demand: DemandId,
    /// Why.
    pub outcome: ReservationEndReason,
    /// Written only by rules version 3: the end of the backoff after a timeout.
    #[serde(rename = "rest_until", default, skip_serializing_if = "Option::is_none")]
    pub backoff_until: Option<Timestamp>,
}

/// What groups are entitled to changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entitled {
    /// Only the groups whose entitlement changed.
    pub groups: Vec<crate::model::Entitlement>,
}
