//! HTCondor's group quota settings. A slot is one `cpu`.

mod expression;
mod macros;

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

pub(super) use self::macros::recognises;
use self::{
    expression::{boolean, number},
    macros::{Definition, Macros},
};
use super::listing;
use crate::{
    Error, Result,
    model::{
        Group, Name, Span,
        config::{Draft, Section},
        limits, scale_of,
    },
};

/// Parts of the names of settings that bear on who gets a slot.
const NEGOTIATION: [&str; 7] =
    ["GROUP", "NEGOTIATOR_", "PREEMPT", "PRIO", "_LIMIT", "SLOT_WEIGHT", "WORKLIFE"];

/// Reads `files` as one config, as HTCondor reads a config.d folder.
pub(super) fn read<'a>(files: impl Iterator<Item = (&'a Name, &'a str)>) -> Result<Draft> {
    let mut macros = Macros::default();
    for (source, text) in files {
        macros.read(source, text)?;
    }
    let mut reader = Reader { macros: &macros, draft: Draft::default() };
    reader.groups()?;
    reader.passes()?;
    reader.preemption()?;
    if let Some((half_life, from)) =
        macros.get("PRIORITY_HALFLIFE", |text| Span::from_secs_f64(number(text)?))?
    {
        reader.set("half-life", &half_life, from);
    }

    let unused = macros.unused().into_iter().map(|definition| definition.name.as_str());
    let (bearing, other): (Vec<_>, Vec<_>) = unused.partition(|name| {
        let name = name.to_ascii_uppercase();
        NEGOTIATION.iter().any(|part| name.contains(part))
    });
    let notes = [
        listing("not followed; give any such file to the same command", &macros.skipped),
        (!bearing.is_empty()).then(|| format!("not honoured: {}", bearing.join(", "))),
        listing("ignored", other),
    ];
    reader.draft.notes.extend(notes.into_iter().flatten());
    Ok(reader.draft)
}

struct Reader<'a> {
    macros: &'a Macros,
    draft: Draft,
}

impl<'a> Reader<'a> {
    fn set(&mut self, key: &str, value: &impl Serialize, from: &Definition) {
        self.draft.entry(Section::Policy, key, value, &from.source);
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.macros.get(name, boolean)?.map(|(flag, _)| flag))
    }

    fn groups(&mut self) -> Result<()> {
        let Some((list, from)) = self.macros.get("GROUP_NAMES", name_list)? else {
            return Ok(());
        };
        for name in self.names(&list) {
            let (group, quota_from) = self.group(name)?;
            group.check().map_err(|error| from.blame(error))?;
            self.draft.group(&group, &quota_from.unwrap_or(from).source);
        }
        self.set("quota-resources", &["cpu"], from);

        // Either way a core counts as one and no slot is lost to rounding.
        self.flag("NEGOTIATOR_USE_SLOT_WEIGHTS")?;
        if self.flag("NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION")? != Some(false) {
            let note = "quotas are scaled to fit the pool, as if \
                        NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION were False";
            self.draft.notes.push(note.to_owned());
        }
        Ok(())
    }

    /// The groups that HTCondor would keep, each with its parent's spelling in front.
    fn names(&mut self, list: &str) -> Vec<Name> {
        let listed =
            list.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
        let mut kept: BTreeMap<String, Name> = BTreeMap::new();
        let (mut repeated, mut orphans) = (Vec::new(), Vec::new());
        for name in listed.sorted_by_key(|name| name.matches('.').count()) {
            let spelled = match name.rsplit_once('.') {
                Some((parent, last)) => {
                    kept.get(&parent.to_lowercase()).map(|parent| format!("{parent}.{last}"))
                }
                None => Some(name.to_owned()),
            };
            match spelled {
                Some(_) if kept.contains_key(&name.to_lowercase()) => {
                    repeated.push(name.escape_debug())
                }
                Some(spelled) => drop(kept.insert(name.to_lowercase(), spelled.into())),
                None => orphans.push(name.escape_debug()),
            }
        }
        self.draft.notes.extend(listing("GROUP_NAMES repeats", repeated));
        self.draft.notes.extend(listing("dropped, as GROUP_NAMES lacks their parents", orphans));
        kept.into_values().collect()
    }

    /// A group, and the setting that gives its quota.
    fn group(&self, name: Name) -> Result<(Group, Option<&'a Definition>)> {
        let slots =
            self.macros.get(&format!("GROUP_QUOTA_{name}"), |text| within(text, 0.0, f64::MAX))?;
        let share = self
            .macros
            .get(&format!("GROUP_QUOTA_DYNAMIC_{name}"), |text| within(text, 0.0, 1.0))?;
        let flag = |key: &str| -> Result<bool> {
            Ok(self.flag(&format!("{key}_{name}"))?.or(self.flag(key)?).unwrap_or(false))
        };
        let cores =
            |slots: f64| ((slots * scale_of("cpu") as f64).round() as i64).min(limits::QUANTITY);
        let group = Group {
            quota: slots.map(|(slots, _)| [("cpu".into(), cores(slots))].into_iter().collect()),
            share: share.filter(|_| slots.is_none()).map(|(share, _)| share),
            accept_surplus: (!flag("GROUP_ACCEPT_SURPLUS")?).then_some(false),
            autoregroup: flag("GROUP_AUTOREGROUP")?,
            name: name.clone(),
            ..Group::default()
        };
        Ok((group, slots.or(share).map(|(_, from)| from)))
    }

    /// HTCondor's defaults for these are what makes it unfair, so only what is written carries over.
    fn passes(&mut self) -> Result<()> {
        let macros = self.macros;
        let setting = |key: &str| -> Result<_> {
            let get =
                |prefix| macros.get(&format!("{prefix}_{key}"), |text| within(text, 1.0, f64::MAX));
            Ok(get("GROUP_QUOTA")?.or(get("HFS")?))
        };
        if let Some((rate, from)) = setting("ROUND_ROBIN_RATE")? {
            self.set("round-robin-rate", &rate, from);
        }
        if let Some((rounds, from)) = setting("MAX_ALLOCATION_ROUNDS")? {
            self.set("allocation-rounds", &(rounds as u32), from);
        }
        Ok(())
    }

    fn preemption(&mut self) -> Result<()> {
        let considered = self.macros.get("NEGOTIATOR_CONSIDER_PREEMPTION", boolean)?;
        let requirements = self.macros.get("PREEMPTION_REQUIREMENTS", |text| {
            let by_quota = text.to_ascii_lowercase().contains("groupquota").then_some(true);
            Ok(boolean(text).ok().or(by_quota))
        })?;
        match (considered, requirements) {
            (Some((false, from)), _) | (_, Some((Some(false), from))) => {
                self.set("preempt", &false, from)
            }
            (_, Some((Some(true), from))) => {
                self.set("preempt", &true, from);
                let note = "preemption is on; in place of PREEMPTION_REQUIREMENTS, a group under \
                            its quota takes from groups over theirs";
                self.draft.notes.push(note.to_owned());
            }
            (_, Some((None, _))) => {
                let note =
                    "not honoured: PREEMPTION_REQUIREMENTS, which does not go by group quota";
                self.draft.notes.push(note.to_owned());
            }
            (_, None) => {}
        }
        Ok(())
    }
}

/// A stray comment or backslash would otherwise turn the words after it into groups.
fn name_list(text: &str) -> Result<String> {
    match text.chars().find(|c| "#=$\\".contains(*c)) {
        Some(stray) => Err(Error::bad_input(format!("`{stray}` cannot be part of a group's name"))
            .hint(
                "a comment needs a line of its own, and the last line of a list has no backslash",
            )),
        None => Ok(text.to_owned()),
    }
}

fn within(text: &str, least: f64, most: f64) -> Result<f64> {
    match number(text)? {
        value if value < least => Err(Error::bad_input(format!("{value} is below {least}"))),
        value if value > most => Err(Error::bad_input(format!("{value} is above {most}"))),
        value => Ok(value.abs()),
    }
}
