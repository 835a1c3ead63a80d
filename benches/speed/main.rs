//! `make bench`: seeded workloads, timed through the interface that a user calls.
//!
//! Arguments pick suites by name. `docs/performance.md` has the method and today's figures.

mod harness;
mod load;
mod peers;
mod reading;
mod server;
mod shapes;
mod targets;
mod workloads;

use self::harness::Report;

type Suite = fn(&mut Report);

const SUITES: &[(&str, Suite)] = &[
    ("round", targets::round),
    ("backlog", load::backlog),
    ("trace", targets::trace),
    ("long-log", targets::long_log),
    ("serve", load::demands),
    ("shapes", shapes::rounds),
    ("histories", shapes::histories),
    ("read-log", reading::long_log),
    ("read-state", reading::large_state),
];

fn main() {
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let mut report = Report::start();
    for (name, suite) in SUITES {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            suite(&mut report);
        }
    }
}
