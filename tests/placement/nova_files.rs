//! Reading nova.conf and the JSON of `openstack` commands.

use serde_json::json;

use crate::{
    assert_says,
    common::{Pool, fixture},
    items, named, text,
};

impl Pool {
    /// Applies a nova.conf, and gives the notes.
    fn conf(&self, text: &str, flags: &str) -> String {
        self.file("nova.conf", text);
        self.notes(&format!("nova.conf {flags}"))
    }

    fn notes(&self, files: &str) -> String {
        items(&self.json(&format!("apply {files}"))["applied"]["notes"])
            .map(text)
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// A store with the listings in fixtures/nova.
    fn cloud() -> Self {
        let pool = Self::empty();
        for name in [
            "nova.conf",
            "flavors.json",
            "aggregates.json",
            "hypervisors.json",
            "cpu1.json",
            "cpu2.json",
        ] {
            std::fs::copy(fixture(&format!("nova/{name}")), pool.path(name)).unwrap();
        }
        pool
    }
}

const LISTINGS: &str = "flavors.json aggregates.json hypervisors.json cpu1.json cpu2.json";

#[test]
fn a_cloud_applies_at_once_or_file_by_file() {
    let (whole, piecemeal) = (Pool::cloud(), Pool::cloud());
    let notes = whole.notes(&format!("nova.conf {LISTINGS}"));
    assert_says(
        &notes,
        &[
            "assuming the defaults of Nova 34",
            "BlazarFilter is not one of Nova's filters and is NOT applied",
        ],
    );
    assert_says(&piecemeal.notes("hypervisors.json"), &["it gives no capacity"]);
    for file in ["cpu2.json", "aggregates.json", "cpu1.json", "flavors.json", "nova.conf"] {
        piecemeal.ok(&format!("apply {file}"));
    }
    for pool in [&whole, &piecemeal] {
        assert_eq!(pool.passing("m1.fast"), ["cpu1.example.org"]);
        assert_eq!(pool.passing("m1.small --zone nova"), ["cpu2.example.org"]);
        // Only their present use tells the two apart.
        assert_eq!(pool.place("m1.small"), ["cpu2.example.org"]);
        let explanation = pool.json("explain g1 --host cpu1");
        assert_eq!(
            named(&explanation["hosts"][1]["parts"], "weigher", "RAMWeigher")["raw"],
            32_768.0 - 512.0 - 8_192.0
        );
    }
    let again = whole.json(&format!("apply nova.conf {LISTINGS}"));
    assert_eq!(again["applied"]["changes"], json!([]));
}

#[test]
fn no_password_reaches_the_store_or_the_screen() {
    let pool = Pool::cloud();
    let ran = pool.run("apply nova.conf -o json").expect(0);
    assert!(std::fs::read_to_string(pool.path("nova.conf")).unwrap().contains("hunter2"));
    assert!(!format!("{ran:?}{:?}", pool.sql("select body from events")).contains("hunter2"));
    for text in [
        "[database]\nhunter2\n",
        "[filter_scheduler]\nenabled_filters = ComputeFilter\n  password = hunter2\n",
        "[filter_scheduler]\nenabled_filters = ComputeFilter\n  password=hunter2\n",
        "[filter_scheduler]\nhost_subset_size = hunter2\n",
        "[DEFAULT]\ndefault_availability_zone = a\n\tpassword:hunter2\n",
        "[pci]\nalias = hunter2\n",
        "password = hunter2\n[DEFAULT]\n",
    ] {
        pool.file("nova.conf", text);
        let ran = pool.run("apply nova.conf -o json");
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_key_that_nova_would_ignore_is_pointed_out_by_release() {
    let pool = Pool::cloud();
    pool.ok(&format!("apply {LISTINGS}"));
    let multiplier = || {
        let explanation = &pool.json("demand m1.small --dry-run")["explanation"];
        named(&explanation["weighers"], "name", "RAMWeigher")["multiplier"].clone()
    };
    let old = "[DEFAULT]\nram_weight_multiplier = -1\ncpu_weight_multiplier = 2\n";
    assert_says(
        &pool.conf(old, ""),
        &["line 2: Nova silently ignores ram_weight_multiplier in [DEFAULT], since Nova 24"],
    );
    assert_eq!(multiplier(), 1.0);
    let notes = pool.conf(old, "--nova-release rocky");
    assert_says(
        &notes,
        &["using the defaults of Nova 18 (rocky)", "ignores cpu_weight_multiplier"],
    );
    assert_eq!(multiplier(), -1.0);
    assert_says(
        &pool.conf("[filter_scheduler]\nram_weight_multipler = 3\n", ""),
        &["is it ram_weight_multiplier?"],
    );
    assert_says(
        &pool.conf("[filter_scheduler]\nmax_instances_per_host = 1\n", ""),
        &["NumInstancesFilter is not enabled"],
    );
    assert_says(
        &pool.conf("[filter_scheduler]\nenabled_filters = RamFilter\n", ""),
        &["gone from Nova 22: Placement"],
    );
    for end in ["\r\n", "\r"] {
        pool.conf(
            &format!(
                "\u{feff}# note{end}[FILTER_SCHEDULER]{end}ram_weight_multiplier: '{}'{end}",
                end.len()
            ),
            "",
        );
        assert_eq!(multiplier(), end.len() as f64);
    }
    pool.run("apply nova.conf --nova-release grizzly").says(2, "is not a release");

    pool.file("first.conf", "[filter_scheduler]\nram_weight_multiplier = 7\n");
    pool.file("second.conf", "[filter_scheduler]\ncpu_weight_multiplier = 2\n");
    pool.ok("apply first.conf second.conf");
    assert_eq!(multiplier(), 7.0);
}

#[test]
fn a_hint_whose_filter_is_not_enabled_is_shown_as_switched_off() {
    let pool = Pool::cloud();
    pool.ok(&format!("apply nova.conf {LISTINGS}"));
    let demand = r#"m1.small --hint query=["=","$host","cpu1"]"#;
    assert_eq!(
        pool.json(&format!("demand {demand} --dry-run"))["explanation"]["switched_off"],
        json!(["JsonFilter"])
    );
    pool.ok("apply --set filters[JsonFilter].off=false");
    assert_eq!(pool.passing(demand), ["cpu1.example.org"]);
    pool.run(r#"demand m1.small --hint query=["!=","$host","cpu1"]"#).says(2, "no operator `!=`");
    pool.run("demand m1.small --hint samehost=g1").says(2, "the hints are same_host");
}

#[test]
fn old_clients_and_bad_listings() {
    let pool = Pool::empty();
    let flavor = json!([{"ID": 1, "Name": "old", "RAM": 512, "VCPUs": 1, "Disk": 1, "Swap": "", "Properties": "gen='> 4', ssd='true'"}]);
    pool.file("old.json", flavor.to_string());
    assert_says(&pool.notes("old.json"), &["gen=`> 4` is matched as plain text"]);
    for (listing, fault) in [
        (
            json!([{"Name": "f", "RAM": "lots", "VCPUs": 1}]).to_string(),
            "bad.json: item 1 (f): ram: invalid type",
        ),
        (
            json!([{"Name": "f", "RAM": 1, "VCPUs": 1, "Properties": {"gen": ">= x"}}]).to_string(),
            "gen: `x` is not a number",
        ),
        (json!([{"Name": "a", "Availability Zone": null}]).to_string(), "does not say which hosts"),
        (json!([{"resource_class": "VCPU", "total": 8}]).to_string(), "named after no known host"),
        (json!([{"Flavor": "x"}]).to_string(), "lists no flavors"),
        ("[{\"Name\": ".to_owned(), "not JSON"),
    ] {
        pool.file("bad.json", listing);
        pool.run("apply bad.json").says(2, fault);
    }
}
