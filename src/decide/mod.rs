//! The scheduling core: it turns requests and rounds into events.
//!
//! One [`Scheduler`] serves live, simulated and replayed rounds. It uses no clock, I/O, hash-map
//! order or platform maths, so the same log, time and seed always give the same decisions.

mod admission;
pub mod capacity;
pub mod diagnose;
mod fair_share;
mod gang;
mod index;
pub mod placement;
mod preemption;
pub mod quota;
mod reservation;
pub mod resources;
mod round;
mod termination;

pub use self::{
    admission::Request,
    fair_share::{DecayedUsage, FairShareState},
    round::{HostExclusion, TraceTarget, derive_grant_seed},
    termination::is_aged_out,
};
use self::{
    index::Index,
    placement::{HostId, Placer},
    quota::Quotas,
};
use crate::{
    Error, Result,
    event::{Event, Mode, Origin, Record},
    model::{Demand, Name, RoundId, Span, Timestamp},
    state::{Grant, State},
};

/// The version of the scheduling rules, recorded by each round. Increment it with any change that
/// could alter a recorded round, or the serialized form of [`FairShareState`].
pub const RULES_VERSION: u32 = 4;

/// Collects the events of requests and rounds.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// The timestamp of new events. It is raised to that of the last event if it is earlier.
    pub now: Timestamp,
    /// The actor of new events.
    pub actor: Name,
    /// The events so far, each already folded into the scheduler.
    pub records: Vec<Record>,
}

/// The state, the fair-share state, and the indexes over both.
#[derive(Clone, Debug)]
pub struct Scheduler {
    state: State,
    fair_share: FairShareState,
    index: Index,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::restore(State::default(), FairShareState::default())
    }
}

impl Scheduler {
    /// Builds a scheduler from the two folds of a log prefix.
    pub fn restore(state: State, fair_share: FairShareState) -> Self {
        let mut index = Index::new(&state, &fair_share.durations);
        index.placer.set_hints(fair_share.placement_hints());
        Self { state, fair_share, index }
    }

    /// The live config, demands and grants.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The label credits and decayed usage.
    pub fn fair_share(&self) -> &FairShareState {
        &self.fair_share
    }

    /// The hosts and their occupants.
    pub fn placer(&self) -> &Placer {
        &self.index.placer
    }

    /// The quota tree, with each group's used and waiting amounts.
    pub fn quotas(&self) -> &Quotas {
        &self.index.quotas
    }

    /// Iterates over the grants that are building or ending, in id order.
    pub fn iter_grants_in_transit(&self) -> impl Iterator<Item = &Grant> {
        self.index.host_grants.in_transit.iter().map(|id| &*self.state.grants[id])
    }

    /// Folds one event of the log. After an error the scheduler must be discarded.
    pub fn fold(&mut self, record: &Record) -> Result<()> {
        let Self { state, fair_share, index } = self;
        fair_share.before_event(state, index, record);
        index.before_event(state, &fair_share.durations, record);
        state.apply(record)?;
        if matches!(record.event, Event::Configured(_)) {
            let old = std::mem::replace(index, Index::new(state, &fair_share.durations));
            fair_share.rescale(state, &old, index);
        } else if let Event::Resumed(resumed) = &record.event {
            // Unreadable fair-share state is ignored: a log must fold under any rules version.
            if resumed.rules_version == RULES_VERSION
                && let Ok(stored) = serde_json::from_str(&resumed.memory)
            {
                *fair_share = stored;
            }
            *index = Index::new(state, &fair_share.durations);
        } else {
            index.after_event(state, &fair_share.durations, record);
            fair_share.after_event(state, index, record);
        }
        fair_share.update_placement_hints(state, &mut index.placer, record);
        Ok(())
    }

    /// Records `request` and its immediate consequences, such as a rejection.
    ///
    /// An invalid request changes nothing. The scheduler must be discarded only after
    /// [`Code::Internal`](crate::Code).
    pub fn submit(&mut self, request: Request, journal: &mut Journal) -> Result<()> {
        self.check_not_observed()?;
        let events = request.into_events(self, journal.now.max(self.state.at))?;
        events.into_iter().try_for_each(|event| self.submit_event(event, journal))
    }

    /// As [`Self::submit`], for a request that is already an event, as in replay.
    pub fn submit_event(&mut self, request: Event, journal: &mut Journal) -> Result<()> {
        self.emit(Origin::Request, request, journal)?;
        let record = journal.records.last().expect("an event was just emitted");
        let events = admission::derive_consequences(self, &record.event);
        events.into_iter().try_for_each(|event| self.emit(Origin::Decision, event, journal))
    }

    /// Runs one round. A round that follows no request and decides nothing emits no event and
    /// returns no id, so an idle store does not grow.
    pub fn round(&mut self, seed: u32, journal: &mut Journal) -> Result<Option<RoundId>> {
        self.round_with_observer(seed, journal, &mut |_| {})
    }

    /// As [`Self::round`], but calls `observer` with the journal's records after each new one, so
    /// that the caller can store a long round while it runs.
    pub fn round_with_observer(
        &mut self,
        seed: u32,
        journal: &mut Journal,
        observer: &mut dyn FnMut(&[Record]),
    ) -> Result<Option<RoundId>> {
        self.check_not_observed()?;
        round::run_round(self, seed, journal, observer, None)
    }

    /// As [`Self::round`], and returns the feasible hosts from which the round excluded `target`.
    pub fn trace_round(
        &mut self,
        seed: u32,
        journal: &mut Journal,
        target: TraceTarget,
    ) -> Result<Vec<(HostId, HostExclusion)>> {
        self.check_not_observed()?;
        let mut trace = round::ExclusionTrace { target, exclusions: Vec::new() };
        round::run_round(self, seed, journal, &mut |_| {}, Some(&mut trace))?;
        Ok(trace.exclusions)
    }

    /// Returns how long a round expects a grant of `label` to `demand` to last.
    pub fn estimate_duration(&self, label: &str, demand: &Demand) -> Span {
        let policy = &self.state.config.policy;
        self.fair_share.durations.estimate(policy, label, &demand.user, demand.limit)
    }

    /// Whether [`Self::estimate_duration`] for `label` is based on a grant that has ended.
    pub fn has_duration_history(&self, label: &str) -> bool {
        self.fair_share.durations.has_history(label)
    }

    /// Returns when the next round is due without a request, if the last one ran at `after`.
    pub fn next_due(&self, after: Timestamp) -> Option<Timestamp> {
        let warm_expiry = self.index.host_grants.get_next_warm_expiry();
        warm_expiry.into_iter().chain(self.next_due_for_demands(after)).min()
    }

    /// As [`Self::next_due`], but ignores the expiry of warm grants, which recurs indefinitely.
    pub fn next_due_for_demands(&self, after: Timestamp) -> Option<Timestamp> {
        let due_times = [
            reservation::get_next_review_time(self, after),
            self.index.get_next_retry_time(after),
            self.index.host_grants.get_next_expiry(),
        ];
        due_times.into_iter().flatten().min()
    }

    fn check_not_observed(&self) -> Result<()> {
        if self.state.mode == Mode::Observed {
            return Err(Error::conflict("this store holds another scheduler's history")
                .hint("to let fairlog decide instead, use `fairlog replay --set KEY=VALUE`"));
        }
        Ok(())
    }

    fn emit(&mut self, origin: Origin, event: Event, journal: &mut Journal) -> Result<()> {
        let at = journal.now.max(self.state.at);
        let record =
            Record { seq: self.state.seq + 1, at, origin, actor: journal.actor.clone(), event };
        self.fold(&record).map_err(Error::internal)?;
        journal.records.push(record);
        Ok(())
    }
}
