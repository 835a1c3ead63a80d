//! fairlog's own workloads. Someone wrote each row on purpose, so a bad one is an error.

use super::{
    Format, History, Job, Observed, Options, Summary,
    cell::{self, Unit},
    column::{self, Column, Field, Layout, plain},
    table::{Row, Table, at_line},
    time::Calendar,
};
use crate::{
    Error, Result,
    import::text::not,
    model::{Demand, Foreign, Name, Span, Timestamp, check_name, config::Draft},
};

/// The columns that are not resources.
const SETTINGS: [&str; 11] = [
    "at", "label", "count", "group", "user", "priority", "duration", "limit", "gang", "together",
    "id",
];

/// The most units in one workload.
const UNITS: u64 = 20_000_000;

enum Role {
    Setting(&'static str),
    Resource(Name),
}

/// Whether a table with these columns says what is wanted, not what happened.
pub fn is_one(columns: &[String], options: &Options) -> Result<bool> {
    let layout = Layout::new(&column::JOBS, columns, options)?;
    let is_mapped =
        |field| options.map.iter().any(|(word, _)| column::field_named(word) == Ok(field));
    let is_called = |field, word| {
        let stem = |name: &str| plain(column::split_unit(name).map_or(name, |(stem, _)| stem));
        is_mapped(field) || layout.columns(field).iter().any(|column| stem(&column.name) == word)
    };
    let happened =
        [Field::Start, Field::End, Field::Wait].into_iter().any(|field| layout.has(field));
    let has_at = is_called(Field::Submit, "at");
    let is_labelled = is_called(Field::Label, "label");
    if !happened && !is_labelled && has_at && !is_mapped(Field::Submit) {
        return Err(Error::bad_input("a workload needs a column `label`"));
    }
    Ok(!happened && is_labelled && (has_at || !layout.has(Field::Submit)))
}

pub fn read(name: &str, mut table: Table<'_>, options: &Options) -> Result<History> {
    let (mut summary, mut jobs) = (Summary::new(name, Format::Workload), Vec::new());
    let (mut calendar, mut row) = (Calendar::new(options), Row::default());
    let (mut columns, mut width) = (roles(&table.columns, options)?, table.columns.len());
    let mut units = 0;
    while table.next(&mut row)? {
        if width != table.columns.len() {
            (columns, width) = (roles(&table.columns, options)?, table.columns.len());
        }
        summary.add_row()?;
        match job(&row, &columns, &mut calendar) {
            Err(_) if row.is_total() => summary.leave_out(row.line, "a row of totals", None),
            job => {
                let job = job.map_err(|error| at_line(error, row.line))?;
                units += job.demand.count();
                jobs.push(job);
            }
        }
        if units > UNITS {
            let message = format!("it takes the workload past the limit of {UNITS} units");
            return Err(at_line(Error::bad_input(message), row.line));
        }
    }
    calendar.check()?;
    for name in table.columns.iter().filter(|name| is_remark(name, options)) {
        summary.notes.push(format!("the column `{name}` is not read"));
    }
    Ok(History { config: Draft::default(), jobs, summary })
}

fn roles(names: &[String], options: &Options) -> Result<Vec<(Role, Column)>> {
    let mapped = column::mapped(names, options)?;
    // A resource's name keeps its capitals, unless they are only the style of the header.
    let keeps_case = names.iter().any(|name| name == "label");
    let mut roles: Vec<(Role, Column)> = Vec::new();
    for (index, name) in
        names.iter().enumerate().filter(|(_, name)| !name.is_empty() && !is_remark(name, options))
    {
        let (meaning, unit) = match mapped.iter().find(|(_, column)| column.index == index) {
            Some((Field::Ignore, _)) => continue,
            Some((Field::Submit, column)) => ("at", column.unit),
            Some((field, column)) => (field.as_str(), column.unit),
            None => column::split_unit(name)
                .filter(|(stem, _)| is_usual(stem))
                .unwrap_or((name.trim_start_matches("resources."), Unit::Base)),
        };
        let word = plain(meaning);
        let role = match SETTINGS.into_iter().find(|setting| *setting == word) {
            Some(setting) => Role::Setting(setting),
            None if is_usual(meaning) || !keeps_case => {
                Role::Resource(meaning.to_lowercase().into())
            }
            None => Role::Resource(meaning.into()),
        };
        let slip = |setting: &&str| setting.len() > 3 && strsim::osa_distance(setting, &word) == 1;
        if let Some(setting) = SETTINGS.into_iter().find(slip) {
            return Err(Error::bad_input(format!("a workload has no column `{name}`"))
                .hint(format!("did you mean `{setting}`?")));
        }
        if roles.iter().any(|(other, _)| other.name() == role.name()) {
            return Err(Error::bad_input(format!("two columns give `{}`", role.name())));
        }
        roles.push((role, Column { index, name: name.clone(), unit }));
    }
    Ok(roles)
}

/// Whether a column is plainly for people, and not a resource.
fn is_remark(name: &str, options: &Options) -> bool {
    let word = plain(name);
    ["name", "note", "comment", "remark", "description"].contains(&word.trim_end_matches('s'))
        && options.map.iter().all(|(_, column)| plain(column) != word)
}

fn is_usual(name: &str) -> bool {
    let word = plain(name);
    SETTINGS.iter().chain(&["cpu", "memory", "gpu"]).any(|usual| *usual == word)
}

impl Role {
    fn name(&self) -> &str {
        match self {
            Self::Setting(name) => name,
            Self::Resource(name) => name,
        }
    }
}

fn job(row: &Row, columns: &[(Role, Column)], calendar: &mut Calendar) -> Result<Job> {
    if let Some(flaw) = &row.flaw {
        return Err(Error::bad_input(flaw));
    }
    let demand = Demand::of("", 1);
    let mut job =
        Job { at: Timestamp::EPOCH, demand, duration: None, observed: Observed::default() };
    let mut resources = Vec::new();
    for (role, column) in columns {
        column.read(row, |text, unit| match role {
            Role::Setting(setting) => set(&mut job, setting, text, unit, calendar),
            Role::Resource(name) => {
                let amount =
                    cell::amount(name, text, unit).map_err(|error| match is_usual(name) {
                        true => error,
                        false => error.hint(format!(
                            "other columns are resources; to skip it, add --map 'ignore={}'",
                            column.name
                        )),
                    })?;
                resources.push((name.clone(), amount));
                Ok(())
            }
        })?;
    }
    if job.demand.asks[0].label.is_empty() {
        return Err(Error::bad_input("column `label`: every row needs a label"));
    }
    job.demand.asks[0].resources = resources.into_iter().collect();
    job.demand.check()?;
    Ok(job)
}

fn set(
    job: &mut Job,
    setting: &str,
    text: &str,
    unit: Unit,
    calendar: &mut Calendar,
) -> Result<()> {
    let demand = &mut job.demand;
    match setting {
        "at" => {
            job.at = calendar.read(text, unit, Timestamp::EPOCH).or_else(|error| {
                text.parse().map(|offset: Span| Timestamp::EPOCH + offset).map_err(|_| error)
            })?;
        }
        "label" => demand.asks[0].label = text.into(),
        "count" => {
            let count = Some(cell::whole(text)?).filter(|count| *count > 0);
            demand.asks[0].count = count.ok_or_else(|| not("above zero", text))?;
        }
        "group" => demand.group = text.into(),
        "user" => demand.user = text.into(),
        "priority" => demand.priority = cell::whole(text)?,
        "duration" => job.duration = Some(cell::span(text, unit)?),
        "limit" => demand.limit = Some(cell::span(text, unit)?),
        "gang" => demand.gang = cell::yes_or_no(text)?,
        "together" => demand.together = Some(Box::new(text.into())),
        _ => {
            check_name("job", text)?;
            demand.foreign = Some(Box::new(Foreign { id: text.into(), ..Foreign::default() }));
        }
    }
    Ok(())
}
