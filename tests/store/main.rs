//! The store and the everyday commands, in good times and bad, through the real binary.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod clock;
mod commands;
mod damage;
mod faults;
mod frozen;
mod full_disk;
mod fuzz;
mod injected;
mod manual;
mod unix_users;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use self::common::Pool;

const CONFIG: &str = "hosts: [{name: cloud, capacity: {servers: 2}}]
labels: [{name: job, resources: {servers: 1}}]\n";

/// `fairlog serve` or `fairlog ui`, which ends with the test.
struct Server {
    child: Child,
    url: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { child, url: String::new() };
        let mut line = String::new();
        BufReader::new(server.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("http://127.0.0.1:"), "{command:?} printed {line:?}");
        server.url = line.trim().to_owned();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A simulated store long enough to have snapshots.
fn long_log() -> Pool {
    let rows: String = (0..3000).map(|job| format!("{},job,25\n", job * 10)).collect();
    Pool::simulated(CONFIG, &format!("at,label,duration\n{rows}30000,job,\n"))
}

fn files_in(pool: &Pool) -> Vec<String> {
    let mut names: Vec<_> = std::fs::read_dir(pool.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}
