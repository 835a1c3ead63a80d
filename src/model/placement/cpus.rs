//! Sets of CPUs. They are kept as ranges, since a few bytes can name thousands.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use itertools::Itertools;
use range_set_blaze::RangeSetBlaze;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hardware::Written;
use crate::{Error, Result};

/// CPUs by number. Written as Linux writes them, `0-3,8`, or as a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Written", into = "String")]
pub struct CpuSet(pub RangeSetBlaze<u16>);

impl CpuSet {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len() as usize
    }

    /// The lowest CPU that is in two of `sets`, if any is.
    pub(crate) fn in_two<'a>(sets: impl Iterator<Item = &'a Self>) -> Option<u16> {
        let ranges = sets.flat_map(|set| set.0.ranges()).sorted_by_key(|range| *range.start());
        let mut neighbours = ranges.tuple_windows();
        neighbours.find(|(low, high)| high.start() <= low.end()).map(|(_, high)| *high.start())
    }
}

impl FromStr for CpuSet {
    type Err = Error;

    /// A part that begins with `^` is left out.
    fn from_str(text: &str) -> Result<Self> {
        let (mut within, mut without) = (RangeSetBlaze::new(), RangeSetBlaze::new());
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (set, range) = match part.strip_prefix('^') {
                Some(range) => (&mut without, range),
                None => (&mut within, part),
            };
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
                (Ok(first), Ok(last)) if first <= last => _ = set.ranges_insert(first..=last),
                _ => {
                    let message = format!("`{part}` is not a CPU or a range of them, as in 0-3,8");
                    return Err(Error::bad_input(message));
                }
            }
        }
        Ok(Self(within - without))
    }
}

impl TryFrom<Written> for CpuSet {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        written.text()?.parse()
    }
}

impl From<CpuSet> for String {
    fn from(cpus: CpuSet) -> Self {
        cpus.to_string()
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |range: RangeInclusive<u16>| match range.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.ranges().map(show).join(","))
    }
}
