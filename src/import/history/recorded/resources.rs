//! What a job asked for and what it was given.

use rustc_hash::FxHashMap;

use super::{Field, Format, Layout, Row, cell, slurm};
use crate::{
    Result,
    import::history::job::SharedSizes,
    model::{Name, Resources},
};

/// Reads sizes, each spelling once.
#[derive(Default)]
pub struct Sizes {
    known: SharedSizes,
    /// By the text of all the cells that give a size, and the number of hosts.
    read: FxHashMap<Vec<u8>, (Resources, Resources)>,
    key: Vec<u8>,
}

const FIELDS: [Field; 6] =
    [Field::Requested, Field::Allocated, Field::Cpu, Field::Memory, Field::Gpu, Field::GpuShare];
/// The most spellings of sizes that are remembered at a time.
const REMEMBERED: usize = 1 << 16;

impl Sizes {
    /// What a job's demand asks for, then what its grant takes. The demand asks for as much as
    /// was given, since that is the room that it used, but only for the type of GPU that it named.
    pub fn read(
        &mut self,
        format: Format,
        layout: &Layout,
        row: &Row,
        nodes: u32,
    ) -> Result<(Resources, Resources)> {
        self.key.clear();
        self.key.extend(nodes.to_le_bytes());
        for column in FIELDS.into_iter().flat_map(|field| layout.columns(field)) {
            self.key.extend(column.index.to_le_bytes());
            self.key.extend(row.bytes(column.index));
        }
        if let Some(sizes) = self.read.get(&self.key) {
            return Ok(sizes.clone());
        }
        if self.read.len() == REMEMBERED {
            self.read.clear();
        }
        let sizes = self.parse(format, layout, row, nodes)?;
        self.read.insert(self.key.clone(), sizes.clone());
        Ok(sizes)
    }

    fn parse(
        &mut self,
        format: Format,
        layout: &Layout,
        row: &Row,
        nodes: u32,
    ) -> Result<(Resources, Resources)> {
        let requested = listed(layout, Field::Requested, row)?;
        let mut given = requested.clone();
        given.extend(listed(layout, Field::Allocated, row)?);
        let amount = |field, resource, given: &[(Name, i64)]| {
            let cpu = given.iter().rfind(|(name, _)| name == "cpu").map_or(1000, |(_, cpu)| *cpu);
            let mut amounts = layout.columns(field).iter().map(|column| {
                column.read(row, |text, unit| match resource {
                    _ if cell::is_unknown(text) => Ok(0),
                    // A ClassAd can hold an expression, which only its own pool could work out.
                    _ if format == Format::Htcondor && text.parse::<f64>().is_err() => Ok(0),
                    "memory" if unit == cell::Unit::MEBIBYTES => slurm::memory(text, cpu, nodes),
                    _ => cell::amount(resource, text, unit),
                })
            });
            let found = amounts.find(|amount| !matches!(amount, Ok(None | Some(0))));
            found.unwrap_or(Ok(None)).map(|amount| amount.map(|amount| (resource.into(), amount)))
        };
        given.extend(amount(Field::Cpu, "cpu", &given)?);
        if given.iter().all(|(name, _)| name != "memory") {
            given.extend(amount(Field::Memory, "memory", &given)?);
        }
        // Only a single GPU can be shared.
        let gpus = amount(Field::Gpu, "gpu", &given)?;
        let share = amount(Field::GpuShare, "gpu", &given)?;
        given.extend(if gpus.as_ref().is_some_and(|(_, gpus)| *gpus > 1000) {
            gpus
        } else {
            share.or(gpus)
        });

        let is_asked = |name: &Name| {
            !name.starts_with("gpu:") || requested.iter().any(|(asked, _)| asked == name)
        };
        let asked = given.iter().filter(|(name, _)| is_asked(name)).cloned().collect();
        let given = Resources::from_iter(given);
        given.check()?;
        Ok((self.known.share(&asked), self.known.share(&given)))
    }
}

fn listed(layout: &Layout, field: Field, row: &Row) -> Result<Vec<(Name, i64)>> {
    Ok(layout.read(field, row, |text, _| slurm::resources(text))?.unwrap_or_default())
}
