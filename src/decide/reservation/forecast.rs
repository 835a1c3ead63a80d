//! The future capacity of a host or a limit, as its grants end.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::{
    decide::{
        Scheduler,
        fair_share::duration::GrantTiming,
        index::Index,
        placement::HostId,
        quota::LimitUsage,
        resources::{self, Size},
    },
    model::{GrantState, Timestamp},
};

/// Gives the time at which a grant is taken to end.
pub trait EndTime: Fn(&GrantTiming) -> Timestamp {}
impl<F: Fn(&GrantTiming) -> Timestamp> EndTime for F {}

/// The capacity of one scope now, and the grants that will add to it. Held grants never do.
pub struct Timeline {
    capacity: Size,
    releases: Vec<(GrantTiming, Size)>,
}

impl Timeline {
    pub fn for_host(index: &Index, host: HostId) -> Self {
        let grants = index.host_grants.iter_timed(host);
        let releases = grants.map(|(_, timing, size)| (*timing, size.clone())).collect();
        Self { capacity: index.get_reclaimable(host), releases }
    }

    pub fn for_limit(
        Scheduler { state, fair_share, index }: &Scheduler,
        usage: &LimitUsage<'_>,
    ) -> Self {
        let mut releases = Vec::new();
        for demand in usage.iter_demands() {
            let grants = state.demands[&demand].grants.iter().map(|id| &*state.grants[id]);
            let newest = grants.clone().rfind(|grant| grant.is_active()).map(|it| it.id);
            for grant in grants.filter(|grant| grant.state != GrantState::Held) {
                let mut size = index.placer.axes().to_size(&grant.resources);
                // The newest active grant stands for the demand under `max-running`.
                size.push((newest == Some(grant.id)).into());
                releases.push((fair_share.durations.get_timing(state, grant), size));
            }
        }
        Self { capacity: usage.headroom.clone(), releases }
    }

    /// Returns when `amount` first fits, or `None` if it never does.
    pub fn find_ready_time(
        &self,
        amount: &[i64],
        now: Timestamp,
        get_end: impl EndTime,
    ) -> Option<Timestamp> {
        let releases = self.releases.iter().enumerate();
        let mut releases: BinaryHeap<_> =
            releases.map(|(index, (timing, _))| Reverse((get_end(timing), index))).collect();
        let (mut capacity, mut time) = (self.capacity.clone(), now);
        while !resources::fits(amount, &capacity) {
            let Reverse((end, index)) = releases.pop()?;
            resources::add_scaled(&mut capacity, &self.releases[index].1, 1);
            time = time.max(end);
        }
        Some(time)
    }

    /// Returns the capacity that `amount` leaves at `start`. Of the grants that are only estimated
    /// to end exactly then, just those that it needs are counted: equal estimates are common, and
    /// equal durations are not.
    pub fn compute_spare(&self, amount: &[i64], start: Timestamp, get_end: impl EndTime) -> Size {
        let (mut spare, mut tied) = (resources::sum_scaled(&self.capacity, amount, -1), Vec::new());
        for (timing, size) in &self.releases {
            let end = get_end(timing);
            if end == start && timing.deadline != Some(start) {
                tied.push(size);
            } else if end <= start {
                resources::add_scaled(&mut spare, size, 1);
            }
        }
        for size in tied {
            if spare.iter().any(|amount| *amount < 0) {
                resources::add_scaled(&mut spare, size, 1);
            }
        }
        spare
    }

    pub fn iter_timings(&self) -> impl Iterator<Item = &GrantTiming> {
        self.releases.iter().map(|(timing, _)| timing)
    }
}

/// Returns the expected capacity of `host` at `time`, without building its [`Timeline`].
pub fn predict_capacity(index: &Index, host: HostId, time: Timestamp, now: Timestamp) -> Size {
    if time == Timestamp::MAX {
        return index.get_drained_capacity(host);
    }
    let mut capacity = index.get_reclaimable(host);
    for (_, timing, size) in index.host_grants.iter_timed(host) {
        if timing.predict_end(now) <= time {
            resources::add_scaled(&mut capacity, size, 1);
        }
    }
    capacity
}
