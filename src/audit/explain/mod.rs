//! Explains why a unit went to its host, or why it can go to none.
//!
//! The log has no per-host results. Filters and weighers are evaluated on the state just before the
//! grant, and the hosts that the round excluded come from a replay of that round.

mod compare_scores;
mod evaluate_hosts;
mod format;
mod replay_round;
mod response;

use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    evaluate_hosts::{ExplainContext, UnitOutcome, select_pending_ask},
    replay_round::{trace_grant, trace_pending_ask, trace_records},
};
pub use self::{format::format_number, response::*};
use super::Moment;
use crate::{
    Error, Result,
    decide::{Journal, Request, Scheduler, TraceTarget},
    engine::scheduler_at,
    event::{Event, Record},
    model::{Demand, DemandId, GrantId, Name},
    store::Store,
};

/// What to explain: `g34`, `d12`, or a bare number for a grant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", rename = "GrantOrDemand")]
pub enum Subject {
    /// The choice of its host.
    Grant(GrantId),
    /// Its next unit if it is pending, else its first grant, else its rejection or cancellation.
    Demand(DemandId),
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let subject = text.parse().map(Self::Grant).or_else(|_| text.parse().map(Self::Demand));
        subject.map_err(|_| {
            Error::bad_input(format!("`{text}` is not a grant (g34) or a demand (d12)"))
        })
    }
}

impl TryFrom<String> for Subject {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        match subject {
            Subject::Grant(id) => id.to_string(),
            Subject::Demand(id) => id.to_string(),
        }
    }
}

/// Selects the hosts that an explanation lists.
#[derive(Clone, Debug, Default)]
pub struct ExplainOptions {
    /// The host to compare with the winner, instead of the runner-up.
    pub host: Option<Name>,
    /// The maximum number of hosts to list that passed, and that were refused. `None` lists all.
    pub limit: Option<usize>,
}

/// Explains `subject` from the events up to `moment`.
pub fn explain_subject(
    store: &mut Store,
    subject: Subject,
    moment: Moment,
    options: &ExplainOptions,
) -> Result<Explanation> {
    match subject {
        Subject::Grant(id) => explain_grant(store, id, moment, options),
        Subject::Demand(id) => explain_demand(store, id, moment, options),
    }
}

fn explain_grant(
    store: &mut Store,
    id: GrantId,
    moment: Moment,
    options: &ExplainOptions,
) -> Result<Explanation> {
    let first = store.records_of_grant(id).next().transpose()?;
    let Some(Record { seq, at, event: Event::Granted(granted), .. }) =
        first.filter(|record| record.seq <= moment.seq)
    else {
        return Err(Error::not_found(format!("there is no grant {id}"))
            .hint("`fairlog list grants` shows the latest"));
    };
    let (scheduler, trace) = trace_grant(store, id, seq)?;
    ExplainContext::for_grant(&scheduler, &granted, trace).build_explanation(at, options)
}

fn explain_demand(
    store: &mut Store,
    id: DemandId,
    moment: Moment,
    options: &ExplainOptions,
) -> Result<Explanation> {
    let mut records: Vec<Record> = store.records_of_demand(id).try_collect()?;
    records.retain(|record| record.seq <= moment.seq);
    let Some(last_seq) = records.last().map(|record| record.seq) else {
        return Err(Error::not_found(format!("there is no demand {id}"))
            .hint("`fairlog list demands` shows the latest"));
    };
    let grants = records.iter().filter_map(get_acquired_grant).collect_vec();
    let scheduler = scheduler_at(store, moment.seq)?;
    let state = scheduler.state();
    let mut explanation = if state.demands.get(&id).is_some_and(|it| it.units_waiting() > 0) {
        let ask = select_pending_ask(&scheduler, id)?;
        let trace = trace_pending_ask(store, id, ask, moment.seq)?;
        ExplainContext::for_ask(&scheduler, id, ask, UnitOutcome::Pending(trace))
            .build_explanation(state.at.max(moment.time), options)?
    } else if let Some(first) = grants.first() {
        explain_grant(store, *first, moment, options)?
    } else {
        let end = records.iter().find(|record| is_end_of_demand(record));
        let scheduler = scheduler_at(store, end.map_or(last_seq, |record| record.seq - 1))?;
        explain_ended_demand(&scheduler, id, end.map(|record| &record.event), options)?
    };
    explanation.other_grants =
        grants.into_iter().filter(|id| Some(*id) != explanation.grant).collect();
    Ok(explanation)
}

/// Explains a demand that never had a grant. `scheduler` is from just before its `end` event.
fn explain_ended_demand(
    scheduler: &Scheduler,
    id: DemandId,
    end: Option<&Event>,
    options: &ExplainOptions,
) -> Result<Explanation> {
    let outcome = match end {
        Some(Event::Rejected(rejected)) => UnitOutcome::Rejected(rejected),
        _ => UnitOutcome::Cancelled,
    };
    ExplainContext::for_ask(scheduler, id, select_pending_ask(scheduler, id)?, outcome)
        .build_explanation(scheduler.state().at, options)
}

/// Returns the grant that `record` gives to a demand, whether new or warm.
fn get_acquired_grant(record: &Record) -> Option<GrantId> {
    match &record.event {
        Event::Granted(granted) => Some(granted.grant),
        Event::Claimed(claimed) => Some(claimed.grant),
        _ => None,
    }
}

fn is_end_of_demand(record: &Record) -> bool {
    matches!(record.event, Event::Rejected(_) | Event::Cancelled(_))
}

/// Explains the outcome of `demand` if it were submitted at `now`, before a round with `seed`.
pub fn preview_demand(
    store: &mut Store,
    demand: Demand,
    seed: u32,
    now: Moment,
    options: &ExplainOptions,
) -> Result<Explanation> {
    let initial = scheduler_at(store, now.seq)?;
    let id = initial.state().last_demand.next();
    let is_own = |record: &Record| record.event.demand() == Some(id);
    let create_journal = || Journal { now: now.time, ..Journal::default() };

    let (mut submitted, mut request) = (initial.clone(), create_journal());
    submitted.submit(Request::Demand(vec![Demand { key: None, ..demand }]), &mut request)?;
    if let Some(index) = request.records.iter().position(|it| is_own(it) && is_end_of_demand(it)) {
        let scheduler = fold_records(initial, &request.records[..index])?;
        return explain_ended_demand(&scheduler, id, Some(&request.records[index].event), options);
    }

    // Other demands may be served first, so only the round itself can tell what to trace.
    let (mut decided, mut round) = (submitted.clone(), create_journal());
    decided.round(seed, &mut round)?;
    let records = round.records;
    let Some(index) = records.iter().position(|it| is_own(it) && get_acquired_grant(it).is_some())
    else {
        let ask = select_pending_ask(&decided, id)?;
        let trace = trace_records(submitted, &records, TraceTarget::Pending(id, ask));
        return ExplainContext::for_ask(&decided, id, ask, UnitOutcome::Pending(trace))
            .build_explanation(decided.state().at, options);
    };
    match &records[index].event {
        Event::Granted(granted) => {
            let target = TraceTarget::Grant(granted.grant);
            let trace = trace_records(submitted.clone(), &records, target);
            let scheduler = fold_records(submitted, &records[..index])?;
            ExplainContext::for_grant(&scheduler, granted, trace)
                .build_explanation(records[index].at, options)
        }
        // A round builds warm grants last, so the claimed one is in the store.
        claim => explain_grant(store, claim.grant().expect("a claim has a grant"), now, options),
    }
}

fn fold_records(mut scheduler: Scheduler, records: &[Record]) -> Result<Scheduler> {
    for record in records {
        scheduler.fold(record)?;
    }
    Ok(scheduler)
}
