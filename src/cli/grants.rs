//! The small writing commands: `release`, `hold`, `unhold`, `cancel`, `drain`, `down`, `up`, `round`.

use super::{
    Exit,
    replay::refuse_server,
    session::{Session, WriteFlags},
};
use crate::{
    Result,
    api::Action,
    model::{DemandId, GrantId, HostState, Name, Span},
    store::Store,
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Give grants back, held ones too
    #[command(after_help = "\
Examples:
  fairlog release g34 g35
  fairlog release g34 --failed --reason 'disk full'")]
    Release {
        #[command(flatten)]
        grants: Grants,
        /// Record that they failed
        #[arg(long)]
        failed: bool,
        /// Why, for the log
        #[arg(long)]
        reason: Option<Name>,
    },
    /// Keep grants for inspection: they use room and are handed to nobody
    #[command(after_help = "\
Example:
  fairlog hold g34 --reason 'flaky test' --for 2h")]
    Hold {
        #[command(flatten)]
        grants: Grants,
        /// Why, for whoever finds the hold
        #[arg(long)]
        reason: Option<Name>,
        /// Let the grants expire after this long, such as 2h
        #[arg(long = "for", visible_alias = "expires", value_name = "TIME")]
        length: Option<Span>,
    },
    /// Lift holds: each grant goes back to its demand, or is warm again
    #[command(after_help = "\
Example:
  fairlog unhold g34")]
    Unhold(Grants),
    /// Withdraw demands and release their grants, except held ones
    #[command(after_help = "\
Example:
  fairlog cancel d12")]
    Cancel {
        /// Such as d12
        #[arg(required = true, value_name = "DEMAND")]
        demands: Vec<DemandId>,
        #[command(flatten)]
        write: WriteFlags,
    },
    /// Give hosts no new grants, and let those in use finish
    #[command(after_help = "\
Example:
  fairlog drain node-7 --reason 'new kernel'")]
    Drain(Hosts),
    /// Record that hosts cannot be reached
    #[command(after_help = "\
Example:
  fairlog down node-7 --reason 'no power'")]
    Down(Hosts),
    /// Put drained or down hosts back in service
    #[command(after_help = "\
Example:
  fairlog up node-7")]
    Up(Hosts),
    /// Decide all that can be decided now
    #[command(after_help = "\
Examples:
  fairlog round
  fairlog round --dry-run")]
    Round {
        /// Show what would happen, and store nothing
        #[arg(long)]
        dry_run: bool,
        /// After a jump of the system clock, adopt its time and expire what is then due
        #[arg(long, conflicts_with = "dry_run")]
        accept_clock: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Grants {
    /// Such as g34
    #[arg(required = true, value_name = "GRANT")]
    ids: Vec<GrantId>,
    #[command(flatten)]
    write: WriteFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct Hosts {
    /// By name
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<Name>,
    /// Why, for the log
    #[arg(long)]
    reason: Option<Name>,
    #[command(flatten)]
    write: WriteFlags,
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let mark =
            |Hosts { hosts, reason, write }, state| (Action::Mark { hosts, state, reason }, write);
        let (action, flags) = match self {
            Self::Release { grants, failed, reason } => {
                (Action::Release { grants: grants.ids, failed, reason }, grants.write)
            }
            Self::Hold { grants, reason, length } => {
                (Action::Hold { grants: grants.ids, reason, length }, grants.write)
            }
            Self::Unhold(grants) => (Action::Unhold(grants.ids), grants.write),
            Self::Cancel { demands, write } => (Action::Cancel(demands), write),
            Self::Drain(hosts) => mark(hosts, HostState::Drained),
            Self::Down(hosts) => mark(hosts, HostState::Down),
            Self::Up(hosts) => mark(hosts, HostState::Up),
            Self::Round { dry_run, accept_clock } => {
                if accept_clock {
                    refuse_server(session, "--accept-clock")?;
                    session.check_present()?;
                    Store::open_to_write(&session.db)?.clear_boot_time()?;
                }
                (Action::Round, WriteFlags { dry_run, no_round: false })
            }
        };
        session.show(&session.write(action, flags)?)?;
        Ok(Exit::DONE)
    }
}
