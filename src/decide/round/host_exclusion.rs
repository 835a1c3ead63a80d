//! Why a round keeps a unit off a host that its placement rules allow. Starting, reserving,
//! preempting, wait causes and `explain` all use this one check.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Candidate, HostCheck, Round};
use crate::{
    decide::{
        index::{MinFrontier, Unit},
        placement::{HostId, Placer},
        preemption::NominationTable,
        reservation::{ReservationTable, Scope},
        resources::{self, Size},
    },
    model::{DemandId, GrantId, Timestamp},
};

/// Why a round kept a unit off a host.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(tag = "kind", content = "value", rename_all = "kebab-case")]
pub enum HostExclusion {
    /// The host is reserved for this demand, which the unit could delay.
    Reserved(DemandId),
    /// This demand has evicted grants on the host, and waits for them to end.
    Nominated(DemandId),
    /// The unit would break the affinity of this demand, which has reserved a host nearby.
    AffinityConflict(DemandId),
    /// With `backfill: false`, this earlier demand is blocked and could use the host.
    HeadOfLine(DemandId),
    /// A launch for the demand failed on the host, which it avoids until this time.
    LaunchBackoff(Timestamp),
    /// The host is outside the topology domain that the gang must share.
    OutsideGangDomain,
    /// The gang fitted only when packed, and the packing put this unit elsewhere.
    OutsideGangLayout,
    /// The unit needed an eviction, and another host was cleared for it.
    NotCleared,
    /// The unit did not fit there when it was planned, before evictions for the rest of its gang.
    ClearedLater,
}

impl HostExclusion {
    /// Returns the demand for which the host is kept, if it is kept for one.
    pub fn get_holder(self) -> Option<DemandId> {
        match self {
            Self::Reserved(demand)
            | Self::Nominated(demand)
            | Self::AffinityConflict(demand)
            | Self::HeadOfLine(demand) => Some(demand),
            _ => None,
        }
    }
}

/// Whose exclusions [`Scheduler::trace_round`](crate::decide::Scheduler::trace_round) returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceTarget {
    /// A grant of the round, when its host was selected.
    Grant(GrantId),
    /// An ask of a demand, with its index, that is still pending when the round ends.
    Pending(DemandId, u16),
}

pub struct ExclusionTrace {
    pub target: TraceTarget,
    pub exclusions: Vec<(HostId, HostExclusion)>,
}

impl ExclusionTrace {
    /// Records why `unit` cannot have each feasible host. Every plan for the target grant overwrites
    /// the trace, so the one that is applied remains.
    pub(super) fn record_selection(&mut self, placer: &Placer, unit: &Unit, check: HostCheck<'_>) {
        self.exclusions.clear();
        for &host in &unit.feasible_hosts().hosts {
            if let Err(exclusion) = check(host) {
                self.exclusions.push((host, exclusion));
            } else if !placer.fits_on_host(&unit.spec, host) {
                // A plan's evictions all precede its grants in the log. `explain` lists this only
                // if the unit fits after them.
                self.exclusions.push((host, HostExclusion::ClearedLater));
            }
        }
    }
}

/// With `backfill: false`, the hosts that blocked demands could use.
#[derive(Default)]
pub struct HeadOfLineBlocks {
    by_host: FxHashMap<HostId, Arc<Unit>>,
    /// By host set id: the sizes whose usable hosts are all blocked already.
    covered_sizes: FxHashMap<usize, MinFrontier>,
    /// The host sets whose hosts are all blocked.
    pub closed_sets: BTreeSet<usize>,
}

impl HeadOfLineBlocks {
    pub fn is_empty(&self) -> bool {
        self.by_host.is_empty()
    }
}

/// The round's tables, as one candidate sees them.
#[derive(Clone, Copy)]
pub struct HostFilter<'a> {
    pub candidate: &'a Candidate,
    pub reservations: &'a ReservationTable,
    pub nominations: &'a NominationTable,
    pub head_of_line: &'a HeadOfLineBlocks,
}

impl HostFilter<'_> {
    /// Checks whether `unit` may start on `host`, where the candidate then takes `amount` in all.
    pub fn check_host(
        &self,
        unit: &Unit,
        host: HostId,
        amount: &[i64],
    ) -> Result<(), HostExclusion> {
        self.check_host_for_eviction(unit, host, amount)?;
        let is_own_host = self.candidate.nominated_hosts.contains(&host);
        match self.nominations.find_conflict(unit, host, amount, is_own_host) {
            Some(demand) => Err(HostExclusion::Nominated(demand)),
            None => Ok(()),
        }
    }

    /// As [`Self::check_host`], for a caller that puts the nominated units on the host itself.
    pub fn check_host_for_eviction(
        &self,
        unit: &Unit,
        host: HostId,
        amount: &[i64],
    ) -> Result<(), HostExclusion> {
        let (candidate, scope) = (self.candidate, Scope::Host(host));
        candidate.check_host_history(host)?;
        if candidate.nominated_hosts.contains(&host) {
            return Ok(());
        }
        if let Some(blocked) = self.head_of_line.by_host.get(&host)
            && !blocked.starts_with(&candidate.unit)
        {
            return Err(HostExclusion::HeadOfLine(blocked.demand));
        }
        if let Some(other) =
            self.reservations.iter_on(&scope).find(|it| !it.admits(candidate, &scope, amount))
        {
            return Err(HostExclusion::Reserved(other.holder.unit.demand));
        }
        let conflicts = |other: &Unit, other_host| {
            other.demand != unit.demand
                && other.spec.class.may_conflict_with(
                    &unit.spec.class,
                    unit.is_warm(),
                    host,
                    other_host,
                )
        };
        for other in self.reservations.iter_with_affinity() {
            let mut units = other.holder.units.iter();
            if other.binds(candidate)
                && !other.allows_backfill(candidate)
                && units.any(|(it, _)| other.iter_hosts().any(|host| conflicts(it, host)))
            {
                return Err(HostExclusion::AffinityConflict(other.holder.unit.demand));
            }
        }
        match self.nominations.iter_with_affinity().find(|(it, host)| conflicts(it, *host)) {
            Some((other, _)) => Err(HostExclusion::AffinityConflict(other.demand)),
            None => Ok(()),
        }
    }

    /// Returns how much of `capacity` on `host` the candidate may take, or `None` if it is excluded.
    pub fn limit_capacity(&self, host: HostId, capacity: Size) -> Option<Size> {
        let (candidate, scope) = (self.candidate, Scope::Host(host));
        let nothing: Size = capacity.iter().map(|_| 0).collect();
        self.check_host_for_eviction(&candidate.unit, host, &nothing).ok()?;
        let mut capacity = self.nominations.subtract_nominated(host, capacity);
        for other in self.reservations.iter_on(&scope) {
            if !other.admits(candidate, &scope, &capacity)
                && !candidate.nominated_hosts.contains(&host)
            {
                capacity = resources::min_by_axis(&capacity, &other.spare[&scope]);
            }
        }
        Some(capacity)
    }
}

impl Round<'_> {
    pub fn build_host_filter<'a>(&'a self, candidate: &'a Candidate) -> HostFilter<'a> {
        let Self { reservations, nominations, pass, .. } = self;
        HostFilter { candidate, reservations, nominations, head_of_line: &pass.head_of_line }
    }

    /// Keeps later demands off every host on which `candidate` could eventually start.
    pub fn block_head_of_line(&mut self, candidate: &Candidate) {
        let (unit, host_set) = (&candidate.unit, candidate.unit.feasible_hosts());
        let covered = self.pass.head_of_line.covered_sizes.get(&host_set.id);
        if covered.is_some_and(|sizes| sizes.covers(&unit.spec.size))
            || unit.is_gang && !self.could_start_when_drained(candidate)
        {
            return;
        }
        let (index, blocks) = (&self.scheduler.index, &mut self.pass.head_of_line);
        for &host in &host_set.hosts {
            if index.placer.is_up(host)
                && index.placer.is_feasible(&unit.spec, host)
                && resources::fits(&unit.spec.size, &index.get_drained_capacity(host))
            {
                blocks.by_host.entry(host).or_insert_with(|| Arc::clone(unit));
            }
        }
        if host_set.hosts.iter().all(|host| blocks.by_host.contains_key(host)) {
            blocks.closed_sets.insert(host_set.id);
        }
        if unit.is_size_only() {
            blocks.covered_sizes.entry(host_set.id).or_default().insert(&unit.spec.size);
        }
    }

    /// Completes the trace if its target is a pending demand.
    pub(super) fn trace_pending_demand(&mut self) {
        let Some(trace) = self.trace.take() else { return };
        if let TraceTarget::Pending(demand, ask) = trace.target
            && let Some(unit) = self.scheduler.index.queues.get_unit((demand, ask))
        {
            let candidate = self.build_candidate(unit);
            let filter = self.build_host_filter(&candidate);
            let check = |host: &HostId| {
                Some((*host, filter.check_host(unit, *host, &unit.spec.size).err()?))
            };
            let exclusions = unit.feasible_hosts().hosts.iter().filter_map(check);
            trace.exclusions =
                exclusions.filter(|(_, it)| it.get_holder() != Some(demand)).collect();
        }
    }
}
