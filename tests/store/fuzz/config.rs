use fairlog::{
    Result,
    api::{Action, Write},
    decide::Scheduler,
    engine::{Clock, Transaction, creation},
    event::Mode,
    import::config::{self, needs, nova},
    model::{Config, Demand, Timestamp, config::Draft, placement::Needs},
};

use super::{files, fuzz, placed, texts};

fn read(text: &str, base: &Config) -> Result<Draft> {
    placed("sample", config::read_text("sample", text, &Default::default(), base))
}

fn config_of(folder: &str, name: &str) -> (Draft, Config) {
    let draft = read(&files(folder, name)[0], &Config::default()).unwrap();
    let config = Config::default().plan(&draft, false).unwrap().config;
    (draft, config)
}

/// Applies `drafts`, checks that doing so again would change nothing, and asks for some labels.
fn put_to_use(drafts: &[&Draft], needs: Option<Needs>) -> Result<()> {
    let mut draft = Draft::default();
    drafts.iter().for_each(|each| draft.extend(Draft::clone(each)));
    // A large count is valid, and only slow.
    if draft.entries.len() > 500 {
        return Ok(());
    }
    let config = Config::default().plan(&draft, false)?.config;
    assert_eq!(config.plan(&draft, false).unwrap().changes, []);
    if config.labels.values().any(|label| label.min_ready > 500) {
        return Ok(());
    }
    let (mut scheduler, actor) = (Scheduler::default(), "fuzz".into());
    let mut transaction = Transaction::new(&mut scheduler, None, Clock::Fixed(Timestamp::EPOCH));
    transaction.submit(&actor, creation(Mode::Live))?;
    let demands = config.labels.keys().take(3).map(|label| Demand {
        group: config.groups.keys().last().cloned().unwrap_or_default(),
        user: "bob".into(),
        needs: needs.clone().map(Into::into),
        ..Demand::of(label.clone(), 3)
    });
    for action in [Action::Apply { draft, prune: false }, Action::Demand(demands.collect())] {
        Write { action, no_round: false, dry_run: false }.run(&mut transaction, &actor)?;
    }
    Ok(())
}

/// Fuzzes files that are applied after those of `before`.
fn fuzz_files(before: &[(&str, &str)], samples: &[String]) {
    let mut earlier = Draft::default();
    before.iter().for_each(|(folder, name)| earlier.extend(config_of(folder, name).0));
    let base = Config::default().plan(&earlier, false).unwrap().config;
    fuzz(samples, 1, |text| put_to_use(&[&earlier, &read(text, &base)?], None));
}

const POOL: [(&str, &str); 1] = [("config", "pool.yaml")];
const CLOUD: [(&str, &str); 2] = [("nova", "hypervisors.json"), ("nova", "flavors.json")];

#[test]
fn native_yaml() {
    fuzz_files(&[], &files("config", "everything.yaml pool.yaml"));
}

#[test]
fn nodepool() {
    fuzz_files(&[], &files("nodepool", "2014.yaml modern.yaml"));
}

#[test]
fn yunikorn() {
    fuzz_files(&POOL, &files("yunikorn", "queues.yaml"));
}

#[test]
fn htcondor_macros_and_arithmetic() {
    let sums =
        "GROUP_NAMES = a\nN = 7\nGROUP_QUOTA_a = -(1 - $(N:2) * 3.5e1) / (2 % 3) + $($(M:N))";
    fuzz_files(&POOL, &[files("htcondor", "syntax.config"), texts(&[sums])].concat());
}

#[test]
fn nova_conf() {
    fuzz_files(&CLOUD, &files("nova", "nova.conf"));
}

#[test]
fn nova_listings() {
    let others = texts(&[
        r#"[{"host": "cpu1", "resource_class": "VCPU", "total": 16, "reserved": 1, "allocation_ratio": 4.0, "used": 2},
            {"host": "cpu1", "inventories": {"PCPU": {"total": 8}, "MEMORY_MB": {"total": 8192}}, "usages": {"PCPU": 1}}]"#,
        r#"[{"host": "cpu2", "vcpus_total": 8, "total_usable_ram_mb": 8192, "free_ram_mb": 4096, "metrics": {"cpu": 3},
             "cpu_info": {"features": ["aes"]}, "pci_pools": [{"vendor_id": "10de", "product_id": "1", "count": 2, "numa_node": 0}],
             "numa_cells": [{"id": 0, "memory": 4096, "cpuset": "0-3", "pcpuset": [4, 5], "siblings": [[4, 5]],
                             "mempages": [{"size_kb": 2048, "total": 512, "used": 1}]}]}]"#,
        r#"[{"Name": "a", "VCPUs": 2, "RAM": 2048, "Disk": 1, "Properties": "hw:numa_nodes='1', hw:numa_cpus.0='0-1', hw:numa_mem.0='2048', hw:mem_page_size='2MB', resources:VGPU='1', capabilities:vcpus_total='>= 4', pci_passthrough:alias='gpu:1'"}]"#,
    ]);
    fuzz_files(
        &CLOUD,
        &[files("nova", "flavors.json aggregates.json hypervisors.json"), others].concat(),
    );
}

#[test]
fn assignments() {
    let (earlier, base) = config_of("config", "everything.yaml");
    let samples = texts(&[
        "policy.half-life=90m",
        "policy.ageing=",
        "hosts[node-*].capacity[example.com/fpga]=8",
        "hosts[new]={count: 4, capacity: {cpu: 8}}",
        "groups[a.a1].share=0.3",
        "labels[build].requires.gen={at-least: 3}",
        "weighers[newest].multiplier=-1",
    ]);
    fuzz(&samples, 2, |text| {
        let mut draft = Draft::default();
        let place = if text.ends_with('=') { "removing " } else { "--set " };
        placed(place, config::set(&mut draft, &base, text))?;
        put_to_use(&[&earlier, &draft], None)
    });
}

#[test]
fn conditions() {
    let (draft, _) = config_of("config", "everything.yaml");
    let samples = texts(&[
        "zone=a,b",
        "host.free.memory/Gi>=3",
        "{any: [{ip: {within: 10.1.0.0/16}}, {not: {gen: {below: {from: unit.size, else: 4Gi}}}}]}",
        "{zone: {all: [{words: a}, {contains: [a]}, {after: '1'}, {exists: true}]}}",
    ]);
    fuzz(&samples, 1, |text| {
        let mut needs = Needs::default();
        needs::add_test(&mut needs.requires, text)?;
        put_to_use(&[&draft], Some(needs))
    });
}

/// Each line is a hint, an image's property or a server group.
#[test]
fn nova_requests() {
    let (draft, _) = config_of("config", "everything.yaml");
    let samples = texts(&[
        r#"query=["or", [">=", "$free_ram_mb", 1024], ["not", ["in", "$stats.a", "x", "y"]], ["<", 1, 2]]"#,
        "build_near_host_ip=10.1.2.3\ncidr=/24\ndifferent_host=g1,g2\nweb:anti-affinity:2",
        "img_hv_requested_version=>=6.2,<9\nhw_numa_nodes=1\nhw_mem_page_size=1GB",
    ]);
    fuzz(&samples, 1, |text| {
        let (mut request, mut needs) = (nova::Request::default(), Needs::default());
        for line in text.lines() {
            match line.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())) {
                Some(pair) if line.starts_with(['h', 'i']) => {
                    request.image_properties.extend([pair])
                }
                Some(pair) => request.hints.push(pair),
                None => request.server_group = Some(line.parse()?),
            }
        }
        request.lower(&mut needs)?;
        put_to_use(&[&draft], Some(needs))
    });
}
