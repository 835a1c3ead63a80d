//! The sentences of `why --fix`.

use super::{
    Outcome, Recommendation, Recommendations,
    effect::{CURE_THRESHOLD, HELP_THRESHOLD, ObjectiveMetric},
};
use crate::{
    audit::why::{
        Subject,
        words::{count, percent},
    },
    event::Mode,
    model::Span,
};

/// Describes what a change does for `subject`, and what it costs.
pub(super) fn format_summary(
    subject: &Subject,
    metric: ObjectiveMetric,
    before: &Outcome,
    after: &Outcome,
) -> String {
    let (name, old, new) = (metric.get_name(), metric.get_value(before), metric.get_value(after));
    let (old_grants, new_grants) = (before.own.granted, after.own.granted);
    let gain = match (old.to_string() == new.to_string(), old_grants == new_grants) {
        (true, true) => format!("It makes no difference to {subject}."),
        (true, false) => format!(
            "For {subject}, that means {} instead of {old_grants}.",
            count(new_grants, "grant")
        ),
        (false, true) => format!("For {subject}, the {name} goes from {old} to {new}."),
        (false, false) => format!(
            "For {subject}, the {name} goes from {old} to {new}, and grants from {old_grants} to \
             {new_grants}."
        ),
    };
    let mut sentences = vec![gain];
    sentences.extend(format_preemptions(before, after).map(|clause| format!("It {clause}.")));

    let (old, new) = (&before.others, &after.others);
    let mut costs = Vec::new();
    if old.mean_wait_s.to_string() != new.mean_wait_s.to_string() {
        costs.push(format!("mean wait goes from {} to {}", old.mean_wait_s, new.mean_wait_s));
    }
    if old.granted != new.granted {
        costs.push(format!("grants go from {} to {}", old.granted, new.granted));
    }
    if !costs.is_empty() {
        sentences.push(format!("Everyone else's {}.", costs.join(", and their ")));
    } else if new.preempted <= old.preempted && sentences.len() == 1 {
        sentences.push("It costs others nothing.".into());
    }
    sentences.join(" ")
}

/// Returns a clause such as `preempts 3 grants and loses 12 gpu-hours of work`, unless `after` has
/// no preemptions or the same ones as `before`.
fn format_preemptions(before: &Outcome, after: &Outcome) -> Option<String> {
    let [old, new] = [before, after].map(|it| (it.count_preempted(), it.lost_work.as_deref()));
    if old == new || new.0 == 0 {
        return None;
    }
    let mut clause = format!("preempts {}", count(new.0, "grant"));
    if let Some(lost_work) = new.1 {
        clause += &format!(" and loses {lost_work} of work");
    }
    match old {
        (0, _) => {}
        (grant_count, None) => clause += &format!(", against {grant_count} unchanged"),
        (grant_count, Some(lost_work)) => {
            clause += &format!(", against {grant_count} and {lost_work} unchanged");
        }
    }
    Some(clause)
}

/// Writes the verdict of an answer that has been measured. Returns whether it recommends the first
/// of `answer.changes`.
pub(super) fn write_verdict(answer: &mut Recommendations, mode: Mode) -> bool {
    let Recommendations { changes, verdict, longest_wait_s: recorded, baseline, .. } = answer;
    let Some(baseline) = baseline else { return false };
    let replayed = baseline.own.longest_wait_s;
    // No change can remove the part of an imported wait that the replay does not reproduce.
    let reproduced = if mode == Mode::Observed && replayed < *recorded {
        replayed.secs_f64() / recorded.secs_f64()
    } else {
        1.0
    };
    let best = changes.first().filter(|best| best.net_effect * reproduced >= HELP_THRESHOLD);
    match best {
        Some(Recommendation { change, net_effect, summary, .. })
            if net_effect * reproduced >= CURE_THRESHOLD =>
        {
            *verdict = vec![format!("The best cure is {change}. {summary}")];
        }
        Some(Recommendation { change, effect, summary, .. }) => {
            *verdict = vec![format!(
                "No change tried is a cure. The best is {change}, which removes {} of the harm in \
                 the replay. {summary}",
                percent(*effect)
            )];
        }
        None => verdict.push(format!("Of {} tried, none helps.", count(changes.len(), "change"))),
    }
    // The table shows these with short waits, so the verdict says why they were not chosen.
    let best_effect = best.map_or(0.0, |best| best.net_effect);
    for Recommendation { change, effect, net_effect, outcome, .. } in
        changes.iter().skip(usize::from(best.is_some()))
    {
        if net_effect < effect
            && *effect >= best_effect.max(HELP_THRESHOLD)
            && let Some(clause) = format_preemptions(baseline, outcome)
        {
            let effect = percent(*effect);
            verdict.push(format!("{change} removes {effect} of the harm, but it {clause}."));
        }
    }
    if mode == Mode::Observed {
        let gain = best.map(|best| subtract(replayed, best.outcome.own.longest_wait_s));
        verdict.push(format_replay_error(*recorded, replayed, gain));
    }
    best.is_some()
}

/// Compares the longest wait of an imported history with that of its unchanged replay. `gain` is how
/// much the recommended change shortens the latter.
fn format_replay_error(recorded: Span, replayed: Span, gain: Option<Span>) -> String {
    let error = subtract(recorded, replayed).max(subtract(replayed, recorded));
    let warning = match gain {
        Some(gain) if error > gain => {
            " That error is larger than the gain, so do not rely on the gain."
        }
        None if replayed * 2 < recorded => {
            " The replay misses most of that wait, so it cannot show what would have cured it."
        }
        _ => "",
    };
    format!(
        "`unchanged` is fairlog's nearest policy: its longest wait is {replayed}, where the history \
         has {recorded}.{warning}"
    )
}

/// Returns `left - right`, or zero if that is negative.
fn subtract(left: Span, right: Span) -> Span {
    Span::from_millis(left.millis() - right.millis())
}
