//! Checks that a test detects the defects behind the crate's named fail points.

use std::process::Command;

/// Runs the tests of this executable that match `test_filter`, once with each fail point active.
/// Each run must fail, and print the message that is paired with its fail point.
pub fn assert_detected(test_filter: &str, effort: (&str, &str), fail_points: &[(&str, &str)]) {
    // A failed run keeps its store, which is of no use here.
    let store_directory = tempfile::tempdir().unwrap();
    let mut undetected = Vec::new();
    for (name, expected_message) in fail_points {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg(test_filter)
            .envs([("FAIRLOG_FAIL_POINT", *name), ("FAIRLOG_FAILURES", "3"), effort])
            .env("FAIRLOG_SHRINK_SECONDS", "0")
            .env("TMPDIR", store_directory.path())
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let is_detected = !output.status.success() && text.contains(expected_message);
        println!("{name}: {}", if is_detected { "detected" } else { "not detected" });
        if !is_detected {
            undetected
                .push(format!("{name}: expected a failure with `{expected_message}`:\n{text}"));
        }
    }
    assert!(undetected.is_empty(), "{}", undetected.join("\n"));
}
