//! Faults that have been reported against Nova's scheduler. `LP n` is a bug on Launchpad.

use fairlog::{
    decide::{Journal, Request, Scheduler},
    engine,
    event::{Event, Mode},
    import::config,
    model::{Demand, GrantId, Span},
};
use serde_json::{Value, json};

use crate::{assert_says, common::Pool, named};

/// A cloud under Nova's defaults, whose hosts are alike but for the given fields.
fn cloud(hosts: &[Value]) -> Pool {
    let pool = Pool::empty();
    let hosts = hosts.iter().zip(1..).map(|(fields, number)| {
        let mut host = json!({"host": format!("h{number}"), "vcpus": 16, "memory_mb": 65_536, "local_gb": 1000});
        host.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        host
    });
    pool.file("hosts.json", hosts.collect::<Value>().to_string());
    pool.file(
        "flavors.json",
        json!([{"Name": "small", "VCPUs": 1, "RAM": 2048, "Disk": 10}]).to_string(),
    );
    pool.file("nova.conf", "[DEFAULT]\n");
    pool.ok("apply nova.conf hosts.json flavors.json");
    pool
}

/// LP 1794811.
#[test]
fn no_valid_host_says_what_refused_each() {
    let pool = cloud(&[json!({"status": "disabled"}), json!({"memory_mb_used": 65_000})]);
    pool.run("demand small").expect(1);
    assert_says(
        &pool.ok("explain d1"),
        &["service.status = disabled", "memory 2Gi", "536Mi left of 64Gi"],
    );
}

/// LP 1816360.
#[test]
fn the_weights_of_a_choice_stay_in_the_log() {
    let pool = cloud(&[json!({}), json!({"memory_mb_used": 33_024})]);
    pool.ok("demand small");
    assert_eq!(
        pool.one("select body -> '$.choice.parts.RAMWeigher' from events where kind = 'granted'"),
        "[1.0,0.5]"
    );
}

/// LP 1870096.
#[test]
fn a_ranking_does_not_depend_on_what_was_weighed_before() {
    let pool = cloud(&vec![json!({}); 6]);
    pool.ok("demand small -n 10 --server-group old:soft-affinity --no-round");
    pool.ok("demand small -n 2 --server-group new:soft-affinity");
    let parts = "select body -> '$.choice.parts.ServerGroupSoftAffinityWeigher' from events where kind = 'granted' and demand = 2";
    assert_eq!(pool.sql(parts), ["null", "[1.0,0.0]"]);
}

/// The race in Nova's guide to a violated affinity policy, and LP 1711184.
#[test]
fn members_created_in_parallel_never_share_a_host() {
    let pool = cloud(&vec![json!({}); 4]);
    let spawn = |_| {
        let mut command = pool.command();
        command
            .args(["demand", "small", "--server-group", "web:anti-affinity"])
            .stdout(std::process::Stdio::null());
        command.spawn().unwrap()
    };
    for mut child in (0..6).map(spawn).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(pool.one("select count(*), count(distinct host) from grants"), "4|4");
}

/// LP 1781710.
#[test]
fn each_pick_of_one_request_sees_the_earlier_ones() {
    let pool = cloud(&[json!({"vcpus": 64}), json!({}), json!({})]);
    assert_eq!(
        pool.place("small -n 3 --gang --server-group web:anti-affinity"),
        ["h1", "h2", "h3"]
    );
}

/// LP 1821755.
#[test]
fn a_member_that_is_still_launching_counts() {
    let pool = Pool::new(
        "hosts: [{name: h, count: 2, capacity: {cpu: 8}, driver: true}]\nlabels: [{name: l, resources: {cpu: 1}}]",
    );
    pool.ok("demand l --anti-affinity web");
    assert_eq!(pool.one("select state from grants"), "building");
    assert_eq!(pool.passing("l --anti-affinity web"), ["h-2"]);
}

/// LP 1827628.
#[test]
fn the_one_valid_host_is_found_among_any_number() {
    let pool = Pool::new(
        "
hosts:
  - {name: a, count: 1500, capacity: {cpu: 8}}
  - {name: z, capacity: {cpu: 8}, used: {cpu: 7}, guests: {db: {}}}
labels: [{name: l, resources: {cpu: 1}}]",
    );
    assert_eq!(pool.place("l --hint same_host=db"), ["z"]);
}

/// bloomberg/chef-bcpc pull request 2184, and LP 1996732.
#[test]
fn only_a_failed_launch_counts_against_a_host_and_not_for_ever() {
    let text = "hosts: [{name: h, count: 2, capacity: {cpu: 8}, driver: true}]\nlabels: [{name: l, resources: {cpu: 1}}]";
    let (mut scheduler, mut journal) = (Scheduler::default(), Journal::default());
    let draft = config::read_text(
        "pool.yaml",
        text,
        &config::Options::default(),
        &scheduler.state().config,
    )
    .unwrap();
    let changes = scheduler.state().config.plan(&draft, false).unwrap().changes;
    for request in [engine::creation(Mode::Live), Request::Configure(changes)] {
        scheduler.submit(request, &mut journal).unwrap();
    }
    // Each attempt ends at once, so that only failures tell the hosts apart.
    let mut attempt = |wait: i64, outcome: &str| {
        journal.now = journal.now + Span::from_secs(wait);
        scheduler.submit(Request::Demand(vec![Demand::of("l", 1)]), &mut journal).unwrap();
        scheduler.round(0, &mut journal).unwrap();
        let grant: GrantId = scheduler.state().last_grant;
        let host = scheduler.state().grants[&grant].host.clone();
        let ended =
            Event::decode("ended", &json!({"grant": grant, "outcome": outcome}).to_string());
        scheduler.submit_event(ended.unwrap(), &mut journal).unwrap();
        host
    };
    assert_eq!(attempt(0, "preempted"), "h-1");
    assert_eq!(attempt(0, "failed"), "h-1");
    assert_eq!(attempt(599, "released"), "h-2");
    assert_eq!(attempt(1, "released"), "h-1");
}

/// bloomberg/chef-bcpc pull request 2184, for a count that Nova itself reported.
#[test]
fn an_imported_penalty_is_visible_and_can_be_cleared() {
    let pool = cloud(&[json!({"failed_builds": 1}), json!({"vcpus_used": 8})]);
    assert_eq!(pool.place("small"), ["h2"]);
    assert_eq!(pool.json("explain g1")["decided_by"], "BuildFailureWeigher");
    pool.ok("apply --set hosts[h1].activity.failures=0");
    assert_eq!(pool.place("small"), ["h1"]);
}

/// bloomberg/chef-bcpc pull requests 2111 and 1215.
#[test]
fn spreading_by_fraction_uses_the_small_host_too() {
    let pool = cloud(&[json!({"memory_mb": 524_288}), json!({"memory_mb": 2_097_152})]);
    pool.ok("apply --set placement.prefer=spread --set weighers[RAMWeigher].multiplier=0");
    assert_eq!(pool.place("small -n 2"), ["h1", "h2"]);
}

/// LP 1558532.
#[test]
fn an_instance_is_not_anti_affine_with_itself() {
    let pool = cloud(&[json!({"instances": ["i1"]}), json!({"instances": ["i2"]})]);
    let member = "small --server-group web:anti-affinity --hint group_members=i1,i2";
    assert_eq!(pool.passing(member), [""; 0]);
    assert_eq!(pool.passing(&format!("{member} --hint instance=i1")), ["h1"]);
}

/// LP 1978372. With seven cells that fit, trying each order would take minutes to say no.
#[test]
fn eight_cells_are_laid_on_sixteen_by_matching() {
    let host = |good: u32| {
        let cell =
            |id| json!({"id": id, "memory": if id < 16 - good { 1 } else { 4096 }, "cpuset": [id]});
        json!({"numa_cells": (0..16).map(cell).collect::<Value>()})
    };
    let pool = cloud(&[host(7), host(8)]);
    pool.ok("apply --set filters[NUMATopologyFilter].off=false");
    assert_eq!(pool.place("small --resource cpu=8 --image-property hw_numa_nodes=8"), ["h2"]);
    assert_eq!(
        named(&pool.json("explain g1")["hosts"], "host", "h1")["refused"][0]["rule"],
        "NUMATopologyFilter"
    );
}
