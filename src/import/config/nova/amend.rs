//! No one command says all that Nova's scheduler knows of a host, so each file amends its hosts.

use std::{
    collections::BTreeMap,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Result,
    import::config::listing,
    model::{
        Config, Host, Name, Resources,
        config::{Draft, Section},
        limits,
        placement::short_name,
    },
};

/// The attribute that holds the id that Placement knows a host by.
pub(super) const ID: &str = "hypervisor.id";

/// Where each host last stands in a growing draft. A cloud has a file for each of its hosts, so
/// this is not worked out again for each file.
#[derive(Debug, Default)]
pub(super) struct Places {
    by_name: BTreeMap<Name, usize>,
    entries_seen: usize,
}

/// The hosts that earlier files and the config in force have.
pub(super) struct Known<'a> {
    places: &'a BTreeMap<Name, usize>,
    earlier: &'a Draft,
    base: &'a Config,
}

impl<'a> Known<'a> {
    pub fn new(places: &'a mut Places, earlier: &'a Draft, base: &'a Config) -> Self {
        let unseen = earlier.entries.iter().enumerate().skip(places.entries_seen);
        let hosts = unseen.filter(|(_, entry)| entry.section == Section::Hosts);
        places.by_name.extend(hosts.map(|(place, entry)| (entry.name.clone(), place)));
        places.entries_seen = earlier.entries.len();
        Self { places: &places.by_name, earlier, base }
    }

    fn drafted(&self, name: &str) -> Option<&Value> {
        self.earlier.entries[*self.places.get(name)?].value.as_ref()
    }

    /// The host with this name, or else the only one with this short name or this id.
    pub fn find(&self, name: &str) -> Option<Host> {
        let named = |name: &str| match self.drafted(name) {
            Some(value) => Host::deserialize(value).ok(),
            None => self.base.hosts.get(name).map(|host| Host::clone(host)),
        };
        named(name).or_else(|| {
            let prefix = format!("{name}.");
            let drafted = self.places.range::<str, _>((Included(prefix.as_str()), Unbounded));
            let longer =
                drafted.map(|(own, _)| own.as_str()).take_while(|own| short_name(own) == name);
            let longer = longer.chain(self.base.hosts_matching(name).map(Name::as_str));
            named(longer.unique().exactly_one().ok().or_else(|| self.with_id(name))?)
        })
    }

    fn with_id(&self, id: &str) -> Option<&str> {
        uuid::Uuid::try_parse(id).ok()?;
        let has_it =
            |name: &&Name| self.drafted(name).is_some_and(|host| host["attributes"][ID] == id);
        let drafted = self.places.keys().find(has_it);
        let has_id = |host: &&Arc<Host>| host.attributes.get(ID).is_some_and(|own| own == id);
        drafted
            .map(Name::as_str)
            .or_else(|| Some(self.base.hosts.values().find(has_id)?.name.as_str()))
    }
}

/// Hosts as one file leaves them.
#[derive(Default)]
pub(super) struct Amended(BTreeMap<Name, Host>);

impl Amended {
    pub fn host(&mut self, name: &Name, known: &Known<'_>) -> &mut Host {
        let host =
            known.find(name).unwrap_or_else(|| Host { name: name.clone(), ..Host::default() });
        self.0.entry(host.name.clone()).or_insert(host)
    }

    pub fn into_draft(self, source: &Name) -> Result<Draft> {
        let mut draft = Draft::default();
        let hosts = |test: fn(&Host) -> bool| {
            self.0.values().filter(move |host| test(host)).map(|host| &host.name)
        };
        let notes = [
            listing(
                "it gives no capacity, so Placement's inventories must (or list with --os-compute-api-version 2.87), for",
                hosts(|host| host.capacity.is_empty()),
            ),
            listing(
                "it gives no disk, which is unlimited unless Placement's inventories say otherwise, for",
                hosts(|host| host.capacity.amount("disk") == limits::QUANTITY),
            ),
        ];
        draft.notes.extend(notes.into_iter().flatten());
        for host in self.0.into_values() {
            host.check().map_err(|error| error.at(host.name.escape_debug()))?;
            draft.host(host, source)?;
        }
        Ok(draft)
    }
}

/// Sets one amount.
pub(super) fn set(resources: &mut Resources, resource: &str, amount: i64) {
    *resources = resources.overridden_by(&[(resource.into(), amount)].into_iter().collect());
}
