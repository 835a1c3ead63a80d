//! The same demands under another config.

use std::path::Path;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::window;
use crate::{
    Error, Result,
    api::Query,
    audit::{
        At, first_value, in_parallel, is_true,
        replay::{Measures, Past},
    },
    engine::Clock,
    event::Mode,
    simulate::Variant,
    store::{NewStore, Store},
};

/// Runs a log's demands again under another config, or under each of a sweep.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhatIf {
    /// Where the change begins. Absent: the start of the log.
    pub since: Option<At>,
    /// Where the run stops. Absent: the end of the log.
    pub at: Option<At>,
    /// What is changed. A key with several values is swept.
    pub variant: Variant,
}

/// The record beside what would have happened.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    /// How it really went.
    pub recorded: Measures,
    /// For another scheduler's history: how it goes under fairlog's nearest policy.
    pub baseline: Option<Run>,
    /// One for each combination of values.
    pub runs: Vec<Run>,
    /// What had to be assumed.
    pub assumptions: Vec<String>,
}

/// One run of a what-if.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// What was changed.
    pub changes: Vec<String>,
    /// How it went.
    pub measures: Measures,
    /// Whether the baseline's mean wait is further from the record than this is from the baseline.
    /// If so, the history cannot show that the change would help or harm.
    pub within_error: bool,
    /// Whether the query given to check it was true.
    pub check: Option<bool>,
}

impl Query for WhatIf {
    const NAME: &str = "what-if";
    type Answer = Comparison;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Comparison> {
        self.prepare(store, clock)?.run()
    }
}

impl WhatIf {
    /// Reads the log, and checks the changes against it.
    pub fn prepare(&self, store: &mut Store, clock: Clock) -> Result<Prepared> {
        let variants = self.variant.sweep()?;
        let (from, to) = window(self.since, self.at, store, clock)?;
        let past = Past::read(store, from, to)?;
        let notes: Vec<Vec<String>> =
            variants.iter().map(|variant| past.check(variant)).try_collect()?;
        Ok(Prepared { past, variants, notes: notes.concat() })
    }
}

/// A what-if that is ready to run.
#[derive(Debug)]
pub struct Prepared {
    past: Past,
    variants: Vec<Variant>,
    notes: Vec<String>,
}

impl Prepared {
    /// Runs it in memory.
    pub fn run(&self) -> Result<Comparison> {
        self.compare(|variant| Ok((self.past.run(variant)?, None)))
    }

    /// Runs it into stores, to keep the result as `into` or to ask each the query `check`. `source`
    /// is the store that it was prepared from.
    pub fn run_into(
        &self,
        source: &Path,
        into: Option<&Path>,
        check: Option<&str>,
    ) -> Result<Comparison> {
        if into.is_some() && self.variants.len() > 1 {
            return Err(Error::bad_input("a sweep has several results, and --into keeps one")
                .hint("give each key one value"));
        }
        into.map_or(Ok(()), NewStore::check_vacant)?;
        let ask = |result: &Path| check.map(|sql| passes(result, sql)).transpose();
        self.compare(|variant| {
            let mut source = Store::open(source)?;
            let Some(into) = into else { return self.past.examine(variant, &mut source, ask) };
            let (measures, new) = self.past.keep(variant, &mut source, into)?;
            let passed = ask(new.scratch_path())?;
            new.publish(false).map(|()| (measures, passed))
        })
    }

    fn compare(
        &self,
        run: impl Fn(&Variant) -> Result<(Measures, Option<bool>)> + Sync,
    ) -> Result<Comparison> {
        let Self { past, variants, notes } = self;
        let baseline = (past.mode == Mode::Observed).then_some(None);
        let all = variants.iter().map(Some).chain(baseline).collect_vec();
        let runs = in_parallel(&all, |variant| {
            let (changes, (measures, check)) = match variant {
                Some(variant) => (variant.describe(), run(variant)?),
                None => (
                    vec![format!("policy.order={}", past.config.policy.order)],
                    (past.run(&Variant::default())?, None),
                ),
            };
            Result::<_>::Ok(Run { changes, measures, within_error: false, check })
        });
        let mut runs: Vec<Run> = runs.into_iter().try_collect()?;
        let baseline = baseline.and_then(|_| runs.pop());
        if let Some(baseline) = &baseline {
            let gap = |other: &Measures| {
                other.all.mean_wait_s.millis().abs_diff(baseline.measures.all.mean_wait_s.millis())
            };
            runs.iter_mut()
                .for_each(|run| run.within_error = gap(&past.recorded) > gap(&run.measures));
        }
        let assumptions =
            past.assumptions().into_iter().chain(notes.iter().unique().cloned()).collect();
        Ok(Comparison { recorded: past.recorded.clone(), baseline, runs, assumptions })
    }
}

/// Text is refused, since a query that is not a comparison would pass for any config.
fn passes(result: &Path, sql: &str) -> Result<bool> {
    match first_value(&mut Store::open(result)?, sql, None)? {
        text @ Value::String(_) => {
            Err(Error::bad_input(format!("the check gave {text}, which is neither true nor false"))
                .hint("make it a comparison, such as `select max(wait_s) < 3600 from grants`"))
        }
        value => Ok(is_true(&value)),
    }
}
