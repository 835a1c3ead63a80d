//! The settings that apply to every round.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    GroupRule, Name, Span, UserLimits, check_name,
    group::{check_people, check_time_limits, check_user_limits},
    limits, words,
};
use crate::{Error, Result};

words! {
    /// Whose turn it is among the queues of one group.
    #[derive(Default)]
    pub enum Order {
        /// Weighted turns among labels, and turns by recent use among users.
        #[default]
        Fair = "fair",
        /// By arrival.
        Fifo = "fifo",
        /// As `fair`, with groups too ranked by recent use against their share.
        FairShare = "fair-share",
        /// A seeded draw, weighted by how many units each label waits for.
        Lottery = "lottery",
        /// The label that has gone longest without a grant takes all that it waits for.
        RoundRobin = "round-robin",
        /// Nodepool's original rounding, which starves small labels. For reproducing that.
        Proportional = "proportional",
    }
}

words! {
    /// The usage up to which a group preempts others, and above which it can be preempted.
    #[derive(Default)]
    pub enum PreemptUpTo {
        /// Its quota.
        #[default]
        Guarantee = "guarantee",
        /// Its quota plus its part of the surplus.
        Entitlement = "entitlement",
    }
}

/// The `policy` section of the config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Policy {
    /// Whose turn it is.
    pub order: Order,
    /// Whether what fits may overtake a blocked demand where that cannot delay it.
    pub backfill: bool,
    /// The shortest duration estimate, and the estimate where the log has no history of a label.
    #[serde(rename = "patience")]
    pub min_estimate: Span,
    /// Whether a group under its guarantee, or a higher priority, takes grants back.
    pub preempt: bool,
    /// How much a group may take from other groups by preemption.
    pub preempt_up_to: PreemptUpTo,
    /// Whether a group also preempts groups of a lower `priority` that are above their guarantees.
    pub preempt_by_group_priority: bool,
    /// How long a demand waits before it preempts.
    pub preempt_delay: Span,
    /// How long a preempted grant keeps its room, so that its holder can stop cleanly.
    pub preempt_grace: Span,
    /// Whether a grant that outlives its demand's `limit` expires.
    pub enforce_limits: bool,
    /// The time in which past use loses half its weight.
    pub half_life: Span,
    /// A demand gains one priority for each such length of waiting. Absent: none.
    pub ageing: Option<Span>,
    /// The longest that any hold lasts. Absent: until it is ended.
    pub max_hold_age: Option<Span>,
    /// The resources that shares divide, besides any that a fixed quota names. Empty: all.
    pub quota_resources: Vec<Name>,
    /// As in HTCondor: groups take their entitlements in passes, the furthest behind by this many
    /// units a pass. Absent: they grow in step, a unit at a time.
    pub round_robin_rate: Option<f64>,
    /// As in HTCondor: how many times a round works out entitlements, the first included. Absent:
    /// until no room is left that a group could use.
    pub allocation_rounds: Option<u32>,
    /// What a user's use is multiplied by when users take turns. One who is not named has 1.
    pub user_factors: BTreeMap<Name, f64>,
    /// The users in each team. Lists of users name a team as `@team`.
    pub teams: BTreeMap<Name, Vec<Name>>,
    /// Limits on users, over all groups together.
    pub user_limits: UserLimits,
    /// The most demands that may have grants at once.
    pub max_running: Option<u32>,
    /// The highest `priority` of a new demand. Absent: 0 for a submit token, otherwise unbounded.
    pub max_priority: Option<i32>,
    /// The `limit` of a new demand that has none. Absent: `max-limit`.
    pub default_limit: Option<Span>,
    /// The longest `limit` of a new demand. Absent: unbounded.
    pub max_limit: Option<Span>,
    /// Who may ask in every group. Absent: anyone, except where a group has a list.
    pub submitters: Option<Vec<Name>>,
    /// The first that gives a usable group places a new demand. Empty: it goes where it asks.
    pub group_rules: Vec<GroupRule>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            order: Order::Fair,
            backfill: true,
            min_estimate: Span::from_secs(60),
            preempt: false,
            preempt_up_to: PreemptUpTo::Guarantee,
            preempt_by_group_priority: false,
            preempt_delay: Span::ZERO,
            preempt_grace: Span::ZERO,
            enforce_limits: true,
            half_life: Span::from_secs(86_400),
            ageing: None,
            max_hold_age: None,
            quota_resources: Vec::new(),
            round_robin_rate: None,
            allocation_rounds: None,
            user_factors: BTreeMap::new(),
            teams: BTreeMap::new(),
            user_limits: UserLimits::new(),
            max_running: None,
            max_priority: None,
            default_limit: None,
            max_limit: None,
            submitters: None,
            group_rules: Vec::new(),
        }
    }
}

impl Policy {
    /// Refuses settings that no round could follow.
    pub fn check(&self) -> Result<()> {
        let lengths = [
            ("patience", Some(self.min_estimate)),
            ("half-life", Some(self.half_life)),
            ("ageing", self.ageing),
            ("max-hold-age", self.max_hold_age),
        ];
        let odd_factor = self.user_factors.iter().find(|(_, by)| !limits::WEIGHT.contains(by));
        let fault = if let Some((key, _)) =
            lengths.iter().find(|(_, length)| *length == Some(Span::ZERO))
        {
            format!("policy.{key} must be above zero")
        } else if self.round_robin_rate.is_some_and(|rate| !(1.0..=f64::MAX).contains(&rate)) {
            "policy.round-robin-rate must be a number, and at least 1".to_owned()
        } else if self.allocation_rounds == Some(0) {
            "policy.allocation-rounds must be at least 1".to_owned()
        } else if let Some((user, factor)) = odd_factor {
            let ((least, most), user) = (limits::WEIGHT.into_inner(), user.escape_debug());
            format!("policy.user-factors[{user}] is {factor}; it must be from {least} to {most}")
        } else {
            return check_time_limits(self.default_limit, self.max_limit)
                .and_then(|()| self.check_names())
                .map_err(|error| error.at("policy"));
        };
        Err(Error::bad_input(fault))
    }

    fn check_names(&self) -> Result<()> {
        self.quota_resources.iter().try_for_each(|name| check_name("resource", name))?;
        self.teams.keys().try_for_each(|name| check_name("team", name))?;
        check_people(self.teams.values().chain(&self.submitters).flatten())?;
        check_people(self.user_factors.keys())?;
        check_user_limits(&self.user_limits)?;
        self.group_rules.iter().try_for_each(GroupRule::check)
    }

    /// Whether `entry` in a list of users, which is a user, `@team` or `*`, takes in `user`.
    pub fn covers(&self, entry: &str, user: &str) -> bool {
        match entry.strip_prefix('@') {
            Some(team) => {
                self.teams.get(team).is_some_and(|team| team.iter().any(|name| name == user))
            }
            None => entry == "*" || entry == user,
        }
    }
}
