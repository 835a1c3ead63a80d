//! A running server, and a client that adds little to what is measured.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::Site;

/// It is killed when dropped, which is the worst of endings for its store. Linux only.
pub struct Server {
    process: Child,
    address: String,
    secret: String,
}

/// One connection that is kept open.
pub struct Client {
    stream: tokio::io::BufReader<TcpStream>,
    headers: String,
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(work)
}

impl Server {
    /// `command` is `serve` or, for a store that is not live, `ui`.
    pub fn start(site: &Site, command: &str) -> Self {
        let mut process = site.command(&[command, "--listen", "127.0.0.1:0"]);
        let mut process = process
            .env("FAIRLOG_LOG", "warn")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let link =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = link.split('/').nth(2).unwrap().to_owned();
        let secret = match link.split_once("token=") {
            Some((_, secret)) => secret.to_owned(),
            None => std::fs::read_to_string(site.path("fairlog.db.token")).unwrap(),
        };
        Self { process, address, secret }
    }

    pub async fn connect(&self) -> Client {
        let stream = TcpStream::connect(&self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let headers =
            format!("Host: {}\r\nAuthorization: Bearer {}", self.address, self.secret.trim());
        Client { stream: tokio::io::BufReader::new(stream), headers }
    }

    /// Of all its threads, in user and kernel mode.
    pub fn cpu_time(&self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap();
        let each = threads.filter_map(|thread| {
            std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()
        });
        Duration::from_nanos(
            each.map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
        )
    }

    pub fn peak_mib(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

impl Client {
    /// `route` is a method and a path. The answer must be a success.
    pub async fn send(&mut self, route: &str, body: &str) -> Vec<u8> {
        let (headers, length) = (&self.headers, body.len());
        let request =
            format!("{route} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
        self.stream.write_all(request.as_bytes()).await.unwrap();
        let (mut head, mut answer) = (String::new(), Vec::new());
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.stream.read_line(&mut head).await.unwrap(), 0, "the server has gone");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        answer.resize(length.unwrap().parse().unwrap(), 0);
        self.stream.read_exact(&mut answer).await.unwrap();
        assert!(head.starts_with("HTTP/1.1 2"), "{route}: {}", String::from_utf8_lossy(&answer));
        answer
    }

    pub async fn json(&mut self, route: &str, body: &str) -> serde_json::Value {
        serde_json::from_slice(&self.send(route, body).await).unwrap()
    }
}
