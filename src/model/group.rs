//! Groups: the nodes of the quota tree.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Name, Resources, Span, check_name, is_default,
    placement::{Requires, check_requires},
    words,
};
use crate::{Error, Result};

/// The smallest share above zero.
const LEAST_SHARE: f64 = 1e-12;

/// A group as the config describes it. The root has the empty name and is never declared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Group {
    /// Its path from the root, joined with dots.
    pub name: Name,
    /// A fixed quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Resources>,
    /// A quota as a fraction of what fixed quotas leave of the parent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// The most that it and the groups under it may use. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub ceiling: Resources,
    /// Whether it may use more than its quota when others leave room. Absent: it may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept_surplus: Option<bool>,
    /// Whether, though surplus is refused, it may have what is still free after every other group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub autoregroup: bool,
    /// Among siblings, surplus goes to the highest first. That of the highest waiting group under
    /// it is added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// Whether the priorities of the groups under it count only among themselves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority_fence: bool,
    /// How it and the groups under it take part in preemption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preemption: Preemption,
    /// Stands for `policy.preempt-delay` here and below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preempt_delay: Option<Span>,
    /// The most demands that may have grants at once, here and below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    /// Overrides `policy.max-priority` here and below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<i32>,
    /// Overrides `policy.default-limit` here and below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_limit: Option<Span>,
    /// Overrides `policy.max-limit` here and below.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_limit: Option<Span>,
    /// Limits on users, here and below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user_limits: UserLimits,
    /// Who may ask here and below, besides those listed further up: users, `@team` or `*`. With no
    /// list here or above, anyone may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitters: Option<Vec<Name>>,
    /// Attributes that hosts must have to serve demands here and below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Requires,
}

impl Group {
    /// Refuses a group that contradicts itself or breaks a limit.
    pub fn check(&self) -> Result<()> {
        check_name("group", &self.name)?;
        if self.name.split('.').any(str::is_empty) {
            return Err(Error::bad_input("a group's name has a word on both sides of each dot"));
        }
        match self.share {
            Some(_) if self.quota.is_some() => {
                return Err(Error::bad_input("it has both a quota and a share; give only one"));
            }
            Some(share) if share != 0.0 && !(LEAST_SHARE..=1.0).contains(&share) => {
                return Err(Error::bad_input(format!("share is {share}; it must be from 0 to 1"))
                    .hint("a share is a fraction of the parent: write 30% as 0.3"));
            }
            _ => {}
        }
        self.quota.iter().chain([&self.ceiling]).try_for_each(Resources::check)?;
        check_requires(&self.requires).map_err(|error| error.at("requires"))?;
        check_people(self.submitters.iter().flatten())?;
        check_time_limits(self.default_limit, self.max_limit)?;
        check_user_limits(&self.user_limits)
    }
}

words! {
    /// How a subtree takes part in preemption.
    #[derive(Default)]
    pub enum Preemption {
        /// It may take grants and lose them.
        #[default]
        Allowed = "allowed",
        /// Its groups take grants only from each other.
        Fence = "fence",
        /// It never loses a grant.
        Exempt = "exempt",
    }
}

/// Limits by whom they bind: a user; `@team` for its members together; `*` for each other user.
pub type UserLimits = BTreeMap<Name, UserLimit>;

/// The most that a user, or a team together, may have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct UserLimit {
    /// Of each resource that is named.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub ceiling: Resources,
    /// Demands with grants at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
}

/// Validates the `default-limit` and `max-limit` of one group, or of the policy.
pub(super) fn check_time_limits(default: Option<Span>, max: Option<Span>) -> Result<()> {
    let message = match (default, max) {
        (Some(Span::ZERO), _) => "default-limit must be above zero".to_owned(),
        (_, Some(Span::ZERO)) => "max-limit must be above zero".to_owned(),
        (Some(default), Some(max)) if default > max => {
            format!("default-limit {default} exceeds max-limit {max}")
        }
        _ => return Ok(()),
    };
    Err(Error::bad_input(message))
}

pub(super) fn check_user_limits(limits: &UserLimits) -> Result<()> {
    check_people(limits.keys())?;
    limits.values().try_for_each(|limit| limit.ceiling.check())
}

pub(super) fn check_people<'a>(names: impl IntoIterator<Item = &'a Name>) -> Result<()> {
    names.into_iter().try_for_each(|name| check_name("user", name))
}

/// One way to choose the group of a new demand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct GroupRule {
    /// The group, in which `{group}` stands for the one asked for and `{user}` for who asks.
    pub to: Name,
    /// How much of that name may be undeclared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undeclared: Undeclared,
    /// Whom it applies to: users or `@team`. Absent: everyone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<Name>>,
    /// Whom it does not apply to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub except: Vec<Name>,
}

impl GroupRule {
    /// Stands in [`Self::to`] for the group that the demand names.
    pub const GROUP: &str = "{group}";
    /// Stands in [`Self::to`] for the demand's user.
    pub const USER: &str = "{user}";

    pub(super) fn check(&self) -> Result<()> {
        check_name("group", &self.to)?;
        if self.to.replacen(Self::GROUP, "", 1).replace(Self::USER, "").contains(['{', '}']) {
            let (to, group, user) = (&self.to, Self::GROUP, Self::USER);
            return Err(Error::bad_input(format!("`{to}` may hold {user}, and {group} once")));
        }
        check_people(self.users.iter().flatten().chain(&self.except))
    }
}

words! {
    /// How much of the name that a [`GroupRule`] gives may be undeclared.
    #[derive(Default)]
    pub enum Undeclared {
        /// The group must be declared.
        #[default]
        Nothing = "nothing",
        /// Its parent must be declared.
        Leaf = "leaf",
        /// Any name will do.
        Any = "any",
    }
}

/// What one group may use in a round, as the log stores it. The amounts leave out the groups under
/// it, so those of all groups add up to no more than the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entitlement {
    /// The group. Empty: the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// What it used and waited for.
    #[serde(default)]
    pub requested: Resources,
    /// In whole units.
    pub entitled: Resources,
    /// Counts the entitlements in the log from 1, so that rounds can ration them.
    #[serde(default)]
    pub ordinal: u64,
}
