//! Rate limiting of the entitlements that the log records.
//!
//! Every arrival can change every entitlement, and all can be recomputed from the state, so the log
//! stores only large changes, within a fixed budget.

use super::{
    GroupId, Quotas,
    entitlement::{EntitlementTable, GroupShare},
};
use crate::{
    model::{Entitlement, Resources, limits},
    state::State,
};

/// The budget is this many records per group, plus one per [`DEMANDS_PER_RECORD`] demands.
const RECORDS_PER_GROUP: u64 = 8;
const DEMANDS_PER_RECORD: u64 = 20;

/// A change is large if it exceeds both one unit and the entitlement divided by this.
const LARGE_CHANGE_DIVISOR: i128 = 10;

pub(super) fn list_changed_entitlements(
    quotas: &Quotas,
    table: &EntitlementTable,
    state: &State,
) -> Vec<Entitlement> {
    if table.by_axis.iter().flatten().all(|share| share.rounded == share.requested) {
        return Vec::new();
    }
    let groups = 0..quotas.loads.len();
    let record_count = state.entitlements.values().map(|it| it.ordinal).max().unwrap_or(0);
    let budget = RECORDS_PER_GROUP * groups.len() as u64 + state.last_demand.0 / DEMANDS_PER_RECORD;
    if record_count >= budget {
        return Vec::new();
    }

    let iter_changes = |group: GroupId| {
        let old = state.entitlements.get(&quotas.tree.names[group]);
        table.iter_shares(group).map(move |(axis, share)| {
            let resource = &quotas.tree.axes.names()[axis];
            let old = old.map_or(0, |old| old.entitled.amount(resource));
            (axis, i128::from(old), i128::from(clamp_to_stored(share.rounded)))
        })
    };
    let is_large = |(axis, old, new): (usize, i128, i128)| {
        (new - old).abs() > quotas.get_granularity(axis).max(new.max(old) / LARGE_CHANGE_DIVISOR)
    };
    if !groups.clone().flat_map(iter_changes).any(is_large) {
        return Vec::new();
    }

    let amounts = |group, get_amount: fn(&GroupShare) -> i128| -> Resources {
        let shares = table.iter_shares(group);
        let amounts = shares.map(|(axis, share)| (axis, clamp_to_stored(get_amount(share))));
        let amounts = amounts.filter(|(_, amount)| *amount > 0);
        amounts.map(|(axis, amount)| (quotas.tree.axes.names()[axis].clone(), amount)).collect()
    };
    let changed = groups.filter(|group| iter_changes(*group).any(|(_, old, new)| old != new));
    let entitlement = |(group, ordinal): (GroupId, u64)| Entitlement {
        group: quotas.tree.names[group].clone(),
        requested: amounts(group, |share| share.requested),
        entitled: amounts(group, |share| share.rounded),
        ordinal,
    };
    changed.zip(record_count + 1..).map(entitlement).collect()
}

fn clamp_to_stored(amount: i128) -> i64 {
    amount.min(limits::QUANTITY.into()) as i64
}
