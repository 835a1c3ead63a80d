//! Users: their turns, their limits, and groups ranked by recent use.

use super::*;

fn all_ask(pool: &Pool, users: &[&str], flags: &str) {
    for user in users {
        pool.ok(&format!("demand slot -n 20 --user {user} --no-round {flags}"));
    }
    pool.ok("round");
}

#[test]
fn a_factor_scales_a_users_turns() {
    let pool = pool_of(12, "policy: {user-factors: {bob: 3}}");
    all_ask(&pool, &["ann", "bob"], "");
    assert_eq!(in_use_by(&pool, "user"), "ann=9 bob=3");
}

#[test]
fn the_most_specific_user_limit_applies() {
    let pool = pool_of(
        40,
        "groups:
  - name: lab
    user-limits: {ann: {ceiling: {cpu: 7}}, '@interns': {ceiling: {cpu: 4}}, '*': {ceiling: {cpu: 3}}}
policy: {teams: {interns: [ann, ida, ivo]}}",
    );
    all_ask(&pool, &["ann", "bob", "cat", "ida", "ivo"], "--group lab.sub");
    assert_eq!(in_use_by(&pool, "user"), "ann=7 bob=3 cat=3 ida=2 ivo=2");
    assert_eq!(cause(&pool, "lab.sub"), "quota groups[lab].user-limits[ann]");
}

#[test]
fn a_limit_on_running_demands_lets_a_started_one_finish() {
    for order in ["fair", "fifo"] {
        let pool = pool_of(
            10,
            &format!("policy: {{order: {order}, user-limits: {{ann: {{max-running: 1}}}}}}"),
        );
        for user in ["ann", "ann", "bob"] {
            pool.ok(&format!("demand slot -n 2 --user {user} --no-round"));
        }
        pool.ok("round");
        assert_eq!(in_use_by(&pool, "id"), "1=2 3=2", "{order}");
        pool.ok("cancel d1");
        assert_eq!(in_use_by(&pool, "id"), "2=2 3=2", "{order}");
    }
}

#[test]
fn fair_share_lets_an_idle_group_catch_up_until_the_past_fades() {
    for (order, pause, split) in [
        ("fair", "0s", "a=5 b=5"),
        ("fair-share", "0s", "b=10"),
        ("fair-share", "1h", "a=3 b=7"),
        ("fair-share", "2d", "a=5 b=5"),
    ] {
        let groups = "[{name: a, share: 0.5}, {name: b, share: 0.5}]";
        let pool =
            pool_of(10, &format!("groups: {groups}\npolicy: {{order: {order}, half-life: 1h}}"));
        ask(&pool, &[("a", 10)]);
        pool.pass("1d");
        pool.ok("cancel d1");
        pool.pass(pause);
        ask(&pool, &[("a", 20), ("b", 20)]);
        assert_eq!(in_use(&pool), split, "{order} after {pause}");
    }
}

#[test]
fn fair_share_ranks_parents_before_their_children() {
    let pool = pool_of(
        12,
        "groups:
  - {name: a, share: 0.5}
  - {name: a.x, share: 0.5}
  - {name: a.y, share: 0.5}
  - {name: b, share: 0.25}
  - {name: c, share: 0.25, accept-surplus: false}
policy: {order: fair-share}",
    );
    ask(&pool, &[("a.x", 20), ("b", 20)]);
    assert_eq!(in_use(&pool), "a.x=8 b=4");
}
