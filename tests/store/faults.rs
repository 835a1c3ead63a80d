//! Real processes that race, die or run out of room.

use std::{
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures_executor::block_on;
use rand::{RngExt, SeedableRng};

use crate::{
    CONFIG,
    common::{Pool, connect},
    files_in,
};

#[test]
fn sixteen_processes_start_on_a_new_file_and_nothing_is_granted_twice() {
    let pool = Pool::in_real_time();
    pool.file("config.yaml", CONFIG.replace("servers: 2", "servers: 20"));
    std::thread::scope(|scope| {
        for _ in 0..16 {
            let steps =
                [["apply", "config.yaml"], ["demand", "job"], ["demand", "job"]].map(|args| {
                    let mut command = pool.command();
                    command.args(args);
                    command
                });
            scope.spawn(move || {
                for mut step in steps {
                    let output = step.output().unwrap();
                    assert!(output.status.success(), "{output:?}");
                }
            });
        }
    });
    assert_eq!(
        pool.sql("select state, count(*) from demands group by 1"),
        ["granted|20", "waiting|12"]
    );
    assert_eq!(pool.one("select count(*) from events where kind = 'configured'"), "1");
    pool.ok("verify");
    pool.ok("replay");
    assert_eq!(files_in(&pool), ["config.yaml", "fairlog.db"]);
}

/// `FAIRLOG_KILLS` sets how many writers are killed.
#[test]
fn a_killed_writer_loses_no_acknowledged_write_and_leaves_no_half_round() {
    let kills: u32 = std::env::var("FAIRLOG_KILLS").map_or(40, |text| text.parse().unwrap());
    let pool = Pool::in_real_time();
    pool.apply(&CONFIG.replace("servers: 2", "servers: 1000000"));
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(9);
    let (mut acknowledged, mut killed) = (Vec::new(), 0);
    // How long a whole command takes. It grows when one is killed and shrinks when one is not, so
    // the kills keep landing all through a command's life however busy the machine is.
    let start = Instant::now();
    pool.ok("demand job -n 3");
    let mut life = start.elapsed();
    for key in 0.. {
        let mut command = pool.command();
        command.args(["demand", "job", "-n", "3", "--key", &key.to_string()]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        std::thread::sleep(life.mul_f64(random.random_range(0.0..1.5)));
        child.kill().unwrap();
        let output = child.wait_with_output().unwrap();
        acknowledged.extend((!output.stdout.is_empty()).then(|| key.to_string()));
        killed += u32::from(output.status.code().is_none());
        life = life.mul_f64(if output.status.code().is_none() { 1.03 } else { 0.9 });
        if killed >= kills && !acknowledged.is_empty() {
            break;
        }
    }
    let stored = pool.sql("select body ->> 'key' from events where kind = 'demanded'");
    assert!(acknowledged.iter().all(|key| stored.contains(key)));
    assert_eq!(pool.one("select count(*) from demands where state <> 'granted'"), "0");
    pool.ok("verify");
    pool.ok("replay");
    println!("{killed} killed, {} acknowledged, {} stored", acknowledged.len(), stored.len() - 1);
}

/// Runs a command that may write no file larger than `blocks` of 512 bytes.
fn with_little_room(pool: &Pool, blocks: u64, line: &str) -> std::process::Output {
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {line}");
    Command::new("sh")
        .args(["-c", &script, env!("CARGO_BIN_EXE_fairlog")])
        .current_dir(pool.path(""))
        .output()
        .unwrap()
}

#[test]
fn a_write_that_finds_no_room_stores_nothing_and_says_so() {
    let pool = Pool::new(&CONFIG.replace("servers: 2", "servers: 5000"));
    pool.file("work.csv", "label,count\njob,5000\n");
    for line in ["demand job -n 5000", "simulate work.csv --config config.yaml --db new.db"] {
        let output = with_little_room(&pool, 400, line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(255)
                && message.contains("disk")
                && output.stdout.is_empty(),
            "{output:?}"
        );
    }
    assert_eq!(pool.one("select count(*) from demands"), "0");
    pool.ok("demand job -n 5000");
    pool.ok("verify");
    assert_eq!(files_in(&pool), ["config.yaml", "fairlog.db", "work.csv"]);
}

#[test]
fn a_read_only_file_or_folder_can_be_audited_but_not_written() {
    let (pool, bin) = (Pool::new(CONFIG), Pool::empty());
    pool.ok("demand job");
    // Nothing is read-only to root, so root tries as nobody, with a copy that is within nobody's reach.
    // `cp` makes the copy, as a file that this process had open for writing might not start.
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_fairlog"))
            .arg(bin.path("fairlog"))
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(bin.path(""), Permissions::from_mode(0o755)).unwrap();
    let run = |args: &[&str]| {
        let mut command = Command::new(bin.path("fairlog"));
        if nix::unistd::geteuid().is_root() {
            command.uid(65_534);
        }
        command.args(args).current_dir(pool.path("")).output().unwrap()
    };
    for (file, folder) in [(0o444, 0o777), (0o666, 0o555)] {
        fs::set_permissions(pool.path("fairlog.db"), Permissions::from_mode(file)).unwrap();
        fs::set_permissions(pool.path(""), Permissions::from_mode(folder)).unwrap();
        for args in
            [&["status"][..], &["sql", "select count(*) from grants"], &["verify"], &["replay"]]
        {
            assert!(run(args).status.success(), "{:?}", run(args));
        }
        let refused = run(&["demand", "job"]);
        assert!(
            refused.status.code() == Some(255)
                && String::from_utf8_lossy(&refused.stderr).contains("read-only"),
            "{refused:?}"
        );
        assert_eq!(files_in(&pool), ["config.yaml", "fairlog.db"]);
    }
    fs::set_permissions(pool.path(""), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_locked_store_can_be_read_and_a_writer_gives_up_clearly() {
    let pool = Pool::new(CONFIG);
    let mut connection = connect(&pool.path("fairlog.db"));
    block_on(sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut connection)).unwrap();
    pool.ok("status");
    pool.run("demand job").says(255, "another process keeps the store locked");
    block_on(sqlx::raw_sql("ROLLBACK").execute(&mut connection)).unwrap();
    assert!(pool.ok("demand job").starts_with("d1 granted"));
}

#[test]
fn writer_outlasts_the_busy_timeout_while_others_commit() {
    let pool = Pool::new(CONFIG);
    let mut connection = connect(&pool.path("fairlog.db"));
    let mut execute = |sql| block_on(sqlx::raw_sql(sql).execute(&mut connection)).unwrap();
    execute("CREATE TABLE commit_times (at); BEGIN IMMEDIATE");
    let writer = pool.command().args(["demand", "job"]).stdout(Stdio::piped()).spawn().unwrap();
    // The lock is free only between two statements of one call. The busy timeout is 20 s.
    for _ in 0..5 {
        std::thread::sleep(Duration::from_secs(5));
        execute("INSERT INTO commit_times VALUES (unixepoch()); COMMIT; BEGIN IMMEDIATE");
    }
    execute("COMMIT");
    let output = writer.wait_with_output().unwrap();
    assert!(output.stdout.starts_with(b"d1 granted"), "{output:?}");
}

#[test]
fn wal_is_truncated_after_a_large_transaction() {
    let pool = Pool::new(CONFIG);
    let mut connection = connect(&pool.path("fairlog.db"));
    let sql = "CREATE TABLE filler AS SELECT zeroblob(20000000)";
    block_on(sqlx::raw_sql(sql).execute(&mut connection)).unwrap();
    let get_wal_size = || fs::metadata(pool.path("fairlog.db-wal")).unwrap().len();
    assert!(get_wal_size() > 20_000_000);
    pool.ok("demand job");
    assert_eq!(get_wal_size(), 8 << 20);
}

#[test]
fn a_new_store_does_not_inherit_the_write_ahead_log_of_a_deleted_one() {
    let pool = Pool::new(CONFIG);
    let mut connection = connect(&pool.path("fairlog.db"));
    block_on(sqlx::raw_sql("SELECT count(*) FROM events").execute(&mut connection)).unwrap();
    pool.ok("demand job");
    let log = fs::read(pool.path("fairlog.db-wal")).unwrap();
    block_on(sqlx::Connection::close(connection)).unwrap();
    fs::remove_file(pool.path("fairlog.db")).unwrap();
    pool.file("fairlog.db-wal", log);
    pool.apply(CONFIG);
    assert_eq!(pool.one("select count(*) from demands"), "0");
    pool.ok("verify");
}
