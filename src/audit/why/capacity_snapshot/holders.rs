//! Ranks the holders of a wait's capacity.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Holder, MAX_LISTED, QueueShare};
use crate::{
    audit::why::capacity_history::{HolderKey, HolderTotals, Integral},
    model::{Name, Span},
};

/// The holders of the resources that a subject requested.
pub(super) struct HolderRanking<'a> {
    pub holders: &'a [(&'a HolderKey, &'a HolderTotals)],
    pub capacity: &'a Integral,
    /// The index and name of each requested resource.
    pub resources: &'a [(usize, Name)],
}

impl HolderRanking<'_> {
    pub fn list_holders(&self, to_span: impl Fn(i64) -> Span) -> Vec<Holder> {
        let totals = self.holders.iter().copied();
        let shares = totals.map(|(key, totals)| (self.compute_share(&[totals]), key, totals));
        let largest =
            shares.k_smallest_by(MAX_LISTED, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        let holders = largest.map(|(share, (label, group, user), totals)| {
            let millis = totals.resources.millis;
            let resource_stats = totals.resources.summarize(self.resources);
            Holder {
                label: label.clone(),
                group: group.clone(),
                user: user.clone(),
                duration_s: to_span(millis),
                grants: (totals.grant_millis / millis as f64).round() as u64,
                held: (totals.hold_millis / millis as f64).round() as u64,
                resources: resource_stats.round_mean(),
                resource_stats,
                share,
            }
        });
        holders.collect()
    }

    pub fn list_queue_shares(&self) -> Vec<QueueShare> {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for ((label, group, _), totals) in self.holders.iter().copied() {
            queues.entry((label, group)).or_default().push(totals);
        }
        let shares = queues.into_iter().map(|((label, group), totals)| QueueShare {
            label: label.clone(),
            group: group.clone(),
            share: self.compute_share(&totals),
        });
        shares.sorted_by(|a, b| b.share.total_cmp(&a.share)).take(MAX_LISTED).collect()
    }

    /// Returns the dominant share of `holders` together.
    fn compute_share(&self, holders: &[&HolderTotals]) -> f64 {
        let shares = self.resources.iter().filter_map(|(index, _)| {
            let capacity = self.capacity.get_sum(*index);
            let used: f64 = holders.iter().map(|totals| totals.resources.get_sum(*index)).sum();
            (capacity > 0.0).then(|| used / capacity)
        });
        shares.fold(0.0, f64::max)
    }
}
