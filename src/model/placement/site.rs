//! A host as placement sees it: with what its aggregates and the defaults add.

use std::{
    borrow::Cow,
    hash::BuildHasher,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::Value;
use smol_str::ToSmolStr;

use super::{
    Aggregate, Attributes, Filter, Ratios, Scalar, WHOLE_DEVICE, attribute, is_kubernetes_gpu,
};
use crate::model::{
    Config, Host, Name, Resources,
    config::{Key, Section},
    limits, scale_of,
};

/// One kind of host. Hosts that differ only in name share one.
#[derive(Debug)]
pub struct Site {
    /// Counted from 0, in the order in which [`Config::sites`] first gives each.
    pub id: usize,
    /// The first host of this kind.
    pub host: Arc<Host>,
    /// The aggregates that it is in.
    pub aggregates: Vec<Arc<Aggregate>>,
    /// Its own, its aggregates' and the default ones.
    pub attributes: Attributes,
    /// The overcommit in force.
    pub overcommit: Ratios,
    /// The reserve in force.
    pub reserved: Resources,
    /// Its capacity, with the resources that only its devices name.
    pub capacity: Resources,
    /// What it can hand out when it has no grants.
    pub room: Resources,
    /// Its devices, one by one.
    pub devices: Vec<Slot>,
}

/// One device of a host.
#[derive(Clone, Debug)]
pub struct Slot {
    /// What a grant calls it.
    pub name: Name,
    /// The resource that it is one of.
    pub resource: Option<Name>,
    /// The thousandths that it has: fewer than a whole for the last of `gpu: 1.5`.
    pub size: u16,
    /// Its entry among the host's `devices`, unless the capacity alone implies it.
    pub entry: Option<usize>,
}

/// A host's name up to its first dot.
pub fn short_name(host: &str) -> &str {
    host.split_once('.').map_or(host, |(short, _)| short)
}

/// `amount` times `ratio`, rounded down. The ratio is taken in millionths, so that 100 times 1.15
/// is 115.
pub fn overcommitted(amount: i64, ratio: f64) -> i64 {
    let millionths = i128::from(libm::round(ratio.clamp(0.0, 1e6) * 1e6) as i64);
    (i128::from(amount) * millionths / 1_000_000).min(i128::from(limits::QUANTITY)) as i64
}

impl Config {
    /// The site of each host, in name order.
    pub fn sites(&self) -> Vec<Arc<Site>> {
        let mut sites = Vec::new();
        let places = self.sort_hosts(|host, aggregates| {
            sites.push(Arc::new(Site::new(self, sites.len(), host, aggregates.to_vec())));
        });
        places.into_iter().map(|place| Arc::clone(&sites[place])).collect()
    }

    /// Sorts hosts into kinds, numbered in the order that `first` is shown one of each with its
    /// aggregates. Gives the number for each host, in name order.
    pub(in crate::model) fn sort_hosts(
        &self,
        mut first: impl FnMut(&Arc<Host>, &[Arc<Aggregate>]),
    ) -> Vec<usize> {
        let mut memberships = self.memberships();
        let mut by_digest: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        let mut kinds: Vec<(&Host, Vec<Arc<Aggregate>>)> = Vec::new();
        let mut numbers = Vec::with_capacity(self.hosts.len());
        for host in self.hosts.values() {
            let aggregates = memberships.remove(host.name.as_str()).unwrap_or_default();
            let fits = |number: &usize| {
                let (other, theirs) = &kinds[*number];
                theirs.iter().map(Arc::as_ptr).eq(aggregates.iter().map(Arc::as_ptr))
                    && other.is_like(host)
            };
            if let Some(previous) = numbers.last().copied().filter(fits) {
                numbers.push(previous);
                continue;
            }
            let names: Vec<_> = aggregates.iter().map(|aggregate| &aggregate.name).collect();
            let parts =
                (host.devices.first().map(|device| &device.name), host.guests.keys().next());
            let digest = (&host.capacity, &host.used, &host.labels, &host.attributes, names, parts);
            let alike = by_digest.entry(FxBuildHasher.hash_one(digest)).or_default();
            // Sharing only saves work, so a long run of near misses is not worth searching.
            let known = alike.iter().copied().rev().take(8).find(fits);
            numbers.push(known.unwrap_or_else(|| {
                first(host, &aggregates);
                alike.push(kinds.len());
                kinds.push((host, aggregates));
                kinds.len() - 1
            }));
        }
        numbers
    }

    fn memberships(&self) -> FxHashMap<&str, Vec<Arc<Aggregate>>> {
        let mut memberships: FxHashMap<&str, Vec<Arc<Aggregate>>> = FxHashMap::default();
        for aggregate in self.aggregates.values() {
            for host in aggregate.hosts.iter().flat_map(|pattern| self.hosts_matching(pattern)) {
                let own = memberships.entry(host).or_default();
                if !own.last().is_some_and(|last| Arc::ptr_eq(last, aggregate)) {
                    own.push(Arc::clone(aggregate));
                }
            }
        }
        memberships
    }

    /// The hosts that one of an aggregate's `hosts` stands for.
    pub fn hosts_matching(&self, pattern: &str) -> impl Iterator<Item = &Name> {
        let prefix = pattern.strip_suffix('*').map_or_else(|| format!("{pattern}."), str::to_owned);
        let exact = self.hosts.get_key_value(pattern);
        let longer = self.hosts.range::<str, _>((Included(prefix.as_str()), Unbounded));
        let longer =
            longer.take_while(move |(name, _)| exact.is_none() && name.starts_with(&prefix));
        exact.into_iter().chain(longer).map(|(name, _)| name)
    }

    /// The filters that check the room for `resource` in place of the built-in rule.
    pub fn capacity_filters(&self, resource: &str) -> impl Iterator<Item = &Arc<Filter>> {
        let filters = self.filters.values();
        filters.filter(move |filter| !filter.off && filter.capacity.as_deref() == Some(resource))
    }
}

impl Site {
    fn new(config: &Config, id: usize, host: &Arc<Host>, aggregates: Vec<Arc<Aggregate>>) -> Self {
        let defaults = &config.placement;
        let (mut attributes, mut overcommit) = (host.attributes.clone(), Ratios::new());
        let mut reserved = Vec::new();
        for aggregate in &aggregates {
            for (name, value) in &aggregate.attributes {
                let both = attributes.remove(name).map(|earlier| joined(earlier, value));
                attributes.insert(name.clone(), both.unwrap_or_else(|| value.clone()));
            }
            for (resource, ratio) in &aggregate.overcommit {
                let least = overcommit.entry(resource.clone()).or_insert(*ratio);
                *least = least.min(*ratio);
            }
            reserved.extend(aggregate.reserved.iter().map(|(name, amount)| (name.clone(), amount)));
        }
        for (name, value) in &defaults.attributes {
            attributes.entry(name.clone()).or_insert_with(|| value.clone());
        }
        reserved.sort_by_key(|(_, amount)| *amount);
        let reserved = defaults.reserved.overridden_by(&reserved.into_iter().collect());
        let overcommit = defaults.overcommit.clone().into_iter().chain(overcommit);
        let capacity = host.device_capacity().overridden_by(&host.capacity);
        let overcommit: Ratios = overcommit.chain(host.overcommit.clone()).collect();
        let mut site = Self {
            id,
            devices: slots(host, &overcommit),
            overcommit,
            reserved: reserved.overridden_by(&host.reserved),
            room: Resources::default(),
            host: Arc::clone(host),
            aggregates,
            attributes,
            capacity,
        };
        let room = site.capacity.iter().map(|(resource, _)| {
            let filters = config.capacity_filters(resource);
            let least = filters.map(|filter| site.room_under(resource, Some(filter))).min();
            (resource.clone(), least.unwrap_or_else(|| site.room_under(resource, None)).max(0))
        });
        site.room = room.collect();
        site
    }

    /// The rack, zone or other place that an attribute puts it in. Of several, the first.
    pub fn place(&self, name: &str) -> Option<Cow<'_, str>> {
        Some(attribute(&self.attributes, name)?.first()?.text())
    }

    /// The entry that gives `host`, which is of this kind, the smallest value of an attribute.
    pub fn attribute_setter(&self, name: &str, host: &Name) -> Key {
        let value = |attributes| Scalar::smallest(attribute(attributes, name), false);
        let is_own =
            value(&self.host.attributes).is_some_and(|own| Some(own) == value(&self.attributes));
        let aggregate =
            self.aggregates.iter().find(|each| value(&each.attributes) == value(&self.attributes));
        setter(is_own.then_some(host), aggregate, "attributes")
    }

    /// The entry that gives `host`, which is of this kind, its overcommit of `resource`.
    pub fn overcommit_setter(&self, resource: &str, host: &Name) -> Key {
        let sets = |ratios: &Ratios| {
            ratios.contains_key(resource) && ratios.get(resource) == self.overcommit.get(resource)
        };
        let aggregate = self.aggregates.iter().find(|each| sets(&each.overcommit));
        setter(sets(&self.host.overcommit).then_some(host), aggregate, "overcommit")
    }

    /// Whether it serves `label`, and has some of each resource in `resources`.
    pub fn can_serve(&self, label: &str, resources: &Resources) -> bool {
        self.host.serves(label)
            && resources.iter().all(|(name, amount)| amount == 0 || self.room.amount(name) > 0)
    }

    /// Whether `resource` comes in devices here.
    pub fn has_devices_of(&self, resource: &str) -> bool {
        self.devices.iter().any(|slot| slot.resource.as_deref() == Some(resource))
    }

    /// The overcommit of `resource`, as `filter` would have it. A device is never overcommitted.
    pub fn ratio(&self, resource: &str, filter: Option<&Filter>) -> f64 {
        let from = filter.and_then(|filter| filter.overcommit_from.as_ref());
        let ratio =
            from.and_then(|name| Scalar::smallest(attribute(&self.attributes, name), false));
        let ratio = ratio.or_else(|| self.overcommit.get(resource).copied());
        ratio.filter(|_| !self.has_devices_of(resource)).unwrap_or(1.0)
    }

    /// The capacity that is not reserved.
    pub fn usable(&self, resource: &str) -> i64 {
        (self.capacity.amount(resource) - self.reserved.amount(resource)).max(0)
    }

    /// The use outside fairlog that the reserve does not cover.
    pub fn outside(&self, resource: &str) -> i64 {
        (self.host.used.amount(resource) - self.reserved.amount(resource)).max(0)
    }

    /// What `filter`, or else the built-in rule, leaves for grants. It may be below zero.
    pub fn room_under(&self, resource: &str, filter: Option<&Filter>) -> i64 {
        overcommitted(self.usable(resource), self.ratio(resource, filter)) - self.outside(resource)
    }
}

fn setter(host: Option<&Name>, aggregate: Option<&Arc<Aggregate>>, setting: &str) -> Key {
    let (section, name) = match (host, aggregate) {
        (Some(host), _) => (Section::Hosts, host.clone()),
        (_, Some(aggregate)) => (Section::Aggregates, aggregate.name.clone()),
        _ => (Section::Placement, setting.into()),
    };
    Key { section, name }
}

fn joined(earlier: Value, later: &Value) -> Value {
    let members = |value| if let Value::Array(values) = value { values } else { vec![value] };
    members(earlier).into_iter().chain(members(later.clone())).collect()
}

/// The host's own devices, then numbered ones for each kind of GPU that it does not spell out.
fn slots(host: &Host, overcommit: &Ratios) -> Vec<Slot> {
    let mut slots = Vec::new();
    for (entry, device) in host.devices.iter().enumerate() {
        let resource = &device.resource;
        slots.extend(Host::device_names(device).map(|name| Slot {
            name,
            resource: resource.clone(),
            size: WHOLE_DEVICE,
            entry: Some(entry),
        }));
    }
    let named = slots.len();
    let mut numbers = (0_u32..).map(|number| number.to_smolstr());
    for (resource, amount) in host.unnamed_gpus() {
        // Devices cannot be overcommitted, and released stores may overcommit these resources.
        if is_kubernetes_gpu(resource) && overcommit.get(resource).is_some_and(|it| *it > 1.0) {
            continue;
        }
        let whole = scale_of(resource);
        for start in (0..amount).step_by(whole as usize) {
            let name = numbers.find(|name| slots[..named].iter().all(|slot| slot.name != *name));
            let size = ((amount - start).min(whole) * i64::from(WHOLE_DEVICE) / whole) as u16;
            let resource = Some(resource.clone());
            slots.push(Slot { name: name.unwrap_or_default(), resource, size, entry: None });
        }
    }
    slots
}
