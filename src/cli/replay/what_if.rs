//! `fairlog replay` with something changed.

use std::path::PathBuf;

use itertools::Itertools;

use super::figures::{self, Side};
use crate::{
    Code, Result,
    api::{
        config::InForce,
        replay::{Comparison, Run, WhatIf},
    },
    audit::At,
    cli::{
        Exit,
        apply::ConfigFlags,
        output::{self, Screen, Show, time},
        session::Session,
        words::counted,
    },
    model::{Name, config::Draft},
    simulate::Variant,
    store::{Rows, Store},
};

/// What `git bisect run` takes to mean that this commit cannot be tested, and that it must stop.
const SKIP: Exit = Exit(125);
const ABORT: Exit = Exit(255);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "What if")]
pub(super) struct Flags {
    /// Config files, whose entries stand in place of the recorded ones
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    flags: ConfigFlags,
    /// Add N hosts like this one
    #[arg(long, value_name = "HOST=N", value_parser = counted)]
    add_hosts: Vec<(Name, u32)>,
    /// Do without this host, or with node-* all that start that way
    #[arg(long, value_name = "HOST")]
    remove_hosts: Vec<String>,
    /// Keep the result as a new store
    #[arg(long, value_name = "DB")]
    into: Option<PathBuf>,
    /// Ask this of the result; exit 0 if true, 1 if not, 125 if the config is unusable, else 255
    #[arg(long, value_name = "SQL")]
    check: Option<String>,
}

impl Flags {
    pub fn are_given(&self) -> bool {
        let counts = [
            self.config.len(),
            self.flags.set.len(),
            self.add_hosts.len(),
            self.remove_hosts.len(),
        ];
        counts != [0; 4] || self.into.is_some() || self.check.is_some()
    }

    pub fn run(self, session: &Session, since: Option<At>, at: Option<At>) -> Result<Exit> {
        let mut on_bad_input = ABORT;
        let comparison = match self.compare(session, since, at, &mut on_bad_input) {
            // Any other status would be taken for a verdict.
            Err(error) if self.check.is_some() => {
                output::report(&error, session.format);
                return Ok(if error.code == Code::BadInput { on_bad_input } else { ABORT });
            }
            comparison => comparison?,
        };
        session.show(&comparison)?;
        if let Some(into) = &self.into {
            session.note(format_args!("the result is in {}", into.display()));
        }
        Ok(Exit::negative_if(comparison.runs.iter().any(|run| run.check == Some(false))))
    }

    fn compare(
        &self,
        session: &Session,
        since: Option<At>,
        at: Option<At>,
        on_bad_input: &mut Exit,
    ) -> Result<Comparison> {
        if self.into.is_none() && self.check.is_none() {
            return session.ask(WhatIf { since, at, variant: self.variant(session, at)? });
        }
        super::refuse_server(session, "a what-if with --into or --check")?;
        super::tidy_on_signal()?;
        let mut store = Store::open(&session.db)?;
        *on_bad_input = SKIP;
        let prepared = WhatIf { since, at, variant: self.variant(session, at)? }
            .prepare(&mut store, session.clock)?;
        *on_bad_input = ABORT;
        prepared.run_into(&session.db, self.into.as_deref(), self.check.as_deref())
    }

    fn variant(&self, session: &Session, at: Option<At>) -> Result<Variant> {
        // Each `--set` is worked out afresh on every recorded revision, so only files are read here.
        let mut flags = self.flags.clone();
        let mut set = std::mem::take(&mut flags.set);
        set.extend(self.remove_hosts.iter().map(|host| format!("hosts[{host}]=")));
        let mut config = Draft::default();
        if !self.config.is_empty() {
            flags.extend(&mut config, &self.config, &session.ask(InForce { at })?.config()?)?;
        }
        Ok(Variant { config, set, add_hosts: self.add_hosts.iter().cloned().collect() })
    }
}

impl Comparison {
    fn is_shared(&self, change: &String) -> bool {
        self.runs.iter().all(|run| run.changes.contains(change))
    }

    fn sides(&self) -> Vec<Side<'_>> {
        let name = |run: &Run| match self.runs.len() {
            1 => "what if".to_owned(),
            _ => run.changes.iter().filter(|change| !self.is_shared(change)).join(" "),
        };
        let baseline = self.baseline.iter().map(|run| ("baseline".to_owned(), &run.measures));
        let runs = self.runs.iter().map(|run| (name(run), &run.measures));
        [("recorded".to_owned(), &self.recorded)].into_iter().chain(baseline).chain(runs).collect()
    }
}

impl Show for Comparison {
    fn show(&self, screen: &mut Screen) {
        let sides = self.sides();
        let (from, to) = (time(self.recorded.since), time(self.recorded.until));
        let shared = self
            .runs
            .iter()
            .flat_map(|run| &run.changes)
            .unique()
            .filter(|change| self.is_shared(change));
        let swept = (self.runs.len() > 1).then(|| format!("each of {} others", self.runs.len()));
        let changes = match (shared.cloned().collect_vec(), self.runs.len()) {
            (shared, 1) if shared.is_empty() => "nothing changed".to_owned(),
            (shared, runs) if shared.is_empty() => format!("each of {runs} changes"),
            (shared, _) => shared.into_iter().chain(swept).join(" and "),
        };
        screen.line(format_args!("What if {changes}, from {from} to {to}"));
        screen.gap();
        let first_run = sides.len() - self.runs.len();
        let before = sides[first_run.saturating_sub(1)].1;
        if let Some(baseline) = &self.baseline {
            screen.line(format_args!(
                "Another scheduler decided this history. The baseline is fairlog's nearest policy ({}): its mean wait is {}, against {} recorded. Compare with the baseline.",
                baseline.changes.join(", "),
                baseline.measures.all.mean_wait_s,
                self.recorded.all.mean_wait_s
            ));
        }
        for (run, (name, after)) in self.runs.iter().zip(&sides[first_run..]) {
            let lead = if self.runs.len() > 1 { format!("{name}: ") } else { String::new() };
            screen.line(format_args!("{lead}{}", figures::verdict(before, after)));
            if run.within_error {
                screen.line("  The baseline's error is larger than this change in the mean wait, so this history cannot show that it is real.");
            }
            if let Some(passed) = run.check {
                screen
                    .line(format_args!("  The check {}.", if passed { "passes" } else { "fails" }));
            }
        }
        figures::show(&sides, first_run.saturating_sub(1), screen);
        screen.gap();
        screen.line("Assumed:");
        self.assumptions.iter().for_each(|sentence| screen.line(format_args!("  {sentence}")));
    }

    fn rows(&self) -> Option<Rows> {
        Some(figures::rows(&self.sides()))
    }
}
