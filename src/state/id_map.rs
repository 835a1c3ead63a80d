//! A map for ids that are given out in order.

use std::{collections::BTreeSet, ops::Index};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Ids to a page. Live ids cluster, so the table of pages is small enough to stay in the processor's
/// cache where a table of ids would not; and a lone old id costs only one page.
const PAGE: u64 = 32;

/// Values in order of id.
#[derive(Clone, Debug, PartialEq)]
pub struct IdMap<Id, Value> {
    pages: FxHashMap<u64, Page<Id, Value>>,
    /// The numbers of the pages, for going through them in order.
    numbers: BTreeSet<u64>,
    len: usize,
}

type Page<Id, Value> = Box<[Option<(Id, Value)>; PAGE as usize]>;

impl<Id, Value> Default for IdMap<Id, Value> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), numbers: BTreeSet::new(), len: 0 }
    }
}

fn place(id: impl Into<u64>) -> (u64, usize) {
    let id = id.into();
    (id / PAGE, (id % PAGE) as usize)
}

impl<Id: Copy + Into<u64>, Value> IdMap<Id, Value> {
    /// The value of an id.
    pub fn get(&self, id: &Id) -> Option<&Value> {
        let (page, slot) = place(*id);
        self.pages.get(&page)?[slot].as_ref().map(|(_, value)| value)
    }

    /// The same, to change.
    pub fn get_mut(&mut self, id: &Id) -> Option<&mut Value> {
        let (page, slot) = place(*id);
        self.pages.get_mut(&page)?[slot].as_mut().map(|(_, value)| value)
    }

    /// Whether an id has a value.
    pub fn contains_key(&self, id: &Id) -> bool {
        self.get(id).is_some()
    }

    /// Gives an id its value.
    pub fn insert(&mut self, id: Id, value: Value) {
        let (number, slot) = place(id);
        let page = self.pages.entry(number).or_insert_with(|| {
            self.numbers.insert(number);
            Box::new(std::array::from_fn(|_| None))
        });
        self.len += usize::from(page[slot].replace((id, value)).is_none());
    }

    /// Takes an id's value out.
    pub fn remove(&mut self, id: &Id) -> Option<Value> {
        let (number, slot) = place(*id);
        let page = self.pages.get_mut(&number)?;
        let (_, value) = page[slot].take()?;
        if page.iter().all(Option::is_none) {
            self.pages.remove(&number);
            self.numbers.remove(&number);
        }
        self.len -= 1;
        Some(value)
    }

    /// Each id with its value.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Id, &Value)> + Clone {
        self.pages_from(0)
    }

    /// Each id from some id on, with its value.
    pub fn range(&self, ids: std::ops::RangeFrom<Id>) -> impl Iterator<Item = (&Id, &Value)> {
        let start = place(ids.start);
        self.pages_from(start.0).skip_while(move |(id, _)| place(**id) < start)
    }

    /// Each id.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Id> + Clone {
        self.iter().map(|(id, _)| id)
    }

    /// Each value.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Value> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// Each value, to change, in no order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.pages.values_mut().flat_map(|page| page.iter_mut().flatten()).map(|(_, value)| value)
    }

    fn pages_from(&self, first: u64) -> impl DoubleEndedIterator<Item = (&Id, &Value)> + Clone {
        let pages = self.numbers.range(first..).map(|number| &self.pages[number]);
        pages.flat_map(|page| page.iter().flatten()).map(|(id, value)| (id, value))
    }

    /// How many ids have a value.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<Id: Copy + Into<u64>, Value> Index<&Id> for IdMap<Id, Value> {
    type Output = Value;

    fn index(&self, id: &Id) -> &Value {
        self.get(id).expect("the id is live")
    }
}

impl<Id: Copy + Into<u64> + Serialize, Value: Serialize> Serialize for IdMap<Id, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de, Id: Copy + Into<u64> + Deserialize<'de>, Value: Deserialize<'de>> Deserialize<'de>
    for IdMap<Id, Value>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut map = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|(id, value)| map.insert(id, value));
        Ok(map)
    }
}
