//! Selection of the best host for a unit.

use std::{cell::Cell, sync::Arc};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use smallvec::SmallVec;

use super::{
    HostId, HostSelection, Placer, ScorerSet, TreeCache, UnitSpec, has_capacity,
    score::weighers::{Bounds, HostRank, PerScorer, ScoreContext, UNSCALED, sum_scores},
};
use crate::model::placement::{Choice, Fact, Scale};

/// A feasible set of at most this size is faster to scan than to index.
const TREE_THRESHOLD: usize = 4;

/// A candidate list of at most this size is scanned: a tree search would visit most other hosts.
const MAX_SCANNED_CANDIDATES: usize = 256;

/// The largest `placement.subset` that uses the tree, which yields one host at a time.
const MAX_TREE_RESULTS: usize = 64;

/// The best hosts in order, and the bounds of the host scorers and of the unit scorers.
struct HostRanking {
    ranks: SmallVec<HostRank, 4>,
    bounds: [PerScorer<Bounds>; 2],
}

impl HostRanking {
    fn from_best(
        mut ranks: SmallVec<HostRank, 4>,
        count: usize,
        bounds: [PerScorer<Bounds>; 2],
    ) -> Self {
        if count < ranks.len() {
            ranks.select_nth_unstable_by(count, HostRank::compare);
            ranks.truncate(count);
        }
        ranks.sort_unstable_by(HostRank::compare);
        Self { ranks, bounds }
    }
}

impl Placer {
    /// Selects the best host that is up, fits the unit and satisfies `is_allowed`.
    pub fn select_host(
        &mut self,
        spec: &UnitSpec,
        is_allowed: &dyn Fn(HostId) -> bool,
        seed: u64,
    ) -> Option<HostSelection> {
        self.select_host_among(spec, None, is_allowed, seed)
    }

    /// As [`Self::select_host`]. `candidates`, if given, must include every allowed host.
    pub fn select_host_among(
        &mut self,
        spec: &UnitSpec,
        candidates: Option<&[HostId]>,
        is_allowed: &dyn Fn(HostId) -> bool,
        seed: u64,
    ) -> Option<HostSelection> {
        match *spec.class.feasible.hosts {
            [host] if self.is_up(host) && is_allowed(host) => {
                return self.assign_on_host(spec, host);
            }
            [] | [_] => return None,
            _ => {}
        }
        let scorers = self.get_or_build_scorers();
        let mut trees = std::mem::take(&mut self.trees);
        let estimator = scorers.shapes.build_estimator(&self.pool, &spec.size);
        let context = self.build_score_context(&scorers, estimator.as_ref(), spec);
        let ranking = self.rank_hosts(&mut trees, context, spec, candidates, is_allowed);
        self.trees = trees;

        let HostRanking { ranks, bounds } = ranking;
        let placement = &self.pool.config.placement;
        let first = ranks.first()?;
        let ties = ranks.iter().take_while(|rank| placement.shuffle && rank.total == first.total);
        let drawn_from = ties.count().max(placement.subset as usize).min(ranks.len());
        let index = match drawn_from {
            0 | 1 => 0,
            _ => (ChaCha8Rng::seed_from_u64(seed).next_u64() % drawn_from as u64) as usize,
        };
        let (host, runner_up) =
            (ranks[index].host, ranks.get(usize::from(index == 0)).map(|rank| rank.host));
        let mut choice = Choice {
            hosts: spec.class.feasible.hosts.len() as u32,
            removed: spec.class.static_result.rejection_counts.clone(),
            runner_up: runner_up.map(|host| self.hosts()[host].name.clone()),
            drawn_from: (drawn_from > 1).then_some(drawn_from as u32),
            ..Choice::default()
        };
        if let Some(runner_up) = runner_up {
            let context = self.build_score_context(&scorers, estimator.as_ref(), spec);
            let host_scorers = scorers.host_scorers.iter().zip(&bounds[0]);
            let pairs = host_scorers.chain(scorers.unit_scorers.iter().zip(&bounds[1]));
            for (scorer, bounds) in pairs.filter(|(_, bounds)| bounds.is_some()) {
                let parts = [host, runner_up].map(|host| {
                    let raw = context.compute_raw(scorer, host);
                    Choice::rounded(scorer.compute_score(context.get_class_id(host), raw, *bounds))
                });
                if parts != [0.0, 0.0] {
                    choice.parts.insert(scorer.weigher.name.clone(), parts);
                }
            }
            choice.parts.sort_keys();
        }
        let assignment = self.build_view(spec, host).assign_hardware(spec);
        Some(HostSelection { host, assignment, choice: Some(Arc::new(choice)) })
    }

    /// Ranks enough hosts for the random draw and a runner-up, by the fastest exact method.
    fn rank_hosts(
        &self,
        trees: &mut TreeCache,
        context: ScoreContext<'_>,
        spec: &UnitSpec,
        candidates: Option<&[HostId]>,
        is_allowed: &dyn Fn(HostId) -> bool,
    ) -> HostRanking {
        let (rules, placement) = (&spec.class.dynamic_rules, &self.pool.config.placement);
        // The rule that rejected the last host is the most likely to reject the next: test it
        // first.
        let last_failed = Cell::new(0);
        let passes = |host: HostId| {
            let first = last_failed.get();
            let others = (0..rules.len()).filter(|index| *index != first);
            let mut order = (first..rules.len()).take(1).chain(others);
            self.is_up(host)
                && has_capacity(spec, host, self.free_capacity(host))
                && is_allowed(host)
                && order
                    .find(|index| !self.passes_rule(spec, &rules[*index], host))
                    .inspect(|index| last_failed.set(*index))
                    .is_none()
        };
        let count = (placement.subset as usize).max(2);
        let scan = |hosts: &[HostId]| {
            let hosts: Vec<_> = hosts.iter().copied().filter(|host| passes(*host)).collect();
            let (ranks, bounds) = context.rank_all(&hosts);
            let top = ranks.iter().map(|rank| rank.total).fold(f64::NEG_INFINITY, f64::max);
            let ties = ranks.iter().filter(|rank| placement.shuffle && rank.total == top);
            let count = ties.count().max(count);
            HostRanking::from_best(ranks.into(), count, bounds)
        };

        let rankable = &spec.class.static_result.rankable.hosts;
        if let Some(hosts) = candidates.filter(|hosts| hosts.len() <= MAX_SCANNED_CANDIDATES) {
            return scan(hosts);
        }
        if let Some(hosts) = self.find_colocation_hosts(spec) {
            return scan(&hosts);
        }
        // `shuffle` needs every host that ties for the best score.
        let may_have_more_ties = |ranks: &[HostRank]| {
            ranks.get(count - 1).is_some_and(|last| last.total == ranks[0].total)
        };
        if rankable.len() > TREE_THRESHOLD
            && count <= MAX_TREE_RESULTS
            && spec.size.len() == self.axes().names().len()
            && let Some(ranking) = rank_with_trees(trees, context, &spec.size, &passes, count)
            && !(placement.shuffle && may_have_more_ties(&ranking.ranks))
        {
            return ranking;
        }
        scan(rankable)
    }

    /// Returns the only possible hosts if the unit must join occupants that are already placed.
    fn find_colocation_hosts(&self, spec: &UnitSpec) -> Option<Vec<HostId>> {
        let counts = &self.load.affinity;
        let mut terms = spec.class.iter_hard_affinity();
        let term = terms.find(|term| term.is_together && !term.is_first_member(counts))?;
        Some(sort_unique(term.list_matching_hosts(counts)))
    }
}

fn sort_unique(mut hosts: Vec<HostId>) -> Vec<HostId> {
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}

/// Returns the hosts whose occupants affect the unit's score, or `None` if a unit scorer also reads
/// host facts.
fn find_affinity_hosts(context: ScoreContext<'_>) -> Option<Vec<HostId>> {
    let (counts, class) = (&context.load.affinity, context.class);
    let mut hosts = Vec::new();
    for (fact, _) in context.scorers.unit_scorers.iter().flat_map(|scorer| &scorer.terms) {
        match fact {
            Fact::Together | Fact::Apart => {
                let terms = class.soft_affinity.iter();
                let terms = terms.filter(|term| term.is_together == (*fact == Fact::Together));
                hosts.extend(terms.flat_map(|term| term.list_matching_hosts(counts)));
            }
            Fact::Preferred => {}
            Fact::Alike(pattern) => {
                let tags = context.iter_alike_tags(pattern);
                hosts.extend(tags.flat_map(|tag| counts.iter_hosts_with_tag(tag)));
            }
            _ => return None,
        }
    }
    Some(sort_unique(hosts))
}

/// Scores the affinity hosts individually. Unit scorers give all other hosts of a preference tier
/// the same score, so a tree finds the best of each tier. Returns `None` if a per-host multiplier
/// breaks that assumption.
fn rank_with_trees(
    trees: &mut TreeCache,
    context: ScoreContext<'_>,
    size: &[i64],
    passes: &dyn Fn(HostId) -> bool,
    count: usize,
) -> Option<HostRanking> {
    let ScorerSet { host_scorers, unit_scorers, .. } = context.scorers;
    let mut affinity_hosts = find_affinity_hosts(context)?;
    affinity_hosts.retain(|host| passes(*host));
    let bounds = if host_scorers.iter().any(|scorer| scorer.weigher.scale != Scale::None) {
        let tree = trees.get_tree(context, &context.class.static_result.rankable, size);
        tree.compute_bounds(context, size, passes)
    } else {
        host_scorers.iter().map(|_| UNSCALED).collect()
    };
    let mut ranks: SmallVec<HostRank, 4> = SmallVec::new();
    let is_tree_host = |host| affinity_hosts.binary_search(&host).is_err() && passes(host);
    for (_, tier) in &context.class.static_result.preference_tiers {
        let tree = trees.get_tree(context, tier, size);
        for best in tree.find_best(context, size, &is_tree_host, &bounds, count) {
            ranks.push(HostRank::from_host_score(best.score, best.host as HostId));
        }
    }
    let tree_count = ranks.len();
    ranks.extend(affinity_hosts.iter().map(|&host| {
        let raws: PerScorer<f64> =
            host_scorers.iter().map(|scorer| context.compute_raw(scorer, host)).collect();
        let score = sum_scores(host_scorers, context.get_class_id(host), &raws, &bounds);
        HostRank::from_host_score(score, host)
    }));

    let (raws, unit_bounds) =
        context.compute_raw_table(unit_scorers, ranks.iter().map(|rank| rank.host));
    let cells =
        unit_scorers.iter().zip(&unit_bounds).cycle().zip(&raws[..tree_count * unit_scorers.len()]);
    let mut overridden =
        cells.filter(|((scorer, _), _)| scorer.factor_range.0 != scorer.factor_range.1);
    if overridden.any(|((scorer, bounds), raw)| scorer.normalise(*raw, *bounds) != 0.0) {
        return None;
    }
    for (row, rank) in ranks.iter_mut().enumerate() {
        let raws = &raws[row * unit_scorers.len()..];
        rank.total += sum_scores(unit_scorers, context.get_class_id(rank.host), raws, &unit_bounds);
    }
    Some(HostRanking::from_best(ranks, count, [bounds, unit_bounds]))
}
