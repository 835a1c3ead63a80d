//! Amounts of several resources.

use std::{borrow::Cow, cell::RefCell, fmt, hash::BuildHasher, sync::Arc};

use rustc_hash::FxBuildHasher;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};
use smallvec::SmallVec;

use super::{
    Name, check_name, limits,
    quantity::{UNLIMITED, format_quantity, parse_quantity, scale_of},
};
use crate::{Error, Result};

type Amounts = SmallVec<(Name, i64), 3>;

/// Amounts by resource, in name order and in each resource's smallest unit. Clones share storage,
/// and so mostly do equal values that were made apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(Option<Arc<Amounts>>);

impl Resources {
    /// The amount of `resource`, if it is named.
    pub fn get(&self, resource: &str) -> Option<i64> {
        self.iter().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    /// The amount of `resource`, or zero.
    pub fn amount(&self, resource: &str) -> i64 {
        self.get(resource).unwrap_or(0)
    }

    /// Each resource with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, i64)> + Clone {
        self.amounts().iter().map(|(name, amount)| (name, *amount))
    }

    /// Whether no resource is named.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// These amounts, except where `overrides` names the resource too.
    #[must_use]
    pub fn overridden_by(&self, overrides: &Self) -> Self {
        if overrides.is_empty() {
            self.clone()
        } else if self.iter().all(|(name, _)| overrides.get(name).is_some()) {
            overrides.clone()
        } else {
            let kept = self.amounts().iter().filter(|(name, _)| overrides.get(name).is_none());
            kept.chain(overrides.amounts()).cloned().collect()
        }
    }

    /// Refuses names and amounts beyond the limits.
    pub fn check(&self) -> Result<()> {
        if self.amounts().len() > limits::RESOURCES {
            let (count, limit) = (self.amounts().len(), limits::RESOURCES);
            return Err(Error::bad_input(format!("{count} resources; the limit is {limit}")));
        }
        for (name, amount) in self.iter() {
            check_name("resource", name)?;
            if !(0..=limits::QUANTITY).contains(&amount) {
                return Err(Error::bad_input(format!("the amount of {name} is out of range")));
            }
        }
        Ok(())
    }

    fn amounts(&self) -> &[(Name, i64)] {
        self.0.as_deref().map_or(&[], Amounts::as_slice)
    }
}

/// Where a resource is named twice, the later amount stands.
impl FromIterator<(Name, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, i64)>>(amounts: I) -> Self {
        let mut amounts: Amounts = amounts.into_iter().collect();
        if !amounts.is_sorted_by(|a, b| a.0 < b.0) {
            amounts.reverse();
            amounts.sort_by(|a, b| a.0.cmp(&b.0));
            amounts.dedup_by(|a, b| a.0 == b.0);
        }
        Self((!amounts.is_empty()).then(|| shared(amounts)))
    }
}

/// A million demands come in a few hundred sizes, and need not each have a copy of theirs.
fn shared(amounts: Amounts) -> Arc<Amounts> {
    const SLOTS: usize = 1 << 13;
    thread_local! {
        static LATEST: RefCell<Vec<Option<Arc<Amounts>>>> = RefCell::new(vec![None; SLOTS]);
    }
    let slot = FxBuildHasher.hash_one(&amounts) as usize % SLOTS;
    LATEST.with_borrow_mut(|latest| match &mut latest[slot] {
        Some(known) if **known == amounts => Arc::clone(known),
        other => Arc::clone(other.insert(Arc::new(amounts))),
    })
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, amount)) in self.iter().enumerate() {
            let gap = if index == 0 { "" } else { " " };
            write!(f, "{gap}{name}={}", format_quantity(name, amount))?;
        }
        Ok(())
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.amounts().len()))?;
        for (name, amount) in self.iter() {
            match scale_of(name) {
                _ if amount == limits::QUANTITY => map.serialize_entry(name, UNLIMITED)?,
                scale if amount % scale == 0 => map.serialize_entry(name, &(amount / scale))?,
                // A float holds every thousandth only so far; beyond that, text stays exact.
                _ if amount > 1 << 48 => map.serialize_entry(name, &format!("{amount}m"))?,
                scale => map.serialize_entry(name, &(amount as f64 / scale as f64))?,
            }
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ByName;
        impl<'de> de::Visitor<'de> for ByName {
            type Value = Resources;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("amounts by resource, such as {cpu: 8, memory: 32Gi}")
            }

            fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<Resources, M::Error> {
                let next = |map: &mut M| {
                    let Some(name) = map.next_key::<Name>()? else { return Ok(None) };
                    let amount = map.next_value_seed(AmountOf(&name))?;
                    Ok(Some((name, amount)))
                };
                std::iter::from_fn(|| next(&mut map).transpose()).collect()
            }
        }
        deserializer.deserialize_map(ByName)
    }
}

/// Reads one amount, whose unit depends on the resource named just before it.
struct AmountOf<'a>(&'a str);

impl<'de> de::DeserializeSeed<'de> for AmountOf<'_> {
    type Value = i64;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<i64, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl de::Visitor<'_> for AmountOf<'_> {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an amount of {}, such as 4 or 32Gi", self.0)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<i64, E> {
        match i64::try_from(number).ok().and_then(|n| n.checked_mul(scale_of(self.0))) {
            Some(amount) if amount <= limits::QUANTITY => Ok(amount),
            _ => self.visit_str(&number.to_string()),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<i64, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<i64, E> {
        // Most are a few thousandths of a core, and going through text would be slow.
        let scale = scale_of(self.0) as f64;
        match (number * scale).round() {
            amount if (0.0..1e15).contains(&amount) && amount / scale == number => {
                Ok(amount as i64)
            }
            _ => self.visit_str(&number.to_string()),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i64, E> {
        parse_quantity(self.0, text).map_err(E::custom)
    }
}

impl JsonSchema for Resources {
    fn schema_name() -> Cow<'static, str> {
        "Resources".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Amounts by resource: cpu in cores, gpu in devices, memory in bytes. \
                            Requests may also use text such as `32Gi`.",
            "type": "object",
            "additionalProperties": {"type": ["number", "string"], "minimum": 0},
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_amount_survives_json() {
        for amount in [0, 1, 333, 1000, 1001, (1 << 48) - 1, limits::QUANTITY - 1, limits::QUANTITY]
        {
            let before: Resources =
                [("cpu".into(), amount), ("memory".into(), amount)].into_iter().collect();
            let text = serde_json::to_string(&before).unwrap();
            assert_eq!(serde_json::from_str::<Resources>(&text).unwrap(), before, "{text}");
        }
    }
}
