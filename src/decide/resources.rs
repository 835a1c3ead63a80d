//! Resource amounts as dense vectors, with one axis for each resource that some host has.

use smallvec::SmallVec;

use crate::model::{Name, Resources};

/// An amount of each resource, in the order of [`ResourceAxes`].
pub type Size = SmallVec<i64, 4>;

/// The resources that hosts have, in name order.
#[derive(Clone, Debug, Default)]
pub struct ResourceAxes(Vec<Name>);

impl ResourceAxes {
    /// Creates one axis for each distinct name.
    pub fn new(names: impl IntoIterator<Item = Name>) -> Self {
        let names: std::collections::BTreeSet<Name> = names.into_iter().collect();
        Self(names.into_iter().collect())
    }

    /// The resource on each axis.
    pub fn names(&self) -> &[Name] {
        &self.0
    }

    /// Converts `resources` to a vector, dropping those that have no axis.
    pub fn to_size(&self, resources: &Resources) -> Size {
        let (mut size, mut next) = (self.zero_size(), 0);
        for (name, amount) in resources.iter() {
            // Both lists are sorted by name, so the search nearly always ends at `next`.
            if let Some(skipped) = self.0[next..].iter().position(|axis| axis == name) {
                size[next + skipped] = amount;
                next += skipped + 1;
            }
        }
        size
    }

    /// Whether every non-zero amount in `resources` has an axis.
    pub fn covers(&self, resources: &Resources) -> bool {
        resources.iter().all(|(name, amount)| amount == 0 || self.0.binary_search(name).is_ok())
    }

    /// Converts the positive amounts of `size` to named resources.
    pub fn to_resources(&self, size: &[i64]) -> Resources {
        self.0.iter().cloned().zip(size.iter().copied()).filter(|(_, amount)| *amount > 0).collect()
    }

    /// Returns the zero vector.
    pub fn zero_size(&self) -> Size {
        std::iter::repeat_n(0, self.0.len()).collect()
    }
}

/// Whether `size` fits in `capacity`. A negative capacity, on a host that was shrunk, counts as 0.
pub fn fits(size: &[i64], capacity: &[i64]) -> bool {
    size.iter().zip(capacity).all(|(requested, free)| *requested <= (*free).max(0))
}

/// Adds `size * factor` to `total`, saturating.
pub fn add_scaled(total: &mut [i64], size: &[i64], factor: i64) {
    for (sum, amount) in total.iter_mut().zip(size) {
        *sum = sum.saturating_add(amount.saturating_mul(factor));
    }
}

/// The dominant share of the whole pool.
pub const FULL_SHARE: i64 = 1 << 30;

/// Returns the largest fraction of `pool` that `size` takes on any axis, scaled to [`FULL_SHARE`].
/// It is at least 1, so that every unit is charged.
pub fn compute_dominant_share(size: &[i64], pool: &[i128]) -> i64 {
    let shares = size.iter().zip(pool).filter(|(_, total)| **total > 0);
    let shares = shares.map(|(amount, total)| i128::from(*amount) * i128::from(FULL_SHARE) / total);
    shares.max().unwrap_or(0).clamp(1, i128::from(FULL_SHARE)) as i64
}

/// Returns how many units of `size` fit in `capacity`, saturating at `u32::MAX`.
pub fn count_fitting_units(size: &[i64], capacity: &[i64]) -> u32 {
    let requested = size.iter().zip(capacity).filter(|(requested, _)| **requested > 0);
    let count = requested.map(|(requested, free)| free.max(&0) / requested).min();
    count.and_then(|count| u32::try_from(count).ok()).unwrap_or(u32::MAX)
}

/// Returns the smaller amount on each axis.
pub fn min_by_axis(one: &[i64], other: &[i64]) -> Size {
    one.iter().zip(other).map(|(one, other)| *one.min(other)).collect()
}

/// Returns `total + size * factor`, saturating.
pub fn sum_scaled(total: &[i64], size: &[i64], factor: i64) -> Size {
    let mut sum = Size::from(total);
    add_scaled(&mut sum, size, factor);
    sum
}

/// Returns the fractions of `size` that `capacity` lacks, summed over the axes and scaled to
/// [`FULL_SHARE`].
pub fn compute_shortfall(size: &[i64], capacity: &[i64]) -> i64 {
    let lacking = size.iter().zip(capacity).filter(|(amount, free)| **amount > (**free).max(0));
    let fractions = lacking.map(|(amount, free)| (amount - free) as f64 / *amount as f64);
    fractions.map(|fraction| (fraction * FULL_SHARE as f64) as i64).fold(0, i64::saturating_add)
}
