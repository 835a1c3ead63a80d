//! Tentative changes to the placer and the quotas, which are rolled back on drop.

use std::{collections::BTreeSet, sync::Arc};

use smallvec::SmallVec;

use crate::{
    decide::{
        index::{Index, Unit},
        placement::{HostId, HostSelection, Occupant},
    },
    model::GrantId,
    state::State,
};

/// A unit and where it would start.
#[derive(Clone, Debug)]
pub struct PlacedUnit {
    pub unit: Arc<Unit>,
    pub selection: HostSelection,
    /// The warm grant that it claims there.
    pub claim: Option<GrantId>,
}

pub struct Sandbox<'a> {
    pub state: &'a State,
    pub index: &'a mut Index,
    /// The candidate's units so far.
    pub placed: SmallVec<PlacedUnit, 1>,
    /// The grants that have been taken off their hosts.
    pub removed: BTreeSet<GrantId>,
    /// The hosts onto which other demands' nominated units have been put.
    pub projected_hosts: Vec<HostId>,
    /// The units that have been put on hosts, in order.
    added: Vec<PlacedUnit>,
}

pub struct Checkpoint {
    /// The lengths of `placed`, `added` and `projected_hosts`.
    lengths: [usize; 3],
    removed: BTreeSet<GrantId>,
}

impl<'a> Sandbox<'a> {
    pub fn new(state: &'a State, index: &'a mut Index) -> Self {
        let (placed, removed, projected_hosts, added) = Default::default();
        Self { state, index, placed, removed, projected_hosts, added }
    }

    /// Whether the index is as the log has it.
    pub fn is_unchanged(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }

    pub fn is_claimed_or_removed(&self, id: GrantId) -> bool {
        self.removed.contains(&id) || self.placed.iter().any(|placed| placed.claim == Some(id))
    }

    /// Puts a unit on its host.
    pub fn add_unit(&mut self, placed: PlacedUnit) {
        self.adjust_last_unit(&placed, 1);
        self.added.push(placed);
    }

    /// Puts `unit` on `host`, and returns whether it fitted there.
    pub fn try_add_unit(&mut self, unit: &Arc<Unit>, host: HostId) -> bool {
        let selection = self.index.placer.assign_on_host(&unit.spec, host);
        let fits = selection.is_some();
        let selection = selection.unwrap_or(HostSelection { host, assignment: None, choice: None });
        self.add_unit(PlacedUnit { unit: Arc::clone(unit), selection, claim: None });
        fits
    }

    /// Adds the unit that follows those in `added` if `sign` is 1, and removes it if `sign` is -1.
    fn adjust_last_unit(&mut self, PlacedUnit { unit, selection, claim }: &PlacedUnit, sign: i32) {
        let (state, placer) = (self.state, &mut self.index.placer);
        let occupant = Occupant {
            grant: GrantId(state.last_grant.0 + 1 + self.added.len() as u64),
            host: selection.host,
            label: unit.label(),
            resources: &unit.spec.resources,
            assignment: selection.assignment.as_deref(),
            demand: state.demands.get(&unit.demand).map(|live| &live.demand),
            is_building: false,
        };
        match claim.and_then(|id| placer.build_occupant(state, &state.grants[&id])) {
            // A warm grant has its capacity already, but it gains its demand's tags.
            Some(warm) => {
                let claimed = Occupant { demand: occupant.demand, ..warm };
                let (old, new) = if sign > 0 { (warm, claimed) } else { (claimed, warm) };
                placer.adjust_affinity_counts(&old, -1);
                placer.adjust_affinity_counts(&new, 1);
            }
            None if sign > 0 => placer.add_occupant(&occupant),
            None => placer.remove_occupant(&occupant),
        }
    }

    pub fn remove_grant(&mut self, id: GrantId) {
        if self.removed.insert(id) {
            self.adjust_grant(id, -1);
        }
    }

    pub fn restore_grant(&mut self, id: GrantId) {
        if self.removed.remove(&id) {
            self.adjust_grant(id, 1);
        }
    }

    fn adjust_grant(&mut self, id: GrantId, sign: i64) {
        let (Index { placer, quotas, .. }, grant) = (&mut *self.index, &self.state.grants[&id]);
        match placer.build_occupant(self.state, grant) {
            Some(occupant) if sign > 0 => placer.add_occupant(&occupant),
            Some(occupant) => placer.remove_occupant(&occupant),
            None => {}
        }
        if let Some(demand) = self.state.demand_of(grant)
            && grant.counts_as_use()
        {
            let size = placer.axes().to_size(&grant.resources);
            quotas.add_used(quotas.resolve_group(&demand.group), demand, &size, sign);
        }
    }

    pub fn create_checkpoint(&self) -> Checkpoint {
        let lengths = [self.placed.len(), self.added.len(), self.projected_hosts.len()];
        Checkpoint { lengths, removed: self.removed.clone() }
    }

    pub fn roll_back(
        &mut self,
        Checkpoint { lengths: [placed, added, projected], removed }: Checkpoint,
    ) {
        self.placed.truncate(placed);
        self.projected_hosts.truncate(projected);
        while self.added.len() > added {
            let last = self.added.pop().expect("`added` is longer than at the checkpoint");
            self.adjust_last_unit(&last, -1);
        }
        for id in &self.removed - &removed {
            self.restore_grant(id);
        }
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        if !self.is_unchanged() {
            self.roll_back(Checkpoint { lengths: [0; 3], removed: BTreeSet::new() });
        }
    }
}
