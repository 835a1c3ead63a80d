//! Several Unix users on one store, with numeric uids and umask 022.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tempfile::TempDir;

use crate::{Server, common::Ran};

const OWNER: u32 = 61_001;
const MEMBER: u32 = 61_002;
/// The only user who is not in [`GROUP`].
const OUTSIDER: u32 = 61_003;
const GROUP: u32 = 61_000;

const CONFIG: &str = "hosts: [{name: box, capacity: {cpu: 100000}}]
labels: [{name: job, resources: {cpu: 1}}]\n";

const STORE: &str = "pool/fairlog.db";

/// A store that [`OWNER`] created in the directory `pool`, and a world-writable directory `out`.
struct Machine {
    root: TempDir,
}

impl Machine {
    fn new(directory_mode: u32) -> Self {
        assert!(nix::unistd::geteuid().is_root(), "these tests change uid, so they need root");
        let machine = Self { root: TempDir::new().unwrap() };
        machine.set_mode("", 0o755);
        for (name, mode) in [("pool", directory_mode), ("out", 0o1777)] {
            fs::create_dir(machine.get_path(name)).unwrap();
            chown(machine.get_path(name), Some(OWNER), Some(GROUP)).unwrap();
            machine.set_mode(name, mode);
        }
        // The build directory may be private. A file that this process wrote could fail with ETXTBSY.
        let mut install = Command::new("install");
        install.arg(env!("CARGO_BIN_EXE_fairlog")).arg(machine.get_path("fairlog"));
        assert!(install.status().unwrap().success());
        fs::write(machine.get_path("pool.yaml"), CONFIG).unwrap();
        machine.set_mode("pool.yaml", 0o644);
        machine.run(OWNER, "./fairlog apply pool.yaml").expect(0);
        machine
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.get_path(name), Permissions::from_mode(mode)).unwrap();
    }

    fn build_command(&self, uid: u32, line: &str) -> Command {
        let groups = if uid == OUTSIDER { uid } else { GROUP };
        let mut command = Command::new("setpriv");
        command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        command.arg(format!("--groups={groups}"));
        command.args(["sh", "-c", &format!("umask 022; exec {line}")]);
        command.current_dir(self.root.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("FAIRLOG_DB", STORE);
        command.envs(["FAIRLOG_LOCKS", "HOME", "TMPDIR"].map(|name| (name, self.get_path("out"))));
        command
    }

    fn run(&self, uid: u32, line: &str) -> Ran {
        let output = self.build_command(uid, line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { status: output.status.code().unwrap_or(-1), out, err }
    }

    /// Starts a command that answers `input` with one line, and then runs until its input closes.
    fn start(&self, uid: u32, line: &str, input: &str) -> Child {
        let mut command = self.build_command(uid, line);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{input}").unwrap();
        let mut answer = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "`{line}` failed as uid {uid}");
        child
    }

    fn count_demands(&self, uid: u32, store: &str) -> u64 {
        let line = format!("./fairlog sql 'select count(*) from demands' -o csv --db {store}");
        self.run(uid, &line).expect(0).out.lines().last().unwrap().parse().unwrap()
    }

    fn list_files_of(&self, uid: u32) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.get_path("pool")).unwrap().map(Result::unwrap);
        entries.filter(|it| it.metadata().unwrap().uid() == uid).map(|it| it.path()).collect()
    }

    /// Checks that each user can run a job while the other is running one.
    fn assert_shared_by(&self, first: u32, second: u32) {
        for (running, joining) in [(first, second), (second, first)] {
            let mut job = self.start(running, "./fairlog run job -- cat", "started");
            self.run(joining, "./fairlog run job -- true").expect(0);
            assert!(job.wait().unwrap().success());
        }
        self.run(second, "./fairlog verify").expect(0);
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn users_who_can_write_the_directory_share_a_new_store() {
    for (mode, user) in [(0o2770, MEMBER), (0o2775, MEMBER), (0o770, MEMBER), (0o777, OUTSIDER)] {
        Machine::new(mode).assert_shared_by(user, OWNER);
    }
    let machine = Machine::new(0o775);
    machine.run(OUTSIDER, "./fairlog run job -- true").says(255, "read-only");
}

#[test]
#[ignore = "needs root and setpriv"]
fn sticky_directory_shares_nothing_and_a_refused_run_creates_no_file() {
    let machine = Machine::new(0o1777);
    machine.run(MEMBER, "./fairlog run job -- true").says(255, "read-only").says(255, "chmod g+w");
    machine.run(MEMBER, "./fairlog status").expect(0);
    assert_eq!(machine.list_files_of(MEMBER), [] as [PathBuf; 0]);
    machine.run(OWNER, "./fairlog run job -- true").expect(0);
}

#[test]
#[ignore = "needs root and setpriv"]
fn chmod_shares_an_existing_store() {
    for directory_mode in [0o755, 0o777] {
        let machine = Machine::new(directory_mode);
        machine.set_mode(STORE, 0o644);
        machine.run(OWNER, "./fairlog run job -- true").expect(0);
        machine.run(OWNER, &format!("chgrp {GROUP} pool {STORE}")).expect(0);
        machine.run(OWNER, &format!("chmod g+w pool {STORE}")).expect(0);
        machine.assert_shared_by(MEMBER, OWNER);
    }
}

#[test]
#[ignore = "needs root, setpriv and sqlite3"]
fn stock_sqlite3_of_a_reader_does_not_block_the_owner() {
    let (sqlite3, query) = (format!("sqlite3 {STORE}"), "select count(*) from events;");
    for directory_mode in [0o777, 0o1777] {
        let machine = Machine::new(directory_mode);
        machine.run(OWNER, &format!("chmod 644 {STORE} {STORE}-wal {STORE}-shm")).expect(0);
        for _ in 0..2 {
            let mut reader = machine.start(OUTSIDER, &sqlite3, query);
            machine.run(OWNER, "./fairlog demand job").expect(0);
            assert!(reader.wait().unwrap().success());
            machine.run(OWNER, "./fairlog demand job").expect(0);
        }
        assert_eq!(machine.list_files_of(OUTSIDER), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "needs root, setpriv and sqlite3"]
fn writer_replaces_sidecar_files_of_another_user() {
    let machine = Machine::new(0o777);
    machine.set_mode(STORE, 0o644);
    // The owner's sqlite3 deletes the sidecar files, and the reader's then creates its own.
    for uid in [OWNER, OUTSIDER] {
        machine.run(uid, &format!("sqlite3 {STORE} 'select count(*) from events'")).expect(0);
    }
    assert_eq!(machine.list_files_of(OUTSIDER).len(), 2);
    machine.run(OWNER, "./fairlog demand job").expect(0);

    // A killed server leaves commits in the WAL, which the replacement must keep.
    let server =
        Server::start(&mut machine.build_command(OWNER, "./fairlog serve --listen 127.0.0.1:0"));
    machine.run(OWNER, "./fairlog demand job").expect(0);
    drop(server);
    for suffix in ["-wal", "-shm"] {
        let path = machine.get_path(&format!("{STORE}{suffix}"));
        assert!(fs::metadata(&path).unwrap().len() > 0);
        chown(path, Some(OUTSIDER), Some(OUTSIDER)).unwrap();
    }
    machine.run(OWNER, "./fairlog demand job").says(0, "d3 granted");
    assert_eq!(machine.list_files_of(OUTSIDER), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs root and setpriv"]
fn reader_gets_the_same_answer_through_a_symlink() {
    let machine = Machine::new(0o755);
    symlink(machine.get_path(STORE), machine.get_path("link.db")).unwrap();
    let _server =
        Server::start(&mut machine.build_command(OWNER, "./fairlog serve --listen 127.0.0.1:0"));
    for _ in 0..3 {
        machine.run(OWNER, "./fairlog demand job --db link.db").expect(0);
    }
    machine.run(OUTSIDER, "./fairlog backup out/copy.db --db link.db").expect(0);
    for store in [STORE, "link.db", "out/copy.db"] {
        assert_eq!(machine.count_demands(OUTSIDER, store), 3, "{store}");
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn reader_is_isolated_from_checkpoints() {
    for directory_mode in [0o755, 0o1777] {
        let machine = Machine::new(directory_mode);
        machine.run(OWNER, "./fairlog demand job -n 2000").expect(0);
        let expected = machine.run(OWNER, "./fairlog export -").expect(0).out;
        // The export exceeds the pipe's buffer, so it blocks part way through the store.
        let mut command = machine.build_command(OUTSIDER, "./fairlog export -");
        let mut reader = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(reader.stdout.take().unwrap());
        assert!(!output.fill_buf().unwrap().is_empty());
        machine.run(OWNER, "./fairlog demand job -n 20000").expect(0);
        assert!(std::io::read_to_string(output).unwrap() == expected);
        assert!(reader.wait().unwrap().success());
        assert_eq!(machine.count_demands(OUTSIDER, STORE), 2);
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn concurrent_reads_and_writes_all_succeed() {
    for directory_mode in [0o755, 0o1777] {
        let (machine, is_done) = (Machine::new(directory_mode), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for line in ["./fairlog verify", "./fairlog sql 'select count(*) from grants'"] {
                let (machine, is_done) = (&machine, &is_done);
                scope.spawn(move || {
                    while !is_done.load(Relaxed) {
                        machine.run(OUTSIDER, line).expect(0);
                    }
                });
            }
            let writes: Vec<_> =
                (0..60).map(|_| machine.run(OWNER, "./fairlog demand job -n 5")).collect();
            is_done.store(true, Relaxed);
            writes.into_iter().for_each(|write| _ = write.expect(0));
        });
        assert_eq!(machine.count_demands(OUTSIDER, STORE), 60);
        assert_eq!(machine.list_files_of(OUTSIDER), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn burst_of_64_runs_loses_no_job() {
    let machine = Machine::new(0o770);
    std::thread::scope(|scope| {
        for uid in [OWNER, MEMBER].repeat(32) {
            let machine = &machine;
            scope.spawn(move || machine.run(uid, "./fairlog run job -- echo ran").says(0, "ran"));
        }
    });
    let line = "./fairlog sql \"select count(*) from demands where state = 'done'\" -o csv";
    assert_eq!(machine.run(OWNER, line).expect(0).out.lines().last(), Some("64"));
    machine.run(OWNER, "./fairlog verify").expect(0);
}
