//! The Standard Workload Format of the Parallel Workloads Archive.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::{ToSmolStr, format_smolstr};

use super::{
    Format, History, Job, Observed, Options, Purpose, Run, Summary, job::LABEL, table::Source,
};
use crate::{
    Result,
    model::{
        Demand, Foreign, Host, Name, Outcome, Resources, Span, Timestamp, check_name, config::Draft,
    },
};

const FIELDS: usize = 18;
pub(super) const HOST: Name = Name::new_static("machine");

/// The fields that matter here. A negative number in the file, which means unknown, is absent.
struct Entry {
    id: Option<f64>,
    submit: Option<f64>,
    wait: Option<f64>,
    run: Option<f64>,
    allocated: Option<f64>,
    requested: Option<f64>,
    limit: Option<f64>,
    status: Option<f64>,
    user: Option<f64>,
    group: Option<f64>,
    queue: Option<f64>,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let mut fields = [None; FIELDS];
        for field in &mut fields {
            let number = words.next()?.parse::<f64>().ok().filter(|number| !number.is_nan())?;
            // Some logs write unknown as a huge unsigned number.
            *field = (0.0..1e11).contains(&number).then_some(number);
        }
        let [id, submit, wait, run, allocated, _, _, requested, limit, ..] = fields;
        let [.., status, user, group, _, queue, _, _, _] = fields;
        Some(Self {
            id,
            submit,
            wait,
            run,
            allocated,
            requested,
            limit,
            status,
            user,
            group,
            queue,
        })
    }
}

/// Whether text that starts this way is SWF.
pub fn begins(head: &str) -> bool {
    let is_row = |line: &&str| !line.is_empty() && !line.starts_with(';');
    head.lines().map(str::trim).filter(is_row).take(5).any(|line| Entry::parse(line).is_some())
}

struct Reader {
    purpose: Purpose,
    /// Each group is a queue of its own, which a simulation pays for only if groups are declared.
    keeps_groups: bool,
    processors: Option<u32>,
    queues: FxHashMap<i64, Name>,
    sizes: FxHashMap<i64, Resources>,
    summary: Summary,
}

pub fn read(
    name: &str,
    mut source: Source<'_>,
    options: &Options,
    purpose: Purpose,
) -> Result<History> {
    let keeps_groups = purpose == Purpose::Import || !options.site.groups.is_empty();
    let (queues, sizes, summary) =
        (FxHashMap::default(), FxHashMap::default(), Summary::new(name, Format::Swf));
    let mut reader = Reader { purpose, keeps_groups, processors: None, queues, sizes, summary };
    let (mut jobs, mut bytes) = (Vec::new(), Vec::new());
    while let Some(line) = source.next_line(&mut bytes)? {
        source.begin_row();
        let text = String::from_utf8_lossy(bytes.trim_ascii());
        if let Some(comment) = text.strip_prefix(';') {
            reader.comment(comment);
        } else if !text.is_empty() {
            reader.summary.add_row()?;
            let entry = Entry::parse(&text).ok_or("it is not 18 numbers");
            match entry.and_then(|entry| reader.job(&entry, line)) {
                Ok(job) => jobs.push(job),
                Err(reason) => reader.summary.leave_out(line, reason, None),
            }
        }
    }
    let mut config = Draft::default();
    // The whole log is of one machine, even where the header does not say how large it is.
    let hosts: Arc<[Name]> = match options.site.hosts.keys().next() {
        _ if options.site.hosts.len() > 1 => Arc::default(),
        host => [host.unwrap_or(&HOST).clone()].into(),
    };
    let runs = jobs.iter_mut().filter_map(|job| job.observed.run.as_mut());
    runs.for_each(|run| run.hosts = hosts.clone());
    if let Some(processors) = reader.processors.filter(|_| options.site.hosts.is_empty()) {
        let host = Host { name: HOST, capacity: cpu(processors.into()), ..Host::default() };
        config.host(host, &name.into())?;
    }
    Ok(History { config, jobs, summary: reader.summary })
}

fn cpu(processors: i64) -> Resources {
    [(Name::new_static("cpu"), processors * 1000)].into_iter().collect()
}

impl Reader {
    fn comment(&mut self, text: &str) {
        let Some((key, value)) = text.split_once(':') else { return };
        let mut words = value.split_whitespace();
        let number = words.next().and_then(|word| word.parse::<u32>().ok());
        match (key.trim().to_lowercase().as_str(), number) {
            ("maxprocs", Some(1..)) => self.processors = self.processors.or(number),
            ("unixstarttime", Some(seconds @ 1..)) if self.summary.notes.is_empty() => {
                let began = Timestamp::EPOCH + Span::from_secs(seconds.into());
                let note =
                    format!("times count from 1970, which stands for the log's start at {began}");
                self.summary.notes.push(note);
            }
            ("queue", Some(number)) => {
                let is_word = |name: &&str| {
                    name.starts_with(char::is_alphabetic) && check_name("", name).is_ok()
                };
                self.queues
                    .extend(words.next().filter(is_word).map(|name| (number.into(), name.into())));
            }
            _ => {}
        }
    }

    fn job(&mut self, entry: &Entry, line: u64) -> Result<Job, &'static str> {
        let span = |seconds: f64| Span::from_millis((seconds * 1000.0).round() as i64);
        let positive = |number: Option<f64>| number.filter(|number| *number > 0.0);
        let at = Timestamp::EPOCH + span(entry.submit.ok_or("it has no submit time")?);
        let processors = positive(entry.allocated).or(positive(entry.requested));
        let (outcome, reason) = match entry.status.map(|status| status as u8) {
            Some(0) => (Outcome::Failed, None),
            Some(2..=4) => return Err("one part of a job that has a row for the whole"),
            Some(5) => (Outcome::Released, Some("cancelled".into())),
            _ => (Outcome::Released, None),
        };
        // A wait is worth recording even where nothing says what followed it.
        let is_recorded = self.purpose == Purpose::Import && entry.wait.is_some();
        match (entry.run, processors) {
            (None, _) if !is_recorded => return Err("it has no run time"),
            (_, None) if !is_recorded => return Err("it has no processors"),
            (None, _) => self.summary.adjust(line, "no run time: taken to have lasted no time"),
            (_, None) => self.summary.adjust(line, "no processors: taken to have held none"),
            _ if positive(entry.allocated).is_none() => {
                self.summary.adjust(line, "no allocated processors: the requested ones stand in");
            }
            _ => {}
        }
        if entry.wait.is_none() && self.purpose == Purpose::Import {
            self.summary.adjust(line, "its wait is unknown: taken to start as it arrived");
        }
        let processors = processors.unwrap_or(0.0) as i64;
        let resources = self.sizes.entry(processors).or_insert_with(|| cpu(processors)).clone();
        let label = entry.queue.map_or(LABEL, |queue| {
            self.queues
                .entry(queue as i64)
                .or_insert_with(|| format_smolstr!("queue-{queue}"))
                .clone()
        });
        let mut demand = Demand::of(label, 1);
        demand.asks[0].resources = resources.clone();
        demand.user =
            entry.user.map(|user| format_smolstr!("user-{}", user as i64)).unwrap_or_default();
        if let Some(group) = entry.group.filter(|_| self.keeps_groups) {
            demand.group = format_smolstr!("group-{}", group as i64);
        }
        demand.limit = entry.limit.map(span).filter(|limit| *limit > Span::ZERO);
        let id = entry.id.map(|id| (id as i64).to_smolstr()).unwrap_or_default();
        demand.foreign = Some(Box::new(Foreign { id, ..Foreign::default() }));
        let start = at + entry.wait.map_or(Span::ZERO, span);
        let (duration, wait_known) = (entry.run.map_or(Span::ZERO, span), entry.wait.is_some());
        let run = Run { start, wait_known, hosts: Arc::default(), resources, outcome, reason };
        let observed = Observed { run: Some(run), end: Some(start + duration) };
        Ok(Job { at, demand, duration: Some(duration), observed })
    }
}
