//! Commands that check and replay a log.

mod again;
mod copy;
mod diff;
mod figures;
mod verify;
mod what_if;

pub(super) use self::copy::restore;
use super::{Exit, session::Session};
use crate::{Error, Result, server::stop_signal, store::scratch};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Decide every round again and compare, or see what another config would have done
    Replay(Box<again::Args>),
    /// Compare two stores, such as a record and a what-if of it
    Diff(diff::Args),
    /// Audit the log: its hash chain, its snapshots and the promises that decisions keep
    Verify(verify::Args),
    /// Copy the store to a new file, even while it is in use
    Backup(copy::BackupArgs),
    /// Write the log, or a window of it, as JSON Lines that `import` reads back
    Export(copy::ExportArgs),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Replay(args) => args.run(session),
            Self::Diff(args) => args.run(session),
            Self::Backup(args) => args.run(session),
            Self::Export(args) => args.run(session),
            Self::Verify(args) => args.run(session),
        }
    }
}

/// For commands that `--at` could only seem to affect.
fn refuse_at(session: &Session, because: &str) -> Result<()> {
    match session.at {
        Some(_) => Err(Error::bad_input(because).hint("leave out --at")),
        None => Ok(()),
    }
}

/// For commands that work on files, which a server cannot do for them.
pub(super) fn refuse_server(session: &Session, what: &str) -> Result<()> {
    if session.remote.is_set() {
        let message = format!("{what} works on the store's file, not through a server");
        return Err(Error::bad_input(message)
            .hint("run it where the store is, or on a copy made there with `fairlog backup`"));
    }
    Ok(())
}

/// From now on, Ctrl-C or SIGTERM removes the files that are unfinished before it ends the process.
pub(super) fn tidy_on_signal() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
    let runtime = runtime.map_err(Error::internal)?;
    let signal = runtime.block_on(async { stop_signal() }).map_err(Error::internal)?;
    std::thread::spawn(move || {
        let signal = runtime.block_on(signal);
        scratch::abandon_all();
        std::process::exit(128 + signal as i32)
    });
    Ok(())
}
