//! Host scarcity, which steers units away from the hosts of labels that have few feasible hosts.
//!
//! It reads only the config, so it also protects labels that have no demands yet.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    decide::placement::{HostId, Placer, UnitSpec},
    model::Name,
};

impl Placer {
    /// Returns the label with the fewest feasible hosts among those `host` serves, and that count.
    pub fn find_scarcest_label(&mut self, host: HostId) -> Option<(Name, usize)> {
        let host_counts = self.count_hosts_by_label().into_iter();
        let served = host_counts.filter(|(spec, _)| self.is_feasible(spec, host));
        let (spec, count) = served.min_by_key(|(_, count)| *count)?;
        Some((spec.class.label.clone(), count))
    }

    /// Returns, by host, `log2(max_count / count)`, where `count` is the host count of its scarcest
    /// label and `max_count` is the largest of any label. Empty if all values are 0.
    pub(in crate::decide::placement) fn compute_scarcity(&mut self) -> Vec<f64> {
        let host_counts = self.count_hosts_by_label();
        let pool = &self.pool;
        let max_count = host_counts.iter().map(|(_, count)| *count).max().unwrap_or(0);
        // Labels with the same feasible set share one pass over its hosts.
        let mut by_set = BTreeMap::new();
        for (spec, count) in host_counts.iter().filter(|(_, count)| *count < max_count) {
            let set = &spec.class.feasible;
            let (_, by_class) =
                by_set.entry(set.id).or_insert_with(|| (set, vec![max_count; pool.classes.len()]));
            for (host, _) in set.class_samples.iter().filter(|it| self.is_feasible(spec, it.0)) {
                let min_count = &mut by_class[pool.class_ids[*host] as usize];
                *min_count = (*count).min(*min_count);
            }
        }
        let mut min_counts = vec![max_count; if by_set.is_empty() { 0 } else { pool.hosts.len() }];
        for (set, by_class) in by_set.into_values() {
            for &host in &set.hosts {
                min_counts[host] = min_counts[host].min(by_class[pool.class_ids[host] as usize]);
            }
        }
        min_counts.into_iter().map(|count| libm::log2(max_count as f64 / count as f64)).collect()
    }

    /// Returns a spec for each label, with its number of feasible hosts.
    fn count_hosts_by_label(&mut self) -> Vec<(UnitSpec, usize)> {
        let config = Arc::clone(&self.pool.config);
        let host_counts = config.labels.values().map(|label| {
            let spec = self.build_spec(&label.name, label.resources.clone(), None);
            let samples = spec.class.feasible.class_samples.iter();
            let feasible = samples.filter(|(host, _)| self.is_feasible(&spec, *host));
            let count = feasible.map(|(_, count)| count).sum();
            (spec, count)
        });
        host_counts.collect()
    }
}
