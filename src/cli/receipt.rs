//! What a writing command prints.

use itertools::Itertools;

use super::{
    apply,
    output::{Screen, Show, count, rows_of, some_of},
    table::{Table, row},
};
use crate::{
    api::{DemandReceipt, GrantReceipt, Receipt, list::DemandState},
    event::{Event, Record},
    model::GrantState,
    store::Rows,
};

/// More demands or events than this are counted, not listed.
const LISTED: usize = 20;

impl Show for Receipt {
    fn show(&self, screen: &mut Screen) {
        self.applied.iter().for_each(|applied| apply::show(applied, screen));
        self.show_demands(screen);
        let is_told = |record: &&Record| match &record.event {
            Event::Round(_) | Event::Entitled(_) => true,
            Event::Waiting(waiting) => waiting.cause.is_none() || !self.demands.is_empty(),
            event @ (Event::Demanded(_)
            | Event::Rejected(_)
            | Event::Granted(_)
            | Event::Claimed(_)) => {
                self.demands.len() > LISTED
                    || self.demands.iter().any(|demand| event.demand() == Some(demand.id))
            }
            _ => false,
        };
        let untold: Vec<&Record> = self.events.iter().filter(|record| !is_told(record)).collect();
        if untold.len() > LISTED {
            let counts = self
                .counts
                .iter()
                .filter(|(kind, _)| !["round", "configured"].contains(&kind.as_str()));
            let counts = counts
                .map(|(kind, count)| format!("{} {kind}", indicatif::HumanCount(*count)))
                .join(", ");
            screen.line(format_args!("events: {counts}"));
        } else if !untold.is_empty() {
            screen
                .table(Table::new(["", ""]).with_rows(
                    untold.iter().map(|record| row![record.event.kind(), record.event]),
                ));
        } else if self.applied.is_none() && self.demands.is_empty() {
            screen.line("nothing to decide");
        }
        if self.dry_run {
            screen.line("dry run: nothing was stored");
        }
    }

    fn rows(&self) -> Option<Rows> {
        Some(match &self.applied {
            Some(applied) => rows_of(&applied.changes),
            None if self.demands.is_empty() => rows_of(&self.events),
            None => rows_of(&self.demands),
        })
    }
}

impl Receipt {
    fn show_demands(&self, screen: &mut Screen) {
        let (Some(first), Some(last)) = (self.demands.first(), self.demands.last()) else { return };
        let many = self.demands.len() > LISTED;
        if many {
            let states = self.demands.iter().map(|demand| demand.state).sorted().dedup_with_count();
            let states = states
                .map(|(demands, state)| {
                    format!("{} {state}", indicatif::HumanCount(demands as u64))
                })
                .join(", ");
            screen.line(format_args!(
                "{}, {} to {}: {states}",
                count(self.demands.len(), "demand"),
                first.id,
                last.id
            ));
        }
        let listed =
            self.demands.iter().filter(|demand| !many || demand.state == DemandState::Rejected);
        for demand in listed.take(LISTED) {
            let line =
                describe(demand, screen, self.round.is_some() && !self.dry_run || demand.repeated);
            screen.line(line);
        }
        let hints = self.demands.iter().filter_map(|demand| demand.hint.as_ref()).unique();
        hints.take(3).for_each(|hint| screen.line(format_args!("hint: {hint}")));
    }
}

fn describe(demand: &DemandReceipt, screen: &Screen, can_ask_why: bool) -> String {
    let id = demand.id.to_string();
    let grants = some_of(demand.grants.iter().map(describe_grant), 8);
    if let Some(refusal) = &demand.refusal {
        return format!("{id} rejected: {refusal}");
    }
    if !demand.is_active() {
        let remaining = if grants.is_empty() { grants } else { format!(": {grants}") };
        return format!("{id} is {}{remaining}", demand.state);
    }
    if demand.waiting == 0 {
        return format!("{id} granted: {grants}");
    }
    let has = if grants.is_empty() { String::new() } else { format!("has {grants} and ") };
    let waits = format!("{id} {has}waits for {}", count(demand.waiting, "unit"));
    match demand.cause {
        Some(cause) if can_ask_why => {
            format!("{waits} ({cause}); see `{}`", screen.command(["why", &id]))
        }
        Some(cause) => format!("{waits} ({cause})"),
        None => waits,
    }
}

fn describe_grant(grant: &GrantReceipt) -> String {
    let assignment = grant.assignment.iter().map(ToString::to_string);
    let state = (grant.state != GrantState::InUse).then(|| grant.state.to_string());
    let details =
        assignment.chain(state).chain(grant.output.iter().map(ToString::to_string)).join("; ");
    match details.is_empty() {
        true => format!("{} on {}", grant.id, grant.host),
        false => format!("{} on {} ({details})", grant.id, grant.host),
    }
}
