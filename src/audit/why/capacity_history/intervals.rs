//! When each hold or outage lasted, and how much of that overlaps a wait.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use crate::model::Timestamp;

/// Disjoint intervals in ascending order.
#[derive(Default)]
pub(in crate::audit::why) struct IntervalSet {
    /// The start and end of each, and the milliseconds in all earlier ones.
    intervals: Vec<(Timestamp, Timestamp, i64)>,
}

impl IntervalSet {
    pub(super) fn push(&mut self, since: Timestamp, until: Timestamp) {
        match self.intervals.last_mut() {
            Some((_, end, _)) if *end == since => *end = until,
            _ => self.intervals.push((since, until, self.count_millis_before(since))),
        }
    }

    /// Returns how many of its milliseconds are between `since` and `until`.
    pub fn count_overlap_millis(&self, since: Timestamp, until: Timestamp) -> i64 {
        self.count_millis_before(until) - self.count_millis_before(since)
    }

    fn count_millis_before(&self, time: Timestamp) -> i64 {
        let earlier =
            &self.intervals[..self.intervals.partition_point(|(since, ..)| *since < time)];
        earlier.last().map_or(0, |(since, until, sum)| sum + (time.min(*until) - *since).millis())
    }
}

/// The intervals in which each key had a value.
pub(in crate::audit::why) struct IntervalLog<K, V> {
    open: BTreeMap<K, (V, Timestamp)>,
    closed: Vec<(K, V, Timestamp, Timestamp)>,
}

/// The part of a wait in which a key had a value.
pub(in crate::audit::why) struct Overlap<'a, V> {
    /// The value with the longest overlap.
    pub value: &'a V,
    pub millis: i64,
    /// Whether the key still has a value.
    pub is_open: bool,
}

impl<K: Ord + Clone, V> IntervalLog<K, V> {
    pub(super) fn new() -> Self {
        Self { open: BTreeMap::new(), closed: Vec::new() }
    }

    pub(super) fn set(&mut self, key: K, value: Option<V>, now: Timestamp) {
        if let Some((old, since)) = self.open.remove(&key)
            && since < now
        {
            self.closed.push((key.clone(), old, since, now));
        }
        if let Some(value) = value {
            self.open.insert(key, (value, now));
        }
    }

    /// Returns the keys that had a relevant value during `wait`, the longest overlap first.
    pub fn list_overlaps(
        &self,
        wait: &IntervalSet,
        is_relevant: impl Fn(&V) -> bool,
    ) -> Vec<Overlap<'_, V>> {
        let closed =
            self.closed.iter().map(|(key, value, since, until)| (key, value, *since, *until));
        let open =
            self.open.iter().map(|(key, (value, since))| (key, value, *since, Timestamp::MAX));
        let mut overlaps = BTreeMap::new();
        for (key, value, since, until) in closed.chain(open) {
            let millis = wait.count_overlap_millis(since, until);
            if millis > 0 && is_relevant(value) {
                let is_open = self.open.contains_key(key);
                let (overlap, max_millis) =
                    overlaps.entry(key).or_insert((Overlap { value, millis: 0, is_open }, 0));
                overlap.millis += millis;
                if millis > *max_millis {
                    (overlap.value, *max_millis) = (value, millis);
                }
            }
        }
        let overlaps = overlaps.into_values().map(|(overlap, _)| overlap);
        overlaps.sorted_by_key(|overlap| Reverse(overlap.millis)).collect()
    }
}
