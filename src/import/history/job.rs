//! One row of a workload or history, once it is read.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{
    decide::capacity::divide_resources,
    model::{Ask, Demand, Name, Outcome, Resources, Span, Timestamp},
};

/// The label of jobs whose history gives them none.
pub(super) const LABEL: Name = Name::new_static("job");

/// A demand with its time of arrival and its length of use.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// When it began to wait.
    pub at: Timestamp,
    /// What it asked for.
    pub demand: Demand,
    /// How long it really runs. Absent: for ever.
    pub duration: Option<Span>,
    /// What the other scheduler did with it. Empty in a workload.
    pub observed: Observed,
}

/// What another scheduler did with a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    /// Absent: it never started.
    pub run: Option<Run>,
    /// When it ended or was withdrawn. Absent: it still ran or waited when the history was saved.
    pub end: Option<Timestamp>,
}

/// A job's time on its hosts.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// When it got its room.
    pub start: Timestamp,
    /// Whether the history says when it was submitted. If not, it is taken to arrive as it starts.
    pub wait_known: bool,
    /// Where it ran. Empty: the history does not say.
    pub hosts: Arc<[Name]>,
    /// What it was given, on all those hosts together.
    pub resources: Resources,
    /// How it ended, if it has.
    pub outcome: Outcome,
    /// The other scheduler's word for that, where the outcome does not say it all.
    pub reason: Option<Name>,
}

impl Job {
    pub(super) fn label(&self) -> &Name {
        &self.demand.asks[0].label
    }

    /// Its id in the history. Empty: it has none.
    pub(super) fn id(&self) -> &str {
        self.demand.foreign.as_ref().map_or("", |foreign| &foreign.id)
    }

    pub(super) fn submitted_at(&self) -> Timestamp {
        self.demand.foreign.as_ref().and_then(|foreign| foreign.submitted_at).unwrap_or(self.at)
    }

    pub(super) fn start(&self) -> Option<Timestamp> {
        self.observed.run.as_ref().map(|run| run.start)
    }

    pub(super) fn hosts(&self) -> &[Name] {
        self.observed.run.as_ref().map_or(&[], |run| &run.hosts)
    }

    /// Becomes `other`, which is the same job, if that has got further, or has got as far and
    /// `is_corrected`. Says whether it had.
    pub(super) fn update(&mut self, other: Self, is_corrected: bool) -> bool {
        let progress = |job: &Self| (job.start().is_some(), job.observed.end.is_some());
        let is_newer = (progress(&other), is_corrected) > (progress(self), false);
        // One that still waits may have become eligible, or be known to be held for longer.
        if is_newer || progress(self) == (false, false) {
            *self = other;
        }
        is_newer
    }
}

/// The sizes met so far. A history has few, and its jobs share one copy of each.
#[derive(Debug, Default)]
pub(super) struct SharedSizes(FxHashSet<Resources>);

impl SharedSizes {
    pub fn share(&mut self, size: &Resources) -> Resources {
        self.0.get(size).cloned().unwrap_or_else(|| {
            self.0.insert(size.clone());
            size.clone()
        })
    }
}

/// The last moment that `jobs` tell of.
pub(super) fn horizon(jobs: &[Job]) -> Timestamp {
    let last = |job: &Job| job.observed.end.or(job.start()).unwrap_or(job.submitted_at());
    jobs.iter().map(last).max().unwrap_or_default()
}

/// Puts jobs in order of arrival. One that is not eligible yet arrives as the history ends.
pub(super) fn put_in_order(jobs: &mut [Job]) {
    let horizon = horizon(jobs);
    jobs.iter_mut().for_each(|job| job.at = job.at.min(horizon));
    jobs.sort_by_cached_key(|job| job.at);
}

/// Makes a job that spanned several hosts a gang with one unit for each, so that fairlog can place
/// it. Any other demand is left as it is.
pub fn spread_over_hosts(demand: &mut Demand) {
    let nodes = demand.foreign.as_ref().and_then(|foreign| foreign.hosts);
    if let (Some(nodes), [ask @ Ask { count: 1, .. }]) = (nodes, &mut demand.asks[..]) {
        (ask.count, ask.resources) = (nodes, divide_resources(&ask.resources, nodes as usize));
        demand.gang = true;
    }
}

/// What can happen to a job, in the order that it does within one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    End,
    Arrive,
    Start,
    /// The end of a run, or of a wait for none, that began in this same instant.
    EndAtOnce,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub at: Timestamp,
    pub step: Step,
    /// Its place among the jobs.
    pub job: u32,
}

/// All that was observed of `jobs`, in order.
pub(super) fn timeline(jobs: &[Job]) -> Vec<Moment> {
    let mut moments = Vec::with_capacity(jobs.len() * 3);
    for (each, job) in jobs.iter().zip(0..) {
        let began = each.start().unwrap_or(each.at);
        let ending = if each.observed.end == Some(began) { Step::EndAtOnce } else { Step::End };
        let steps = [
            (Some(each.at), Step::Arrive),
            (each.start(), Step::Start),
            (each.observed.end, ending),
        ];
        moments
            .extend(steps.into_iter().filter_map(|(at, step)| Some(Moment { at: at?, step, job })));
    }
    moments.sort_unstable_by_key(|moment| {
        (moment.at, (moment.step as u64) << 32 | u64::from(moment.job))
    });
    moments
}
