//! Logs for the other tests to work on.

use std::path::Path;

use fairlog::{
    Code,
    decide::{Journal, Request, Scheduler},
    engine::{self, BulkWriter},
    event::{Launched, Mode, Record},
    import::config,
    model::{Demand, GrantState, HostState, Span, config::Draft},
    store::Store,
};
use rand::{RngExt, SeedableRng, seq::IteratorRandom};
use rand_chacha::ChaCha8Rng;

use crate::common::Pool;

pub const TWO_SLOTS: &str = "
hosts: [{name: cloud, capacity: {servers: 2}}]
labels: [{name: small, resources: {servers: 1}}, {name: large, resources: {servers: 2}}]
policy: {order: fifo}
";

/// A short live log in which every view has a row. The clock starts at midnight.
pub fn eventful() -> Pool {
    let pool = Pool::new(
        "
hosts:
  - {name: north.example.org, capacity: {cpu: 4}}
  - {name: south.example.org, capacity: {cpu: 2}}
labels: [{name: small, resources: {cpu: 1}}, {name: large, resources: {cpu: 4}}]
groups: [{name: physics, share: 0.5}, {name: biology, share: 0.5}]
policy: {order: fifo, user-factors: {alice: 2}}
",
    );
    let steps = [
        ("0s", "demand small -n 4 --group physics --user alice --limit 2h"),
        ("10m", "demand large --group physics --user bob"),
        ("10m", "demand small --group physics --user bob --limit 10m"),
        ("5m", "release g5 --failed"),
        ("5m", "hold g1 --reason kernel-panic-for-alice"),
        ("30m", "release g1 g2 g3 g4"),
        ("10m", "apply --set policy.preempt=true"),
        ("0s", "drain south.example.org --reason fans"),
        ("20m", "demand small --group physics --user carol --priority 5"),
        ("10m", "hold g7"),
        ("20m", "demand small -n 9 --group biology --user dave"),
    ];
    for (after, command) in steps {
        pool.pass(after);
        pool.ok(command);
    }
    pool
}

pub fn records(store: &Path) -> Vec<Record> {
    Store::open(store).unwrap().records(..).map(Result::unwrap).collect()
}

/// A new store with a sound chain, whatever `records` say.
pub fn write(store: &Path, records: Vec<Record>) {
    let writer = BulkWriter::create(store).unwrap();
    writer
        .finish(records, &Default::default(), &Default::default())
        .unwrap()
        .publish(true)
        .unwrap();
}

const POOL: [&str; 10] = [
    "hosts[alpha]={capacity: {cpu: 4, gpu: 2}}",
    "hosts[beta]={capacity: {cpu: 4}, driver: true}",
    "hosts[gamma]={capacity: {cpu: 2}}",
    "labels[small]={resources: {cpu: 1}, min-ready: 1, max-ready-age: 5m}",
    "labels[large]={resources: {cpu: 3}}",
    "labels[gpu]={resources: {cpu: 1, gpu: 0.5}}",
    "groups[physics]={share: 0.5, ceiling: {cpu: 7}, max-running: 5}",
    "groups[physics.theory]={share: 0.5, user-limits: {'*': {ceiling: {cpu: 4}}}}",
    "groups[biology]={share: 0.5, user-limits: {bob: {max-running: 2}}}",
    "policy.preempt=true",
];

pub const CHANGES: [&str; 16] = [
    "policy.order=fifo",
    "policy.order=lottery",
    "policy.order=fair-share",
    "policy.order=proportional",
    "policy.preempt=false",
    "policy.preempt-grace=45s",
    "policy.preempt-delay=20s",
    "policy.backfill=false",
    "policy.ageing=2m",
    "policy.max-hold-age=3m",
    "placement.prefer=pack",
    "placement.subset=2",
    "labels[small].min-ready=3",
    "hosts[alpha].capacity.cpu=3",
    "hosts[gamma].driver=true",
    "hosts[delta]={capacity: {cpu: 6}}",
];

/// A live log of random requests. Some have no round after them, and some rounds come late.
pub fn random(seed: u64, steps: usize) -> Vec<Record> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let (mut scheduler, mut journal) =
        (Scheduler::default(), Journal { actor: "alice".into(), ..Journal::default() });
    scheduler.submit(engine::creation(Mode::Live), &mut journal).unwrap();
    scheduler.submit(configure(&scheduler, &POOL), &mut journal).unwrap();
    let has_server = rng.random_bool(0.5);
    for _ in 0..steps {
        let next = journal.now + Span::from_secs(*pick(&mut rng, &[0, 0, 1, 15, 30, 60, 200]));
        while let Some(due) =
            scheduler.next_due(journal.now).filter(|due| has_server && *due < next)
        {
            journal.now = due.max(journal.now);
            scheduler.round(rng.random(), &mut journal).unwrap();
        }
        (journal.now, journal.actor) = (next, (*pick(&mut rng, &["alice", "bob"])).into());
        if let Some(request) = request(&mut rng, &scheduler)
            && let Err(refusal) = scheduler.submit(request, &mut journal)
        {
            assert_ne!(refusal.code, Code::Internal, "{refusal}");
        }
        if rng.random_bool(0.8) {
            scheduler.round(rng.random(), &mut journal).unwrap();
        }
    }
    journal.records
}

fn pick<'a, T>(rng: &mut ChaCha8Rng, items: &'a [T]) -> &'a T {
    items.iter().choose(rng).unwrap()
}

fn configure(scheduler: &Scheduler, assignments: &[&str]) -> Request {
    let (base, mut draft) = (&scheduler.state().config, Draft::default());
    assignments.iter().for_each(|assignment| config::set(&mut draft, base, assignment).unwrap());
    Request::Configure(base.plan(&draft, false).unwrap().changes)
}

fn request(rng: &mut ChaCha8Rng, scheduler: &Scheduler) -> Option<Request> {
    let state = scheduler.state();
    let minutes = |rng: &mut ChaCha8Rng| {
        rng.random_bool(0.3).then(|| Span::from_secs(rng.random_range(1..6) * 60))
    };
    let reason = rng.random_bool(0.5).then(|| "ask alice".into());
    Some(match rng.random_range(0..20) {
        0..=4 => Request::Demand(vec![Demand {
            group: (*pick(
                rng,
                &["", "physics", "physics.theory", "biology", "biology.undeclared"],
            ))
            .into(),
            user: (*pick(rng, &["alice", "bob", "carol"])).into(),
            priority: *pick(rng, &[0, 0, 0, 5]),
            limit: minutes(rng),
            lease: minutes(rng),
            gang: rng.random_bool(0.2),
            ..Demand::of(
                *pick(rng, &["small", "small", "small", "large", "gpu", "absent"]),
                rng.random_range(1..4),
            )
        }]),
        5 => configure(scheduler, &[*pick(rng, &CHANGES)]),
        6 => Request::Cancel {
            demands: vec![*state.demands.keys().choose(rng)?],
            lease_expired: rng.random(),
        },
        7 => Request::Mark {
            hosts: vec![state.config.hosts.keys().choose(rng)?.clone()],
            state: *pick(
                rng,
                &[HostState::Up, HostState::Up, HostState::Up, HostState::Drained, HostState::Down],
            ),
            reason,
        },
        _ => {
            let grant = state.grants.values().choose(rng)?;
            let grants = vec![grant.id];
            match (grant.state, rng.random_range(0..6)) {
                (GrantState::Building, 0) => {
                    Request::LaunchFailed { grant: grant.id, reason: "no quota".into() }
                }
                (GrantState::Building, 1..=4) => {
                    Request::Launched(Launched { grant: grant.id, output: "10.0.0.7".into() })
                }
                (GrantState::Ending, _) if grant.until.is_none() => Request::Deleted(grant.id),
                (GrantState::Held, 0 | 1) => Request::Unhold(grants),
                (_, 2 | 3) => Request::Hold { grants, reason, duration: minutes(rng) },
                (_, roll) => Request::Release { grants, failed: roll == 5, reason },
            }
        }
    })
}
