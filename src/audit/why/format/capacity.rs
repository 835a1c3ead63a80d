//! Sentences about who held capacity and how much was free. Each states the period that it covers.

use std::{cmp::Reverse, fmt};

use itertools::Itertools;

use super::{
    format_reserved_start,
    words::{asker, count, list, percent, time},
};
use crate::{
    audit::why::{Diagnosis, Holder, ResourceStats, Scene},
    decide::quota::Amounts,
    event::Mode,
    model::{Name, Span, format_quantity, scale_of},
};

/// How many holders a sentence names.
const MAX_NAMED_HOLDERS: usize = 3;

/// The smallest fraction of the scarcest resource for which the verdict names a holder.
const MAIN_HOLDER_THRESHOLD: f64 = 0.1;

/// A total duration, and the clause that tells which part of the subject's wait it is.
struct Period {
    length: Span,
    qualifier: String,
}

impl Period {
    /// The period over which `scene` weights its holders.
    fn for_label(diagnosis: &Diagnosis, scene: &Scene) -> Self {
        let is_whole = scene.waited_s == diagnosis.waited_s;
        let qualifier = (!is_whole).then(|| format!(" that it waited for {}", scene.label));
        Self { length: scene.waited_s, qualifier: qualifier.unwrap_or_default() }
    }

    /// The period over which `scene` weights free capacity, holds, outages and reservations.
    fn for_cause(diagnosis: &Diagnosis, scene: &Scene) -> Self {
        let qualifier = if scene.cause_s == diagnosis.waited_s { "" } else { " with this cause" };
        Self { length: scene.cause_s, qualifier: qualifier.into() }
    }

    /// Returns ` for 2h of the 10h`, or an empty string if `part` is the whole period.
    fn format_part(&self, part: Span) -> String {
        if part >= self.length {
            String::new()
        } else if part.to_string() == self.length.to_string() {
            format!(" for nearly all of {self}")
        } else {
            format!(" for {part} of {self}")
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}{}", self.length, self.qualifier)
    }
}

/// Formats an amount in display units. It is never rounded to zero.
fn format_amount(resource: &str, amount: f64) -> String {
    if scale_of(resource) == 1 && amount >= 1024.0 {
        return format_quantity(resource, amount.round() as i64);
    }
    if amount >= 1e12 {
        return format_quantity(resource, (amount * scale_of(resource) as f64) as i64);
    }
    let precision = if amount < 0.1 { 1000.0 } else { 100.0 };
    let rounded = (amount * precision).round() / precision;
    if rounded == 0.0 && amount > 0.0 { "<0.001".into() } else { rounded.to_string() }
}

fn format_amounts<'a>(amounts: impl IntoIterator<Item = (&'a Name, &'a f64)>) -> String {
    let amounts = amounts.into_iter();
    amounts.map(|(name, amount)| format!("{name}={}", format_amount(name, *amount))).join(" ")
}

/// Returns the start of a sentence that says what was requested.
fn describe_request(diagnosis: &Diagnosis, scene: &Scene) -> String {
    let Scene { label, wanted: requested, requested_stats, units, .. } = scene;
    let names_label = diagnosis.subject.label.is_none() && diagnosis.subject.demand.is_none();
    if !requested_stats.is_constant() {
        let label = if names_label { format!(" for {label}") } else { String::new() };
        return format!(
            "Its first demand{label} needed {} on average",
            format_amounts(&requested_stats.mean)
        );
    }
    let lead = if names_label { format!("For {label} it") } else { "It".into() };
    match units {
        1 => format!("{lead} needs {requested}"),
        _ => format!("{lead} needs {units} units of {requested} at once"),
    }
}

fn describe_hosts(scene: &Scene) -> String {
    match scene.hosts {
        _ if !scene.capacity_stats.is_constant() => "the hosts that could serve it".into(),
        1 => "the one host that could serve it".into(),
        hosts => format!("the {} that could serve it", count(hosts, "host")),
    }
}

/// Describes what was requested and what was free.
pub(super) fn describe_free_capacity(diagnosis: &Diagnosis, scene: &Scene) -> String {
    format!("{}. {}.", describe_request(diagnosis, scene), describe_mean_free(diagnosis, scene))
}

fn describe_mean_free(diagnosis: &Diagnosis, scene: &Scene) -> String {
    let lead = if scene.free_stats.is_constant() {
        "There".into()
    } else {
        format!("On average over {}, there", Period::for_cause(diagnosis, scene))
    };
    format!(
        "{lead} was {} free on {}",
        format_amounts(&scene.free_stats.mean),
        describe_hosts(scene)
    )
}

/// Describes what was requested, what was free, and why that was not enough.
pub(super) fn describe_shortage(diagnosis: &Diagnosis, scene: &Scene) -> String {
    let (request, period) =
        (describe_request(diagnosis, scene), Period::for_cause(diagnosis, scene));
    let has_free = scene.free_stats.max.values().any(|amount| *amount > 0.0);
    if !has_free || scene.exhausted_s * 2 > scene.cause_s {
        let (hosts, part) = (describe_hosts(scene), period.format_part(scene.exhausted_s));
        let mut text = format!("{request}, and nothing was free on {hosts}{part}.");
        let rest = Span::from_millis(scene.cause_s.millis() - scene.exhausted_s.millis());
        if rest * 10 > scene.cause_s {
            let scale = scene.cause_s.secs_f64() / rest.secs_f64();
            let free =
                scene.free_stats.mean.iter().map(|(name, mean)| (name.clone(), mean * scale));
            let free = format_amounts(&free.collect::<Amounts>());
            text += &format!(" In the other {rest}, {free} was free on average.");
        }
        return text;
    }

    let format_duration =
        |part: Span| if part < scene.cause_s { format!(" for {part}") } else { String::new() };
    let shortages = scene.shortage_s.iter().sorted_by_key(|(_, duration)| Reverse(**duration));
    let shortages = shortages
        .map(|(name, duration)| format!("{name}{}", format_duration(*duration)))
        .join(" or ");
    let mut reasons = Vec::new();
    if !shortages.is_empty() {
        let lead = if scene.units > 1 { "too few had enough" } else { "on none enough" };
        reasons.push(format!("{lead} {shortages}"));
    }
    if scene.fragmented_s > Span::ZERO || scene.cause_s == Span::ZERO && reasons.is_empty() {
        let duration = format_duration(scene.fragmented_s);
        reasons.push(format!("not all that it needs in one place{duration}"));
    }
    let mut text = format!("{request}. {}", describe_mean_free(diagnosis, scene));
    if !reasons.is_empty() {
        text += &format!(", but {}", reasons.join(", and "));
    }
    if scene.fit_s * 10 > scene.cause_s {
        text += &format!(". It would have fitted{}", period.format_part(scene.fit_s));
    }
    text + "."
}

/// Whether sentences name users. In a live store one login often makes every demand.
fn should_name_users(diagnosis: &Diagnosis, scene: &Scene) -> bool {
    let holders = scene.holders.iter().map(|holder| &holder.user);
    let mut users = holders.chain([&scene.user]).filter(|user| !user.is_empty());
    diagnosis.mode != Mode::Live || !users.all_equal()
}

/// Names the holder that had most of the scarcest resource, if its share is significant.
pub(super) fn describe_main_holder(diagnosis: &Diagnosis, scene: &Scene) -> Option<String> {
    let get_mean =
        |stats: &ResourceStats, name: &Name| stats.mean.get(name).copied().unwrap_or(0.0);
    let compute_fraction = |holder: &Holder, name: &Name| {
        let presence = match scene.waited_s {
            Span::ZERO => 1.0,
            waited => holder.duration_s.secs_f64() / waited.secs_f64(),
        };
        presence * get_mean(&holder.resource_stats, name) / get_mean(&scene.capacity_stats, name)
    };
    let scarcest = scene.shortage_s.iter().max_set_by_key(|(_, duration)| **duration);
    let candidates = scene.holders.iter().cartesian_product(scarcest);
    let (holder, resource, _) = candidates
        .map(|(holder, (name, _))| (holder, name, compute_fraction(holder, name)))
        .filter(|(.., fraction)| *fraction >= MAIN_HOLDER_THRESHOLD)
        .min_by(|a, b| b.2.total_cmp(&a.2))?;

    let Holder { label, group, user, resource_stats: stats, .. } = holder;
    let (name, detail) = if should_name_users(diagnosis, scene) && !user.is_empty() {
        (format!("User {user}"), format!(" (label {})", asker(label, group, "")))
    } else {
        (format!("Label {}", asker(label, group, "")), String::new())
    };
    let is_constant = [stats, &scene.capacity_stats]
        .iter()
        .all(|stats| stats.mean.get(resource) == stats.max.get(resource));
    let mean = if is_constant { "" } else { "on average " };
    let [used, capacity] = [stats, &scene.capacity_stats]
        .map(|stats| format_amount(resource, get_mean(stats, resource)));
    let period = Period::for_label(diagnosis, scene);
    let mut part = period.format_part(holder.duration_s);
    if part.is_empty() && period.length > Span::ZERO {
        part = format!(" for all of {period}");
    }
    Some(format!("{name} held {mean}{used} of {capacity} {resource}{part}{detail}."))
}

/// Lists the largest holders.
pub(super) fn describe_holders(diagnosis: &Diagnosis, scene: &Scene) -> Option<String> {
    if scene.holders.is_empty() {
        return None;
    }
    let names_users = should_name_users(diagnosis, scene);
    let holders = scene.holders.iter().take(MAX_NAMED_HOLDERS).map(|holder| {
        let name = asker(&holder.label, &holder.group, if names_users { &holder.user } else { "" });
        let mut detail = count(holder.grants, "grant");
        if !holder.resource_stats.is_constant() {
            detail.insert_str(0, "about ");
        }
        if holder.held > 0 {
            detail += &format!(", {} held", holder.held);
        }
        if holder.duration_s.to_string() != scene.waited_s.to_string() {
            detail += &format!(", for {}", holder.duration_s);
        }
        format!("{name} {} ({detail})", percent(holder.share))
    });
    let other_count = scene.holder_count.saturating_sub(MAX_NAMED_HOLDERS as u64);
    let others = (other_count > 0).then(|| count(other_count, "other"));
    let period = match scene.waited_s {
        Span::ZERO => format!(" at {}", scene.round),
        _ => format!(" on average over {}", Period::for_label(diagnosis, scene)),
    };
    let inferred = if scene.inferred { ", inferred from the most ever in use" } else { "" };
    let mut text = format!(
        "Who held the capacity ({}{inferred}){period}: {}.",
        format_amounts(&scene.capacity_stats.mean),
        list(holders.chain(others), usize::MAX)
    );
    let queue_count = scene.queue_shares.len();
    if other_count > 0 && queue_count > 1 && (queue_count as u64) < scene.holder_count {
        let queues = scene.queue_shares.iter().take(MAX_NAMED_HOLDERS);
        let queues =
            queues.map(|it| format!("{} {}", asker(&it.label, &it.group, ""), percent(it.share)));
        text += &format!(" The largest queues: {}.", list(queues, usize::MAX));
    }
    Some(text)
}

fn format_reason(reason: Option<&Name>) -> String {
    reason.map_or_default(|reason| format!(" ({reason})"))
}

pub(super) fn describe_holds(diagnosis: &Diagnosis, scene: &Scene) -> Option<String> {
    let hold = scene.holds.first()?;
    let is_constant = scene.holds.iter().all(|hold| hold.duration_s == scene.cause_s);
    let (mean, rank) =
        if is_constant { ("", "oldest") } else { (" at a time, on average", "longest") };
    Some(format!(
        "It would have fitted but for {}{mean}. The {rank} is {} on {}, held from {}{}{}.",
        count(scene.held.max(1), "hold"),
        hold.grant,
        hold.host,
        time(hold.since),
        format_reason(hold.reason.as_ref()),
        Period::for_cause(diagnosis, scene).format_part(hold.duration_s)
    ))
}

pub(super) fn describe_outages(diagnosis: &Diagnosis, scene: &Scene) -> Option<String> {
    let period = Period::for_cause(diagnosis, scene);
    let outages = scene.outages.iter().map(|outage| {
        let (reason, part) =
            (format_reason(outage.reason.as_ref()), period.format_part(outage.duration_s));
        format!("{} was {} from {}{reason}{part}", outage.host, outage.state, time(outage.since))
    });
    (!scene.outages.is_empty()).then(|| format!("{}.", list(outages, 2)))
}

pub(super) fn describe_reservation(diagnosis: &Diagnosis, scene: &Scene) -> String {
    let host = scene.obstacle.host.as_deref().unwrap_or("a host");
    let holder = match (scene.obstacle.demand, &scene.reservation) {
        (Some(id), Some(reservation)) => format!("{id} ({})", reservation.label),
        (Some(id), None) => id.to_string(),
        (None, _) => "an earlier demand".into(),
    };
    let reservation = scene.reservation.as_ref();
    let reserved_hosts = reservation.map_or_default(|it| it.hosts.as_slice());
    let period = Period::for_cause(diagnosis, scene);
    let part = reservation
        .and_then(|it| it.duration_s)
        .map_or_default(|duration| period.format_part(duration));
    let start =
        reservation.map_or_default(|it| format_reserved_start(it.start_by, it.estimated_start));
    if let Some(limit) = &scene.obstacle.rule {
        let value = scene.rule_detail.as_ref().map_or_default(|value| format!(" ({value})"));
        format!("The headroom under {limit}{value} was reserved for {holder}{part}{start}.")
    } else if reserved_hosts.is_empty() && !scene.backfill {
        format!(
            "It would have fitted on {host}, but could not overtake {holder}, which was blocked."
        )
    } else if !reserved_hosts.is_empty() && reserved_hosts.iter().all(|it| *it != host) {
        let hosts = list(reserved_hosts.iter(), 3);
        format!(
            "It would have fitted on {host}, but could have delayed {holder}, which had reserved {hosts}{start}."
        )
    } else if scene.demand.is_some() && scene.demand == scene.obstacle.demand {
        format!(
            "Its other demands could have run on {host}, which was reserved for its {holder}{part}{start}."
        )
    } else {
        format!("It could have run on {host}, which was reserved for {holder}{part}{start}.")
    }
}

/// Describes the group's use against its quota. The use at one round is given only if it equals the
/// mean use during the wait.
pub(super) fn describe_group_use(diagnosis: &Diagnosis, scene: &Scene) -> Option<String> {
    let status = scene.standing.as_ref()?;
    let format_requested = |amounts: &Amounts| {
        let amounts =
            amounts.iter().filter(|(name, _)| scene.requested_stats.mean.contains_key(*name));
        Some(format_amounts(amounts)).filter(|text| !text.is_empty())
    };
    let bounds = [
        ("a quota of", &status.quota),
        ("a cap of", &status.cap),
        ("an entitlement of", &status.entitled),
    ];
    let bounds = bounds
        .iter()
        .filter_map(|(lead, bound)| Some(format!("{lead} {}", format_requested(bound)?)));
    let bounds = list(bounds, usize::MAX);
    let (used, requested) =
        (format_requested(&status.in_use)?, format_requested(&status.requested)?);
    let (name, round) = (&status.name, scene.round);
    let mean = scene.group_mean_use.as_ref().and_then(format_requested);
    if let Some(mean) = mean.filter(|mean| *mean != used) {
        let period = Period::for_label(diagnosis, scene);
        let bounds =
            if bounds.is_empty() { bounds } else { format!(" At {round} it had {bounds}.") };
        return Some(format!("Group {name} had {mean} on average over {period}.{bounds}"));
    }
    let bounds = if bounds.is_empty() { bounds } else { format!(", with {bounds}") };
    Some(format!("At {round}, group {name} wanted {requested} and had {used}{bounds}."))
}
