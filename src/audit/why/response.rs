//! What `why` answers. The sentences are part of it, so that every front end says the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Edit, PreemptionAnalysis, Preemptor, Revision, Scene, Subject, words};
use crate::{
    event::Mode,
    model::{Cause, Demand, DemandId, GrantId, Name, Obstacle, Refusal, RoundId, Span, Timestamp},
};

/// Why a subject waited.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// Whose waiting it is about.
    pub subject: Subject,
    /// The conclusion, in a few sentences.
    pub verdict: Vec<String>,
    /// The main cause. Null: it never waited.
    pub cause: Option<Cause>,
    /// The longest that one demand, or unmet min-ready, waited or has waited so far.
    pub longest_wait_s: Span,
    /// How many times room that it could have used went to others while it waited.
    pub passed_over: u64,
    /// The facts behind the verdict, a sentence each.
    pub findings: Vec<String>,
    /// What to run next.
    pub next: Vec<Step>,
    /// What the store holds.
    pub mode: Mode,
    /// The start of the window.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// For how much of the window anything of it waited.
    pub waited_s: Span,
    /// That time by cause, the most first. A moment is split evenly among the queues then waiting.
    pub causes: Vec<Share>,
    /// The grants that it got, warm ones included.
    pub granted: u64,
    /// Those of them that it had waited for, or that left it waiting for more.
    pub granted_in_contest: u64,
    /// The most times that it was passed over between two grants of its own.
    pub passed_over_running: u64,
    /// Its demands that were rejected.
    pub rejected: u64,
    /// Why the last of them was.
    pub refusal: Option<Refusal>,
    /// Its grants that were taken back.
    pub preempted: u64,
    /// Up to ten demands that preempted its grants: the one behind its longest `preempted` wait, then
    /// those that took the most. Units that are still queued when the window opens count too.
    pub preemptors: Vec<Preemptor>,
    /// Why it did not preempt others. Null: it never waited behind a grant with preemption on.
    pub preemption: Option<PreemptionAnalysis>,
    /// Its launches that failed.
    pub failed_launches: u64,
    /// The last of them.
    pub last_launch_failure: Option<LaunchFailure>,
    /// How long its imported jobs were not yet eligible, in all. That is not counted as waiting.
    pub ineligible_s: Span,
    /// The reason that the other scheduler gave for the most of its jobs' waiting.
    pub foreign_reason: Option<Name>,
    /// The wait of `longest_wait_s`.
    pub longest_wait: Option<LongestWait>,
    /// The longest that it waited and was given nothing.
    pub longest_starvation: Option<Starvation>,
    /// How long it waited with no grant at all, other than held ones.
    pub without_grant_s: Span,
    /// Who got the room when it was passed over, the ten with the most.
    pub rivals: Vec<Rival>,
    /// The last rounds that passed it over, the latest first.
    pub passes: Vec<Pass>,
    /// The first round that did.
    pub first_pass: Option<Pass>,
    /// The window in equal parts.
    pub timeline: Vec<Bucket>,
    /// The config changes within the window.
    pub revisions: Vec<Revision>,
    /// The config change after which it began, if there is one.
    pub onset: Option<Onset>,
    /// Who held the capacity that it waited for, and how much was free, weighted by time.
    pub scene: Option<Scene>,
    /// What of it still waits at the end of the window.
    pub waiting: Vec<Queue>,
    /// For a demand: where it stands.
    pub demand: Option<Outlook>,
}

/// A launch that failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LaunchFailure {
    /// The grant.
    pub grant: GrantId,
    /// Its host.
    pub host: Name,
    /// When it failed.
    pub at: Timestamp,
    /// The command's exit status, and the last line of its standard error.
    pub error: Option<Name>,
}

/// A command worth running.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// The words after `fairlog`.
    pub command: Vec<String>,
    /// What it tells or does.
    pub purpose: String,
}

/// The waiting that had one cause.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    /// The cause.
    pub cause: Cause,
    /// For how long.
    pub seconds: Span,
    /// How many rounds left it waiting so.
    pub rounds: u64,
    /// What was in the way during the longest interval of the label that had it most.
    pub obstacle: Obstacle,
    /// The cause in words.
    pub meaning: String,
}

/// The longest single wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LongestWait {
    /// Whose. Null: that of unmet min-ready.
    pub demand: Option<DemandId>,
    /// When it began, which for a demand may be before the window.
    pub since: Timestamp,
    /// When it ended, or else the end of the window.
    pub until: Timestamp,
    /// Whether it still goes on.
    pub ongoing: bool,
}

/// A stretch of waiting with no grant in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Starvation {
    /// When it began.
    pub since: Timestamp,
    /// When it ended, or else the end of the window.
    pub until: Timestamp,
    /// The last round by the time that it began, or 0 if there had been none.
    pub round: RoundId,
    /// How many times it was passed over meanwhile.
    pub passed_over: u64,
    /// Whether it still goes on.
    pub ongoing: bool,
}

impl Starvation {
    /// When it began, with the round if there was one.
    pub(in crate::audit) fn start(&self) -> String {
        match self.round {
            RoundId(0) => words::time(self.since),
            round => format!("{} ({round})", words::time(self.since)),
        }
    }

    /// How long it is.
    pub fn length(&self) -> Span {
        self.until - self.since
    }
}

/// Someone who got room that the subject could have used.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rival {
    /// Its label.
    pub label: Name,
    /// Its group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// Its user, where the subject is a user or a demand. Else null.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub user: Name,
    /// How many times.
    pub grants: u64,
}

impl From<(&(Name, Name, Name), &u64)> for Rival {
    fn from(((label, group, user), grants): (&(Name, Name, Name), &u64)) -> Self {
        Self { label: label.clone(), group: group.clone(), user: user.clone(), grants: *grants }
    }
}

/// A round that passed the subject over.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pass {
    /// The round.
    pub round: RoundId,
    /// When it ran.
    pub at: Timestamp,
    /// Why the subject waited after it.
    pub cause: Option<Cause>,
    /// How many of its grants took room that the subject could have used.
    pub grants: u64,
    /// The first of them.
    pub grant: GrantId,
    /// That grant's label.
    pub label: Name,
    /// Its group.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// Its host.
    pub host: Name,
}

/// One part of the window.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    /// Its start.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// The seconds of waiting by cause.
    pub waited_s: std::collections::BTreeMap<Cause, Span>,
    /// The grants that the subject got.
    pub granted: u64,
    /// How many times it was passed over.
    pub passed_over: u64,
}

/// The config change after which the waiting began.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Onset {
    /// The revision.
    pub revision: Revision,
    /// The part of it that bears on the main cause.
    pub edit: Edit,
    /// How the subject fared under the old value.
    pub before: WaitStats,
    /// And under the new.
    pub after: WaitStats,
}

/// A subject's totals over a period.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Fortune")]
pub struct WaitStats {
    /// How long it waited.
    pub waited_s: Span,
    /// The grants that it got.
    pub granted: u64,
    /// How many times it was passed over.
    pub passed_over: u64,
}

/// A queue in which something of the subject waits.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Queue {
    /// Its label.
    pub label: Name,
    /// Its group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// Why. Null: no round has run since it asked.
    pub cause: Option<Cause>,
    /// The subject's demands in it. With none, it waits for min-ready or for launches.
    pub demands: u64,
    /// The one of them that is first by priority and arrival.
    pub first: Option<DemandId>,
}

/// Where a demand stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
    /// What it asked for.
    pub asked: Demand,
    /// The units that still wait.
    pub units_waiting: u64,
    /// Whether it was cancelled.
    pub cancelled: bool,
    /// Its place in its queue by priority and arrival, from 1, while it waits.
    pub place: Option<u64>,
    /// How many demands wait in that queue.
    pub queue_length: u64,
    /// The hosts that are being kept for it.
    pub reserved: Vec<Name>,
    /// The start that its reservation guarantees: under `fifo` with limits, or after it has preempted.
    pub start_by: Option<Timestamp>,
    /// The start that duration estimates predicted when it made that reservation.
    pub reservation_estimated_start: Option<Timestamp>,
    /// When it would start if nothing else arrived, and each grant ran for its estimated duration
    /// or, having outlived that, as long again as it has. Null: nothing says when capacity will
    /// come free, or that is further ahead than an estimate looks.
    pub estimated_start: Option<Timestamp>,
    /// In that last case, how far it looked.
    pub not_before: Option<Timestamp>,
}
