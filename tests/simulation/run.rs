//! One run on a real store: its steps, and the comparisons between the ways to reach one state.

use std::{collections::BTreeMap, path::Path};

use fairlog::{
    Code, Error,
    api::{self, Write},
    audit::verify::verify,
    decide::{Journal, Request, Scheduler},
    engine::{self, Clock, Engine, SNAPSHOT_VERSION, Transaction},
    event::{Event, Origin, Record},
    model::{Demand, DemandId, GrantState, HostState, Name, Span, Timestamp, config::Change},
    store::Store,
};

use crate::{
    ledger::Ledger,
    script::{Action, DemandIdMap, Script, Step, map_demand_id, remove_sources},
    world::{World, advance_grant},
};

/// The random requests of one seed. The steps that drain the pool are additional.
pub const STEPS_PER_SEED: u64 = 150;
const MAX_DRAIN_STEPS: u32 = 3_000;
const MAX_RECORDS_PER_ROUND: usize = 20_000;
const WRITER_COUNT: usize = 3;
const ACTOR: Name = Name::new_static("simulation");

fn get_start_time() -> Timestamp {
    Timestamp::EPOCH + Span::from_secs(1_000_000)
}

/// Generates and plays the steps of `seed`, and returns the number of transactions. Each step is
/// appended to `script` before it is played, so after a panic `script` reproduces the failure.
pub fn play_seed(seed: u64, store_path: &Path, script: &mut Script) -> u64 {
    let mut world = World::new(seed);
    script.config = remove_sources(world.first_config());
    let mut run = Run::new(store_path, &script.config);
    let mut play_step = |run: &mut Run, step: Step| run.play_step(script.steps.push_mut(step));
    let mut at = get_start_time();
    play_step(&mut run, generate_transaction(&mut world, at, None, true));
    for _ in 0..STEPS_PER_SEED {
        at = world.later_or_earlier(at);
        if let Some(step) = generate_store_operation(&mut world, at, &run.keyed_demands) {
            play_step(&mut run, step);
        }
        let state = run.folded.state();
        let action = world.request(state).map(|request| Action::from_request(request, state));
        let has_round = world.chance(90);
        play_step(&mut run, generate_transaction(&mut world, at, action, has_round));
    }
    run.finish()
}

/// Plays `script`, then drains the pool, with the same checks as [`play_seed`].
pub fn play_script(script: &Script, store_path: &Path) {
    let mut run = Run::new(store_path, &script.config);
    for step in &script.steps {
        run.play_step(step);
    }
    run.finish();
}

fn generate_transaction(
    world: &mut World,
    at: Timestamp,
    action: Option<Action>,
    has_round: bool,
) -> Step {
    let round_seed = has_round.then_some(world.below(1 << 30) as u32);
    let writer_index = world.below(WRITER_COUNT);
    Step { at, action, round_seed, writer_index, fails_once: world.chance(3) }
}

fn generate_store_operation(
    world: &mut World,
    at: Timestamp,
    keyed_demands: &BTreeMap<DemandId, Demand>,
) -> Option<Step> {
    let (action, writer_index) = match world.below(100) {
        0..3 => (Action::Restart, world.below(WRITER_COUNT)),
        3..6 => (Action::Snapshot, 0),
        6..10 => {
            let id = keyed_demands.keys().nth(world.below(keyed_demands.len().max(1)))?;
            (Action::Retry(*id), world.below(WRITER_COUNT))
        }
        _ => return None,
    };
    Some(Step { at, action: Some(action), writer_index, ..Step::default() })
}

struct Run<'a> {
    store_path: &'a Path,
    /// Several writers on one file, each with its own cached state.
    writers: [Engine; WRITER_COUNT],
    ledger: Ledger,
    /// Has folded every event from the first, and has never decided anything.
    folded: Scheduler,
    /// Was loaded from the latest snapshot, and has folded every event since.
    resumed: Scheduler,
    /// The demands that have an idempotency key, as they were recorded.
    keyed_demands: BTreeMap<DemandId, Demand>,
    demand_ids: DemandIdMap,
    transaction_count: u64,
}

fn have_equal_state(left: &Scheduler, right: &Scheduler) -> bool {
    left.state() == right.state() && left.fair_share() == right.fair_share()
}

impl<'a> Run<'a> {
    fn new(store_path: &'a Path, config: &[Change]) -> Self {
        let at = get_start_time();
        let open_writer = |_| Engine::open_or_create(store_path, Clock::Fixed(at), &ACTOR).unwrap();
        let mut run = Self {
            store_path,
            writers: std::array::from_fn(open_writer),
            ledger: Ledger::default(),
            folded: Scheduler::default(),
            resumed: Scheduler::default(),
            keyed_demands: BTreeMap::new(),
            demand_ids: DemandIdMap::new(),
            transaction_count: 0,
        };
        run.read_new_events();
        let request = Request::Configure(config.to_vec());
        let refusal = run.run_transaction(Some(request), &Step { at, ..Step::default() });
        assert_eq!(refusal, None, "the initial config was refused");
        run
    }

    fn play_step(&mut self, step: &Step) {
        match &step.action {
            None => _ = self.run_transaction(None, step),
            Some(Action::Restart) => {
                self.writers[step.writer_index] =
                    Engine::open(self.store_path, Clock::Fixed(step.at)).unwrap();
            }
            Some(Action::Snapshot) => self.write_snapshot(),
            Some(Action::Retry(id)) => {
                self.retry_demand(map_demand_id(*id, &self.demand_ids), step.writer_index);
            }
            Some(action) => {
                let state = self.folded.state();
                let store_ids = (state.last_demand.0 + 1..).map(DemandId);
                let refusal =
                    self.run_transaction(action.to_request(state, &self.demand_ids), step);
                if let (Action::Demand(demands), None) = (action, refusal) {
                    self.demand_ids.extend(demands.iter().map(|it| it.id).zip(store_ids));
                }
            }
        }
    }

    fn finish(mut self) -> u64 {
        self.drain_pool();
        self.check_replay();
        self.transaction_count
    }

    /// Stores a snapshot long before one is due, so that restarts load many.
    fn write_snapshot(&mut self) {
        let (state, store) = (self.folded.state(), self.writers[0].store());
        let body = serde_json::to_vec(&(state, self.folded.fair_share())).unwrap();
        store.write(|store| store.put_snapshot(SNAPSHOT_VERSION, state.seq, body)).unwrap();
        self.resumed = engine::scheduler_at(store, state.seq).unwrap();
    }

    /// Sends demand `id` again, as a client does whose response was lost.
    fn retry_demand(&mut self, id: DemandId, writer_index: usize) {
        let Some(demand) = self.keyed_demands.get(&id) else { return };
        let action = api::Action::Demand(vec![demand.clone()]);
        let write = Write { action, no_round: true, dry_run: false };
        let response =
            self.writers[writer_index].transact(|transaction| write.run(transaction, &ACTOR));
        assert_eq!(
            response.map(|receipt| receipt.demands[0].id),
            Ok(id),
            "a retry got another answer"
        );
        assert_eq!(self.read_new_events(), [], "a retry was recorded");
    }

    /// Decides one transaction twice: by a writer with warm indexes, and with new indexes. Returns
    /// the error if `request` is refused, in which case no round runs.
    fn run_transaction(&mut self, request: Option<Request>, step: &Step) -> Option<Error> {
        self.transaction_count += 1;
        let mut fresh =
            Scheduler::restore(self.folded.state().clone(), self.folded.fair_share().clone());
        let mut expected = Journal { now: step.at, actor: ACTOR, records: Vec::new() };
        let refusal =
            request.clone().and_then(|request| fresh.submit(request, &mut expected).err());
        assert!(refusal.as_ref().is_none_or(|error| error.code != Code::Internal), "{refusal:?}");
        let round_seed = if refusal.is_none() { step.round_seed } else { None };
        if let Some(seed) = round_seed {
            let mut check_length = |records: &[Record]| {
                assert!(
                    records.len() < MAX_RECORDS_PER_ROUND,
                    "a round never ends: {:#?}",
                    &records[MAX_RECORDS_PER_ROUND - 6..]
                );
            };
            fresh.round_with_observer(seed, &mut expected, &mut check_length).unwrap();
        }

        let decide = |transaction: &mut Transaction<'_>| {
            if let Some(request) = &request {
                transaction.submit(&ACTOR, request.clone())?;
            }
            step.round_seed.map(|seed| transaction.round_with_seed(&ACTOR, seed)).transpose()
        };
        let writer = &mut self.writers[step.writer_index];
        writer.clock = Clock::Fixed(step.at);
        if step.fails_once {
            let fail_storage = |_| Err::<(), _>(Error::new(Code::Storage, "the disk failed"));
            writer.transact(|transaction| decide(transaction).and_then(fail_storage)).unwrap_err();
        }
        assert_eq!(writer.transact(decide).err(), refusal, "a writer gave another answer");
        let is_state_equal = have_equal_state(writer.scheduler().unwrap(), &fresh);
        let stored = self.read_new_events();
        let difference = stored.iter().zip(&expected.records).find(|(left, right)| left != right);
        assert!(
            is_state_equal && stored == expected.records,
            "warm and new indexes decide differently: {difference:?}"
        );
        assert!(have_equal_state(&self.folded, &fresh), "folding differs from deciding");
        assert!(
            have_equal_state(&self.folded, &self.resumed),
            "snapshot and tail differ from the fold"
        );
        if round_seed.is_some() {
            self.ledger.check_settled();
            let now = step.at.max(fresh.state().at);
            assert!(fresh.next_due(now).is_none_or(|due| due > now), "a timer is overdue");
        }
        refusal
    }

    fn read_new_events(&mut self) -> Vec<Record> {
        let first_seq = self.folded.state().seq + 1;
        let records: Vec<Record> =
            self.writers[0].store().records(first_seq..).map(Result::unwrap).collect();
        for record in &records {
            self.ledger.enter(record);
            self.folded.fold(record).unwrap();
            self.resumed.fold(record).unwrap();
            if let Event::Demanded(demand @ Demand { key: Some(_), .. }) = &record.event {
                self.keyed_demands.insert(demand.id, demand.clone());
            }
        }
        records
    }

    /// With every host up and every grant ending, all that can be served must be. The steps depend
    /// only on the state, so a script drains exactly as the seed that it came from.
    fn drain_pool(&mut self) {
        let hosts = self.folded.state().config.hosts.keys().cloned().collect();
        let request = Request::Mark { hosts, state: HostState::Up, reason: None };
        let mut at = self.folded.state().at;
        self.run_transaction(Some(request), &Step { at, round_seed: Some(0), ..Step::default() });
        for index in 1..=MAX_DRAIN_STEPS {
            at = at + Span::from_secs(400);
            let grants = &self.folded.state().grants;
            let busy_grants = grants
                .values()
                .filter(|grant| !grant.is_stock() || grant.state == GrantState::Building);
            let request = advance_grant(busy_grants.map(Box::as_ref), || grants.len() / 8);
            let was_idle = request.is_none();
            let writer_index = index as usize % WRITER_COUNT;
            let step = Step { at, round_seed: Some(index), writer_index, ..Step::default() };
            self.run_transaction(request, &step);
            let state = self.folded.state();
            if was_idle && state.grants.values().all(|grant| grant.demand.is_none())
                || state.demands.is_empty()
            {
                return self.ledger.check_all_served();
            }
        }
        panic!("the pool is not drained after {MAX_DRAIN_STEPS} steps");
    }

    fn check_replay(&mut self) {
        let mut store = Store::open(self.store_path).unwrap();
        let errors = verify(&mut store, None).unwrap().faults;
        assert!(errors.is_empty(), "verify reports errors: {errors:?}");
        let records: Vec<Record> = store.records(..).map(Result::unwrap).collect();
        let (mut scheduler, mut journal) =
            (Scheduler::default(), Journal { actor: ACTOR, ..Journal::default() });
        for record in &records {
            journal.now = record.at;
            match &record.event {
                Event::Round(round) => _ = scheduler.round(round.seed, &mut journal).unwrap(),
                event if record.origin == Origin::Request => {
                    scheduler.submit_event(event.clone(), &mut journal).unwrap()
                }
                _ => {}
            }
        }
        let difference =
            records.iter().zip(&journal.records).find(|(recorded, replayed)| recorded != replayed);
        assert_eq!((difference, journal.records.len()), (None, records.len()), "replay differs");
    }
}
