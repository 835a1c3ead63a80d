//! Showing what filters cost.

use indicatif::HumanCount;

use crate::{
    audit::profile::Costs,
    cli::{
        output::{Screen, Show, count, rows_of},
        table::{Table, optional, row},
    },
    store::Rows,
};

impl Show for Costs {
    fn show(&self, screen: &mut Screen) {
        if self.measured == 0 {
            return screen
                .line("There is nothing to measure until the log has hosts and a demand.");
        }
        let rows = self.filters.iter().map(|filter| {
            let runs = match (filter.units, filter.settled) {
                (0, _) => "no demand gave it work",
                (_, true) => "once for each kind",
                (_, false) => "at each pick",
            };
            let share = (filter.tested > 0)
                .then(|| format!("{:.1}%", filter.removed as f64 * 100.0 / filter.tested as f64));
            row![
                filter.name,
                optional(filter.ns_per_host.map(|time| format!("{time:.0}"))),
                HumanCount(filter.units),
                HumanCount(filter.removed),
                optional(share),
                HumanCount(filter.alone),
                runs,
                optional(filter.source.as_ref()),
            ]
        });
        let headings =
            ["FILTER", ">NS/HOST", ">UNITS", ">REMOVED", ">OF TESTED", ">ALONE", "RUNS", "SET BY?"];
        screen.table(Table::new(headings).with_rows(rows));
        screen.gap();
        if !self.never_removed.is_empty() {
            screen.line(format_args!("Never removed a host: {}.", self.never_removed.join(", ")));
        }
        match self.measured == self.units {
            true => screen.line(format_args!(
                "Measured on {}, each against every host.",
                count(self.units, "unit")
            )),
            false => screen.line(format_args!(
                "Measured on {} of {}, each against every host; --all measures them all.",
                HumanCount(self.measured),
                count(self.units, "unit"),
            )),
        }
    }

    fn rows(&self) -> Option<Rows> {
        Some(rows_of(&self.filters))
    }
}
