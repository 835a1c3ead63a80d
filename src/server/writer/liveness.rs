//! Who has been heard from: renewals and heartbeats. They are kept only in memory, since after any
//! downtime everyone is given a fresh start anyway.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    api::live::can_lapse,
    audit::why::OverdueLease,
    driver::witness::{self, Holder},
    model::{
        DemandId, HostState, Name, Span, Timestamp,
        config::{Key, Section},
    },
    server::Settings,
    state::State,
};

/// The source of a host's config entry when the host sent it itself.
pub(super) const REGISTERED: Name = Name::new_static("registration");

/// The reason for a host that the server marked down.
pub(super) const SILENT: Name = Name::new_static("its heartbeats stopped");

/// A longer gap between two looks is the server's own absence, and counts against nobody.
const LONGEST_STEP: Duration = Duration::from_secs(1);

struct Lease {
    holder: Holder,
    length: Duration,
    deadline: Duration,
    /// When its machine was first heard from after the deadline.
    missed_since: Option<Duration>,
    /// While it is overdue but kept, the store's time at its last renewal.
    renewed_at: Option<Timestamp>,
}

/// All times here are lengths of the server's attention since it started.
pub(super) struct Liveness {
    now: Duration,
    stepped: Instant,
    leases: BTreeMap<DemandId, Lease>,
    last_demand: DemandId,
    /// When each machine last renewed any lease or sent a heartbeat.
    machines: BTreeMap<Name, Duration>,
    /// When each host must next be heard from.
    hosts: BTreeMap<Name, Duration>,
    own_machine: Name,
    locks: PathBuf,
    grace: Duration,
    host_timeout: Duration,
    machine_timeout: Option<Duration>,
}

impl Liveness {
    pub fn new(state: &State, settings: &Settings, locks: PathBuf) -> Self {
        let is_registered = |host: &&Name| {
            let key = Key { section: Section::Hosts, name: (*host).clone() };
            state.config.provenance(&key).is_some_and(|source| source.1 == REGISTERED)
        };
        let (grace, host_timeout) = (settings.grace.into(), settings.host_timeout.into());
        let hosts = state.config.hosts.keys().filter(is_registered);
        Self {
            now: Duration::ZERO,
            stepped: Instant::now(),
            leases: BTreeMap::new(),
            last_demand: DemandId::default(),
            machines: BTreeMap::new(),
            hosts: hosts.map(|host| (host.clone(), host_timeout)).collect(),
            own_machine: witness::machine(),
            locks,
            grace,
            host_timeout,
            machine_timeout: settings.machine_timeout.map(Into::into),
        }
    }

    /// Moves time on, and starts the leases of new demands.
    pub fn step(&mut self, state: &State) {
        self.now += self.stepped.elapsed().min(LONGEST_STEP);
        self.stepped = Instant::now();
        for (id, live) in state.demands.range(self.last_demand.next()..) {
            let Some(length) = live.demand.lease.map(Duration::from) else { continue };
            let (holder, deadline) = (Holder::of(&live.demand), self.now + length);
            self.leases.insert(
                *id,
                Lease { holder, length, deadline, missed_since: None, renewed_at: None },
            );
        }
        self.last_demand = state.last_demand;
    }

    pub fn renew(&mut self, id: DemandId) {
        let Some(lease) = self.leases.get_mut(&id) else { return };
        (lease.deadline, lease.missed_since) = (self.now + lease.length, None);
        lease.renewed_at = None;
        if let Holder::Remote(machine) = &lease.holder {
            self.machines.insert(machine.clone(), self.now);
        }
    }

    pub fn beat(&mut self, host: Name) {
        self.machines.insert(host.clone(), self.now);
        self.hosts.insert(host, self.now + self.host_timeout);
    }

    /// The leases that have run out, and those that are overdue but kept.
    ///
    /// A `run` that is silent along with its whole machine may be asleep or cut off, with its
    /// command still on its devices. So it keeps its grants until the machine has been heard from
    /// for a whole lease without it.
    pub fn lapsed(
        &mut self,
        state: &State,
        now: Timestamp,
    ) -> (Vec<DemandId>, BTreeMap<DemandId, OverdueLease>) {
        self.leases.retain(|id, _| state.demands.contains_key(id));
        let (mut lapsed, mut kept) = (Vec::new(), BTreeMap::new());
        for (id, lease) in &mut self.leases {
            let live = &state.demands[id];
            let has_lapsed = match &lease.holder {
                _ if !can_lapse(state, live) => false,
                Holder::Local(witness) => witness::is_gone(&self.locks, *witness),
                _ if self.now < lease.deadline.max(self.grace) => false,
                Holder::Remote(machine) if *machine != self.own_machine => {
                    let heard = self.machines.get(machine).filter(|at| **at > lease.deadline);
                    lease.missed_since = lease.missed_since.or(heard.copied());
                    let is_missed = (heard.zip(lease.missed_since))
                        .is_some_and(|(heard, since)| *heard >= since + lease.length);
                    let is_given_up =
                        self.machine_timeout.is_some_and(|it| self.now >= lease.deadline + it);
                    let has_lapsed = live.grants.is_empty() || is_missed || is_given_up;
                    if !has_lapsed {
                        let silence = self.now + lease.length - lease.deadline;
                        let renewed_at = now - Span::from_millis(silence.as_millis() as i64);
                        let renewed_at = *lease.renewed_at.get_or_insert(renewed_at);
                        kept.insert(*id, OverdueLease { machine: machine.clone(), renewed_at });
                    }
                    has_lapsed
                }
                _ => true,
            };
            lapsed.extend(has_lapsed.then_some(*id));
        }
        (lapsed, kept)
    }

    /// The hosts that are up and whose heartbeats have stopped.
    pub fn silent(&mut self, state: &State) -> Vec<Name> {
        self.hosts.retain(|host, _| state.config.hosts.contains_key(host));
        let late = self.hosts.iter().filter(|(_, deadline)| self.now >= self.grace.max(**deadline));
        late.map(|(host, _)| host.clone())
            .filter(|host| state.host_state(host) == HostState::Up)
            .collect()
    }
}
