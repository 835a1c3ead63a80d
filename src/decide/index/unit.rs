//! A pending unit, with the fields that a round reads most.

use std::sync::Arc;

use smallvec::SmallVec;

use super::SubQueueId;
use crate::{
    decide::{
        placement::{FeasibleHostSet, UnitSpec},
        quota::{GroupId, ROOT},
    },
    model::{DemandId, Name, Span, Timestamp},
};

/// A demand and the index of one of its asks. Positions sort in arrival order.
pub type Position = (DemandId, u16);

/// Describes each pending unit of one ask, or of one label's warm pool.
#[derive(Debug)]
pub struct Unit {
    pub demand: DemandId,
    pub ask: u16,
    pub spec: Arc<UnitSpec>,
    pub group: GroupId,
    pub priority: i32,
    pub limit: Option<Span>,
    pub is_gang: bool,
    pub submitted_at: Timestamp,
    /// Meaningless for a warm unit, and for a unit with no feasible host.
    pub(super) sub_queue: SubQueueId,
}

impl Unit {
    /// Builds a unit of a warm pool. No live demand has its id, and every demand outranks it.
    pub fn new_warm(spec: UnitSpec) -> Self {
        Self {
            demand: DemandId::default(),
            ask: 0,
            spec: Arc::new(spec),
            group: ROOT,
            priority: i32::MIN,
            limit: None,
            is_gang: false,
            submitted_at: Timestamp::MAX,
            sub_queue: SubQueueId::MAX,
        }
    }

    pub fn is_warm(&self) -> bool {
        self.demand == DemandId::default()
    }

    /// Whether the two units belong to the same ask or the same gang.
    pub fn starts_with(&self, other: &Self) -> bool {
        self.demand == other.demand && (self.is_gang || self.ask == other.ask)
    }

    /// Whether free amounts alone decide if it fits a feasible host.
    pub fn is_size_only(&self) -> bool {
        self.spec.class.has_only_resource_constraints
    }

    pub fn label(&self) -> &Name {
        &self.spec.class.label
    }

    pub fn feasible_hosts(&self) -> &Arc<FeasibleHostSet> {
        &self.spec.class.feasible
    }

    pub fn position(&self) -> Position {
        (self.demand, self.ask)
    }

    /// Returns how many units must start together if `pending_count` are pending.
    pub fn count_simultaneous(&self, pending_count: u32) -> u32 {
        if self.is_gang { pending_count } else { 1 }
    }

    /// Returns its [`SearchPoint`] while `pending_count` units are pending.
    pub fn to_point(&self, pending_count: u32) -> SmallVec<i64, 6> {
        let limit = self.limit.map_or(i64::MAX, Span::millis);
        let count = self.count_simultaneous(pending_count).into();
        self.spec.size.iter().copied().chain([limit, count]).collect()
    }
}

/// What makes a unit harder to start than another in its sub-queue: its size, its limit in
/// milliseconds, and the number of units that must start together.
#[derive(Clone, Copy, Debug)]
pub struct SearchPoint<'a>(pub &'a [i64]);

impl<'a> SearchPoint<'a> {
    pub fn size(self) -> &'a [i64] {
        &self.0[..self.0.len() - 2]
    }

    pub fn limit(self) -> Option<Span> {
        let millis = self.0[self.0.len() - 2];
        (millis < i64::MAX).then(|| Span::from_millis(millis))
    }
}
