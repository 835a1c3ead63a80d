//! What a [`WaitTracker`] does when a round ends, and when time passes.

use super::{
    OtherGrant, PreemptionWait, WaitInterval, WaitSummary, WaitTracker,
    queue::{QueueTracker, Verdict},
};
use crate::{
    audit::why::{
        LongestWait, Pass, Queue,
        capacity_history::{CapacityHistory, QueueHead},
    },
    decide::diagnose::WaitClass,
    event::Mode,
    model::{Cause, GrantState, Timestamp},
    state::State,
};

/// How many of the latest passes are kept.
const MAX_RECENT_PASSES: usize = 20;

impl WaitTracker<'_> {
    /// Ends the pass. `state` is the one that it has folded.
    pub(in crate::audit::why) fn finish(
        mut self,
        state: &State,
    ) -> (WaitSummary, Option<CapacityHistory>) {
        self.end_round(state);
        for index in self.active_queues.clone() {
            // A window can close between a demand's cancellation and the round that follows.
            if self.subject.demand.is_some() && self.queues[index].is_empty() {
                self.set_cause(state, index, None);
            }
        }
        self.advance(state, self.window.to.time);
        if self.summary.preemption_waits.is_empty() {
            self.record_preemption_wait(state, self.now);
        }
        let ongoing = self.is_waiting();
        self.summary.starvations.end(self.now, ongoing);
        for index in std::mem::take(&mut self.active_queues) {
            let queue = std::mem::take(&mut self.queues[index]);
            queue.asks.iter().for_each(|(_, id, _)| self.record_wait(&state.demands[id], true));
            if queue.interval.is_some() || !queue.asks.is_empty() {
                self.summary.waiting.push(Queue {
                    cause: queue.interval.as_ref().map(|interval| interval.cause),
                    demands: queue.asks.len() as u64,
                    first: queue.asks.first().map(|(_, id, _)| *id),
                    label: queue.label,
                    group: queue.group,
                });
            }
            if let Some(interval) = queue.interval {
                let (until, last_seq) = (self.now, self.round_end_seq);
                self.summary.record_interval(WaitInterval {
                    until,
                    last_seq,
                    ongoing: true,
                    ..interval
                });
            }
        }
        self.summary.waiting.sort_by(|a, b| (&a.label, &a.group).cmp(&(&b.label, &b.group)));
        for grant in state.grants.values().filter(|grant| grant.state == GrantState::Building) {
            if let Some(live) = grant.demand.map(|id| &state.demands[&id])
                && self.subject.has_unit(&grant.label, Some(&live.demand), &grant.resources)
            {
                self.record_wait(live, true);
            }
        }
        if let Some(starvation) = self.summary.starvations.longest().filter(|_| self.stock_waited) {
            let (since, until, ongoing) = (starvation.since, starvation.until, starvation.ongoing);
            self.summary.record_wait(LongestWait { demand: None, since, until, ongoing });
        }
        if let Some(history) = &mut self.history {
            history.reset_config(&self.pool);
        }
        (self.summary, self.history)
    }

    /// Counts the waiting up to `time`.
    pub(super) fn advance(&mut self, state: &State, time: Timestamp) {
        if time > self.now && self.is_waiting() {
            let length = time - self.now;
            self.summary.split.add(length, &self.waiting);
            self.summary.timeline.add(self.now, time, &self.waiting);
            self.summary.get_current_stats().waited_s += length;
            if self.grants == 0 {
                self.summary.without_grant += length;
            }
            self.record_preemption_wait(state, time);
            if let Some(history) = &mut self.history {
                let get_head = |index: usize| {
                    let queue = &self.queues[index];
                    QueueHead {
                        ask: queue.find_first_ask(state),
                        has_limit_obstacle: queue
                            .interval
                            .as_ref()
                            .is_some_and(|it| it.obstacle.rule.is_some()),
                        shares_cause: self.subject.has_whole_queues() && queue.asks.len() > 1,
                    }
                };
                history.advance(&mut self.pool, state, (self.now, time), get_head);
            }
        }
        self.now = self.now.max(time);
    }

    /// Records that `state` lasts to `until`, if preemption is on and could end the wait of some
    /// queue. The first ask of the earliest such queue represents the subject.
    fn record_preemption_wait(&mut self, state: &State, until: Timestamp) {
        if self.history.is_none() || !state.config.policy.preempt || state.mode == Mode::Observed {
            return;
        }
        let demand = self.active_queues.iter().find_map(|index| {
            let queue = &self.queues[*index];
            let WaitInterval { cause, obstacle, .. } = queue.interval.as_ref()?;
            if *cause == Cause::HostDown || QueueTracker::is_blocked(*cause, obstacle) {
                return None;
            }
            queue.asks.first().map(|(_, id, _)| *id)
        });
        if let Some(demand) = demand {
            let wait = PreemptionWait { seq: state.seq, demand, since: self.now, until };
            self.summary.preemption_waits.push(wait);
        }
    }

    fn is_waiting(&self) -> bool {
        self.waiting.iter().any(|queues| *queues > 0)
    }

    /// Determines causes and passes for the round that has just ended, if one has.
    pub(super) fn end_round(&mut self, state: &State) {
        if !std::mem::take(&mut self.in_round) {
            return;
        }
        let waited = self.is_waiting();
        let (mut changed_queues, mut other_grants) =
            (std::mem::take(&mut self.changed_queues), std::mem::take(&mut self.other_grants));
        let mut passed = vec![false; other_grants.len()];
        if self.subject.has_whole_queues() {
            for index in changed_queues.drain(..) {
                let verdict = self.queues[index].get_recorded(state).cloned();
                self.set_cause(state, index, verdict);
            }
            for index in &self.active_queues {
                if passed.iter().all(|passed| *passed) {
                    break;
                }
                let queue = &mut self.queues[*index];
                if queue
                    .interval
                    .as_ref()
                    .is_some_and(|it| !QueueTracker::is_blocked(it.cause, &it.obstacle))
                {
                    queue
                        .find_bypassing_grants(&other_grants, &mut self.pool, state)
                        .for_each(|grant| passed[grant] = true);
                }
            }
        } else {
            self.classify_own_waits(state, &other_grants, &mut passed);
            changed_queues.clear();
        }
        let mut passed = passed.into_iter();
        other_grants.retain(|_| passed.next() == Some(true));
        // Pruning only when half are stale keeps the cost of a round independent of the number of queues.
        if self.active_queues.len() > 2 * self.waiting.iter().sum::<u32>() as usize {
            let queues = &mut self.queues;
            self.active_queues.retain(|index| {
                let queue = &mut queues[*index];
                queue.is_active = queue.interval.is_some() || !queue.is_empty();
                queue.is_active
            });
        }

        let (own, waits) = (std::mem::take(&mut self.own_grant_count), self.is_waiting());
        if own > 0 {
            self.summary.granted += own;
            self.summary.granted_in_contest += if waited || waits { own } else { 0 };
            self.summary.get_current_stats().granted += own;
            self.summary.timeline.at(self.now).granted += own;
        }
        if waits {
            self.summary.starvations.begin(self.now, state.last_round);
            let rounds = self.summary.split.rounds.iter_mut().zip(self.waiting);
            rounds.for_each(|(rounds, queues)| *rounds += u64::from(queues > 0));
        } else {
            self.summary.starvations.end(self.now, false);
        }
        self.record_passes(state, &other_grants);
        other_grants.clear();
        self.started_holders.clear();
        self.pool.freed_hosts.clear();
        (self.changed_queues, self.other_grants, self.round_end_seq) =
            (changed_queues, other_grants, state.seq);
    }

    /// Classifies each queue's own wait, and marks in `passed` the `other_grants` that passed one over.
    fn classify_own_waits(
        &mut self,
        state: &State,
        other_grants: &[OtherGrant],
        passed: &mut [bool],
    ) {
        for position in 0..self.active_queues.len() {
            let index = self.active_queues[position];
            let queue = &mut self.queues[index];
            let class = queue.classify_head(&mut self.pool, state);
            let is_blocked = matches!(&class, Some(WaitClass::Blocked(reason))
                if QueueTracker::is_blocked(reason.cause, &reason.obstacle));
            if !is_blocked {
                let find_bypassing_grants =
                    queue.find_bypassing_grants(other_grants, &mut self.pool, state);
                if let Some((last, times)) =
                    find_bypassing_grants.inspect(|grant| passed[*grant] = true).zip(1..).last()
                {
                    queue.pass_over(&self.pool, state, times, &other_grants[last]);
                }
            }
            // A queue that got a grant in the round was not passed over, unless a setting caused it.
            let served = std::mem::take(&mut queue.served);
            queue
                .passed
                .take_if(|(_, (_, why))| queue.asks.is_empty() || served && why.rule.is_none());
            let verdict = class.map(|class| queue.account_for_passes(class));
            self.set_cause(state, index, verdict);
        }
    }

    /// Splits each open interval that a new config may `affect`, so that the settings at the end of an
    /// interval were in force throughout it.
    pub(super) fn split_intervals(&mut self, seq: u64, affect: impl Fn(&WaitInterval) -> bool) {
        let intervals = self.queues.iter_mut().filter_map(|queue| queue.interval.as_mut());
        for interval in intervals.filter(|interval| affect(interval)) {
            self.summary.record_interval(WaitInterval {
                until: self.now,
                last_seq: self.round_end_seq,
                ..interval.clone()
            });
            (interval.since, interval.first_seq) = (self.now, seq);
        }
    }

    /// Sets the cause of a queue from now on.
    fn set_cause(&mut self, state: &State, index: usize, verdict: Option<Verdict>) {
        let queue = &mut self.queues[index];
        self.stock_waited |= verdict.is_some() && queue.has_stock && queue.asks.is_empty();
        if let (Some(interval), Some((cause, obstacle))) = (&mut queue.interval, &verdict)
            && interval.cause == *cause
        {
            if interval.obstacle.rule.is_none() && obstacle.rule.is_some()
                || matches!(cause, Cause::Reserved | Cause::Preempted)
            {
                interval.obstacle.clone_from(obstacle);
            }
            return;
        }
        if let Some(history) = &mut self.history
            && (queue.interval.is_some() || verdict.is_some())
        {
            history.set_cause(
                &queue.label,
                index,
                verdict.as_ref().map(|(cause, _)| *cause),
                state.seq,
            );
        }
        if let Some(interval) = queue.interval.take() {
            self.waiting[interval.cause as usize] -= 1;
            self.summary.record_interval(WaitInterval {
                until: self.now,
                last_seq: self.round_end_seq,
                ..interval
            });
        }
        if let Some((cause, obstacle)) = verdict {
            self.waiting[cause as usize] += 1;
            self.summary.split.latest = Some(cause);
            queue.interval = Some(WaitInterval {
                label: queue.label.clone(),
                group: queue.group.clone(),
                cause,
                obstacle,
                since: self.now,
                until: self.now,
                first_seq: state.seq,
                last_seq: state.seq,
                ongoing: false,
            });
        }
    }

    fn record_passes(&mut self, state: &State, other_grants: &[OtherGrant]) {
        let Some(first) = other_grants.first() else { return };
        let (summary, times) = (&mut self.summary, other_grants.len() as u64);
        let by_user = self.subject.user.is_some() || self.subject.demand.is_some();
        for grant in other_grants {
            let user = if by_user { grant.user.clone() } else { Default::default() };
            *summary.rivals.entry((grant.label.clone(), grant.group.clone(), user)).or_default() +=
                1;
        }
        summary.passed_over += times;
        summary.get_current_stats().passed_over += times;
        summary.timeline.at(self.now).passed_over += times;
        summary.starvations.pass_over(times);
        if summary.passes.len() == MAX_RECENT_PASSES {
            summary.passes.pop_front();
        }
        let interval =
            self.active_queues.iter().find_map(|index| self.queues[*index].interval.as_ref());
        let hosts = self.pool.placer.hosts();
        summary.passes.push_back(Pass {
            round: state.last_round,
            at: self.now,
            cause: interval.map(|interval| interval.cause),
            grants: times,
            grant: first.grant,
            label: first.label.clone(),
            group: first.group.clone(),
            host: first
                .free_before
                .first()
                .map(|(host, _)| hosts[*host].name.clone())
                .unwrap_or_default(),
        });
        if summary.first_pass.is_none() {
            summary.first_pass = summary.passes.back().cloned();
        }
    }
}
