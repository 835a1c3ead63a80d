//! The last word on who has a device. The log can say that a device is free while a command is
//! still on it, as when an operator releases a grant in use. The machine cannot.

use std::{collections::BTreeMap, fs::File, io, path::Path};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use uuid::Uuid;

use super::lock;
use crate::{
    Result,
    api::GrantReceipt,
    model::{Name, placement::WHOLE_DEVICE},
};

/// Locks on devices. Commands started meanwhile inherit them, so they last until this is dropped
/// and those commands have ended.
#[derive(Debug)]
pub struct DeviceLocks {
    _files: Vec<File>,
}

impl DeviceLocks {
    /// Locks every device of `grants` in `directory`, or else locks none and returns the name of a
    /// busy one. `gpu_ids` has the identifier of each local GPU by device name. It is locked too,
    /// because commands with different inherited lists can know one GPU by two names.
    pub fn take(
        directory: &Path,
        store: Uuid,
        grants: &[GrantReceipt],
        gpu_ids: &[(Name, Name)],
    ) -> Result<Result<Self, Name>> {
        let mut devices = BTreeMap::new();
        for grant in grants {
            for (device, share) in grant.assignment.iter().flat_map(|it| it.shares()) {
                let (host, is_shared) = (&grant.host, share < WHOLE_DEVICE);
                devices.insert(format!("{host}\n{device}"), (device, is_shared));
                if let Some((_, id)) = gpu_ids.iter().find(|(name, _)| name == device) {
                    devices.insert(format!("{host}\ngpu\n{id}"), (device, is_shared));
                }
            }
        }
        let mut files = Vec::new();
        for (key, (device, is_shared)) in devices {
            let to_error = |error| lock::failed(directory, &error);
            let Some(file) =
                try_lock_device(directory, store, &key, is_shared).map_err(to_error)?
            else {
                return Ok(Err(device.clone()));
            };
            fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty())).map_err(|it| to_error(it.into()))?;
            files.push(file);
        }
        Ok(Ok(Self { _files: files }))
    }
}

/// Locks a byte range of `directory` itself, so there is no file for a cleaner to remove.
///
/// A directory takes only read locks, so each holder locks first and then tests for the locks of
/// others. Of two that race, at least one sees the other. Every holder locks the byte at `offset`,
/// and an exclusive one also locks the next.
#[cfg(target_os = "linux")]
fn try_lock_device(
    directory: &Path,
    store: Uuid,
    key: &str,
    is_shared: bool,
) -> io::Result<Option<File>> {
    use super::byte_range;

    let offset = byte_range::derive_offset(&format!("{store}\n{key}"));
    let (length, conflict_offset) = if is_shared { (1, offset + 1) } else { (2, offset) };
    let file = File::open(directory)?;
    byte_range::lock_shared(&file, offset, length)?;
    Ok((!byte_range::is_locked(&file, conflict_offset)?).then_some(file))
}

/// Without open file description locks, each device has a lock file.
#[cfg(not(target_os = "linux"))]
fn try_lock_device(
    directory: &Path,
    store: Uuid,
    key: &str,
    is_shared: bool,
) -> io::Result<Option<File>> {
    use std::fs::TryLockError;

    // `key` may contain characters that a path cannot.
    let name = blake3::hash(key.as_bytes()).to_hex();
    let file = lock::open(&directory.join(format!("fairlog-{store}/device-{}", &name[..32])))?;
    match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
