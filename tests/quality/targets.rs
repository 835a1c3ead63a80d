//! Collects measurements, so that one missed target does not hide the others.

use std::{fmt::Debug, ops::RangeBounds};

#[derive(Default)]
pub struct Targets {
    misses: Vec<String>,
}

impl Targets {
    pub fn check(
        &mut self,
        case: &str,
        metric: &str,
        value: f64,
        target: impl RangeBounds<f64> + Debug,
    ) {
        let line = format!("{case}: {metric} is {value:.3}, expected {target:.3?}");
        if target.contains(&value) {
            println!("ok   {line}");
        } else {
            println!("MISS {line}");
            self.misses.push(line);
        }
    }

    #[track_caller]
    pub fn assert_all_met(self) {
        assert!(self.misses.is_empty(), "missed targets:\n{}", self.misses.join("\n"));
    }
}
