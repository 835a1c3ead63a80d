//! Amounts of one resource, as people write them.
//!
//! In memory an amount is a whole number of the resource's smallest unit. In YAML, JSON and SQL it
//! is what a person would say: `cpu` in cores, `gpu` in devices, `memory` in bytes.

use super::limits;
use crate::{Error, Result, fault_injection::is_injected};

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Stands for [`limits::QUANTITY`], which no real use exhausts.
pub(super) const UNLIMITED: &str = "unlimited";
const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

/// How many of its smallest unit make one of `resource`: 1000 for `cpu`, `gpu` and typed GPUs such
/// as `gpu:a100`, which can be shared; 1 for all others.
pub fn scale_of(resource: &str) -> i64 {
    if matches!(resource, "cpu" | "gpu") || resource.starts_with("gpu:") { 1000 } else { 1 }
}

/// Whether amounts of `resource` are bytes, judging by its name.
pub fn is_measured_in_bytes(resource: &str) -> bool {
    ["memory", "disk", "storage"].iter().any(|word| resource.contains(word))
}

/// Reads `4`, `0.5`, `500m`, `1.5Gi`, `32GiB` or `10G` as an amount of `resource`.
pub fn parse_quantity(resource: &str, text: &str) -> Result<i64> {
    let fault = |why: &str| Error::bad_input(format!("`{text}` of {resource} {why}"));
    let malformed = || match scale_of(resource) {
        1 => fault("is not a quantity, such as 4, 512Mi or 1.5Gi"),
        _ => fault("is not a quantity, such as 4, 0.5 or 500m"),
    };
    let trimmed = text.trim();
    if trimmed == UNLIMITED {
        return Ok(limits::QUANTITY);
    }
    if trimmed.starts_with('-') {
        return Err(fault("is negative"));
    }
    let digits_end = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = trimmed.split_at(digits_end.unwrap_or(trimmed.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let suffix = suffix.trim_start();
    let power_in = |suffixes: [&str; 6]| {
        let bare = suffix.strip_suffix('B').unwrap_or(suffix);
        let bare = if bare == "K" { "k" } else { bare };
        suffixes.iter().position(|known| *known == bare).map(|index| index as u32 + 1)
    };
    let (times, over) = match (suffix, power_in(BINARY), power_in(DECIMAL)) {
        ("" | "B", ..) => (1, 1),
        // Allowed only where thousandths exist, or `memory: 1000m` would pass as one byte.
        ("m", ..) if scale_of(resource) > 1 => (1, 1000),
        (_, Some(power), _) => (1024_i128.pow(power), 1),
        (_, _, Some(power)) => (1000_i128.pow(power), 1),
        _ => return Err(malformed()),
    };
    let too_large = || fault("is too large");
    if whole.is_empty() && fraction.is_empty() || fraction.contains('.') {
        return Err(malformed());
    }
    let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| too_large())?;
    if is_injected("quantity-overflow") {
        _ = digits.strict_mul(times);
    }
    let scaled =
        digits.checked_mul(times * i128::from(scale_of(resource))).ok_or_else(too_large)?;
    let places = u32::try_from(fraction.len()).ok().and_then(|n| 10_i128.checked_pow(n));
    let divisor = places.and_then(|p| p.checked_mul(over)).ok_or_else(malformed)?;
    // 0.1Gi is not a whole number of bytes either, but nobody who writes it minds.
    if scaled % divisor != 0 && times == 1 {
        return Err(fault(match scale_of(resource) {
            1 => "is not a whole number",
            _ => "is finer than a thousandth",
        }));
    }
    i64::try_from(scaled / divisor).ok().filter(|n| *n <= limits::QUANTITY).ok_or_else(too_large)
}

/// Shows an amount of `resource` for a reader: `8`, `0.5`, `32Gi`, `29.4Gi`.
pub fn format_quantity(resource: &str, amount: impl Into<i128>) -> String {
    let amount = amount.into();
    if amount >= i128::from(limits::QUANTITY / 2) {
        return UNLIMITED.to_owned();
    }
    let is_bytes = is_measured_in_bytes(resource);
    let suffixes = BINARY.iter().zip(1..BINARY.len() as u32 + 1).rev();
    let mut sizes = suffixes.map(|(suffix, power)| (suffix, 1024_i128.pow(power)));
    match sizes.find(|(_, size)| amount.abs() >= *size) {
        Some((suffix, size)) if is_bytes => {
            format!("{}{suffix}", (amount as f64 / size as f64 * 100.0).round() / 100.0)
        }
        _ if scale_of(resource) == 1 => amount.to_string(),
        _ => (amount as f64 / scale_of(resource) as f64).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_exactly() {
        for (resource, text, amount) in [
            ("cpu", "0.5", 500),
            ("cpu", "500m", 500),
            ("cpu", "2k", 2_000_000),
            ("gpu", ".25", 250),
            ("memory", "1.5Gi", 3 << 29),
            ("memory", "32 GiB", 32 << 30),
            ("memory", "1G", 1_000_000_000),
            ("servers", "10.0", 10),
        ] {
            assert_eq!(parse_quantity(resource, text), Ok(amount), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_quantity_says_why() {
        for (resource, text, why) in [
            ("servers", "1.5", "not a whole number"),
            ("cpu", "0.0001", "finer than a thousandth"),
            ("cpu", "-1", "negative"),
            ("cpu", "7E", "too large"),
            ("cpu", "9999999999999999999999999999999999999999999", "too large"),
            ("memory", "1000m", "not a quantity"),
            ("cpu", "NaN", "not a quantity"),
            ("cpu", "1.2.3", "not a quantity"),
            ("cpu", "", "not a quantity"),
        ] {
            let error = parse_quantity(resource, text).unwrap_err();
            assert!(error.message.contains(why), "{text}: {error}");
        }
    }
}
