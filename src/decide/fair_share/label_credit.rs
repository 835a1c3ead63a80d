//! Credit accounts that order the labels of one group.
//!
//! Each grant's dominant share is divided, by weight, among the waiting labels that its host could
//! serve, and the granted label pays what the others receive. The highest credit is scheduled next.
//! Credit moves only between labels that compete for a host, so churn on other hosts cannot change
//! their ratio, as it would with one virtual clock for the whole pool.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    decide::{index::Index, placement::LabelId, resources},
    event::Granted,
    model::{GrantId, Label, Name, RoundId},
    state::State,
};

/// Credit for a dominant share of 1. It is divisible by every sum of small weights, so a ratio such
/// as 4:1 repeats exactly, with no rounding drift.
const CREDIT_PER_SHARE: i128 = 720_720 * 1_000_000_000;

pub(in crate::decide) fn get_weight_thousandths(label: &Label) -> i64 {
    (label.weight() * 1000.0).round() as i64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::decide) struct LabelAccount {
    pub credit: i128,
    pub last_grant: GrantId,
    pub last_round: RoundId,
}

/// Sorted by label id, the order in which rounds and charges iterate over them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::decide) struct LabelAccounts(Vec<(LabelId, LabelAccount)>);

impl LabelAccounts {
    /// Returns the account of `label`. `hint` is the index to try first; it is advanced past it.
    #[inline]
    pub fn get(&self, label: LabelId, hint: &mut usize) -> LabelAccount {
        self.find_index(label, hint).map(|index| self.0[index].1).unwrap_or_default()
    }

    #[inline]
    fn get_or_insert(&mut self, label: LabelId, hint: &mut usize) -> &mut LabelAccount {
        let index = self.find_index(label, hint).unwrap_or_else(|index| {
            self.0.insert(index, (label, LabelAccount::default()));
            index
        });
        &mut self.0[index].1
    }

    #[inline]
    fn find_index(&self, label: LabelId, hint: &mut usize) -> Result<usize, usize> {
        let index = match self.0.get(*hint) {
            Some((other, _)) if *other == label => Ok(*hint),
            _ => self.0.binary_search_by_key(&label, |(other, _)| *other),
        };
        *hint = index.map_or_else(|index| index, |index| index + 1);
        index
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::decide) struct LabelCredits {
    /// The accounts of demands, by declared group. No result depends on the map's order.
    groups: FxHashMap<Name, LabelAccounts>,
    /// The accounts of unmet min-ready.
    warm_pool: LabelAccounts,
}

/// A waiting label that the granted host could also have served.
struct Competitor {
    label: LabelId,
    weight: i64,
    /// The dominant share of one of its units.
    share: i64,
}

impl LabelCredits {
    /// Returns the accounts of `group`, or those of the warm pool if it is `None`.
    pub fn get_accounts(&self, group: Option<&Name>) -> Option<&LabelAccounts> {
        group.map_or(Some(&self.warm_pool), |group| self.groups.get(group))
    }

    /// Moves the credit for `granted`. Must be called before that event is folded.
    pub fn charge_grant(&mut self, state: &State, index: &Index, granted: &Granted) {
        let placer = &index.placer;
        let Some(host) = placer.find_host_id(&granted.host) else { return };
        let Some(label) = placer.find_label_id(&granted.label) else { return };
        let demand = granted.demand.and_then(|id| state.demands.get(&id)).map(|live| &live.demand);
        let mut competitors = SmallVec::<Competitor, 32>::new();
        let accounts = if let Some(demand) = demand {
            let group = index.quotas.resolve_group(&demand.group);
            competitors.reserve(index.queues.get_queues(group).len());
            for queue in index.queues.get_queues(group) {
                if let Some(share) =
                    index.queues.find_competing_share(queue, demand.priority, placer, host)
                {
                    let (label, weight) = (queue.label, queue.weight);
                    competitors.push(Competitor { label, weight, share });
                }
            }
            self.groups.entry(index.quotas.names()[group].clone()).or_default()
        } else {
            for pool in index.warm_pools.values().filter(|pool| pool.count_missing() > 0) {
                let (spec, weight) = (&pool.unit.spec, pool.weight);
                if placer.is_feasible(spec, host) {
                    let (label, share) = (spec.class.label_id, spec.share);
                    competitors.push(Competitor { label, weight, share });
                }
            }
            &mut self.warm_pool
        };

        let to_credit = |share: i64| i128::from(share) * CREDIT_PER_SHARE;
        let others = competitors.iter().filter(|competitor| competitor.label != label);
        let weight_sum = index.weights[label as usize] + others.map(|it| it.weight).sum::<i64>();
        let size = placer.axes().to_size(&granted.resources);
        let charge =
            to_credit(resources::compute_dominant_share(&size, placer.total_allocatable()));
        let per_weight = charge / i128::from(weight_sum.max(1));
        let old_credit = accounts.get(label, &mut 0).credit;
        let (mut paid, mut hint) = (0, 0);
        for competitor in &competitors {
            let account = accounts.get_or_insert(competitor.label, &mut hint);
            // A competitor with this `lead` was tried first and did not fit. With unbounded credit
            // it would starve the other labels once it does fit.
            let lead = account.credit - old_credit;
            if competitor.label != label && (lead < charge || lead < to_credit(competitor.share)) {
                account.credit += per_weight * i128::from(competitor.weight);
                paid += per_weight * i128::from(competitor.weight);
            }
        }
        let (credit, last_grant, last_round) = (old_credit - paid, granted.grant, granted.round);
        *accounts.get_or_insert(label, &mut 0) = LabelAccount { credit, last_grant, last_round };
    }

    /// Drops the accounts of removed labels and groups, and scales credit down when the pool grows:
    /// a lead of one unit in 10 must not become a lead of 100 units in 1000.
    pub fn rescale(&mut self, state: &State, old: &Index, new: &Index) {
        let (old, new) = (&old.placer, &new.placer);
        let ratios =
            old.axes().names().iter().zip(old.total_allocatable()).filter_map(|(name, from)| {
                let to = new.total_allocatable()[new.axes().names().binary_search(name).ok()?];
                (*from > 0 && to > *from).then(|| *from as f64 / to as f64)
            });
        let factor = ratios.min_by(f64::total_cmp);
        let new_ids: Vec<_> =
            old.config().labels.keys().map(|name| new.find_label_id(name)).collect();
        self.groups.retain(|name, _| name.is_empty() || state.config.groups.contains_key(name));
        for accounts in self.groups.values_mut().chain([&mut self.warm_pool]) {
            accounts.0.retain_mut(|(label, account)| {
                if let Some(factor) = factor {
                    account.credit = (account.credit as f64 * factor) as i128;
                }
                new_ids.get(*label as usize).copied().flatten().map(|id| *label = id).is_some()
            });
        }
    }
}
