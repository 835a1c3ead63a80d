//! The fold: what is live after some prefix of the log.
//!
//! [`State::apply`] is the only code that changes state. It calls no policy and does no I/O, so
//! any later version folds an older log to the same state.

mod apply;
mod id_map;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use uuid::Uuid;

pub use self::id_map::IdMap;
use crate::{
    event::{Ended, Ending, Event, Mode},
    model::{
        Ask, Cause, Config, Demand, DemandId, Entitlement, GrantId, GrantState, HostState, Name,
        Obstacle, Outcome, Resources, RoundId, Timestamp, is_default,
        placement::{Assignment, Failures},
    },
};

/// Everything that is live. What has ended is only in the log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The store's identity.
    pub store: Uuid,
    /// What the store holds.
    pub mode: Mode,
    /// The last event folded.
    pub seq: u64,
    /// The time of that event.
    pub at: Timestamp,
    /// The latest round.
    pub last_round: RoundId,
    /// The latest demand.
    pub last_demand: DemandId,
    /// The latest grant.
    pub last_grant: GrantId,
    /// The config in force.
    pub config: Arc<Config>,
    /// The hosts that are not up.
    pub outages: BTreeMap<Name, Outage>,
    /// The demands that wait or have a live grant.
    pub demands: IdMap<DemandId, Box<LiveDemand>>,
    /// The grants that take room. One may outlive its host's place in the config.
    pub grants: IdMap<GrantId, Box<Grant>>,
    /// Why each waiting queue waits, by label and then group.
    pub waits: BTreeMap<Name, BTreeMap<Name, Wait>>,
    /// The room that is being kept, by the demand that it is kept for.
    pub reservations: BTreeMap<DemandId, Reservation>,
    /// The latest entitlement of each group that has had one.
    pub entitlements: BTreeMap<Name, Entitlement>,
    /// The latest grant at the time when each group, as its demands name it, last got a remainder.
    pub remainders: BTreeMap<Name, GrantId>,
    /// The launches that have failed lately, by host.
    pub failures: Failures,
}

/// A host that is drained or down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    /// Which of the two.
    pub state: HostState,
    /// Since when.
    pub since: Timestamp,
    /// Why.
    pub reason: Option<Name>,
}

/// A demand that waits or has a live grant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveDemand {
    /// What was asked.
    pub demand: Demand,
    /// When.
    pub submitted_at: Timestamp,
    /// When it last got a unit or gave up waiting, or else when it was submitted.
    pub served_at: Timestamp,
    /// The units that still wait, for each ask.
    pub waiting: SmallVec<u32, 4>,
    /// Its live grants, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: SmallVec<GrantId, 2>,
    /// Present once one of its units has been queued again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<RetryState>>,
    /// Whether it has been cancelled. It stays live for grants that were held or are ending.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled: bool,
}

// A million may wait, and the allocator's next size is 320 bytes. This is why rare names are boxed.
const _: () = assert!(size_of::<LiveDemand>() <= 256);

impl LiveDemand {
    /// The units that still wait, of all asks together.
    pub fn units_waiting(&self) -> u64 {
        self.waiting.iter().copied().map(u64::from).sum()
    }

    /// Each ask that still waits, with how many of its units do.
    pub fn asks_waiting(&self) -> impl Iterator<Item = (&Ask, u32)> {
        self.demand.asks.iter().zip(self.waiting.iter().copied()).filter(|(_, units)| *units > 0)
    }

    /// The demand that preempted it, while a preempted unit is still pending.
    pub fn find_preemptor(&self) -> Option<DemandId> {
        self.retry.as_ref().filter(|retry| retry.preempted_count > 0)?.preemptor
    }

    /// When its present wait began.
    pub fn waiting_since(&self) -> Timestamp {
        self.retry.as_ref().and_then(|retry| retry.requeued_at).unwrap_or(self.submitted_at)
    }
}

/// The preemptions and failed launches of a demand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetryState {
    /// When one of its units last had to queue again. Its next wait counts from here.
    pub requeued_at: Option<Timestamp>,
    /// When a launch for it last failed, by host.
    pub failed_on: BTreeMap<Name, Timestamp>,
    /// How many of its launches have failed.
    pub failures: u32,
    /// How many of its pending units were preempted.
    pub preempted_count: u32,
    /// The demand that last preempted one of its grants.
    pub preemptor: Option<DemandId>,
}

/// One unit on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Its number.
    pub id: GrantId,
    /// Whom it is for. Absent: it is warm stock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<DemandId>,
    /// Which of the demand's asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: u16,
    /// The kind of unit.
    pub label: Name,
    /// Where it is.
    pub host: Name,
    /// The further hosts of an observed job that spans several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_hosts: Vec<Name>,
    /// What it takes.
    pub resources: Resources,
    /// Which parts of the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Box<Assignment>>,
    /// Where it stands.
    pub state: GrantState,
    /// When it got its room.
    pub granted_at: Timestamp,
    /// When it entered its present state.
    pub since: Timestamp,
    /// When its demand could first use it, which is where a limit counts from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_from: Option<Timestamp>,
    /// When its hold or grace period runs out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Why it is held or ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// How it ends, once it is `ending`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// The demand that its room is wanted for, once it is `ending`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_demand: Option<DemandId>,
    /// What its launch command printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Name>,
}

impl Grant {
    /// Whether it counts toward its label's min-ready, and so can be claimed or reclaimed.
    pub fn is_stock(&self) -> bool {
        self.demand.is_none() && matches!(self.state, GrantState::Building | GrantState::Ready)
    }

    /// Whether its demand has it, and it is neither held nor ending.
    pub fn is_active(&self) -> bool {
        self.demand.is_some() && matches!(self.state, GrantState::Building | GrantState::InUse)
    }

    /// Whether it counts against its user and group: it is active, or held for them.
    pub fn counts_as_use(&self) -> bool {
        self.demand.is_some() && self.state != GrantState::Ending
    }

    /// Each host that it is on.
    pub fn hosts(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.host).chain(&self.other_hosts)
    }
}

/// Why a queue waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// The present cause.
    pub cause: Cause,
    /// What was in the way when that cause began.
    pub obstacle: Option<Box<Obstacle>>,
    /// When that cause began.
    pub cause_since: Timestamp,
    /// When the queue last began to wait, for any cause.
    pub since: Timestamp,
}

/// Room kept for a demand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    /// Which of the demand's asks it is for.
    pub ask: u16,
    /// What is kept, by host. Empty: room under a quota.
    pub hosts: BTreeMap<Name, Resources>,
    /// The start promised when it was made.
    pub start_by: Option<Timestamp>,
    /// The start that duration estimates predicted at that time.
    pub estimated_start: Option<Timestamp>,
    /// Whether the demand has evicted grants, and waits only for them to end.
    pub is_nominated: bool,
    /// When it was made. A move to other hosts does not change this.
    pub since: Timestamp,
    /// The latest grant when it was made or moved.
    pub last_grant: GrantId,
}

impl State {
    /// Whether a host takes new grants.
    pub fn host_state(&self, host: &str) -> HostState {
        self.outages.get(host).map_or(HostState::Up, |outage| outage.state)
    }

    /// The demand that a grant is for.
    pub fn demand_of(&self, grant: &Grant) -> Option<&Demand> {
        Some(&self.demands.get(&grant.demand?)?.demand)
    }

    /// What one unit of `ask` takes under the config in force.
    pub fn resources_of(&self, ask: &Ask) -> Resources {
        match self.config.labels.get(&ask.label) {
            Some(label) => label.resources.overridden_by(&ask.resources),
            None => ask.resources.clone(),
        }
    }

    /// If an event about to be folded ends a launch: its host, and whether it succeeded.
    pub fn launch_result(&self, event: &Event) -> Option<(Name, bool)> {
        let succeeded = match event {
            Event::Launched(_) => true,
            Event::Ending(Ending { outcome: Outcome::Failed, .. })
            | Event::Ended(Ended { outcome: Outcome::Failed, .. }) => false,
            _ => return None,
        };
        let grant = self.grants.get(&event.grant()?)?;
        (grant.state == GrantState::Building).then(|| (grant.host.clone(), succeeded))
    }

    /// Why the queue of a demand waits, if the demand waits for a unit or for its launch.
    pub fn cause_of(&self, live: &LiveDemand) -> Option<Cause> {
        match live.asks_waiting().next() {
            Some(_) if live.find_preemptor().is_some() => Some(Cause::Preempted),
            Some((ask, _)) => match self.wait(&ask.label, &live.demand.group)?.cause {
                // These two then describe another demand of the queue.
                Cause::Preempted => Some(Cause::Capacity),
                Cause::Reserved if self.reservations.contains_key(&live.demand.id) => {
                    Some(Cause::Capacity)
                }
                cause => Some(cause),
            },
            None => live
                .grants
                .iter()
                .any(|id| self.grants[id].state == GrantState::Building)
                .then_some(Cause::Launching),
        }
    }

    /// Why a queue waits, if it does.
    pub fn wait(&self, label: &str, group: &str) -> Option<&Wait> {
        self.waits.get(label)?.get(group)
    }
}
