//! The liveness lock of a local `run`.

use crate::support::*;

#[test]
fn a_run_survives_the_deletion_of_the_lock_directory() {
    let pool = pool(GPU);
    let mut process = run(&pool, "gpu", &gated("job"));
    pid_in(&pool, "job.pid");
    std::fs::remove_dir_all(pool.path("fairlog.db-locks")).unwrap();
    pool.ok("round");
    assert_eq!(pool.one("select state from grants"), "in-use");

    // No process holds the grant in a copy of the store.
    pool.ok("backup copy.db");
    pool.ok("round --db copy.db");
    assert_eq!(pool.json("list grants --all --db copy.db")[0]["state"], "expired");

    pool.file("job.go", "");
    process.expect(0);
    assert_eq!(pool.one("select state from grants"), "released");
}
