//! SQLite's failures in the operator's terms.

use std::path::Path;

use libsqlite3_sys as sqlite;
use sqlx::migrate::MigrateError;

use crate::{Code, Error, Result};

/// Names the store that a failure is about.
pub(super) trait Context<T> {
    fn context(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for sqlx::Result<T> {
    fn context(self, path: &Path) -> Result<T> {
        self.map_err(|fault| {
            let database = fault.as_database_error();
            let message =
                database.map_or_else(|| fault.to_string(), |fault| fault.message().to_owned());
            let error = match primary_code(&fault) {
                Some(sqlite::SQLITE_NOTADB) => return not_a_store(path),
                Some(sqlite::SQLITE_BUSY | sqlite::SQLITE_LOCKED) => describe_busy(),
                Some(sqlite::SQLITE_FULL) => {
                    Error::new(Code::Storage, "the disk is full; nothing was stored")
                        .hint("free some space and try again")
                }
                _ if extended_code(&fault) == Some(sqlite::SQLITE_IOERR_SHMSIZE) => Error::new(
                    Code::Storage,
                    "the disk is full, and opening a store needs 32 KiB beside it",
                )
                .hint("free some space and try again; the store is as it was"),
                Some(sqlite::SQLITE_CORRUPT) => {
                    Error::damaged(message).hint("restore it from a backup")
                }
                _ => Error::new(Code::Storage, message),
            };
            error.at(path.display())
        })
    }
}

impl<T> Context<T> for Result<T, MigrateError> {
    fn context(self, path: &Path) -> Result<T> {
        let cause = |fault| match fault {
            MigrateError::Execute(cause) | MigrateError::ExecuteMigration(cause, _) => cause,
            other => sqlx::Error::from(other),
        };
        self.map_err(cause).context(path)
    }
}

impl<T> Context<T> for std::io::Result<T> {
    fn context(self, path: &Path) -> Result<T> {
        self.map_err(|fault| Error::new(Code::Storage, fault).at(path.display()))
    }
}

/// SQLite's result code, without its extended part.
pub(super) fn primary_code(fault: &sqlx::Error) -> Option<i32> {
    Some(extended_code(fault)? & 0xff)
}

fn extended_code(fault: &sqlx::Error) -> Option<i32> {
    fault.as_database_error()?.code()?.parse().ok()
}

pub(super) fn describe_busy() -> Error {
    Error::new(Code::Busy, "another process keeps the store locked; nothing was stored")
        .hint("look for an open transaction, as in a `sqlite3` shell, and try again")
}

pub(super) fn not_a_store(path: &Path) -> Error {
    Error::bad_input(format!("{} is not a fairlog store", path.display()))
        .hint("it was left untouched; name another file with --db")
}
