//! Copying a store while others may be writing to it.

use std::path::Path;

use futures_executor::block_on;
use libsqlite3_sys as sqlite;

use super::{Context, NewStore, Store, permissions::get_derived_mode};
use crate::{Code, Error, Result};

impl Store {
    /// A copy of the store as it is at one moment, which will be `target` once it is published.
    #[allow(unsafe_code)]
    pub fn backup(&mut self, target: &Path) -> Result<NewStore> {
        let mut new = NewStore::create(target, get_derived_mode(&self.path))?;
        let path = self.path.clone();
        let mut from = block_on(self.connection().lock_handle()).context(&path)?;
        let mut to = block_on(new.store.connection().lock_handle()).context(target)?;
        // SAFETY: both handles are open and locked until the copy is finished, the names are C
        // strings, and both calls after the first take a null copy.
        let (copied, finished) = unsafe {
            let (to, from, main) =
                (to.as_raw_handle().as_ptr(), from.as_raw_handle().as_ptr(), c"main".as_ptr());
            let copy = sqlite::sqlite3_backup_init(to, main, from, main);
            // All pages in one step are read in one transaction, and writers need not wait for it.
            let copied = if copy.is_null() {
                sqlite::SQLITE_ERROR
            } else {
                sqlite::sqlite3_backup_step(copy, -1)
            };
            (copied, sqlite::sqlite3_backup_finish(copy))
        };
        drop(to);
        match (copied, finished) {
            (sqlite::SQLITE_DONE, sqlite::SQLITE_OK) => Ok(new),
            (sqlite::SQLITE_DONE, code) | (code, _) => {
                let message =
                    format!("the copy failed: {}", sqlite::code_to_str(code).to_lowercase());
                Err(Error::new(Code::Storage, message).at(target.display()))
            }
        }
    }
}
