//! `fairlog diff`.

use std::path::PathBuf;

use serde::Serialize;

use super::figures::{self, Side};
use crate::{
    Result,
    audit::replay::{Diff, diff},
    cli::{
        Exit,
        output::{Screen, Show, time},
        session::Session,
        table::{Table, row},
    },
    store::{Rows, Store},
};

/// More config entries than this are counted, not listed.
const LISTED: usize = 10;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exit status 1 means that they give or end different grants.

Example:
  fairlog replay --set policy.order=fifo --into fifo.db
  fairlog diff fairlog.db fifo.db")]
pub(in crate::cli) struct Args {
    /// The store to compare with
    before: PathBuf,
    /// The other
    after: PathBuf,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        super::refuse_at(session, "diff compares whole logs")?;
        let diff = diff(&mut Store::open(&self.before)?, &mut Store::open(&self.after)?)?;
        let exit = Exit::negative_if(!diff.same);
        session.show(&Named {
            stores: [self.before, self.after].map(|path| path.display().to_string()),
            diff,
        })?;
        Ok(exit)
    }
}

#[derive(Serialize)]
struct Named {
    stores: [String; 2],
    #[serde(flatten)]
    diff: Diff,
}

impl Named {
    fn sides(&self) -> Vec<Side<'_>> {
        self.stores.iter().cloned().zip(&self.diff.measures).collect()
    }
}

impl Show for Named {
    fn show(&self, screen: &mut Screen) {
        let Diff { first, config, measures: [before, after], .. } = &self.diff;
        match first {
            None => screen.line("Both give and end the same grants at the same times."),
            Some(pair) => {
                screen.line(figures::verdict(before, after));
                screen.gap();
                screen.line("Their grants first differ here:");
                let rows = self.stores.iter().zip(pair).map(|(store, record)| match record {
                    Some(record) => row![
                        store,
                        format!("e{}", record.seq),
                        time(record.at),
                        format!("{} {}", record.event.kind(), record.event)
                    ],
                    None => row![store, "", "", "nothing more"],
                });
                screen.table(Table::new([""; 4]).indented(2).with_rows(rows));
            }
        }
        if !config.is_empty() {
            screen.gap();
            screen.line("Their last configs differ:");
            for entry in config.iter().take(LISTED) {
                let [before, after] = entry.values.each_ref().map(|value| match value {
                    Some(value) => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
                    None => "none".to_owned(),
                });
                screen.line(format_args!("  {}  {before} -> {after}", entry.key));
            }
            if config.len() > LISTED {
                screen.line(format_args!("  and {} more", config.len() - LISTED));
            }
        }
        figures::show(&self.sides(), 0, screen);
    }

    fn rows(&self) -> Option<Rows> {
        Some(figures::rows(&self.sides()))
    }
}
