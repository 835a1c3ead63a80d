//! Reservations keep capacity for a blocked demand, so that smaller demands cannot starve it.
//!
//! There is one among the demands that compete for the same hosts or the same limit. It is made when
//! another demand is about to overtake, and lasts until its holder starts. Others may backfill the
//! reserved capacity where that is not expected to delay the holder.

mod create;
mod evaluate;
mod forecast;
mod plan;
mod recorded;
mod table;

pub use self::{
    create::BlockedDemands,
    table::{Precedence, Reservation, ReservationTable, Scope},
};
use super::Scheduler;
use crate::model::{Span, Timestamp};

/// Backfill windows widen as grants outlive their estimates, so a reservation is reviewed even
/// without a request: this many times while its age doubles, until it is [`MAX_REVIEW_AGE`] old.
const REVIEWS_PER_DOUBLING: i64 = 4;
const MAX_REVIEW_AGE: Span = Span::from_secs(32 * 86_400);

/// Returns the first review time after `after`. The times are fixed by the reservation alone,
/// because a review that decides nothing leaves no event.
pub fn get_next_review_time(scheduler: &Scheduler, after: Timestamp) -> Option<Timestamp> {
    let Scheduler { state, index, .. } = scheduler;
    if index.queues.count_asks() <= state.reservations.len() {
        return None;
    }
    let reservations = state.reservations.values().filter(|reservation| !reservation.is_nominated);
    let times = reservations.filter(|it| after - it.since < MAX_REVIEW_AGE).map(|reservation| {
        let min_interval = state.config.policy.min_estimate;
        let age = (after - reservation.since).millis() / min_interval.millis();
        let step = ((1 << age.max(1).ilog2()) / REVIEWS_PER_DOUBLING).max(1);
        reservation.since + min_interval * ((age / step + 1) * step)
    });
    times.filter(|time| *time > after).min()
}
