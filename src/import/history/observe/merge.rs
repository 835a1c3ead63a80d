//! Adds a later export to the jobs that a store already holds.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::UNKNOWN_HOST;
use crate::{
    Error, Result,
    event::{Event, Record},
    import::history::{
        Job, Observed, Run,
        job::{LABEL, SharedSizes, horizon},
        site::{INFERRED, leaf, listed_resources},
    },
    model::{Config, DemandId, GrantId, Name, Outcome, Span, Timestamp, config::Draft},
};

/// What an observed log holds, gathered from its records in order.
#[derive(Debug, Default)]
pub struct Earlier {
    /// The config that was given. What was inferred is left out, to be inferred again.
    pub config: Draft,
    jobs: Vec<Job>,
    running: FxHashMap<GrantId, DemandId>,
    sizes: SharedSizes,
}

/// How the jobs of a file compared with those in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Merged {
    /// The store did not have them.
    pub new: u64,
    /// They had started or ended since the store last heard of them, or are described anew.
    pub updated: u64,
    /// The store knew as much already.
    pub known: u64,
    /// The store has them as running or waiting, and the file, which reaches further, lacks them.
    pub lost: u64,
}

impl Earlier {
    /// Takes in the next record.
    pub fn add(&mut self, record: Record) -> Result<()> {
        match record.event {
            Event::Configured(configured) => {
                let given = configured.changes.into_iter().filter(|each| each.source != INFERRED);
                self.config.entries.extend(given);
            }
            Event::Demanded(mut demand) => {
                demand.id = DemandId::default();
                demand
                    .asks
                    .iter_mut()
                    .for_each(|ask| ask.resources = self.sizes.share(&ask.resources));
                let observed = Observed::default();
                self.jobs.push(Job { at: record.at, demand, duration: None, observed });
            }
            Event::Granted(granted) => {
                let demand = granted.demand.unwrap_or_default();
                self.running.insert(granted.grant, demand);
                let hosts = std::iter::once(granted.host).chain(granted.other_hosts);
                let hosts: Arc<[Name]> = hosts.filter(|host| *host != UNKNOWN_HOST).collect();
                let resources = self.sizes.share(&granted.resources);
                let (start, wait_known) = (record.at, granted.wait_s.is_some());
                let (outcome, reason) = (Outcome::Released, None);
                self.job(demand)?.observed.run =
                    Some(Run { start, wait_known, hosts, resources, outcome, reason });
            }
            Event::Ended(ended) => {
                let demand = self.running.remove(&ended.grant).unwrap_or_default();
                let observed = &mut self.job(demand)?.observed;
                observed.end = Some(record.at);
                if let Some(run) = &mut observed.run {
                    (run.outcome, run.reason) = (ended.outcome, ended.reason);
                }
            }
            Event::Cancelled(cancelled) => {
                self.job(cancelled.demand)?.observed.end = Some(record.at)
            }
            _ => {}
        }
        Ok(())
    }

    /// All the jobs, old and new, each once and in order of arrival.
    ///
    /// Ids repeat, and some histories have none, so a job is known by its id and the time of its
    /// submission, and among those that share both by when it started. Each old job stands for at
    /// most one new one.
    pub fn merge(self, later: Vec<Job>, site: &Config) -> Result<(Vec<Job>, Merged)> {
        let (mut jobs, mut merged) = (self.jobs, Merged::default());
        if jobs.is_empty() {
            merged.new = later.len() as u64;
            return Ok((later, merged));
        }
        let first = later.iter().map(Job::submitted_at).min().unwrap_or(Timestamp::MAX);
        let is_open = |job: &Job| job.observed.end.is_none();
        if horizon(&later) > horizon(&jobs) {
            merged.lost = jobs.iter().filter(|job| is_open(job)).count() as u64;
        }
        let mut unmatched = FxHashMap::<_, SmallVec<usize, 1>>::default();
        for (index, job) in jobs.iter().enumerate().rev().filter(|(_, job)| job.at >= first) {
            unmatched.entry((identity(job), job.start())).or_default().push(index);
        }
        let mut take = |job: &Job, start| unmatched.get_mut(&(identity(job), start))?.pop();
        let mut olds: Vec<_> = later.iter().map(|job| take(job, job.start())).collect();
        for (job, old) in later.iter().zip(&mut olds).filter(|(_, old)| old.is_none()) {
            *old = take(job, None);
        }
        if olds.iter().all(Option::is_none) {
            check_same_zone(&jobs, &later)?;
        }
        let listed = listed_resources(site);
        let is_kept = |resource: &Name| listed.is_empty() || listed.contains(resource);
        // The file may be the older export, in which a job that has since started still waits.
        let mut started = FxHashMap::<_, Vec<usize>>::default();
        for ((identity, _), indexes) in unmatched.into_iter().filter(|(_, rest)| !rest.is_empty()) {
            started.entry(identity).or_default().extend(indexes);
        }
        for (job, old) in later.into_iter().zip(olds) {
            let waits = job.observed == Observed::default();
            match old.or_else(|| started.get_mut(&identity(&job)).filter(|_| waits)?.pop()) {
                Some(old) => {
                    merged.lost = merged.lost.saturating_sub(is_open(&jobs[old]).into());
                    let is_corrected = corrects(&job, &jobs[old], is_kept);
                    match jobs[old].update(job, is_corrected) {
                        true => merged.updated += 1,
                        false => merged.known += 1,
                    }
                }
                None => {
                    merged.new += 1;
                    jobs.push(job);
                }
            }
        }
        Ok((jobs, merged))
    }

    fn job(&mut self, id: DemandId) -> Result<&mut Job> {
        let job = self.jobs.get_mut((id.0 as usize).wrapping_sub(1));
        job.ok_or_else(|| Error::conflict("the store holds only part of an imported history"))
    }
}

/// With no id, a job's label and user tell it from others submitted at the same moment.
fn identity(job: &Job) -> (Name, Timestamp) {
    let name = match job.id() {
        "" => [job.label().as_str(), &job.demand.user].join("\n").into(),
        id => id.into(),
    };
    (name, job.submitted_at())
}

/// Whether `new` says something of who asked for what that `old` does not, as when a file is read
/// again with a better `--map`. What it leaves unsaid is no correction.
fn corrects(new: &Job, old: &Job, is_kept: impl Fn(&Name) -> bool) -> bool {
    let (new_group, old_group) = (&new.demand.group, &old.demand.group);
    let is_same_group =
        new_group == old_group || old_group.rsplit('.').next() == Some(&leaf(new_group));
    let mut amounts = new.demand.asks[0].resources.iter().filter(|(name, _)| is_kept(name));
    ![&LABEL, old.label()].contains(&new.label())
        || !["", &old.demand.user].contains(&new.demand.user.as_str())
        || !(new_group.is_empty() || is_same_group)
        || amounts.any(|(name, amount)| old.demand.asks[0].resources.get(name) != Some(amount))
}

/// Refuses jobs that are the stored ones over again, all moved by what lies between two zones.
fn check_same_zone(stored: &[Job], later: &[Job]) -> Result<()> {
    const QUARTER_HOUR: i64 = 15 * 60_000;
    let has_run = |job: &&Job| !job.id().is_empty() && job.start().is_some();
    // A wait of the same length too tells the same run from another that has the same name.
    let mark = |job: &Job| job.start().map(|start| start - job.submitted_at());
    let by_id: FxHashMap<&str, &Job> =
        stored.iter().filter(has_run).map(|job| (job.id(), job)).collect();
    let twins = later.iter().filter(has_run).filter_map(|job| Some((job, *by_id.get(job.id())?)));
    let shifts = twins.map(|(new, old)| {
        let shift = (new.submitted_at().millis() - old.submitted_at().millis()).abs();
        let is_zonal = shift % QUARTER_HOUR == 0 && (1..96).contains(&(shift / QUARTER_HOUR));
        (is_zonal && mark(new) == mark(old)).then_some(shift)
    });
    let shifts = shifts.collect_vec();
    let moved = shifts.iter().flatten().collect_vec();
    if moved.len() * 2 <= shifts.len() {
        return Ok(());
    }
    let (count, shift) = (moved.len(), Span::from_millis(*moved[0]));
    Err(Error::bad_input(format!(
        "the store has {count} of its jobs already, but {shift} apart, so the two were read in different zones"
    ))
    .hint("give the same --tz as before, or to correct the zone, import into a new --db"))
}
