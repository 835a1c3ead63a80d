//! One pass over a window of events, recorded or replayed, that accumulates the waits of a subject.
//!
//! Causes and passes are determined when a round ends, as in the round itself: a queue is
//! passed over only if it still waits then.

mod pool;
mod queue;
mod requirement;
mod rounds;
mod summary;
mod view;

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

pub(in crate::audit) use self::summary::{
    ByCause, CauseDurations, Epoch, PreemptionWait, Starvations, WaitInterval, WaitSummary,
};
use self::{pool::FreeBeforeGrant, queue::QueueTracker, summary::Timeline};
pub(super) use self::{pool::PoolView, requirement::Requirement};
use super::{
    Edit, LaunchFailure, LongestWait, Revision, Subject, Window, capacity_history::CapacityHistory,
};
use crate::{
    Result,
    decide::capacity::Allocation,
    event::{Configured, Ended, Ending, Event, Mode, Origin, Record},
    model::{Config, DemandId, GrantId, GrantState, Name, Outcome, Timestamp, config::Section},
    state::{Grant, LiveDemand, State},
};

pub(in crate::audit) struct WaitTracker<'a> {
    subject: &'a Subject,
    window: Window,
    pool: PoolView,
    summary: WaitSummary,
    /// `None` if the caller needs only the waits.
    history: Option<CapacityHistory>,
    /// The time up to which waiting has been counted.
    now: Timestamp,
    queues: Vec<QueueTracker>,
    queue_indexes: FxHashMap<(Name, Name), usize>,
    /// The queues that wait, or may when this round ends.
    active_queues: Vec<usize>,
    /// Those of them whose recorded cause has changed in this round.
    changed_queues: Vec<usize>,
    /// How many queues wait for each cause.
    waiting: ByCause<u32>,
    /// The number of the subject's grants, other than held and ending ones.
    grants: i64,
    /// Whether unmet min-ready has been among what waited.
    stock_waited: bool,
    /// Whether `end_round` has decisions to process.
    in_round: bool,
    /// The last event of the last round that ended.
    round_end_seq: u64,
    /// The grants to others in this round.
    other_grants: Vec<OtherGrant>,
    /// The demands whose reservations ended with a grant in this round.
    started_holders: FxHashSet<DemandId>,
    /// How many grants the subject got in it.
    own_grant_count: u64,
}

/// A grant to someone other than the subject.
struct OtherGrant {
    grant: GrantId,
    label: Name,
    group: Name,
    user: Name,
    priority: i32,
    /// Its demand, if that had a reservation.
    holder: Option<DemandId>,
    /// What its hosts had free just before.
    free_before: FreeBeforeGrant,
    /// It was a warm grant, which only a demand for that label could have had.
    claimed: bool,
}

impl<'a> WaitTracker<'a> {
    /// Starts from the state at the start of `window`.
    pub fn new(state: &State, subject: &'a Subject, window: Window, tracks_capacity: bool) -> Self {
        let pool = PoolView::new(state, tracks_capacity || !subject.has_whole_queues());
        let epoch = Epoch { order: state.config.policy.order, ..Epoch::default() };
        let mut tracker = Self {
            history: tracks_capacity.then(|| CapacityHistory::new(&pool, state, window.from.time)),
            pool,
            summary: WaitSummary {
                timeline: Timeline::new(window),
                epochs: vec![epoch],
                ..WaitSummary::default()
            },
            now: window.from.time,
            queues: Vec::new(),
            queue_indexes: FxHashMap::default(),
            active_queues: Vec::new(),
            changed_queues: Vec::new(),
            waiting: ByCause::default(),
            grants: 0,
            stock_waited: false,
            in_round: true,
            round_end_seq: state.seq,
            other_grants: Vec::new(),
            started_holders: FxHashSet::default(),
            own_grant_count: 0,
            subject,
            window,
        };
        for grant in state.grants.values() {
            tracker.count_own_grant(state, grant, 1);
        }
        tracker.add_earlier_preemptors(state);
        tracker.add_all_waiting(state);
        tracker.end_round(state);
        tracker
    }

    /// Folds the next event into `state`, and accumulates its effects.
    pub fn apply_event(&mut self, state: &mut State, record: &Record) -> Result<()> {
        let Record { at, event, origin, .. } = record;
        let observed = state.mode == Mode::Observed;
        let is_round = matches!(event, Event::Round(_));
        if *at > self.now || !observed && (is_round || *origin == Origin::Request) {
            self.end_round(state);
            self.advance(state, *at);
        }
        self.in_round |= is_round || observed;

        let mut demand = event.demand();
        let old_grant = event.grant().and_then(|id| state.grants.get(&id));
        if let Some(grant) = old_grant {
            self.apply_grant(state, grant, &self.pool.ledger.inventory().resolve_grant(grant), -1);
            if self.count_own_grant(state, grant, -1) {
                self.record_grant_end(grant, event);
            }
            let requeues = matches!(
                event,
                Event::Ending(Ending { requeue: true, .. })
                    | Event::Ended(Ended { requeue: true, .. })
            );
            demand = demand.or(grant.demand.filter(|_| requeues));
        }
        let was_building = old_grant.is_some_and(|grant| grant.state == GrantState::Building);
        if let Some(live) = demand.and_then(|id| state.demands.get(&id))
            && matches!(event, Event::Rejected(_) | Event::Cancelled(_))
        {
            self.withdraw_demand(state, live, event);
        }
        if let Some(id) = demand
            && matches!(event, Event::Granted(_) | Event::Claimed(_))
            && state.reservations.get(&id).is_some_and(|it| !it.hosts.is_empty())
        {
            self.started_holders.insert(id);
        }
        let old_config = matches!(event, Event::Configured(_)).then(|| state.config.clone());

        state.apply(record)?;

        if let Some(live) = demand.and_then(|id| state.demands.get(&id)) {
            self.update_asks(state, live, matches!(event, Event::Demanded(_)));
        }
        match event {
            Event::Configured(configured) => {
                self.apply_revision(state, &old_config.unwrap_or_default(), configured, record);
            }
            Event::HostMarked(marked) => {
                if let Some(history) = &mut self.history {
                    history.mark_host(state, &marked.host, self.now);
                }
                self.pool.mark_host(state, marked);
                self.queues.iter_mut().for_each(QueueTracker::reset);
            }
            Event::Waiting(waiting) => {
                self.record_queue_cause(state, &waiting.label, &waiting.group)
            }
            Event::Ended(_) => {}
            _ => {
                if let Some(grant) = event.grant().and_then(|id| state.grants.get(&id)) {
                    self.record_grant(state, grant, event, was_building);
                }
            }
        }
        Ok(())
    }

    /// Adds `grant`, which takes `allocation`, if `delta` is 1, or removes it if `delta` is -1.
    fn apply_grant(&mut self, state: &State, grant: &Grant, allocation: &Allocation, delta: i32) {
        self.pool.apply_grant(state, grant, allocation, delta);
        if let Some(history) = &mut self.history {
            history.apply_grant(state, grant, allocation, delta, self.now);
        }
    }

    /// Records the preemptors of the units that are already queued again when the window opens.
    fn add_earlier_preemptors(&mut self, state: &State) {
        for live in state.demands.values() {
            if let Some((preemptor, retry)) = live.find_preemptor().zip(live.retry.as_ref())
                && live
                    .asks_waiting()
                    .any(|(ask, _)| self.subject.has_ask(state, &live.demand, ask))
            {
                let grant_count = retry.preempted_count.into();
                self.summary.record_preemptor(preemptor, grant_count, live.waiting_since());
            }
        }
    }

    /// Adds everything that waits in `state` to its queue.
    fn add_all_waiting(&mut self, state: &State) {
        self.queues.iter_mut().for_each(|queue| queue.asks.clear());
        state.demands.values().for_each(|live| self.update_asks(state, live, false));
        for (label, groups) in &state.waits {
            groups.keys().for_each(|group| self.record_queue_cause(state, label, group));
        }
    }

    fn get_or_add_queue(&mut self, label: &Name, group: &Name) -> (usize, &mut QueueTracker) {
        let queues = &mut self.queues;
        let index =
            *self.queue_indexes.entry((label.clone(), group.clone())).or_insert_with(|| {
                queues.push(QueueTracker::new(label.clone(), group.clone()));
                queues.len() - 1
            });
        if !std::mem::replace(&mut queues[index].is_active, true) {
            self.active_queues.push(index);
        }
        self.summary.seen = true;
        (index, &mut queues[index])
    }

    fn record_queue_cause(&mut self, state: &State, label: &Name, group: &Name) {
        if let Some(index) = self.queue_indexes.get(&(label.clone(), group.clone())) {
            self.queues[*index].recorded.take();
        }
        let has_stock = group.is_empty() && self.subject.has_stock(state, label);
        if has_stock || self.subject.has_whole_queues() && self.subject.has_queue(label, group) {
            let (index, queue) = self.get_or_add_queue(label, group);
            queue.has_stock = has_stock;
            self.changed_queues.push(index);
        }
    }

    /// Updates the queues with the waiting asks of `live`.
    fn update_asks(&mut self, state: &State, live: &LiveDemand, is_new: bool) {
        let (demand, subject) = (&live.demand, self.subject);
        let asks = demand.asks.iter().enumerate();
        for (index, ask) in asks.filter(|(_, ask)| subject.has_ask(state, demand, ask)) {
            let (_, queue) = self.get_or_add_queue(&ask.label, &demand.group);
            let ask_key = (Reverse(demand.priority), demand.id, index);
            match live.waiting[index] {
                0 => queue.asks.remove(&ask_key),
                _ => queue.asks.insert(ask_key),
            };
            if let Some(submitted) =
                demand.foreign.as_ref().and_then(|it| it.submitted_at.filter(|_| is_new))
            {
                self.summary.ineligible += live.submitted_at - submitted;
            }
        }
    }

    fn withdraw_demand(&mut self, state: &State, live: &LiveDemand, event: &Event) {
        let (demand, subject) = (&live.demand, self.subject);
        let mut waited = false;
        for (index, ask) in demand.asks.iter().enumerate() {
            if subject.has_ask(state, demand, ask) {
                let (_, queue) = self.get_or_add_queue(&ask.label, &demand.group);
                waited |= queue.asks.remove(&(Reverse(demand.priority), demand.id, index));
            }
        }
        match event {
            Event::Rejected(rejected) if waited => {
                self.summary.rejected += 1;
                self.summary.refusal = Some(rejected.refusal.clone());
            }
            _ if waited => self.record_wait(live, false),
            _ => {}
        }
    }

    fn record_wait(&mut self, live: &LiveDemand, ongoing: bool) {
        // A failed launch gives a demand nothing, so its wait goes on through it.
        let failed = live.retry.as_ref().is_some_and(|retry| retry.failures > 0);
        let since = if failed { live.submitted_at } else { live.waiting_since() };
        if let Some(reason) = live.demand.foreign.as_ref().and_then(|it| it.reason.clone()) {
            *self.summary.reasons.entry(reason).or_default() += self.now - since;
        }
        let demand = Some(live.demand.id);
        self.summary.record_wait(LongestWait { demand, since, until: self.now, ongoing });
    }

    /// Adds `sign` to the grant counts if `grant` is the subject's, and returns whether it is.
    fn count_own_grant(&mut self, state: &State, grant: &Grant, sign: i64) -> bool {
        if self.subject.label.as_ref().is_some_and(|label| *label != grant.label) {
            return false;
        }
        let demand = state.demand_of(grant);
        let is_own = self.subject.has_unit(&grant.label, demand, &grant.resources);
        if is_own && !matches!(grant.state, GrantState::Held | GrantState::Ending) {
            self.grants += sign;
            self.summary.seen = true;
            if let Some(demand) = demand.filter(|_| grant.state == GrantState::Building) {
                self.get_or_add_queue(&grant.label, &demand.group).1.launch_count += sign;
            }
        }
        is_own
    }

    fn record_grant_end(&mut self, grant: &Grant, event: &Event) {
        if let Event::Ending(Ending { outcome, for_demand, reason, .. })
        | Event::Ended(Ended { outcome, for_demand, reason, .. }) = event
        {
            match (outcome, grant.state) {
                (_, GrantState::Ending) => {}
                (Outcome::Preempted, _) if grant.demand.is_some() => {
                    self.summary.preempted += 1;
                    if let Some(preemptor) = for_demand {
                        self.summary.record_preemptor(*preemptor, 1, self.now);
                    }
                }
                (Outcome::Failed, GrantState::Building) => {
                    self.summary.failed_launches += 1;
                    self.summary.last_launch_failure = Some(LaunchFailure {
                        grant: grant.id,
                        host: grant.host.clone(),
                        at: self.now,
                        error: reason.clone(),
                    });
                }
                _ => {}
            }
        }
    }

    fn record_grant(&mut self, state: &State, grant: &Grant, event: &Event, was_building: bool) {
        let live = grant.demand.and_then(|id| state.demands.get(&id));
        let demand = live.map(|live| &live.demand);
        let ledger = &self.pool.ledger;
        let allocation = ledger.inventory().resolve_grant(grant);
        let free_before =
            allocation.hosts.iter().map(|host| (*host, ledger.get_free(*host).into())).collect();
        self.apply_grant(state, grant, &allocation, 1);
        let is_own = self.count_own_grant(state, grant, 1);
        let claimed = matches!(event, Event::Claimed(_));
        let is_new_grant = claimed || matches!(event, Event::Granted(_));
        if is_new_grant && is_own {
            self.own_grant_count += 1;
            if let Some(demand) = demand.filter(|_| !self.subject.has_whole_queues()) {
                let (_, queue) = self.get_or_add_queue(&grant.label, &demand.group);
                (queue.served, queue.passed) = (true, None);
            }
        } else if is_new_grant && !self.active_queues.is_empty() {
            let (group, user, priority) = demand
                .map(|it| (it.group.clone(), it.user.clone(), it.priority))
                .unwrap_or_default();
            let label = grant.label.clone();
            self.other_grants.push(OtherGrant {
                grant: grant.id,
                label,
                group,
                user,
                priority,
                holder: grant.demand.filter(|id| self.started_holders.contains(id)),
                free_before,
                claimed,
            });
        }
        let is_launch = was_building && matches!(event, Event::Launched(_));
        if is_own && (is_launch || is_new_grant && grant.state != GrantState::Building) {
            self.summary.starvations.end(self.now, false);
            live.iter().for_each(|live| self.record_wait(live, false));
        }
    }

    fn apply_revision(
        &mut self,
        state: &State,
        old: &Config,
        configured: &Configured,
        record: &Record,
    ) {
        let mut epoch =
            Epoch { seq: record.seq, order: state.config.policy.order, ..Epoch::default() };
        if old.revision > 0 {
            epoch.edits = Edit::of_revision(configured, old, &state.config);
            epoch.settings = epoch.edits.iter().map(|edit| edit.setting.clone()).collect();
            epoch.revision = Some(Revision::of(record, state, &epoch.edits));
        }
        let affects_capacity =
            |edit: &Edit| !matches!(edit.key.section, Section::Policy | Section::Groups);
        let labels = old
            .labels
            .values()
            .filter(|it| self.subject.label.as_ref().is_none_or(|own| *own == it.name));
        let labels: Vec<_> = labels.filter(|_| epoch.edits.iter().any(affects_capacity)).collect();
        let before = self.pool.sum_feasible_capacity(&labels);
        self.pool =
            PoolView::new(state, self.history.is_some() || !self.subject.has_whole_queues());
        if let Some(history) = &mut self.history {
            history.reset_config(&self.pool);
        }
        self.queues.iter_mut().for_each(QueueTracker::reset);
        for ((label, old_capacity), new_capacity) in
            labels.iter().zip(before).zip(self.pool.sum_feasible_capacity(&labels))
        {
            let is_requested =
                |name: &Name| label.resources.is_empty() || label.resources.amount(name) > 0;
            if old_capacity
                .iter()
                .any(|(name, amount)| is_requested(name) && new_capacity.amount(name) < amount)
            {
                epoch.narrowed.insert(label.name.clone());
            }
        }
        self.summary.epochs.push(epoch);
        let reorders =
            old.policy.order != state.config.policy.order || old.groups != state.config.groups;
        self.split_intervals(record.seq, |interval| reorders || interval.obstacle.rule.is_some());
        self.add_all_waiting(state);
    }
}
