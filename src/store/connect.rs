//! Opening a connection in the way that this user's permissions allow.
//!
//! A user who may write the store connects normally. Any other user creates no file next to it:
//! they read through the existing sidecar files, or else from a private copy.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_executor::block_on;
use libsqlite3_sys as sqlite;
use sqlx::{ConnectOptions, SqliteConnection, sqlite::SqliteConnectOptions};

use super::{
    APPLICATION_ID, BUSY_TIMEOUT, Context, Store, beside,
    database_file::{DatabaseFile, HEADER_BYTES, JOURNAL_VERSION_OFFSETS, check_code},
    fault, folder_of, is_vacant, latest_format, options,
    permissions::{is_shared, is_writable},
    private_copy::PrivateCopy,
    sidecar,
};
use crate::{Code, Error, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The size to which SQLite truncates a WAL that a long reader or a large transaction has grown.
pub(super) const WAL_SIZE_LIMIT: u64 = 8 << 20;

/// The offset of the application id in the file header.
const APPLICATION_ID_OFFSET: usize = 68;

/// How a connection reaches the data.
#[derive(Clone, Debug)]
pub(super) enum Access {
    /// It takes part in SQLite's locking in full, and sees each new commit.
    Direct,
    /// It cannot write the sidecar files, and stays in one read transaction.
    ReadOnly,
    /// It reads a copy.
    Copy(Arc<PrivateCopy>),
}

impl Store {
    /// Lets a long-lived reader see the commits made since it was opened. Only a user who may not
    /// write the store needs this call.
    pub fn refresh(&mut self) -> Result<()> {
        if !matches!(self.access, Access::Direct) {
            *self = Self::open(&self.path)?;
        }
        Ok(())
    }

    pub(super) fn connect(path: &Path, for_writing: bool) -> Result<Self> {
        if is_vacant(path) {
            return Err(Error::not_found(format!("there is no store at {}", path.display()))
                .hint("create one with `fairlog apply CONFIG`, or name another with --db"));
        }
        // The sidecar files are next to the target of a symbolic link.
        let resolved_path = fs::canonicalize(path).context(path)?;
        retry_until_timeout(|| Opener { path, resolved_path: &resolved_path }.open(for_writing))
    }

    /// Opens a second, read-only connection, whose temporary tables are files.
    #[allow(unsafe_code)]
    pub(super) fn connect_for_query(&self) -> Result<Self> {
        let (path, access) = (self.path.as_path(), self.access.clone());
        let options = options(path).pragma("temp_store", "FILE").read_only(true);
        let connection = match &access {
            Access::Direct => block_on(options.connect()).context(path)?,
            Access::ReadOnly => retry_until_timeout(|| begin_read_only(&options, path))?,
            // SAFETY: the store owns `access`, and closes its connection first.
            Access::Copy(copy) => unsafe { copy.connect(path, "FILE")? },
        };
        Ok(Self::from_connection(path.to_owned(), connection, access))
    }

    pub(super) fn from_connection(
        path: PathBuf,
        connection: SqliteConnection,
        access: Access,
    ) -> Self {
        let wal_path = beside(&path, "-wal");
        Self {
            path,
            wal_path,
            connection: Some(connection),
            access,
            format: latest_format(),
            locked_head: None,
        }
    }
}

/// One attempt to open a store.
struct Opener<'a> {
    /// As the user gave it, for messages.
    path: &'a Path,
    resolved_path: &'a Path,
}

impl Opener<'_> {
    fn open(&self, for_writing: bool) -> Result<Store> {
        let Self { path, resolved_path } = *self;
        // The lock on `file` keeps the sidecar files in place until the connection has its own.
        let file = DatabaseFile::open(resolved_path).context(path)?;
        if !file.try_lock_shared().context(path)? {
            return Err(fault::describe_busy().at(path.display()));
        }
        let mut header = [0; HEADER_BYTES];
        file.read_at(&mut header, 0).context(path)?;
        if !header[APPLICATION_ID_OFFSET..].starts_with(&APPLICATION_ID.to_be_bytes()[4..]) {
            return Err(fault::not_a_store(path));
        }
        // A store that is not yet published has no WAL.
        let uses_wal = header[JOURNAL_VERSION_OFFSETS] == [2, 2];
        let mut prepared = check_writable(resolved_path);
        if prepared.is_ok() && uses_wal {
            prepared = sidecar::prepare_files(&file, resolved_path);
        }
        let (connection, access) = match prepared {
            Ok(()) => (self.connect_direct(for_writing)?, Access::Direct),
            Err(error) if for_writing => return Err(error),
            Err(_) => self.connect_read_only(&file)?,
        };
        Ok(Store::from_connection(path.to_owned(), connection, access))
    }

    /// Readers open for writing too, so that the last one to close can checkpoint the WAL.
    fn connect_direct(&self, for_writing: bool) -> Result<SqliteConnection> {
        let mut options =
            options(self.resolved_path).pragma("journal_size_limit", WAL_SIZE_LIMIT.to_string());
        if !for_writing {
            // A reader goes through the log once, so a large cache would only cost page faults.
            options = options.pragma("query_only", "ON").pragma("cache_size", "-2048");
        }
        let mut connection = block_on(options.connect()).context(self.path)?;
        let metadata = fs::metadata(self.resolved_path).context(self.path)?;
        if is_shared(self.resolved_path, &metadata) {
            keep_sidecar_files(&mut connection, self.path)?;
        }
        Ok(connection)
    }

    #[allow(unsafe_code)]
    fn connect_read_only(&self, file: &DatabaseFile) -> Result<(SqliteConnection, Access)> {
        let Self { path, resolved_path } = *self;
        let is_readable = |sidecar: &PathBuf| {
            nix::unistd::access(sidecar, nix::unistd::AccessFlags::R_OK).is_ok()
        };
        let are_sidecars_readable = || sidecar::get_paths(resolved_path).iter().all(is_readable);
        // A WAL with no frames adds nothing, and SQLite may have left a partial pair of files.
        if !are_sidecars_readable() && !sidecar::has_wal_frames(resolved_path) {
            if let Some(copy) = PrivateCopy::create(file, resolved_path)? {
                // SAFETY: the store owns the copy through `Access`, and closes its connection first.
                return Ok((unsafe { copy.connect(path, "MEMORY")? }, Access::Copy(copy)));
            }
            return Err(fault::describe_busy().at(path.display()));
        }
        if !are_sidecars_readable() {
            let message = "its -wal file has transactions, and its -wal or -shm file is unreadable";
            return Err(Error::new(Code::Storage, message)
                .at(path.display())
                .hint("run any fairlog command on it as its owner"));
        }
        let options = options(resolved_path).read_only(true).pragma("cache_size", "-2048");
        Ok((begin_read_only(&options, path)?, Access::ReadOnly))
    }
}

/// Calls `attempt` until it does not fail with [`Code::Busy`], for at most [`BUSY_TIMEOUT`].
pub(super) fn retry_until_timeout<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.code == Code::Busy && start.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(RETRY_INTERVAL);
            }
            result => return result,
        }
    }
}

/// Fails unless this process may write the store at the resolved `path` and its directory.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    for (subject, checked_path) in [("the store", path), ("its directory", folder_of(path))] {
        if !is_writable(checked_path) {
            let file = fs::metadata(checked_path).context(checked_path)?;
            let (owner, group, mode) = (file.uid(), file.gid(), file.mode() & 0o7777);
            let message = format!(
                "{subject} is read-only for this user (owner {owner}, group {group}, mode {mode:o})"
            );
            return Err(Error::new(Code::Storage, message).at(path.display()).hint(
                "to share it, give the store and its directory to a common group and `chmod g+w` both",
            ));
        }
    }
    Ok(())
}

/// Connects and starts the only read transaction. A connection that cannot write the `-shm` file
/// fails to start one while a writer initializes that file, so it must be retried here.
fn begin_read_only(options: &SqliteConnectOptions, path: &Path) -> Result<SqliteConnection> {
    let connected = block_on(async {
        let mut connection = options.connect().await?;
        sqlx::query("BEGIN; SELECT count(*) FROM sqlite_schema").execute(&mut connection).await?;
        Ok(connection)
    });
    match connected {
        Err(error) if fault::primary_code(&error) == Some(sqlite::SQLITE_READONLY) => {
            Err(fault::describe_busy().at(path.display()))
        }
        connected => connected.context(path),
    }
}

/// Makes `connection` truncate the WAL when it closes, and delete neither sidecar file. Otherwise
/// another user's `sqlite3` would create them as its own, and no writer could use them.
#[allow(unsafe_code)]
fn keep_sidecar_files(connection: &mut SqliteConnection, path: &Path) -> Result<()> {
    let mut handle = block_on(connection.lock_handle()).context(path)?;
    let mut is_enabled: std::ffi::c_int = 1;
    // SAFETY: the handle is locked, and this file control takes a pointer to an integer.
    let code = unsafe {
        sqlite::sqlite3_file_control(
            handle.as_raw_handle().as_ptr(),
            c"main".as_ptr(),
            sqlite::SQLITE_FCNTL_PERSIST_WAL,
            (&raw mut is_enabled).cast(),
        )
    };
    check_code(code).context(path)
}
