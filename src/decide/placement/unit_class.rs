//! Unit classes: the filter rules of equivalent units, with the static filters evaluated once.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::Value;
use smallvec::SmallVec;
use vecmap::VecMap;

use super::{
    FilterRule, HostId, HostPool, HostView, LabelId, PoolLoad,
    feasible_set::{FeasibleHostSet, FeasibleSetCache},
    filter::{
        affinity::{AffinityTerm, iter_trait_tags},
        devices::{DeviceRequest, HardwareRequest},
        numa::NumaRequest,
        rules::{Check, LABELS_RULE},
    },
    host_classes::condition_reads_submitter,
};
use crate::{
    decide::resources,
    model::{
        Config, Demand, Name,
        config::{Key, Section},
        placement::{Attributes, BuiltIn, Condition, Needs, Requires},
    },
};

/// The placement inputs of a unit, except its size.
#[derive(Debug)]
pub struct UnitClass {
    /// Units with equal class id and size fit the same hosts.
    pub id: usize,
    /// The unit's label.
    pub label: Name,
    /// `LabelId::MAX` if the label is not in the config; `feasible` is then empty.
    pub label_id: LabelId,
    /// The hosts that pass the static filters.
    pub feasible: Arc<FeasibleHostSet>,
    /// Whether free capacity alone decides if the unit fits a feasible host. False if it has
    /// device, affinity or NUMA rules.
    pub has_only_resource_constraints: bool,
    /// The tags that other units' affinity rules match.
    tags: Vec<Name>,
    pub(super) static_result: Arc<StaticFilterResult>,
    /// The rules evaluated at each selection, cheapest first.
    pub(super) dynamic_rules: Vec<FilterRule>,
    /// The affinity terms that affect only the score.
    pub(super) soft_affinity: Vec<AffinityTerm>,
}

impl UnitClass {
    /// Whether the unit has a hard affinity or anti-affinity rule.
    pub fn has_affinity(&self) -> bool {
        self.iter_hard_affinity().next().is_some()
    }

    /// Whether the unit has a hard `together` rule.
    pub fn requires_colocation(&self) -> bool {
        self.iter_hard_affinity().any(|term| term.is_together)
    }

    /// Whether a unit of class `other` on `other_host` could exclude this unit from `host`.
    /// `together` terms count only if `is_warm`: a warm grant must not become their first member.
    pub fn may_conflict_with(
        &self,
        other: &Self,
        is_warm: bool,
        other_host: HostId,
        host: HostId,
    ) -> bool {
        let mut rules = self.iter_hard_affinity().filter(|term| is_warm || !term.is_together);
        rules.any(|term| term.may_conflict_with(&other.tags, other_host, Some(host)))
    }

    pub(super) fn iter_hard_affinity(&self) -> impl Iterator<Item = &AffinityTerm> {
        self.dynamic_rules.iter().filter_map(|rule| match &rule.check {
            Check::Affinity(term) => Some(term),
            _ => None,
        })
    }
}

/// The part of a class that does not depend on affinity, which is often unique to a demand.
#[derive(Debug)]
pub(super) struct StaticFilterResult {
    /// The unit's label, group, user and traits.
    pub attributes: Attributes,
    /// Each trait's name, with the tag of the occupants that have the same value.
    pub trait_tags: Vec<(Name, Name)>,
    pub static_rules: Vec<FilterRule>,
    dynamic_rules: Vec<FilterRule>,
    /// The hosts that pass `static_rules`.
    pub admitted: Arc<FeasibleHostSet>,
    /// The hosts in `admitted` whose physical capacity, without overcommit, fits the unit.
    feasible: Arc<FeasibleHostSet>,
    /// The hosts in `feasible` that have each device resource of the unit. Only these are ranked,
    /// so that hosts without devices add nothing to the trees of units with devices.
    pub rankable: Arc<FeasibleHostSet>,
    /// By name in `static_rules`: the number of hosts rejected, if it is not 0.
    pub rejection_counts: VecMap<Name, u32>,
    /// `rankable`, partitioned by the number of `prefers` satisfied. No tier is empty.
    pub preference_tiers: Vec<(u8, Arc<FeasibleHostSet>)>,
    pub hardware: Arc<HardwareRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct UnitClassKey {
    label: Name,
    constraints: Option<Arc<Needs>>,
    /// The group and the user, if any rule reads them.
    submitter: Option<(Name, Name)>,
    size_class: SmallVec<u32, 4>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct UnitClassCache {
    classes: FxHashMap<UnitClassKey, Arc<UnitClass>>,
    static_results: FxHashMap<UnitClassKey, Arc<StaticFilterResult>>,
    feasible_sets: FeasibleSetCache,
    next_id: usize,
    /// The size of `classes` after the last eviction.
    retained_count: usize,
}

impl UnitClassCache {
    pub fn get_or_build(
        &mut self,
        pool: &HostPool,
        load: &mut PoolLoad,
        label: &Name,
        size: &[i64],
        demand: Option<&Demand>,
    ) -> Arc<UnitClass> {
        let constraints = demand.and_then(|demand| demand.needs.clone());
        let reads_submitter =
            pool.reads_submitter || constraints.as_deref().is_some_and(constraints_read_submitter);
        let submitter = match demand {
            Some(demand) if reads_submitter => Some((demand.group.clone(), demand.user.clone())),
            _ => None,
        };
        let size_class = pool.compute_size_class(size);
        let key = UnitClassKey { label: label.clone(), constraints, submitter, size_class };
        if let Some(class) = self.classes.get(&key) {
            return Arc::clone(class);
        }
        let from_label =
            pool.config.labels.get(label).map(|label| label.needs()).unwrap_or_default();
        let constraints = key.constraints.as_deref().cloned().unwrap_or_default();
        let tags: Vec<_> = from_label.tags.iter().chain(&constraints.tags).chain([label]).collect();
        let without_affinity =
            Needs { tags: Vec::new(), affinity: Vec::new(), replaces: None, ..constraints.clone() };
        let static_key =
            UnitClassKey { constraints: Some(Arc::new(without_affinity)), ..key.clone() };
        let sources = [&from_label, &constraints];
        let static_result = self.static_results.get(&static_key).cloned().unwrap_or_else(|| {
            let result = Arc::new(self.run_static_filters(pool, load, &key, sources, size));
            self.static_results.insert(static_key, Arc::clone(&result));
            result
        });

        let (mut dynamic_rules, mut soft_affinity) =
            (static_result.dynamic_rules.clone(), Vec::new());
        let is_enabled = |name: &Name| !is_filter_disabled(&pool.config, name);
        let replaces = constraints.replaces.as_ref();
        for (source, origin) in sources.into_iter().zip([Some(build_label_key(label)), None]) {
            for rule in source.affinity.iter().filter(|it| it.name.as_ref().is_none_or(is_enabled))
            {
                let term = load.affinity.register_term(pool, rule, &tags, replaces);
                let default_name = if term.is_together { "together" } else { "apart" };
                let name = rule.name.as_deref().unwrap_or(default_name);
                if rule.soft {
                    soft_affinity.push(term);
                } else {
                    let check = Check::Affinity(term);
                    dynamic_rules.push(FilterRule::new(name, origin.clone(), check));
                }
            }
        }
        dynamic_rules.sort_by_cached_key(FilterRule::estimate_cost);
        let class = Arc::new(UnitClass {
            id: self.next_id,
            label: label.clone(),
            label_id: pool.label_ids.get(label).copied().unwrap_or(LabelId::MAX),
            feasible: Arc::clone(&static_result.feasible),
            has_only_resource_constraints: dynamic_rules.is_empty(),
            tags: tags.into_iter().cloned().collect(),
            static_result,
            dynamic_rules,
            soft_affinity,
        });
        self.next_id += 1;
        self.classes.insert(key, Arc::clone(&class));
        self.evict_unused();
        class
    }

    /// Evicts the classes that no spec references; otherwise per-demand affinity would grow the
    /// cache without bound. Running only when the cache has doubled keeps the amortized cost
    /// constant.
    fn evict_unused(&mut self) {
        const EVICTION_THRESHOLD: usize = 4096;
        if self.classes.len() > EVICTION_THRESHOLD.max(2 * self.retained_count) {
            self.classes.retain(|_, class| Arc::strong_count(class) > 1);
            self.static_results.retain(|_, static_result| Arc::strong_count(static_result) > 1);
            self.retained_count = self.classes.len();
        }
    }

    fn run_static_filters(
        &mut self,
        pool: &HostPool,
        load: &PoolLoad,
        key: &UnitClassKey,
        sources @ [from_label, constraints]: [&Needs; 2],
        size: &[i64],
    ) -> StaticFilterResult {
        let config = &pool.config;
        let mut attributes = from_label.traits.clone();
        attributes.extend(constraints.traits.clone());
        let trait_tags =
            iter_trait_tags(&attributes).map(|(name, tag)| (name.clone(), tag)).collect();
        add_identity_attributes(&mut attributes, key);

        let numa = resolve_built_in_rule(config, BuiltIn::Numa);
        let asks = sources.into_iter().flat_map(|source| &source.devices);
        let devices = DeviceRequest::build_all(pool, size, asks);
        let mut hardware = HardwareRequest { devices, numa: None };
        if !is_filter_disabled(config, &numa.0) {
            hardware.numa = NumaRequest::new(&from_label.numa, &constraints.numa);
        }
        let hardware = Arc::new(hardware);
        let mut rules = build_attribute_rules(pool, &key.label, &attributes, sources);
        if !hardware.devices.is_empty() {
            let (name, origin) = resolve_built_in_rule(config, BuiltIn::Devices);
            rules.push(FilterRule::new(&name, origin, Check::Devices(Arc::clone(&hardware))));
        }
        if hardware.numa.is_some() {
            rules.push(FilterRule::new(&numa.0, numa.1, Check::Numa(Arc::clone(&hardware))));
        }
        let (mut static_rules, dynamic_rules): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(FilterRule::is_static);
        static_rules.sort_by(|a, b| a.name.cmp(&b.name));

        let view = |host| HostView { pool, load, host, unit: &attributes };
        let mut class_passes = vec![config.labels.contains_key(&key.label); pool.classes.len()];
        let (mut excluded_hosts, mut rejection_counts) = (Vec::new(), VecMap::new());
        for rules in static_rules.chunk_by(|a, b| a.name == b.name) {
            let is_rejected = |host| !rules.iter().all(|rule| rule.passes_without_size(view(host)));
            let mut count = 0;
            if rules.iter().any(FilterRule::reads_host_name) {
                excluded_hosts.resize(pool.hosts.len(), false);
                for host in (0..pool.hosts.len()).filter(|host| is_rejected(*host)) {
                    (excluded_hosts[host], count) = (true, count + 1);
                }
            } else {
                for class in pool.classes.iter().filter(|class| is_rejected(class.hosts[0])) {
                    (class_passes[class.site.id], count) = (false, count + class.hosts.len());
                }
            }
            if count > 0 {
                rejection_counts.insert(rules[0].name.clone(), count as u32);
            }
        }
        let admitted = self.feasible_sets.intern(pool, class_passes.clone(), &excluded_hosts);
        for (passes, host_class) in class_passes.iter_mut().zip(&pool.classes) {
            *passes &= resources::fits(size, &host_class.physical_limit);
        }
        let feasible = self.feasible_sets.intern(pool, class_passes.clone(), &excluded_hosts);
        let mut rankable = Arc::clone(&feasible);
        if !hardware.devices.is_empty() {
            for (passes, host_class) in class_passes.iter_mut().zip(&pool.classes) {
                let mut axes = size.iter().zip(&host_class.allocatable).zip(&pool.is_device_axis);
                *passes &= axes.all(|((amount, allocatable), is_device)| {
                    !is_device || *amount == 0 || *allocatable > 0
                });
            }
            rankable = self.feasible_sets.intern(pool, class_passes, &excluded_hosts);
        }

        let prefers = sources.iter().map(|source| &source.prefers).filter(|it| !it.is_empty());
        let prefers: Vec<_> = prefers.map(Condition::of).collect();
        let preference_tiers =
            self.feasible_sets.partition_by_preference(pool, &rankable, &prefers, view);
        StaticFilterResult {
            attributes,
            trait_tags,
            static_rules,
            dynamic_rules,
            admitted,
            feasible,
            rankable,
            rejection_counts,
            preference_tiers,
            hardware,
        }
    }
}

/// Sets `label`, `group` and `user`, overwriting any traits of those names.
fn add_identity_attributes(attributes: &mut Attributes, key: &UnitClassKey) {
    let (group, user) = key.submitter.clone().unwrap_or_default();
    let ends = group.match_indices('.').map(|(end, _)| end).chain([group.len()]).collect_vec();
    let lineage: Value = ends.into_iter().rev().map(|end| &group[..end]).collect();
    attributes.insert("label".into(), key.label.as_str().into());
    attributes.insert("group".into(), if group.is_empty() { Value::Null } else { lineage });
    let user = if user.is_empty() { Value::Null } else { user.as_str().into() };
    attributes.insert("user".into(), user);
}

fn constraints_read_submitter(constraints: &Needs) -> bool {
    let mut conditions =
        constraints.rules.values().chain([&constraints.requires, &constraints.prefers]);
    // Checking for the prefix first avoids parsing the conditions of nearly every demand.
    fn mentions_unit(key: &str, value: &Value) -> bool {
        key.starts_with("unit.")
            || match value {
                Value::String(text) => text.starts_with("unit."),
                Value::Array(values) => values.iter().any(|value| mentions_unit("", value)),
                Value::Object(map) => map.iter().any(|(key, value)| mentions_unit(key, value)),
                _ => false,
            }
    }
    conditions.any(|requires| {
        requires.iter().any(|(key, value)| mentions_unit(key, value))
            && condition_reads_submitter(&Condition::of(requires))
    })
}

fn build_label_key(label: &Name) -> Key {
    Key { section: Section::Labels, name: label.clone() }
}

fn build_filter_key(filter: &Name) -> Key {
    Key { section: Section::Filters, name: filter.clone() }
}

fn is_filter_disabled(config: &Config, name: &str) -> bool {
    config.filters.get(name).is_some_and(|filter| filter.off)
}

/// Returns the name of a built-in rule, and the key of the filter that renamed it, if any.
fn resolve_built_in_rule(config: &Config, rule: BuiltIn) -> (Name, Option<Key>) {
    match config.filters.values().find(|filter| filter.built_in == Some(rule)) {
        Some(filter) => (filter.name.clone(), Some(build_filter_key(&filter.name))),
        None => (rule.as_str().into(), None),
    }
}

/// Builds the rules of the config, the label and the demand, except affinity, devices and NUMA.
fn build_attribute_rules(
    pool: &HostPool,
    label: &Name,
    attributes: &Attributes,
    sources @ [_, constraints]: [&Needs; 2],
) -> Vec<FilterRule> {
    let config = &pool.config;
    let mut rules = Vec::new();
    let clauses = |name: &str, origin: Option<Key>, requires: &Requires| {
        let clauses = Condition::of(requires).clauses().into_iter();
        clauses.map(|it| FilterRule::new(name, origin.clone(), Check::Condition(it))).collect_vec()
    };
    if pool.classes.iter().any(|host_class| host_class.site.host.labels.is_some()) {
        rules.push(FilterRule::new(LABELS_RULE, None, Check::ServesLabel(label.clone())));
    }
    if pool.classes.iter().any(|host_class| !host_class.admits.is_empty()) {
        rules.push(FilterRule::new("admits", None, Check::Admits));
    }
    if !constraints.hosts.is_empty() {
        let hosts = constraints.hosts.iter().filter_map(|host| pool.find_host_id(host));
        let check = Check::HostList(hosts.sorted_unstable().collect());
        rules.push(FilterRule::new("hosts", None, check));
    }
    for (source, origin) in sources.into_iter().zip([Some(build_label_key(label)), None]) {
        rules.extend(clauses("requires", origin.clone(), &source.requires));
        for (name, requires) in source.rules.iter().filter(|it| !is_filter_disabled(config, it.0)) {
            rules.extend(clauses(name, origin.clone(), requires));
        }
    }
    for filter in config.filters.values().filter(|filter| !filter.off) {
        let origin = Some(build_filter_key(&filter.name));
        rules.extend(clauses(&filter.name, origin.clone(), &filter.requires));
        for (fact, list) in &filter.listed_in {
            let mut add_rule =
                |check| rules.push(FilterRule::new(&filter.name, origin.clone(), check));
            let Some((prefix, list)) = fact.strip_suffix('*').zip(list.strip_suffix('*')) else {
                add_rule(Check::ListedIn(fact.clone(), list.clone()));
                continue;
            };
            for name in attributes.keys() {
                if let Some(suffix) = name.strip_prefix(prefix) {
                    add_rule(Check::ListedIn(name.clone(), [list, suffix].concat().into()));
                }
            }
        }
    }
    rules
}
