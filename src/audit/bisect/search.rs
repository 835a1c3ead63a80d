//! Finding the first bad number in a range.

use std::collections::BTreeMap;

use crate::{Result, model::words};

/// How many evenly spaced numbers are tried when the last is not bad.
const SAMPLES: u64 = 64;

words! {
    /// How a round was looked for.
    pub enum Search {
        /// Every round in order, which finds the true first.
        Scan = "scan",
        /// By halves, which finds the first only if bad stays bad.
        Binary = "binary",
        /// The last round was not bad, so evenly spaced ones were tried, and then halves.
        Sampled = "sampled",
    }
}

/// What a test says of one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// All is well.
    Good,
    /// It has gone wrong.
    Bad,
    /// It cannot tell.
    Skip,
}

pub(super) struct Found {
    pub bad: Option<u64>,
    pub search: Search,
    pub tried: u64,
    /// How many just before it were skipped.
    pub skipped: u64,
}

/// `first` is at least 1. No number is tested twice.
pub(super) fn first_bad(
    first: u64,
    last: u64,
    scan: bool,
    mut test: impl FnMut(u64) -> Result<Answer>,
) -> Result<Found> {
    let mut answers = BTreeMap::new();
    let mut ask = |number| -> Result<Answer> {
        let answer = answers.get(&number).copied().map_or_else(|| test(number), Ok)?;
        answers.insert(number, answer);
        Ok(answer)
    };
    let (search, step) = match last - first + 1 {
        _ if scan => (Search::Scan, 1),
        all if ask(last)? == Answer::Bad => (Search::Binary, all),
        ..=SAMPLES => (Search::Scan, 1),
        all => (Search::Sampled, all.div_ceil(SAMPLES)),
    };
    let (mut good, mut bad) = (first - 1, None);
    for number in (first + step - 1..=last).step_by(step as usize) {
        match ask(number)? {
            Answer::Good => good = number,
            Answer::Skip => {}
            Answer::Bad => {
                bad = Some(number);
                break;
            }
        }
    }
    'narrowing: while let Some(known) = bad {
        let middle = good + (known - good).div_ceil(2);
        for number in (middle..known).chain((good + 1..middle).rev()) {
            match ask(number)? {
                Answer::Good => good = number,
                Answer::Bad => bad = Some(number),
                Answer::Skip => continue,
            }
            continue 'narrowing;
        }
        break;
    }
    let skipped = bad.map_or(0, |bad| bad - good - 1);
    Ok(Found { bad, search, tried: answers.len() as u64, skipped })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_search_finds_a_lasting_change_wherever_it_is() {
        for (last, scan) in [(1, false), (2, false), (200, false), (200, true)] {
            for turn in 1..=last + 1 {
                let test = |number| Ok(if number >= turn { Answer::Bad } else { Answer::Good });
                let found = first_bad(1, last, scan, test).unwrap();
                assert_eq!(found.bad, (turn <= last).then_some(turn));
                assert!(scan || turn > last || found.tried <= 9, "{} tries", found.tried);
            }
        }
    }

    #[test]
    fn a_bad_spell_that_ends_is_found_by_sampling() {
        let test =
            |number| Ok(if (300..340).contains(&number) { Answer::Bad } else { Answer::Good });
        let found = first_bad(1, 1000, false, test).unwrap();
        assert_eq!((found.bad, found.search), (Some(300), Search::Sampled));
    }

    #[test]
    fn skipped_numbers_beside_the_first_bad_one_are_counted() {
        let test = |number| {
            Ok(match number {
                ..40 => Answer::Good,
                40..53 => Answer::Skip,
                _ => Answer::Bad,
            })
        };
        let found = first_bad(1, 100, false, test).unwrap();
        assert_eq!((found.bad, found.skipped), (Some(53), 13));
    }
}
