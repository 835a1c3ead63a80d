//! A group whose demands are larger than its entitlement can have its share only in time slices.
//! Each slice begins with a drain, which idles capacity. While such a group has not had its share,
//! its next demand therefore starts on the capacity that its last one left.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Round, queue_iterator::GroupIterator};
use crate::{
    Result,
    decide::{
        Scheduler,
        quota::{GroupId, GroupStanding},
        resources,
    },
    model::Span,
};

/// A slice goes on until its group's usage ratio reaches this. The margin over 1 is hysteresis.
const MAX_USAGE_RATIO: f64 = 1.1;

/// A slice ends once another waiting group has had nothing for the half-life divided by this.
const HALF_LIFE_DIVISOR: i64 = 4;

impl Round<'_> {
    pub(super) fn extend_time_slices(&mut self, standings: &[GroupStanding]) -> Result<()> {
        if !self.config.policy.backfill || self.scheduler.index.quotas.is_pool_full() {
            return Ok(());
        }
        let sliced = standings.iter().filter(|it| self.needs_time_slice(it));
        let sliced = sliced.sorted_by(|a, b| a.usage_ratio.total_cmp(&b.usage_ratio)).collect_vec();
        if sliced.is_empty() {
            return Ok(());
        }
        let mut served_groups = self.list_recently_served_groups();
        served_groups.extend(sliced.iter().map(|it| it.group));
        if !standings.iter().all(|it| served_groups.contains(&it.group)) {
            return Ok(());
        }
        for standing in sliced {
            if let Some(head) = GroupIterator::new(self, standing.group).find_head(self)
                && self.is_schedulable(&head)
                && let candidate = self.build_candidate(&head)
                && !resources::fits(&candidate.total, &standing.entitlement)
            {
                self.try_schedule(&candidate, false)?;
            }
        }
        Ok(())
    }

    /// Whether a backlogged group that uses nothing now is owed more time.
    fn needs_time_slice(&self, standing: &GroupStanding) -> bool {
        let index = &self.scheduler.index;
        let queues = index.queues.get_queues(standing.group).iter();
        let mut sub_queues = queues.filter_map(|queue| queue.sub_queues.values().next());
        standing.usage_ratio < MAX_USAGE_RATIO
            && !index.quotas.has_usage(standing.group)
            && sub_queues.any(|id| self.is_backlogged(*id))
    }

    fn list_recently_served_groups(&self) -> BTreeSet<GroupId> {
        let Scheduler { fair_share, index, .. } = &*self.scheduler;
        let window = Span::from_millis(self.config.policy.half_life.millis() / HALF_LIFE_DIVISOR);
        let names = fair_share.usage.iter_active_groups(self.now - window);
        names.map(|name| index.quotas.resolve_group(name)).collect()
    }
}
