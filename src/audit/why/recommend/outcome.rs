//! The waits, grants and preemptions of a subject and of everyone else in one replay.

use std::collections::{BTreeMap, VecDeque};

use indicatif::HumanCount;
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    audit::{
        Window,
        replay::Past,
        why::{Starvation, Subject, tally_replayed},
    },
    event::{Claimed, Ended, Ending, Event, Granted, Record},
    model::{
        self, Config, DemandId, GrantId, GrantState, Name, Resources, Span, Timestamp,
        is_measured_in_bytes, scale_of,
    },
    simulate::Variant,
    state::{Grant, LiveDemand, State},
};

/// The result of a replay.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CureOutcome")]
pub struct Outcome {
    /// The longest that the subject waited and was given nothing.
    pub longest_starvation_s: Span,
    /// For how long it waited with no grant other than held ones.
    pub without_grant_s: Span,
    /// For how long anything of it waited.
    pub waited_s: Span,
    /// How many times it was passed over.
    pub passed_over: u64,
    /// Its waits.
    pub own: UnitWaits,
    /// Everyone else's.
    pub others: UnitWaits,
    /// The `lost_hours` of both, in the resource of which they are the largest share of the pool:
    /// `748 gpu-hours`. Null: no work was lost.
    pub lost_work: Option<String>,
}

impl Outcome {
    /// Returns the number of preempted grants, the subject's and everyone else's together.
    pub fn count_preempted(&self) -> u64 {
        self.own.preempted + self.others.preempted
    }
}

/// The waits of some units. One that was cancelled or still waits counts up to then.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct UnitWaits {
    /// The grants that they got, warm ones included, less those that were preempted or failed to
    /// launch. A unit that runs again counts once.
    pub granted: u64,
    /// The mean wait of a unit, over all its attempts.
    pub mean_wait_s: Span,
    /// The longest single wait.
    pub longest_wait_s: Span,
    /// Their grants that were preempted.
    pub preempted: u64,
    /// The resource-hours for which those grants had run, by resource: core-hours for `cpu`,
    /// byte-hours for `memory`.
    pub lost_hours: BTreeMap<Name, f64>,
}

/// An [`Outcome`], with waiting and lost work in one unit: seconds, weighted by each unit's dominant
/// share of the pool.
pub(super) struct Measurement {
    pub outcome: Outcome,
    /// The waiting of the subject's units.
    pub waited_pool_seconds: f64,
    /// The run time of all preempted grants.
    pub lost_pool_seconds: f64,
}

/// Replays the window under `variant`.
pub(super) fn measure_variant(
    past: &Past,
    variant: &Variant,
    subject: &Subject,
    window: Window,
) -> Result<Measurement> {
    let mut accumulator = Accumulator::new(subject, &past.config);
    let (tally, state) = tally_replayed(past, variant, subject, window, |state, record| {
        accumulator.apply_event(state, record);
    })?;
    for live in state.demands.values() {
        accumulator.add_unserved_units(&state, live, window.to.time);
    }
    let Accumulator { own, others, pool, waited_pool_seconds, lost_pool_seconds, .. } = accumulator;
    let (mut own, others) = (own.finish(), others.finish());
    own.longest_wait_s = own.longest_wait_s.max(tally.longest_wait());
    let outcome = Outcome {
        longest_starvation_s: tally.starvations.longest().map_or(Span::ZERO, Starvation::length),
        without_grant_s: tally.without_grant,
        waited_s: tally.split.total(),
        passed_over: tally.passed_over,
        lost_work: format_lost_work([&own, &others], &pool),
        own,
        others,
    };
    Ok(Measurement { outcome, waited_pool_seconds, lost_pool_seconds })
}

#[derive(Default)]
struct Totals {
    waits: UnitWaits,
    /// Grants that were preempted or failed to launch.
    revoked_count: u64,
    unit_count: u64,
    wait_millis: i128,
}

impl Totals {
    fn finish(self) -> UnitWaits {
        let mean_millis = self.wait_millis / i128::from(self.unit_count.max(1));
        UnitWaits {
            granted: self.waits.granted.saturating_sub(self.revoked_count),
            mean_wait_s: Span::from_millis(mean_millis as i64),
            ..self.waits
        }
    }
}

/// The waits of a demand that has had a unit requeued. A requeue resets
/// [`LiveDemand::waiting_since`] for all its units, which would hide the waits of the others.
struct RequeuedDemand {
    /// When the wait of the units that were never requeued began.
    waiting_since: Timestamp,
    /// By ask: when each requeued unit that still waits was requeued.
    requeue_times: FxHashMap<u16, VecDeque<Timestamp>>,
}

struct Accumulator<'a> {
    subject: &'a Subject,
    pool: PoolCapacity,
    own: Totals,
    others: Totals,
    requeued: FxHashMap<DemandId, RequeuedDemand>,
    /// The live grants whose units are in a `unit_count`, which those from before the window are not.
    counted_grants: FxHashSet<GrantId>,
    waited_pool_seconds: f64,
    lost_pool_seconds: f64,
}

impl<'a> Accumulator<'a> {
    fn new(subject: &'a Subject, config: &Config) -> Self {
        Self {
            subject,
            pool: PoolCapacity::new(config),
            own: Totals::default(),
            others: Totals::default(),
            requeued: FxHashMap::default(),
            counted_grants: FxHashSet::default(),
            waited_pool_seconds: 0.0,
            lost_pool_seconds: 0.0,
        }
    }

    /// `state` is the state before `record`.
    fn apply_event(&mut self, state: &State, record: &Record) {
        let live = record.event.demand().and_then(|id| state.demands.get(&id));
        match (&record.event, live) {
            (
                Event::Granted(Granted { grant, ask, .. })
                | Event::Claimed(Claimed { grant, ask, .. }),
                Some(live),
            ) => {
                self.add_waits(state, live, *ask, 1, record.at).waits.granted += 1;
                self.counted_grants.insert(*grant);
            }
            (Event::Granted(warm), None) => {
                let is_own = self.subject.has_unit(&warm.label, None, &warm.resources);
                self.get_totals(is_own).waits.granted += 1;
            }
            (Event::Cancelled(_), Some(live)) => self.add_unserved_units(state, live, record.at),
            (
                Event::Ending(Ending { grant, outcome, requeue, .. })
                | Event::Ended(Ended { grant, outcome, requeue, .. }),
                _,
            ) => {
                // `ended` repeats the outcome of an earlier `ending`.
                if let Some(grant) = state.grants.get(grant)
                    && grant.outcome.is_none()
                {
                    self.end_grant(state, grant, *outcome, *requeue, record.at);
                }
            }
            _ => {}
        }
    }

    fn end_grant(
        &mut self,
        state: &State,
        grant: &Grant,
        outcome: model::Outcome,
        is_requeued: bool,
        now: Timestamp,
    ) {
        let was_counted = self.counted_grants.remove(&grant.id);
        let is_preempted = outcome == model::Outcome::Preempted;
        let failed_to_launch =
            outcome == model::Outcome::Failed && grant.state == GrantState::Building;
        if !is_preempted && !failed_to_launch {
            return;
        }
        let is_own = self.subject.has_unit(&grant.label, state.demand_of(grant), &grant.resources);
        self.get_totals(is_own).revoked_count += 1;
        let Some(live) = grant.demand.and_then(|id| state.demands.get(&id)) else { return };
        if is_requeued {
            let requeued = self.requeued.entry(live.demand.id).or_insert_with(|| RequeuedDemand {
                waiting_since: live.waiting_since(),
                requeue_times: FxHashMap::default(),
            });
            requeued.requeue_times.entry(grant.ask).or_default().push_back(now);
            // Its next wait counts the unit again.
            self.get_totals(is_own).unit_count -= u64::from(was_counted);
        }
        if !is_preempted {
            return;
        }
        let lost_seconds = grant.used_from.map_or(0.0, |start| (now - start).secs_f64());
        self.lost_pool_seconds += lost_seconds * self.pool.compute_dominant_share(&grant.resources);
        let waits = &mut self.get_totals(is_own).waits;
        waits.preempted += 1;
        for (resource, amount) in grant.resources.iter() {
            let hours = amount as f64 / scale_of(resource) as f64 * lost_seconds / 3600.0;
            if hours > 0.0 {
                *waits.lost_hours.entry(resource.clone()).or_default() += hours;
            }
        }
    }

    fn add_unserved_units(&mut self, state: &State, live: &LiveDemand, now: Timestamp) {
        for (ask, unit_count) in (0..).zip(&live.waiting) {
            if *unit_count > 0 {
                self.add_waits(state, live, ask, *unit_count, now);
            }
        }
    }

    /// Adds the waits up to `now` of `unit_count` units of an ask, requeued units first. Returns the
    /// totals that they were added to.
    fn add_waits(
        &mut self,
        state: &State,
        live: &LiveDemand,
        ask_index: u16,
        unit_count: u32,
        now: Timestamp,
    ) -> &mut Totals {
        let (mut waiting_since, mut remaining_count) = (live.waiting_since(), unit_count);
        let (mut wait_millis, mut longest_wait) = (0, Span::ZERO);
        let mut add_wait = |since: Timestamp, unit_count: u32| {
            wait_millis += i128::from((now - since).millis()) * i128::from(unit_count);
            longest_wait = longest_wait.max(now - since);
        };
        if let Some(requeued) = self.requeued.get_mut(&live.demand.id) {
            waiting_since = requeued.waiting_since;
            let times = requeued.requeue_times.entry(ask_index).or_default();
            for since in times.drain(..times.len().min(unit_count as usize)) {
                add_wait(since, 1);
                remaining_count -= 1;
            }
        }
        if remaining_count > 0 {
            add_wait(waiting_since, remaining_count);
        }

        let ask = &live.demand.asks[usize::from(ask_index)];
        let is_own = self.subject.has_ask(state, &live.demand, ask);
        if is_own && wait_millis > 0 {
            let share = self.pool.compute_dominant_share(&state.resources_of(ask));
            self.waited_pool_seconds += wait_millis as f64 / 1000.0 * share;
        }
        let totals = self.get_totals(is_own);
        totals.unit_count += u64::from(unit_count);
        totals.wait_millis += wait_millis;
        totals.waits.longest_wait_s = totals.waits.longest_wait_s.max(longest_wait);
        totals
    }

    fn get_totals(&mut self, is_own: bool) -> &mut Totals {
        if is_own { &mut self.own } else { &mut self.others }
    }
}

/// The capacity of all hosts by resource, in whole cores, devices or bytes. It is that of the
/// recorded config in every replay, so that their shares are comparable.
struct PoolCapacity(FxHashMap<Name, f64>);

impl PoolCapacity {
    fn new(config: &Config) -> Self {
        let mut totals = FxHashMap::<Name, f64>::default();
        for site in config.sites() {
            for (resource, amount) in site.room.iter() {
                *totals.entry(resource.clone()).or_default() +=
                    amount as f64 / scale_of(resource) as f64;
            }
        }
        Self(totals)
    }

    fn compute_share(&self, resource: &str, amount: f64) -> f64 {
        self.0.get(resource).filter(|total| **total > 0.0).map_or(0.0, |total| amount / total)
    }

    fn compute_dominant_share(&self, resources: &Resources) -> f64 {
        let compute_share = |(name, amount): (&Name, i64)| {
            self.compute_share(name, amount as f64 / scale_of(name) as f64)
        };
        resources.iter().map(compute_share).fold(0.0, f64::max)
    }
}

fn format_lost_work(sides: [&UnitWaits; 2], pool: &PoolCapacity) -> Option<String> {
    let mut totals = BTreeMap::<&Name, f64>::new();
    for (resource, hours) in sides.into_iter().flat_map(|waits| &waits.lost_hours) {
        *totals.entry(resource).or_default() += hours;
    }
    let (resource, hours) = totals.into_iter().max_by(|(a, a_hours), (b, b_hours)| {
        pool.compute_share(a, *a_hours).total_cmp(&pool.compute_share(b, *b_hours))
    })?;
    let (hours, unit) = if is_measured_in_bytes(resource) {
        (hours / f64::from(1 << 30), format!("{resource} GiB"))
    } else {
        (hours, resource.to_string())
    };
    let amount = match hours {
        ..0.05 => "<0.1".to_owned(),
        ..9.95 => ((hours * 10.0).round() / 10.0).to_string(),
        _ => HumanCount(hours.round() as u64).to_string(),
    };
    let plural = if amount == "1" { "" } else { "s" };
    Some(format!("{amount} {unit}-hour{plural}"))
}
