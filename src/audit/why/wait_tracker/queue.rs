//! The subject's part of one queue, and why that part waits.
//!
//! The log has a cause for each queue, judged by its first unit. A demand or a user further back
//! may have another: those ahead take the capacity, it is larger, or it has a limit of its own.

use std::{cell::OnceCell, cmp::Reverse, collections::BTreeSet, sync::Arc};

use itertools::Itertools;

use super::{OtherGrant, PoolView, Requirement, WaitInterval, view::LogView};
use crate::{
    audit::why::is_passed_over,
    decide::{
        diagnose::{WaitClass, WaitReason, classify_wait},
        placement::HostId,
    },
    event::Mode,
    model::{Cause, DemandId, Name, Obstacle},
    state::{LiveDemand, State},
};

/// The sort key of an ask in its queue: priority, then arrival.
pub(super) type AskKey = (Reverse<i32>, DemandId, usize);

pub(super) type Verdict = (Cause, Obstacle);

#[derive(Default)]
pub(super) struct QueueTracker {
    pub label: Name,
    pub group: Name,
    /// The asks that wait.
    pub asks: BTreeSet<AskKey>,
    /// The number of its grants that are being launched.
    pub launch_count: i64,
    /// Whether the subject includes the label's unmet min-ready, which waits in this queue.
    pub has_stock: bool,
    /// Why it waits, if it does.
    pub interval: Option<WaitInterval>,
    /// Whether it is in `WaitTracker::active_queues`.
    pub is_active: bool,
    /// Whether it got a grant in this round.
    pub served: bool,
    /// How often it has been passed over since it was last served, and why.
    pub passed: Option<(u64, Verdict)>,
    /// Caches the cause that the log records for the whole queue.
    pub recorded: OnceCell<Option<Verdict>>,
    /// The requirement of its first ask, or of a warm grant if it has no ask.
    head: Option<(Option<AskKey>, Requirement)>,
    /// The host where `head` fitted when the last round ended. The outer `None`: not computed.
    fit_host: Option<Option<HostId>>,
}

impl QueueTracker {
    pub fn new(label: Name, group: Name) -> Self {
        Self { label, group, ..Self::default() }
    }

    /// Whether no demand waits in it, for a unit or for a launch.
    pub fn is_empty(&self) -> bool {
        self.asks.is_empty() && self.launch_count == 0
    }

    /// Clears everything that depends on the config.
    pub fn reset(&mut self) {
        (self.head, self.fit_host) = (None, None);
    }

    /// Returns the demand and the index of the first waiting ask.
    pub fn find_first_ask<'a>(&self, state: &'a State) -> Option<(&'a LiveDemand, usize)> {
        self.asks.first().map(|(_, demand, ask)| (&*state.demands[demand], *ask))
    }

    /// Returns the requirement of the first unit, unless the queue waits only for launches.
    fn update_requirement(&mut self, pool: &mut PoolView, state: &State) -> Option<&Requirement> {
        let first = self.asks.first().copied();
        if first.is_none() && !self.waits_for_stock(state) {
            return None;
        }
        if self.head.as_ref().is_none_or(|(head, _)| *head != first) {
            let ask = self.find_first_ask(state);
            self.head = Some((first, Requirement::new(&mut pool.placer, state, &self.label, ask)));
            self.fit_host = None;
        }
        let (_, requirement) = self.head.as_mut()?;
        if requirement.is_gang() {
            let spec = Arc::clone(&requirement.spec);
            requirement.update_counts(pool, |host| pool.placer.is_feasible(&spec, host));
        }
        Some(requirement)
    }

    fn waits_for_stock(&self, state: &State) -> bool {
        self.has_stock
            && self.get_recorded(state).is_some_and(|(cause, _)| *cause != Cause::Launching)
    }

    /// Returns the cause that the log records for the whole queue.
    pub fn get_recorded(&self, state: &State) -> Option<&Verdict> {
        let look_up = || {
            let wait = state.wait(&self.label, &self.group)?;
            Some((wait.cause, wait.obstacle.as_deref().cloned().unwrap_or_default()))
        };
        self.recorded.get_or_init(look_up).as_ref()
    }

    /// Whether a queue with `cause` could not use free capacity.
    pub fn is_blocked(cause: Cause, obstacle: &Obstacle) -> bool {
        match cause {
            Cause::Constraint | Cause::NoHost | Cause::LaunchFailed | Cause::Launching => true,
            Cause::Quota => obstacle.rule.is_some(),
            _ => false,
        }
    }

    /// Returns why the first ask waits, apart from any grants that passed it over.
    pub fn classify_head(&mut self, pool: &mut PoolView, state: &State) -> Option<WaitClass> {
        let Some(&(_, id, _)) = self.asks.first() else {
            if self.launch_count > 0 {
                return Some(WaitClass::Blocked(Cause::Launching.into()));
            }
            if !self.waits_for_stock(state) {
                return None;
            }
            let (cause, obstacle) = self.get_recorded(state)?.clone();
            return Some(WaitClass::Blocked(WaitReason { cause, obstacle }));
        };
        self.update_requirement(pool, state);
        let (_, requirement) = self.head.as_ref()?;
        let feasible_hosts = &requirement.spec.class.feasible.hosts;
        let host = match self.fit_host {
            Some(None) if !requirement.is_gang() || pool.freed_hosts.is_empty() => {
                pool.find_fit(requirement, &pool.freed_hosts)
            }
            Some(Some(host)) => pool
                .find_fit(requirement, &[host])
                .or_else(|| pool.find_fit(requirement, feasible_hosts)),
            _ => pool.find_fit(requirement, feasible_hosts),
        };
        self.fit_host = Some(host);
        let (live, recorded) = (&*state.demands[&id], self.get_recorded(state));
        Some(classify_wait(&mut LogView {
            pool,
            state,
            live,
            requirement,
            fit_host: host,
            recorded,
        }))
    }

    /// Returns the indexes of the `grants` that took capacity which the first unit could have used.
    pub fn find_bypassing_grants(
        &mut self,
        grants: &[OtherGrant],
        pool: &mut PoolView,
        state: &State,
    ) -> impl Iterator<Item = usize> + use<> {
        let requirement =
            if grants.is_empty() { None } else { self.update_requirement(pool, state) };
        let is_bypass = requirement.map(|requirement| {
            pool.mark_bypassing_grants(requirement, grants.iter().map(|grant| &grant.free_before))
        });
        let mut is_bypass = is_bypass.unwrap_or_default();
        for (is_bypass, grant) in
            is_bypass.iter_mut().zip(grants).filter(|(_, grant)| grant.claimed)
        {
            *is_bypass &= !self.asks.is_empty() && self.label == grant.label;
        }
        is_bypass.into_iter().positions(|is_bypass| is_bypass)
    }

    /// Records that capacity for the first ask went to others `times` times, most recently to `last`.
    pub fn pass_over(&mut self, pool: &PoolView, state: &State, times: u64, last: &OtherGrant) {
        let Some(&(Reverse(own), ..)) = self.asks.first() else { return };
        let OtherGrant { label, group, priority, .. } = last;
        let by_queue = self.get_recorded(state).filter(|verdict| {
            is_passed_over(verdict.0) && (*label != self.label || *group != self.group)
        });
        let by_queue = match by_queue {
            // The recorded holder may be an earlier one, and a backfilled grant has none.
            Some((Cause::Reserved, _)) => last.holder.map(|holder| {
                let host = last.free_before.first().map(|(host, _)| pool.get_host_name(*host));
                (Cause::Reserved, Obstacle { demand: Some(holder), host, ..Obstacle::default() })
            }),
            verdict => verdict.cloned(),
        };
        let by_rank = || {
            let outranked = *priority > own && *group == self.group && state.mode != Mode::Observed;
            let cause = if outranked { Cause::Priority } else { Cause::Turn };
            (cause, Obstacle { label: Some(label.clone()), ..Obstacle::default() })
        };
        let before = self.passed.as_ref().map_or(0, |(times, _)| *times);
        self.passed = Some((before + times, by_queue.unwrap_or_else(by_rank)));
    }

    /// Combines the result of [`Self::classify_head`] with [`Self::passed`], which must be up to date.
    pub fn account_for_passes(&self, class: WaitClass) -> Verdict {
        match (class, &self.passed) {
            // As for a queue: two passes show that ending holds would only benefit others.
            (WaitClass::Shortage(reason), Some((pass_count, verdict)))
                if reason.cause == Cause::Capacity || *pass_count > 1 =>
            {
                verdict.clone()
            }
            (WaitClass::Blocked(reason) | WaitClass::Shortage(reason), _) => {
                (reason.cause, reason.obstacle)
            }
        }
    }
}
