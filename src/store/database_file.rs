//! Locks and raw reads on the database file, before any SQL connection opens it.
//!
//! They go through SQLite's VFS, because closing any other descriptor of the file would release
//! every POSIX lock that this process's connections hold on it.

#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_int},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::null_mut,
};

use libsqlite3_sys as sqlite;

/// The length of SQLite's file header.
pub(super) const HEADER_BYTES: usize = 100;

/// The offsets in the header of the write and read versions: 1 for a rollback journal, 2 for WAL.
pub(super) const JOURNAL_VERSION_OFFSETS: std::ops::Range<usize> = 18..20;

/// An open database file. Dropping it releases its lock.
pub(super) struct DatabaseFile {
    handle: *mut sqlite::sqlite3,
    file: *mut sqlite::sqlite3_file,
}

impl DatabaseFile {
    /// Opens the absolute `path`, read-only if it is not writable. Creates no file.
    pub fn open(path: &Path) -> io::Result<Self> {
        super::stop_counting_memory();
        let name = CString::new(path.as_os_str().as_bytes())?;
        let mut opened = Self { handle: null_mut(), file: null_mut() };
        let flags = sqlite::SQLITE_OPEN_READWRITE;
        // SAFETY: the names are C strings and both output pointers are valid. `Drop` closes the
        // handle, which SQLite allocates even when the call fails.
        unsafe {
            let handle = &raw mut opened.handle;
            if sqlite::sqlite3_open_v2(name.as_ptr(), handle, flags, null_mut()) != 0 {
                return Err(match sqlite::sqlite3_system_errno(opened.handle) {
                    0 => io::Error::other("unable to open database file"),
                    errno => io::Error::from_raw_os_error(errno),
                });
            }
            check_code(sqlite::sqlite3_file_control(
                opened.handle,
                c"main".as_ptr(),
                sqlite::SQLITE_FCNTL_FILE_POINTER,
                (&raw mut opened.file).cast(),
            ))?;
        }
        Ok(opened)
    }

    /// Takes the lock that every WAL connection holds. While it is held, no connection can delete
    /// the sidecar files. Returns false if another connection has the exclusive lock.
    pub fn try_lock_shared(&self) -> io::Result<bool> {
        self.try_lock(sqlite::SQLITE_LOCK_SHARED)
    }

    /// Upgrades the shared lock. Returns false if any other connection has the store open.
    pub fn try_lock_exclusive(&self) -> io::Result<bool> {
        Ok(self.try_lock(sqlite::SQLITE_LOCK_RESERVED)?
            && self.try_lock(sqlite::SQLITE_LOCK_EXCLUSIVE)?)
    }

    /// Releases the exclusive lock and keeps the shared one.
    pub fn downgrade_lock(&self) -> io::Result<()> {
        self.unlock(sqlite::SQLITE_LOCK_SHARED)
    }

    /// Fills `buffer` from `offset`, with zeros beyond the end of the file.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let read = self.get_methods().xRead.expect("every VFS has xRead");
        let length = c_int::try_from(buffer.len()).map_err(io::Error::other)?;
        // SAFETY: the file is open, and `buffer` has `length` bytes.
        match unsafe { read(self.file, buffer.as_mut_ptr().cast(), length, super::signed(offset)) }
        {
            sqlite::SQLITE_IOERR_SHORT_READ => Ok(()),
            code => check_code(code),
        }
    }

    fn try_lock(&self, level: c_int) -> io::Result<bool> {
        let lock = self.get_methods().xLock.expect("every VFS has xLock");
        // SAFETY: the file is open, and its connection runs no statement that could lock it.
        match unsafe { lock(self.file, level) } {
            sqlite::SQLITE_BUSY => Ok(false),
            code => check_code(code).map(|()| true),
        }
    }

    fn unlock(&self, level: c_int) -> io::Result<()> {
        let unlock = self.get_methods().xUnlock.expect("every VFS has xUnlock");
        // SAFETY: as in `try_lock`.
        check_code(unsafe { unlock(self.file, level) })
    }

    fn get_methods(&self) -> &sqlite::sqlite3_io_methods {
        // SAFETY: `open` succeeded, so the file is open and has a static method table.
        unsafe { &*(*self.file).pMethods }
    }
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        // SAFETY: the handle is null or from `sqlite3_open_v2`. Closing it unlocks the file.
        unsafe { sqlite::sqlite3_close(self.handle) };
    }
}

/// Converts a SQLite result code.
pub(super) fn check_code(code: c_int) -> io::Result<()> {
    match code {
        sqlite::SQLITE_OK => Ok(()),
        _ => Err(io::Error::other(sqlite::code_to_str(code).to_lowercase())),
    }
}
