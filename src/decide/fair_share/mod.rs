//! Fairness among labels and users: the history that is kept, and the queue order that it gives.

pub(super) mod duration;
pub(super) mod label_credit;
mod placement_history;
pub(super) mod proportional;
pub(super) mod queue_order;
mod state;
mod usage;
pub(super) mod user_order;

pub use self::{state::FairShareState, usage::DecayedUsage};
