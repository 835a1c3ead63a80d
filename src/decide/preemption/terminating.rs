//! Affinity to grants that no demand uses: warm grants, and evicted ones that are still terminating.
//!
//! A unit starts at once if it can beside them. Otherwise the warm ones are reclaimed, and the unit
//! is nominated until those in its way have ended.

use itertools::Itertools;

use crate::{
    decide::{
        index::Unit,
        placement::{HostId, Occupant, Placer},
        round::{PlacedUnit, Planner},
        termination::Termination,
    },
    event::Event,
    model::{GrantId, GrantState, Outcome},
    state::Grant,
};

impl<'a> Planner<'a> {
    /// Calls `work` with the neighbours that `unit` would start beside, on `host` if that is known.
    pub fn with_terminating_grants<T>(
        &mut self,
        unit: &Unit,
        host: Option<HostId>,
        work: impl FnOnce(&mut Placer) -> T,
    ) -> T {
        let sandbox = &self.sandbox;
        if sandbox.removed.is_empty()
            || self.waits_for_neighbours
            || !unit.spec.class.has_affinity()
        {
            return work(&mut self.sandbox.index.placer);
        }
        let grants =
            sandbox.removed.iter().filter(|id| self.outlasts_round(&sandbox.state.grants[id]));
        let occupants = grants.filter_map(|id| self.build_occupant(*id));
        let occupants = occupants
            .filter(|it| Some(it.host) != host && !self.needs_capacity_on(it.host))
            .collect_vec();
        let placer = &mut self.sandbox.index.placer;
        occupants.iter().for_each(|occupant| placer.adjust_affinity_counts(occupant, 1));
        let result = work(placer);
        occupants.iter().for_each(|occupant| placer.adjust_affinity_counts(occupant, -1));
        result
    }

    /// Places the candidate as it could be once the idle grants that break its affinity have ended.
    pub fn place_without_idle_neighbours(&mut self) -> bool {
        if self.candidate.unit.is_warm() || !self.candidate.has_affinity() {
            return false;
        }
        let index = &*self.sandbox.index;
        let may_conflict = |id: &GrantId| {
            self.build_occupant(*id).is_some_and(|other| {
                self.candidate
                    .units
                    .iter()
                    .any(|(unit, _)| index.placer.may_conflict_with(&unit.spec, &other, None))
            })
        };
        let idle = index.host_grants.iter_all_idle().filter(may_conflict).collect_vec();
        if idle.is_empty() && !self.sandbox.removed.iter().any(may_conflict) {
            return false;
        }
        idle.iter().for_each(|id| self.sandbox.remove_grant(*id));
        self.waits_for_neighbours = true;
        let is_placed = self.place_all();
        for id in idle {
            if !self.must_end_first(id) {
                self.sandbox.restore_grant(id);
            }
        }
        is_placed
    }

    /// Whether the placed units cannot start while the removed grant `id` is on its host.
    pub(super) fn must_end_first(&self, id: GrantId) -> bool {
        self.build_occupant(id).is_some_and(|other| {
            self.needs_capacity_on(other.host)
                || self.sandbox.placed.iter().any(|PlacedUnit { unit, selection, .. }| {
                    (self.waits_for_neighbours || selection.host == other.host)
                        && self.sandbox.index.placer.may_conflict_with(
                            &unit.spec,
                            &other,
                            Some(selection.host),
                        )
                })
        })
    }

    /// Whether `grant` would still be on its host after the round that evicts it.
    pub fn outlasts_round(&self, grant: &Grant) -> bool {
        let (state, termination) = (self.sandbox.state, Termination::from(Outcome::Preempted));
        let event = termination.into_interrupt_event(
            state,
            grant,
            self.now,
            state.config.policy.preempt_grace,
        );
        grant.state == GrantState::Ending || matches!(event, Event::Ending(_))
    }

    fn needs_capacity_on(&self, host: HostId) -> bool {
        self.sandbox
            .placed
            .iter()
            .any(|placed| placed.claim.is_none() && placed.selection.host == host)
    }

    fn build_occupant(&self, id: GrantId) -> Option<Occupant<'a>> {
        let state = self.sandbox.state;
        self.sandbox.index.placer.build_occupant(state, &state.grants[&id])
    }
}
