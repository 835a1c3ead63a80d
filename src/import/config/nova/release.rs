//! Nova's releases, whose defaults and key names differ.

use std::{fmt, str::FromStr};

use crate::{Error, Result};

/// A release of Nova, by its major version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub(super) u8);

/// What each release is called, from the first on.
const NAMES: [&[&str]; 17] = [
    &["rocky"],
    &["stein"],
    &["train"],
    &["ussuri"],
    &["victoria"],
    &["wallaby"],
    &["xena"],
    &["yoga"],
    &["zed"],
    &["2023.1", "antelope"],
    &["2023.2", "bobcat"],
    &["2024.1", "caracal"],
    &["2024.2", "dalmatian"],
    &["2025.1", "epoxy"],
    &["2025.2", "flamingo"],
    &["2026.1", "gazpacho"],
    &["2026.2"],
];

impl Release {
    pub(super) const ROCKY: Self = Self(18);
    pub(super) const LATEST: Self = Self(Self::ROCKY.0 + NAMES.len() as u8 - 1);
}

impl FromStr for Release {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let named = NAMES.iter().position(|names| names.contains(&name.as_str()));
        let numbered = || name.split('.').next()?.parse().ok();
        let release = named.map(|index| Self::ROCKY.0 + index as u8).or_else(numbered).map(Self);
        release.filter(|release| (Self::ROCKY..=Self::LATEST).contains(release)).ok_or_else(|| {
            let (first, last) = (Self::ROCKY, Self::LATEST);
            Error::bad_input(format!("`{text}` is not a release from {first} to {last}"))
                .hint("give its name or number, such as zed, 2024.1 or 29")
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nova {} ({})", self.0, NAMES[usize::from(self.0 - Self::ROCKY.0)][0])
    }
}
