//! What must be free for a waiting ask to start.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::PoolView;
use crate::{
    decide::{
        capacity::{UnitCounter, UnitRequest, divide_resources},
        placement::{HostId, Placer, UnitSpec},
        resources::Size,
    },
    event::Mode,
    model::Name,
    state::{LiveDemand, State},
};

/// A topology domain: the hosts that one gang may spread over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Domain {
    Pool,
    Host(HostId),
    /// The hosts with this value of the gang's topology key.
    Attribute(Name),
}

/// The units of one ask that must start together.
#[derive(Clone, Debug)]
pub(in crate::audit::why) struct Requirement {
    pub spec: Arc<UnitSpec>,
    pub topology_key: Option<Name>,
    counter: UnitCounter<Domain>,
}

impl Requirement {
    /// Builds the requirement of `ask`, or of a warm grant of `label` if it is `None`.
    pub fn new(
        placer: &mut Placer,
        state: &State,
        label: &Name,
        ask: Option<(&LiveDemand, usize)>,
    ) -> Self {
        let Some((live, ask_index)) = ask else {
            let resources = state.config.labels.get(label).map(|it| it.resources.clone());
            let spec = placer.build_spec(label, resources.unwrap_or_default(), None);
            return Self::from_spec(spec.into(), 1, false, None);
        };
        let (demand, ask) = (&live.demand, &live.demand.asks[ask_index]);
        let topology_key = demand.together.as_deref().cloned();
        let spec = match topology_key {
            Some(_) => placer.build_spec_in_gang_domain(state, live, ask).into(),
            None => placer.get_or_build_spec(state, ask, demand),
        };
        let host_count = demand.foreign.as_ref().and_then(|foreign| foreign.hosts).unwrap_or(1);
        if host_count > 1 && state.mode == Mode::Observed {
            let resources = divide_resources(&spec.resources, host_count as usize);
            let part = placer.build_spec(label, resources, Some(demand));
            // A host list may give one host for a whole machine.
            if part.class.feasible.hosts.len() > 1 {
                return Self::from_spec(part.into(), host_count, true, topology_key);
            }
        }
        let unit_count = if demand.gang { live.waiting[ask_index] } else { 1 };
        Self::from_spec(spec, unit_count, false, topology_key)
    }

    fn from_spec(
        spec: Arc<UnitSpec>,
        unit_count: u32,
        is_one_per_host: bool,
        topology_key: Option<Name>,
    ) -> Self {
        let request = UnitRequest { size: spec.size.clone(), unit_count, is_one_per_host };
        let topology_key = topology_key.filter(|_| unit_count > 1);
        Self { spec, topology_key, counter: UnitCounter::new(request) }
    }

    pub fn request(&self) -> &UnitRequest {
        self.counter.request()
    }

    /// Returns the size of all the units together.
    pub fn compute_total_size(&self) -> Size {
        let unit_count = self.request().unit_count.into();
        self.spec.size.iter().map(|amount| amount.saturating_mul(unit_count)).collect()
    }

    pub fn is_gang(&self) -> bool {
        self.request().unit_count > 1
    }

    /// Returns how many of the units would fit on `host` if it had `free`.
    pub fn count_fitting_units(&self, placer: &Placer, host: HostId, free: &[i64]) -> i64 {
        let count = self.request().count_fitting_units(free);
        if count > 0 && placer.is_feasible(&self.spec, host) { count } else { 0 }
    }

    /// Brings [`Self::has_fit`] and [`Self::simulate_gains`] up to date with `pool`. `is_feasible`
    /// must agree with [`Placer::is_feasible`] for `spec`.
    pub fn update_counts(&mut self, pool: &PoolView, is_feasible: impl Fn(HostId) -> bool) {
        let Self { spec, topology_key, counter } = self;
        counter.update(&pool.ledger, &spec.class.feasible.hosts, |host| {
            is_feasible(host).then(|| find_domain(&pool.placer, topology_key, host))?
        });
    }

    /// Whether all the units fit in one topology domain.
    pub fn has_fit(&self) -> bool {
        self.counter.has_fit()
    }

    /// Returns a function that assumes capacity for `gain` more units on `host`, in addition to its
    /// earlier calls, and returns whether all the units would then fit in that host's domain.
    pub fn simulate_gains(&self, placer: &Placer) -> impl FnMut(HostId, i64) -> bool {
        let mut gains: FxHashMap<Domain, i64> = FxHashMap::default();
        move |host, gain| {
            find_domain(placer, &self.topology_key, host).is_some_and(|domain| {
                let count = self.counter.get_count(&domain);
                let total_gain = gains.entry(domain).or_default();
                *total_gain += gain;
                count + *total_gain >= self.request().unit_count.into()
            })
        }
    }
}

fn find_domain(placer: &Placer, topology_key: &Option<Name>, host: HostId) -> Option<Domain> {
    Some(match topology_key.as_deref() {
        None => Domain::Pool,
        Some("host") => Domain::Host(host),
        Some(key) => Domain::Attribute(placer.site(host).place(key)?.into()),
    })
}
