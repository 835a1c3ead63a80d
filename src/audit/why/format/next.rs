//! The commands worth running after a diagnosis.

use super::words::time;
use crate::{
    audit::why::{Diagnosis, Scene, StallKind, Step, Window},
    event::Mode,
    model::{Cause, Span},
};

/// More would not be read.
const MAX_STEPS: usize = 4;

impl Step {
    pub(in crate::audit) fn new(
        words: impl IntoIterator<Item = impl ToString>,
        purpose: &str,
    ) -> Self {
        Self {
            command: words.into_iter().map(|word| word.to_string()).collect(),
            purpose: purpose.into(),
        }
    }
}

/// Returns the step that frees the longest stalled lease, if `window` ends at the present.
pub(in crate::audit::why) fn suggest_release(scene: &Scene, window: Window) -> Option<Step> {
    if window.asked.1.is_some() {
        return None;
    }
    let stalled = scene.stalled_grants.iter().find(|stalled| match stalled.kind {
        StallKind::Delete => false,
        // The server reports only the leases that are overdue now, even if the wait has ended.
        StallKind::OverdueLease => true,
        StallKind::Unreturned => stalled.ongoing && scene.current,
    })?;
    Some(Step::new(["release", &stalled.grant.to_string()], "if its holder is gone for good"))
}

pub(super) fn list_next_steps(it: &Diagnosis, window: Window) -> Vec<Step> {
    let (Some(cause), Some(scene)) = (it.cause, &it.scene) else {
        let round = (!it.waiting.is_empty()).then(|| Step::new(["round"], "decide now"));
        return round.into_iter().collect();
    };
    let decides = it.mode != Mode::Observed;
    // Only the present of a live store can be acted on.
    let can_act = it.mode == Mode::Live && scene.current && window.asked.1.is_none();
    let round = scene.round.to_string();
    // The last round of a wait is often its least typical.
    let midpoint = scene.midpoint.map_or_else(|| round.clone(), time);
    let fix =
        [vec!["why".into()], it.subject.arguments(), window.flags(), vec!["--fix".into()]].concat();
    let is_curable = !matches!(cause, Cause::Launching | Cause::LaunchFailed | Cause::NoHost)
        && !scene.blocked_by_stall;

    let remedy = match cause {
        Cause::Held if can_act => scene
            .holds
            .iter()
            .find(|hold| hold.ongoing)
            .map(|hold| Step::new(["release", &hold.grant.to_string()], "end the longest hold")),
        Cause::HostDown if can_act => scene
            .outages
            .iter()
            .find(|outage| outage.ongoing)
            .map(|outage| Step::new(["up", &outage.host], "put the host back in service")),
        Cause::Constraint | Cause::NoHost if decides => scene.demand.map(|demand| {
            Step::new(["explain", &demand.to_string(), "--at", &round], "each host's verdict")
        }),
        Cause::Quota => {
            Some(Step::new(["list", "groups", "--at", &midpoint], "the quota tree then"))
        }
        Cause::Reserved => scene
            .obstacle
            .demand
            .map(|demand| Step::new(["why", &demand.to_string()], "what the room was kept for")),
        Cause::Preempted => it.preemptors.first().map(|preemptor| {
            Step::new(["explain", &preemptor.demand.to_string()], "the placement of its preemptor")
        }),
        Cause::Launching | Cause::LaunchFailed => Some(Step::new(
            ["log", "--label", &scene.label, "--kind", "granted,launched,ending,ended", "-n", "20"],
            "its latest launches",
        )),
        Cause::Turn | Cause::Priority => it.passes.first().map(|pass| {
            Step::new(["log", "--round", &pass.round.to_string()], "where it last lost")
        }),
        _ => Some(Step::new(["list", "grants", "--at", &midpoint], "who had the room")),
    };
    let starvation =
        it.longest_starvation.as_ref().map_or(Span::ZERO, |starvation| starvation.length());
    let length =
        [86_400, 3_600, 600, 60].map(Span::from_secs).into_iter().find(|it| *it <= starvation);
    let is_label = it.subject.arguments().len() == 1 && it.subject.label.is_some();
    let bisect =
        length.filter(|_| is_label && (it.onset.is_some() || cause == Cause::Turn)).map(|length| {
            Step::new(
                ["bisect", "--starved", &scene.label, "--for", &length.to_string()],
                "the round when it began",
            )
        });
    let longest = it
        .longest_wait
        .as_ref()
        .and_then(|wait| wait.demand)
        .filter(|_| it.subject.demand.is_none());
    let steps = [
        is_curable.then(|| Step::new(fix, "measure the cures")),
        suggest_release(scene, window),
        remedy,
        bisect,
        longest.map(|demand| Step::new(["why", &demand.to_string()], "its longest wait")),
    ];
    steps.into_iter().flatten().take(MAX_STEPS).collect()
}
