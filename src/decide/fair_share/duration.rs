//! Duration estimates, from the grants that the log has seen end. An estimate never ends a grant.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    model::{Demand, GrantId, GrantState, Name, Order, Policy, Span, Timestamp},
    state::{Grant, IdMap, State},
};

/// The number of a label's latest durations whose median is the estimate for a new user.
const LABEL_SAMPLE_COUNT: usize = 15;

/// A running grant is expected to reach its limit, but to last at most this many times its estimate
/// or its elapsed time. Many users state the longest limit allowed, which says nothing.
const LIMIT_TRUST_FACTOR: i64 = 4;

/// No result depends on the order of the hash maps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DurationEstimates {
    labels: FxHashMap<Name, LabelHistory>,
    /// The estimate of each live grant when its demand received it.
    grants: IdMap<GrantId, Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct LabelHistory {
    latest: VecDeque<Sample>,
    /// Each user's last two durations. Their mean predicts better than a longer history does.
    users: FxHashMap<Name, [Sample; 2]>,
}

/// The duration of an ended grant, and the limit that its demand stated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Sample(Span, Option<Span>);

impl Sample {
    /// Returns the duration, scaled to a demand that states `limit`. A longer limit predicts a longer
    /// run, but less than proportionally.
    fn scale_to(self, limit: Option<Span>) -> Span {
        let (Self(duration, Some(own)), Some(limit)) = (self, limit) else { return self.0 };
        let factor = (limit.secs_f64() / own.secs_f64()).sqrt();
        Span::from_millis((duration.millis() as f64 * factor) as i64)
    }
}

/// What is known of when an active or ending grant will release its capacity.
#[derive(Clone, Copy, Debug)]
pub struct GrantTiming {
    pub granted_at: Timestamp,
    /// When `estimate` began to count.
    pub started_at: Timestamp,
    pub estimate: Span,
    /// When its limit or its grace period ends.
    pub deadline: Option<Timestamp>,
}

impl GrantTiming {
    /// Returns when the grant is expected to end, which is never before `now`.
    pub fn predict_end(&self, now: Timestamp) -> Timestamp {
        let elapsed = now - self.started_at;
        match self.deadline {
            Some(deadline) if deadline > now => {
                deadline.min(self.started_at + self.estimate.max(elapsed) * LIMIT_TRUST_FACTOR)
            }
            _ if elapsed < self.estimate => self.started_at + self.estimate,
            // A grant that has outlived its estimate is expected to run as long again.
            _ => now + elapsed,
        }
    }
}

impl DurationEstimates {
    /// Returns how long a grant of `label` to `user` with a stated `limit` is expected to last.
    /// It never decreases as `limit` grows, which the backfill search relies on.
    pub fn estimate(&self, policy: &Policy, label: &str, user: &str, limit: Option<Span>) -> Span {
        let observed = match limit {
            // With the limit as the estimate, backfill under `fifo` is classic EASY.
            Some(_) if policy.order == Order::Fifo => None,
            _ => self.labels.get(label).map(|history| history.predict_duration(user, limit)),
        };
        match observed.map(|observed| observed.max(policy.min_estimate)) {
            Some(observed) => limit.map_or(observed, |limit| limit.min(observed)),
            None => limit.unwrap_or(policy.min_estimate),
        }
    }

    pub(in crate::decide) fn has_history(&self, label: &str) -> bool {
        self.labels.contains_key(label)
    }

    /// Returns the timing of a grant that is active or ending.
    pub(in crate::decide) fn get_timing(&self, state: &State, grant: &Grant) -> GrantTiming {
        let granted_at = grant.granted_at;
        if grant.state == GrantState::Ending {
            let (started_at, deadline) = (grant.since, grant.until);
            let grace = deadline.map_or(Span::ZERO, |deadline| deadline - started_at);
            return GrantTiming { granted_at, started_at, estimate: grace, deadline };
        }
        let started_at = grant.used_from.unwrap_or(grant.since);
        let limit = state.demand_of(grant).and_then(|demand| demand.limit);
        // An export from another rules version has no estimates for the grants that it carries.
        let estimate = self.grants.get(&grant.id).copied().or(limit);
        let estimate = estimate.unwrap_or(state.config.policy.min_estimate);
        GrantTiming { granted_at, started_at, estimate, deadline: limit.map(|it| started_at + it) }
    }

    pub(super) fn add_grant(&mut self, policy: &Policy, id: GrantId, label: &str, demand: &Demand) {
        self.grants.insert(id, self.estimate(policy, label, &demand.user, demand.limit));
    }

    pub(super) fn remove_grant(&mut self, id: GrantId) {
        self.grants.remove(&id);
    }

    pub(super) fn record_duration(&mut self, label: &Name, demand: &Demand, duration: Span) {
        let (user, duration) = (&demand.user, Sample(duration, demand.limit));
        let history = self.labels.entry(label.clone()).or_default();
        if history.latest.len() == LABEL_SAMPLE_COUNT {
            history.latest.pop_front();
        }
        history.latest.push_back(duration);
        let last_two = history.users.entry(user.clone()).or_insert([duration; 2]);
        *last_two = [last_two[1], duration];
    }

    /// Drops the history of the labels that the config no longer has.
    pub(super) fn retain_configured(&mut self, state: &State) {
        self.labels.retain(|label, _| state.config.labels.contains_key(label));
    }
}

impl LabelHistory {
    fn predict_duration(&self, user: &str, limit: Option<Span>) -> Span {
        if let Some([older, newer]) = self.users.get(user) {
            return Span::from_millis(
                older.scale_to(limit).millis().midpoint(newer.scale_to(limit).millis()),
            );
        }
        let mut durations: smallvec::SmallVec<Span, LABEL_SAMPLE_COUNT> =
            self.latest.iter().map(|it| it.scale_to(limit)).collect();
        *durations.select_nth_unstable(self.latest.len() / 2).1
    }
}
