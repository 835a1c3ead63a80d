//! Weighers: the scores of the hosts that pass the filters.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use smallvec::SmallVec;

use super::fragmentation::{FragmentationEstimator, ShapeDistribution};
use crate::{
    decide::placement::{HostId, HostPool, HostView, Placer, PoolLoad, UnitClass, UnitSpec},
    model::{
        Name,
        config::{Key, Section},
        placement::{Fact, Placement, Prefer, Scalar, Scale, Weigher, attribute},
    },
};

/// The minimum and maximum raw value used for normalisation. If `None`, every host scores 0.
pub(in crate::decide::placement) type Bounds = Option<(f64, f64)>;

/// The bounds of a weigher that is not normalised.
pub(in crate::decide::placement) const UNSCALED: Bounds = Some((0.0, 1.0));

pub(in crate::decide::placement) type PerScorer<T> = SmallVec<T, 12>;

/// A compiled weigher.
#[derive(Debug)]
pub struct Scorer {
    /// Its definition, from the config or built in.
    pub weigher: Arc<Weigher>,
    /// The config entry that defines it, or the setting that enables it.
    pub origin: Key,
    pub(in crate::decide::placement) terms: Vec<(Fact, f64)>,
    /// By host class: the multiplier set by `multiplier-from`. Empty if the weigher has no such
    /// key.
    overrides: Vec<Option<f64>>,
    /// By host class: the raw value. Empty unless it depends only on the config.
    static_raws: Vec<f64>,
    /// The minimum and maximum of [`Self::get_factor`] over the host classes.
    pub(in crate::decide::placement) factor_range: (f64, f64),
}

/// All enabled weighers.
#[derive(Debug)]
pub(in crate::decide::placement) struct ScorerSet {
    /// The scorers that read only the host, in name order.
    pub host_scorers: Vec<Arc<Scorer>>,
    /// The scorers that also read the unit, in name order.
    pub unit_scorers: Vec<Arc<Scorer>>,
    /// The scorers that give every host 0 under this config and these hints. Only `explain` runs them.
    inactive_scorers: Vec<Arc<Scorer>>,
    /// Indexed by host. Empty if all values are 0.
    scarcity: Vec<f64>,
    /// Empty if no scorer reads `host.fragmentation`.
    pub shapes: ShapeDistribution,
}

/// One weigher's result for one host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeigherScore {
    /// The measured value.
    pub raw: f64,
    /// `raw`, normalised over the scored hosts.
    pub normalised: f64,
    /// The multiplier for this host.
    pub multiplier: f64,
    /// Whether a host attribute set `multiplier`.
    pub is_overridden: bool,
    /// The contribution to the host's total.
    pub score: f64,
}

/// A host's score.
#[derive(Clone, Debug)]
pub struct HostScore {
    /// The host.
    pub host: HostId,
    /// The sum of the scores in `parts`.
    pub total: f64,
    /// One entry per weigher. Empty if the host was the only candidate.
    pub parts: Vec<WeigherScore>,
}

/// The sort key of a host. The best host sorts first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::decide::placement) struct HostRank {
    pub total: f64,
    /// The sum over the host scorers. It breaks ties that rounding causes in `total`, which keeps
    /// the order equal to that of the tree, where only this sum is stored.
    pub host_score: f64,
    pub host: HostId,
}

impl HostRank {
    pub fn from_host_score(host_score: f64, host: HostId) -> Self {
        Self { total: host_score, host_score, host }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let scores =
            other.total.total_cmp(&self.total).then(other.host_score.total_cmp(&self.host_score));
        scores.then(self.host.cmp(&other.host))
    }
}

/// Returns the built-in weighers, each with the setting that enables it.
fn list_built_in_weighers(placement: &Placement) -> Vec<(Weigher, &'static str)> {
    let penalty = |weigher| Weigher { penalty: true, ..weigher };
    let ranged = |weigher| Weigher { scale: Scale::Range, ..weigher };
    // `host.usage` spans at most 1, and the multipliers below are relative to that.
    let mut weighers = vec![
        match placement.prefer {
            Prefer::Spread => (penalty(Weigher::of("spread", "host.usage", 1.0)), "prefer"),
            Prefer::Pack => (Weigher::of("pack", "host.usage", 1.0), "prefer"),
            Prefer::Custom => return Vec::new(),
        },
        // A demand's explicit preferences outweigh the pool's default.
        (ranged(Weigher::of("together", "host.together", 100.0)), "prefer"),
        (penalty(ranged(Weigher::of("apart", "host.apart", 100.0))), "prefer"),
        (Weigher::of("preferred", "host.preferred", 100.0), "prefer"),
        (penalty(Weigher::of("failures", "host.failures", 1000.0)), "failure-memory"),
    ];
    if placement.pack_devices {
        // A host with a device in use then outranks an unused one, whatever its usage. A unit with
        // no devices avoids hosts with free devices, which it would strand by using their cores.
        weighers.push((Weigher::of("devices", "host.device-use", 2.0), "pack-devices"));
        // A unit takes an unused host only to save at least a tenth of a device. With a larger
        // multiplier, a busy pool keeps too few unused hosts for multi-device units.
        let fragmentation = Weigher::of("fragmentation", "host.fragmentation", 20.0);
        weighers.push((penalty(fragmentation), "pack-devices"));
    }
    if placement.defragment && placement.prefer == Prefer::Spread {
        // With `spread`, a contended host scores `usage - 2`. The fullest is then the best, and the
        // penalty never raises one above a host that is not contended.
        let defragment = Weigher::of("defragment", "host.contended-free", 2.0);
        weighers.push((penalty(defragment), "defragment"));
    }
    if placement.spare_scarce_hosts {
        // Hosts of a label that runs on at most 5 in 6 hosts are avoided until the others are full.
        // A label that runs on 99 in 100 shifts the spread by 6 percentage points.
        weighers.push((penalty(Weigher::of("scarce", "host.scarcity", 4.0)), "spare-scarce-hosts"));
    }
    weighers
}

impl Scorer {
    fn new(pool: &HostPool, load: &PoolLoad, weigher: Arc<Weigher>, origin: Key) -> Self {
        let terms =
            weigher.by.iter().filter_map(|(fact, ratio)| Some((fact.parse().ok()?, *ratio)));
        let overrides = weigher.multiplier_from.iter().flat_map(|name| {
            let values = pool.classes.iter().map(|class| attribute(&class.site.attributes, name));
            values.map(|values| Scalar::smallest(values, false).map(clamp_finite))
        });
        let mut scorer = Self {
            terms: terms.collect(),
            overrides: overrides.collect(),
            static_raws: Vec::new(),
            factor_range: (f64::INFINITY, f64::NEG_INFINITY),
            weigher,
            origin,
        };
        let factors = (0..scorer.overrides.len().max(1)).map(|id| scorer.get_factor(id));
        scorer.factor_range = factors
            .fold(scorer.factor_range, |(min, max), factor| (min.min(factor), max.max(factor)));
        if scorer.terms.iter().all(|(fact, _)| fact.is_settled()) {
            let unit = &Default::default();
            let raws = pool.classes.iter().map(|class| {
                let view = HostView { pool, load, host: class.hosts[0], unit };
                scorer.sum_terms(class.site.id, |fact| view.read_number(fact))
            });
            scorer.static_raws = raws.collect();
        }
        scorer
    }

    fn reads_unit(&self) -> bool {
        self.terms.iter().any(|(fact, _)| fact.is_personal())
    }

    fn get_multiplier(&self, class_id: usize) -> f64 {
        self.overrides.get(class_id).copied().flatten().unwrap_or(self.weigher.multiplier)
    }

    fn get_factor(&self, class_id: usize) -> f64 {
        let multiplier = self.get_multiplier(class_id);
        if self.weigher.penalty { -multiplier } else { multiplier }
    }

    /// Returns the raw value of a host of class `class_id` whose facts `read` returns.
    fn sum_terms(&self, class_id: usize, read: impl Fn(&Fact) -> Option<f64>) -> f64 {
        let weigher = &self.weigher;
        let mut sum = 0.0 + weigher.base;
        for (fact, ratio) in &self.terms {
            match (read(fact), weigher.missing) {
                (Some(value), _) => sum += clamp_finite(value) * ratio,
                (None, Some(missing)) if ratio * self.get_multiplier(class_id) != 0.0 => {
                    sum = missing;
                    break;
                }
                (None, _) => {}
            }
        }
        weigher.floor.map_or(sum, |floor| sum.max(floor))
    }

    /// Returns the bounds for raw values in `low..=high`. Each closure is called only if needed.
    pub(super) fn compute_bounds(
        &self,
        low: impl FnOnce() -> f64,
        high: impl FnOnce() -> f64,
    ) -> Bounds {
        let (low, high) = match self.weigher.scale {
            Scale::None => return UNSCALED,
            Scale::Largest => (0.0, high()),
            Scale::Range => (low(), high()),
        };
        (high > low).then_some((low, high))
    }

    pub(super) fn clamp_to_scale(&self, raw: f64) -> f64 {
        if self.weigher.scale == Scale::Largest { raw.max(0.0) } else { raw }
    }

    pub(crate) fn normalise(&self, raw: f64, bounds: Bounds) -> f64 {
        match (self.weigher.scale, bounds) {
            (Scale::None, _) => raw,
            (_, Some((low, high))) => (self.clamp_to_scale(raw) - low) / (high - low),
            (_, None) => 0.0,
        }
    }

    pub(crate) fn compute_score(&self, class_id: usize, raw: f64, bounds: Bounds) -> f64 {
        self.get_factor(class_id) * self.normalise(raw, bounds)
    }
}

/// Keeps scores finite for any attribute value.
fn clamp_finite(number: f64) -> f64 {
    number.clamp(-1e30, 1e30)
}

/// Sums the scores of `raws`. Every total is computed here, in one order, so that the tree and the
/// scan agree bit for bit.
pub(in crate::decide::placement) fn sum_scores(
    scorers: &[Arc<Scorer>],
    class_id: usize,
    raws: &[f64],
    bounds: &[Bounds],
) -> f64 {
    let parts = scorers.iter().zip(raws).zip(bounds);
    parts.fold(0.0, |sum, ((it, raw), bounds)| sum + it.compute_score(class_id, *raw, *bounds))
}

/// The inputs for scoring hosts for one unit.
#[derive(Clone, Copy)]
pub(in crate::decide::placement) struct ScoreContext<'a> {
    pub pool: &'a HostPool,
    pub load: &'a PoolLoad,
    pub scorers: &'a ScorerSet,
    pub class: &'a UnitClass,
    /// `None` if `host.fragmentation` is 0 on every host.
    pub estimator: Option<&'a FragmentationEstimator<'a>>,
    contention_counts: &'a [i32],
}

impl ScoreContext<'_> {
    pub fn get_class_id(&self, host: HostId) -> usize {
        self.pool.class_ids[host] as usize
    }

    pub fn requests_devices(&self) -> bool {
        !self.class.static_result.hardware.devices.is_empty()
    }

    /// Iterates over the tags of the unit's traits whose names match `pattern`.
    pub fn iter_alike_tags(&self, pattern: &str) -> impl Iterator<Item = &Name> {
        let is_named = move |name: &Name| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        };
        let tags = self.class.static_result.trait_tags.iter();
        tags.filter(move |(name, _)| is_named(name)).map(|(_, tag)| tag)
    }

    pub fn compute_raw(&self, scorer: &Scorer, host: HostId) -> f64 {
        let Self { pool, load, class, .. } = *self;
        let (class_id, counts) = (self.get_class_id(host), &load.affinity);
        if let Some(raw) = scorer.static_raws.get(class_id) {
            return *raw;
        }
        let view = HostView { pool, load, host, unit: &class.static_result.attributes };
        scorer.sum_terms(class_id, |fact| match fact {
            Fact::Fragmentation => Some(self.estimator.map_or(0.0, |it| it.compute_change(view))),
            Fact::ContendedFree => match self.contention_counts.get(host) {
                Some(1..) => Some((1.0 - view.read_number(&Fact::Usage)?).max(0.0)),
                _ => Some(0.0),
            },
            Fact::Scarcity => Some(self.scorers.scarcity.get(host).copied().unwrap_or(0.0)),
            Fact::DeviceUse if !self.requests_devices() => {
                Some(-f64::from(pool.get_class(host).has_free_devices(load.ledger.get_free(host))))
            }
            Fact::Together | Fact::Apart => {
                let terms = class.soft_affinity.iter();
                let terms = terms.filter(|term| term.is_together == (*fact == Fact::Together));
                Some(terms.map(|term| term.count_in_domain(counts, host)).sum::<i32>().into())
            }
            Fact::Preferred => {
                let mut tiers = class.static_result.preference_tiers.iter();
                tiers.find(|(_, tier)| tier.contains(host)).map(|(count, _)| f64::from(*count))
            }
            Fact::Alike(pattern) => {
                let tags = self.iter_alike_tags(pattern);
                Some(tags.map(|tag| counts.count_on_host(tag, host)).sum::<i32>().into())
            }
            _ => view.read_number(fact),
        })
    }

    /// Returns the raw values, one row per host, and the bounds of each scorer over `hosts`.
    pub fn compute_raw_table(
        &self,
        scorers: &[Arc<Scorer>],
        hosts: impl Iterator<Item = HostId>,
    ) -> (PerScorer<f64>, PerScorer<Bounds>) {
        let mut raws = PerScorer::with_capacity(hosts.size_hint().0 * scorers.len());
        for host in hosts {
            raws.extend(scorers.iter().map(|scorer| self.compute_raw(scorer, host)));
        }
        let bounds = scorers.iter().enumerate().map(|(index, scorer)| {
            let column = || raws.iter().skip(index).step_by(scorers.len()).copied();
            let low = || column().fold(f64::INFINITY, f64::min);
            scorer.compute_bounds(low, || column().fold(f64::NEG_INFINITY, f64::max))
        });
        let bounds = bounds.collect();
        (raws, bounds)
    }

    /// Returns the rank of each host, unsorted, and the bounds of the host and unit scorers.
    pub fn rank_all(&self, hosts: &[HostId]) -> (Vec<HostRank>, [PerScorer<Bounds>; 2]) {
        let ScorerSet { host_scorers, unit_scorers, .. } = self.scorers;
        let tables = [host_scorers, unit_scorers]
            .map(|scorers| (scorers, self.compute_raw_table(scorers, hosts.iter().copied())));
        let ranks = hosts.iter().enumerate().map(|(row, &host)| {
            let [host_score, unit_score] = tables.each_ref().map(|(scorers, (raws, bounds))| {
                sum_scores(scorers, self.get_class_id(host), &raws[row * scorers.len()..], bounds)
            });
            HostRank { total: host_score + unit_score, host_score, host }
        });
        (ranks.collect(), tables.map(|(_, (_, bounds))| bounds))
    }
}

impl Placer {
    /// Returns the scorers in name order, and the scores of `hosts`, best first.
    pub fn score_hosts(
        &mut self,
        spec: &UnitSpec,
        hosts: &[HostId],
    ) -> (Vec<Arc<Scorer>>, Vec<HostScore>) {
        let scorers = self.get_or_build_scorers();
        let estimator = scorers.shapes.build_estimator(&self.pool, &spec.size);
        let context = self.build_score_context(&scorers, estimator.as_ref(), spec);
        let mut all =
            [&scorers.host_scorers[..], &scorers.unit_scorers, &scorers.inactive_scorers].concat();
        all.sort_by(|a, b| a.weigher.name.cmp(&b.weigher.name));
        if let [host] = *hosts {
            return (all, vec![HostScore { host, total: 0.0, parts: Vec::new() }]);
        }
        let ((mut ranks, _), (_, bounds)) =
            (context.rank_all(hosts), context.compute_raw_table(&all, hosts.iter().copied()));
        ranks.sort_by(HostRank::compare);
        let scored = ranks.into_iter().map(|HostRank { total, host, .. }| {
            let class_id = context.get_class_id(host);
            let parts = all.iter().zip(&bounds).map(|(scorer, bounds)| {
                let raw = context.compute_raw(scorer, host);
                WeigherScore {
                    raw,
                    normalised: scorer.normalise(raw, *bounds),
                    multiplier: scorer.get_multiplier(class_id),
                    is_overridden: matches!(scorer.overrides.get(class_id), Some(Some(_))),
                    score: 0.0 + scorer.compute_score(class_id, raw, *bounds),
                }
            });
            HostScore { host, total, parts: parts.collect() }
        });
        let scored = scored.collect();
        (all, scored)
    }

    pub(in crate::decide::placement) fn build_score_context<'a>(
        &'a self,
        scorers: &'a ScorerSet,
        estimator: Option<&'a FragmentationEstimator<'a>>,
        spec: &'a UnitSpec,
    ) -> ScoreContext<'a> {
        let Self { pool, load, contention_counts, .. } = self;
        ScoreContext { pool, load, scorers, class: &spec.class, estimator, contention_counts }
    }

    pub(in crate::decide::placement) fn get_or_build_scorers(&mut self) -> Arc<ScorerSet> {
        if let Some(scorers) = &self.scorers {
            return Arc::clone(scorers);
        }
        let config = Arc::clone(&self.pool.config);
        let built_in = list_built_in_weighers(&config.placement);
        let built_in = built_in.into_iter().map(|(weigher, setting)| {
            (Arc::new(weigher), Key { section: Section::Placement, name: setting.into() })
        });
        let configured = config.weighers.iter().map(|(name, weigher)| {
            (Arc::clone(weigher), Key { section: Section::Weighers, name: name.clone() })
        });
        let named: BTreeMap<_, _> =
            built_in.chain(configured).map(|entry| (entry.0.name.clone(), entry)).collect();
        let Self { pool, load, .. } = self;
        let compile = |(weigher, origin)| Arc::new(Scorer::new(pool, load, weigher, origin));
        let all: Vec<_> = named.into_values().map(compile).collect();
        let is_read = |fact| all.iter().flat_map(|scorer| &scorer.terms).any(|term| term.0 == fact);
        let scarcity = if is_read(Fact::Scarcity) { self.compute_scarcity() } else { Vec::new() };
        let shapes = if is_read(Fact::Fragmentation) {
            self.build_shape_distribution()
        } else {
            ShapeDistribution::default()
        };
        let has_devices = self.pool.classes.iter().any(|class| !class.site.devices.is_empty());
        let is_zero = |(fact, _): &(Fact, f64)| match fact {
            Fact::Scarcity => scarcity.is_empty(),
            Fact::Fragmentation => shapes.is_empty(),
            Fact::ContendedFree => self.hints.contended.is_empty(),
            Fact::DeviceUse | Fact::FreeDevices => !has_devices,
            _ => false,
        };
        let (inactive_scorers, active): (Vec<_>, Vec<_>) = all.into_iter().partition(|scorer| {
            let scores_zero =
                scorer.weigher.scale == Scale::Range || scorer.sum_terms(0, |_| Some(0.0)) == 0.0;
            scorer.factor_range == (0.0, 0.0) || scorer.terms.iter().all(is_zero) && scores_zero
        });
        let (unit_scorers, host_scorers) =
            active.into_iter().partition(|scorer| scorer.reads_unit());
        let scorers = ScorerSet { host_scorers, unit_scorers, inactive_scorers, scarcity, shapes };
        Arc::clone(self.scorers.insert(Arc::new(scorers)))
    }
}
