//! Whether a unit fits a host, worked out for just the configs that `world` makes.

use fairlog::{
    event::Granted,
    model::{Demand, Name, Resources},
};

use crate::{ledger::Ledger, world::CROWD};

/// The CPUs that a grant is pinned to.
pub fn pinned(granted: &Granted) -> impl Iterator<Item = u16> {
    granted.assignment.iter().flat_map(|parts| &parts.cells).flat_map(|cell| &cell.pinned.0)
}

/// The label whose rules a unit has. A demand's own tag makes its units like those of `apart`.
pub fn ruled_as<'a>(demand: Option<&Demand>, label: &'a str) -> &'a str {
    let needs = demand.and_then(|demand| demand.needs.as_deref());
    if needs.is_some_and(|needs| !needs.tags.is_empty()) { "apart" } else { label }
}

impl Ledger {
    /// Whether a host is up and passes the rules of a label and a demand that never change.
    pub fn suits(&self, demand: Option<&Demand>, label: &Name, host: &Name) -> bool {
        let host = &self.config.hosts[host];
        let needs = demand.and_then(|demand| demand.needs.as_deref());
        let is_barred = self.is_in("private", &host.name)
            && demand.is_some_and(|demand| demand.group.starts_with('b'));
        !self.outages.contains(&host.name)
            && !is_barred
            && host.labels.as_ref().is_none_or(|labels| labels.contains(label))
            && (label != "zoned" || host.attributes["zone"] == "z0")
            && needs
                .and_then(|needs| needs.requires.get("zone"))
                .is_none_or(|zone| host.attributes["zone"] == *zone)
    }

    /// How many units fit a host by their size, beside what is there or `if_empty`.
    pub fn times_in(&self, unit: &Resources, host: &Name, if_empty: bool) -> i64 {
        let entry = &self.config.hosts[host];
        let times = unit.iter().filter(|(_, amount)| *amount > 0).map(|(resource, amount)| {
            let used = self.used.get(&(host.clone(), resource.clone())).filter(|_| !if_empty);
            let real = entry.capacity.amount(resource);
            let ratio = if resource == "cpu" && self.is_in("dense", host) { 2 } else { 1 };
            let room = (real - entry.reserved.amount(resource)) * ratio - used.unwrap_or(&0);
            if amount > real { 0 } else { room.max(0) / amount }
        });
        let uncrowded =
            self.is_crowding_limited().then(|| CROWD - self.on(host, if_empty).count() as i64);
        times.chain(uncrowded).min().expect("every unit takes some cpu")
    }

    pub fn is_crowding_limited(&self) -> bool {
        self.config.filters.contains_key("crowding")
    }

    pub fn is_apart_by_zone(&self) -> bool {
        self.config.labels["apart"].affinity[0].by.as_deref() == Some("zone")
    }

    /// Whether a host has the devices, CPUs and neighbours that one unit of `label` needs.
    pub fn has_parts(&self, label: &str, unit: &Resources, host: &Name, if_empty: bool) -> bool {
        let (entry, grants) = (&self.config.hosts[host], || self.on(host, if_empty));
        let parts = || grants().flat_map(|grant| &grant.assignment);
        let free = |device: &str| {
            let shares = parts().flat_map(|parts| parts.shares()).filter(|(it, _)| *it == device);
            1000 - shares.map(|(_, share)| i64::from(share)).sum::<i64>()
        };
        let zone = &entry.attributes["zone"];
        let zones = || -> Vec<_> {
            let others = self.grants.values().filter(|it| self.rules_of(it) == label && !if_empty);
            let hosts = others.filter_map(|other| self.config.hosts.get(&other.host));
            hosts.map(|host| &host.attributes["zone"]).collect()
        };
        match label {
            "apart" if self.is_apart_by_zone() => !zones().contains(&zone),
            "apart" => grants().all(|other| self.rules_of(other) != "apart"),
            "gpu" => self.gpus(host).any(|device| free(device) >= unit.amount("gpu")),
            "router" => !entry.devices.is_empty() && free("nic-1") + free("nic-2") > 0,
            "pinned" => entry.cells.iter().any(|cell| {
                let shares =
                    || parts().flat_map(|parts| &parts.cells).filter(|it| it.cell == cell.id);
                let cpus: usize = shares().map(|share| share.pinned.count()).sum();
                let memory: i64 = shares().map(|share| share.resources.amount("memory")).sum();
                (cell.dedicated.count() - cpus) as i64 * 1000 >= unit.amount("cpu")
                    && cell.capacity.amount("memory") - memory >= unit.amount("memory")
            }),
            "near" => zones().is_empty() || zones().contains(&zone),
            _ => true,
        }
    }

    pub fn rules_of<'a>(&self, grant: &'a Granted) -> &'a str {
        ruled_as(grant.demand.map(|id| &self.demands[&id].0), &grant.label)
    }

    pub fn gpus(&self, host: &Name) -> impl Iterator<Item = &'static str> {
        ["0", "1"].into_iter().take(self.config.hosts[host].capacity.amount("gpu") as usize / 1000)
    }

    /// The host or the zone that a gang is in, given one of its hosts. Empty if it need not be in one.
    pub fn domain(&self, gang: &Demand, host: &Name) -> String {
        match gang.together.as_deref().map(Name::as_str) {
            None => String::new(),
            Some("host") => host.to_string(),
            Some(attribute) => self.config.hosts[host].attributes[attribute].to_string(),
        }
    }

    /// Whether `host` is where a gang already has units, or it has none that it could join.
    pub fn is_home(&self, gang: &Demand, host: &Name) -> bool {
        let mut own = self
            .grants
            .values()
            .filter(|grant| grant.demand == Some(gang.id) && !self.ending.contains(&grant.grant));
        let first = own.next().filter(|grant| self.config.hosts.contains_key(&grant.host));
        first.is_none_or(|first| self.domain(gang, &first.host) == self.domain(gang, host))
    }

    fn on(&self, host: &Name, if_empty: bool) -> impl Iterator<Item = &Granted> {
        self.grants.values().filter(move |grant| grant.host == *host && !if_empty)
    }

    fn is_in(&self, aggregate: &str, host: &str) -> bool {
        let mut patterns =
            self.config.aggregates.get(aggregate).into_iter().flat_map(|it| &it.hosts);
        patterns.any(|pattern| host.starts_with(pattern.trim_end_matches('*')))
    }
}
