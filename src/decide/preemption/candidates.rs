//! Chooses the host on which to wait for ending grants, reclaim warm ones, or preempt.

use std::cmp::Reverse;

use itertools::Itertools;

use super::victims::VictimSet;
use crate::{
    decide::{
        index::{Unit, VictimIndex},
        placement::HostId,
        quota::GroupId,
        reservation::Scope,
        resources::{self, Size},
        round::{HostCheck, Planner, PreemptionRights},
    },
    model::{GrantId, Obstacle},
};

impl Planner<'_> {
    pub fn may_preempt(&self) -> bool {
        self.rights != PreemptionRights::None
    }

    /// Takes the fewest grants off one host that let `unit` fit there, and returns that host.
    pub fn evict_on_best_host(&mut self, unit: &Unit, check: HostCheck<'_>) -> Option<HostId> {
        let warm_hosts = &self.sandbox.index.host_grants.warm_hosts;
        let has_warm_grants =
            || warm_hosts.values().any(|host| unit.feasible_hosts().contains(*host));
        let groups = self.list_victim_groups();
        // A unit that could evict nothing need not be nominated to wait for ending grants. Leaving
        // it pending lets the order decide when their capacity is really free.
        if unit.is_warm()
            || groups.is_empty()
                && self.sandbox.removed.is_empty()
                && !(self.may_have_capacity() && has_warm_grants())
        {
            return None;
        }
        let idle_host =
            self.may_have_capacity().then(|| self.find_idle_host(unit, check)).flatten();
        let host = idle_host.or_else(|| {
            self.with_victim_index(|planner, victims| {
                planner.find_cheapest_host(unit, check, victims, &groups)
            })
        })?;
        self.select_victims_on_host(unit, host, idle_host.is_none())?;
        Some(host)
    }

    /// Preempts, on any host, the fewest grants that bring the candidate under every hard limit
    /// once they and the ending grants have ended.
    pub fn preempt_for_limits(&mut self) -> bool {
        let mut taken: Vec<VictimSet> = Vec::new();
        let is_under_limits = self.with_victim_index(|planner, victims| {
            while let Some(limit) = planner.find_lasting_limit() {
                let quotas = &planner.sandbox.index.quotas;
                let limited = quotas.resolve_group(limit.group.as_deref().unwrap_or_default());
                let mut groups = planner.list_victim_groups_in(victims);
                groups.retain(|group| quotas.is_within(*group, limited));
                let mut grants = iter_victims(victims, &groups, &planner.candidate.unit);
                while planner.find_lasting_limit().as_ref() == Some(&limit) {
                    let Some((id, _)) = grants.next() else { return false };
                    taken.extend(planner.remove_victim(id));
                }
            }
            true
        });
        if is_under_limits {
            self.reprieve_victims(&taken, |planner| planner.find_lasting_limit().is_none());
        }
        is_under_limits
    }

    fn find_lasting_limit(&self) -> Option<Obstacle> {
        let (unit, total) = (&self.candidate.unit, &self.candidate.total);
        let demand = &self.sandbox.state.demands[&unit.demand].demand;
        self.sandbox.index.quotas.find_lasting_limit(unit.group, demand, total)
    }

    /// Lends out the victim index, which the sandbox never changes.
    fn with_victim_index<T>(&mut self, work: impl FnOnce(&mut Self, &VictimIndex) -> T) -> T {
        let victims = std::mem::take(&mut self.sandbox.index.victims);
        let result = work(self, &victims);
        self.sandbox.index.victims = victims;
        result
    }

    fn list_victim_groups(&self) -> Vec<GroupId> {
        self.list_victim_groups_in(&self.sandbox.index.victims)
    }

    /// Returns the groups in which the candidate might find a victim.
    fn list_victim_groups_in(&self, victims: &VictimIndex) -> Vec<GroupId> {
        if !self.may_preempt() {
            return Vec::new();
        }
        let (quotas, unit) = (&self.sandbox.index.quotas, &self.candidate.unit);
        let groups = victims.by_group.iter().filter(|&(&group, grants)| {
            if group == unit.group {
                return self.rights == PreemptionRights::AllGroups && quotas.is_preemptible(group);
            }
            // The smallest grant may take no guaranteed resource, and the largest may take one that
            // the group has too much of.
            [&grants.min_size, &grants.max_size].iter().any(|lost| {
                quotas.check_preemption((group, lost), (unit.group, &self.candidate.total)).is_ok()
            })
        });
        groups.map(|(group, _)| *group).collect()
    }

    /// Returns the first host where `unit` fits without its idle grants. Hosts with ending grants
    /// come first, since waiting for those evicts nothing.
    fn find_idle_host(&mut self, unit: &Unit, check: HostCheck<'_>) -> Option<HostId> {
        let grants = &self.sandbox.index.host_grants;
        let hosts = grants.ending_sizes.keys().chain(grants.warm_hosts.values()).copied();
        let hosts = hosts
            .filter(|host| resources::fits(&unit.spec.size, &self.get_unclaimed_capacity(*host)));
        hosts
            .unique()
            .collect_vec()
            .into_iter()
            .find(|host| self.count_victims(unit, check, *host, false).is_some())
    }

    /// Returns the host where the fewest grants must be preempted. Ties go by victim order.
    fn find_cheapest_host(
        &mut self,
        unit: &Unit,
        check: HostCheck<'_>,
        victims: &VictimIndex,
        groups: &[GroupId],
    ) -> Option<HostId> {
        let max_size = max_by_axis(groups.iter().map(|group| &victims.by_group[group].max_size))?;
        let (mut visited, mut best) = (rustc_hash::FxHashSet::default(), None);
        for (id, host) in iter_victims(victims, groups, unit) {
            if visited.contains(&host) {
                continue;
            }
            let could_win = best.is_none_or(|(min_count, _)| {
                self.may_fit_with_victims(unit, host, &max_size, min_count - 1)
            });
            if could_win && self.check_victim(id).is_none() {
                continue;
            }
            visited.insert(host);
            let count = could_win.then(|| self.count_victims(unit, check, host, true)).flatten();
            if let Some(count) = count.filter(|count| best.is_none_or(|(min, _)| *count < min)) {
                best = Some((count, host));
                if count <= 1 || !self.may_fit_anywhere_with_victims(unit, &max_size, count - 1) {
                    break;
                }
            }
        }
        best.map(|(_, host)| host)
    }

    /// Returns how many grants must be preempted for `unit` to fit on `host`, if any number will do.
    fn count_victims(
        &mut self,
        unit: &Unit,
        check: HostCheck<'_>,
        host: HostId,
        may_preempt: bool,
    ) -> Option<usize> {
        let placer = &self.sandbox.index.placer;
        // Backfill may not preempt: that would bring the holder's start forward, and end the window.
        let is_backfill = || {
            self.filter.reservations.iter_on(&Scope::Host(host)).any(|it| it.binds(self.candidate))
        };
        if check(host).is_err()
            || may_preempt && is_backfill()
            || !placer.is_up(host)
            || !placer.is_feasible(&unit.spec, host)
        {
            return None;
        }
        let checkpoint = self.sandbox.create_checkpoint();
        let count = self.select_victims_on_host(unit, host, may_preempt);
        self.sandbox.roll_back(checkpoint);
        count
    }

    /// Returns an upper bound on what a unit could have on `host` without preempting.
    fn get_unclaimed_capacity(&self, host: HostId) -> Size {
        let available = self.sandbox.index.get_available(host);
        if self.sandbox.projected_hosts.contains(&host) {
            return available;
        }
        self.filter.nominations.subtract_nominated(host, available)
    }

    /// False only if `unit` cannot fit on `host` with `count` victims of at most `max_size`.
    fn may_fit_with_victims(
        &self,
        unit: &Unit,
        host: HostId,
        max_size: &Size,
        count: usize,
    ) -> bool {
        let capacity = self.get_unclaimed_capacity(host);
        let fits_with = |size: &Size| {
            resources::fits(&unit.spec.size, &resources::sum_scaled(&capacity, size, count as i64))
        };
        let grants = self.sandbox.index.host_grants.iter_timed(host);
        let sizes =
            grants.filter(|(id, ..)| !self.round_grants.contains(*id)).map(|(.., size)| size);
        fits_with(max_size) && max_by_axis(sizes).is_some_and(|size| fits_with(&size))
    }

    /// As [`Self::may_fit_with_victims`], for all hosts at once.
    fn may_fit_anywhere_with_victims(
        &mut self,
        unit: &Unit,
        max_size: &Size,
        count: usize,
    ) -> bool {
        // The free capacity index must never see the sandbox's changes.
        if !self.sandbox.is_unchanged() {
            return true;
        }
        let (index, filter) = (&mut *self.sandbox.index, self.filter);
        let missing = resources::sum_scaled(&unit.spec.size, max_size, -(count as i64));
        index.free_capacity.invalidate(unit.feasible_hosts());
        filter
            .reservations
            .iter_hosts()
            .any(|host| resources::fits(&missing, &index.get_available(host)))
            || index
                .build_capacity_predicate(
                    unit.feasible_hosts(),
                    filter.reservations,
                    filter.nominations,
                )
                .1(&missing)
    }
}

/// Iterates over the active grants of `groups` and their hosts, in victim order. In the group of
/// `unit` only lower priorities are included.
fn iter_victims<'a>(
    victims: &'a VictimIndex,
    groups: &'a [GroupId],
    unit: &'a Unit,
) -> impl Iterator<Item = (GrantId, HostId)> + 'a {
    let by_group = groups.iter().map(move |group| {
        let grants = victims.by_group[group].grants.iter();
        grants
            .take_while(move |((priority, _), _)| *group != unit.group || *priority < unit.priority)
    });
    by_group.kmerge().map(|((_, Reverse(id)), host)| (*id, *host))
}

fn max_by_axis<'a>(sizes: impl Iterator<Item = &'a Size>) -> Option<Size> {
    sizes.cloned().reduce(|max, size| max.iter().zip(&size).map(|(a, b)| *a.max(b)).collect())
}
