//! `fairlog bisect`.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use super::{WindowFlags, prose};
use crate::{
    Error, Result,
    api::{
        config::InForce,
        why::{Bisect, BisectPolicy},
    },
    audit::{
        Window,
        bisect::{self, Answer, Bisection, Blame, Side},
        why::Edit,
    },
    cli::{
        Exit,
        output::{Screen, Show, count, rows_of, some_of},
        replay::{refuse_server, tidy_on_signal},
        session::Session,
        table::{Table, row},
    },
    import::config,
    model::{Name, RoundId, Span},
    store::{Rows, Store},
};

#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).multiple(true).args(["bad", "starved", "run", "policy"]),
    after_help = "\
Examples:
  fairlog bisect --starved f20 --for 1h
  fairlog bisect --bad \"select count(*) > 50 from demands where state = 'waiting'\"
  fairlog bisect --run './check.sh'
  fairlog bisect --policy 3 7 --starved f20        config revisions, or files

Exits 1 if nothing bad is found."
)]
pub(in crate::cli) struct Args {
    /// A round is bad if the first value of this query is true just after it
    #[arg(long, value_name = "SQL", conflicts_with = "starved")]
    bad: Option<String>,
    /// A round is bad if by then this label or group had waited --for with no grant
    #[arg(long, value_name = "LABEL")]
    starved: Option<Name>,
    /// How long [default: 1h]
    #[arg(long = "for", value_name = "TIME", requires = "starved")]
    length: Option<Span>,
    /// Ask a shell command, in which `fairlog` sees the round or replay under test: 0 is good, 125
    /// skips, 126 and above stop the search, and the rest are bad
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["bad", "starved"])]
    run: Option<String>,
    /// Find which differences between two configs do the harm; each is a file or a revision number
    #[arg(long, num_args = 2, value_names = ["GOOD", "BAD"], action = clap::ArgAction::Set)]
    policy: Vec<String>,
    /// Try every round in order, which finds the true first where bad can turn good again
    #[arg(long, visible_alias = "first", conflicts_with = "policy")]
    scan: bool,
    #[command(flatten)]
    window: WindowFlags,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let Self { bad, starved, length, run, policy, scan, window } = self;
        let (since, at) = window.ends(session)?;
        let query = Bisect { bad, starved, length, scan, since, at };
        if run.is_some() {
            refuse_server(session, "--run")?;
        }
        if let [good, bad] = &policy[..] {
            let (good, bad) = (side(good, session)?, side(bad, session)?);
            let query = BisectPolicy { good, bad, harm: query };
            tidy_on_signal()?;
            let blame = match run {
                None => session.ask(query)?,
                Some(command) => {
                    let judge = |replay: &Path| ask(&command, replay, None);
                    query.judged(&mut Store::open(&session.db)?, session.clock, &judge)?
                }
            };
            session.show(&blame)?;
            return Ok(Exit::negative_if(blame.culprits.is_empty()));
        }
        let found = match run {
            None => session.ask(query)?,
            Some(command) => {
                let mut store = Store::open(&session.db)?;
                let window = Window::resolve(since, at, &mut store, session.clock)?;
                bisect::by_test(&mut store, window, scan, |_, round| {
                    ask(&command, &session.db, Some(round))
                })?
            }
        };
        session.show(&found)?;
        Ok(Exit::negative_if(found.round.is_none()))
    }
}

/// A number is a revision. A file of that name is `./3`.
fn side(name: &str, session: &Session) -> Result<Side> {
    if let Ok(number) = name.parse() {
        return Ok(Side::Revision(number));
    }
    let in_force = session.ask(InForce::default())?.config()?;
    config::read(&[name.into()], &config::Options::default(), &in_force).map(Side::File)
}

/// Exit statuses mean what they do to `git bisect run`.
fn ask(command: &str, db: &Path, round: Option<RoundId>) -> Result<Answer> {
    let fault = |fault: std::io::Error| Error::bad_input(fault).at("--run");
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(std::io::stderr());
    shell.env("FAIRLOG_DB", std::path::absolute(db).map_err(fault)?).env_remove("FAIRLOG_AT");
    shell.envs(round.map(|round| ("FAIRLOG_AT", round.to_string())));
    let status = shell.status().map_err(fault)?;
    match status.code() {
        Some(0) => Ok(Answer::Good),
        Some(125) => Ok(Answer::Skip),
        Some(..125) => Ok(Answer::Bad),
        _ => {
            let place = round.map(|round| format!(" at {round}")).unwrap_or_default();
            Err(Error::bad_input(format!("the command stopped the search{place}, with {status}"))
                .hint("it should exit 0 for good, 1 to 124 for bad, and 125 to skip"))
        }
    }
}

impl Show for Bisection {
    fn show(&self, screen: &mut Screen) {
        prose::verdict(screen, &self.verdict);
        let events =
            self.events.iter().map(|it| row![format!("e{}", it.seq), it.event.kind(), it.event]);
        screen.table(Table::new(["", "", ""]).indented(2).with_rows(events));
        if self.more_events > 0 {
            screen.line(format_args!("  and {}", count(self.more_events, "more event")));
        }
        screen.gap();
        prose::steps(screen, &self.next);
    }

    fn rows(&self) -> Option<Rows> {
        let Self { round, at, search, tried, last_change, .. } = self;
        let revision = last_change.as_ref().map(|change| change.revision);
        let row = serde_json::json!({"round": round, "at": at, "search": search, "tried": tried, "revision": revision});
        Some(rows_of(&row))
    }
}

impl Show for Blame {
    fn show(&self, screen: &mut Screen) {
        let harmless = self.harmless.iter().map(|edit| &edit.setting);
        let harmless =
            (harmless.len() > 0).then(|| format!("Not needed for it: {}.", some_of(harmless, 6)));
        prose::verdict(screen, &self.verdict.iter().cloned().chain(harmless).collect::<Vec<_>>());
        prose::steps(screen, &self.next);
    }

    fn rows(&self) -> Option<Rows> {
        let row = |it: &Edit| serde_json::json!({"setting": it.setting, "good": it.before, "bad": it.after});
        Some(rows_of(&self.culprits.iter().map(row).collect::<Vec<_>>()))
    }
}
