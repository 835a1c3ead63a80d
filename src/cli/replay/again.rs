//! `fairlog replay`.

use super::what_if;
use crate::{
    Result,
    api::replay::Replay,
    audit::replay::{Difference, Reason, Replayed},
    cli::{
        Exit,
        output::{Screen, Show, count, time},
        session::Session,
        window::WindowFlags,
    },
    event::Event,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With no change, every round is decided again and compared with the record. With one, the same
demands are run under it, and their waits are shown before and after. The store is only read.

Examples:
  fairlog replay
  fairlog replay --set policy.order=fifo,fair,fair-share
  fairlog replay --since 2d --add-hosts node-1=4 --into bigger.db
  git bisect run fairlog replay --config pool.yaml --check 'select max(wait_s) < 3600 from grants'")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    window: WindowFlags,
    #[command(flatten)]
    what_if: what_if::Flags,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let (since, at) = self.window.ends(session)?;
        if self.what_if.are_given() {
            return self.what_if.run(session, since, at);
        }
        let replayed = session.ask(Replay { since, at })?;
        session.show(&replayed)?;
        Ok(Exit::negative_if(replayed.differing > 0))
    }
}

impl Show for Replayed {
    fn show(&self, screen: &mut Screen) {
        let rounds = count(self.rounds, "round");
        let Some(first) = &self.first else {
            let decisions = count(self.decisions, "decision");
            return screen
                .line(format_args!("{rounds} decided again, with {decisions}: all as recorded"));
        };
        screen.line(format_args!(
            "{rounds} decided again, with {}",
            count(self.differing, "difference")
        ));
        if let Some(seq) = self.stopped_at {
            screen.line(format_args!(
                "That is enough to go on, so the replay stopped at event {seq}."
            ));
        }
        screen.gap();
        show_difference(first, screen);
    }
}

fn show_difference(first: &Difference, screen: &mut Screen) {
    let Difference { seq, recorded_rules_version: then, rules_version: now, .. } = first;
    let round = first.round.map(|round| format!(" in round {round}")).unwrap_or_default();
    screen.line(format_args!("The first is at event {seq}{round}, {}:", time(first.at)));
    let sides = [&first.recorded, &first.replayed];
    let mut told = sides.map(|side| {
        side.as_ref().map_or("nothing more".to_owned(), |event| format!("{} {event}", event.kind()))
    });
    // The short form leaves out details, and the difference may be in one.
    if told[0] == told[1] {
        told = sides.map(|side: &Option<Event>| serde_json::json!(side)["body"].to_string());
    }
    screen.line(format_args!("  recorded  {}", told[0]));
    screen.line(format_args!("  replayed  {}", told[1]));
    screen.gap();
    screen.line(match first.reason {
        Reason::Damage => format!(
            "The log is damaged: {}. `{}` checks all of it.",
            first.damage.as_deref().unwrap_or_default(),
            screen.command(["verify"])
        ),
        Reason::Rules => format!(
            "The log is intact. It was decided by rules version {then}, and this fairlog has version {now}; the record stands."
        ),
        Reason::Unexplained => format!(
            "The hash chain is sound and the rules are the same (version {now}), so either the log was rewritten with its chain or fairlog has a fault."
        ),
    });
}
