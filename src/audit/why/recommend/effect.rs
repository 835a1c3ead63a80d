//! How much of a subject's harm a change removes, and how much its preemptions discount that.

use super::{Outcome, outcome::Measurement};
use crate::{
    audit::why::is_passed_over,
    model::{Cause, Span},
};

/// The minimum net effect of a cure. Cures are ranked by cost, not by effect.
pub(super) const CURE_THRESHOLD: f64 = 0.6;

/// The minimum net effect of a change that is recommended at all.
pub(super) const HELP_THRESHOLD: f64 = 0.1;

/// A measure of harm.
#[derive(Clone, Copy)]
pub(super) enum ObjectiveMetric {
    MeanWait,
    /// For unmet min-ready, which has no unit waits.
    TimeWaiting,
    LongestStarvation,
    TimeWithoutGrant,
}

impl ObjectiveMetric {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::MeanWait => "mean wait",
            Self::TimeWaiting => "time spent waiting",
            Self::LongestStarvation => "longest time with no grant",
            Self::TimeWithoutGrant => "time with no usable grant",
        }
    }

    pub fn get_value(self, outcome: &Outcome) -> Span {
        match self {
            Self::MeanWait => outcome.own.mean_wait_s,
            Self::TimeWaiting => outcome.waited_s,
            Self::LongestStarvation => outcome.longest_starvation_s,
            Self::TimeWithoutGrant => outcome.without_grant_s,
        }
    }

    /// Returns the fraction of `before`'s value that `after` removes.
    fn compute_reduction(self, before: &Outcome, after: &Outcome) -> f64 {
        let (old, new) = (self.get_value(before), self.get_value(after));
        if old == Span::ZERO { 0.0 } else { 1.0 - new.secs_f64() / old.secs_f64() }
    }
}

pub(super) struct Effect {
    /// The metric that `gross` is the reduction of.
    pub metric: ObjectiveMetric,
    pub gross: f64,
    /// `gross`, less the part that lost work offsets.
    pub net: f64,
}

impl Effect {
    pub fn compute(cause: Cause, baseline: &Measurement, changed: &Measurement) -> Self {
        let (before, after) = (&baseline.outcome, &changed.outcome);
        let metric = select_metric(cause, before, after);
        // Grant counts decide only if no time has passed: a few more grants can be many times the
        // baseline's, and yet leave nearly all of a long wait.
        let gross = if before.waited_s == Span::ZERO && after.own.granted > before.own.granted {
            1.0 - before.own.granted as f64 / after.own.granted as f64
        } else {
            metric.compute_reduction(before, after)
        };
        let lost = changed.lost_pool_seconds - baseline.lost_pool_seconds;
        let saved = baseline.waited_pool_seconds - changed.waited_pool_seconds;
        let net = if gross <= 0.0 || lost <= 0.0 {
            gross
        } else {
            gross * (1.0 - lost / saved.max(lost))
        };
        Self { metric, gross, net }
    }
}

fn select_metric(cause: Cause, before: &Outcome, after: &Outcome) -> ObjectiveMetric {
    use ObjectiveMetric::{LongestStarvation, MeanWait, TimeWaiting, TimeWithoutGrant};
    let wait_metric = if before.own.mean_wait_s == Span::ZERO { TimeWaiting } else { MeanWait };
    let is_starved =
        is_passed_over(cause) && before.longest_starvation_s * 4 >= before.own.longest_wait_s;
    if !is_starved {
        return wait_metric;
    }
    // A starved subject that gets its share of long grants still goes long without a new one, so
    // the other metrics apply if its starvation is not cured.
    let get_reduction = |metric: &ObjectiveMetric| metric.compute_reduction(before, after);
    if get_reduction(&LongestStarvation) >= CURE_THRESHOLD {
        return LongestStarvation;
    }
    let mostly_without_grant = before.without_grant_s * 2 >= before.waited_s;
    let metrics = mostly_without_grant.then_some(TimeWithoutGrant).into_iter();
    metrics
        .chain([wait_metric, LongestStarvation])
        .max_by(|a, b| get_reduction(a).total_cmp(&get_reduction(b)))
        .unwrap_or(LongestStarvation)
}
