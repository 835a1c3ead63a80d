//! `fairlog list`.

use itertools::Itertools;
use serde::Serialize;

use super::{
    Exit, groups,
    output::{Screen, Show, some_of, time},
    session::Session,
    table::{Table, nonzero, optional, row},
};
use crate::{
    Result,
    api::list::{
        DemandRow, Demands, GrantRow, Grants, HostRow, Hosts, LabelRow, Labels, RoundRow, Rounds,
        Selection,
    },
    model::{Name, format_quantity},
};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Hosts and their use
    #[command(after_help = "\
Example:
  fairlog list hosts --at 2h")]
    Hosts,
    /// Labels, what they have and what they wait for
    #[command(after_help = "\
Example:
  fairlog list labels -o csv")]
    Labels,
    /// The quota tree
    Groups(groups::Args),
    /// Demands that wait or have a live grant
    #[command(after_help = "\
Example:
  fairlog list demands --state waiting --group physics")]
    Demands(Filter),
    /// Live grants
    #[command(after_help = "\
Examples:
  fairlog list grants --state held
  fairlog list grants --all --user ann -o csv")]
    Grants(Filter),
    /// The latest rounds
    #[command(after_help = "\
Example:
  fairlog list rounds -n 10")]
    Rounds {
        /// How many
        #[arg(short = 'n', long, default_value_t = 50)]
        limit: u64,
        /// Every round
        #[arg(long, conflicts_with = "limit")]
        all: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Filter {
    /// Those that have ended too
    #[arg(long)]
    all: bool,
    /// Only this label
    #[arg(long)]
    label: Option<Name>,
    /// Only this group and those under it
    #[arg(long)]
    group: Option<Name>,
    /// Only this user
    #[arg(long)]
    user: Option<Name>,
    /// Only this state, such as waiting, ready or held
    #[arg(long)]
    state: Option<Name>,
    /// At most this many
    #[arg(short = 'n', long)]
    limit: Option<usize>,
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let at = session.at;
        let select = |Filter { all, label, group, user, state, limit }| Selection {
            at,
            all,
            label,
            group,
            user,
            state,
            limit,
            after: None,
        };
        let none_of = |noun: &str, all: bool| {
            if all {
                format!("no {noun}")
            } else {
                format!("no live {noun}; --all lists those that have ended")
            }
        };
        match self {
            Self::Hosts => show(session, session.ask(Hosts { at })?, "no hosts"),
            Self::Labels => show(session, session.ask(Labels { at })?, "no labels"),
            Self::Groups(args) => args.run(session),
            Self::Demands(filter) => {
                let none = none_of("demands", filter.all);
                show(session, session.ask(Demands(select(filter)))?, &none)
            }
            Self::Grants(filter) => {
                let none = none_of("grants", filter.all);
                show(session, session.ask(Grants(select(filter)))?, &none)
            }
            Self::Rounds { limit, all } => show(
                session,
                session.ask(Rounds { at, limit: (!all).then_some(limit) })?,
                "no rounds",
            ),
        }
    }
}

fn show<Row: Listed + Serialize>(session: &Session, rows: Vec<Row>, if_none: &str) -> Result<Exit> {
    if rows.is_empty() {
        session.note(if_none);
    }
    session.show(&rows)?;
    Ok(Exit::DONE)
}

/// A row of a listing.
pub(super) trait Listed {
    const HEADINGS: &[&str];

    fn cells(&self) -> impl IntoIterator<Item = String>;
}

impl<Row: Listed> Show for Vec<Row> {
    fn show(&self, screen: &mut Screen) {
        screen.table(Table::new(Row::HEADINGS).with_rows(self.iter().map(Listed::cells)));
    }
}

impl Listed for HostRow {
    const HEADINGS: &[&str] =
        &["HOST", "STATE", "USED/CAPACITY", ">GRANTS", ">HELD?", "LABELS", "REASON?"];

    fn cells(&self) -> impl IntoIterator<Item = String> {
        let mut usage = self.used.iter().map(|(name, used)| {
            format!(
                "{name}={}/{}",
                format_quantity(name, used),
                format_quantity(name, self.capacity.amount(name))
            )
        });
        let labels = match &self.labels {
            None => "any".to_owned(),
            Some(labels) if labels.is_empty() => "none".to_owned(),
            Some(labels) => some_of(labels.iter(), 3),
        };
        row![
            self.name,
            self.state,
            usage.join(" "),
            self.grants.total(),
            nonzero(self.grants.held),
            labels,
            optional(self.reason.as_ref())
        ]
    }
}

impl Listed for LabelRow {
    const HEADINGS: &[&str] = &[
        "LABEL",
        "RESOURCES",
        ">WEIGHT",
        ">MIN-READY",
        ">READY",
        ">IN USE",
        ">HELD?",
        ">WAITING",
        "CAUSE?",
    ];

    fn cells(&self) -> impl IntoIterator<Item = String> {
        let grants = self.grants;
        row![
            self.name,
            self.resources,
            self.weight,
            self.min_ready,
            grants.ready,
            grants.in_use,
            nonzero(grants.held),
            self.waiting,
            optional(self.cause)
        ]
    }
}

impl Listed for DemandRow {
    const HEADINGS: &[&str] = &[
        "DEMAND",
        "LABEL",
        "GROUP?",
        "USER?",
        ">PRIORITY?",
        ">UNITS",
        ">WAITING?",
        "STATE",
        ">WAITED",
        "CAUSE?",
    ];

    fn cells(&self) -> impl IntoIterator<Item = String> {
        let [group, user] = [&self.group_name, &self.user].map(|name| optional(name.as_ref()));
        let priority = optional(Some(self.priority).filter(|priority| *priority != 0));
        row![
            self.id,
            self.label,
            group,
            user,
            priority,
            self.count,
            nonzero(self.waiting),
            self.state,
            self.waited_s,
            optional(self.cause)
        ]
    }
}

impl Listed for GrantRow {
    const HEADINGS: &[&str] = &[
        "GRANT",
        "LABEL",
        "STATE",
        "HOST",
        "RESOURCES",
        "GIVEN?",
        "DEMAND?",
        "GROUP?",
        "USER?",
        ">AGE",
        "UNTIL?",
        "REASON?",
        "OUTPUT?",
    ];

    fn cells(&self) -> impl IntoIterator<Item = String> {
        let [group, user, reason, output] =
            [&self.group_name, &self.user, &self.reason, &self.output]
                .map(|name| optional(name.as_ref()));
        let (given, until) = (optional(self.assignment.as_ref()), optional(self.until.map(time)));
        row![
            self.id,
            self.label,
            self.state,
            self.host,
            self.resources,
            given,
            optional(self.demand),
            group,
            user,
            self.age_s,
            until,
            reason,
            output
        ]
    }
}

impl Listed for RoundRow {
    const HEADINGS: &[&str] = &["ROUND", "TIME", "ACTOR", "DECISIONS"];

    fn cells(&self) -> impl IntoIterator<Item = String> {
        row![self.id, time(self.at), self.actor, self.summary()]
    }
}
