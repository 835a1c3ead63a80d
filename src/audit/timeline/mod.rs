//! Use and waiting over time, for charts.
//!
//! A short window is folded event by event, which gives each column's exact mean. A long one is
//! sampled once a column, so that the cost follows the width of the chart and not the log.

mod curves;
mod sample;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::curves::Curves;
use super::{Window, is_within, lookup::config_at};
use crate::{
    Error, Result,
    engine::state_at,
    model::{Name, Span, Timestamp, words},
    store::Store,
};

/// The most revisions that an answer marks. The latest are kept.
const MARKS: usize = 200;

words! {
    /// What a chart is stacked by.
    #[derive(Default)]
    pub enum By {
        /// The label.
        #[default]
        Label = "label",
        /// The group, as demands name it. Warm stock is in the root.
        Group = "group",
    }
}

/// What to draw.
#[derive(Clone, Debug)]
pub struct Layout {
    /// What to stack by.
    pub by: By,
    /// The resource whose use is drawn. Absent: `cpu`, or else the first that hosts have.
    pub resource: Option<Name>,
    /// How many equal parts the window is cut into.
    pub columns: usize,
    /// How many labels or groups get a band of their own.
    pub bands: usize,
    /// A label or group that gets one however small it is, as do the groups under it.
    pub keep: Option<Name>,
    /// The most events to fold.
    pub budget: u64,
}

/// Use and waiting in equal parts of a window.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    /// The start of the first column.
    pub since: Timestamp,
    /// The end of the last.
    pub until: Timestamp,
    /// True: each column is the state at one moment in or near it. False: it is the exact mean.
    pub sampled: bool,
    /// The resource whose use is given. Empty: no host has any.
    pub resource: Name,
    /// Every resource that hosts have.
    pub resources: Vec<Name>,
    /// How much of it all hosts have, in each column. 0 where some host has no limit.
    pub capacity: Vec<f64>,
    /// The labels or groups that use or wait the most, by name, and then all others together.
    pub bands: Vec<Band>,
    /// The config revisions.
    pub marks: Vec<Mark>,
}

/// One label or group, with a figure for each column.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Band {
    /// Empty: the root group. Null: all that have no band of their own.
    pub name: Option<Name>,
    /// What its grants take, whatever their state: `cpu` in cores, `memory` in bytes.
    pub used: Vec<f64>,
    /// The units that it waits for, unmet min-ready included.
    pub waiting: Vec<f64>,
}

/// A config revision.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    /// Its event.
    pub seq: u64,
    /// When it was applied.
    pub at: Timestamp,
    /// Who applied it.
    pub actor: Name,
    /// What it changed.
    pub text: String,
}

/// Use and waiting within `window`. One that has no length has no columns.
pub fn chart(store: &mut Store, window: Window, layout: &Layout) -> Result<Chart> {
    let (since, until) = (window.from.time, window.to.time);
    let sites = config_at(store, window.to.seq)?.sites();
    let resources = sites.iter().flat_map(|site| site.room.iter().map(|(name, _)| name));
    let resources: Vec<Name> = resources.unique().sorted().cloned().collect();
    let resource = match &layout.resource {
        Some(name) if !resources.contains(name) => {
            return Err(Error::not_found(format!("no host has {name}")).suggest(name, resources));
        }
        Some(name) => Some(name),
        None => resources.iter().find(|name| *name == "cpu").or(resources.first()),
    };
    let resource = resource.cloned().unwrap_or_default();

    let columns = if until - since == Span::ZERO { 0 } else { layout.columns };
    let mut curves = Curves::new(layout.by, resource.clone(), columns);
    let sampled = columns > 0 && window.to.seq - window.from.seq > layout.budget;
    if sampled {
        sample::draw(store, window, &mut curves, columns, layout.budget)?;
    } else if columns > 0 {
        let mut state = state_at(store, window.from.seq)?;
        let width = (until - since).secs_f64() / columns as f64;
        curves.restart(&state, 0.0);
        window.read(store, |record| {
            curves.fold(&mut state, record, (record.at - since).secs_f64() / width)
        })?;
    }
    let (capacity, bands) = curves.finish();
    let (bands, marks) = (leading(bands, layout), marks(store, window)?);
    Ok(Chart { since, until, sampled, resource, resources, capacity, bands, marks })
}

/// Use and waiting count alike, so that a label that only waits is not lost among the others.
fn leading(bands: Vec<Band>, layout: &Layout) -> Vec<Band> {
    let sums = |band: &Band| [&band.used, &band.waiting].map(|values| values.iter().sum::<f64>());
    let totals = [0, 1].map(|side| bands.iter().map(|band| sums(band)[side]).sum::<f64>());
    let is_kept = |band: &Band| {
        band.name.as_ref().zip(layout.keep.as_ref()).is_some_and(|(name, keep)| match layout.by {
            By::Label => name == keep,
            By::Group => is_within(name, keep),
        })
    };
    let ranked = bands.into_iter().filter_map(|band| {
        let parts = sums(&band).into_iter().zip(totals).filter(|(sum, _)| *sum > 0.0);
        let weight = parts.map(|(sum, total)| sum / total).reduce(f64::max)?;
        Some((weight + f64::from(is_kept(&band)), band))
    });
    let ranked = ranked.sorted_by(|a, b| b.0.total_cmp(&a.0).then(a.1.name.cmp(&b.1.name)));
    let mut ranked = ranked.map(|(_, band)| band);
    let own = ranked.by_ref().take(layout.bands).sorted_by(|a, b| a.name.cmp(&b.name));
    let others = ranked.map(|band| Band { name: None, ..band }).reduce(|mut others, band| {
        let sums = others.used.iter_mut().chain(&mut others.waiting);
        sums.zip(band.used.iter().chain(&band.waiting)).for_each(|(sum, value)| *sum += value);
        others
    });
    own.chain(others).collect()
}

fn marks(store: &mut Store, window: Window) -> Result<Vec<Mark>> {
    let within = window.from.seq + 1..=window.to.seq;
    let records = store.records_by_kind("configured").filter_ok(|it| within.contains(&it.seq));
    let marks = records.map_ok(|it| Mark {
        seq: it.seq,
        at: it.at,
        text: it.event.to_string(),
        actor: it.actor,
    });
    let mut marks: Vec<Mark> = marks.try_collect()?;
    Ok(marks.split_off(marks.len().saturating_sub(MARKS)))
}
