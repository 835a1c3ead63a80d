//! Sentences about failed launches and stalled grants.

use itertools::Itertools;

use super::words::{count, time};
use crate::audit::why::{Diagnosis, LaunchFailure, Scene, StallKind, StalledGrant};

pub(in crate::audit::why) fn describe_launch_failure(diagnosis: &Diagnosis) -> Option<String> {
    let LaunchFailure { grant, host, error, .. } = diagnosis.last_launch_failure.as_ref()?;
    let error = error.as_ref().map_or_default(|error| format!(" ({error})"));
    Some(format!("The last launch to fail was that of {grant} on {host}{error}."))
}

/// Describes the longest stall of each kind.
pub(in crate::audit::why) fn describe_stalls(scene: &Scene) -> Option<String> {
    let mut sentences = Vec::new();
    if scene.blocked_by_stall {
        let grants = count(scene.stalled_count, "stalled grant");
        sentences.push(format!("It was blocked by {grants}."));
    } else if scene.stalled_count > 0 {
        let grants = count(scene.stalled_count, "stalled grant");
        sentences.push(format!("Some capacity was kept by {grants}."));
    }
    sentences.extend(scene.stalled_grants.iter().unique_by(|it| it.kind).map(describe_stall));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn describe_stall(stalled: &StalledGrant) -> String {
    let StalledGrant { grant, host, machine, .. } = stalled;
    let since = time(stalled.since);
    let holder = machine.as_ref().map_or("its holder".into(), |it| format!("its holder on {it}"));
    match (stalled.kind, &stalled.error) {
        (StallKind::Delete, Some(error)) => {
            format!("The delete of {grant} on {host}, due at {since}, is failing ({error}).")
        }
        (StallKind::Delete, None) if stalled.ongoing => format!(
            "The delete of {grant} on {host}, due at {since}, has not succeeded: check that `fairlog serve --drivers` is running, and read its log."
        ),
        (StallKind::Delete, None) => {
            format!("The delete of {grant} on {host}, due at {since}, was slow or failing.")
        }
        (StallKind::OverdueLease, _) => format!(
            "The lease of {grant} on {host} is overdue: {holder} has not renewed it since {since}."
        ),
        (StallKind::Unreturned, _) => format!(
            "The return of {grant} on {host} was due at {since}, and {holder} did not finish it in time."
        ),
    }
}
