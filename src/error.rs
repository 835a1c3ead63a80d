//! The one error type that crosses module boundaries.
//!
//! A demand that must wait is not an error, and neither is one that is rejected: both are answers.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong. Scripts may rely on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// A file, flag or request cannot be read as it stands.
    BadInput,
    /// The request is well formed, but the present state rules it out.
    Conflict,
    /// The store, grant, demand, round or name does not exist.
    NotFound,
    /// The log fails a check.
    Damaged,
    /// The wait for an answer ran out.
    TimedOut,
    /// The caller has no valid token.
    Unauthenticated,
    /// The caller's role does not allow this.
    Forbidden,
    /// Someone else has the store or the server's attention; a retry may succeed.
    Busy,
    /// The disk, SQLite or the network failed.
    Storage,
    /// fairlog broke one of its own rules. Nothing was stored.
    Internal,
}

impl Code {
    /// The exit status of a command that fails this way.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::NotFound | Self::Damaged | Self::TimedOut => 1,
            Self::BadInput | Self::Conflict | Self::Unauthenticated | Self::Forbidden => 2,
            Self::Busy | Self::Storage | Self::Internal => 255,
        }
    }
}

/// A failure, with what to do about it where that is known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize, JsonSchema)]
#[error("{message}")]
pub struct Error {
    /// The kind of failure.
    pub code: Code,
    /// The place and the cause.
    pub message: String,
    /// The next step, as a command to paste where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Error {
    /// An error with no hint yet.
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), hint: None }
    }

    /// A [`Code::BadInput`] error.
    pub fn bad_input(message: impl fmt::Display) -> Self {
        Self::new(Code::BadInput, message)
    }

    /// A [`Code::Conflict`] error.
    pub fn conflict(message: impl fmt::Display) -> Self {
        Self::new(Code::Conflict, message)
    }

    /// A [`Code::NotFound`] error.
    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::new(Code::NotFound, message)
    }

    /// A [`Code::Damaged`] error.
    pub fn damaged(message: impl fmt::Display) -> Self {
        Self::new(Code::Damaged, message)
    }

    /// A [`Code::Internal`] error.
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(Code::Internal, message)
    }

    /// Adds the next step.
    #[must_use]
    pub fn hint(mut self, hint: impl fmt::Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Names the place, such as a file and line, in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Hints at the known name that `typed` is probably a slip for, if there is one.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = S>) -> Self {
        match nearest(typed, known) {
            Some(name) => self.hint(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }
}

/// The known name most like `typed`, if any is close enough to be worth offering.
pub fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    const CLOSE_ENOUGH: f64 = 0.7;
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.as_ref().to_lowercase()), name))
        .filter(|(likeness, _)| *likeness >= CLOSE_ENOUGH)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
