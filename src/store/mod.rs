//! SQLite, through sqlx: append, read a range, snapshots and user SQL. No policy.
//!
//! Calls block. sqlx runs SQLite on a thread of its own and needs no runtime for that, and a call
//! that cannot be cancelled can never leave a commit in doubt.

mod append;
mod backup;
mod chain;
mod clock;
mod connect;
mod create;
mod database_file;
mod fault;
mod filesystem;
mod maintenance;
pub mod permissions;
mod private_copy;
mod read;
pub mod scratch;
mod side;
mod sidecar;
mod snapshot;
mod sql;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use futures_executor::block_on;
use sqlx::{
    ConnectOptions, Connection, SqlSafeStr, SqliteConnection,
    migrate::Migrator,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

pub use self::{
    chain::{Hash, Head},
    create::{NewStore, is_vacant},
    filesystem::check_local,
    read::Records,
    side::{KeptAnswer, beside},
    sidecar::create_lock_directory,
    sql::{Bounds, Rows},
};
use self::{connect::Access, fault::Context};
use crate::{Code, Error, Result};

static MIGRATIONS: Migrator = sqlx::migrate!();

/// "FLOG", in the file's header.
const APPLICATION_ID: i64 = 0x464C_4F47;

/// How long to wait for a lock while no other process commits.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// One connection to a store.
#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    wal_path: PathBuf,
    /// Absent only while it is being dropped.
    connection: Option<SqliteConnection>,
    access: Access,
    /// Its format when it was opened, after any migration.
    format: i64,
    /// The end of the chain, while this connection has the write lock and so nobody else can move it.
    locked_head: Option<Head>,
}

impl Store {
    /// Opens a store to read it. It may be read-only, or in use by others.
    pub fn open(path: &Path) -> Result<Self> {
        Self::connect(path, false)?.checked(false)
    }

    /// Opens a store to append to it.
    pub fn open_to_write(path: &Path) -> Result<Self> {
        check_local(path)?;
        Self::connect(path, true)?.checked(true)
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `work` while holding the write lock. What it appends is on disk if this returns `Ok`.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = self.begin_write().and_then(|head| {
            self.locked_head = Some(head);
            work(self)
        });
        self.locked_head = None;
        let result = result.and_then(|value| self.execute("COMMIT").map(|()| value));
        if result.is_err() {
            // This fails only where nothing began, or SQLite has rolled back as it does on a full disk.
            _ = self.execute("ROLLBACK");
        }
        result
    }

    /// Takes the write lock. SQLite's waiters poll and form no queue, so in a burst one can lose
    /// for longer than [`BUSY_TIMEOUT`]. It fails only if no other writer made progress meanwhile.
    fn begin_write(&mut self) -> Result<Head> {
        loop {
            let wal_time = self.get_wal_time();
            // A deferred transaction that reads and then writes fails at once if another has written.
            match self.head_after("BEGIN IMMEDIATE;") {
                Err(error) if error.code == Code::Busy && self.get_wal_time() != wal_time => {}
                result => return result,
            }
        }
    }

    fn checked(mut self, may_migrate: bool) -> Result<Self> {
        let query = sqlx::query_as("SELECT * FROM pragma_application_id, pragma_user_version");
        let (application, format): (i64, i64) =
            block_on(query.fetch_one(self.connection())).context(&self.path)?;
        if application != APPLICATION_ID {
            return Err(fault::not_a_store(&self.path));
        }
        self.check_format(format)?;
        if format < latest_format() && may_migrate {
            // sqlx's migrator takes no lock of its own on SQLite.
            let path = self.path.clone();
            let mut transaction =
                block_on(self.connection().begin_with("BEGIN IMMEDIATE")).context(&path)?;
            block_on(MIGRATIONS.run(&mut *transaction)).context(&path)?;
            block_on(transaction.commit()).context(&path)?;
        } else {
            self.format = format;
        }
        Ok(self)
    }

    fn check_format(&self, format: i64) -> Result<()> {
        let known = latest_format();
        if format <= known {
            return Ok(());
        }
        let message = format!("it has format {format}, and this fairlog knows only up to {known}");
        Err(Error::bad_input(message).at(self.path.display()).hint("upgrade fairlog"))
    }

    fn connection(&mut self) -> &mut SqliteConnection {
        self.connection.as_mut().expect("the connection lasts as long as the store")
    }

    fn execute(&mut self, sql: impl SqlSafeStr) -> Result<()> {
        block_on(sqlx::query(sql).execute(self.connection())).map(drop).context(&self.path)
    }
}

impl Drop for Store {
    /// Waits for SQLite to checkpoint the WAL, so that the database file holds every commit.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            _ = block_on(connection.close());
        }
    }
}

fn latest_format() -> i64 {
    MIGRATIONS.iter().map(|migration| migration.version).max().unwrap_or(0)
}

fn options(path: &Path) -> SqliteConnectOptions {
    stop_counting_memory();
    // SQLite would take a relative name such as `:memory:` or `file:x` for something else.
    SqliteConnectOptions::new()
        .filename(Path::new(".").join(path))
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(BUSY_TIMEOUT)
        .row_buffer_size(16)
        .pragma("cache_size", "-8192")
        .pragma("temp_store", "MEMORY")
        .disable_statement_logging()
}

/// SQLite takes a lock that all its connections share for each allocation, only to keep a total.
#[allow(unsafe_code)]
fn stop_counting_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: the option takes one integer. No connection of ours is opened before this returns,
    // and once SQLite has started it refuses the call and changes nothing.
    ONCE.call_once(|| unsafe {
        libsqlite3_sys::sqlite3_config(libsqlite3_sys::SQLITE_CONFIG_MEMSTATUS, 0);
    });
}

/// The folder that a file is in.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// SQLite's integers are signed. No count in a log comes near the difference.
fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}
