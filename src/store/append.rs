//! Appending events.

use std::{io::Write, sync::Arc};

use futures_executor::block_on;
use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Sqlite, sqlite::SqliteArguments};

use super::{Context, Hash, Head, Store, chain::Link, signed};
use crate::{
    Error, Result,
    event::{Event, Origin, Record},
    model::{Name, Timestamp},
};

/// The most events in one link of the chain.
const LINK: usize = 1024;

/// Above this many rows the size of an `INSERT` is a power of two, so that few are ever prepared.
const FEW: usize = 16;

type Statement = sqlx::query::Query<'static, Sqlite, SqliteArguments>;

impl Store {
    /// Appends events that follow on from the last one. Call it inside [`Self::write`].
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        let head = self.head()?;
        if first.seq != head.seq + 1 {
            let message = format!("the chain ends at event {}, not {}", head.seq, first.seq - 1);
            return Err(Error::damaged(message)
                .at(self.path.display())
                .hint("run `fairlog verify`"));
        }
        let mut statements = Statements::new(records, head.hash);
        let mut next = statements.next();
        while let Some(statement) = next {
            // One poll hands it to SQLite's thread, which then works while the next is encoded.
            let result = {
                let mut running = std::pin::pin!(statement.execute(self.connection()));
                let early = running.as_mut().now_or_never();
                next = statements.next();
                early.unwrap_or_else(|| block_on(running))
            };
            result.context(&self.path)?;
        }
        let head = Head { seq: head.seq + records.len() as u64, hash: statements.hash };
        self.locked_head.iter_mut().for_each(|locked| *locked = head);
        Ok(())
    }
}

/// The statements that store some events and chain them.
struct Statements<'a> {
    records: &'a [Record],
    link: Link,
    /// How many events the link has.
    linked: usize,
    /// The hash of the link before it.
    hash: Hash,
    line: Vec<u8>,
    times: Shared<Timestamp>,
    kinds: Shared<&'static str>,
    origins: Shared<Origin>,
    actors: Shared<Name>,
}

impl<'a> Statements<'a> {
    fn new(records: &'a [Record], previous: Hash) -> Self {
        Self {
            records,
            link: Link::after(previous),
            linked: 0,
            hash: previous,
            line: Vec::new(),
            times: Shared(Vec::new()),
            kinds: Shared(Vec::new()),
            origins: Shared(Vec::new()),
            actors: Shared(Vec::new()),
        }
    }

    fn bind(&mut self, insert: Statement, record: &Record) -> Statement {
        let Record { seq, event, .. } = record;
        let texts = [
            self.times.text(&record.at),
            self.kinds.text(&event.kind()),
            self.origins.text(&record.origin),
            self.actors.text(&record.actor),
        ];
        let subject = subject(event);
        let demand = event.grant().and(event.demand()).map(u64::from);
        let [at, kind, origin, actor] = &texts;
        self.line.clear();
        write!(
            self.line,
            "{seq}\t{at}\t{kind}\t{origin}\t{actor}\t{}\t{}\t",
            subject.unwrap_or(0),
            demand.unwrap_or(0)
        )
        .expect("memory takes every write");
        let body_start = self.line.len();
        event.write_body(&mut self.line);
        self.link.add(&self.line);
        let body: Arc<str> =
            str::from_utf8(&self.line[body_start..]).expect("JSON is UTF-8").into();
        let insert = texts.into_iter().fold(insert.bind(signed(*seq)), Statement::bind);
        insert.bind(subject.map(signed)).bind(demand.map(signed)).bind(body)
    }
}

impl Iterator for Statements<'_> {
    type Item = Statement;

    fn next(&mut self) -> Option<Statement> {
        let count = match self.records.len() {
            0 => return None,
            few @ ..=FEW => few,
            many => 1 << many.min(LINK).ilog2(),
        };
        let batch = self.records.split_off(..count)?;
        self.linked += count;
        let ends_link = self.linked == LINK || self.records.is_empty();
        let rows = ",(?,?,?,?,?,?,?,?)".repeat(count);
        let link = if ends_link { "; INSERT INTO commits VALUES (?, ?, ?)" } else { "" };
        let sql = format!("INSERT INTO events VALUES {}{link}", &rows[1..]);
        let insert = sqlx::query(AssertSqlSafe(sql));
        let insert = batch.iter().fold(insert, |insert, record| self.bind(insert, record));
        if !ends_link {
            return Some(insert);
        }
        let marks;
        ((self.hash, marks), self.linked) = (self.link.close(), 0);
        let insert = insert.bind(signed(batch[count - 1].seq));
        Some(insert.bind(self.hash.as_bytes().to_vec()).bind(marks))
    }
}

/// The `subject` column.
fn subject(event: &Event) -> Option<u64> {
    match event {
        Event::Round(round) => Some(round.round.0),
        Event::Configured(configured) => Some(configured.revision.into()),
        _ => event.grant().map(u64::from).or(event.demand().map(u64::from)),
    }
}

/// The text of the latest values of a column, which most rows share with one just before.
struct Shared<T>(Vec<(T, Arc<str>)>);

impl<T: Clone + PartialEq + ToString> Shared<T> {
    fn text(&mut self, value: &T) -> Arc<str> {
        if let Some((_, text)) = self.0.iter().rfind(|(known, _)| known == value) {
            return Arc::clone(text);
        }
        if self.0.len() > Event::KINDS.len() {
            self.0.clear();
        }
        let text: Arc<str> = value.to_string().into();
        self.0.push((value.clone(), Arc::clone(&text)));
        text
    }
}
