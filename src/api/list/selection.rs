//! Choosing among demands or grants, live or ended.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    audit::{At, Moment, is_within},
    engine::{Clock, state_at},
    event::Record,
    model::{Demand, Name, Timestamp},
    state::State,
    store::Store,
};

/// How many events are read between two looks at whether a page is complete.
const STRIDE: u64 = 1_024;

/// Which demands or grants to list. They come in order of id.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// When. Absent: now.
    pub at: Option<At>,
    /// Whether to list those that have ended too, which reads the log.
    pub all: bool,
    /// Only this label.
    pub label: Option<Name>,
    /// Only this group and those below it.
    pub group: Option<Name>,
    /// Only this user.
    pub user: Option<Name>,
    /// Only this state.
    pub state: Option<Name>,
    /// Only ids above this one, for the next page.
    pub after: Option<u64>,
    /// At most this many.
    pub limit: Option<usize>,
}

/// A demand or a grant, as it is listed.
pub(crate) trait Row: Sized {
    fn id(&self) -> u64;

    fn state(&self) -> &str;

    /// All that [`Self::state`] can be.
    fn states() -> impl Iterator<Item = &'static str>;

    fn first_event(store: &mut Store, id: u64) -> Option<Result<Record>>;

    /// Those that the selection takes from its first id on, whatever their state.
    fn live(selection: &Selection, state: &State, now: Timestamp) -> impl Iterator<Item = Self>;

    /// The one that an event, which is about to be folded, ends, if the selection takes it.
    fn ended(selection: &Selection, state: &State, record: &Record) -> Option<Self>;
}

impl Selection {
    pub(super) fn first_id(&self) -> u64 {
        self.after.map_or(1, |after| after.saturating_add(1))
    }

    /// Whether it takes a unit of `label` that is for `demand`, or else is warm stock.
    pub(super) fn takes(&self, label: &Name, demand: Option<&Demand>) -> bool {
        let (group, user) = demand.map_or(("", ""), |demand| (&demand.group, &demand.user));
        self.label.as_ref().is_none_or(|wanted| wanted == label)
            && self.group.as_ref().is_none_or(|wanted| is_within(group, wanted))
            && self.user.as_ref().is_none_or(|wanted| wanted == user)
    }

    pub(crate) fn rows<R: Row>(&self, store: &mut Store, clock: Clock) -> Result<Vec<R>> {
        let moment = Moment::resolve(self.at, store, clock)?;
        match self.all {
            true => self.rows_ever(store, moment),
            false => self.rows_in(&state_at(store, moment.seq)?, moment.time),
        }
    }

    /// The rows of what is live in `state`.
    pub(crate) fn rows_in<R: Row>(&self, state: &State, now: Timestamp) -> Result<Vec<R>> {
        self.check::<R>()?;
        let rows = R::live(self, state, now).filter(|row| self.has_state(row));
        Ok(rows.take(self.most()).collect())
    }

    /// Reads from where the first id begins until the last that is listed has ended, so that paging
    /// through a long log does not read all of it for each page.
    fn rows_ever<R: Row>(&self, store: &mut Store, moment: Moment) -> Result<Vec<R>> {
        self.check::<R>()?;
        let first = R::first_event(store, self.first_id()).transpose()?;
        let mut state = state_at(store, first.map_or(0, |first| first.seq - 1).min(moment.seq))?;
        // A cancelled demand stays live until its grants have ended.
        let (mut rows, mut over) = (BTreeMap::new(), FxHashSet::default());
        for record in store.records(state.seq + 1..=moment.seq) {
            let record = record?;
            if let Some(row) = R::ended(self, &state, &record)
                && row.id() >= self.first_id()
                && over.insert(row.id())
            {
                self.keep(&mut rows, row);
            }
            state.apply(&record)?;
            if rows.len() == self.most() && record.seq.is_multiple_of(STRIDE) {
                let oldest = R::live(self, &state, moment.time).next().map(|row| row.id());
                if oldest.is_none_or(|oldest| rows.range(oldest..).next().is_none()) {
                    return Ok(rows.into_values().collect());
                }
            }
        }
        let live = R::live(self, &state, moment.time).filter(|row| !over.contains(&row.id()));
        live.for_each(|row| self.keep(&mut rows, row));
        Ok(rows.into_values().collect())
    }

    fn keep<R: Row>(&self, rows: &mut BTreeMap<u64, R>, row: R) {
        if self.has_state(&row) {
            rows.insert(row.id(), row);
        }
        if rows.len() > self.most() {
            rows.pop_last();
        }
    }

    fn most(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    fn has_state(&self, row: &impl Row) -> bool {
        self.state.as_ref().is_none_or(|wanted| wanted == row.state())
    }

    /// A slip in the state would otherwise look like an empty list.
    fn check<R: Row>(&self) -> Result<()> {
        match &self.state {
            Some(state) if !R::states().any(|known| known == state) => {
                let message = format!("`{state}` is not one of {}", R::states().join(", "));
                Err(Error::bad_input(message).suggest(state, R::states()))
            }
            _ => Ok(()),
        }
    }
}
