//! Moments and lengths of time, both in whole milliseconds.

use std::{borrow::Cow, fmt, ops, str::FromStr};

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result, fault_injection::is_injected};

/// A moment, written as fixed-width ISO 8601 UTC text so that text order is time order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The start of 1970, where a workload that counts in seconds begins.
    pub const EPOCH: Self = Self(0);
    /// The last moment whose year has four digits.
    pub const MAX: Self = Self(253_402_300_799_999);

    /// The moment this many milliseconds after [`Self::EPOCH`], kept within it and [`Self::MAX`].
    pub fn from_millis(millis: i64) -> Self {
        Self(millis.clamp(0, Self::MAX.0))
    }

    /// Milliseconds since [`Self::EPOCH`].
    pub fn millis(self) -> i64 {
        self.0
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self::from_millis(time.timestamp_millis())
    }
}

impl From<Timestamp> for DateTime<Utc> {
    fn from(time: Timestamp) -> Self {
        Self::from_timestamp_millis(time.0).expect("a timestamp is always within chrono's range")
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&DateTime::from(*self).to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        DateTime::parse_from_rfc3339(text).map(|time| time.to_utc().into()).map_err(|_| {
            Error::bad_input(format!("`{text}` is not a time, such as 2026-03-01T14:30:00Z"))
        })
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Timestamp;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a time, such as 2026-03-01T14:30:00Z")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

impl JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A length of time, never negative. Written as seconds; read as seconds or as `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(i64);

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// Longer than any other.
    pub const MAX: Self = Self(i64::MAX);

    /// This many milliseconds, or zero if that is negative.
    pub const fn from_millis(millis: i64) -> Self {
        Self(if millis < 0 { 0 } else { millis })
    }

    /// This many seconds, or zero if that is negative.
    pub const fn from_secs(seconds: i64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    /// This many seconds to the nearest millisecond, if that is a length of time.
    pub fn from_secs_f64(seconds: f64) -> Result<Self> {
        let millis = (seconds * 1000.0).round();
        if (0.0..=i64::MAX as f64).contains(&millis) || is_injected("duration-range-unchecked") {
            Ok(Self(millis as i64))
        } else {
            Err(Error::bad_input(format!("{seconds} seconds is not a length of time")))
        }
    }

    /// The length in milliseconds.
    pub fn millis(self) -> i64 {
        self.0
    }

    /// The length in seconds.
    pub fn secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

/// Shows the two largest units, which is as much as a reader takes in: `2d 3h`, `4m 10s`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(i64, &str); 4] = [(86_400, "d"), (3_600, "h"), (60, "m"), (1, "s")];
        let seconds = self.0 / 1000;
        let text = match UNITS.windows(2).find(|pair| seconds >= pair[0].0) {
            Some(&[(large, large_unit), (small, small_unit)]) => match seconds % large / small {
                0 => format!("{}{large_unit}", seconds / large),
                rest => format!("{}{large_unit} {rest}{small_unit}", seconds / large),
            },
            _ if self.0 == 0 || seconds > 0 => format!("{seconds}s"),
            _ => format!("{}ms", self.0),
        };
        f.pad(&text)
    }
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Ok(seconds) = text.trim().parse() {
            return Self::from_secs_f64(seconds);
        }
        // To humantime it is months, and to most who type it, minutes.
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            let message =
                format!("the M of `{text}` could be minutes or months; write m or months");
            return Err(Error::bad_input(message));
        }
        let length = humantime::parse_duration(text).map_err(|_| {
            Error::bad_input(format!("`{text}` is not a length of time, such as 90, 15m or 2h30m"))
        })?;
        Self::from_secs_f64(length.as_secs_f64())
    }
}

impl From<Span> for std::time::Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0.unsigned_abs())
    }
}

impl Serialize for Span {
    /// Whole seconds stay integers, so that a sum of them in SQL is exact.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_i64(self.0 / 1000),
            _ => serializer.serialize_f64(self.secs_f64()),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Length;
        impl de::Visitor<'_> for Length {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a length of time, such as 90, 15m or 2h30m")
            }

            fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Span, E> {
                self.visit_f64(seconds as f64)
            }

            fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Span, E> {
                self.visit_f64(seconds as f64)
            }

            fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Span, E> {
                Span::from_secs_f64(seconds).map_err(E::custom)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(Length)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Seconds. Requests may also use text such as `2h30m`.",
            "type": ["number", "string"],
            "minimum": 0,
        })
    }
}

impl ops::Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self::from_millis(self.0.saturating_add(span.0))
    }
}

impl ops::Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self::from_millis(self.0 - span.0)
    }
}

/// The time from `earlier` to `self`, or zero if `earlier` is later.
impl ops::Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_millis(self.0 - earlier.0)
    }
}

impl ops::Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::Mul<i64> for Span {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self::from_millis(self.0.saturating_mul(times))
    }
}

impl std::iter::Sum for Span {
    fn sum<I: Iterator<Item = Self>>(spans: I) -> Self {
        spans.fold(Self::ZERO, ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_have_one_width_from_first_to_last() {
        assert_eq!(Timestamp::EPOCH.to_string(), "1970-01-01T00:00:00.000Z");
        let beyond = Timestamp::EPOCH + Span::from_secs(i64::MAX);
        assert_eq!(beyond.to_string(), "9999-12-31T23:59:59.999Z");
    }

    #[test]
    fn spans_read_and_show_as_people_write_them() {
        for (text, shown) in [
            ("0", "0s"),
            ("0.25", "250ms"),
            ("90", "1m 30s"),
            ("2h30m", "2h 30m"),
            ("49h 5m", "2d 1h"),
        ] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), shown);
        }
        for text in ["-1", "NaN", "inf", "soon", ""] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
