//! Compares the scores of two hosts, weigher by weigher.

use itertools::Itertools;

use super::{Explanation, Part, Verdict, WeigherSetting};
use crate::model::{Name, placement::Choice};

/// The winner and the compared host, if both were scored.
pub(super) struct ScoreComparison<'a> {
    /// The host with the better rank. After a random draw, it need not be the winner.
    pub higher: &'a Verdict,
    pub lower: &'a Verdict,
    pub weighers: &'a [WeigherSetting],
}

impl<'a> ScoreComparison<'a> {
    pub fn from_explanation(explanation: &'a Explanation) -> Option<Self> {
        let find_ranked = |host: &Option<Name>| {
            explanation.find_verdict(host.as_ref()?).filter(|verdict| verdict.rank.is_some())
        };
        let mut pair =
            [find_ranked(&explanation.winner)?, find_ranked(&explanation.compared_host)?];
        pair.sort_by_key(|verdict| verdict.rank);
        Some(Self { higher: pair[0], lower: pair[1], weighers: &explanation.weighers })
    }

    pub fn compute_margin(&self) -> f64 {
        self.higher.score.unwrap_or(0.0) - self.lower.score.unwrap_or(0.0)
    }

    /// Returns the score of weigher `index` for `higher`, minus that for `lower`.
    pub fn compute_difference(&self, index: usize) -> f64 {
        self.higher.parts[index].score - self.lower.parts[index].score
    }

    /// Returns the indexes of the weighers whose difference has `sign`, by descending magnitude.
    pub fn list_weighers_by_sign(&self, sign: f64) -> Vec<usize> {
        let get_magnitude = |index: &usize| self.compute_difference(*index) * sign;
        let indexes = (0..self.weighers.len()).filter(|index| get_magnitude(index) > 0.0);
        indexes.sorted_by(|a, b| get_magnitude(b).total_cmp(&get_magnitude(a))).collect()
    }

    /// Returns the index of the weigher that favours `higher` most, unless the hosts tie.
    pub fn find_deciding_weigher(&self) -> Option<usize> {
        if self.compute_margin() <= 0.0 {
            return None;
        }
        self.list_weighers_by_sign(1.0).first().copied()
    }

    /// Returns the multiplier of weigher `index` at which the hosts tie. If they have different
    /// multipliers, the weigher's own is varied, which affects only a host without an override.
    pub fn compute_break_even_multiplier(&self, index: usize) -> Option<f64> {
        let (higher, lower, weigher) =
            (&self.higher.parts[index], &self.lower.parts[index], &self.weighers[index]);
        let is_shared = higher.multiplier_source == lower.multiplier_source;
        let get_slope = |part: &Part| {
            if is_shared || part.multiplier_source.is_none() { part.normalised } else { 0.0 }
        };
        let sign = if weigher.penalty { -1.0 } else { 1.0 };
        let slope = (get_slope(higher) - get_slope(lower)) * sign;
        let multiplier = if is_shared { higher.multiplier } else { weigher.multiplier };
        // Subtracting this weigher from the margin would lose precision if its multiplier is large.
        let other_differences: f64 = (0..self.weighers.len())
            .filter(|other| *other != index)
            .map(|other| self.compute_difference(other))
            .sum();
        let intercept =
            if is_shared { 0.0 } else { self.compute_difference(index) - multiplier * slope };
        (slope != 0.0).then(|| 0.0 - (other_differences + intercept) / slope)
    }
}

/// Returns the weigher in `choice` that favours the winner most, with its scores for the winner and
/// the runner-up. `None` if the winner does not have the higher total.
pub(super) fn find_recorded_deciding_weigher(choice: &Choice) -> Option<(&Name, [f64; 2])> {
    let get_difference = |[winner, runner_up]: &[f64; 2]| winner - runner_up;
    if Choice::rounded(choice.parts.values().map(get_difference).sum()) <= 0.0 {
        return None;
    }
    let parts = choice.parts.iter().map(|(weigher, scores)| (weigher, *scores));
    parts.min_by(|(_, a), (_, b)| get_difference(b).total_cmp(&get_difference(a)))
}
