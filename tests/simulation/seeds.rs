//! Runs consecutive seeds on every core, as far as the environment variables ask.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub fn read_setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|error| panic!("{name}={text}: {error}")))
}

/// Calls `play_seed` from `FAIRLOG_SEED` on, until the step counts that it returns add up to
/// `FAIRLOG_STEPS` or `FAIRLOG_FAILURES` seeds have failed. `FAIRLOG_SEED` alone plays one seed.
/// Returns the failures in the order of their seeds.
pub fn play_seeds<E: Send>(play_seed: impl Fn(u64) -> (u64, Option<E>) + Sync) -> Vec<E> {
    let (first_seed, min_step_count) =
        match (read_setting("FAIRLOG_SEED"), read_setting("FAIRLOG_STEPS")) {
            (Some(seed), None) => (seed, 1),
            (seed, step_count) => (seed.unwrap_or(1), step_count.unwrap_or(1_500)),
        };
    let max_failure_count = read_setting("FAIRLOG_FAILURES").unwrap_or(20) as usize;
    let (next_seed, step_count) = (AtomicU64::new(first_seed), AtomicU64::new(0));
    let failures = Mutex::new(Vec::new());
    let run_worker = || {
        while step_count.load(Relaxed) < min_step_count
            && failures.lock().unwrap().len() < max_failure_count
        {
            let seed = next_seed.fetch_add(1, Relaxed);
            let (seed_step_count, failure) = play_seed(seed);
            step_count.fetch_add(seed_step_count, Relaxed);
            failures.lock().unwrap().extend(failure.map(|failure| (seed, failure)));
        }
    };
    std::thread::scope(|scope| {
        let core_count = std::thread::available_parallelism().unwrap().get();
        for _ in 0..core_count.min(min_step_count as usize) {
            scope.spawn(run_worker);
        }
    });
    println!("{} steps in {} seeds", step_count.into_inner(), next_seed.into_inner() - first_seed);
    let mut failures = failures.into_inner().unwrap();
    failures.sort_by_key(|(seed, _)| *seed);
    failures.into_iter().map(|(_, failure)| failure).collect()
}
