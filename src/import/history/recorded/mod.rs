//! Histories that are tables: `sacct`, `condor_history`, GitHub Actions and any other.

mod course;
mod formats;
mod resources;

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use self::{course::Course, resources::Sizes};
use super::{
    Format, History, Job, Observed, Options, Purpose, Run, Summary, cell,
    column::{self, Field, Layout},
    job::LABEL,
    slurm,
    table::{Row, Table, at_line},
    time::Calendar,
};
use crate::{
    Error, Result,
    model::{
        Demand, Foreign, Name, Timestamp, check_name, check_text, config::Draft, limits,
        phrase::some_of, placement::Needs,
    },
};

/// The most jobs that counts and pending arrays may add to a file's rows.
const COPIES: usize = 2_000_000;
/// The most hosts of one job. The largest machine yet built has 158,976.
const HOSTS_PER_JOB: usize = 250_000;
/// The most names that a file's different lists of hosts may expand to.
const HOST_NAMES: usize = 100_000_000;

/// Why a row gives no job.
enum Unused {
    /// It is sound, but is not a job that can serve here.
    Because(&'static str),
    /// It cannot be read. With a hint, the fault is the whole file's, and an option mends it.
    Fault(Error),
}

impl From<Error> for Unused {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

struct Reader {
    format: Format,
    purpose: Purpose,
    layout: Layout,
    calendar: Calendar,
    sizes: Sizes,
    /// Most jobs ran where another did, and share one copy of the names.
    hosts: FxHashMap<Name, Arc<[Name]>>,
    /// How many names those copies hold.
    host_names: usize,
    /// Where each job is in `jobs`, and its row's fingerprint, for formats whose ids can be trusted.
    seen: FxHashMap<(Name, Timestamp), (usize, u64)>,
    copies: usize,
    jobs: Vec<Job>,
    /// What was odd in the present row.
    adjusted: Vec<&'static str>,
}

pub fn read(
    name: &str,
    mut table: Table<'_>,
    options: &Options,
    purpose: Purpose,
) -> Result<History> {
    let format = formats::of(&table.columns);
    let layout = Layout::new(&column::JOBS, &table.columns, options)?;
    let mut summary = Summary::new(name, format);
    let purpose = formats::check(format, &layout, &table.columns, purpose, &mut summary.notes)?;
    let (sizes, hosts, seen, jobs, adjusted) = Default::default();
    let calendar = Calendar::new(options);
    let mut reader = Reader {
        format,
        purpose,
        layout,
        calendar,
        sizes,
        hosts,
        host_names: 0,
        seen,
        copies: 0,
        jobs,
        adjusted,
    };
    let mut row = Row::default();
    while table.next(&mut row)? {
        if reader.layout.width != table.columns.len() {
            reader.layout = Layout::new(&column::JOBS, &table.columns, options)?;
        }
        summary.add_row()?;
        match reader.add(&row) {
            Ok(()) => reader.adjusted.iter().for_each(|what| summary.adjust(row.line, what)),
            Err(Unused::Because(reason)) => summary.leave_out(row.line, reason, None),
            Err(Unused::Fault(error)) if error.hint.is_some() => {
                return Err(at_line(error, row.line));
            }
            Err(Unused::Fault(error)) => {
                let (reason, example) = match error.message.split_once("`: ") {
                    Some((column, fault)) => (format!("{column}` cannot be read"), fault),
                    None => ("the row is malformed".to_owned(), error.message.as_str()),
                };
                summary.leave_out(row.line, &reason, Some(example.to_owned()));
            }
        }
        reader.adjusted.clear();
    }
    reader.calendar.check()?;
    // A scheduler's own export has dozens that say nothing of scheduling.
    let unread = reader.layout.unread(&table.columns).filter(|_| format == Format::Table);
    let unread = some_of(unread.map(str::escape_debug), 12);
    if !unread.is_empty() {
        summary
            .notes
            .push(format!("these columns are not read: {unread}; --map gives one a meaning"));
    }
    if reader.calendar.assumed_utc {
        summary.notes.push("times name no zone and were read as UTC; --tz gives another".into());
    }
    Ok(History { config: Draft::default(), jobs: reader.jobs, summary })
}

impl Reader {
    fn add(&mut self, row: &Row) -> Result<(), Unused> {
        if let Some(flaw) = &row.flaw {
            return Err(Error::bad_input(flaw).into());
        }
        if row.is_total() {
            return Err(Unused::Because("a row of totals"));
        }
        let id = self.id(row)?;
        if self.format == Format::Slurm && id.contains('.') {
            return Err(Unused::Because("a step, which uses the room of its job"));
        }
        let job = self.job(row, id.clone())?;
        let ids = match self.layout.read(Field::Count, row, |text, _| cell::whole(text))? {
            _ if self.is_array(&id) => slurm::array_tasks(&id)?,
            Some(count) if count > COPIES => return Err(Unused::Because("its count is too large")),
            Some(count) => vec![id; count],
            None => return self.keep(job, row),
        };
        if self.copies + ids.len() > COPIES {
            return Err(Unused::Because("its count is too large"));
        }
        self.copies += ids.len().saturating_sub(1);
        let outcomes = ids.into_iter().map(|id| {
            let mut copy = job.clone();
            copy.demand.foreign.get_or_insert_default().id = id;
            self.keep(copy, row)
        });
        outcomes.reduce(Result::or).unwrap_or(Err(Unused::Because("its count is zero")))
    }

    /// Exports that overlap are often joined into one file, and pages of an API can overlap too.
    fn keep(&mut self, job: Job, row: &Row) -> Result<(), Unused> {
        if self.format != Format::Table && !job.id().is_empty() {
            let this = (self.jobs.len(), row.fingerprint());
            let seen = self.seen.entry((job.id().into(), job.submitted_at())).or_insert(this);
            if let Some(earlier) = self.jobs.get_mut(seen.0) {
                // A job that is over does not change, so two such rows that differ are two runs.
                let is_over = earlier.observed.end.is_some() && job.observed.end.is_some();
                let starts_differ = earlier.start().zip(job.start()).is_some_and(|(a, b)| a != b);
                if !starts_differ && (!is_over || seen.1 == this.1) {
                    if earlier.update(job, false) {
                        seen.1 = this.1;
                    }
                    return Err(Unused::Because("another row has the same job"));
                }
                *seen = this;
            }
        }
        self.jobs.push(job);
        Ok(())
    }

    fn name(&self, field: Field, row: &Row) -> Result<Option<Name>> {
        self.layout
            .read(field, row, |text, _| check_name(field.as_str(), text).map(|()| text.into()))
    }

    fn id(&self, row: &Row) -> Result<Name> {
        let id = self.layout.read(Field::Id, row, |text, _| Ok(text))?.unwrap_or_default();
        let id: Name = match self.name(Field::Task, row)? {
            Some(task) => [id, &task].map(cell::without_zero_fraction).join(".").into(),
            None if id.contains(char::is_control) => id.escape_debug().collect(),
            None => id.into(),
        };
        // Where there is no id a job's name stands in, and that can be any text. An array's id is
        // only a pattern for those of its tasks.
        let is_long = id.len() > limits::NAME_BYTES && !self.is_array(&id);
        Ok(if is_long { id[..id.floor_char_boundary(limits::NAME_BYTES)].into() } else { id })
    }

    fn is_array(&self, id: &str) -> bool {
        self.format == Format::Slurm && id.contains('[')
    }

    fn job(&mut self, row: &Row, id: Name) -> Result<Job, Unused> {
        let hosts = self.hosts(row)?;
        let Course { submitted_at, at, start, wait_known, end, outcome, reason } =
            self.course(row, hosts.as_deref())?;
        let hosts = hosts.unwrap_or_default();
        let nodes = self.layout.read(Field::Nodes, row, |text, _| Ok(slurm::node_count(text)));
        let nodes =
            if hosts.is_empty() { nodes?.flatten().unwrap_or(1) } else { hosts.len() as u32 };
        let (asked, given) = self.sizes.read(self.format, &self.layout, row, nodes)?;

        let mut demand = Demand::of(self.label(row)?, 1);
        demand.asks[0].resources = asked;
        demand.group = self.group(row)?;
        demand.user = self.name(Field::User, row)?.unwrap_or_default();
        demand.limit = self.limit(row).or_else(|error| {
            self.adjusted.push("its time limit cannot be read: taken to have none");
            if error.hint.is_some() { Err(error) } else { Ok(None) }
        })?;
        demand.needs = self.layout.read(Field::GpuModel, row, |text, _| models(text))?;
        // The priorities of Slurm and HTCondor are results of their policies, not inputs to them.
        if self.format == Format::Table {
            match self.layout.read(Field::Priority, row, |text, _| cell::whole(text)) {
                Ok(priority) => demand.priority = priority.unwrap_or_default(),
                Err(_) => self.adjusted.push("its priority is not a whole number: taken as 0"),
            }
        }
        demand.foreign = Some(Box::new(Foreign {
            id,
            submitted_at: (submitted_at < at).then_some(submitted_at),
            qos: self.name(Field::Qos, row).unwrap_or_default(),
            reason: self.name(Field::Reason, row).unwrap_or_default(),
            hosts: (nodes > 1).then_some(nodes),
        }));
        let duration = start.zip(end).map(|(start, end)| end - start);
        let run =
            start.map(|start| Run { start, wait_known, hosts, resources: given, outcome, reason });
        Ok(Job { at, demand, duration, observed: Observed { run, end } })
    }

    fn label(&self, row: &Row) -> Result<Name> {
        let label = self.layout.read(Field::Label, row, |text, _| {
            let label = match text.split_once(',') {
                // A job that waits in several partitions is counted in the first.
                Some((first, _)) if self.format == Format::Slurm => first.into(),
                None if self.format != Format::Github => text.into(),
                _ => cell::list(text).map(str::to_lowercase).sorted().dedup().join("+").into(),
            };
            check_name("label", Name::as_str(&label)).map(|()| label)
        })?;
        Ok(label.unwrap_or(LABEL))
    }

    fn group(&self, row: &Row) -> Result<Name> {
        let group = self.name(Field::Group, row)?.unwrap_or_default();
        // HTCondor's `AccountingGroup` ends with the user, which `AcctGroup` does not.
        let is_accounting = self.format == Format::Htcondor
            && self
                .layout
                .source(Field::Group, row)
                .is_some_and(|from| column::plain(&from.name) == "accountinggroup");
        Ok(match group.rsplit_once('.') {
            Some((group, _)) if is_accounting => group.into(),
            _ => group,
        })
    }

    /// Absent: the file has no such column, or says nothing in it. Empty: it says that there were none.
    fn hosts(&mut self, row: &Row) -> Result<Option<Arc<[Name]>>> {
        let (format, known, names) = (self.format, &mut self.hosts, &mut self.host_names);
        self.layout.read(Field::Host, row, |text, _| {
            if let Some(hosts) = known.get(text) {
                return Ok(hosts.clone());
            }
            let hosts: Arc<[Name]> = match format {
                _ if text.eq_ignore_ascii_case("None assigned") => Arc::default(),
                Format::Htcondor => [text.rsplit('@').next().unwrap_or(text).into()].into(),
                Format::Github => [text.into()].into(),
                _ => slurm::host_names(text)?.into(),
            };
            if hosts.len() > HOSTS_PER_JOB {
                let count = hosts.len();
                return Err(Error::bad_input(format!(
                    "{count} hosts; the limit is {HOSTS_PER_JOB}"
                )));
            }
            *names += hosts.len();
            if *names > HOST_NAMES {
                let message = format!("its lists of hosts come to over {HOST_NAMES} names");
                return Err(Error::bad_input(message).hint("export a shorter time"));
            }
            hosts.iter().try_for_each(|host| check_name("host", host))?;
            known.insert(text.into(), hosts.clone());
            Ok(hosts)
        })
    }
}

fn models(text: &str) -> Result<Arc<Needs>> {
    check_text("list of models", text)?;
    let models: Vec<&str> = cell::list(text).sorted().dedup().collect();
    Ok(Arc::new(Needs { requires: [("model".into(), models.into())].into(), ..Needs::default() }))
}
