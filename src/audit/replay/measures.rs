//! How well a stretch of a log went: who waited how long, and how the room was used.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Name, Span, Timestamp};

/// The figures by which two runs are compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measures {
    /// The start of the stretch.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// Over everything.
    pub all: Waits,
    /// By label.
    pub labels: BTreeMap<Name, Waits>,
    /// By group, as demands name it. The root has the empty name.
    pub groups: BTreeMap<Name, Waits>,
    /// By resource.
    pub resources: BTreeMap<Name, Use>,
    /// The hosts with any grant, on average.
    pub hosts_in_use: f64,
    /// The most at one time.
    pub peak_hosts: u64,
}

/// The waits of some units. One that never got its grant counts until it was cancelled, or to the
/// end. A job from a history counts once, however many hosts it spans.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waits {
    /// Units given to demands.
    pub granted: u64,
    /// Warm grants made.
    pub stocked: u64,
    /// Units that still wait at the end.
    pub waiting: u64,
    /// Units that were rejected. They have no wait.
    pub rejected: u64,
    /// Grants that were preempted.
    pub preempted: u64,
    /// The mean wait.
    pub mean_wait_s: Span,
    /// Half waited no longer than this.
    pub p50_wait_s: Span,
    /// 95 in 100 waited no longer than this.
    pub p95_wait_s: Span,
    /// The longest wait.
    pub longest_wait_s: Span,
    /// All waits together.
    pub total_s: Span,
    /// The time short of min-ready, counted once for each missing unit.
    pub unmet_ready_s: Span,
    /// The longest time with a demand or min-ready waiting and no grant at all.
    pub longest_starvation_s: Span,
}

/// What became of one resource, in fractions of what the hosts had over the whole stretch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Use {
    /// Taken by grants, in any state.
    pub used: f64,
    /// Free on hosts that were up, while some demand waited.
    pub stranded: f64,
}
