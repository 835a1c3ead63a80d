//! `fairlog apply`.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::Value;

use super::{
    Exit,
    output::{Screen, count, some_of},
    session::{Session, WriteFlags},
};
use crate::{
    Error, Result,
    api::{Action, Applied, EntryChange, config::InForce},
    import::config,
    model::{
        Config,
        config::{Draft, Key, brief},
    },
    store::is_vacant,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog apply pool.yaml
  fairlog apply nodepool.yaml --dry-run
  fairlog apply --set policy.order=fifo --set 'labels[f20].weight=2'")]
pub(super) struct Args {
    /// Config files, merged in order and by entry name; - is standard input
    #[arg(required_unless_present = "set")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigFlags,
    /// Remove the entries that no file mentions
    #[arg(long, requires = "files")]
    prune: bool,
    #[command(flatten)]
    write: WriteFlags,
}

/// The flags of every command that reads config files.
#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct ConfigFlags {
    /// Change one setting after the files, such as policy.order=fifo or groups[a.a1].share=0.3
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The format of the config files, where their content does not make it plain
    #[arg(long, value_name = "FORMAT")]
    pub config_format: Option<config::Format>,
    /// The Nova release whose defaults and key names apply, by number or name
    #[arg(long, value_name = "RELEASE")]
    pub nova_release: Option<String>,
}

impl ConfigFlags {
    /// Adds `files` and then each `--set` to `draft`, which is to be applied to `base`.
    pub fn extend(&self, draft: &mut Draft, files: &[PathBuf], base: &Config) -> Result<()> {
        let options =
            config::Options { format: self.config_format, nova_release: self.nova_release.clone() };
        if !files.is_empty() {
            let drafted =
                if draft.entries.is_empty() { base.clone() } else { base.revised(&draft.entries)? };
            draft.extend(config::read(files, &options, &drafted)?);
        }
        self.set.iter().try_for_each(|assignment| config::set(draft, base, assignment))
    }
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let base = in_force(session)?;
        let mut draft = Draft::default();
        self.config.extend(&mut draft, &self.files, &base)?;
        let empty_file = draft.notes.iter().find(|note| note.ends_with(config::SETS_NOTHING));
        if let Some(note) = empty_file.filter(|_| self.prune) {
            // A failed export leaves such a file.
            return Err(Error::bad_input(format!(
                "{note}, so --prune would remove all that it held"
            ))
            .hint("leave the file out if that is what you want"));
        }
        let mut receipt = session.write(Action::Apply { draft, prune: self.prune }, self.write)?;
        if let Some(applied) = receipt.applied.as_mut().filter(|_| self.files.is_empty()) {
            applied.unmentioned.clear();
        }
        session.show(&receipt)?;
        Ok(Exit::DONE)
    }
}

/// The config of the store, which is empty if there is none yet.
pub(super) fn in_force(session: &Session) -> Result<Config> {
    if !session.remote.is_set() && is_vacant(&session.db) {
        return Ok(Config::default());
    }
    session.ask(InForce::default())?.config()
}

/// More changes than this in one section are counted, not listed.
const LISTED: usize = 20;

pub(super) fn show(applied: &Applied, screen: &mut Screen) {
    for (section, changes) in &applied.changes.iter().chunk_by(|change| change.section) {
        let changes: Vec<_> = changes.collect();
        changes.iter().take(LISTED).for_each(|change| screen.line(describe(change)));
        if changes.len() > LISTED {
            screen.line(format_args!("  and {} more in {section}", changes.len() - LISTED));
        }
    }
    let totals = [(applied.hosts, "host"), (applied.labels, "label"), (applied.groups, "group")];
    let totals = totals
        .iter()
        .filter(|(total, noun)| *total > 0 || *noun != "group")
        .map(|(total, noun)| count(*total, noun))
        .join(", ");
    match applied.changes.len() {
        0 => {
            screen.line(format_args!("nothing changed; revision {} has {totals}", applied.revision))
        }
        changes => screen.line(format_args!(
            "revision {}: {}; it has {totals}",
            applied.revision,
            count(changes, "change")
        )),
    }
    if !applied.unmentioned.is_empty() {
        let kept = some_of(applied.unmentioned.iter(), 8);
        screen.line(format_args!(
            "kept, though no file mentions them (--prune removes them): {kept}"
        ));
    }
    applied.notes.iter().for_each(|note| screen.line(format_args!("note: {note}")));
}

fn describe(EntryChange { section, name, before, after }: &EntryChange) -> String {
    let key = Key { section: *section, name: name.clone() };
    let (Some(before), Some(after)) = (before, after) else {
        let fields = after
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(field, _)| *field != "name");
        let fields =
            fields.map(|(field, value)| format!("{field}: {}", brief(field, value))).join("; ");
        return format!("{} {key}  {fields}", if after.is_some() { '+' } else { '-' })
            .trim_end()
            .to_owned();
    };
    let (Some(old), Some(new)) = (before.as_object(), after.as_object()) else {
        return match before == after {
            true => format!("+ {key}  {}", brief(name, after)),
            false => format!("~ {key}  {} -> {}", brief(name, before), brief(name, after)),
        };
    };
    let fields =
        old.keys().chain(new.keys()).unique().filter(|field| before[field] != after[field]);
    let mut fields = fields.map(|field| {
        format!("{field}: {} -> {}", brief(field, &before[field]), brief(field, &after[field]))
    });
    format!("~ {key}  {}", fields.join("; "))
}
