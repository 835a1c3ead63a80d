//! A log under made-up names. Only what came from outside is renamed; the decisions are made again,
//! so that none can quote a real name and the result is known to replay.

use std::collections::VecDeque;

use super::names::Names;
use crate::{
    Error, Result,
    decide::{Journal, Scheduler},
    event::{Event, Origin, Record},
};

pub(super) struct Pseudonymiser {
    names: Names,
    scheduler: Scheduler,
    /// Made again, and yet to be matched with the record.
    ahead: VecDeque<Record>,
}

impl Pseudonymiser {
    pub fn new(names: Names) -> Self {
        Self { names, scheduler: Scheduler::default(), ahead: VecDeque::new() }
    }

    /// What stands in place of the next event.
    pub fn follow(&mut self, mut record: Record) -> Result<Record> {
        self.names.rename(&mut record);
        let mut journal =
            Journal { now: record.at, actor: record.actor.clone(), records: Vec::new() };
        match (&record.event, record.origin) {
            (_, Origin::Carried) => {
                return Err(Error::conflict(
                    "this store is a window of another, and its opening state cannot be renamed",
                )
                .hint("export with --pseudonymise from the original store"));
            }
            (Event::Round(_), _) | (_, Origin::Request | Origin::Observed)
                if !self.ahead.is_empty() =>
            {
                return Err(changed(&record));
            }
            (_, Origin::Observed) => return self.scheduler.fold(&record).map(|()| record),
            (request, Origin::Request) => {
                self.scheduler.submit_event(request.clone(), &mut journal)?
            }
            (Event::Round(round), _) => drop(self.scheduler.round(round.seed, &mut journal)?),
            _ => {}
        }
        self.ahead.extend(journal.records);
        self.ahead
            .pop_front()
            .filter(|again| alike(&record.event, &again.event))
            .ok_or_else(|| changed(&record))
    }
}

fn alike(recorded: &Event, again: &Event) -> bool {
    let gist = |event: &Event| (event.kind(), event.grant(), event.demand());
    gist(recorded) == gist(again)
        && match (recorded, again) {
            (Event::Granted(a), Event::Granted(b)) => (&a.host, &a.label) == (&b.host, &b.label),
            _ => true,
        }
}

fn changed(record: &Record) -> Error {
    Error::conflict(format!("under made-up names, event {} would be decided otherwise; nothing was exported", record.seq))
        .hint("if `fairlog replay` passes, a rule depends on how a name is spelt; export without --pseudonymise")
}
