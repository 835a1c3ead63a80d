//! Making a store. It is built under another name and put in place whole, so a failure or a rival
//! process never finds half of one.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use futures_executor::block_on;
use sqlx::{
    ConnectOptions,
    sqlite::{SqliteJournalMode, SqliteSynchronous},
};
use tempfile::TempPath;

use super::{
    Access, Context, MIGRATIONS, Store, check_local, folder_of, options,
    permissions::{self, DEFAULT_MODE, PRIVATE_MODE},
    scratch, sidecar,
};
use crate::{Error, Result};

/// Whether nothing would be lost by making a store at `path`.
pub fn is_vacant(path: &Path) -> bool {
    match fs::metadata(path) {
        Ok(file) => file.is_file() && file.len() == 0,
        Err(fault) => fault.kind() == std::io::ErrorKind::NotFound,
    }
}

/// A store that nobody else can see yet. Dropping it removes it.
#[derive(Debug)]
pub struct NewStore {
    /// Append to this. It has no journal, so after any error it must be dropped.
    pub store: Store,
    file: TempPath,
    target: PathBuf,
    /// The most permissive mode that it may get.
    mode: u32,
}

impl NewStore {
    /// Starts an empty store that will be `target`, with `mode` less the umask.
    pub fn create(target: &Path, mode: u32) -> Result<Self> {
        Self::with_pages_of(4 << 10, target, mode)
    }

    /// As [`Self::create`], for a live store: the users who can write its directory share it.
    pub fn create_live(target: &Path) -> Result<Self> {
        check_local(target)?;
        let new = Self::create(target, DEFAULT_MODE)?;
        permissions::share_with_directory(&new.file).context(target)?;
        Ok(new)
    }

    /// As [`Self::create`], for a log that is written in one go. Larger pages make that faster,
    /// and small commits slower.
    pub fn create_for_bulk(target: &Path, mode: u32) -> Result<Self> {
        Self::with_pages_of(16 << 10, target, mode)
    }

    /// As [`Store::write`], sending what is written on to the disk meanwhile, so that publishing
    /// does not have to wait for all of it.
    pub fn fill(&mut self, work: impl FnOnce(&mut Store) -> Result<()>) -> Result<()> {
        let file = File::open(&self.file).context(&self.target)?;
        let (working, is_done) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let syncing = scope.spawn(move || -> std::io::Result<()> {
                while is_done.recv_timeout(Duration::from_millis(500))
                    == Err(RecvTimeoutError::Timeout)
                {
                    file.sync_data()?;
                }
                Ok(())
            });
            let written = self.store.write(work);
            drop(working);
            // The system reports a failed write only once, so it must not be lost here.
            written.and(syncing.join().expect("syncing does not panic").context(&self.target))
        })
    }

    fn with_pages_of(bytes: u32, target: &Path, mode: u32) -> Result<Self> {
        let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
        // It gets the permissions of a file that it replaces only when it is published.
        let initial_mode = if target.exists() { PRIVATE_MODE } else { mode };
        let file = scratch::file_beside(&target, initial_mode)?.into_temp_path();
        let options = options(&file)
            .page_size(bytes)
            .journal_mode(SqliteJournalMode::Off)
            .synchronous(SqliteSynchronous::Off);
        let mut connection = block_on(options.connect()).context(&target)?;
        block_on(MIGRATIONS.run(&mut connection)).context(&target)?;
        let store = Store::from_connection(target.clone(), connection, Access::Direct);
        Ok(Self { store, file, target, mode })
    }

    /// Where it is until it is published, for a second connection to read it.
    pub fn scratch_path(&self) -> &Path {
        &self.file
    }

    /// Puts it in place, on disk. Unless `replace`, an existing file is a conflict and stays.
    pub fn publish(self, replace: bool) -> Result<()> {
        let Self { mut store, file, target, mode } = self;
        store.execute("PRAGMA journal_mode = WAL")?;
        drop(store);
        File::open(&file).and_then(|file| file.sync_all()).context(&target)?;
        let folder = File::open(folder_of(&target)).context(&target)?;
        folder.lock().context(&target)?;
        if !replace && !is_vacant(&target) {
            return Err(already_exists(&target));
        }
        // SQLite would take the log of an earlier store of this name for the new one's.
        for path in sidecar::get_paths(&target) {
            _ = fs::remove_file(path);
        }
        if let Ok(old) = fs::metadata(&target) {
            permissions::copy_permissions(&old, &file, mode).context(&target)?;
        }
        sidecar::create_shared_files(&file, &target).context(&target)?;
        file.persist(&target).map_err(|fault| fault.error).context(&target)?;
        folder.sync_all().context(&target)
    }

    /// Fails as [`Self::publish`] would, before any work is spent.
    pub fn check_vacant(target: &Path) -> Result<()> {
        if is_vacant(target) { Ok(()) } else { Err(already_exists(target)) }
    }
}

fn already_exists(path: &Path) -> Error {
    Error::conflict(format!("{} already exists", path.display()))
        .hint("name a new file, or remove this one")
}
