//! Each scheduler's export, with its quirks.

use crate::{after, folder, log};

const GRANTS: &str = "select d.foreign_id, g.host, g.state, g.wait_s, g.resources \
                      from grants g join demands d on d.id = g.demand order by 1, g.id";
const CAUSES: &str = "select label, cause, cast(sum(seconds) as integer) from waits group by 1, 2";

#[test]
fn sacct_gives_what_happened_and_accounts_for_every_row() {
    let pool = folder();
    let summary = &pool.json("import quirks.sacct")["summary"];
    assert_eq!((&summary["rows"], &summary["jobs"]), (&12.into(), &11.into()));
    let left_out = summary["left_out"].as_array().unwrap().iter();
    let left_out: Vec<_> =
        left_out.map(|each| format!("{} {}", each["reason"], each["lines"])).collect();
    assert_eq!(
        left_out,
        [
            r#""a step, which uses the room of its job" [3]"#,
            r#""column `Start` cannot be read" [13]"#,
            r#""the row is malformed" [14]"#,
        ]
    );
    assert_eq!(
        pool.sql(GRANTS),
        [
            r#"101|n01|released|10|{"cpu":8,"memory":8388608000}"#,
            r#"102|n02|expired|20|{"cpu":16,"memory":8589934592}"#,
            r#"103|n02|failed|1800|{"cpu":4,"memory":4194304000}"#,
            r#"105|n03|released|0|{"cpu":2,"memory":536870912}"#,
            r#"105|n03|in-use|120|{"cpu":2,"memory":536870912}"#,
            r#"106_1|n02|failed|5|{"cpu":1,"memory":104857600}"#,
        ]
    );
    assert_eq!(
        pool.sql("select foreign_id, state from demands where granted_at is null order by 1"),
        ["104|cancelled", "106_2|waiting", "106_3|waiting", "106_4|waiting", "107|waiting"]
    );
    pool.ok("status --at r2");
}

#[test]
fn time_before_a_job_was_eligible_is_no_queues_wait() {
    let pool = after("import quirks.sacct");
    // 10 s and 20 s before two starts, and ten minutes before a job gave up. Job 103 was not
    // eligible for the half hour before it started, and job 107 never was.
    assert_eq!(pool.one("select sum(seconds) = 630 from waits where group_name = 'bio'"), "1");
}

#[test]
fn a_job_on_two_nodes_is_one_grant_when_observed_and_a_gang_when_simulated() {
    let pool = after("simulate quirks.sacct");
    assert_eq!(
        pool.sql("select distinct count, resources from demands d join grants g on g.demand = d.id where foreign_id = '102'"),
        [r#"2|{"cpu":8,"memory":4294967296}"#]
    );
    assert_eq!(pool.one("select count(*), count(ended_at) from grants"), "7|7");
}

#[test]
fn sacct_with_no_header_needs_its_columns_named() {
    let pool = folder();
    let text = std::fs::read_to_string(pool.path("lab.sacct")).unwrap();
    let (header, rows) = text.split_once('\n').unwrap();
    pool.file("bare", rows.replace('\n', "|\n"));
    pool.run("import bare").says(2, "--columns");
    pool.ok(&format!("import bare --columns {}", header.replace('|', ",")));
    assert_eq!(log(&pool), log(&after("import lab.sacct")));
}

#[test]
fn a_file_that_cannot_serve_names_what_it_lacks_and_the_export_that_has_it() {
    let pool = folder();
    pool.file("thin", "ReqCPUS|Submit|Partition|State\n1|2026-03-02T09:00:00|cpu|FAILED\n");
    for command in ["import", "simulate"] {
        pool.run(&format!("{command} thin"))
            .says(2, "no column for Start or End")
            .says(2, "sacct -");
    }
    pool.file(
        "screen",
        " ID  OWNER  SUBMITTED  RUN_TIME ST COMPLETED CMD\n5.0 ana 1/2 05:53 X sleep\n",
    );
    pool.run("import screen").says(2, "condor_history -json");
    pool.file("workload.csv", "at,label\n0,a\n");
    pool.run("import workload.csv").says(2, "fairlog simulate");
    assert!(!pool.path("fairlog.db").exists());
}

#[test]
fn hosts_and_shares_come_from_slurms_own_listings() {
    let hosts = "select value ->> '$.value' from events, json_each(body, '$.changes') \
                 where kind = 'configured' and value ->> 'section' = 'hosts'";
    let pool = after("import lab.sacct --hosts lab-nodes.txt --shares lab-shares.txt");
    assert_eq!(
        pool.sql(hosts)[0],
        r#"{"name":"gpu01","capacity":{"cpu":32,"gpu":4,"gpu:a100":4,"memory":274877906944},"labels":["gpu"]}"#
    );
    let groups = hosts.replace("'hosts'", "'groups'");
    assert_eq!(
        pool.sql(&groups),
        [
            r#"{"name":"genomics","share":0.1}"#,
            r#"{"name":"ml","share":0.9}"#,
            r#"{"name":"ml.speech","share":0.01}"#,
            r#"{"name":"ml.vision","share":0.99}"#,
        ]
    );
    assert_eq!(pool.one("select count(*) from grants where group_name = 'ml.speech'"), "6");
    // Four GPUs stood idle for hours, but with no cores beside them they were room for nobody.
    assert_eq!(pool.one("select count(*) from waits where cause = 'outside'"), "0");

    let other = folder();
    other.file("sinfo", "NODELIST|PARTITION|CPUS|MEMORY|GRES\ngpu01|gpu*|32|262144|gpu:a100:4\ngpu02|gpu*|32|262144|gpu:v100:4\n");
    other.file("tree", "Account|User|Share\nroot||1\n genomics||10\n  genomics|ana|1\n ml||90\n  speech||1\n  vision||99\n");
    other.ok("import lab.sacct --hosts sinfo --shares tree");
    assert_eq!((other.sql(hosts), other.sql(&groups)), (pool.sql(hosts), pool.sql(&groups)));
}

#[test]
fn a_job_is_simulated_only_on_the_type_of_gpu_that_it_named() {
    let pool = after("simulate lab.sacct --hosts lab-nodes.txt");
    let hosts = |group| {
        pool.one(&format!("select count(distinct host) from grants where group_name = '{group}'"))
    };
    assert_eq!((hosts("speech"), hosts("vision")), ("1".into(), "2".into()));
}

#[test]
fn condor_history_reads_alike_as_json_and_as_classads() {
    let pool = after("import condor.json");
    assert_eq!(
        pool.sql(GRANTS),
        [
            r#"7.0|node1.example.org|released|100|{"cpu":2,"gpu":1,"memory":2147483648}"#,
            r#"8.1|node1.example.org|released|200|{"cpu":1}"#,
        ]
    );
    assert_eq!(
        pool.sql("select group_name, user, state from demands"),
        ["physics.hep|ana|done", "chem|ben|done", "chem|ben|cancelled"]
    );
    assert_eq!(log(&after("import condor.long")), log(&pool));
}

#[test]
fn swf_is_recorded_even_past_its_capacity_and_simulated_within_it() {
    let totals = "select count(*), count(wait_s), sum(wait_s) from grants";
    assert_eq!(after("import quirks.swf").one(totals), "5|4|45");
    // Job 2 waits 90 s for job 1. Jobs 3 and 5 wait 80 s and 60 s behind it, and job 4 has no length.
    let strict = after("simulate quirks.swf --set policy.order=fifo --set policy.backfill=false");
    assert_eq!(strict.one(totals), "4|4|230");
    assert_eq!(
        after("simulate quirks.swf --set hosts[machine].capacity.cpu=8").one(totals),
        "4|4|0"
    );
}

#[test]
fn an_arm64_label_waits_for_its_turn_on_the_one_runner_that_serves_it() {
    let pool = folder();
    pool.run("import github-jobs.json").says(0, "capacity is inferred").says(0, "1  skipped");
    assert_eq!(pool.one("select count(*), sum(wait_s) from grants"), "34|36121");
    let main = "select cause from waits where label = 'arm64+linux+self-hosted' \
                group by 1 order by sum(seconds) desc limit 1";
    assert_eq!(pool.one(main), "turn");
}

#[test]
fn a_runner_serves_every_set_of_its_labels() {
    let pool = folder();
    let runner = |name, more| {
        format!(
            r#"{{"id":1,"name":"{name}","labels":[{{"name":"self-hosted"}},{{"name":"Linux"}},{{"name":"{more}"}}]}}"#
        )
    };
    pool.file(
        "runners.json",
        format!(r#"{{"runners":[{},{}]}}"#, runner("x", "X64"), runner("a", "ARM64")),
    );
    pool.ok("simulate github-jobs.json --hosts runners.json");
    assert_eq!(
        pool.sql("select distinct label, host from grants order by 1, 2"),
        ["arm64+linux+self-hosted|a", "linux+self-hosted|a", "linux+self-hosted|x"]
    );
}

#[test]
fn causes_say_who_had_the_room_and_how_long_it_stood_free() {
    let pool = folder();
    pool.file(
        "h.csv",
        "label,host,submit,start,end\n\
         a,h,0,0,100\nb,h,10,1000,1100\na,h,20,103,400\nc,k,0,0,5\nnever,,1050,,\n",
    );
    pool.ok("import h.csv");
    // The 3 s handover is no idleness. Host k stood free all along, but never ran a `b`.
    assert_eq!(
        pool.sql(CAUSES),
        ["a|capacity|83", "b|capacity|93", "b|outside|600", "b|turn|297", "never|no-host|50"]
    );
}

#[test]
fn runners_that_come_and_go_are_one_pool() {
    let pool = folder();
    let rows = (0..20).map(|n| format!("ci,vm-{n},0,{},{}\n", n / 2 * 100, n / 2 * 100 + 100));
    pool.file(
        "h.csv",
        format!("label,runner,created,started,finished\n{}", String::from_iter(rows)),
    );
    pool.run("import h.csv").says(0, "slots=2 on pool:ci");
    assert_eq!(pool.sql(CAUSES), ["ci|capacity|900"]);
}

#[test]
fn pods_share_gpus_of_the_models_that_they_allow() {
    assert_eq!(after("import pods.csv").one("select count(*), sum(wait_s) from grants"), "4|105");
    let pool = after("simulate pods.csv --hosts pod-nodes.csv --fill");
    let placed = "select d.foreign_id, g.host, g.resources ->> 'gpu' from grants g \
                  join demands d on d.id = g.demand where g.ended_at is null and d.id in (2, 5)";
    assert_eq!(pool.sql(placed), ["pod-b|node-1|0.25", "pod-e|node-1|0.5"]);
    folder().run("simulate pods.csv --fill").says(2, "--hosts");
}

#[test]
fn any_table_can_be_mapped() {
    let pool = folder();
    pool.file("h.csv", "Kind,QueuedOn,Delay,Took\nwin,02/03/2026 09:00,30,1.5\n");
    pool.file("boxes.csv", "Box,Executors\nw1,2\n");
    let import = "import h.csv --map label=Kind,submit=QueuedOn,wait=Delay,duration=Took:min \
                  --hosts boxes.csv --host-map host=Box --tz europe/berlin";
    pool.run(import).says(2, "line 2: column `QueuedOn`").says(2, "--dates");
    pool.ok(&format!("{import} --dates dmy"));
    assert_eq!(
        pool.one("select label, granted_at, ended_at from grants"),
        "win|2026-03-02T08:00:30.000Z|2026-03-02T08:02:00.000Z"
    );
    pool.run("import h.csv --map label=Kind,submit=Queued").says(2, "did you mean `QueuedOn`");
}

#[test]
fn a_job_cancelled_while_it_waited_is_kept_though_nothing_says_when_it_came() {
    let pool = folder();
    pool.file("h", "JobID|State|Start|End\n1|COMPLETED|100|200\n2|CANCELLED by 7|150|150\n");
    pool.run("import h").says(0, "2 used").says(0, "it never ran and has no submit time");
    assert_eq!(pool.sql("select foreign_id, state from demands"), ["1|done", "2|cancelled"]);
    pool.ok("verify");
}
