//! What became of each row of a file.

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, model::words};

const EXAMPLE_LINES: usize = 3;
/// The most rows in one file. Its jobs are all held in memory.
pub(super) const ROWS: u64 = 20_000_000;

words! {
    /// What kind of file a history is.
    pub enum Format {
        /// fairlog's own CSV or JSON Lines.
        Workload = "workload",
        /// The Standard Workload Format.
        Swf = "swf",
        /// Slurm's `sacct -P`.
        Slurm = "slurm",
        /// `condor_history`.
        Htcondor = "htcondor",
        /// GitHub Actions' list of jobs.
        Github = "github",
        /// Any other CSV or JSON.
        Table = "table",
    }
}

/// What became of each row of a file. Every row is either used or left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The file.
    pub file: String,
    /// What it was read as.
    pub format: Format,
    /// Its rows, not counting the header, comments and empty rows.
    pub rows: u64,
    /// The jobs that they gave. One row can stand for a whole array of them.
    pub jobs: u64,
    /// The rows that were not used, by reason.
    pub left_out: Vec<Tally>,
    /// The rows that were used although something in them was missing or odd, by what was done.
    pub adjusted: Vec<Tally>,
    /// What was assumed about the whole file.
    pub notes: Vec<String>,
}

/// Some rows with one thing in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// What they have in common.
    pub reason: String,
    /// How many there are.
    pub rows: u64,
    /// The line numbers of the first few.
    pub lines: Vec<u64>,
    /// What exactly was wrong with the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub example: Option<String>,
}

impl Summary {
    pub(super) fn new(file: &str, format: Format) -> Self {
        let (left_out, adjusted, notes) = Default::default();
        Self { file: file.to_owned(), format, rows: 0, jobs: 0, left_out, adjusted, notes }
    }

    /// The rows that gave a job.
    pub fn used(&self) -> u64 {
        self.rows - self.left_out.iter().map(|tally| tally.rows).sum::<u64>()
    }

    pub(super) fn add_row(&mut self) -> Result<()> {
        if self.rows == ROWS {
            return Err(too_many_rows());
        }
        self.rows += 1;
        Ok(())
    }

    pub(super) fn leave_out(&mut self, line: u64, reason: &str, example: Option<String>) {
        count(&mut self.left_out, line, reason, example);
    }

    pub(super) fn adjust(&mut self, line: u64, reason: &str) {
        count(&mut self.adjusted, line, reason, None);
    }
}

pub(super) fn too_many_rows() -> Error {
    Error::bad_input(format!("it has more rows than the limit of {ROWS}"))
        .hint("export a shorter time")
}

fn count(tallies: &mut Vec<Tally>, line: u64, reason: &str, example: Option<String>) {
    let index = tallies.iter().position(|tally| tally.reason == reason).unwrap_or_else(|| {
        tallies.push(Tally { reason: reason.to_owned(), rows: 0, lines: Vec::new(), example });
        tallies.len() - 1
    });
    let tally = &mut tallies[index];
    tally.rows += 1;
    if tally.lines.len() < EXAMPLE_LINES {
        tally.lines.push(line);
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.rows == 1 { "" } else { "s" };
        let more = if self.rows > self.lines.len() as u64 { ", ..." } else { "" };
        write!(f, "{} (line{plural} {}{more})", self.reason, self.lines.iter().join(", "))?;
        self.example.iter().try_for_each(|example| write!(f, ": {example}"))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, format, rows, used) = (&self.file, self.format, self.rows, self.used());
        write!(f, "{file} ({format}): {rows} rows read, {used} used, {} left out", rows - used)?;
        let width = rows.to_string().len();
        for (heading, tallies) in [("left out", &self.left_out), ("adjusted", &self.adjusted)] {
            for tally in tallies {
                write!(f, "\n  {heading}  {:>width$}  {tally}", tally.rows)?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n  note: {note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_row_after_the_limit_is_refused() {
        let mut summary = Summary { rows: ROWS - 1, ..Summary::new("h", Format::Table) };
        assert_eq!(summary.add_row(), Ok(()));
        assert!(summary.add_row().unwrap_err().message.contains("limit of 20000000"));
    }
}
