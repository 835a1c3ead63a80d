//! Seeded distributions. They use `libm`, so that every platform generates the same workloads.

use std::{f64::consts::TAU, ops::RangeInclusive};

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn from_seed(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn sample_uniform(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.0.random_range(range)
    }

    pub fn sample_bool(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn sample_exponential(&mut self, mean: f64) -> f64 {
        -mean * libm::log(1.0 - self.0.random::<f64>())
    }

    /// Returns a value whose logarithm is normal with standard deviation `sigma` (Box-Muller).
    pub fn sample_log_normal(&mut self, median: f64, sigma: f64) -> f64 {
        let radius = self.sample_exponential(2.0).sqrt();
        median * libm::exp(sigma * radius * libm::cos(TAU * self.0.random::<f64>()))
    }

    pub fn choose_item<T: Copy>(&mut self, items: &[T]) -> T {
        *items.choose(&mut self.0).unwrap()
    }

    pub fn choose_weighted<T: Copy>(&mut self, weighted_items: &[(T, u32)]) -> T {
        weighted_items.choose_weighted(&mut self.0, |(_, weight)| *weight).unwrap().0
    }
}
