//! The active grants of each group, in the order in which they would be preempted.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    decide::{placement::HostId, quota::GroupId, resources::Size},
    model::GrantId,
};

/// The lowest priority comes first, then the newest grant, which loses the least work.
pub type VictimSortKey = (i32, Reverse<GrantId>);

/// Empty unless `policy.preempt` is set.
#[derive(Clone, Debug, Default)]
pub struct VictimIndex {
    pub by_group: BTreeMap<GroupId, GroupVictims>,
}

#[derive(Clone, Debug)]
pub struct GroupVictims {
    pub grants: BTreeMap<VictimSortKey, HostId>,
    /// Bounds on the sizes of `grants`. A removal does not tighten them.
    pub min_size: Size,
    pub max_size: Size,
}

impl VictimIndex {
    pub fn insert(&mut self, group: GroupId, key: VictimSortKey, host: HostId, size: &Size) {
        let victims = self.by_group.entry(group).or_insert_with(|| GroupVictims {
            grants: BTreeMap::new(),
            min_size: size.clone(),
            max_size: size.clone(),
        });
        victims.grants.insert(key, host);
        for (axis, amount) in size.iter().enumerate() {
            victims.min_size[axis] = victims.min_size[axis].min(*amount);
            victims.max_size[axis] = victims.max_size[axis].max(*amount);
        }
    }

    pub fn remove(&mut self, group: GroupId, key: VictimSortKey) {
        let victims = self.by_group.get_mut(&group).expect("the grant was inserted");
        victims.grants.remove(&key);
        if victims.grants.is_empty() {
            self.by_group.remove(&group);
        }
    }

    /// Returns the lowest priority of any active grant in `group`.
    pub fn get_min_priority(&self, group: GroupId) -> Option<i32> {
        Some(self.by_group.get(&group)?.grants.first_key_value()?.0.0)
    }
}
