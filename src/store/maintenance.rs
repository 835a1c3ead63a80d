//! Calls for a server's monitor, which has its own connection and must never wait for a lock.

use std::{fs, path::Path, time::SystemTime};

use super::{Store, connect::WAL_SIZE_LIMIT, fault::Context};
use crate::Result;

impl Store {
    /// Opens a store for writing, with a connection that fails at once on a held lock.
    pub fn open_nonblocking(path: &Path) -> Result<Self> {
        let mut store = Self::open_to_write(&fs::canonicalize(path).context(path)?)?;
        store.execute("PRAGMA busy_timeout = 0")?;
        Ok(store)
    }

    /// Acquires and releases the write lock. It writes nothing.
    pub fn probe_write_lock(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE; ROLLBACK")
    }

    /// When any connection last wrote to the WAL.
    pub fn get_wal_time(&self) -> Option<SystemTime> {
        fs::metadata(&self.wal_path).and_then(|wal| wal.modified()).ok()
    }

    /// Truncates a WAL that is over its size limit, unless a reader or writer is using it. SQLite
    /// does so by itself only during later commits.
    pub fn truncate_oversized_wal(&mut self) -> Result<()> {
        if !fs::metadata(&self.wal_path).is_ok_and(|wal| wal.len() > WAL_SIZE_LIMIT) {
            return Ok(());
        }
        // The passive checkpoint copies the pages without holding the write lock.
        self.execute("PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)")
    }
}
