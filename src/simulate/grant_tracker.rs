//! Maps grant ids, which differ between runs of a scenario, to keys that do not.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{
    event::{Ended, Ending, Event, Record},
    model::{DemandId, GrantId, GrantState, Name, Timestamp},
    state::State,
};

/// One unit of a demand. The units of an ask are numbered in the order of their first grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct UnitKey {
    pub demand: DemandId,
    pub ask: u16,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum GrantKey {
    /// A unit, and how many times it has been requeued.
    Attempt(UnitKey, u32),
    /// A warm grant's label, and how many warm grants of that label came before it.
    Warm(Name, u32),
}

/// A grant's state, with `ending` split by who must act next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Building,
    Ready,
    InUse,
    Held,
    /// Its client has been told to stop.
    Grace,
    /// It waits for its driver to delete it.
    Deleting,
}

#[derive(Clone, Debug)]
pub(super) struct TrackedGrant {
    pub key: GrantKey,
    pub label: Name,
    pub phase: Phase,
    /// The start of `phase`.
    pub since: Timestamp,
    /// The end of its grace period.
    pub until: Option<Timestamp>,
}

/// The effect of an event on a grant.
pub(super) enum Transition<'a> {
    PhaseStarted(&'a TrackedGrant),
    /// It was claimed while building, so its key changed and its phase did not.
    Rekeyed(&'a TrackedGrant),
    Ended,
}

#[derive(Default)]
pub(super) struct GrantTracker {
    grants: FxHashMap<GrantId, TrackedGrant>,
    /// How many distinct units of each ask have had a grant.
    unit_counts: FxHashMap<(DemandId, u16), u32>,
    /// The keys of the next attempts of each ask's requeued units.
    requeued: FxHashMap<(DemandId, u16), VecDeque<GrantKey>>,
    warm_counts: FxHashMap<Name, u32>,
}

impl GrantTracker {
    /// Starts with the grants that are live in `state`.
    pub fn new(state: &State) -> Self {
        let mut tracker = Self::default();
        for grant in state.grants.values() {
            let tracked = TrackedGrant {
                key: tracker.allocate_key(&grant.label, grant.demand, grant.ask),
                label: grant.label.clone(),
                phase: to_phase(grant.state, grant.until),
                since: grant.since,
                until: grant.until,
            };
            tracker.grants.insert(grant.id, tracked);
        }
        tracker
    }

    pub fn get_grant(&self, id: GrantId) -> Option<&TrackedGrant> {
        self.grants.get(&id)
    }

    pub fn apply_event(&mut self, record: &Record) -> Option<(GrantId, Transition<'_>)> {
        let id = record.event.grant()?;
        if let Event::Ending(Ending { requeue: true, .. })
        | Event::Ended(Ended { requeue: true, .. }) = record.event
            && let GrantKey::Attempt(unit, attempt) = self.grants.get(&id)?.key
        {
            let keys = self.requeued.entry((unit.demand, unit.ask)).or_default();
            keys.push_back(GrantKey::Attempt(unit, attempt + 1));
        }
        match &record.event {
            Event::Granted(granted) => {
                let grant = TrackedGrant {
                    key: self.allocate_key(&granted.label, granted.demand, granted.ask),
                    label: granted.label.clone(),
                    phase: to_phase(granted.state, None),
                    since: record.at,
                    until: None,
                };
                let grant = self.grants.entry(id).or_insert(grant);
                return Some((id, Transition::PhaseStarted(grant)));
            }
            Event::Claimed(claimed) => {
                let key = self.allocate_key(&claimed.label, Some(claimed.demand), claimed.ask);
                self.grants.get_mut(&id)?.key = key;
            }
            Event::Ended(_) => return self.grants.remove(&id).map(|_| (id, Transition::Ended)),
            _ => {}
        }
        let grant = self.grants.get_mut(&id)?;
        (grant.phase, grant.until) = match (&record.event, &grant.key) {
            (Event::Claimed(_), _) if grant.phase == Phase::Building => {
                return Some((id, Transition::Rekeyed(grant)));
            }
            (Event::Held(_), _) => (Phase::Held, None),
            (Event::Ending(ending), _) => {
                (to_phase(GrantState::Ending, ending.until), ending.until)
            }
            (_, GrantKey::Attempt(..)) => (Phase::InUse, None),
            (_, GrantKey::Warm(..)) => (Phase::Ready, None),
        };
        grant.since = record.at;
        Some((id, Transition::PhaseStarted(grant)))
    }

    fn allocate_key(&mut self, label: &Name, demand: Option<DemandId>, ask: u16) -> GrantKey {
        let post_increment = |count: &mut u32| std::mem::replace(count, *count + 1);
        let Some(demand) = demand else {
            let number = post_increment(self.warm_counts.entry(label.clone()).or_default());
            return GrantKey::Warm(label.clone(), number);
        };
        self.requeued.get_mut(&(demand, ask)).and_then(VecDeque::pop_front).unwrap_or_else(|| {
            let number = post_increment(self.unit_counts.entry((demand, ask)).or_default());
            GrantKey::Attempt(UnitKey { demand, ask, number }, 0)
        })
    }
}

fn to_phase(state: GrantState, until: Option<Timestamp>) -> Phase {
    match state {
        GrantState::Building => Phase::Building,
        GrantState::Ready => Phase::Ready,
        GrantState::InUse => Phase::InUse,
        GrantState::Held => Phase::Held,
        GrantState::Ending if until.is_some() => Phase::Grace,
        GrantState::Ending => Phase::Deleting,
    }
}
