//! The files next to a store: SQLite's `-wal` and `-shm`, and the `-locks` directory. Every user
//! who may write the store must be able to write them, whoever created them.

use std::{
    fs::{self, DirBuilder, File, Metadata},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use nix::unistd::getegid;

use super::{
    Context, beside,
    connect::{check_writable, retry_until_timeout},
    database_file::DatabaseFile,
    folder_of,
    permissions::{PRIVATE_MODE, copy_permissions, get_matching_mode, is_shared, is_writable},
    scratch,
};
use crate::{Code, Error, Result};

/// Closing a new `-shm` file would release the locks of another thread that had already opened it.
static PREPARING: Mutex<()> = Mutex::new(());

/// Returns the paths of the `-wal` and `-shm` files of the store at the resolved `path`.
pub(super) fn get_paths(path: &Path) -> [PathBuf; 2] {
    ["-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

/// Whether the WAL of the store at `path` may hold transactions.
pub(super) fn has_wal_frames(path: &Path) -> bool {
    let [wal, _] = get_paths(path);
    fs::metadata(wal).is_ok_and(|wal| wal.len() > 0)
}

/// Gives the `-wal` and `-shm` files the permissions of the store at `path`, on which the caller
/// holds the shared lock. Fails with [`Code::Busy`] if one must be replaced but is in use.
pub(super) fn prepare_files(file: &DatabaseFile, path: &Path) -> Result<()> {
    let _guard = PREPARING.lock().unwrap_or_else(PoisonError::into_inner);
    let store = fs::metadata(path).context(path)?;
    // SQLite would create them with the store's mode, but with this process's group.
    let must_exist = is_shared(path, &store) || store.gid() != getegid().as_raw();
    let is_ready = |sidecar: &PathBuf| match fs::symlink_metadata(sidecar) {
        Ok(metadata) => has_permissions_of(&store, &metadata) && is_writable(sidecar),
        Err(_) => !must_exist,
    };
    let sidecars = get_paths(path);
    if !sidecars.iter().all(is_ready) {
        let _directory_lock = lock_directory(path)?;
        for sidecar in &sidecars {
            prepare_file(file, &store, sidecar)?;
        }
    }
    // Other users cannot correct its mode after a `chmod` of the store, so any command of its owner does.
    update_permissions(&store, &beside(path, "-locks"));
    Ok(())
}

/// Creates the `-wal` and `-shm` files for the new store `source`, if it will be shared as `target`,
/// before another user's `sqlite3` can. The caller holds the lock on the directory.
pub(super) fn create_shared_files(source: &Path, target: &Path) -> io::Result<()> {
    let store = fs::metadata(source)?;
    if is_shared(target, &store) {
        for sidecar in get_paths(target) {
            create_file(&store, &sidecar)?;
        }
    }
    Ok(())
}

/// Creates the directory for the lock files of `run` and `serve`, with the store's permissions.
pub fn create_lock_directory(path: &Path) -> Result<PathBuf> {
    let path = fs::canonicalize(path).context(path)?;
    check_writable(&path)?;
    let (store, directory) = (fs::metadata(&path).context(&path)?, beside(&path, "-locks"));
    let _directory_lock = lock_directory(&path)?;
    update_permissions(&store, &directory);
    if !is_writable(&directory) {
        // This removes only an empty directory, in which no process holds a lock.
        if directory.exists() && fs::remove_dir(&directory).is_err() {
            return Err(describe_unwritable(&directory, Code::Storage));
        }
        DirBuilder::new().mode(0o700).create(&directory).context(&directory)?;
        copy_permissions(&store, &directory, 0o777).context(&directory)?;
    }
    Ok(directory)
}

/// Returns false if `sidecar` already exists.
fn create_file(store: &Metadata, sidecar: &Path) -> io::Result<bool> {
    match File::options().write(true).create_new(true).mode(PRIVATE_MODE).open(sidecar) {
        Ok(_) => copy_permissions(store, sidecar, 0o777).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

fn prepare_file(file: &DatabaseFile, store: &Metadata, sidecar: &Path) -> Result<()> {
    if create_file(store, sidecar).context(sidecar)? {
        return Ok(());
    }
    update_permissions(store, sidecar);
    let metadata = fs::symlink_metadata(sidecar).context(sidecar)?;
    let is_too_open = metadata.mode() & 0o777 & !get_matching_mode(store, &metadata) != 0;
    if is_writable(sidecar) && !is_too_open {
        return Ok(());
    }
    let replaced = if file.try_lock_exclusive().context(sidecar)? {
        replace_file(store, sidecar).map_err(|_| describe_unwritable(sidecar, Code::Storage))
    } else {
        Err(describe_unwritable(sidecar, Code::Busy))
    };
    file.downgrade_lock().context(sidecar)?;
    if is_writable(sidecar) { Ok(()) } else { replaced }
}

/// Replaces another user's file with a copy, since a WAL may hold committed transactions.
fn replace_file(store: &Metadata, sidecar: &Path) -> Result<()> {
    let mut copy = scratch::file_beside(sidecar, PRIVATE_MODE)?;
    // SQLite rebuilds the `-shm` file from the WAL.
    let is_wal = sidecar.as_os_str().as_encoded_bytes().ends_with(b"-wal");
    if is_wal && fs::symlink_metadata(sidecar).context(sidecar)?.len() > 0 {
        let mut options = File::options();
        let source = options.read(true).custom_flags(nix::libc::O_NOFOLLOW).open(sidecar);
        io::copy(&mut source.context(sidecar)?, &mut copy).context(sidecar)?;
        copy.as_file().sync_all().context(sidecar)?;
    }
    copy_permissions(store, copy.path(), 0o777).context(sidecar)?;
    copy.into_temp_path().persist(sidecar).map_err(|error| error.error).context(sidecar)
}

/// Corrects the group and mode of `path`, if it exists and this process may change them.
fn update_permissions(store: &Metadata, path: &Path) {
    let Ok(metadata) = fs::symlink_metadata(path) else { return };
    // Through a link, this would change a file that does not belong to the store.
    let is_link = metadata.is_symlink() || metadata.is_file() && metadata.nlink() > 1;
    if !is_link && !has_permissions_of(store, &metadata) {
        _ = copy_permissions(store, path, 0o777);
    }
}

fn has_permissions_of(store: &Metadata, file: &Metadata) -> bool {
    file.gid() == store.gid() && file.mode() & 0o777 == get_matching_mode(store, file)
}

/// Keeps other processes from seeing a file between its creation and its `chmod`.
fn lock_directory(path: &Path) -> Result<File> {
    let directory_path = folder_of(path);
    let directory = File::open(directory_path).context(directory_path)?;
    retry_until_timeout(|| {
        directory.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => {
                Error::new(Code::Busy, "another process keeps the directory locked")
            }
            fs::TryLockError::Error(error) => Error::new(Code::Storage, error),
        })
    })
    .map_err(|error| error.at(directory_path.display()))?;
    Ok(directory)
}

fn describe_unwritable(path: &Path, code: Code) -> Error {
    let owner = fs::symlink_metadata(path).map_or(0, |file| file.uid());
    let reason = if code == Code::Busy { "is in use" } else { "cannot be replaced" };
    Error::new(code, format!("it belongs to uid {owner}, is not writable and {reason}"))
        .at(path.display())
        .hint("as its owner or root, give it the group and permissions of the store")
}
