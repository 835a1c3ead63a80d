//! Sentences about who preempted the subject, and why the subject did not preempt.

use itertools::Itertools;

use super::words::{asker, count, list, time};
use crate::{
    audit::why::{BarrierDuration, Diagnosis, PreemptionAnalysis, Preemptor},
    model::{Cause, Name, PreemptUpTo, PreemptionBarrier, Span},
};

/// How many barriers, and how many groups for each, a sentence names.
const MAX_NAMED: usize = 3;

/// Names the first preemptor, and counts the grants that others preempted.
pub(super) fn describe_preemptors(diagnosis: &Diagnosis) -> Option<String> {
    let Preemptor { demand, label, group, user, priority, grant_count, at } =
        diagnosis.preemptors.first()?;
    let mut detail = asker(label, group, user);
    if *priority != 0 {
        detail += &format!(", priority {priority}");
    }
    let detail = if detail.is_empty() { detail } else { format!(" ({detail})") };
    let (grants, at) = (count(*grant_count, "grant"), time(*at));
    let mut text = format!("It lost {grants} to {demand}{detail} at {at}");
    if diagnosis.preemptors.len() > 1 {
        let listed_count: u64 = diagnosis.preemptors.iter().map(|it| it.grant_count).sum();
        // `preempted` omits preemptions before the window, and the list omits the smallest.
        let other_count = listed_count.max(diagnosis.preempted) - grant_count;
        text += &format!(", and {} to other demands", indicatif::HumanCount(other_count));
    }
    Some(text + ".")
}

/// Says why the subject waited although preemption was on.
pub(super) fn describe_preemption(diagnosis: &Diagnosis) -> Option<String> {
    let analysis = diagnosis.preemption.as_ref()?;
    let PreemptionAnalysis { barred_s, insufficient_s, nominated_s, sampled, .. } = *analysis;
    let format_part = |part: Span| {
        if part >= diagnosis.waited_s {
            String::new()
        } else if part.to_string() == diagnosis.waited_s.to_string() {
            " for nearly all of the wait".into()
        } else {
            format!(" for {}{part}", if sampled { "about " } else { "" })
        }
    };
    let outcomes = [("was barred", barred_s), ("could not free enough", insufficient_s)];
    let outcomes = outcomes
        .into_iter()
        .filter_map(|(outcome, part)| Some(format!("{outcome}{}", format_part(part?))))
        .join(", and ");
    let mut sentences = Vec::new();
    if !outcomes.is_empty() {
        let lead = match diagnosis.cause {
            Some(Cause::Preempted) => "Preempting others in turn",
            _ => "Preemption was on, but",
        };
        let barriers = describe_barriers(analysis).map_or_default(|text| format!(": {text}"));
        sentences.push(format!("{lead} {outcomes}{barriers}."));
    }
    if let Some(part) = nominated_s.map(format_part) {
        sentences.push(format!("Grants that it had evicted were still ending{part}."));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// Lists the barriers that lasted longest, each with the groups that it protected.
fn describe_barriers(analysis: &PreemptionAnalysis) -> Option<String> {
    let threshold = match analysis.up_to {
        PreemptUpTo::Guarantee => "guarantee",
        PreemptUpTo::Entitlement => "entitlement",
    };
    let kinds = analysis.barriers.iter().unique_by(|it| it.barrier as usize).take(MAX_NAMED);
    let mut clauses = kinds.map(|BarrierDuration { barrier, group, .. }| {
        let same_kind = analysis.barriers.iter().filter(|it| it.barrier == *barrier);
        let victims = same_kind.map(|it| &it.victim_group).unique().collect_vec();
        let (verb, pronoun) = if victims.len() > 1 { ("were", "their") } else { ("was", "its") };
        let victims = list(victims.into_iter().map(format_group), MAX_NAMED);
        match barrier {
            PreemptionBarrier::Delay => "it had not yet waited for preempt-delay".into(),
            PreemptionBarrier::Held => "a held grant cannot be preempted".into(),
            PreemptionBarrier::Exempt => format!("{victims} {verb} exempt"),
            PreemptionBarrier::Fence => {
                format!(
                    "{victims} {verb} outside the preemption fence around {}",
                    format_group(group)
                )
            }
            PreemptionBarrier::Priority => {
                "grants in its own group had the same or a higher priority".into()
            }
            PreemptionBarrier::VictimWithinGuarantee => {
                format!("{victims} {verb} not above {pronoun} {threshold}")
            }
            PreemptionBarrier::AboveGuarantee => {
                format!("it would have taken {} above its {threshold}", format_group(group))
            }
        }
    });
    (!analysis.barriers.is_empty()).then(|| clauses.join("; "))
}

fn format_group(name: &Name) -> String {
    if name.is_empty() { "the root group".into() } else { format!("group {name}") }
}
