//! Commands and flags about placement.

mod explain;
mod needs;
mod profile;

use serde::Serialize;

pub(super) use self::needs::NeedsFlags;
use super::{
    Exit,
    output::{Format, Screen, Show},
    session::Session,
};
use crate::{
    Result,
    api::{
        Receipt,
        placement::{Explain, Preview, Profile},
    },
    audit::explain::{Explanation, Subject},
    event::Event,
    model::{Demand, Name},
    store::Rows,
};

/// How many hosts a table lists of those that passed, and of those that were refused.
const HOSTS_SHOWN: usize = 10;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Show every host's verdict and score for a grant or a demand
    #[command(after_help = "\
Examples:
  fairlog explain g34               why that host?
  fairlog explain g34 --host cpu2   why not this one?
  fairlog explain d12 --at r80      what kept it off every host after round 80?")]
    Explain {
        /// A grant, or a demand: its next unit if it waits, else its first grant
        #[arg(value_name = "GRANT|DEMAND")]
        subject: Subject,
        /// Set this host against the winner, in place of the runner-up
        #[arg(long)]
        host: Option<Name>,
        /// List every host with every weigher's figures, as JSON and CSV always do
        #[arg(long)]
        all: bool,
    },
    /// Measure what each filter costs and how many hosts it removes, on this log
    #[command(after_help = "\
Examples:
  fairlog profile
  fairlog profile --all -o csv")]
    Profile {
        /// Measure every unit, even in a log so long that a sample would be taken
        #[arg(long)]
        all: bool,
    },
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Explain { subject, host, all } => {
                let limit = limit(session).filter(|_| !all);
                let explanation = session.ask(Explain { subject, host, limit, at: session.at })?;
                session.show(&explain::Shown { explanation: &explanation, all, is_preview: false })
            }
            Self::Profile { all } => session.show(&session.ask(Profile { all, at: session.at })?),
        }?;
        Ok(Exit::DONE)
    }
}

fn limit(session: &Session) -> Option<usize> {
    (session.format == Format::Table).then_some(HOSTS_SHOWN)
}

#[derive(Serialize)]
struct DryRun<'a> {
    #[serde(flatten)]
    receipt: &'a Receipt,
    explanation: Explanation,
}

impl Show for DryRun<'_> {
    fn show(&self, screen: &mut Screen) {
        self.receipt.show(screen);
        screen.gap();
        explain::Shown { explanation: &self.explanation, all: false, is_preview: true }
            .show(screen);
    }

    fn rows(&self) -> Option<Rows> {
        Some(explain::rows(&self.explanation))
    }
}

/// Shows the dry run of one demand.
pub(super) fn preview(session: &Session, receipt: &Receipt, demand: Demand) -> Result<()> {
    if receipt.demands.iter().any(|demand| demand.repeated) {
        return session.show(receipt);
    }
    let seed = receipt.events.iter().find_map(|record| match &record.event {
        Event::Round(round) => Some(round.seed),
        _ => None,
    });
    let explanation =
        session.ask(Preview { demand, seed: seed.unwrap_or(0), limit: limit(session) })?;
    session.show(&DryRun { receipt, explanation })
}
