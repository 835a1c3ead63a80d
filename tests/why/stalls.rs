//! Stalled grants that the log alone shows, with no server.

use fairlog::{
    decide::Request,
    engine::{Clock, Engine, Transaction},
    model::GrantId,
};
use serde_json::json;

use crate::{common::Pool, says};

fn create_pool(server_count: u32) -> Pool {
    Pool::new(&format!(
        "hosts: [{{name: cloud, capacity: {{servers: {server_count}}}, driver: true}}]
labels: [{{name: vm, resources: {{servers: 1}}}}, {{name: other, resources: {{servers: 1}}}}]"
    ))
}

#[test]
fn a_delete_is_stalled_after_ten_minutes_and_is_remembered() {
    let pool = create_pool(1);
    pool.ok("demand other");
    pool.ok("release g1");
    pool.ok("demand vm");
    pool.pass("5m");
    assert_eq!(pool.blames("vm", "capacity", &[])["scene"]["stalled_count"], 0);
    pool.pass("55m");
    pool.blames("vm", "capacity", &["blocked by 1 stalled grant", "The delete of g1 on cloud"]);
    assert_eq!(pool.json("why vm --fix")["fixes"], json!([]));

    let clock = Clock::Fixed("2026-01-01T01:00:00Z".parse().unwrap());
    let delete = |transaction: &mut Transaction<'_>| {
        transaction.submit(&"driver".into(), Request::Deleted(GrantId(1)))?;
        transaction.round(&"driver".into())
    };
    Engine::open(&pool.path("fairlog.db"), clock).unwrap().transact(delete).unwrap();
    pool.pass("1m");
    let why = pool.blames("vm", "capacity", &["was slow or failing"]);
    let stalled = &why["scene"]["stalled_grants"][0];
    assert_eq!((&stalled["duration_s"], &stalled["ongoing"]), (&json!(3600), &json!(false)));
    assert_eq!(pool.json("why vm --fix")["fixes"], json!([]));
}

#[test]
fn one_stalled_grant_does_not_explain_a_long_queue() {
    let pool = create_pool(20);
    pool.ok("demand other -n 20");
    pool.ok("release g1");
    pool.ok("demand vm -n 10");
    pool.pass("1h");
    let why = pool.blames("vm", "capacity", &["Some capacity was kept by 1 stalled grant"]);
    assert_eq!(why["scene"]["blocked_by_stall"], false);
    let fix = pool.ok("why vm --fix");
    says(&fix, "cloud with servers=25");
    says(&fix, "The delete of g1");
}
