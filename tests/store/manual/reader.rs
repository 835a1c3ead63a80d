//! Someone who types what a page shows.

use std::{
    fs,
    os::unix::fs::symlink,
    path::PathBuf,
    process::{Command, Output},
};

use itertools::Itertools;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::scenes::{self, Scene};
use crate::{
    Server,
    common::{Pool, fixture, tamper},
};

/// What `fixtures/manual/stand-in` plays.
const STOOD_IN_FOR: [&str; 7] =
    ["sacct", "sacctmgr", "gh", "openstack", "python", "torchrun", "git"];

/// Where the pages say that a server is. The one in a test listens on a free port instead.
const ADDRESSES: [&str; 2] = ["https://fairlog.example.org", "127.0.0.1:7411"];

pub struct Reader {
    server: Option<Server>,
    /// Holds `bin`, and `home`, where the reader starts.
    pool: Pool,
    folder: PathBuf,
    now: Option<fairlog::model::Timestamp>,
    pause: fairlog::model::Span,
    /// The latest config block.
    config: String,
}

impl Reader {
    pub fn new(scene: Option<&Scene>) -> Self {
        let pool = Pool::in_real_time();
        for folder in ["bin", "home"] {
            fs::create_dir(pool.path(folder)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_fairlog"), pool.path("bin/fairlog")).unwrap();
        for program in STOOD_IN_FOR {
            symlink(fixture("manual/stand-in"), pool.path("bin").join(program)).unwrap();
        }
        pool.file("workload.csv", scenes::workload());
        let (folder, (server, now, pause, config)) = (pool.path("home"), Default::default());
        let mut reader = Self { server, pool, folder, now, pause, config };
        scene.into_iter().for_each(|scene| reader.set(scene));
        reader
    }

    pub fn move_to(self, scene: &Scene) -> Self {
        let mut reader = Self::new(None);
        reader.save_config(&self.config);
        reader.set(scene);
        reader
    }

    fn set(&mut self, scene: &Scene) {
        (self.now, self.pause) = (scene.now.parse().ok(), scene.pause.parse().unwrap());
        self.script(scene.script);
        if let Ok(sql) = fs::read_to_string(self.folder.join("tamper.sql")) {
            tamper(&self.folder.join("fairlog.db"), &sql);
        }
    }

    fn save_config(&mut self, config: &str) {
        fs::write(self.folder.join("pool.yaml"), config).unwrap();
        self.config = config.to_owned();
    }

    fn shell(&self, flags: &str, script: &str) -> Command {
        let address = self.server.as_ref().map_or("no-server.invalid", |server| &server.url);
        let script =
            ADDRESSES.iter().fold(script.to_owned(), |it, shown| it.replace(shown, address));
        let path =
            format!("{}:{}", self.pool.path("bin").display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args([flags, &script]).current_dir(&self.folder).env_clear().env("PATH", path);
        shell.env("FIXTURES", fixture("")).env("FAIRLOG_LOCKS", self.pool.path(""));
        shell.envs(self.now.map(|now| ("FAIRLOG_NOW", now.to_string())));
        shell
    }

    fn succeed(&self, flags: &str, script: &str) -> String {
        let output = self.shell(flags, script).output().unwrap();
        assert!(output.status.success(), "{script}\ngave {}:\n{}", output.status, text(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn parse(&self, script: &str) {
        self.succeed("-nc", script);
    }

    /// Every command must succeed. One that starts a server leaves it running, in place of the last.
    pub fn script(&mut self, script: &str) {
        let serves =
            |line: &&str| line.starts_with("fairlog serve") || line.starts_with("fairlog ui");
        for (is_server, mut lines) in &script.lines().chunk_by(serves) {
            let lines = lines.join("\n");
            if is_server {
                let command = lines.split(['&', '#']).next().unwrap();
                self.server = None;
                let mut shell = self.shell("-c", &format!("exec {command} --listen 127.0.0.1:0"));
                self.server = Some(Server::start(&mut shell));
            } else {
                let printed = self.succeed("-ec", &format!("{lines}\necho; pwd"));
                self.folder = printed.lines().last().unwrap().into();
            }
        }
    }

    /// The lines shown must be among those printed, in that order.
    pub fn transcript(&mut self, transcript: &str) {
        for step in format!("\n{transcript}").split("\n$ ").skip(1) {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            let output = self.shell("-c", command).output().unwrap();
            let printed = text(&output);
            // A negative answer needs its text to be shown.
            let most = i32::from(!shown.is_empty());
            assert!(
                output.status.code().is_some_and(|status| status <= most),
                "{command}\n{printed}"
            );
            let mut lines = printed.lines();
            for line in shown.lines().filter(|line| !["", "..."].contains(line)) {
                assert!(lines.contains(&line), "{command}\nprinted:\n{printed}\nand not:\n{line}");
            }
            self.now = self.now.map(|now| now + self.pause);
        }
    }

    /// Tries a config on a store of its own, and keeps it as `pool.yaml`.
    pub fn config(&mut self, block: &str) {
        let mut trial = Self::new(None);
        match block.split(':').next().unwrap() {
            "drivers" => {
                fs::write(trial.folder.join("drivers.yaml"), block).unwrap();
                trial.script("fairlog apply --set 'hosts[cloud-1]={driver: true}'");
                trial.script("fairlog serve --drivers drivers.yaml");
                return;
            }
            "requires" | "affinity" => {
                let keys = block.lines().map(|line| format!("  {line}")).join("\n");
                trial.save_config(&format!("labels:\n- name: part\n{keys}"));
            }
            _ => trial.save_config(block),
        }
        trial.script("fairlog apply pool.yaml");
        self.save_config(block);
    }

    pub fn query(&self, sql: &str) {
        self.succeed("-c", &format!("fairlog sql {}", shlex::try_quote(sql).unwrap()));
    }
}

impl Drop for Reader {
    /// The example driver's nodes outlive the server, as a cloud's would.
    fn drop(&mut self) {
        let Ok(nodes) = fs::canonicalize(self.folder.join("nodes")) else { return };
        let launching = "select 'launching' from grants where state = 'building'";
        let wait =
            format!("while fairlog sql \"{launching}\" | grep -q launching; do sleep 0.1; done");
        _ = self
            .shell("-c", &format!("timeout 60 sh -c {}", shlex::try_quote(&wait).unwrap()))
            .output();
        self.server = None;
        let files = fs::read_dir(nodes).into_iter().flatten().flatten();
        let pids =
            files.filter_map(|file| fs::read_to_string(file.path()).ok()?.trim().parse().ok());
        pids.for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
    }
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}
