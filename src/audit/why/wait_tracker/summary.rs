//! The figures that one pass over a window gathers.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, VecDeque, hash_map::Entry},
};

use rustc_hash::FxHashMap;

use crate::{
    audit::why::{
        Bucket, Edit, LaunchFailure, LongestWait, Pass, Queue, Revision, Share, Starvation,
        WaitStats, Window, is_passed_over,
    },
    model::{Cause, DemandId, Name, Obstacle, Order, Refusal, RoundId, Span, Timestamp},
};

/// One number for each cause.
pub(in crate::audit) type ByCause<T> = [T; Cause::ALL.len()];

/// The parts of a timeline.
const BUCKET_COUNT: i64 = 60;

/// A subject that lost this many contests, and this many for each that it won, was not waiting for
/// a full pool, however long the pool had been full before.
const PASS_COUNT_THRESHOLD: u64 = 10;

/// Less waiting than this shows only how fast the commands ran, so the present cause says more.
const SHORT_WAIT_THRESHOLD: Span = Span::from_secs(2);

#[derive(Default)]
pub(in crate::audit) struct WaitSummary {
    /// Whether the subject asked for, waited for or had anything.
    pub seen: bool,
    pub split: CauseDurations,
    /// By cause and label: the total length of the intervals, and the longest of them.
    pub(super) intervals: FxHashMap<(Cause, Name), (Span, WaitInterval)>,
    pub timeline: Timeline,
    pub starvations: Starvations,
    pub longest: Option<LongestWait>,
    pub without_grant: Span,
    pub ineligible: Span,
    /// What another scheduler last said of its jobs that waited, with how long they did.
    pub reasons: FxHashMap<Name, Span>,
    pub granted: u64,
    pub granted_in_contest: u64,
    pub passed_over: u64,
    /// By label, group and user.
    pub rivals: FxHashMap<(Name, Name, Name), u64>,
    /// The latest last.
    pub passes: VecDeque<Pass>,
    pub first_pass: Option<Pass>,
    pub rejected: u64,
    pub refusal: Option<Refusal>,
    pub preempted: u64,
    /// By preemptor: how many of the subject's grants it took, and when it took the last.
    pub preemptors: FxHashMap<DemandId, (u64, Timestamp)>,
    /// In order of time. Empty unless the tracker tracks capacity.
    pub preemption_waits: Vec<PreemptionWait>,
    pub failed_launches: u64,
    pub last_launch_failure: Option<LaunchFailure>,
    /// Never empty.
    pub epochs: Vec<Epoch>,
    pub waiting: Vec<Queue>,
}

impl WaitSummary {
    /// The cause with the most time, and then the most rounds.
    pub fn main_cause(&self) -> Option<Cause> {
        let ranked = self.split.ranked();
        let lost = self.passed_over >= PASS_COUNT_THRESHOLD * self.granted_in_contest.max(1);
        let rejection = self.refusal.as_ref().map(|refusal| match refusal {
            Refusal::Group { .. } => Cause::Quota,
            _ => Cause::NoHost,
        });
        let is_present =
            |cause: &&Cause| self.waiting.iter().any(|queue| queue.cause == Some(**cause));
        let present =
            ranked.iter().find(is_present).filter(|_| self.split.total() < SHORT_WAIT_THRESHOLD);
        match present.or(ranked.first()).copied() {
            Some(Cause::Capacity) if lost => ranked
                .iter()
                .copied()
                .find(|cause| is_passed_over(*cause))
                .or(Some(Cause::Capacity)),
            first => first.or(rejection),
        }
    }

    /// Returns the longest interval of the label that waited longest for `cause`.
    pub fn find_main_interval(&self, cause: Cause) -> Option<&WaitInterval> {
        let labels = self.intervals.values().filter(|(_, longest)| longest.cause == cause);
        let main =
            labels.max_by_key(|(total, it)| (*total, it.weight(), it.last_seq, Reverse(&it.label)));
        main.map(|(_, longest)| longest)
    }

    pub fn shares(&self) -> Vec<Share> {
        let seconds = self.split.rounded();
        let share = |cause: Cause| Share {
            cause,
            seconds: seconds[cause as usize],
            rounds: self.split.rounds[cause as usize],
            obstacle: self.find_main_interval(cause).map_or_default(|it| it.obstacle.clone()),
            meaning: String::new(),
        };
        self.split.ranked().into_iter().map(share).collect()
    }

    pub fn longest_wait(&self) -> Span {
        self.longest.as_ref().map_or(Span::ZERO, |wait| wait.until - wait.since)
    }

    pub fn foreign_reason(&self) -> Option<Name> {
        let reasons = self.reasons.iter().filter(|(_, waited)| **waited > Span::ZERO);
        reasons.max_by_key(|(reason, waited)| (*waited, *reason)).map(|(reason, _)| reason.clone())
    }

    pub fn revisions(&self) -> impl Iterator<Item = &Revision> {
        self.epochs.iter().filter_map(|epoch| epoch.revision.as_ref())
    }

    pub(super) fn get_current_stats(&mut self) -> &mut WaitStats {
        &mut self.epochs.last_mut().expect("a summary starts with an epoch").stats
    }

    pub(super) fn record_wait(&mut self, wait: LongestWait) {
        let length = |wait: &LongestWait| (wait.until - wait.since, wait.ongoing);
        let longest = self.longest.as_ref().map_or((Span::ZERO, false), length);
        if length(&wait) > longest {
            self.longest = Some(wait);
        }
    }

    pub(super) fn record_preemptor(&mut self, id: DemandId, grant_count: u64, at: Timestamp) {
        let (total, last_at) = self.preemptors.entry(id).or_default();
        (*total, *last_at) = (*total + grant_count, at.max(*last_at));
    }

    pub(super) fn record_interval(&mut self, interval: WaitInterval) {
        let length = interval.until - interval.since;
        match self.intervals.entry((interval.cause, interval.label.clone())) {
            Entry::Vacant(entry) => _ = entry.insert((length, interval)),
            Entry::Occupied(entry) => {
                let (total, longest) = entry.into_mut();
                *total += length;
                if interval.weight() >= longest.weight() {
                    *longest = interval;
                }
            }
        }
    }
}

/// Waiting by cause.
#[derive(Clone, Debug, Default)]
pub(in crate::audit) struct CauseDurations {
    millis: ByCause<f64>,
    total: Span,
    pub rounds: ByCause<u64>,
    /// Breaks the last tie, for the cause that came later.
    pub latest: Option<Cause>,
}

impl CauseDurations {
    /// Adds `time`, shared evenly among some `queues` of each cause.
    pub fn add(&mut self, time: Span, queues: &ByCause<u32>) {
        let each = time.millis() as f64 / f64::from(queues.iter().sum::<u32>());
        self.millis
            .iter_mut()
            .zip(queues)
            .for_each(|(sum, count)| *sum += each * f64::from(*count));
        self.total += time;
    }

    pub fn total(&self) -> Span {
        self.total
    }

    /// The causes that it has had, the greatest first.
    pub fn ranked(&self) -> Vec<Cause> {
        let weight = |cause: &Cause| {
            let (millis, rounds) = (self.millis[*cause as usize], self.rounds[*cause as usize]);
            (millis.round() as i64, rounds, self.latest == Some(*cause))
        };
        let mut causes = Cause::ALL.to_vec();
        causes.retain(|cause| weight(cause) > (0, 0, false));
        causes.sort_by_key(|cause| Reverse(weight(cause)));
        causes
    }

    /// In whole milliseconds that add up to the total.
    fn rounded(&self) -> ByCause<Span> {
        let (mut exact, mut given) = (0.0, 0);
        let last = self.millis.iter().rposition(|millis| *millis > 0.0);
        std::array::from_fn(|index| {
            exact += self.millis[index];
            let due = if Some(index) >= last { self.total.millis() } else { exact.round() as i64 };
            Span::from_millis(due - std::mem::replace(&mut given, due))
        })
    }
}

/// An interval in which one queue waited for one cause.
#[derive(Clone, Debug)]
pub(in crate::audit) struct WaitInterval {
    pub label: Name,
    pub group: Name,
    pub cause: Cause,
    pub obstacle: Obstacle,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The ends of the first and last rounds that left it waiting so.
    pub first_seq: u64,
    pub last_seq: u64,
    /// Whether it lasts to the end of the window.
    pub ongoing: bool,
}

impl WaitInterval {
    /// Orders intervals by duration, then by number of events.
    fn weight(&self) -> (Span, u64) {
        (self.until - self.since, self.last_seq.saturating_sub(self.first_seq))
    }
}

/// An interval in which `demand` waited with preemption on, and the state was that after event `seq`.
#[derive(Clone, Copy, Debug)]
pub(in crate::audit) struct PreemptionWait {
    pub seq: u64,
    pub demand: DemandId,
    pub since: Timestamp,
    pub until: Timestamp,
}

/// The time under one config revision.
#[derive(Default)]
pub(in crate::audit) struct Epoch {
    /// Absent for the config that the window opens with.
    pub revision: Option<Revision>,
    pub seq: u64,
    pub edits: Vec<Edit>,
    /// The settings of those edits.
    pub settings: BTreeSet<String>,
    /// The labels that it left with less capacity on the hosts that could serve them.
    pub narrowed: BTreeSet<Name>,
    pub order: Order,
    pub stats: WaitStats,
}

/// Intervals of waiting with no grant in them.
#[derive(Default)]
pub(in crate::audit) struct Starvations {
    /// Each is longer than all before it, so the first to reach any length is among them.
    records: Vec<Starvation>,
    open: Option<Starvation>,
    most_passes: u64,
}

impl Starvations {
    /// Starts one, unless one is going on.
    pub fn begin(&mut self, at: Timestamp, round: RoundId) {
        self.open.get_or_insert(Starvation {
            since: at,
            until: at,
            round,
            passed_over: 0,
            ongoing: false,
        });
    }

    pub fn pass_over(&mut self, times: u64) {
        if let Some(open) = &mut self.open {
            open.passed_over += times;
            self.most_passes = self.most_passes.max(open.passed_over);
        }
    }

    pub fn end(&mut self, until: Timestamp, ongoing: bool) {
        let Some(open) = self.open.take() else { return };
        let starvation = Starvation { until, ongoing, ..open };
        let weight = |starvation: &Starvation| {
            (starvation.length(), starvation.passed_over, starvation.ongoing)
        };
        if self.longest().is_none_or(|longest| weight(&starvation) > weight(longest)) {
            self.records.push(starvation);
        }
    }

    pub fn longest(&self) -> Option<&Starvation> {
        self.records.last()
    }

    pub fn first_of(&self, length: Span) -> Option<&Starvation> {
        self.records.iter().find(|starvation| starvation.length() >= length)
    }

    pub fn most_passes(&self) -> u64 {
        self.most_passes
    }
}

/// The window in equal parts.
#[derive(Default)]
pub(in crate::audit) struct Timeline {
    since: Timestamp,
    until: Timestamp,
    width: i64,
    parts: Vec<Part>,
}

#[derive(Clone, Default)]
pub(super) struct Part {
    split: CauseDurations,
    pub granted: u64,
    pub passed_over: u64,
}

impl Timeline {
    pub(super) fn new(window: Window) -> Self {
        let (since, until) = (window.from.time, window.to.time);
        let length = (until - since).millis().max(1);
        let width = (length + BUCKET_COUNT - 1) / BUCKET_COUNT;
        let parts = vec![Part::default(); ((length + width - 1) / width) as usize];
        Self { since, until, width, parts }
    }

    pub(super) fn at(&mut self, time: Timestamp) -> &mut Part {
        let index = ((time - self.since).millis() / self.width) as usize;
        let last = self.parts.len() - 1;
        &mut self.parts[index.min(last)]
    }

    pub(super) fn add(&mut self, mut from: Timestamp, to: Timestamp, queues: &ByCause<u32>) {
        while from < to {
            let left = self.width - (from - self.since).millis() % self.width;
            let time = Span::from_millis(left).min(to - from);
            self.at(from).split.add(time, queues);
            from = from + time;
        }
    }

    pub fn buckets(&self) -> Vec<Bucket> {
        let start =
            |index: i64| (self.since + Span::from_millis(self.width * index)).min(self.until);
        let bucket = |(index, part): (i64, &Part)| {
            let waited = Cause::ALL.iter().copied().zip(part.split.rounded());
            Bucket {
                since: start(index),
                until: start(index + 1),
                waited_s: waited.filter(|(_, time)| *time > Span::ZERO).collect(),
                granted: part.granted,
                passed_over: part.passed_over,
            }
        };
        (0..).zip(&self.parts).map(bucket).collect()
    }
}
