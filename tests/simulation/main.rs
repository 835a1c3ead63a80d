//! A seeded simulation of the real engine on real SQLite, with every feature mixed.
//! [`outcomes`] adds timed workloads in memory, under the same environment variables.
//!
//! `FAIRLOG_SEED` picks the first seed, and further seeds are run until there have been
//! `FAIRLOG_STEPS` steps or `FAIRLOG_FAILURES` failures. A failure prints its seed and writes its
//! script. The first script that fails each check is shrunk, for at most `FAIRLOG_SHRINK_SECONDS`,
//! and can be copied to `fixtures/regressions`.

mod failure;
mod fit;
mod injected;
mod ledger;
mod outcomes;
mod promises;
mod run;
mod script;
mod seeds;
mod shrink;
mod world;

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use self::{
    failure::capture_failure,
    run::{STEPS_PER_SEED, play_script, play_seed},
    script::Script,
    seeds::{play_seeds, read_setting},
    shrink::shrink_script,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[test]
fn every_invariant_holds_after_every_step() {
    let failures = play_seeds(|seed| {
        let directory = tempfile::tempdir().unwrap();
        let store_path = directory.path().join(format!("seed-{seed}.db"));
        let mut script = Script::default();
        match capture_failure(|| play_seed(seed, &store_path, &mut script)) {
            Ok(step_count) => (step_count, None),
            Err(failure) => {
                let directory = directory.keep();
                println!("FAIRLOG_SEED={seed} failed at {failure}\nIts store is in {directory:?}");
                script.comment = failure.format_summary();
                let script_path = store_path.with_extension("jsonl");
                (STEPS_PER_SEED, Some((script, script_path, failure.location)))
            }
        }
    });
    // The script of an injected defect is of no use.
    let is_injected = std::env::var_os("FAIRLOG_FAIL_POINT").is_some();
    let shrink_timeout = Duration::from_secs(read_setting("FAIRLOG_SHRINK_SECONDS").unwrap_or(60));
    let mut shrunk_locations = BTreeSet::new();
    for (script, script_path, location) in &failures {
        let mut script = script.clone();
        if !is_injected && shrunk_locations.insert(location) {
            script = shrink_script(script, location, shrink_timeout);
        }
        fs::write(script_path, script.to_string()).unwrap();
        println!("{script_path:?} fails at {location} in {} steps", script.steps.len());
    }
    assert!(failures.is_empty(), "{} seeds failed", failures.len());
}

#[test]
fn every_regression_script_passes() {
    let script_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/regressions");
    let script_paths: BTreeSet<_> =
        fs::read_dir(&script_directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!script_paths.is_empty(), "{script_directory:?} has no scripts");
    let mut failures = Vec::new();
    for path in script_paths {
        let script: Script = fs::read_to_string(&path)
            .unwrap()
            .parse()
            .unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let directory = tempfile::tempdir().unwrap();
        if let Err(failure) =
            capture_failure(|| play_script(&script, &directory.path().join("run.db")))
        {
            let directory = directory.keep();
            failures.push(format!("{path:?} failed at {failure}\nIts store is in {directory:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
