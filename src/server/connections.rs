//! Accepting connections within the process's file descriptor limit, and closing idle ones.

use std::{convert::Infallible, pin::Pin, sync::Arc, task, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    serve::Listener,
};
use hyper::{
    body::{Frame, SizeHint},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
};

use super::App;
use crate::{Error, Result};

pub(super) const MAX_LONG_POLLS: usize = 16_384;

/// Each event stream has a connection to the store.
const MAX_STREAMS: usize = 128;

/// The soft limit that the server requests. It covers every default limit at once.
const TARGET_DESCRIPTOR_LIMIT: u64 = 65_536;

/// A connection that has been idle for less may be about to send a request, so it is not evicted.
const MIN_IDLE_TIME: Duration = Duration::from_millis(500);

/// How the file descriptors are divided.
#[derive(Clone, Copy, Debug)]
pub(super) struct ConnectionLimits {
    pub connections: usize,
    /// Less than `connections`, so that short requests such as renewals are always accepted.
    pub long_polls: usize,
    pub streams: usize,
}

impl ConnectionLimits {
    /// Raises the soft `RLIMIT_NOFILE` as far as the hard limit allows, and divides the result.
    pub fn acquire() -> Result<Self> {
        let (mut soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).map_err(Error::internal)?;
        let target = hard.min(TARGET_DESCRIPTOR_LIMIT);
        if soft < target && setrlimit(Resource::RLIMIT_NOFILE, target, hard).is_ok() {
            soft = target;
        }
        let descriptor_count = soft.min(1 << 20) as usize;
        // For store connections, query workers, driver calls and lock files.
        let reserved_count = (descriptor_count / 4).min(2_048);
        let connections = descriptor_count - reserved_count;
        Ok(Self {
            connections,
            long_polls: MAX_LONG_POLLS.min(connections - (connections / 4).min(1_024)),
            streams: MAX_STREAMS.min(reserved_count / 8),
        })
    }
}

/// Serves `router` until `app.stopping` is set and every connection has closed.
pub(super) async fn serve_connections(mut listener: TcpListener, router: Router, app: &App) {
    let permits = Arc::new(Semaphore::new(app.limits.connections));
    let is_full = watch::Sender::new(false);
    let accept_connections = async {
        loop {
            // axum's `accept` retries after errors.
            let (stream, _) = Listener::accept(&mut listener).await;
            if permits.available_permits() == 0 {
                is_full.send_replace(true);
            }
            let permit = Arc::clone(&permits).acquire_owned().await;
            is_full.send_if_modified(std::mem::take);
            let connection = serve_connection(
                stream,
                router.clone(),
                app.settings.idle_timeout.into(),
                is_full.subscribe(),
                app.stopping.subscribe(),
            );
            tokio::spawn(async move {
                connection.await;
                drop(permit);
            });
        }
    };
    tokio::select! {
        () = accept_connections => {}
        () = wait_until_set(app.stopping.subscribe()) => {}
    }
    drop(listener);
    _ = permits.acquire_many(app.limits.connections as u32).await;
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    idle_timeout: Duration,
    is_full: watch::Receiver<bool>,
    stopping: watch::Receiver<bool>,
) {
    _ = stream.set_nodelay(true);
    let (request_count, request_count_receiver) = watch::channel(0);
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request| {
        let (guard, response) = (RequestGuard::new(request_count.clone()), router.call(request));
        async move {
            Ok::<_, Infallible>(response.await?.map(|body| GuardedBody { body, _guard: guard }))
        }
    });
    // hyper also applies the header timeout between the requests of a keep-alive connection.
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = wait_for_eviction(request_count_receiver, is_full) => {}
        () = wait_until_set(stopping) => {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}

/// Returns when the server is full and the connection has been idle for [`MIN_IDLE_TIME`].
async fn wait_for_eviction(
    mut request_count: watch::Receiver<usize>,
    is_full: watch::Receiver<bool>,
) {
    while request_count.wait_for(|count| *count == 0).await.is_ok() {
        let evicted = async {
            tokio::time::sleep(MIN_IDLE_TIME).await;
            wait_until_set(is_full.clone()).await;
        };
        tokio::select! {
            biased;
            _ = request_count.changed() => {}
            () = evicted => return,
        }
    }
}

async fn wait_until_set(mut flag: watch::Receiver<bool>) {
    _ = flag.wait_for(|is_set| *is_set).await;
}

/// Counts one request as in progress on its connection.
struct RequestGuard(watch::Sender<usize>);

impl RequestGuard {
    fn new(request_count: watch::Sender<usize>) -> Self {
        request_count.send_modify(|count| *count += 1);
        Self(request_count)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// Keeps a request in progress until its response body ends, so that no event stream is evicted.
struct GuardedBody {
    body: Body,
    _guard: RequestGuard,
}

impl HttpBody for GuardedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> task::Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
