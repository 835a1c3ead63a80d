//! Places in the past.

use std::{fmt, str::FromStr};

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::lookup::mode_of;
use crate::{
    Error, Result,
    engine::Clock,
    model::{RoundId, Span, Timestamp},
    store::Store,
};

/// A place in the log as a user names it: `r5`, `e120`, `2026-03-01 14:30` (UTC) or `2h ago`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String")]
pub enum At {
    /// Just after a round.
    Round(RoundId),
    /// Just after an event.
    Event(u64),
    /// A time.
    Time(Timestamp),
    /// So long before the present, or before the end of a log that is not live.
    Ago(Span),
}

impl FromStr for At {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let naive = || {
            let text = text.trim_end_matches('Z').replace(' ', "T");
            let time =
                text.parse().or_else(|_| NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M"));
            time.or_else(|_| text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN))).ok()
        };
        (text.parse().ok().map(Self::Round))
            .or_else(|| text.strip_prefix('e')?.parse().ok().map(Self::Event))
            .or_else(|| text.parse().ok().map(Self::Time))
            .or_else(|| naive().map(|time| Self::Time(time.and_utc().into())))
            .or_else(|| text.trim_end_matches("ago").trim().parse().ok().map(Self::Ago))
            .ok_or_else(|| {
                Error::bad_input(format!(
                    "`{text}` is not a round (r5), an event (e120), a UTC time (2026-03-01 14:30) or an age (2h)"
                ))
            })
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Round(round) => round.fmt(f),
            Self::Event(seq) => write!(f, "e{seq}"),
            Self::Time(time) => time.fmt(f),
            Self::Ago(span) => write!(f, "{} ago", span.secs_f64()),
        }
    }
}

impl From<At> for String {
    fn from(at: At) -> Self {
        at.to_string()
    }
}

impl TryFrom<String> for At {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// What an [`At`] comes to in one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    /// The last event by then. 0 if the log had not begun.
    pub seq: u64,
    /// The time to count ages up to. It may be later than that event.
    pub time: Timestamp,
}

impl Moment {
    /// The present: the end of the log, and for a live store the time on `clock`.
    pub fn latest(store: &mut Store, clock: Clock) -> Result<Self> {
        let seq = store.head()?.seq;
        let (mode, last) = (mode_of(store)?, store.time_of(seq)?);
        Ok(Self { seq, time: clock.get_store_time(store, mode, last)? })
    }

    /// Where a window opens: just after a round or an event, and just before a time, so that what
    /// happened at that very time is inside.
    pub fn opening(since: At, store: &mut Store, clock: Clock) -> Result<Self> {
        let Self { seq, time } = Self::resolve(Some(since), store, clock)?;
        let seq = match since {
            At::Round(_) | At::Event(_) => seq,
            At::Time(_) | At::Ago(_) if time == Timestamp::EPOCH => 0,
            At::Time(_) | At::Ago(_) => store.seq_at(time - Span::from_millis(1))?,
        };
        Ok(Self { seq, time })
    }

    /// Fails unless a window could open here and close at `end`.
    pub fn check_precedes(self, end: Self) -> Result<()> {
        if self.seq <= end.seq && self.time <= end.time {
            return Ok(());
        }
        let (since, until) = (self.time, end.time);
        Err(Error::bad_input(format!("--since is {since}, after the end at {until}")))
    }

    /// Where `at` is in a log, or the present if it is absent or still to come.
    pub fn resolve(at: Option<At>, store: &mut Store, clock: Clock) -> Result<Self> {
        let latest = Self::latest(store, clock)?;
        let seq = match at {
            None => return Ok(latest),
            Some(At::Time(time)) => {
                return Ok(Self {
                    seq: store.seq_at(time)?.min(latest.seq),
                    time: time.min(latest.time),
                });
            }
            Some(At::Ago(span)) => {
                return Self::resolve(Some(At::Time(latest.time - span)), store, clock);
            }
            Some(At::Event(seq)) if (1..=latest.seq).contains(&seq) => seq,
            Some(At::Event(seq)) => {
                return Err(Error::not_found(format!(
                    "there is no event {seq}; the log has 1 to {}",
                    latest.seq
                )));
            }
            Some(At::Round(round)) => match store.round_span(round)? {
                Some((_, last)) => last,
                None => {
                    return Err(Error::not_found(format!("there is no round {round}"))
                        .hint("`fairlog list rounds` shows the latest"));
                }
            },
        };
        Ok(Self { seq, time: store.time_of(seq)? })
    }
}
