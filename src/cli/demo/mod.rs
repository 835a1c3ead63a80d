//! `fairlog demo`: public reports, lived through with the real commands on a real store.

mod quotas;
mod starvation;
mod weighers;

use std::path::PathBuf;

use clap::Parser;
use itertools::Itertools;

use super::{
    Cli, Exit,
    apply::in_force,
    output::{Format, quoted},
    session::{Session, WriteFlags},
};
use crate::{
    Error, Result,
    api::Action,
    engine::Clock,
    event::Mode,
    import::config,
    model::{Span, Timestamp},
    store::{NewStore, Store, is_vacant},
};

/// The actor of every event in a demo's store, by which one is told from an operator's own.
const ACTOR: &str = "fairlog demo";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog demo
  fairlog demo quotas --db quotas.db

The store is fairlog-demo.db unless --db names another. A demo replaces only a store that a demo made.")]
pub(super) struct Args {
    /// Which report
    #[arg(value_enum, default_value_t)]
    story: Story,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Story {
    /// Nodepool starves the f20 label
    #[default]
    Starvation,
    /// Nova seems to ignore a RAM multiplier
    Weighers,
    /// HTCondor gives one group what two should share
    Quotas,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let db =
            if session.db_is_named { session.db.clone() } else { PathBuf::from("fairlog-demo.db") };
        let session = Session {
            db,
            db_is_named: true,
            format: Format::Table,
            at: None,
            actor: ACTOR.into(),
            remote: Default::default(),
            ..session.clone()
        };
        let mut stage = Stage { now: session.clock.now(Mode::Live, Timestamp::EPOCH), session };
        match self.story {
            Story::Starvation => starvation::play(&mut stage),
            Story::Weighers => weighers::play(&mut stage),
            Story::Quotas => quotas::play(&mut stage),
        }?;
        Ok(Exit::DONE)
    }
}

/// A store and a clock for a story to play on.
struct Stage {
    session: Session,
    now: Timestamp,
}

impl Stage {
    /// Starts on an empty store, `length` ago, so that the story ends at about the present.
    fn begin(&mut self, length: Span) -> Result<()> {
        let db = &self.session.db;
        if !is_vacant(db) {
            let mut store = Store::open(db)?;
            if store.records(..).any(|record| !record.is_ok_and(|record| record.actor == ACTOR)) {
                return NewStore::check_vacant(db);
            }
            drop(store);
            std::fs::remove_file(db).map_err(|fault| Error::bad_input(fault).at(db.display()))?;
        }
        self.now = self.now - length;
        self.pass(Span::ZERO);
        Ok(())
    }

    fn pass(&mut self, time: Span) {
        self.now = self.now + time;
        self.session.clock = Clock::Fixed(self.now);
    }

    /// Prints a paragraph of the story.
    fn say(&self, text: &str) -> Result<()> {
        let mut screen = self.session.screen();
        screen.line("");
        text.lines().for_each(|line| screen.line(format_args!("# {line}")));
        screen.print()
    }

    /// Applies config text, as if from a file of that `name`, and prints nothing.
    fn apply(&self, name: &str, text: &str) -> Result<()> {
        let base = in_force(&self.session)?;
        let draft = config::read_text(name, text, &config::Options::default(), &base)?;
        self.session.write(Action::Apply { draft, prune: false }, WriteFlags::default()).map(drop)
    }

    /// Prints a command as it would be typed, and runs it.
    fn show(&self, words: &[&str]) -> Result<Exit> {
        let mut screen = self.session.screen();
        screen.line(format_args!("$ fairlog {}", words.iter().map(|word| quoted(word)).join(" ")));
        screen.print()?;
        self.execute(words, false)
    }

    /// Runs a command and prints nothing.
    fn run(&self, words: &[&str]) -> Result<Exit> {
        self.execute(words, true)
    }

    fn execute(&self, words: &[&str], quiet: bool) -> Result<Exit> {
        let Cli { globals, command } =
            Cli::try_parse_from(["fairlog"].iter().chain(words)).map_err(Error::internal)?;
        command.run(&mut Session {
            quiet,
            at: globals.at.filter(|_| words.contains(&"--at")),
            ..self.session.clone()
        })
    }
}
