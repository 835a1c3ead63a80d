//! What if: a stretch of a log, read once and then run under any number of other configs.

use std::{path::Path, sync::Arc};

use indicatif::HumanCount;
use uuid::Uuid;

use super::{Measures, end_of_step, tally::Tally};
use crate::{
    Result,
    audit::{Moment, lookup::resumption},
    decide::Scheduler,
    engine::{BulkWriter, scheduler_at},
    event::{Created, Event, Mode, Record},
    model::{Config, Timestamp},
    simulate::{Scenario, ScenarioBuilder, Variant},
    state::State,
    store::{NewStore, Store, permissions::get_derived_mode, scratch},
};

const KEPT: &str =
    "Demands arrive when they did; each use, hold and launch lasts as long as it did.";
const OUTLAST: &str = "run for the usual time, and no less than they did";
const USUAL: &str =
    "The usual time is that of the same demand, or else the median of the label within the limit";
const EXTRA_STOCK: &str =
    "Warm grants beyond the recorded number stay ready until a demand claims them.";
const STOPS: &str = "The run stops where the record does; what still waits counts up to then.";
const NOT_MODELLED: &str = "Not modelled: the other scheduler's priorities, QOS and user limits, \
    reservations, downtime, dependencies, node features and scheduling interval, and load from \
    before the history began.";

/// A stretch of a log as a scenario, with the state that it starts from.
#[derive(Debug)]
pub struct Past {
    /// How it really went.
    pub recorded: Measures,
    /// The config in force at its end.
    pub config: Arc<Config>,
    /// What kind of store it came from.
    pub mode: Mode,
    /// As of a simulated store with the same beginning.
    opening: Scheduler,
    scenario: Scenario,
}

impl Past {
    /// Reads what follows `from`, up to `to`. With no `to`, a simulation or history that had come
    /// to its end is run to its end again, however long that takes.
    pub fn read(store: &mut Store, from: Option<Moment>, to: Option<Moment>) -> Result<Self> {
        let head = store.head()?.seq;
        // In an exported window, nothing can be run again until its opening state is complete.
        let opened = resumption(store)?.map_or(1, |record| record.seq);
        let after = end_of_step(store, from.map_or(0, |from| from.seq).max(opened), head)?;
        let last = end_of_step(store, to.map_or(head, |to| to.seq).max(after), head)?;
        let source = scheduler_at(store, after)?;
        let (mode, opening) = (source.state().mode, opening(store, &source)?);
        let start = from.map_or(Timestamp::EPOCH, |from| from.time).max(source.state().at);
        let mut tally = Tally::new(source.state().clone(), start);
        if mode == Mode::Observed {
            // A what-if leaves out the jobs that never ran, so the record must too.
            for record in store.records_of(&["cancelled"], after + 1..=last) {
                let demand = record?.event.demand();
                tally.left_out.extend(demand.filter(|id| *id > source.state().last_demand));
            }
        }
        let mut builder = ScenarioBuilder::new(source, start);
        for record in store.records(after + 1..=last) {
            let record = record?;
            let seen = builder.apply_event(&record).and_then(|()| tally.see(&record));
            seen.map_err(|error| error.hint("run `fairlog verify`"))?;
        }
        let horizon = to.map_or(start, |to| to.time).max(start).max(builder.state().at);
        let scenario = builder.finish(horizon, to.is_none());
        Ok(Self {
            recorded: tally.finish(horizon),
            config: Arc::clone(&scenario.config),
            mode,
            opening,
            scenario,
        })
    }

    /// Refuses a variant that does not fit this log. Otherwise returns what there is to note.
    pub fn check(&self, variant: &Variant) -> Result<Vec<String>> {
        self.scenario.check_variant(&self.opening.state().config, variant)
    }

    /// How it would have gone under `variant`.
    pub fn run(&self, variant: &Variant) -> Result<Measures> {
        self.watch(variant, |_, _| {})
    }

    /// As [`Self::run`], showing `watcher` each event with the state just before it.
    pub fn watch(
        &self,
        variant: &Variant,
        mut watcher: impl FnMut(&State, &Record),
    ) -> Result<Measures> {
        self.check(variant)?;
        let mut tally = Tally::new(self.opening.state().clone(), self.scenario.start);
        self.scenario.play(self.opening.clone(), Vec::new(), variant, |_, records| {
            records.drain(..).try_for_each(|record| {
                watcher(tally.state(), &record);
                tally.see(&record)
            })
        })?;
        Ok(self.measures(tally))
    }

    /// As [`Self::run`], into a store that will be `target`. All that came before the stretch is
    /// copied from `source`.
    pub fn keep(
        &self,
        variant: &Variant,
        source: &mut Store,
        target: &Path,
    ) -> Result<(Measures, NewStore)> {
        self.check(variant)?;
        let mode = get_derived_mode(source.path());
        let (mut writer, mut records) = (BulkWriter::create_with_mode(target, mode)?, Vec::new());
        let created = Created { store: Uuid::new_v4(), mode: Mode::Simulated };
        let scheduler = refold(source, self.opening.state(), created, |scheduler, record| {
            records.push(record);
            writer.offer(&mut records, scheduler.state(), scheduler.fair_share())
        })?;
        let mut tally = Tally::new(scheduler.state().clone(), self.scenario.start);
        let mut seen = records.len();
        let (scheduler, rest) =
            self.scenario.play(scheduler, records, variant, |scheduler, records| {
                records[seen..].iter().try_for_each(|record| tally.see(record))?;
                writer.offer(records, scheduler.state(), scheduler.fair_share())?;
                seen = records.len();
                Ok(())
            })?;
        Ok((self.measures(tally), writer.finish(rest, scheduler.state(), scheduler.fair_share())?))
    }

    /// As [`Self::keep`], into a store that lasts only while `look` looks at it.
    pub fn examine<T>(
        &self,
        variant: &Variant,
        source: &mut Store,
        look: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<(Measures, T)> {
        let folder = scratch::private_folder()?;
        let (measures, new) = self.keep(variant, source, &folder.path().join("what-if.db"))?;
        Ok((measures, look(new.scratch_path())?))
    }

    /// What had to be assumed, in sentences.
    pub fn assumptions(&self) -> Vec<String> {
        let Scenario { assumed, runs_to_completion, .. } = &self.scenario;
        let counted = [
            (assumed.never_started, "Units that never started", "run for the usual time"),
            (assumed.still_running, "Grants still in use at the end", OUTLAST),
            (assumed.interrupted, "Uses that were preempted or otherwise cut short", OUTLAST),
            (assumed.still_held, "Grants still held at the end", "stay held"),
            (assumed.withdrawn, "Jobs that were withdrawn before they ran", "are left out"),
        ];
        let counted = counted.into_iter().filter(|(count, ..)| *count > 0);
        let counted =
            counted.map(|(count, which, what)| format!("{which} ({}) {what}.", HumanCount(count)));
        let needs_usual = assumed.never_started + assumed.still_running + assumed.interrupted > 0;
        let usual = needs_usual.then(|| match assumed.median_use {
            Some(median) => format!("{USUAL} ({median} over all labels)."),
            None => {
                "No use came to its own end, so the usual time is the limit, or for ever.".into()
            }
        });
        let has_stock =
            self.recorded.all.stocked + self.recorded.all.unmet_ready_s.millis() as u64 > 0;
        let general = [
            (has_stock, EXTRA_STOCK),
            (!runs_to_completion, STOPS),
            (self.mode == Mode::Observed, NOT_MODELLED),
        ];
        let general =
            general.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
        [KEPT.into()].into_iter().chain(counted).chain(usual).chain(general).collect()
    }

    fn measures(&self, tally: Tally) -> Measures {
        let Scenario { start, horizon, runs_to_completion, .. } = self.scenario;
        tally.finish(if runs_to_completion { start } else { horizon })
    }
}

/// The folds of `source` as those of a simulated store, which may decide.
fn opening(store: &mut Store, source: &Scheduler) -> Result<Scheduler> {
    let mut state = source.state().clone();
    if state.mode != Mode::Observed {
        state.mode = Mode::Simulated;
        return Ok(Scheduler::restore(state, source.fair_share().clone()));
    }
    for live in state.demands.values_mut().filter(|live| live.grants.is_empty()) {
        live.demand = ScenarioBuilder::to_placeable(source.state(), &live.demand);
    }
    // An observed store's snapshots do not say what fairness would remember.
    refold(store, &state, Created { store: state.store, mode: Mode::Simulated }, |_, _| Ok(()))
}

/// Folds a log again as far as `opening`, with another beginning and with the demands as `opening`
/// has them. `each` gets every event once it is folded.
fn refold(
    store: &mut Store,
    opening: &State,
    created: Created,
    mut each: impl FnMut(&Scheduler, Record) -> Result<()>,
) -> Result<Scheduler> {
    let mut scheduler = Scheduler::default();
    for record in store.records(1..=opening.seq) {
        let mut record = record?;
        match &mut record.event {
            Event::Created(original) => original.clone_from(&created),
            Event::Demanded(demand) => {
                opening
                    .demands
                    .get(&demand.id)
                    .into_iter()
                    .for_each(|live| demand.clone_from(&live.demand));
            }
            _ => {}
        }
        scheduler.fold(&record)?;
        each(&scheduler, record)?;
    }
    Ok(scheduler)
}
