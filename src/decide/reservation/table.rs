//! The reservations of a round, and which candidates they admit.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{
    decide::{
        index::{Index, MaxFrontier},
        placement::{FeasibleHostSet, HostId},
        quota::LimitId,
        resources::{self, Size},
        round::Candidate,
    },
    model::{DemandId, Timestamp},
};

/// Something with a capacity that can be reserved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Host(HostId),
    Limit(LimitId),
}

/// A holder is not bound by reservations that sort after its own. Those on hosts come first, so a
/// demand that waits for its limit never keeps hosts idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub is_limit_only: bool,
    pub since: Timestamp,
    pub demand: DemandId,
}

/// A reservation, evaluated at the time of the round.
#[derive(Debug)]
pub struct Reservation {
    pub holder: Candidate,
    pub since: Timestamp,
    /// Sorted by host. Empty if only a limit is reserved.
    pub hosts: Vec<(HostId, Size)>,
    /// When the grants in its way are expected to have ended.
    pub estimated_start: Timestamp,
    /// When they will have reached their limits. Only `fifo` gives this guarantee, and keeps it by
    /// backfilling on limits alone.
    pub guaranteed_start: Option<Timestamp>,
    /// A candidate may backfill if its estimate ends it before then. On a tie it may not: with no
    /// history all estimates are equal, and say nothing.
    pub backfill_deadline: Timestamp,
    /// Whether a candidate that states a limit is judged by that limit alone.
    pub distrusts_estimates: bool,
    /// Whether a placement rule blocks the holder although the free amounts suffice.
    pub is_blocked_by_rule: bool,
    /// Whether it is so old that it no longer keeps other demands from reserving.
    pub is_stuck: bool,
    /// What each scope will have left when the holder starts.
    pub spare: BTreeMap<Scope, Size>,
}

impl Reservation {
    pub fn get_precedence(&self) -> Precedence {
        let demand = self.holder.unit.demand;
        Precedence { is_limit_only: self.hosts.is_empty(), since: self.since, demand }
    }

    pub fn iter_hosts(&self) -> impl Iterator<Item = HostId> {
        self.hosts.iter().map(|(host, _)| *host)
    }

    /// Whether `candidate` must respect this reservation.
    pub fn binds(&self, candidate: &Candidate) -> bool {
        let is_earlier = candidate.precedence.is_some_and(|own| own < self.get_precedence());
        !(candidate.unit.starts_with(&self.holder.unit)
            || candidate.outranks(&self.holder)
            || is_earlier && !self.holder.outranks(candidate))
    }

    /// Whether `candidate` is expected to end before the holder could start.
    pub fn allows_backfill(&self, candidate: &Candidate) -> bool {
        match candidate.limit_end {
            Some(end) if end <= self.estimated_start => true,
            Some(_) if self.distrusts_estimates => false,
            _ => {
                self.guaranteed_start.is_none() && candidate.estimated_end < self.backfill_deadline
            }
        }
    }

    /// Whether `candidate` may take `amount` of `scope`.
    pub fn admits(&self, candidate: &Candidate, scope: &Scope, amount: &[i64]) -> bool {
        // Free amounts do not show which devices or neighbours are in the holder's way.
        let may_use_spare = !self.is_blocked_by_rule || candidate.is_size_only();
        !self.binds(candidate)
            || self.allows_backfill(candidate)
            || may_use_spare && resources::fits(amount, &self.spare[scope])
    }
}

/// Upper bounds on what could start on the reserved hosts of one host set.
#[derive(Debug, Default)]
pub struct BackfillBounds {
    /// The hosts' available capacity.
    pub available: MaxFrontier,
    /// What the reservations admit: sizes, each followed by a duration in milliseconds.
    pub admitted: MaxFrontier,
    pub min_holder_priority: Option<i32>,
}

#[derive(Debug, Default)]
pub struct ReservationTable {
    by_demand: BTreeMap<DemandId, Reservation>,
    holders: BTreeMap<Scope, SmallVec<DemandId, 1>>,
    /// The holders with affinity rules, which can reach beyond their own hosts.
    with_affinity: BTreeSet<DemandId>,
    /// By host set id. Cleared whenever a reservation or a reserved host changes.
    bounds: FxHashMap<usize, BackfillBounds>,
}

impl ReservationTable {
    pub fn is_empty(&self) -> bool {
        self.by_demand.is_empty()
    }

    pub fn get(&self, demand: DemandId) -> Option<&Reservation> {
        self.by_demand.get(&demand)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.by_demand.values()
    }

    pub fn iter_on(&self, scope: &Scope) -> impl Iterator<Item = &Reservation> {
        self.holders.get(scope).into_iter().flatten().map(|demand| &self.by_demand[demand])
    }

    pub fn iter_with_affinity(&self) -> impl Iterator<Item = &Reservation> {
        self.with_affinity.iter().map(|demand| &self.by_demand[demand])
    }

    /// Iterates over the reserved hosts in ascending order.
    pub fn iter_hosts(&self) -> impl Iterator<Item = HostId> {
        self.holders.keys().map_while(|scope| match scope {
            Scope::Host(host) => Some(*host),
            Scope::Limit(_) => None,
        })
    }

    pub fn is_reserved(&self, host: HostId) -> bool {
        self.holders.contains_key(&Scope::Host(host))
    }

    /// Adds `reservation` in place of any other of the same demand.
    pub fn insert(&mut self, index: &mut Index, reservation: Reservation) {
        let demand = reservation.holder.unit.demand;
        self.remove(index, demand);
        for scope in reservation.spare.keys() {
            self.holders.entry(scope.clone()).or_default().push(demand);
        }
        for host in reservation.iter_hosts() {
            index.free_capacity.mark_changed(host, false);
        }
        if reservation.holder.has_affinity() {
            self.with_affinity.insert(demand);
        }
        self.bounds.clear();
        self.by_demand.insert(demand, reservation);
    }

    /// Returns whether `demand` had a reservation.
    pub fn remove(&mut self, index: &mut Index, demand: DemandId) -> bool {
        let Some(reservation) = self.by_demand.remove(&demand) else { return false };
        for scope in reservation.spare.keys() {
            let holders = self.holders.get_mut(scope).expect("`insert` listed the holder");
            holders.retain(|holder| *holder != demand);
            if holders.is_empty() {
                self.holders.remove(scope);
            }
        }
        for host in reservation.iter_hosts() {
            index.free_capacity.mark_changed(host, true);
        }
        self.with_affinity.remove(&demand);
        self.bounds.clear();
        true
    }

    /// Takes `amount` from the spare capacity of `scope`, unless the limit of `candidate` ends it
    /// in time. An estimate is not trusted here, or overruns could block the holder indefinitely.
    pub fn charge(&mut self, candidate: &Candidate, scope: &Scope, amount: &[i64]) {
        for demand in self.holders.get(scope).into_iter().flatten() {
            let reservation = self.by_demand.get_mut(demand).expect("a holder has a reservation");
            if candidate.limit_end.is_none_or(|end| end > reservation.estimated_start)
                && let Some(spare) = reservation.spare.get_mut(scope)
            {
                resources::add_scaled(spare, amount, -1);
            }
            self.bounds.clear();
        }
    }

    pub fn invalidate_bounds(&mut self) {
        self.bounds.clear();
    }

    /// Computes the bounds of `host_set` unless they are cached. [`Self::get_bounds`] returns them.
    pub fn update_bounds(&mut self, index: &Index, host_set: &FeasibleHostSet, now: Timestamp) {
        if self.is_empty() || self.bounds.contains_key(&host_set.id) {
            return;
        }
        let mut bounds = BackfillBounds::default();
        for host in self.iter_hosts().filter(|host| host_set.contains(*host)) {
            let (scope, available) = (Scope::Host(host), index.get_available(host));
            bounds.available.insert(&available);
            for reservation in self.iter_on(&scope) {
                let spare = resources::min_by_axis(&available, &reservation.spare[&scope]);
                let window = reservation.estimated_start.max(reservation.backfill_deadline) - now;
                for (mut point, duration) in
                    [(available.clone(), window.millis()), (spare, i64::MAX)]
                {
                    point.push(duration);
                    bounds.admitted.insert(&point);
                }
                let priority = reservation.holder.unit.priority;
                bounds.min_holder_priority =
                    Some(bounds.min_holder_priority.map_or(priority, |min| min.min(priority)));
            }
        }
        self.bounds.insert(host_set.id, bounds);
    }

    pub fn get_bounds(&self, host_set: &FeasibleHostSet) -> Option<&BackfillBounds> {
        self.bounds.get(&host_set.id)
    }
}
