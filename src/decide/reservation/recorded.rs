//! Converts between reservations as the log records them and as a round uses them.

use std::sync::Arc;

use crate::{
    decide::{Scheduler, index::Unit, placement::HostId, resources::Size, round::Round},
    event::Reserved,
    model::DemandId,
};

impl Round<'_> {
    /// Returns the unit for which `demand` has a recorded reservation.
    pub fn get_recorded_holder(&self, demand: DemandId) -> Arc<Unit> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let unit = index.queues.get_unit((demand, state.reservations[&demand].ask));
        Arc::clone(unit.expect("a reservation ends when its demand gets a grant"))
    }

    /// Returns the hosts that `demand` has reserved, or `None` if one of them is no longer up.
    pub fn resolve_recorded_hosts(&self, demand: DemandId) -> Option<Vec<(HostId, Size)>> {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let hosts = state.reservations[&demand].hosts.iter().map(|(name, amounts)| {
            let host = index.placer.find_host_id(name).filter(|host| index.placer.is_up(*host))?;
            Some((host, index.placer.axes().to_size(amounts)))
        });
        hosts.collect()
    }

    /// Builds the event that reserves `hosts` for `holder`, with no start time.
    pub fn build_reserved_event(&self, holder: &Unit, hosts: &[(HostId, Size)]) -> Reserved {
        let Scheduler { state, index, .. } = &*self.scheduler;
        let placer = &index.placer;
        let hosts = hosts.iter().map(|(host, amount)| {
            (placer.hosts()[*host].name.clone(), placer.axes().to_resources(amount))
        });
        Reserved {
            demand: holder.demand,
            ask: holder.ask,
            label: holder.label().clone(),
            group: state.demands[&holder.demand].demand.group.clone(),
            hosts: hosts.collect(),
            start_by: None,
            estimated_start: None,
            since: None,
            nominated: false,
        }
    }
}
