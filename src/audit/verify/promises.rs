//! What no decision may do, checked by plain bookkeeping that shares no logic with `decide`.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Check, Verified};
use crate::{
    audit::replay::begins_step,
    event::{Claimed, Ended, Ending, Event, Granted, Mode, Origin, Record},
    model::{
        DemandId, GrantId, GrantState, HostState, Name, Outcome, Resources, RoundId, Span,
        format_quantity,
        placement::{Assignment, Site},
    },
    state::State,
};

#[derive(Default)]
pub(super) struct Promises {
    /// The hosts of one config revision.
    sites: (u32, FxHashMap<Name, Arc<Site>>),
    taken: FxHashMap<Name, Taken>,
    /// The round whose decisions are being read.
    round: Option<RoundId>,
    /// The hosts that gangs have got in it.
    gangs: Vec<(DemandId, Name)>,
    /// The grants that must go in it, because one of their gang was preempted.
    doomed: BTreeSet<GrantId>,
}

/// What live grants have of one host.
#[derive(Default)]
struct Taken {
    resources: Counts<Name>,
    /// In thousandths.
    devices: Counts<Name>,
    cpus: Counts<u16>,
}

#[derive(Default)]
pub(super) struct Counts<K>(SmallVec<(K, i128), 4>);

impl<K: PartialEq + Clone> Counts<K> {
    /// Returns the new count.
    pub fn add(&mut self, key: &K, amount: i128) -> i128 {
        let place = self.0.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
            self.0.push((key.clone(), 0));
            self.0.len() - 1
        });
        self.0[place].1 += amount;
        self.0[place].1
    }
}

/// What a grant and a claim both say.
struct Serving<'a> {
    round: RoundId,
    demand: DemandId,
    ask: u16,
    names: [&'a Name; 3],
    wait: Option<Span>,
    host: &'a Name,
}

impl Promises {
    /// Looks at an event that is about to be folded into `state`.
    pub fn check(&mut self, state: &State, record: &Record, found: &mut Verified) {
        if begins_step(record) {
            self.close_round(state, found);
        }
        found.grants += u64::from(matches!(record.event, Event::Granted(_) | Event::Claimed(_)));
        let mut fault =
            |check, what: String| found.add(check, format!("event {}: {what}", record.seq));
        if let (Mode::Observed, Origin::Decision) | (Mode::Live, Origin::Observed) =
            (state.mode, record.origin)
            && record.seq > 1
        {
            fault(
                Check::Origin,
                format!("its origin is `{}`, in a store that is {}", record.origin, state.mode),
            );
        }
        match &record.event {
            Event::Round(round) => self.round = Some(round.round),
            Event::Granted(granted) => self.granted(state, record, granted, &mut fault),
            Event::Claimed(claimed) => self.claimed(state, record, claimed, &mut fault),
            Event::Ending(Ending { grant, outcome: Outcome::Preempted, .. })
            | Event::Ended(Ended { grant, outcome: Outcome::Preempted, .. })
                if record.origin == Origin::Decision =>
            {
                self.preempted(state, *grant, &mut fault);
            }
            _ => {}
        }
        if let Event::Ended(ended) = &record.event
            && let Some(grant) = state.grants.get(&ended.grant)
            && let Some(taken) = self.taken.get_mut(&grant.host)
        {
            taken.give_back(&grant.resources, grant.assignment.as_deref());
        }
    }

    /// Checks what must hold once a round has made all its decisions.
    pub fn close_round(&mut self, state: &State, found: &mut Verified) {
        let Some(round) = self.round.take() else { return };
        let mut fault = |what: String| found.add(Check::Gang, format!("round {round}: {what}"));
        if !self.gangs.is_empty() {
            self.follow_config(state);
        }
        self.gangs.sort_unstable();
        for hosts in self.gangs.chunk_by(|a, b| a.0 == b.0) {
            let Some(live) = state.demands.get(&hosts[0].0) else { continue };
            let id = live.demand.id;
            // A gang that was preempted in the round that started it waits again whole.
            if live.units_waiting() > 0 && live.grants.iter().any(|id| state.grants[id].is_active())
            {
                fault(format!(
                    "gang {id} started with {} of its units still waiting",
                    live.units_waiting()
                ));
            }
            // A unit that starts again after a failed launch must join the others.
            let first =
                live.grants.iter().map(|id| &state.grants[id]).find(|it| it.counts_as_use());
            let hosts = hosts.iter().map(|(_, host)| host);
            let is_together = live.demand.together.as_deref().is_none_or(|name| {
                let place = |host| match name.as_str() {
                    "host" => {
                        self.sites.1.get_key_value(host).map(|(host, _)| host.as_str().into())
                    }
                    name => self.sites.1.get(host)?.place(name),
                };
                let home = first.and_then(|grant| place(&grant.host));
                hosts.map(place).chain(home.map(Some)).all_equal()
            });
            if !is_together {
                fault(format!("gang {id} is not together"));
            }
        }
        self.gangs.clear();
        for id in std::mem::take(&mut self.doomed) {
            if state.grants.get(&id).is_some_and(|grant| grant.is_active()) {
                fault(format!("{id} runs on, though another of its gang was preempted"));
            }
        }
    }

    fn follow_config(&mut self, state: &State) {
        if self.sites.0 != state.config.revision {
            let sites = state.config.hosts.keys().cloned().zip(state.config.sites());
            self.sites = (state.config.revision, sites.collect());
        }
    }

    fn granted(
        &mut self,
        state: &State,
        record: &Record,
        granted: &Granted,
        fault: &mut impl FnMut(Check, String),
    ) {
        let Granted { grant, label, host, resources, assignment, .. } = granted;
        if let Some(demand) = granted.demand {
            let names = [label, &granted.group, &granted.user];
            let serving = Serving {
                round: granted.round,
                demand,
                ask: granted.ask,
                names,
                wait: granted.wait_s,
                host,
            };
            self.served(state, record, &serving, fault);
        }
        self.follow_config(state);
        // Facts from outside may name any host, and may exceed what it has.
        let is_decided = !matches!(record.origin, Origin::Observed | Origin::Carried);
        let site = self.sites.1.get(host).filter(|_| is_decided);
        match (site, state.host_state(host)) {
            _ if !is_decided => {}
            (None, _) => {
                fault(Check::Host, format!("{grant} is on {host}, which is not in the config"))
            }
            (Some(site), HostState::Up) if site.host.serves(label) => {}
            (_, HostState::Up) => {
                fault(Check::Host, format!("{grant} is on {host}, which does not serve {label}"))
            }
            (_, down) => fault(Check::Host, format!("{grant} is on {host}, which is {down}")),
        }
        let taken = self.taken.entry(host.clone()).or_default();
        for (resource, amount) in resources.iter().filter(|(_, amount)| *amount > 0) {
            let used = taken.resources.add(resource, amount.into());
            if let Some(room) =
                site.map(|site| site.room.amount(resource).into()).filter(|room| used > *room)
            {
                let [used, room] = [used, room].map(|amount| format_quantity(resource, amount));
                fault(
                    Check::Capacity,
                    format!("{grant} takes {host} to {used} {resource}, and it has {room}"),
                );
            }
        }
        let Some(assignment) = assignment else { return };
        for (device, share) in assignment.shares() {
            let used = taken.devices.add(device, share.into());
            let size = |site: &Arc<Site>| {
                site.devices.iter().find(|slot| slot.name == *device).map_or(0, |slot| slot.size)
            };
            if site.is_some_and(|site| used > size(site).into()) {
                fault(
                    Check::Device,
                    format!("{grant} takes more of device {device} on {host} than is free"),
                );
            }
        }
        for cpu in pinned(assignment) {
            if taken.cpus.add(&cpu, 1) > 1 {
                fault(
                    Check::Device,
                    format!("{grant} is pinned to CPU {cpu} of {host}, which is taken"),
                );
            }
        }
    }

    fn claimed(
        &mut self,
        state: &State,
        record: &Record,
        claimed: &Claimed,
        fault: &mut impl FnMut(Check, String),
    ) {
        let Some(grant) = state.grants.get(&claimed.grant) else { return };
        if grant.label != claimed.label {
            fault(
                Check::Record,
                format!("{} is a {}, not a {}", grant.id, grant.label, claimed.label),
            );
        }
        let Claimed { round, demand, ask, .. } = *claimed;
        let names = [&claimed.label, &claimed.group, &claimed.user];
        self.served(
            state,
            record,
            &Serving { round, demand, ask, names, wait: Some(claimed.wait_s), host: &grant.host },
            fault,
        );
    }

    fn served(
        &mut self,
        state: &State,
        record: &Record,
        serving: &Serving<'_>,
        fault: &mut impl FnMut(Check, String),
    ) {
        // The fold refuses a unit that nobody waits for.
        let Some(live) = state.demands.get(&serving.demand) else { return };
        let Some(ask) = live.demand.asks.get(usize::from(serving.ask)) else { return };
        let (id, mut since) = (serving.demand, live.waiting_since());
        if serving.names != [&ask.label, &live.demand.group, &live.demand.user] {
            fault(Check::Record, format!("its label, group or user is not that of {id}"));
        }
        if record.origin == Origin::Carried {
            // Its round was left behind with the rest of the log.
            return;
        } else if record.origin == Origin::Observed {
            since = live
                .demand
                .foreign
                .as_ref()
                .and_then(|foreign| foreign.submitted_at)
                .unwrap_or(since);
        } else if self.round != Some(serving.round) {
            fault(Check::Record, format!("it is no part of round {}", serving.round));
        } else if live.demand.gang {
            self.gangs.push((id, serving.host.clone()));
        }
        if let Some(wait) = serving.wait.filter(|wait| *wait != record.at - since) {
            fault(
                Check::Record,
                format!("it says that {id} waited {wait}, not {}", record.at - since),
            );
        }
    }

    fn preempted(&mut self, state: &State, id: GrantId, fault: &mut impl FnMut(Check, String)) {
        let Some(grant) = state.grants.get(&id) else { return };
        if grant.state == GrantState::Held {
            fault(Check::Hold, format!("{id} is held, and was preempted"));
        }
        let live = grant.demand.and_then(|demand| state.demands.get(&demand));
        if let Some(gang) =
            live.filter(|live| live.demand.gang && grant.is_active() && !self.doomed.contains(&id))
        {
            self.doomed.extend(&gang.grants);
        }
    }
}

impl Taken {
    fn give_back(&mut self, resources: &Resources, assignment: Option<&Assignment>) {
        for (resource, amount) in resources.iter() {
            self.resources.add(resource, (-amount).into());
        }
        for (device, share) in assignment.into_iter().flat_map(Assignment::shares) {
            self.devices.add(device, -i128::from(share));
        }
        for cpu in assignment.into_iter().flat_map(pinned) {
            self.cpus.add(&cpu, -1);
        }
    }
}

fn pinned(assignment: &Assignment) -> impl Iterator<Item = u16> {
    assignment.cells.iter().flat_map(|cell| cell.pinned.0.iter().chain(&cell.idle.0))
}
