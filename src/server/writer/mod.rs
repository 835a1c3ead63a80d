//! The one thread that writes. It takes whatever has queued up as one batch, and between batches
//! does what time and other processes call for.

mod batch;
mod liveness;
mod registration;
mod work;

use std::{
    path::Path,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::JoinHandle,
    time::Instant,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use self::work::Work;
pub(super) use self::{
    batch::{Deed, Order},
    registration::Registration,
};
use super::{Counters, Settings, Token, busy, monitor::Monitor};
use crate::{
    Code, Error, Result,
    api::{
        Receipt,
        live::{Standing, Watch},
    },
    decide::Scheduler,
    driver::Report,
    engine::Clock,
    model::{DemandId, Span, Timestamp},
    state::State,
};

const LONGEST_WATCH: Span = Span::from_secs(300);

type Reply<T> = oneshot::Sender<Result<T>>;

type Look = Box<dyn FnOnce(&Scheduler, Timestamp) + Send>;

enum Job {
    Write(Box<Order>, Reply<Receipt>, OwnedSemaphorePermit),
    Watch(Watcher),
    Look(Look),
    Driven(Report),
    EndWatches,
    Stop,
}

/// Someone who waits to hear of a demand.
struct Watcher {
    demand: DemandId,
    watch: Watch,
    deadline: Instant,
    /// Who renews the demand's lease, if anyone does.
    renewer: Option<Arc<Token>>,
    /// Absent: there was no room for another to wait. A renewal counts all the same.
    place: Option<OwnedSemaphorePermit>,
    reply: Reply<Standing>,
}

/// What the writer's thread shows to the others.
struct Signs {
    /// The last event that is committed.
    head: watch::Sender<u64>,
    healthy: AtomicBool,
    counters: Arc<Counters>,
}

/// The way to the writer's thread.
pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    queue: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    signs: Arc<Signs>,
    monitor: Monitor,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    pub fn start(
        db: &Path,
        clock: Clock,
        settings: &Settings,
        max_long_polls: usize,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let signs = Arc::new(Signs { head: watch::Sender::new(0), healthy: true.into(), counters });
        let mut work = Work::new(db, clock, settings, jobs.clone(), Arc::clone(&signs))?;
        let monitor = Monitor::start(db, work.create_event_counter()?)?;
        let thread = std::thread::Builder::new().name("writer".into());
        let thread = thread.spawn(move || work.run(&inbox)).map_err(Error::internal)?;
        Ok(Self {
            jobs,
            queue: Semaphore::new(settings.max_queue).into(),
            watches: Semaphore::new(max_long_polls).into(),
            signs,
            monitor,
            thread: Mutex::new(Some(thread)),
        })
    }

    /// Answers once the write is on disk.
    pub async fn write(&self, order: Order) -> Result<Receipt> {
        let place = Arc::clone(&self.queue).try_acquire_owned().map_err(|_| busy("writes"))?;
        self.ask(|reply| Job::Write(Box::new(order), reply, place)).await
    }

    /// Takes no place in the queue of writes, so that load never costs a holder its lease.
    pub async fn watch(
        &self,
        demand: DemandId,
        watch: Watch,
        renewer: Option<Arc<Token>>,
    ) -> Result<Standing> {
        let place = Arc::clone(&self.watches).try_acquire_owned().ok();
        let deadline = Instant::now() + watch.wait.min(LONGEST_WATCH).into();
        self.ask(|reply| Job::Watch(Watcher { demand, watch, deadline, renewer, place, reply }))
            .await
    }

    /// Runs something quick on the present state.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&State, Timestamp) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_scheduler(|scheduler, now| look(scheduler.state(), now)).await
    }

    /// Runs `read` on the writer's thread, which it blocks, with the current scheduler and time.
    pub async fn read_scheduler<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler, Timestamp) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Job::Look(Box::new(|scheduler, now| _ = reply.send(read(scheduler, now)))))
            .await
    }

    /// Whether the store's write lock is held by a connection that makes no progress.
    pub fn is_stalled(&self) -> bool {
        self.monitor.is_stalled()
    }

    pub fn appended(&self) -> watch::Receiver<u64> {
        self.signs.head.subscribe()
    }

    pub fn is_healthy(&self) -> bool {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        self.signs.healthy.load(Ordering::Relaxed)
            && thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Has long polls answered at once from now on.
    pub fn end_watches(&self) {
        _ = self.jobs.send(Job::EndWatches);
    }

    /// Returns when all that was queued has been committed and the store is closed.
    pub fn stop(&self) {
        self.monitor.stop();
        _ = self.jobs.send(Job::Stop);
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        thread.into_iter().for_each(|thread| _ = thread.join());
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        _ = self.jobs.send(job(reply));
        answer.await.unwrap_or_else(|_| {
            Err(Error::new(Code::Storage, "the server's writer gave no answer")
                .hint("the server's log says why"))
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}
