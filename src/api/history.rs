//! Making a store from a workload or history.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::status::Overview;
use crate::{
    Code, Error, Result,
    decide::FairShareState,
    engine::BulkWriter,
    event::{Claimed, Event, Granted, Mode, Origin, Record},
    import::history::{self, Earlier, Job},
    model::{Config, Name, Refusal, Span, Timestamp, config::Draft},
    simulate,
    state::State,
    store::{NewStore, Store, is_vacant},
};

/// What a new store holds, in brief.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    /// When its log begins.
    pub since: Timestamp,
    /// Its demands.
    pub demands: u64,
    /// Those of them that no host could ever serve.
    pub rejected: u64,
    /// Why the first of those could not be.
    pub refusal: Option<Refusal>,
    /// How long the grants of each label waited.
    pub waits: Vec<LabelWaits>,
    /// What is live when the log ends.
    #[serde(flatten)]
    pub end: Overview,
}

/// How long the grants of one label waited.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LabelWaits {
    /// The label.
    pub label: Name,
    /// The units asked for.
    pub asked: u64,
    /// The units granted.
    pub granted: u64,
    /// Absent: no wait is known.
    pub mean_wait_s: Option<Span>,
    /// Absent: no wait is known.
    pub longest_wait_s: Option<Span>,
}

/// Gathers a [`Digest`] as records go by.
#[derive(Default)]
struct Totals {
    seen: u64,
    since: Option<Timestamp>,
    rejected: u64,
    refusal: Option<Refusal>,
    /// With the sum and the number of the waits that are known.
    labels: BTreeMap<Name, (LabelWaits, Span, i64)>,
}

impl Totals {
    fn add(&mut self, records: &[Record]) {
        for record in &records[records.partition_point(|record| record.seq <= self.seen)..] {
            self.seen = record.seq;
            self.since.get_or_insert(record.at);
            match &record.event {
                Event::Demanded(demand) => {
                    for ask in &demand.asks {
                        self.labels.entry(ask.label.clone()).or_default().0.asked +=
                            u64::from(ask.count);
                    }
                }
                Event::Rejected(rejected) => {
                    self.rejected += 1;
                    self.refusal.get_or_insert_with(|| rejected.refusal.clone());
                }
                Event::Granted(Granted { demand: Some(_), label, wait_s, .. }) => {
                    self.grant(label, *wait_s)
                }
                Event::Claimed(Claimed { label, wait_s, .. }) => self.grant(label, Some(*wait_s)),
                _ => {}
            }
        }
    }

    fn grant(&mut self, label: &Name, wait: Option<Span>) {
        let (waits, sum, known) = self.labels.entry(label.clone()).or_default();
        waits.granted += 1;
        waits.longest_wait_s = waits.longest_wait_s.max(wait);
        *sum += wait.unwrap_or_default();
        *known += i64::from(wait.is_some());
    }

    fn digest(self, state: &State) -> Digest {
        let waits = self.labels.into_iter().map(|(label, (waits, sum, known))| {
            let mean_wait_s = sum.millis().checked_div(known).map(Span::from_millis);
            LabelWaits { label, mean_wait_s, ..waits }
        });
        Digest {
            since: self.since.unwrap_or_default(),
            demands: state.last_demand.0,
            rejected: self.rejected,
            refusal: self.refusal,
            waits: waits.collect(),
            end: Overview::of(state, state.at),
        }
    }
}

/// Lets fairlog decide `jobs` in virtual time, into a new store.
///
/// `progress` hears how many jobs have arrived. An error from it stops the work and stores nothing.
pub fn simulate(
    target: &Path,
    config: &Draft,
    jobs: Vec<Job>,
    seed: u32,
    mut progress: impl FnMut(u64) -> Result<()>,
) -> Result<Digest> {
    NewStore::check_vacant(target)?;
    let (mut writer, mut totals) = (BulkWriter::create(target)?, Totals::default());
    let (scheduler, rest) = simulate::run(config, jobs, seed, |scheduler, records| {
        progress(scheduler.state().last_demand.0)?;
        totals.add(records);
        writer.offer(records, scheduler.state(), scheduler.fair_share())
    })?;
    totals.add(&rest);
    writer.finish(rest, scheduler.state(), scheduler.fair_share())?.publish(false)?;
    Ok(totals.digest(scheduler.state()))
}

/// An import under way. The store is written again whole, since new jobs can fall among the old,
/// and replaces the old store only once it is complete.
#[derive(Debug)]
pub struct Import {
    target: PathBuf,
    store: Uuid,
    /// The old store, locked so that no other import builds on it meanwhile.
    replaced: Option<File>,
}

impl Import {
    /// Begins an import into `target`, and gives what that already holds.
    pub fn begin(target: &Path) -> Result<(Self, Earlier)> {
        let mut import = Self { target: target.to_owned(), store: Uuid::new_v4(), replaced: None };
        let mut earlier = Earlier::default();
        if is_vacant(target) {
            return Ok((import, earlier));
        }
        import.replaced = Some(lock(target)?);
        let mut state = State::default();
        for record in Store::open(target)?.records(..) {
            let record = record?;
            state.apply(&record)?;
            if state.mode != Mode::Observed {
                let message = format!(
                    "{} is a {} store, and history never enters one",
                    target.display(),
                    state.mode
                );
                return Err(Error::conflict(message).hint("name a new file with --db"));
            }
            earlier.add(record)?;
        }
        import.store = state.store;
        Ok((import, earlier))
    }

    /// Records `jobs`, old and new, under `config`. `progress` is as for [`simulate`].
    pub fn finish(
        self,
        config: &Draft,
        jobs: &[Job],
        actor: &Name,
        mut progress: impl FnMut(u64) -> Result<()>,
    ) -> Result<Digest> {
        let plan = Config::default().plan(config, false)?;
        let (mut writer, mut totals) = (BulkWriter::create(&self.target)?, Totals::default());
        let (mut state, memory, mut records) =
            (State::default(), FairShareState::default(), Vec::new());
        history::observe(self.store, plan, jobs, |at, event| {
            let seq = state.seq + 1;
            records.push(Record { seq, at, origin: Origin::Observed, actor: actor.clone(), event });
            let newest = &records[records.len() - 1..];
            state.apply(&newest[0])?;
            totals.add(newest);
            progress(state.last_demand.0)?;
            writer.offer(&mut records, &state, &memory)
        })?;
        writer.finish(records, &state, &memory)?.publish(self.replaced.is_some())?;
        Ok(totals.digest(&state))
    }
}

fn lock(path: &Path) -> Result<File> {
    let fault = |fault| Error::new(Code::Storage, fault).at(path.display());
    let file = File::open(path).map_err(fault)?;
    let is_locked = file.try_lock().is_ok();
    // Another import may have replaced the file just as this one opened it.
    if is_locked
        && file.metadata().map_err(fault)?.ino() == fs::metadata(path).map_err(fault)?.ino()
    {
        Ok(file)
    } else {
        Err(Error::new(Code::Busy, "another import is writing it")
            .at(path.display())
            .hint("try again when that has ended"))
    }
}
