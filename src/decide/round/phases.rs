//! The phases of a pass. Each offers capacity to some of the pending demands.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    AttemptResult, Candidate, MAX_PASSES, Pass, PreemptionRights, Round, deferral::Deferral,
    queue_iterator::GroupIterator,
};
use crate::{
    Result,
    decide::{
        Scheduler,
        quota::{GroupId, GroupOrder},
        reservation::Reservation,
    },
    event::Entitled,
    model::DemandId,
};

/// The phases that walk the queues in fair order. [`Round::run_pass`] has the whole sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Demands that may preempt other groups. They go early, or capacity would be granted only to
    /// be taken back.
    Guarantees,
    /// All demands, except those that their group's past usage defers.
    FairShare,
    /// The deferred demands. They take what is left, and reserve nothing.
    Deferred,
    /// Demands that may preempt lower priorities in their own group. They go late, since a priority
    /// gives no claim to free capacity that other groups are entitled to.
    Priorities,
}

impl Phase {
    pub fn get_preemption_rights(self) -> PreemptionRights {
        match self {
            Self::Guarantees => PreemptionRights::OtherGroups,
            Self::FairShare | Self::Deferred => PreemptionRights::None,
            Self::Priorities => PreemptionRights::AllGroups,
        }
    }
}

impl Round<'_> {
    /// Returns the group order of [`Phase::FairShare`], which explains who was passed over.
    pub(super) fn run_pass(&mut self, number: u32) -> Result<GroupOrder> {
        let is_last = number == MAX_PASSES;
        let may_preempt = self.config.policy.preempt && !is_last;
        self.pass = Pass { is_last, ..Pass::default() };
        self.load_reservations()?;
        self.start_nominated_units()?;

        let waiting_groups =
            |round: &Self| round.scheduler.index.queues.iter_waiting_groups().collect_vec();
        let mut order = self.build_group_order(&waiting_groups(self));
        let Scheduler { state, fair_share, index } = &*self.scheduler;
        let standings = order.list_standings(&index.quotas, &fair_share.usage, self.now);
        let groups = order.list_changed_entitlements(&index.quotas, state);
        if number == 1 && !groups.is_empty() {
            self.emit(Entitled { groups })?;
        }
        self.pass.deferral = Deferral::new(&standings);

        let order_seq = self.scheduler.state.seq;
        for holder in self.list_holders(|_| true) {
            self.pass.blocked.push(holder);
        }
        if may_preempt {
            let mut groups = waiting_groups(self);
            groups.retain(|group| self.may_preempt_other_groups(*group));
            self.run_preempting_phase(Phase::Guarantees, &groups)?;
        }
        // A holder goes before the fair order, but not before a higher priority in its own group.
        let needs_restart = self.pass.needs_restart;
        let outranked = self.reservations.iter().filter(|it| !is_last && self.is_outranked(it));
        let outranked: BTreeSet<_> = outranked.map(|it| it.holder.unit.demand).collect();
        self.start_holders(|demand| !outranked.contains(&demand))?;
        self.pass.needs_restart = needs_restart;
        self.extend_time_slices(&standings)?;
        if self.scheduler.state.seq != order_seq {
            order = self.build_group_order(&waiting_groups(self));
        }
        self.run_phase(Phase::FairShare, &mut order)?;
        let deferred_groups = self.pass.deferral.list_groups();
        if !deferred_groups.is_empty() {
            self.run_phase(Phase::Deferred, &mut self.build_group_order(&deferred_groups))?;
        }
        self.extend_running_demands()?;
        if may_preempt {
            let mut groups = waiting_groups(self);
            groups.retain(|group| self.has_lower_priority_grants(*group));
            self.run_preempting_phase(Phase::Priorities, &groups)?;
        }
        self.start_holders(|demand| outranked.contains(&demand))?;
        Ok(order)
    }

    fn build_group_order(&self, groups: &[GroupId]) -> GroupOrder {
        let Scheduler { state, fair_share, index } = &*self.scheduler;
        index.quotas.build_group_order(state, &fair_share.usage, self.now, groups.iter().copied())
    }

    fn run_phase(&mut self, phase: Phase, order: &mut GroupOrder) -> Result<()> {
        let groups = order.list_groups();
        let mut iterators =
            groups.iter().map(|group| GroupIterator::new(self, *group)).collect_vec();
        if phase == Phase::FairShare && groups.len() > 1 && self.config.policy.backfill {
            // The next reservation goes to the oldest of the groups' first demands. In group order,
            // a busy group's large demand would always lose it to some other group's.
            let heads = iterators.iter().filter_map(|iterator| iterator.find_head(self));
            for head in heads.sorted_by_key(|head| head.position()).collect_vec() {
                let candidate = self.build_candidate(&head);
                if candidate.precedence.is_none() && !self.is_deferred(&candidate) {
                    self.pass.blocked.push_untried(candidate);
                }
            }
        }
        while let Some(group) = order.next_group(&self.scheduler.index.quotas) {
            let index = groups.binary_search(&group).expect("the order yields only its groups");
            if !iterators[index].schedule_next(self, phase, order.is_remainder())? {
                order.mark_exhausted(group);
            }
        }
        Ok(())
    }

    /// A preempting phase tries only some demands, so its head-of-line blocks are its own.
    fn run_preempting_phase(&mut self, phase: Phase, groups: &[GroupId]) -> Result<()> {
        if !groups.is_empty() {
            let head_of_line = std::mem::take(&mut self.pass.head_of_line);
            self.run_phase(phase, &mut self.build_group_order(groups))?;
            self.pass.head_of_line = head_of_line;
        }
        Ok(())
    }

    /// Returns the holders of the reservations that `is_selected` accepts, by precedence.
    fn list_holders(&self, is_selected: impl Fn(DemandId) -> bool) -> Vec<Candidate> {
        let reservations = self.reservations.iter().filter(|it| is_selected(it.holder.unit.demand));
        let reservations = reservations.sorted_by_key(|reservation| reservation.get_precedence());
        reservations.map(|reservation| reservation.holder.clone()).collect()
    }

    fn start_holders(&mut self, is_selected: impl Fn(DemandId) -> bool) -> Result<()> {
        for holder in self.list_holders(is_selected) {
            if let Some(holder) = self.refresh_candidate(&holder) {
                self.try_schedule(&holder, false)?;
            }
        }
        Ok(())
    }

    fn is_outranked(&self, reservation: &Reservation) -> bool {
        let holder = &reservation.holder.unit;
        let queues = self.scheduler.index.queues.get_queues(holder.group);
        queues.iter().any(|queue| queue.priority > holder.priority)
    }

    /// Under `max-running`, a running demand may have further units although an earlier demand may
    /// not start. The search has skipped those units together with that demand.
    fn extend_running_demands(&mut self) -> Result<()> {
        for demand in self.scheduler.index.quotas.list_running_demands() {
            let units = self.scheduler.index.list_pending_units(&self.scheduler.state, demand);
            for (unit, _) in units.iter().filter(|(unit, _)| !unit.is_gang) {
                while self.is_schedulable(unit)
                    && self.try_schedule(&self.build_candidate(unit), false)?
                        != AttemptResult::Blocked
                {}
            }
        }
        Ok(())
    }
}
