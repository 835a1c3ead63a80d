//! The pending units, indexed by declared group for scheduling and by named group for wait causes.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{MinFrontier, Position, Unit, host_grants::adjust_set, sub_queue::SubQueue};
use crate::{
    decide::{
        placement::{FeasibleHostSet, HostId, LabelId, Placer, UnitSpec},
        quota::GroupId,
    },
    model::{Config, Demand, DemandId, Name, Order},
    state::IdMap,
};

/// Valid at least until the next demand arrives. No decision depends on its value.
pub type SubQueueId = u32;

/// Sorts by descending priority, then by arrival.
type ArrivalKey = (Reverse<i32>, Position);

#[derive(Clone, Debug, Default)]
pub struct PendingQueues {
    /// By declared group, in label order. Units with no feasible host are omitted.
    groups: Vec<Vec<Queue>>,
    /// By label, then by the group name in the demands.
    named: BTreeMap<Name, BTreeMap<Name, NamedQueue>>,
    sub_queues: Vec<(SubQueueKey, SubQueue)>,
    /// Includes empty sub-queues until [`Self::collect_garbage`], as most are soon reused.
    ids: FxHashMap<SubQueueKey, SubQueueId>,
    empty_count: usize,
    free_ids: Vec<SubQueueId>,
    /// The unit of each pending first ask, and those of the rare further asks.
    first_units: IdMap<DemandId, Arc<Unit>>,
    further_units: BTreeMap<Position, Arc<Unit>>,
    /// Whether a demand's stated limit makes its user irrelevant to a round.
    is_user_irrelevant_with_limit: bool,
}

/// The pending units of one label in one declared group.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub label: LabelId,
    pub weight: i64,
    pub unit_count: u64,
    /// Keyed by their first units.
    pub sub_queues: BTreeMap<ArrivalKey, SubQueueId>,
    /// The priority of its first unit. This and the next two fields are copies, because each grant
    /// reads them for every queue of its group.
    pub priority: i32,
    share: i64,
    /// The first unit's feasible hosts, if it fits each of them when empty.
    fitting_hosts: Option<Arc<FeasibleHostSet>>,
    /// Cleared whenever its units change.
    lower_bound: Option<Box<QueueBound>>,
}

/// The feasible hosts that all units of a queue share, and a lower bound on their points.
pub type QueueBound = (Arc<FeasibleHostSet>, MinFrontier);

/// What the units of a sub-queue have in common. They are scheduled in arrival order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SubQueueKey {
    label: LabelId,
    /// The name in the demands.
    pub group: Name,
    pub priority: i32,
    /// `None` if neither the order, a user limit nor a duration estimate depends on it.
    pub user: Option<Name>,
    pub has_limit: bool,
    pub feasible_hosts: Arc<FeasibleHostSet>,
    topology_key: Option<Box<Name>>,
}

/// The units of one label and one group name. The log records a wait cause for each.
#[derive(Clone, Debug, Default)]
pub struct NamedQueue {
    pub sub_queues: BTreeSet<SubQueueId>,
    infeasible: BTreeSet<ArrivalKey>,
    building_count: i64,
}

impl PendingQueues {
    pub fn new(group_count: usize, config: &Config) -> Self {
        let has_user_limits = !config.policy.user_limits.is_empty()
            || config.groups.values().any(|group| !group.user_limits.is_empty());
        Self {
            groups: vec![Vec::new(); group_count],
            is_user_irrelevant_with_limit: config.policy.order == Order::Fifo && !has_user_limits,
            ..Self::default()
        }
    }

    pub fn iter_waiting_groups(&self) -> impl Iterator<Item = GroupId> {
        (0..self.groups.len()).filter(|group| !self.groups[*group].is_empty())
    }

    pub fn get_queues(&self, group: GroupId) -> &[Queue] {
        &self.groups[group]
    }

    pub fn get_key(&self, id: SubQueueId) -> &SubQueueKey {
        &self.sub_queues[id as usize].0
    }

    pub fn get_sub_queue(&self, id: SubQueueId) -> &SubQueue {
        &self.sub_queues[id as usize].1
    }

    pub fn get_sub_queue_mut(&mut self, id: SubQueueId) -> &mut SubQueue {
        &mut self.sub_queues[id as usize].1
    }

    /// Returns the unit of an ask, if any of it is pending.
    pub fn get_unit(&self, position: Position) -> Option<&Arc<Unit>> {
        match position {
            (demand, 0) => self.first_units.get(&demand),
            _ => self.further_units.get(&position),
        }
    }

    /// Returns the number of pending asks.
    pub fn count_asks(&self) -> usize {
        self.first_units.len() + self.further_units.len()
    }

    /// Returns the dominant share of the oldest sub-queue head in `queue` that has `priority` and
    /// is feasible on `host`.
    #[inline]
    pub fn find_competing_share(
        &self,
        queue: &Queue,
        priority: i32,
        placer: &Placer,
        host: HostId,
    ) -> Option<i64> {
        match queue.priority.cmp(&priority) {
            Ordering::Less => None,
            Ordering::Equal if queue.fitting_hosts.as_ref().is_some_and(|it| it.contains(host)) => {
                Some(queue.share)
            }
            _ => {
                let ids = queue.sub_queues.range((Reverse(priority), Position::default())..);
                let ids = ids.take_while(|((other, _), _)| other.0 == priority);
                let mut specs = ids.map(|(_, id)| &self.get_sub_queue(*id).head().spec);
                specs.find(|spec| placer.is_feasible(spec, host)).map(|spec| spec.share)
            }
        }
    }

    /// Takes or computes the bound of a queue. `None` if its units' feasible hosts differ.
    pub fn take_bound(&mut self, group: GroupId, label: LabelId) -> Option<Box<QueueBound>> {
        let queue = find_queue(&mut self.groups[group], label)?;
        queue.lower_bound.take().or_else(|| {
            let first = *queue.sub_queues.values().next()?;
            let hosts = Arc::clone(&self.sub_queues[first as usize].0.feasible_hosts);
            let mut bound = MinFrontier::default();
            for id in queue.sub_queues.values() {
                let (key, sub_queue) = &mut self.sub_queues[*id as usize];
                (key.feasible_hosts == hosts).then(|| sub_queue.extend_bound(&mut bound))?;
            }
            Some(Box::new((hosts, bound)))
        })
    }

    /// Caches a bound that was tight enough to prune its queue.
    pub fn store_bound(&mut self, group: GroupId, label: LabelId, bound: Box<QueueBound>) {
        if let Some(queue) = find_queue(&mut self.groups[group], label) {
            queue.lower_bound = Some(bound);
        }
    }

    /// Iterates over the label and group name of each queue that has pending or building units.
    pub fn iter_named(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.named.iter().flat_map(|(label, groups)| groups.keys().map(move |it| (label, it)))
    }

    pub fn get_named(&self, label: &str, group: &str) -> Option<&NamedQueue> {
        self.named.get(label)?.get(group)
    }

    /// Returns the first unit of `queue`: feasible, then by priority, then by arrival.
    pub fn find_head(&self, queue: &NamedQueue) -> Option<&Arc<Unit>> {
        let sub_queues = queue.sub_queues.iter().map(|id| &self.sub_queues[*id as usize]);
        let first = sub_queues.min_by_key(|(key, it)| (Reverse(key.priority), it.head_position()));
        first.map(|(_, it)| it.head()).or_else(|| self.get_unit(queue.infeasible.first()?.1))
    }

    pub(super) fn get_or_create_sub_queue(
        &mut self,
        demand: &Demand,
        spec: &UnitSpec,
    ) -> SubQueueId {
        let has_limit = demand.limit.is_some();
        let key = SubQueueKey {
            label: spec.class.label_id,
            group: demand.group.clone(),
            priority: demand.priority,
            user: (!has_limit || !self.is_user_irrelevant_with_limit).then(|| demand.user.clone()),
            has_limit,
            feasible_hosts: Arc::clone(&spec.class.feasible),
            topology_key: demand.together.clone(),
        };
        *self.ids.entry(key).or_insert_with_key(|key| {
            let entry = (key.clone(), SubQueue::default());
            self.empty_count += 1;
            if let Some(id) = self.free_ids.pop() {
                self.sub_queues[id as usize] = entry;
                return id;
            }
            self.sub_queues.push(entry);
            (self.sub_queues.len() - 1) as SubQueueId
        })
    }

    /// Frees the ids of empty sub-queues once they are the majority. Must not run during a round.
    pub(super) fn collect_garbage(&mut self) {
        const MIN_EMPTY_COUNT: usize = 4096;
        if self.empty_count > MIN_EMPTY_COUNT.max(self.ids.len() / 2) {
            let is_empty =
                |id: SubQueueId| self.sub_queues[id as usize].1.head_position().is_none();
            self.free_ids.extend(self.ids.extract_if(|_, id| is_empty(*id)).map(|(_, id)| id));
            self.empty_count = 0;
        }
    }

    /// Adds `delta` pending units. An ask with no feasible host is added and removed whole.
    pub(super) fn adjust(
        &mut self,
        demand: &Demand,
        unit: &Arc<Unit>,
        weights: &[i64],
        delta: i64,
    ) {
        let is_pending = if unit.spec.has_feasible_host {
            self.adjust_sub_queue(unit, weights, delta) > 0
        } else {
            update_named(&mut self.named, unit.label(), &demand.group, |queue| {
                adjust_set(&mut queue.infeasible, (Reverse(unit.priority), unit.position()), delta);
            });
            delta > 0
        };
        match (is_pending, unit.ask) {
            (true, _) if delta < 0 => {}
            (true, 0) => self.first_units.insert(unit.demand, Arc::clone(unit)),
            (true, _) => _ = self.further_units.insert(unit.position(), Arc::clone(unit)),
            (false, 0) => _ = self.first_units.remove(&unit.demand),
            (false, _) => _ = self.further_units.remove(&unit.position()),
        }
    }

    pub(super) fn adjust_launching(&mut self, label: &Name, group: &Name, delta: i64) {
        update_named(&mut self.named, label, group, |queue| queue.building_count += delta);
    }

    /// Returns how many units of the ask remain pending.
    fn adjust_sub_queue(&mut self, unit: &Arc<Unit>, weights: &[i64], delta: i64) -> u32 {
        let (key, sub_queue) = &mut self.sub_queues[unit.sub_queue as usize];
        let old_head = sub_queue.head_position();
        let (pending_count, new_head) = (sub_queue.adjust(unit, delta), sub_queue.head_position());
        let (queues, label) = (&mut self.groups[unit.group], key.label);
        let index = queues.binary_search_by_key(&label, |it| it.label).unwrap_or_else(|index| {
            queues.insert(
                index,
                Queue { label, weight: weights[label as usize], ..Queue::default() },
            );
            index
        });
        let queue = &mut queues[index];
        queue.unit_count = queue.unit_count.saturating_add_signed(delta);
        queue.lower_bound = None;
        if old_head == new_head {
            return pending_count;
        }
        if old_head.is_some() != new_head.is_some() {
            update_named(&mut self.named, unit.label(), &key.group, |queue| {
                adjust_set(&mut queue.sub_queues, unit.sub_queue, delta);
            });
            self.empty_count = self.empty_count.saturating_add_signed(-delta.signum() as isize);
        }
        let get_first = |queue: &Queue| queue.sub_queues.first_key_value().map(|(k, v)| (*k, *v));
        let (old_first, priority) = (get_first(queue), Reverse(unit.priority));
        queue.sub_queues.extend(new_head.map(|position| ((priority, position), unit.sub_queue)));
        if let Some(position) = old_head {
            queue.sub_queues.remove(&(priority, position));
        }
        match get_first(queue) {
            None => _ = queues.remove(index),
            first if first == old_first => {}
            Some((_, id)) => {
                let Unit { spec, priority, .. } = &**self.sub_queues[id as usize].1.head();
                (queue.priority, queue.share) = (*priority, spec.share);
                queue.fitting_hosts =
                    spec.fits_all_feasible_hosts.then(|| Arc::clone(&spec.class.feasible));
            }
        }
        pending_count
    }
}

fn find_queue(queues: &mut [Queue], label: LabelId) -> Option<&mut Queue> {
    let index = queues.binary_search_by_key(&label, |queue| queue.label).ok()?;
    Some(&mut queues[index])
}

fn update_named(
    named: &mut BTreeMap<Name, BTreeMap<Name, NamedQueue>>,
    label: &Name,
    group: &Name,
    update: impl FnOnce(&mut NamedQueue),
) {
    let groups = named.entry(label.clone()).or_default();
    let queue = groups.entry(group.clone()).or_default();
    update(queue);
    if queue.sub_queues.is_empty() && queue.infeasible.is_empty() && queue.building_count == 0 {
        groups.remove(group);
        if groups.is_empty() {
            named.remove(label);
        }
    }
}
