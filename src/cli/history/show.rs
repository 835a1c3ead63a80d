//! What `simulate` and `import` answer.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{
    api::history::Digest,
    cli::{
        output::{Screen, Show, count, rows_of, time},
        table::{Table, optional, row},
    },
    event::Mode,
    import::history::{Merged, Summary},
    store::Rows,
};

/// More labels than this would push the summary off the screen.
const LABELS: usize = 12;

#[derive(Serialize)]
pub struct Answer {
    summary: Summary,
    /// Absent for a simulation.
    #[serde(skip_serializing_if = "Option::is_none")]
    merged: Option<Merged>,
    #[serde(flatten)]
    digest: Digest,
}

impl Answer {
    pub fn new(
        mut summary: Summary,
        merged: Option<Merged>,
        notes: Vec<String>,
        digest: Digest,
    ) -> Self {
        summary.notes.extend(notes);
        Self { summary, merged, digest }
    }
}

impl Show for Answer {
    fn show(&self, screen: &mut Screen) {
        let Digest { since, demands, rejected, refusal, waits, end } = &self.digest;
        self.summary.to_string().lines().for_each(|line| screen.line(line));
        if let Some(Merged { new, updated, known, lost }) = self.merged.filter(|m| m.new < *demands)
        {
            screen
                .line(format_args!("merged: {new} new, {updated} updated, {known} already known"));
            if lost > 0 {
                screen.line(format_args!(
                    "  note: the file lacks {} that had not ended; export from an earlier date to end them",
                    count(lost, "stored job")
                ));
            }
        }

        screen.gap();
        let (demands, since, until) = (count(*demands, "demand"), time(*since), time(end.at));
        screen.line(format_args!("{} {demands} from {since} to {until}", end.mode));
        if let Some(refusal) = refusal {
            screen.line(format_args!("{rejected} rejected, the first because {refusal}"));
        }
        let mut waits: Vec<_> = waits.iter().collect();
        waits.sort_by_key(|each| Reverse(each.mean_wait_s));
        let rows = waits.iter().take(LABELS).map(|each| {
            let [mean, longest] = [each.mean_wait_s, each.longest_wait_s].map(optional);
            row![each.label, each.asked, each.granted, mean, longest]
        });
        screen.gap();
        screen.table(
            Table::new(["LABEL", ">ASKED", ">GRANTED", ">MEAN WAIT?", ">LONGEST?"]).with_rows(rows),
        );
        if waits.len() > LABELS {
            screen.line(format_args!("and {}", count(waits.len() - LABELS, "more label")));
        }

        screen.gap();
        let is_busy = end.labels.iter().any(|row| row.grants.total() > 0 || row.waiting > 0);
        if is_busy && end.mode == Mode::Simulated {
            end.show(screen);
            screen.gap();
        }
        screen.line(format_args!("next: {}", screen.command(["why"])));
    }

    fn rows(&self) -> Option<Rows> {
        Some(rows_of(&self.digest.waits))
    }
}
