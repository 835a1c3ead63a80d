//! What is starving or starved, worst first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Starvation, Step, Subject, Window,
    wait_tracker::{ByCause, CauseDurations, Starvations},
    words,
};
use crate::{
    Result,
    engine::state_at,
    event::{Event, Granted, Record},
    model::{Cause, GrantState, Name, RoundId, Span, Timestamp, named},
    state::{LiveDemand, State},
    store::Store,
};

/// Every queue that waited.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Survey {
    /// The conclusion, in a few sentences.
    pub verdict: Vec<String>,
    /// The start of the window.
    pub since: Timestamp,
    /// Its end.
    pub until: Timestamp,
    /// The queues, by their longest wait.
    pub queues: Vec<Starved>,
    /// What to run next.
    pub next: Vec<Step>,
}

/// How one queue waited.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Starved {
    /// Its label.
    pub label: Name,
    /// Its group. Null: the root.
    #[serde(with = "crate::model::or_null")]
    #[schemars(with = "Option<Name>")]
    pub group: Name,
    /// All of this in a sentence.
    pub summary: String,
    /// The cause that it waited for longest.
    pub cause: Cause,
    /// The longest that one demand, or unmet min-ready, waited or has waited so far.
    pub longest_wait_s: Span,
    /// How long it waited in all.
    pub waited_s: Span,
    /// The longest that it waited and was given nothing.
    pub longest_starvation: Option<Starvation>,
    /// The grants that it got.
    pub granted: u64,
    /// Why it waits at the end of the window, if it does.
    pub cause_now: Option<Cause>,
    /// How long the oldest of what waits then has waited.
    pub oldest_wait_s: Option<Span>,
}

impl Starved {
    fn summary(&self) -> String {
        let (name, wait, cause) = (self.subject(), self.longest_wait_s, self.cause);
        let meaning = words::meaning(cause);
        match self.oldest_wait_s == Some(wait) {
            true => {
                format!("{name} has waited {wait}, and still does, because {meaning} ({cause}).")
            }
            false => format!("{name} waited up to {wait} because {meaning} ({cause})."),
        }
    }

    fn subject(&self) -> Subject {
        let group = named(&self.group).cloned();
        Subject { label: Some(self.label.clone()), group, ..Subject::default() }
    }
}

#[derive(Default)]
struct Queue {
    cause: Option<(Cause, Timestamp)>,
    split: CauseDurations,
    starvations: Starvations,
    /// When it last began to wait or was served.
    starvation_since: Timestamp,
    longest: Span,
    oldest: Option<Span>,
    granted: u64,
}

impl Queue {
    fn wait(&mut self, cause: Option<Cause>, at: Timestamp, round: RoundId) {
        match std::mem::replace(&mut self.cause, cause.map(|cause| (cause, at))) {
            Some((old, since)) => {
                let mut one = ByCause::default();
                one[old as usize] = 1;
                self.split.add(at - since, &one);
            }
            None => self.starvation_since = at,
        }
        match cause {
            Some(cause) => {
                self.split.latest = Some(cause);
                self.starvations.begin(at, round);
            }
            None => self.starvations.end(at, false),
        }
    }

    fn serve(&mut self, at: Timestamp, round: RoundId) {
        self.granted += 1;
        self.starvation_since = at;
        self.starvations.end(at, false);
        if self.cause.is_some() {
            self.starvations.begin(at, round);
        }
    }
}

#[derive(Default)]
struct Queues(FxHashMap<(Name, Name), Queue>);

impl Queues {
    fn get(&mut self, label: &Name, group: &Name) -> &mut Queue {
        self.0.entry((label.clone(), group.clone())).or_default()
    }

    /// Sees an event before it is folded into `state`.
    fn see(&mut self, state: &State, Record { at, event, .. }: &Record) {
        let live = || state.demands.get(&event.demand()?);
        let (label, live) = match event {
            Event::Waiting(it) => {
                return self.get(&it.label, &it.group).wait(it.cause, *at, state.last_round);
            }
            Event::Cancelled(_) => {
                return live().iter().for_each(|live| self.note_wait(live, *at, false));
            }
            Event::Granted(Granted { state: GrantState::Building, .. }) => return,
            Event::Granted(granted) => (&granted.label, live()),
            Event::Claimed(claimed) => (&claimed.label, live()),
            Event::Launched(launched) => match state.grants.get(&launched.grant) {
                Some(grant) => (&grant.label, grant.demand.and_then(|id| state.demands.get(&id))),
                None => return,
            },
            _ => return,
        };
        let queue =
            self.get(label, &live.map(|live| live.demand.group.clone()).unwrap_or_default());
        queue.serve(*at, state.last_round);
        queue.longest =
            queue.longest.max(live.map_or(Span::ZERO, |live| *at - live.waiting_since()));
    }

    fn note_wait(&mut self, live: &LiveDemand, at: Timestamp, ongoing: bool) {
        let wait = at - live.waiting_since();
        for (ask, _) in live.asks_waiting() {
            let queue = self.get(&ask.label, &live.demand.group);
            queue.longest = queue.longest.max(wait);
            queue.oldest = queue.oldest.max(ongoing.then_some(wait));
        }
    }
}

/// How every queue waited within `window`.
pub fn survey(store: &mut Store, window: Window) -> Result<Survey> {
    let (since, until) = (window.from.time, window.to.time);
    let mut state = state_at(store, window.from.seq)?;
    let mut queues = Queues::default();
    for (label, groups) in &state.waits {
        for (group, wait) in groups {
            queues.get(label, group).wait(Some(wait.cause), since, state.last_round);
        }
    }
    window.read(store, |record| {
        queues.see(&state, record);
        state.apply(record)
    })?;
    state.demands.values().for_each(|live| queues.note_wait(live, until, true));

    let rows = queues.0.into_iter().filter_map(|((label, group), mut queue)| {
        let (cause_now, unserved) =
            (queue.cause.map(|(cause, _)| cause), until - queue.starvation_since);
        queue.starvations.end(until, true);
        queue.wait(None, until, state.last_round);
        let starvation = queue.starvations.longest().cloned();
        let has_stock =
            group.is_empty() && state.config.labels.get(&label).is_some_and(|it| it.min_ready > 0);
        let of_stock =
            starvation.as_ref().filter(|_| has_stock).map_or(Span::ZERO, Starvation::length);
        let oldest_wait_s = cause_now.map(|_| queue.oldest.unwrap_or(unserved));
        Some(Starved {
            summary: String::new(),
            cause: *queue.split.ranked().first()?,
            longest_wait_s: queue.longest.max(of_stock).max(oldest_wait_s.unwrap_or_default()),
            waited_s: queue.split.total(),
            longest_starvation: starvation,
            granted: queue.granted,
            cause_now,
            oldest_wait_s,
            label,
            group,
        })
    });
    let mut queues: Vec<Starved> = rows.collect();
    queues.sort_by_cached_key(|it| {
        (Reverse((it.longest_wait_s, it.waited_s)), it.label.clone(), it.group.clone())
    });
    queues.iter_mut().for_each(|queue| queue.summary = queue.summary());
    let (verdict, next) = conclude(&queues, window);
    Ok(Survey { verdict, since, until, queues, next })
}

fn conclude(queues: &[Starved], window: Window) -> (Vec<String>, Vec<Step>) {
    let Some(worst) = queues.first() else { return (vec!["Nothing waited.".into()], Vec::new()) };
    let step = |queue: &Starved, purpose: &str| Step {
        command: [vec!["why".into()], queue.subject().arguments(), window.flags()].concat(),
        purpose: purpose.into(),
    };
    let mut next = vec![step(worst, "the whole story")];
    let mut verdict = vec![format!("Worst: {}", worst.summary)];
    if worst.oldest_wait_s == Some(worst.longest_wait_s) {
        return (verdict, next);
    }
    let waiting = queues.iter().filter_map(|it| Some((it, it.oldest_wait_s?, it.cause_now?)));
    match waiting.min_by_key(|(_, wait, _)| Reverse(*wait)) {
        Some((queue, wait, cause)) => {
            verdict.push(format!(
                "Of what still waits, {} has waited longest: {wait} ({cause}).",
                queue.subject()
            ));
            next.extend((!std::ptr::eq(queue, worst)).then(|| step(queue, "what waits now")));
        }
        None => verdict.push("Nothing waits now.".into()),
    }
    (verdict, next)
}
