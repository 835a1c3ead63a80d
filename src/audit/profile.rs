//! What each filter costs, and what it removes, on the demands of one log.

use std::{
    collections::BTreeMap,
    hint::black_box,
    time::{Duration, Instant},
};

use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Moment, explain::Source};
use crate::{
    Result,
    decide::placement::{FilterRule, Placer, UnitSpec},
    engine::state_at,
    event::Event,
    model::{
        Name,
        config::{Key, Section},
    },
    state::{LiveDemand, State},
    store::Store,
};

/// About how many hosts each filter is put to, unless every unit is asked for.
const TESTS: usize = 2_000_000;

/// The fewest tests timed at once. Fewer would mostly time the clock.
const BATCH: usize = 64;

/// What the filters cost and did.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Costs {
    /// The units that were placed, rejected or cancelled, and the asks that still wait.
    pub units: u64,
    /// How many of them were measured: an even sample, and the first of each kind.
    pub measured: u64,
    /// The dearest first.
    pub filters: Vec<FilterCost>,
    /// The filters that removed no host for any unit measured.
    pub never_removed: Vec<Name>,
}

/// One filter, put to every host for each unit measured that uses it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FilterCost {
    /// What the config or the demand calls it.
    pub name: Name,
    /// Whether a round works out its verdicts only once for each kind of unit and of host.
    pub settled: bool,
    /// The units that use it.
    pub units: u64,
    /// The hosts that it was put to for them.
    pub tested: u64,
    /// Those that it refused.
    pub removed: u64,
    /// Those of them that nothing else refused.
    pub alone: u64,
    /// Nanoseconds to test one host, on this machine.
    pub ns_per_host: Option<f64>,
    /// Its entry under `filters`, if it has one.
    pub source: Option<Source>,
}

#[derive(Default)]
struct Meter {
    costs: Costs,
    /// With the time spent and the tests timed.
    filters: BTreeMap<Name, (FilterCost, Duration, usize)>,
    /// One unit in so many is measured.
    stride: u64,
    /// The profiles measured, by config revision and id.
    seen: FxHashSet<(u32, usize)>,
    most_seen: usize,
}

/// Measures the filters on the log up to `moment`: on every unit, or on a sample.
pub fn profile(store: &mut Store, moment: Moment, every_unit: bool) -> Result<Costs> {
    let last = state_at(store, moment.seq)?;
    let sample = (TESTS / last.config.hosts.len().max(BATCH)).max(100);
    let units = last.last_grant.0.max(last.last_demand.0);
    let stride = if every_unit { 1 } else { units.div_ceil(sample as u64).max(1) };
    let mut meter = Meter { stride, most_seen: sample, ..Meter::default() };
    drop(last);

    let mut state = State::default();
    let mut placer = Placer::new(&state);
    for record in store.records(1..=moment.seq) {
        let record = record?;
        let live = record.event.demand().and_then(|id| state.demands.get(&id));
        match (&record.event, live) {
            (Event::Granted(granted), _) => {
                let shape = placer.build_spec(
                    &granted.label,
                    granted.resources.clone(),
                    live.map(|live| &live.demand),
                );
                meter.unit(&state, &placer, &shape);
            }
            (Event::Rejected(_) | Event::Cancelled(_), Some(live)) => {
                meter.waiting(&state, &mut placer, live)
            }
            _ => {}
        }
        placer.apply_event(&mut state, &record)?;
    }
    state.demands.values().for_each(|live| meter.waiting(&state, &mut placer, live));
    Ok(meter.finish(&state))
}

impl Meter {
    fn waiting(&mut self, state: &State, placer: &mut Placer, live: &LiveDemand) {
        for (ask, _) in live.asks_waiting() {
            let shape = placer.build_spec(&ask.label, state.resources_of(ask), Some(&live.demand));
            self.unit(state, placer, &shape);
        }
    }

    fn unit(&mut self, state: &State, placer: &Placer, shape: &UnitSpec) {
        let is_new = self.seen.len() < self.most_seen
            && self.seen.insert((state.config.revision, shape.class.id));
        let (hosts, is_due) = (placer.hosts().len(), self.costs.units.is_multiple_of(self.stride));
        self.costs.units += 1;
        if hosts == 0 || !(is_new || is_due) {
            return;
        }
        self.costs.measured += 1;
        let (rules, mut refusals) = (placer.list_rules(shape), vec![0_u32; hosts]);
        let removed = rules.chunk_by(|a, b| a.name == b.name).map(|rules| {
            let (repeats, start) = (BATCH.div_ceil(hosts), Instant::now());
            let runs = (0..repeats)
                .map(|_| black_box(placer.list_rejected_hosts(shape, black_box(rules))));
            let removed = runs.reduce(|_, last| last).unwrap_or_default();
            let spent = start.elapsed();
            let (cost, time, timed) = self.filters.entry(rules[0].name.clone()).or_default();
            (*time, *timed) = (*time + spent, *timed + repeats * hosts);
            cost.settled =
                (cost.settled || cost.units == 0) && rules.iter().all(FilterRule::is_static);
            cost.units += 1;
            cost.tested += hosts as u64;
            cost.removed += removed.len() as u64;
            removed.iter().for_each(|host| refusals[*host] += 1);
            (&rules[0].name, removed)
        });
        for (name, removed) in removed.collect::<Vec<_>>() {
            let alone = removed.iter().filter(|host| refusals[**host] == 1).count();
            self.filters.entry(name.clone()).or_default().0.alone += alone as u64;
        }
    }

    fn finish(mut self, state: &State) -> Costs {
        let config = &state.config;
        for filter in config.filters.values().filter(|filter| !filter.off) {
            self.filters.entry(filter.name.clone()).or_default();
        }
        let filters = self.filters.into_iter().map(|(name, (cost, time, timed))| {
            let key = Key { section: Section::Filters, name: name.clone() };
            FilterCost {
                ns_per_host: (timed > 0)
                    .then(|| (time.as_nanos() as f64 / timed as f64 * 10.0).round() / 10.0),
                source: config.provenance(&key).map(|_| Source::of(config, &key)),
                name,
                ..cost
            }
        });
        let mut filters: Vec<_> = filters.collect();
        // That hosts were always up, or always had room, is no reason to stop checking.
        let is_optional = |name: &Name| !matches!(name.as_str(), "up" | "capacity");
        let idle = filters.iter().filter(|filter| filter.removed == 0 && is_optional(&filter.name));
        let never_removed = idle.map(|filter| filter.name.clone()).collect();
        filters
            .sort_by(|a, b| b.ns_per_host.unwrap_or(0.0).total_cmp(&a.ns_per_host.unwrap_or(0.0)));
        Costs { filters, never_removed, ..self.costs }
    }
}
