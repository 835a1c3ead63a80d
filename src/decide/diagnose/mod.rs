//! Why a pending unit waits.

mod barriers;
mod classify;
mod record;
mod round_view;

pub use self::{
    barriers::PreemptionReport,
    classify::{WaitClass, WaitReason, WaitView, classify_wait},
};
