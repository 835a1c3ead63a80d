//! Cases answered by Nova's own filter and weigher classes, put through `apply`, `demand` and
//! `explain`. `FAIRLOG_NOVA_CASES` names another file of the same form; fixtures/nova/README.md
//! describes it.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::{Pool, fixture};
use serde_json::{Map, Value, json};

const TOLERANCE: f64 = 1e-6;

#[test]
fn cases_agree_with_nova() {
    let path = std::env::var("FAIRLOG_NOVA_CASES").unwrap_or_else(|_| fixture("nova/cases.jsonl"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|fault| panic!("{path}: {fault}"));
    let cases: Vec<Value> =
        serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect();
    let faults =
        cases.iter().filter_map(|case| Some(format!("{}: {}", case["name"], run(case).err()?)));
    let faults: Vec<_> = faults.collect();
    // Written past the test harness, which would hide it on success.
    let summary = format!("{} of {} cases agree\n", cases.len() - faults.len(), cases.len());
    std::io::Write::write_all(&mut std::io::stdout(), summary.as_bytes()).unwrap();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

fn run(case: &Value) -> Result<(), String> {
    let pool = Pool::empty();
    pool.file("nova.conf", conf(&case["conf"]));
    pool.file("hosts.json", hosts(&case["hosts"]).to_string());
    pool.file("aggregates.json", aggregates(&case["aggregates"]).to_string());
    pool.file("flavors.json", flavors(&case["request"]).to_string());
    let command = |args: &[&str], worst: i32| {
        let ran = pool.run_args(args);
        if (0..=worst).contains(&ran.status) { Ok(ran.out) } else { Err(ran.err) }
    };
    command(&["apply", "nova.conf", "hosts.json", "aggregates.json", "flavors.json"], 0)?;
    command(&demand(&case["request"]).iter().map(String::as_str).collect::<Vec<_>>(), 1)?;
    let explanation = serde_json::from_str(&command(&["explain", "d1", "-o", "json"], 0)?).unwrap();
    compare(&explanation, case.get("without_quirk").unwrap_or(&case["expected"]))
}

fn compare(explanation: &Value, expected: &Value) -> Result<(), String> {
    let differ = |what: &str, ours: &dyn std::fmt::Debug, theirs: &Value| {
        Err(format!("{what}: {ours:?}, not {theirs}"))
    };
    let hosts = || items(&explanation["hosts"]);
    let passed = || hosts().filter(|host| !host["rank"].is_null());
    let survivors: BTreeSet<_> = passed().map(|host| text(&host["host"])).collect();
    if survivors != names(&expected["passed"]) {
        return differ("survivors", &survivors, &expected["passed"]);
    }
    for host in hosts() {
        let name = text(&host["host"]);
        // The cases leave out Placement, which is what the built-in capacity rule stands for.
        let rules = items(&host["refused"]).map(|each| text(&each["rule"]));
        let rules: BTreeSet<_> = rules.filter(|rule| rule != "capacity").collect();
        if rules != names(&expected["rejected_by"][&name]) {
            return differ(&format!("{name} rejected by"), &rules, &expected["rejected_by"][&name]);
        }
    }
    for host in passed() {
        let (name, is_near) = (text(&host["host"]), |a: &Value, b: &Value| {
            (number(a) - number(b)).abs() <= TOLERANCE
        });
        if !is_near(&host["score"], &expected["weights"][&name]) {
            return differ(
                &format!("weight of {name}"),
                &host["score"],
                &expected["weights"][&name],
            );
        }
        // Nova does not run ImagePropertiesWeigher at a multiplier of 0, so it reports no parts.
        let is_run = |part: &&Value| {
            part["weigher"] != "ImagePropertiesWeigher" || part["multiplier"] != 0.0
        };
        for part in items(&host["parts"]).filter(is_run) {
            let theirs = &expected["parts"][&name][text(&part["weigher"])];
            if !is_near(&part["normalised"], theirs) {
                return differ(
                    &format!("{} of {name}", part["weigher"]),
                    &part["normalised"],
                    theirs,
                );
            }
        }
    }
    // The grant is the round's own choice, not one that `explain` worked out.
    let granted = (!explanation["grant"].is_null()).then(|| text(&explanation["winner"]));
    let best = names(&expected["best"]);
    match &granted {
        Some(host) if best.contains(host) && explanation["agrees"] == true => Ok(()),
        None if best.is_empty() => Ok(()),
        _ => differ("granted", &granted, &expected["best"]),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn names(list: &Value) -> BTreeSet<String> {
    items(list).map(text).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// A value as nova.conf or a command line has it.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn conf(settings: &Value) -> String {
    let mut sections = BTreeMap::from([("DEFAULT", String::new())]);
    for (key, value) in entries(settings) {
        let (section, key) = key.split_once('.').unwrap_or(("filter_scheduler", key));
        let values = if key == "alias" { items(value).collect() } else { vec![value] };
        let lines = values.into_iter().map(|value| format!("{key} = {}\n", text(value)));
        sections.entry(section).or_default().extend(lines);
    }
    sections.into_iter().map(|(section, lines)| format!("[{section}]\n{lines}")).collect()
}

/// The hosts, with the defaults of the cases spelled out.
fn hosts(hosts: &Value) -> Value {
    let defaults = json!({
        "cpu_allocation_ratio": 4, "ram_allocation_ratio": 1, "disk_allocation_ratio": 1,
        "hypervisor_type": "QEMU", "hypervisor_version": 8_000_000, "cell": "cell1",
        "supported_instances": [["x86_64", "kvm", "hvm"]],
    });
    let whole = |host| {
        entries(&defaults).chain(entries(host)).map(|(key, value)| (key.clone(), value.clone()))
    };
    items(hosts).map(|host| whole(host).collect::<Map<_, _>>()).collect()
}

fn aggregates(aggregates: &Value) -> Value {
    let listed = items(aggregates).map(|aggregate| {
        let mut properties = aggregate["metadata"].as_object().cloned().unwrap_or_default();
        let zone = properties.remove("availability_zone");
        json!({"Name": aggregate["name"], "Availability Zone": zone, "Properties": properties, "Hosts": aggregate["hosts"]})
    });
    listed.collect()
}

fn flavors(request: &Value) -> Value {
    let flavor = &request["flavor"];
    json!([{
        "Name": flavor["name"], "VCPUs": flavor["vcpus"], "RAM": flavor["memory_mb"], "Disk": flavor["root_gb"],
        "Ephemeral": flavor["ephemeral_gb"], "Swap": flavor["swap"], "Properties": request["extra_specs"],
    }])
}

fn demand(request: &Value) -> Vec<String> {
    let or =
        |value: &Value, usual: &str| if value.is_null() { usual.to_owned() } else { text(value) };
    let mut args = vec![
        "demand".to_owned(),
        text(&request["flavor"]["name"]),
        format!("--group={}", or(&request["project"], "p0")),
        format!("--image={}", or(&request["image"]["id"], "img-0")),
    ];
    let properties = entries(&request["image"]["properties"]);
    args.extend(properties.map(|(key, value)| format!("--image-property={key}={}", text(value))));
    args.extend(request.get("az").map(|zone| format!("--zone={}", text(zone))));
    for (key, value) in entries(&request["hints"]) {
        args.push(format!(
            "--hint={key}={}",
            if key == "query" { value.to_string() } else { text(value) }
        ));
    }
    for key in ["instance", "retry_hosts", "source_cell"] {
        args.extend(request.get(key).map(|value| format!("--hint={key}={}", text(value))));
    }
    if let Some(group) = request.get("server_group") {
        let most = group.get("max_server_per_host").map(|most| format!(":{most}"));
        args.push(format!(
            "--server-group=group:{}{}",
            text(&group["policy"]),
            most.unwrap_or_default()
        ));
        args.push(format!("--hint=group_members={}", or(&group["members"], "")));
    }
    args
}
