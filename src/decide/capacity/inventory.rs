//! The hosts of one config revision, and what a grant is charged to among them.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Allocation;
use crate::{
    decide::{placement::HostId, resources::ResourceAxes},
    disjoint_sets::DisjointSets,
    event::Mode,
    model::{Config, GrantState, Name, Resources, placement::Site, scale_of},
    state::Grant,
};

/// The index of a cluster. It is valid until the config changes.
pub type ClusterId = usize;

/// Returns one host's part of an `amount` that `host_count` hosts provide together. It is rounded
/// up, for GPUs to whole devices, so that capacity which may be in use never counts as free.
pub fn divide_amount(resource: &str, amount: i64, host_count: usize) -> i64 {
    if host_count <= 1 {
        return amount;
    }
    let step = if resource.starts_with("gpu") { scale_of(resource) } else { 1 };
    num_integer::Integer::div_ceil(&amount, &(step * host_count as i64)) * step
}

/// Applies [`divide_amount`] to each resource.
pub fn divide_resources(resources: &Resources, host_count: usize) -> Resources {
    let divide =
        |(name, amount): (&Name, _)| (name.clone(), divide_amount(name, amount, host_count));
    resources.iter().map(divide).collect()
}

/// The part of a ledger that only a config revision changes.
#[derive(Debug)]
pub struct HostInventory {
    /// The resources that hosts have.
    pub axes: ResourceAxes,
    /// By axis: the allocatable capacity of all hosts, up or not.
    pub total_allocatable: Vec<i128>,
    pub(super) host_ids: FxHashMap<Name, HostId>,
    /// One row of axes per host.
    pub(super) allocatable: Vec<i64>,
    pub(super) host_clusters: Vec<ClusterId>,
    /// Empty unless the store is observed, so elsewhere all hosts form one cluster.
    pub(super) label_scopes: FxHashMap<Name, LabelScope>,
}

/// What a grant on no configured host is charged to.
#[derive(Clone, Copy, Debug)]
pub(super) struct LabelScope {
    cluster: ClusterId,
    only_host: Option<HostId>,
}

impl HostInventory {
    /// Indexes the hosts of `config`. `sites` is `config.sites()`.
    pub fn new(config: &Config, sites: &[Arc<Site>], mode: Mode) -> Self {
        let mut class_hosts: Vec<Vec<HostId>> = Vec::new();
        for (host, site) in sites.iter().enumerate() {
            class_hosts.resize(class_hosts.len().max(site.id + 1), Vec::new());
            class_hosts[site.id].push(host);
        }
        let classes = class_hosts.iter().map(|hosts| &sites[hosts[0]]);
        let names = classes.clone().flat_map(|site| site.capacity.iter().map(|(name, _)| name));
        let axes = ResourceAxes::new(names.unique().cloned());
        let class_sizes = classes.map(|site| axes.to_size(&site.room)).collect_vec();
        let sum_axis = |axis| sites.iter().map(|site| i128::from(class_sizes[site.id][axis])).sum();
        let mut inventory = Self {
            total_allocatable: (0..axes.names().len()).map(sum_axis).collect(),
            host_ids: config.hosts.keys().cloned().zip(0..).collect(),
            allocatable: sites.iter().flat_map(|site| &class_sizes[site.id]).copied().collect(),
            host_clusters: vec![0; sites.len()],
            label_scopes: FxHashMap::default(),
            axes,
        };
        if mode == Mode::Observed {
            inventory.assign_clusters(config, sites, &class_hosts);
        }
        inventory
    }

    fn assign_clusters(&mut self, config: &Config, sites: &[Arc<Site>], classes: &[Vec<HostId>]) {
        let label_ids: FxHashMap<&Name, usize> = config.labels.keys().zip(0..).collect();
        let label_count = label_ids.len();
        let mut sets = DisjointSets::new(label_count + 1);
        // By label: how many hosts serve it, and one of them.
        let mut servers = vec![(0, 0); label_count];
        for hosts in classes {
            let labels = match &sites[hosts[0]].host.labels {
                Some(names) => {
                    names.iter().filter_map(|name| label_ids.get(name)).copied().collect()
                }
                None => (0..label_count).collect_vec(),
            };
            for &label in &labels {
                sets.union(labels[0], label);
                servers[label] = (servers[label].0 + hosts.len(), hosts[0]);
            }
            for &host in hosts {
                // The hosts that serve no label form the last cluster.
                self.host_clusters[host] = labels.first().copied().unwrap_or(label_count);
            }
        }
        for cluster in &mut self.host_clusters {
            *cluster = sets.find(*cluster);
        }
        for (name, label) in label_ids {
            let (host_count, host) = servers[label];
            let only_host = (host_count == 1).then_some(host);
            self.label_scopes
                .insert(name.clone(), LabelScope { cluster: sets.find(label), only_host });
        }
    }

    /// Returns the id of the host `name`.
    pub fn find_host_id(&self, name: &str) -> Option<HostId> {
        self.host_ids.get(name).copied()
    }

    /// Returns the capacity of `host` when it has no grants.
    pub fn get_allocatable(&self, host: HostId) -> &[i64] {
        let axis_count = self.axes.names().len();
        &self.allocatable[host * axis_count..][..axis_count]
    }

    /// Returns the cluster of `label`. Only the labels of an observed store have one.
    pub fn find_cluster(&self, label: &str) -> Option<ClusterId> {
        self.label_scopes.get(label).map(|scope| scope.cluster)
    }

    /// Returns the hosts of `cluster` in ascending order.
    pub fn list_cluster_hosts(&self, cluster: ClusterId) -> Vec<HostId> {
        self.host_clusters.iter().positions(|other| *other == cluster).collect()
    }

    /// Resolves a job of `label` that takes `resources` on the hosts `host_names` together.
    pub fn resolve_allocation<'a>(
        &self,
        label: &str,
        host_names: impl Iterator<Item = &'a Name>,
        resources: &Resources,
    ) -> Allocation {
        let mut parts: SmallVec<_, 1> = host_names.map(|name| self.find_host_id(name)).collect();
        parts.resize(parts.len().max(1), None);
        let scope = if parts.contains(&None) { self.label_scopes.get(label) } else { None };
        let only_host = scope.and_then(|scope| scope.only_host);
        let hosts: SmallVec<_, 1> = parts.iter().filter_map(|host| host.or(only_host)).collect();
        let total = self.axes.to_size(resources);
        let mut size = total.clone();
        for (name, amount) in self.axes.names().iter().zip(&mut size) {
            *amount = divide_amount(name, *amount, parts.len());
        }
        let unplaced_count = (parts.len() - hosts.len()) as i64;
        Allocation {
            size,
            unplaced: scope.filter(|_| unplaced_count > 0).map(|it| (it.cluster, unplaced_count)),
            total,
            hosts,
            is_held: false,
        }
    }

    /// Resolves what `grant` takes.
    pub fn resolve_grant(&self, grant: &Grant) -> Allocation {
        let allocation = self.resolve_allocation(&grant.label, grant.hosts(), &grant.resources);
        Allocation { is_held: grant.state == GrantState::Held, ..allocation }
    }
}
