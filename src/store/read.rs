//! Reading events. The log only grows, so a range once read never changes and needs no transaction.

use std::{
    collections::VecDeque,
    ops::{Bound, RangeBounds},
    path::Path,
    sync::{
        LazyLock,
        mpsc::{Receiver, sync_channel},
    },
};

use futures_executor::block_on;
use futures_util::{
    StreamExt,
    stream::{BoxStream, Fuse},
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use sqlx::AssertSqlSafe;

use super::{Context, Store, signed};
use crate::{
    Error, Result,
    event::{Event, Record},
    model::{DemandId, GrantId, RoundId, Timestamp},
};

/// An event as one line, exactly as the chain hashes it.
const LINE: &str =
    "concat_ws(char(9), seq, at, kind, origin, actor, ifnull(subject, 0), ifnull(demand, 0), body)";

/// The same without the two columns that only repeat the body, which are slow to turn into text.
const BRIEF_LINE: &str =
    "concat_ws(char(9), seq, at, kind, origin, actor, '0' || char(9) || '0', body)";

/// Events to a row: enough to pay for its crossing from sqlx's thread to ours, and few enough for
/// it to stay in the processor's cache.
const CHUNK: u64 = 512;

/// How many chunks are being decoded at once in a long read.
const AHEAD: usize = 8;

/// Not rayon's global pool: a program that read from within that would wait for itself.
static DECODERS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    ThreadPoolBuilder::new()
        .num_threads(cores.min(AHEAD / 2))
        .build()
        .expect("threads can be started")
});

/// Text from SQLite, which reads ahead on its own thread. Each chunk is one or more whole lines.
struct Chunks<'a> {
    rows: Fuse<BoxStream<'a, sqlx::Result<Option<String>>>>,
    path: &'a Path,
}

impl Iterator for Chunks<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        Some(block_on(self.rows.next())?.context(self.path).map(Option::unwrap_or_default))
    }
}

/// Events as the chain hashes them, in order of `seq`.
pub(super) struct Lines<'a> {
    chunks: Chunks<'a>,
    chunk: String,
    read: usize,
}

impl Lines<'_> {
    pub fn next_line(&mut self) -> Result<Option<&str>> {
        while self.read >= self.chunk.len() {
            let Some(chunk) = self.chunks.next() else { return Ok(None) };
            (self.chunk, self.read) = (chunk?, 0);
        }
        let rest = &self.chunk[self.read..];
        let line = &rest[..memchr::memchr(b'\n', rest.as_bytes()).unwrap_or(rest.len())];
        self.read += line.len() + 1;
        Ok(Some(line))
    }
}

/// Events in order of `seq`. Decoding costs more than folding, so after the first chunk it is done
/// ahead, on other threads.
pub struct Records<'a> {
    chunks: Chunks<'a>,
    is_long: bool,
    ahead: VecDeque<Receiver<Vec<Result<Record>>>>,
    ready: std::vec::IntoIter<Result<Record>>,
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        loop {
            if let Some(record) = self.ready.next() {
                return Some(record);
            }
            self.ready = self.next_chunk()?.into_iter();
        }
    }
}

impl<'a> Records<'a> {
    fn new(chunks: Chunks<'a>) -> Self {
        Self { chunks, is_long: false, ahead: VecDeque::new(), ready: Default::default() }
    }

    fn next_chunk(&mut self) -> Option<Vec<Result<Record>>> {
        if !self.is_long {
            let records = decode_all(self.chunks.next()?);
            self.is_long = records.len() as u64 > CHUNK / 8;
            return Some(records);
        }
        for chunk in self.chunks.by_ref().take(AHEAD - self.ahead.len()) {
            let (sender, records) = sync_channel(1);
            // Nobody listens if the reader has stopped early.
            DECODERS.spawn(move || _ = sender.send(decode_all(chunk)));
            self.ahead.push_back(records);
        }
        Some(self.ahead.pop_front()?.recv().expect("a panic there ends the process"))
    }
}

fn decode_all(chunk: Result<String>) -> Vec<Result<Record>> {
    let chunk = match chunk {
        Ok(chunk) => chunk,
        Err(error) => return vec![Err(error)],
    };
    let (mut last_at, mut start) = (Default::default(), 0);
    let last = (!chunk.is_empty()).then_some(chunk.len());
    let ends: Vec<usize> = memchr::memchr_iter(b'\n', chunk.as_bytes()).chain(last).collect();
    let lines = ends.into_iter().map(|end| &chunk[std::mem::replace(&mut start, end + 1)..end]);
    lines.map(|line| decode(line, &mut last_at)).collect()
}

/// `last_at` is the last time read, which most events share with the one before.
pub(super) fn decode(line: &str, last_at: &mut (String, Timestamp)) -> Result<Record> {
    let (mut tabs, mut start) = (memchr::memchr_iter(b'\t', line.as_bytes()), 0);
    let [seq, at, kind, origin, actor, _, _] = std::array::from_fn(|_| {
        let end = tabs.next().unwrap_or(line.len());
        &line[std::mem::replace(&mut start, line.len().min(end + 1))..end]
    });
    let body = &line[start..];
    let mut read = || {
        if at != last_at.0 || at.is_empty() {
            last_at.1 = at.parse()?;
            at.clone_into(&mut last_at.0);
        }
        let seq = seq.parse().map_err(Error::damaged)?;
        Ok(Record {
            seq,
            at: last_at.1,
            origin: origin.parse()?,
            actor: actor.into(),
            event: Event::decode(kind, body)?,
        })
    };
    read().map_err(|fault: Error| {
        Error::damaged(fault).at(format_args!("event {seq}")).hint("run `fairlog verify`")
    })
}

impl Store {
    /// The events whose `seq` is in `range`.
    pub fn records(&mut self, range: impl RangeBounds<u64>) -> Records<'_> {
        Records::new(self.chunked(range, BRIEF_LINE, ""))
    }

    /// The same, for their lines as the chain hashes them.
    pub(super) fn lines(&mut self, range: impl RangeBounds<u64>) -> Lines<'_> {
        Lines { chunks: self.chunked(range, LINE, ""), chunk: String::new(), read: 0 }
    }

    /// Those of them that are of one of `kinds`, which are among [`Event::KINDS`].
    pub fn records_of(
        &mut self,
        kinds: &[&'static str],
        range: impl RangeBounds<u64>,
    ) -> Records<'_> {
        // The `+` keeps SQLite on the table, which is in order, and off the index, which is not.
        let condition = format!("AND +kind IN ('{}')", kinds.join("','"));
        Records::new(self.chunked(range, BRIEF_LINE, &condition))
    }

    /// Every event of one rare kind, such as `configured`, without reading the rest of the log.
    pub fn records_by_kind(&mut self, kind: &'static str) -> Records<'_> {
        self.select(&format!("kind = '{kind}'"), 0)
    }

    /// The events about a grant.
    pub fn records_of_grant(&mut self, grant: GrantId) -> Records<'_> {
        self.select("kind IN ('granted', 'claimed', 'launched', 'held', 'unheld', 'ending', 'ended') AND subject = ?1", grant.0)
    }

    /// The events about a demand, with those that gave it its grants.
    pub fn records_of_demand(&mut self, demand: DemandId) -> Records<'_> {
        let kinds = "'demanded', 'rejected', 'cancelled', 'reserved', 'unreserved'";
        self.select(&format!("kind IN ({kinds}) AND subject = ?1 OR demand = ?1"), demand.0)
    }

    /// The `demanded` event of `user` that has the idempotency `key`.
    pub fn demand_by_key(&mut self, user: &str, key: &str) -> Result<Option<Record>> {
        let query = sqlx::query_scalar(
            r#"SELECT seq FROM events INDEXED BY events_by_key
               WHERE kind = 'demanded' AND instr(body, '"key":') AND body ->> 'key' = ?
                 AND coalesce(body ->> 'user', '') = ?"#,
        );
        let seq: Option<u64> =
            block_on(query.bind(key).bind(user).fetch_optional(self.connection()))
                .context(&self.path)?;
        seq.and_then(|seq| self.records(seq..=seq).next()).transpose()
    }

    /// The first and last event of a round, if there is such a round.
    pub fn round_span(&mut self, round: RoundId) -> Result<Option<(u64, u64)>> {
        let query = sqlx::query_as(
            "SELECT r.seq, coalesce(
               (SELECT seq - 1 FROM events WHERE seq > r.seq AND (+kind = 'round' OR origin = 'request') ORDER BY seq LIMIT 1),
               (SELECT max(seq) FROM events))
             FROM events r WHERE r.kind = 'round' AND r.subject = ?",
        );
        block_on(query.bind(signed(round.0)).fetch_optional(self.connection())).context(&self.path)
    }

    /// The time of an event.
    pub fn time_of(&mut self, seq: u64) -> Result<Timestamp> {
        let query = sqlx::query_scalar("SELECT at FROM events WHERE seq = ?").bind(signed(seq));
        let at: Option<String> =
            block_on(query.fetch_optional(self.connection())).context(&self.path)?;
        at.and_then(|at| at.parse().ok()).ok_or_else(|| {
            Error::damaged(format!("event {seq} is missing or has no time"))
                .hint("run `fairlog verify`")
        })
    }

    /// The last event no later than `time`, or 0 if the log begins after it.
    pub fn seq_at(&mut self, time: Timestamp) -> Result<u64> {
        let (mut before, mut after) = (0, self.head()?.seq + 1);
        while after - before > 1 {
            let middle = before.midpoint(after);
            *(if self.time_of(middle)? <= time { &mut before } else { &mut after }) = middle;
        }
        Ok(before)
    }

    fn chunked(&mut self, range: impl RangeBounds<u64>, line: &str, condition: &str) -> Chunks<'_> {
        let first = match range.start_bound() {
            Bound::Included(seq) => *seq,
            Bound::Excluded(seq) => seq + 1,
            Bound::Unbounded => 1,
        };
        let last = match range.end_bound() {
            Bound::Included(seq) => *seq,
            Bound::Excluded(seq) => seq.saturating_sub(1),
            Bound::Unbounded => u64::MAX,
        };
        // SQLite does not promise the order of `group_concat`, but the fold checks every `seq`.
        let sql = format!(
            "WITH RECURSIVE chunk(first, last) AS (
               SELECT ?1, min(?2, (SELECT max(seq) FROM events))
               UNION ALL SELECT first + {CHUNK}, last FROM chunk WHERE first + {CHUNK} <= last)
             SELECT (SELECT group_concat({line}, char(10)) FROM events
                     WHERE seq BETWEEN first AND min(first + {CHUNK} - 1, last) {condition})
             FROM chunk"
        );
        self.stream(sql, &[first, last])
    }

    fn select(&mut self, condition: &str, subject: u64) -> Records<'_> {
        let sql = format!("SELECT {LINE} FROM events WHERE {condition} ORDER BY +seq");
        Records::new(self.stream(sql, &[subject]))
    }

    fn stream(&mut self, sql: String, numbers: &[u64]) -> Chunks<'_> {
        let query = numbers.iter().fold(sqlx::query_scalar(AssertSqlSafe(sql)), |query, number| {
            query.bind(signed(*number))
        });
        let connection =
            self.connection.as_mut().expect("the connection lasts as long as the store");
        Chunks { rows: query.fetch(connection).fuse(), path: &self.path }
    }
}
