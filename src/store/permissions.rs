//! The owner, group and mode of a new store, of the files that belong to one, and of copies.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::{MetadataExt, lchown},
    path::Path,
};

use nix::{
    fcntl::AT_FDCWD,
    sys::stat::{FchmodatFlags, Mode, fchmodat},
    unistd::{AccessFlags, access},
};

use super::folder_of;

/// The creation mode of a file that only the umask restricts.
pub const DEFAULT_MODE: u32 = 0o666;

/// The creation mode of a file that only its owner may use.
pub const PRIVATE_MODE: u32 = 0o600;

const STICKY_BIT: u32 = 0o1000;

/// Returns the creation mode for a file with data from `source`: private, unless every user can
/// reach and read `source`. Its group bits cannot be copied, since the new file has another group.
pub fn get_derived_mode(source: &Path) -> u32 {
    let has_bits =
        |path: &Path, bits: u32| fs::metadata(path).is_ok_and(|file| file.mode() & bits == bits);
    let is_public = fs::canonicalize(source).is_ok_and(|source| {
        has_bits(&source, 0o044) && source.ancestors().skip(1).all(|parent| has_bits(parent, 0o011))
    });
    if is_public { 0o644 } else { PRIVATE_MODE }
}

/// Whether this process may read and write `path`.
pub(super) fn is_writable(path: &Path) -> bool {
    access(path, AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
}

/// Whether another user can both open `store` and create files in its directory.
pub(super) fn is_shared(store_path: &Path, store: &Metadata) -> bool {
    store.mode() & 0o044 != 0
        && fs::metadata(folder_of(store_path)).is_ok_and(|directory| directory.mode() & 0o022 != 0)
}

/// Lets the users who can read the new file `path`, and could replace it, write it. In a sticky
/// directory such as `/tmp` no other user could replace it.
pub(super) fn share_with_directory(path: &Path) -> io::Result<()> {
    let directory = fs::metadata(folder_of(path))?;
    let mut write_bits = directory.mode() & 0o022;
    if directory.mode() & STICKY_BIT != 0 || write_bits == 0 {
        return Ok(());
    }
    if lchown(path, None, Some(directory.gid())).is_err() && write_bits != 0o022 {
        write_bits &= !0o020;
    }
    let mode = fs::metadata(path)?.mode() & 0o777;
    set_mode(path, mode | (write_bits & (mode >> 1)))
}

/// Gives `path` the owner and group of `model` as far as this process may, and the mode that
/// [`get_matching_mode`] returns, restricted to `mask`. Symbolic links are not followed.
pub(super) fn copy_permissions(model: &Metadata, path: &Path, mask: u32) -> io::Result<()> {
    // Only a member can give a file to a group, and only root can give it to another user.
    _ = lchown(path, None, Some(model.gid()));
    _ = lchown(path, Some(model.uid()), None);
    set_mode(path, get_matching_mode(model, &fs::symlink_metadata(path)?) & mask)
}

/// Returns the mode that gives `file` the users of `model`, and no others.
pub(super) fn get_matching_mode(model: &Metadata, file: &Metadata) -> u32 {
    let mut mode = model.mode() & 0o666 | PRIVATE_MODE;
    if file.gid() != model.gid() {
        let common_bits = mode & (mode >> 3) & 0o006;
        mode = PRIVATE_MODE | common_bits << 3 | common_bits;
    }
    if file.is_dir() { mode | (mode & 0o444) >> 2 } else { mode }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    // Some filesystems have one fixed mode and refuse `chmod`.
    if fs::symlink_metadata(path)?.mode() & 0o777 == mode {
        return Ok(());
    }
    let mode = Mode::from_bits_truncate(mode as _);
    Ok(fchmodat(AT_FDCWD, path, mode, FchmodatFlags::NoFollowSymlink)?)
}
