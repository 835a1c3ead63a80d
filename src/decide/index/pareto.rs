//! Pareto frontiers: a few points that bound many, such as the smallest pending sizes.

/// A lower bound: every inserted point is at least as large as some retained point.
pub type MinFrontier = Frontier<false>;

/// An upper bound: every inserted point is no larger than some retained point.
pub type MaxFrontier = Frontier<true>;

/// The most points that [`Frontier::insert_approximate`] retains.
const MAX_POINTS: usize = 24;

/// The points that no other point dominates, stored contiguously.
#[derive(Clone, Debug, Default)]
pub struct Frontier<const IS_MAX: bool> {
    values: Vec<i64>,
    axis_count: usize,
}

impl<const IS_MAX: bool> Frontier<IS_MAX> {
    pub fn iter_points(&self) -> impl Iterator<Item = &[i64]> {
        self.values.chunks_exact(self.axis_count.max(1))
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn clear(&mut self) {
        self.values.clear();
    }

    /// Whether a retained point dominates `point`.
    pub fn covers(&self, point: &[i64]) -> bool {
        self.iter_points().any(|retained| Self::dominates(retained, point))
    }

    /// Inserts `point`, and removes the points that it dominates.
    pub fn insert(&mut self, point: &[i64]) {
        if self.covers(point) {
            return;
        }
        // A pool without resources has empty sizes, which are stored as one zero.
        let point = if point.is_empty() { &[0] } else { point };
        self.axis_count = point.len();
        let mut length = 0;
        for start in (0..self.values.len()).step_by(point.len()) {
            if !Self::dominates(point, &self.values[start..start + point.len()]) {
                self.values.copy_within(start..start + point.len(), length);
                length += point.len();
            }
        }
        self.values.truncate(length);
        self.values.extend_from_slice(point);
    }

    /// As [`Self::insert`], but beyond [`MAX_POINTS`] merges two points into their outer corner.
    /// The bound stays valid and becomes less tight.
    pub fn insert_approximate(&mut self, point: &[i64]) {
        self.insert(point);
        if self.values.len() > MAX_POINTS * self.axis_count {
            let newest = self.values.split_off(self.values.len() - self.axis_count);
            let points = self.values.chunks_exact_mut(self.axis_count);
            let nearest = points.min_by_key(|retained| retained[0].abs_diff(newest[0]));
            for (retained, new) in nearest.into_iter().flatten().zip(newest) {
                *retained = if IS_MAX { new.max(*retained) } else { new.min(*retained) };
            }
        }
    }

    fn dominates(one: &[i64], other: &[i64]) -> bool {
        one.iter().zip(other).all(|(one, other)| if IS_MAX { one >= other } else { one <= other })
    }
}
