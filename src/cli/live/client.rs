//! `--server`: the same requests and answers, over HTTP.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::{
    Code, Error, Result,
    api::{Query, Receipt, Write},
    import::text,
    server::{Failure, Tokens},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Less than the server's idle timeout, so that a connection it has closed is not reused.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// After these, a write may or may not be stored: a proxy reports a lost response this way.
const RETRYABLE_STATUSES: [StatusCode; 3] =
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT];

/// Well above the time for which a write may wait for the store's lock.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);

/// How many times to ask again, a second apart, after a write whose answer was lost.
const RETRIES: u32 = 15;

/// How many times to ask again of a server that is busy.
const BUSY_RETRIES: u32 = 3;

/// Where the server is, if commands go to one.
#[derive(Clone, Debug, Default, clap::Args)]
pub(in crate::cli) struct Remote {
    /// Send the command to a server, in place of opening the store
    #[arg(long, global = true, env = "FAIRLOG_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A file that holds the server's token; FAIRLOG_TOKEN may hold it instead
    #[arg(long, global = true, env = "FAIRLOG_TOKEN_FILE", value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// The store whose first token is tried on a server of this machine.
    #[arg(skip)]
    db: PathBuf,
}

impl Remote {
    pub fn beside(self, db: &Path) -> Self {
        Self { db: db.to_owned(), server: self.server.filter(|url| !url.is_empty()), ..self }
    }

    pub fn is_set(&self) -> bool {
        self.server.is_some()
    }

    /// What another command needs in order to reach the same server, if there is one.
    pub fn flags(&self) -> Option<Vec<String>> {
        let file = self.token_file.as_ref().map(|file| file.display().to_string());
        let flags = [
            ("--server", "FAIRLOG_SERVER", Some(self.server.clone()?)),
            ("--token-file", "FAIRLOG_TOKEN_FILE", file),
        ];
        let needed = flags.into_iter().filter_map(|(flag, variable, value)| {
            let value = value.filter(|value| std::env::var(variable).as_ref() != Ok(value))?;
            Some([flag.to_owned(), value])
        });
        Some(needed.flatten().collect())
    }

    pub fn connect(&self) -> Result<Option<Client>> {
        let Some(server) = &self.server else { return Ok(None) };
        let url = if server.contains("://") { server.clone() } else { format!("http://{server}") };
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::bad_input(format!("`{server}` is not a URL, such as http://127.0.0.1:7411"))
        })?;
        // The provider that replaces it adds post-quantum key exchange, and a far heavier build.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The token goes to the server that was named, and to no proxy or other address.
        let http =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        // Plain HTTP must not wait for the system's certificates, or fail for lack of them.
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Some(Client {
            secret: self.secret(&url)?,
            http: http
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(POOL_IDLE_TIMEOUT)
                .build()
                .map_err(Error::internal)?,
            runtime: runtime.map_err(Error::internal)?,
            url,
        }))
    }

    fn secret(&self, url: &Url) -> Result<String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_here = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        let first = Tokens::first_secret_file(&self.db);
        let secret = match (&self.token_file, std::env::var("FAIRLOG_TOKEN")) {
            (Some(file), _) => text::read_at_most(file, 4_096)?,
            (None, Ok(secret)) => secret,
            _ if is_here && first.exists() => text::read_at_most(&first, 4_096)?,
            _ => {
                return Err(Error::new(Code::Unauthenticated, "the server needs a token")
                    .hint("set FAIRLOG_TOKEN, or name a file that holds it with --token-file"));
            }
        };
        if !secret.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::bad_input("the token must be one word, with nothing around it"));
        }
        Ok(secret.trim().to_owned())
    }
}

/// A way to a server.
pub(in crate::cli) struct Client {
    url: Url,
    secret: String,
    http: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl Client {
    pub fn ask<Q: Query>(&self, query: Q) -> Result<Q::Answer> {
        self.send(self.request(Method::POST, &["query", Q::NAME]).json(&query))
    }

    /// If the answer is lost, the write is sent again under the same key, so it happens once.
    pub fn write(&self, write: Write) -> Result<Receipt> {
        let key = uuid::Uuid::new_v4().to_string();
        let (mut retry_count, mut may_be_stored) = (0, false);
        loop {
            let request = self.request(Method::POST, &["write"]).header("idempotency-key", &key);
            let error = match self.exchange(request.timeout(WRITE_TIMEOUT).json(&write)) {
                Ok((status, Err(error))) if RETRYABLE_STATUSES.contains(&status) => {
                    may_be_stored = true;
                    error
                }
                Ok((_, Err(error))) if error.code == Code::Busy => error,
                Ok((_, response)) => return response,
                Err(fault) if retry_count == 0 && fault.is_connect() => {
                    return Err(self.lost(&fault));
                }
                Err(fault) => {
                    may_be_stored = true;
                    self.lost(&fault)
                }
            };
            if may_be_stored && retry_count == RETRIES {
                return Err(error.hint("it may have been stored: look with `fairlog log -n 10`"));
            }
            if !may_be_stored && retry_count == BUSY_RETRIES {
                return Err(error);
            }
            std::thread::sleep(Duration::from_secs(1));
            retry_count += 1;
        }
    }

    /// A request for the path under `/v1` that has these segments.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_with(method, path, &[])
    }

    pub(super) fn request_with(
        &self,
        method: Method,
        path: &[&str],
        parameters: &[(&str, String)],
    ) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("HTTP has paths").pop_if_empty().push("v1").extend(path);
        url.query_pairs_mut().extend_pairs(parameters);
        self.http.request(method, url).bearer_auth(&self.secret)
    }

    pub(super) fn send<A: DeserializeOwned>(&self, request: RequestBuilder) -> Result<A> {
        self.exchange(request).map_err(|fault| self.lost(&fault))?.1
    }

    /// The outer error is the network's, and the inner one the server's.
    fn exchange<A: DeserializeOwned>(
        &self,
        request: RequestBuilder,
    ) -> reqwest::Result<(StatusCode, Result<A>)> {
        let (status, body) = self.runtime.block_on(async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        })?;
        let answer = match status.is_success() {
            true => serde_json::from_slice(&body).map(Ok),
            false => serde_json::from_slice(&body).map(|Failure { error }| Err(error)),
        };
        Ok((
            status,
            answer.unwrap_or_else(|fault| {
                let message = format!("its answer ({status}) is not fairlog's: {fault}");
                Err(Error::new(Code::Storage, message).at(self.name()))
            }),
        ))
    }

    fn lost(&self, fault: &reqwest::Error) -> Error {
        let causes = std::iter::successors(Some(fault as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::new(Code::Storage, format!("no answer from {}: {cause}", self.name()))
            .hint("is `fairlog serve` running there?")
    }

    fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}
