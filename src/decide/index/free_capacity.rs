//! Upper bounds on the free capacity of host sets, so that a search need not visit each host.
//!
//! A set is summarized by the Pareto frontier of its hosts' free capacity. A grant only lowers that
//! capacity, so the frontier stays valid. It is recomputed after a false positive, and only for the
//! blocks of hosts that changed. Hosts that recently gained capacity are tested individually, since
//! that capacity is usually granted again at once.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::MaxFrontier;
use crate::decide::{
    placement::{FeasibleHostSet, HostId},
    resources::{self, Size},
};

/// Up to this many hosts are tested individually.
const SCAN_THRESHOLD: usize = 8;

const HOSTS_PER_BLOCK: usize = 64;

/// With this many gains, recomputing the blocks is cheaper than applying each gain.
const MAX_GAINS: usize = 4096;

/// Beyond this many summaries, most belong to host sets that no pending unit uses.
const MAX_SUMMARIES: usize = 4096;

#[derive(Clone, Debug)]
pub struct FreeCapacityIndex {
    /// By host set id. No result depends on the map's order.
    summaries: FxHashMap<usize, Summary>,
    /// The hosts that gained capacity, in order.
    gains: Vec<HostId>,
    /// Incremented by each change.
    version: u64,
    /// By block: `version` at its latest change.
    block_versions: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Summary {
    /// Index ranges into the set's hosts, each with its frontier.
    blocks: Vec<(Range<usize>, MaxFrontier)>,
    /// The index's version when `blocks` was computed.
    version: u64,
    frontier: MaxFrontier,
    /// The number of gains that `frontier` includes. `None` if it must be recomputed.
    applied_gains: Option<usize>,
}

impl FreeCapacityIndex {
    pub fn new(host_count: usize) -> Self {
        let block_versions = vec![1; host_count.div_ceil(HOSTS_PER_BLOCK)];
        Self { summaries: FxHashMap::default(), gains: Vec::new(), version: 1, block_versions }
    }

    /// Must be called whenever the capacity of `host` changes. `may_gain` is false if it only fell.
    pub fn mark_changed(&mut self, host: HostId, may_gain: bool) {
        self.version += 1;
        self.block_versions[host / HOSTS_PER_BLOCK] = self.version;
        if self.gains.len() == MAX_GAINS {
            self.gains.clear();
            self.summaries.values_mut().for_each(|summary| summary.applied_gains = None);
        }
        if may_gain && !self.summaries.is_empty() {
            self.gains.push(host);
        }
    }

    /// Invalidates the bound of `host_set` after a false positive. Does nothing if no host has
    /// changed since it was computed.
    pub fn invalidate(&mut self, host_set: &FeasibleHostSet) {
        if let Some(summary) = self.summaries.get_mut(&host_set.id)
            && summary.version != self.version
        {
            summary.applied_gains = None;
        }
    }

    /// Returns a predicate that is true for every size that fits `get_capacity` of a host in
    /// `host_set`. It may have false positives.
    pub fn build_predicate<'a, F: Fn(HostId) -> Option<Size>>(
        &'a mut self,
        host_set: &FeasibleHostSet,
        get_capacity: F,
    ) -> impl Fn(&[i64]) -> bool + use<'a, F> {
        let (frontier, hosts) = if host_set.hosts.len() <= SCAN_THRESHOLD {
            (None, host_set.hosts.as_slice())
        } else {
            let (frontier, gains) = self.update_summary(host_set, &get_capacity);
            (Some(frontier), gains)
        };
        let hosts = hosts.iter().copied().filter(|host| host_set.contains(*host));
        let capacities: SmallVec<Size, 2> = hosts.filter_map(get_capacity).collect();
        move |size| {
            let bounds = frontier.into_iter().flat_map(MaxFrontier::iter_points);
            let mut bounds = capacities.iter().map(Size::as_slice).chain(bounds);
            bounds.any(|capacity| resources::fits(size, capacity))
        }
    }

    /// Returns the frontier of `host_set`, and the few gains that it does not include.
    fn update_summary(
        &mut self,
        host_set: &FeasibleHostSet,
        get_capacity: &impl Fn(HostId) -> Option<Size>,
    ) -> (&MaxFrontier, &[HostId]) {
        if self.summaries.len() > MAX_SUMMARIES {
            self.summaries.clear();
        }
        let summary = self.summaries.entry(host_set.id).or_insert_with(|| Summary::new(host_set));
        let applied = match summary.applied_gains {
            Some(applied) if self.gains.len() - applied <= SCAN_THRESHOLD => applied,
            Some(applied) => {
                let end = self.gains.len() - SCAN_THRESHOLD / 2;
                let hosts = self.gains[applied..end].iter().filter(|it| host_set.contains(**it));
                for capacity in hosts.filter_map(|host| get_capacity(*host)) {
                    summary.frontier.insert(&capacity);
                }
                end
            }
            None => {
                summary.frontier.clear();
                for (range, frontier) in &mut summary.blocks {
                    let hosts = &host_set.hosts[range.clone()];
                    if self.block_versions[hosts[0] / HOSTS_PER_BLOCK] > summary.version {
                        frontier.clear();
                        for capacity in hosts.iter().filter_map(|host| get_capacity(*host)) {
                            frontier.insert(&capacity);
                        }
                    }
                    frontier.iter_points().for_each(|point| summary.frontier.insert(point));
                }
                summary.version = self.version;
                self.gains.len()
            }
        };
        summary.applied_gains = Some(applied);
        (&summary.frontier, &self.gains[applied..])
    }
}

impl Summary {
    fn new(host_set: &FeasibleHostSet) -> Self {
        let mut end = 0;
        let blocks = host_set.hosts.chunk_by(|a, b| a / HOSTS_PER_BLOCK == b / HOSTS_PER_BLOCK);
        let blocks = blocks.map(|hosts| {
            end += hosts.len();
            (end - hosts.len()..end, MaxFrontier::default())
        });
        let frontier = MaxFrontier::default();
        Self { blocks: blocks.collect(), version: 0, frontier, applied_gains: None }
    }
}
