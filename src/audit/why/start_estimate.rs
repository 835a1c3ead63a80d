//! A demand's position in its queue, and its estimated start.
//!
//! The estimate plays the live state forward in the simulator, so it follows the order, quotas and
//! reservations in force.

use std::{cmp::Reverse, collections::BTreeMap, ops::ControlFlow};

use itertools::Itertools;

use super::{Outlook, Window};
use crate::{
    Error, Result,
    decide::Scheduler,
    engine::scheduler_at,
    event::{Event, Mode},
    model::{Demand, DemandId, Span, Timestamp},
    simulate::Scenario,
    state::State,
    store::Store,
};

/// The maximum number of rounds that an estimate simulates.
const MAX_ROUNDS: u32 = 20_000;

/// The maximum work of an estimate: each round's events and waiting queues, summed. It bounds the
/// cost in a pool whose rounds are large.
const MAX_WORK: usize = 500_000;

#[derive(Clone, Copy)]
enum StartEstimate {
    At(Timestamp),
    /// The demand was still waiting at this time, when the simulation reached its bound.
    NotBefore(Timestamp),
}

/// Describes where demand `id` stands in `state`, the state at the end of `window`.
pub(super) fn build_outlook(
    store: &mut Store,
    id: DemandId,
    state: &State,
    window: Window,
) -> Result<Outlook> {
    let records: Vec<_> = store.records_of_demand(id).try_collect()?;
    let mut events = records.into_iter().filter(|it| it.seq <= state.seq).map(|it| it.event);
    let Some(Event::Demanded(demand)) = events.next() else {
        return Err(Error::damaged(format!("{id} was never demanded")).hint("run `fairlog verify`"));
    };
    let waiting = state.demands.get(&id).filter(|live| live.units_waiting() > 0);
    let label = waiting.and_then(|live| live.asks_waiting().next()).map(|(ask, _)| &ask.label);
    let queue = state.demands.values().filter(|other| {
        other.demand.group == demand.group
            && other.asks_waiting().any(|(ask, _)| Some(&ask.label) == label)
    });
    let sort_keys = queue.map(|it| (Reverse(it.demand.priority), it.demand.id)).collect_vec();
    let ahead_count = sort_keys.iter().filter(|key| **key < (Reverse(demand.priority), id)).count();
    let reservation = state.reservations.get(&id);
    let (mut estimated_start, mut not_before) = (None, None);
    if waiting.is_some() && state.mode != Mode::Observed {
        match estimate_start(store, id, window)? {
            Some(StartEstimate::At(time)) => estimated_start = Some(time),
            Some(StartEstimate::NotBefore(time)) => not_before = Some(time),
            None => {}
        }
    }
    Ok(Outlook {
        units_waiting: waiting.map_or(0, |live| live.units_waiting()),
        cancelled: events.any(|event| matches!(event, Event::Cancelled(_))),
        place: waiting.map(|_| ahead_count as u64 + 1),
        queue_length: sort_keys.len() as u64,
        reserved: reservation.iter().flat_map(|it| it.hosts.keys().cloned()).collect(),
        start_by: reservation.and_then(|reservation| reservation.start_by),
        reservation_estimated_start: reservation.and_then(|it| it.estimated_start),
        estimated_start,
        not_before,
        asked: demand,
    })
}

/// Returns `None` if the demand still waits after every grant with an expected end has ended.
fn estimate_start(
    store: &mut Store,
    id: DemandId,
    window: Window,
) -> Result<Option<StartEstimate>> {
    let scheduler = scheduler_at(store, window.to.seq)?;
    let scenario = Scenario::from_state(scheduler.state(), window.to.time, |demand| {
        estimate_duration(&scheduler, demand)
    });
    let (mut round_count, mut work) = (0, 0);
    scenario.play_until(scheduler, |state, records| {
        let now = state.at.max(window.to.time);
        if state.demands.get(&id).is_none_or(|live| live.units_waiting() == 0) {
            return ControlFlow::Break(StartEstimate::At(now));
        }
        round_count += 1;
        work += records.len() + state.waits.values().map(BTreeMap::len).sum::<usize>();
        if round_count >= MAX_ROUNDS || work >= MAX_WORK {
            return ControlFlow::Break(StartEstimate::NotBefore(now));
        }
        ControlFlow::Continue(())
    })
}

/// Returns the round's longest estimate for a label of `demand`. `None` if it has neither a limit nor
/// a label with a history: the round then assumes `Policy::min_estimate`, which predicts nothing.
fn estimate_duration(scheduler: &Scheduler, demand: &Demand) -> Option<Span> {
    let labels = demand.asks.iter().map(|ask| &ask.label);
    labels
        .filter(|label| demand.limit.is_some() || scheduler.has_duration_history(label))
        .map(|label| scheduler.estimate_duration(label, demand))
        .max()
}
