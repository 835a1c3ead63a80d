//! The facts behind a verdict, a sentence each.

use super::{
    capacity, describe_passes, faults, is_preemption_in_verdict, preemption,
    words::{count, list, time},
};
use crate::{
    audit::why::{Diagnosis, is_passed_over},
    event::Mode,
    model::{Cause, Span},
};

pub(super) fn list_findings(it: &Diagnosis) -> Vec<String> {
    let in_verdict = it.cause.is_some_and(is_passed_over)
        && it.scene.as_ref().is_some_and(|scene| scene.obstacle.demand.is_none());
    // Capacity that a preemptor took from the subject did not come free.
    let is_only_preemptors = it.cause == Some(Cause::Preempted) && it.passed_over <= it.preempted;
    let findings = [
        (!in_verdict && !is_only_preemptors).then(|| describe_passes(it)).flatten(),
        describe_longest_wait(it),
        describe_starvation(it),
        it.scene.as_ref().and_then(|scene| capacity::describe_holders(it, scene)),
        it.scene
            .as_ref()
            .filter(|_| it.cause != Some(Cause::Quota))
            .and_then(|scene| capacity::describe_group_use(it, scene)),
        (it.cause != Some(Cause::Preempted)).then(|| preemption::describe_preemptors(it)).flatten(),
        (!is_preemption_in_verdict(it)).then(|| preemption::describe_preemption(it)).flatten(),
        describe_failures(it),
        (it.cause != Some(Cause::LaunchFailed))
            .then(|| faults::describe_launch_failure(it))
            .flatten(),
        it.scene.as_ref().filter(|scene| !scene.blocked_by_stall).and_then(faults::describe_stalls),
        describe_current_waits(it),
        describe_unrelated_revisions(it),
        describe_observed_store(it),
    ];
    findings.into_iter().flatten().collect()
}

fn describe_longest_wait(it: &Diagnosis) -> Option<String> {
    let wait = it.longest_wait.as_ref().filter(|_| it.subject.demand.is_none())?;
    let demand = wait.demand.filter(|_| it.longest_wait_s > Span::ZERO)?;
    Some(format!(
        "The longest wait is that of {demand}: {} from {}.",
        it.longest_wait_s,
        time(wait.since)
    ))
}

fn describe_starvation(it: &Diagnosis) -> Option<String> {
    let starvation = it.longest_starvation.as_ref().filter(|_| it.subject.demand.is_none())?;
    let length = Some(starvation.length()).filter(|length| *length > Span::ZERO)?;
    let is_reported = it
        .longest_wait
        .as_ref()
        .is_some_and(|wait| (wait.since, wait.until) == (starvation.since, starvation.until));
    if is_reported && it.without_grant_s == Span::ZERO {
        return None;
    }
    let none = match it.without_grant_s {
        Span::ZERO => String::new(),
        without => format!(" It had no usable grant at all for {without}."),
    };
    Some(format!("It was given nothing for {length} from {}.{none}", starvation.start()))
}

fn describe_failures(it: &Diagnosis) -> Option<String> {
    let refusal = it.refusal.as_ref().filter(|_| it.scene.is_some());
    let setbacks = [
        refusal.map(|refusal| format!("{} rejected ({refusal})", count(it.rejected, "demand"))),
        (it.preempted > 0 && it.preemptors.is_empty())
            .then(|| format!("{} preempted", count(it.preempted, "grant"))),
        (it.failed_launches > 0 && it.cause != Some(Cause::LaunchFailed))
            .then(|| format!("{} fail to launch", count(it.failed_launches, "grant"))),
    ];
    let setbacks = list(setbacks.into_iter().flatten(), 3);
    (!setbacks.is_empty()).then(|| format!("It also had {setbacks}."))
}

/// What waits at the end, where the verdict does not say it already.
fn describe_current_waits(it: &Diagnosis) -> Option<String> {
    let cause = it.cause.filter(|_| it.scene.is_some())?;
    let causes = it.waiting.iter().filter_map(|queue| queue.cause);
    let mut causes: Vec<Cause> = causes.collect();
    causes.sort();
    causes.dedup();
    let demands: u64 = it.waiting.iter().map(|queue| queue.demands).sum();
    let is_reported = causes == [cause] && it.longest_wait.as_ref().is_none_or(|wait| wait.ongoing);
    match (&causes[..], demands) {
        _ if it.subject.demand.is_some() && (is_reported || causes.is_empty()) => None,
        ([], _) => Some("Nothing of it waits now.".into()),
        (_, 0 | 1) if is_reported => None,
        (_, 0 | 1) => Some(format!("What it waits on now: {}.", list(causes.iter(), 4))),
        _ => Some(format!("{} wait now ({}).", count(demands, "demand"), list(causes.iter(), 4))),
    }
}

fn describe_unrelated_revisions(it: &Diagnosis) -> Option<String> {
    let revisions = it.revisions.len() as u64;
    (it.onset.is_none() && it.scene.is_some() && revisions > 0).then(|| {
        format!(
            "No config change accounts for it ({} in the window).",
            count(revisions, "revision")
        )
    })
}

fn describe_observed_store(it: &Diagnosis) -> Option<String> {
    let ineligible = match it.ineligible_s {
        Span::ZERO => String::new(),
        time => format!(" The {time} before its jobs were eligible is not counted."),
    };
    (it.mode == Mode::Observed && (it.cause.is_some() || !ineligible.is_empty())).then(|| {
        format!("Another scheduler decided: these causes follow from who had which room when.{ineligible}")
    })
}
