//! The order among the queues of one group and priority, for each value of `policy.order`.

use std::cmp::Reverse;

use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{label_credit::LabelAccounts, proportional::LabelBudgets};
use crate::{
    decide::placement::LabelId,
    model::{DemandId, GrantId, Order, RoundId},
};

#[derive(Clone, Copy, Debug)]
pub(in crate::decide) struct QueueSortInput {
    pub label: LabelId,
    /// The priority of the queue's first unit.
    pub priority: i64,
    /// In thousandths.
    pub weight: i64,
    pub unit_count: u64,
    /// The next demand under `fifo`, otherwise the oldest. `None` for the warm pool.
    pub demand: Option<DemandId>,
}

/// The lowest key is scheduled first. Ties are broken by label name.
pub(in crate::decide) type QueueSortKey = (Reverse<i64>, (i128, i64, GrantId, Option<DemandId>));

/// The state of the round that sort keys depend on.
#[derive(Clone, Copy, Debug)]
pub(in crate::decide) struct QueueOrder<'a> {
    pub order: Order,
    pub accounts: Option<&'a LabelAccounts>,
    /// What `proportional` may still grant to each label.
    pub budgets: &'a LabelBudgets,
    pub round: RoundId,
    /// Changes only with each grant: failed attempts must not consume randomness.
    pub seed: u64,
}

impl QueueOrder<'_> {
    /// Returns the index of the queue to schedule next. `queues` must be in label order.
    pub fn find_first<'q>(
        &self,
        queues: impl Iterator<Item = &'q QueueSortInput>,
    ) -> Option<usize> {
        let (mut hint, mut first) = (0, None);
        for (index, queue) in queues.enumerate() {
            let key = self.compute_sort_key(queue, &mut hint);
            if first.as_ref().is_none_or(|(best, _)| key < *best) {
                first = Some((key, index));
            }
        }
        first.map(|(_, index)| index)
    }

    /// `hint` is passed to [`LabelAccounts::get`].
    #[inline(always)]
    pub fn compute_sort_key(&self, queue: &QueueSortInput, hint: &mut usize) -> QueueSortKey {
        let account = self.accounts.map(|it| it.get(queue.label, hint)).unwrap_or_default();
        let no_grant = GrantId::default();
        let order_key = match self.order {
            Order::Fair | Order::FairShare => {
                (-account.credit, -queue.weight, account.last_grant, queue.demand)
            }
            Order::Fifo if queue.demand.is_some() => (0, 0, no_grant, queue.demand),
            // The warm pool has no arrival time, so the least recently granted label is first.
            Order::Fifo => (0, 0, account.last_grant, None),
            Order::RoundRobin if account.last_round == self.round => (0, 0, no_grant, None),
            Order::RoundRobin => (1, 0, account.last_grant, None),
            Order::Lottery => (self.draw_lottery_key(queue).to_bits().into(), 0, no_grant, None),
            Order::Proportional => {
                let is_exhausted = self.budgets.get(&queue.label).is_none_or(|budget| *budget == 0);
                (i128::from(is_exhausted), 0, no_grant, None)
            }
        };
        (Reverse(queue.priority), order_key)
    }

    /// Draws an exponential variate with rate `queue.unit_count`. Each queue has the minimum with a
    /// probability proportional to its length, whichever other queues take part.
    fn draw_lottery_key(&self, queue: &QueueSortInput) -> f64 {
        let draw = |seed| Xoshiro256PlusPlus::seed_from_u64(seed).next_u64();
        let bits = draw(draw(self.seed) ^ u64::from(queue.label));
        let uniform = ((bits >> 11) + 1) as f64 / (1_u64 << 53) as f64;
        libm::log(uniform).abs() / queue.unit_count as f64
    }
}
