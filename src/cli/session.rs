//! What every command has to hand: the store, the clock, who is asking, and how to print.

use std::{path::PathBuf, sync::Once};

use serde::Serialize;

use super::{
    Globals, live,
    output::{self, Format, Screen, Show},
};
use crate::{
    Error, Result,
    api::{Action, Query, Receipt, Write, config::apply_first},
    audit::At,
    engine::{Clock, Engine, Transaction},
    model::{Name, check_name},
    store::{Store, is_vacant},
};

#[derive(Clone, Debug)]
pub(super) struct Session {
    pub db: PathBuf,
    /// Whether the user chose the store, so that commands offered for pasting must name it too.
    pub db_is_named: bool,
    pub format: Format,
    pub at: Option<At>,
    pub clock: Clock,
    /// The login name.
    pub actor: Name,
    pub remote: live::Remote,
    /// Whether answers are dropped, as for the steps that a demo only tells of.
    pub quiet: bool,
}

/// The flags of every writing command.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(super) struct WriteFlags {
    /// Record the request, but leave deciding to a later round
    #[arg(long)]
    pub no_round: bool,
    /// Show what would happen, and store nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Session {
    pub fn new(Globals { db, output, at, now, remote }: Globals) -> Self {
        let (db_is_named, db) = (db.is_some(), db.unwrap_or_else(|| "fairlog.db".into()));
        Self {
            remote: remote.beside(&db),
            db_is_named,
            db,
            format: output,
            at,
            clock: now.map_or(Clock::System, Clock::Fixed),
            actor: login(),
            quiet: false,
        }
    }

    pub fn ask<Q: Query>(&self, query: Q) -> Result<Q::Answer> {
        if let Some(server) = self.remote.connect()? {
            return server.ask(query);
        }
        let mut store = Store::open(&self.db)?;
        self.warn_of_clock_skew(&mut store)?;
        query.answer(&mut store, self.clock)
    }

    pub fn write(
        &self,
        action: Action,
        WriteFlags { no_round, dry_run }: WriteFlags,
    ) -> Result<Receipt> {
        self.check_present()?;
        let write = Write { action, no_round, dry_run };
        if let Some(server) = self.remote.connect()? {
            return server.write(write);
        }
        if matches!(write.action, Action::Apply { .. }) && is_vacant(&self.db) {
            let receipt = apply_first(&self.db, self.clock, &self.actor, write.clone())?;
            if let Some(receipt) = receipt {
                return Ok(receipt);
            }
        }
        let mut engine = Engine::open(&self.db, self.clock)?;
        self.warn_of_clock_skew(engine.store())?;
        if !dry_run && !no_round {
            live::sweep(&mut engine)?;
        }
        let work = |transaction: &mut Transaction<'_>| write.run(transaction, &self.actor);
        if dry_run { engine.dry_run(work) } else { engine.transact(work) }
    }

    /// Warns, once per process, if the store's time does not follow the system clock.
    fn warn_of_clock_skew(&self, store: &mut Store) -> Result<()> {
        static WARNING: Once = Once::new();
        if let Some(skew) = self.clock.get_skew(store)? {
            WARNING.call_once(|| self.note(format_args!("warning: {skew}")));
        }
        Ok(())
    }

    /// Refuses `--at`, for a command that writes.
    pub fn check_present(&self) -> Result<()> {
        match self.at {
            Some(_) => {
                Err(Error::bad_input("the past cannot be written to").hint("leave out --at"))
            }
            None => Ok(()),
        }
    }

    /// Prints an answer in the format asked for.
    pub fn show(&self, answer: &(impl Show + Serialize)) -> Result<()> {
        if self.quiet {
            return Ok(());
        }
        output::show(answer, self.format, self.screen())
    }

    pub fn screen(&self) -> Screen {
        if let Some(flags) = self.remote.flags() {
            return Screen::new(flags);
        }
        let from_environment =
            std::env::var_os("FAIRLOG_DB").is_some_and(|path| path == self.db.as_os_str());
        let named = self.db_is_named && !from_environment;
        let flags = ["--db".to_owned(), self.db.display().to_string()];
        Screen::new(if named { flags.into() } else { Vec::new() })
    }

    /// Tells the operator something that is not part of the answer.
    pub fn note(&self, text: impl std::fmt::Display) {
        if !self.quiet {
            output::note(text);
        }
    }
}

fn login() -> Name {
    let uid = nix::unistd::getuid();
    let name = nix::unistd::User::from_uid(uid).ok().flatten().map(|user| user.name);
    name.filter(|name| check_name("user", name).is_ok())
        .unwrap_or_else(|| format!("uid {uid}"))
        .into()
}
