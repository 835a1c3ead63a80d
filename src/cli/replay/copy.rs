//! `fairlog backup` and `fairlog export`, and `fairlog import` of an export.

use std::{
    io::{self, IsTerminal, Read, Seek, Write},
    path::{Path, PathBuf},
};

use crate::{
    Code, Error, Result,
    api::replay::{self, Backup, Export},
    audit::export::Exported,
    cli::{
        Exit,
        output::{Screen, Show, count, time},
        session::Session,
        window::WindowFlags,
    },
    import::text,
    store::{Store, permissions::get_derived_mode},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  fairlog backup monday.db")]
pub(in crate::cli) struct BackupArgs {
    /// The new file
    file: PathBuf,
}

impl BackupArgs {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        super::refuse_at(
            session,
            "a backup is of the whole store; `fairlog export --until` stops earlier",
        )?;
        super::refuse_server(session, "backup")?;
        super::tidy_on_signal()?;
        let backup = replay::backup(&mut Store::open(&session.db)?, &self.file)?;
        session.show(&backup)?;
        Ok(Exit::negative_if(backup.damage.is_some()))
    }
}

impl Show for Backup {
    fn show(&self, screen: &mut Screen) {
        screen.line(format_args!("copied {}", count(self.events, "event")));
        match &self.damage {
            None => screen.line(format_args!("head {}", self.head)),
            Some(damage) => {
                screen.line(format_args!("the store is damaged, and so is the copy: {damage}"))
            }
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
`fairlog import FILE --db NEW.db` reads it back.

Examples:
  fairlog export pool.jsonl.gz
  fairlog export tuesday.jsonl --since 2026-03-03 --until 2026-03-04 --pseudonymise")]
pub(in crate::cli) struct ExportArgs {
    /// The new file, zipped if it ends in .gz; - is standard output
    file: PathBuf,
    #[command(flatten)]
    window: WindowFlags,
    /// Make up names for users, groups, hosts, tags, images and addresses, and leave out reasons, outputs, keys and job ids
    #[arg(long, alias = "pseudonymize")]
    pseudonymise: bool,
}

impl ExportArgs {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        super::refuse_server(session, "export")?;
        let (since, at) = self.window.ends(session)?;
        let export = Export { since, at, pseudonymise: self.pseudonymise };
        let mut store = Store::open(&session.db)?;
        if self.file.as_os_str() != "-" {
            super::tidy_on_signal()?;
            session.show(&export.save(&mut store, session.clock, &self.file)?)?;
        } else if io::stdout().is_terminal() {
            return Err(Error::bad_input("an export is for a file or a pipe")
                .hint("to read events, use `fairlog log`"));
        } else if self.pseudonymise {
            // It can be refused at any event, and then nothing may have been written.
            let describe_error = |error: io::Error| {
                Error::new(Code::Storage, error).at("the export's temporary file")
            };
            let mut spool = tempfile::tempfile().map_err(describe_error)?;
            export.write(&mut store, session.clock, &spool)?;
            spool.rewind().map_err(describe_error)?;
            let mut output = Piped(io::stdout().lock());
            let copied = io::copy(&mut spool, &mut output).and_then(|_| output.flush());
            copied.map_err(|error| Error::new(Code::Storage, error).at("standard output"))?;
        } else {
            export.write(&mut store, session.clock, Piped(io::stdout().lock()))?;
        }
        if self.pseudonymise {
            session.note("note: labels, resources, the rest of attributes, and the names of devices, aggregates and rules are as they were");
        }
        Ok(Exit::DONE)
    }
}

/// Ends the process quietly when the reader has gone, as all other output does.
struct Piped<W>(W);

impl<W: io::Write> io::Write for Piped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.write(bytes) {
            Err(fault) if fault.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Makes the session's store from the export `text`, which was read from `path`.
pub(in crate::cli) fn restore(session: &Session, path: &Path, text: impl Read) -> Result<Exit> {
    let (name, mode) = (text::name(path), get_derived_mode(path));
    super::tidy_on_signal()?;
    let in_file = |error: Error| if error.code == Code::BadInput { error.at(name) } else { error };
    session.show(&replay::restore(text, &session.db, mode).map_err(in_file)?)?;
    Ok(Exit::DONE)
}

impl Show for Exported {
    fn show(&self, screen: &mut Screen) {
        let (events, from, to) =
            (count(self.events - self.carried, "event"), time(self.since), time(self.until));
        screen.line(format_args!("{events} from {from} to {to}, of a store that is {}", self.mode));
        if self.carried > 0 {
            screen.line(format_args!(
                "and {} from before, for the opening state",
                count(self.carried, "event")
            ));
        }
    }
}
