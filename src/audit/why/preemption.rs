//! Who preempted a subject, and why the subject did not preempt others while it waited.
//!
//! The barriers depend on the whole quota tree, which costs too much to evaluate after every round.
//! So a wait with many states is sampled at evenly spaced times.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wait_tracker::{PreemptionWait, WaitSummary};
use crate::{
    Result,
    decide::{RULES_VERSION, Scheduler, diagnose::PreemptionReport},
    engine::scheduler_at,
    event::Event,
    model::{DemandId, Name, PreemptUpTo, PreemptionBarrier, Span, Timestamp},
    store::Store,
};

/// The most states in which the barriers are evaluated.
const MAX_SAMPLE_COUNT: usize = 32;

/// The length limit of the lists of preemptors and of barriers.
const MAX_LISTED: usize = 10;

/// Loading a snapshot costs about as much as folding this many events, plus
/// [`EVENTS_PER_STATE_ENTRY`] for each live demand and grant.
const MIN_SNAPSHOT_COST: u64 = 4_000;
const EVENTS_PER_STATE_ENTRY: u64 = 8;

/// A demand that preempted grants of the subject.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preemptor {
    /// The demand.
    pub demand: DemandId,
    /// The label of its first ask. Null: an exported window does not include the demand.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub label: Name,
    /// Its group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// Its user. Null: there is none.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub user: Name,
    /// Its priority.
    pub priority: i32,
    /// How many of the subject's grants it preempted.
    pub grant_count: u64,
    /// When it preempted the last of them.
    pub at: Timestamp,
}

/// Why a subject waited although `policy.preempt` was set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PreemptionAnalysis {
    /// How long it waited with preemption on, for a cause that freed capacity could end.
    pub waited_s: Span,
    /// Whether the durations below are estimated from 32 evenly spaced times, and not exact.
    pub sampled: bool,
    /// The part of `waited_s` in which it could not preempt any grant on its feasible hosts.
    /// Null: there was none. Like the next two, it is zero for a state in which no time passed.
    pub barred_s: Option<Span>,
    /// The part in which it could preempt some, but too few, or another demand had precedence.
    pub insufficient_s: Option<Span>,
    /// The part in which it had preempted, and waited for the grants to end.
    pub nominated_s: Option<Span>,
    /// `policy.preempt-up-to`, at the last sample.
    pub up_to: PreemptUpTo,
    /// The ten barriers that lasted longest. Several can apply at once, to different grants.
    pub barriers: Vec<BarrierDuration>,
}

/// How long one barrier protected grants of one group.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BarrierDuration {
    /// The barrier.
    pub barrier: PreemptionBarrier,
    /// The declared group of the waiting demand. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// The declared group of the grants. Null: the root, or any group if the barrier is `delay`.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub victim_group: Name,
    /// For how much of `waited_s` it applied.
    pub duration_s: Span,
    /// The most grants that it protected at once.
    pub max_grant_count: u64,
}

/// Lists the preemptors of the subject: `main_preemptor`, then those that took the most grants.
pub(super) fn list_preemptors(
    store: &mut Store,
    summary: &WaitSummary,
    main_preemptor: Option<DemandId>,
) -> Result<Vec<Preemptor>> {
    let ranked = summary.preemptors.iter().k_smallest_by_key(MAX_LISTED, |(id, (count, _))| {
        (Some(**id) != main_preemptor, Reverse(*count), **id)
    });
    let mut preemptors = Vec::new();
    for (&id, &(grant_count, at)) in ranked {
        let record = store.records_of_demand(id).next().transpose()?;
        let (label, group, user, priority) = match record.map(|record| record.event) {
            Some(Event::Demanded(it)) => (it.asks[0].label.clone(), it.group, it.user, it.priority),
            _ => Default::default(),
        };
        preemptors.push(Preemptor { demand: id, label, group, user, priority, grant_count, at });
    }
    Ok(preemptors)
}

/// Evaluates the barriers during `waits`. Returns `None` if no state of them was decided under the
/// current rules with a grant in the way.
pub(super) fn analyze_preemption(
    store: &mut Store,
    waits: &[PreemptionWait],
) -> Result<Option<PreemptionAnalysis>> {
    let mut totals = BarrierTotals::default();
    let mut previous = None;
    for (wait, weight) in select_samples(waits) {
        let scheduler = advance_scheduler(store, previous.take(), wait.seq)?;
        let scheduler = previous.insert(scheduler);
        if has_current_rules(store, scheduler)?
            && let Some(report) = scheduler.explain_preemption(wait.demand)
        {
            totals.analysis.up_to = scheduler.state().config.policy.preempt_up_to;
            totals.add_sample(report, wait, weight);
        }
    }
    let BarrierTotals { analysis, barriers } = totals;
    let has_grants =
        analysis.barred_s.or(analysis.insufficient_s).or(analysis.nominated_s).is_some();
    let barriers = barriers
        .into_values()
        .sorted_by_key(|it| Reverse((it.duration_s, it.max_grant_count)))
        .take(MAX_LISTED);
    let sampled = waits.len() > MAX_SAMPLE_COUNT;
    Ok(has_grants.then(|| PreemptionAnalysis { sampled, barriers: barriers.collect(), ..analysis }))
}

/// Returns at most [`MAX_SAMPLE_COUNT`] of `waits`, with weights that add up to their total duration.
fn select_samples(waits: &[PreemptionWait]) -> Vec<(PreemptionWait, Span)> {
    let durations = waits.iter().map(|wait| (*wait, wait.until - wait.since));
    if waits.len() <= MAX_SAMPLE_COUNT {
        return durations.collect();
    }
    let total_millis: i64 = durations.clone().map(|(_, duration)| duration.millis()).sum();
    let get_boundary = |index: i64| total_millis * index / MAX_SAMPLE_COUNT as i64;
    let (mut samples, mut next_index, mut end_millis) = (Vec::new(), 0, 0);
    for (wait, duration) in durations {
        end_millis += duration.millis();
        // Each equal part of the total is represented by the wait that contains its midpoint.
        let first_index = next_index;
        while next_index < MAX_SAMPLE_COUNT as i64
            && get_boundary(next_index).midpoint(get_boundary(next_index + 1)) < end_millis
        {
            next_index += 1;
        }
        if next_index > first_index {
            let weight = Span::from_millis(get_boundary(next_index) - get_boundary(first_index));
            samples.push((wait, weight));
        }
    }
    samples
}

/// Returns the scheduler after event `seq`, by folding into `previous` if that is cheaper.
fn advance_scheduler(
    store: &mut Store,
    previous: Option<Scheduler>,
    seq: u64,
) -> Result<Scheduler> {
    let is_near = |scheduler: &Scheduler| {
        let state = scheduler.state();
        let entry_count = (state.demands.len() + state.grants.len()) as u64;
        seq - state.seq <= MIN_SNAPSHOT_COST + entry_count * EVENTS_PER_STATE_ENTRY
    };
    let Some(mut scheduler) = previous.filter(is_near) else { return scheduler_at(store, seq) };
    if scheduler.state().seq < seq {
        for record in store.records(scheduler.state().seq + 1..=seq) {
            scheduler.fold(&record?)?;
        }
    }
    Ok(scheduler)
}

/// Whether the last round was decided under today's rules. Earlier versions had other barriers.
fn has_current_rules(store: &mut Store, scheduler: &Scheduler) -> Result<bool> {
    let Some((seq, _)) = store.round_span(scheduler.state().last_round)? else { return Ok(false) };
    let record = store.records(seq..=seq).next().transpose()?;
    Ok(record.is_some_and(
        |it| matches!(it.event, Event::Round(round) if round.rules_version == RULES_VERSION),
    ))
}

#[derive(Default)]
struct BarrierTotals {
    analysis: PreemptionAnalysis,
    /// Keyed by barrier, group and victim group.
    barriers: BTreeMap<(PreemptionBarrier, Name, Name), BarrierDuration>,
}

impl BarrierTotals {
    fn add_sample(&mut self, report: PreemptionReport, wait: PreemptionWait, weight: Span) {
        let PreemptionReport { group, delay_end, is_nominated, barred_counts, preemptible_count } =
            report;
        self.analysis.waited_s += weight;
        if is_nominated {
            *self.analysis.nominated_s.get_or_insert_default() += weight;
        } else if preemptible_count > 0 {
            // The delay can end within `wait`, since a round that decides nothing leaves no event.
            let delayed = if delay_end <= wait.since {
                Span::ZERO
            } else if delay_end >= wait.until {
                weight
            } else {
                let scale = weight.secs_f64() / (wait.until - wait.since).secs_f64();
                Span::from_millis(((delay_end - wait.since).millis() as f64 * scale) as i64)
            };
            if delay_end > wait.since {
                let key = (PreemptionBarrier::Delay, group.clone(), Name::default());
                self.add_barrier(key, preemptible_count, delayed);
                *self.analysis.barred_s.get_or_insert_default() += delayed;
            }
            if delay_end <= wait.since || delay_end < wait.until {
                let undelayed = Span::from_millis(weight.millis() - delayed.millis());
                *self.analysis.insufficient_s.get_or_insert_default() += undelayed;
            }
        } else if !barred_counts.is_empty() {
            *self.analysis.barred_s.get_or_insert_default() += weight;
        }
        for ((barrier, victim_group), grant_count) in barred_counts {
            self.add_barrier((barrier, group.clone(), victim_group), grant_count, weight);
        }
    }

    fn add_barrier(
        &mut self,
        key: (PreemptionBarrier, Name, Name),
        grant_count: u64,
        duration: Span,
    ) {
        let (barrier, group, victim_group) = key.clone();
        let (duration_s, max_grant_count) = Default::default();
        let empty = BarrierDuration { barrier, group, victim_group, duration_s, max_grant_count };
        let totals = self.barriers.entry(key).or_insert(empty);
        totals.duration_s += duration;
        totals.max_grant_count = totals.max_grant_count.max(grant_count);
    }
}
