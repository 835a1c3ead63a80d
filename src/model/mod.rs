//! The nouns: quantities, time, hosts, labels, groups, demands, grants, causes and config.
//!
//! Everything here is plain data. Nothing here knows of events, state or I/O.

mod cause;
pub mod config;
mod demand;
mod grant;
mod group;
mod host;
mod id;
mod label;
pub mod limits;
mod name;
pub mod phrase;
pub mod placement;
mod policy;
mod quantity;
mod resources;
mod time;

pub use cause::{Cause, Obstacle, PreemptionBarrier, Refusal};
pub use config::Config;
pub use demand::{Ask, Demand, Foreign};
pub use grant::{GrantState, Outcome};
pub use group::*;
pub use host::*;
pub use id::{DemandId, GrantId, RoundId};
pub use label::*;
pub(crate) use name::or_null;
pub use name::{Name, check_name, check_text, named};
pub use policy::*;
pub use quantity::{format_quantity, is_measured_in_bytes, parse_quantity, scale_of};
pub use resources::Resources;
pub use time::{Span, Timestamp};

/// For `skip_serializing_if`: the log leaves out what says nothing.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives a fieldless enum the one spelling that YAML, JSON, SQL and the terminal all share.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every value, in the order declared.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The word for this value.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => {
                        let words = [$($word),+];
                        let message = format!("`{text}` is not one of {}", words.join(", "));
                        Err($crate::Error::bad_input(message).suggest(text, words))
                    }
                }
            }
        }
    };
}
pub(crate) use words;
