//! The things that a condition or a weigher can ask about a host or a unit.

use std::{borrow::Cow, fmt, str::FromStr};

use serde_json::Value;
use smallvec::SmallVec;

use super::Attributes;
use crate::{
    Error, Result,
    model::{Name, format_quantity, parse_quantity, scale_of, words},
};

words! {
    /// One way to measure a resource of a host.
    pub enum Amount {
        /// What it really has.
        Capacity = "capacity",
        /// What its grants and everything outside fairlog take.
        Used = "used",
        /// Its capacity, less its reserve and its use. Below zero when it is overcommitted.
        Free = "free",
        /// As `free`, with the host's overcommit.
        Room = "room",
    }
}

/// Something with a value for each host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// An attribute of the host or of one of its aggregates.
    Attribute(Name),
    /// `unit.NAME`: the unit's `label`, `group` or `user`, or one of its traits.
    Unit(Name),
    /// `host.name`, both whole and up to its first dot.
    Name,
    /// `host.aggregate`: the names of its aggregates.
    Aggregate,
    /// `host.free.memory`, or in a given unit, `host.free.memory/Mi`.
    Amount {
        /// Which measure.
        of: Amount,
        /// Of what.
        resource: Name,
        /// The unit, such as `Mi`, and how many make one of it.
        per: Option<(&'static str, i64)>,
    },
    /// `host.grants`: how many units are on it, with its guests.
    Grants,
    /// `host.launches`: how many of those are being launched.
    Launches,
    /// `host.failures`: how many launches have failed there lately.
    Failures,
    /// `host.usage`: the weighted fraction of it that is in use.
    Usage,
    /// `host.scarcity`: how often the hosts of the best-served label must be halved to leave as
    /// few as the worst-served label of this host has.
    Scarcity,
    /// `host.free-devices`: how many of its devices are wholly free.
    FreeDevices,
    /// `host.device-use`: for a unit that takes devices, 1 plus the fraction of the host's that
    /// are in use, or 0 if none is. For any other unit, -1 while the host has some to hand out.
    DeviceUse,
    /// `host.fragmentation`: how the unit would change the number of free devices there that recent
    /// demands could not use, from -1 to 1.
    Fragmentation,
    /// `host.contended-free`: 1 minus `host.usage` if a label that recently reserved hosts can use
    /// it, otherwise 0.
    ContendedFree,
    /// `host.together`: the neighbours there that the unit would like to be with.
    Together,
    /// `host.apart`: the neighbours there that the unit would like to avoid.
    Apart,
    /// `host.preferred`: how many of the label's and the demand's `prefers` it meets.
    Preferred,
    /// `host.alike.TRAIT`: the neighbours there with the unit's value of a trait. With a final
    /// `*`, the sum over all traits that begin so.
    Alike(Name),
}

const PLAIN: [(&str, Fact); 14] = [
    ("host.name", Fact::Name),
    ("host.aggregate", Fact::Aggregate),
    ("host.grants", Fact::Grants),
    ("host.launches", Fact::Launches),
    ("host.failures", Fact::Failures),
    ("host.usage", Fact::Usage),
    ("host.scarcity", Fact::Scarcity),
    ("host.free-devices", Fact::FreeDevices),
    ("host.device-use", Fact::DeviceUse),
    ("host.fragmentation", Fact::Fragmentation),
    ("host.contended-free", Fact::ContendedFree),
    ("host.together", Fact::Together),
    ("host.apart", Fact::Apart),
    ("host.preferred", Fact::Preferred),
];

const UNITS: [(&str, i64); 4] =
    [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("Ti", 1 << 40)];

impl Fact {
    /// Whether it keeps its value while the config stands.
    pub fn is_settled(&self) -> bool {
        matches!(
            self,
            Self::Attribute(_)
                | Self::Unit(_)
                | Self::Name
                | Self::Aggregate
                | Self::Amount { of: Amount::Capacity, .. }
        )
    }

    /// Whether it is a count of things, and so always whole.
    pub fn is_count(&self) -> bool {
        matches!(self, Self::Grants | Self::Launches | Self::Failures | Self::FreeDevices)
    }

    /// Whether it measures how well the host suits one particular unit.
    pub fn is_personal(&self) -> bool {
        matches!(self, Self::Together | Self::Apart | Self::Preferred | Self::Alike(_))
    }

    /// One of its values, as a person would write it.
    pub fn show(&self, value: &Scalar<'_>) -> String {
        match (self, value) {
            (Self::Amount { resource, per: None, .. }, Scalar::Number(number)) => {
                format_quantity(resource, libm::round(number * scale_of(resource) as f64) as i128)
            }
            _ => value.text().into_owned(),
        }
    }
}

impl FromStr for Fact {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(name) = text.strip_prefix("unit.") {
            return Ok(Self::Unit(name.into()));
        }
        let Some(rest) = text.strip_prefix("host.") else {
            return Ok(Self::Attribute(text.into()));
        };
        if let Some((_, fact)) = PLAIN.into_iter().find(|(name, _)| *name == text) {
            return Ok(fact);
        }
        let (head, tail) = rest.split_once('.').unwrap_or((rest, ""));
        match head.parse() {
            Ok(of) if !tail.is_empty() => {
                let (resource, unit) = tail.rsplit_once('/').unwrap_or((tail, ""));
                let per = UNITS.into_iter().find(|(name, _)| *name == unit);
                let resource = if per.is_some() { resource } else { tail };
                Ok(Self::Amount { of, resource: resource.into(), per })
            }
            _ if head == "alike" && !tail.is_empty() => Ok(Self::Alike(tail.into())),
            _ => {
                let amounts = Amount::ALL.iter().map(|of| format!("host.{of}.cpu"));
                let known = PLAIN.into_iter().map(|(name, _)| name.to_owned()).chain(amounts);
                Err(Error::bad_input(format!("there is no fact `{text}`")).suggest(text, known))
            }
        }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attribute(name) => f.write_str(name),
            Self::Unit(name) => write!(f, "unit.{name}"),
            Self::Amount { of, resource, per: None } => write!(f, "host.{of}.{resource}"),
            Self::Amount { of, resource, per: Some((unit, _)) } => {
                write!(f, "host.{of}.{resource}/{unit}")
            }
            Self::Alike(name) => write!(f, "host.alike.{name}"),
            _ => PLAIN
                .iter()
                .filter(|(_, fact)| fact == self)
                .try_for_each(|(name, _)| f.write_str(name)),
        }
    }
}

/// One value of a fact.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// A number.
    Number(f64),
    /// Text, or a boolean as its word.
    Text(&'a str),
}

/// All the values of a fact, or nothing if the host or unit lacks it.
pub type Reading<'a> = Option<SmallVec<Scalar<'a>, 2>>;

impl<'a> Scalar<'a> {
    /// `value`, unless it is null, a list or a map.
    pub fn of(value: &'a Value) -> Option<Self> {
        match value {
            Value::Number(number) => number.as_f64().map(Self::Number),
            Value::String(text) => Some(Self::Text(text)),
            Value::Bool(truth) => Some(Self::Text(if *truth { "true" } else { "false" })),
            _ => None,
        }
    }

    /// As text.
    pub fn text(&self) -> Cow<'a, str> {
        match *self {
            Self::Number(number) => number.to_string().into(),
            Self::Text(text) => text.into(),
        }
    }

    /// As a number, if it is one or spells one, such as `3.0`, `40Gi` or `500m`.
    pub fn number(&self) -> Option<f64> {
        let text = match *self {
            Self::Number(number) => return Some(number),
            Self::Text(text) => text.trim(),
        };
        let plain = text.parse::<f64>().ok().filter(|number| number.is_finite());
        plain.or_else(|| {
            let resource = if text.ends_with('m') { "cpu" } else { "memory" };
            let amount = text.starts_with(|c: char| c.is_ascii_digit()).then_some(text)?;
            Some(parse_quantity(resource, amount).ok()? as f64 / scale_of(resource) as f64)
        })
    }

    /// The smallest of `values`, if there are any and all are numbers, and whole if they must be.
    pub fn smallest(values: Reading<'_>, whole: bool) -> Option<f64> {
        let numbers = values?.into_iter().map(|value| value.number());
        let numbers = numbers.map(|number| number.filter(|n| !whole || libm::trunc(*n) == *n));
        numbers.reduce(|a, b| Some(a?.min(b?)))?
    }
}

/// Whether `text` is a decimal such as `3.10`, which as a number would be taken for version 3.1.
pub fn is_version(text: &str) -> bool {
    text.split_once('.').is_some_and(|(whole, fraction)| {
        [whole, fraction].iter().all(|part| part.parse::<u64>().is_ok())
            && fraction.ends_with('0')
            && fraction.contains(|digit| digit != '0')
    })
}

/// Reads an attribute. Dots in `name` may lead into maps.
pub fn attribute<'a>(attributes: &'a Attributes, name: &str) -> Reading<'a> {
    let nested = || {
        let (head, path) = name.split_once('.')?;
        path.split('.').try_fold(attributes.get(head)?, |value, key| value.get(key))
    };
    match attributes.get(name).or_else(nested)? {
        Value::Null => None,
        Value::Array(values) => Some(values.iter().filter_map(Scalar::of).collect()),
        value => Some(Scalar::of(value).into_iter().collect()),
    }
}
