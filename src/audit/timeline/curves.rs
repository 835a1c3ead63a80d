//! Levels that step up and down, averaged over each column.

use rustc_hash::FxHashMap;

use super::{Band, By};
use crate::{
    Result,
    event::{Event, Record},
    model::{Name, limits, scale_of},
    state::{Grant, LiveDemand, State},
};

#[derive(Clone)]
struct Curve {
    /// How each column's mean differs from that of the one before, so a step costs the same however
    /// long it lasts.
    changes: Vec<f64>,
    /// After the last step.
    level: f64,
}

impl Curve {
    /// The level changes at `place`, which is counted in columns.
    fn step(&mut self, place: f64, change: f64) {
        let parts = [1.0 - place.fract(), place.fract()];
        for (column, part) in self.changes.iter_mut().skip(place as usize).zip(parts) {
            *column += change * part;
        }
        self.level += change;
    }

    /// Rounding takes away what is left over when steps cancel.
    fn means(&self, scale: i64) -> Vec<f64> {
        let levels = self.changes.iter().scan(0.0, |level, change| {
            *level += change;
            Some(*level / scale as f64)
        });
        levels.map(|level| if level < 5e-5 { 0.0 } else { (level * 1e4).round() / 1e4 }).collect()
    }
}

struct Pair {
    used: Curve,
    waiting: Curve,
}

/// Every curve of a chart. Things are counted in with a `sign` of 1, and out again with -1.
pub(super) struct Curves {
    by: By,
    resource: Name,
    flat: Curve,
    capacity: Curve,
    bands: FxHashMap<Name, Pair>,
    /// The warm grants of each label.
    stock: FxHashMap<Name, f64>,
    /// A config revision and its capacity, which takes a pass over every host.
    known_capacity: (u32, f64),
}

impl Curves {
    pub fn new(by: By, resource: Name, columns: usize) -> Self {
        let flat = Curve { changes: vec![0.0; columns], level: 0.0 };
        let (capacity, bands, stock) = (flat.clone(), FxHashMap::default(), FxHashMap::default());
        Self { by, resource, flat, capacity, bands, stock, known_capacity: (0, 0.0) }
    }

    /// From `place` on, the levels are those of `state`, whatever they were.
    pub fn restart(&mut self, state: &State, place: f64) {
        let bands = self.bands.values_mut().flat_map(|pair| [&mut pair.used, &mut pair.waiting]);
        bands.chain([&mut self.capacity]).for_each(|curve| curve.step(place, -curve.level));
        self.stock.clear();
        // Warm grants meet a min-ready, so that is counted first.
        self.count_config(state, place, 1.0);
        state.demands.values().for_each(|live| self.count_demand(live, place, 1.0));
        state.grants.values().for_each(|grant| self.count_grant(state, grant, place, 1.0));
    }

    /// Counts out what an event is about, folds the event, and counts that in again. So only the
    /// fold needs to know what each kind of event does.
    pub fn fold(&mut self, state: &mut State, record: &Record, place: f64) -> Result<()> {
        let (event, grant) = (&record.event, record.event.grant());
        let demand = event.demand().or_else(|| state.grants.get(&grant?)?.demand);
        let mut count = |state: &State, sign| {
            if matches!(event, Event::Configured(_)) {
                self.count_config(state, place, sign);
            }
            if let Some(live) = demand.and_then(|id| state.demands.get(&id)) {
                self.count_demand(live, place, sign);
            }
            if let Some(grant) = grant.and_then(|id| state.grants.get(&id)) {
                self.count_grant(state, grant, place, sign);
            }
        };
        count(state, -1.0);
        state.apply(record)?;
        count(state, 1.0);
        Ok(())
    }

    /// The capacity, and a band for each label or group.
    pub fn finish(self) -> (Vec<f64>, Vec<Band>) {
        let scale = scale_of(&self.resource);
        let bands = self.bands.into_iter().map(|(name, Pair { used, waiting })| Band {
            name: Some(name),
            used: used.means(scale),
            waiting: waiting.means(1),
        });
        (self.capacity.means(scale), bands.collect())
    }

    fn count_config(&mut self, state: &State, place: f64, sign: f64) {
        let config = &state.config;
        if self.known_capacity.0 != config.revision {
            let sites = config.sites();
            let amounts = sites.iter().map(|site| site.room.amount(&self.resource));
            let limited = amounts.map(|it| (it < limits::QUANTITY / 2).then_some(it as f64));
            self.known_capacity = (config.revision, limited.sum::<Option<f64>>().unwrap_or(0.0));
        }
        self.capacity.step(place, sign * self.known_capacity.1);
        for label in config.labels.values().filter(|label| label.min_ready > 0) {
            let unmet = self.unmet(state, &label.name);
            self.band(&label.name, &Name::default()).waiting.step(place, sign * unmet);
        }
    }

    fn count_demand(&mut self, live: &LiveDemand, place: f64, sign: f64) {
        for (ask, units) in live.asks_waiting() {
            self.band(&ask.label, &live.demand.group).waiting.step(place, sign * f64::from(units));
        }
    }

    fn count_grant(&mut self, state: &State, grant: &Grant, place: f64, sign: f64) {
        let (label, root) = (&grant.label, Name::default());
        let group = state.demand_of(grant).map_or(&root, |demand| &demand.group);
        let amount = grant.resources.amount(&self.resource) as f64;
        self.band(label, group).used.step(place, sign * amount);
        if grant.is_stock() {
            let before = self.unmet(state, label);
            *self.stock.entry(label.clone()).or_default() += sign;
            let change = self.unmet(state, label) - before;
            self.band(label, &root).waiting.step(place, change);
        }
    }

    fn unmet(&self, state: &State, label: &Name) -> f64 {
        let wanted = state.config.labels.get(label).map_or(0, |label| label.min_ready);
        (f64::from(wanted) - self.stock.get(label).unwrap_or(&0.0)).max(0.0)
    }

    fn band(&mut self, label: &Name, group: &Name) -> &mut Pair {
        let name = match self.by {
            By::Label => label,
            By::Group => group,
        };
        let flat = || Pair { used: self.flat.clone(), waiting: self.flat.clone() };
        self.bands.entry(name.clone()).or_insert_with(flat)
    }
}
