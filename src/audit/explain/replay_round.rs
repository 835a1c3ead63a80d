//! Replays a recorded round to get the hosts that it excluded, which the log does not store.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Result,
    audit::lookup,
    decide::{HostExclusion, Journal, RULES_VERSION, Scheduler, TraceTarget, placement::HostId},
    engine::scheduler_at,
    event::{Event, Mode, Origin, Record},
    model::{DemandId, GrantId, RoundId},
    store::Store,
};

/// What a replay of one round established about one unit.
pub(super) struct RoundTrace {
    pub seed: u32,
    pub exclusions: BTreeMap<HostId, HostExclusion>,
}

/// Why the exclusions of a unit are unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TraceError {
    /// Another scheduler decided.
    Observed,
    /// The round precedes the exported window that the log holds.
    RoundNotInLog,
    /// The round was decided under this other version of the rules.
    RulesVersion(RoundId, u32),
    /// The replay emitted other events than the log has.
    Diverged(RoundId),
    /// No round has ended since the last request.
    RoundPending,
}

pub(super) type TraceResult = Result<RoundTrace, TraceError>;

/// Traces the grant that event `seq` made, and returns the scheduler from just before that event.
pub(super) fn trace_grant(
    store: &mut Store,
    grant: GrantId,
    seq: u64,
) -> Result<(Scheduler, TraceResult)> {
    let records = match read_round(store, seq)? {
        Ok(records) => records,
        Err(error) => return Ok((scheduler_at(store, seq - 1)?, Err(error))),
    };
    let mut scheduler = scheduler_at(store, records[0].seq - 1)?;
    let trace = trace_records(scheduler.clone(), &records, TraceTarget::Grant(grant));
    for record in &records[..records.len() - 1] {
        scheduler.fold(record).map_err(|error| error.hint("run `fairlog verify`"))?;
    }
    Ok((scheduler, trace))
}

/// Traces an ask that is pending after event `seq`, which must be the last event of a round.
pub(super) fn trace_pending_ask(
    store: &mut Store,
    demand: DemandId,
    ask: u16,
    seq: u64,
) -> Result<TraceResult> {
    let records = match read_round(store, seq)? {
        Ok(records) => records,
        Err(error) => return Ok(Err(error)),
    };
    let scheduler = scheduler_at(store, records[0].seq - 1)?;
    Ok(trace_records(scheduler, &records, TraceTarget::Pending(demand, ask)))
}

/// Reads the round that event `last_seq` is part of, from its `round` event to `last_seq`.
fn read_round(store: &mut Store, last_seq: u64) -> Result<Result<Vec<Record>, TraceError>> {
    if lookup::mode_of(store)? == Mode::Observed {
        return Ok(Err(TraceError::Observed));
    }
    let last = store.records(last_seq..=last_seq).next().transpose()?;
    match last.map(|record| record.origin) {
        Some(Origin::Decision) => {}
        Some(Origin::Observed) => return Ok(Err(TraceError::Observed)),
        Some(Origin::Carried) => return Ok(Err(TraceError::RoundNotInLog)),
        Some(Origin::Request) | None => return Ok(Err(TraceError::RoundPending)),
    }
    let Some(first) = lookup::last_of(store, &["round"], last_seq, 1)?.pop() else {
        return Ok(Err(TraceError::RoundPending));
    };
    let records: Vec<Record> = store.records(first.seq..=last_seq).try_collect()?;
    // A request's immediate consequences are decisions too, but they belong to no round.
    let is_one_round = records.iter().all(|record| record.origin == Origin::Decision);
    Ok(if is_one_round { Ok(records) } else { Err(TraceError::RoundPending) })
}

/// Replays the round that `records` begin, on the `scheduler` from just before it.
pub(super) fn trace_records(
    mut scheduler: Scheduler,
    records: &[Record],
    target: TraceTarget,
) -> TraceResult {
    let Some(Record { at, event: Event::Round(round), .. }) = records.first() else {
        return Err(TraceError::RoundPending);
    };
    // Equal events would not prove that other rules had excluded the same hosts.
    if round.rules_version != RULES_VERSION {
        return Err(TraceError::RulesVersion(round.round, round.rules_version));
    }
    let mut journal = Journal { now: *at, ..Journal::default() };
    let diverged = TraceError::Diverged(round.round);
    // The recorded round committed, so an error is a divergence too.
    let exclusions = scheduler.trace_round(round.seed, &mut journal, target).or(Err(diverged))?;
    let replayed = journal.records.iter().take(records.len()).map(|record| &record.event);
    if !replayed.eq(records.iter().map(|record| &record.event)) {
        return Err(diverged);
    }
    // The trace of a pending unit describes the end of the round.
    if matches!(target, TraceTarget::Pending(..)) && journal.records.len() > records.len() {
        return Err(TraceError::RoundPending);
    }
    Ok(RoundTrace { seed: round.seed, exclusions: exclusions.into_iter().collect() })
}
