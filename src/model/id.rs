//! Ids print as `d12`, `g34` and `r5`. SQL and JSON hold the bare number.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

macro_rules! id {
    ($name:ident, $prefix:literal, $noun:literal) => {
        #[doc = concat!("The number of a ", $noun, ", counted from 1 in each store.")]
        #[derive(
            Clone,
            Copy,
            Debug,
            Default,
            PartialEq,
            Eq,
            PartialOrd,
            Ord,
            Hash,
            Serialize,
            Deserialize,
            JsonSchema,
        )]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The id after this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl From<$name> for u64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                let number = text.strip_prefix($prefix).unwrap_or(text).parse::<i64>().ok();
                number.and_then(|n| u64::try_from(n).ok()).map(Self).ok_or_else(|| {
                    Error::bad_input(format!(
                        concat!("`{}` is not a ", $noun, " id, such as ", $prefix, "12"),
                        text
                    ))
                })
            }
        }
    };
}

id!(DemandId, "d", "demand");
id!(GrantId, "g", "grant");
id!(RoundId, "r", "round");
