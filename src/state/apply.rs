//! What each event does to the state.

use std::sync::Arc;

use super::{Grant, LiveDemand, Outage, Reservation, State, Wait};
use crate::{
    Error, Result,
    event::{
        Ended, Ending, Event, Granted, Record, ReservationProgress, Resumed, Unreserved, Waiting,
    },
    model::{Demand, DemandId, GrantId, GrantState, HostState, Outcome},
};

impl State {
    /// Folds one more event. After an error the state is unsound and must be thrown away.
    pub fn apply(&mut self, record: &Record) -> Result<()> {
        self.advance(record).and_then(|()| self.change(&record.event)).map_err(|error| {
            error.at(format_args!("event {} ({})", record.seq, record.event.kind()))
        })
    }

    fn advance(&mut self, record: &Record) -> Result<()> {
        ensure(record.seq == self.seq + 1, || format!("it follows event {}", self.seq))?;
        ensure(record.at >= self.at, || format!("time runs backwards from {}", self.at))?;
        let is_creation = matches!(record.event, Event::Created(_));
        ensure(is_creation == (record.seq == 1), || "a log starts with one `created`".into())?;
        (self.seq, self.at) = (record.seq, record.at);
        Ok(())
    }

    fn change(&mut self, event: &Event) -> Result<()> {
        let now = self.at;
        if let Some((host, succeeded)) = self.launch_result(event) {
            self.failures.note(&host, now, succeeded);
        }
        match event {
            Event::Created(created) => (self.store, self.mode) = (created.store, created.mode),
            Event::Resumed(resumed) => self.resume(resumed)?,
            Event::Configured(configured) => {
                let config = self.config.revised(&configured.changes).map_err(Error::damaged)?;
                self.outages.retain(|host, _| config.hosts.contains_key(host));
                self.failures.retain(|host| config.hosts.contains_key(host));
                self.config = Arc::new(config);
            }
            Event::HostMarked(marked) if marked.state == HostState::Up => {
                self.outages.remove(&marked.host);
            }
            Event::HostMarked(marked) => {
                let outage =
                    Outage { state: marked.state, since: now, reason: marked.reason.clone() };
                self.outages.insert(marked.host.clone(), outage);
            }
            Event::Demanded(demand) => self.demand(demand)?,
            Event::Rejected(rejected) => self.withdraw(rejected.demand)?,
            Event::Cancelled(cancelled) => self.withdraw(cancelled.demand)?,
            Event::Round(round) => {
                ensure(round.round > self.last_round, || format!("{} is not new", round.round))?;
                self.last_round = round.round;
            }
            Event::Granted(granted) => self.grant(granted)?,
            Event::Claimed(claimed) => {
                let grant = self.grant_mut(claimed.grant)?;
                ensure(grant.is_stock(), || format!("{} is not warm stock", claimed.grant))?;
                (grant.demand, grant.ask) = (Some(claimed.demand), claimed.ask);
                if grant.state == GrantState::Ready {
                    grant.hand_over(now);
                }
                self.serve(claimed.demand, claimed.ask, claimed.grant)?;
                if claimed.remainder {
                    self.remainders.insert(claimed.group.clone(), self.last_grant);
                }
            }
            Event::Launched(launched) => {
                let grant = self.grant_in(launched.grant, &[GrantState::Building])?;
                grant.output = Some(launched.output.clone()).filter(|output| !output.is_empty());
                grant.hand_over(now);
            }
            Event::Held(held) => {
                let states = [GrantState::Ready, GrantState::InUse, GrantState::Held];
                let grant = self.grant_in(held.grant, &states)?;
                if grant.state != GrantState::Held {
                    (grant.state, grant.since) = (GrantState::Held, now);
                }
                (grant.until, grant.reason) = (held.until, held.reason.clone());
            }
            Event::Unheld(unheld) => {
                self.grant_in(unheld.grant, &[GrantState::Held])?.hand_over(now)
            }
            Event::Ending(ending) => self.begin_end(ending)?,
            Event::Ended(ended) => self.end(ended)?,
            Event::Waiting(waiting) => self.record_wait(waiting),
            Event::Reserved(reserved) => {
                let waiting =
                    self.demand_mut(reserved.demand)?.waiting.get(usize::from(reserved.ask));
                ensure(waiting.is_some_and(|units| *units > 0), || "nothing waits for it".into())?;
                let reservation = Reservation {
                    ask: reserved.ask,
                    hosts: reserved.hosts.clone(),
                    start_by: reserved.start_by,
                    estimated_start: reserved.estimated_start,
                    is_nominated: reserved.nominated,
                    since: reserved.since.unwrap_or(now),
                    last_grant: self.last_grant,
                };
                self.reservations.insert(reserved.demand, reservation);
            }
            Event::Unreserved(Unreserved { demand, .. }) => {
                let is_removed = self.reservations.remove(demand).is_some();
                ensure(is_removed, || format!("{demand} has no reservation"))?;
            }
            Event::Entitled(entitled) => {
                let groups = entitled.groups.iter().map(|each| (each.group.clone(), each.clone()));
                self.entitlements.extend(groups);
            }
        }
        Ok(())
    }

    fn resume(&mut self, resumed: &Resumed) -> Result<()> {
        let Resumed { last_round, last_demand, last_grant, .. } = *resumed;
        let carries_on = last_demand >= self.last_demand && last_grant >= self.last_grant;
        ensure(carries_on, || "it would use ids again".into())?;
        (self.last_round, self.last_demand, self.last_grant) =
            (last_round, last_demand, last_grant);
        self.remainders.clone_from(&resumed.remainders);
        self.failures.clone_from(&resumed.failures);
        for &ReservationProgress { demand, last_grant, .. } in &resumed.reservations {
            let reservation = self.reservations.get_mut(&demand).ok_or_else(|| not_live(demand))?;
            reservation.last_grant = last_grant;
        }
        Ok(())
    }

    fn demand(&mut self, demand: &Demand) -> Result<()> {
        ensure(demand.id > self.last_demand, || format!("{} is not new", demand.id))?;
        ensure(!demand.asks.is_empty(), || format!("{} asks for nothing", demand.id))?;
        self.last_demand = demand.id;
        let live = LiveDemand {
            demand: demand.clone(),
            submitted_at: self.at,
            served_at: self.at,
            waiting: demand.asks.iter().map(|ask| ask.count).collect(),
            grants: Default::default(),
            retry: None,
            cancelled: false,
        };
        self.demands.insert(demand.id, Box::new(live));
        Ok(())
    }

    fn withdraw(&mut self, id: DemandId) -> Result<()> {
        let now = self.at;
        let live = self.demand_mut(id)?;
        if live.units_waiting() > 0 {
            live.served_at = now;
        }
        live.waiting.fill(0);
        live.cancelled = true;
        if live.grants.is_empty() {
            self.demands.remove(&id);
        }
        self.reservations.remove(&id);
        Ok(())
    }

    fn grant(&mut self, granted: &Granted) -> Result<()> {
        let id = granted.grant;
        ensure(id > self.last_grant, || format!("{id} is not new"))?;
        self.last_grant = id;
        if granted.remainder {
            self.remainders.insert(granted.group.clone(), id);
        }
        if let Some(demand) = granted.demand {
            self.serve(demand, granted.ask, id)?;
        }
        let grant = Grant {
            id,
            demand: granted.demand,
            ask: granted.ask,
            label: granted.label.clone(),
            host: granted.host.clone(),
            other_hosts: granted.other_hosts.clone(),
            resources: granted.resources.clone(),
            assignment: granted.assignment.clone(),
            state: granted.state,
            granted_at: self.at,
            since: self.at,
            used_from: (granted.state == GrantState::InUse).then_some(self.at),
            until: None,
            reason: None,
            outcome: None,
            for_demand: None,
            output: None,
        };
        self.grants.insert(id, Box::new(grant));
        Ok(())
    }

    fn serve(&mut self, id: DemandId, ask: u16, grant: GrantId) -> Result<()> {
        let now = self.at;
        let live = self.demand_mut(id)?;
        live.served_at = now;
        match live.waiting.get_mut(usize::from(ask)) {
            Some(waiting) if *waiting > 0 => *waiting -= 1,
            _ => return Err(Error::damaged(format!("{id} does not wait for that unit"))),
        }
        if let Some(retry) = &mut live.retry {
            retry.preempted_count = retry.preempted_count.saturating_sub(1);
        }
        let place = live.grants.partition_point(|other| *other < grant);
        live.grants.insert(place, grant);
        self.reservations.remove(&id);
        Ok(())
    }

    fn begin_end(&mut self, ending: &Ending) -> Result<()> {
        if ending.requeue {
            self.requeue(ending.grant, ending.outcome, ending.for_demand)?;
        }
        let now = self.at;
        let grant = self.grant_mut(ending.grant)?;
        (grant.state, grant.since, grant.until) = (GrantState::Ending, now, ending.until);
        if grant.outcome.replace(ending.outcome).is_none() {
            (grant.reason, grant.for_demand) = (ending.reason.clone(), ending.for_demand);
        }
        Ok(())
    }

    fn end(&mut self, ended: &Ended) -> Result<()> {
        if ended.requeue {
            self.requeue(ended.grant, ended.outcome, ended.for_demand)?;
        }
        let grant = self.grants.remove(&ended.grant).ok_or_else(|| not_live(ended.grant))?;
        if let Some(id) = grant.demand {
            let live = self.demand_mut(id)?;
            if let Ok(place) = live.grants.binary_search(&grant.id) {
                live.grants.remove(place);
            }
            if live.grants.is_empty() && live.units_waiting() == 0 {
                self.demands.remove(&id);
            }
        }
        Ok(())
    }

    fn requeue(
        &mut self,
        id: GrantId,
        outcome: Outcome,
        for_demand: Option<DemandId>,
    ) -> Result<()> {
        let now = self.at;
        let grant = self.grant_mut(id)?;
        let (ask, host) = (usize::from(grant.ask), grant.host.clone());
        let demand = grant.demand.filter(|_| grant.is_active());
        let demand =
            demand.ok_or_else(|| Error::damaged(format!("{id} has no unit to queue again")))?;
        let live = self.demand_mut(demand)?;
        live.waiting[ask] += 1;
        let retry = live.retry.get_or_insert_default();
        retry.requeued_at = Some(now);
        if outcome == Outcome::Failed {
            retry.failures += 1;
            retry.failed_on.insert(host, now);
        } else if outcome == Outcome::Preempted {
            retry.preempted_count += 1;
            retry.preemptor = for_demand;
        }
        Ok(())
    }

    fn record_wait(&mut self, waiting: &Waiting) {
        let groups = self.waits.entry(waiting.label.clone()).or_default();
        let before = groups.remove(&waiting.group);
        if let Some(cause) = waiting.cause {
            let since = before.map_or(self.at, |wait| wait.since);
            let wait =
                Wait { cause, obstacle: waiting.obstacle.clone(), cause_since: self.at, since };
            groups.insert(waiting.group.clone(), wait);
        } else if groups.is_empty() {
            self.waits.remove(&waiting.label);
        }
    }

    fn demand_mut(&mut self, id: DemandId) -> Result<&mut LiveDemand> {
        self.demands.get_mut(&id).map(Box::as_mut).ok_or_else(|| not_live(id))
    }

    fn grant_mut(&mut self, id: GrantId) -> Result<&mut Grant> {
        self.grants.get_mut(&id).map(Box::as_mut).ok_or_else(|| not_live(id))
    }

    fn grant_in(&mut self, id: GrantId, states: &[GrantState]) -> Result<&mut Grant> {
        let grant = self.grant_mut(id)?;
        ensure(states.contains(&grant.state), || format!("{id} is {}", grant.state))?;
        Ok(grant)
    }
}

impl Grant {
    /// Makes it usable: by its demand if it has one, else as warm stock.
    fn hand_over(&mut self, now: crate::model::Timestamp) {
        self.state = if self.demand.is_some() { GrantState::InUse } else { GrantState::Ready };
        self.used_from = self.demand.map(|_| now);
        (self.since, self.until, self.reason) = (now, None, None);
    }
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(fault())) }
}

fn not_live(id: impl std::fmt::Display) -> Error {
    Error::damaged(format!("{id} is not live"))
}
