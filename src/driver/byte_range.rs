//! Open file description locks on byte ranges. They can be taken on a directory, so there is no
//! lock file to delete. Only Linux has them; elsewhere the calls fail as unsupported.

use std::{fs::File, io};

#[cfg(target_os = "linux")]
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, off_t};

/// Maps `key` to an even offset, so that it has two bytes of its own.
pub(super) fn derive_offset(key: &str) -> off_t {
    let hash = blake3::hash(key.as_bytes());
    let bytes = hash.as_bytes().first_chunk().expect("a hash is longer than an offset");
    off_t::from_le_bytes(*bytes) & (libc::off_t::MAX >> 1) & !1
}

/// Takes a read lock that lasts until every descriptor for `file` is closed.
#[cfg(target_os = "linux")]
pub(super) fn lock_shared(file: &File, offset: off_t, length: off_t) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&build_range(libc::F_RDLCK, offset, length)))?;
    Ok(())
}

/// Whether another open file description has a lock on the byte at `offset`.
#[cfg(target_os = "linux")]
pub(super) fn is_locked(file: &File, offset: off_t) -> io::Result<bool> {
    let mut conflict = build_range(libc::F_WRLCK, offset, 1);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut conflict))?;
    Ok(libc::c_int::from(conflict.l_type) != libc::F_UNLCK)
}

#[cfg(target_os = "linux")]
fn build_range(lock_type: libc::c_int, offset: off_t, length: off_t) -> libc::flock {
    libc::flock {
        l_type: lock_type as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: offset,
        l_len: length,
        l_pid: 0,
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn lock_shared(_: &File, _: off_t, _: off_t) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_locked(_: &File, _: off_t) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}
