//! Why a queue waits, and why a demand is rejected.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DemandId, Name, Resources, words};

words! {
    /// Why a queue waits.
    pub enum Cause {
        /// Nothing that fits came free.
        Capacity = "capacity",
        /// Room came free and went to others.
        Turn = "turn",
        /// Room came free and went to a higher priority.
        Priority = "priority",
        /// Its group or user has all that it may have.
        Quota = "quota",
        /// Room is being kept for another demand.
        Reserved = "reserved",
        /// It would fit but for holds.
        Held = "held",
        /// There is room, but a placement rule refuses it.
        Constraint = "constraint",
        /// It would fit on a host that is drained or down.
        HostDown = "host-down",
        /// No known host could ever serve it.
        NoHost = "no-host",
        /// It has its grant, which is still being launched.
        Launching = "launching",
        /// A launch failed and it waits for another try.
        LaunchFailed = "launch-failed",
        /// It is queued again after a preemption.
        Preempted = "preempted",
        /// Another scheduler decided.
        Outside = "outside",
    }
}

words! {
    /// Why a demand may not preempt a grant.
    pub enum PreemptionBarrier {
        /// The demand has not waited for `preempt-delay` yet.
        Delay = "delay",
        /// The grant is held.
        Held = "held",
        /// The grant's group is exempt from preemption.
        Exempt = "exempt",
        /// The demand's group is behind a preemption fence, and the grant is outside it.
        Fence = "fence",
        /// The grant is in the same group, with the same or a higher priority.
        Priority = "priority",
        /// The grant's group is not above its guarantee, or its entitlement if that applies.
        VictimWithinGuarantee = "victim-within-guarantee",
        /// The demand would take its group above its guarantee, or its entitlement if that applies.
        AboveGuarantee = "above-guarantee",
    }
}

/// What stood in a queue's way when its cause began. Each part is given where it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Obstacle {
    /// The label that got the room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Name>,
    /// The group whose quota applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// The user whose limit applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// The demand that holds the reservation, or that preempted it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand: Option<DemandId>,
    /// The host where it would have fitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// The setting or placement rule responsible, by the name that the config gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Name>,
    /// The queue was passed over while it waited on holds or a host that is down, which shows that
    /// those are not what keeps it waiting.
    #[serde(skip_serializing_if = "super::is_default")]
    pub proven: bool,
}

/// Why no known host could ever serve a demand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "code", rename_all = "kebab-case")]
pub enum Refusal {
    /// The config has no such label.
    UnknownLabel {
        /// The label asked for.
        label: Name,
    },
    /// No host lists the label.
    Unserved {
        /// The label asked for.
        label: Name,
    },
    /// One unit is larger than any host that serves the label, even when empty.
    TooLarge {
        /// The label asked for.
        label: Name,
        /// What one unit takes.
        wanted: Resources,
        /// The most of each of those resources that any such host has.
        largest: Resources,
    },
    /// Placement rules refuse every host that serves the label.
    Rules {
        /// The label asked for.
        label: Name,
        /// The rules, by the names that the config gives them.
        rules: Vec<Name>,
    },
    /// A gang would not fit even if every host were empty.
    GangTooLarge {
        /// Its units.
        wanted: u64,
        /// What they must share, if anything.
        together: Option<Name>,
    },
    /// The group does not take this demand.
    Group {
        /// The group that refuses.
        group: Name,
        /// The rule, with its figures.
        reason: String,
    },
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownLabel { label } => write!(f, "there is no label {label}"),
            Self::Unserved { label } => write!(f, "no host serves {label}"),
            Self::TooLarge { label, wanted, largest } => write!(
                f,
                "no host for {label} can hold {wanted}; the most that any has is {largest}"
            ),
            Self::Rules { label, rules } => {
                write!(f, "every host for {label} is refused by {}", rules.join(" or "))
            }
            Self::GangTooLarge { wanted, together: None } => {
                write!(f, "its {wanted} units would not fit even if every host were empty")
            }
            Self::GangTooLarge { wanted, together: Some(shared) } => {
                write!(f, "its {wanted} units would not fit in any one {shared}, even an empty one")
            }
            Self::Group { group, reason } => write!(f, "group {group} refuses it: {reason}"),
        }
    }
}
