//! The fold that produces [`PlacementHints`]: recent device demand and recent reservations.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    decide::placement::{DemandShape, HostSelector, MAX_SHAPES, PlacementHints, Placer},
    event::{Event, Mode, Origin, Record},
    model::{Name, Span, Timestamp},
    state::State,
};

/// The number of shapes that are counted. It exceeds [`MAX_SHAPES`] so that new shapes can grow.
const MAX_COUNTERS: usize = 4 * MAX_SHAPES;

/// All counts are halved when their sum exceeds `max(MIN_WINDOW, WINDOW_PER_HOST * host_count)`.
/// New hints rescore every host, so a window proportional to the pool keeps the cost per unit
/// constant.
const MIN_WINDOW: usize = 1024;
const WINDOW_PER_HOST: usize = 4;

/// The hints are updated when this fraction of the counted units is newer than they are.
const UPDATE_FRACTION: f64 = 0.125;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PlacementHistory {
    pub hints: Arc<PlacementHints>,
    /// In order of first occurrence.
    counters: Vec<ShapeCounter>,
    /// The number of units counted since `hints.shapes` was updated.
    new_unit_count: f64,
    /// The time of the last reservation of each of `hints.contended`, oldest first.
    reservation_times: VecDeque<(HostSelector, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ShapeCounter {
    /// Its `resources` has only the device amounts.
    shape: DemandShape,
    /// The decayed sum over its units of every other resource.
    sums: BTreeMap<Name, f64>,
}

impl PlacementHistory {
    /// Must be called after `record` is folded into `state`.
    pub fn apply_event(&mut self, state: &State, placer: &mut Placer, record: &Record) {
        // The snapshots of an observed store omit this fold, so it would depend on where it began.
        if state.mode == Mode::Observed {
            return;
        }
        // Expiry inside a round could fall between a selection and its `granted` event, and
        // `explain` would then use other hints than the selection did.
        if record.origin == Origin::Request {
            self.expire_reservations(record.at, state.config.policy.half_life);
        }
        match &record.event {
            Event::Demanded(demand) => {
                for ask in &demand.asks {
                    if let Some(shape) = placer.build_shape(state, ask, demand) {
                        self.count_shape(placer, shape);
                    }
                }
            }
            Event::Reserved(reserved) if !reserved.hosts.is_empty() && !reserved.nominated => {
                if let Some(live) = state.demands.get(&reserved.demand) {
                    let selector = placer.build_selector(&reserved.label, &live.demand);
                    self.record_reservation(selector, record.at);
                }
            }
            _ => {}
        }
    }

    fn record_reservation(&mut self, selector: HostSelector, now: Timestamp) {
        if self.hints.contended.contains(&selector) {
            self.reservation_times.retain(|(other, _)| *other != selector);
        } else {
            Arc::make_mut(&mut self.hints).contended.insert(selector.clone());
        }
        self.reservation_times.push_back((selector, now));
    }

    fn expire_reservations(&mut self, now: Timestamp, half_life: Span) {
        let is_expired = |(_, at): &mut (HostSelector, Timestamp)| now - *at >= half_life;
        while let Some((selector, _)) = self.reservation_times.pop_front_if(is_expired) {
            Arc::make_mut(&mut self.hints).contended.remove(&selector);
        }
    }

    fn count_shape(&mut self, placer: &Placer, shape: DemandShape) {
        let window = MIN_WINDOW.max(WINDOW_PER_HOST * placer.hosts().len()) as f64;
        // One very large demand must not erase the history.
        let unit_count = shape.unit_count.min(window / 2.0);
        let amounts = shape.resources.iter().filter(|(_, amount)| *amount > 0);
        let (devices, others): (Vec<_>, Vec<_>) = amounts
            .map(|(name, amount)| (name.clone(), amount))
            .partition(|(name, _)| placer.is_device_resource(name));
        let resources = devices.into_iter().collect();
        let counter =
            self.get_or_insert_counter(DemandShape { resources, unit_count: 0.0, ..shape });
        counter.shape.unit_count += unit_count;
        for (name, amount) in others {
            *counter.sums.entry(name).or_default() += amount as f64 * unit_count;
        }

        self.new_unit_count += unit_count;
        let total: f64 = self.counters.iter().map(|counter| counter.shape.unit_count).sum();
        if self.new_unit_count >= total * UPDATE_FRACTION {
            self.update_hints();
        }
        if total > window {
            self.halve_counts();
        }
    }

    /// If the table is full, a new counter replaces the oldest of those with the lowest count.
    fn get_or_insert_counter(&mut self, shape: DemandShape) -> &mut ShapeCounter {
        let found = self.counters.iter().position(|ShapeCounter { shape: other, .. }| {
            other.resources == shape.resources
                && other.selector == shape.selector
                && other.constraints == shape.constraints
        });
        if let Some(index) = found {
            return &mut self.counters[index];
        }
        if self.counters.len() >= MAX_COUNTERS {
            let counts = self.counters.iter().map(|counter| counter.shape.unit_count).enumerate();
            let (index, _) = counts.min_by(|a, b| a.1.total_cmp(&b.1)).expect("the table is full");
            self.counters.remove(index);
        }
        self.counters.push_mut(ShapeCounter { shape, sums: BTreeMap::new() })
    }

    fn update_hints(&mut self) {
        let mut counters: Vec<_> = self.counters.iter().collect();
        counters.sort_by(|a, b| b.shape.unit_count.total_cmp(&a.shape.unit_count));
        let shapes = counters.into_iter().take(MAX_SHAPES).map(ShapeCounter::compute_mean_shape);
        Arc::make_mut(&mut self.hints).shapes = shapes.collect();
        self.new_unit_count = 0.0;
    }

    fn halve_counts(&mut self) {
        self.new_unit_count /= 2.0;
        for counter in &mut self.counters {
            counter.shape.unit_count /= 2.0;
            for sum in counter.sums.values_mut() {
                *sum /= 2.0;
            }
            counter.sums.retain(|_, sum| *sum >= 0.5);
        }
        self.counters.retain(|counter| counter.shape.unit_count >= 0.5);
    }
}

impl ShapeCounter {
    fn compute_mean_shape(&self) -> DemandShape {
        let compute_mean = |sum: &f64| libm::rint(sum / self.shape.unit_count) as i64;
        let means = self.sums.iter().map(|(name, sum)| (name.clone(), compute_mean(sum))).collect();
        DemandShape { resources: self.shape.resources.overridden_by(&means), ..self.shape.clone() }
    }
}
