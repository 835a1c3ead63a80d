//! Evaluates a reservation: when its holder is expected to start, and what may backfill until then.
//!
//! Backfill by estimate is allowed only against *established* grants: those that predate the
//! reservation. Once they have ended nothing more backfills by estimate, which bounds the wait.

use itertools::Itertools;

use super::{Reservation, Scope, forecast::Timeline};
use crate::{
    Result,
    decide::{
        fair_share::duration::GrantTiming,
        gang,
        placement::HostId,
        resources::{self, Size},
        round::{Candidate, Round, Sandbox},
    },
    event::{ReservationEndReason, Unreserved},
    model::{DemandId, Order, Timestamp},
};

/// A backfilled grant may turn out to be permanent, and must not keep its host drained for ever. It
/// becomes established once it has run for this many times its estimate, and for half the
/// reservation's age. The second condition preserves the bound.
const OVERRUN_FACTOR: i64 = 4;

fn is_established(timing: &GrantTiming, since: Timestamp, now: Timestamp) -> bool {
    let elapsed = now - timing.granted_at;
    timing.granted_at <= since
        || elapsed >= timing.estimate * OVERRUN_FACTOR && elapsed * 2 >= now - since
}

impl Round<'_> {
    /// Evaluates the recorded reservations, and ends those whose holders could never start there.
    pub fn load_reservations(&mut self) -> Result<()> {
        let recorded = self.scheduler.state.reservations.iter();
        let recorded = recorded.filter(|(demand, reservation)| {
            !reservation.is_nominated && !self.nominations.contains(**demand)
        });
        for (demand, since) in recorded.map(|(demand, it)| (*demand, it.since)).collect_vec() {
            let hosts = self.resolve_recorded_hosts(demand).filter(|_| self.config.policy.backfill);
            let holder = self.build_candidate(&self.get_recorded_holder(demand));
            match hosts.and_then(|hosts| self.evaluate_reservation(holder, hosts, since)) {
                Some(reservation) => {
                    self.reservations.insert(&mut self.scheduler.index, reservation)
                }
                None => self.end_reservation(demand, ReservationEndReason::Infeasible)?,
            }
        }
        Ok(())
    }

    pub fn end_reservation(
        &mut self,
        demand: DemandId,
        outcome: ReservationEndReason,
    ) -> Result<()> {
        self.reservations.remove(&mut self.scheduler.index, demand);
        self.emit(Unreserved { demand, outcome, backoff_until: None })
    }

    /// Returns `None` if `holder` could not start on `hosts` even after their grants have ended.
    pub(super) fn evaluate_reservation(
        &mut self,
        holder: Candidate,
        hosts: Vec<(HostId, Size)>,
        since: Timestamp,
    ) -> Option<Reservation> {
        let now = self.now;
        let is_valid = if hosts.is_empty() {
            self.could_start_when_drained(&holder)
        } else {
            self.fits_without(&holder, &hosts, |_| true)
        };
        let timelines = is_valid.then(|| self.build_timelines(&holder, &hosts))?;
        let find_start = |get_end: &dyn Fn(&GrantTiming) -> Timestamp| {
            timelines.iter().try_fold(now, |start, (_, amount, timeline)| {
                Some(start.max(timeline.find_ready_time(amount, now, get_end)?))
            })
        };
        let get_deadline = |timing: &GrantTiming| timing.deadline.unwrap_or(Timestamp::MAX);
        let may_guarantee = self.config.policy.order == Order::Fifo && holder.is_size_only();
        let guaranteed_start = may_guarantee.then(|| find_start(&get_deadline)).flatten();
        let guaranteed_start = guaranteed_start.filter(|start| *start < Timestamp::MAX);
        let is_established =
            |timing: &GrantTiming| guaranteed_start.is_none() && is_established(timing, since, now);
        let (mut estimated_start, mut backfill_deadline) = match guaranteed_start {
            Some(start) => (start, start),
            None => (
                find_start(&|timing| timing.predict_end(now))?,
                find_start(&|it| if is_established(it) { it.predict_end(now) } else { now })?,
            ),
        };

        // The amounts do not say which grant is in the way, so the next one to end is assumed to be.
        let is_blocked_by_rule =
            estimated_start == now && !self.fits_without(&holder, &hosts, |_| false);
        if is_blocked_by_rule {
            let timings = || timelines[..hosts.len()].iter().flat_map(|(.., it)| it.iter_timings());
            estimated_start = timings().map(|it| it.predict_end(now)).min().unwrap_or(now);
            if !self.fits_without(&holder, &hosts, |timing| !is_established(timing)) {
                let established = timings().filter(|timing| is_established(timing));
                backfill_deadline = established.map(|it| it.predict_end(now)).min().unwrap_or(now);
            }
        }

        let spare = timelines.into_iter().map(|(scope, amount, timeline)| {
            let get_end = |timing: &GrantTiming| match timing.deadline {
                _ if is_established(timing) => timing.predict_end(now),
                Some(deadline) if deadline > now => deadline,
                _ => Timestamp::MAX,
            };
            (scope, timeline.compute_spare(&amount, estimated_start, get_end))
        });
        Some(Reservation {
            spare: spare.collect(),
            distrusts_estimates: now - holder.unit.submitted_at > self.overdue_threshold,
            is_stuck: now - since >= self.overdue_threshold && guaranteed_start.is_none(),
            holder,
            since,
            hosts,
            estimated_start,
            guaranteed_start,
            backfill_deadline,
            is_blocked_by_rule,
        })
    }

    /// Returns each scope that `holder` needs, hosts first, with the amount and the timeline.
    fn build_timelines(
        &self,
        holder: &Candidate,
        hosts: &[(HostId, Size)],
    ) -> Vec<(Scope, Size, Timeline)> {
        let index = &self.scheduler.index;
        let hosts = hosts.iter().map(|(host, amount)| {
            (Scope::Host(*host), amount.clone(), Timeline::for_host(index, *host))
        });
        let limits = holder.list_limits(&self.scheduler.state, &index.quotas);
        let limits = limits.into_iter().map(|(usage, amount)| {
            let timeline = Timeline::for_limit(self.scheduler, &usage);
            (Scope::Limit(usage.id), amount, timeline)
        });
        hosts.chain(limits).collect()
    }

    /// Whether the placement rules of `holder` allow `hosts` once the grants there for which
    /// `has_ended` is true are gone. The caller compares the free amounts.
    pub(super) fn fits_without(
        &mut self,
        holder: &Candidate,
        hosts: &[(HostId, Size)],
        has_ended: impl Fn(&GrantTiming) -> bool,
    ) -> bool {
        let (state, index) = (&self.scheduler.state, &mut self.scheduler.index);
        if hosts.is_empty() || holder.is_size_only() {
            let is_feasible = |host| holder.is_feasible_on(&index.placer, host);
            let sum = hosts.iter().fold(holder.total.clone(), |sum, (_, amount)| {
                resources::sum_scaled(&sum, amount, -1)
            });
            return hosts.is_empty()
                || sum.iter().all(|rest| *rest == 0) && hosts.iter().all(|it| is_feasible(it.0));
        }
        let Some(layout) = gang::restore_layout(state, index, &holder.units, hosts) else {
            return false;
        };
        let mut grants = Vec::new();
        for (host, _) in hosts {
            let ended = index.host_grants.iter_timed(*host).filter(|(_, it, _)| has_ended(it));
            let warm = index.host_grants.iter_idle(*host).filter(|id| state.grants[id].is_stock());
            grants.extend(ended.map(|(id, ..)| id).chain(warm));
        }
        let mut sandbox = Sandbox::new(state, index);
        grants.into_iter().for_each(|id| sandbox.remove_grant(id));
        layout.iter().all(|(unit, host)| sandbox.try_add_unit(unit, *host))
    }
}
