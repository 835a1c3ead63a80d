//! Histories of other schedulers, imported and simulated.

mod audits;
#[path = "../common/mod.rs"]
mod common;
mod formats;
mod limits;
mod properties;
mod saved;
mod stores;

use common::{Pool, fixture};

/// A folder that holds every file of `fixtures/history`.
fn folder() -> Pool {
    let pool = Pool::in_real_time();
    for entry in std::fs::read_dir(fixture("history")).unwrap().map(Result::unwrap) {
        pool.file(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    pool
}

/// Such a folder, after one command.
fn after(command: &str) -> Pool {
    let pool = folder();
    pool.ok(command);
    pool
}

/// All that a store says of its jobs, for comparing with another's.
fn log(pool: &Pool) -> Vec<String> {
    pool.sql("select at, kind, body from events where kind not in ('created', 'configured')")
}
