//! The hash chain, which shows whether any event has been changed, removed or moved.
//!
//! An event is hashed as one line: its columns in order, joined by tabs, with 0 for NULL.

use std::{fmt, str::FromStr};

use futures_executor::block_on;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::{Context, Store, read::decode};
use crate::{Error, Result, event::Record};

/// A hash that stands for a whole log up to some commit. Written as 64 hex digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub struct Hash([u8; 32]);

impl Hash {
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn from_column(bytes: &[u8]) -> Self {
        Self(bytes.try_into().unwrap_or_default())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for Hash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hash = blake3::Hash::from_hex(text);
        hash.map(|hash| Self(hash.into()))
            .map_err(|_| Error::bad_input(format!("`{text}` is not a hash of 64 hex digits")))
    }
}

impl From<Hash> for String {
    fn from(hash: Hash) -> Self {
        hash.to_string()
    }
}

impl TryFrom<String> for Hash {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// The end of the chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    /// The last event.
    pub seq: u64,
    /// The hash of the log up to there.
    pub hash: Hash,
}

/// One link in the making.
pub(super) struct Link {
    /// BLAKE3 is several times faster on one long input than on many short ones.
    text: Vec<u8>,
    marks: Vec<u8>,
}

impl Link {
    pub fn after(previous: Hash) -> Self {
        Self { text: previous.0.to_vec(), marks: Vec::new() }
    }

    pub fn add(&mut self, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.marks.extend_from_slice(&crc32fast::hash(line).to_le_bytes()[..2]);
    }

    /// Returns its hash and marks, and starts on the next link.
    pub fn close(&mut self) -> (Hash, Vec<u8>) {
        let hash = Hash(blake3::hash(&self.text).into());
        self.text.clear();
        self.text.extend_from_slice(&hash.0);
        (hash, std::mem::take(&mut self.marks))
    }
}

impl Store {
    /// The end of the chain.
    pub fn head(&mut self) -> Result<Head> {
        self.locked_head.map_or_else(|| self.head_after(""), Ok)
    }

    /// Reads it from the file, in the same call as a `statement` that ends with a semicolon. Each
    /// call wakes two threads, which costs more than a small statement does.
    pub(super) fn head_after(&mut self, statement: &str) -> Result<Head> {
        // A newer fairlog may have migrated the store since this connection was opened.
        let sql = format!(
            "{statement} SELECT last_seq, hash, (SELECT * FROM pragma_user_version)
             FROM commits ORDER BY last_seq DESC LIMIT 1"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql));
        let row: Option<(u64, Vec<u8>, i64)> =
            block_on(query.fetch_optional(self.connection())).context(&self.path)?;
        let Some((seq, hash, format)) = row else { return Ok(Head::default()) };
        self.check_format(format)?;
        Ok(Head { seq, hash: Hash::from_column(&hash) })
    }

    /// Hashes every event again. An error names the first that is not as it was written.
    ///
    /// A log that was cut short, or written again whole, is still a sound chain. Only a hash noted
    /// `earlier` and kept elsewhere can show that, by not being in it.
    pub fn check_chain(&mut self, earlier: Option<Hash>) -> Result<Head> {
        self.check_lines(earlier, |_| {})
    }

    /// As [`Self::check_chain`], giving `each` every event as it goes by, before its link is checked.
    pub fn read_checked(
        &mut self,
        earlier: Option<Hash>,
        mut each: impl FnMut(Result<Record>),
    ) -> Result<Head> {
        let mut last_at = Default::default();
        self.check_lines(earlier, |line| each(decode(line, &mut last_at)))
    }

    fn check_lines(&mut self, earlier: Option<Hash>, mut each: impl FnMut(&str)) -> Result<Head> {
        let query =
            sqlx::query_as("SELECT max(seq), (SELECT max(last_seq) FROM commits) FROM events");
        let (last_event, last_link): (Option<i64>, Option<i64>) =
            block_on(query.fetch_one(self.connection())).context(&self.path)?;
        let mut head = Head::default();
        let mut met_earlier = false;
        while super::signed(head.seq) < last_link.unwrap_or(0) {
            let query = sqlx::query_as(
                "SELECT * FROM commits WHERE last_seq > ? AND last_seq <= ? ORDER BY 1 LIMIT 4096",
            );
            let query = query.bind(super::signed(head.seq)).bind(last_link);
            let links: Vec<(u64, Vec<u8>, Vec<u8>)> =
                block_on(query.fetch_all(self.connection())).context(&self.path)?;
            let end = links.last().map_or(head.seq, |(last_seq, ..)| *last_seq);
            let mut lines = self.lines(head.seq + 1..=end);
            for (last_seq, hash, marks) in links {
                let mut link = Link::after(head.hash);
                for seq in head.seq + 1..=last_seq {
                    match lines.next_line()? {
                        Some(line)
                            if line.split('\t').next().and_then(|first| first.parse().ok())
                                == Some(seq) =>
                        {
                            link.add(line.as_bytes());
                            each(line);
                        }
                        _ => return Err(Error::damaged(format!("event {seq} is missing"))),
                    }
                }
                let (found, found_marks) = link.close();
                if found != Hash::from_column(&hash) {
                    return Err(broken_link(head.seq + 1, last_seq, &marks, &found_marks));
                }
                head = Head { seq: last_seq, hash: found };
                met_earlier |= earlier == Some(found);
            }
        }
        if last_event > last_link {
            return Err(Error::damaged(format!(
                "event {} was added outside the chain",
                head.seq + 1
            )));
        }
        match earlier {
            Some(hash) if !met_earlier => Err(Error::damaged(format!(
                "no commit has the hash {hash}: the log, which now ends at event {}, was cut short or rewritten",
                head.seq
            ))),
            _ => Ok(head),
        }
    }
}

fn broken_link(first: u64, last: u64, written: &[u8], found: &[u8]) -> Error {
    let changed =
        written.chunks(2).zip(found.chunks(2)).position(|(written, found)| written != found);
    Error::damaged(match changed.filter(|_| written.len() == found.len()) {
        Some(offset) => format!("event {} is not as it was written", first + offset as u64),
        None => format!("events {first} to {last} do not match their hash"),
    })
}
