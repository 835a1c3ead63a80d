//! Why each queue of a history waited, as far as the facts show.
//!
//! A history does not hold the other scheduler's reasons, only who had which room when. So a queue
//! is judged by its oldest job. While there is room for that job, the cause is `outside`. Once
//! another queue has taken that room, it is `turn` until the queue is served. Otherwise it is
//! `capacity`.

use std::{collections::BTreeSet, rc::Rc};

use rustc_hash::FxHashMap;

use super::fit::{FitChecker, JobShape};
use crate::{
    decide::diagnose::{WaitClass, WaitReason, WaitView, classify_wait},
    event::Waiting,
    import::history::{
        Job,
        job::{Moment, Step},
    },
    model::{Cause, Config, Name, Obstacle, Span, Timestamp},
};

/// A scheduler takes a moment to hand on a host. Room that stands free for less than this beside
/// a queue that already waits does not change its cause, or every release would be logged against
/// every queue.
const HANDOVER: Span = Span::from_secs(60);

/// A queue's cause from some moment on. Queues and takers are given by one of their jobs.
struct Change {
    at: Timestamp,
    queue: u32,
    cause: Option<Cause>,
    taker: Option<u32>,
}

#[derive(Default)]
struct Queue {
    /// The first job that it ever had.
    founder: u32,
    waiting: BTreeSet<u32>,
    /// What the oldest of them needs.
    head: Option<Rc<JobShape>>,
    /// In this instant: there was room before anything started.
    had_fit: bool,
    /// When one of its jobs last started.
    served_at: Option<Timestamp>,
    logged: Option<Cause>,
    /// Since when room has stood free, if that is not logged yet.
    free_since: Option<Timestamp>,
}

/// The facts that a history has about the oldest job of a queue.
struct HistoryView<'a> {
    shape: &'a JobShape,
    checker: &'a FitChecker<'a>,
}

impl WaitView for HistoryView<'_> {
    fn has_feasible_host(&mut self) -> bool {
        !self.shape.hosts.is_empty()
    }

    fn explain_unused_capacity(&mut self) -> Option<WaitReason> {
        self.checker.has_fit(self.shape).then(|| Cause::Outside.into())
    }
}

struct Watch<'a> {
    jobs: &'a [Job],
    checker: FitChecker<'a>,
    numbers: FxHashMap<(&'a Name, &'a Name), usize>,
    queues: Vec<Queue>,
    /// The queues that wait, or did until this instant.
    active: Vec<usize>,
    changes: Vec<Change>,
}

/// Every change of cause, in order of time.
pub fn causes<'a>(
    jobs: &'a [Job],
    timeline: &[Moment],
    config: &Config,
) -> impl Iterator<Item = (Timestamp, Waiting)> + use<'a> {
    let (numbers, queues, active, changes) = Default::default();
    let mut watch =
        Watch { jobs, checker: FitChecker::new(config), numbers, queues, active, changes };
    timeline.chunk_by(|one, next| one.at == next.at).for_each(|instant| watch.pass(instant));
    let Watch { mut changes, mut queues, .. } = watch;
    if let Some(last) = timeline.last() {
        queues.iter_mut().for_each(|queue| queue.log_free_interval(last.at, &mut changes));
    }
    changes.sort_by_key(|change| change.at);
    changes.into_iter().map(move |Change { at, queue, cause, taker }| {
        let job = &jobs[queue as usize];
        let obstacle = taker.map(|taker| &jobs[taker as usize]).map(|taker| {
            let (label, host) = (Some(taker.label().clone()), taker.hosts().first().cloned());
            Box::new(Obstacle { label, host, ..Obstacle::default() })
        });
        (
            at,
            Waiting {
                label: job.label().clone(),
                group: job.demand.group.clone(),
                cause,
                obstacle,
            },
        )
    })
}

impl Watch<'_> {
    fn pass(&mut self, instant: &[Moment]) {
        let now = instant[0].at;

        let (before, after) = instant.split_at(instant.partition_point(|m| m.step < Step::Start));
        for moment in before {
            let job = &self.jobs[moment.job as usize];
            match (moment.step, &job.observed.run) {
                (Step::End, Some(run)) => self.checker.apply_run(job, run, -1),
                (Step::End, None) => _ = self.dequeue(moment.job),
                _ if job.start().or(job.observed.end) == Some(now) => {}
                _ => self.enqueue(moment.job),
            }
        }
        for &number in &self.active {
            let queue = &mut self.queues[number];
            queue.had_fit = !after.is_empty() && queue.has_fit(&self.checker);
        }
        for moment in after.iter().filter(|moment| moment.step == Step::Start) {
            let job = &self.jobs[moment.job as usize];
            self.dequeue(moment.job).served_at = Some(now);
            if let Some(run) = job.observed.run.as_ref().filter(|_| job.observed.end != Some(now)) {
                self.checker.apply_run(job, run, 1);
            }
        }
        for &number in &self.active {
            let queue = &mut self.queues[number];

            let cause = queue.classify(&self.checker, now);
            queue.log(now, cause, &mut self.changes, |shape| {
                let starts = after.iter().filter(|moment| moment.step == Step::Start);
                starts
                    .map(|moment| moment.job)
                    .find(|job| self.checker.is_competitor(&self.jobs[*job as usize], shape))
            });
        }
        self.active.retain(|number| self.queues[*number].logged.is_some());
    }

    fn number(&mut self, index: u32) -> usize {
        let job = &self.jobs[index as usize];
        *self.numbers.entry((job.label(), &job.demand.group)).or_insert_with(|| {
            self.queues.push(Queue { founder: index, ..Queue::default() });
            self.queues.len() - 1
        })
    }

    fn dequeue(&mut self, index: u32) -> &mut Queue {
        let number = self.number(index);
        let queue = &mut self.queues[number];
        let was_oldest = queue.waiting.first() == Some(&index);
        queue.waiting.remove(&index);
        if was_oldest {
            queue.look(self.jobs, &mut self.checker);
        }
        queue
    }

    fn enqueue(&mut self, index: u32) {
        let number = self.number(index);
        let queue = &mut self.queues[number];
        if queue.logged.is_none() && queue.waiting.is_empty() {
            self.active.push(number);
        }
        queue.waiting.insert(index);
        if queue.head.is_none() {
            queue.look(self.jobs, &mut self.checker);
        }
    }
}

impl Queue {
    /// Follows a change in which job is the oldest.
    fn look(&mut self, jobs: &[Job], checker: &mut FitChecker<'_>) {
        self.head =
            self.waiting.first().map(|oldest| checker.get_or_build_shape(&jobs[*oldest as usize]));
    }

    fn has_fit(&self, checker: &FitChecker<'_>) -> bool {
        self.head.as_ref().is_some_and(|shape| checker.has_fit(shape))
    }

    fn classify(&self, checker: &FitChecker<'_>, now: Timestamp) -> Option<Cause> {
        let was_passed_over = self.had_fit || self.logged == Some(Cause::Turn);
        Some(match classify_wait(&mut HistoryView { shape: self.head.as_ref()?, checker }) {
            WaitClass::Shortage(_) if was_passed_over && self.served_at != Some(now) => Cause::Turn,
            WaitClass::Blocked(reason) | WaitClass::Shortage(reason) => reason.cause,
        })
    }

    fn log(
        &mut self,
        at: Timestamp,
        cause: Option<Cause>,
        changes: &mut Vec<Change>,
        taker: impl Fn(&JobShape) -> Option<u32>,
    ) {
        if cause == Some(Cause::Outside) && self.logged.is_some() && self.logged != cause {
            self.free_since.get_or_insert(at);
            return;
        }
        self.log_free_interval(at, changes);
        if cause != self.logged {
            let head = self.head.as_ref().filter(|_| cause == Some(Cause::Turn));
            let taker = head.and_then(|shape| taker(shape));
            changes.push(Change { at, queue: self.founder, cause, taker });
            self.logged = cause;
        }
    }

    /// Logs the stretch of free room that ends `now`, if there is one and it was long enough.
    fn log_free_interval(&mut self, now: Timestamp, changes: &mut Vec<Change>) {
        if let Some(at) = self.free_since.take().filter(|since| now - *since >= HANDOVER) {
            self.logged = Some(Cause::Outside);
            changes.push(Change { at, queue: self.founder, cause: self.logged, taker: None });
        }
    }
}
