//! Host selection: filters decide where a unit may run, and weighers score those hosts.
//!
//! The [`Placer`] is an index. It is rebuilt from state, and its caches never change a result.
//!
//! Static filters, whose result depends only on the config, run once per unit class and host class,
//! and give a [`FeasibleHostSet`]. Each set has a tree that yields its hosts in score order, so
//! dynamic filters run only on hosts that would be selected if they passed.

mod feasible_set;
mod filter;
mod gang_domain;
mod gang_fit;
mod hints;
mod host_classes;
mod host_load;
mod host_view;
mod score;
mod select;
mod unit_class;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::{
    feasible_set::FeasibleHostSet,
    filter::rules::{FilterFailure, FilterRule},
    gang_fit::GangFitSimulation,
    hints::{DemandShape, HostSelector, PlacementHints},
    score::{
        fragmentation::MAX_SHAPES,
        weighers::{HostScore, Scorer, WeigherScore},
    },
    unit_class::UnitClass,
};
use self::{
    filter::rules::LABELS_RULE,
    host_classes::HostPool,
    host_load::PoolLoad,
    host_view::HostView,
    score::{tree_cache::TreeCache, weighers::ScorerSet},
    unit_class::UnitClassCache,
};
use super::{
    capacity::CapacityLedger,
    resources::{self, ResourceAxes, Size},
};
use crate::{
    Result,
    event::{Event, Record},
    fault_injection::is_injected,
    model::{
        Ask, Config, Demand, GrantId, GrantState, Host, Name, Refusal, Resources,
        placement::{Assignment, Choice, Site},
    },
    state::{Grant, State},
};

/// The index of a host in name order. It is valid until the config changes.
pub type HostId = usize;

/// The index of a label in name order. It is valid until the config changes.
pub type LabelId = u32;

const MAX_CACHED_SPECS: usize = 1 << 15;

/// The placement inputs of one unit.
#[derive(Clone, Debug)]
pub struct UnitSpec {
    /// Its filter rules and feasible hosts.
    pub class: Arc<UnitClass>,
    /// The requested resources.
    pub resources: Resources,
    /// `resources` as a vector. The unit never fits a host with less [`Placer::free_capacity`].
    pub size: Size,
    /// Its dominant share of [`Placer::total_allocatable`].
    pub share: i64,
    /// Whether [`Placer::is_feasible`] is true for any host.
    pub has_feasible_host: bool,
    /// If set, [`Placer::is_feasible`] is true for every host in `class.feasible`.
    pub fits_all_feasible_hosts: bool,
}

/// The host selected for a unit.
#[derive(Clone, Debug)]
pub struct HostSelection {
    /// The host.
    pub host: HostId,
    /// The devices and NUMA cells assigned on it.
    pub assignment: Option<Box<Assignment>>,
    /// The filter counts and scores to record, if hosts were scored.
    pub choice: Option<Arc<Choice>>,
}

/// A unit on a host: a live grant, or a tentative placement.
#[derive(Clone, Copy, Debug)]
pub struct Occupant<'a> {
    /// The grant id that it has or would get.
    pub grant: GrantId,
    /// Its host.
    pub host: HostId,
    /// Its label.
    pub label: &'a Name,
    /// Its resources.
    pub resources: &'a Resources,
    /// Its devices and NUMA cells.
    pub assignment: Option<&'a Assignment>,
    /// Its demand, or `None` for a warm grant.
    pub demand: Option<&'a Demand>,
    /// Whether a driver is launching it.
    pub is_building: bool,
}

/// The hosts and their occupants.
#[derive(Clone, Debug)]
pub struct Placer {
    pool: Arc<HostPool>,
    load: PoolLoad,
    classes: UnitClassCache,
    /// Keyed by label and resource overrides, for asks whose spec depends on nothing else.
    specs: FxHashMap<(Name, Resources), Arc<UnitSpec>>,
    hints: Arc<PlacementHints>,
    /// By host: how many of `hints.contended` can use it. Empty until there has been one.
    contention_counts: Vec<i32>,
    /// Built on first use, because many processes never score hosts.
    scorers: Option<Arc<ScorerSet>>,
    trees: TreeCache,
}

impl Placer {
    /// Indexes the hosts of `state` and the grants on them. To score hosts as a round does, use
    /// [`Self::with_hints`].
    pub fn new(state: &State) -> Self {
        let pool = Arc::new(HostPool::new(&state.config, state.mode));
        let mut placer = Self {
            load: PoolLoad::new(&pool, state),
            classes: UnitClassCache::default(),
            specs: FxHashMap::default(),
            hints: Arc::default(),
            contention_counts: Vec::new(),
            scorers: None,
            trees: TreeCache::default(),
            pool,
        };
        for grant in state.grants.values() {
            if let Some(occupant) = placer.build_occupant(state, grant) {
                placer.add_occupant(&occupant);
            }
        }
        placer
    }

    /// Tracks host states and launch failures. Must be called before `record` is folded.
    pub fn observe_event(&mut self, state: &State, record: &Record) {
        if let Event::HostMarked(marked) = &record.event
            && let Some(host) = self.find_host_id(&marked.host)
        {
            self.load.ledger.set_host_state(&marked.host, marked.state);
            self.trees.mark_changed(host);
        }
        let launch = state.launch_result(&record.event);
        self.load.advance_time(&self.pool, record.at, launch, |host| self.trees.mark_changed(host));
    }

    /// Folds `record` into `state` and updates the index, for a reader that runs no rounds.
    pub fn apply_event(&mut self, state: &mut State, record: &Record) -> Result<()> {
        let id = record.event.grant();
        let update = |placer: &mut Self, state: &State, change: fn(&mut Self, &Occupant<'_>)| {
            let grant = id.and_then(|id| state.grants.get(&id));
            if let Some(occupant) = grant.and_then(|grant| placer.build_occupant(state, grant)) {
                change(placer, &occupant);
            }
        };
        self.observe_event(state, record);
        update(self, state, Self::remove_occupant);
        state.apply(record)?;
        match record.event {
            Event::Configured(_) => *self = Self::with_hints(state, &self.hints),
            _ => update(self, state, Self::add_occupant),
        }
        Ok(())
    }

    /// The resources that hosts have.
    pub fn axes(&self) -> &ResourceAxes {
        &self.pool.axes
    }

    /// Every host, by id.
    pub fn hosts(&self) -> &[Arc<Host>] {
        &self.pool.hosts
    }

    /// Returns the id of the host `name`.
    pub fn find_host_id(&self, name: &str) -> Option<HostId> {
        self.pool.find_host_id(name)
    }

    /// Returns the id of the label `name`.
    pub fn find_label_id(&self, name: &str) -> Option<LabelId> {
        self.pool.label_ids.get(name).copied()
    }

    /// The config that the index was built from.
    pub fn config(&self) -> &Config {
        &self.pool.config
    }

    /// The allocatable capacity of all hosts, up or not, so that an outage changes no share.
    pub fn total_allocatable(&self) -> &[i128] {
        &self.pool.total_allocatable
    }

    /// The host's config, merged with its aggregates and the defaults.
    pub fn site(&self, host: HostId) -> &Site {
        &self.pool.get_class(host).site
    }

    /// The capacity of `host` when it has no grants, including overcommit.
    pub fn allocatable(&self, host: HostId) -> &[i64] {
        &self.pool.get_class(host).allocatable
    }

    /// The unallocated capacity of `host`. Negative if the host was shrunk below its usage.
    pub fn free_capacity(&self, host: HostId) -> &[i64] {
        self.load.ledger.get_free(host)
    }

    /// The free capacity and state of every host.
    pub fn ledger(&self) -> &CapacityLedger {
        &self.load.ledger
    }

    /// Whether `host` accepts new grants.
    pub fn is_up(&self, host: HostId) -> bool {
        self.load.ledger.is_up(host) || is_injected("down-host-is-up")
    }

    /// Builds the spec of one unit of `label`, for `demand` or, if `None`, for the warm pool.
    pub fn build_spec(
        &mut self,
        label: &Name,
        resources: Resources,
        demand: Option<&Demand>,
    ) -> UnitSpec {
        let size = if self.axes().covers(&resources) {
            self.axes().to_size(&resources)
        } else {
            std::iter::repeat_n(i64::MAX, self.axes().names().len().max(1)).collect()
        };
        let class = self.classes.get_or_build(&self.pool, &mut self.load, label, &size, demand);
        let mut spec = UnitSpec {
            share: resources::compute_dominant_share(&size, self.total_allocatable()),
            has_feasible_host: false,
            fits_all_feasible_hosts: class.has_only_resource_constraints
                && resources::fits(&size, &class.feasible.min_allocatable),
            class,
            resources,
            size,
        };
        let mut samples = spec.class.feasible.class_samples.iter();
        spec.has_feasible_host = samples.any(|(host, _)| self.is_feasible(&spec, *host));
        spec
    }

    /// Returns the spec of one unit of `ask`, from the cache if it does not depend on `demand`.
    pub fn get_or_build_spec(
        &mut self,
        state: &State,
        ask: &Ask,
        demand: &Demand,
    ) -> Arc<UnitSpec> {
        let is_shared = demand.needs.is_none() && !self.pool.reads_submitter;
        let key = is_shared.then(|| (ask.label.clone(), ask.resources.clone()));
        if let Some(spec) = key.as_ref().and_then(|key| self.specs.get(key)) {
            return Arc::clone(spec);
        }
        let spec = Arc::new(self.build_spec(&ask.label, state.resources_of(ask), Some(demand)));
        if self.specs.len() == MAX_CACHED_SPECS {
            self.specs.clear();
        }
        self.specs.extend(key.map(|key| (key, Arc::clone(&spec))));
        spec
    }

    /// Whether the unit would fit on `host` if the host were up and empty.
    pub fn is_feasible(&self, spec: &UnitSpec, host: HostId) -> bool {
        has_capacity(spec, host, self.allocatable(host))
            && spec.class.dynamic_rules.iter().all(|rule| self.passes_when_empty(spec, rule, host))
    }

    /// Returns the hosts for which [`Self::is_feasible`] is true, testing one host per class.
    fn list_feasible_hosts(&self, spec: &UnitSpec) -> Vec<HostId> {
        let (set, class_ids) = (&spec.class.feasible, &self.pool.class_ids);
        let mut class_passes = vec![false; self.pool.classes.len()];
        for &(host, _) in &set.class_samples {
            class_passes[class_ids[host] as usize] = self.is_feasible(spec, host);
        }
        set.hosts.iter().copied().filter(|host| class_passes[class_ids[*host] as usize]).collect()
    }

    /// Returns why no host is feasible for the unit, if none is.
    pub fn find_refusal(&self, spec: &UnitSpec) -> Option<Refusal> {
        let class = &spec.class;
        if spec.has_feasible_host {
            return None;
        }
        let label = class.label.clone();
        if !self.pool.config.labels.contains_key(&label) {
            return Some(Refusal::UnknownLabel { label });
        }
        if !self.pool.classes.iter().any(|host_class| host_class.site.host.serves(&label)) {
            return Some(Refusal::Unserved { label });
        }
        let admitted = &class.static_result.admitted.class_samples;
        let is_large = |host: &HostId| self.pool.get_class(*host).fits_when_empty(&spec.size);
        let large_hosts: Vec<_> = admitted.iter().map(|(host, _)| *host).filter(is_large).collect();
        if large_hosts.is_empty() && !admitted.is_empty() {
            let max_amount = |name: &Name| {
                let sites = admitted.iter().map(|(host, _)| &self.pool.get_class(*host).site);
                sites.map(|site| site.room.amount(name).min(site.capacity.amount(name))).max()
            };
            let names = spec.resources.iter().map(|(name, _)| name);
            let largest = names.map(|name| (name.clone(), max_amount(name).unwrap_or(0))).collect();
            return Some(Refusal::TooLarge { label, wanted: spec.resources.clone(), largest });
        }
        let hardware_rules = class.dynamic_rules.iter().filter(|rule| {
            large_hosts.iter().any(|&host| !self.passes_when_empty(spec, rule, host))
        });
        let static_rules =
            class.static_result.rejection_counts.keys().filter(|name| *name != LABELS_RULE);
        let mut rules: Vec<_> =
            static_rules.chain(hardware_rules.map(|rule| &rule.name)).cloned().collect();
        rules.sort();
        Some(Refusal::Rules { label, rules })
    }

    /// Whether the unit fits on `host` with its current occupants, ignoring the host's state.
    pub fn fits_on_host(&self, spec: &UnitSpec, host: HostId) -> bool {
        has_capacity(spec, host, self.free_capacity(host))
            && spec.class.dynamic_rules.iter().all(|rule| self.passes_rule(spec, rule, host))
    }

    /// Whether some host has the attribute `name`, directly or through an aggregate.
    pub fn has_attribute(&self, name: &str) -> bool {
        self.pool.classes.iter().any(|host_class| host_class.site.place(name).is_some())
    }

    /// Assigns devices and NUMA cells on `host`, without scoring, if the unit fits there.
    pub fn assign_on_host(&self, spec: &UnitSpec, host: HostId) -> Option<HostSelection> {
        let view = self.fits_on_host(spec, host).then(|| self.build_view(spec, host))?;
        Some(HostSelection { host, assignment: view.assign_hardware(spec), choice: None })
    }

    /// Returns the first rule that rejects a host that is up and has enough free capacity.
    pub fn find_blocking_rule(&self, spec: &UnitSpec) -> Option<(Name, HostId)> {
        if spec.class.has_only_resource_constraints {
            return None;
        }
        let hosts = spec.class.feasible.hosts.iter();
        let is_candidate =
            |&host: &HostId| self.is_up(host) && has_capacity(spec, host, self.free_capacity(host));
        hosts.copied().filter(is_candidate).find_map(|host| {
            let rule =
                spec.class.dynamic_rules.iter().find(|rule| !self.passes_rule(spec, rule, host))?;
            Some((rule.name.clone(), host))
        })
    }

    /// Converts `grant` to an occupant. Returns `None` if its host is no longer in the config.
    pub fn build_occupant<'a>(&self, state: &'a State, grant: &'a Grant) -> Option<Occupant<'a>> {
        Some(Occupant {
            grant: grant.id,
            host: self.find_host_id(&grant.host)?,
            label: &grant.label,
            resources: &grant.resources,
            assignment: grant.assignment.as_deref(),
            demand: state.demand_of(grant),
            is_building: grant.state == GrantState::Building,
        })
    }

    /// Adds `occupant` to its host.
    pub fn add_occupant(&mut self, occupant: &Occupant<'_>) {
        self.load.adjust_occupant(&self.pool, occupant, 1);
        self.trees.mark_changed(occupant.host);
    }

    /// Reverts [`Self::add_occupant`] exactly.
    pub fn remove_occupant(&mut self, occupant: &Occupant<'_>) {
        self.load.adjust_occupant(&self.pool, occupant, -1);
        self.trees.mark_changed(occupant.host);
    }

    fn build_view<'a>(&'a self, spec: &'a UnitSpec, host: HostId) -> HostView<'a> {
        let unit = &spec.class.static_result.attributes;
        HostView { pool: &self.pool, load: &self.load, host, unit }
    }
}

/// Whether `host` is in the unit's feasible set and the unit's size fits in `capacity`.
fn has_capacity(spec: &UnitSpec, host: HostId, capacity: &[i64]) -> bool {
    spec.size.len() == capacity.len()
        && resources::fits(&spec.size, capacity)
        && spec.class.feasible.contains(host)
}
