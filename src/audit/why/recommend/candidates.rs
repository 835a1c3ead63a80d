//! The changes worth replaying, given the causes of a subject's wait.

use itertools::Itertools;

use super::capacity::{CapacityOptions, list_capacity_options};
use crate::{
    audit::why::{Diagnosis, Scene, Share},
    event::Mode,
    model::{
        Cause, Config, Order, PreemptUpTo, PreemptionBarrier, Resources, Span, format_quantity,
        limits, parse_quantity, scale_of,
    },
    simulate::Variant,
    state::State,
};

/// A cause with a smaller fraction of the waiting gets no candidates, unless it is the main cause.
const MIN_CAUSE_FRACTION: f64 = 0.1;

/// Settings that are never recommended: they tune duration estimates, and favour nobody.
const EXCLUDED_SETTINGS: [&str; 1] = ["policy.patience"];

pub(super) struct Candidate {
    pub change: String,
    pub variant: Variant,
    pub kind: ChangeKind,
}

/// In ascending order of cost to an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ChangeKind {
    /// It undoes the change after which the wait began.
    Undo,
    /// It restores a setting's default.
    Default,
    Setting,
    /// It adds `amount` hosts, or that many units' worth of a pool.
    Capacity {
        amount: u64,
    },
}

impl Candidate {
    /// `assignment` is an argument of `--set`.
    pub fn from_assignment(kind: ChangeKind, assignment: String) -> Self {
        let change = match assignment.strip_suffix('=') {
            Some(setting) => format!("no {setting}"),
            None => assignment.clone(),
        };
        Self { change, variant: Variant { set: vec![assignment], ..Variant::default() }, kind }
    }

    fn changes_excluded_setting(&self) -> bool {
        let mut assignments = self.variant.set.iter().filter_map(|it| it.split_once('='));
        assignments.any(|(setting, _)| EXCLUDED_SETTINGS.contains(&setting))
    }
}

/// Returns the candidates, and a sentence that says why none adds a host, if none can. `state` is
/// that of `scene.seq`.
pub(super) fn list_candidates(
    diagnosis: &Diagnosis,
    scene: &Scene,
    state: &State,
) -> (Vec<Candidate>, Option<String>) {
    let (mut candidates, mut note) = (Vec::new(), None);
    if let Some(onset) = &diagnosis.onset {
        let mut undo = Candidate::from_assignment(ChangeKind::Undo, onset.edit.undo());
        if onset.edit.before.is_object() {
            undo.change =
                format!("{} as before revision {}", onset.edit.setting, onset.revision.revision);
        }
        candidates.push(undo);
    }
    let min_seconds = diagnosis.waited_s.secs_f64() * MIN_CAUSE_FRACTION;
    for share in &diagnosis.causes {
        if Some(share.cause) == diagnosis.cause || share.seconds.secs_f64() >= min_seconds {
            candidates.extend(list_setting_candidates(diagnosis, share, scene, &state.config));
        }
    }
    candidates.extend(list_barrier_candidates(diagnosis, &state.config));
    if !matches!(diagnosis.cause, Some(Cause::Launching | Cause::LaunchFailed | Cause::NoHost)) {
        match list_capacity_options(scene, state) {
            CapacityOptions::Candidates(added) => candidates.extend(added),
            CapacityOptions::Pinned(sentence) => note = Some(sentence),
        }
    }
    candidates.retain(|candidate| !candidate.changes_excluded_setting());
    let get_key = |it: &Candidate| (it.variant.set.clone(), it.variant.add_hosts.clone());
    (candidates.into_iter().unique_by(get_key).collect(), note)
}

/// Lists the settings that bear on the cause of `share`.
fn list_setting_candidates(
    diagnosis: &Diagnosis,
    share: &Share,
    scene: &Scene,
    config: &Config,
) -> Vec<Candidate> {
    let (policy, cause) = (&config.policy, share.cause);
    let mut candidates = Vec::new();
    let mut add = |kind, assignment| candidates.push(Candidate::from_assignment(kind, assignment));
    let blocking_setting =
        share.obstacle.rule.as_ref().filter(|rule| rule.contains('.') && *rule != "policy.order");
    if cause != Cause::Constraint
        && let Some(setting) = blocking_setting
    {
        add(ChangeKind::Undo, format!("{setting}="));
    }
    let is_ordering = matches!(cause, Cause::Turn | Cause::Reserved) && blocking_setting.is_none();
    if is_ordering || diagnosis.mode == Mode::Observed {
        let competes_across_labels = diagnosis.rivals.iter().any(|it| it.label != scene.label);
        for (order, is_relevant) in [
            (Order::Fair, true),
            (Order::Fifo, true),
            (Order::FairShare, !config.groups.is_empty()),
            (Order::RoundRobin, competes_across_labels),
        ] {
            if is_relevant && order != policy.order {
                let is_default = order == Order::default();
                let kind = if is_default { ChangeKind::Default } else { ChangeKind::Setting };
                add(kind, format!("policy.order={order}"));
            }
        }
        if competes_across_labels
            && matches!(policy.order, Order::Fair | Order::FairShare)
            && let Some(label) = config.labels.get(&scene.label)
        {
            let competitors = diagnosis.rivals.iter().filter_map(|it| config.labels.get(&it.label));
            let weight = competitors.map(|it| it.weight()).fold(label.weight() * 2.0, f64::max);
            let weight = weight.min(*limits::WEIGHT.end());
            add(ChangeKind::Setting, format!("labels[{}].weight={weight}", label.name));
        }
    }
    let interval = select_interval(diagnosis.longest_wait_s);
    let competes_across_groups = diagnosis.rivals.iter().any(|it| it.group != scene.group);
    match cause {
        Cause::Held => add(ChangeKind::Setting, format!("policy.max-hold-age={interval}")),
        Cause::Priority if blocking_setting.is_none() => {
            add(ChangeKind::Setting, format!("policy.ageing={interval}"));
        }
        Cause::Reserved | Cause::Capacity if !policy.backfill => {
            add(ChangeKind::Default, "policy.backfill=true".into());
        }
        Cause::Quota | Cause::Turn if cause == Cause::Quota || competes_across_groups => {
            if blocking_setting.is_none_or(|setting| setting.ends_with("accept-surplus"))
                && let Some(assignment) = double_quota(scene, config)
            {
                add(ChangeKind::Setting, assignment);
            }
        }
        // `policy.preempt=false` always ends this wait, but only by voiding the preemptor's guarantee.
        Cause::Preempted => {
            if diagnosis.preemptors.iter().any(|it| it.group != scene.group)
                && let Some(assignment) = double_quota(scene, config)
            {
                add(ChangeKind::Setting, assignment);
            }
        }
        _ => {}
    }
    let is_under_quota = scene.standing.as_ref().is_some_and(|group| {
        let is_unused = |(name, quota)| group.in_use.get(name).is_some_and(|used| used < quota);
        group.quota.iter().any(is_unused)
    });
    if !policy.preempt && is_under_quota && matches!(cause, Cause::Capacity | Cause::Turn) {
        add(ChangeKind::Setting, "policy.preempt=true".into());
    }
    candidates
}

/// Lists the policy settings that would lift a long-lasting barrier to preemption.
fn list_barrier_candidates(diagnosis: &Diagnosis, config: &Config) -> Vec<Candidate> {
    let min_seconds = diagnosis.waited_s.secs_f64() * MIN_CAUSE_FRACTION;
    let barriers = diagnosis.preemption.iter().flat_map(|analysis| &analysis.barriers);
    let assignments =
        barriers.filter(|it| it.duration_s.secs_f64() >= min_seconds).filter_map(|it| {
            match it.barrier {
                PreemptionBarrier::Delay if config.policy.preempt_delay > Span::ZERO => {
                    Some("policy.preempt-delay=0s")
                }
                PreemptionBarrier::AboveGuarantee
                    if config.policy.preempt_up_to == PreemptUpTo::Guarantee =>
                {
                    Some("policy.preempt-up-to=entitlement")
                }
                _ => None,
            }
        });
    assignments.map(|it| Candidate::from_assignment(ChangeKind::Setting, it.into())).collect()
}

/// Returns a round interval of at most a tenth of `longest_wait`, and at least a second.
fn select_interval(longest_wait: Span) -> Span {
    let mut intervals = [86_400, 3_600, 600, 60].map(Span::from_secs).into_iter();
    intervals.find(|interval| *interval * 10 <= longest_wait).unwrap_or(Span::from_secs(1))
}

/// Returns the assignment that doubles the quota or share of the subject's group.
fn double_quota(scene: &Scene, config: &Config) -> Option<String> {
    let group = config.groups.get(&scene.standing.as_ref()?.name)?;
    Some(match (&group.quota, group.share) {
        (Some(quota), _) => {
            let doubled = quota
                .iter()
                .map(|(name, amount)| (name.clone(), round_up_amount(name, amount * 2)));
            format!("groups[{}].quota={}", group.name, format_mapping(&doubled.collect()))
        }
        (None, Some(share)) if share > 0.0 => {
            format!("groups[{}].share={}", group.name, (share * 2.0).min(1.0))
        }
        _ => format!("groups[{}].share=0.1", group.name),
    })
}

/// Rounds `amount` up to whole cores or devices, and caps it at [`limits::QUANTITY`].
pub(super) fn round_up_amount(resource: &str, amount: i64) -> i64 {
    let rounded = amount.unsigned_abs().next_multiple_of(scale_of(resource).unsigned_abs());
    rounded.min(limits::QUANTITY.unsigned_abs()) as i64
}

/// Formats `amounts` as a YAML mapping that parses back to exactly those amounts.
pub(super) fn format_mapping(amounts: &Resources) -> String {
    let mut entries = amounts.iter().map(|(name, amount)| {
        let text = format_quantity(name, amount);
        // `format_quantity` rounds bytes, and rounding down could leave a unit short.
        if parse_quantity(name, &text).is_ok_and(|parsed| parsed == amount) {
            format!("{name}: {text}")
        } else {
            format!("{name}: {}", amount / scale_of(name))
        }
    });
    format!("{{{}}}", entries.join(", "))
}
