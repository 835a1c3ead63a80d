//! Pending units in arrival order, with a search for the first one that is small enough.

use std::sync::Arc;

use super::{MinFrontier, Position, SearchPoint, Unit};
use crate::model::DemandId;

const FAN_OUT: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct SubQueue {
    /// Sorted by position. Slots with a count of 0 are removed once they are the majority.
    slots: Vec<Slot>,
    live_count: usize,
    /// The index of the first slot with a positive count.
    first: usize,
    /// A tree over the slots: `levels[0]` has a node for every `FAN_OUT` of them, and so on up to
    /// one root. It is built by the first search that needs it.
    levels: Vec<Vec<Node>>,
}

/// The position is repeated here so that finding a slot touches no unit.
#[derive(Clone, Debug)]
struct Slot {
    demand: DemandId,
    ask: u16,
    count: u32,
    unit: Arc<Unit>,
}

impl Slot {
    fn position(&self) -> Position {
        (self.demand, self.ask)
    }

    fn get_pending(&self) -> Option<(&Arc<Unit>, u32)> {
        (self.count > 0).then_some((&self.unit, self.count))
    }
}

#[derive(Clone, Debug, Default)]
struct Node {
    bound: MinFrontier,
    /// Whether units were removed since `bound` was computed, so that it may be too low.
    is_stale: bool,
}

impl SubQueue {
    pub fn head(&self) -> &Arc<Unit> {
        &self.slots[self.first].unit
    }

    /// Returns the first unit, with its pending count.
    pub fn get_first(&self) -> Option<(&Arc<Unit>, u32)> {
        self.slots.get(self.first)?.get_pending()
    }

    pub fn head_position(&self) -> Option<Position> {
        self.slots.get(self.first).map(Slot::position)
    }

    /// Adds `delta` pending units of `unit`, and returns how many are then pending.
    pub fn adjust(&mut self, unit: &Arc<Unit>, delta: i64) -> u32 {
        let slot = self.find_slot_index(unit.position());
        if self.slots.get(slot).is_none_or(|slot| slot.position() != unit.position()) {
            if slot < self.slots.len() {
                self.levels.clear();
            }
            let (demand, ask) = unit.position();
            self.slots.insert(slot, Slot { demand, ask, count: 0, unit: Arc::clone(unit) });
        }
        let before = self.slots[slot].count;
        let after = (i64::from(before) + delta) as u32;
        self.slots[slot].count = after;
        self.live_count = self.live_count + usize::from(after > 0) - usize::from(before > 0);
        self.first = self.first.min(slot);
        while self.slots.get(self.first).is_some_and(|slot| slot.count == 0) {
            self.first += 1;
        }
        if self.slots.len() > 2 * self.live_count + FAN_OUT {
            self.slots.retain(|slot| slot.count > 0);
            self.slots.shrink_to(4 * self.live_count + 2 * FAN_OUT);
            self.first = 0;
            self.levels.clear();
        } else {
            self.update_tree(slot, before);
        }
        after
    }

    /// Returns the first unit at or after `from`, with its pending count.
    pub fn get_next(&self, from: Position) -> Option<(&Arc<Unit>, u32)> {
        self.slots[self.find_start_index(from)..].iter().find_map(Slot::get_pending)
    }

    /// Returns the position of the first unit at or after `from`.
    pub fn get_next_position(&self, from: Position) -> Option<Position> {
        self.slots[self.find_start_index(from)..]
            .iter()
            .find(|slot| slot.count > 0)
            .map(Slot::position)
    }

    /// Lowers `bound` until it covers every pending unit.
    pub fn extend_bound(&mut self, bound: &mut MinFrontier) {
        if self.slots.len() <= FAN_OUT {
            let pending = self.slots.iter().filter_map(Slot::get_pending);
            return pending
                .for_each(|(unit, count)| bound.insert_approximate(&unit.to_point(count)));
        }
        self.build_tree();
        self.levels[self.levels.len() - 1][0]
            .bound
            .iter_points()
            .for_each(|point| bound.insert_approximate(point));
    }

    /// Returns the first unit at or after `from` that satisfies `predicate`, index must also hold
    /// for every point that is no larger on any axis.
    pub fn find(
        &mut self,
        from: Position,
        predicate: &dyn Fn(SearchPoint<'_>) -> bool,
    ) -> Option<(&Arc<Unit>, u32)> {
        let start = self.find_start_index(from);
        let slot = if self.slots.len() <= FAN_OUT {
            self.scan_slots(start..self.slots.len(), predicate)
        } else {
            self.build_tree();
            self.search_node(self.levels.len() - 1, 0, start, predicate)
        }?;
        self.slots[slot].get_pending()
    }

    fn find_start_index(&self, position: Position) -> usize {
        match self.head_position() {
            Some(head) if head < position => self.find_slot_index(position),
            _ => self.first,
        }
    }

    fn find_slot_index(&self, position: Position) -> usize {
        match (self.head_position(), self.slots.last()) {
            (Some(head), _) if head == position => self.first,
            (_, Some(last)) if last.position() < position => self.slots.len(),
            _ => self.slots.partition_point(|slot| slot.position() < position),
        }
    }

    fn scan_slots(
        &self,
        mut slots: std::ops::Range<usize>,
        predicate: &dyn Fn(SearchPoint<'_>) -> bool,
    ) -> Option<usize> {
        slots.find(|slot| {
            self.slots[*slot]
                .get_pending()
                .is_some_and(|(unit, count)| predicate(SearchPoint(&unit.to_point(count))))
        })
    }

    fn search_node(
        &mut self,
        level: usize,
        node: usize,
        start: usize,
        predicate: &dyn Fn(SearchPoint<'_>) -> bool,
    ) -> Option<usize> {
        if !self.levels[level][node].bound.iter_points().any(|point| predicate(SearchPoint(point)))
        {
            return None;
        }
        let children = self.get_children(level, node);
        let mut children = children.start.max(start / FAN_OUT.pow(level as u32))..children.end;
        let found = match level {
            0 => self.scan_slots(children, predicate),
            _ => children.find_map(|child| self.search_node(level - 1, child, start, predicate)),
        };
        if found.is_none() && self.levels[level][node].is_stale {
            self.levels[level][node] = self.compute_node(level, node);
        }
        found
    }

    fn get_children(&self, level: usize, node: usize) -> std::ops::Range<usize> {
        let below = if level == 0 { self.slots.len() } else { self.levels[level - 1].len() };
        node * FAN_OUT..below.min((node + 1) * FAN_OUT)
    }

    fn compute_node(&self, level: usize, node: usize) -> Node {
        let (mut bound, mut is_stale) = (MinFrontier::default(), false);
        for child in self.get_children(level, node) {
            if level > 0 {
                let below = &self.levels[level - 1][child];
                below.bound.iter_points().for_each(|point| bound.insert_approximate(point));
                is_stale |= below.is_stale;
            } else if let Some((unit, count)) = self.slots[child].get_pending() {
                bound.insert_approximate(&unit.to_point(count));
            }
        }
        Node { bound, is_stale }
    }

    /// Adds levels until one node covers all the slots.
    fn build_tree(&mut self) {
        while self.levels.last().is_none_or(|top| top.len() > 1) {
            let below = self.levels.last().map_or(self.slots.len(), Vec::len);
            let nodes =
                (0..below.div_ceil(FAN_OUT)).map(|node| self.compute_node(self.levels.len(), node));
            self.levels.push(nodes.collect());
        }
    }

    fn update_tree(&mut self, slot: usize, count_before: u32) {
        let Slot { count, unit, .. } = &self.slots[slot];
        let mut node = slot;
        let point = (*count > 0 && !self.levels.is_empty()).then(|| unit.to_point(*count));
        for level in &mut self.levels {
            node /= FAN_OUT;
            if node == level.len() {
                level.push(Node::default());
            }
            level[node].is_stale |= count_before > 0;
            if let Some(point) = &point {
                level[node].bound.insert_approximate(point);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{decide::placement::Placer, model::Resources, state::State};

    fn build_unit(id: u64, size: [i64; 2]) -> Arc<Unit> {
        let mut spec =
            Placer::new(&State::default()).build_spec(&"any".into(), Resources::default(), None);
        spec.size = size.into_iter().collect();
        Arc::new(Unit { demand: DemandId(id), ..Unit::new_warm(spec) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_tree_finds_what_a_scan_finds(steps in prop::collection::vec((0..4_u8, 0..100_i64, 0..100_i64, 0..1000_usize), 900)) {
            let mut sub_queue = SubQueue::default();
            let mut units: Vec<(Arc<Unit>, bool)> = Vec::new();
            for (kind, x, y, index) in steps {
                let index = index % units.len().max(1);
                match units.get_mut(index) {
                    Some((unit, is_pending)) if kind == 0 => {
                        *is_pending = !*is_pending;
                        sub_queue.adjust(unit, if *is_pending { 1 } else { -1 });
                    }
                    _ => {
                        // Sizes that trade one axis for the other make the widest frontiers.
                        units.push((build_unit(units.len() as u64, [x, 100 - x + y / 20]), true));
                        sub_queue.adjust(&units[units.len() - 1].0, 1);
                    }
                }
                let fits = |size: &[i64]| size[0] <= y && size[1] <= 101 - y;
                let mut rest = units[index..].iter();
                let expected = rest.find(|(unit, is_pending)| *is_pending && fits(&unit.spec.size)).map(|(unit, _)| unit.demand);
                let found = sub_queue.find((DemandId(index as u64), 0), &|point| fits(point.size()));
                prop_assert_eq!(found.map(|(unit, _)| unit.demand), expected);
            }
        }
    }
}
