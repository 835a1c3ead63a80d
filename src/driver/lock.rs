//! Files that exist only to be locked. The kernel drops a lock when the last process that has it
//! ends, however it ends, and keeps it through sleep and any change of the clock.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::{
    fcntl::OFlag,
    unistd::{AccessFlags, access},
};
use uuid::Uuid;

use crate::{Code, Error, Result, store::beside};

/// How long to wait for the creator of a directory to make it writable.
const CHMOD_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the locks that go with a store are.
pub fn store_folder(store: &Path) -> PathBuf {
    beside(store, "-locks")
}

/// Makes the folder that all users of this machine share for the devices of one store.
pub fn make_machine_folder(parent: &Path, store: Uuid) -> Result<PathBuf> {
    let folder = parent.join(format!("fairlog-{store}"));
    create_public_directory(&folder).map_err(|fault| failed(&folder, &fault)).map(|()| folder)
}

fn create_public_directory(path: &Path) -> io::Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            // Another user may have created it and not yet set its mode.
            let start = Instant::now();
            while access(path, AccessFlags::W_OK).is_err() && start.elapsed() < CHMOD_TIMEOUT {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        }
        created => created.and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o1777))),
    }
}

/// Opens a lock file, making it if need be. It may be another user's.
pub fn open(path: &Path) -> io::Result<File> {
    match File::create_new(path) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o644))?,
        Err(fault) if fault.kind() == io::ErrorKind::AlreadyExists => {}
        Err(fault) => return Err(fault),
    }
    open_existing(path)
}

pub(super) fn open_existing(path: &Path) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    OpenOptions::new().read(true).custom_flags(flags.bits()).open(path)
}

/// The error for a lock that cannot be made or taken.
pub fn failed(path: &Path, fault: &io::Error) -> Error {
    Error::new(Code::Storage, fault).at(path.display())
}
