//! Commands for live use.

mod client;
mod link;
mod run;
mod serve;
mod token;

pub(super) use self::{client::Remote, link::wait_for};
use super::{Exit, session::Session};
use crate::{Result, api::live::Timer, driver::witness, engine::Engine};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Wait for a grant, run a command with it, and give it back
    Run(Box<run::Args>),
    /// Serve the store over HTTP, with timers, leases and drivers
    Serve(serve::Args),
    /// Create, list or revoke the server's tokens
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  fairlog token create grafana --role read
  fairlog token list")]
    Token(token::Command),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Run(args) => args.run(session),
            Self::Serve(args) => args.run(session),
            Self::Token(command) => command.run(session),
        }
    }
}

/// Takes back the grants of each `run` that died without giving them back.
pub(super) fn sweep(engine: &mut Engine) -> Result<()> {
    let (state, store, _) = engine.present()?;
    let lapsed = witness::lapsed(store.path(), state);
    if lapsed.is_empty() { Ok(()) } else { Timer::default().tend(engine, lapsed) }
}
