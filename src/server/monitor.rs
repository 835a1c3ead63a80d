//! The thread that probes the write lock, truncates the WAL and counts events for metrics. It has
//! its own connection, so it keeps running while the writer waits for a lock.

use std::{
    path::Path,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use super::metrics::EventCounter;
use crate::{Error, Result, store::Store};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long the write lock may be held with no write to the WAL before `/health` fails.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Monitor {
    is_stalled: Arc<AtomicBool>,
    /// Dropping the sender stops the thread.
    thread: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl Monitor {
    pub fn start(db: &Path, mut event_counter: EventCounter) -> Result<Self> {
        let mut store = Store::open_nonblocking(db)?;
        let is_stalled = Arc::new(AtomicBool::new(false));
        let shared_is_stalled = Arc::clone(&is_stalled);
        let (stop_sender, stop_receiver) = mpsc::channel();
        let run = move || {
            let (mut last_progress, mut wal_time) = (Instant::now(), store.get_wal_time());
            while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let previous_wal_time = std::mem::replace(&mut wal_time, store.get_wal_time());
                if wal_time != previous_wal_time || store.probe_write_lock().is_ok() {
                    last_progress = Instant::now();
                }
                let is_stalled = last_progress.elapsed() >= STALL_TIMEOUT;
                let was_stalled = shared_is_stalled.swap(is_stalled, Relaxed);
                if is_stalled && !was_stalled {
                    tracing::error!("the store's write lock is held, and nothing commits");
                }
                for result in [store.truncate_oversized_wal(), event_counter.update(&mut store)] {
                    if let Err(error) = result {
                        tracing::debug!(error = ?error.message, "the monitor will retry");
                    }
                }
            }
        };
        let thread = std::thread::Builder::new().name("monitor".into());
        let thread = thread.spawn(run).map_err(Error::internal)?;
        Ok(Self { is_stalled, thread: Mutex::new(Some((stop_sender, thread))) })
    }

    /// Whether the write lock has been unavailable, with no commit, for [`STALL_TIMEOUT`].
    pub fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }

    /// Returns when the connection is closed.
    pub fn stop(&self) {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((stop_sender, thread)) = thread {
            drop(stop_sender);
            _ = thread.join();
        }
    }
}
