//! The topology domain of a partly granted gang with `together`, as after a failed launch.

use std::sync::Arc;

use super::{HostId, Placer, UnitSpec};
use crate::{
    model::Ask,
    state::{LiveDemand, State},
};

impl Placer {
    /// Returns the hosts of that domain in ascending order, or `None` if `live` is not such a gang.
    pub fn find_gang_domain(&self, state: &State, live: &LiveDemand) -> Option<Vec<HostId>> {
        let topology_key = live.demand.together.as_deref()?;
        let mut grants = live.grants.iter().map(|id| &state.grants[id]);
        let first = self.find_host_id(&grants.find(|grant| grant.counts_as_use())?.host)?;
        if topology_key == "host" {
            return Some(vec![first]);
        }
        let domain = Some(self.site(first).place(topology_key)?);
        let hosts = 0..self.hosts().len();
        Some(hosts.filter(|host| self.site(*host).place(topology_key) == domain).collect())
    }

    /// Builds the spec of a waiting unit, restricted to [`Self::find_gang_domain`], for diagnosis.
    pub fn build_spec_in_gang_domain(
        &mut self,
        state: &State,
        live: &LiveDemand,
        ask: &Ask,
    ) -> UnitSpec {
        let mut demand = live.demand.clone();
        if let Some(domain) = self.find_gang_domain(state, live) {
            let allowed = &mut Arc::make_mut(demand.needs.get_or_insert_default()).hosts;
            let names = domain.iter().map(|host| self.hosts()[*host].name.clone());
            *allowed = names.filter(|name| allowed.is_empty() || allowed.contains(name)).collect();
        }
        self.build_spec(&ask.label, state.resources_of(ask), Some(&demand))
    }
}
