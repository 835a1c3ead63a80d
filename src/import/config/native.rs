//! fairlog's own YAML.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny},
};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::{
    listing,
    yaml::{self, Dialect, Fault},
};
use crate::{
    Error, Result,
    import::copies::Copies,
    model::{
        Host, Name,
        config::{Document, Draft, Key, Section},
        scale_of,
    },
};

pub(super) fn read(source: &Name, text: &str) -> Result<Draft> {
    lower(source, text).map_err(|fault| fault.in_file(source))
}

/// The entries of a native document.
pub(super) fn lower(source: &Name, text: &str) -> Result<Draft, Fault> {
    let mut document: Document =
        yaml::parse::<Option<_>>(text, Dialect::Native)?.unwrap_or_default();
    // A `Document` fills in defaults and forgets places, so a second look finds out what the file
    // really sets, and where.
    let outline: BTreeMap<Section, Option<Outline>> =
        yaml::parse::<Option<_>>(text, Dialect::Native)?.unwrap_or_default();

    let mut draft = Draft::default();
    let weightless = document.labels.iter().filter(|label| label.resources.is_empty());
    draft.notes.extend(listing(
        "these labels take no resources, so a demand that names none is never limited",
        weightless.map(|label| &label.name),
    ));

    let most = Host::DEVICES as i64 * scale_of("gpu");
    let pools = document.hosts.iter().filter(|host| host.capacity.amount("gpu") > most);
    draft.notes.extend(listing(
        &format!(
            "more than {} GPUs are a plain amount, so no grant names its devices on",
            Host::DEVICES
        ),
        pools.map(|host| &host.name),
    ));

    let mut hosts = std::mem::take(&mut document.hosts).into_iter();
    let values = serde_json::to_value(&document).map_err(Error::internal)?;
    let (mut first_places, mut copies) = (BTreeMap::new(), Copies::default());
    for (section, outline) in outline {
        for (index, name) in outline.into_iter().flat_map(|outline| outline.0).enumerate() {
            let (place, start) = (name.referenced, draft.entries.len());
            let key = Key { section, name: name.value };
            let checked = match section {
                Section::Labels => document.labels[index].check(),
                Section::Groups => document.groups[index].check(),
                Section::Aggregates => document.aggregates[index].check(),
                Section::Filters => document.filters[index].check(),
                Section::Weighers => document.weighers[index].check(),
                _ => Ok(()),
            };
            checked.map_err(|error| Fault::new(error.at(&key), place))?;
            if let Some(host) = (section == Section::Hosts).then(|| hosts.next()).flatten() {
                let checked = host.check().and_then(|()| copies.add(&host, 1));
                checked.map_err(|error| Fault::new(error.at(&key), place))?;
                draft.host(host, source).map_err(|error| Fault::new(error, place))?;
            } else {
                let entries = &values[section.as_str()];
                let value = entries.get(index).or(entries.get(key.name.as_str()));
                draft.entry(section, key.name, value.unwrap_or(&Value::Null), source);
            }
            for entry in &draft.entries[start..] {
                note_place(&mut first_places, entry.key(), place)?;
            }
        }
    }
    Ok(draft)
}

fn note_place(places: &mut BTreeMap<Key, u64>, key: Key, place: Location) -> Result<(), Fault> {
    match places.entry(key) {
        Entry::Vacant(vacant) => {
            vacant.insert(place.line());
            Ok(())
        }
        Entry::Occupied(first) => {
            let message = format!("{} is already given on line {}", first.key(), first.get());
            Err(Fault::new(Error::bad_input(message), place))
        }
    }
}

/// The name of each entry in one section, whether that is a list of things or a map of settings.
struct Outline(Vec<Spanned<Name>>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Named {
            name: Spanned<Name>,
        }

        struct Names;
        impl<'de> de::Visitor<'de> for Names {
            type Value = Outline;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of entries or a map of settings")
            }

            fn visit_seq<S: de::SeqAccess<'de>>(self, mut list: S) -> Result<Outline, S::Error> {
                std::iter::from_fn(|| list.next_element::<Named>().transpose())
                    .map(|entry| Ok(entry?.name))
                    .collect::<Result<_, _>>()
                    .map(Outline)
            }

            fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<Outline, M::Error> {
                std::iter::from_fn(|| map.next_entry::<Name, Spanned<IgnoredAny>>().transpose())
                    .map(|entry| {
                        entry.map(|(key, at)| Spanned::new(key, at.referenced, at.defined))
                    })
                    .collect::<Result<_, _>>()
                    .map(Outline)
            }
        }
        deserializer.deserialize_any(Names)
    }
}
