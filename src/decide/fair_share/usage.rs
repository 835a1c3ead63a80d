//! Usage by user, group and label, with exponential decay.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    decide::resources::FULL_SHARE,
    model::{Config, Demand, Name, Span, Timestamp},
    state::Grant,
};

/// Moving averages of dominant shares, scaled to [`FULL_SHARE`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DecayedUsage {
    /// No result depends on the map's order.
    users: FxHashMap<Name, UsageAccount>,
    /// Keyed by the name in the demand, so that a group declared later keeps its history.
    groups: BTreeMap<Name, UsageAccount>,
    labels: FxHashMap<Name, UsageAccount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct UsageAccount {
    /// The share currently in use.
    share: i64,
    /// The exponential moving average of `share` at time `at`.
    average: f64,
    at: Timestamp,
}

impl UsageAccount {
    fn compute_average(&self, now: Timestamp, half_life: Span) -> f64 {
        if now <= self.at {
            return self.average;
        }
        // `libm` gives the same bits on every platform, which replay requires.
        let decay = libm::exp2(-(now - self.at).secs_f64() / half_life.secs_f64());
        self.average * decay + self.share as f64 * (1.0 - decay)
    }

    fn set_share(&mut self, share: i64, now: Timestamp, half_life: Span) {
        *self = Self { share, average: self.compute_average(now, half_life), at: now };
    }
}

impl DecayedUsage {
    /// Adds `share`, which may be negative, to the user, the group and the label of `grant`.
    pub(super) fn add_share(
        &mut self,
        config: &Config,
        now: Timestamp,
        (grant, demand, share): (&Grant, &Demand, i64),
    ) {
        let user = self.users.entry(demand.user.clone()).or_default();
        let group = self.groups.entry(demand.group.clone()).or_default();
        for account in [user, group, self.labels.entry(grant.label.clone()).or_default()] {
            account.set_share(account.share + share, now, config.policy.half_life);
        }
    }

    /// Replaces the current shares with those of `grants`, and drops accounts that decayed to 0.
    pub(super) fn recompute_shares<'a>(
        &mut self,
        config: &Config,
        now: Timestamp,
        grants: impl Iterator<Item = (&'a Grant, &'a Demand, i64)>,
    ) {
        let reset_share = |_: &Name, account: &mut UsageAccount| {
            account.set_share(0, now, config.policy.half_life);
            account.average >= 1.0
        };
        self.users.retain(reset_share);
        self.groups.retain(reset_share);
        self.labels.retain(reset_share);
        for usage in grants {
            self.add_share(config, now, usage);
        }
    }

    /// Returns the average share and the current share of `user`.
    pub(super) fn get_user_usage(&self, user: &str, now: Timestamp, half_life: Span) -> (f64, f64) {
        let account = self.users.get(user);
        account.map_or((0.0, 0.0), |it| (it.compute_average(now, half_life), it.share as f64))
    }

    /// Returns an upper bound on the average share of one label in one group.
    pub(super) fn get_queue_average(
        &self,
        label: &str,
        group: &str,
        now: Timestamp,
        half_life: Span,
    ) -> f64 {
        let [label, group] = [self.labels.get(label), self.groups.get(group)]
            .map(|account| account.map_or(0.0, |it| it.compute_average(now, half_life)));
        label.min(group)
    }

    /// Iterates over the names of the groups that have used anything at or after `since`.
    pub(in crate::decide) fn iter_active_groups(
        &self,
        since: Timestamp,
    ) -> impl Iterator<Item = &Name> {
        self.groups
            .iter()
            .filter(move |(_, it)| it.share > 0 || it.at >= since)
            .map(|(name, _)| name)
    }

    /// Iterates over each group name and its average usage as a fraction of the pool.
    pub(in crate::decide) fn iter_group_fractions(
        &self,
        now: Timestamp,
        half_life: Span,
    ) -> impl Iterator<Item = (&Name, f64)> {
        let groups = self.groups.iter();
        groups.map(move |(name, it)| (name, it.compute_average(now, half_life) / FULL_SHARE as f64))
    }
}
