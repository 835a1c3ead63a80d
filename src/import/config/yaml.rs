//! YAML into typed values, with errors that give a place and never quote the file.
//!
//! A foreign file may hold a password on the very line that is wrong, so there are no snippets.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_saphyr::{
    Budget, DuplicateKeyPolicy, Error as YamlError, Location, MessageFormatter,
    NonFiniteFloatPolicy, Options, UserMessageFormatter,
    budget::BudgetBreach,
    granit_parser::{Event, Parser},
};

use crate::{Error, model::placement::is_version};

/// How the message for a key that does not belong begins.
pub(super) const UNKNOWN_KEY: &str = "unknown key";

/// How strictly to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// `no` is a word, not false, `3.10` is not 3.1, and a key given twice is an error.
    Native,
    /// As Python reads it: `no` is false, and of two equal keys the later stands.
    Foreign,
}

/// An error whose place has not been put into words yet.
pub(super) struct Fault {
    pub error: Error,
    pub location: Option<Location>,
}

impl Fault {
    pub fn new(error: Error, location: Location) -> Self {
        Self { error, location: Some(location) }
    }

    /// The error, with `file:line:column` in front.
    pub fn in_file(self, file: &str) -> Error {
        match self.location.filter(|location| location.line() > 0) {
            Some(at) => self.error.at(format_args!("{file}:{}:{}", at.line(), at.column())),
            None => self.error.at(file),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, location: None }
    }
}

pub(super) fn parse<T: DeserializeOwned>(text: &str, dialect: Dialect) -> Result<T, Fault> {
    // What is written out is bounded by the size of the file. What aliases add to that keeps the
    // library's limit of a million events, which is what stops an alias bomb.
    let mut budget = Budget::default();
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;

    let mut options = Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    // This also lets `groups:` with nothing after it stand for an empty list.
    options.null_as_string = true;
    // Templates often quote every value.
    options.coerce_quoted_scalars = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.strict_booleans = dialect == Dialect::Native;
    if dialect == Dialect::Foreign {
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    }
    let text = if dialect == Dialect::Native { quote_versions(text) } else { text.into() };
    serde_saphyr::from_str_with_options(&text, options)
        .map_err(|fault| Fault { error: describe(&fault), location: fault.location() })
}

/// Once `3.10` has been read as a number, nothing can tell it from `3.1`. In quotes it stays as it
/// was written, and is still read as a number wherever one is wanted.
fn quote_versions(text: &str) -> Cow<'_, str> {
    if !text.split(|c: char| !c.is_ascii_digit() && c != '.').any(is_version) {
        return text.into();
    }
    let (mut quoted, mut copied) = (String::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let (Event::Scalar { value, style, tag: None, .. }, Some(range)) =
            (event, span.byte_range())
            && style.is_plain()
            && is_version(&value)
        {
            quoted.extend([&text[copied..range.start], "'", &value, "'"]);
            copied = range.end;
        }
    }
    (quoted + &text[copied..]).into()
}

fn describe(fault: &YamlError) -> Error {
    match fault.original_error() {
        YamlError::SerdeUnknownField { field, expected, .. } => {
            Error::bad_input(format!("{UNKNOWN_KEY} `{}`", field.escape_debug()))
                .hint(format!("the keys here are {}", expected.join(", ")))
                .suggest(field, expected)
        }
        YamlError::SerdeUnknownVariant { variant, expected, .. } if variant == "~" => {
            Error::bad_input(format!("the value is missing; give one of {}", expected.join(", ")))
        }
        YamlError::SerdeUnknownVariant { variant, expected, .. } => {
            let (word, words) = (variant.escape_debug(), expected.join(", "));
            Error::bad_input(format!("`{word}` is not one of {words}")).suggest(variant, expected)
        }
        YamlError::SerdeMissingField { field, .. } => {
            Error::bad_input(format!("the key `{field}` is missing"))
        }
        YamlError::SerdeInvalidType { expected, .. }
        | YamlError::SerdeInvalidValue { expected, .. } => {
            Error::bad_input(format!("expected {expected}"))
        }
        YamlError::Unexpected { expected: "mapping start", .. } => {
            Error::bad_input("expected keys with values, as in `key: value`")
        }
        YamlError::Unexpected { expected: "sequence start", .. } => {
            Error::bad_input("expected a list, as in `[a, b]` or lines that start with `- `")
        }
        YamlError::InvalidScalar { ty, .. } => Error::bad_input(match ty.chars().next() {
            Some('u') => "expected a whole number that is not negative and not too large",
            Some('i') => "expected a whole number that is not too large",
            Some('f') => "expected a number",
            _ => "expected true or false",
        }),
        YamlError::AliasReplayLimitExceeded { max_total_replayed_events: limit, .. } => {
            Error::bad_input(format!("its aliases expand to more than {limit} values"))
        }
        YamlError::Budget { breach: BudgetBreach::RecordedAnchorEvents { .. }, .. } => {
            Error::bad_input("its anchors and aliases expand to more than a million values")
        }
        YamlError::Budget { breach: BudgetBreach::ScalarBytes { .. }, .. } => {
            Error::bad_input("its aliases expand to more than 64 MiB of text")
        }
        YamlError::Budget { breach: BudgetBreach::Depth { depth }, .. } => {
            Error::bad_input(format!("it nests {depth} levels deep, which is past the limit"))
        }
        other => Error::bad_input(UserMessageFormatter.format_message(other)),
    }
}
