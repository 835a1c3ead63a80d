//! Makes and moves reservations, at the moment when a blocked demand is about to be overtaken. A
//! pool of equal units therefore never has one.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Reservation, Scope};
use crate::{
    Result,
    decide::{
        placement::HostId,
        quota::LimitId,
        resources,
        round::{Candidate, LimitConflict, Round},
    },
    event::{ReservationEndReason, Reserved},
    model::{DemandId, Span},
};

/// The demands that may reserve, or move their reservation, if they are overtaken in this pass.
#[derive(Default)]
pub struct BlockedDemands {
    /// In the order in which they may reserve. Each is overtaken only by the demands whose id is at
    /// least the one beside it.
    by_hosts: Vec<(Candidate, DemandId)>,
    by_limit: BTreeMap<LimitId, Candidate>,
}

impl BlockedDemands {
    /// Adds a demand that any later grant overtakes.
    pub fn push(&mut self, candidate: Candidate) {
        self.by_hosts.push((candidate, DemandId::default()));
    }

    /// Adds a demand that has not been tried yet. Only a younger demand overtakes it.
    pub fn push_untried(&mut self, candidate: Candidate) {
        let next_demand = candidate.unit.demand.next();
        self.by_hosts.push((candidate, next_demand));
    }
}

impl Round<'_> {
    /// Registers a `candidate` that was first in its queue and could not start. Returns whether the
    /// rest of the queue may now only backfill. If not, the next demand takes its role.
    pub fn register_blocked(&mut self, candidate: Candidate, may_reserve: bool) -> bool {
        let conflict = self.find_limit_conflict(&candidate);
        if conflict.is_none() && !self.config.policy.backfill {
            self.block_head_of_line(&candidate);
            return false;
        }
        let limit = match conflict {
            None => None,
            Some(LimitConflict::Exceeded(id)) => Some(id),
            Some(LimitConflict::Reserved(id, _)) => return id.account.is_none(),
            Some(LimitConflict::MaxRunning) => return false,
        };
        // A user's limit does not concern the other users in the queue.
        let blocks_queue = limit.as_ref().is_none_or(|id| id.account.is_none());
        if self.has_competing_reservation(&candidate, limit.as_ref()) {
            return blocks_queue;
        }
        let is_reservable = match &limit {
            None => self.has_reservable_hosts(&candidate),
            Some(_) => {
                self.config.policy.backfill && self.plan_limit_reservation(&candidate).is_some()
            }
        };
        match limit {
            _ if !is_reservable || !may_reserve => {}
            None => self.pass.blocked.push(candidate),
            Some(id) => _ = self.pass.blocked.by_limit.entry(id).or_insert(candidate),
        }
        is_reservable && blocks_queue
    }

    /// Lets the blocked demands that a grant to `candidate` on `hosts` would overtake reserve first.
    /// Returns whether one did, which may invalidate that grant.
    pub fn reserve_for_overtaken(
        &mut self,
        candidate: &Candidate,
        hosts: &[HostId],
    ) -> Result<bool> {
        let mut index = 0;
        while let Some((blocked, min_demand)) = self.pass.blocked.by_hosts.get(index) {
            let is_overtaken = blocked.unit.demand != candidate.unit.demand
                && candidate.unit.demand >= *min_demand
                && !candidate.outranks(blocked)
                && hosts.iter().any(|host| self.could_use(blocked, *host));
            if !is_overtaken {
                index += 1;
                continue;
            }
            let (blocked, _) = self.pass.blocked.by_hosts.remove(index);
            if let Some(blocked) = self.refresh_candidate(&blocked)
                && self.reserve_hosts(blocked)?
            {
                return Ok(true);
            }
        }
        if self.pass.blocked.by_limit.is_empty() {
            return Ok(false);
        }
        let limits = candidate.list_limits(&self.scheduler.state, &self.scheduler.index.quotas);
        for id in limits.into_iter().map(|(usage, _)| usage.id).collect_vec() {
            if let Some(blocked) = self.pass.blocked.by_limit.remove(&id)
                && blocked.unit.demand != candidate.unit.demand
                && let Some(blocked) = self.refresh_candidate(&blocked)
                && blocked.precedence.is_none()
                && !self.has_competing_reservation(&blocked, Some(&id))
                && let Some(reservation) = self.plan_limit_reservation(&blocked)
            {
                self.record_reservation(reservation)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `blocked` would gain from having `host`. A holder gains only by moving there.
    fn could_use(&self, blocked: &Candidate, host: HostId) -> bool {
        let placer = &self.scheduler.index.placer;
        let Some(own) =
            self.reservations.get(blocked.unit.demand).filter(|it| !it.hosts.is_empty())
        else {
            return blocked.is_feasible_on(placer, host);
        };
        own.backfill_deadline > self.now
            && blocked.is_feasible_on(placer, host)
            && own.hosts.binary_search_by_key(&host, |(host, _)| *host).is_err()
            && self.predict_reservable(blocked, host, self.get_move_deadline(own)).is_some_and(
                |it| blocked.units.iter().any(|(unit, _)| resources::fits(&unit.spec.size, &it)),
            )
    }

    /// A reservation moves only if that halves its remaining time. Without this hysteresis it would
    /// move at every event, and no host would ever drain.
    fn get_move_deadline(&self, reservation: &Reservation) -> crate::model::Timestamp {
        self.now + Span::from_millis((reservation.backfill_deadline - self.now).millis() / 2)
    }

    /// Reserves hosts for `blocked`, or moves its reservation. Returns whether it did.
    fn reserve_hosts(&mut self, blocked: Candidate) -> Result<bool> {
        let own = self.reservations.get(blocked.unit.demand).filter(|it| !it.hosts.is_empty());
        let own = own.map(|own| (own.since, self.get_move_deadline(own)));
        let may_reserve = match own {
            Some(_) => !self.pass.is_last,
            None => {
                !self.has_competing_reservation(&blocked, None)
                    && self.find_limit_conflict(&blocked).is_none()
                    && self.plan_start(&blocked).is_none()
            }
        };
        let Some(hosts) = may_reserve.then(|| self.choose_hosts(&blocked)).flatten() else {
            return Ok(false);
        };
        let since = own.map_or(self.now, |(since, _)| since);
        match self.evaluate_reservation(blocked, hosts, since) {
            Some(new) if own.is_none_or(|(_, deadline)| new.estimated_start <= deadline) => {
                self.record_reservation(new)?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Whether another reservation on `limit`, or else on its hosts, keeps `candidate` from making
    /// one. A stuck reservation does not, since its holder may never start.
    fn has_competing_reservation(&self, candidate: &Candidate, limit: Option<&LimitId>) -> bool {
        // Taking hosts from another holder needs a further pass.
        let competes = |other: &Reservation| {
            if other.binds(candidate) {
                !other.is_stuck
            } else {
                self.pass.is_last && other.holder.unit.demand != candidate.unit.demand
            }
        };
        let placer = &self.scheduler.index.placer;
        match limit {
            Some(id) => self.reservations.iter_on(&Scope::Limit(id.clone())).any(competes),
            None => self.reservations.iter().any(|other| {
                other.iter_hosts().any(|host| candidate.is_feasible_on(placer, host))
                    && competes(other)
            }),
        }
    }

    /// Plans a reservation under the limits of `candidate` alone. Beside an earlier one under the
    /// same limit, it must be expected to start and end before that holder can.
    fn plan_limit_reservation(&mut self, candidate: &Candidate) -> Option<Reservation> {
        let new = self.evaluate_reservation(candidate.clone(), Vec::new(), self.now)?;
        let end = new.estimated_start + (candidate.estimated_end - self.now);
        let mut others = new.spare.keys().flat_map(|scope| self.reservations.iter_on(scope));
        let fits = others.all(|other| {
            !other.is_stuck || !other.binds(candidate) || end <= other.backfill_deadline
        });
        drop(others);
        fits.then_some(new)
    }

    fn record_reservation(&mut self, reservation: Reservation) -> Result<()> {
        let holder = &reservation.holder;
        let scopes = reservation.iter_hosts().map(Scope::Host).collect_vec();
        let others = scopes.iter().flat_map(|scope| self.reservations.iter_on(scope));
        let outranked = others.filter(|other| !other.binds(holder)).map(|it| it.holder.unit.demand);
        for demand in outranked.sorted_unstable().dedup().collect_vec() {
            if demand != holder.unit.demand {
                self.end_reservation(demand, ReservationEndReason::Outranked)?;
                self.pass.needs_restart = true;
            }
        }
        let own = self.reservations.get(holder.unit.demand);
        self.pass.needs_restart |= own.is_some();
        self.emit(Reserved {
            start_by: reservation.guaranteed_start,
            estimated_start: Some(reservation.estimated_start),
            since: (reservation.since < self.now).then_some(reservation.since),
            ..self.build_reserved_event(&holder.unit, &reservation.hosts)
        })?;
        self.reservations.insert(&mut self.scheduler.index, reservation);
        Ok(())
    }
}
