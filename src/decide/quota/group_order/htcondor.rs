//! HTCondor's round-robin passes, for `policy.round-robin-rate`.

use super::progress::{GroupProgress, GroupSortKey};
use crate::decide::quota::WideSize;

/// Groups are sorted once. In each pass, each may close the same fraction of the gap between its
/// initial usage and its entitlement.
#[derive(Debug)]
pub(super) struct RoundRobinPasses {
    /// The number of passes that closes every gap.
    pass_count: f64,
    /// By group: its rank within every pass, and its initial usage.
    starts: Vec<(u64, WideSize)>,
}

impl RoundRobinPasses {
    pub fn new(rate: f64, mut groups: Vec<GroupProgress>, group_count: usize) -> Self {
        groups.sort_by_cached_key(GroupProgress::compute_proportional_key);
        let mut starts = vec![Default::default(); group_count];
        let mut max_gap = 0.0_f64;
        for (rank, progress) in (0..).zip(&groups) {
            starts[progress.group] = (rank, progress.load.used.clone());
            let gaps = progress.iter_requested_shares().map(|(axis, share)| {
                (share.rounded - progress.load.used[axis]) as f64
                    / progress.quotas.get_granularity(axis) as f64
            });
            max_gap = max_gap.max(gaps.reduce(f64::min).unwrap_or(0.0));
        }
        Self { pass_count: max_gap / rate, starts }
    }

    pub fn compute_sort_key(&self, progress: &GroupProgress) -> GroupSortKey {
        let (rank, initial_usage) = &self.starts[progress.group];
        let shares = progress.iter_requested_shares();
        let gaps = shares.filter(|(axis, share)| share.rounded > initial_usage[*axis]);
        let passes = gaps.map(|(axis, share)| {
            let closed = (progress.load.used[axis] - initial_usage[axis]) as f64;
            (closed * self.pass_count / (share.rounded - initial_usage[axis]) as f64) as u64
        });
        let primary = passes.max().unwrap_or(0);
        GroupSortKey { tier: 0, primary, secondary: *rank, group: progress.group }
    }
}
