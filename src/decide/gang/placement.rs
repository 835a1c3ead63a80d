//! Places all units of a gang.

use std::sync::Arc;

use super::packing::{
    GangPacker, has_total_capacity, is_order_dependent, sort_emptiest_first, sort_hardest_first,
};
use crate::{
    decide::{
        index::Index,
        placement::HostId,
        resources::Size,
        round::{HostExclusion, HostRange, Planner},
    },
    fault_injection::is_injected,
};

impl Planner<'_> {
    /// Places every unit of the candidate, or changes nothing.
    pub fn place_gang(&mut self) -> bool {
        let (state, units, total) =
            (self.sandbox.state, &self.candidate.units, &self.candidate.total);
        if units.iter().any(|(unit, _)| !unit.spec.has_feasible_host) {
            return false;
        }
        let demand = &state.demands[&self.candidate.unit.demand].demand;
        let domains = Arc::clone(self.sandbox.index.get_domains(demand));
        if demand.together.is_none() {
            return self.place_each(HostRange::All) || self.place_packed(&domains.hosts[0]);
        }
        let may_preempt = self.may_preempt();
        let is_too_full = |index: &Index, hosts: &[HostId]| {
            let get_capacity = |host| {
                if may_preempt {
                    Size::from(index.placer.allocatable(host))
                } else {
                    index.get_available(host)
                }
            };
            !has_total_capacity(units, total, hosts, get_capacity)
        };
        // The weighers choose the domain by placing the first unit. Their first choice usually
        // works, so the other domains are examined only after it has failed.
        let (first, _) = sort_hardest_first(units).next().expect("a gang has units");
        let mut is_closed: Vec<bool> = Vec::new();
        loop {
            let checkpoint = self.sandbox.create_checkpoint();
            let is_open =
                |host| domains.find_domain(host).is_some_and(|it| is_closed.get(it) != Some(&true));
            let host = self.place_unit(first, HostRange::Matching(&is_open));
            self.sandbox.roll_back(checkpoint);
            let Some(domain) = host.and_then(|host| domains.find_domain(host)) else {
                return false;
            };
            let hosts = &domains.hosts[domain];
            if !is_too_full(self.sandbox.index, hosts)
                && (self.place_each(HostRange::Listed(hosts, HostExclusion::OutsideGangDomain))
                    || self.place_packed(hosts))
            {
                return true;
            }
            if is_injected("first-domain-only") {
                return false;
            }
            if is_closed.is_empty() {
                is_closed =
                    domains.hosts.iter().map(|it| is_too_full(self.sandbox.index, it)).collect();
            }
            is_closed[domain] = true;
        }
    }

    /// Lets the weighers place each unit in turn.
    fn place_each(&mut self, range: HostRange<'_>) -> bool {
        let units = sort_hardest_first(&self.candidate.units);
        let units = units.flat_map(|(unit, count)| (0..count).map(move |_| unit));
        self.try_or_roll_back(|planner| {
            { units }.all(|unit| planner.place_unit(unit, range).is_some())
        })
    }

    /// The weighers may put one unit where another has to go, which first fit avoids.
    fn place_packed(&mut self, hosts: &[HostId]) -> bool {
        let (state, index, units) =
            (self.sandbox.state, &*self.sandbox.index, &self.candidate.units);
        if !is_order_dependent(units) {
            return false;
        }
        let hosts = sort_emptiest_first(index, units, hosts).into_iter().map(|(_, host)| host);
        let get_capacity = |host| self.filter.limit_capacity(host, index.get_available(host));
        let Some(layout) = GangPacker::new(state, index, units).pack(hosts, &get_capacity) else {
            return false;
        };
        self.try_or_roll_back(|planner| {
            layout.iter().all(|(unit, host)| {
                let range =
                    HostRange::Listed(std::slice::from_ref(host), HostExclusion::OutsideGangLayout);
                planner.place_unit(unit, range).is_some()
            })
        })
    }
}
