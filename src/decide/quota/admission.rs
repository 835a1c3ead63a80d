//! Group assignment and admission control for new demands.

use std::sync::Arc;

use super::{GroupId, Quotas, ROOT, limits::LimitKind};
use crate::model::{
    Demand, Group, GroupRule, Name, Refusal, Span, Undeclared, format_quantity, limits,
};

impl Quotas {
    /// Applies `policy.group-rules` to `demand.group`, and adds the `requires` of that group and
    /// its ancestors to the demand.
    pub fn assign_group(&self, demand: &mut Demand) {
        let mut rules = self.tree.policy.group_rules.iter();
        let requested = self.tree.strip_root_prefix(&demand.group);
        if let Some(group) = rules.find_map(|it| self.apply_group_rule(it, requested, &demand.user))
        {
            demand.group = group;
        }
        for id in self.tree.iter_path(self.resolve_group(&demand.group)) {
            let inherited = &self.tree.nodes[id].config.requires;
            if inherited.is_empty() {
                continue;
            }
            let requires = &mut Arc::make_mut(demand.needs.get_or_insert_default()).requires;
            if inherited.keys().any(|key| requires.contains_key(key)) {
                *requires = [("all".into(), serde_json::json!([requires, inherited]))].into();
            } else {
                requires.extend(inherited.clone());
            }
        }
    }

    /// Gives a `demand` without a limit the `default-limit` of its group, capped at `max-limit`.
    /// The group must already be assigned.
    pub fn apply_default_limit(&self, demand: &mut Demand) {
        if demand.limit.is_some() {
            return;
        }
        let group = self.resolve_group(&demand.group);
        let default =
            self.find_setting(group, |it| it.default_limit, self.tree.policy.default_limit);
        let limits = default.into_iter().chain(self.find_max_limit(group));
        demand.limit = limits.map(|(_, limit)| limit).min();
    }

    /// Whether a `max-priority` applies to `group`.
    pub fn has_max_priority(&self, group: &Name) -> bool {
        self.find_max_priority(self.resolve_group(group)).is_some()
    }

    fn find_max_priority(&self, group: GroupId) -> Option<(GroupId, i32)> {
        self.find_setting(group, |it| it.max_priority, self.tree.policy.max_priority)
    }

    fn find_max_limit(&self, group: GroupId) -> Option<(GroupId, Span)> {
        self.find_setting(group, |it| it.max_limit, self.tree.policy.max_limit)
    }

    /// Returns the nearest group on the path to the root that has a setting, with its value.
    fn find_setting<T>(
        &self,
        group: GroupId,
        get_value: impl Fn(&Group) -> Option<T>,
        policy_value: Option<T>,
    ) -> Option<(GroupId, T)> {
        let mut path = self.tree.iter_path(group);
        path.find_map(|id| Some((id, get_value(&self.tree.nodes[id].config)?)))
            .or_else(|| Some((ROOT, policy_value?)))
    }

    /// Describes the `max-priority` or `max-limit` that `demand` exceeds.
    fn describe_exceeded_maximum(&self, group: GroupId, demand: &Demand) -> Option<String> {
        if let Some((id, max)) = self.find_max_priority(group)
            && demand.priority > max
        {
            let setting = self.tree.format_setting(id, "max-priority");
            return Some(format!("its priority is {}, and {setting} is {max}", demand.priority));
        }
        let ((id, max), limit) = (self.find_max_limit(group)?, demand.limit?);
        (limit > max).then(|| {
            let setting = self.tree.format_setting(id, "max-limit");
            format!("its limit is {limit}, and {setting} is {max}")
        })
    }

    /// Returns why the group of `demand` can never serve it. `atomic_size` is the largest amount
    /// that must be granted in one step: a unit, or a whole gang.
    pub fn find_refusal(&self, demand: &Demand, atomic_size: &[i64]) -> Option<Refusal> {
        let group = self.resolve_group(&demand.group);
        let user = if demand.user.is_empty() { "an unnamed user" } else { &demand.user };
        let rules = &self.tree.policy.group_rules;
        let reason = if !self.may_submit(group, &demand.user) {
            let lists = self.iter_submitter_lists(group);
            let lists = lists.map(|(id, list)| {
                format!("{} is [{}]", self.tree.format_setting(id, "submitters"), list.join(", "))
            });
            format!("{user} may not ask here: {}", lists.collect::<Vec<_>>().join(" and "))
        } else if !rules.is_empty() && !rules.iter().any(|it| self.matches_group_rule(it, demand)) {
            format!("none of policy.group-rules gives {user} a group")
        } else {
            self.describe_exceeded_maximum(group, demand)
                .or_else(|| self.describe_exceeded_limit(group, demand, atomic_size))?
        };
        let group = if demand.group.is_empty() { "root".into() } else { demand.group.clone() };
        Some(Refusal::Group { group, reason })
    }

    /// Whether the `submitters` lists allow `user` to submit demands in `group`.
    pub fn may_submit(&self, group: GroupId, user: &str) -> bool {
        let mut lists = self.iter_submitter_lists(group).peekable();
        lists.peek().is_none() || lists.any(|(_, list)| self.is_user_listed(list, user))
    }

    fn iter_submitter_lists(&self, group: GroupId) -> impl Iterator<Item = (GroupId, &[Name])> {
        let list = |id: GroupId| Some((id, self.tree.nodes[id].config.submitters.as_deref()?));
        self.tree.iter_path(group).filter_map(list)
    }

    fn is_user_listed(&self, list: &[Name], user: &str) -> bool {
        list.iter().any(|entry| self.tree.policy.covers(entry, user))
    }

    /// Ignores surplus limits: they change with the pool, so a demand above one waits instead.
    fn describe_exceeded_limit(
        &self,
        group: GroupId,
        demand: &Demand,
        atomic_size: &[i64],
    ) -> Option<String> {
        let limits = self.iter_limits(group, Some(&demand.user));
        limits.filter(|limit| limit.kind != LimitKind::Surplus).find_map(|limit| {
            if limit.max_running == Some(0) {
                return Some(format!("{} lets no demand run", limit.format_setting(&self.tree)));
            }
            let axis = (0..atomic_size.len())
                .find(|axis| i128::from(atomic_size[*axis]) > limit.max_amounts[*axis])?;
            let resource = &self.tree.axes.names()[axis];
            let requested = format_quantity(resource, atomic_size[axis]);
            let max = format_quantity(resource, limit.max_amounts[axis]);
            let rule = limit.format_setting(&self.tree);
            Some(format!("it needs {requested} {resource} at once, and {rule} allows {max}"))
        })
    }

    /// Returns the group that `rule` maps `requested` to for `user`, if the result is valid.
    fn apply_group_rule(&self, rule: &GroupRule, requested: &str, user: &str) -> Option<Name> {
        let applies = rule.users.as_ref().is_none_or(|users| self.is_user_listed(users, user));
        if !applies || self.is_user_listed(&rule.except, user) {
            return None;
        }
        let name = match split_group_template(rule, user) {
            (prefix, Some(suffix)) => format!("{prefix}{requested}{suffix}"),
            (name, None) => name,
        };
        let required_group = match rule.undeclared {
            Undeclared::Nothing => &name,
            Undeclared::Leaf => name.rsplit_once('.').map_or("", |(parent, _)| parent),
            Undeclared::Any => "",
        };
        let is_usable = name.len() <= limits::NAME_BYTES
            && !name.split('.').any(str::is_empty)
            && self.tree.find_declared_group(required_group).is_some()
            && self.may_submit(self.resolve_group(&name), user);
        is_usable.then(|| name.into())
    }

    /// Whether `rule` could have produced `demand.group`.
    fn matches_group_rule(&self, rule: &GroupRule, demand: &Demand) -> bool {
        let requested = match split_group_template(rule, &demand.user) {
            (prefix, Some(suffix)) => {
                demand.group.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix))
            }
            (_, None) => Some(""),
        };
        let group = requested.and_then(|name| self.apply_group_rule(rule, name, &demand.user));
        group.as_ref() == Some(&demand.group)
    }
}

/// Substitutes `user` in `rule.to`, and splits the result at `{group}`.
fn split_group_template(rule: &GroupRule, user: &str) -> (String, Option<String>) {
    // A dot in a user's name would otherwise start a subgroup.
    let fill = |text: &str| text.replace(GroupRule::USER, &user.replace('.', "_"));
    match rule.to.split_once(GroupRule::GROUP) {
        Some((prefix, suffix)) => (fill(prefix), Some(fill(suffix))),
        None => (fill(&rule.to), None),
    }
}
