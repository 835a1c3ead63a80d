//! Lists of hosts: `scontrol show nodes`, `sinfo`, `condor_status`, GitHub's runners, or any table.

use std::{collections::BTreeMap, io::Read};

use smol_str::format_smolstr;

use super::{NAMED, SLOTS};
use crate::{
    Error, Result,
    import::{
        copies::Copies,
        history::{
            Options,
            cell::{self, Unit},
            column::{self, Field, Layout, plain},
            slurm,
            table::{Row, Source, Table, at_line},
        },
        text::not,
    },
    model::{Host, Name, config::Draft, limits, phrase::some_of},
};

const SINFO: &str = "export with: sinfo -N -o '%N|%P|%c|%m|%G'";

/// Reads a list of hosts. A bad row is an error, since a missing host would change every answer.
pub fn read_hosts(name: &str, text: impl Read, options: &Options) -> Result<Draft> {
    let read = || hosts(&name.into(), Table::open(Source::new(text)?, options)?, options);
    read().map_err(|error| error.at(name))
}

fn hosts(source: &Name, mut table: Table<'_>, options: &Options) -> Result<Draft> {
    let layout = Layout::new(&column::HOSTS, &table.columns, options)?;
    let is_sinfo =
        table.columns.iter().any(|name| ["nodelist", "hostnames"].contains(&&*plain(name)));
    if is_sinfo && !layout.has(Field::Cpu) {
        return Err(Error::bad_input("there is no column for CPUS").hint(SINFO));
    } else if !layout.has(Field::Host) && !layout.has(Field::Count) {
        return Err(
            Error::bad_input("no column names the hosts").hint("add --host-map host=COLUMN")
        );
    }
    let (mut hosts, mut row) = (BTreeMap::<Name, Host>::new(), Row::default());
    let (mut draft, mut copies) = (Draft::default(), Copies::default());
    while table.next(&mut row)? {
        if row.is_total() {
            draft.notes.push(format!("{source}: line {} is a row of totals, not a host", row.line));
            continue;
        }
        let mut add = || {
            // The last column of `sinfo -Nl` is a reason, of any number of words.
            if let Some(flaw) = row.flaw.as_ref().filter(|_| !is_sinfo) {
                return Err(Error::bad_input(flaw));
            }
            let host = host(&layout, &row, is_sinfo)?;
            let names = layout.read(Field::Host, &row, |text, _| slurm::host_names(text))?;
            let named = names.as_ref().map_or(1, Vec::len);
            if names.is_none() && host.count.is_none() {
                return Err(Error::bad_input("the row has neither a host's name nor a count"));
            } else if hosts.len() + named > limits::HOSTS {
                let limit = limits::HOSTS;
                return Err(Error::bad_input(format!("it lists more than {limit} hosts")));
            }
            copies.add(&host, named)?;
            for name in names.unwrap_or_else(|| vec![format_smolstr!("shape{}", hosts.len() + 1)]) {
                let mut host = Host { name: name.clone(), ..host.clone() };
                host.check()?;
                // `sinfo` lists a host again for each partition that it is in.
                if let Some(earlier) = hosts.remove(&name).and_then(|host| host.labels) {
                    let labels = host.labels.get_or_insert_default();
                    labels.retain(|label| !earlier.contains(label));
                    labels.splice(..0, earlier);
                }
                hosts.insert(name, host);
            }
            Ok(())
        };
        add().map_err(|error| at_line(error, row.line))?;
    }
    if hosts.is_empty() {
        return Err(Error::bad_input("it lists no hosts"));
    }
    for (field, resource) in [(Field::Cpu, "cpu"), (Field::Memory, "memory")] {
        let lacking = hosts.values().filter(|host| host.capacity.get(resource).is_none());
        let lacking: Vec<_> = lacking.map(|host| &host.name).collect();
        if layout.has(field) && !lacking.is_empty() {
            let names = some_of(lacking.iter(), NAMED);
            draft.notes.push(format!("{source}: it gives no {resource} for {names}"));
        }
    }
    let is_slurm = table.columns.iter().any(|name| name == "Partitions");
    for mut host in hosts.into_values() {
        if is_slurm {
            // A node in no partition runs nothing.
            host.labels.get_or_insert_default();
        }
        draft.host(host, source)?;
    }
    Ok(draft)
}

fn host(layout: &Layout, row: &Row, is_sinfo: bool) -> Result<Host> {
    let mut capacity = Vec::new();
    capacity.extend(
        layout.read(Field::Allocated, row, |text, _| slurm::resources(text))?.into_iter().flatten(),
    );
    let amounts = [
        (Field::Cpu, "cpu"),
        (Field::Memory, "memory"),
        (Field::Gpu, "gpu"),
        (Field::Slots, "slots"),
    ];
    for (field, resource) in amounts {
        let amount = layout.read(field, row, |text, unit| match field {
            _ if text.ends_with('+') => Err(not("one figure", text).hint(SINFO)),
            Field::Memory if is_sinfo || unit == Unit::MEBIBYTES => slurm::memory(text, 0, 1),
            _ => cell::amount(resource, text, unit),
        })?;
        capacity
            .extend(amount.filter(|amount| *amount > 0).map(|amount| (resource.into(), amount)));
    }
    if !amounts.iter().any(|(field, _)| layout.has(*field)) && capacity.is_empty() {
        capacity.push((SLOTS, 1));
    }
    let mut host = Host { capacity: capacity.into_iter().collect(), ..Host::default() };
    host.count = layout.read(Field::Count, row, |text, _| cell::whole(text))?;
    host.labels = layout.read(Field::Label, row, |text, _| {
        // `sinfo` marks the default partition.
        Ok(cell::list(text).map(|label| label.trim_end_matches('*').into()).collect())
    })?;
    if let Some(model) = layout.read(Field::GpuModel, row, |text, _| Ok(text))? {
        host.attributes.insert("model".into(), model.into());
    }
    Ok(host)
}
