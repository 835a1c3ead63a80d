//! A copy of a store, for a user who may not write it and finds no sidecar files.
//!
//! SQLite needs those files to keep a reader and a writer apart, and a reader must not create them.
//! The copy is a mapped temporary file with no name, so nothing is left even after SIGKILL.

#![allow(unsafe_code)]

use std::{
    fs::{self, Metadata},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_executor::block_on;
use libsqlite3_sys as sqlite;
use nix::libc;
use sqlx::{ConnectOptions, SqliteConnection};

use super::{
    Context,
    database_file::{DatabaseFile, JOURNAL_VERSION_OFFSETS, check_code},
    options, sidecar, signed,
};
use crate::Result;

/// The largest read that SQLite's VFS is designed for.
const CHUNK_BYTES: usize = 1 << 16;

/// A file that was modified more recently may be modified again without a new timestamp.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_secs(2);

/// The latest copy, since one command may open a store many times.
static CACHE: Mutex<Option<(FileVersion, Arc<PrivateCopy>)>> = Mutex::new(None);

/// Device, inode, length and change time.
type FileVersion = (u64, u64, u64, i64, i64);

#[derive(Debug)]
pub(super) struct PrivateCopy {
    address: *mut libc::c_void,
    length: usize,
}

// SAFETY: the mapping is read-only, and no other process can open its file.
unsafe impl Send for PrivateCopy {}
// SAFETY: as for `Send`.
unsafe impl Sync for PrivateCopy {}

impl PrivateCopy {
    /// Copies `file`, on which the caller holds the shared lock. Returns `None` if a writer has
    /// begun to use the store, whose sidecar files then exist.
    pub fn create(file: &DatabaseFile, path: &Path) -> Result<Option<Arc<Self>>> {
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let metadata = fs::metadata(path).context(path)?;
        let version = get_version(&metadata);
        let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok());
        let copy = match &*cache {
            Some((cached_version, copy)) if *cached_version == version => Arc::clone(copy),
            _ => {
                Arc::new(Self::copy_file(file, metadata.len()).context(path).map_err(|error| {
                    error.hint(
                        "reading it without write permission needs space for a copy in TMPDIR",
                    )
                })?)
            }
        };
        // Only a checkpoint changes the file, and the shared lock keeps its WAL from being deleted.
        if sidecar::has_wal_frames(path)
            || get_version(&fs::metadata(path).context(path)?) != version
        {
            return Ok(None);
        }
        if age.is_some_and(|age| age > TIMESTAMP_GRANULARITY) {
            *cache = Some((version, Arc::clone(&copy)));
        }
        Ok(Some(copy))
    }

    /// Opens a read-only connection to the copy. `path` names the store in errors.
    ///
    /// # Safety
    ///
    /// The connection must be closed before the copy is dropped.
    pub unsafe fn connect(
        &self,
        path: &Path,
        temp_store: &'static str,
    ) -> Result<SqliteConnection> {
        let options = options(path).filename(":memory:").pragma("temp_store", temp_store);
        let mut connection = block_on(options.connect()).context(path)?;
        let mut handle = block_on(connection.lock_handle()).context(path)?;
        let length = signed(self.length as u64);
        // SAFETY: the handle is locked, and with this flag SQLite neither writes nor frees the
        // `length` bytes at `address`, which the caller keeps mapped.
        let code = unsafe {
            sqlite::sqlite3_deserialize(
                handle.as_raw_handle().as_ptr(),
                c"main".as_ptr(),
                self.address.cast(),
                length,
                length,
                sqlite::SQLITE_DESERIALIZE_READONLY as _,
            )
        };
        drop(handle);
        check_code(code).context(path).map(|()| connection)
    }

    fn copy_file(source: &DatabaseFile, length: u64) -> io::Result<Self> {
        let (mut target, mut chunk) = (tempfile::tempfile()?, vec![0; CHUNK_BYTES]);
        for offset in (0..length).step_by(CHUNK_BYTES) {
            source.read_at(&mut chunk, offset)?;
            if offset == 0 {
                // An in-memory database cannot be in WAL mode.
                chunk[JOURNAL_VERSION_OFFSETS].fill(1);
            }
            target.write_all(&chunk)?;
        }
        let length = usize::try_from(length).map_err(io::Error::other)?;
        let (hint, descriptor) = (std::ptr::null_mut(), target.as_raw_fd());
        // SAFETY: this creates a new mapping of a file that has at least `length` bytes.
        let address =
            unsafe { libc::mmap(hint, length, libc::PROT_READ, libc::MAP_SHARED, descriptor, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address, length })
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        // SAFETY: this is the mapping from `copy_file`, and every connection to it is closed.
        unsafe { libc::munmap(self.address, self.length) };
    }
}

fn get_version(file: &Metadata) -> FileVersion {
    (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}
