//! Files that are being written, which a process that is told to stop should not leave behind.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use nix::{
    errno::Errno,
    sys::signal::kill,
    unistd::{Pid, gethostname},
};
use tempfile::{Builder, NamedTempFile, TempDir};

use super::{Context, folder_of};
use crate::Result;

const SUFFIX: &str = ".partial";

/// Those made so far. One that has been put in place or dropped is no longer at its path.
static MADE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A file that can be renamed to `target`, with `mode` less the umask. Dropping it removes it.
pub fn file_beside(target: &Path, mode: u32) -> Result<NamedTempFile> {
    let folder = folder_of(target);
    fs::metadata(folder).context(folder)?;
    remove_orphans(folder);
    make(mode, |builder| builder.tempfile_in(folder)).context(target)
}

/// A folder that no other user can look into. Dropping it removes it.
pub fn private_folder() -> Result<TempDir> {
    make(0o700, |builder| builder.tempdir()).context(&std::env::temp_dir())
}

/// Removes them all, and blocks whoever would make another. The process must end next.
pub fn abandon_all() {
    let made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    for path in made.iter() {
        _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    }
    std::mem::forget(made);
}

fn make<T: AsRef<Path>>(
    mode: u32,
    create: impl FnOnce(&Builder<'_, '_>) -> io::Result<T>,
) -> io::Result<T> {
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    made.retain(|path| path.exists());
    let permissions = Permissions::from_mode(mode);
    let prefix = format!("{}{}-", stem(), std::process::id());
    let new = create(Builder::new().prefix(&prefix).suffix(SUFFIX).permissions(permissions))?;
    made.push(new.as_ref().to_owned());
    Ok(new)
}

/// How the names begin, before the process's id. A folder may be shared with other machines.
fn stem() -> String {
    format!(".fairlog-{}-", gethostname().unwrap_or_default().display())
}

/// Removes what processes of this machine left in `folder` when they were killed.
fn remove_orphans(folder: &Path) {
    let stem = stem();
    let maker = |name: &str| {
        let (pid, random) = name.strip_prefix(&stem)?.strip_suffix(SUFFIX)?.split_once('-')?;
        pid.parse().ok().filter(|_| !random.contains('-')).map(Pid::from_raw)
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let maker = entry.file_name().to_str().and_then(maker);
        if maker.is_some_and(|pid| kill(pid, None) == Err(Errno::ESRCH)) {
            _ = fs::remove_file(entry.path());
        }
    }
}
