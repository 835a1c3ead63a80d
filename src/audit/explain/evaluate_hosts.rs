//! Evaluates every rule and weigher on every host.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{
    ExplainOptions, Explanation, FilterCount, Part, Refused, Source, Verdict, WeigherSetting,
    compare_scores::{ScoreComparison, find_recorded_deciding_weigher},
    format,
    replay_round::{RoundTrace, TraceError, TraceResult},
};
use crate::{
    Error, Result,
    decide::{
        HostExclusion, Scheduler, derive_grant_seed,
        placement::{FilterFailure, FilterRule, HostId, HostScore, Placer, Scorer, UnitSpec},
    },
    event::{Granted, Rejected},
    model::{
        Demand, DemandId, Name, Timestamp,
        config::{Key, Section},
        placement::Needs,
    },
    state::State,
};

/// The rule name under which the round's exclusions are listed.
const EXCLUSION_RULE: &str = "kept";

/// One unit, and the state in which it is explained.
pub(super) struct ExplainContext<'a> {
    pub state: &'a State,
    pub placer: Placer,
    pub spec: UnitSpec,
    pub demand: Option<&'a Demand>,
    pub outcome: UnitOutcome<'a>,
}

pub(super) enum UnitOutcome<'a> {
    Granted(&'a Granted, TraceResult),
    Pending(TraceResult),
    Rejected(&'a Rejected),
    Cancelled,
}

impl<'a> UnitOutcome<'a> {
    pub fn get_granted(&self) -> Option<&'a Granted> {
        if let Self::Granted(granted, _) = self { Some(granted) } else { None }
    }

    fn get_trace(&self) -> Option<&RoundTrace> {
        match self {
            Self::Granted(_, trace) | Self::Pending(trace) => trace.as_ref().ok(),
            Self::Rejected(_) | Self::Cancelled => None,
        }
    }
}

fn build_placer(scheduler: &Scheduler) -> Placer {
    Placer::with_hints(scheduler.state(), scheduler.fair_share().placement_hints())
}

/// Returns the index of the first pending ask of demand `id` that no host could ever take, else of
/// the first that no host can take now, else of the first.
pub(super) fn select_pending_ask(scheduler: &Scheduler, id: DemandId) -> Result<u16> {
    let build_error = || Error::not_found(format!("{id} has no unit to explain"));
    let state = scheduler.state();
    let live = state.demands.get(&id).ok_or_else(build_error)?;
    let pending = live.waiting.iter().positions(|count| *count > 0).collect_vec();
    if let [only] = pending[..] {
        return Ok(only as u16);
    }
    let mut placer = build_placer(scheduler);
    let index = pending.into_iter().min_by_key(|index| {
        let spec = placer.build_spec_in_gang_domain(state, live, &live.demand.asks[*index]);
        (placer.find_refusal(&spec).is_none(), placer.select_host(&spec, &|_| true, 0).is_some())
    });
    Ok(index.ok_or_else(build_error)? as u16)
}

impl<'a> ExplainContext<'a> {
    /// `scheduler` must be from just before the event `granted`.
    pub fn for_grant(scheduler: &'a Scheduler, granted: &'a Granted, trace: TraceResult) -> Self {
        let (state, mut placer) = (scheduler.state(), build_placer(scheduler));
        let demand = granted.demand.and_then(|id| Some(&state.demands.get(&id)?.demand));
        let spec = placer.build_spec(&granted.label, granted.resources.clone(), demand);
        Self { state, placer, spec, demand, outcome: UnitOutcome::Granted(granted, trace) }
    }

    /// `ask_index` must come from [`select_pending_ask`] for the same `scheduler` and `id`.
    pub fn for_ask(
        scheduler: &'a Scheduler,
        id: DemandId,
        ask_index: u16,
        outcome: UnitOutcome<'a>,
    ) -> Self {
        let (state, mut placer) = (scheduler.state(), build_placer(scheduler));
        let live = &state.demands[&id];
        let ask = &live.demand.asks[usize::from(ask_index)];
        // A trace has the domain of a partly started gang among its exclusions.
        let spec = if outcome.get_trace().is_some() {
            placer.build_spec(&ask.label, state.resources_of(ask), Some(&live.demand))
        } else {
            placer.build_spec_in_gang_domain(state, live, ask)
        };
        Self { state, placer, spec, demand: Some(&live.demand), outcome }
    }

    pub fn build_explanation(
        mut self,
        at: Timestamp,
        options: &ExplainOptions,
    ) -> Result<Explanation> {
        let config = &self.state.config;
        let requested_host = options.host.as_ref().map(|name| self.find_host(name)).transpose()?;
        let rules = self.placer.list_rules(&self.spec);
        let (mut filters, mut refusal_counts) = self.count_refusals(&rules);
        let exclusions = self.list_exclusions(&refusal_counts);
        if !exclusions.is_empty() {
            filters.push(FilterCount {
                name: EXCLUSION_RULE.into(),
                removed_count: exclusions.len(),
                exclusive_count: exclusions.len(),
                sources: Vec::new(),
            });
        }
        for host in exclusions.keys() {
            refusal_counts[*host] = 1;
        }
        let mut passed = refusal_counts.iter().positions(|count| *count == 0).collect_vec();
        if !config.labels.contains_key(&self.spec.class.label) {
            passed.clear();
        }
        let (scorers, scores) = self.placer.score_hosts(&self.spec, &passed);

        let (granted, agrees) = (self.outcome.get_granted(), self.check_recorded_choice());
        let recorded = granted.and_then(|granted| granted.choice.clone());
        let iter_ranked = || scores.iter().map(|score| score.host);
        let winner = match granted {
            Some(granted) => self.placer.find_host_id(&granted.host),
            None => iter_ranked().next(),
        };
        let runner_up =
            recorded.as_ref().and_then(|it| self.placer.find_host_id(it.runner_up.as_ref()?));
        let mut alternatives = requested_host.into_iter().chain(runner_up).collect_vec();
        // A ranking that does not reproduce the record cannot say which host was second.
        if agrees != Some(false) {
            alternatives.extend(iter_ranked().take(2));
        }
        let compared_host = alternatives.into_iter().find(|host| Some(*host) != winner);

        let limit = options.limit.unwrap_or(usize::MAX);
        let is_listed = |&(index, host): &(usize, HostId)| {
            index < limit || [winner, compared_host].contains(&Some(host))
        };
        let mut hosts = Vec::new();
        for (index, _) in iter_ranked().enumerate().filter(is_listed) {
            hosts.push(self.build_scored_verdict(&scorers, &scores[index], index + 1));
        }
        // Exclusions come first, since they are the refusals that the config does not show.
        let refused = refusal_counts.iter().positions(|count| *count > 0);
        let refused =
            refused.sorted_by_key(|host| (refusal_counts[*host], !exclusions.contains_key(host)));
        for (_, host) in refused.enumerate().filter(is_listed) {
            hosts.push(self.build_refused_verdict(&rules, exclusions.get(&host).copied(), host));
        }

        let mut explanation = Explanation {
            grant: granted.map(|granted| granted.grant),
            demand: self.demand.map(|demand| demand.id),
            round: granted.map(|granted| granted.round),
            at,
            revision: config.revision,
            label: self.spec.class.label.clone(),
            resources: self.spec.resources.clone(),
            winner: granted
                .map(|granted| granted.host.clone())
                .or_else(|| Some(self.get_host_name(winner?).clone())),
            assignment: granted.and_then(|granted| granted.assignment.clone()),
            compared_host: compared_host.map(|host| self.get_host_name(host).clone()),
            exclusions_known: self.outcome.get_trace().is_some(),
            host_count: refusal_counts.len(),
            passed_count: passed.len(),
            disabled_rules: self.list_disabled_rules(),
            weighers: scorers.iter().map(|scorer| self.describe_weigher(scorer)).collect(),
            agrees,
            recorded,
            filters,
            hosts,
            ..Explanation::default()
        };
        compare_hosts(&mut explanation);
        explanation.reason = format::format_reason(&mut self, &explanation, &exclusions);
        Ok(explanation)
    }

    pub fn get_host_name(&self, host: HostId) -> &Name {
        &self.placer.hosts()[host].name
    }

    fn find_host(&self, name: &Name) -> Result<HostId> {
        let config = &self.state.config;
        let host = config.hosts_matching(name).exactly_one().ok();
        host.and_then(|host| self.placer.find_host_id(host)).ok_or_else(|| {
            Error::not_found(format!("there was no host {name} in revision {}", config.revision))
                .suggest(name, config.hosts.keys())
        })
    }

    /// Returns the counts for each name among `rules`, and the number of names that refuse each host.
    fn count_refusals(&self, rules: &[FilterRule]) -> (Vec<FilterCount>, Vec<usize>) {
        let groups = rules.chunk_by(|a, b| a.name == b.name);
        let groups =
            groups.map(|rules| (rules, self.placer.list_rejected_hosts(&self.spec, rules)));
        let groups = groups.collect_vec();
        let mut refusal_counts = vec![0; self.placer.hosts().len()];
        for host in groups.iter().flat_map(|(_, hosts)| hosts) {
            refusal_counts[*host] += 1;
        }
        let filters = groups.iter().map(|(rules, hosts)| {
            let mut keys = rules.iter().filter_map(|rule| rule.origin.clone()).collect_vec();
            let filter_key = Key { section: Section::Filters, name: rules[0].name.clone() };
            if self.state.config.provenance(&filter_key).is_some() {
                keys.push(filter_key);
            }
            FilterCount {
                name: rules[0].name.clone(),
                removed_count: hosts.len(),
                exclusive_count: hosts.iter().filter(|host| refusal_counts[**host] == 1).count(),
                sources: keys.iter().sorted().dedup().map(|key| self.get_source(key)).collect(),
            }
        });
        (filters.collect(), refusal_counts)
    }

    /// Returns the round's exclusions of the hosts that no filter refuses.
    fn list_exclusions(&self, refusal_counts: &[usize]) -> BTreeMap<HostId, HostExclusion> {
        let exclusions = self.outcome.get_trace().into_iter().flat_map(|trace| &trace.exclusions);
        let exclusions = exclusions.filter(|(host, _)| refusal_counts[**host] == 0);
        exclusions.map(|(host, exclusion)| (*host, *exclusion)).collect()
    }

    /// Returns whether this state and the traced exclusions give the recorded host and scores, or
    /// `None` if fairlog made no choice. Even a reproduced round can fail this check: a gang's units
    /// are scored before any of its events is folded.
    fn check_recorded_choice(&mut self) -> Option<bool> {
        let (granted, trace) = match &self.outcome {
            UnitOutcome::Granted(_, Err(TraceError::Observed)) => return None,
            UnitOutcome::Granted(_, Err(_)) => return Some(false),
            UnitOutcome::Granted(granted, Ok(trace)) => (granted, trace),
            _ => return None,
        };
        let seed = derive_grant_seed(trace.seed, granted.grant);
        let is_allowed = |host| !trace.exclusions.contains_key(&host);
        let selection = self.placer.select_host(&self.spec, &is_allowed, seed);
        Some(selection.is_some_and(|selection| {
            *self.get_host_name(selection.host) == granted.host
                && selection.choice == granted.choice
        }))
    }

    fn get_source(&self, key: &Key) -> Source {
        Source::of(&self.state.config, key)
    }

    fn describe_weigher(&self, scorer: &Scorer) -> WeigherSetting {
        let weigher = &scorer.weigher;
        WeigherSetting {
            name: weigher.name.clone(),
            expression: format::format_expression(weigher),
            scale: weigher.scale,
            multiplier: weigher.multiplier,
            penalty: weigher.penalty,
            break_even_multiplier: None,
            source: self.get_source(&scorer.origin),
        }
    }

    fn build_scored_verdict(
        &self,
        scorers: &[Arc<Scorer>],
        score: &HostScore,
        rank: usize,
    ) -> Verdict {
        let (host, site) = (self.get_host_name(score.host), self.placer.site(score.host));
        let magnitude: f64 = score.parts.iter().map(|part| part.score.abs()).sum();
        let parts = score.parts.iter().zip(scorers).map(|(part, scorer)| Part {
            weigher: scorer.weigher.name.clone(),
            raw: part.raw,
            normalised: part.normalised,
            multiplier: part.multiplier,
            multiplier_source: match &scorer.weigher.multiplier_from {
                Some(attribute) if part.is_overridden => {
                    Some(self.get_source(&site.attribute_setter(attribute, host)))
                }
                _ => None,
            },
            score: part.score,
            share: if magnitude > 0.0 { part.score.abs() / magnitude } else { 0.0 },
        });
        Verdict {
            host: host.clone(),
            rank: Some(rank),
            score: Some(score.total),
            parts: parts.collect(),
            refused: Vec::new(),
        }
    }

    fn build_refused_verdict(
        &self,
        rules: &[FilterRule],
        exclusion: Option<HostExclusion>,
        host: HostId,
    ) -> Verdict {
        let failures = rules.iter().filter_map(|rule| {
            let FilterFailure { expected, actual } =
                self.placer.explain_failure(&self.spec, rule, host)?;
            Some(Refused { rule: rule.name.clone(), expected, actual, exclusion: None })
        });
        let mut refused = failures.dedup().collect_vec();
        if let Some(exclusion) = exclusion {
            refused.push(Refused {
                rule: EXCLUSION_RULE.into(),
                expected: "not excluded".to_owned(),
                actual: format::format_exclusion(exclusion, self.demand),
                exclusion: Some(exclusion),
            });
        }
        Verdict { host: self.get_host_name(host).clone(), refused, ..Verdict::default() }
    }

    fn list_disabled_rules(&self) -> Vec<Name> {
        let config = &self.state.config;
        let of_label = config.labels.get(&self.spec.class.label).map(|label| label.needs());
        let of_demand = self.demand.and_then(|demand| demand.needs.as_deref());
        let constraints: Vec<&Needs> = of_label.iter().chain(of_demand).collect();
        let disabled = config.filters.values().filter(|filter| filter.off);
        let requested = disabled.filter(|filter| {
            constraints.iter().any(|needs| {
                needs.rules.contains_key(&filter.name)
                    || needs.affinity.iter().any(|rule| rule.name.as_ref() == Some(&filter.name))
                    || filter.built_in.is_some() && needs.numa.applies()
            })
        });
        requested.map(|filter| filter.name.clone()).collect()
    }
}

/// Sets `decided_by` and each weigher's break-even multiplier.
fn compare_hosts(explanation: &mut Explanation) {
    if let Some(comparison) = ScoreComparison::from_explanation(explanation) {
        let indexes = 0..comparison.weighers.len();
        let multipliers =
            indexes.map(|index| comparison.compute_break_even_multiplier(index)).collect_vec();
        let deciding_index = comparison.find_deciding_weigher();
        explanation.decided_by = deciding_index.map(|it| explanation.weighers[it].name.clone());
        for (weigher, multiplier) in explanation.weighers.iter_mut().zip(multipliers) {
            weigher.break_even_multiplier = multiplier;
        }
    }
    // Scores that do not reproduce the record decided nothing.
    if explanation.agrees == Some(false) {
        let choice = explanation.recorded.as_deref();
        let choice = choice.filter(|choice| choice.runner_up == explanation.compared_host);
        explanation.decided_by =
            choice.and_then(find_recorded_deciding_weigher).map(|(name, _)| name.clone());
    }
}
