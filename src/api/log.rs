//! The events themselves.

use std::collections::VecDeque;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    Error, Result,
    audit::{At, Moment, is_within},
    engine::{Clock, state_at},
    event::{Event, Record},
    model::{Demand, DemandId, GrantId, Name, RoundId},
    state::State,
    store::Store,
};

/// A demand with more events than this is found sooner by reading on than by a look-up for each grant.
const MOST_LOOKED_UP: usize = 2_000;

/// How much longer each stretch is than the last, when the last few events are looked for.
const GROWTH: u64 = 32;

/// Events that match every condition given, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// Only events after this.
    pub since: Option<At>,
    /// Only events up to this.
    pub at: Option<At>,
    /// Only these kinds. Empty: any.
    pub kinds: Vec<Name>,
    /// Only about this label.
    pub label: Option<Name>,
    /// Only about this group and those under it.
    pub group: Option<Name>,
    /// Only about this user.
    pub user: Option<Name>,
    /// Only about this host and the grants on it.
    pub host: Option<Name>,
    /// Only about this demand and its grants.
    pub demand: Option<DemandId>,
    /// Only about this grant.
    pub grant: Option<GrantId>,
    /// Only this round's.
    pub round: Option<RoundId>,
    /// Only the last so many.
    pub tail: Option<usize>,
    /// Or only the first so many.
    pub limit: Option<usize>,
}

/// Some events, and where to carry on from.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Page {
    /// The events.
    pub events: Vec<Record>,
    /// The last event looked at. Give it as `since`, such as `e120`, for those that follow.
    pub seq: u64,
}

impl Query for Log {
    const NAME: &str = "log";
    type Answer = Page;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Page> {
        if let Some(kind) = self.kinds.iter().find(|kind| !Event::KINDS.contains(&kind.as_str())) {
            let message =
                format!("`{kind}` is not a kind of event; they are {}", Event::KINDS.join(", "));
            return Err(Error::bad_input(message).suggest(kind, Event::KINDS));
        }
        if self.tail.is_some() && self.limit.is_some() {
            return Err(Error::bad_input("give `tail` or `limit`, not both"));
        }
        let mut last = Moment::resolve(self.at, store, clock)?.seq;
        let opening = self.since.map(|since| Moment::opening(since, store, clock)).transpose()?;
        let mut before = opening.map_or(0, |moment| moment.seq);
        if let Some(round) = self.round {
            let (start, end) = store
                .round_span(round)?
                .ok_or_else(|| Error::not_found(format!("there is no round {round}")))?;
            (before, last) = (before.max(start - 1), last.min(end));
        }
        if let Some(records) = self.look_up(store)? {
            let mut subjects = Subjects::new(&self);
            let records = records.into_iter().filter(|record| {
                subjects.include(&record.event) && (before + 1..=last).contains(&record.seq)
            });
            return self.page(records.map(Ok), last.max(before));
        }
        let mut length = self.tail.map_or(u64::MAX, |tail| (tail as u64).max(1));
        loop {
            length = length.saturating_mul(GROWTH);
            let from = last.saturating_sub(length).max(before);
            let page = self.read(store, from, last)?;
            if from == before || self.tail == Some(page.events.len()) {
                return Ok(page);
            }
        }
    }
}

impl Log {
    /// All events that may be about its one grant or demand, through the index. Absent: it names
    /// neither, or there are too many.
    fn look_up(&self, store: &mut Store) -> Result<Option<Vec<Record>>> {
        let mut records: Vec<Record> = match (self.grant, self.demand) {
            (Some(id), _) => return store.records_of_grant(id).try_collect().map(Some),
            (_, Some(id)) => store.records_of_demand(id).take(MOST_LOOKED_UP).try_collect()?,
            _ => return Ok(None),
        };
        if records.len() == MOST_LOOKED_UP {
            return Ok(None);
        }
        let grants: Vec<_> =
            records.extract_if(.., |record| record.event.grant().is_some()).collect();
        for grant in grants.iter().filter_map(|record| record.event.grant()) {
            store.records_of_grant(grant).process_results(|found| records.extend(found))?;
        }
        records.sort_by_key(|record| record.seq);
        Ok(Some(records))
    }

    fn read(&self, store: &mut Store, before: u64, last: u64) -> Result<Page> {
        let (range, end) = (before + 1..=last, last.max(before));
        let is_named = self.names_an_asker() || self.names_a_grant() || self.label.is_some();
        if !is_named && self.kinds.is_empty() {
            return self.page(store.records(range), end);
        }
        let mut subjects = Subjects::new(self);
        if is_named && before < last {
            subjects.enrol(&state_at(store, before)?);
        }
        let is_needed = |kind: &&str| match *kind {
            "demanded" | "granted" | "claimed" if is_named => true,
            "round" if is_named => false,
            kind => self.has_kind(kind),
        };
        let kinds = Event::KINDS.iter().copied().filter(is_needed).collect_vec();
        let records = store.records_of(&kinds, range);
        self.page(records.filter_ok(|record| !is_named || subjects.include(&record.event)), end)
    }

    /// The first or last of `records` that are of its kinds. They run up to event `end`.
    fn page(&self, records: impl Iterator<Item = Result<Record>>, end: u64) -> Result<Page> {
        let mut events = VecDeque::new();
        for record in records.filter_ok(|record| self.has_kind(record.event.kind())) {
            let record = record?;
            if self.limit == Some(events.len()) {
                return Ok(Page { events: events.into(), seq: record.seq - 1 });
            }
            events.push_back(record);
            if self.tail.is_some_and(|tail| events.len() > tail) {
                events.pop_front();
            }
        }
        Ok(Page { events: events.into(), seq: end })
    }

    fn has_kind(&self, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|wanted| wanted == kind)
    }

    fn names_an_asker(&self) -> bool {
        self.group.is_some() || self.user.is_some() || self.demand.is_some()
    }

    fn names_a_grant(&self) -> bool {
        self.host.is_some() || self.grant.is_some()
    }

    fn has_asker(&self, demand: Option<DemandId>, group: &str, user: &Name) -> bool {
        self.demand.is_none_or(|wanted| Some(wanted) == demand)
            && self.group.as_ref().is_none_or(|wanted| is_within(group, wanted))
            && is(&self.user, user)
    }

    fn has_grant<'a>(
        &self,
        id: GrantId,
        label: &Name,
        mut hosts: impl Iterator<Item = &'a Name>,
    ) -> bool {
        is(&self.grant, &id) && is(&self.label, label) && hosts.any(|host| is(&self.host, host))
    }
}

fn is<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == value)
}

/// The demands and grants that a query is about. Most events name only an id, so these are noted
/// as they begin.
struct Subjects<'a> {
    query: &'a Log,
    demands: FxHashSet<DemandId>,
    /// With whether each is for whom the query names, which warm stock is only once it is claimed.
    grants: FxHashMap<GrantId, bool>,
}

impl<'a> Subjects<'a> {
    fn new(query: &'a Log) -> Self {
        Self { query, demands: FxHashSet::default(), grants: FxHashMap::default() }
    }

    /// Notes those that began before the events that it will see.
    fn enrol(&mut self, state: &State) {
        let query = self.query;
        state.demands.values().for_each(|live| self.note_demand(&live.demand));
        for grant in state.grants.values() {
            if query.has_grant(grant.id, &grant.label, grant.hosts()) {
                let is_theirs = state.demand_of(grant).map_or(!query.names_an_asker(), |demand| {
                    query.has_asker(Some(demand.id), &demand.group, &demand.user)
                });
                self.grants.insert(grant.id, is_theirs);
            }
        }
    }

    fn note_demand(&mut self, demand: &Demand) {
        let query = self.query;
        if !query.names_a_grant()
            && demand.asks.iter().any(|ask| is(&query.label, &ask.label))
            && query.has_asker(Some(demand.id), &demand.group, &demand.user)
        {
            self.demands.insert(demand.id);
        }
    }

    /// Whether the next event is about them.
    fn include(&mut self, event: &Event) -> bool {
        let query = self.query;
        match event {
            Event::Demanded(demand) => self.note_demand(demand),
            Event::Granted(it)
                if query.has_grant(
                    it.grant,
                    &it.label,
                    it.other_hosts.iter().chain([&it.host]),
                ) =>
            {
                self.grants.insert(it.grant, query.has_asker(it.demand, &it.group, &it.user));
            }
            Event::Claimed(it) => {
                let is_theirs = query.has_asker(Some(it.demand), &it.group, &it.user);
                self.grants.entry(it.grant).and_modify(|was| *was = is_theirs);
            }
            Event::Ended(ended) => return self.grants.remove(&ended.grant) == Some(true),
            Event::HostMarked(marked) => {
                let by_id = query.grant.is_some() || query.demand.is_some();
                return !by_id && query.host.as_ref() == Some(&marked.host);
            }
            Event::Waiting(it) => {
                return !query.names_a_grant()
                    && is(&query.label, &it.label)
                    && query.has_asker(None, &it.group, &Name::default());
            }
            _ => {}
        }
        match event.grant() {
            Some(grant) => self.grants.get(&grant) == Some(&true),
            None => event.demand().is_some_and(|demand| self.demands.contains(&demand)),
        }
    }
}
