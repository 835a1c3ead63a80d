//! The per-round budgets of the `proportional` order.

use std::collections::BTreeMap;

use crate::decide::{
    index::Index,
    placement::{LabelId, UnitSpec},
    resources::{self, Size},
};

/// The number of units that each label may be granted.
pub(in crate::decide) type LabelBudgets = BTreeMap<LabelId, u64>;

/// Divides the free capacity as Nodepool did before July 2014: host by host, rounding at each.
/// It keeps no history, so with one free slot the same label always wins.
pub(in crate::decide) fn compute_label_budgets<'a>(
    Index { placer, .. }: &Index,
    queues: impl Iterator<Item = (&'a UnitSpec, u64)>,
) -> LabelBudgets {
    struct Claim<'a> {
        spec: &'a UnitSpec,
        unmet: f64,
        budget: u64,
        /// This and `slots` cover only the hosts not yet visited.
        host_count: usize,
        slots: f64,
    }
    let can_serve = |spec: &UnitSpec, host| placer.is_up(host) && placer.is_feasible(spec, host);
    let count_slots =
        |spec: &UnitSpec, free: &[i64]| resources::count_fitting_units(&spec.size, free) as f64;
    let mut claims: Vec<Claim<'_>> = Vec::new();
    for (spec, units) in queues {
        let hosts = spec.class.feasible.hosts.iter().filter(|host| can_serve(spec, **host));
        let slots = hosts.clone().map(|host| count_slots(spec, placer.free_capacity(*host))).sum();
        let host_count = hosts.count();
        claims.push(Claim { spec, unmet: units as f64, budget: 0, host_count, slots });
    }
    for host in 0..placer.hosts().len() {
        let mut free = Size::from(placer.free_capacity(host));
        let mut asks = Vec::new();
        for (index, claim) in claims.iter_mut().enumerate() {
            if can_serve(claim.spec, host) {
                let slots = count_slots(claim.spec, &free);
                let ask = if claim.slots > 0.0 { slots / claim.slots * claim.unmet } else { 0.0 };
                asks.push((claim.host_count, index, ask));
                (claim.host_count, claim.slots) = (claim.host_count - 1, claim.slots - slots);
            }
        }
        asks.sort_by_key(|(rank, ..)| *rank);
        for (start, &(rank, index, ask)) in asks.iter().enumerate().filter(|(_, ask)| ask.2 > 0.0) {
            let peers = asks[start..].iter().take_while(|(other, ..)| *other == rank);
            let total: f64 = peers.map(|(.., ask)| ask).sum();
            let claim = &mut claims[index];
            let units = ask.round().min((count_slots(claim.spec, &free) * (ask / total)).round());
            resources::add_scaled(&mut free, &claim.spec.size, -(units as i64));
            (claim.unmet, claim.budget) = (claim.unmet - units, claim.budget + units as u64);
        }
    }
    claims.into_iter().map(|claim| (claim.spec.class.label_id, claim.budget)).collect()
}
