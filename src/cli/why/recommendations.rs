//! The answer of `why --fix` on a screen.

use super::prose;
use crate::{
    audit::why::recommend::{Outcome, Recommendations},
    cli::{
        output::{Screen, Show, rows_of},
        table::{Table, nonzero, optional, row},
    },
    store::Rows,
};

const HEADINGS: [&str; 9] = [
    "",
    ">NO GRANT FOR",
    ">LONGEST",
    ">MEAN",
    ">GRANTS",
    ">OTHERS' MEAN",
    ">GRANTS",
    ">PREEMPTED?",
    ">WORK LOST?",
];

impl Show for Recommendations {
    fn show(&self, screen: &mut Screen) {
        prose::verdict(screen, &self.verdict);
        let Some(baseline) = &self.baseline else { return };
        let format_row = |change: &str, outcome: &Outcome| {
            let Outcome { longest_starvation_s, own, others, lost_work, .. } = outcome;
            row![
                change,
                longest_starvation_s,
                own.longest_wait_s,
                own.mean_wait_s,
                own.granted,
                others.mean_wait_s,
                others.granted,
                nonzero(outcome.count_preempted()),
                optional(lost_work.as_ref())
            ]
        };
        let table = Table::new(HEADINGS)
            .indented(2)
            .with_rows([format_row("unchanged", baseline)])
            .with_rows(self.changes.iter().map(|it| format_row(&it.change, &it.outcome)));
        screen.table(table);
        screen.gap();
        prose::verdict(screen, &[self.assumptions.join(" ")]);
        prose::steps(screen, &self.next);
    }

    fn rows(&self) -> Option<Rows> {
        let rows = self.changes.iter().map(|recommendation| {
            let Outcome { longest_starvation_s, passed_over, own, others, lost_work, .. } =
                &recommendation.outcome;
            serde_json::json!({
                "change": recommendation.change,
                "effect": recommendation.effect,
                "longest_starvation_s": longest_starvation_s,
                "passed_over": passed_over,
                "longest_wait_s": own.longest_wait_s,
                "mean_wait_s": own.mean_wait_s,
                "granted": own.granted,
                "others_mean_wait_s": others.mean_wait_s,
                "others_granted": others.granted,
                "net_effect": recommendation.net_effect,
                "preempted": own.preempted,
                "others_preempted": others.preempted,
                "lost_work": lost_work,
            })
        });
        Some(rows_of(&rows.collect::<Vec<_>>()))
    }
}
