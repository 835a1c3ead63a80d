//! The stored format: every fact that a log can hold.
//!
//! These types are public and lasting. Add kinds and optional fields, with a migration that raises
//! the format so that older builds keep away; never change a meaning. Nothing here knows of working state.

mod body;
mod describe;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::body::*;
use crate::{
    Error, Result,
    model::{Demand, DemandId, GrantId, Name, Timestamp, words},
};

words! {
    /// Where an event came from.
    pub enum Origin {
        /// Someone asked for it. Replay feeds these in again.
        Request = "request",
        /// fairlog decided it. Replay decides these again and compares.
        Decision = "decision",
        /// Another scheduler's history says that it happened.
        Observed = "observed",
        /// Copied from before the start of an excerpt, because something still live needs it.
        Carried = "carried",
    }
}

/// One row of the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Its place in the log, counted from 1 with no gaps.
    pub seq: u64,
    /// When it happened. Never earlier than the record before.
    pub at: Timestamp,
    /// Where it came from.
    pub origin: Origin,
    /// Who caused it. For a decision, who ran the round.
    pub actor: Name,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

macro_rules! events {
    ($($(#[$meta:meta])* $variant:ident($body:ty) = $kind:literal,)+) => {
        /// What happened.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "kind", content = "body")]
        pub enum Event {
            $($(#[$meta])* #[serde(rename = $kind)] $variant($body),)+
        }

        impl Event {
            /// Every value of the `kind` column.
            pub const KINDS: &[&str] = &[$($kind),+];

            /// The `kind` column.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $kind,)+
                }
            }

            /// Appends the `body` column, which is one line of JSON.
            pub fn write_body(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(body) => serde_json::to_writer(out, body),)+
                }
                .expect("event bodies have text keys");
            }

            /// Reads an event from its `kind` and `body` columns.
            pub fn decode(kind: &str, body: &str) -> Result<Self> {
                match kind {
                    $($kind => serde_json::from_str(body).map(Self::$variant),)+
                    _ => return Err(Error::damaged(format!("unknown kind of event `{kind}`"))),
                }
                .map_err(|fault| Error::damaged(format!("unreadable `{kind}` event: {fault}")))
            }
        }

        $(impl From<$body> for Event {
            fn from(body: $body) -> Self {
                Self::$variant(body)
            }
        })+
    };
}

events! {
    /// The first event of every log.
    Created(Created) = "created",
    /// An excerpt of a longer log begins.
    Resumed(Resumed) = "resumed",
    /// A config revision.
    Configured(Configured) = "configured",
    /// A host was drained, went down or came up.
    HostMarked(HostMarked) = "host-marked",
    /// A demand arrived.
    Demanded(Demand) = "demanded",
    /// A demand could never be served.
    Rejected(Rejected) = "rejected",
    /// A demand was withdrawn.
    Cancelled(Cancelled) = "cancelled",
    /// A round began. Its decisions follow.
    Round(Round) = "round",
    /// A unit got room on a host.
    Granted(Granted) = "granted",
    /// A demand took a warm grant.
    Claimed(Claimed) = "claimed",
    /// A driver finished launching a grant.
    Launched(Launched) = "launched",
    /// A grant was put on hold.
    Held(Held) = "held",
    /// A hold was lifted.
    Unheld(Unheld) = "unheld",
    /// A grant is over, but its room is not free yet.
    Ending(Ending) = "ending",
    /// A grant is over and its room is free.
    Ended(Ended) = "ended",
    /// A queue began to wait, waits for another cause, or stopped waiting.
    Waiting(Waiting) = "waiting",
    /// Room is being kept for a demand.
    Reserved(Reserved) = "reserved",
    /// A reservation was given up before its demand could start.
    Unreserved(Unreserved) = "unreserved",
    /// What groups are entitled to changed.
    Entitled(Entitled) = "entitled",
}

impl Event {
    /// The demand that it is about.
    pub fn demand(&self) -> Option<DemandId> {
        match self {
            Self::Demanded(Demand { id: demand, .. })
            | Self::Rejected(Rejected { demand, .. })
            | Self::Cancelled(Cancelled { demand, .. })
            | Self::Claimed(Claimed { demand, .. })
            | Self::Reserved(Reserved { demand, .. })
            | Self::Unreserved(Unreserved { demand, .. }) => Some(*demand),
            Self::Granted(Granted { demand, .. }) => *demand,
            _ => None,
        }
    }

    /// The grant that it is about.
    pub fn grant(&self) -> Option<GrantId> {
        match self {
            Self::Granted(Granted { grant, .. })
            | Self::Claimed(Claimed { grant, .. })
            | Self::Launched(Launched { grant, .. })
            | Self::Held(Held { grant, .. })
            | Self::Unheld(Unheld { grant })
            | Self::Ending(Ending { grant, .. })
            | Self::Ended(Ended { grant, .. }) => Some(*grant),
            _ => None,
        }
    }
}
