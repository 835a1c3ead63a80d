//! Plain bookkeeping from the events alone, which shares no logic with the fold or the round. It
//! checks each event as it comes; `promises` checks what a whole round leaves.

use std::collections::{BTreeMap, BTreeSet};

use fairlog::{
    event::{Ended, Ending, Event, Granted, Origin, Record, Reserved},
    model::{Cause, Config, Demand, DemandId, GrantId, Group, HostState, Name, Outcome, Timestamp},
};

use crate::fit::pinned;

#[derive(Default)]
pub struct Ledger {
    pub config: Config,
    pub at: Timestamp,
    pub outages: BTreeSet<Name>,
    /// Each demand, and the units that each of its asks still lacks.
    pub demands: BTreeMap<DemandId, (Demand, Vec<u32>)>,
    pub grants: BTreeMap<GrantId, Granted>,
    /// What the grants on each host take of each resource.
    pub used: BTreeMap<(Name, Name), i64>,
    held: BTreeSet<GrantId>,
    pub ending: BTreeSet<GrantId>,
    pub causes: BTreeMap<(Name, Name), Cause>,
    /// Each demand's reservation, and when it was first made.
    pub reserved: BTreeMap<DemandId, (Reserved, Timestamp)>,
    /// The holders whose hosts another demand has reserved too early. Each must have been nominated
    /// instead, which a round records only as it ends.
    pub conflicting_holders: BTreeSet<DemandId>,
    /// When a launch last failed for each demand.
    pub failed_at: BTreeMap<DemandId, Timestamp>,
    /// The gangs that have had a grant since the last request or round began.
    gangs_started: BTreeSet<DemandId>,
    /// The gangs that have lost a grant to preemption in that time.
    gangs_preempted: BTreeSet<DemandId>,
}

impl Ledger {
    pub fn enter(&mut self, record: &Record) {
        assert!(record.at >= self.at, "time ran backwards: {record:?}");
        self.at = record.at;
        if record.origin == Origin::Request || matches!(record.event, Event::Round(_)) {
            self.check_gangs();
        }
        let previous = record.event.demand().and_then(|demand| {
            self.conflicting_holders.remove(&demand);
            self.reserved.remove(&demand)
        });
        match &record.event {
            Event::Configured(configured) => {
                self.config = self.config.revised(&configured.changes).unwrap();
                self.outages.retain(|host| self.config.hosts.contains_key(host));
            }
            Event::HostMarked(marked) if marked.state == HostState::Up => {
                _ = self.outages.remove(&marked.host)
            }
            Event::HostMarked(marked) => _ = self.outages.insert(marked.host.clone()),
            Event::Demanded(demand) => {
                let lacking = demand.asks.iter().map(|ask| ask.count).collect();
                self.demands.insert(demand.id, (demand.clone(), lacking));
            }
            Event::Rejected(_) | Event::Cancelled(_) => {
                self.demands.get_mut(&record.event.demand().unwrap()).unwrap().1.fill(0)
            }
            Event::Granted(granted) => self.grant(granted),
            Event::Claimed(claimed) => {
                let id = claimed.grant;
                assert!(!self.held.contains(&id), "a held grant was taken: {record:?}");
                assert!(!self.ending.contains(&id), "an ending grant was claimed: {record:?}");
                let mut grant = self.grants.remove(&id).unwrap();
                assert_eq!(grant.demand.replace(claimed.demand), None, "claimed twice: {record:?}");
                (grant.ask, grant.group, grant.user) =
                    (claimed.ask, claimed.group.clone(), claimed.user.clone());
                self.check_parts(&grant);
                self.enter_grant(grant);
            }
            Event::Held(held) => _ = self.held.insert(held.grant),
            Event::Unheld(unheld) => _ = self.held.remove(&unheld.grant),
            Event::Ending(Ending { grant, outcome, requeue, for_demand, .. })
            | Event::Ended(Ended { grant, outcome, requeue, for_demand, .. }) => {
                let was_held = self.held.remove(grant);
                assert!(!was_held || for_demand.is_none(), "a held grant was taken: {record:?}");
                if self.ending.insert(*grant) && *outcome == Outcome::Preempted {
                    self.check_preemption(*grant, for_demand.unwrap());
                }
                if let Granted { demand: Some(demand), ask, .. } = self.grants[grant]
                    && *requeue
                {
                    self.demands.get_mut(&demand).unwrap().1[usize::from(ask)] += 1;
                    self.failed_at
                        .extend((*outcome == Outcome::Failed).then_some((demand, self.at)));
                }
                if matches!(record.event, Event::Ended(_)) {
                    let granted = self.grants.remove(grant).unwrap();
                    self.ending.remove(grant);
                    self.count(&granted, -1);
                }
            }
            Event::Waiting(waiting) => {
                let queue = (waiting.label.clone(), waiting.group.clone());
                match waiting.cause {
                    Some(cause) => self.causes.insert(queue, cause),
                    None => self.causes.remove(&queue),
                };
            }
            Event::Reserved(reserved) => {
                let moved_since = previous.filter(|(it, _)| !it.nominated).map(|(_, since)| since);
                if moved_since.is_none() && !reserved.nominated {
                    self.record_conflicts(reserved);
                }
                let since = moved_since.unwrap_or(self.at);
                self.reserved.insert(reserved.demand, (reserved.clone(), since));
            }
            _ => {}
        }
    }

    /// A host gets a second reservation only once its first is stuck, which takes some time.
    fn record_conflicts(&mut self, new: &Reserved) {
        let min_age = self.config.policy.min_estimate.min(self.config.policy.half_life);
        for (other, since) in self.reserved.values().filter(|(other, _)| !other.nominated) {
            let overlaps = other.hosts.keys().any(|host| new.hosts.contains_key(host));
            if overlaps && self.at - *since < min_age {
                self.conflicting_holders.insert(other.demand);
            }
        }
    }

    fn count(&mut self, granted: &Granted, sign: i64) {
        for (resource, amount) in granted.resources.iter() {
            *self.used.entry((granted.host.clone(), resource.clone())).or_default() +=
                sign * amount;
        }
    }

    fn grant(&mut self, granted: &Granted) {
        let demand = granted.demand.map(|id| &self.demands[&id].0);
        assert!(
            self.suits(demand, &granted.label, &granted.host),
            "its host is down or does not serve it: {granted:?}"
        );
        assert!(
            self.times_in(&granted.resources, &granted.host, false) > 0,
            "over-committed: {granted:?}"
        );
        let neighbours = || self.grants.values().filter(|other| other.host == granted.host);
        for (device, share) in granted.assignment.iter().flat_map(|parts| parts.shares()) {
            let others =
                neighbours().flat_map(|other| &other.assignment).flat_map(|parts| parts.shares());
            let taken: u16 =
                others.filter(|(other, _)| *other == device).map(|(_, share)| share).sum();
            assert!(taken + share <= 1000, "a device is shared beyond its whole: {granted:?}");
        }
        let cpus: Vec<u16> = pinned(granted).collect();
        let wanted =
            if granted.label == "pinned" { granted.resources.amount("cpu") / 1000 } else { 0 };
        assert_eq!(cpus.len() as i64, wanted, "pinned to the wrong number of CPUs: {granted:?}");
        assert!(
            neighbours().flat_map(pinned).all(|cpu| !cpus.contains(&cpu)),
            "a CPU is pinned twice: {granted:?}"
        );
        self.check_parts(granted);
        self.count(granted, 1);
        self.enter_grant(granted.clone());
    }

    fn check_parts(&self, granted: &Granted) {
        let mut gpus = granted.assignment.iter().flat_map(|parts| parts.gpus());
        assert!(
            gpus.all(|gpu| self.gpus(&granted.host).any(|other| gpu == other)),
            "its host has no such GPU: {granted:?}"
        );
        assert!(
            self.has_parts(self.rules_of(granted), &granted.resources, &granted.host, false),
            "its host lacks a part, or has the wrong neighbours: {granted:?}"
        );
    }

    fn enter_grant(&mut self, granted: Granted) {
        let demand = granted.demand.map(|id| &self.demands[&id].0);
        let is_home = demand.is_none_or(|demand| self.is_home(demand, &granted.host));
        assert!(is_home, "a gang is not together: {granted:?}");
        self.grants.insert(granted.grant, granted.clone());
        if granted.demand.is_some() {
            self.serve(&granted);
        }
    }

    fn serve(&mut self, granted: &Granted) {
        let id = granted.demand.unwrap();
        let (demand, lacking) = self.demands.get_mut(&id).unwrap();
        let lacking = &mut lacking[usize::from(granted.ask)];
        *lacking = lacking.checked_sub(1).expect("more grants than were asked for");
        self.gangs_started.extend(demand.gang.then_some(id));
        let demand = &self.demands[&id].0;
        assert!(self.suits(Some(demand), &granted.label, &granted.host), "unsuited: {granted:?}");
        assert!(self.is_under_caps(demand, 0), "over a cap: {granted:?}");
    }

    /// The declared groups that a demand is in or under.
    pub fn groups_of(&self, demand: &Demand) -> impl Iterator<Item = &Group> {
        let groups = self.config.groups.values().map(AsRef::as_ref);
        groups.filter(|group: &&Group| demand.group.starts_with(group.name.as_str()))
    }

    /// Whether `demand`, running and with `more` cores, would be within every ceiling and limit.
    pub fn is_under_caps(&self, demand: &Demand, more: i64) -> bool {
        self.groups_of(demand).all(|group| {
            let grants =
                self.grants.values().filter(|grant| grant.group.starts_with(group.name.as_str()));
            let cpu = |user: Option<&Name>| -> i64 {
                let own =
                    grants.clone().filter(|grant| user.is_none_or(|user| grant.user == *user));
                more + own.map(|grant| grant.resources.amount("cpu")).sum::<i64>()
            };
            let running = || {
                let active = grants.clone().filter(|grant| !self.ending.contains(&grant.grant));
                let demands = active.filter_map(|grant| grant.demand);
                demands.chain([demand.id]).collect::<BTreeSet<_>>().len()
            };
            let limit = group.user_limits.get("*").and_then(|limit| limit.ceiling.get("cpu"));
            group.ceiling.get("cpu").is_none_or(|ceiling| cpu(None) <= ceiling)
                && limit.is_none_or(|limit| cpu(Some(&demand.user)) <= limit)
                && group.max_running.is_none_or(|most| running() <= most as usize)
        })
    }

    fn check_preemption(&mut self, victim: GrantId, taker: DemandId) {
        assert!(self.config.policy.preempt, "{victim} was preempted with preemption off");
        let (loser, taker) =
            (&self.demands[&self.grants[&victim].demand.unwrap()].0, &self.demands[&taker].0);
        assert!(
            loser.group != taker.group || loser.priority < taker.priority,
            "{victim} was preempted by an equal"
        );
        let is_exempt = |group: &Group| group.preemption.as_str() == "exempt";
        assert!(!self.groups_of(loser).any(is_exempt), "{victim} was exempt from preemption");
        self.gangs_preempted.extend(loser.gang.then_some(loser.id));
    }

    pub fn check_gangs(&mut self) {
        let preempted = std::mem::take(&mut self.gangs_preempted);
        let started = std::mem::take(&mut self.gangs_started);
        for id in started.difference(&preempted) {
            assert!(self.demands[id].1.iter().all(|lacking| *lacking == 0), "{id} started in part");
        }
        for id in preempted.difference(&started) {
            let mut left = self.grants.values().filter(|grant| grant.demand == Some(*id));
            assert!(
                left.all(|grant| self.ending.contains(&grant.grant)),
                "{id} was preempted in part"
            );
        }
    }
}
