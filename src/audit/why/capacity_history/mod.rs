//! Who held the capacity while a subject waited, and how much was free, integrated over time.
//!
//! The main cause is known only after the pass over the log, so totals are kept for each label and
//! cause. At any moment a label and cause are represented by the first ask of the queue that has had
//! that cause longest, and capacity is measured on the hosts that could serve that ask.

mod holders;
mod host_set;
mod integral;
mod intervals;
mod shortage;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use self::integral::ResourceStats;
use self::{
    holders::{HolderIds, HolderMeters, MeterContext, Scope},
    host_set::HostSets,
    intervals::IntervalLog,
    shortage::CauseTotals,
};
pub(super) use self::{
    holders::{HolderKey, HolderTotals},
    integral::{Integral, ResourceIndex},
    intervals::IntervalSet,
    shortage::ReservationTotals,
};
use super::{GrantFaults, Hold, Outage, stall::StallInterval, wait_tracker::PoolView};
use crate::{
    decide::capacity::Allocation,
    event::Mode,
    model::{Cause, GrantId, GrantState, Name, Timestamp},
    state::{Grant, LiveDemand, State},
};

/// Each tracked label adds to the cost of every event. An answer about a later label takes a second
/// pass instead.
const MAX_TRACKED_LABELS: usize = 8;

/// The totals over the time in which one label of the subject waited.
#[derive(Default)]
pub(super) struct LabelHistory {
    label: Name,
    /// The allocatable capacity of the measured hosts.
    pub capacity: Integral,
    /// The grants on those hosts.
    pub holders: HolderMeters,
    /// The grants that count against quotas, if the config has groups.
    pub quota_users: HolderMeters,
    pub causes: BTreeMap<Cause, CauseTotals>,
    /// The waiting queues: their cause, the sequence number at which it began, and their index.
    queues: BTreeSet<(Cause, u64, usize)>,
    queue_causes: FxHashMap<usize, (Cause, u64)>,
}

/// The first ask of a waiting queue.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueHead<'a> {
    /// The demand and the index of its ask. `None` for a warm grant or a launch.
    pub ask: Option<(&'a LiveDemand, usize)>,
    /// Whether the obstacle of the queue names a setting, such as a limit.
    pub has_limit_obstacle: bool,
    /// Whether the cause of the queue may be that of a later ask.
    pub shares_cause: bool,
}

pub(super) struct CapacityHistory {
    pub resources: ResourceIndex,
    pub holds: IntervalLog<GrantId, Hold>,
    pub outages: IntervalLog<Name, Outage>,
    /// The stalls that have ended.
    pub stalls: Vec<StallInterval>,
    pub holder_ids: HolderIds,
    labels: Vec<LabelHistory>,
    sets: HostSets,
}

impl CapacityHistory {
    /// Starts at `now`, with the holds and outages of `state`.
    pub fn new(pool: &PoolView, state: &State, now: Timestamp) -> Self {
        let mut history = Self {
            resources: ResourceIndex::default(),
            holds: IntervalLog::new(),
            outages: IntervalLog::new(),
            stalls: Vec::new(),
            holder_ids: HolderIds::default(),
            labels: Vec::new(),
            sets: HostSets::default(),
        };
        history.reset_config(pool);
        for grant in state.grants.values() {
            history.holds.set(grant.id, Hold::from_grant(grant), now);
        }
        for host in state.outages.keys() {
            history.mark_host(state, host, now);
        }
        history
    }

    /// Returns the totals of `label`, if it was tracked and any time passed under `cause`.
    pub fn find_totals(&self, label: &Name, cause: Cause) -> Option<(&LabelHistory, &CauseTotals)> {
        let history = self.labels.iter().find(|history| history.label == *label)?;
        Some((history, history.causes.get(&cause)?))
    }

    /// Whether `label` was left out because too many others waited before it.
    pub fn is_untracked(&self, label: &Name) -> bool {
        self.labels.len() == MAX_TRACKED_LABELS && self.labels.iter().all(|it| it.label != *label)
    }

    /// Records that from event `seq` on, queue `queue_index` of `label` waits for `cause`.
    pub fn set_cause(&mut self, label: &Name, queue_index: usize, cause: Option<Cause>, seq: u64) {
        let index = self.labels.iter().position(|history| history.label == *label);
        let index = index.unwrap_or(self.labels.len());
        if index == MAX_TRACKED_LABELS {
            return;
        }
        if index == self.labels.len() {
            self.labels.push(LabelHistory { label: label.clone(), ..LabelHistory::default() });
        }
        let history = &mut self.labels[index];
        if let Some((cause, seq)) = history.queue_causes.remove(&queue_index) {
            history.queues.remove(&(cause, seq, queue_index));
        }
        if let Some(cause) = cause {
            history.queue_causes.insert(queue_index, (cause, seq));
            history.queues.insert((cause, seq, queue_index));
        }
    }

    /// Adds `grant`, which takes `allocation`, if `delta` is 1, or removes it if `delta` is -1.
    pub fn apply_grant(
        &mut self,
        state: &State,
        grant: &Grant,
        allocation: &Allocation,
        delta: i32,
        now: Timestamp,
    ) {
        if allocation.is_held {
            self.holds.set(grant.id, Hold::from_grant(grant).filter(|_| delta > 0), now);
        }
        if delta < 0 && grant.state == GrantState::Ending {
            self.stalls.extend(StallInterval::from_grant(
                state,
                grant,
                &GrantFaults::default(),
                now,
            ));
        }
        let context = MeterContext { state, sets: &self.sets.sets, resources: &self.resources };
        let all_meters =
            self.labels.iter_mut().flat_map(|it| [&mut it.holders, &mut it.quota_users]);
        let mut holder = None;
        for meters in all_meters.filter(|meters| !meters.is_idle()) {
            let holder = *holder.get_or_insert_with(|| self.holder_ids.intern(state, grant));
            meters.apply_grant(context, holder, grant, allocation, delta);
        }
    }

    /// Reads the state of `host` from `state`.
    pub fn mark_host(&mut self, state: &State, host: &Name, now: Timestamp) {
        self.outages.set(host.clone(), Outage::from_state(state, host), now);
    }

    /// Counts `state` as having lasted from `since` to `until`. `get_head` takes a queue index.
    pub fn advance<'a>(
        &mut self,
        pool: &mut PoolView,
        state: &'a State,
        (since, until): (Timestamp, Timestamp),
        get_head: impl Fn(usize) -> QueueHead<'a>,
    ) {
        let Self { resources, sets, holder_ids, .. } = self;
        let millis = (until - since).millis();
        for history in &mut self.labels {
            let (mut next, mut first_set) = (history.queues.first(), None);
            while let Some(&(cause, _, queue_index)) = next {
                let totals = history.causes.entry(cause).or_default();
                let head = get_head(queue_index);
                totals.set_first_ask(pool, state, sets, &history.label, head.ask);
                first_set.get_or_insert(totals.advance(pool, sets, resources, millis));
                if cause == Cause::Reserved {
                    totals.add_blocking_reservation(pool, state, head, millis);
                }
                totals.intervals.push(since, until);
                next = history.queues.range((cause, u64::MAX, usize::MAX)..).next();
            }
            let Some(set) = first_set else { continue };
            let context = MeterContext { state, sets: &sets.sets, resources };
            history.capacity.add(resources, &sets.sets[set].allocatable, millis);
            history.holders.advance(context, &pool.ledger, holder_ids, Scope::Hosts(set), millis);
            if !state.config.groups.is_empty() && state.mode != Mode::Observed {
                history.quota_users.advance(
                    context,
                    &pool.ledger,
                    holder_ids,
                    Scope::Quota,
                    millis,
                );
            }
        }
    }

    /// Brings every total up to date, and drops all that refers to hosts or axes by id. Call it when
    /// `pool` is rebuilt, and before reading the totals.
    pub fn reset_config(&mut self, pool: &PoolView) {
        for history in &mut self.labels {
            history.holders.flush(&self.resources);
            history.quota_users.flush(&self.resources);
            history.causes.values_mut().for_each(CauseTotals::flush);
        }
        self.sets = HostSets::default();
        self.resources.set_axes(pool.placer.axes());
    }
}
