//! Bipartite matching by augmenting paths, for devices and NUMA cells.

use smallvec::SmallVec;

/// The slots that one item accepts, best first.
pub(in crate::decide::placement) type Candidates = SmallVec<u16, 16>;

/// The item matched to each slot.
#[derive(Clone, Debug)]
pub(in crate::decide::placement) struct Matching(SmallVec<Option<u16>, 16>);

impl Matching {
    pub fn new(slot_count: usize) -> Self {
        Self(std::iter::repeat_n(None, slot_count).collect())
    }

    /// Matches `item` to a slot, moving other items if needed. A matched item stays matched.
    pub fn add_item<'a>(&mut self, item: usize, candidates: &impl Fn(usize) -> &'a [u16]) -> bool {
        let mut visited: SmallVec<bool, 16> = std::iter::repeat_n(false, self.0.len()).collect();
        self.augment(item as u16, candidates, &mut visited)
    }

    fn augment<'a>(
        &mut self,
        item: u16,
        candidates: &impl Fn(usize) -> &'a [u16],
        visited: &mut [bool],
    ) -> bool {
        let slots = || candidates(item.into()).iter().map(|slot| usize::from(*slot));
        let slot = slots().find(|slot| self.0[*slot].is_none()).or_else(|| {
            slots().find(|&slot| {
                !std::mem::replace(&mut visited[slot], true)
                    && self.0[slot].is_some_and(|other| self.augment(other, candidates, visited))
            })
        });
        slot.inspect(|slot| self.0[*slot] = Some(item)).is_some()
    }

    /// Iterates over the matched `(slot, item)` pairs.
    pub fn iter_pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        let slots = self.0.iter().enumerate();
        slots.filter_map(|(slot, item)| Some((slot, usize::from((*item)?))))
    }

    /// Whether every slot is matched.
    pub fn is_full(&self) -> bool {
        self.0.iter().all(Option::is_some)
    }
}
