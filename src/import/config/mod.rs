//! Config files, native or foreign, read into a [`Draft`].

mod htcondor;
mod native;
pub mod needs;
mod nodepool;
pub mod nova;
mod set;
mod yaml;
mod yunikorn;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::de::IgnoredAny;

pub use self::set::set;
use super::text;
use crate::{
    Result,
    model::{
        Config, Name,
        config::{Draft, Section},
        phrase::some_of,
        words,
    },
};

/// The largest config file that is read. It holds some 500,000 hosts written out one by one.
const FILE_BYTES: u64 = 64 << 20;

/// How the note on a file with no entries ends.
pub const SETS_NOTHING: &str = "it sets nothing";

words! {
    /// A kind of config file.
    pub enum Format {
        /// fairlog's own YAML.
        Native = "native",
        /// nodepool.yaml, in the 2014 layout or the modern one.
        Nodepool = "nodepool",
        /// nova.conf, or a listing from `openstack` or Placement in JSON.
        Nova = "nova",
        /// HTCondor's group settings.
        Htcondor = "htcondor",
        /// YuniKorn's queues.yaml, bare or inside a ConfigMap.
        Yunikorn = "yunikorn",
    }
}

/// How to read config files.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The format of every file. Absent: each is recognised from its content.
    pub format: Option<Format>,
    /// The Nova release whose defaults a nova.conf stands on.
    pub nova_release: Option<String>,
}

/// Reads `paths` in order and merges them. `base` is the config in force.
pub fn read(paths: &[PathBuf], options: &Options, base: &Config) -> Result<Draft> {
    let files =
        paths.iter().map(|path| Ok((text::name(path), text::read_at_most(path, FILE_BYTES)?)));
    let files: Vec<_> = files.collect::<Result<_>>()?;
    merge(files.iter().map(|(name, text)| (name.as_str(), text.as_str())), options, base)
}

/// Reads one config that is already in memory, as if from a file called `name`.
pub fn read_text(name: &str, text: &str, options: &Options, base: &Config) -> Result<Draft> {
    merge([(name, text)].into_iter(), options, base)
}

fn merge<'a>(
    files: impl Iterator<Item = (&'a str, &'a str)>,
    options: &Options,
    base: &Config,
) -> Result<Draft> {
    let files = files.map(|(name, text)| {
        let format = options.format.map_or_else(|| recognise(name, text), Ok)?;
        Ok((format, Name::from(name), text))
    });
    let files: Vec<_> = files.collect::<Result<_>>()?;
    // HTCondor's files share their macros, so they are read as one where the last of them stands.
    let of_htcondor = files.iter().filter(|(format, ..)| *format == Format::Htcondor);
    let last_of_htcondor = files.iter().rposition(|(format, ..)| *format == Format::Htcondor);

    let mut nova = nova::Reader::new(options.nova_release.as_deref())?;
    let mut draft = Draft::default();
    for (index, (format, source, text)) in files.iter().enumerate() {
        let mut file = match format {
            Format::Native => native::read(source, text),
            Format::Nodepool => nodepool::read(source, text),
            Format::Nova => nova.read(source, text, &draft, base),
            Format::Htcondor if Some(index) != last_of_htcondor => continue,
            Format::Htcondor => {
                htcondor::read(of_htcondor.clone().map(|(_, source, text)| (source, *text)))
            }
            Format::Yunikorn => yunikorn::read(source, text, &draft, base),
        }?;
        if file.entries.is_empty() {
            file.notes.push(SETS_NOTHING.to_owned());
        }
        file.notes.iter_mut().for_each(|note| *note = format!("{source}: {note}"));
        draft.extend(file);
    }
    draft.notes.extend(undeclared_labels(&draft, base));
    Ok(draft)
}

fn recognise(name: &str, text: &str) -> Result<Format> {
    const KEYS: [(&str, Format); 2] =
        [("providers", Format::Nodepool), ("partitions", Format::Yunikorn)];
    if nova::recognises(text) {
        return Ok(Format::Nova);
    }
    if htcondor::recognises(text) {
        return Ok(Format::Htcondor);
    }
    // This spares a large native file one more parse.
    if !KEYS.iter().any(|(key, _)| text.contains(key)) {
        return Ok(Format::Native);
    }
    if yunikorn::unwrapped(text).is_some() {
        return Ok(Format::Yunikorn);
    }
    let keys: Option<BTreeMap<String, IgnoredAny>> =
        yaml::parse(text, yaml::Dialect::Foreign).map_err(|fault| fault.in_file(name))?;
    let found =
        KEYS.iter().find(|(key, _)| keys.as_ref().is_some_and(|keys| keys.contains_key(*key)));
    Ok(found.map_or(Format::Native, |(_, format)| *format))
}

/// A note of the labels that drafted hosts list and that nothing declares.
fn undeclared_labels(draft: &Draft, base: &Config) -> Option<String> {
    let of = |section| draft.entries.iter().filter(move |entry| entry.section == section);
    let declared: BTreeSet<&str> = of(Section::Labels).map(|label| label.name.as_str()).collect();
    let lists = of(Section::Hosts).filter_map(|host| host.value.as_ref()?["labels"].as_array());
    let undeclared: BTreeSet<&str> = lists
        .flatten()
        .filter_map(|label| label.as_str())
        .filter(|label| !declared.contains(label) && !base.labels.contains_key(*label))
        .collect();
    listing("hosts list labels that nothing declares", undeclared)
}

/// `lead`, then the first few of `items`, if there are any.
fn listing<T: std::fmt::Display>(lead: &str, items: impl IntoIterator<Item = T>) -> Option<String> {
    let items: Vec<T> = items.into_iter().collect();
    (!items.is_empty()).then(|| format!("{lead}: {}", some_of(items.iter(), 12)))
}
