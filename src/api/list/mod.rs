//! Listings of hosts, labels, demands, grants and rounds.

mod config;
mod demands;
mod grants;
mod rounds;
mod selection;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::selection::Row;
pub use self::{config::*, demands::*, grants::*, rounds::*, selection::Selection};
use crate::model::GrantState;

/// Live grants by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GrantCounts {
    /// With a demand.
    pub in_use: u64,
    /// Warm and unclaimed.
    pub ready: u64,
    /// Kept for inspection.
    pub held: u64,
    /// Being launched.
    pub building: u64,
    /// Over, but not yet gone.
    pub ending: u64,
}

impl GrantCounts {
    /// Counts one more.
    pub fn add(&mut self, state: GrantState) {
        *match state {
            GrantState::InUse => &mut self.in_use,
            GrantState::Ready => &mut self.ready,
            GrantState::Held => &mut self.held,
            GrantState::Building => &mut self.building,
            GrantState::Ending => &mut self.ending,
        } += 1;
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.in_use + self.ready + self.held + self.building + self.ending
    }
}
