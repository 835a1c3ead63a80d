//! The fair-share fold of the log. It is separate from [`State`] because it depends on the
//! scheduling rules and may change with them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    DecayedUsage, duration::DurationEstimates, label_credit::LabelCredits,
    placement_history::PlacementHistory,
};
use crate::{
    decide::{
        index::Index,
        placement::{PlacementHints, Placer},
        resources,
    },
    event::{Claimed, Ended, Ending, Event, Granted, Origin, Record},
    model::{Demand, Outcome, Policy, Span, Timestamp},
    state::{Grant, State},
};

/// A demand is overdue once it has waited this many times the recent mean wait.
const OVERDUE_FACTOR: f64 = 32.0;

/// What rounds remember of the past. `resumed` events store it with the rules version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FairShareState {
    pub(in crate::decide) credits: LabelCredits,
    /// Decayed usage by user, group and label.
    pub usage: DecayedUsage,
    pub(in crate::decide) durations: DurationEstimates,
    waits: DecayedWaits,
    /// Whether a request has arrived since the last round.
    pub(in crate::decide) is_round_pending: bool,
    placement: PlacementHistory,
}

/// The sum and the number of the waits that grants have ended, decayed to time `at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct DecayedWaits {
    total_s: f64,
    count: f64,
    at: Timestamp,
}

impl FairShareState {
    /// The inputs of the `fragmentation` and `defragment` weighers.
    pub fn placement_hints(&self) -> &Arc<PlacementHints> {
        &self.placement.hints
    }

    /// Must be called after `record` is folded into `state` and `placer`.
    pub(in crate::decide) fn update_placement_hints(
        &mut self,
        state: &State,
        placer: &mut Placer,
        record: &Record,
    ) {
        self.placement.apply_event(state, placer, record);
        placer.set_hints(&self.placement.hints);
    }

    /// Returns the wait after which a demand is overdue. It follows the pool's own time scale,
    /// which is minutes for CI and a day for batch work.
    pub(in crate::decide) fn get_overdue_threshold(&self, policy: &Policy) -> Span {
        let mean_s = self.waits.total_s / self.waits.count.max(1.0);
        let threshold = Span::from_millis((mean_s * OVERDUE_FACTOR * 1000.0) as i64);
        threshold.max(policy.min_estimate).min(policy.half_life)
    }

    /// Must be called before `record` is folded into `state`.
    pub(in crate::decide) fn before_event(
        &mut self,
        state: &State,
        index: &Index,
        record: &Record,
    ) {
        let policy = &state.config.policy;
        let grant = record.event.grant().and_then(|id| state.grants.get(&id));
        match &record.event {
            Event::Round(_) => self.is_round_pending = false,
            Event::Granted(granted) => self.credits.charge_grant(state, index, granted),
            Event::Ended(Ended { outcome, .. }) | Event::Ending(Ending { outcome, .. }) => {
                if let Some(grant) = grant {
                    self.record_end(state, grant, *outcome, record.at);
                }
            }
            _ => {}
        }
        if let Event::Granted(Granted { grant, demand: Some(demand), label, .. })
        | Event::Claimed(Claimed { grant, demand, label, .. }) = &record.event
            && let Some(live) = state.demands.get(demand)
        {
            self.durations.add_grant(policy, *grant, label, &live.demand);
            self.waits.add(record.at - live.waiting_since(), record.at, policy.half_life);
        }
        self.is_round_pending |= record.origin == Origin::Request;
        if let Some((grant, demand, share)) = grant.and_then(|it| get_usage(state, index, it)) {
            self.usage.add_share(&state.config, record.at, (grant, demand, -share));
        }
    }

    /// Must be called after `record` is folded into `state`.
    pub(in crate::decide) fn after_event(&mut self, state: &State, index: &Index, record: &Record) {
        let grant = record.event.grant().and_then(|id| state.grants.get(&id));
        if let Some(usage) = grant.and_then(|it| get_usage(state, index, it)) {
            self.usage.add_share(&state.config, record.at, usage);
        }
    }

    /// Recomputes shares after a config revision, which can change every dominant share.
    pub(in crate::decide) fn rescale(&mut self, state: &State, old: &Index, new: &Index) {
        self.credits.rescale(state, old, new);
        self.durations.retain_configured(state);
        let shares = state.grants.values().filter_map(|grant| get_usage(state, new, grant));
        self.usage.recompute_shares(&state.config, state.at, shares);
    }

    fn record_end(&mut self, state: &State, grant: &Grant, outcome: Outcome, now: Timestamp) {
        self.durations.remove_grant(grant.id);
        // A preempted grant says nothing of its duration, and a gang is one sample.
        if let Some(start) = grant.used_from
            && grant.is_active()
            && outcome != Outcome::Preempted
            && let Some(live) = grant.demand.and_then(|id| state.demands.get(&id))
            && !(live.demand.gang
                && live.grants.iter().any(|id| *id != grant.id && state.grants[id].is_active()))
        {
            self.durations.record_duration(&grant.label, &live.demand, now - start);
        }
    }
}

impl DecayedWaits {
    fn add(&mut self, wait: Span, now: Timestamp, half_life: Span) {
        if now > self.at {
            let decay = libm::exp2(-(now - self.at).secs_f64() / half_life.secs_f64());
            *self = Self { total_s: self.total_s * decay, count: self.count * decay, at: now };
        }
        self.total_s += wait.secs_f64();
        self.count += 1.0;
    }
}

/// Returns `grant` with its demand and its dominant share, if it counts as usage.
fn get_usage<'a>(
    state: &'a State,
    index: &Index,
    grant: &'a Grant,
) -> Option<(&'a Grant, &'a Demand, i64)> {
    if !grant.counts_as_use() {
        return None;
    }
    let size = index.placer.axes().to_size(&grant.resources);
    let share = resources::compute_dominant_share(&size, index.placer.total_allocatable());
    Some((grant, state.demand_of(grant)?, share))
}
