//! What the columns of a table hold, as their names tell.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{
    Options,
    cell::{Unit, ambiguous, could_be_grouped, is_unknown},
    table::Row,
};
use crate::{Error, Result, model::words};

words! {
    /// Something that a history can say of a job, or a list of a host. `--map` takes these words.
    pub enum Field {
        /// The job's id.
        Id = "id",
        /// Its number within that id.
        Task = "task",
        /// What it asked to run on.
        Label = "label",
        /// How many such jobs or hosts the row stands for.
        Count = "count",
        /// Whom it is charged to.
        Group = "group",
        /// Who submitted it.
        User = "user",
        /// Higher goes first.
        Priority = "priority",
        /// When it was submitted.
        Submit = "submit",
        /// When it could first have started.
        Eligible = "eligible",
        /// When it started.
        Start = "start",
        /// When it ended.
        End = "end",
        /// From submission to start.
        Wait = "wait",
        /// From start to end.
        Duration = "duration",
        /// The longest that it said it would run.
        Limit = "limit",
        /// How it ended, or where it stands.
        State = "state",
        /// The hosts that it ran on.
        Host = "host",
        /// How many hosts.
        Nodes = "nodes",
        /// Cores.
        Cpu = "cpu",
        /// Memory.
        Memory = "memory",
        /// Whole GPUs.
        Gpu = "gpu",
        /// How many jobs a host runs at once, where they have no size.
        Slots = "slots",
        /// The part of each GPU that it takes.
        GpuShare = "gpu-share",
        /// The models of GPU that will do.
        GpuModel = "gpu-model",
        /// Slurm's list of the resources asked for.
        Requested = "requested",
        /// Slurm's list of the resources given.
        Allocated = "allocated",
        /// Its quality of service.
        Qos = "qos",
        /// Why it last waited.
        Reason = "reason",
        /// Nothing: the column is not read.
        Ignore = "ignore",
    }
}

/// For each usual name of a column: its field, its rank among that field's names, and its unit.
type Names = FxHashMap<&'static str, (Field, usize, Unit)>;

/// Each field's names are in [`plain`] form and best first. After a colon comes the unit of a bare
/// number, where that name implies one.
fn names(fields: &[(Field, &'static str)]) -> Names {
    let each = fields.iter().flat_map(|(field, names)| {
        names.split_whitespace().enumerate().map(|(rank, name)| {
            let (name, unit) = name.split_once(':').unwrap_or((name, ""));
            (name, (*field, rank, Unit::named(unit).unwrap_or_default()))
        })
    });
    each.collect()
}

pub static JOBS: LazyLock<Names> = LazyLock::new(|| {
    names(&[
        (Field::Id, "jobid clusterid id jobidraw jobnumber job buildid uuid podname name"),
        (Field::Task, "procid"),
        (
            Field::Label,
            "label labels partition partitions queue queuename runson runnerlabels \
        runnerlabel taglist tags nodelabel pool resourceclass flavor instancetype machinetype",
        ),
        (Field::Count, "count"),
        (
            Field::Group,
            "account acctgroup accountinggroup group groupname project team tenant \
        namespace vc lab workflowname repository repo",
        ),
        (Field::User, "user username acctgroupuser owner userusername userid submitter actor uid"),
        (Field::Priority, "priority"),
        (
            Field::Submit,
            "submit submittime submitted submittedat submittedtime submitdate timesubmit \
        submissiontime qdate queuedat queued enqueuedat enqueuetime createdat created \
        creationtime createtime requestedat arrival arrivaltime at",
        ),
        (Field::Eligible, "eligible eligibletime eligibleat timeeligible"),
        (
            Field::Start,
            "start starttime started startedat startdate timestart jobstartdate \
        jobcurrentstartdate scheduledtime begin begintime",
        ),
        (
            Field::End,
            "end endtime ended endedat enddate timeend completiondate completedat completed \
        completiontime finishedat finished finish finishtime stoppedat deletiontime \
        enteredcurrentstatus",
        ),
        (Field::Wait, "wait waittime waited queuewait queuedduration queueduration"),
        (
            Field::Duration,
            "duration elapsedraw elapsed runtime remotewallclocktime elapsedtime \
        wallclockused executiontime",
        ),
        (
            Field::Limit,
            "limit timelimit:min timelimitraw:min wallclockreq requestwalltime reqwalltime \
        requestedtime maxruntime timeout",
        ),
        (Field::State, "conclusion state jobstatus status jobstate result podphase phase"),
        (
            Field::Host,
            "nodelist lastremotehost remotehost host hosts hostname nodename node machine \
        runnername runner runnerdescription agent agentname worker exechost",
        ),
        (Field::Nodes, "allocnodes nnodes reqnodes nodes nodesreq numnodes nodesalloc nodecount"),
        (
            Field::Cpu,
            "alloccpus ncpus cpu cpus cores numcpus numcpu numcores ncores vcpus processors \
        procs cpusalloc reqcpus requestcpus processorsreq cpusreq cpurequest",
        ),
        (
            Field::Memory,
            "memory reqmem:mib mem:mib memreq:mib requestmemory:mib memoryprovisioned:mib \
        memoryrequest ram",
        ),
        (Field::Gpu, "gpu gpus numgpu numgpus ngpus gpunum gpucount gpusreq reqgpus requestgpus"),
        (Field::GpuShare, "gpumilli:milli gpushare gpufraction"),
        (Field::GpuModel, "gpuspec gpumodel gputype"),
        (Field::Requested, "reqtres reqgres tresreq"),
        (Field::Allocated, "alloctres allocgres tresalloc gres"),
        (Field::Qos, "qos"),
        (Field::Reason, "reason lastrejmatchreason"),
    ])
});

pub static HOSTS: LazyLock<Names> = LazyLock::new(|| {
    names(&[
        (Field::Host, "nodename nodelist hostnames hostname host machine node name sn runner id"),
        (Field::Count, "count"),
        (Field::Label, "labels label partitions partition queues queue tags"),
        (
            Field::Cpu,
            "cpuefctv cputot totalcpus totalslotcpus cpu cpus cores vcpus ncpus processors",
        ),
        (Field::Memory, "realmemory:mib totalmemory:mib totalslotmemory:mib memory mem:mib ram"),
        (Field::Gpu, "totalgpus totalslotgpus gpu gpus numgpus gpucount"),
        (Field::Slots, "slots executors concurrency capacity"),
        (Field::GpuModel, "model gpumodel gputype"),
        (Field::Allocated, "gres cfgtres"),
    ])
});

/// A name without its case, spacing and punctuation.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a line with this word in it is likely to be the header.
pub fn is_known(name: &str, options: &Options) -> bool {
    [&JOBS, &HOSTS].iter().any(|known| meaning(known, name).is_some())
        || options.map.iter().any(|(_, column)| plain(column) == plain(name))
}

fn meaning(known: &Names, name: &str) -> Option<(Field, usize, Unit)> {
    let find = |wanted: String| known.get(wanted.as_str()).copied();
    find(plain(name)).or_else(|| {
        let (stem, unit) = split_unit(name)?;
        find(plain(stem)).map(|(field, rank, _)| (field, rank, unit))
    })
}

/// Splits `memory_mib` or `Run time (s)` into the name and its unit.
pub fn split_unit(name: &str) -> Option<(&str, Unit)> {
    let (stem, last) = name.trim_end_matches([')', ']']).rsplit_once(['_', ' ', '-', '(', '['])?;
    Some((stem.trim_end(), Unit::named(&last.to_lowercase())?))
}

/// A column that holds a field.
#[derive(Clone, Debug)]
pub struct Column {
    pub index: usize,
    pub name: String,
    pub unit: Unit,
}

impl Column {
    /// What `parse` makes of this column's cell, unless that is empty.
    pub fn read<'r, T>(
        &self,
        row: &'r Row,
        parse: impl FnOnce(&'r str, Unit) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = row.cell(self.index).and_then(|text| match text {
            "" => Ok(None),
            _ if row.points_may_group && could_be_grouped(text) => Err(ambiguous(text)),
            _ => parse(text, self.unit).map(Some),
        });
        value.map_err(|error| error.at(format_args!("column `{}`", self.name)))
    }
}

/// The columns that hold each field, best first.
#[derive(Clone, Debug)]
pub struct Layout {
    fields: Vec<Vec<Column>>,
    /// How many columns the table had when this was worked out.
    pub width: usize,
}

impl Layout {
    pub fn new(known: &Names, names: &[String], options: &Options) -> Result<Self> {
        let mut fields = vec![Vec::new(); Field::ALL.len()];
        let mapped = mapped(names, options)?;
        let mut known: Vec<_> = (names.iter().enumerate())
            .filter(|(index, _)| mapped.iter().all(|(_, column)| column.index != *index))
            .filter_map(|(index, name)| Some((meaning(known, name)?, index)))
            .filter(|((field, ..), _)| mapped.iter().all(|(other, _)| other != field))
            .collect();
        known.sort_by_key(|((_, rank, _), _)| *rank);
        for ((field, _, unit), index) in known {
            fields[field as usize].push(Column { index, name: names[index].clone(), unit });
        }
        for (field, column) in mapped {
            fields[field as usize].push(column);
        }
        Ok(Self { fields, width: names.len() })
    }

    pub fn columns(&self, field: Field) -> &[Column] {
        &self.fields[field as usize]
    }

    pub fn has(&self, field: Field) -> bool {
        !self.columns(field).is_empty()
    }

    /// Those of `names` that no field reads.
    pub fn unread<'n>(&self, names: &'n [String]) -> impl Iterator<Item = &'n str> {
        let is_read = |index| self.fields.iter().flatten().any(|column| column.index == index);
        let unread = names.iter().enumerate().filter(move |(index, _)| !is_read(*index));
        unread.map(|(_, name)| name.as_str()).filter(|name| !name.is_empty())
    }

    /// The best column that says something of `field` in this row.
    pub fn source(&self, field: Field, row: &Row) -> Option<&Column> {
        self.columns(field).iter().find(|column| !is_unknown(row.bytes(column.index).trim_ascii()))
    }

    /// What `parse` makes of that column's cell.
    pub fn read<'r, T>(
        &self,
        field: Field,
        row: &'r Row,
        parse: impl FnOnce(&'r str, Unit) -> Result<T>,
    ) -> Result<Option<T>> {
        self.source(field, row).map_or(Ok(None), |column| column.read(row, parse))
    }
}

/// The field that `--map` calls `word`. A workload's `at` is the time of submission.
pub fn field_named(word: &str) -> Result<Field> {
    match word.to_lowercase().as_str() {
        "at" => Ok(Field::Submit),
        word => word.parse(),
    }
}

/// The columns that `--map` names, each with its field.
pub fn mapped(names: &[String], options: &Options) -> Result<Vec<(Field, Column)>> {
    let find = |(field, wanted): &(String, String)| {
        let field = field_named(field)?;
        let place = |wanted: &str| names.iter().position(|name| plain(name) == plain(wanted));
        let stated = wanted
            .rsplit_once(':')
            .and_then(|(name, unit)| Some((place(name)?, Unit::named(&unit.to_lowercase())?)));
        let implied = || {
            let unit = meaning(&JOBS, wanted).map(|(.., unit)| unit);
            Some((
                place(wanted)?,
                unit.or(split_unit(wanted).map(|(_, unit)| unit)).unwrap_or_default(),
            ))
        };
        let (index, unit) = stated.or_else(implied).ok_or_else(|| {
            let message = format!("there is no column `{wanted}` among {}", names.join(", "));
            Error::bad_input(message).suggest(wanted, names)
        })?;
        Ok((field, Column { index, name: names[index].clone(), unit }))
    };
    options.map.iter().map(find).collect::<Result<_>>().map_err(|error| error.at("--map"))
}
