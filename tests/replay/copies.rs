//! Backups and exports.

use std::{
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use fairlog::{
    decide::Request,
    engine::{Clock, Engine},
    model::Demand,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    common::{Pool, fixture},
    story::{self, eventful},
};

#[test]
fn a_backup_has_all_that_was_committed_and_nothing_else() {
    let pool = eventful();
    let mut engine = Engine::open(&pool.path("fairlog.db"), Clock::System).unwrap();
    let demand = || Request::Demand(vec![Demand::of("small", 1)]);
    // This stays in the write-ahead log, which a copy of the file alone would miss.
    engine.transact(|work| work.submit(&"server".into(), demand())).unwrap();
    let head = pool.json("verify")["head"].clone();
    let copied = engine.transact(|work| {
        work.submit(&"server".into(), demand()).map(|()| pool.json("backup copy.db"))
    });
    assert_eq!(copied.unwrap()["head"], head);
    assert_eq!(pool.json("verify --db copy.db")["head"], head);
    pool.ok("demand small --db copy.db");
    pool.run("backup copy.db").says(2, "already exists");
    pool.run("backup fairlog.db").says(2, "already exists");
}

#[test]
fn derived_files_are_no_more_readable_than_the_store() {
    let pool = eventful();
    let set_mode = |name, mode| fs::set_permissions(pool.path(name), Permissions::from_mode(mode));
    let get_mode = |name: &str| fs::metadata(pool.path(name)).unwrap().permissions().mode() & 0o777;
    pool.ok("report --no-fix --out earlier.html");
    // The group of a copy may differ from the store's, and its directory from the store's directory.
    for (store_mode, directory_mode) in [(0o400, 0o755), (0o660, 0o755), (0o644, 0o700)] {
        set_mode("fairlog.db", store_mode).unwrap();
        set_mode("", directory_mode).unwrap();
        set_mode("earlier.html", 0o644).unwrap();
        let prefix = format!("{store_mode:o}");
        for (command, file) in [
            ("backup", format!("{prefix}-backup.db")),
            ("export", format!("{prefix}.jsonl")),
            (&format!("import {prefix}.jsonl --db"), format!("{prefix}-import.db")),
            ("replay --into", format!("{prefix}-replay.db")),
            ("report --no-fix --out", format!("{prefix}.html")),
            ("report --no-fix --out", "earlier.html".to_owned()),
        ] {
            pool.ok(&format!("{command} {file}"));
            assert_eq!(get_mode(&file), 0o600, "{file}");
        }
    }
}

#[test]
fn an_export_reads_back_as_the_same_log_however_it_was_saved() {
    let pool = eventful();
    pool.ok("export plain.jsonl");
    pool.ok("export zipped.jsonl.gz");
    let text = pool.ok("export -");
    assert_eq!(text, fs::read_to_string(pool.path("plain.jsonl")).unwrap());
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    pool.file("windows.jsonl", &windows);
    pool.file("wide.jsonl", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["plain.jsonl", "zipped.jsonl.gz", "windows.jsonl", "wide.jsonl"] {
        pool.ok(&format!("import {file} --db {file}.db"));
        assert_eq!(
            story::records(&pool.path(&format!("{file}.db"))),
            story::records(&pool.path("fairlog.db"))
        );
    }
    pool.run("import plain.jsonl").says(2, "already exists");
    pool.run("export plain.jsonl").says(2, "already exists");
}

#[test]
fn a_damaged_export_is_refused_and_leaves_no_store() {
    let pool = eventful();
    let text = pool.ok("export -");
    let lines: Vec<&str> = text.lines().collect();
    let cases = [
        (lines[..20].join("\n"), "cut short after event 19"),
        ([&lines[..5], &lines[6..]].concat().join("\n"), "line 6: event 6"),
        (text.replace("fans", "fins"), "not those that were exported"),
        (text.replacen(r#""count":4"#, r#""count":4000000000"#, 1), "the limit is"),
        (text.replacen(":1}", ":2}", 1), "has format 2"),
        (text.repeat(2), "more follows the end"),
    ];
    for (damaged, message) in cases {
        pool.file("damaged.jsonl", damaged);
        pool.run("import damaged.jsonl --db home.db").says(2, message).says(2, "damaged.jsonl");
        assert!(!pool.path("home.db").exists());
    }
}

#[test]
fn a_window_leaves_out_what_had_ended_and_still_answers() {
    let pool = eventful();
    pool.run("export late.jsonl --since 2026-01-01T01:05 --until 2026-01-01T01:45")
        .says(0, "for the opening state");
    pool.ok("import late.jsonl --db home.db");
    pool.ok("verify --db home.db");
    assert_eq!(pool.json("replay --db home.db")["rounds"], 4);
    assert_eq!(
        pool.run_args(&["sql", "--db", "home.db", "-o", "csv", "select id from demands"]).out,
        "id\n2\n4\n"
    );
    pool.run("export again.jsonl --db home.db --pseudonymise").says(2, "from the original store");
}

#[test]
fn made_up_names_hide_people_groups_and_hosts_wherever_they_are_named() {
    let pool = Pool::new(
        "
hosts: [{name: north.example.org, capacity: {cpu: 4}}, {name: south.example.org, capacity: {cpu: 4}}]
aggregates: [{name: fast, hosts: [south], attributes: {ssd: true}}]
labels:
  - {name: quick, resources: {cpu: 1}, requires: {ssd: true}}
  - {name: pinned, resources: {cpu: 1}, requires: {host.name: north}}
groups: [{name: physics, share: 1, submitters: ['@optics'], user-limits: {'@optics': {max-running: 2}}}]
policy:
  teams: {optics: [alice.smith, bob]}
  group-rules: [{to: 'physics.{user}', undeclared: leaf, except: [mallory]}]
",
    );
    pool.ok("demand quick --user alice.smith --key ticket-4711");
    pool.ok("demand pinned --user bob");
    pool.ok("demand quick --user bob");
    pool.run("demand quick --user mallory").expect(1);
    pool.ok("hold g1 --reason ask-alice");
    let text = pool.ok("export - --pseudonymise");
    for secret in [
        "north",
        "south",
        "example",
        "physics",
        "optics",
        "alice",
        "smith",
        "bob",
        "mallory",
        "4711",
        "config.yaml",
    ] {
        assert!(!text.contains(secret), "{:?}", text.lines().find(|line| line.contains(secret)));
    }
    pool.file("safe.jsonl", text);
    pool.ok("import safe.jsonl --db home.db");
    pool.ok("replay --db home.db");
}

#[test]
fn pseudonyms_cover_affinity_sets_images_and_addresses() {
    let pool = Pool::new(
        "
hosts:
  - name: north.example.org
    capacity: {cpu: 8}
    attributes: {ip: 10.71.82.93, console: 'ssh://alice@north.example.org:22'}
  - name: south
    capacity: {cpu: 8}
    attributes: {ip: 10.71.99.94, bmc: 'https://172.29.30.31/'}
    guests: {carol-vm: {tags: [carol-set], traits: {image: carol-image}}}
labels:
  - {name: job, resources: {cpu: 1}}
  - {name: tagged, resources: {cpu: 1}, tags: [dave-set], requires: {unit.image: {not: erin-image}}}
",
    );
    for flags in [
        "job --anti-affinity alice",
        "job --anti-affinity alice",
        "job --anti-affinity alice",
        "job --affinity frank",
        "job --near carol-set",
        "job --away-from carol-vm",
        "job --near g2",
        "tagged --image registry/grace",
        "job --near tagged --near dave-set",
        "job --server-group heidi:anti-affinity --hint instance=ivan-vm",
        "job --image-property os_distro=alice-linux",
        "job --hint build_near_host_ip=10.71.99.1",
    ] {
        pool.ok(&format!("demand {flags} --user alice"));
    }
    pool.run("demand job --on north").expect(1);
    let text = pool.ok("export - --pseudonymise");
    let secrets = "alice carol dave erin frank grace heidi ivan north south example 10.71.82.93 \
        10.71.99.94 10.71.99.1/ 172.29.30.31";
    for secret in secrets.split(' ') {
        assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{secret}");
    }
    pool.file("safe.jsonl", text);
    pool.ok("import safe.jsonl --db home.db");
    pool.ok("replay --db home.db");
}

#[test]
fn refused_pseudonymised_export_writes_nothing() {
    let pool = Pool::new(
        "
hosts: [{name: north, capacity: {cpu: 4}}]
labels: [{name: job, resources: {cpu: 1}, requires: {host.name: {contains: ort}}}]
",
    );
    pool.ok("demand job");
    assert_eq!(pool.run("export - --pseudonymise").says(2, "nothing was exported").out, "");
    pool.run("export out.jsonl --pseudonymise").says(2, "nothing was exported");
    assert!(!pool.path("out.jsonl").exists());
}

#[test]
fn an_imported_history_can_be_passed_on_under_made_up_names() {
    let pool = Pool::in_real_time();
    pool.ok(&format!(
        "import {} --shares {}",
        fixture("history/lab.sacct"),
        fixture("history/lab-shares.txt")
    ));
    let text = pool.ok("export - --pseudonymise");
    for name in pool.sql("select user from demands union select group_name from demands union select host from grants") {
        assert!(!text.contains(&format!("\"{name}\"")), "{name}");
    }
    pool.file("safe.jsonl", text);
    pool.ok("import safe.jsonl --db home.db");
    pool.ok("verify --db home.db");
    let waits = |db: &str| {
        pool.json(&format!("replay --set policy.order=fair --db {db}"))["runs"][0]["measures"]["all"].clone()
    };
    assert_eq!(waits("home.db"), waits("fairlog.db"));
}

#[test]
fn an_interrupted_import_of_an_export_leaves_no_file() {
    let pool = eventful();
    let export = pool.ok("export -");
    let files = || fs::read_dir(pool.path(".")).unwrap().count();
    let before = files();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut command = pool.command();
        command.args(["import", "-", "--db", "new.db"]).stdin(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(&export.as_bytes()[..export.len() / 2]).unwrap();
        while files() == before {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(128 + signal as i32));
        assert_eq!(files(), before);
    }
}
