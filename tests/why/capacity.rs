//! What `why` says of held and free capacity covers the whole wait, weighted by time.

use serde_json::{Value, json};

use crate::common::Pool;

const ONE_HOST: &str = "
hosts: [{name: box, capacity: {gpu: 8}}]
labels: [{name: job, resources: {gpu: 1}}]";

fn import_jobs(jobs: &str, arguments: &str) -> Pool {
    let pool = Pool::in_real_time();
    pool.file("jobs.csv", jobs);
    pool.file("hosts.csv", "name,cpu,gpu\nn1,8,2\nn2,8,2\nn3,8,2\nn4,8,2\n");
    pool.ok(&format!("import jobs.csv {arguments}"));
    pool
}

/// Returns the user, `duration_s` and share in percent of each holder.
fn list_holders(response: &Value) -> Vec<(&str, u64, f64)> {
    let holders = response["scene"]["holders"].as_array().unwrap().iter();
    let holders = holders.map(|holder| {
        let percent = (holder["share"].as_f64().unwrap() * 1000.0).round() / 10.0;
        (holder["user"].as_str().unwrap(), holder["duration_s"].as_u64().unwrap(), percent)
    });
    holders.collect()
}

#[test]
fn the_holder_of_most_of_a_wait_is_named_although_it_ended_first() {
    let workload = "at,label,user,group,gpu,duration
0,job,ann,a,7,10h
0,job,cy,a,1,36060
60,job,ben,b,8,1h";
    let pool = Pool::simulated(ONE_HOST, workload);
    let texts = [
        "User ann held 7 of 8 gpu for 9h 59m of the 10h",
        "nothing was free on the one host that could serve it for 9h 59m of the 10h",
        "list grants --at 1970-01-01T05:01:00Z",
    ];
    for subject in ["d3", "job", "b", "--user ben", "--resource gpu"] {
        let response = pool.blames(subject, "capacity", &texts);
        assert_eq!(list_holders(&response), [("ann", 35940, 87.4), ("cy", 36000, 12.5)]);
        let scene = &response["scene"];
        assert_eq!(scene["holders"][0]["resources"], json!({"gpu": 7}));
        assert_eq!(scene["free"], json!({"gpu": 0.012}));
        assert_eq!(scene["exhausted_s"], 35940);
    }
}

#[test]
fn the_handover_at_the_end_of_an_imported_wait_is_not_reported_as_free_capacity() {
    let pool = import_jobs(
        "id,label,host,submit,start,end
1,build,agent1,2026-03-02 09:00:00,2026-03-02 09:00:01,2026-03-02 09:30:00
2,build,agent1,2026-03-02 09:01:00,2026-03-02 09:30:20,2026-03-02 09:50:00",
        "",
    );
    for subject in ["build", "d2"] {
        let texts = ["It needs slots=1, and nothing was free", "held 1 of 1 slots for 29m of"];
        let scene = &pool.blames(subject, "capacity", &texts)["scene"];
        assert_eq!((&scene["free"], &scene["exhausted_s"]), (&json!({"slots": 0}), &json!(1740)));
    }
}

#[test]
fn successive_holders_of_an_ongoing_wait_in_a_live_store_are_weighted() {
    let pool = Pool::new(ONE_HOST);
    pool.ok("demand job --user ann --resource gpu=6");
    pool.ok("demand job --user cy --resource gpu=2");
    pool.ok("demand job --user ben --resource gpu=8");
    let mut last_grant = 1;
    for (grant, duration, user) in
        [(3, "2h", "bob"), (4, "1h", "ann"), (5, "4h", "dee"), (6, "1h", "bob")]
    {
        pool.pass(duration);
        pool.ok(&format!("demand job --user {user} --resource gpu=6 --priority 9 --no-round"));
        pool.ok(&format!("release {last_grant}"));
        last_grant = grant;
    }
    pool.pass("2h");
    let texts = ["still does", "User ann held 6 of 8 gpu for 6h of the 10h"];
    let response = pool.blames("d3", "capacity", &texts);
    let expected =
        [("ann", 21600, 45.0), ("cy", 36000, 25.0), ("bob", 10800, 22.5), ("dee", 3600, 7.5)];
    assert_eq!(list_holders(&response), expected);
    let response = pool.blames("--user ben --since 3h", "capacity", &["and nothing was free"]);
    let expected = [("bob", 7200, 50.0), ("cy", 10800, 25.0), ("dee", 3600, 25.0)];
    assert_eq!(list_holders(&response), expected);
}

#[test]
fn separate_waits_add_up_and_the_time_between_them_does_not_count() {
    let workload = "at,label,user,gpu,duration
0,job,ann,8,3h
0,job,ben,8,1m
20000,job,idle,8,9h
60000,job,bob,8,2h
60000,job,ben,8,1m
70000,job,bob,8,2h
70000,job,ben,8,1m";
    let pool = Pool::simulated(&format!("{ONE_HOST}\npolicy: {{order: fifo}}"), workload);
    let response = pool.blames("job", "capacity", &["User bob held 8 of 8 gpu for 4h of the 7h"]);
    assert_eq!(list_holders(&response), [("bob", 14400, 57.1), ("ann", 10800, 42.9)]);
}

#[test]
fn a_gang_reports_the_mean_free_capacity_of_only_the_hosts_that_could_serve_it() {
    let pool = Pool::new(
        "hosts:
  - {name: big, count: 2, capacity: {gpu: 4}}
  - {name: small, capacity: {gpu: 2}}
labels: [{name: job, resources: {gpu: 4}}]",
    );
    pool.ok("demand job --user ann");
    pool.ok("demand job --user bob");
    pool.ok("demand job --user cy --resource gpu=2");
    pool.ok("demand job --user ben -n 2 --gang");
    pool.pass("1h");
    pool.ok("release 1");
    pool.pass("3h");
    let texts = [
        "It needs 2 units of gpu=4 at once",
        "On average over the 4h, there was gpu=3 free on the 2 hosts that could serve it",
        "too few had enough gpu",
        "User bob held 4 of 8 gpu for all of the 4h",
    ];
    let response = pool.blames("d4", "capacity", &texts);
    assert_eq!(list_holders(&response), [("bob", 14400, 50.0), ("ann", 3600, 12.5)]);
}

#[test]
fn each_shortage_and_fragmentation_has_its_own_duration() {
    let pool = Pool::new(
        "hosts: [{name: n, count: 2, capacity: {cpu: 8, memory: 8Gi}}]
labels:
  - {name: job, resources: {cpu: 4, memory: 4Gi}}
  - {name: compute, resources: {cpu: 6}}
  - {name: cache, resources: {memory: 6Gi}}",
    );
    for (label, host) in [("compute", 1), ("compute", 2), ("cache", 2)] {
        pool.ok(&format!("demand {label} --on n-{host}"));
    }
    pool.ok("demand job");
    pool.pass("3h");
    pool.ok("release 2");
    pool.pass("1h");
    let texts = ["on none enough cpu for 3h, and not all that it needs in one place for 1h"];
    let scene = &pool.blames("d4", "capacity", &texts)["scene"];
    assert_eq!(scene["shortage_s"], json!({"cpu": 10800}));
    assert_eq!((&scene["short_of"], &scene["fragmented_s"]), (&json!(["cpu"]), &json!(3600)));
    assert_eq!(scene["free"], json!({"cpu": 5.5, "memory": 10_u64 << 30}));
}

#[test]
fn a_config_revision_during_the_wait_keeps_the_earlier_totals() {
    let pool = Pool::new(ONE_HOST);
    pool.ok("demand job --user ann --resource gpu=8");
    pool.ok("demand job --user ben --resource gpu=8");
    pool.pass("3h");
    // `cpu` sorts before `gpu`, so it also changes the axis of `gpu`.
    pool.apply("hosts: [{name: box, capacity: {cpu: 4, gpu: 12}}]");
    pool.pass("1h");
    let texts = ["for 3h of the 4h. In the other 1h, gpu=4 was free", "on average 8 of 9 gpu"];
    let response = pool.blames("d2", "capacity", &texts);
    assert_eq!(list_holders(&response), [("ann", 14400, 88.9)]);
}

#[test]
fn a_label_whose_first_demand_changes_reports_the_mean_request() {
    let workload = "at,label,user,gpu,duration
0,job,ann,8,3h
0,job,ben,8,1h
0,job,cy,4,1h";
    let pool = Pool::simulated(&format!("{ONE_HOST}\npolicy: {{order: fifo}}"), workload);
    let response = pool.blames("job", "capacity", &["Its first demand needed gpu=7 on average"]);
    assert_eq!(response["scene"]["wanted"], json!({"gpu": 8}));
}

#[test]
fn a_group_is_described_by_the_label_that_waited_longest_however_many_waited_before() {
    let hosts = (0..12).map(|n| format!("{{name: h{n}, capacity: {{slots: 1}}, labels: [l{n}]}}"));
    let labels = (0..12).map(|n| format!("{{name: l{n}, resources: {{slots: 1}}}}"));
    let [hosts, labels] = [hosts.collect::<Vec<_>>(), labels.collect()].map(|it| it.join(", "));
    let mut workload = "at,label,user,group,duration\n".to_owned();
    // Each wait of l11 is shorter than those of the other labels, but it has three.
    for (slot, label) in (0..12).chain([11, 11]).enumerate() {
        let (at, duration) = (slot * 4000, if label == 11 { 1801 } else { 3601 });
        workload += &format!("{at},l{label},u{label},ops,{duration}\n");
        workload += &format!("{},l{label},ben,lab,1\n", at + 1);
    }
    let config = format!("hosts: [{hosts}]\nlabels: [{labels}]\npolicy: {{order: fifo}}");
    let texts = ["For l11 it needs slots=1", "for all of the 1h 30m that it waited for l11"];
    let response = Pool::simulated(&config, &workload).blames("lab", "capacity", &texts);
    assert_eq!(list_holders(&response), [("u11", 5400, 100.0)]);
}

#[test]
fn a_groups_use_under_its_ceiling_is_weighted() {
    let config = format!("{ONE_HOST}\ngroups: [{{name: lab, share: 1, ceiling: {{gpu: 4}}}}]");
    let workload = "at,label,user,group,gpu,duration
0,job,ann,lab.x,3,3h
0,job,cy,lab,1,4h
1,job,ben,lab,4,1h";
    let pool = Pool::simulated(&config, workload);
    pool.blames("d3", "quota", &["Group lab had gpu=3.25 on average over the 3h 59m"]);
}

#[test]
fn the_hold_and_the_outage_of_most_of_a_wait_are_named_first() {
    let config = "
hosts: [{name: h, count: 2, capacity: {gpu: 1}}]
labels: [{name: job, resources: {gpu: 1}}]";
    let pool = Pool::new(config);
    pool.ok("demand job -n 3");
    pool.ok("hold g2 --reason long");
    pool.pass("9h");
    pool.ok("hold g1 --reason short");
    pool.ok("unhold g2");
    pool.pass("1h");
    let texts = ["but for 1 hold at a time", "g2 on h-2", "(long) for 9h of the 10h", "release g1"];
    pool.blames("job", "held", &texts);

    let pool = Pool::new(config);
    pool.ok("demand job --on h-1");
    pool.ok("drain h-2 --reason long");
    pool.ok("demand job");
    pool.pass("9h");
    pool.ok("drain h-1 --reason short");
    pool.pass("1h");
    let texts = ["h-2 was drained from 2026-01-01T00:00:00Z (long) and h-1", "for 1h of the 10h"];
    pool.blames("d2", "host-down", &texts);
}

#[test]
fn a_wait_of_no_duration_reports_the_present_holders() {
    let pool = Pool::new(ONE_HOST);
    pool.ok("demand job --user ann --resource gpu=6");
    pool.ok("demand job --user ben --resource gpu=4");
    let texts = ["There was gpu=2 free", "User ann held 6 of 8 gpu (label job).", "at r3: job for"];
    assert_eq!(list_holders(&pool.blames("job", "capacity", &texts)), [("ann", 0, 75.0)]);
}

#[test]
fn import_and_why_divide_a_multi_host_job_alike() {
    // Ann's 6 GPUs count as 2 on each of 4 hosts. Ben's 2 parts need a host each, so the 8 free
    // CPUs of one host do not start him.
    let header = "id,label,user,cpu,gpu,nodes,host,submit,start,end";
    for jobs in [
        "1,job,ann,4,6,4,n[1-4],0,0,3660\n2,job,ben,1,0.5,1,n1,60,3660,4000",
        "1,job,ann,24,0,3,n[1-3],0,0,3660\n2,job,ben,2,0,2,n[1-2],60,3660,4000",
    ] {
        let pool = import_jobs(&format!("{header}\n{jobs}"), "--hosts hosts.csv");
        for subject in ["job", "d2", "--user ben"] {
            let response = pool.blames(subject, "capacity", &[]);
            assert_eq!(list_holders(&response), [("ann", 3600, 75.0)], "{jobs}");
        }
    }
}

#[test]
fn jobs_on_no_named_host_count_against_all_hosts_of_their_label() {
    let pool = import_jobs(
        "id,label,user,cpu,submit,start,end
1,job,ann,8,0,0,7200
2,job,ann,8,0,0,7200
3,job,bob,8,0,0,7200
4,job,cy,6,0,0,5400
5,job,ben,4,0,7200,9000",
        "--hosts hosts.csv",
    );
    for subject in ["job", "d5"] {
        let response = pool.blames(subject, "capacity", &["There was cpu=2 free on the 4 hosts"]);
        assert_eq!(response["scene"]["cause_s"], 5400);
        let expected = [("ann", 7200, 50.0), ("bob", 7200, 25.0), ("cy", 5400, 14.1)];
        assert_eq!(list_holders(&response), expected);
    }
}

#[test]
fn the_reservation_of_most_of_a_wait_is_named_although_another_came_first() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 8}}]
labels: [{name: small, resources: {cpu: 2}}, {name: big, resources: {cpu: 8}}]
policy: {order: fifo}",
    );
    pool.ok("demand small -n 3 --limit 5h");
    pool.ok("demand big --limit 1h");
    pool.ok("demand big --limit 1h");
    pool.ok("demand small --limit 9h");
    pool.pass("1h");
    pool.ok("cancel d2");
    pool.pass("3h");
    for subject in ["small", "d4"] {
        pool.blames(subject, "reserved", &["reserved for d3 (big) for 3h of the 4h"]);
    }
}
