//! The config change after which a wait began.
//!
//! The last change before it is often innocent. One is blamed only if it can bear on the main
//! cause, was in force during the longest interval of it, and the subject fared much worse after it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Edit, Onset, WaitStats,
    subject::is_within,
    wait_tracker::{Epoch, WaitInterval, WaitSummary},
    words,
};
use crate::{
    event::Record,
    model::{
        Cause::{
            Capacity, Constraint, Held, HostDown, NoHost, Preempted, Priority, Quota, Reserved,
            Turn,
        },
        Name, Order, Resources, RoundId, Span, Timestamp,
        config::Section,
    },
    state::State,
};

/// How many times worse the subject must have fared; squared, if the bearing is only possible.
const WORSE: f64 = 1.5;

/// A config revision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    /// Its number.
    pub revision: u32,
    /// When it was applied.
    pub at: Timestamp,
    /// The first round that it could affect.
    pub round: RoundId,
    /// Who applied it.
    pub actor: Name,
    /// What it changed, in a few words.
    pub summary: String,
}

impl Revision {
    /// That of a `configured` event, which has just been folded into `state`.
    pub(in crate::audit) fn of(record: &Record, state: &State, edits: &[Edit]) -> Self {
        Self {
            revision: state.config.revision,
            at: record.at,
            round: state.last_round.next(),
            actor: record.actor.clone(),
            summary: match edits {
                [] => "no setting changed its value".into(),
                _ => words::list(edits.iter(), 3),
            },
        }
    }
}

/// How surely an edit can bring about a cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bearing {
    Possible,
    Likely,
    /// The log names it, or it is known to starve.
    Certain,
}

pub(in crate::audit) fn find(summary: &WaitSummary) -> Option<Onset> {
    let interval = summary.find_main_interval(summary.main_cause()?)?;
    let epochs = &summary.epochs;
    let in_force = epochs.partition_point(|epoch| epoch.seq <= interval.last_seq);
    let order = epochs.get(in_force.checked_sub(1)?)?.order;
    let mut best: Option<((Bearing, f64), Onset)> = None;
    for (place, epoch) in epochs[..in_force].iter().enumerate() {
        let Some(revision) = &epoch.revision else { continue };
        for edit in &epoch.edits {
            let narrowed = epoch.narrowed.contains(&interval.label);
            let Some(bearing) = Case { interval, order, summary, narrowed }.bearing(edit) else {
                continue;
            };
            let changes_it = |epoch: &Epoch| epoch.settings.contains(&edit.setting);
            let start = epochs[..place].iter().rposition(changes_it).unwrap_or(0);
            let later = epochs[place + 1..].iter().position(changes_it);
            let end = later.map_or(epochs.len(), |later| place + 1 + later);
            let (before, after) =
                (sum_stats(&epochs[start..place]), sum_stats(&epochs[place..end]));
            let worse = times_worse(before, after);
            // A change that is made before anything has been granted is only part of setting up.
            let has_past = before.granted > 0 || bearing == Bearing::Certain;
            let stood = epochs.get(end).is_none_or(|undone| undone.seq > interval.first_seq);
            let is_best = best.as_ref().is_none_or(|(rank, _)| (bearing, worse) > *rank);
            let least = if bearing == Bearing::Possible { WORSE * WORSE } else { WORSE };
            if stood && has_past && worse >= least && is_best {
                let onset = Onset { revision: revision.clone(), edit: edit.clone(), before, after };
                best = Some(((bearing, worse), onset));
            }
        }
    }
    best.map(|(_, onset)| onset)
}

fn sum_stats(epochs: &[Epoch]) -> WaitStats {
    epochs.iter().fold(WaitStats::default(), |sum, Epoch { stats, .. }| WaitStats {
        waited_s: sum.waited_s + stats.waited_s,
        granted: sum.granted + stats.granted,
        passed_over: sum.passed_over + stats.passed_over,
    })
}

/// By waiting or by passes for each grant, whichever grew more.
fn times_worse(before: WaitStats, after: WaitStats) -> f64 {
    let ratio = |measure: fn(&WaitStats) -> f64| {
        let [old, new] = [before, after].map(|it| measure(&it) / (it.granted + 1) as f64);
        (new + 1.0) / (old + 1.0)
    };
    if before.waited_s == Span::ZERO && after.waited_s == Span::ZERO && before.passed_over == 0 {
        // No time has passed, but it did not wait before and it does now.
        return WORSE;
    }
    ratio(|it| it.waited_s.millis() as f64).max(ratio(|it| it.passed_over as f64))
}

/// What is known of a wait when an edit is weighed against it.
struct Case<'a> {
    interval: &'a WaitInterval,
    /// The order during the interval.
    order: Order,
    summary: &'a WaitSummary,
    /// Whether the edit's revision left the label less room than it had.
    narrowed: bool,
}

impl Case<'_> {
    fn bearing(&self, edit: &Edit) -> Option<Bearing> {
        let (cause, name) = (self.interval.cause, edit.key.name.as_str());
        let rule = self.interval.obstacle.rule.as_deref().unwrap_or_default();
        let rest = rule.strip_prefix(&edit.setting);
        if rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            || edit.key.section == Section::Filters && rule == name
        {
            return Some(Bearing::Certain);
        }
        let lacks_room = matches!(cause, Capacity | Constraint | NoHost | HostDown);
        match edit.key.section {
            Section::Policy => self.of_policy(edit),
            Section::Labels => self.of_label(edit, lacks_room),
            Section::Groups => self.of_group(edit, rule),
            Section::Hosts if lacks_room && self.narrowed => self.of_host(edit),
            Section::Filters | Section::Aggregates | Section::Placement => {
                (lacks_room && self.narrowed).then_some(Bearing::Possible)
            }
            Section::Hosts | Section::Weighers => None,
        }
    }

    fn goes_by_use(&self) -> bool {
        matches!(self.order, Order::Fair | Order::FairShare)
    }

    fn of_policy(&self, edit: &Edit) -> Option<Bearing> {
        let within_label =
            self.summary.rivals.keys().any(|(label, ..)| *label == self.interval.label);
        let (bears, how) = match (edit.key.name.as_str(), self.interval.cause) {
            ("order", Turn) if edit.after == "proportional" => (true, Bearing::Certain),
            ("order", Turn) | ("backfill", Reserved) => (true, Bearing::Likely),
            ("ageing", Priority) | ("max-hold-age", Held) => {
                (edit.after.is_null() || !edit.before.is_null() && !fell(edit), Bearing::Likely)
            }
            // Longer minimum estimates can keep short demands from backfilling.
            ("patience", Reserved) => (!fell(edit), Bearing::Possible),
            ("preempt" | "preempt-by-group-priority", Preempted) => {
                (edit.after == true, Bearing::Likely)
            }
            ("preempt-up-to", Preempted) => (edit.after == "entitlement", Bearing::Likely),
            ("user-factors" | "half-life", Turn) => {
                (self.goes_by_use() && within_label, Bearing::Possible)
            }
            ("preempt" | "enforce-limits", Capacity | Priority) => {
                (edit.after == false, Bearing::Possible)
            }
            ("order", Reserved) | ("quota-resources" | "teams", Quota) => (true, Bearing::Possible),
            _ => return None,
        };
        bears.then_some(how)
    }

    fn of_label(&self, edit: &Edit, lacks_room: bool) -> Option<Bearing> {
        let is_own = edit.key.name == self.interval.label;
        let is_rival = self.summary.rivals.keys().any(|(label, ..)| *label == edit.key.name);
        let tilts = self.interval.cause == Turn
            && if is_own { fell(edit) } else { is_rival && !fell(edit) };
        let (bears, how) = match edit.field.as_deref() {
            Some("weight") => (tilts && self.goes_by_use(), Bearing::Likely),
            Some("min-ready") => (tilts, Bearing::Possible),
            Some("resources") => {
                (is_own && lacks_room && shrank(&edit.after, &edit.before), Bearing::Likely)
            }
            Some("affinity" | "devices" | "numa" | "tags") => {
                (is_own && self.interval.cause == Constraint, Bearing::Likely)
            }
            _ => (is_own && lacks_room && self.narrowed, Bearing::Likely),
        };
        bears.then_some(how)
    }

    fn of_group(&self, edit: &Edit, rule: &str) -> Option<Bearing> {
        let (cause, name) = (self.interval.cause, &edit.key.name);
        let is_own = is_within(&self.interval.group, name);
        let is_rival = self.summary.rivals.keys().any(|(_, group, _)| is_within(group, name));
        let lost = match edit.field.as_deref() {
            Some("quota") => shrank(&edit.before, &edit.after),
            Some("share" | "priority") => fell(edit),
            None => edit.after.is_null(),
            _ => return None,
        };
        let harms = match rule {
            "" | "policy.order" => {
                if is_own {
                    lost
                } else {
                    is_rival && !lost
                }
            }
            _ => is_own && lost && rule.ends_with("accept-surplus"),
        };
        (harms && matches!(cause, Quota | Priority | Turn | Preempted)).then_some(Bearing::Likely)
    }

    /// Which of a revision's hosts took the room away.
    fn of_host(&self, edit: &Edit) -> Option<Bearing> {
        let serves = |labels: &Value| {
            labels
                .as_array()
                .is_none_or(|labels| labels.iter().any(|label| *label == *self.interval.label))
        };
        let (bears, how) = match edit.field.as_deref() {
            None => (edit.after.is_null() && serves(&edit.before["labels"]), Bearing::Likely),
            Some("labels") => (serves(&edit.before) && !serves(&edit.after), Bearing::Likely),
            Some("capacity") => (shrank(&edit.before, &edit.after), Bearing::Likely),
            Some(_) => (true, Bearing::Possible),
        };
        bears.then_some(how)
    }
}

/// Whether a number went down. A weight that is not set is at least 1, and all else is 0.
fn fell(edit: &Edit) -> bool {
    let unset = if edit.field.as_deref() == Some("weight") { 1.0 } else { 0.0 };
    edit.after.as_f64().unwrap_or(unset) < edit.before.as_f64().unwrap_or(unset)
}

/// Whether there is less of any resource in `after`.
fn shrank(before: &Value, after: &Value) -> bool {
    let [old, new] = [before, after].map(|value| Resources::deserialize(value).unwrap_or_default());
    old.iter().any(|(name, had)| new.amount(name) < had)
}
