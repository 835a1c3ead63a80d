//! Rows as `sacct -P` prints them: split by bars, with nothing quoted.
//!
//! A job's name, constraints or command line can itself hold bars and line breaks. The columns
//! around it show where it ends, by their shapes or by holding names that other rows do.

use std::{hash::BuildHasher, ops::Range};

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Row, Source};
use crate::{Result, import::history::column::plain};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Whatever a user typed.
    Free,
    /// Starts with a digit.
    Id,
    /// Digits with a colon, or a word such as `Unknown`.
    Time,
    /// Starts with a digit, or is empty.
    Number,
    /// Starts with two capitals.
    State,
    /// One word, which other rows are likely to have too.
    Name,
    Other,
}

impl Shape {
    fn of(column: &str) -> Self {
        match plain(column).as_str() {
            "jobname" | "constraints" | "submitline" | "comment" | "admincomment" | "workdir"
            | "systemcomment" | "extra" | "stdout" | "stderr" | "stdin" => Self::Free,
            "jobid" | "jobidraw" => Self::Id,
            "submit" | "eligible" | "start" | "end" | "elapsed" | "exitcode" | "usercpu"
            | "totalcpu" => Self::Time,
            "ncpus" | "nnodes" | "alloccpus" | "reqcpus" | "uid" | "gid" | "reqmem" => Self::Number,
            "state" => Self::State,
            "user" | "account" | "partition" | "qos" => Self::Name,
            _ => Self::Other,
        }
    }

    fn admits(self, cell: &[u8]) -> bool {
        let counts = cell.first().is_some_and(u8::is_ascii_digit);
        match self {
            Self::Free | Self::Other => true,
            Self::Id => counts,
            Self::Name => !cell.contains(&b' '),
            Self::Time => counts || matches!(cell, b"Unknown" | b"None" | b"INVALID"),
            Self::Number => counts || cell.is_empty(),
            Self::State => cell.len() > 1 && cell[..2].iter().all(u8::is_ascii_uppercase),
        }
    }
}

pub struct Bars<'a> {
    pub source: Source<'a>,
    shapes: Vec<Shape>,
    /// Whether every row does, as from `sacct -p`.
    ends_with_bar: bool,
    /// What the rows with no surplus have had in each column of names.
    names: FxHashSet<u64>,
    text: Vec<u8>,
    /// A line that was read to see whether it continued the row before, and did not.
    ahead: Option<(u64, Vec<u8>)>,
}

impl<'a> Bars<'a> {
    pub fn new(source: Source<'a>, columns: &[String]) -> Self {
        let shapes = columns.iter().map(|name| Shape::of(name)).collect();
        let mut rows = source.head().lines().filter(|line| line.contains('|')).take(5);
        let ends_with_bar = rows
            .all(|line| line.trim_end().ends_with('|') && line.split('|').count() > columns.len());
        Self {
            source,
            shapes,
            ends_with_bar,
            names: FxHashSet::default(),
            text: Vec::new(),
            ahead: None,
        }
    }

    pub fn next(&mut self, row: &mut Row) -> Result<bool> {
        if let Some(ahead) = self.ahead.take() {
            (row.line, self.text) = ahead;
        } else if let Some(line) = self.source.next_line(&mut self.text)? {
            row.line = line;
        } else {
            return Ok(false);
        }
        row.cells.clear();
        row.cells.extend(cells(&self.text));
        let surplus = row.cells.len().wrapping_sub(self.shapes.len());
        if surplus == 0 || surplus == 1 && self.text.ends_with(b"|") && self.ends_with_bar {
            let named = self.shapes.iter().positions(|shape| *shape == Shape::Name);
            let named = named.filter(|column| !row.cells[*column].is_empty());
            self.names.extend(named.map(|column| key(column, &row.cells[column])));
        } else if !self.text.is_empty() {
            self.join_broken_lines()?;
            let text = self.text.strip_suffix(b"|").filter(|_| self.ends_with_bar);
            let cells: Vec<&[u8]> = cells(text.unwrap_or(&self.text)).collect();
            let aligned = realign(&self.shapes, &cells, &self.names);
            if aligned.is_none() && cells.len() > self.shapes.len() {
                row.flaw =
                    Some("it has more bars than the header, and they could be anywhere".into());
            }
            row.cells = aligned.unwrap_or(cells).into();
        }
        Ok(true)
    }

    fn join_broken_lines(&mut self) -> Result<()> {
        let mut found = cells(&self.text).count();
        while self.shapes.get(found - 1) == Some(&Shape::Free) {
            let mut next = Vec::new();
            let Some(line) = self.source.next_line(&mut next)? else { break };
            let more = cells(&next).count();
            if more >= self.shapes.len() {
                self.ahead = Some((line, next));
                break;
            }
            self.text.extend(next);
            found += more - 1;
        }
        Ok(())
    }
}

fn cells(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'|')
}

/// Tells a name in one column from the same name in another.
fn key(column: usize, cell: &[u8]) -> u64 {
    FxBuildHasher.hash_one((column, cell))
}

/// One cell for each column, if the surplus can be put down to bars in free text in just one way.
///
/// Each stretch of columns between two free ones is shifted by the bars that came before it.
fn realign<'a>(
    shapes: &[Shape],
    cells: &[&'a [u8]],
    names: &FxHashSet<u64>,
) -> Option<Vec<&'a [u8]>> {
    let surplus = cells.len().checked_sub(shapes.len())?;
    let stretches: Vec<Range<usize>> = shapes
        .split_inclusive(|shape| *shape == Shape::Free)
        .scan(0..0, |range, stretch| {
            *range = range.end..range.end + stretch.len();
            Some(range.clone())
        })
        .collect();
    let admits = |stretch: &Range<usize>, shift: usize| {
        stretch.clone().all(|column| shapes[column].admits(cells[column + shift]))
    };
    let mut latest = vec![0; stretches.len()];
    for index in (1..stretches.len()).rev() {
        let most = latest.get(index + 1).copied().unwrap_or(surplus);
        latest[index] = (0..=most).rfind(|shift| admits(&stretches[index], *shift))?;
    }

    let (mut aligned, mut shift) = (Vec::new(), 0);
    for (stretch, latest) in stretches.iter().zip(latest) {
        let is_tail = shapes[stretch.end - 1] != Shape::Free;
        let named = || stretch.clone().filter(|column| shapes[*column] == Shape::Name);
        let known = |shift: &usize| {
            named().filter(|column| names.contains(&key(*column, cells[column + shift]))).count()
        };
        let filled = |shift: &usize| {
            stretch
                .clone()
                .filter(|column| {
                    matches!(shapes[*column], Shape::Name | Shape::Number)
                        && !cells[column + shift].is_empty()
                })
                .count()
        };
        let earliest = if is_tail { surplus } else { shift };
        let best = (earliest..=latest)
            .filter(|shift| admits(stretch, *shift))
            .max_set_by_key(|shift| (known(shift), filled(shift)));
        shift = *best.first()?;
        if best
            .iter()
            .any(|other| named().any(|column| cells[column + other] != cells[column + shift]))
        {
            return None;
        }
        aligned.extend(&cells[stretch.start + shift..stretch.end + shift]);
    }
    Some(aligned)
}
