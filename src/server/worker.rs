//! Query workers: one child process for each query, so that the server can limit its memory and
//! temporary files and kill it when the client disconnects, whatever code the query runs.
//!
//! A worker reads a [`WorkerRequest`] line and the request body from stdin, and writes the response
//! or an [`Error`] to stdout. It exits when stdin closes, so it never outlives the server.

use std::{
    fs,
    io::{self, BufRead, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{ExitCode, Output, Stdio},
    sync::Arc,
    time::Duration,
};

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    sync::oneshot,
};

use super::{App, Token, queries};
use crate::{Code, Error, Result, engine::Clock, model::Timestamp, store::scratch};

/// The first argument of a worker process. The second is the path of the store.
pub const WORKER_ARGUMENT: &str = "--internal-query-worker";

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Exit statuses. After `QUERY_FAILED`, stdout holds the error.
const QUERY_FAILED: i32 = 1;
const MEMORY_EXCEEDED: i32 = 3;
const TEMP_EXCEEDED: i32 = 4;

#[derive(Serialize, Deserialize)]
struct WorkerRequest {
    query_name: String,
    token: Arc<Token>,
    fixed_time: Option<Timestamp>,
    max_memory_bytes: u64,
    max_temp_bytes: u64,
    body_length: usize,
}

/// Runs a query in a worker and returns its JSON response. Dropping the future kills the worker.
pub(super) async fn run_in_worker(
    app: &App,
    query_name: &str,
    token: Arc<Token>,
    body: &[u8],
) -> Result<Vec<u8>> {
    let request = WorkerRequest {
        query_name: query_name.to_owned(),
        token,
        fixed_time: match app.clock {
            Clock::System => None,
            Clock::Fixed(time) => Some(time),
        },
        max_memory_bytes: app.settings.max_query_memory,
        max_temp_bytes: app.settings.max_query_temp,
        body_length: body.len(),
    };
    let mut input = serde_json::to_vec(&request).map_err(Error::internal)?;
    input.push(b'\n');
    input.extend_from_slice(body);
    let temp_directory = scratch::private_folder()?;
    let output = async {
        let child = Command::new(get_executable_path()?)
            .arg0("fairlog")
            .arg(WORKER_ARGUMENT)
            .arg(&app.db)
            .envs(["TMPDIR", "SQLITE_TMPDIR"].map(|name| (name, temp_directory.path())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must not reach a query that the server is draining.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(supervise_worker(child, input, temp_directory, sender));
        receiver.await.map_err(io::Error::other)?
    };
    let output =
        output.await.map_err(|error| Error::new(Code::Storage, error).at("query worker"))?;
    let describe_limit = |resource: &str, limit: u64, flag: &str| {
        Error::bad_input(format!(
            "the query exceeded its {resource} limit of {}",
            HumanBytes(limit)
        ))
        .hint(format!("run it on a backup, or start the server with a larger {flag}"))
    };
    Err(match output.status.code() {
        Some(0) => return Ok(output.stdout),
        Some(QUERY_FAILED) => serde_json::from_slice(&output.stdout).map_err(Error::internal)?,
        Some(MEMORY_EXCEEDED) => {
            describe_limit("memory", request.max_memory_bytes, "--max-query-memory")
        }
        Some(TEMP_EXCEEDED) => {
            describe_limit("temporary file", request.max_temp_bytes, "--max-query-temp")
        }
        _ => Error::internal(format!("the query worker failed with {}", output.status)),
    })
}

/// Sends `input` to a worker and collects its output. If the receiver is dropped first, it kills and
/// reaps the worker. Either way, it removes `temp_directory` after the worker has exited.
async fn supervise_worker(
    mut child: Child,
    input: Vec<u8>,
    temp_directory: TempDir,
    mut sender: oneshot::Sender<io::Result<Output>>,
) {
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let mut stdout_pipe = child.stdout.take().expect("stdout is piped");
    let collect_output = async {
        // If the worker has already exited, its status gives the reason.
        _ = stdin.write_all(&input).await;
        let mut stdout = Vec::new();
        stdout_pipe.read_to_end(&mut stdout).await?;
        Ok(Output { status: child.wait().await?, stdout, stderr: Vec::new() })
    };
    tokio::select! {
        output = collect_output => drop(sender.send(output)),
        () = sender.closed() => drop(child.kill().await),
    }
    drop(temp_directory);
}

/// On Linux, the running binary even if an upgrade has replaced its file.
fn get_executable_path() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The entry point of a worker. A program that runs [`super::Server::live`] must call it when its
/// first argument is [`WORKER_ARGUMENT`].
pub fn run_query_worker(db: &Path) -> ExitCode {
    let (output, status) = match execute_request(db) {
        Ok(response) => (response, ExitCode::SUCCESS),
        Err(error) => {
            let output = serde_json::to_vec(&error).expect("an error has only string keys");
            (output, ExitCode::from(QUERY_FAILED as u8))
        }
    };
    let mut stdout = io::stdout().lock();
    stdout.write_all(&output).and_then(|()| stdout.flush()).map_or(ExitCode::FAILURE, |()| status)
}

fn execute_request(db: &Path) -> Result<Vec<u8>> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line).map_err(Error::internal)?;
    let request: WorkerRequest = serde_json::from_str(&line).map_err(Error::internal)?;
    let mut body = vec![0; request.body_length];
    io::stdin().read_exact(&mut body).map_err(Error::internal)?;
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        scratch::abandon_all();
        // Only an empty directory is removed, which the server would have done.
        _ = fs::remove_dir(std::env::temp_dir());
        std::process::exit(QUERY_FAILED);
    });
    std::thread::spawn(move || enforce_limits(request.max_memory_bytes, request.max_temp_bytes));
    let clock = request.fixed_time.map_or(Clock::System, Clock::Fixed);
    let execute = queries::find_executor(&request.query_name)?;
    execute(db, clock, &request.token, &body)
}

/// Samples usage, because rlimits measure the wrong things: the allocator reserves far more address
/// space than it uses, and `RLIMIT_FSIZE` applies to each file, the store included.
fn enforce_limits(max_memory_bytes: u64, max_temp_bytes: u64) {
    let temp_directory = std::env::temp_dir();
    loop {
        std::thread::sleep(SAMPLE_INTERVAL);
        if measure_memory().is_some_and(|bytes| bytes > max_memory_bytes) {
            std::process::exit(MEMORY_EXCEEDED);
        }
        if measure_unlinked_files() + measure_directory(&temp_directory) > max_temp_bytes {
            std::process::exit(TEMP_EXCEEDED);
        }
    }
}

/// Resident anonymous memory, in bytes. Linux's `ru_maxrss` would include the parent's.
#[cfg(target_os = "linux")]
fn measure_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let find_field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name));
    let value = find_field("RssAnon:").or_else(|| find_field("VmRSS:"))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Peak resident memory, in bytes.
#[cfg(not(target_os = "linux"))]
fn measure_memory() -> Option<u64> {
    use nix::sys::resource::{UsageWho, getrusage};
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1_024 };
    Some(u64::try_from(getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss()).ok()? * unit)
}

/// The bytes in open files that have no name, as SQLite's temporary files do.
fn measure_unlinked_files() -> u64 {
    let descriptors = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    descriptors
        // Standard error may be a log file that was rotated away.
        .filter(|entry| entry.file_name() != "2")
        .filter_map(|entry| fs::metadata(entry.path()).ok())
        .filter(|file| file.is_file() && file.nlink() == 0)
        .map(|file| file.len())
        .sum()
}

/// The bytes in all files below `directory`.
fn measure_directory(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .map(|entry| match entry.metadata() {
            Ok(file) if file.is_dir() => measure_directory(&entry.path()),
            Ok(file) => file.len(),
            Err(_) => 0,
        })
        .sum()
}
