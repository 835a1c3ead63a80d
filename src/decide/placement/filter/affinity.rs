//! Affinity and anti-affinity: tag counts by host and topology domain, and the terms that read
//! them.

use std::{collections::hash_map::Entry, hash::Hash, sync::Arc};

use itertools::{Either, Itertools};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use crate::{
    decide::placement::{HostId, HostPool, Occupant, Placer, UnitSpec},
    model::{
        GrantId, Name,
        placement::{Affinity, Attributes, Scalar},
    },
    state::IdMap,
};

/// The number of occupants with each tag, by host and by topology domain.
#[derive(Clone, Debug, Default)]
pub(in crate::decide::placement) struct AffinityCounts {
    by_tag: FxHashMap<Name, TagCounts>,
    grants: IdMap<GrantId, (HostId, Name)>,
    /// The labels that some rule names. Counting all labels would slow down every grant.
    tracked_labels: FxHashSet<Name>,
    topologies: Vec<Arc<Topology>>,
    /// Whether some weigher reads `host.alike.*`.
    tracks_traits: bool,
    /// Whether some label sets tags or traits.
    labels_have_tags: bool,
}

#[derive(Clone, Debug, Default)]
struct TagCounts {
    by_host: FxHashMap<HostId, i32>,
    /// Keyed by topology id and domain id.
    by_domain: FxHashMap<(usize, usize), i32>,
}

/// The partition of hosts into domains, such as racks, by the attribute `key`.
#[derive(Debug)]
struct Topology {
    id: usize,
    key: Name,
    /// By host. `None` for a host without the attribute, which is its own domain.
    domain_ids: Vec<Option<usize>>,
    domain_hosts: Vec<Vec<HostId>>,
}

#[derive(Clone, Debug)]
enum Selector {
    Grant(GrantId),
    Tag(Name),
}

/// A compiled affinity or anti-affinity rule.
#[derive(Clone, Debug)]
pub(in crate::decide::placement) struct AffinityTerm {
    pub rule: Affinity,
    pub is_together: bool,
    selectors: Vec<Selector>,
    topology: Option<Arc<Topology>>,
    /// Whether the unit itself matches `selectors`.
    matches_self: bool,
    replaces: Option<Selector>,
}

/// Yields each trait's name and tag. The tag contains a NUL, which no user tag can.
pub(in crate::decide::placement) fn iter_trait_tags(
    traits: &Attributes,
) -> impl Iterator<Item = (&Name, Name)> {
    let traits = traits.iter().filter_map(|(name, value)| Some((name, Scalar::of(value)?)));
    traits.map(|(name, value)| (name, format_smolstr!("{name}\0{}", value.text())))
}

fn adjust_count<K: Hash + Eq>(counts: &mut FxHashMap<K, i32>, key: K, delta: i32) {
    match counts.entry(key) {
        Entry::Occupied(count) if *count.get() + delta == 0 => drop(count.remove()),
        entry => *entry.or_default() += delta,
    }
}

impl AffinityCounts {
    /// Counts only the guests that the config lists on each host.
    pub fn new(pool: &HostPool) -> Self {
        let config = &pool.config;
        let mut facts = config.weighers.values().flat_map(|weigher| weigher.by.keys());
        let tracks_traits = facts.any(|fact| fact.starts_with("host.alike."));
        let mut labels = config.labels.values();
        let labels_have_tags = labels.any(|it| !it.tags.is_empty() || !it.traits.is_empty());
        Self { tracks_traits, labels_have_tags, ..Self::default() }.with_guests(pool)
    }

    /// Returns a copy that tracks the same labels and topologies, and counts only guests.
    pub fn clone_empty(&self, pool: &HostPool) -> Self {
        let (tracked_labels, topologies) = (self.tracked_labels.clone(), self.topologies.clone());
        let (by_tag, grants) = Default::default();
        Self { by_tag, grants, tracked_labels, topologies, ..*self }.with_guests(pool)
    }

    fn with_guests(mut self, pool: &HostPool) -> Self {
        for class in &pool.classes {
            let guests = class.site.host.guests.iter();
            for ((name, guest), &host) in guests.cartesian_product(&class.hosts) {
                let traits = iter_trait_tags(&guest.traits).map(|(_, tag)| tag);
                for tag in guest.tags.iter().chain([name]).cloned().chain(traits).unique() {
                    self.adjust_tag(&tag, host, 1);
                }
            }
        }
        self
    }

    pub fn adjust_occupant(&mut self, pool: &HostPool, occupant: &Occupant, delta: i32) {
        let Occupant { grant, host, label, .. } = *occupant;
        if delta > 0 {
            self.grants.insert(grant, (host, label.clone()));
        } else {
            self.grants.remove(&grant);
        }
        if !self.tracked_labels.is_empty() && self.tracked_labels.contains(label) {
            self.adjust_tag(label, host, delta);
        }
        let constraints = occupant.demand.and_then(|demand| demand.needs.as_deref());
        let label_config = if self.labels_have_tags { pool.config.labels.get(label) } else { None };
        if constraints.is_none() && label_config.is_none() {
            return;
        }
        let tags = label_config.iter().flat_map(|label| &label.tags);
        let tags = tags.chain(constraints.iter().flat_map(|constraints| &constraints.tags));
        for tag in tags.filter(|tag| *tag != label).sorted_unstable().dedup() {
            self.adjust_tag(tag, host, delta);
        }
        if self.tracks_traits {
            let traits = label_config.map(|label| &label.traits).into_iter();
            let traits = traits.chain(constraints.map(|constraints| &constraints.traits)).flatten();
            let traits = traits.map(|(name, value)| (name.clone(), value.clone())).collect();
            for (_, tag) in iter_trait_tags(&traits) {
                self.adjust_tag(&tag, host, delta);
            }
        }
    }

    fn adjust_tag(&mut self, tag: &Name, host: HostId, delta: i32) {
        let counts = self.by_tag.entry(tag.clone()).or_default();
        adjust_count(&mut counts.by_host, host, delta);
        for topology in &self.topologies {
            if let Some(domain) = topology.domain_ids[host] {
                adjust_count(&mut counts.by_domain, (topology.id, domain), delta);
            }
        }
        if counts.by_host.is_empty() {
            self.by_tag.remove(tag);
        }
    }

    /// Compiles `rule` for a unit with `own_tags`, and starts to track the counts that it reads.
    pub fn register_term(
        &mut self,
        pool: &HostPool,
        rule: &Affinity,
        own_tags: &[&Name],
        replaces: Option<&Name>,
    ) -> AffinityTerm {
        let tags: Vec<_> = rule.together.0.iter().chain(&rule.apart.0).unique().collect();
        for &tag in &tags {
            if pool.config.labels.contains_key(tag) && self.tracked_labels.insert(tag.clone()) {
                let grants = self.grants.values().filter(|(_, label)| label == tag);
                for host in grants.map(|(host, _)| *host).collect_vec() {
                    self.adjust_tag(tag, host, 1);
                }
            }
        }
        let selector = |tag: &Name| {
            // A label or a tag may have the form of a grant id, such as g5.
            let is_tag = own_tags.contains(&tag) || pool.config.labels.contains_key(tag);
            match tag.parse() {
                Ok(id) if tag.starts_with('g') && !is_tag => Selector::Grant(id),
                _ => Selector::Tag(tag.clone()),
            }
        };
        let key = rule.by.as_ref().filter(|key| *key != "host");
        AffinityTerm {
            rule: rule.clone(),
            is_together: !rule.together.0.is_empty(),
            matches_self: tags.iter().any(|tag| own_tags.contains(tag)),
            selectors: tags.into_iter().map(selector).collect(),
            replaces: replaces.map(selector),
            topology: key.map(|key| self.get_or_build_topology(pool, key)),
        }
    }

    fn get_or_build_topology(&mut self, pool: &HostPool, name: &Name) -> Arc<Topology> {
        if let Some(topology) = self.topologies.iter().find(|topology| topology.key == *name) {
            return Arc::clone(topology);
        }
        let (id, mut ids_by_value) = (self.topologies.len(), FxHashMap::default());
        let (key, domain_ids) = (name.clone(), vec![None; pool.hosts.len()]);
        let mut topology = Topology { id, key, domain_ids, domain_hosts: Vec::new() };
        for class in &pool.classes {
            let Some(value) = class.site.place(name) else { continue };
            let domain = *ids_by_value.entry(value).or_insert(topology.domain_hosts.len());
            topology.domain_hosts.resize_with(ids_by_value.len(), Vec::new);
            topology.domain_hosts[domain].extend(&class.hosts);
            for &host in &class.hosts {
                topology.domain_ids[host] = Some(domain);
            }
        }
        for counts in self.by_tag.values_mut() {
            for (host, count) in &counts.by_host {
                if let Some(domain) = topology.domain_ids[*host] {
                    adjust_count(&mut counts.by_domain, (id, domain), *count);
                }
            }
        }
        self.topologies.push(Arc::new(topology));
        Arc::clone(&self.topologies[id])
    }

    pub fn count_on_host(&self, tag: &str, host: HostId) -> i32 {
        self.by_tag.get(tag).and_then(|counts| counts.by_host.get(&host)).copied().unwrap_or(0)
    }

    /// The order is unspecified.
    pub fn iter_hosts_with_tag(&self, tag: &str) -> impl Iterator<Item = HostId> {
        self.by_tag.get(tag).into_iter().flat_map(|counts| counts.by_host.keys().copied())
    }
}

impl AffinityTerm {
    /// Returns the number of matching occupants in the domain of `host`.
    pub fn count_in_domain(&self, counts: &AffinityCounts, host: HostId) -> i32 {
        self.selectors.iter().map(|selector| self.count_matches(counts, selector, host)).sum()
    }

    pub fn passes(&self, counts: &AffinityCounts, host: HostId) -> bool {
        if self.is_together {
            return self.count_in_domain(counts, host) > 0 || self.is_first_member(counts);
        }
        let is_in_domain =
            |selector| self.matches_self && self.count_matches(counts, selector, host) > 0;
        i64::from(self.count_in_domain(counts, host)) < i64::from(self.rule.max.unwrap_or(1))
            || self.replaces.as_ref().is_some_and(is_in_domain)
    }

    /// Whether a unit with `tags` on `other` could make this term reject `host`, or any host if
    /// that is `None`. Under `together` it could if this unit would otherwise be the first member.
    pub fn may_conflict_with(&self, tags: &[Name], other: HostId, host: Option<HostId>) -> bool {
        let domain = |host| self.find_domain(host).map(|(_, domain)| domain);
        let shares_domain =
            |host| other == host || domain(host).is_some() && domain(host) == domain(other);
        let mut rule_tags = self.rule.together.0.iter().chain(&self.rule.apart.0);
        rule_tags.any(|tag| tags.contains(tag))
            && if self.is_together { self.matches_self } else { host.is_none_or(shares_domain) }
    }

    /// Whether the unit matches the term and no other occupant does, so that any host passes.
    pub fn is_first_member(&self, counts: &AffinityCounts) -> bool {
        self.matches_self && self.iter_occupied_hosts(counts).next().is_none()
    }

    /// Returns the hosts where [`Self::count_in_domain`] is positive, unordered and possibly
    /// repeated.
    pub fn list_matching_hosts(&self, counts: &AffinityCounts) -> Vec<HostId> {
        let (mut hosts, mut seen) = (Vec::new(), FxHashSet::default());
        for host in self.iter_occupied_hosts(counts) {
            match self.find_domain(host) {
                Some((topology, domain)) if seen.insert(domain) => {
                    hosts.extend(&topology.domain_hosts[domain])
                }
                Some(_) => {}
                None => hosts.push(host),
            }
        }
        hosts
    }

    fn iter_occupied_hosts(&self, counts: &AffinityCounts) -> impl Iterator<Item = HostId> {
        self.selectors.iter().flat_map(|selector| match selector {
            Selector::Grant(id) => Either::Left(counts.grants.get(id).map(|it| it.0).into_iter()),
            Selector::Tag(tag) => Either::Right(counts.iter_hosts_with_tag(tag)),
        })
    }

    fn find_domain(&self, host: HostId) -> Option<(&Topology, usize)> {
        let topology = self.topology.as_deref()?;
        Some((topology, topology.domain_ids[host]?))
    }

    fn count_matches(&self, counts: &AffinityCounts, selector: &Selector, host: HostId) -> i32 {
        match (selector, self.find_domain(host)) {
            (Selector::Grant(id), domain) => {
                let Some(&(other, _)) = counts.grants.get(id) else { return 0 };
                i32::from(match domain {
                    Some((topology, domain)) => topology.domain_ids[other] == Some(domain),
                    None => other == host,
                })
            }
            (Selector::Tag(tag), None) => counts.count_on_host(tag, host),
            (Selector::Tag(tag), Some((topology, domain))) => {
                let Some(counts) = counts.by_tag.get(tag) else { return 0 };
                counts.by_domain.get(&(topology.id, domain)).copied().unwrap_or(0)
            }
        }
    }
}

impl Placer {
    /// Whether `host` satisfies the unit's hard affinity rules, ignoring capacity.
    pub fn satisfies_affinity(&self, spec: &UnitSpec, host: HostId) -> bool {
        spec.class.iter_hard_affinity().all(|term| term.passes(&self.load.affinity, host))
    }

    /// Whether `other` could exclude the unit from `host`, or from any host if that is `None`.
    pub fn may_conflict_with(
        &self,
        spec: &UnitSpec,
        other: &Occupant,
        host: Option<HostId>,
    ) -> bool {
        let label = self.pool.config.labels.get(other.label);
        let constraints = other.demand.and_then(|demand| demand.needs.as_deref());
        let tags =
            label.map(|it| &it.tags[..]).into_iter().chain(constraints.map(|it| &it.tags[..]));
        tags.chain([std::slice::from_ref(other.label)]).any(|tags| {
            let mut terms = spec.class.iter_hard_affinity();
            terms.any(|term| term.may_conflict_with(tags, other.host, host))
        })
    }

    /// Adds (`delta` 1) or removes (`delta` -1) `occupant` for affinity only, with no capacity.
    pub fn adjust_affinity_counts(&mut self, occupant: &Occupant<'_>, delta: i32) {
        self.load.affinity.adjust_occupant(&self.pool, occupant, delta);
        self.trees.mark_changed(occupant.host);
    }
}
