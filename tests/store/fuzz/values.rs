use std::{fmt::Debug, str::FromStr};

use fairlog::{
    Error,
    audit::At,
    model::{GrantId, Resources, Span, Timestamp, parse_quantity, placement::CpuSet},
};

use super::{fuzz, texts};

/// What is read must be shown in a form that is read as the same.
fn fuzz_both_ways<T: FromStr<Err = Error> + ToString + PartialEq + Debug>(
    samples: &[&str],
    times: u64,
) {
    fuzz(&texts(samples), times, |text| {
        let value: T = text.parse()?;
        assert_eq!(value.to_string().parse(), Ok(value));
        Ok(())
    });
}

#[test]
fn quantities() {
    for resource in ["cpu", "memory"] {
        fuzz(&texts(&["4", "2.0", "1.5Gi", "32 GiB", "10k", "unlimited"]), 20, |text| {
            let amounts =
                Resources::from_iter([(resource.into(), parse_quantity(resource, text)?)]);
            amounts.check().unwrap();
            let stored = serde_json::to_string(&amounts).unwrap();
            assert_eq!(serde_json::from_str::<Resources>(&stored).unwrap(), amounts);
            Ok(())
        });
    }
}

#[test]
fn lengths_of_time() {
    fuzz(&texts(&["90", "0.25", "1h 30m", "2days", "1y 3ms"]), 20, |text| {
        let span: Span = text.parse()?;
        assert!(span >= Span::ZERO && Timestamp::EPOCH + span >= Timestamp::EPOCH);
        assert!(!span.to_string().is_empty() && !text.contains("NaN"));
        serde_json::from_str::<Span>(&serde_json::to_string(&span).unwrap()).unwrap();
        Ok(())
    });
}

#[test]
fn moments() {
    fuzz_both_ways::<Timestamp>(&["2026-03-01T14:30:00Z", "1999-12-31T23:59:59.999+01:00"], 20);
    fuzz(
        &texts(&["r5", "e120", "7", "2026-03-01 14:30", "2026-03-01", "2h", "90m ago"]),
        20,
        |text| {
            text.parse::<At>()?.to_string().parse::<At>().unwrap();
            Ok(())
        },
    );
}

#[test]
fn ids() {
    fuzz_both_ways::<GrantId>(&["g34", "34"], 10);
}

#[test]
fn sets_of_cpus() {
    fuzz_both_ways::<CpuSet>(&["0-3,8", "0-15, ^4-7,^9"], 10);
}
