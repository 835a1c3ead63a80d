//! When it went wrong, and which setting did it.

mod policy;
mod search;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    policy::{Blame, Harm, Judge, Side, blame},
    search::{Answer, Search},
};
use super::{
    Window,
    lookup::{first_value, is_true, last_round},
    why::{
        self, Edit, Onset, Revision, Step, Subject,
        words::{count, time},
    },
};
use crate::{
    Error, Result,
    engine::state_at,
    event::{Event, Record},
    model::{RoundId, Span, Timestamp},
    store::Store,
};

/// A query is cheap enough to try at every one of this many rounds, which finds the true first.
const SCANNED: u64 = 500;

/// How many of a round's events an answer holds.
const EVENTS: usize = 12;

/// The first bad round.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bisection {
    /// The round. Null: none was found.
    pub round: Option<RoundId>,
    /// When it ran.
    pub at: Option<Timestamp>,
    /// The conclusion, in a few sentences.
    pub verdict: Vec<String>,
    /// Which search was run.
    pub search: Search,
    /// How many rounds it looked at.
    pub tried: u64,
    /// The first of the round's events, with the requests that led to it.
    pub events: Vec<Record>,
    /// How many more there are.
    pub more_events: u64,
    /// The last config change before it.
    pub last_change: Option<Revision>,
    /// For a starved label: the config change that `why` blames.
    pub onset: Option<Onset>,
    /// What to run next.
    pub next: Vec<Step>,
}

/// The first round in `window` at which the first value of `sql` is true.
pub fn by_query(store: &mut Store, window: Window, sql: &str, scan: bool) -> Result<Bisection> {
    let (first, last) = rounds(store, window)?;
    let mut found = by_test(store, window, scan || last - first < SCANNED, |store, round| {
        let Some((_, seq)) = store.round_span(round)? else { return Ok(Answer::Skip) };
        Ok(if is_true(&first_value(store, sql, Some(seq))?) { Answer::Bad } else { Answer::Good })
    })?;
    if found.search != Search::Scan {
        let until = found.round.map(|round| format!("--at={round}"));
        let since = window.asked.0.map(|since| format!("--since={since}"));
        let words = ["bisect", "--bad", sql, "--scan"]
            .map(String::from)
            .into_iter()
            .chain(since)
            .chain(until);
        found.next.push(Step::new(words, "try every round, to find the true first"));
    }
    Ok(found)
}

/// The first round in `window` that `test` finds bad. With `scan`, every round is tried in order.
pub fn by_test(
    store: &mut Store,
    window: Window,
    scan: bool,
    mut test: impl FnMut(&mut Store, RoundId) -> Result<Answer>,
) -> Result<Bisection> {
    let (first, last) = rounds(store, window)?;
    let found = search::first_bad(first, last, scan, |round| test(store, RoundId(round)))?;
    let all = count(last - first + 1, "round");
    let mut bisection = Bisection::at(store, found.bad.map(RoundId), found.search, found.tried)?;
    let (tried, how) = (found.tried, found.search);
    let lead = match bisection.round.zip(bisection.at) {
        Some((round, at)) => format!("The first bad round is {round}, at {}.", time(at)),
        None if how == Search::Scan => format!("None of the {all} is bad."),
        None => "No bad round was found.".to_owned(),
    };
    let method = match (how, bisection.round) {
        (Search::Scan, None) => None,
        (Search::Scan, _) => {
            Some("Every round before it was tried, so it is the true first.".to_owned())
        }
        (Search::Binary, _) => Some(format!(
            "A binary search tried {tried} of {all}. It assumes that bad stays bad; --scan tries them all."
        )),
        (Search::Sampled, _) => Some(format!(
            "The last round is not bad, so {tried} of {all} were sampled, and a short bad spell could lie between them; --scan tries them all."
        )),
    };
    let skipped = (found.skipped > 0).then(|| {
        format!(
            "It could also be one of the {} just before it that could not be tested.",
            count(found.skipped, "round")
        )
    });
    let status = |round: RoundId| {
        Step::new(["status", "--at", &round.to_string()], "the pool just after it")
    };
    bisection.next.extend(bisection.round.map(status));
    bisection.verdict.splice(..0, [Some(lead), method, skipped].into_iter().flatten());
    Ok(bisection)
}

/// The first round by which `subject` had waited for `length` and been given nothing.
pub fn by_starvation(
    store: &mut Store,
    window: Window,
    subject: &Subject,
    length: Span,
) -> Result<Bisection> {
    let (first, last) = rounds(store, window)?;
    let (tally, state) = why::tally(store, subject, window)?;
    if !tally.seen {
        subject.check_known(store, &state)?;
    }
    let Some(starvation) = tally.starvations.first_of(length) else {
        let mut none = Bisection::at(store, None, Search::Scan, last - first + 1)?;
        let longest = tally.starvations.longest().map_or(Span::ZERO, why::Starvation::length);
        none.verdict = vec![format!(
            "{subject:#} never waited {length} with no grant. The longest was {longest}."
        )];
        return Ok(none);
    };
    let starved_at = starvation.since + length;
    let before = store.seq_at(starved_at - Span::from_millis(1))?;
    let round = last_round(store, before)?.next().max(starvation.round).min(RoundId(last));
    let mut found =
        Bisection::at(store, Some(round), Search::Scan, round.0.saturating_sub(first) + 1)?;
    let end = match starvation.ongoing {
        true => format!("has lasted {} so far", starvation.length()),
        false => format!("lasted {}", starvation.length()),
    };
    let when = match found.at.filter(|at| *at >= starved_at) {
        Some(at) => format!("The first bad round is {round}, at {}: by then", time(at)),
        None => format!("No round has run since {round}, and by {}", time(starved_at)),
    };
    let lead = format!(
        "{when} {subject} had waited {length} with no grant. That wait began at {}, and {end}. Every round was read, so it is the true first.",
        starvation.start()
    );
    found.verdict.insert(0, lead);
    found.onset = why::onset::find(&tally).filter(|onset| onset.revision.at <= starved_at);
    if let Some(onset) = &found.onset {
        let number = onset.revision.revision;
        if found.last_change.as_ref().is_some_and(|last| last.revision == number) {
            found.verdict.pop();
        }
        found.verdict.push(why::describe_onset(onset));
        let latest = found.last_change.as_ref().map_or(number, |last| last.revision);
        let (good, bad) = ((number - 1).to_string(), latest.to_string());
        let name = subject.label.as_ref().or(subject.group.as_ref());
        found.next.extend(name.map(|name| {
            let words = [
                "bisect",
                "--policy",
                &good,
                &bad,
                "--starved",
                name,
                "--for",
                &length.to_string(),
            ];
            Step::new(words, "prove it by replay")
        }));
    }
    let words = ["why".to_owned()]
        .into_iter()
        .chain(subject.arguments())
        .chain(["--at".into(), round.to_string()]);
    found.next.push(Step::new(words, "why it waited"));
    Ok(found)
}

impl Bisection {
    /// With what happened in `round`, and a sentence on the last config change before it.
    fn at(store: &mut Store, round: Option<RoundId>, search: Search, tried: u64) -> Result<Self> {
        let mut found = Self {
            round,
            at: None,
            verdict: Vec::new(),
            search,
            tried,
            events: Vec::new(),
            more_events: 0,
            last_change: None,
            onset: None,
            next: Vec::new(),
        };
        let span = round.map(|round| store.round_span(round)).transpose()?.flatten();
        let Some((round, (start, end))) = round.zip(span) else { return Ok(found) };
        let previous = store.round_span(RoundId(round.0 - 1))?.map_or(0, |(_, end)| end);
        let from = (previous + 1).max(start.saturating_sub(EVENTS as u64 / 2));
        found.at = Some(store.time_of(start)?);
        found.events = store.records(from..=end).take(EVENTS).collect::<Result<_>>()?;
        found.more_events = end - previous - found.events.len() as u64;
        found.last_change = last_change(store, start)?;
        found.verdict.push(match &found.last_change {
            Some(Revision { revision: number, at, actor, summary, .. }) => format!(
                "The last config change before it is revision {number}, by {actor} at {}: {summary}.",
                time(*at)
            ),
            None => "The config had not changed since it was first applied.".into(),
        });

        Ok(found)
    }
}

/// The last revision before event `seq`, other than the first of the log.
fn last_change(store: &mut Store, seq: u64) -> Result<Option<Revision>> {
    let revisions = store.records_by_kind("configured");
    let earlier = revisions.take_while(|record| !record.as_ref().is_ok_and(|it| it.seq > seq));
    let Some(record) = earlier.skip(1).last().transpose()? else { return Ok(None) };
    let Event::Configured(configured) = &record.event else { return Ok(None) };
    let mut state = state_at(store, record.seq - 1)?;
    let old = state.config.clone();
    state.apply(&record)?;
    Ok(Some(Revision::of(&record, &state, &Edit::of_revision(configured, &old, &state.config))))
}

/// The first and last round of a window.
fn rounds(store: &mut Store, window: Window) -> Result<(u64, u64)> {
    let first = last_round(store, window.from.seq)?.0 + 1;
    let last = last_round(store, window.to.seq)?.0;
    if last < first {
        return Err(Error::not_found("there is no round to search"));
    }
    Ok((first, last))
}
