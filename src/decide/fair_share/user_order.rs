//! The order of users within one queue, under `fair` and `fair-share`.

use super::FairShareState;
use crate::{
    decide::{
        index::{PendingQueues, SubQueueId, Unit},
        resources::FULL_SHARE,
    },
    model::{Config, Order, Span, Timestamp},
};

/// Overdue demands go first only while their users have had less than this fraction of the queue's
/// recent usage. Without it, an old backlog would turn the order into FIFO.
const MAX_OVERDUE_USAGE: f64 = 0.75;

/// The weight of a pending demand's estimated usage in its user's rank, relative to past usage.
const PENDING_USAGE_WEIGHT: f64 = 24.0;

/// A demand for less than half the pool is overdue sooner, in proportion to its size, down to this
/// fraction of the threshold. It costs little idle capacity to serve it.
const MIN_OVERDUE_FRACTION: f64 = 0.25;

/// How the sub-queues of one queue and one priority are ranked. The lowest rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserOrder {
    /// All ranks are equal, so arrival decides.
    Arrival,
    /// By usage.
    Usage,
    /// As `Usage`, but overdue demands that are larger than their user's holdings go first.
    OverdueThenUsage,
    /// By the product of size and estimate. It lets the most demands backfill.
    SmallestArea,
}

/// The inputs of [`UserOrder`] that do not depend on the queue.
#[derive(Clone, Copy)]
pub struct UserRanking<'a> {
    pub config: &'a Config,
    pub fair_share: &'a FairShareState,
    pub queues: &'a PendingQueues,
    pub overdue_threshold: Span,
    pub now: Timestamp,
}

impl UserRanking<'_> {
    /// Returns the order of the queue that consists of `sub_queues`, until one of its units blocks.
    pub fn choose_order(&self, sub_queues: impl Iterator<Item = SubQueueId>) -> UserOrder {
        if !matches!(self.config.policy.order, Order::Fair | Order::FairShare) {
            return UserOrder::Arrival;
        }
        let (usage, half_life) = (&self.fair_share.usage, self.config.policy.half_life);
        let (mut users, mut queue_usage) = (Vec::new(), 0.0_f64);
        for id in sub_queues {
            let (key, head) = (self.queues.get_key(id), self.queues.get_sub_queue(id).head());
            if self.is_overdue(id) {
                users.extend(&key.user);
                let average =
                    usage.get_queue_average(head.label(), &key.group, self.now, half_life);
                queue_usage = queue_usage.max(average);
            }
        }
        users.sort_unstable();
        users.dedup();
        let averages = users.iter().map(|user| usage.get_user_usage(user, self.now, half_life).0);
        if averages.sum::<f64>() < queue_usage * MAX_OVERDUE_USAGE {
            UserOrder::OverdueThenUsage
        } else {
            UserOrder::Usage
        }
    }

    fn is_overdue(&self, id: SubQueueId) -> bool {
        let Some((head, count)) = self.queues.get_sub_queue(id).get_first() else { return false };
        let fraction = 2.0 * compute_share(head, count) / FULL_SHARE as f64;
        let threshold_s =
            self.overdue_threshold.secs_f64() * fraction.clamp(MIN_OVERDUE_FRACTION, 1.0);
        (self.now - head.submitted_at).secs_f64() > threshold_s
    }

    /// Returns the rank of a sub-queue. It depends on the first unit alone, not on the unit that a
    /// search has reached, so pruning cannot change the order.
    pub fn compute_rank(&self, order: UserOrder, id: SubQueueId) -> i64 {
        let (policy, sub_queue) = (&self.config.policy, self.queues.get_sub_queue(id));
        let (Some(user), Some((head, count))) =
            (&self.queues.get_key(id).user, sub_queue.get_first())
        else {
            return 0;
        };
        let compute_area = || {
            let estimate =
                self.fair_share.durations.estimate(policy, head.label(), user, head.limit);
            compute_share(head, count) * estimate.secs_f64()
        };
        match order {
            UserOrder::Arrival => return 0,
            UserOrder::SmallestArea => return compute_area() as i64,
            UserOrder::Usage | UserOrder::OverdueThenUsage => {}
        }
        // The current share is added to the average so that users alternate within one round.
        let (average, current) =
            self.fair_share.usage.get_user_usage(user, self.now, policy.half_life);
        let mut rank = average + current;
        if !self.is_overdue(id) {
            // Charging in advance lets small, short demands go first among users of similar usage.
            rank += compute_area() * PENDING_USAGE_WEIGHT / policy.half_life.secs_f64();
        } else if order == UserOrder::OverdueThenUsage && current <= compute_share(head, count) {
            return i64::MIN;
        }
        (rank * policy.user_factors.get(user).unwrap_or(&1.0)) as i64
    }
}

/// Returns the dominant share of what must start together with `unit`, of which `count` are pending.
fn compute_share(unit: &Unit, count: u32) -> f64 {
    unit.spec.share as f64 * f64::from(unit.count_simultaneous(count))
}
