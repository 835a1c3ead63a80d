//! `fairlog status`.

use itertools::Itertools;
use serde::Serialize;

use super::{
    Exit, chart,
    output::{Format, Screen, Show, count, rows_of, some_of, time},
    session::Session,
    table::{Table, nonzero, optional, row},
};
use crate::{
    Result,
    api::{
        list::LabelRow,
        status::{Overview, ResourceRow, Status},
        timeline::Timeline,
    },
    audit::{At, timeline::Band},
    event::Mode,
    model::{HostState, Span, format_quantity, scale_of},
    store::Rows,
};

pub(super) fn run(session: &mut Session) -> Result<Exit> {
    let overview = session.ask(Status { at: session.at })?;
    let mut lately = Vec::new();
    if session.format == Format::Table && session.screen().is_terminal() && overview.seq > 0 {
        let since = Some(At::Time(overview.at - Span::from_secs(3_600)));
        // A glance must stay quick, however busy the hour was.
        let shape = Timeline { columns: 20, bands: 1_000, budget: 20_000, ..Timeline::default() };
        lately = session.ask(Timeline { since, at: session.at, ..shape })?.bands;
    }
    session.show(&Glance { overview, lately })?;
    Ok(Exit::DONE)
}

#[derive(Serialize)]
#[serde(transparent)]
struct Glance {
    overview: Overview,
    /// Each label's last hour, for a terminal.
    #[serde(skip)]
    lately: Vec<Band>,
}

/// More labels than this would not fit a screen. Those that have waited longest come first.
const LABELS: usize = 25;

impl Show for Glance {
    fn show(&self, screen: &mut Screen) {
        self.overview.show_with(screen, &self.lately);
    }

    fn rows(&self) -> Option<Rows> {
        Some(rows_of(&self.overview.labels))
    }
}

impl Show for Overview {
    fn show(&self, screen: &mut Screen) {
        self.show_with(screen, &[]);
    }
}

impl Overview {
    fn show_with(&self, screen: &mut Screen, lately: &[Band]) {
        let outages = self.hosts.iter().filter(|(state, _)| **state != HostState::Up);
        let outages = outages.map(|(state, hosts)| format!(", {hosts} {state}")).join("");
        let hosts = count(self.hosts.values().sum::<u64>(), "host");
        let order = if self.mode == Mode::Observed {
            String::new()
        } else {
            format!(", order {}", self.order)
        };
        let round = optional((self.round.0 > 0).then(|| format!(", after {}", self.round)));
        screen.line(format_args!(
            "{} store at {}{round}: {hosts}{outages}{order}",
            self.mode,
            time(self.at)
        ));

        screen.gap();
        let table =
            Table::new(["RESOURCE", ">CAPACITY", ">IN USE", ">WARM?", ">HELD?", ">FREE", "?"]);
        screen.table(table.with_rows(self.resources.iter().map(|row| resource_row(screen, row))));

        let mut labels: Vec<_> = self
            .labels
            .iter()
            .filter(|row| row.grants.total() > 0 || row.oldest_wait_s.is_some())
            .collect();
        labels.sort_by_key(|row| std::cmp::Reverse(row.oldest_wait_s));
        labels.truncate(LABELS);
        screen.gap();
        let table = Table::new([
            "LABEL",
            ">IN USE",
            ">READY?",
            ">HELD?",
            ">BUILDING?",
            ">ENDING?",
            ">WAITING",
            ">OLDEST?",
            "CAUSE?",
            "WAITING, LAST HOUR?",
        ]);
        let rows = labels.iter().map(|row| {
            let band = lately.iter().find(|band| band.name.as_ref() == Some(&row.name));
            label_row(row, chart::sparkline(screen, band.map_or(&[], |band| &band.waiting)))
        });
        screen.table(table.with_rows(rows));
        match self.labels.len() - labels.len() {
            _ if labels.is_empty() => screen.line("nothing is granted and nothing waits"),
            0 => {}
            more => screen.line(format_args!(
                "and {}: `{}`",
                count(more, "more label"),
                screen.command(["list", "labels"])
            )),
        }

        if !self.reservations.is_empty() {
            screen.gap();
        }
        let table = Table::new(["RESERVED FOR", "LABEL", "HOSTS", "START", "WAITS FOR"]);
        screen.table(table.with_rows(self.reservations.iter().map(|row| {
            let hosts = if row.hosts.is_empty() {
                "any, under its quota".to_owned()
            } else {
                some_of(row.hosts.iter(), 3)
            };
            row![
                row.demand,
                row.label,
                hosts,
                match (row.start_by, row.estimated_start) {
                    (Some(start), _) => format!("by {}", time(start)),
                    (None, Some(start)) => format!("about {}", time(start)),
                    (None, None) => "unknown".to_owned(),
                },
                some_of(row.waits_for.iter(), 8)
            ]
        })));
    }
}

fn resource_row(screen: &Screen, row: &ResourceRow) -> [String; 7] {
    let amount = |amount: f64| {
        format_quantity(&row.name, (amount * scale_of(&row.name) as f64).round() as i128)
    };
    let if_any = |value: f64| optional((value > 0.0).then(|| amount(value)));
    let unlimited = optional(
        (row.unlimited_hosts > 0)
            .then(|| format!(" + {}", count(row.unlimited_hosts, "unlimited host"))),
    );
    let is_limited = row.unlimited_hosts == 0 && row.capacity > 0.0;
    let taken = row.in_use + row.warm + row.held;
    row![
        row.name,
        amount(row.capacity) + &unlimited,
        amount(row.in_use),
        if_any(row.warm),
        if_any(row.held),
        amount(row.free),
        optional(is_limited.then(|| chart::bar(screen, taken / row.capacity, 20)))
    ]
}

fn label_row(row: &LabelRow, sparkline: String) -> [String; 10] {
    let grants = row.grants;
    let ready = if row.min_ready > 0 {
        format!("{} of {}", grants.ready, row.min_ready)
    } else {
        nonzero(grants.ready)
    };
    row![
        row.name,
        grants.in_use,
        ready,
        nonzero(grants.held),
        nonzero(grants.building),
        nonzero(grants.ending),
        row.waiting,
        optional(row.oldest_wait_s),
        optional(row.cause),
        sparkline
    ]
}
