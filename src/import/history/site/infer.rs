//! Capacity, worked out from what jobs held.
//!
//! Each host has the most that it ever held, and serves the labels that it was seen to run. Where
//! a history names no hosts, or they come and go as runners in a cloud do, one pool stands for
//! them. It has the most that they ever held together.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::{INFERRED, NAMED};
use crate::{
    Error, Result,
    decide::capacity::divide_amount,
    disjoint_sets::DisjointSets,
    import::history::{
        Job,
        job::{Step, timeline},
    },
    model::{Host, Name, Resources, Timestamp, config::Draft, limits, phrase::some_of, scale_of},
};

/// How the name of every pool begins.
pub(super) const POOL: &str = "pool:";
/// Hosts come and go if there are more than this many for each that is in service at one time.
const TURNOVER: usize = 2;

/// Labels that have hosts in common, directly or through others.
#[derive(Default)]
struct Cluster {
    labels: Vec<Name>,
    /// The first start and last end on each of its hosts.
    lives: Vec<(Timestamp, Timestamp)>,
    /// Its runs on named hosts, less those on none.
    placed: i64,
    was_pooled: bool,
}

impl Cluster {
    fn is_pooled(&self) -> bool {
        let steps = self.lives.iter().flat_map(|(first, last)| [(*first, -1), (*last, 1)]).sorted();
        let in_service = steps.scan(0, |count: &mut isize, (_, step)| {
            *count -= step;
            Some(count.unsigned_abs())
        });
        let most = in_service.max().unwrap_or(0);
        self.was_pooled || self.placed <= 0 || self.lives.len() > most * TURNOVER
    }

    fn pool(&self) -> Name {
        let name = format_smolstr!("{POOL}{}", self.labels[0]);
        name[..name.floor_char_boundary(limits::NAME_BYTES)].trim_end().into()
    }
}

/// Adds hosts for `labels` to `draft`. Without `singly`, all are pools.
pub fn hosts(
    jobs: &mut [Job],
    labels: &BTreeSet<Name>,
    singly: bool,
    draft: &mut Draft,
) -> Result<()> {
    let mut pools = FxHashMap::<Name, Arc<[Name]>>::default();
    let clusters = clusters(jobs, labels).into_iter();
    let (pooled, single): (Vec<_>, Vec<_>) = clusters.partition(|each| !singly || each.is_pooled());
    let count: usize = single.iter().map(|cluster| cluster.lives.len()).sum();
    if count > limits::HOSTS {
        let limit = limits::HOSTS;
        return Err(Error::bad_input(format!(
            "the jobs ran on {count} hosts; the limit is {limit}"
        )));
    }
    for cluster in pooled {
        let pool: Arc<[Name]> = [cluster.pool()].into();
        pools.extend(cluster.labels.iter().map(|label| (label.clone(), pool.clone())));
    }
    for job in jobs.iter_mut() {
        let Some(pool) = pools.get(job.label()) else { continue };
        job.demand.foreign.iter_mut().for_each(|foreign| foreign.hosts = None);
        job.observed.run.iter_mut().for_each(|run| run.hosts = pool.clone());
    }
    let hosts = peaks(jobs, labels);
    let served: BTreeSet<_> = hosts.iter().flat_map(|host| host.labels.iter().flatten()).collect();
    let idle: Vec<_> = labels.iter().filter(|label| !served.contains(label)).collect();
    if !hosts.is_empty() {
        let amounts = hosts.iter().flat_map(|host| host.capacity.iter());
        let totals = amounts.map(|(name, amount)| (name.clone(), amount)).into_grouping_map();
        let total: Resources =
            totals.reduce(|sum, _, more| sum.saturating_add(more)).into_iter().collect();
        let names = some_of(hosts.iter().map(|host| &host.name), NAMED);
        draft.notes.push(format!(
            "capacity is inferred from peak use, as {total} on {names}; --hosts gives the real one"
        ));
    }
    if !idle.is_empty() {
        draft
            .notes
            .push(format!("no host is known for {}, which never ran", some_of(idle.iter(), NAMED)));
    }
    hosts.into_iter().try_for_each(|host| draft.host(host, &INFERRED))
}

fn clusters(jobs: &[Job], labels: &BTreeSet<Name>) -> Vec<Cluster> {
    let numbers: FxHashMap<&Name, usize> = labels.iter().zip(0..).collect();
    let (mut sets, mut placed) = (DisjointSets::new(labels.len()), vec![0; labels.len()]);
    let mut lives = FxHashMap::<&Name, (usize, Timestamp, Timestamp)>::default();
    for job in jobs {
        let (Some(&label), Some(run)) = (numbers.get(job.label()), &job.observed.run) else {
            continue;
        };
        let end = job.observed.end.unwrap_or(Timestamp::MAX);
        placed[label] += if run.hosts.is_empty() { -1 } else { 1 };
        for host in run.hosts.iter() {
            let life = lives.entry(host).or_insert((label, run.start, end));
            (life.1, life.2) = (life.1.min(run.start), life.2.max(end));
            sets.union(life.0, label);
        }
    }
    let mut clusters = BTreeMap::<usize, Cluster>::new();
    for (number, label) in labels.iter().enumerate() {
        let cluster = clusters.entry(sets.find(number)).or_default();
        cluster.labels.push(label.clone());
        cluster.placed += placed[number];
    }
    for (host, (label, first, last)) in lives {
        let cluster = clusters.entry(sets.find(label)).or_default();
        cluster.lives.push((first, last));
        cluster.was_pooled |= host.starts_with(POOL);
    }
    clusters.into_values().collect()
}

#[derive(Default)]
struct Load {
    labels: BTreeSet<Name>,
    /// What is in use now and the most that has been, by resource.
    amounts: BTreeMap<Name, (i128, i128)>,
    /// The models of GPU that its jobs would take.
    models: BTreeSet<String>,
}

fn peaks(jobs: &[Job], labels: &BTreeSet<Name>) -> Vec<Host> {
    let mut loads = FxHashMap::<&Name, Load>::default();
    for moment in timeline(jobs).into_iter().filter(|moment| moment.step != Step::Arrive) {
        let job = &jobs[moment.job as usize];
        let Some(run) = job.observed.run.as_ref().filter(|_| labels.contains(job.label())) else {
            continue;
        };
        let is_brief = job.observed.end == Some(run.start);
        for host in run.hosts.iter() {
            let load = loads.entry(host).or_default();
            if moment.step == Step::Start {
                load.labels.insert(job.label().clone());
                let models =
                    job.demand.needs.iter().filter_map(|needs| needs.requires.get("model"));
                let models = models.filter_map(|models| models.as_array()).flatten();
                load.models.extend(models.filter_map(|model| model.as_str()).map(str::to_owned));
            }
            for (name, amount) in run.resources.iter() {
                let share = i128::from(divide_amount(name, amount, run.hosts.len()));
                let (now, most) = load.amounts.entry(name.clone()).or_default();
                match moment.step {
                    _ if is_brief => {}
                    Step::Start => *now += share,
                    _ => *now -= share,
                }
                *most = (*most).max(*now).max(share);
            }
        }
    }
    let loads = loads.into_iter().sorted_by_key(|(name, _)| *name);
    loads.map(|(name, load)| host(name, load)).collect()
}

fn host(name: &Name, load: Load) -> Host {
    let capacity = load.amounts.into_iter().map(|(name, (_, most))| {
        let unit = scale_of(&name);
        let most = most.min(i128::from(limits::QUANTITY - unit)) as i64;
        (name, num_integer::Integer::next_multiple_of(&most, &unit))
    });
    let capacity: Resources = capacity.filter(|(_, amount)| *amount > 0).collect();
    let mut host = Host { name: name.clone(), capacity, ..Host::default() };
    host.labels = Some(load.labels.into_iter().collect());
    if !load.models.is_empty() {
        host.attributes.insert("model".into(), load.models.into_iter().collect());
    }
    host
}
