//! The figures of several runs, side by side.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde_json::json;

use crate::{
    audit::replay::{Measures, Waits},
    cli::{
        output::{Screen, count, rows_of},
        table::{Table, nonzero, optional, row},
    },
    model::{Name, Span},
    store::Rows,
};

/// A run and what to call it.
pub(super) type Side<'a> = (String, &'a Measures);

type Section = fn(&Measures) -> &BTreeMap<Name, Waits>;

const SECTIONS: [(&str, Section); 2] = [("label", |run| &run.labels), ("group", |run| &run.groups)];

/// The labels or groups that are shown, of those that changed most.
const SHOWN: usize = 8;

/// The main differences in a sentence.
pub(super) fn verdict(before: &Measures, after: &Measures) -> String {
    if before == after {
        return "Nothing differs.".to_owned();
    }
    let (old, new) = (&before.all, &after.all);
    let spans = [
        ("mean wait", old.mean_wait_s, new.mean_wait_s),
        ("longest wait", old.longest_wait_s, new.longest_wait_s),
    ];
    let mut parts = spans
        .iter()
        .filter(|(_, old, new)| old != new)
        .map(|(what, old, new)| change(what, *old, *new))
        .collect_vec();
    let starvation = |run: &Measures, label: &Name| {
        run.labels.get(label).map_or(Span::ZERO, |waits| waits.longest_starvation_s)
    };
    let driest =
        |run: &'_ Measures| run.labels.keys().max_by_key(|label| starvation(run, label)).cloned();
    if let Some(label) = [before, after]
        .into_iter()
        .filter_map(driest)
        .max_by_key(|label| starvation(before, label).max(starvation(after, label)))
        && starvation(before, &label) != starvation(after, &label)
        && before.labels.len().max(after.labels.len()) > 1
    {
        parts.push(change(
            &format!("longest time that {label} went without a grant"),
            starvation(before, &label),
            starvation(after, &label),
        ));
    }
    let mut sentence = match parts.is_empty() {
        true => "The mean and the longest wait stay as they are.".to_owned(),
        false => format!("The {}.", parts.join("; the ")),
    };
    // Work that is turned away does not wait, which would otherwise look like a gain.
    if new.rejected > old.rejected {
        sentence += &format!(
            " {} more would be rejected, and count as no wait.",
            count(new.rejected - old.rejected, "unit")
        );
    }
    sentence
}

fn change(what: &str, old: Span, new: Span) -> String {
    format!("{what} {} from {old} to {new}", if new < old { "falls" } else { "rises" })
}

/// The labels and groups that differ most, from side `base` on, come first.
pub(super) fn show(sides: &[Side<'_>], base: usize, screen: &mut Screen) {
    let mut table = Table::new([
        "WAITS",
        "",
        ">GRANTED",
        ">STOCKED?",
        ">WAITING?",
        ">REJECTED?",
        ">PREEMPTED?",
        ">MEAN",
        ">P50",
        ">P95",
        ">MAX",
        ">NO GRANT FOR",
    ]);
    add_waits(&mut table, "all", sides, |run| Some(&run.all));
    let mut hidden = Vec::new();
    for (noun, section) in SECTIONS {
        let spread = |name: &Name, figure: fn(&Waits) -> Span| {
            let figures = sides[base..]
                .iter()
                .map(|(_, run)| section(run).get(name).map(figure).unwrap_or_default().millis());
            figures.minmax().into_option().map_or(0, |(least, most)| most - least)
        };
        let names = sides.iter().flat_map(|(_, run)| section(run).keys()).sorted().dedup();
        let names = names
            .sorted_by_cached_key(|name| {
                Reverse(
                    spread(name, |waits| waits.mean_wait_s)
                        .max(spread(name, |waits| waits.longest_starvation_s)),
                )
            })
            .collect_vec();
        // The only label or group would repeat the first lines.
        for name in names.iter().take(SHOWN).filter(|_| names.len() > 1) {
            let title = format!("{noun} {}", if name.is_empty() { "(root)" } else { name });
            add_waits(&mut table, &title, sides, |run| section(run).get(*name));
        }
        hidden.extend((names.len() > SHOWN).then(|| count(names.len() - SHOWN, noun)));
    }
    screen.gap();
    screen.table(table);
    if !hidden.is_empty() {
        screen.line(format_args!(
            "and {} that changed less; -o csv has them all",
            hidden.join(" and ")
        ));
    }

    let resources =
        sides.iter().flat_map(|(_, run)| run.resources.keys()).sorted().dedup().collect_vec();
    let headings =
        resources.iter().flat_map(|name| [format!(">{name} USED"), ">STRANDED".to_owned()]);
    let headings =
        row!["ROOM", ">HOSTS IN USE", ">PEAK"].into_iter().chain(headings).chain(row![">OVER"]);
    let rows = sides.iter().map(|(name, run)| {
        let percent =
            |part: Option<f64>| optional(part.map(|part| format!("{:.1}%", part * 100.0)));
        let uses = resources.iter().map(|name| run.resources.get(*name));
        let uses = uses.flat_map(move |each| {
            [each.map(|each| each.used), each.map(|each| each.stranded)].map(percent)
        });
        row![name, format!("{:.1}", run.hosts_in_use), run.peak_hosts]
            .into_iter()
            .chain(uses)
            .chain(row![run.until - run.since])
    });
    screen.gap();
    screen.table(Table::new(headings).with_rows(rows));
}

fn add_waits(
    table: &mut Table,
    mut title: &str,
    sides: &[Side<'_>],
    of: impl Fn(&Measures) -> Option<&Waits>,
) {
    for (name, run) in sides {
        let waits = of(run).cloned().unwrap_or_default();
        let counts = [waits.stocked, waits.waiting, waits.rejected, waits.preempted].map(nonzero);
        let spans = row![
            waits.mean_wait_s,
            waits.p50_wait_s,
            waits.p95_wait_s,
            waits.longest_wait_s,
            waits.longest_starvation_s
        ];
        table.row(
            row![std::mem::take(&mut title), name, waits.granted]
                .into_iter()
                .chain(counts)
                .chain(spans),
        );
    }
}

/// One row for each run and each label or group.
pub(super) fn rows(sides: &[Side<'_>]) -> Rows {
    let mut items = Vec::new();
    for (run, measures) in sides {
        let sections = SECTIONS.iter().flat_map(|(noun, section)| {
            section(measures).iter().map(move |(name, waits)| (*noun, name.as_str(), waits))
        });
        for (by, name, waits) in [("all", "", &measures.all)].into_iter().chain(sections) {
            let mut item = json!({"run": run, "by": by, "name": name});
            let figures = json!(waits);
            figures
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(key, figure)| item[key] = figure.clone());
            items.push(item);
        }
    }
    rows_of(&items)
}
