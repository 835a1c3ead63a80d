//! Formats the `reason` of an explanation.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{
    Explanation, Part, Source, WeigherSetting,
    compare_scores::{ScoreComparison, find_recorded_deciding_weigher},
    evaluate_hosts::{ExplainContext, UnitOutcome},
    replay_round::TraceError,
};
use crate::{
    decide::{HostExclusion, RULES_VERSION, placement::HostId},
    event::Granted,
    model::{Demand, Name, placement::Weigher},
};

/// The maximum number of distinct exclusions in `reason`, and of host names for each.
const MAX_LISTED: usize = 3;

/// Formats `number` with 3 decimal places, or with 2 significant digits if it is below 0.001.
pub fn format_number(number: f64) -> String {
    let precision = match number.abs() {
        size if size > 0.0 && size < 0.001 => (1.0 - size.log10().floor()).min(15.0) as usize,
        _ => 3,
    };
    let text = format!("{:.precision$}", 0.0 + number);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Formats the expression of a weigher's raw value, such as `100 - host.free-devices`.
pub(super) fn format_expression(weigher: &Weigher) -> String {
    let base = (weigher.base != 0.0 || weigher.by.is_empty()).then(|| weigher.base.to_string());
    let terms = weigher.by.iter().map(|(fact, ratio)| match *ratio {
        1.0 => fact.to_string(),
        -1.0 => format!("-{fact}"),
        _ => format!("{ratio} x {fact}"),
    });
    base.into_iter().chain(terms).join(" + ").replace("+ -", "- ")
}

impl WeigherSetting {
    /// Formats one of this weigher's raw values, as a percentage if it is a fraction of a host.
    pub fn format_raw(&self, raw: f64) -> String {
        match self.expression.as_str() {
            "host.usage" | "host.contended-free" => format!("{}%", format_number(raw * 100.0)),
            _ => format_number(raw),
        }
    }
}

/// Describes the hosts that have `exclusion` for a unit of `demand`.
pub(super) fn format_exclusion(exclusion: HostExclusion, demand: Option<&Demand>) -> String {
    match exclusion {
        HostExclusion::Reserved(holder) => {
            format!("reserved for {holder}, which this unit could delay")
        }
        HostExclusion::Nominated(holder) => {
            format!("nominated for {holder}, which waits for evicted grants to end")
        }
        HostExclusion::AffinityConflict(holder) => {
            format!("in conflict with the affinity rules of {holder}, which has a reservation")
        }
        HostExclusion::HeadOfLine(holder) => {
            format!("blocked for {holder}, which is at the head of the line with backfill off")
        }
        HostExclusion::LaunchBackoff(until) => {
            format!("in backoff until {until}, after a failed launch for this demand")
        }
        HostExclusion::OutsideGangDomain => {
            let topology_key = demand.and_then(|demand| demand.together.as_deref());
            format!(
                "outside the {} that the gang shares",
                topology_key.map_or("domain", Name::as_str)
            )
        }
        HostExclusion::OutsideGangLayout => {
            "not this unit's host in the packed layout that made the gang fit".to_owned()
        }
        HostExclusion::NotCleared => {
            "not the host on which grants were evicted for this unit".to_owned()
        }
        HostExclusion::ClearedLater => {
            "usable only after evictions for later units of the gang".to_owned()
        }
    }
}

/// Summarizes `explanation`. `exclusions` has every excluded host, listed in it or not.
pub(super) fn format_reason(
    context: &mut ExplainContext<'_>,
    explanation: &Explanation,
    exclusions: &BTreeMap<HostId, HostExclusion>,
) -> String {
    let mut sentences = describe_outcome(context, explanation);
    let draw_size = explanation.recorded.as_ref().and_then(|choice| choice.drawn_from);
    if let Some((count, winner)) = draw_size.zip(explanation.winner.as_ref()) {
        sentences.push(format!("{winner} was drawn by lot from the best {count} hosts."));
    }
    if let Some(granted) = context.outcome.get_granted()
        && explanation.agrees == Some(false)
    {
        sentences.push(describe_recorded_choice(granted));
        sentences.extend(describe_exclusions(context, explanation, exclusions));
        return sentences.join(" ");
    }
    if let Some(comparison) = ScoreComparison::from_explanation(explanation) {
        sentences.push(describe_comparison(context, &comparison));
    } else {
        sentences.extend(describe_filtering(explanation));
    }
    sentences.extend(describe_exclusions(context, explanation, exclusions));
    let hosts = [&explanation.winner, &explanation.compared_host].into_iter().flatten();
    for verdict in hosts.filter_map(|host| explanation.find_verdict(host)) {
        let failures = verdict.refused.iter().filter(|it| it.exclusion.is_none());
        let failures = failures
            .map(|it| format!("{} (wanted {}; had {})", it.rule, it.expected, it.actual))
            .join(" and ");
        if !failures.is_empty() {
            sentences.push(format!("{} is refused by {failures}.", verdict.host));
        }
    }
    sentences.join(" ")
}

/// Describes the outcome and what is unknown about it, unless it is a reproduced grant.
fn describe_outcome(context: &ExplainContext<'_>, explanation: &Explanation) -> Vec<String> {
    match &context.outcome {
        UnitOutcome::Granted(granted, Err(TraceError::Observed)) => vec![format!(
            "Another scheduler chose {}. This is what fairlog's rules make of it.",
            granted.host
        )],
        UnitOutcome::Granted(_, Err(error)) => vec![
            describe_trace_error(*error),
            "The tables apply the current filters and weighers to every host, and need not show \
             what that round saw."
                .to_owned(),
        ],
        UnitOutcome::Granted(..) if explanation.agrees == Some(false) => vec![
            "The round scored the hosts for this unit before it recorded the rest of its plan, so \
             the tables differ from what it saw."
                .to_owned(),
        ],
        UnitOutcome::Granted(..) => Vec::new(),
        UnitOutcome::Rejected(rejected) => vec![format!("It was rejected: {}.", rejected.refusal)],
        UnitOutcome::Cancelled => vec!["It was cancelled while it waited.".to_owned()],
        UnitOutcome::Pending(trace) => {
            let state = context.state;
            let live = context.demand.map(|demand| &state.demands[&demand.id]);
            let mut text = match live.and_then(|live| state.cause_of(live)) {
                Some(cause) => format!("It waits with the cause `{cause}`"),
                None => "It waits for a round".to_owned(),
            };
            // An exclusion matters only on a host that passes the filters.
            if explanation.passed_count == 0 {
                return vec![text + "."];
            }
            text += ", though placement would take one unit.";
            let error = trace.as_ref().err().filter(|error| **error != TraceError::Observed);
            [text].into_iter().chain(error.copied().map(describe_trace_error)).collect()
        }
    }
}

fn describe_trace_error(error: TraceError) -> String {
    let cause = match error {
        TraceError::Observed => "Another scheduler decided".to_owned(),
        TraceError::RoundNotInLog => "The round precedes the start of this log".to_owned(),
        TraceError::RulesVersion(round, version) => format!(
            "Round {round} was decided under version {version} of the rules, and this is version \
             {RULES_VERSION}"
        ),
        TraceError::Diverged(round) => {
            format!("A replay of round {round} differs from the log (see `fairlog replay`)")
        }
        TraceError::RoundPending => "No round has ended since the last request".to_owned(),
    };
    format!("{cause}, so it is unknown which hosts were excluded, such as by a reservation.")
}

/// Describes the choice from the grant's record alone.
fn describe_recorded_choice(granted: &Granted) -> String {
    let winner = &granted.host;
    let choice = granted.choice.as_deref();
    let Some((choice, runner_up)) = choice.and_then(|it| Some((it, it.runner_up.as_ref()?))) else {
        return format!("The grant records {winner}, and no runner-up.");
    };
    match find_recorded_deciding_weigher(choice) {
        Some((weigher, scores)) => {
            let [winner_score, runner_up_score] = scores.map(format_number);
            format!(
                "The grant records that {winner} outscored {runner_up} because of {weigher}: \
                 {winner_score} against {runner_up_score}."
            )
        }
        None => format!("The grant records {winner}, which did not outscore {runner_up}."),
    }
}

/// Returns a sentence for each distinct exclusion: the compared host's, then the most frequent.
fn describe_exclusions(
    context: &ExplainContext<'_>,
    explanation: &Explanation,
    exclusions: &BTreeMap<HostId, HostExclusion>,
) -> Vec<String> {
    let mut hosts_by_exclusion: BTreeMap<HostExclusion, Vec<&Name>> = BTreeMap::new();
    for (host, exclusion) in exclusions {
        hosts_by_exclusion.entry(*exclusion).or_default().push(context.get_host_name(*host));
    }
    let is_other_host = |host: &&Name| Some(*host) != explanation.compared_host.as_ref();
    let groups = hosts_by_exclusion.into_iter();
    let groups =
        groups.sorted_by_key(|(_, hosts)| (hosts.iter().all(is_other_host), Reverse(hosts.len())));
    let mut sentences = Vec::new();
    let mut unlisted_count = exclusions.len();
    for (exclusion, mut hosts) in groups.take(MAX_LISTED) {
        hosts.sort_by_key(is_other_host);
        let mut names = hosts.iter().take(MAX_LISTED).join(", ");
        if hosts.len() > MAX_LISTED {
            names += &format!(" and {} more", hosts.len() - MAX_LISTED);
        }
        let description = format_exclusion(exclusion, context.demand);
        sentences.push(format!("The round excluded {names}: {description}."));
        unlisted_count -= hosts.len();
    }
    if unlisted_count > 0 {
        sentences.push(format!("It excluded {unlisted_count} more for other reasons."));
    }
    sentences
}

/// Describes the result of the filters if at most one host passed.
fn describe_filtering(explanation: &Explanation) -> Option<String> {
    let filters = explanation.filters.iter().filter(|filter| filter.removed_count > 0);
    let filters = filters.sorted_by_key(|filter| Reverse(filter.removed_count));
    let mut removals =
        filters.map(|it| format!("{} removes {}", it.name, it.removed_count)).join(", ");
    if !removals.is_empty() {
        removals = format!(": {removals} of {}", explanation.host_count);
    }
    match (explanation.passed_count, explanation.hosts.first()) {
        (0, _) => Some(format!("No host can take it{removals}.")),
        (1, Some(only)) if explanation.host_count == 1 => {
            Some(format!("{} is the only host.", only.host))
        }
        (1, Some(only)) => Some(format!("Only {} passes the filters{removals}.", only.host)),
        _ => None,
    }
}

fn describe_comparison(
    context: &mut ExplainContext<'_>,
    comparison: &ScoreComparison<'_>,
) -> String {
    let (higher, lower) = (&comparison.higher.host, &comparison.lower.host);
    let Some(index) = comparison.find_deciding_weigher() else {
        let score = format_number(comparison.higher.score.unwrap_or(0.0));
        let tie_break =
            if higher < lower { "by name" } else { "on the weighers that read only the host" };
        return format!(
            "{higher} and {lower} tie at {score}, and {higher} comes first {tie_break}."
        );
    };
    let weighers = comparison.weighers;
    let weigher = &weighers[index];
    let parts = [&comparison.higher.parts[index], &comparison.lower.parts[index]];
    let multipliers = parts.iter().map(|part| {
        let source = part.multiplier_source.as_ref();
        let entry = source.map(|source| format!("{} in ", source.entry)).unwrap_or_default();
        let multiplier = format_number(part.multiplier);
        format!("{multiplier} from {entry}{}", source.unwrap_or(&weigher.source))
    });
    let mut text = format!(
        "{higher} beats {lower} by {} because of {}: {}, at a multiplier of {}.",
        format_number(comparison.compute_margin()),
        weigher.name,
        describe_raw_values(context, weigher, [higher, lower], parts),
        multipliers.dedup().join(" against "),
    );
    let opposing = comparison.list_weighers_by_sign(-1.0);
    if !opposing.is_empty() {
        let gains = opposing.iter().map(|other| {
            let gain = format_number(-comparison.compute_difference(*other));
            format!("{} ({gain})", weighers[*other].name)
        });
        text += &format!(
            " That is worth {}, against what {lower} gains from {}.",
            format_number(comparison.compute_difference(index)),
            gains.format(" and ")
        );
    }
    let strongest = [index].into_iter().chain(opposing.first().copied());
    let thresholds = strongest
        .filter_map(|index| {
            let multiplier = format_number(weighers[index].break_even_multiplier?);
            Some(format!("the multiplier of {} passes {multiplier}", weighers[index].name))
        })
        .join(", or ");
    if !thresholds.is_empty() {
        text += &format!(" The order flips when {thresholds}.");
    }
    text
}

/// Describes what `weigher` measured. `hosts` and `parts` have the higher-ranked host first.
fn describe_raw_values(
    context: &mut ExplainContext<'_>,
    weigher: &WeigherSetting,
    hosts: [&Name; 2],
    parts: [&Part; 2],
) -> String {
    let [higher, lower] = hosts;
    let raw_values = parts.map(|part| weigher.format_raw(part.raw));
    let [higher_raw, lower_raw] = &raw_values;
    match weigher.expression.as_str() {
        "host.usage" => format!("{higher} is {higher_raw} in use, {lower} {lower_raw}"),
        "host.scarcity" if weigher.penalty => describe_scarcity(context, lower),
        "host.fragmentation" => format!(
            "the free devices that recent demands could not use change by {higher_raw} on {higher} \
             and by {lower_raw} on {lower}"
        ),
        "host.contended-free" if weigher.penalty => {
            describe_contention(context, hosts, &raw_values)
        }
        "host.device-use" if parts[1].raw < 0.0 => {
            format!("{lower} is spared for units that take its devices")
        }
        "host.device-use" if parts[1].raw == 0.0 && parts[0].raw > 0.0 => {
            format!("{lower} has all its devices free, and stays so")
        }
        expression => {
            let mut text = format!("{expression} is {higher_raw} against {lower_raw}");
            if let Some(resource) = expression.strip_prefix("host.room.") {
                let ratios =
                    hosts.iter().filter_map(|it| describe_overcommit(context, it, resource));
                let ratios = ratios.dedup().join(" against ");
                if !ratios.is_empty() {
                    text += &format!(" (overcommit {ratios})");
                }
            }
            text
        }
    }
}

/// Formats the overcommit ratio of `resource` on `host` with its source, if the host has it.
fn describe_overcommit(
    context: &ExplainContext<'_>,
    host: &Name,
    resource: &str,
) -> Option<String> {
    let site = context.placer.site(context.placer.find_host_id(host)?);
    site.capacity.get(resource)?;
    let source = Source::of(&context.state.config, &site.overcommit_setter(resource, host));
    Some(format!("{} from {source}", site.ratio(resource, None)))
}

/// `free` has the formatted `host.contended-free` of the two hosts.
fn describe_contention(
    context: &mut ExplainContext<'_>,
    hosts: [&Name; 2],
    free: &[String; 2],
) -> String {
    let ([higher, lower], [higher_free, lower_free]) = (hosts, free);
    let placer = &mut context.placer;
    match hosts.map(|host| placer.find_contended_label(placer.find_host_id(host)?)) {
        [None, Some(label)] => {
            format!("{label} recently had to reserve hosts, and can use {lower} but not {higher}")
        }
        [higher_label, lower_label] => format!(
            "{} recently had to reserve hosts, so its hosts are packed, and {higher} is \
             {higher_free} free, {lower} {lower_free}",
            lower_label.or(higher_label).unwrap_or_default(),
        ),
    }
}

fn describe_scarcity(context: &mut ExplainContext<'_>, host: &Name) -> String {
    let placer = &mut context.placer;
    let scarcest = placer.find_host_id(host).and_then(|id| placer.find_scarcest_label(id));
    match scarcest.unwrap_or_default() {
        (label, 1) => format!("{host} is spared as the only host for {label}"),
        (label, count) => format!("{host} is spared as one of only {count} hosts for {label}"),
    }
}
