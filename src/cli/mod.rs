//! The command line. It parses, calls [`crate::api`] and renders; it holds no scheduling logic.

mod apply;
mod chart;
mod demand;
mod demo;
mod grants;
mod groups;
mod history;
mod list;
mod live;
mod log;
mod manual;
mod output;
mod placement;
mod receipt;
mod replay;
mod session;
mod sql;
mod status;
mod table;
mod web;
mod why;
mod window;
mod words;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

use self::{output::Format, session::Session};
use crate::{Result, audit::At, model::Timestamp, server};

/// An event-sourced resource scheduler that explains every decision.
#[derive(Debug, Parser)]
#[command(name = "fairlog", version, max_term_width = 100, after_help = AFTER_HELP)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
Examples:
  fairlog demo                   live through a starvation, and cure it
  fairlog apply pool.yaml        record a config, creating the store
  fairlog demand f20 -n 2        ask for two units
  fairlog why f20                why did it wait?

Exit status: 0 done, 1 a negative answer, 2 bad input, 255 could not answer.";

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
struct Globals {
    /// The store [default: fairlog.db]
    #[arg(long, global = true, env = "FAIRLOG_DB", value_name = "PATH")]
    db: Option<PathBuf>,
    /// How to print the answer
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
    /// For reading commands, look at the past: r5, e120, '2026-03-01 14:30' (UTC) or 2h (ago)
    #[arg(long, global = true, env = "FAIRLOG_AT", value_name = "ROUND|TIME")]
    at: Option<At>,
    /// Use this time instead of the machine's clock, for demos and tests
    #[arg(long, global = true, env = "FAIRLOG_NOW", hide = true)]
    now: Option<Timestamp>,
    #[command(flatten)]
    remote: live::Remote,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Record config, native or foreign, and create the store if there is none
    Apply(apply::Args),
    /// Ask for units of a label
    Demand(Box<demand::Args>),
    #[command(flatten)]
    Grants(grants::Command),
    /// Show the pool at a glance
    #[command(after_help = "\
Examples:
  fairlog status
  fairlog status --at '2026-03-01 14:30'")]
    Status,
    /// List hosts, labels, groups, demands, grants or rounds
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  fairlog list hosts
  fairlog list demands --state waiting")]
    List(list::Command),
    /// Show events
    Log(log::Args),
    #[command(flatten)]
    Why(why::Command),
    #[command(flatten)]
    Placement(placement::Command),
    /// Run a read-only SQL query
    Sql(sql::Args),
    #[command(flatten)]
    Replay(replay::Command),
    #[command(flatten)]
    History(history::Command),
    #[command(flatten)]
    Live(live::Command),
    #[command(flatten)]
    Web(web::Command),
    /// Live through a real report with the real commands
    Demo(demo::Args),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  fairlog completions bash > ~/.local/share/bash-completion/completions/fairlog"
    )]
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for every command into a folder
    #[command(
        after_help = "Examples:\n  fairlog man | man -l -\n  fairlog man ~/.local/share/man/man1"
    )]
    Man { folder: Option<PathBuf> },
}

/// The exit status of a command that gave its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Exit(u8);

impl Exit {
    const DONE: Self = Self(0);
    /// Rejected, differs, damaged, not found or timed out.
    const NEGATIVE: Self = Self(1);

    fn negative_if(negative: bool) -> Self {
        if negative { Self::NEGATIVE } else { Self::DONE }
    }
}

impl Command {
    fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Apply(args) => args.run(session),
            Self::Demand(args) => args.run(session),
            Self::Grants(command) => command.run(session),
            Self::Status => status::run(session),
            Self::List(command) => command.run(session),
            Self::Log(args) => args.run(session),
            Self::Why(command) => command.run(session),
            Self::Placement(command) => command.run(session),
            Self::Sql(args) => args.run(session),
            Self::Replay(command) => command.run(session),
            Self::History(command) => command.run(session),
            Self::Live(command) => command.run(session),
            Self::Web(command) => command.run(session),
            Self::Demo(args) => args.run(session),
            Self::Completions { shell } => manual::completions(shell),
            Self::Man { folder } => manual::man(folder.as_deref()),
        }
    }
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == server::WORKER_ARGUMENT)
        && let Some(db) = arguments.next()
    {
        return server::run_query_worker(db.as_ref());
    }
    let Cli { globals, command } = Cli::parse();
    let mut session = Session::new(globals);
    let Exit(status) = command.run(&mut session).unwrap_or_else(|error| {
        output::report(&error, session.format);
        Exit(error.code.exit_status())
    });
    ExitCode::from(status)
}
