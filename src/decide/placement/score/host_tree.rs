//! A segment tree over a feasible set that finds the best hosts without visiting the others.
//!
//! Each node stores the best score and the maximum free capacity in its subtree. Normalised scores
//! depend on the competing hosts, so the tree stores them for the last bounds that it used and
//! widens its upper bounds by the drift. It rescores once the drift has cost as much as rescoring.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
    sync::Arc,
};

use itertools::Itertools;
use smallvec::SmallVec;

use super::weighers::{Bounds, PerScorer, ScoreContext, sum_scores};
use crate::{
    decide::{
        placement::{FeasibleHostSet, HostId, filter::devices::HostHardware},
        resources::{self, Size},
    },
    model::placement::Scale,
};

/// After this many rebuilds for a smaller unit, `min_size` is halved to make rebuilds rarer.
const MAX_EXACT_LOWERINGS: u32 = 16;

/// A score and its host. The greater entry has the higher score, then the lower host id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::decide::placement) struct Entry {
    pub score: f64,
    pub host: u32,
}

const EMPTY: Entry = Entry { score: f64::NEG_INFINITY, host: u32::MAX };

impl Eq for Entry {}

impl Ord for Entry {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(other.host.cmp(&self.host))
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Sorted best first.
pub(in crate::decide::placement) type BestEntries = SmallVec<Entry, 4>;

/// Node 1 is the root, the children of node `n` are `2n` and `2n + 1`, and the leaves come last.
#[derive(Clone, Debug)]
pub(in crate::decide::placement) struct HostTree {
    set: Arc<FeasibleHostSet>,
    /// By axis: a lower bound on every size queried. Hosts with less free capacity are excluded;
    /// otherwise packing would rank every full host first.
    min_size: Size,
    lowering_count: u32,
    best: Vec<Entry>,
    free: Vec<i64>,
    /// The indexes of the host scorers that are normalised.
    scaled_scorers: Vec<usize>,
    /// By node: the minimum and maximum raw value in its subtree of each of `scaled_scorers`.
    spans: Vec<(f64, f64)>,
    /// By leaf: the raw value of every host scorer.
    raws: Vec<f64>,
    /// The bounds that `best` was scored with.
    bounds: PerScorer<Bounds>,
    /// The number of nodes visited under other bounds since the last rescoring.
    stale_visits: usize,
    /// The largest sum of absolute unscaled scores that any leaf has had.
    max_unscaled: f64,
}

impl HostTree {
    pub fn new(context: ScoreContext<'_>, set: &Arc<FeasibleHostSet>, size: &[i64]) -> Self {
        let scorers = &context.scorers.host_scorers;
        let scaled_scorers = scorers.iter().positions(|scorer| scorer.weigher.scale != Scale::None);
        let scaled_scorers = scaled_scorers.collect_vec();
        let node_count = 2 * set.hosts.len();
        let mut tree = Self {
            set: Arc::clone(set),
            min_size: Size::from(size),
            lowering_count: 0,
            best: vec![EMPTY; node_count],
            free: vec![0; node_count * size.len()],
            spans: vec![(0.0, 0.0); node_count * scaled_scorers.len()],
            raws: vec![0.0; set.hosts.len() * scorers.len()],
            bounds: scorers.iter().map(|scorer| scorer.compute_bounds(|| 0.0, || 0.0)).collect(),
            stale_visits: node_count,
            max_unscaled: 0.0,
            scaled_scorers,
        };
        tree.rebuild(context);
        tree
    }

    /// Prepares for a query of `size`. If `changed` is `None`, any host may have changed.
    pub fn refresh(&mut self, context: ScoreContext<'_>, size: &[i64], changed: Option<&[HostId]>) {
        if !self.lower_min_size(size)
            && let Some(changed) = changed
            && changed.len() <= self.leaf_count()
        {
            for &host in changed.iter().dedup() {
                self.update_host(context, host);
            }
        } else {
            self.rebuild(context);
        }
    }

    /// Lowers `min_size` to at most `size`, and returns whether it changed.
    fn lower_min_size(&mut self, size: &[i64]) -> bool {
        if resources::fits(&self.min_size, size) {
            return false;
        }
        self.lowering_count += 1;
        let divisor = if self.lowering_count > MAX_EXACT_LOWERINGS { 2 } else { 1 };
        for (min, amount) in self.min_size.iter_mut().zip(size).filter(|(min, it)| *it < *min) {
            *min = amount / divisor;
        }
        true
    }

    pub fn leaf_count(&self) -> usize {
        self.best.len() / 2
    }

    fn rebuild(&mut self, context: ScoreContext<'_>) {
        for leaf in 0..self.leaf_count() {
            self.update_leaf(context, leaf);
        }
        for node in (1..self.leaf_count()).rev() {
            self.merge_children(node);
        }
    }

    fn update_host(&mut self, context: ScoreContext<'_>, host: HostId) {
        if !self.set.contains(host) {
            return;
        }
        let hosts = &self.set.hosts;
        let is_direct = hosts.get(host) == Some(&host);
        let leaf = if is_direct { host } else { hosts.partition_point(|other| *other < host) };
        self.update_leaf(context, leaf);
        let mut node = (self.leaf_count() + leaf) / 2;
        while node > 0 && self.merge_children(node) {
            node /= 2;
        }
    }

    fn update_leaf(&mut self, context: ScoreContext<'_>, leaf: usize) {
        let (host, node, axes) =
            (self.set.hosts[leaf], self.leaf_count() + leaf, self.min_size.len());
        let (load, scorers) = (&context.load.hosts[host], &context.scorers.host_scorers);
        let free = &mut self.free[node * axes..][..axes];
        let spans =
            &mut self.spans[node * self.scaled_scorers.len()..][..self.scaled_scorers.len()];
        free.copy_from_slice(context.load.ledger.get_free(host));
        if let Some(hardware_load) = load.hardware.as_deref()
            && context.requests_devices()
        {
            let class = context.pool.get_class(host);
            let hardware = HostHardware { site: &class.site, load: Some(hardware_load) };
            for &axis in &class.device_axes {
                free[axis] =
                    free[axis].min(hardware.get_max_request(&context.pool.axes.names()[axis]));
            }
        }
        if !context.load.ledger.is_up(host) || !resources::fits(&self.min_size, free) {
            free.fill(0);
            spans.fill((f64::INFINITY, f64::NEG_INFINITY));
            self.best[node] = EMPTY;
            return;
        }
        let raws = &mut self.raws[leaf * scorers.len()..][..scorers.len()];
        for (raw, scorer) in raws.iter_mut().zip(scorers) {
            *raw = context.compute_raw(scorer, host);
        }
        for (span, &index) in spans.iter_mut().zip(&self.scaled_scorers) {
            let raw = scorers[index].clamp_to_scale(raws[index]);
            *span = (raw, raw);
        }
        let class_id = context.get_class_id(host);
        if !self.scaled_scorers.is_empty() {
            let unscaled =
                scorers.iter().zip(&*raws).filter(|(it, _)| it.weigher.scale == Scale::None);
            let magnitudes = unscaled.map(|(it, raw)| it.compute_score(class_id, *raw, None).abs());
            self.max_unscaled = self.max_unscaled.max(magnitudes.sum());
        }
        let score = sum_scores(scorers, class_id, raws, &self.bounds);
        self.best[node] = Entry { score, host: host as u32 };
    }

    /// Recomputes `node` from its children, and returns whether it changed.
    fn merge_children(&mut self, node: usize) -> bool {
        fn merge<T: Copy + PartialEq>(
            values: &mut [T],
            width: usize,
            node: usize,
            combine: impl Fn(T, T) -> T,
        ) -> bool {
            let (parents, children) = values.split_at_mut(2 * node * width);
            let (left, right) = children[..2 * width].split_at(width);
            let parent = parents[node * width..][..width].iter_mut().zip(left).zip(right);
            parent.fold(false, |changed, ((parent, left), right)| {
                let joined = combine(*left, *right);
                changed | (std::mem::replace(parent, joined) != joined)
            })
        }
        let union = |a: (f64, f64), b: (f64, f64)| {
            (if a.0 < b.0 { a.0 } else { b.0 }, if a.1 > b.1 { a.1 } else { b.1 })
        };
        merge(&mut self.best, 1, node, Entry::max)
            | merge(&mut self.free, self.min_size.len(), node, i64::max)
            | merge(&mut self.spans, self.scaled_scorers.len(), node, union)
    }

    fn get_span(&self, node: usize, column: usize) -> (f64, f64) {
        self.spans[node * self.scaled_scorers.len() + column]
    }

    /// Whether `size` may fit some host under `node`.
    fn may_fit(&self, node: usize, size: &[i64]) -> bool {
        self.best[node].host != EMPTY.host
            && resources::fits(size, &self.free[node * size.len()..][..size.len()])
    }

    /// Returns the best `count` leaves that fit `size`, and the number of nodes visited, by branch
    /// and bound. `upper_bound` bounds a subtree; `evaluate` scores a leaf, or rejects it with
    /// `None`.
    fn search(
        &self,
        size: &[i64],
        count: usize,
        upper_bound: impl Fn(usize) -> Entry,
        evaluate: impl Fn(usize) -> Option<Entry>,
    ) -> (BestEntries, usize) {
        let (mut best, mut visited, mut threshold) = (BestEntries::new(), 0, EMPTY);
        // Ties pop the deepest node first; otherwise equal scores would be searched breadth first.
        let mut frontier: BinaryHeap<(Entry, u32)> = BinaryHeap::with_capacity(64);
        let get_bound =
            |node: usize| if self.may_fit(node, size) { upper_bound(node) } else { EMPTY };
        frontier.push((get_bound(1), 1));
        while let Some((mut node_bound, node)) = frontier.pop().filter(|it| it.0 > threshold) {
            let mut node = node as usize;
            while node < self.leaf_count() && node_bound > threshold {
                let [left, right] =
                    [2 * node, 2 * node + 1].map(|child| (get_bound(child), Reverse(child)));
                let (better, worse) = if left > right { (left, right) } else { (right, left) };
                if worse.0 > threshold {
                    frontier.push((worse.0, worse.1.0 as u32));
                }
                (node_bound, node, visited) = (better.0, better.1.0, visited + 1);
            }
            let found =
                (node_bound > threshold).then(|| evaluate(node - self.leaf_count())).flatten();
            if let Some(entry) = found.filter(|entry| *entry > threshold) {
                best.insert(best.partition_point(|other| *other > entry), entry);
                best.truncate(count);
                threshold = best.get(count - 1).copied().unwrap_or(EMPTY);
            }
        }
        (best, visited)
    }

    /// Returns the bounds of each host scorer over the hosts that fit `size` and satisfy `passes`.
    pub fn compute_bounds(
        &self,
        context: ScoreContext<'_>,
        size: &[i64],
        passes: &dyn Fn(HostId) -> bool,
    ) -> PerScorer<Bounds> {
        let mut bounds = self.bounds.clone();
        for (column, &index) in self.scaled_scorers.iter().enumerate() {
            let extreme = |sign: f64| {
                let (low, high) = self.get_span(1, column);
                if low >= high {
                    return high;
                }
                let upper_bound = |node| {
                    let (low, high) = self.get_span(node, column);
                    Entry { score: if sign > 0.0 { high } else { -low }, host: 0 }
                };
                let evaluate = |leaf| {
                    passes(self.set.hosts[leaf]).then(|| upper_bound(self.leaf_count() + leaf))
                };
                let (best, _) = self.search(size, 1, upper_bound, evaluate);
                best.first().map_or(0.0, |entry| entry.score * sign)
            };
            bounds[index] = context.scorers.host_scorers[index]
                .compute_bounds(|| extreme(-1.0), || extreme(1.0));
        }
        bounds
    }

    /// Returns the best `count` of those hosts by host scorers alone, under `bounds`.
    pub fn find_best(
        &mut self,
        context: ScoreContext<'_>,
        size: &[i64],
        passes: &dyn Fn(HostId) -> bool,
        bounds: &[Bounds],
        count: usize,
    ) -> BestEntries {
        let scorers = &context.scorers.host_scorers;
        if self.stale_visits > self.leaf_count() / 2 && self.bounds[..] != *bounds {
            (self.bounds, self.stale_visits) = (bounds.into(), 0);
            self.rescore(context);
        }
        if self.bounds[..] == *bounds {
            let evaluate =
                |leaf| passes(self.set.hosts[leaf]).then(|| self.best[self.leaf_count() + leaf]);
            return self.search(size, count, |node| self.best[node], evaluate).0;
        }

        // The difference between a score under the new and the old bounds is linear in both the raw
        // value and the multiplier, so its maximum is at an end of their ranges.
        let changed = self.scaled_scorers.iter().copied().enumerate();
        let changed: PerScorer<_> =
            changed.filter(|(_, index)| self.bounds[*index] != bounds[*index]).collect();
        let slack = 1e-12 * self.compute_magnitude(context, bounds);
        let upper_bound = |node: usize| {
            let drift = changed.iter().map(|&(column, index)| {
                let (scorer, (low, high)) = (&scorers[index], self.get_span(node, column));
                let ends = [low, high].map(|raw| {
                    let shift = scorer.normalise(raw, bounds[index])
                        - scorer.normalise(raw, self.bounds[index]);
                    (shift * scorer.factor_range.0).max(shift * scorer.factor_range.1)
                });
                ends[0].max(ends[1])
            });
            Entry { score: self.best[node].score + drift.sum::<f64>() + slack, host: 0 }
        };
        let evaluate = |leaf: usize| {
            let (host, raws) = (self.set.hosts[leaf], &self.raws[leaf * scorers.len()..]);
            let score = || sum_scores(scorers, context.get_class_id(host), raws, bounds);
            passes(host).then(|| Entry { score: score(), host: host as u32 })
        };
        let (best, visited) = self.search(size, count, upper_bound, evaluate);
        self.stale_visits += visited;
        best
    }

    /// Returns the magnitude that rounding errors scale with, under the old and the new bounds.
    fn compute_magnitude(&self, context: ScoreContext<'_>, bounds: &[Bounds]) -> f64 {
        let magnitudes = self.scaled_scorers.iter().enumerate().map(|(column, &index)| {
            let (scorer, (low, high)) =
                (&context.scorers.host_scorers[index], self.get_span(1, column));
            let corners =
                [low, high].into_iter().cartesian_product([bounds[index], self.bounds[index]]);
            let largest = corners.map(|(raw, bounds)| scorer.normalise(raw, bounds).abs());
            largest.fold(0.0, f64::max)
                * scorer.factor_range.0.abs().max(scorer.factor_range.1.abs())
        });
        magnitudes.sum::<f64>() + self.max_unscaled
    }

    fn rescore(&mut self, context: ScoreContext<'_>) {
        let (scorers, len) = (&context.scorers.host_scorers, self.leaf_count());
        for (leaf, entry) in self.best[len..].iter_mut().enumerate() {
            if *entry != EMPTY {
                let class_id = context.get_class_id(entry.host as HostId);
                let raws = &self.raws[leaf * scorers.len()..];
                entry.score = sum_scores(scorers, class_id, raws, &self.bounds);
            }
        }
        for node in (1..len).rev() {
            self.best[node] = self.best[2 * node].max(self.best[2 * node + 1]);
        }
    }
}
