//! Workloads, and the histories of other schedulers.
//!
//! Every format but SWF is first made a table of named cells, whatever its syntax. A native
//! workload is read strictly. A history is read as it is: what cannot be used is counted in the
//! [`Summary`], by reason. Its jobs are then fitted to the hosts that they ran on, and either
//! handed to a simulation ([`read`]) or turned into the events of an observed log ([`observe`]).

mod cell;
mod column;
mod job;
mod observe;
mod recorded;
mod site;
mod slurm;
mod summary;
mod swf;
mod table;
mod time;
mod workload;

use std::{io::Read, path::Path};

use self::table::{Source, Table};
pub use self::{
    job::{Job, Observed, Run, spread_over_hosts},
    observe::{Earlier, Merged, observe},
    site::{is_imported_pool, read_hosts, read_shares},
    summary::{Format, Summary, Tally},
    time::DateOrder,
};
use crate::{
    Error, Result,
    import::text,
    model::{
        Config, Order, Timestamp,
        config::{Draft, Key, Section},
    },
};

/// What a workload or history holds.
#[derive(Clone, Debug)]
pub struct History {
    /// The hosts, labels and settings that the file states or implies, beyond those of
    /// [`Options::site`] and to be applied after them. Empty for a workload.
    pub config: Draft,
    /// By arrival, then in file order.
    pub jobs: Vec<Job>,
    /// What became of the file's rows.
    pub summary: Summary,
}

/// How to read a file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The zone of times that name none. Absent: UTC.
    pub zone: Option<chrono_tz::Tz>,
    /// How to read a date such as 01/02/2026. Absent: as the file shows, if it does.
    pub dates: Option<DateOrder>,
    /// The names of the columns, for a file with no header.
    pub columns: Vec<String>,
    /// Fields with the column that holds each, where its name does not say.
    pub map: Vec<(String, String)>,
    /// The hosts, labels and groups that are given, and so need not be inferred.
    pub site: Config,
    /// Every job arrives at the start and never ends, to see how full the hosts can be made.
    pub fill: bool,
}

/// What the jobs are read for, which decides the rows and columns that can serve.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    Simulate,
    Fill,
    Import,
}

/// Refuses a file that has too many rows, where counting its lines can tell. Reading that many jobs
/// would first fill most machines' memory. Any other fault is for its reader to name.
pub fn check_length(path: &Path) -> Result<()> {
    let is_too_long = || -> Result<bool> {
        let source = Source::new(text::open(path)?)?;
        // The spare lines are for a header and comments.
        Ok(source.has_a_row_a_line() && source.has_more_lines_than(summary::ROWS + 1_000)?)
    };
    match text::most_bytes(path) > Some(2 * summary::ROWS) && is_too_long() == Ok(true) {
        true => Err(summary::too_many_rows().at(text::name(path))),
        false => Ok(()),
    }
}

/// Reads a workload and nothing else, as `demand --file` does. Messages call it `name`.
pub fn read_workload(name: &str, text: impl Read) -> Result<History> {
    let options = Options::default();
    let read = || {
        let table = Table::open(Source::new(text)?, &options)?;
        if !workload::is_one(&table.columns, &options)? {
            return Err(Error::bad_input("a workload has a column `label`, and no time but `at`")
                .hint("a history is for `fairlog import` or `fairlog simulate`"));
        }
        workload::read(name, table, &options)
    };
    let mut workload = read().map_err(|error| error.at(name))?;
    job::put_in_order(&mut workload.jobs);
    Ok(workload)
}

/// Reads a workload or history as jobs for fairlog to decide. Messages call it `name`.
pub fn read(name: &str, text: impl Read, options: &Options) -> Result<History> {
    let purpose = if options.fill { Purpose::Fill } else { Purpose::Simulate };
    let mut history = parse(name, text, options, purpose)?;
    let horizon = job::horizon(&history.jobs);
    let is_workload = history.summary.format == Format::Workload;
    let fills =
        options.fill || !is_workload && history.jobs.iter().all(|job| job.start().is_none());
    if fills && !is_workload && options.site.hosts.is_empty() && history.config.entries.is_empty() {
        let error = Error::bad_input("with no times, nothing shows what the hosts can hold");
        return Err(error.at(name).hint("add --hosts FILE"));
    } else if fills {
        history.summary.notes.push("every job arrives at the start and never ends".into());
        for job in &mut history.jobs {
            (job.at, job.duration, job.observed) = (Timestamp::EPOCH, None, Observed::default());
        }
    }
    if is_workload {
        job::put_in_order(&mut history.jobs);
        return Ok(history);
    }
    history.settle(&options.site)?;
    let is_one_machine = options.site.hosts.len() == 1;
    for job in &mut history.jobs {
        job.duration = job.duration.or(job.start().map(|start| horizon - start));
        if !is_one_machine {
            spread_over_hosts(&mut job.demand);
        }
    }
    Ok(history)
}

/// Reads what another scheduler did, and adds it to the `earlier` jobs of a store. The result is
/// ready for [`observe`].
pub fn read_observed(
    name: &str,
    text: impl Read,
    options: &Options,
    earlier: Earlier,
) -> Result<(History, Merged)> {
    let mut history = parse(name, text, options, Purpose::Import)?;
    let merged;
    (history.jobs, merged) =
        earlier.merge(history.jobs, &options.site).map_err(|error| error.at(name))?;
    history.settle(&options.site)?;
    let order = Key { section: Section::Policy, name: "order".into() };
    if options.site.provenance(&order).is_none() {
        // The nearest to most schedulers, and so the baseline of a what-if.
        history.config.entry(order.section, order.name, &Order::Fifo, &site::INFERRED);
    }
    Ok((history, merged))
}

fn parse(name: &str, text: impl Read, options: &Options, purpose: Purpose) -> Result<History> {
    let read = || {
        let source = Source::new(text)?;
        if swf::begins(source.head()) {
            return swf::read(name, source, options, purpose);
        }
        let table = Table::open(source, options)?;
        match workload::is_one(&table.columns, options)? {
            true if purpose == Purpose::Import => {
                Err(Error::bad_input("a workload has no start or end to record")
                    .hint(format!("to let fairlog decide it: fairlog simulate {name}")))
            }
            true => workload::read(name, table, options),
            false => recorded::read(name, table, options, purpose),
        }
    };
    let mut history = read().map_err(|error| error.at(name))?;
    history.summary.jobs = history.jobs.len() as u64;
    if history.jobs.is_empty() && history.summary.format != Format::Workload {
        return Err(Error::bad_input(format!("no job can be read from {}", history.summary)));
    }
    Ok(history)
}

impl History {
    /// Puts the jobs in order, and adds the config that they need besides that of `site`.
    fn settle(&mut self, site: &Config) -> Result<()> {
        job::put_in_order(&mut self.jobs);
        let mut inferred = site::settle(&mut self.jobs, &site.revised(&self.config.entries)?)?;
        self.summary.notes.append(&mut inferred.notes);
        self.config.extend(inferred);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jobs(text: &str) -> Result<Vec<Job>> {
        read("w", text.as_bytes(), &Options::default()).map(|history| history.jobs)
    }

    #[test]
    fn a_workload_is_the_same_in_every_syntax() {
        let clean = jobs("at,label,cpu,duration\n9,a,0.5,1m\n3,b,,\n").unwrap();
        assert_eq!(clean.iter().map(|job| job.at.millis()).collect::<Vec<_>>(), [3_000, 9_000]);
        for text in [
            "Jobs for May\r\n\r\nAt;Label;CPU;Duration\r\n9;a;0,5;60\r\n;;;\r\n3;b;;",
            "at\tlabel\tcpu\tduration\r9\ta\t500m\t00:01:00\r3\tb\t\t\r",
            r#"{"at":9,"label":"a","cpu":0.5,"duration":60} {"at":3,"label":"b","cpu":null}"#,
        ] {
            assert_eq!(jobs(text).unwrap(), clean, "{text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_line_and_column() {
        for ending in ["", "\n", "\r\n", "\nb,1\n"] {
            let error = jobs(&format!("label,count\na,1\n\nb,x{ending}")).unwrap_err();
            assert_eq!(error.message, "w: line 4: column `count`: `x` is not a whole number");
        }
    }
}
