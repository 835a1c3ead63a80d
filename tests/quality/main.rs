//! Measures the default policy against targets for waits, shares, utilization and packing.
//!
//! Each scenario generates a seeded workload, runs `fairlog simulate` and reads the SQL views.
//! `--nocapture` prints every measurement beside its target.

#[path = "../common/mod.rs"]
mod common;

mod easy;
mod fragmentation;
mod gpu_packing;
mod preemption;
mod random;
mod reservations;
mod shares;
mod targets;
mod trace;
mod utilization;
mod workload;
