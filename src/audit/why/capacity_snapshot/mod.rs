//! Builds a [`Scene`] from the time-weighted totals of a wait, and from the state at the end of its
//! longest interval for the settings and rules that blocked it.

mod holders;
mod response;

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use self::holders::HolderRanking;
pub use self::response::{BlockingReservation, Hold, Holder, Outage, QueueShare, Scene};
use super::{
    Subject,
    capacity_history::{CapacityHistory, LabelHistory, QueueHead, ReservationTotals},
    edit::value_of,
    stall::StallInterval,
    wait_tracker::{PoolView, Requirement, WaitInterval},
};
use crate::{
    Result,
    decide::{
        FairShareState, Journal, Scheduler, TraceTarget,
        placement::{Placer, UnitSpec},
        quota::{Amounts, GroupStatus},
    },
    engine::scheduler_at,
    event::Mode,
    model::{
        Cause, DemandId, Name, Obstacle, Span, Timestamp,
        config::{Key, Section},
        scale_of,
    },
    state::{LiveDemand, State},
    store::Store,
};

/// The length limit of each list in a scene.
const MAX_LISTED: usize = 20;

impl Scene {
    /// `state` is the state at the end of `interval`.
    pub(super) fn build(
        subject: &Subject,
        interval: &WaitInterval,
        history: Option<&CapacityHistory>,
        state: &State,
        ongoing_stalls: &[StallInterval],
    ) -> Self {
        let WaitInterval { label, cause, .. } = interval;
        let first_ask = find_first_ask(state, subject, interval);
        let history = history.filter(|history| history.find_totals(label, *cause).is_some());
        let is_instant = history.is_none();
        let history = match history {
            Some(history) => history,
            None => &sample_instant(state, interval, first_ask),
        };
        let (label_history, totals) =
            history.find_totals(label, *cause).expect("a sample covers the label and cause");
        let to_span = |millis| if is_instant { Span::ZERO } else { Span::from_millis(millis) };
        let cause_millis = totals.free.millis;

        let resources = history.resources.names.iter().cloned().enumerate();
        let resources = resources.filter(|(index, _)| totals.requested.get_sum(*index) > 0.0);
        let resources = resources.sorted_by(|a, b| a.1.cmp(&b.1)).collect_vec();
        let shortages = resources.iter().filter_map(|(index, name)| {
            Some((name.clone(), *totals.shortage_millis.get(*index).filter(|it| **it > 0)?))
        });
        let requests = totals.requests.iter();
        let (request, _) = requests.max_by_key(|(_, rank)| **rank).expect("some ask was first");
        let (capacity_stats, free_stats) =
            (label_history.capacity.summarize(&resources), totals.free.summarize(&resources));
        let holders = label_history.holders.iter_totals(&history.holder_ids).collect_vec();
        let ranking = HolderRanking {
            holders: &holders,
            capacity: &label_history.capacity,
            resources: &resources,
        };
        let grant_millis: f64 = holders.iter().map(|(_, totals)| totals.grant_millis).sum();

        let mut placer = Placer::new(state);
        let spec = Requirement::new(&mut placer, state, label, first_ask).spec;
        let is_feasible = |name: &Name| {
            placer.find_host_id(name).is_some_and(|host| placer.is_feasible(&spec, host))
        };
        let mut holds = history.holds.list_overlaps(&totals.intervals, |it| is_feasible(&it.host));
        holds.sort_by_key(|hold| (Reverse(hold.millis), hold.value.since));
        let hold_millis: f64 = holds.iter().map(|hold| hold.millis as f64).sum();
        let holds = holds.iter().take(MAX_LISTED).map(|hold| Hold {
            duration_s: to_span(hold.millis),
            ongoing: hold.is_open,
            ..hold.value.clone()
        });
        let outages = history.outages.list_overlaps(&totals.intervals, |it| is_feasible(&it.host));
        let outages = outages.iter().take(MAX_LISTED).map(|outage| Outage {
            duration_s: to_span(outage.millis),
            ongoing: outage.is_open,
            ..outage.value.clone()
        });
        let mut obstacle = complete_obstacle(interval, &placer, &spec);
        let demand = first_ask.map(|(live, _)| live.demand.id);
        let reservation = match find_main_reservation(&totals.reservations) {
            Some(ReservationTotals { obstacle: blocker, reservation, millis }) => {
                obstacle.clone_from(blocker);
                let duration_s = Some(to_span(*millis));
                Some(BlockingReservation { duration_s, ..reservation.clone() })
            }
            None if *cause == Cause::Reserved => {
                obstacle.demand.and_then(|holder| BlockingReservation::from_state(state, holder))
            }
            None => None,
        };
        let group = obstacle.group.as_ref().unwrap_or(&interval.group);
        let (standing, group_mean_use) =
            compute_group_status(state, group, history, label_history, &resources).unzip();
        let mut scene = Self {
            round: state.last_round,
            seq: state.seq,
            at: state.at,
            midpoint: find_midpoint(interval),
            current: interval.ongoing,
            order: state.config.policy.order,
            backfill: state.config.policy.backfill,
            label: label.clone(),
            group: interval.group.clone(),
            demand,
            user: first_ask.map_or_default(|(live, _)| live.demand.user.clone()),
            waited_s: to_span(label_history.capacity.millis),
            cause_s: to_span(cause_millis),
            wanted: request.resources.clone(),
            units: request.unit_count,
            hosts: request.host_count as u64,
            host: request.first_host.clone(),
            requested_stats: totals.requested.summarize(&resources),
            capacity: capacity_stats.round_mean(),
            capacity_stats,
            inferred: request.first_host.clone().is_some_and(|name| {
                let provenance = state.config.provenance(&Key { section: Section::Hosts, name });
                provenance.is_some_and(|origin| origin.1.starts_with("inferred"))
            }),
            free: free_stats.round_mean(),
            free_stats,
            exhausted_s: to_span(totals.exhausted_millis),
            shortage_s: shortages.clone().map(|(name, millis)| (name, to_span(millis))).collect(),
            short_of: shortages.filter(|it| it.1 * 2 >= cause_millis).map(|it| it.0).collect(),
            fragmented_s: to_span(totals.fragmented_millis),
            fit_s: to_span(totals.fit_millis),
            holders: ranking.list_holders(to_span),
            holder_count: holders.len() as u64,
            queue_shares: ranking.list_queue_shares(),
            grants: (grant_millis / label_history.capacity.millis as f64).round() as u64,
            held: (hold_millis / cause_millis as f64).round() as u64,
            holds: holds.collect(),
            outages: outages.collect(),
            rule_detail: describe_rule(state, &placer, &spec, &obstacle),
            refusal: if *cause == Cause::NoHost { placer.find_refusal(&spec) } else { None },
            reservation,
            standing,
            group_mean_use,
            obstacle,
            stalled_grants: Vec::new(),
            stalled_count: 0,
            blocked_by_stall: false,
        };
        let stalls = history.stalls.iter().chain(ongoing_stalls);
        let wait = (!is_instant).then_some(&totals.intervals);
        let stalled_amounts = scene.set_stalled_grants(*cause, stalls, wait, is_feasible);
        scene.blocked_by_stall =
            scene.is_shortage_covered(*cause, &stalled_amounts, subject, state);
        scene
    }
}

/// Returns the totals of `state` over one millisecond, for a wait in which no time passed.
fn sample_instant(
    state: &State,
    interval: &WaitInterval,
    first_ask: Option<(&LiveDemand, usize)>,
) -> CapacityHistory {
    let mut pool = PoolView::new(state, false);
    let mut history = CapacityHistory::new(&pool, state, state.at);
    history.set_cause(&interval.label, 0, Some(interval.cause), state.seq);
    let head = QueueHead { ask: first_ask, ..QueueHead::default() };
    history.advance(&mut pool, state, (state.at, state.at + Span::from_millis(1)), |_| head);
    history.reset_config(&pool);
    history
}

fn find_midpoint(interval: &WaitInterval) -> Option<Timestamp> {
    let [since, until] =
        [interval.since, interval.until].map(|time| (time - Timestamp::EPOCH).millis());
    let midpoint = Timestamp::EPOCH + Span::from_secs(since.midpoint(until).div_euclid(1000));
    (midpoint > interval.since).then_some(midpoint)
}

fn find_first_ask<'a>(
    state: &'a State,
    subject: &Subject,
    interval: &WaitInterval,
) -> Option<(&'a LiveDemand, usize)> {
    let demands = state.demands.values().filter(|live| live.demand.group == interval.group);
    let asks = demands.flat_map(|live| (0..live.waiting.len()).map(move |ask| (&**live, ask)));
    let own_asks = asks.filter(|(live, index)| {
        let ask = &live.demand.asks[*index];
        live.waiting[*index] > 0
            && ask.label == interval.label
            && subject.has_ask(state, &live.demand, ask)
    });
    own_asks.min_by_key(|(live, _)| Reverse(live.demand.priority))
}

/// Returns the obstacle of `interval`, with the rule that a `constraint` leaves unnamed.
fn complete_obstacle(interval: &WaitInterval, placer: &Placer, spec: &UnitSpec) -> Obstacle {
    let mut obstacle = interval.obstacle.clone();
    if interval.cause == Cause::Constraint
        && let Some((rule, host)) = placer.find_blocking_rule(spec)
    {
        (obstacle.rule, obstacle.host) = (Some(rule), Some(placer.hosts()[host].name.clone()));
    }
    obstacle
}

/// Returns the blocked demand for which `backfill: false` kept the host of `interval`. The log does
/// not record the order of a round, so this traces one more round on `state`, the state at the end
/// of `interval`.
pub(super) fn trace_head_of_line(
    store: &mut Store,
    subject: &Subject,
    interval: &WaitInterval,
    state: &State,
) -> Result<Option<DemandId>> {
    let Some((live, ask_index)) = find_first_ask(state, subject, interval) else { return Ok(None) };
    let mut scheduler = scheduler_at(store, state.seq)?;
    let host = interval.obstacle.host.as_ref().and_then(|it| scheduler.placer().find_host_id(it));
    let target = TraceTarget::Pending(live.demand.id, ask_index as u16);
    let exclusions = scheduler.trace_round(0, &mut Journal::default(), target)?;
    let exclusion = exclusions.into_iter().find(|(other, _)| Some(*other) == host);
    Ok(exclusion.and_then(|(_, exclusion)| exclusion.get_holder()))
}

/// Returns the holder that blocked the subject longest, on the host where it did so longest.
fn find_main_reservation(
    reservations: &FxHashMap<(DemandId, Option<Name>), ReservationTotals>,
) -> Option<&ReservationTotals> {
    let by_holder = reservations.iter().map(|((holder, _), totals)| (*holder, totals.millis));
    let holder_millis = by_holder.into_grouping_map().sum();
    let (_, totals) = reservations.iter().max_by_key(|((holder, host), totals)| {
        (holder_millis[holder], Reverse(*holder), totals.millis, Reverse(host))
    })?;
    Some(totals)
}

fn describe_rule(
    state: &State,
    placer: &Placer,
    spec: &UnitSpec,
    obstacle: &Obstacle,
) -> Option<String> {
    let name = obstacle.rule.as_ref()?;
    value_of(&state.config, name).or_else(|| {
        let host = placer.find_host_id(obstacle.host.as_ref()?)?;
        let mut rules = placer.list_rules(spec).into_iter().filter(|rule| rule.name == *name);
        let failure = rules.find_map(|rule| placer.explain_failure(spec, &rule, host))?;
        Some(format!("it wants {}, and found {}", failure.expected, failure.actual))
    })
}

/// Returns the status of `group` in `state`, and its mean use of `resources` during the wait.
fn compute_group_status(
    state: &State,
    group: &str,
    history: &CapacityHistory,
    label_history: &LabelHistory,
    resources: &[(usize, Name)],
) -> Option<(GroupStatus, Amounts)> {
    if state.config.groups.is_empty() || state.mode == Mode::Observed {
        return None;
    }
    let scheduler = Scheduler::restore(state.clone(), FairShareState::default());
    let (quotas, usage) = (scheduler.quotas(), &scheduler.fair_share().usage);
    let id = quotas.resolve_group(group);
    let mut statuses = quotas.list_group_statuses(state, usage, state.at).into_iter();
    let status = statuses.find(|it| it.name == quotas.names()[id] && it.depth > 0)?;
    let users = label_history.quota_users.iter_totals(&history.holder_ids);
    let members =
        users.filter(|((_, group, _), _)| quotas.is_within(quotas.resolve_group(group), id));
    let members = members.map(|(_, totals)| &totals.resources).collect_vec();
    let mean_use = resources.iter().map(|(index, name)| {
        let sum = members.iter().fold(0.0, |sum, integral| sum + integral.get_sum(*index));
        (name.clone(), sum / label_history.capacity.millis as f64 / scale_of(name) as f64)
    });
    Some((status, mean_use.collect()))
}
