//! A store that is not as fairlog left it.

use crate::{CONFIG, Server, common::Pool, long_log};

fn short_log() -> Pool {
    let pool = Pool::new(CONFIG);
    (0..4).for_each(|_| _ = pool.ok("demand job"));
    pool
}

#[test]
fn verify_names_the_event_that_was_changed_deleted_or_moved() {
    let swap = "UPDATE events SET seq = 0 WHERE seq = 5; UPDATE events SET seq = 5 WHERE seq = 6; UPDATE events SET seq = 6 WHERE seq = 0";
    for (sql, place) in [
        ("UPDATE events SET actor = 'someone' WHERE seq = 6", "event 6"),
        ("UPDATE events SET body = replace(body, 'cloud', 'other') WHERE seq = 6", "event 6"),
        ("UPDATE events SET subject = 9 WHERE seq = 6", "event 6"),
        ("DELETE FROM events WHERE seq = 7", "event 7"),
        (swap, "event 5"),
        ("DELETE FROM events WHERE seq = 14", "event 14"),
        (
            "INSERT INTO events SELECT 99, at, kind, origin, actor, subject, demand, body FROM events WHERE seq = 5",
            "outside the chain",
        ),
    ] {
        let pool = short_log();
        pool.tamper(sql);
        pool.run("verify").says(1, place);
    }
}

#[test]
fn it_names_the_event_within_a_large_commit_too() {
    let pool = long_log();
    pool.tamper("UPDATE events SET body = body || ' ' WHERE seq = 7777");
    pool.run("verify").says(1, "event 7777");
}

#[test]
fn a_cut_off_tail_is_found_with_a_hash_noted_earlier() {
    let pool = short_log();
    let hash = pool.one("select hash from commits order by last_seq desc limit 1");
    assert!(pool.ok("verify").contains(&hash));
    pool.ok("demand job");
    pool.ok(&format!("verify --head {hash}"));
    pool.tamper("DELETE FROM events WHERE seq > 9; DELETE FROM commits WHERE last_seq > 9");
    pool.ok("verify");
    pool.run(&format!("verify --head {hash}")).says(1, "cut short");
}

#[test]
fn a_damaged_snapshot_is_rebuilt_without_fuss() {
    let pool = long_log();
    let status = pool.ok("status");
    pool.tamper("UPDATE snapshots SET body = cast(replace(cast(body AS TEXT), '\"servers\":2', '\"servers\":3') AS BLOB)",
    );
    let damaged = pool.one("select max(seq) from snapshots");
    let again = pool.run("status").expect(0);
    assert_eq!((again.out, again.err), (status, String::new()));
    pool.ok("demand job");
    assert_ne!(pool.one("select max(seq) from snapshots"), damaged);
    pool.ok("verify");
}

#[test]
fn nothing_is_appended_to_a_log_that_does_not_fold() {
    let pool = short_log();
    pool.tamper("UPDATE events SET body = '{' WHERE seq = 6");
    pool.run("demand job").says(1, "event 6");
    assert_eq!(pool.one("select count(*) from events where kind = 'demanded'"), "4");
}

#[test]
fn what_is_not_a_store_of_this_version_is_refused_and_untouched() {
    let (text, foreign, newer) = (Pool::empty(), Pool::empty(), short_log());
    text.file("fairlog.db", "a shopping list, and long enough to be taken for a header");
    foreign.tamper("CREATE TABLE events (what TEXT)");
    newer.tamper("PRAGMA user_version = 999");
    for (pool, message) in [
        (text, "is not a fairlog store"),
        (foreign, "is not a fairlog store"),
        (newer, "upgrade fairlog"),
    ] {
        pool.file("config.yaml", CONFIG);
        pool.file("work.csv", "label\njob\n");
        let before = std::fs::read(pool.path("fairlog.db")).unwrap();
        for command in
            ["status", "apply config.yaml", "demand job", "verify", "demo --db fairlog.db"]
        {
            pool.run(command).says(2, message);
        }
        pool.run("simulate work.csv --config config.yaml").expect(2);
        assert_eq!(std::fs::read(pool.path("fairlog.db")).unwrap(), before);
    }
}

#[test]
fn a_demo_never_replaces_an_operators_store() {
    let pool = short_log();
    pool.run("demo --db fairlog.db").says(2, "already exists");
    assert_eq!(pool.one("select count(*) from demands"), "4");
}

#[test]
fn a_running_server_stops_writing_once_a_newer_version_has_migrated_the_store() {
    let pool = Pool::in_real_time();
    pool.apply(CONFIG);
    let server = Server::start(pool.command().args(["serve", "--listen", "127.0.0.1:0"]));
    let demand = format!("demand job --server {}", server.url);
    pool.ok(&demand);
    pool.tamper("PRAGMA user_version = 999");
    pool.run(&demand).says(2, "upgrade fairlog");
}
