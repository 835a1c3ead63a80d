//! Running and timing the real binary, and printing the table.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// Each figure is the median of this many runs.
const RUNS: usize = 3;

/// A scratch folder whose store is `fairlog.db`.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        // Not the system's temporary folder, which may be in memory and make a sync free.
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn file(&self, name: &str, content: &str) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// `FAIRLOG_BIN` names another build to measure.
    pub fn command(&self, args: &[&str]) -> Command {
        let binary = std::env::var_os("FAIRLOG_BIN");
        let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_fairlog").into()));
        command.args(args).current_dir(self.0.path()).env_remove("FAIRLOG_DB");
        command
    }

    /// Runs a command as a whole process. Returns how long it took and what it printed.
    pub fn run(&self, args: &[&str]) -> (Duration, String) {
        let start = Instant::now();
        let output = self.command(args).output().unwrap();
        let time = start.elapsed();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        (time, String::from_utf8(output.stdout).unwrap())
    }

    pub fn time(&self, args: &[&str]) -> Duration {
        median(|| self.run(args).0)
    }

    /// Times a command that writes, each time on the store as it is now.
    pub fn time_on_copy(&self, args: &[&str]) -> Duration {
        fs::rename(self.path("fairlog.db"), self.path("before.db")).unwrap();
        median(|| {
            fs::copy(self.path("before.db"), self.path("fairlog.db")).unwrap();
            fs::File::open(self.path("fairlog.db")).unwrap().sync_all().unwrap();
            self.run(args).0
        })
    }

    /// Times a command that makes the store.
    pub fn time_afresh(&self, args: &[&str]) -> Duration {
        median(|| {
            _ = fs::remove_file(self.path("fairlog.db"));
            self.run(args).0
        })
    }

    pub fn number(&self, query: &str) -> f64 {
        let (_, csv) = self.run(&["sql", query, "-o", "csv", "--timeout", "10m"]);
        csv.lines().nth(1).unwrap().parse().unwrap()
    }

    pub fn count(&self, kind: &str) -> f64 {
        self.number(&format!("select count(*) from events where kind = '{kind}'"))
    }
}

pub fn median(mut run: impl FnMut() -> Duration) -> Duration {
    let mut times = [(); RUNS].map(|()| run());
    times.sort();
    times[RUNS / 2]
}

/// One Markdown table, printed row by row.
pub struct Report;

impl Report {
    pub fn start() -> Self {
        println!("| Work | Measured | Target | Peer |\n|---|---|---|---|");
        Self
    }

    pub fn row(&mut self, work: &str, measured: &str, target: &str, peer: &str) {
        println!("| {work} | {measured} | {target} | {peer} |");
    }

    /// The same work at one size and at ten times that.
    pub fn growth(&mut self, work: &str, [small, large]: [Duration; 2]) {
        let growth = large.as_secs_f64() / small.as_secs_f64();
        let measured =
            format!("{}; at ten times the size {} ({growth:.1} times)", shown(small), shown(large));
        self.row(work, &measured, "", "");
    }
}

pub fn per_second(count: f64, noun: &str, time: Duration) -> String {
    format!(
        "{} {noun}/s ({})",
        indicatif::HumanCount((count / time.as_secs_f64()) as u64),
        shown(time)
    )
}

pub fn shown(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.01 => format!("{:.0} ms", seconds * 1e3),
        seconds if seconds >= 1e-4 => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}
