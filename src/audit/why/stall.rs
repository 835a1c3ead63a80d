//! Stalled grants: those that keep their capacity because a driver or a lease holder has failed.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GrantFaults, Scene, Subject, capacity_history::IntervalSet, is_within};
use crate::{
    model::{Cause, GrantId, GrantState, Name, Resources, Span, Timestamp, words},
    state::{Grant, State},
};

/// A grant that has been ending for longer is stalled, even if the server reports no fault. It
/// equals a driver's default `timeout`.
const ENDING_THRESHOLD: Span = Span::from_secs(600);

/// Stalled grants with this fraction of the capacity explain a shortage, however long the queue.
/// It is the fraction that `--fix` would add.
const CAPACITY_THRESHOLD: f64 = 0.25;

const MAX_LISTED: usize = 20;

words! {
    /// Why a grant has not freed its capacity.
    pub enum StallKind {
        /// Its driver's `delete` command is failing, or has not succeeded in ten minutes.
        Delete = "delete",
        /// Its lease is overdue, and the server keeps it because the holder's machine is silent.
        OverdueLease = "overdue-lease",
        /// Its holder has not returned it within a lease, or ten minutes, of its grace period.
        Unreturned = "unreturned",
    }
}

/// A grant that keeps its capacity because a driver or a lease holder has failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StalledGrant {
    /// The grant.
    pub grant: GrantId,
    /// Its host.
    pub host: Name,
    /// What it takes.
    pub resources: Resources,
    /// What failed.
    pub kind: StallKind,
    /// When its deletion began, its lease was last renewed, or its grace period ended.
    pub since: Timestamp,
    /// The silent machine, if its lease is overdue.
    pub machine: Option<Name>,
    /// The last error of its `delete` command, while that is failing.
    pub error: Option<Name>,
    /// For how much of `cause_s` it was stalled.
    pub duration_s: Span,
    /// Whether it is stalled at the end of the window.
    pub ongoing: bool,
}

/// The interval in which one grant was stalled.
pub(super) struct StallInterval {
    stalled: StalledGrant,
    until: Timestamp,
    /// The group and user whose limits the grant counts against.
    owner: Option<(Name, Name)>,
}

impl StallInterval {
    /// Returns the interval up to `now`, if `grant` is stalled then.
    pub fn from_grant(
        state: &State,
        grant: &Grant,
        faults: &GrantFaults,
        now: Timestamp,
    ) -> Option<Self> {
        let demand = state.demand_of(grant);
        let error = faults.delete_errors.get(&grant.id);
        let overdue_lease = grant.demand.and_then(|id| faults.overdue_leases.get(&id));
        let (kind, since) = match (grant.state, grant.until, overdue_lease) {
            (GrantState::Ending, None, _) => {
                let is_stalled = error.is_some() || now > grant.since + ENDING_THRESHOLD;
                is_stalled.then_some((StallKind::Delete, grant.since))?
            }
            (GrantState::InUse | GrantState::Ending, _, Some(lease)) if lease.renewed_at < now => {
                (StallKind::OverdueLease, grant.granted_at.max(lease.renewed_at))
            }
            (GrantState::Ending, Some(until), _) => {
                let deadline = until + demand?.lease?.min(ENDING_THRESHOLD);
                (now > deadline).then_some((StallKind::Unreturned, until))?
            }
            _ => return None,
        };
        let stalled = StalledGrant {
            grant: grant.id,
            host: grant.host.clone(),
            resources: grant.resources.clone(),
            kind,
            since,
            machine: overdue_lease.map(|lease| lease.machine.clone()),
            error: error.filter(|_| kind == StallKind::Delete).cloned(),
            duration_s: Span::ZERO,
            ongoing: false,
        };
        let owner = demand.map(|demand| (demand.group.clone(), demand.user.clone()));
        Some(Self { stalled, until: now, owner })
    }

    /// Lists the grants that are stalled in `state` at `now`, the end of the window.
    pub fn list_ongoing(state: &State, faults: &GrantFaults, now: Timestamp) -> Vec<Self> {
        let grants = state.grants.values();
        let mut stalls =
            grants.filter_map(|grant| Self::from_grant(state, grant, faults, now)).collect_vec();
        for stall in &mut stalls {
            stall.stalled.ongoing = true;
        }
        stalls
    }

    /// Whether the grant counts against the limit that blocks the subject of `scene`.
    fn counts_against_limit(&self, scene: &Scene) -> bool {
        let Some((group, user)) = &self.owner else { return false };
        let limited_group = scene.obstacle.group.as_ref().unwrap_or(&scene.group);
        (limited_group.is_empty() || is_within(group, limited_group))
            && scene.obstacle.user.as_ref().is_none_or(|limited_user| limited_user == user)
    }
}

impl Scene {
    /// Sets `stalled_grants` and `stalled_count`, and returns the mean amount of each requested
    /// resource that those grants took. `wait` is `None` if no time passed under `cause`.
    pub(super) fn set_stalled_grants<'a>(
        &mut self,
        cause: Cause,
        stalls: impl Iterator<Item = &'a StallInterval>,
        wait: Option<&IntervalSet>,
        is_feasible: impl Fn(&Name) -> bool,
    ) -> Vec<f64> {
        let mut mean_amounts = vec![0.0; self.wanted.iter().count()];
        let mut stalled_grants = Vec::new();
        for stall in stalls {
            let StallInterval { stalled, until, .. } = stall;
            let millis = wait.map_or(0, |wait| wait.count_overlap_millis(stalled.since, *until));
            let weight = match wait {
                Some(_) => millis as f64 / self.cause_s.millis() as f64,
                None => f64::from(stalled.ongoing),
            };
            let is_relevant = match cause {
                Cause::Quota => stall.counts_against_limit(self),
                _ => is_feasible(&stalled.host),
            };
            let amounts = self.wanted.iter().map(|(name, _)| stalled.resources.amount(name));
            if weight > 0.0 && is_relevant && amounts.clone().any(|amount| amount > 0) {
                for (mean, amount) in mean_amounts.iter_mut().zip(amounts) {
                    *mean += amount as f64 * weight;
                }
                let duration_s = Span::from_millis(millis);
                stalled_grants.push(StalledGrant { duration_s, ..stalled.clone() });
            }
        }
        self.stalled_count = stalled_grants.iter().map(|it| it.grant).unique().count() as u64;
        stalled_grants.sort_by_key(|it| (Reverse(it.duration_s), it.since, it.grant));
        self.stalled_grants =
            stalled_grants.into_iter().unique_by(|it| it.grant).take(MAX_LISTED).collect();
        mean_amounts
    }

    /// Whether `stalled_amounts`, from [`Self::set_stalled_grants`], are at least half of what the
    /// subject's queue lacks in `state`, for every resource that it lacks.
    pub(super) fn is_shortage_covered(
        &self,
        cause: Cause,
        stalled_amounts: &[f64],
        subject: &Subject,
        state: &State,
    ) -> bool {
        if self.stalled_count == 0 || !matches!(cause, Cause::Capacity | Cause::Quota) {
            return false;
        }
        let mut unit_count = 0;
        for live in state.demands.values() {
            for (ask, waiting_count) in live.asks_waiting() {
                if ask.label == self.label && subject.has_ask(state, &live.demand, ask) {
                    unit_count += u64::from(waiting_count);
                }
            }
        }
        let unit_count = unit_count.max(self.units.into()) as f64;
        self.wanted.iter().zip(stalled_amounts).all(|((name, amount), stalled_amount)| {
            if cause == Cause::Quota {
                // Free capacity is of no use under a limit.
                return stalled_amount * 2.0 >= amount as f64 * f64::from(self.units);
            }
            let missing = amount as f64 * unit_count - self.free.amount(name) as f64;
            let threshold = self.capacity.amount(name) as f64 * CAPACITY_THRESHOLD;
            let is_short = self.short_of.is_empty() || self.short_of.contains(name);
            // If free capacity is fragmented, `missing` is not positive and a whole unit is needed.
            let required = if missing > 0.0 { missing } else { amount as f64 };
            !is_short || *stalled_amount >= (required / 2.0).min(threshold)
        })
    }
}
