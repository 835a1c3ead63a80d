//! `why` and `bisect`, on histories with one cause planted among distractions.

mod bisect;
mod capacity;
mod causes;
#[path = "../common/mod.rs"]
mod common;
mod cures;
mod preemption;
mod properties;
mod reservations;
mod stalls;
mod start_estimate;
mod subjects;

use common::Pool;
use serde_json::Value;

/// Two slots that two labels want 4:1.
const CI: &str = "
hosts:
  - {name: cloud, capacity: {servers: 2}}
labels:
  - {name: precise, resources: {servers: 1}, weight: 4}
  - {name: f20, resources: {servers: 1}}
";

impl Pool {
    /// `why`, which must name `cause`, split the waiting whole, and say each of `texts`.
    #[track_caller]
    fn blames(&self, subject: &str, cause: &str, texts: &[&str]) -> Value {
        let (answer, screen) =
            (self.json(&format!("why {subject}")), self.ok(&format!("why {subject}")));
        assert_eq!(answer["cause"], cause, "{screen}");
        let shares =
            answer["causes"].as_array().unwrap().iter().map(|share| millis(&share["seconds"]));
        assert_eq!(shares.sum::<i64>(), millis(&answer["waited_s"]));
        assert!(screen.lines().count() <= 28, "more than a screen:\n{screen}");
        texts.iter().for_each(|text| says(&screen, text));
        answer
    }
}

fn millis(seconds: &Value) -> i64 {
    (seconds.as_f64().unwrap() * 1000.0).round() as i64
}

/// Checks for `text`, wherever the lines were wrapped.
#[track_caller]
fn says(screen: &str, text: &str) {
    let unwrapped = screen.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(unwrapped.contains(text), "expected `{text}` in:\n{screen}");
}

/// A slot comes free every ten minutes for six hours. After two of them the order goes from `fair`
/// to `proportional`, in revision 4 of 7. Grant N is made at minute 10 (N - 2).
fn order_changed() -> Pool {
    let pool = Pool::new(CI);
    pool.ok("demand precise -n 90 --no-round");
    pool.ok("demand f20 -n 20");
    for step in 1..=36 {
        pool.pass("10m");
        pool.ok(&format!("release g{step}"));
        let change = match step {
            3 => "hosts[cloud].attributes.zone=a",
            8 => "policy.half-life=2d",
            12 => "policy.order=proportional",
            13 => "labels[precise].weight=5",
            14 => "policy.max-hold-age=1d",
            30 => "policy.patience=2m",
            _ => continue,
        };
        pool.ok(&format!("apply --set {change}"));
    }
    pool
}
