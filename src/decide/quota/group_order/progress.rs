//! A group's progress towards its entitlement, and the sort keys derived from it.

use crate::decide::quota::{
    GroupId, GroupLoad, Quotas, ROOT,
    entitlement::{EntitlementTable, GroupShare},
};

/// The lowest key is scheduled first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupSortKey {
    pub tier: u8,
    pub primary: u64,
    pub secondary: u64,
    pub group: GroupId,
}

/// Converts a non-negative `number` to a sort key. The low bits are rounded away, so that
/// mathematically equal ratios, such as 30/40 and 20/26⅔, tie.
pub(super) fn to_sort_bits(number: f64) -> u64 {
    const NOISE_BITS: u32 = 12;
    (number.abs().to_bits() + (1 << (NOISE_BITS - 1))) >> NOISE_BITS
}

/// One group's usage relative to its entitlement.
pub(super) struct GroupProgress<'a> {
    pub quotas: &'a Quotas,
    table: &'a EntitlementTable,
    pub load: &'a GroupLoad,
    pub group: GroupId,
}

impl<'a> GroupProgress<'a> {
    pub fn new(quotas: &'a Quotas, table: &'a EntitlementTable, group: GroupId) -> Self {
        Self { quotas, table, load: &quotas.loads[group], group }
    }

    /// Iterates over the shares of the resources that the group's waiting units request.
    pub fn iter_requested_shares(&self) -> impl Iterator<Item = (usize, &'a GroupShare)> + Clone {
        self.table.iter_shares(self.group).filter(|(axis, _)| self.load.units_by_axis[*axis] > 0)
    }

    fn all_units_request(&self, axis: usize) -> bool {
        self.load.units_by_axis[axis] == self.load.units_waiting
    }

    /// Whether some waiting unit could start within the rounded entitlement.
    pub fn is_entitled(&self) -> bool {
        let is_below = |(axis, share): (usize, &GroupShare)| self.load.used[axis] < share.rounded;
        let mut shares = self.iter_requested_shares();
        self.load.units_waiting > 0
            && shares.clone().filter(|(axis, _)| self.all_units_request(*axis)).all(is_below)
            && (shares.clone().next().is_none() || shares.any(is_below))
    }

    /// Whether the next unit is the one lost by rounding the entitlement down.
    pub fn is_on_remainder(&self) -> bool {
        self.iter_requested_shares().any(|(axis, share)| {
            (share.floor as f64) < share.exact
                && (share.floor..share.floor + self.quotas.get_granularity(axis))
                    .contains(&self.load.used[axis])
        })
    }

    /// Whether the entitlement is positive but rounds down to 0.
    pub fn is_under_one_unit(&self) -> bool {
        let mut shares =
            self.table.iter_shares(self.group).filter(|(_, share)| share.requested > 0);
        shares.clone().any(|(_, share)| share.floor == 0)
            && shares.all(|(_, share)| share.exact > 0.0)
    }

    pub fn has_usage(&self) -> bool {
        self.load.used.iter().any(|amount| *amount > 0)
    }

    /// Whether the group got a unit that proportional growth would have given to `other`.
    pub fn has_overtaken(&self, other: &Self) -> bool {
        let shares =
            self.table.iter_shares(self.group).filter(|(_, share)| share.growth_rate > 0.0);
        let mut before_last = shares.map(|(axis, share)| {
            (self.load.used[axis] - self.quotas.get_granularity(axis)).max(0) as f64
                / share.growth_rate
        });
        before_last.any(|progress| to_sort_bits(progress) > to_sort_bits(other.compute_progress()))
    }

    /// Returns the maximum, over the requested resources, of usage divided by growth rate.
    fn compute_progress(&self) -> f64 {
        let progress =
            self.iter_requested_shares().map(|(axis, share)| match self.load.used[axis] {
                used if share.growth_rate > 0.0 => used as f64 / share.growth_rate,
                0 if !self.all_units_request(axis) => 0.0,
                _ => f64::INFINITY,
            });
        progress.reduce(f64::max).unwrap_or_else(|| self.compute_pool_fraction())
    }

    fn compute_pool_fraction(&self) -> f64 {
        self.quotas.tree.compute_dominant_fraction(&self.load.used)
    }

    /// Whether the group's top-level branch has no quota, so that it can only borrow.
    fn is_borrow_only(&self) -> bool {
        let tree = &self.quotas.tree;
        match tree.iter_path(self.group).take_while(|id| *id != ROOT).last() {
            Some(top) => tree.nodes[top].quotas.iter().all(|quota| quota.subtree.is_zero()),
            None => tree.nodes[ROOT].quotas.iter().all(|quota| quota.own.is_zero()),
        }
    }

    pub fn compute_proportional_key(&self) -> GroupSortKey {
        let pool = &self.quotas.tree.pool;
        let shares = self.iter_requested_shares();
        let fractions = shares.map(|(axis, share)| share.exact / pool[axis].max(1) as f64);
        GroupSortKey {
            tier: self.is_borrow_only().into(),
            primary: to_sort_bits(self.compute_progress()),
            secondary: !to_sort_bits(fractions.fold(0.0, f64::max)),
            group: self.group,
        }
    }

    /// Autoregrouped groups are last, and are ordered without regard to quota.
    pub fn compute_surplus_key(&self, is_autoregrouped: bool) -> GroupSortKey {
        GroupSortKey {
            tier: if is_autoregrouped { 2 } else { self.is_borrow_only().into() },
            primary: if is_autoregrouped { 0 } else { to_sort_bits(self.compute_progress()) },
            secondary: to_sort_bits(self.compute_pool_fraction()),
            group: self.group,
        }
    }
}
