//! Hard limits: `ceiling`, `accept-surplus: false`, `user-limits` and `max-running`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    GroupId, GroupLoad, Quotas, ROOT, WideSize, add_scaled, adjust_count, tree::QuotaTree,
};
use crate::{
    decide::resources::{self, Size},
    fault_injection::is_injected,
    model::{Demand, DemandId, Name, Obstacle, Resources, UserLimit, format_quantity},
};

#[derive(Clone, Copy)]
pub(super) enum UsageKind {
    Used,
    Ending,
}

/// The usage that a limit is compared with.
#[derive(Clone, Debug)]
pub(super) struct LimitAccount {
    pub used: WideSize,
    /// The size of the grants that are ending. They count against limits until their capacity is
    /// free, but not towards entitlements, or their group would be preempted twice for them.
    ending: WideSize,
    /// The ending grant count of each demand. Maintained like `running`.
    ending_counts: BTreeMap<DemandId, i64>,
    /// The grant count of each demand. Maintained only if a limit applies to the account.
    running: BTreeMap<DemandId, i64>,
}

impl LimitAccount {
    pub fn new(axis_count: usize) -> Self {
        let zero: WideSize = std::iter::repeat_n(0, axis_count).collect();
        let (running, ending_counts) = Default::default();
        Self { used: zero.clone(), ending: zero, running, ending_counts }
    }

    /// Returns the amount of `axis` that counts against a limit.
    pub fn get_occupied(&self, axis: usize) -> i128 {
        (self.used[axis] + self.ending[axis]).max(0)
    }

    fn add_usage(&mut self, kind: UsageKind, demand: Option<DemandId>, size: &[i64], units: i64) {
        let (total, counts) = match kind {
            UsageKind::Used => (&mut self.used, &mut self.running),
            UsageKind::Ending => (&mut self.ending, &mut self.ending_counts),
        };
        add_scaled(total, size, units);
        if let Some(demand) = demand {
            adjust_count(counts, demand, units);
        }
    }
}

impl GroupLoad {
    /// Adds `units` grants of `size`, in or under the group `id`, to its accounts.
    pub(super) fn add_usage(
        &mut self,
        tree: &QuotaTree,
        id: GroupId,
        kind: UsageKind,
        demand: &Demand,
        size: &[i64],
        units: i64,
    ) {
        let config = &tree.nodes[id].config;
        let is_limited = config.max_running.is_some()
            || !config.ceiling.is_empty()
            || config.accept_surplus == Some(false);
        self.subtree.add_usage(kind, is_limited.then_some(demand.id), size, units);
        if let Some((entry, _)) = find_user_limit(tree, id, &demand.user) {
            let name = get_account_name(entry, &demand.user);
            let account =
                self.users.entry(name.into()).or_insert_with(|| LimitAccount::new(size.len()));
            account.add_usage(kind, Some(demand.id), size, units);
            if account.running.is_empty() && account.ending_counts.is_empty() {
                self.users.remove(name);
            }
        }
    }
}

/// Returns the `user-limits` entry of group `id` for `user`: the user's own, a team's, or `*`.
fn find_user_limit<'a>(
    tree: &'a QuotaTree,
    id: GroupId,
    user: &str,
) -> Option<(&'a Name, &'a UserLimit)> {
    let limits = &tree.nodes[id].config.user_limits;
    if limits.is_empty() {
        return None;
    }
    let mut teams = limits.range(Name::new_static("@")..Name::new_static("A"));
    (if user.starts_with('@') { None } else { limits.get_key_value(user) })
        .or_else(|| teams.find(|(team, _)| tree.policy.covers(team, user)))
        .or_else(|| limits.get_key_value("*"))
}

fn get_account_name<'a>(entry: &'a str, user: &'a str) -> &'a str {
    if entry == "*" { user } else { entry }
}

/// Identifies the usage that limits apply to: a group's subtree, or one user or team in it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitId {
    /// The group that sets the limits.
    pub group: GroupId,
    /// The user or `@team`. `None` for the whole subtree.
    pub account: Option<Name>,
}

/// The limits on one [`LimitId`]. Sizes have one more axis, which counts running demands.
pub struct LimitUsage<'a> {
    /// The usage that is limited.
    pub id: LimitId,
    /// Negative if a limit was lowered below its usage.
    pub headroom: Size,
    account: Option<&'a LimitAccount>,
}

impl LimitUsage<'_> {
    /// Iterates over the demands whose grants count against the limits.
    pub fn iter_demands(&self) -> impl Iterator<Item = DemandId> {
        let accounts = self.account.into_iter();
        accounts.flat_map(|it| it.running.keys().merge(it.ending_counts.keys()).dedup().copied())
    }

    /// Whether some resource is above its limit, and grants that are ending have some of it.
    pub fn is_overdrawn_by_ending(&self) -> bool {
        self.account.is_some_and(|account| {
            account.ending.iter().zip(&self.headroom).any(|(ending, rest)| *ending > 0 && *rest < 0)
        })
    }

    /// Returns what granting `size` to `demand` takes of the headroom.
    pub fn to_amount(&self, demand: DemandId, size: &[i64]) -> Size {
        let is_running = self.account.is_some_and(|account| account.running.contains_key(&demand));
        size.iter().copied().chain([i64::from(!is_running)]).collect()
    }
}

/// One hard limit, with the usage that it applies to.
pub(super) struct Limit<'a> {
    pub group: GroupId,
    pub kind: LimitKind<'a>,
    pub max_amounts: WideSize,
    pub max_running: Option<u32>,
    /// `None` if nothing is in use.
    account: Option<&'a LimitAccount>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LimitKind<'a> {
    Ceiling,
    Surplus,
    Running,
    /// Holds the key of the `user-limits` entry.
    User(&'a Name),
}

impl Limit<'_> {
    fn get_headroom(&self, axis: usize) -> i128 {
        (self.max_amounts[axis] - self.account.map_or(0, |account| account.get_occupied(axis)))
            .max(0)
    }

    fn allows(&self, demand: DemandId, size: &[i64]) -> bool {
        let running = self.account.map(|account| &account.running);
        let may_run = self.max_running.is_none_or(|max| {
            running.map_or(0, BTreeMap::len) < max as usize
                || running.is_some_and(|running| running.contains_key(&demand))
        });
        let fits = |axis: usize| i128::from(size[axis]) <= self.get_headroom(axis);
        may_run && (0..size.len()).all(fits)
    }

    fn to_obstacle(&self, tree: &QuotaTree, user: &str) -> Obstacle {
        let user = matches!(self.kind, LimitKind::User(_)).then(|| user.into());
        Obstacle { user, ..tree.build_obstacle(self.group, Some(self.format_setting(tree))) }
    }

    /// Returns the name of the setting that defines the limit.
    pub fn format_setting(&self, tree: &QuotaTree) -> Name {
        let key = match self.kind {
            LimitKind::Ceiling => "ceiling",
            LimitKind::Surplus => "accept-surplus",
            LimitKind::Running => "max-running",
            LimitKind::User(entry) => &format!("user-limits[{entry}]"),
        };
        tree.format_setting(self.group, key)
    }
}

impl Quotas {
    /// Whether `group` or an ancestor has a hard limit.
    pub fn has_limits(&self, group: GroupId) -> bool {
        self.tree.nodes[group].has_limits && !is_injected("caps-ignored")
    }

    /// Returns the demands that count against some `max-running`.
    pub fn list_running_demands(&self) -> BTreeSet<DemandId> {
        let limited = self.loads.iter().zip(&self.tree.nodes).filter(|(_, node)| {
            let mut user_limits = node.config.user_limits.values();
            node.config.max_running.is_some() || user_limits.any(|it| it.max_running.is_some())
        });
        let accounts = limited.flat_map(|(load, _)| load.users.values().chain([&load.subtree]));
        accounts.flat_map(|account| account.running.keys().copied()).collect()
    }

    /// Returns the state of the limits on `user` in `group`.
    pub fn list_limit_usages<'a>(&'a self, group: GroupId, user: &'a str) -> Vec<LimitUsage<'a>> {
        let mut usages: Vec<LimitUsage<'a>> = Vec::new();
        for limit in self.iter_limits(group, Some(user)) {
            let account_name = match limit.kind {
                LimitKind::User(entry) => Some(get_account_name(entry, user).into()),
                _ => None,
            };
            let id = LimitId { group: limit.group, account: account_name };
            let running_count = limit.account.map_or(0, |account| account.running.len() as i64);
            let amounts = limit.max_amounts.iter().enumerate().map(|(axis, max)| {
                let used = limit.account.map_or(0, |account| account.get_occupied(axis));
                i64::try_from(max - used).unwrap_or(i64::MAX)
            });
            let slots = limit.max_running.map_or(i64::MAX, |max| i64::from(max) - running_count);
            let headroom: Size = amounts.chain([slots]).collect();
            match usages.last_mut().filter(|last| last.id == id) {
                Some(last) => last.headroom = resources::min_by_axis(&last.headroom, &headroom),
                None => usages.push(LimitUsage { id, headroom, account: limit.account }),
            }
        }
        usages
    }

    /// Returns how much more `user` may use in `group`, or `None` if no hard limit applies.
    pub fn get_user_headroom(&self, group: GroupId, user: &str) -> Option<Size> {
        self.has_limits(group).then(|| get_min_headroom(self.iter_limits(group, Some(user))))?
    }

    /// As [`Self::get_user_headroom`], but ignores `user-limits`.
    pub fn get_group_headroom(&self, group: GroupId) -> Option<Size> {
        self.has_limits(group).then(|| get_min_headroom(self.iter_limits(group, None)))?
    }

    /// Returns the first hard limit that granting `size` to `demand` would exceed.
    pub fn find_exceeded_limit(
        &self,
        group: GroupId,
        demand: &Demand,
        size: &[i64],
    ) -> Option<Obstacle> {
        let mut limits = self.iter_limits(group, Some(&demand.user));
        Some(
            limits
                .find(|limit| !limit.allows(demand.id, size))?
                .to_obstacle(&self.tree, &demand.user),
        )
    }

    /// As [`Self::find_exceeded_limit`], once the grants that are ending have ended.
    pub fn find_lasting_limit(
        &self,
        group: GroupId,
        demand: &Demand,
        size: &[i64],
    ) -> Option<Obstacle> {
        let mut limits = self.iter_limits(group, Some(&demand.user)).map(|mut limit| {
            if let Some(account) = limit.account {
                for (max, ending) in limit.max_amounts.iter_mut().zip(&account.ending) {
                    *max = max.saturating_add(*ending);
                }
            }
            limit
        });
        let exceeded = limits.find(|limit| !limit.allows(demand.id, size))?;
        Some(exceeded.to_obstacle(&self.tree, &demand.user))
    }

    /// Names the first setting behind `id`, which is one of the limits on `user` in `group`.
    pub fn describe_limit(&self, id: &LimitId, group: GroupId, user: &str) -> Obstacle {
        let mut limits = self.iter_limits(group, Some(user));
        let limit = limits.find(|it| {
            it.group == id.group && matches!(it.kind, LimitKind::User(_)) == id.account.is_some()
        });
        limit.map_or_default(|limit| limit.to_obstacle(&self.tree, user))
    }

    /// Iterates over the limits on `user` in `group`, from `group` up to the root.
    pub(super) fn iter_limits<'a>(
        &'a self,
        group: GroupId,
        user: Option<&'a str>,
    ) -> impl Iterator<Item = Limit<'a>> {
        let tree = &*self.tree;
        let autoregroup = tree.nodes[group].config.autoregroup;
        tree.iter_path(group).take_while(|id| tree.nodes[*id].has_limits).flat_map(move |group| {
            let (node, load) = (&tree.nodes[group], &self.loads[group]);
            let limit = |kind, max_amounts, max_running| {
                let account = Some(&load.subtree);
                Limit { group, kind, max_amounts, max_running, account }
            };
            let refuses_surplus = node.config.accept_surplus == Some(false) && !autoregroup;
            let max_running = node.config.max_running;
            let unlimited = || tree.to_limits(&Resources::default());
            let user_limit =
                user.and_then(|user| Some((user, find_user_limit(tree, group, user)?)));
            let limits = [
                (!node.config.ceiling.is_empty())
                    .then(|| limit(LimitKind::Ceiling, node.ceiling.clone(), None)),
                refuses_surplus
                    .then(|| limit(LimitKind::Surplus, node.surplus_limit.clone(), None)),
                max_running.map(|_| limit(LimitKind::Running, unlimited(), max_running)),
                user_limit.map(|(user, (key, entry))| Limit {
                    account: load.users.get(get_account_name(key, user)),
                    ..limit(LimitKind::User(key), tree.to_limits(&entry.ceiling), entry.max_running)
                }),
            ];
            limits.into_iter().flatten()
        })
    }

    /// Whether `group` or an ancestor refuses surplus and has reached its quota.
    pub(super) fn is_at_surplus_limit(&self, group: GroupId) -> bool {
        self.is_at_limit(group, |id| &self.tree.nodes[id].surplus_limit)
    }

    /// Whether `group` or an ancestor has reached its ceiling.
    pub(super) fn is_at_ceiling(&self, group: GroupId) -> bool {
        self.is_at_limit(group, |id| &self.tree.nodes[id].ceiling)
    }

    fn is_at_limit<'a>(&self, group: GroupId, get_limit: impl Fn(GroupId) -> &'a WideSize) -> bool {
        let requested_axes =
            (0..self.tree.pool.len()).filter(|axis| self.loads[group].waiting[*axis] > 0);
        self.tree.iter_path(group).take_while(|id| self.tree.nodes[*id].has_limits).any(|id| {
            let used = &self.loads[id].subtree.used;
            let exceeds = |axis| used[axis] + self.get_granularity(axis) > get_limit(id)[axis];
            requested_axes.clone().any(exceeds)
        })
    }

    /// Returns the warnings that `apply` prints about the quota tree.
    pub fn list_warnings(&self) -> Vec<String> {
        let tree = &*self.tree;
        let mut capped_at_zero: BTreeMap<&Name, Vec<&str>> = BTreeMap::new();
        let mut warnings = Vec::new();
        for (id, node) in tree.nodes.iter().enumerate() {
            let name = &tree.names[id];
            for &axis in &tree.divided_axes {
                if tree.pool[axis] > 0 && node.surplus_limit[axis] == 0 && !node.config.autoregroup
                {
                    capped_at_zero.entry(&tree.axes.names()[axis]).or_default().push(name);
                }
            }
            let is_unknown =
                |resource: &Name| !tree.pool.is_empty() && !tree.axes.names().contains(resource);
            let ceilings = node.config.user_limits.values().map(|limit| &limit.ceiling);
            let limited = ceilings.chain([&node.config.ceiling]).flat_map(|ceiling| ceiling.iter());
            for resource in limited.map(|(resource, _)| resource).unique() {
                if is_unknown(resource) {
                    warnings
                        .push(format!("a ceiling of {name} is on {resource}, which no host has"));
                }
            }
            let Some(quota) = &node.config.quota else { continue };
            if !quota.is_empty() && quota.iter().all(|(resource, _)| is_unknown(resource)) {
                warnings
                    .push(format!("the quota of {name} is of nothing that hosts have: {quota}"));
            }
            if let Some(parent) =
                node.parent.filter(|id| *id != ROOT).map(|id| &tree.nodes[id].config)
                && parent.quota.is_none()
                && parent.share.is_none()
                && let Some((resource, amount)) = quota.iter().find(|(_, amount)| *amount > 0)
            {
                let (amount, parent) = (format_quantity(resource, amount), &parent.name);
                warnings.push(format!(
                    "{name} gets none of its quota of {amount} {resource}, since {parent} has no quota"
                ));
            }
        }
        warnings.extend(capped_at_zero.into_iter().map(|(resource, names)| {
            format!(
                "capped at zero {resource}, as surplus is refused and the quota is under one: {}",
                names.join(", ")
            )
        }));
        warnings
    }
}

fn get_min_headroom<'a>(limits: impl Iterator<Item = Limit<'a>>) -> Option<Size> {
    let headrooms = limits.map(|limit| -> Size {
        let axes = 0..limit.max_amounts.len();
        axes.map(|axis| i64::try_from(limit.get_headroom(axis)).unwrap_or(i64::MAX)).collect()
    });
    headrooms.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| a.min(b)).collect())
}
