//! Chooses the hosts to reserve: those with the earliest estimated start.

use itertools::Itertools;

use super::{
    Scope,
    forecast::{Timeline, predict_capacity},
};
use crate::{
    decide::{
        gang::{self, GangPacker},
        placement::HostId,
        resources::{self, Size},
        round::{Candidate, Round},
    },
    model::{Span, Timestamp},
};

impl Round<'_> {
    /// Whether `candidate` would fit the hosts that are up once every grant but the held ones ended.
    pub fn could_start_when_drained(&self, candidate: &Candidate) -> bool {
        self.fits_capacity(candidate, &|host| Some(self.scheduler.index.get_drained_capacity(host)))
    }

    /// Whether the standing reservations leave any hosts that `candidate` could reserve.
    pub(super) fn has_reservable_hosts(&self, candidate: &Candidate) -> bool {
        self.fits_capacity(candidate, &|host| {
            self.predict_reservable(candidate, host, Timestamp::MAX)
        })
    }

    /// Whether all units of `candidate` fit the capacities that `get_capacity` gives.
    pub fn fits_capacity(
        &self,
        candidate: &Candidate,
        get_capacity: &dyn Fn(HostId) -> Option<Size>,
    ) -> bool {
        let (state, index) = (&self.scheduler.state, &self.scheduler.index);
        if candidate.unit.is_gang {
            return GangPacker::new(state, index, &candidate.units).can_pack(get_capacity);
        }
        let (spec, placer) = (&candidate.unit.spec, &index.placer);
        candidate.unit.feasible_hosts().hosts.iter().any(|&host| {
            placer.is_up(host)
                && get_capacity(host).is_some_and(|capacity| resources::fits(&spec.size, &capacity))
                && placer.is_feasible(spec, host)
        })
    }

    /// Returns what `candidate` could reserve of `host` for a start at `time`. On a host that is
    /// already reserved it must start early enough to count as backfill.
    pub(super) fn predict_reservable(
        &self,
        candidate: &Candidate,
        host: HostId,
        mut time: Timestamp,
    ) -> Option<Size> {
        for other in self.reservations.iter_on(&Scope::Host(host)) {
            if other.binds(candidate) {
                time = time.min(other.backfill_deadline - (candidate.estimated_end - self.now));
            }
        }
        if time < self.now || candidate.check_host_history(host).is_err() {
            return None;
        }
        let capacity = predict_capacity(&self.scheduler.index, host, time, self.now);
        Some(self.nominations.subtract_nominated(host, capacity))
    }

    /// Returns the hosts on which `candidate` is expected to start first, with its amounts.
    pub(super) fn choose_hosts(&mut self, candidate: &Candidate) -> Option<Vec<(HostId, Size)>> {
        if candidate.unit.is_gang {
            self.choose_gang_hosts(candidate)
        } else {
            Some(vec![(self.choose_single_host(candidate)?, candidate.total.clone())])
        }
    }

    /// Ties go to the host that is nearest to fitting now.
    fn choose_single_host(&mut self, candidate: &Candidate) -> Option<HostId> {
        let (size, now) = (&candidate.total, self.now);
        let mut best: Option<(Timestamp, i64, HostId)> = None;
        for &host in &candidate.unit.feasible_hosts().hosts {
            let index = &self.scheduler.index;
            let shortfall = resources::compute_shortfall(size, &index.get_available(host));
            let latest = match best {
                None => Timestamp::MAX,
                Some((start, min_shortfall, _)) if shortfall < min_shortfall => start,
                Some((start, ..)) => start - Span::from_millis(1),
            };
            let capacity = self.predict_reservable(candidate, host, latest);
            if !capacity.is_some_and(|capacity| resources::fits(size, &capacity))
                || !index.placer.is_up(host)
                || !index.placer.is_feasible(&candidate.unit.spec, host)
            {
                continue;
            }
            let timeline = Timeline::for_host(index, host);
            let start = timeline.find_ready_time(size, now, |timing| timing.predict_end(now));
            // If the amounts suffice now, a rule blocks it, and at least one grant must end.
            let next_end = || timeline.iter_timings().map(|timing| timing.predict_end(now)).min();
            let start = start.filter(|start| *start > now).or_else(next_end);
            if let Some(start) = start.filter(|start| *start <= latest)
                && self.fits_without(candidate, &[(host, size.clone())], |_| true)
            {
                best = Some((start, shortfall, host));
            }
        }
        best.map(|(.., host)| host)
    }

    fn choose_gang_hosts(&self, candidate: &Candidate) -> Option<Vec<(HostId, Size)>> {
        let (state, index) = (&self.scheduler.state, &self.scheduler.index);
        let hosts = 0..index.placer.hosts().len();
        let grants = hosts.flat_map(|host| index.host_grants.iter_timed(host));
        let ends = grants.map(|(_, timing, _)| timing.predict_end(self.now));
        let times = ends.chain([Timestamp::MAX]).sorted_unstable().dedup().collect_vec();
        let mut packer = GangPacker::new(state, index, &candidate.units);
        let get_capacity = |time| move |host| self.predict_reservable(candidate, host, time);
        let start =
            times.get(times.partition_point(|time| !packer.can_pack(&get_capacity(*time))))?;
        Some(gang::sum_by_host(&packer.pack_emptiest_first(&get_capacity(*start))?))
    }
}
