//! Why something waited.
//!
//! One pass over the window accumulates the waits ([`wait_tracker`]) and the use of capacity during
//! them (`capacity_history`). The state at the end of the main cause's longest interval supplies the
//! settings and rules that blocked it (`capacity_snapshot`), and `format` writes the sentences.

mod capacity_history;
mod capacity_snapshot;
mod edit;
mod format;
mod grant_faults;
pub(super) mod onset;
mod preemption;
pub mod recommend;
mod response;
mod stall;
mod start_estimate;
mod subject;
mod survey;
pub(super) mod wait_tracker;

use std::cmp::Reverse;

pub(super) use self::format::describe_onset;
use self::{
    capacity_history::CapacityHistory,
    stall::StallInterval,
    wait_tracker::{WaitInterval, WaitSummary, WaitTracker},
};
pub use self::{
    capacity_history::ResourceStats,
    capacity_snapshot::{BlockingReservation, Hold, Holder, Outage, QueueShare, Scene},
    edit::Edit,
    grant_faults::{GrantFaults, OverdueLease},
    onset::Revision,
    preemption::{BarrierDuration, PreemptionAnalysis, Preemptor},
    response::*,
    stall::{StallKind, StalledGrant},
    subject::Subject,
    survey::{Starved, Survey, survey},
};
pub(crate) use self::{format::words, subject::is_within};
use super::{Window, replay::Past};
use crate::{
    Error, Result, engine::state_at, event::Record, model::Cause, simulate::Variant, state::State,
    store::Store,
};

/// How many rivals an answer names.
const RIVALS: usize = 10;

/// Why `subject` waited within `window`.
pub fn why(store: &mut Store, subject: Subject, window: Window) -> Result<Diagnosis> {
    let window = subject.lifetime(store, window)?;
    let (tally, history, state) = track_waits(store, &subject, window, true)?;
    if !tally.seen {
        subject.check_known(store, &state)?;
    }
    let cause = tally.main_cause();
    let interval = cause.and_then(|cause| tally.find_main_interval(cause));
    let scene = interval.map(|it| build_scene(store, &subject, window, it, history, &state));
    let scene = scene.transpose()?;
    let onset = onset::find(&tally);
    let demand = subject
        .demand
        .map(|id| start_estimate::build_outlook(store, id, &state, window))
        .transpose()?;

    let main_preemptor =
        tally.find_main_interval(Cause::Preempted).and_then(|it| it.obstacle.demand);
    let preemptors = preemption::list_preemptors(store, &tally, main_preemptor)?;
    let preemption = preemption::analyze_preemption(store, &tally.preemption_waits)?;

    let mut rivals: Vec<Rival> = tally.rivals.iter().map(Rival::from).collect();
    rivals.sort_by_cached_key(|r| {
        (Reverse(r.grants), r.label.clone(), r.group.clone(), r.user.clone())
    });
    rivals.truncate(RIVALS);
    let mut diagnosis = Diagnosis {
        verdict: Vec::new(),
        cause,
        longest_wait_s: tally.longest_wait(),
        passed_over: tally.passed_over,
        mode: state.mode,
        since: window.from.time,
        until: window.to.time,
        waited_s: tally.split.total(),
        causes: tally.shares(),
        granted: tally.granted,
        granted_in_contest: tally.granted_in_contest,
        passed_over_running: tally.starvations.most_passes(),
        rejected: tally.rejected,
        refusal: tally.refusal.clone(),
        preempted: tally.preempted,
        preemptors,
        preemption,
        failed_launches: tally.failed_launches,
        last_launch_failure: tally.last_launch_failure.clone(),
        ineligible_s: tally.ineligible,
        foreign_reason: tally.foreign_reason(),
        longest_wait: tally.longest.clone(),
        longest_starvation: tally.starvations.longest().cloned(),
        without_grant_s: tally.without_grant,
        rivals,
        passes: tally.passes.iter().rev().cloned().collect(),
        first_pass: tally.first_pass.clone(),
        timeline: tally.timeline.buckets(),
        revisions: tally.revisions().cloned().collect(),
        onset,
        scene,
        waiting: tally.waiting.clone(),
        demand,
        findings: Vec::new(),
        next: Vec::new(),
        subject,
    };
    format::format_diagnosis(&mut diagnosis, window);
    Ok(diagnosis)
}

/// `end` is the state at the end of `window`.
fn build_scene(
    store: &mut Store,
    subject: &Subject,
    window: Window,
    interval: &WaitInterval,
    mut history: Option<CapacityHistory>,
    end: &State,
) -> Result<Scene> {
    if history.as_ref().is_some_and(|history| history.is_untracked(&interval.label)) {
        let subject = Subject { label: Some(interval.label.clone()), ..subject.clone() };
        history = track_waits(store, &subject, window, true)?.1;
    }
    let earlier = (interval.last_seq != window.to.seq).then(|| state_at(store, interval.last_seq));
    let earlier = earlier.transpose()?;
    let (state, mut interval) = (earlier.as_ref().unwrap_or(end), interval.clone());
    if interval.cause == Cause::Reserved && interval.obstacle.demand.is_none() {
        interval.obstacle.demand =
            capacity_snapshot::trace_head_of_line(store, subject, &interval, state)?;
    }
    let faults = GrantFaults::read(store.path(), end.store);
    let ongoing_stalls = StallInterval::list_ongoing(end, &faults, window.to.time);
    Ok(Scene::build(subject, &interval, history.as_ref(), state, &ongoing_stalls))
}

/// The waiting of `subject` within `window`, and the state at the end of it.
pub(super) fn tally(
    store: &mut Store,
    subject: &Subject,
    window: Window,
) -> Result<(WaitSummary, State)> {
    let (summary, _, state) = track_waits(store, subject, window, false)?;
    Ok((summary, state))
}

fn track_waits(
    store: &mut Store,
    subject: &Subject,
    window: Window,
    tracks_capacity: bool,
) -> Result<(WaitSummary, Option<CapacityHistory>, State)> {
    let mut state = state_at(store, window.from.seq)?;
    let mut tracker = WaitTracker::new(&state, subject, window, tracks_capacity);
    window.read(store, |record| tracker.apply_event(&mut state, record))?;
    let (summary, history) = tracker.finish(&state);
    Ok((summary, history, state))
}

/// As [`tally`], when the window is replayed under `variant`. `see` is given each event just before
/// it is folded.
pub(super) fn tally_replayed(
    past: &Past,
    variant: &Variant,
    subject: &Subject,
    window: Window,
    mut see: impl FnMut(&State, &Record),
) -> Result<(WaitSummary, State)> {
    let (mut watched, mut fault) = (None, Ok(()));
    past.watch(variant, |before: &State, record: &Record| {
        see(before, record);
        let (tracker, state) = watched.get_or_insert_with(|| {
            (WaitTracker::new(before, subject, window, false), before.clone())
        });
        if fault.is_ok() {
            fault = tracker.apply_event(state, record);
        }
    })?;
    fault?;
    let (tracker, state) =
        watched.ok_or_else(|| Error::not_found("nothing happened in that window to replay"))?;
    Ok((tracker.finish(&state).0, state))
}

/// Whether waiting for this cause means that room came free and went elsewhere.
fn is_passed_over(cause: Cause) -> bool {
    matches!(cause, Cause::Turn | Cause::Priority | Cause::Quota | Cause::Reserved)
}
