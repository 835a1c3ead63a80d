//! Numbers, amounts and lengths of time, as schedulers and spreadsheets write them.

use std::borrow::Cow;

use crate::{
    Error, Result,
    import::text::not,
    model::{Span, limits, parse_quantity, scale_of},
};

/// What a bare number in a column counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unit {
    /// Seconds, cores, bytes or devices.
    #[default]
    Base,
    /// Thousandths of those.
    Milli,
    /// This many of those.
    Times(f64),
}

impl Unit {
    pub const MEBIBYTES: Self = Self::Times((1 << 20) as f64);

    /// Schedulers count memory in powers of two, whatever they call them.
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "s" | "sec" | "secs" | "seconds" | "bytes" | "cores" | "utc" => Self::Base,
            "ms" | "milli" | "millis" | "millicores" => Self::Milli,
            "min" | "mins" | "minutes" => Self::Times(60.0),
            "h" | "hours" => Self::Times(3_600.0),
            "kb" | "kib" => Self::Times(1024.0),
            "mb" | "mib" => Self::MEBIBYTES,
            "gb" | "gib" => Self::Times(f64::from(1 << 30)),
            _ => return None,
        })
    }

    pub fn apply(self, number: f64) -> f64 {
        match self {
            Self::Base => number,
            Self::Milli => number / 1000.0,
            Self::Times(times) => number * times,
        }
    }
}

/// Whether a history's cell is one of the many ways to say nothing.
pub fn is_unknown(text: impl AsRef<[u8]>) -> bool {
    const WORDS: [&str; 14] = [
        "",
        "-",
        "-1",
        "unknown",
        "none",
        "null",
        "(null)",
        "undefined",
        "invalid",
        "n/a",
        "#n/a",
        "nan",
        "nat",
        "0001-01-01T00:00:00Z",
    ];
    WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text.as_ref()))
}

/// The members of `a,b`, `a|b` or `['a', 'b']`.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    let members =
        text.split([',', ';', '|']).map(|member| member.trim_matches([' ', '[', ']', '"', '\'']));
    members.filter(|member| !member.is_empty())
}

/// Whether the mark in a number such as `1,200` could either group its digits or start a fraction.
pub fn could_be_grouped(text: &str) -> bool {
    let Some((whole, rest)) = text.split_once([',', '.']) else { return false };
    let is_digits = whole.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_digit());
    is_digits && rest.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
}

pub fn ambiguous(text: &str) -> Error {
    let (grouped, fraction) = (text.replace([',', '.'], ""), text.replace(',', "."));
    Error::bad_input(format!("`{text}` could be {grouped} or {fraction}"))
        .hint("save it with commas between cells, decimal points and no thousands separators")
}

/// Rewrites `1.234,5`, `1,234.5` and `1 234,5` with a point alone.
fn with_point(text: &str) -> Result<Cow<'_, str>> {
    const GAPS: [char; 4] = [' ', '\'', '\u{a0}', '\u{202f}'];
    let is_mark = |c: char| c == ',' || c == '.' || GAPS.contains(&c);
    let is_plain = !text.contains(|c| c != '.' && is_mark(c)) && text.matches('.').count() < 2;
    if is_plain || !text.trim_start_matches('-').chars().all(|c| c.is_ascii_digit() || is_mark(c)) {
        return Ok(text.into());
    }
    let last = text.rfind([',', '.']).filter(|at| text.matches(&text[*at..=*at]).count() == 1);
    let (whole, fraction) = last.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
    if could_be_grouped(text) {
        return Err(ambiguous(text));
    }
    if whole.split(is_mark).skip(1).any(|group| group.len() != 3) {
        return Err(not("a number", text));
    }
    let point = if fraction.is_empty() { "" } else { "." };
    Ok(format!("{}{point}{fraction}", whole.replace(is_mark, "")).into())
}

/// The number that the cell is, if it is nothing more.
pub fn bare_number(text: &str) -> Result<Option<f64>> {
    let parse = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    Ok(match parse(text) {
        None if !text.contains(':') => parse(&with_point(text)?),
        number => number,
    })
}

/// A whole number, which a spreadsheet may have saved as `4.0`.
pub fn whole<T: TryFrom<i64>>(text: &str) -> Result<T> {
    let number = bare_number(text)?.filter(|number| number.fract() == 0.0);
    let number = number.ok_or_else(|| not("a whole number", text))?;
    T::try_from(number as i64).map_err(|_| not("in range", text))
}

/// A code or id that a spreadsheet or a data frame may have saved as `7.0`.
pub fn without_zero_fraction(text: &str) -> &str {
    text.strip_suffix(".0").unwrap_or(text)
}

pub fn yes_or_no(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(not("true or false", text)),
    }
}

/// An amount of `resource` in its smallest unit.
pub fn amount(resource: &str, text: &str, unit: Unit) -> Result<i64> {
    match bare_number(text)? {
        Some(number) if unit != Unit::Base => scaled(resource, unit.apply(number), text),
        Some(number) if text.contains(|c: char| !c.is_ascii_digit()) => {
            parse_quantity(resource, &number.to_string())
        }
        _ => parse_quantity(resource, text),
    }
}

/// A number of cores, devices or bytes in the resource's smallest unit.
pub fn scaled(resource: &str, number: f64, text: &str) -> Result<i64> {
    let amount = (number * scale_of(resource) as f64).round();
    let in_range = (0.0..=limits::QUANTITY as f64).contains(&amount);
    in_range.then_some(amount as i64).ok_or_else(|| not(&format!("an amount of {resource}"), text))
}

/// Reads `90`, `1h30m`, `PT1H30M`, Slurm's `1-02:03:04` and `03:04`, HTCondor's `1+02:03:04` and
/// Python's `1 day, 2:03:04`.
pub fn span(text: &str, unit: Unit) -> Result<Span> {
    if let Some(number) = bare_number(text)? {
        return Span::from_secs_f64(unit.apply(number));
    }
    match clock_seconds(text) {
        Some(seconds) => Span::from_secs_f64(seconds),
        None => {
            (text.strip_prefix("PT").map_or_else(|| text.parse(), |iso| iso.to_lowercase().parse()))
                .map_err(|_| not("a length of time, such as 90, 15m or 1-12:00:00", text))
        }
    }
}

fn clock_seconds(text: &str) -> Option<f64> {
    let (days, clock) = match text.split_once(['-', '+', ' ']) {
        Some((days, rest)) => {
            let clock = rest.trim_start_matches(['d', 'a', 'y', 's', ',', ' ']);
            (Some(days.parse::<u32>().ok()?), clock)
        }
        None => (None, text),
    };
    let parts = clock.split(':').map(|part| part.parse::<f64>().ok().filter(|part| *part >= 0.0));
    let seconds = match (days, &parts.collect::<Option<smallvec::SmallVec<_, 3>>>()?[..]) {
        (_, [hours, minutes, seconds]) => hours * 3_600.0 + minutes * 60.0 + seconds,
        (Some(_), [hours, minutes]) => hours * 3_600.0 + minutes * 60.0,
        (Some(_), [hours]) => hours * 3_600.0,
        (None, [minutes, seconds]) => minutes * 60.0 + seconds,
        _ => return None,
    };
    Some(f64::from(days.unwrap_or(0)) * 86_400.0 + seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_read_in_every_spelling() {
        for text in ["93784", "1-02:03:04", "1+02:03:04", "26:03:04", "1 day, 2:03:04", "PT26H3M4S"]
        {
            assert_eq!(span(text, Unit::Base), Ok(Span::from_secs(93_784)), "{text}");
        }
        for (text, seconds) in
            [("03:04", 184), ("2-12", 216_000), ("1-00:30", 88_200), ("1h 5m", 3_900)]
        {
            assert_eq!(span(text, Unit::Base), Ok(Span::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn grouped_digits_are_read_unless_they_could_be_a_fraction() {
        for text in ["1.234,5", "1,234.5", "1 234,5", "1234,5", "1.2345E3"] {
            assert_eq!(bare_number(text), Ok(Some(1234.5)), "{text}");
        }
        assert_eq!(bare_number("1,234,567"), Ok(Some(1_234_567.0)));
        assert_eq!(bare_number("0,125"), Ok(Some(0.125)));
        assert_eq!(bare_number("1,234").unwrap_err().message, "`1,234` could be 1234 or 1.234");
    }
}
