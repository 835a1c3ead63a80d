//! Allocation of the whole units that remain after entitlements are rounded down.
//!
//! Fractions are summed from the leaves up, like surplus. At each group, the whole units in that
//! sum are divided evenly among the members that have unmet requests and accept surplus.

use std::cmp::Reverse;

use super::{GroupId, Quotas, entitlement::GroupShare, rational::Rational, tree::UNLIMITED};
use crate::state::State;

/// Returns, by group, the id of the last grant that used a remainder, or 0.
pub(super) fn get_last_remainders(quotas: &Quotas, state: &State) -> Vec<u64> {
    let mut last = vec![0; quotas.loads.len()];
    for (name, grant) in &state.remainders {
        let group = quotas.resolve_group(name);
        last[group] = last[group].max(grant.0);
    }
    last
}

pub(super) struct RemainderAllocator<'a> {
    quotas: &'a Quotas,
    axis: usize,
    granularity: i128,
    last_remainders: &'a [u64],
    /// The exact entitlement of each subtree.
    exact_totals: &'a [Rational],
    shares: &'a mut [GroupShare],
    /// The whole-unit entitlement of each subtree so far.
    rounded_totals: Vec<i128>,
}

/// A member's claim on remainders. The lowest is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    /// The member lost nothing to rounding, or has been compensated.
    has_no_fraction: bool,
    /// A member that is using a remainder keeps it. Reassigning it before it is free would take a
    /// unit from another group's entitlement.
    has_no_remainder: bool,
    last_remainder: u64,
    fraction: Reverse<u64>,
    /// `None` for the demands in the group itself.
    child: Option<GroupId>,
    max_units: i128,
}

impl<'a> RemainderAllocator<'a> {
    pub fn new(
        quotas: &'a Quotas,
        axis: usize,
        last_remainders: &'a [u64],
        exact_totals: &'a [Rational],
        shares: &'a mut [GroupShare],
    ) -> Self {
        let rounded_totals = shares.iter().map(|share| share.rounded).collect();
        Self {
            quotas,
            axis,
            granularity: quotas.get_granularity(axis),
            last_remainders,
            exact_totals,
            shares,
            rounded_totals,
        }
    }

    pub fn allocate_all(mut self) {
        for (id, node) in self.quotas.tree.nodes.iter().enumerate().rev() {
            if !node.children.is_empty() {
                self.allocate_units(
                    id,
                    (self.exact_totals[id].floor_to_multiple(1) - self.rounded_totals[id])
                        / self.granularity,
                );
            }
            if let Some(parent) = node.parent {
                self.rounded_totals[parent] += self.rounded_totals[id];
            }
        }
    }

    /// Allocates `units` within the subtree of `id`, and returns the amount that was accepted.
    fn allocate_units(&mut self, id: GroupId, mut units: i128) -> i128 {
        if units <= 0 {
            return 0;
        }
        let mut claims: Vec<Claim> = self.iter_claims(id).collect();
        claims.sort_unstable();
        let mut unit_counts = vec![0; claims.len()];
        loop {
            let open_claims = claims
                .iter()
                .zip(&unit_counts)
                .filter(|(claim, count)| **count < claim.max_units)
                .count();
            if units == 0 || open_claims == 0 {
                break;
            }
            let step = (units / open_claims as i128).max(1);
            for (claim, count) in claims.iter().zip(&mut unit_counts) {
                let extra = step.min(claim.max_units - *count).min(units);
                (*count, units) = (*count + extra, units - extra);
            }
        }
        let mut amount = 0;
        for (claim, count) in claims.into_iter().zip(unit_counts) {
            amount += match claim.child {
                Some(child) => self.allocate_units(child, count),
                None => {
                    let share = &mut self.shares[id];
                    let extra = (count * self.granularity).min(share.requested - share.rounded);
                    share.rounded += extra;
                    extra
                }
            };
        }
        self.rounded_totals[id] += amount;
        amount
    }

    fn iter_claims(&self, id: GroupId) -> impl Iterator<Item = Claim> {
        let children = self.quotas.tree.nodes[id].children.iter();
        children.filter_map(|child| self.get_subtree_claim(*child)).chain(self.get_own_claim(id))
    }

    fn get_own_claim(&self, id: GroupId) -> Option<Claim> {
        let share = &self.shares[id];
        (share.rounded < share.requested).then(|| {
            let fraction = self.quantize_fraction(share.exact, share.rounded);
            Claim {
                has_no_fraction: fraction == 0,
                has_no_remainder: self.quotas.loads[id].used[self.axis] <= share.rounded,
                last_remainder: self.last_remainders[id],
                fraction: Reverse(fraction),
                child: None,
                max_units: (share.requested - share.rounded + self.granularity - 1)
                    / self.granularity,
            }
        })
    }

    /// A subtree inherits `last_remainder` from its first member.
    fn get_subtree_claim(&self, id: GroupId) -> Option<Claim> {
        let node = &self.quotas.tree.nodes[id];
        if node.refuses_surplus(self.axis) {
            return None;
        }
        let merge = |a: Claim, b: Claim| Claim { max_units: a.max_units + b.max_units, ..a.min(b) };
        let first = self.iter_claims(id).reduce(merge)?;
        let max_units = match node.ceiling[self.axis] {
            UNLIMITED => first.max_units,
            ceiling => first.max_units.min((ceiling - self.rounded_totals[id]) / self.granularity),
        };
        let fraction =
            self.quantize_fraction(self.exact_totals[id].to_f64(), self.rounded_totals[id]);
        let (has_no_fraction, fraction) = (fraction == 0, Reverse(fraction));
        (max_units > 0).then_some(Claim {
            has_no_fraction,
            fraction,
            child: Some(id),
            max_units,
            ..first
        })
    }

    /// Returns `exact - rounded` as a fraction of a unit, quantized so that equal fractions tie.
    fn quantize_fraction(&self, exact: f64, rounded: i128) -> u64 {
        const SCALE: f64 = (1 << 24) as f64;
        libm::round((exact - rounded as f64) / self.granularity as f64 * SCALE) as u64
    }
}
