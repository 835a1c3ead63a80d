//! `fairlog run`.
//!
//! It is two processes, so that either can clean up after the other is killed. The front is the one
//! that the user started: it passes on signals and the exit status. The keeper does the rest.

mod front;
mod host;
mod keeper;

use std::{ffi::OsString, path::PathBuf};

use self::{front::Side, keeper::Keeper};
use crate::{
    Error, Result,
    api::Action,
    cli::{
        Exit,
        demand::Wants,
        session::{Session, WriteFlags},
    },
    driver::{tree, witness},
    model::{Name, Span},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog run gpu -- python train.py
  fairlog run gpu -n 4 --limit 8h -- torchrun train.py
  fairlog run rig --any-host --hold-on-failure -- ./flash-and-test

The command sees FAIRLOG_DEMAND, FAIRLOG_GRANT, FAIRLOG_GRANT_HOST, FAIRLOG_DEVICES,
FAIRLOG_LAUNCHED, CUDA_VISIBLE_DEVICES and its ROCm equivalents.

The exit status is the command's, or 128 plus the signal that ended it. It is 124 if the grant was
lost, 126 or 127 if the command could not start, and 1 if no grant came.")]
pub(in crate::cli) struct Args {
    /// The kind of unit
    label: Name,
    /// The command and its arguments, after --
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    /// Give up if there is no grant by then
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// If the command fails, keep its grants for inspection
    #[arg(long)]
    hold_on_failure: bool,
    /// Take devices from any host, as for rigs that are reached over the network. The GPUs of
    /// another host are not exposed to the command
    #[arg(long, conflicts_with = "on")]
    any_host: bool,
    /// What this machine is called in the config [default: its hostname]
    #[arg(long, env = "FAIRLOG_MACHINE", value_name = "HOST")]
    machine: Option<Name>,
    /// With --server: how long the server waits for word before it takes this run for dead
    #[arg(long, default_value = "1m", value_name = "TIME")]
    lease: Span,
    /// The least time between SIGTERM and SIGKILL, when processes must be stopped
    #[arg(long, default_value = "10s", value_name = "TIME")]
    kill_after: Span,
    /// Say nothing of waiting
    #[arg(short, long)]
    quiet: bool,
    /// Where this machine's device locks are. It must be the same for all who share the devices
    #[arg(long, env = "FAIRLOG_LOCKS", default_value = "/tmp", value_name = "FOLDER")]
    locks: PathBuf,
    #[command(flatten)]
    wants: Wants,
}

impl Args {
    fn get_machine_name(&self) -> Name {
        self.machine.clone().unwrap_or_else(witness::machine)
    }

    pub fn run(self, session: &Session) -> Result<Exit> {
        if self.lease < Span::from_secs(1) {
            return Err(Error::bad_input("a lease must be at least 1s"));
        }
        match front::split()? {
            Side::Keeper(line) => Keeper::new(&self, session, line)?.run(),
            Side::Front(front) => {
                let (exit, left) = front.wait()?;
                if let Some(demand) = left {
                    tree::end_descendants(&front.elders);
                    let reason = Some("the process that kept it was killed".into());
                    let finish = Action::Finish {
                        demand,
                        failed: true,
                        hold: false,
                        hold_duration: None,
                        reason,
                    };
                    session.write(finish, WriteFlags::default())?;
                }
                Ok(exit)
            }
        }
    }
}
