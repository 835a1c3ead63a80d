//! The answers of `why` on a screen.

use super::prose;
use crate::{
    audit::why::{Bucket, Diagnosis, Survey, words},
    cli::{
        chart,
        output::{Screen, Show, count, rows_of, time},
        table::{Table, optional, row},
    },
    model::Span,
    store::Rows,
};

/// How many queues a survey shows on a screen.
const QUEUES: usize = 15;

impl Show for Diagnosis {
    fn show(&self, screen: &mut Screen) {
        prose::verdict(screen, &self.verdict);
        if self.waited_s > Span::ZERO {
            let (since, until) = (time(self.since), time(self.until));
            let window = self.until - self.since;
            screen.line(format_args!(
                "It waited {} of the {window} from {since} to {until}:",
                self.waited_s
            ));
            let shares =
                self.causes.iter().filter(|share| share.seconds > Span::ZERO).map(|share| {
                    let part = share.seconds.secs_f64() / self.waited_s.secs_f64();
                    row![
                        share.cause,
                        share.seconds,
                        words::percent(part),
                        chart::bar(screen, part, 10),
                        share.meaning
                    ]
                });
            let table = Table::new(["", ">", ">", "?", ""]).indented(2).with_rows(shares);
            screen.table(table);
            self.sparklines(screen);
            screen.gap();
        }
        prose::points(screen, &self.findings);
        prose::steps(screen, &self.next);
    }

    fn rows(&self) -> Option<Rows> {
        let shares = self.causes.iter().map(|share| {
            serde_json::json!({
                "cause": share.cause,
                "seconds": share.seconds,
                "rounds": share.rounds,
                "meaning": share.meaning,
            })
        });
        Some(rows_of(&shares.collect::<Vec<_>>()))
    }
}

impl Diagnosis {
    fn sparklines(&self, screen: &mut Screen) {
        type Measure = fn(&Bucket) -> f64;
        let measures: [(&str, Measure); 3] = [
            ("waiting", |bucket| bucket.waited_s.values().copied().sum::<Span>().secs_f64()),
            ("passed over", |bucket| bucket.passed_over as f64),
            ("granted", |bucket| bucket.granted as f64),
        ];
        let lines = measures.into_iter().filter_map(|(name, measure)| {
            let values: Vec<f64> = self.timeline.iter().map(measure).collect();
            let cells = chart::sparkline(screen, &values);
            (!cells.is_empty()).then(|| row![name, cells])
        });
        let table = Table::new(["", ""]).indented(2).with_rows(lines);
        screen.gap();
        screen.table(table);
    }
}

impl Show for Survey {
    fn show(&self, screen: &mut Screen) {
        prose::verdict(screen, &self.verdict);
        let headings = [
            "LABEL",
            "GROUP?",
            ">LONGEST WAIT",
            "CAUSE",
            ">NO GRANT FOR",
            ">GRANTED",
            "WAITS NOW?",
        ];
        let rows = self.queues.iter().take(QUEUES).map(|queue| {
            let starvation =
                queue.longest_starvation.as_ref().map(|starvation| starvation.length());
            let now = queue
                .oldest_wait_s
                .zip(queue.cause_now)
                .map(|(wait, cause)| format!("{wait} ({cause})"));
            row![
                queue.label,
                queue.group,
                queue.longest_wait_s,
                queue.cause,
                optional(starvation),
                queue.granted,
                optional(now)
            ]
        });
        screen.table(Table::new(headings).with_rows(rows));
        if self.queues.len() > QUEUES {
            screen.line(format_args!(
                "and {}; -o csv has them all",
                count(self.queues.len() - QUEUES, "more queue")
            ));
        }
        screen.gap();
        prose::steps(screen, &self.next);
    }

    fn rows(&self) -> Option<Rows> {
        Some(rows_of(&self.queues))
    }
}
