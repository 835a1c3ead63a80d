//! Runs the real binary on a real store in a folder of its own.

// Each test binary uses only some of this.
#![allow(dead_code)]

use std::{
    cell::Cell,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use fairlog::model::{Span, Timestamp};
use futures_executor::block_on;
use serde_json::Value;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions,
};
use tempfile::{Builder, TempDir};

/// A folder with a clock. The store is `fairlog.db` in it.
pub struct Pool {
    folder: TempDir,
    /// Absent: commands use the machine's clock.
    now: Cell<Option<Timestamp>>,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Pool {
    /// An empty folder, with the clock at the start of 2026.
    pub fn empty() -> Self {
        Self {
            // Under umask 002 it would be a shared directory, where a store keeps its sidecar files.
            folder: Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap(),
            now: Cell::new("2026-01-01T00:00:00Z".parse().ok()),
        }
    }

    /// An empty folder whose commands use the machine's clock.
    pub fn in_real_time() -> Self {
        Self { now: Cell::new(None), ..Self::empty() }
    }

    /// Runs statements on its store behind fairlog's back.
    pub fn tamper(&self, sql: &str) {
        tamper(&self.path("fairlog.db"), sql);
    }

    /// A store with `config` applied.
    pub fn new(config: &str) -> Self {
        let pool = Self::empty();
        pool.apply(config);
        pool
    }

    /// A store in which `workload` has been simulated under `config`.
    pub fn simulated(config: &str, workload: &str) -> Self {
        let pool = Self { now: Cell::new(None), ..Self::empty() };
        pool.file("config.yaml", config);
        pool.file("workload.csv", workload);
        pool.ok("simulate workload.csv --config config.yaml");
        pool
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn apply(&self, config: &str) -> String {
        self.file("config.yaml", config);
        self.ok("apply config.yaml")
    }

    /// Moves the clock on, such as by `90m`.
    pub fn pass(&self, time: &str) {
        self.now.set(self.now.get().map(|now| now + time.parse::<Span>().unwrap()));
    }

    /// The binary, ready to be given arguments.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fairlog"));
        command.current_dir(self.folder.path());
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("FAIRLOG_"))
        {
            command.env_remove(name);
        }
        for runtime in ["CUDA", "HIP", "ROCR"] {
            command.env_remove(format!("{runtime}_VISIBLE_DEVICES"));
        }
        command.env_remove("GPU_DEVICE_ORDINAL");
        command.envs(self.now.get().map(|now| ("FAIRLOG_NOW", now.to_string())));
        command
    }

    pub fn run_args(&self, args: &[&str]) -> Ran {
        let output = self.command().args(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap_or(-1),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// Runs a command whose arguments hold no spaces.
    pub fn run(&self, line: &str) -> Ran {
        self.run_args(&line.split_whitespace().collect::<Vec<_>>())
    }

    /// As [`Self::run`], for a command that must succeed. Returns what it printed.
    pub fn ok(&self, line: &str) -> String {
        self.run(line).expect(0).out
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -o json"))).unwrap()
    }

    /// The rows of a query, each as its values joined by `|`.
    pub fn sql(&self, query: &str) -> Vec<String> {
        let rows: Vec<serde_json::Map<String, Value>> =
            serde_json::from_str(&self.run_args(&["sql", query, "-o", "json"]).expect(0).out)
                .unwrap();
        let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        rows.iter().map(|row| row.values().map(cell).collect::<Vec<_>>().join("|")).collect()
    }

    /// The only row of a query.
    pub fn one(&self, query: &str) -> String {
        let mut rows = self.sql(query);
        assert_eq!(rows.len(), 1, "{query}: {rows:?}");
        rows.remove(0)
    }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    /// Checks the exit status, and that the output or the error says `text`.
    #[track_caller]
    pub fn says(self, status: i32, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "expected `{text}` in: {}{}",
            self.out,
            self.err
        );
        self.expect(status)
    }
}

/// A file under `fixtures/`.
pub fn fixture(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name).display().to_string()
}

/// A connection that goes behind fairlog's back.
pub fn connect(store: &Path) -> SqliteConnection {
    let options = SqliteConnectOptions::new().filename(store).create_if_missing(true);
    block_on(options.connect()).unwrap()
}

/// Runs statements on a store as someone with `sqlite3` could.
pub fn tamper(store: &Path, sql: &str) {
    let mut connection = connect(store);
    let unguarded = format!(
        "DROP TRIGGER IF EXISTS events_are_never_changed; DROP TRIGGER IF EXISTS events_are_never_deleted; {sql}"
    );
    block_on(sqlx::raw_sql(AssertSqlSafe(unguarded)).execute(&mut connection)).unwrap();
    block_on(connection.close()).unwrap();
}
