//! Processes that end with the test, and a plain HTTP client.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::common::Pool;

pub const SLOTS: &str = "
hosts: [{name: cloud, capacity: {servers: 2}}]
labels: [{name: node, resources: {servers: 1}}]";

pub const GPU: &str = "
hosts: [{name: box, capacity: {gpu: 1}}]
labels: [{name: gpu, resources: {gpu: 1}}]";

pub fn pool(config: &str) -> Pool {
    let pool = Pool::in_real_time();
    pool.apply(config);
    pool
}

/// Waits for a condition. The limit is only there to turn a hang into a failure.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until_rows(pool: &Pool, query: &str, rows: &[&str]) {
    until(&format!("`{query}` gives {rows:?}"), || pool.sql(query) == rows);
}

/// The first line of a file, once it has one.
#[track_caller]
pub fn line_of(pool: &Pool, name: &str) -> String {
    let read = || fs::read_to_string(pool.path(name)).unwrap_or_default();
    until(&format!("{name} is written"), || read().contains('\n'));
    read().lines().next().unwrap().to_owned()
}

#[track_caller]
pub fn pid_in(pool: &Pool, name: &str) -> Pid {
    Pid::from_raw(line_of(pool, name).parse().unwrap())
}

pub fn is_running(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn audit(pool: &Pool) {
    pool.ok("verify");
    assert_eq!(pool.json("replay")["differing"], 0);
}

/// A process that is killed when the test ends.
pub struct Process {
    child: Child,
    errors: std::path::PathBuf,
}

impl Process {
    pub fn start(pool: &Pool, command: &mut Command) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let errors = pool.path(&format!("{}.err", COUNT.fetch_add(1, Ordering::Relaxed)));
        command.stdin(Stdio::null()).stderr(File::create(&errors).unwrap()).process_group(0);
        Self { child: command.spawn().unwrap(), errors }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn only_child(&self) -> Pid {
        let parent = format!("\nPPid:\t{}\n", self.pid());
        let folders = fs::read_dir("/proc").unwrap().flatten();
        let mut children = folders.filter(|folder| {
            fs::read_to_string(folder.path().join("status")).is_ok_and(|it| it.contains(&parent))
        });
        Pid::from_raw(children.next().unwrap().file_name().to_str().unwrap().parse().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.errors).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        until(&format!("it says `{text}`"), || self.said().contains(text));
    }

    #[track_caller]
    pub fn expect(&mut self, status: i32) {
        until("it ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.said());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() && !self.said().is_empty() {
            eprintln!("{}: {}", self.pid(), self.said());
        }
    }
}

/// Starts `fairlog run` with `flags` on a shell script.
pub fn run(pool: &Pool, flags: &str, script: &str) -> Process {
    let mut command = pool.command();
    command.arg("run").args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    Process::start(pool, command.env("FAIRLOG_LOCKS", pool.path("")).stdout(Stdio::null()))
}

/// A script that writes its own and its keeper's process ids, and succeeds once `NAME.go` exists.
pub fn gated(name: &str) -> String {
    format!(
        "echo $PPID >{name}.keeper; echo $$ >{name}.pid
         until [ -e {name}.go ]; do [ -e {name}.pid ] || exit 9; sleep 0.1; done"
    )
}

pub struct Server {
    pub process: Process,
    pub client: Client,
}

impl Server {
    pub fn start(pool: &Pool, flags: &str) -> Self {
        Self::start_at(pool, "127.0.0.1:0", flags)
    }

    /// An address of this process's own, so that nothing else takes its port during a restart.
    pub fn restartable(pool: &Pool, flags: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let own = COUNT.fetch_add(1, Ordering::Relaxed);
        Self::start_at(pool, &format!("127.{high}.{low}.{own}:0"), flags)
    }

    pub fn start_at(pool: &Pool, address: &str, flags: &str) -> Self {
        let mut command = pool.command();
        command.args(["serve", "--listen", address]).args(flags.split_whitespace());
        Self::spawn(pool, &mut command)
    }

    /// Starts a `command` that runs `fairlog serve`.
    pub fn spawn(pool: &Pool, command: &mut Command) -> Self {
        let mut process = Process::start(pool, command.stdout(Stdio::piped()));
        let mut url = String::new();
        BufReader::new(process.child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let address = url.trim().strip_prefix("http://").expect("it prints its URL").to_owned();
        Self { process, client: Client { address, secret: line_of(pool, "fairlog.db.token") } }
    }

    pub fn flag(&self) -> String {
        format!("--server http://{}", self.client.address)
    }

    /// A client with a new token.
    pub fn client(&self, pool: &Pool, token: &str) -> Client {
        let secret = pool.ok(&format!("token create {token}")).trim().to_owned();
        Client { secret, ..self.client.clone() }
    }
}

#[derive(Clone)]
pub struct Client {
    pub address: String,
    pub secret: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Client {
    /// Sends a request such as `GET /v1/whoami`. `headers` replace the usual ones.
    pub fn open(&self, line: &str, headers: &[(&str, &str)], body: &str) -> io::Result<TcpStream> {
        let (bearer, length) = (format!("Bearer {}", self.secret), body.len().to_string());
        let usual =
            [("Host", &*self.address), ("Authorization", &bearer), ("Content-Length", &length)];
        let usual = usual.iter().filter(|(name, _)| headers.iter().all(|own| own.0 != *name));
        let headers: String = usual.chain(headers).map(|(k, v)| format!("{k}: {v}\r\n")).collect();
        let mut stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(120)))?;
        stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n{body}").as_bytes())?;
        Ok(stream)
    }

    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> io::Result<Answer> {
        answer(self.open(line, headers, body)?)
    }

    pub fn call(&self, line: &str, body: &str) -> Answer {
        self.send(line, &[], body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self, line: &str, body: &str) -> Value {
        self.call(line, body).expect(200)
    }
}

pub fn answer(mut stream: TcpStream) -> io::Result<Answer> {
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() })
}
