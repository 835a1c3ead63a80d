//! Plain replay and verify, on sound logs and on logs with a fault planted.

use fairlog::{
    event::{Event, Granted, Record},
    model::{Resources, Span},
};

use crate::{
    common::Pool,
    story::{self, TWO_SLOTS, eventful},
};

/// Writes the log again with a sound chain, as a forger or a faulty planner would.
fn rewrite(pool: &Pool, change: impl FnOnce(&mut Vec<Record>)) {
    let mut records = story::records(&pool.path("fairlog.db"));
    change(&mut records);
    records.iter_mut().zip(1..).for_each(|(record, seq)| record.seq = seq);
    story::write(&pool.path("fairlog.db"), records);
}

fn grant(records: &mut [Record], id: u64) -> &mut Granted {
    let mut grants = records.iter_mut().filter_map(|record| match &mut record.event {
        Event::Granted(granted) => Some(granted),
        _ => None,
    });
    grants.find(|granted| granted.grant.0 == id).unwrap()
}

#[test]
fn a_sound_log_replays_whole_or_in_part() {
    let pool = eventful();
    let all = pool.json("replay");
    assert_eq!(all["rounds"].to_string(), pool.one("select count(*) from rounds"));
    assert_eq!(all["differing"], 0);
    assert_eq!(pool.json("replay --since r2 --until r5")["rounds"], 3);
    assert_eq!(pool.json("replay --since 2026-01-01T00:10 --until 2026-01-01T00:25")["rounds"], 3);
    pool.run("replay --since r5 --until r2").says(2, "after the end at");
    pool.run("verify").says(0, "the log is sound");
}

#[test]
fn a_changed_decision_is_shown_with_both_sides_and_called_damage() {
    let pool = eventful();
    let seq = pool.one("select seq from grants where id = 6");
    pool.tamper(&format!(
        "UPDATE events SET body = json_set(body, '$.wait_s', 7) WHERE seq = {seq}"
    ));
    let place = format!("event {seq} is not as it was written");
    pool.run("replay")
        .says(1, "1 difference")
        .says(1, "for d2 after 7s")
        .says(1, "for d2 after 50m")
        .says(1, &place);
    pool.run("verify").says(1, &place);
    pool.run("export out.jsonl").says(1, &place);
    pool.run("backup copy.db").says(1, &place);
}

#[test]
fn other_rules_are_told_from_damage_and_from_forgery() {
    let pool = eventful();
    let age = |records: &mut Vec<Record>| {
        for record in records {
            if let Event::Round(round) = &mut record.event {
                round.rules_version = 999;
            }
        }
    };
    rewrite(&pool, age);
    pool.run("replay").says(0, "all as recorded");
    rewrite(&pool, |records| grant(records, 1).choice = None);
    pool.run("replay").says(1, "rules version 999").says(1, "runner_up");

    let pool = eventful();
    rewrite(&pool, |records| grant(records, 1).choice = None);
    pool.run("replay").says(1, "rewritten with its chain");
}

#[test]
fn a_missing_event_and_a_lost_end_are_found() {
    let pool = eventful();
    let (head, end) = (
        pool.json("verify")["head"].as_str().unwrap().to_owned(),
        pool.one("select max(seq) from events"),
    );
    pool.ok("cancel d5");
    pool.ok(&format!("verify --head {head}"));
    let later = pool.json("verify")["head"].as_str().unwrap().to_owned();
    pool.tamper(&format!(
        "DELETE FROM events WHERE seq > {end}; DELETE FROM commits WHERE last_seq > {end}"
    ));
    pool.ok("verify");
    pool.run(&format!("verify --head {later}")).says(1, "cut short or rewritten");
    pool.tamper("DELETE FROM events WHERE seq = 9");
    pool.run("verify").says(1, "event 9 is missing");
    pool.run("replay").expect(1);
}

#[test]
fn verify_notices_each_broken_promise_under_a_sound_chain() {
    let config = "
hosts: [{name: a, capacity: {cpu: 4, gpu: 2}}, {name: b, capacity: {cpu: 4}, labels: [other]}]
labels: [{name: job, resources: {cpu: 1, gpu: 1}}, {name: other, resources: {cpu: 1}}]
";
    type Plant = fn(&mut Vec<Record>);
    let plants: [(Plant, &str); 6] = [
        (
            |log| grant(log, 2).resources = Resources::from_iter([("cpu".into(), 3500)]),
            "takes a to 4.5 cpu, and it has 4",
        ),
        (|log| grant(log, 2).assignment = grant(log, 1).assignment.clone(), "takes more of device"),
        (|log| grant(log, 2).host = "b".into(), "which does not serve job"),
        (|log| grant(log, 2).host = "c".into(), "which is not in the config"),
        (|log| grant(log, 2).wait_s = Some(Span::from_secs(9)), "waited 9s, not 0s"),
        (
            |log| log.retain(|record| record.event.grant().is_none_or(|id| id.0 != 2)),
            "gang d1 started with 1 of its units still waiting",
        ),
    ];
    for (plant, finding) in plants {
        let pool = Pool::new(config);
        pool.ok("demand job -n 2 --gang");
        rewrite(&pool, plant);
        pool.run("verify").says(1, finding);
    }
}

#[test]
fn verify_notices_a_grant_beyond_each_kind_of_cap() {
    let config = "
hosts: [{name: a, capacity: {cpu: 9}}]
labels: [{name: job, resources: {cpu: 1}}]
groups: [{name: Lab, share: 1}, {name: Lab.x, share: 1}]
policy: {teams: {staff: [ann, bob]}}
";
    let caps = [
        ("groups[Lab].ceiling={cpu: 3}", "takes Lab to 3 cpu, and groups[Lab] allows 2"),
        ("groups[Lab].max-running=3", "gives Lab 3 running demands, and groups[Lab] allows 2"),
        ("policy.max-running=3", "gives the pool 3 running demands"),
        ("groups[Lab].user-limits={'@staff': {ceiling: {cpu: 3}}}", "takes @staff to 3 cpu"),
        ("policy.user-limits={'*': {max-running: 2}}", "gives ann 2 running demands"),
    ];
    for (cap, finding) in caps {
        let pool = Pool::new(config);
        pool.ok("demand job --group lab.x.y --user ann");
        pool.run_args(&["apply", "--set", cap]).expect(0);
        pool.ok("demand job --group root.Lab --user bob");
        pool.ok("demand job --group Lab.x --user ann");
        pool.ok("verify");
        rewrite(&pool, |records| {
            for record in records.iter_mut() {
                if let Event::Configured(it) = &mut record.event
                    && it.revision == 2
                {
                    let value = it.changes[0].value.as_mut().unwrap();
                    let lowered = value.to_string().replace('2', "1").replace('3', "2");
                    *value = lowered.parse().unwrap();
                }
            }
        });
        pool.run("verify").says(1, finding).says(1, "1 fault");
    }
}

#[test]
fn a_snapshot_that_lies_is_a_fault_and_one_that_is_unreadable_is_not() {
    let workload = |label: &str| {
        format!(
            "at,label,duration\n{}",
            (0..1200).map(|at| format!("{at},{label},1\n")).collect::<String>()
        )
    };
    let (pool, other) = (
        Pool::simulated(TWO_SLOTS, &workload("small")),
        Pool::simulated(TWO_SLOTS, &workload("large")),
    );
    assert_ne!(pool.json("verify")["snapshots"], 0);
    let theirs = other.path("fairlog.db").display().to_string();
    pool.tamper(&format!(
            "ATTACH '{theirs}' AS other; DELETE FROM snapshots; INSERT INTO snapshots SELECT * FROM other.snapshots"
        ),
    );
    pool.run("verify").says(1, "is not what the log folds to");
    pool.tamper("UPDATE snapshots SET body = x'00'");
    pool.run("verify").says(0, "only caches");
}
