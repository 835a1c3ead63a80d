//! The stretch of a log that a question is about.

use super::{At, Moment, lookup::resumption, replay::Past};
use crate::{Error, Result, engine::Clock, event::Record, store::Store};

/// The events after one moment, up to and including another.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Where it opens.
    pub from: Moment,
    /// Where it closes.
    pub to: Moment,
    /// Its two ends as the user gave them, for the commands that an answer offers.
    pub asked: (Option<At>, Option<At>),
}

impl Window {
    /// From `since`, or the start of the log, to `until`, or the present.
    pub fn resolve(
        since: Option<At>,
        until: Option<At>,
        store: &mut Store,
        clock: Clock,
    ) -> Result<Self> {
        let (start, to) = (store.time_of(1)?, Moment::resolve(until, store, clock)?);
        if to.seq == 0 {
            return Err(Error::not_found(format!("the log begins later, at {start}")));
        }
        let mut from = match since {
            Some(since) => Moment::opening(since, store, clock)?,
            None => Moment::default(),
        };
        // What an excerpt carries in to set up its opening state is not history.
        let resumed = resumption(store)?;
        if let Some(opening) = resumed.filter(|it| (from.seq..=to.seq).contains(&it.seq)) {
            from = Moment { seq: opening.seq, time: opening.at.max(from.time) };
        }
        from.time = from.time.max(start);
        from.check_precedes(to)?;
        Ok(Self { from, to, asked: (since, until) })
    }

    /// The flags that give this window again.
    pub(super) fn flags(&self) -> Vec<String> {
        let ends = [("--since", self.asked.0, self.from), ("--at", self.asked.1, self.to)];
        let flags = ends.into_iter().filter_map(|(flag, asked, moment)| {
            let at = match asked? {
                At::Ago(_) => At::Time(moment.time),
                at => at,
            };
            Some([flag.to_owned(), at.to_string().replace(".000Z", "Z")])
        });
        flags.flatten().collect()
    }

    /// Gives `see` each event in order.
    pub(super) fn read(
        &self,
        store: &mut Store,
        mut see: impl FnMut(&Record) -> Result<()>,
    ) -> Result<()> {
        store.records(self.from.seq + 1..=self.to.seq).try_for_each(|record| {
            see(&record?).map_err(|error| error.hint("run `fairlog verify`"))
        })
    }

    /// What it takes to replay the window.
    pub(super) fn past(&self, store: &mut Store) -> Result<Past> {
        Past::read(store, (self.from.seq > 0).then_some(self.from), Some(self.to))
    }
}
