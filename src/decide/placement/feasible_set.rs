//! Interned sets of feasible hosts.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{HostId, HostPool, HostView};
use crate::{decide::resources::Size, model::placement::Condition};

/// The hosts that pass every static filter.
#[derive(Debug)]
pub struct FeasibleHostSet {
    /// Equal for equal sets. It differs between processes, so no order may depend on it.
    pub id: usize,
    /// In ascending order.
    pub hosts: Vec<HostId>,
    /// For each host class in the set: one of its hosts, and how many the set has.
    pub(super) class_samples: Vec<(HostId, usize)>,
    /// By axis: the minimum over `hosts`.
    pub(super) min_allocatable: Size,
    /// One bit per host. Empty if the set is small enough for a linear search.
    bitmap: Vec<u64>,
}

impl FeasibleHostSet {
    const BITMAP_THRESHOLD: usize = 8;

    /// Whether `host` is in the set.
    pub fn contains(&self, host: HostId) -> bool {
        match self.bitmap.get(host / 64) {
            Some(bits) => bits >> (host % 64) & 1 == 1,
            None => self.bitmap.is_empty() && self.hosts.contains(&host),
        }
    }
}

impl PartialEq for FeasibleHostSet {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for FeasibleHostSet {}

impl Hash for FeasibleHostSet {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct FeasibleSetCache {
    by_hosts: FxHashMap<Vec<HostId>, Arc<FeasibleHostSet>>,
    /// The sets that consist of whole host classes, keyed by the filter result of each class.
    by_classes: FxHashMap<Vec<bool>, Arc<FeasibleHostSet>>,
}

impl FeasibleSetCache {
    /// Partitions `set` by the number of `prefers` that each host satisfies.
    pub fn partition_by_preference<'a>(
        &mut self,
        pool: &HostPool,
        set: &Arc<FeasibleHostSet>,
        prefers: &[Condition],
        view: impl Fn(HostId) -> HostView<'a>,
    ) -> Vec<(u8, Arc<FeasibleHostSet>)> {
        if prefers.is_empty() {
            return vec![(0, Arc::clone(set))];
        }
        let count_matches =
            |host| prefers.iter().filter(|rule| rule.holds(&view(host))).count() as u8;
        let hosts = 0..pool.hosts.len();
        let match_counts =
            hosts.map(|host| set.contains(host).then(|| count_matches(host))).collect_vec();
        let tiers = match_counts.iter().flatten().unique().map(|&count| {
            let excluded = match_counts.iter().map(|other| *other != Some(count)).collect_vec();
            (count, self.intern(pool, vec![true; pool.classes.len()], &excluded))
        });
        tiers.collect()
    }

    /// Returns the set of the hosts whose class passes, minus `excluded_hosts`.
    pub fn intern(
        &mut self,
        pool: &HostPool,
        class_passes: Vec<bool>,
        excluded_hosts: &[bool],
    ) -> Arc<FeasibleHostSet> {
        if excluded_hosts.is_empty()
            && let Some(set) = self.by_classes.get(&class_passes)
        {
            return Arc::clone(set);
        }
        let hosts = pool.class_ids.iter().positions(|class| class_passes[*class as usize]);
        let hosts: Vec<_> = hosts.filter(|host| excluded_hosts.get(*host) != Some(&true)).collect();
        let id = self.by_hosts.len();
        let set = self.by_hosts.entry(hosts).or_insert_with_key(|hosts| {
            let has_bitmap = hosts.len() > FeasibleHostSet::BITMAP_THRESHOLD;
            let mut bitmap = vec![0; if has_bitmap { pool.hosts.len().div_ceil(64) } else { 0 }];
            let mut class_samples = vec![(0, 0); class_passes.len()];
            for &host in hosts {
                if has_bitmap {
                    bitmap[host / 64] |= 1 << (host % 64);
                }
                let (sample, count) = &mut class_samples[pool.class_ids[host] as usize];
                (*sample, *count) = (host, *count + 1);
            }
            class_samples.retain(|(_, count)| *count > 0);
            class_samples.shrink_to_fit();
            let classes = || class_samples.iter().map(|(host, _)| pool.get_class(*host));
            let get_min =
                |axis: usize| classes().map(|class| class.allocatable[axis]).min().unwrap_or(0);
            let min_allocatable = (0..pool.axes.names().len()).map(get_min).collect();
            let hosts = hosts.clone();
            Arc::new(FeasibleHostSet { id, hosts, min_allocatable, class_samples, bitmap })
        });
        if excluded_hosts.is_empty() {
            self.by_classes.insert(class_passes, Arc::clone(set));
        }
        Arc::clone(set)
    }
}
