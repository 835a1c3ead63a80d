//! `fairlog list groups`.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Exit,
    output::{Screen, Show},
    session::Session,
    table::{Table, optional, row},
};
use crate::{
    Error, Result,
    api::groups::Groups,
    decide::quota::GroupStatus,
    model::{Name, format_quantity, scale_of},
    store::Rows,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each row takes in the groups under it. Examples:
  fairlog list groups
  fairlog list groups --group physics --resource gpu --at r120")]
pub(super) struct Args {
    /// Only this group and those under it
    #[arg(long)]
    group: Option<Name>,
    /// Only this resource
    #[arg(long)]
    resource: Option<Name>,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let mut standings = session.ask(Groups { at: session.at, group: self.group.clone() })?;
        if let Some(resource) = &self.resource {
            let known: Vec<_> = standings.iter().flat_map(|each| each.in_use.keys()).collect();
            if !known.contains(&resource) {
                return Err(
                    Error::not_found(format!("no host has {resource}")).suggest(resource, known)
                );
            }
            standings.iter_mut().for_each(|standing| standing.retain_resource(resource));
        }
        if standings.len() == 1 && self.group.is_none() {
            session.note("no groups are declared, so all demands share the root");
        }
        session.show(&Tree(standings))?;
        Ok(Exit::DONE)
    }
}

#[derive(Serialize)]
#[serde(transparent)]
struct Tree(Vec<GroupStatus>);

impl Show for Tree {
    fn show(&self, screen: &mut Screen) {
        let top = self.0.first().map_or(0, |first| first.depth);
        let named = self.0.iter().map(|standing| {
            let name = if standing.name.is_empty() { "(root)" } else { &standing.name };
            (format!("{}{name}", "  ".repeat(standing.depth - top)), standing)
        });
        if self.0.iter().all(|standing| standing.in_use.is_empty()) {
            let rows = named.map(|(name, group)| {
                row![
                    name,
                    optional(group.share),
                    optional(group.fixed_quota.as_ref()),
                    group.ceiling
                ]
            });
            screen.table(Table::new(["GROUP", ">SHARE?", "QUOTA?", "CEILING?"]).with_rows(rows));
            screen.line("These are as configured: no host has anything to divide yet.");
            return;
        }
        let mut table = Table::new([
            "GROUP",
            "RESOURCE",
            ">QUOTA",
            ">CAP?",
            ">REQUESTED",
            ">ENTITLED",
            ">IN USE",
            ">BORROWED",
            ">WAITING",
            ">RECENT USE?",
        ]);
        for (mut name, standing) in named {
            let percent = standing.recent_use * 100.0;
            let mut recent = optional((percent >= 0.05).then(|| format!("{percent:.1}%")));
            for resource in resources(standing) {
                let [quota, _, others @ ..] = standing.list_amounts().map(|(_, amounts)| {
                    optional(amounts.get(resource).map(|amount| shown(resource, *amount)))
                });
                let first = row![std::mem::take(&mut name), resource, quota];
                table.row(first.into_iter().chain(others).chain([std::mem::take(&mut recent)]));
            }
        }
        screen.table(table);
    }

    fn rows(&self) -> Option<Rows> {
        let figures = self.0.first()?.list_amounts().map(|(column, _)| column);
        let columns =
            ["name", "parent", "resource"].into_iter().chain(figures).chain(["recent_use"]);
        let rows = self.0.iter().flat_map(|standing| {
            standing.in_use.keys().map(move |resource| -> Vec<Value> {
                let first = [json!(standing.name), json!(standing.parent), json!(resource)];
                let figures =
                    standing.list_amounts().map(|(_, amounts)| json!(amounts.get(resource)));
                first.into_iter().chain(figures).chain([json!(standing.recent_use)]).collect()
            })
        });
        Some(Rows { columns: columns.map_into().collect(), rows: rows.collect() })
    }
}

/// The resources that are worth a line for one group. There is always one line.
fn resources(standing: &GroupStatus) -> Vec<&Name> {
    let all = standing.in_use.keys();
    let has_figures = |resource: &&Name| {
        let mut amounts = [&standing.quota, &standing.requested].into_iter();
        standing.cap.contains_key(*resource)
            || amounts.any(|amounts| amounts.get(*resource).is_some_and(|amount| *amount > 0.0))
    };
    let worth: Vec<_> = all.clone().filter(has_figures).collect();
    if worth.is_empty() { all.take(1).collect() } else { worth }
}

/// As a quantity, but with two decimals for a quota that is not whole.
fn shown(resource: &str, amount: f64) -> String {
    let whole = format_quantity(resource, (amount * scale_of(resource) as f64) as i128);
    match whole.parse::<f64>() {
        Ok(_) => ((amount * 100.0).round() / 100.0).to_string(),
        Err(_) => whole,
    }
}
