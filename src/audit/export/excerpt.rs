//! The beginning of a window: the earlier events that what is still live needs, and no others.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::{
    Result,
    decide::{RULES_VERSION, Scheduler},
    event::{Entitled, Event, Origin, Record, ReservationProgress, Resumed},
    model::{DemandId, GrantId, Name},
};

/// What an event is kept for.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Store,
    Host(Name),
    Demand(DemandId),
    Stock(GrantId),
    Queue(Name, Name),
}

#[derive(Default)]
pub(super) struct Opening {
    scheduler: Scheduler,
    kept: FxHashMap<Holder, Vec<Record>>,
    actor: Name,
}

impl Opening {
    /// Takes in the next event before the window.
    pub fn see(&mut self, record: Record) -> Result<()> {
        let holder = self.holder(&record.event);
        self.scheduler.fold(&record)?;
        self.actor.clone_from(&record.actor);
        let Some(holder) = holder else { return Ok(()) };
        let state = self.scheduler.state();
        let is_live = match &holder {
            Holder::Store => true,
            Holder::Host(host) => state.outages.contains_key(host),
            Holder::Demand(demand) => state.demands.contains_key(demand),
            Holder::Stock(grant) => state.grants.contains_key(grant),
            Holder::Queue(label, group) => state.wait(label, group).is_some(),
        };
        let mut earlier = match &record.event {
            Event::Claimed(claimed) => {
                self.kept.remove(&Holder::Stock(claimed.grant)).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        earlier.push(record);
        match is_live {
            true => self.kept.entry(holder).or_default().append(&mut earlier),
            false => drop(self.kept.remove(&holder)),
        }
        Ok(())
    }

    /// The events that fold to the state at the start of the window.
    pub fn finish(self) -> Vec<Record> {
        let state = self.scheduler.state();
        let reservations = state.reservations.iter().map(|(&demand, kept)| ReservationProgress {
            demand,
            last_grant: kept.last_grant,
            progress_at: None,
        });
        let resumed = Resumed {
            last_round: state.last_round,
            last_demand: state.last_demand,
            last_grant: state.last_grant,
            remainders: state.remainders.clone(),
            failures: state.failures.clone(),
            reservations: reservations.collect(),
            rules_version: RULES_VERSION,
            memory: serde_json::to_string(self.scheduler.fair_share())
                .expect("memory has text keys"),
        };
        let groups = state.entitlements.values().cloned().collect_vec();
        let entitled = (!groups.is_empty()).then(|| Entitled { groups }.into());
        let summaries = entitled.into_iter().chain([resumed.into()]).map(|event| Record {
            seq: state.seq,
            at: state.at,
            origin: Origin::Carried,
            actor: self.actor.clone(),
            event,
        });
        let kept = self.kept.into_values().flatten().sorted_by_key(|record| record.seq);
        kept.map(|record| Record { origin: Origin::Carried, ..record }).chain(summaries).collect()
    }

    fn holder(&self, event: &Event) -> Option<Holder> {
        let grant = event.grant();
        let owner = grant.and_then(|grant| self.scheduler.state().grants.get(&grant)?.demand);
        match event {
            Event::Created(_) | Event::Configured(_) => Some(Holder::Store),
            Event::HostMarked(marked) => Some(Holder::Host(marked.host.clone())),
            Event::Waiting(waiting) => {
                Some(Holder::Queue(waiting.label.clone(), waiting.group.clone()))
            }
            _ => event.demand().or(owner).map(Holder::Demand).or(grant.map(Holder::Stock)),
        }
    }
}
