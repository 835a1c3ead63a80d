//! Showing an explanation.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    audit::explain::{Explanation, Part, Verdict, format_number},
    cli::{
        output::{Screen, Show, count, some_of, time},
        table::{Table, nonzero, optional, row},
    },
    store::Rows,
};

#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Shown<'a> {
    pub explanation: &'a Explanation,
    #[serde(skip)]
    pub all: bool,
    /// Whether its ids are those of a dry run, which no later command could use.
    #[serde(skip)]
    pub is_preview: bool,
}

impl Show for Shown<'_> {
    fn show(&self, screen: &mut Screen) {
        let explanation = self.explanation;
        screen.line(heading(explanation));
        screen.gap();
        paragraph(screen, &explanation.reason);
        for table in
            [filters(explanation), self.weighers(), ranking(explanation), refusals(explanation)]
        {
            screen.gap();
            screen.table(table);
        }
        screen.gap();
        self.footnotes(screen);
    }

    fn rows(&self) -> Option<Rows> {
        Some(rows(self.explanation))
    }
}

fn heading(explanation: &Explanation) -> String {
    let Explanation { label, resources, revision, .. } = explanation;
    let whose = explanation.demand.map_or("warm stock".to_owned(), |demand| demand.to_string());
    let unit =
        if resources.is_empty() { label.to_string() } else { format!("{label} ({resources})") };
    let what = match explanation.grant.zip(explanation.round) {
        Some((grant, round)) => {
            let parts =
                optional(explanation.assignment.as_ref().map(|parts| format!(" [{parts}]")));
            format!(
                "{grant} for {whose}: {unit} on {}{parts}, in {round}",
                optional(explanation.winner.as_ref())
            )
        }
        None => format!("{whose}: {unit}"),
    };
    format!("{what} at {}, config revision {revision}", time(explanation.at))
}

/// Prints each sentence on lines of its own.
fn paragraph(screen: &mut Screen, text: &str) {
    text.split_inclusive(". ").for_each(|sentence| screen.paragraph("", 2, sentence));
}

fn filters(explanation: &Explanation) -> Table {
    let rows = explanation.filters.iter().filter(|filter| filter.removed_count > 0).map(|filter| {
        let sources = filter.sources.iter().map(|source| format!("{} in {source}", source.entry));
        row![
            filter.name,
            filter.removed_count,
            nonzero(filter.exclusive_count as u64),
            sources.format("; ")
        ]
    });
    Table::new(["FILTER", ">REMOVED", ">ALONE", "SET BY?"]).with_rows(rows)
}

/// The positions of the weighers that see any difference among `hosts`, or give any a score.
fn telling(explanation: &Explanation, hosts: &[&Verdict]) -> Vec<usize> {
    let tells = |index: &usize| {
        let parts = || hosts.iter().filter_map(|host| host.parts.get(*index));
        parts().any(|part| part.score != 0.0) || !parts().map(|part| part.normalised).all_equal()
    };
    (0..explanation.weighers.len()).filter(tells).collect()
}

fn ranking(explanation: &Explanation) -> Table {
    let hosts: Vec<_> = explanation.hosts.iter().filter(|host| !host.parts.is_empty()).collect();
    let scores = |index: &usize| hosts.iter().any(|host| host.parts[*index].score != 0.0);
    let columns: Vec<_> = (0..explanation.weighers.len()).filter(scores).collect();
    let names = columns.iter().map(|index| format!(">{}", explanation.weighers[*index].name));
    // Of two hosts, the table of weighers has said it all.
    let rows = hosts.iter().filter(|_| hosts.len() > 2).map(|host| {
        let parts = columns.iter().map(|index| format_number(host.parts[*index].score));
        row![optional(host.rank), host.host, optional(host.score.map(format_number))]
            .into_iter()
            .chain(parts)
    });
    Table::new(row![">RANK", "HOST", ">SCORE"].into_iter().chain(names)).with_rows(rows)
}

fn refusals(explanation: &Explanation) -> Table {
    let rows = explanation.hosts.iter().flat_map(|host| {
        let names = std::iter::once(host.host.as_str()).chain(std::iter::repeat(""));
        host.refused
            .iter()
            .zip(names)
            .map(|(each, name)| row![name, each.rule, each.expected, each.actual])
    });
    Table::new(["REFUSED", "BY", "WANTED", "HAD"]).with_rows(rows)
}

impl Shown<'_> {
    /// The hosts whose figures are shown in full.
    fn detailed(&self) -> Vec<&Verdict> {
        let Explanation { hosts, winner, compared_host, .. } = self.explanation;
        let is_named =
            |host: &Verdict| [winner, compared_host].into_iter().flatten().contains(&host.host);
        hosts.iter().filter(|host| !host.parts.is_empty() && (self.all || is_named(host))).collect()
    }

    fn weighers(&self) -> Table {
        let (explanation, hosts) = (self.explanation, self.detailed());
        let mut table = Table::new([
            "WEIGHER",
            "HOST",
            ">RAW",
            ">NORMALISED",
            ">MULTIPLIER",
            ">SCORE",
            ">SHARE",
            ">FLIPS AT?",
            "SET BY",
        ]);
        let telling = telling(explanation, &hosts);
        for &index in &telling {
            let weigher = &explanation.weighers[index];
            for (place, host) in hosts.iter().enumerate() {
                let (part, first) =
                    (&host.parts[index], |text: String| optional((place == 0).then_some(text)));
                let own = part
                    .multiplier_source
                    .as_ref()
                    .map(|source| format!("{} in {source}", source.entry));
                table.row(row![
                    first(format!(
                        "{}{}",
                        weigher.name,
                        if weigher.penalty { " (penalty)" } else { "" }
                    )),
                    host.host,
                    weigher.format_raw(part.raw),
                    format_number(part.normalised),
                    format_number(part.multiplier),
                    format_number(part.score),
                    format!("{:.0}%", part.share * 100.0),
                    first(optional(weigher.break_even_multiplier.map(format_number))),
                    own.unwrap_or_else(|| first(weigher.source.to_string())),
                ]);
            }
        }
        let titles = std::iter::once("total").chain(std::iter::repeat(""));
        for (host, title) in hosts.iter().zip(titles).filter(|_| !telling.is_empty()) {
            table.row(row![
                title,
                host.host,
                "",
                "",
                "",
                optional(host.score.map(format_number)),
                "",
                "",
                ""
            ]);
        }
        table
    }

    fn footnotes(&self, screen: &mut Screen) {
        let (explanation, hosts) = (self.explanation, self.detailed());
        let mut note = |lead: &str, names: Vec<_>| {
            if !names.is_empty() {
                paragraph(screen, &format!("{lead}: {}.", some_of(names.iter(), 30)));
            }
        };
        let idle = explanation.filters.iter().filter(|filter| filter.removed_count == 0);
        note("Filters that removed none", idle.map(|filter| filter.name.to_string()).collect());
        note(
            "Asked for, but switched off by the config",
            explanation.disabled_rules.iter().map(ToString::to_string).collect(),
        );
        let telling = telling(explanation, &hosts);
        let silent = explanation
            .weighers
            .iter()
            .enumerate()
            .filter(|(index, _)| !hosts.is_empty() && !telling.contains(index));
        note("Weighers that gave 0", silent.map(|(_, weigher)| weigher.name.to_string()).collect());
        note(
            "Other grants of this demand",
            explanation.other_grants.iter().map(ToString::to_string).collect(),
        );
        if let Some(choice) =
            explanation.recorded.as_ref().filter(|_| explanation.agrees == Some(false))
        {
            let parts =
                choice.parts.iter().map(|(name, [own, other])| format!("{name} {own} to {other}"));
            note(
                &format!("Recorded against {}", optional(choice.runner_up.as_ref())),
                parts.collect(),
            );
        }
        let mut last = format!(
            "{} of {} passed",
            explanation.passed_count,
            count(explanation.host_count, "host")
        );
        if explanation.hosts.len() < explanation.host_count {
            last += if self.is_preview { "; -o json lists all" } else { "; --all lists all" };
        }
        if explanation.agrees == Some(true) && !self.is_preview {
            last += "; this agrees with what the grant recorded";
        }
        screen.line(last + ".");
    }
}

/// A row for each weigher of each host that passed, and for each refusal.
pub(super) fn rows(explanation: &Explanation) -> Rows {
    let columns = [
        "host",
        "rank",
        "total",
        "rule",
        "raw",
        "normalised",
        "multiplier",
        "score",
        "share",
        "wanted",
        "had",
    ];
    let rows = explanation.hosts.iter().flat_map(|host| {
        let parts = host.parts.iter().map(|Part { weigher, raw, normalised, multiplier, score, share, .. }| {
            json!({"rule": weigher, "raw": raw, "normalised": normalised, "multiplier": multiplier, "score": score, "share": share})
        });
        let details = parts.chain(host.refused.iter().map(|each| json!(each))).pad_using(1, |_| Value::Null);
        details.map(|detail| {
            let own = [json!(host.host), json!(host.rank), json!(host.score)];
            let rest = columns[own.len()..].iter().map(|column| detail[column].clone());
            own.into_iter().chain(rest).collect()
        })
    });
    Rows { columns: columns.map(str::to_owned).into(), rows: rows.collect() }
}
