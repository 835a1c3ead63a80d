//! `fairlog log`.

use std::time::Duration;

use super::{
    Exit,
    output::{self, Format, rows_of, time},
    session::Session,
    window::WindowFlags,
};
use crate::{
    Error, Result,
    api::log::Log,
    audit::At,
    event::Record,
    model::{DemandId, GrantId, Name, RoundId},
};

/// Events to a page, so that a long log is never in memory at once.
const PAGE: usize = 50_000;

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(200);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog log -n 20
  fairlog log --label f20 --kind granted --since 2h
  fairlog log --follow -o json     one JSON object a line")]
pub(super) struct Args {
    /// Only these kinds of event, such as granted,held
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Name>,
    /// Only about this label
    #[arg(long)]
    label: Option<Name>,
    /// Only about this group and those under it
    #[arg(long)]
    group: Option<Name>,
    /// Only about this user
    #[arg(long)]
    user: Option<Name>,
    /// Only about this host and the grants on it
    #[arg(long)]
    host: Option<Name>,
    /// Only about this demand and its grants
    #[arg(long)]
    demand: Option<DemandId>,
    /// Only about this grant
    #[arg(long)]
    grant: Option<GrantId>,
    /// Only this round's decisions
    #[arg(long)]
    round: Option<RoundId>,
    #[command(flatten)]
    window: WindowFlags,
    /// Only the last N
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Keep printing events as they are appended
    #[arg(short, long)]
    follow: bool,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let Self { kind, label, group, user, host, demand, grant, round, window, tail, follow } =
            self;
        let (since, at) = window.ends(session)?;
        if follow && at.is_some() {
            return Err(Error::bad_input(
                "--follow waits for new events, so it cannot stop in the past",
            ));
        }
        let limit = tail.is_none().then_some(PAGE);
        let mut query = Log {
            since,
            at,
            kinds: kind,
            label,
            group,
            user,
            host,
            demand,
            grant,
            round,
            tail,
            limit,
        };
        let mut printed = 0;
        loop {
            let page = session.ask(query.clone())?;
            print(session, &page.events, printed == 0, follow)?;
            printed += page.events.len();
            if Some(page.events.len()) != query.limit {
                if !follow {
                    break;
                }
                std::thread::sleep(POLL);
            }
            (query.since, query.tail, query.limit) =
                ((page.seq > 0).then_some(At::Event(page.seq)), None, Some(PAGE));
        }
        if printed == 0 {
            session.note("no events match");
        }
        if session.format == Format::Json {
            output::print(if printed == 0 { "[]\n" } else { "\n]\n" })?;
        }
        Ok(Exit::DONE)
    }
}

/// JSON is one array, except when following, which has no end to close one with.
fn print(session: &Session, events: &[Record], is_first: bool, follow: bool) -> Result<()> {
    match session.format {
        Format::Table => {
            let mut screen = session.screen();
            for Record { seq, at, actor, event, .. } in events {
                screen.line(format_args!(
                    "{seq:>6}  {}  {actor:<8}  {:<11}  {event}",
                    time(*at),
                    event.kind()
                ));
            }
            screen.print()
        }
        Format::Json if follow => output::print(
            &events.iter().map(|event| output::json(event, false)).collect::<String>(),
        ),
        Format::Json => {
            let lead = |place| if is_first && place == 0 { "[\n" } else { ",\n" };
            let items = events.iter().enumerate().map(|(place, event)| {
                format!("{}{}", lead(place), output::json(event, false).trim_end())
            });
            output::print(&items.collect::<String>())
        }
        Format::Csv => output::print(&output::csv(&rows_of(&events), is_first)),
    }
}
