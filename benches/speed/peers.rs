//! Other schedulers, timed in the same run where they are installed.
//!
//! `FAIRLOG_PEERS` names a folder of programs, one for each peer. Each runs its peer on the work
//! that `docs/performance.md` describes and prints, last, how many it did in a second.

use std::{path::PathBuf, process::Command};

/// The peer's rate beside ours, or nothing if it is not installed.
pub fn compare(peer: &str, args: &[&str], ours: f64) -> String {
    let program = std::env::var_os("FAIRLOG_PEERS").map(|folder| PathBuf::from(folder).join(peer));
    let Some(program) = program.filter(|program| program.exists()) else {
        return format!("{peer}: not installed");
    };
    let output = Command::new(program).args(args).output().unwrap();
    assert!(output.status.success(), "{peer}: {}", String::from_utf8_lossy(&output.stderr));
    let rate: f64 = String::from_utf8(output.stdout)
        .unwrap()
        .split_whitespace()
        .last()
        .unwrap()
        .parse()
        .unwrap();
    format!("{peer}: {rate:.1}/s; ours is {:.1} times that", ours / rate)
}
