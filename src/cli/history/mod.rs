//! Commands that make a store from a workload or history.

mod flags;
mod progress;
mod show;

use std::path::PathBuf;

use self::{flags::HistoryFlags, progress::Progress, show::Answer};
use super::{Exit, session::Session};
use crate::{
    Error, Result,
    api::history::{Import, simulate},
    audit::export,
    import::{history, text},
    model::config::Draft,
    store::NewStore,
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Let fairlog decide a workload or history in virtual time, into a new store
    #[command(after_help = "\
Examples:
  fairlog simulate workload.csv --config pool.yaml
  fairlog simulate kth.swf.gz --set policy.order=fifo
  fairlog simulate pods.csv --hosts nodes.csv --fill --set placement.prefer=pack")]
    Simulate {
        /// A workload (CSV or JSON Lines), or any history; - is standard input
        workload: PathBuf,
        /// Have every job arrive at the start and never end, to see how full the hosts can get
        #[arg(long)]
        fill: bool,
        /// The source of every random choice
        #[arg(long, default_value_t = 0)]
        seed: u32,
        #[command(flatten)]
        flags: Box<HistoryFlags>,
    },
    /// Record what another scheduler decided, or add a later export to such a record
    #[command(after_help = "\
Examples:
  fairlog import jobs.sacct --hosts nodes.txt --tz Europe/Berlin
  condor_history -json | fairlog import -
  fairlog import builds.csv --map submit=QueuedOn,label=AgentPool")]
    Import {
        /// From sacct -P, condor_history or GitHub Actions, or SWF, CSV or JSON; - is standard input
        history: PathBuf,
        #[command(flatten)]
        flags: Box<HistoryFlags>,
    },
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        session.check_present()?;
        if session.remote.is_set() {
            let error = Error::bad_input("history never enters the store of a server");
            return Err(error.hint("leave out --server, and name a file with --db"));
        }
        let progress = Progress::new(session.quiet);
        let answer = match self {
            Self::Simulate { workload, fill, seed, flags } => {
                NewStore::check_vacant(&session.db)?;
                let (mut config, mut options) = flags.read(Draft::default())?;
                options.fill = fill;
                history::check_length(&workload)?;
                let text = progress.reading(text::open(&workload)?);
                let history = history::read(&text::name(&workload), text, &options)?;
                flags.complete(&mut config, history.config)?;
                let watch = progress.working("simulating", history.jobs.len())?;
                let digest = simulate(&session.db, &config, history.jobs, seed, watch);
                digest.map(|digest| Answer::new(history.summary, None, config.notes, digest))
            }
            Self::Import { history: path, flags } => {
                let text = progress.reading(text::open(&path)?);
                let (is_export, text) =
                    export::sniff(text).map_err(|error| error.at(text::name(&path)))?;
                if is_export {
                    progress.end();
                    flags.refuse_for_export()?;
                    return super::replay::restore(session, &path, text);
                }
                history::check_length(&path)?;
                let (import, mut earlier) = Import::begin(&session.db)?;
                let (mut config, options) = flags.read(std::mem::take(&mut earlier.config))?;
                let (history, merged) =
                    history::read_observed(&text::name(&path), text, &options, earlier)?;
                flags.complete(&mut config, history.config)?;
                let watch = progress.working("recording", history.jobs.len())?;
                let digest = import.finish(&config, &history.jobs, &session.actor, watch);
                digest
                    .map(|digest| Answer::new(history.summary, Some(merged), config.notes, digest))
            }
        };
        match (answer, progress.end()) {
            (Err(error), Some(interrupted)) => {
                session.note(error);
                Ok(interrupted)
            }
            (answer, _) => session.show(&answer?).map(|()| Exit::DONE),
        }
    }
}
