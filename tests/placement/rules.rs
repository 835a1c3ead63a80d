//! The rules that refuse hosts.

use crate::{assert_says, common::Pool};

const VARIED: &str = "
hosts:
  - {name: a, capacity: {cpu: 8}, attributes: {zone: x, gen: 2, flags: [aes], ip: 10.0.0.5, vram: 16Gi}}
  - {name: b, capacity: {cpu: 8}, attributes: {zone: y, gen: 10, flags: [aes, avx2], ip: 10.0.1.5, vram: 80Gi}}
  - {name: c, capacity: {cpu: 16}, attributes: {gen: '3', cpu: {model: EPYC-Rome}}}
labels:
  - {name: unit, resources: {cpu: 1}}
";

#[test]
fn conditions_select_the_hosts_that_they_describe() {
    let pool = Pool::new(VARIED);
    for (test, hosts) in [
        ("zone=x", "a"),
        ("zone=x,y", "a b"),
        ("zone!=x", "b c"),
        ("zone", "a b"),
        ("gen>=3", "b c"),
        ("gen>2 --requires gen<10", "c"),
        ("vram>=40Gi", "b"),
        ("flags=avx2", "b"),
        ("cpu.model=EPYC-Rome", "c"),
        ("host.name=a,c", "a c"),
        ("host.capacity.cpu>8", "c"),
        (r#"{"flags":{"all":[aes,avx2]}}"#, "b"),
        (r#"{"zone":{"other-than":x}}"#, "b"),
        (r#"{"ip":{"within":"10.0.1.0/24"}}"#, "b"),
        (r#"{"any":[{"zone":x},{"gen":3}],"not":{"flags":aes}}"#, "c"),
        ("zone=z", ""),
    ] {
        assert_eq!(pool.passing(&format!("unit --requires {test}")).join(" "), hosts, "{test}");
    }
    assert_eq!(pool.passing("unit --on b,c"), ["b", "c"]);
}

#[test]
fn a_malformed_rule_is_refused_with_its_place() {
    let pool = Pool::new(VARIED);
    let deep = format!("{}{{zone: a}}{}", "{not: ".repeat(40), "}".repeat(40));
    for (config, fault) in [
        ("labels: [{name: l, requires: {gen: {at-leest: 3}}}]", "did you mean `at-least`"),
        (
            "labels: [{name: l, requires: {gen: {above: many}}}]",
            "requires: gen: `above` takes a number",
        ),
        ("labels: [{name: l, requires: {host.grant: 1}}]", "did you mean `host.grants`"),
        ("labels: [{name: l, requires: {ip: {within: 10.0.0.0/99}}}]", "takes a network"),
        ("labels: [{name: l, prefers: {host.grants: 0}}]", "changes with every grant"),
        (
            "labels: [{name: l, affinity: [{together: a, apart: b}]}]",
            "either `together` or `apart`",
        ),
        ("labels: [{name: l, numa: {cells: 0}}]", "numa: 0 cells"),
        (&format!("labels: [{{name: l, requires: {deep}}}]"), "nested more than"),
        ("hosts: [{name: h, overcommit: {cpu: 0}}]", "overcommit: cpu is 0"),
        ("hosts: [{name: h, attributes: {any: 1}}]", "cannot be called `any`"),
        ("hosts: [{name: h, devices: [{name: d}, {name: d}]}]", "two are called d"),
        ("hosts: [{name: h, devices: [{name: d, count: 4000000000}]}]", "the limit is 1024"),
        (
            "weighers: [{name: w, by: {host.usage: 1}, multiplier: 1e300}]",
            "weighers[w]: multiplier",
        ),
        ("placement: {weights: {cpu: -1}}", "placement.weights: cpu is -1"),
        ("placement: {subset: 0}", "placement.subset"),
    ] {
        pool.file("bad.yaml", config);
        pool.run("apply bad.yaml").says(2, fault);
    }
    pool.run("demand unit --requires gen=>3").says(2, "is not a test");
    pool.run("demand unit --soft").says(2, "--by and --soft need");
}

#[test]
fn room_is_capacity_less_reserve_times_overcommit_less_outside_use() {
    let pool = Pool::new(
        "
hosts:
  - {name: own, capacity: {cpu: 10}, overcommit: {cpu: 1.5}, reserved: {cpu: 2}, used: {cpu: 3}}
  - {name: pooled.example.org, capacity: {cpu: 4}}
  - {name: plain, capacity: {cpu: 4}}
aggregates:
  - {name: dense, hosts: [own, pooled], overcommit: {cpu: 8}}
  - {name: careful, hosts: ['po*'], overcommit: {cpu: 3}}
labels: [{name: unit, resources: {cpu: 1}}]
placement: {overcommit: {cpu: 2}}",
    );
    pool.run("demand unit --resource cpu=11").says(1, "the most that any has is cpu=10");
    assert_eq!(pool.passing("unit --resource cpu=5"), ["own"]);
    pool.ok("demand unit -n 100");
    let counts = pool.sql("select host, count(*) from grants group by 1 order by 1");
    assert_eq!(counts, ["own|11", "plain|8", "pooled.example.org|12"]);
}

#[test]
fn hosts_and_aggregates_admit_only_whom_they_list() {
    let pool = Pool::new(
        "
hosts:
  - {name: open, capacity: {cpu: 8}}
  - {name: lab, capacity: {cpu: 8}, admits: {group: physics}}
  - {name: licensed, capacity: {cpu: 8}}
aggregates: [{name: windows, hosts: [licensed], admits: {image.os_type: windows, user: {not: eve}}}]
labels: [{name: unit, resources: {cpu: 1}}]",
    );
    assert_eq!(pool.passing("unit"), ["open"]);
    assert_eq!(pool.passing("unit --group physics.optics"), ["lab", "open"]);
    assert_eq!(pool.passing("unit --image-property os_type=windows"), ["licensed", "open"]);
    assert_eq!(pool.passing("unit --image-property os_type=windows --user eve"), ["open"]);
    assert_eq!(pool.passing(r#"unit --needs {"traits":{"group":physics}}"#), ["open"]);
}

const RACKS: &str = "
hosts:
  - {name: a, count: 2, capacity: {cpu: 4}, attributes: {rack: 1}}
  - {name: b, count: 2, capacity: {cpu: 4}}
aggregates: [{name: second, hosts: ['b-*'], attributes: {rack: 2}}]
labels:
  - {name: unit, resources: {cpu: 1}}
  - {name: web, resources: {cpu: 1}, affinity: [{apart: web, by: rack, max: 2}]}
";

#[test]
fn hard_affinity_holds_by_host_and_by_rack() {
    let pool = Pool::new(RACKS);
    assert_eq!(pool.place("unit -n 3 --anti-affinity db --by rack"), ["a-1", "b-1"]);
    assert_eq!(pool.one("select cause from waits where until is null"), "constraint");
    assert_says(&pool.reason("d1"), &["No host can take it: apart removes 4 of 4"]);
    assert_eq!(pool.passing("unit --near g2"), ["b-1"]);
    assert_eq!(pool.passing("unit --near db --away-from g1 --by rack"), ["b-1", "b-2"]);
    pool.ok("release g2");
    assert_eq!(pool.one("select host from grants where id = 3"), "b-1");

    assert_eq!(pool.place("unit -n 5 --affinity cache"), ["a-2"; 4]);
    assert_eq!(pool.place("web -n 9").len(), 4);
}

#[test]
fn soft_affinity_outweighs_spread_and_refuses_nothing() {
    let pool = Pool::new(RACKS);
    assert_eq!(
        pool.place("unit -n 5 --affinity cache --soft"),
        ["a-1", "a-1", "a-1", "a-1", "a-2"]
    );
    assert_eq!(pool.place("unit -n 4 --anti-affinity db --soft"), ["b-1", "b-2", "a-2", "b-1"]);
    assert_eq!(pool.place("unit -n 3 --prefers rack=1"), ["a-2", "a-2", "b-2"]);
}

#[test]
fn a_filter_reads_live_counts_and_can_be_switched_off() {
    let pool = Pool::new(&format!(
        "{RACKS}filters: [{{name: few, requires: {{host.grants: {{below: 2}}}}}}]"
    ));
    assert_eq!(pool.place("unit -n 10").len(), 8);
    pool.ok("apply --set filters[few].off=true");
    assert_eq!(pool.one("select count(*) from grants"), "10");
}

#[test]
fn facts_beyond_capacity_leave_no_room_and_break_nothing() {
    let config = |gpus| {
        format!(
            "hosts: [{{name: box, count: 2, capacity: {{gpu: {gpus}}}}}]\nlabels: [{{name: gpu, resources: {{gpu: 1}}}}]"
        )
    };
    let pool = Pool::new(&config(4));
    pool.ok("demand gpu -n 8");
    pool.apply(&config(2));
    assert_eq!(pool.place("gpu"), [""; 0]);
    assert_says(&pool.ok("explain d2"), &["0 left of 2"]);
    // Device 0 is free now, but the host still has more in use than it has.
    pool.ok("release g1");
    assert_eq!(pool.one("select count(*) from grants"), "8");
    pool.ok("release g3 g4");
    assert_eq!(
        pool.one(
            "select body ->> '$.assignment.devices.gpu' from events where body ->> 'grant' = 9"
        ),
        r#"["0"]"#
    );
}

#[test]
fn a_version_keeps_its_last_zero_in_a_file_a_setting_and_a_flag() {
    let pool = Pool::new(
        "hosts:
  - {name: a, capacity: {cpu: 1.50}, attributes: {py: 3.10, cuda: 12.0}}
  - {name: b, capacity: {cpu: 1}, attributes: {py: 3.1, cuda: 11}}
  - {name: c, capacity: {cpu: 1}}
labels: [{name: any}, {name: new, requires: {py: 3.10}}, {name: old, requires: {py: 3.1}}]
groups: [{name: g, share: 0.50}]",
    );
    pool.ok("apply --set hosts[c].attributes.py=3.10 --set groups[g].share=0.30");
    for (demand, hosts) in [
        ("new", "a c"),
        ("old", "b"),
        ("any --requires py=3.10", "a c"),
        ("any --requires py=3.1", "b"),
        (r#"any --requires {"py":3.10}"#, "a c"),
        ("any --requires cuda=12.0", "a"),
        ("any --requires cuda=12", "a"),
        ("any --resource cpu=1.5", "a"),
    ] {
        assert_eq!(pool.passing(demand).join(" "), hosts, "{demand}");
    }
}

#[test]
fn a_misspelt_attribute_or_resource_does_not_pass_unremarked() {
    let pool = Pool::new(
        "hosts: [{name: h, capacity: {cpu: 4}, attributes: {rack: r}}]
labels: [{name: web, resources: {cpu: 1}}]",
    );
    pool.run("demand web --anti-affinity set --by rak").says(2, "did you mean `rack`?");
    let notes = pool.apply(
        "labels: [{name: web, resources: {cpu: 1}, affinity: [{apart: web, by: rak}]}]
groups: [{name: lab, share: 1, ceiling: {cpus: 1}}]",
    );
    assert!(notes.contains("no host has the attribute rak"), "{notes}");
    assert!(notes.contains("a ceiling of lab is on cpus, which no host has"), "{notes}");
}
