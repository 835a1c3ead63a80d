//! Metrics for Prometheus, in the OpenMetrics text format.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures_util::FutureExt;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeGaugeValue, text},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::Gauge,
        histogram::Histogram,
    },
    registry::Registry,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Role,
    http::{Nothing, Routes, with_type},
    routes::route,
};
use crate::{
    Error, Result,
    api::{list::LabelRow, status::Overview},
    decide::Scheduler,
    event::{Ended, Ending, Event},
    model::{GrantId, GrantState, HostState, Outcome, Span, Timestamp},
    state::State,
    store::Store,
};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The upper bounds of the `commit_seconds` buckets.
const BUCKETS: [f64; 7] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.5, 2.5];

/// What the server has done since it started.
pub(super) struct Counters {
    responses: Family<[(&'static str, u16); 1], Counter>,
    commit_seconds: Histogram,
    writes: Counter,
    preemptions: Counter,
    launch_failures: Counter,
    pub leases_overdue: Gauge<u64, AtomicU64>,
    pub driver_calls: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            responses: Family::default(),
            commit_seconds: Histogram::new(BUCKETS),
            writes: Counter::default(),
            preemptions: Counter::default(),
            launch_failures: Counter::default(),
            leases_overdue: Gauge::default(),
            driver_calls: Counter::default(),
        }
    }
}

impl Counters {
    pub fn record_response(&self, status: u16) {
        self.responses.get_or_create(&[("status", status)]).inc();
    }

    pub fn record_commit(&self, write_count: usize, duration: Duration) {
        self.commit_seconds.observe(duration.as_secs_f64());
        self.writes.inc_by(write_count as u64);
    }

    fn register_metrics(&self, registry: &mut Registry) {
        registry.register("http_responses", "Responses to API requests", self.responses.clone());
        for (name, help, counter) in [
            ("writes", "Write requests processed", &self.writes),
            ("driver_calls", "Driver commands run", &self.driver_calls),
            ("preemptions", "Grants that ended as preempted", &self.preemptions),
            ("launch_failures", "Grants that failed while building", &self.launch_failures),
        ] {
            registry.register(name, help, counter.clone());
        }
        let help = "Overdue leases kept for an unresponsive machine";
        registry.register("leases_overdue", help, self.leases_overdue.clone());
        let help = "Time to decide and commit a batch of writes";
        registry.register("commit_seconds", help, self.commit_seconds.clone());
    }
}

/// Counts preemptions and failed launches from the log, so that local commands' are included.
pub(super) struct EventCounter {
    counters: Arc<Counters>,
    last_seq: u64,
    building_grants: FxHashSet<GrantId>,
}

impl EventCounter {
    /// Counts the events that follow `state`.
    pub fn new(state: &State, counters: Arc<Counters>) -> Self {
        let building = state.grants.values().filter(|grant| grant.state == GrantState::Building);
        let building_grants = building.map(|grant| grant.id).collect();
        Self { counters, last_seq: state.seq, building_grants }
    }

    /// Counts the events appended since the last call.
    pub fn update(&mut self, store: &mut Store) -> Result<()> {
        let head_seq = store.head()?.seq;
        if head_seq <= self.last_seq {
            return Ok(());
        }
        for record in store.records(self.last_seq + 1..=head_seq) {
            let record = record?;
            self.count_event(&record.event);
            self.last_seq = record.seq;
        }
        Ok(())
    }

    fn count_event(&mut self, event: &Event) {
        match event {
            Event::Granted(granted) if granted.state == GrantState::Building => {
                self.building_grants.insert(granted.grant);
            }
            Event::Launched(launched) => _ = self.building_grants.remove(&launched.grant),
            Event::Ending(Ending { grant, outcome, .. })
            | Event::Ended(Ended { grant, outcome, .. }) => {
                if self.building_grants.remove(grant) && *outcome == Outcome::Failed {
                    self.counters.launch_failures.inc();
                }
                if matches!(event, Event::Ended(_)) && *outcome == Outcome::Preempted {
                    self.counters.preemptions.inc();
                }
            }
            _ => {}
        }
    }
}

pub(super) fn add(routes: &mut Routes) {
    let route = route(Role::Read, "GET /metrics", "metrics", "Metrics for Prometheus");
    let media_type = "application/openmetrics-text";
    routes.document.describe::<Nothing>(&route, None, media_type, serde_json::json!({}));
    routes.mount(route, |call| {
        async move {
            let collect = |scheduler: &Scheduler, now| Ok(collect_state_metrics(scheduler, now));
            let mut registry = call.app.writer()?.read_scheduler(collect).await?;
            call.app.counters.register_metrics(&mut registry);
            let mut body = String::new();
            text::encode(&mut body, &registry).map_err(Error::internal)?;
            Ok(with_type(CONTENT_TYPE, body))
        }
        .boxed()
    });
}

fn collect_state_metrics(scheduler: &Scheduler, now: Timestamp) -> Registry {
    let mut registry = Registry::with_prefix("fairlog");
    let state = scheduler.state();
    for (name, help, count) in [
        ("events", "Events in the log", state.seq),
        ("rounds", "Rounds in the log", state.last_round.0),
        ("demands", "Demands in the log", state.last_demand.0),
        ("granted", "Grants in the log", state.last_grant.0),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let overview = Overview::of(state, now);
    collect_usage(&mut registry, &overview);
    collect_label_queues(&mut registry, state, &overview);
    collect_groups(&mut registry, scheduler, now);
    registry
}

fn collect_usage(registry: &mut Registry, overview: &Overview) {
    let mut hosts = Gauges::new("hosts", "Hosts by state.", ["state"]);
    for state in HostState::ALL {
        hosts.add([state.as_str()], overview.hosts.get(state).copied().unwrap_or(0));
    }
    let help = "Amounts over all hosts: cpu in cores, memory in bytes.";
    let mut resources = Gauges::new("resource", help, ["resource", "state"]);
    for row in &overview.resources {
        for (state, amount) in
            [("in-use", row.in_use), ("warm", row.warm), ("held", row.held), ("free", row.free)]
        {
            resources.add([&row.name, state], amount);
        }
    }
    let mut grants = Gauges::new("grants", "Live grants.", ["label", "state"]);
    for row in &overview.labels {
        for (state, count) in [
            (GrantState::Building, row.grants.building),
            (GrantState::Ready, row.grants.ready),
            (GrantState::InUse, row.grants.in_use),
            (GrantState::Held, row.grants.held),
            (GrantState::Ending, row.grants.ending),
        ] {
            grants.add([&row.name, state.as_str()], count);
        }
    }
    registry.register_collector(Box::new(hosts));
    registry.register_collector(Box::new(resources));
    registry.register_collector(Box::new(grants));
}

fn collect_label_queues(registry: &mut Registry, state: &State, overview: &Overview) {
    let mut queues: FxHashMap<(&str, &str), u64> = FxHashMap::default();
    for live in state.demands.values() {
        for (ask, count) in live.asks_waiting() {
            *queues.entry((&ask.label, &live.demand.group)).or_default() += u64::from(count);
        }
    }
    let stock_wait = |row: &LabelRow| state.wait(&row.name, "").filter(|_| row.unmet_ready > 0);
    for row in overview.labels.iter().filter(|row| stock_wait(row).is_some()) {
        *queues.entry((&row.name, "")).or_default() += row.unmet_ready;
    }
    let help = "Waiting units, unmet min-ready included.";
    let mut units = Gauges::new("waiting_units", help, ["label", "cause"]);
    for ((label, group), count) in queues {
        let cause = state.wait(label, group).map_or("undecided", |wait| wait.cause.as_str());
        units.add([label, cause], count);
    }
    let help = "The longest current wait, or 0.";
    let mut waits = Gauges::new("oldest_wait_seconds", help, ["label"]);
    for row in &overview.labels {
        let of_demands = row.oldest_wait_s.filter(|_| row.waiting > 0);
        let oldest = of_demands.max(stock_wait(row).map(|wait| overview.at - wait.since));
        waits.add([&row.name], oldest.unwrap_or_default().secs_f64());
    }
    registry.register_collector(Box::new(units));
    registry.register_collector(Box::new(waits));
}

/// Only declared groups are label values, so that submitters cannot raise the cardinality.
fn collect_groups(registry: &mut Registry, scheduler: &Scheduler, now: Timestamp) {
    let (state, quotas) = (scheduler.state(), scheduler.quotas());
    let mut submitted_groups: FxHashMap<&str, Span> = FxHashMap::default();
    for live in state.demands.values().filter(|live| live.units_waiting() > 0) {
        let oldest = submitted_groups.entry(&live.demand.group).or_default();
        *oldest = (*oldest).max(now - live.waiting_since());
    }
    let submitted_groups: Vec<_> =
        submitted_groups.iter().map(|(name, wait)| (quotas.resolve_group(name), *wait)).collect();
    let help = "Amounts of a group and its subgroups: cpu in cores, memory in bytes.";
    let mut resources = Gauges::new("group_resource", help, ["group", "resource", "state"]);
    let help = "The longest current wait in a group and its subgroups, or 0.";
    let mut waits = Gauges::new("group_oldest_wait_seconds", help, ["group"]);
    for group in quotas.list_group_statuses(state, &scheduler.fair_share().usage, now) {
        for (state, amounts) in [
            ("quota", &group.quota),
            ("entitled", &group.entitled),
            ("in-use", &group.in_use),
            ("borrowed", &group.borrowed),
            ("waiting", &group.waiting),
        ] {
            for (resource, amount) in amounts.iter() {
                resources.add([&group.name, resource, state], *amount);
            }
        }
        let ancestor = quotas.resolve_group(&group.name);
        let members = submitted_groups.iter().filter(|(id, _)| quotas.is_within(*id, ancestor));
        let oldest = members.map(|(_, wait)| *wait).max();
        waits.add([&group.name], oldest.unwrap_or_default().secs_f64());
    }
    registry.register_collector(Box::new(resources));
    registry.register_collector(Box::new(waits));
}

/// A gauge family that is computed for one scrape, and encoded in the order of its label values.
#[derive(Debug)]
struct Gauges<V, const N: usize> {
    name: &'static str,
    help: &'static str,
    label_names: [&'static str; N],
    samples: BTreeMap<[String; N], V>,
}

impl<V: Default + std::ops::AddAssign, const N: usize> Gauges<V, N> {
    fn new(name: &'static str, help: &'static str, label_names: [&'static str; N]) -> Self {
        Self { name, help, label_names, samples: BTreeMap::new() }
    }

    fn add(&mut self, label_values: [&str; N], value: V) {
        *self.samples.entry(label_values.map(str::to_owned)).or_default() += value;
    }
}

impl<V, const N: usize> Collector for Gauges<V, N>
where
    V: EncodeGaugeValue + std::fmt::Debug + Send + Sync + 'static,
{
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let mut family =
            encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        for (label_values, value) in &self.samples {
            let labels: Vec<_> = self.label_names.into_iter().zip(label_values).collect();
            family.encode_family(&labels)?.encode_gauge(value)?;
        }
        Ok(())
    }
}
