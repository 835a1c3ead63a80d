//! The request that ends each phase of a grant, and how long after the phase starts.
//!
//! The model holds durations, not timestamps, so a grant that starts earlier also ends earlier.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::grant_tracker::{GrantKey, Phase, TrackedGrant, UnitKey};
use crate::{
    decide::Request,
    event::Launched,
    model::{DemandId, GrantId, Name, Span, Timestamp},
};

/// The resolution of timestamps.
pub(super) const TICK: Span = Span::from_millis(1);

/// A request about one grant, without the grant's id.
#[derive(Clone, Debug)]
pub(super) enum GrantAction {
    Launch(Name),
    FailLaunch(Name),
    Release { failed: bool, reason: Option<Name> },
    Hold { reason: Option<Name>, duration: Option<Span> },
    Unhold,
    Delete,
    Cancel { demand: DemandId, lease_expired: bool },
}

impl GrantAction {
    const RELEASE: Self = Self::Release { failed: false, reason: None };

    pub fn into_request(self, grant: GrantId) -> Request {
        match self {
            Self::Launch(output) => Request::Launched(Launched { grant, output }),
            Self::FailLaunch(reason) => Request::LaunchFailed { grant, reason },
            Self::Release { failed, reason } => {
                Request::Release { grants: vec![grant], failed, reason }
            }
            Self::Hold { reason, duration } => {
                Request::Hold { grants: vec![grant], reason, duration }
            }
            Self::Unhold => Request::Unhold(vec![grant]),
            Self::Delete => Request::Deleted(grant),
            Self::Cancel { demand, lease_expired } => {
                Request::Cancel { demands: vec![demand], lease_expired }
            }
        }
    }
}

/// The position of a request in its source log.
#[derive(Clone, Debug)]
pub(super) struct LogPosition {
    pub at: Timestamp,
    pub seq: u64,
    pub actor: Name,
}

/// The recorded time that a grant spent in one phase.
#[derive(Clone, Debug)]
pub(super) struct PhaseDuration {
    pub phase: Phase,
    pub duration: Span,
    pub end: PhaseEnd,
}

#[derive(Clone, Debug)]
pub(super) enum PhaseEnd {
    /// A request ended the phase.
    Requested(GrantAction, LogPosition),
    /// A decision or the end of the log interrupted it, so `duration` is a lower bound.
    Censored,
    /// No end is known or assumed.
    Open,
}

/// An index into the recorded phases of one [`GrantKey`].
#[derive(Clone, Debug)]
pub(super) struct PhaseCursor {
    key: GrantKey,
    next_index: usize,
}

impl From<&GrantKey> for PhaseCursor {
    fn from(key: &GrantKey) -> Self {
        Self { key: key.clone(), next_index: 0 }
    }
}

/// The next request about a grant.
pub(super) struct PlannedAction<'a> {
    /// The time from the start of the phase to the request.
    pub delay: Span,
    pub action: GrantAction,
    pub log_position: Option<&'a LogPosition>,
    /// Where to read later phases from, if the action is copied from another attempt.
    pub next_cursor: Option<PhaseCursor>,
}

impl PlannedAction<'_> {
    fn estimated(delay: Span, action: GrantAction) -> Self {
        Self { delay, action, log_position: None, next_cursor: None }
    }
}

#[derive(Debug, Default)]
pub(super) struct DurationModel {
    pub phases: FxHashMap<GrantKey, SmallVec<PhaseDuration, 1>>,
    /// The last attempt number of each unit that had more than one attempt.
    pub last_attempts: FxHashMap<UnitKey, u32>,
    /// How long a demand uses a unit that has no complete record. `None`: indefinitely.
    pub demand_durations: FxHashMap<DemandId, Option<Span>>,
    /// The median duration by label and phase. The empty label holds the median over all labels.
    pub medians: FxHashMap<(Name, Phase), Span>,
}

impl DurationModel {
    /// Plans the request that ends the current phase of `grant`, unless a decision ends it first.
    /// `limit` is that of its demand.
    pub fn plan_action(
        &self,
        grant: &TrackedGrant,
        cursor: &mut PhaseCursor,
        limit: Option<Span>,
        now: Timestamp,
    ) -> Option<PlannedAction<'_>> {
        let recorded = self.advance_to_phase(cursor, grant.phase);
        if let Some(action) = recorded.and_then(PhaseDuration::to_action) {
            return Some(action);
        }
        // The phase is known to outlast its censored record, and the time already spent in it.
        let elapsed = (now > grant.since).then(|| now - grant.since);
        let lower_bound = recorded.map(|phase| phase.duration).max(elapsed);
        let median = || self.get_median(grant).unwrap_or_default();
        let (estimate, action) = match (grant.phase, &grant.key) {
            (Phase::Building, _) => (median(), GrantAction::Launch(Name::default())),
            (Phase::Deleting, _) => (median(), GrantAction::Delete),
            (Phase::Grace, _) if recorded.is_none() => {
                (grant.until? - grant.since, GrantAction::RELEASE)
            }
            (Phase::InUse, GrantKey::Attempt(unit, _))
                if !recorded.is_some_and(PhaseDuration::is_open) =>
            {
                return self.plan_unrecorded_use(grant, *unit, lower_bound, limit);
            }
            _ => return None,
        };
        Some(PlannedAction::estimated(extend_outlived(estimate, lower_bound, None), action))
    }

    /// Plans the end of a use that the log does not record. Its duration is that of the unit's last
    /// attempt, else that of its demand, else the median of its label.
    fn plan_unrecorded_use(
        &self,
        grant: &TrackedGrant,
        unit: UnitKey,
        mut lower_bound: Option<Span>,
        limit: Option<Span>,
    ) -> Option<PlannedAction<'_>> {
        let attempt = self.last_attempts.get(&unit).copied().unwrap_or(0);
        let mut cursor = PhaseCursor::from(&GrantKey::Attempt(unit, attempt));
        if cursor.key != grant.key
            && let Some(last_use) = self.advance_to_phase(&mut cursor, Phase::InUse)
        {
            if let Some(action) = last_use.to_action() {
                let delay = action.delay.max(lower_bound.map_or(Span::ZERO, |bound| bound + TICK));
                return Some(PlannedAction { delay, next_cursor: Some(cursor), ..action });
            }
            if last_use.is_open() {
                return None;
            }
            lower_bound = lower_bound.max(Some(last_use.duration));
        }
        let estimate = match self.demand_durations.get(&unit.demand) {
            Some(duration) => *duration,
            None => self.get_median(grant).into_iter().chain(limit).min(),
        };
        let delay = extend_outlived(estimate?, lower_bound, limit);
        Some(PlannedAction::estimated(delay, GrantAction::RELEASE))
    }

    /// Returns the next record of `phase` at or after `cursor`, and moves `cursor` past it.
    fn advance_to_phase(&self, cursor: &mut PhaseCursor, phase: Phase) -> Option<&PhaseDuration> {
        let phases = self.phases.get(&cursor.key)?;
        let index =
            (cursor.next_index..phases.len()).find(|index| phases[*index].phase == phase)?;
        cursor.next_index = index + 1;
        Some(&phases[index])
    }

    fn get_median(&self, grant: &TrackedGrant) -> Option<Span> {
        let get = |label: &Name| self.medians.get(&(label.clone(), grant.phase)).copied();
        get(&grant.label).or_else(|| get(&Name::default()))
    }
}

impl PhaseDuration {
    fn to_action(&self) -> Option<PlannedAction<'_>> {
        let PhaseEnd::Requested(action, position) = &self.end else { return None };
        Some(PlannedAction {
            delay: self.duration,
            action: action.clone(),
            log_position: Some(position),
            next_cursor: None,
        })
    }

    fn is_open(&self) -> bool {
        matches!(self.end, PhaseEnd::Open)
    }
}

/// Returns the expected duration of a phase that is known to last longer than `lower_bound`.
///
/// A phase that has outlived `estimate` is expected to run as long again as it has, capped by
/// `limit` unless it has outlived that too.
fn extend_outlived(estimate: Span, lower_bound: Option<Span>, limit: Option<Span>) -> Span {
    let Some(elapsed) = lower_bound else { return estimate };
    if elapsed < estimate {
        return estimate;
    }
    let doubled = (elapsed * 2).max(TICK);
    match limit {
        Some(limit) if elapsed < limit => doubled.min(limit),
        _ => doubled,
    }
}

/// Returns the median of each key's `samples`: the upper one, for an even count.
pub fn compute_medians<K: Eq + std::hash::Hash>(
    samples: FxHashMap<K, Vec<Span>>,
) -> FxHashMap<K, Span> {
    let compute_median = |mut durations: Vec<Span>| {
        let middle = durations.len() / 2;
        *durations.select_nth_unstable(middle).1
    };
    samples.into_iter().map(|(key, durations)| (key, compute_median(durations))).collect()
}
