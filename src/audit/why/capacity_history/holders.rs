//! Who held capacity while a label waited, integrated over that wait.
//!
//! A meter has a clock that runs only while it is the one that applies. A holder's integral is
//! updated only when its grants change, so a time step costs the same however many holders there are.

use rustc_hash::FxHashMap;

use super::{
    host_set::{HostSet, HostSetId},
    integral::{Integral, ResourceIndex},
};
use crate::{
    decide::{
        capacity::{Allocation, CapacityLedger},
        resources::{self, Size},
    },
    model::Name,
    state::{Grant, State},
};

/// A label, a group and a user.
pub(in crate::audit::why) type HolderKey = (Name, Name, Name);

/// The index of a holder in [`HolderIds::keys`].
type HolderId = usize;

/// Interns holders, so that a grant's names are hashed once however many meters count it.
#[derive(Default)]
pub(in crate::audit::why) struct HolderIds {
    keys: Vec<HolderKey>,
    ids: FxHashMap<HolderKey, HolderId>,
}

impl HolderIds {
    pub(super) fn intern(&mut self, state: &State, grant: &Grant) -> HolderId {
        let demand = state.demand_of(grant);
        let (group, user) = demand.map_or_default(|it| (it.group.clone(), it.user.clone()));
        *self.ids.entry((grant.label.clone(), group, user)).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }
}

/// One holder's grants, integrated over the time in which it had any.
#[derive(Clone, Default)]
pub(in crate::audit::why) struct HolderTotals {
    pub resources: Integral,
    pub grant_millis: f64,
    pub hold_millis: f64,
}

/// The grants that a meter counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Hosts(HostSetId),
    /// Those that count against a quota, on any host.
    Quota,
}

/// What meters read.
#[derive(Clone, Copy)]
pub(super) struct MeterContext<'a> {
    pub state: &'a State,
    pub sets: &'a [HostSet],
    pub resources: &'a ResourceIndex,
}

/// What one holder has had since the clock reading `since`.
struct Holding {
    size: Size,
    grant_count: i32,
    hold_count: i32,
    since: i64,
}

struct Meter {
    scope: Scope,
    clock: i64,
    holdings: FxHashMap<HolderId, Holding>,
    /// The number of grant changes since the clock last ran.
    idle_change_count: usize,
}

#[derive(Default)]
pub(in crate::audit::why) struct HolderMeters {
    /// By [`HolderId`].
    totals: Vec<HolderTotals>,
    meters: Vec<Meter>,
}

impl HolderMeters {
    /// Iterates over the holders that had a grant while a clock ran.
    pub fn iter_totals<'a>(
        &'a self,
        ids: &'a HolderIds,
    ) -> impl Iterator<Item = (&'a HolderKey, &'a HolderTotals)> {
        ids.keys.iter().zip(&self.totals).filter(|(_, totals)| totals.resources.millis > 0)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.meters.is_empty()
    }

    /// Counts the current grants in `scope` for `millis`.
    pub(super) fn advance(
        &mut self,
        context: MeterContext<'_>,
        ledger: &CapacityLedger,
        holder_ids: &mut HolderIds,
        scope: Scope,
        millis: i64,
    ) {
        let index =
            self.meters.iter().position(|meter| meter.scope == scope).unwrap_or_else(|| {
                let mut meter =
                    Meter { scope, clock: 0, holdings: FxHashMap::default(), idle_change_count: 0 };
                for grant in context.state.grants.values() {
                    let holder = holder_ids.intern(context.state, grant);
                    let allocation = ledger.inventory().resolve_grant(grant);
                    meter.apply_grant(context, &mut self.totals, holder, grant, &allocation, 1);
                }
                self.meters.push(meter);
                self.meters.len() - 1
            });
        self.meters[index].clock += millis;
        self.meters[index].idle_change_count = 0;
    }

    /// Adds `grant` if `delta` is 1, or removes it if `delta` is -1.
    pub(super) fn apply_grant(
        &mut self,
        context: MeterContext<'_>,
        holder: HolderId,
        grant: &Grant,
        allocation: &Allocation,
        delta: i32,
    ) {
        self.meters.retain_mut(|meter| {
            meter.apply_grant(context, &mut self.totals, holder, grant, allocation, delta);
            meter.idle_change_count += 1;
            // An idle meter is dropped once maintaining it has cost more than a rebuild would.
            let is_retained = meter.idle_change_count <= 2 * context.state.grants.len() + 8;
            if !is_retained {
                meter.flush(context.resources, &mut self.totals);
            }
            is_retained
        });
    }

    /// Brings `totals` up to date and drops every meter.
    pub(super) fn flush(&mut self, resources: &ResourceIndex) {
        for mut meter in self.meters.drain(..) {
            meter.flush(resources, &mut self.totals);
        }
    }
}

impl Meter {
    fn apply_grant(
        &mut self,
        context: MeterContext<'_>,
        totals: &mut Vec<HolderTotals>,
        holder: HolderId,
        grant: &Grant,
        allocation: &Allocation,
        delta: i32,
    ) {
        let size = match self.scope {
            Scope::Hosts(id) => context.sets[id].compute_overlap(allocation),
            Scope::Quota => grant.demand.map(|_| allocation.total.clone()),
        };
        let Some(size) = size else { return };
        let hold_count = i32::from(allocation.is_held);
        let Some(holding) = self.holdings.get_mut(&holder) else {
            let holding = Holding { size, grant_count: 1, hold_count, since: self.clock };
            self.holdings.insert(holder, holding);
            return;
        };
        holding.integrate(self.clock, context.resources, holder, totals);
        resources::add_scaled(&mut holding.size, &size, delta.into());
        holding.grant_count += delta;
        holding.hold_count += delta * hold_count;
        if holding.grant_count == 0 {
            self.holdings.remove(&holder);
        }
    }

    fn flush(&mut self, resources: &ResourceIndex, totals: &mut Vec<HolderTotals>) {
        for (holder, holding) in &mut self.holdings {
            holding.integrate(self.clock, resources, *holder, totals);
        }
    }
}

impl Holding {
    fn integrate(
        &mut self,
        clock: i64,
        resources: &ResourceIndex,
        holder: HolderId,
        totals: &mut Vec<HolderTotals>,
    ) {
        let millis = clock - std::mem::replace(&mut self.since, clock);
        if millis > 0 {
            totals.resize_with(totals.len().max(holder + 1), HolderTotals::default);
            let totals = &mut totals[holder];
            totals.resources.add(resources, &self.size, millis);
            totals.grant_millis += f64::from(self.grant_count) * millis as f64;
            totals.hold_millis += f64::from(self.hold_count) * millis as f64;
        }
    }
}
