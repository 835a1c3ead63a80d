//! The HTTP service: [`crate::api`] behind tokens. It holds no scheduling logic.
//!
//! One thread writes. Every question is answered on another, from a connection of its own, so no
//! audit can hold up a grant.

mod access;
mod connections;
mod events;
mod http;
mod metrics;
mod monitor;
mod openapi;
mod queries;
mod redaction;
mod routes;
mod site;
mod token;
mod worker;
mod writer;

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::sys::signal::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
};

use self::{
    connections::{ConnectionLimits, MAX_LONG_POLLS},
    metrics::Counters,
    writer::Writer,
};
pub use self::{
    http::Failure,
    token::{NewToken, Role, Token, Tokens},
    worker::{WORKER_ARGUMENT, run_query_worker},
};
use crate::{
    Code, Error, Result,
    driver::Driver,
    engine::Clock,
    model::{Name, Span},
    store::Store,
};

/// How long requests under way have to finish once the server is told to stop.
const DRAIN: Duration = Duration::from_secs(10);

/// How many questions may wait for each that is being answered.
const WAITING_PER_AUDIT: usize = 8;

/// How a server behaves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The names that browsers and proxies may call it by, besides `localhost` and addresses.
    pub allowed_hosts: Vec<Name>,
    /// The most bytes in a request's body.
    pub max_body: usize,
    /// The most writes that may wait for the writer.
    pub max_queue: usize,
    /// The most questions answered at once.
    pub max_audits: usize,
    /// The most bytes of memory for one query.
    pub max_query_memory: u64,
    /// The most bytes of temporary files for one query.
    pub max_query_temp: u64,
    /// How long a connection may take to send the headers of its next request.
    pub idle_timeout: Span,
    /// How long after its start it lets no lease lapse and marks no host down.
    pub grace: Span,
    /// How long a host that sends heartbeats may be silent before it is marked down.
    pub host_timeout: Span,
    /// How long a whole machine may be silent before its commands lose their grants. Absent: for ever.
    pub machine_timeout: Option<Span>,
    /// What launches and deletes grants.
    pub drivers: Vec<Driver>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allowed_hosts: Vec::new(),
            max_body: 32 << 20,
            max_queue: 4_096,
            max_audits: 4,
            max_query_memory: 1 << 30,
            max_query_temp: 1 << 30,
            idle_timeout: Span::from_secs(30),
            grace: Span::from_secs(60),
            host_timeout: Span::from_secs(60),
            machine_timeout: None,
            drivers: Vec::new(),
        }
    }
}

/// What every request shares.
struct App {
    db: PathBuf,
    clock: Clock,
    address: SocketAddr,
    settings: Settings,
    limits: ConnectionLimits,
    tokens: Tokens,
    /// Absent: the server only reads.
    writer: Option<Writer>,
    counters: Arc<Counters>,
    audits: Arc<Semaphore>,
    /// Audits that run or wait.
    admitted: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    stopping: watch::Sender<bool>,
}

impl App {
    fn writer(&self) -> Result<&Writer> {
        self.writer.as_ref().ok_or_else(read_only)
    }

    /// Waits for a turn to answer a question, which lasts until what this gives is dropped.
    async fn turn(&self) -> Result<[OwnedSemaphorePermit; 2]> {
        let admitted = Arc::clone(&self.admitted).try_acquire_owned();
        let admitted = admitted.map_err(|_| busy("questions"))?;
        let running = Arc::clone(&self.audits).acquire_owned().await.map_err(Error::internal)?;
        Ok([admitted, running])
    }

    /// Runs slow work off the threads that serve requests. Its turn lasts until it ends, even if
    /// whoever asked has gone.
    async fn audit<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, app) = (self.turn().await?, Arc::clone(self));
        blocking(move || {
            let _turn = turn;
            work(&app)
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

fn read_only() -> Error {
    Error::new(Code::Forbidden, "this server only reads").hint("start one with `fairlog serve`")
}

fn busy(with: &str) -> Error {
    Error::new(Code::Busy, format!("the server has too many {with} in hand"))
        .hint("try again in a moment")
}

/// A server that has its socket, and answers once it is run.
pub struct Server {
    listener: TcpListener,
    app: App,
}

impl Server {
    /// Serves a live store. If it has no admin token, one is made that acts for `owner`, and its
    /// secret is put in [`Tokens::first_secret_file`]. Queries run in child processes of this
    /// executable: see [`run_query_worker`].
    pub fn live(
        db: &Path,
        listen: SocketAddr,
        clock: Clock,
        settings: Settings,
        owner: &Name,
    ) -> Result<Self> {
        let mut server = Self::bind(db, listen, clock, settings, Tokens::of(db))?;
        let app = &mut server.app;
        let (max_long_polls, counters) = (app.limits.long_polls, Arc::clone(&app.counters));
        app.writer = Some(Writer::start(db, clock, &app.settings, max_long_polls, counters)?);
        if max_long_polls < MAX_LONG_POLLS {
            tracing::warn!(max_long_polls, "the hard limit on open files restricts long polls");
        }
        let file = Tokens::first_secret_file(db);
        if app.tokens.ensure_admin(owner, &file)? {
            tracing::info!(file = %file.display(), "made an admin token");
        }
        Ok(server)
    }

    /// Serves any store for reading, and leaves no file behind. Also gives the secret of its one
    /// token.
    pub fn read_only(db: &Path, listen: SocketAddr, clock: Clock) -> Result<(Self, String)> {
        let (tokens, secret) = Tokens::throwaway();
        Ok((Self::bind(db, listen, clock, Settings::default(), tokens)?, secret))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.app.address
    }

    /// Answers requests until SIGINT or SIGTERM, and then those that it has already taken.
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Runtime::new().map_err(Error::internal)?;
        let app = Arc::new(self.app);
        let served = runtime.block_on(serve(self.listener, Arc::clone(&app)));
        // An audit that nobody waits for any more changes nothing, and may take long.
        runtime.shutdown_timeout(Duration::from_secs(1));
        app.writer.iter().for_each(Writer::stop);
        served.map_err(|fault| Error::new(Code::Storage, fault).at(app.address))
    }

    fn bind(
        db: &Path,
        listen: SocketAddr,
        clock: Clock,
        settings: Settings,
        tokens: Tokens,
    ) -> Result<Self> {
        Store::open(db)?;
        let bound = TcpListener::bind(listen).and_then(|it| Ok((it.local_addr()?, it)));
        let (address, listener) = bound.map_err(|fault| {
            Error::bad_input(format!("cannot listen on {listen}: {fault}"))
                .hint("choose another address with --listen")
        })?;
        let limits = ConnectionLimits::acquire()?;
        let app = App {
            limits,
            db: db.to_owned(),
            clock,
            address,
            tokens,
            writer: None,
            counters: Arc::default(),
            audits: Semaphore::new(settings.max_audits).into(),
            admitted: Semaphore::new(settings.max_audits * (1 + WAITING_PER_AUDIT)).into(),
            streams: Semaphore::new(limits.streams).into(),
            stopping: watch::Sender::new(false),
            settings,
        };
        Ok(Self { listener, app })
    }
}

/// The first SIGINT or SIGTERM from now on. It must be called within a runtime.
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = Signal>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
        }
    })
}

async fn serve(listener: TcpListener, app: Arc<App>) -> std::io::Result<()> {
    let stop = stop_signal()?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let router = routes::all().into_router(Arc::clone(&app));
    let deadline = async {
        stop.await;
        tracing::info!("stopping");
        app.stopping.send_replace(true);
        app.writer.iter().for_each(Writer::end_watches);
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        () = connections::serve_connections(listener, router, &app) => Ok(()),
        () = deadline => Ok(()),
    }
}
