//! Predicates that skip the pending units which cannot start. They have false positives, but no
//! false negatives, and an attempt that fails has no effect, so pruning never shows in the log.

use std::cell::LazyCell;

use super::Round;
use crate::{
    decide::{
        Scheduler,
        index::{Index, PendingQueues, SearchPoint, Unit},
        placement::FeasibleHostSet,
        preemption::NominationTable,
        reservation::ReservationTable,
        resources::{self, Size},
    },
    model::{Name, Span},
};

/// What the units of one search have in common.
pub struct BackfillQuery<'a> {
    pub host_set: &'a FeasibleHostSet,
    /// The highest of their priorities.
    pub priority: i32,
    /// Their label and user, if they have the same. These and the limit determine an estimate.
    pub estimate_key: Option<(Name, Name)>,
    /// The most that limits and deferral allow them.
    pub headroom: Option<Size>,
}

impl Index {
    /// Returns a predicate that holds for every size that fits an unreserved host of `host_set`
    /// beside its nominated units. Also lends out the queues, which the predicate does not borrow.
    pub fn build_capacity_predicate<'a>(
        &'a mut self,
        host_set: &FeasibleHostSet,
        reservations: &'a ReservationTable,
        nominations: &'a NominationTable,
    ) -> (&'a mut PendingQueues, impl Fn(&[i64]) -> bool + use<'a>) {
        let (placer, grants) = (&self.placer, &self.host_grants);
        let predicate = self.free_capacity.build_predicate(host_set, move |host| {
            let is_open = placer.is_up(host) && !reservations.is_reserved(host);
            is_open
                .then(|| nominations.subtract_nominated(host, grants.get_available(placer, host)))
        });
        (&mut self.queues, predicate)
    }
}

impl Round<'_> {
    /// False only if no host that is up has the capacity for `unit`, whether it is reserved or not.
    pub fn may_fit(&mut self, unit: &Unit) -> bool {
        let host_set = unit.feasible_hosts();
        let query =
            BackfillQuery { host_set, priority: i32::MAX, estimate_key: None, headroom: None };
        self.search_pending(&query, |_, may_start| may_start(SearchPoint(&unit.to_point(1))))
    }

    /// Calls `search` with the queues, and a predicate that holds for every unit that could start.
    pub fn search_pending<T>(
        &mut self,
        query: &BackfillQuery<'_>,
        search: impl FnOnce(&mut PendingQueues, &dyn Fn(SearchPoint<'_>) -> bool) -> T,
    ) -> T {
        self.reservations.update_bounds(&self.scheduler.index, query.host_set, self.now);
        let (reservations, nominations) = (&self.reservations, &self.nominations);
        let Scheduler { state, fair_share, index } = &mut *self.scheduler;
        let (queues, has_unreserved_capacity) =
            index.build_capacity_predicate(query.host_set, reservations, nominations);
        let bounds = reservations.get_bounds(query.host_set);
        let may_outrank = self.config.policy.preempt && !self.config.groups.is_empty()
            || bounds.is_some_and(|bounds| Some(query.priority) > bounds.min_holder_priority);
        let may_backfill = |point: SearchPoint<'_>| {
            let size = point.size();
            let duration = LazyCell::new(|| {
                query.estimate_key.as_ref().map_or(Span::ZERO, |(label, user)| {
                    fair_share.durations.estimate(&state.config.policy, label, user, point.limit())
                })
            });
            bounds.is_some_and(|bounds| {
                if may_outrank {
                    return bounds.available.iter_points().any(|it| resources::fits(size, it));
                }
                bounds
                    .admitted
                    .iter_points()
                    .any(|it| resources::fits(size, it) && duration.millis() <= it[size.len()])
            })
        };
        search(queues, &|point| {
            (has_unreserved_capacity(point.size()) || may_backfill(point))
                && query.headroom.as_ref().is_none_or(|it| resources::fits(point.size(), it))
        })
    }
}
