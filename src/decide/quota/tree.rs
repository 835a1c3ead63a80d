//! The group hierarchy, and each group's static quota of the pool.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::StrExt;

use super::{GroupId, ROOT, WideSize, rational::Rational};
use crate::{
    decide::resources::ResourceAxes,
    model::{Config, Group, Name, Obstacle, Policy, Resources, scale_of},
};

/// The value of an axis with no limit.
pub(super) const UNLIMITED: i128 = i128::MAX;

/// Depends only on the config and the pool. A parent's id is lower than its children's.
#[derive(Debug)]
pub(super) struct QuotaTree {
    pub names: Vec<Name>,
    pub nodes: Vec<Node>,
    pub policy: Policy,
    pub axes: ResourceAxes,
    pub pool: WideSize,
    /// The axes that quotas divide. Only ceilings apply to the others.
    pub divided_axes: Vec<usize>,
    pub has_priorities: bool,
    has_group_named_root: bool,
    /// Ids by name, and by lowercase name unless that is another group's name.
    ids: FxHashMap<Name, GroupId>,
}

#[derive(Debug)]
pub(super) struct Node {
    /// The root's is built from the policy.
    pub config: Arc<Group>,
    pub parent: Option<GroupId>,
    pub children: Vec<GroupId>,
    /// Indexed by axis.
    pub quotas: Vec<Quota>,
    /// By axis: the children's quotas, then the group's own, reduced to integer ratios.
    pub weights: Vec<Vec<Weight>>,
    pub ceiling: WideSize,
    /// The quota rounded down if surplus is refused, otherwise [`UNLIMITED`].
    pub surplus_limit: WideSize,
    /// By axis: the whole units guaranteed to the group's own demands, and to its subtree.
    pub guarantees: Vec<(i128, i128)>,
    /// Whether this group or an ancestor has a hard limit.
    pub has_limits: bool,
}

/// One group's quota of one resource.
#[derive(Clone, Debug)]
pub(super) struct Quota {
    /// The quota of the group and its descendants.
    pub subtree: Rational,
    /// `subtree` minus the children's quotas.
    pub own: Rational,
    /// False for a resource that a fixed quota omits. The quota is then only a weight, at the same
    /// fraction as the named resources, with no guarantee and no limit.
    pub is_binding: bool,
}

/// A quota relative to its siblings' quotas.
#[derive(Debug)]
pub(super) struct Weight {
    pub exact: Rational,
    pub approximate: f64,
}

impl Node {
    pub fn refuses_surplus(&self, axis: usize) -> bool {
        self.surplus_limit[axis] != UNLIMITED
    }
}

impl QuotaTree {
    pub fn new(config: &Config, axes: &ResourceAxes, pool: &[i128]) -> Self {
        let policy = &config.policy;
        let root = Group {
            max_running: policy.max_running,
            user_limits: policy.user_limits.clone(),
            submitters: policy.submitters.clone(),
            ..Group::default()
        };
        let groups: Vec<_> =
            std::iter::once(Arc::new(root)).chain(config.groups.values().cloned()).collect();
        let names: Vec<Name> = groups.iter().map(|group| group.name.clone()).collect();
        let lowercase = names.iter().map(|name| name.to_lowercase_smolstr()).zip(0..);
        let mut tree = Self {
            ids: lowercase.chain(names.iter().cloned().zip(0..)).collect(),
            nodes: Vec::with_capacity(groups.len()),
            divided_axes: list_divided_axes(config, axes),
            has_priorities: groups.iter().any(|group| group.priority != 0),
            has_group_named_root: names.iter().any(|name| name.split('.').next() == Some("root")),
            policy: policy.clone(),
            axes: axes.clone(),
            pool: pool.into(),
            names,
        };
        for group in groups {
            tree.add_node(group);
        }
        for axis in tree.divided_axes.clone() {
            let total = Rational::from(pool[axis]);
            tree.nodes[ROOT].quotas[axis] =
                Quota { own: total.clone(), subtree: total, is_binding: true };
        }
        for id in 0..tree.nodes.len() {
            tree.divide_quota(id);
            tree.set_weights(id);
            tree.set_limits(id);
            tree.set_guarantees(id);
        }
        tree
    }

    fn add_node(&mut self, group: Arc<Group>) {
        let id = self.nodes.len();
        let ancestors = group.name.rmatch_indices('.').map(|(dot, _)| &group.name[..dot]);
        let mut declared = ancestors.filter_map(|name| self.names.binary_search(&name.into()).ok());
        let parent = (id != ROOT).then(|| declared.next().unwrap_or(ROOT));
        if let Some(parent) = parent {
            self.nodes[parent].children.push(id);
        }
        let no_quota = Quota { subtree: Rational::ZERO, own: Rational::ZERO, is_binding: false };
        self.nodes.push(Node {
            parent,
            children: Vec::new(),
            quotas: vec![no_quota; self.pool.len()],
            weights: Vec::new(),
            ceiling: self.to_limits(&group.ceiling),
            surplus_limit: self.to_limits(&Resources::default()),
            guarantees: Vec::new(),
            has_limits: false,
            config: group,
        });
    }

    /// Divides the quota of `id` among its children in three steps: the resources that fixed quotas
    /// name, the same fraction of those that they omit, and shares of the rest.
    fn divide_quota(&mut self, id: GroupId) {
        let fixed = |tree: &Self, child: GroupId, axis: usize| {
            tree.nodes[child].config.quota.as_ref()?.get(&tree.axes.names()[axis])
        };
        self.allocate_claims(id, |tree, child, axis| {
            Some((Rational::from(i128::from(fixed(tree, child, axis)?)), true))
        });
        self.allocate_claims(id, |tree, child, axis| {
            if tree.nodes[child].config.quota.is_none() || fixed(tree, child, axis).is_some() {
                return None;
            }
            let (above, below) = (&tree.nodes[id].quotas, &tree.nodes[child].quotas);
            let pairs = above.iter().zip(below);
            let named = pairs.filter(|(above, below)| below.is_binding && !above.subtree.is_zero());
            let fraction = named.map(|(above, below)| &below.subtree / &above.subtree).max()?;
            Some((&fraction * &above[axis].subtree, false))
        });
        self.allocate_claims(id, |tree, child, axis| {
            let (group, above) = (&tree.nodes[child].config, &tree.nodes[id].quotas[axis]);
            match (&group.quota, group.share) {
                (Some(_), _) => None,
                (None, Some(share)) => {
                    Some((&Rational::from_share(share) * &above.own, above.is_binding))
                }
                (None, None) => Some((Rational::ZERO, true)),
            }
        });
    }

    /// Moves each child's `claim` out of the own quota of `id`, scaled down if they exceed it.
    fn allocate_claims(
        &mut self,
        id: GroupId,
        claim: impl Fn(&Self, GroupId, usize) -> Option<(Rational, bool)>,
    ) {
        for index in 0..self.divided_axes.len() {
            let axis = self.divided_axes[index];
            let children = self.nodes[id].children.iter();
            let claims: Vec<_> =
                children.filter_map(|&child| Some((child, claim(self, child, axis)?))).collect();
            let claimed: Rational = claims.iter().map(|(_, (amount, _))| amount).sum();
            let remaining = &mut self.nodes[id].quotas[axis].own;
            let scale = if claimed > *remaining { &*remaining / &claimed } else { Rational::ONE };
            *remaining = (&*remaining - &(&claimed * &scale)).reduced();
            for (child, (amount, is_binding)) in claims {
                let subtree = (&amount * &scale).reduced();
                self.nodes[child].quotas[axis] =
                    Quota { own: subtree.clone(), subtree, is_binding };
            }
        }
    }

    fn set_weights(&mut self, id: GroupId) {
        let node = &self.nodes[id];
        let weigh_axis = |axis: usize| {
            let children =
                node.children.iter().map(|child| &self.nodes[*child].quotas[axis].subtree);
            let quotas = children.chain([&node.quotas[axis].own]);
            let ratios = Rational::to_integer_ratios(quotas.clone());
            let weights = ratios.unwrap_or_else(|| quotas.cloned().collect()).into_iter();
            weights.map(|exact| Weight { approximate: exact.to_f64(), exact }).collect()
        };
        self.nodes[id].weights = (0..self.pool.len()).map(weigh_axis).collect();
    }

    fn set_guarantees(&mut self, id: GroupId) {
        let node = &self.nodes[id];
        let guarantees = node.quotas.iter().enumerate().map(|(axis, quota)| {
            let floor = |quota: &Rational| {
                quota.floor_to_multiple(self.get_unit_scale(axis)).min(node.ceiling[axis])
            };
            (floor(&quota.own), floor(&quota.subtree))
        });
        self.nodes[id].guarantees = guarantees.collect();
    }

    fn set_limits(&mut self, id: GroupId) {
        let Node { config, parent, quotas, .. } = &self.nodes[id];
        let refuses_surplus = config.accept_surplus == Some(false);
        let has_limits = refuses_surplus
            || !config.ceiling.is_empty()
            || !config.user_limits.is_empty()
            || config.max_running.is_some()
            || parent.is_some_and(|parent| self.nodes[parent].has_limits);
        let limits = quotas.iter().enumerate().map(|(axis, quota)| {
            let floor = || quota.subtree.floor_to_multiple(self.get_unit_scale(axis));
            if refuses_surplus && quota.is_binding { floor() } else { UNLIMITED }
        });
        (self.nodes[id].surplus_limit, self.nodes[id].has_limits) = (limits.collect(), has_limits);
    }

    /// Returns the stored amount of one display unit: a core, a server, a byte.
    pub fn get_unit_scale(&self, axis: usize) -> i128 {
        scale_of(&self.axes.names()[axis]).into()
    }

    /// Converts `ceiling` to a vector, with [`UNLIMITED`] for the resources that it omits.
    pub fn to_limits(&self, ceiling: &Resources) -> WideSize {
        let limit = |name: &Name| ceiling.get(name).map_or(UNLIMITED, i128::from);
        self.axes.names().iter().map(limit).collect()
    }

    /// Iterates over `group` and its ancestors, ending at the root.
    pub fn iter_path(&self, group: GroupId) -> impl Iterator<Item = GroupId> + Clone {
        std::iter::successors(Some(group), |id| self.nodes[*id].parent)
    }

    /// Falls back to the lowercase `name`, because HTCondor and YuniKorn ignore case.
    pub fn find_declared_group(&self, name: &str) -> Option<GroupId> {
        self.ids.get(name).or_else(|| self.ids.get(&name.to_lowercase_smolstr())).copied()
    }

    /// Removes YuniKorn's `root.` prefix, unless a group is declared under that name.
    pub fn strip_root_prefix<'a>(&self, name: &'a str) -> &'a str {
        if self.has_group_named_root { name } else { name.strip_prefix("root.").unwrap_or(name) }
    }

    pub fn resolve_group(&self, name: &str) -> GroupId {
        if self.nodes.len() == 1 {
            return ROOT;
        }
        let name = self.strip_root_prefix(name);
        let ancestors = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]);
        std::iter::once(name)
            .chain(ancestors)
            .find_map(|name| self.find_declared_group(name))
            .unwrap_or(ROOT)
    }

    /// Returns the setting `key` of `group` in the syntax of `--set`.
    pub fn format_setting(&self, group: GroupId, key: &str) -> Name {
        match group {
            ROOT => smol_str::format_smolstr!("policy.{key}"),
            _ => smol_str::format_smolstr!("groups[{}].{key}", self.names[group]),
        }
    }

    /// Builds an obstacle that names `group`, unless it is the root, and the setting `rule`.
    pub fn build_obstacle(&self, group: GroupId, rule: Option<Name>) -> Obstacle {
        let group = Some(self.names[group].clone()).filter(|name| !name.is_empty());
        Obstacle { group, rule, ..Obstacle::default() }
    }

    /// Returns the largest fraction of the pool that `amounts` has on any axis.
    pub fn compute_dominant_fraction(&self, amounts: &[i128]) -> f64 {
        let pairs = amounts.iter().zip(&self.pool).filter(|(_, pool)| **pool > 0);
        pairs.map(|(amount, pool)| *amount as f64 / *pool as f64).fold(0.0, f64::max)
    }

    /// Returns the largest fraction of the pool that `get_quota` gives for `group` on any axis.
    pub fn compute_dominant_quota(
        &self,
        group: GroupId,
        get_quota: impl Fn(&Quota) -> &Rational,
    ) -> f64 {
        let pairs = self.nodes[group].quotas.iter().zip(&self.pool).filter(|(_, pool)| **pool > 0);
        pairs.map(|(quota, pool)| get_quota(quota).to_f64() / *pool as f64).fold(0.0, f64::max)
    }
}

fn list_divided_axes(config: &Config, axes: &ResourceAxes) -> Vec<usize> {
    let is_listed = |name: &Name| config.policy.quota_resources.contains(name);
    let divides_all = !axes.names().iter().any(is_listed);
    let quotas = config.groups.values().filter_map(|group| group.quota.as_ref());
    let is_divided = |name: &Name| {
        divides_all || is_listed(name) || quotas.clone().any(|quota| quota.get(name).is_some())
    };
    (0..).zip(axes.names()).filter(|(_, name)| is_divided(name)).map(|(axis, _)| axis).collect()
}
