//! The answer to a write.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::list::DemandState;
use crate::{
    error::nearest,
    event::{Event, Record},
    model::{
        Cause, Config, DemandId, GrantId, GrantState, Name, Refusal, RoundId, Timestamp,
        config::{Key, Plan, Section},
        placement::Assignment,
    },
    state::{Grant, State},
};

/// The most events that a receipt repeats. All are in the log.
const EVENTS: usize = 1_000;

/// What a write did. It is given only once that is on disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// Whether nothing was stored.
    pub dry_run: bool,
    /// The last event of the log.
    pub seq: u64,
    /// The round that followed, if one was recorded.
    pub round: Option<RoundId>,
    /// For `apply`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    /// For `demand`: one for each, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub demands: Vec<DemandReceipt>,
    /// How many events of each kind the action and its round made.
    pub counts: BTreeMap<String, u64>,
    /// The first thousand of them.
    pub events: Vec<Record>,
}

impl Receipt {
    pub(super) fn of<'a>(state: &State, events: impl Iterator<Item = &'a Record>) -> Self {
        let mut receipt = Self { seq: state.seq, ..Self::default() };
        let mut counts = BTreeMap::new();
        for record in events {
            *counts.entry(record.event.kind()).or_default() += 1;
            match &record.event {
                Event::Round(round) => receipt.round = Some(round.round),
                // `applied` says the same, with what each entry was before.
                Event::Configured(_) => continue,
                _ => {}
            }
            if receipt.events.len() < EVENTS {
                receipt.events.push(record.clone());
            }
        }
        receipt.counts = counts.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect();
        receipt
    }
}

/// What `apply` changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    /// The revision in force afterwards.
    pub revision: u32,
    /// How many hosts that has.
    pub hosts: usize,
    /// How many labels.
    pub labels: usize,
    /// How many groups.
    pub groups: usize,
    /// Each entry that changed.
    pub changes: Vec<EntryChange>,
    /// Entries that no file mentioned, and that stay.
    pub unmentioned: Vec<Key>,
    /// What was ignored or assumed, and what looks like a slip.
    pub notes: Vec<String>,
}

/// One entry before and after.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EntryChange {
    /// Where it stands.
    pub section: Section,
    /// Its name there.
    pub name: Name,
    /// Absent: it is new.
    pub before: Option<Value>,
    /// Absent: it is removed.
    pub after: Option<Value>,
}

impl Applied {
    pub(super) fn of(before: &Config, plan: &Plan, notes: Vec<String>) -> Self {
        let changes = plan.changes.iter().map(|change| EntryChange {
            section: change.section,
            name: change.name.clone(),
            before: before.entry(&change.key()),
            after: plan.config.entry(&change.key()),
        });
        Self {
            revision: plan.config.revision,
            hosts: plan.config.hosts.len(),
            labels: plan.config.labels.len(),
            groups: plan.config.groups.len(),
            changes: changes.collect(),
            unmentioned: plan.unmentioned.clone(),
            notes,
        }
    }
}

/// How one demand stands after the round that followed it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DemandReceipt {
    /// The demand.
    pub id: DemandId,
    /// Where it stands.
    pub state: DemandState,
    /// The grants that it has.
    pub grants: Vec<GrantReceipt>,
    /// The units that wait.
    pub waiting: u64,
    /// Why their queue waits.
    pub cause: Option<Cause>,
    /// Why it was rejected.
    pub refusal: Option<Refusal>,
    /// What to try instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Whether its key had been used before, so that this is the status of that earlier demand.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
}

/// A grant as its holder needs to know it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GrantReceipt {
    /// The grant.
    pub id: GrantId,
    /// Where it is.
    pub host: Name,
    /// Where it stands.
    pub state: GrantState,
    /// Which parts of the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Box<Assignment>>,
    /// What its launch command printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Name>,
    /// When its hold runs out or, if it is ending, when its holder should have stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Why it is held or ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
}

impl From<&Grant> for GrantReceipt {
    fn from(grant: &Grant) -> Self {
        let Grant { id, host, state, assignment, output, until, reason, .. } = grant.clone();
        Self { id, host, state, assignment, output, until, reason }
    }
}

impl DemandReceipt {
    /// How a demand stands now, if it is live.
    pub fn live(id: DemandId, state: &State) -> Option<Self> {
        let live = state.demands.get(&id)?;
        let grants = live.grants.iter().map(|id| GrantReceipt::from(&*state.grants[id])).collect();
        let (cause, waiting) = (state.cause_of(live), live.units_waiting());
        Some(Self { state: DemandState::of(live), cause, ..Self::new(id, grants, waiting) })
    }

    /// Builds the receipt of a demand that one transaction, with `records`, submitted and ended.
    pub(super) fn from_final_event(id: DemandId, state: &State, records: &[Record]) -> Self {
        let mut receipt = Self { state: DemandState::Done, ..Self::empty(id) };
        for record in records.iter().filter(|record| record.event.demand() == Some(id)) {
            match &record.event {
                Event::Rejected(rejected) => return Self::rejected(id, &rejected.refusal, state),
                Event::Cancelled(_) => receipt.state = DemandState::Cancelled,
                _ => {}
            }
        }
        receipt
    }

    /// Updates a receipt that was read before later requests and a round changed `state`.
    #[must_use]
    pub fn into_current(self, state: &State) -> Self {
        match Self::live(self.id, state) {
            Some(live) if self.is_active() => Self { repeated: self.repeated, ..live },
            live => Self {
                state: if self.is_active() { DemandState::Done } else { self.state },
                grants: live.map(|live| live.grants).unwrap_or_default(),
                waiting: 0,
                cause: None,
                ..self
            },
        }
    }

    /// Whether it is waiting or granted, and not done, cancelled or rejected.
    pub fn is_active(&self) -> bool {
        matches!(self.state, DemandState::Waiting | DemandState::Granted)
    }

    /// Whether it waits for nothing, neither a unit nor a launch.
    pub fn is_settled(&self) -> bool {
        self.waiting == 0 && self.grants.iter().all(|grant| grant.state != GrantState::Building)
    }

    pub(super) fn empty(id: DemandId) -> Self {
        Self::new(id, Vec::new(), 0)
    }

    fn new(id: DemandId, grants: Vec<GrantReceipt>, waiting: u64) -> Self {
        let state = if waiting > 0 { DemandState::Waiting } else { DemandState::Granted };
        Self { id, state, grants, waiting, cause: None, refusal: None, hint: None, repeated: false }
    }

    pub(super) fn rejected(id: DemandId, refusal: &Refusal, state: &State) -> Self {
        let hint = match refusal {
            Refusal::UnknownLabel { label } => {
                Some(match nearest(label, state.config.labels.keys()) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => "`fairlog list labels` shows those that exist".to_owned(),
                })
            }
            Refusal::Group { .. } => None,
            _ => Some("to wait for a host that is yet to be added, use --queue-anyway".to_owned()),
        };
        Self {
            state: DemandState::Rejected,
            refusal: Some(refusal.clone()),
            hint,
            ..Self::empty(id)
        }
    }
}
