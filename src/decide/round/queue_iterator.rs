//! Iterates over the pending units of one group in scheduling order.
//!
//! Each queue offers its units one by one until one is blocked. That one may reserve. From there on
//! the queue only backfills: it offers the units that a search finds might start.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BinaryHeap, binary_heap::PeekMut},
    sync::Arc,
};

use super::{
    AttemptResult, Candidate, Round, derive_grant_seed, phases::Phase, search::BackfillQuery,
};
use crate::{
    Result,
    decide::{
        Scheduler,
        fair_share::{
            proportional::{LabelBudgets, compute_label_budgets},
            queue_order::{QueueOrder, QueueSortInput},
            user_order::{UserOrder, UserRanking},
        },
        index::{MinFrontier, Position, SearchPoint, SubQueueId, Unit},
        quota::GroupId,
        resources,
    },
    fault_injection::is_injected,
    model::Order,
};

pub struct GroupIterator {
    group: GroupId,
    /// In label order.
    queues: Vec<QueueIterator>,
    budgets: LabelBudgets,
}

struct QueueIterator {
    sort_input: QueueSortInput,
    user_order: UserOrder,
    cursors: BinaryHeap<SubQueueCursor>,
    is_backfilling: bool,
}

/// The lowest key is scheduled first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UnitSortKey {
    priority: Reverse<i64>,
    user_rank: i64,
    position: Position,
}

struct SubQueueCursor {
    /// A lower bound on the key of the next unit. A grant from another sub-queue can only raise
    /// that key, so it is recomputed only when the cursor comes first.
    key: UnitSortKey,
    id: SubQueueId,
    /// The points that have failed. A unit that is no smaller on any axis would fail too.
    failed: MinFrontier,
}

impl GroupIterator {
    pub fn new(round: &Round<'_>, group: GroupId) -> Self {
        let all = &round.scheduler.index.queues;
        let queues = all.get_queues(group).iter().map(|queue| {
            let user_order =
                round.build_user_ranking().choose_order(queue.sub_queues.values().copied());
            let cursors = queue.sub_queues.iter().map(|((_, position), &id)| SubQueueCursor {
                key: round.compute_unit_key(user_order, id, *position),
                id,
                failed: MinFrontier::default(),
            });
            let (label, weight, unit_count) = (queue.label, queue.weight, queue.unit_count);
            let demand = queue.sub_queues.keys().next().map(|(_, (demand, _))| *demand);
            let sort_input = QueueSortInput { label, priority: 0, weight, unit_count, demand };
            let cursors = cursors.collect();
            let mut iterator =
                QueueIterator { sort_input, user_order, cursors, is_backfilling: false };
            iterator.update_sort_input(round);
            iterator
        });
        let oldest_units = all.get_queues(group).iter().filter_map(|queue| {
            let (_, id) = queue.sub_queues.iter().min_by_key(|((_, position), _)| *position)?;
            Some((all.get_sub_queue(*id).head(), queue.unit_count))
        });
        Self { group, queues: queues.collect(), budgets: round.compute_budgets(oldest_units) }
    }

    fn find_first_queue(&self, round: &Round<'_>) -> Option<usize> {
        if self.queues.len() == 1 {
            return Some(0);
        }
        let inputs = self.queues.iter().map(|queue| &queue.sort_input);
        round.build_queue_order(Some(self.group), &self.budgets).find_first(inputs)
    }

    /// Returns the unit that a new iterator would try first.
    pub fn find_head(&self, round: &Round<'_>) -> Option<Arc<Unit>> {
        let cursor = self.queues[self.find_first_queue(round)?].cursors.peek()?;
        round.scheduler.index.queues.get_unit(cursor.key.position).cloned()
    }

    /// Tries units in order until one is granted or nominated. Returns false if none is left.
    pub fn schedule_next(
        &mut self,
        round: &mut Round<'_>,
        phase: Phase,
        is_remainder: bool,
    ) -> Result<bool> {
        let Some(first) = self.find_first_queue(round) else { return Ok(false) };
        if self.try_queue(round, first, phase, is_remainder)? {
            if self.queues[first].cursors.is_empty() {
                self.queues.remove(first);
            }
            return Ok(true);
        }
        // Only a grant changes the keys of other queues, so they are sorted once.
        let mut hint = 0;
        let mut build_entry = |iterator: &Self, round: &Round<'_>, index: usize| {
            let queue = Some(&iterator.queues[index]).filter(|queue| !queue.cursors.is_empty())?;
            let order = round.build_queue_order(Some(iterator.group), &iterator.budgets);
            Some(Reverse((order.compute_sort_key(&queue.sort_input, &mut hint), index)))
        };
        let mut heap: BinaryHeap<_> =
            (0..self.queues.len()).filter_map(|index| build_entry(self, round, index)).collect();
        let mut is_scheduled = false;
        while !is_scheduled && let Some(Reverse((_, index))) = heap.pop() {
            is_scheduled = self.try_queue(round, index, phase, is_remainder)?;
            heap.extend(build_entry(self, round, index));
        }
        self.queues.retain(|queue| !queue.cursors.is_empty());
        Ok(is_scheduled)
    }

    /// As [`Self::schedule_next`] for one queue, but returns false as soon as its key changes.
    fn try_queue(
        &mut self,
        round: &mut Round<'_>,
        index: usize,
        phase: Phase,
        is_remainder: bool,
    ) -> Result<bool> {
        let queue = &mut self.queues[index];
        loop {
            let is_scheduled = queue.try_next(round, self.group, phase, is_remainder)?;
            let is_unchanged = queue.update_sort_input(round);
            if is_scheduled && let Some(budget) = self.budgets.get_mut(&queue.sort_input.label) {
                *budget = budget.saturating_sub(1);
            }
            if is_scheduled || !is_unchanged {
                return Ok(is_scheduled);
            }
        }
    }
}

/// What an attempt means for the rest of its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Scheduled,
    /// The unit is handled elsewhere, and says nothing of the others.
    Skip,
    /// The unit failed, and the next one is tried as it was.
    Fail,
    /// The unit failed, and the rest may only backfill.
    Backfill,
    /// Nothing more of the queue is tried in this phase.
    Stop,
}

impl QueueIterator {
    /// Returns whether the queue has units left and `sort_input` was already up to date.
    fn update_sort_input(&mut self, round: &Round<'_>) -> bool {
        let Some(SubQueueCursor { key, .. }) = self.cursors.peek() else { return false };
        let old = (self.sort_input.priority, self.sort_input.demand);
        self.sort_input.priority = key.priority.0;
        if round.config.policy.order == Order::Fifo {
            self.sort_input.demand = Some(key.position.0);
        }
        old == (self.sort_input.priority, self.sort_input.demand)
    }

    /// Tries the next unit of the first cursor, unless its key turns out to be stale. Returns
    /// whether the unit was scheduled.
    fn try_next(
        &mut self,
        round: &mut Round<'_>,
        group: GroupId,
        phase: Phase,
        is_remainder: bool,
    ) -> Result<bool> {
        let mut cursor = self.cursors.peek_mut().expect("an open queue has a cursor");
        let Some((unit, count)) = cursor.find_next(round, group, phase, self.is_backfilling) else {
            PeekMut::pop(cursor);
            return Ok(false);
        };
        let key = round.compute_unit_key(self.user_order, cursor.id, unit.position());
        if key != cursor.key {
            cursor.key = key;
            return Ok(false);
        }
        let step = round.try_unit(&unit, phase, self.is_backfilling, is_remainder)?;
        let mut next = unit.position();
        if step == Step::Scheduled {
            self.sort_input.unit_count = self.sort_input.unit_count.saturating_sub(1);
        } else {
            if step != Step::Skip && round.is_failure_monotonic(&unit) {
                cursor.failed.insert(&unit.to_point(count));
            }
            next.1 += 1;
        }
        // Advancing now saves sorting every queue again only to find this key stale.
        match round.scheduler.index.queues.get_sub_queue(cursor.id).get_next_position(next) {
            Some(next) => {
                cursor.key = round.compute_unit_key(self.user_order, cursor.id, next);
                drop(cursor);
            }
            None => drop(PeekMut::pop(cursor)),
        }
        match step {
            Step::Backfill if !is_injected("no-backfill-search") => {
                self.begin_backfill(round, group, phase)
            }
            Step::Backfill | Step::Stop => self.cursors.clear(),
            _ => {}
        }
        Ok(step == Step::Scheduled)
    }

    fn begin_backfill(&mut self, round: &mut Round<'_>, group: GroupId, phase: Phase) {
        self.is_backfilling = true;
        if phase == Phase::Guarantees {
            return;
        }
        // In a full pool nearly every search finds nothing, which one bound shows for all cursors.
        let QueueSortInput { label, priority, .. } = self.sort_input;
        if self.cursors.len() > 1
            && let Some(bound) = round.scheduler.index.queues.take_bound(group, label)
        {
            let query = BackfillQuery {
                host_set: &bound.0,
                // Ageing only raises a priority, so no sub-queue has a higher one.
                priority: i32::try_from(priority).unwrap_or(i32::MAX),
                estimate_key: None,
                headroom: round.scheduler.index.quotas.get_group_headroom(group),
            };
            let mut points = bound.1.iter_points().map(SearchPoint);
            if !round.search_pending(&query, |_, may_start| points.any(may_start)) {
                drop(points);
                round.scheduler.index.queues.store_bound(group, label, bound);
                return self.cursors.clear();
            }
        }
        if self.user_order != UserOrder::Arrival {
            self.user_order = UserOrder::SmallestArea;
            let mut cursors = std::mem::take(&mut self.cursors).into_vec();
            for cursor in &mut cursors {
                cursor.key.user_rank =
                    round.build_user_ranking().compute_rank(self.user_order, cursor.id);
            }
            self.cursors = cursors.into();
        }
    }
}

impl SubQueueCursor {
    /// Returns the next unit to try, with its pending count.
    fn find_next(
        &self,
        round: &mut Round<'_>,
        group: GroupId,
        phase: Phase,
        is_backfilling: bool,
    ) -> Option<(Arc<Unit>, u32)> {
        let (index, from) = (&mut round.scheduler.index, self.key.position);
        let host_set = Arc::clone(&index.queues.get_key(self.id).feasible_hosts);
        if round.pass.head_of_line.closed_sets.contains(&host_set.id) {
            return None;
        }
        let is_untried = |point: SearchPoint<'_>| !self.failed.covers(point.0);
        let to_owned = |(unit, count): (&Arc<Unit>, u32)| (Arc::clone(unit), count);
        if !is_backfilling {
            let sub_queue = index.queues.get_sub_queue_mut(self.id);
            let next = if self.failed.is_empty() {
                sub_queue.get_next(from)
            } else {
                sub_queue.find(from, &is_untried)
            };
            return next.map(to_owned);
        }
        if phase == Phase::Guarantees {
            let outranks_any = !index.quotas.list_outranked_groups(group).is_empty();
            let may_preempt = |point: SearchPoint<'_>| {
                (outranks_any || index.quotas.may_be_within_threshold(group, point.size()))
                    && is_untried(point)
            };
            return index.queues.get_sub_queue_mut(self.id).find(from, &may_preempt).map(to_owned);
        }
        let undeferred =
            (phase == Phase::FairShare).then(|| round.get_undeferred_headroom(group, &host_set));
        let index = &round.scheduler.index;
        let (key, sub_queue) = (index.queues.get_key(self.id), index.queues.get_sub_queue(self.id));
        let limited = match &key.user {
            Some(user) => index.quotas.get_user_headroom(group, user),
            None => index.quotas.get_group_headroom(group),
        };
        let label = sub_queue.get_first()?.0.label().clone();
        let headrooms = limited.into_iter().chain(undeferred.flatten());
        let query = BackfillQuery {
            host_set: &host_set,
            priority: key.priority,
            estimate_key: Some((label, key.user.clone().unwrap_or_default())),
            headroom: headrooms.reduce(|one, other| resources::min_by_axis(&one, &other)),
        };
        round.search_pending(&query, |queues, may_start| {
            let predicate = |point: SearchPoint<'_>| may_start(point) && is_untried(point);
            queues.get_sub_queue_mut(self.id).find(from, &predicate).map(to_owned)
        })
    }
}

impl Round<'_> {
    fn try_unit(
        &mut self,
        unit: &Arc<Unit>,
        phase: Phase,
        is_backfilling: bool,
        is_remainder: bool,
    ) -> Result<Step> {
        let holder = self.reservations.get(unit.demand).map(|reservation| &reservation.holder.unit);
        let is_holder = holder.is_some_and(|holder| holder.starts_with(unit));
        let rights = phase.get_preemption_rights();
        if !self.is_schedulable(unit) || is_holder && rights == super::PreemptionRights::None {
            return Ok(Step::Skip);
        }
        let candidate = Candidate { rights, ..self.build_candidate(unit) };
        let is_eligible = match phase {
            Phase::Guarantees => candidate.may_preempt_other_groups(),
            Phase::FairShare => !self.is_deferred(&candidate),
            Phase::Deferred => true,
            Phase::Priorities => self
                .scheduler
                .index
                .victims
                .get_min_priority(unit.group)
                .is_some_and(|min| min < unit.priority),
        };
        if is_eligible && self.try_schedule(&candidate, is_remainder)? != AttemptResult::Blocked {
            return Ok(Step::Scheduled);
        }
        if is_holder {
            return Ok(Step::Skip);
        } else if is_backfilling {
            return Ok(Step::Fail);
        } else if !is_eligible && phase != Phase::Guarantees {
            return Ok(Step::Stop);
        }
        let may_reserve = match phase {
            Phase::Guarantees => !self.is_deferred(&candidate),
            Phase::FairShare => true,
            Phase::Deferred | Phase::Priorities => false,
        };
        let candidate = Candidate { rights: super::PreemptionRights::None, ..candidate };
        Ok(match (self.register_blocked(candidate, may_reserve), phase) {
            (false, _) => Step::Fail,
            (true, Phase::Priorities) => Step::Stop,
            (true, _) => Step::Backfill,
        })
    }

    /// Whether the failure of `unit` implies that of every larger unit in its sub-queue.
    fn is_failure_monotonic(&self, unit: &Unit) -> bool {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let live = &state.demands[&unit.demand];
        let is_over_limit = || {
            index.quotas.find_exceeded_limit(unit.group, &live.demand, &unit.spec.size).is_some()
        };
        // Tags differ within a sub-queue, and decide conflicts with other demands' affinity.
        (unit.is_size_only() && live.demand.needs.as_ref().is_none_or(|it| it.tags.is_empty())
            || is_over_limit())
            && live.retry.is_none()
            && !self.nominations.contains(unit.demand)
            && (!unit.is_gang || live.demand.asks.len() == 1)
    }

    fn build_user_ranking(&self) -> UserRanking<'_> {
        let Scheduler { fair_share, index, .. } = &*self.scheduler;
        let (overdue_threshold, now) = (self.overdue_threshold, self.now);
        UserRanking {
            config: &self.config,
            fair_share,
            queues: &index.queues,
            overdue_threshold,
            now,
        }
    }

    fn compute_unit_key(
        &self,
        order: UserOrder,
        id: SubQueueId,
        position: Position,
    ) -> UnitSortKey {
        let queues = &self.scheduler.index.queues;
        let bonus = self.config.policy.ageing.map_or(0, |step| {
            let unit = queues.get_unit(position).expect("the unit is pending");
            (self.now - unit.submitted_at).millis() / step.millis()
        });
        let priority = Reverse(i64::from(queues.get_key(id).priority) + bonus);
        UnitSortKey {
            priority,
            user_rank: self.build_user_ranking().compute_rank(order, id),
            position,
        }
    }

    pub(super) fn compute_budgets<'u>(
        &self,
        queues: impl Iterator<Item = (&'u Arc<Unit>, u64)>,
    ) -> LabelBudgets {
        if self.config.policy.order != Order::Proportional {
            return LabelBudgets::new();
        }
        compute_label_budgets(
            &self.scheduler.index,
            queues.map(|(unit, count)| (&*unit.spec, count)),
        )
    }

    /// Builds the order among the queues of `group`, or without one among the warm pools.
    pub(super) fn build_queue_order<'r>(
        &'r self,
        group: Option<GroupId>,
        budgets: &'r LabelBudgets,
    ) -> QueueOrder<'r> {
        let Scheduler { state, fair_share, index } = &*self.scheduler;
        QueueOrder {
            order: self.config.policy.order,
            accounts: fair_share.credits.get_accounts(group.map(|it| &index.quotas.names()[it])),
            budgets,
            round: self.id,
            seed: derive_grant_seed(self.seed, state.last_grant.next()),
        }
    }
}

/// Reversed, because the heap yields the greatest first.
impl Ord for SubQueueCursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for SubQueueCursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SubQueueCursor {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for SubQueueCursor {}
