//! The `fair-share` order, as in Slurm's Fair Tree: at each level of the tree, the member with the
//! lowest ratio of decayed usage to quota is first.

use std::{cmp::Reverse, collections::BTreeSet};

use super::progress::to_sort_bits;
use crate::decide::quota::{GroupId, Quotas, ROOT};

/// The active groups, sorted within each parent.
#[derive(Debug)]
pub(super) struct FairTree {
    priorities: Vec<i64>,
    /// By group: the decayed usage of its own demands and of its subtree, as fractions of the pool.
    decayed_usage: Vec<(f64, f64)>,
    /// By group: its active children, and the group itself for its own demands.
    members: Vec<BTreeSet<MemberKey>>,
    /// By group: its key in its own `members`, and in its parent's.
    current_keys: Vec<[Option<MemberKey>; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct MemberKey {
    priority: Reverse<i64>,
    has_no_quota: bool,
    usage_per_quota: u64,
    quota: Reverse<u64>,
    group: GroupId,
}

impl FairTree {
    pub fn new(quotas: &Quotas, decayed_usage: Vec<(f64, f64)>, active_groups: &[GroupId]) -> Self {
        let group_count = decayed_usage.len();
        let mut tree = Self {
            priorities: quotas.compute_priorities(),
            decayed_usage,
            members: vec![BTreeSet::new(); group_count],
            current_keys: vec![[None; 2]; group_count],
        };
        for &group in active_groups {
            tree.update_group(quotas, group, true);
        }
        tree
    }

    pub fn find_first(&self) -> Option<GroupId> {
        let mut id = ROOT;
        loop {
            match self.members[id].first()?.group {
                own if own == id => return Some(id),
                child => id = child,
            }
        }
    }

    /// Recomputes the keys of `group` and its ancestors. Removes `group` unless `is_active`.
    pub fn update_group(&mut self, quotas: &Quotas, group: GroupId, is_active: bool) {
        let tree = &quotas.tree;
        let used =
            self.decayed_usage[group].0 + tree.compute_dominant_fraction(&quotas.loads[group].used);
        let weight = tree.compute_dominant_quota(group, |quota| &quota.own);
        let key = is_active.then(|| compute_member_key(group, 0, used, weight));
        self.replace_key(group, group, key);
        for (id, parent) in tree.iter_path(group).zip(tree.iter_path(group).skip(1)) {
            let used = self.decayed_usage[id].1
                + tree.compute_dominant_fraction(&quotas.loads[id].subtree.used);
            let priority = self.priorities.get(id).copied().unwrap_or(0);
            let weight = tree.compute_dominant_quota(id, |quota| &quota.subtree);
            let has_members = !self.members[id].is_empty();
            let key = has_members.then(|| compute_member_key(id, priority, used, weight));
            self.replace_key(parent, id, key);
        }
    }

    fn replace_key(&mut self, parent: GroupId, group: GroupId, key: Option<MemberKey>) {
        let slot = &mut self.current_keys[group][usize::from(parent != group)];
        if let Some(old) = std::mem::replace(slot, key) {
            self.members[parent].remove(&old);
        }
        self.members[parent].extend(key);
    }
}

fn compute_member_key(group: GroupId, priority: i64, used: f64, weight: f64) -> MemberKey {
    MemberKey {
        priority: Reverse(priority),
        has_no_quota: weight == 0.0,
        usage_per_quota: to_sort_bits(if weight == 0.0 { used } else { used / weight }),
        quota: Reverse(to_sort_bits(weight)),
        group,
    }
}
