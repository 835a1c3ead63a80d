//! Figures as they stand in a sentence.

use std::fmt::Display;

use indicatif::HumanCount;
use itertools::Itertools;

use super::Timestamp;

/// A time to the second, in UTC, in a form that `--at` takes.
pub fn time(time: Timestamp) -> String {
    format!("{}Z", &time.to_string()[..19])
}

/// `1 host`, `1,200 hosts`.
pub fn count(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", HumanCount(count)),
    }
}

/// `a, b, c`, or `a, b and 4 more`.
pub fn some_of(items: impl Iterator<Item = impl Display>, most: usize) -> String {
    joined(items, most, ", ")
}

/// As [`some_of`], for a sentence: `a, b and c`.
pub fn list(items: impl Iterator<Item = impl Display>, most: usize) -> String {
    joined(items, most, " and ")
}

fn joined(items: impl Iterator<Item = impl Display>, most: usize, before_last: &str) -> String {
    let mut items = items.fuse();
    let shown = items.by_ref().take(most).collect_vec();
    match (shown.split_last(), items.count() as u64) {
        (Some((last, rest @ [_, ..])), 0) => {
            format!("{}{before_last}{last}", rest.iter().join(", "))
        }
        (_, 0) => shown.iter().join(""),
        (_, more) => format!("{} and {} more", shown.iter().join(", "), HumanCount(more)),
    }
}
