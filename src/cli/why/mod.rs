//! `fairlog why` and `fairlog bisect`.

mod bisect;
mod prose;
mod recommendations;
mod show;

use super::{Exit, session::Session, window::WindowFlags};
use crate::{
    Result,
    api::why::{Fix, Starving, Why},
    model::Name,
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Say why a label, group or demand waited; with no name, what is starving
    Why(WhyArgs),
    /// Find the first round at which something went wrong, or the setting that did it
    Bisect(bisect::Args),
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog why                          what is starving or starved, worst first
  fairlog why f20 --since 1d
  fairlog why d12                      its own cause, its place, and when it should start
  fairlog why --group lab --resource gpu
  fairlog why f20 --fix                what would have cured it, measured")]
pub(super) struct WhyArgs {
    /// A label, a group, a demand such as d12, or a job's id in an imported history
    #[arg(value_name = "LABEL|GROUP|DEMAND")]
    name: Option<Name>,
    /// Only for this label
    #[arg(long)]
    label: Option<Name>,
    /// Only in this group and those under it
    #[arg(long)]
    group: Option<Name>,
    /// Only by this user
    #[arg(long)]
    user: Option<Name>,
    /// Only for units that take some of this resource, such as gpu
    #[arg(long)]
    resource: Option<Name>,
    #[command(flatten)]
    window: WindowFlags,
    /// Replay the window under each change that could help, and rank them
    #[arg(long)]
    fix: bool,
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Why(args) => args.run(session),
            Self::Bisect(args) => args.run(session),
        }
    }
}

impl WhyArgs {
    fn run(self, session: &mut Session) -> Result<Exit> {
        let Self { name, label, group, user, resource, window, fix } = self;
        let (since, at) = window.ends(session)?;
        let why = Why { name, label, group, user, resource, since, at };
        if fix {
            session.show(&session.ask(Fix(why))?)?;
        } else if why.has_subject() {
            session.show(&session.ask(why)?)?;
        } else {
            session.show(&session.ask(Starving { since, at })?)?;
        }
        Ok(Exit::DONE)
    }
}
