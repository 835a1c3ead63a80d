//! Recommendations for a wait: the window is replayed under each change that could shorten it.

mod candidates;
mod capacity;
mod effect;
mod format;
mod outcome;

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::outcome::{Outcome, UnitWaits};
use self::{
    candidates::{Candidate, ChangeKind},
    effect::{CURE_THRESHOLD, Effect},
};
use super::{
    Diagnosis, Step, Subject, Window,
    format::{faults, next::suggest_release},
};
use crate::{
    Code, Result,
    audit::in_parallel,
    engine::state_at,
    event::Mode,
    model::{Cause, Span},
    simulate::Variant,
    store::Store,
};

/// A setting with a lower net effect never ranks above a cure that adds capacity.
const SETTING_THRESHOLD: f64 = 0.5;

/// As [`SETTING_THRESHOLD`], for an undo or a default.
const REVERT_THRESHOLD: f64 = 0.2;

/// The changes that could help a subject, with the result of replaying each.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cures")]
pub struct Recommendations {
    /// Whose waiting it is about.
    pub subject: Subject,
    /// The changes, the best first: cures in order of cost, from an undo to more capacity, and then
    /// the rest by net effect.
    #[serde(rename = "fixes")]
    pub changes: Vec<Recommendation>,
    /// The conclusion, in a few sentences.
    pub verdict: Vec<String>,
    /// The main cause. Null: it never waited.
    pub cause: Option<Cause>,
    /// As recorded.
    pub longest_wait_s: Span,
    /// As recorded.
    pub passed_over: u64,
    /// The window replayed with nothing changed. Null: there was nothing to try.
    pub baseline: Option<Outcome>,
    /// What the replays had to assume.
    pub assumptions: Vec<String>,
    /// What to run next.
    pub next: Vec<Step>,
}

/// One change, and its measured result.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cure")]
pub struct Recommendation {
    /// The change in a few words.
    pub change: String,
    /// The change as a what-if replay takes it.
    pub variant: Variant,
    /// The fraction of the subject's harm that it removes. Negative if it adds to it.
    pub effect: f64,
    /// `effect`, discounted by the work that the change's added preemptions lose. It is zero if
    /// that work is at least the waiting saved. Changes are ranked by this.
    pub net_effect: f64,
    /// What the subject and everyone else got.
    pub outcome: Outcome,
    /// Its effect and its cost, in a few sentences.
    pub summary: String,
}

/// Replays `window` under each change that could help `subject`.
pub fn recommend_changes(
    store: &mut Store,
    subject: Subject,
    window: Window,
) -> Result<Recommendations> {
    let diagnosis = super::why(store, subject, window)?;
    let mut answer = Recommendations {
        subject: diagnosis.subject.clone(),
        changes: Vec::new(),
        verdict: diagnosis.verdict.iter().take(1).cloned().collect(),
        cause: diagnosis.cause,
        longest_wait_s: diagnosis.longest_wait_s,
        passed_over: diagnosis.passed_over,
        baseline: None,
        assumptions: Vec::new(),
        next: Vec::new(),
    };
    let (candidates, note) = match &diagnosis.scene {
        Some(scene) if !scene.blocked_by_stall => {
            candidates::list_candidates(&diagnosis, scene, &state_at(store, scene.seq)?)
        }
        _ => Default::default(),
    };
    match diagnosis.cause {
        Some(cause) if !candidates.is_empty() => {
            measure_candidates(store, &mut answer, cause, candidates, window)?;
            if format::write_verdict(&mut answer, diagnosis.mode) {
                answer.next = list_next_steps(&answer.changes[0].variant, &diagnosis, window);
            }
        }
        _ => answer.verdict.push("There is no change of config to try for that.".into()),
    }
    answer.verdict.extend(note);
    answer.verdict.extend(faults::describe_launch_failure(&diagnosis));
    if let Some(scene) = &diagnosis.scene {
        answer.verdict.extend(faults::describe_stalls(scene));
        answer.next.extend(suggest_release(scene, window));
    }
    Ok(answer)
}

/// Replays `candidates`, and sets the `baseline`, `changes` and `assumptions` of `answer`.
fn measure_candidates(
    store: &mut Store,
    answer: &mut Recommendations,
    cause: Cause,
    candidates: Vec<Candidate>,
    window: Window,
) -> Result<()> {
    let (past, unchanged, subject) = (window.past(store)?, Variant::default(), &answer.subject);
    let variants: Vec<_> =
        [&unchanged].into_iter().chain(candidates.iter().map(|it| &it.variant)).collect();
    let measure = |variant: &&Variant| outcome::measure_variant(&past, variant, subject, window);
    let mut measurements = in_parallel(&variants, measure).into_iter();
    let baseline = measurements.next().expect("the first variant is the baseline")?;

    let mut changes = Vec::new();
    for (Candidate { change, variant, kind }, measured) in candidates.into_iter().zip(measurements)
    {
        let measured = match measured {
            Ok(measured) => measured,
            // A setting can contradict a revision that is in force for only part of the window.
            Err(error) if error.code == Code::BadInput => {
                answer.assumptions.push(format!("{change} could not be tried: {error}."));
                continue;
            }
            Err(error) => return Err(error),
        };
        let Effect { metric, gross, net } = Effect::compute(cause, &baseline, &measured);
        let outcome = measured.outcome;
        let summary = format::format_summary(subject, metric, &baseline.outcome, &outcome);
        let change =
            Recommendation { change, variant, effect: gross, net_effect: net, outcome, summary };
        changes.push((kind, change));
    }
    sort_changes(&mut changes, &baseline.outcome);
    answer.changes = changes.into_iter().map(|(_, change)| change).collect();
    answer.assumptions.extend(past.assumptions());
    answer.baseline = Some(baseline.outcome);
    Ok(())
}

fn sort_changes(changes: &mut [(ChangeKind, Recommendation)], baseline: &Outcome) {
    let settings = changes.iter().filter(|(kind, _)| *kind <= ChangeKind::Setting);
    let best_setting = settings.map(|(_, change)| change.net_effect).fold(0.0, f64::max);
    // If no setting cures, those within a tenth of the best setting rank as cures.
    let threshold = if best_setting < SETTING_THRESHOLD {
        CURE_THRESHOLD
    } else {
        CURE_THRESHOLD.min(best_setting * 0.9)
    };
    // An operator would try an undo or a default first, even if it gains less.
    let revert_threshold = (best_setting / 2.0).max(REVERT_THRESHOLD);
    changes.sort_by_key(|(kind, Recommendation { net_effect, outcome, .. })| {
        let effect_rank = Reverse((net_effect * 1000.0) as i64);
        let adds_preemptions = outcome.count_preempted() > baseline.count_preempted();
        let cost = (adds_preemptions, outcome.others.mean_wait_s);
        let is_revert = *kind <= ChangeKind::Default && *net_effect >= revert_threshold;
        if *net_effect >= threshold || is_revert {
            (0, Some(*kind), Reverse(0), cost, effect_rank)
        } else {
            (1, None, effect_rank, cost, effect_rank)
        }
    });
}

fn list_next_steps(variant: &Variant, diagnosis: &Diagnosis, window: Window) -> Vec<Step> {
    let mut flags = Vec::new();
    for assignment in &variant.set {
        flags.extend(["--set".to_owned(), assignment.clone()]);
    }
    for (host, host_count) in &variant.add_hosts {
        flags.extend(["--add-hosts".to_owned(), format!("{host}={host_count}")]);
    }
    let build_command = |name: &str| [name.to_owned()].into_iter().chain(flags.clone());
    let replay = build_command("replay").chain(window.flags());
    let mut steps = vec![Step::new(replay, "by label and group")];
    if diagnosis.mode == Mode::Live && window.asked.1.is_none() && variant.add_hosts.is_empty() {
        steps.push(Step::new(build_command("apply"), "make the change"));
    }
    steps
}
