//! Integrals of resource amounts over time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    decide::{quota::Amounts, resources::ResourceAxes},
    model::{Name, Resources, limits, scale_of},
};

/// Gives each resource an index that, unlike its axis, no config revision changes.
#[derive(Default)]
pub(in crate::audit::why) struct ResourceIndex {
    pub names: Vec<Name>,
    /// By axis of the current config.
    pub indexes: Vec<usize>,
}

impl ResourceIndex {
    pub fn set_axes(&mut self, axes: &ResourceAxes) {
        self.indexes.clear();
        for name in axes.names() {
            let index = self.names.iter().position(|known| known == name);
            self.indexes.push(index.unwrap_or(self.names.len()));
            if index.is_none() {
                self.names.push(name.clone());
            }
        }
    }
}

/// The integral and the maximum of each resource, by [`ResourceIndex`].
#[derive(Clone, Default)]
pub(in crate::audit::why) struct Integral {
    pub millis: i64,
    terms: SmallVec<(f64, i64), 3>,
}

impl Integral {
    /// Adds `millis` during which the amounts, by axis, were `amounts`.
    pub fn add(&mut self, resources: &ResourceIndex, amounts: &[i64], millis: i64) {
        self.millis += millis;
        self.terms.resize(resources.names.len(), (0.0, 0));
        for (index, amount) in resources.indexes.iter().zip(amounts) {
            let (sum, max) = &mut self.terms[*index];
            *sum += *amount as f64 * millis as f64;
            *max = (*amount).max(*max);
        }
    }

    /// Returns the integral of resource `index`, in its smallest unit times milliseconds.
    pub fn get_sum(&self, index: usize) -> f64 {
        self.terms.get(index).map_or(0.0, |(sum, _)| *sum)
    }

    /// Returns the statistics of the `selected` resources, each given by index and name.
    pub fn summarize(&self, selected: &[(usize, Name)]) -> ResourceStats {
        let mut stats = ResourceStats::default();
        for (index, name) in selected {
            let (sum, max) = self.terms.get(*index).copied().unwrap_or_default();
            let (mean, max) = (sum / self.millis.max(1) as f64, max as f64);
            // The rounding error of the sum must not make a constant amount seem to vary.
            let mean = if mean >= max * (1.0 - 1e-9) { max } else { mean };
            stats.mean.insert(name.clone(), mean / scale_of(name) as f64);
            stats.max.insert(name.clone(), max / scale_of(name) as f64);
        }
        stats
    }
}

/// Resource amounts over a period.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ResourceStats {
    /// The mean, weighted by time.
    pub mean: Amounts,
    /// The maximum. It equals `mean` if the amount was constant.
    pub max: Amounts,
}

impl ResourceStats {
    pub(in crate::audit::why) fn is_constant(&self) -> bool {
        self.mean == self.max
    }

    /// Returns the mean, rounded to the smallest unit of each resource.
    pub(in crate::audit::why) fn round_mean(&self) -> Resources {
        let round = |(name, mean): (&Name, &f64)| {
            (name.clone(), ((mean * scale_of(name) as f64).round() as i64).min(limits::QUANTITY))
        };
        self.mean.iter().map(round).collect()
    }
}
