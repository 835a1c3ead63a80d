//! Adding up a stretch of a log, event by event.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Measures, Use, Waits};
use crate::{
    Result,
    decide::capacity::CapacityLedger,
    event::{Claimed, Ended, Ending, Event, Granted, Record},
    model::{DemandId, GrantId, Name, Outcome, Span, Timestamp},
    state::{LiveDemand, State},
};

/// Works out [`Measures`] from events, with a fold of its own.
pub(super) struct Tally {
    /// Demands to come that count for nothing. None of them may get a grant.
    pub left_out: FxHashSet<DemandId>,
    state: State,
    from: Timestamp,
    /// How far the sums over time have been taken.
    at: Timestamp,
    lines: Lines,
    /// The warm grants of each label.
    stock: FxHashMap<Name, u64>,
    ledger: CapacityLedger,
    /// By resource: used, stranded and allocatable capacity, each integrated over milliseconds.
    integrals: BTreeMap<Name, [f64; 3]>,
    host_time: f64,
    peak_hosts: u64,
}

#[derive(Default)]
struct Lines {
    all: Line,
    labels: FxHashMap<Name, Line>,
    groups: FxHashMap<Name, Line>,
}

#[derive(Default)]
struct Line {
    counts: Waits,
    waits: Vec<Span>,
    /// The units that wait now.
    queued: u64,
    /// The units short of min-ready, and since when.
    unmet: (u64, Timestamp),
    starvation_since: Option<Timestamp>,
}

impl Tally {
    pub fn new(state: State, from: Timestamp) -> Self {
        let mut tally = Self {
            left_out: FxHashSet::default(),
            state: State::default(),
            from,
            at: from,
            lines: Lines::default(),
            stock: FxHashMap::default(),
            ledger: CapacityLedger::from_state(&state),
            integrals: BTreeMap::new(),
            host_time: 0.0,
            peak_hosts: 0,
        };
        for live in state.demands.values() {
            tally.lines.each_waiting(live, from, |line, units, _| line.queued += units);
        }
        for grant in state.grants.values() {
            *tally.stock.entry(grant.label.clone()).or_default() += u64::from(grant.is_stock());
        }
        tally.state = state;
        tally.recount_all_unmet();
        tally
    }

    /// The state after the events so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn see(&mut self, record: &Record) -> Result<()> {
        self.pass_time(record.at);
        if record.event.demand().is_some_and(|demand| self.left_out.contains(&demand)) {
            return self.state.apply(record);
        }
        self.count_waits(record);
        let id = record.event.grant();
        let grant = |state: &State| {
            state.grants.get(&id?).map(|grant| (grant.label.clone(), grant.is_stock()))
        };
        let before = grant(&self.state);
        self.apply_grant(id, -1);
        self.state.apply(record)?;
        self.apply_grant(id, 1);
        match &record.event {
            Event::Configured(_) => {
                self.ledger = CapacityLedger::from_state(&self.state);
                self.recount_all_unmet();
            }
            Event::HostMarked(it) => self.ledger.set_host_state(&it.host, it.state),
            Event::Demanded(demand) => {
                self.lines.each_waiting(
                    &self.state.demands[&demand.id],
                    self.at,
                    |line, units, _| line.queued += units,
                );
            }
            _ => {}
        }
        for (side, change) in [(before, -1), (grant(&self.state), 1)] {
            if let Some((label, true)) = side {
                let stock = self.stock.entry(label.clone()).or_default();
                *stock = stock.saturating_add_signed(change);
                self.recount_unmet(&label);
            }
        }
        Ok(())
    }

    /// The figures up to `to`, or to the last event if that is later.
    pub fn finish(mut self, to: Timestamp) -> Measures {
        self.pass_time(to);
        let to = self.at;
        for live in self.state.demands.values() {
            self.lines.each_waiting(live, to, |line, _, counted| {
                line.counts.waiting += counted;
                line.waits.extend((0..counted).map(|_| to - live.waiting_since()));
            });
        }
        let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let resources = self.integrals.into_iter().filter(|(_, [.., capacity])| *capacity > 0.0);
        let resources = resources.map(|(name, [used, stranded, capacity])| {
            (name, Use { used: used / capacity, stranded: stranded / capacity })
        });
        let finish = |lines: FxHashMap<Name, Line>| {
            let lines = lines.into_iter().map(|(name, line)| (name, line.finish(to)));
            lines.filter(|(_, waits)| *waits != Waits::default()).collect()
        };
        Measures {
            since: self.from,
            until: to,
            all: self.lines.all.finish(to),
            labels: finish(self.lines.labels),
            groups: finish(self.lines.groups),
            resources: resources.collect(),
            hosts_in_use: share(self.host_time, (to - self.from).millis() as f64),
            peak_hosts: self.peak_hosts.max(self.ledger.occupied_host_count() as u64),
        }
    }

    fn apply_grant(&mut self, id: Option<GrantId>, delta: i32) {
        if let Some(grant) = id.and_then(|id| self.state.grants.get(&id)) {
            self.ledger.apply_grant(grant, delta);
        }
    }

    fn pass_time(&mut self, now: Timestamp) {
        if now <= self.at {
            return;
        }
        let millis = (now - std::mem::replace(&mut self.at, now)).millis() as f64;
        let inventory = self.ledger.inventory();
        for (axis, name) in inventory.axes.names().iter().enumerate() {
            let stranded = if self.lines.all.queued > 0 { self.ledger.sum_free(axis) } else { 0 };
            let amounts =
                [self.ledger.total_used()[axis], stranded, inventory.total_allocatable[axis]];
            for (sum, amount) in
                self.integrals.entry(name.clone()).or_default().iter_mut().zip(amounts)
            {
                *sum += amount as f64 * millis;
            }
        }
        self.host_time += self.ledger.occupied_host_count() as f64 * millis;
        self.peak_hosts = self.peak_hosts.max(self.ledger.occupied_host_count() as u64);
    }

    fn count_waits(&mut self, record: &Record) {
        let (Self { state, lines, .. }, now) = (self, record.at);
        let live = |id: &DemandId| state.demands.get(id);
        match &record.event {
            Event::Granted(Granted { demand: Some(demand), label, .. })
            | Event::Claimed(Claimed { demand, label, .. }) => {
                let Some(live) = live(demand) else { return };
                let counts = !spans_hosts(live) || live.units_waiting() == 1;
                lines.each(label, Some(&live.demand.group), now, |line| {
                    line.queued = line.queued.saturating_sub(1);
                    line.end_starvation(now);
                    line.counts.granted += u64::from(counts);
                    line.waits.extend(counts.then(|| now - live.waiting_since()));
                });
            }
            Event::Granted(granted) => lines.each(&granted.label, None, now, |line| {
                line.end_starvation(now);
                line.counts.stocked += 1;
            }),
            Event::Rejected(_) | Event::Cancelled(_) => {
                let Some(live) = record.event.demand().as_ref().and_then(live) else { return };
                lines.each_waiting(live, now, |line, units, counted| {
                    line.queued = line.queued.saturating_sub(units);
                    match record.event {
                        Event::Rejected(_) => line.counts.rejected += counted,
                        _ => line.waits.extend((0..counted).map(|_| now - live.waiting_since())),
                    }
                });
            }
            Event::Ending(Ending { grant, outcome, requeue, .. })
            | Event::Ended(Ended { grant, outcome, requeue, .. }) => {
                let Some(grant) = state.grants.get(grant) else { return };
                let preempted = *outcome == Outcome::Preempted && grant.outcome.is_none();
                if preempted || *requeue {
                    lines.each(
                        &grant.label,
                        state.demand_of(grant).map(|demand| &demand.group),
                        now,
                        |line| {
                            line.counts.preempted += u64::from(preempted);
                            line.queued += u64::from(*requeue);
                        },
                    );
                }
            }
            _ => {}
        }
    }

    fn recount_all_unmet(&mut self) {
        let config = &self.state.config;
        let labels: Vec<Name> =
            self.lines.labels.keys().chain(config.labels.keys()).cloned().collect();
        labels.iter().for_each(|label| self.recount_unmet(label));
    }

    fn recount_unmet(&mut self, label: &Name) {
        let wanted = self.state.config.labels.get(label).map_or(0, |label| label.min_ready);
        let unmet = u64::from(wanted).saturating_sub(self.stock.get(label).copied().unwrap_or(0));
        let (before, now) = (self.lines.labels.get(label).map_or(0, |line| line.unmet.0), self.at);
        if unmet != before {
            self.lines
                .each(label, None, now, |line| line.set_unmet(line.unmet.0 + unmet - before, now));
        }
    }
}

fn spans_hosts(live: &LiveDemand) -> bool {
    live.demand.foreign.as_ref().is_some_and(|foreign| foreign.hosts.is_some())
}

impl Lines {
    /// Changes the lines that a unit counts in.
    fn each(
        &mut self,
        label: &Name,
        group: Option<&Name>,
        now: Timestamp,
        mut change: impl FnMut(&mut Line),
    ) {
        let group = group.map(|group| self.groups.entry(group.clone()).or_default());
        for line in
            [&mut self.all, self.labels.entry(label.clone()).or_default()].into_iter().chain(group)
        {
            change(line);
            match line.queued + line.unmet.0 {
                0 => line.end_starvation(now),
                _ => _ = line.starvation_since.get_or_insert(now),
            }
        }
    }

    /// The same for each ask of a demand that waits, with its units and how many waits they count as.
    fn each_waiting(
        &mut self,
        live: &LiveDemand,
        now: Timestamp,
        mut change: impl FnMut(&mut Line, u64, u64),
    ) {
        for (ask, units) in live.asks_waiting() {
            let (units, counted) =
                (u64::from(units), if spans_hosts(live) { 1 } else { u64::from(units) });
            self.each(&ask.label, Some(&live.demand.group), now, |line| {
                change(line, units, counted)
            });
        }
    }
}

impl Line {
    fn end_starvation(&mut self, now: Timestamp) {
        let starvation = self.starvation_since.take().map_or(Span::ZERO, |since| now - since);
        self.counts.longest_starvation_s = self.counts.longest_starvation_s.max(starvation);
    }

    fn set_unmet(&mut self, units: u64, now: Timestamp) {
        let (before, since) = std::mem::replace(&mut self.unmet, (units, now));
        self.counts.unmet_ready_s += (now - since) * before as i64;
    }

    fn finish(mut self, now: Timestamp) -> Waits {
        self.end_starvation(now);
        self.set_unmet(0, now);
        self.waits.sort_unstable();
        let (waits, total_s) = (&self.waits, self.waits.iter().copied().sum::<Span>());
        let percentile = |percent: usize| {
            let rank = (waits.len() * percent).div_ceil(100);
            waits.get(rank.saturating_sub(1)).copied().unwrap_or_default()
        };
        Waits {
            mean_wait_s: Span::from_millis(total_s.millis() / waits.len().max(1) as i64),
            p50_wait_s: percentile(50),
            p95_wait_s: percentile(95),
            longest_wait_s: percentile(100),
            total_s,
            ..self.counts
        }
    }
}
