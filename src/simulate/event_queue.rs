//! The next request about each live grant, in time order.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{
    Scenario,
    duration_model::{PhaseCursor, PlannedAction},
    grant_tracker::{GrantKey, TrackedGrant},
};
use crate::{
    model::{GrantId, Timestamp},
    state::State,
};

/// A time, and a sequence number within that instant. An action with no recorded position has 0,
/// and so goes first.
pub(super) type SortKey = (Timestamp, u64);

pub(super) struct EventQueue<'a> {
    scenario: &'a Scenario,
    grants: FxHashMap<GrantId, (PhaseCursor, Option<(SortKey, PlannedAction<'a>)>)>,
    order: BTreeSet<(SortKey, GrantId)>,
}

impl<'a> EventQueue<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, grants: FxHashMap::default(), order: BTreeSet::new() }
    }

    /// Iterates over the planned actions, the earliest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (SortKey, GrantId)> + ExactSizeIterator {
        self.order.iter().copied()
    }

    /// Replaces the action planned for `id` by the one that ends its current phase.
    pub fn schedule_action(
        &mut self,
        id: GrantId,
        grant: &TrackedGrant,
        state: &State,
        now: Timestamp,
    ) {
        let mut cursor = self.remove_grant(id).unwrap_or_else(|| (&grant.key).into());
        let limit = match &grant.key {
            GrantKey::Attempt(unit, _) => {
                state.demands.get(&unit.demand).and_then(|live| live.demand.limit)
            }
            GrantKey::Warm(..) => None,
        };
        let is_recorded = self.scenario.schedule.is_recorded();
        let action = self.scenario.durations.plan_action(grant, &mut cursor, limit, now);
        let entry = action.map(|action| {
            let at = grant.since + action.delay;
            let seq = match action.log_position {
                Some(position) if is_recorded && position.at == at => position.seq,
                _ => 0,
            };
            ((at, seq), action)
        });
        self.order.extend(entry.as_ref().map(|(sort_key, _)| (*sort_key, id)));
        self.grants.insert(id, (cursor, entry));
    }

    /// Makes the later phases of `id` follow the record of `key`.
    pub fn reset_cursor(&mut self, id: GrantId, key: &GrantKey) {
        if let Some((cursor, _)) = self.grants.get_mut(&id) {
            *cursor = key.into();
        }
    }

    /// Drops the action planned for `id`, and returns its cursor.
    pub fn remove_grant(&mut self, id: GrantId) -> Option<PhaseCursor> {
        let (cursor, entry) = self.grants.remove(&id)?;
        if let Some((sort_key, _)) = entry {
            self.order.remove(&(sort_key, id));
        }
        Some(cursor)
    }

    /// Removes and returns the action of a grant that [`Self::iter`] yielded.
    pub fn take_action(&mut self, id: GrantId) -> PlannedAction<'a> {
        let (cursor, entry) = self.grants.get_mut(&id).expect("a grant in `order` is in `grants`");
        let (sort_key, mut action) = entry.take().expect("a grant in `order` has an action");
        self.order.remove(&(sort_key, id));
        if let Some(next_cursor) = action.next_cursor.take() {
            *cursor = next_cursor;
        }
        action
    }
}
