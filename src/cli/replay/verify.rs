//! `fairlog verify`.

use crate::{
    Result,
    api::replay::Verify,
    audit::verify::Verified,
    cli::{
        Exit,
        output::{Screen, Show, count},
        session::Session,
        table::{Table, row},
    },
    store::Hash,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A log that was cut short, or written again whole, is still a sound chain. To be able to show that,
keep the head that this prints somewhere else, and give it next time.

Examples:
  fairlog verify
  fairlog verify --head \"$(cat last-head)\"")]
pub(in crate::cli) struct Args {
    /// The head that an earlier run printed; it must still be in the chain
    #[arg(long, value_name = "HASH")]
    head: Option<Hash>,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        super::refuse_at(session, "verify checks the whole log")?;
        let verified = session.ask(Verify { head: self.head })?;
        session.show(&verified)?;
        Ok(Exit::negative_if(!verified.sound))
    }
}

impl Show for Verified {
    fn show(&self, screen: &mut Screen) {
        let events = count(self.events, "event");
        if self.sound {
            let (grants, snapshots) =
                (count(self.grants, "grant"), count(self.snapshots, "snapshot"));
            screen.line(format_args!("the log is sound: {events}, {grants}, {snapshots}"));
            screen.line(format_args!("head {}", self.head));
        } else {
            screen.line(format_args!(
                "the log is damaged: {} in {events}",
                count(self.fault_count, "fault")
            ));
            let faults = self.faults.iter().map(|fault| row![fault.check, fault.message]);
            screen.table(Table::new(["", ""]).indented(2).with_rows(faults));
            if let more @ 1.. = self.fault_count.saturating_sub(self.faults.len() as u64) {
                screen.line(format_args!("  and {more} more"));
            }
        }
        if self.unreadable_snapshots > 0 {
            let snapshots = count(self.unreadable_snapshots, "snapshot");
            screen.line(format_args!(
                "note: {snapshots} cannot be read; they are only caches, and are passed over"
            ));
        }
    }
}
