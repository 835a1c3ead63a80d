//! A file system that really runs out of room.

use std::{fs, process::Command};

use crate::{
    CONFIG, Server,
    common::{Pool, fixture},
    files_in,
};

/// Set for the test where it runs again with a small file system as its temporary folder.
const INSIDE: &str = "FAIRLOG_ON_A_SMALL_DISK";
const FULL: &str = "the disk is full";

fn fill(pool: &Pool) {
    let fault = fs::write(pool.path("filler"), vec![1; 4 << 20]).unwrap_err();
    assert_eq!(fault.kind(), std::io::ErrorKind::StorageFull);
}

fn make_room(pool: &Pool) {
    fs::remove_file(pool.path("filler")).unwrap();
}

#[test]
#[ignore = "needs unshare, and a kernel that lets users have a mount namespace"]
fn a_full_disk_is_named_loses_nothing_and_is_got_over() {
    if std::env::var_os(INSIDE).is_some() {
        commands_on_a_full_disk();
        return server_on_a_full_disk();
    }
    let disk = Pool::empty();
    let script = r#"mount -t tmpfs -o size=2m small "$TMPDIR" && exec "$0" --ignored full_disk"#;
    let mut again = Command::new("unshare");
    again
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(std::env::current_exe().unwrap());
    let output = again.env(INSIDE, "1").env("TMPDIR", disk.path("")).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(said.contains("1 passed"), "{said}");
}

fn commands_on_a_full_disk() {
    let pool = Pool::new(&CONFIG.replace("servers: 2", "servers: 50000"));
    pool.file("small.csv", "label\njob\n");
    pool.file("large.csv", "label,count\njob,20000\n");
    pool.file("small.sacct", fs::read(fixture("history/lab.sacct")).unwrap());
    pool.file("large.sacct", "submit,start,end,count\n1,2,3,10000\n");
    pool.ok("demand job");
    pool.ok("import small.sacct --db history.db");
    let heads = || ["fairlog.db", "history.db"].map(|db| pool.ok(&format!("verify --db {db}")));
    let (before, files) = (heads(), files_in(&pool));
    let writes = |size: &str| {
        [
            format!("demand --file {size}.csv"),
            format!("simulate {size}.csv --config config.yaml --db new.db"),
            format!("import {size}.sacct --db history.db"),
        ]
    };

    // It fills while they write, and then it is full before they start.
    writes("large").iter().for_each(|line| _ = pool.run(line).says(255, FULL));
    fill(&pool);
    writes("small").iter().for_each(|line| _ = pool.run(line).says(255, FULL));
    pool.run("apply config.yaml --db new.db").says(255, FULL);

    make_room(&pool);
    assert_eq!((heads(), files_in(&pool)), (before, files));
    writes("small").iter().for_each(|line| _ = pool.ok(line));
}

fn server_on_a_full_disk() {
    let pool = Pool::in_real_time();
    pool.apply(CONFIG);
    let server = Server::start(pool.command().args(["serve", "--listen", "127.0.0.1:0"]));
    let send = |line: &str| pool.run(&format!("{line} --server {}", server.url));
    send("demand job").says(0, "d1 granted");
    fill(&pool);
    send("demand job --key again").says(255, FULL);
    send("list grants").says(0, "g1");
    make_room(&pool);
    send("demand job --key again").says(0, "d2 granted");
    drop(server);
    assert_eq!(pool.one("select count(*) from grants"), "2");
    pool.ok("verify");
}
