//! What only the server knows about live grants: failing deletes and overdue leases.
//!
//! Neither changes the state, so neither is an event. The server publishes them in the store's lock
//! directory, which has the store's readers, so that a local `why` agrees with the server's.

use std::{
    collections::BTreeMap,
    fs::{File, Permissions},
    io::{self, BufReader, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    model::{DemandId, GrantId, Name, Timestamp},
    store::beside,
};

const FILE_NAME: &str = "faults.json";

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The faults that keep grants from ending, as the server last saw them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantFaults {
    /// The store that the ids refer to.
    pub store: Uuid,
    /// The last error of each grant whose `delete` command is failing.
    pub delete_errors: BTreeMap<GrantId, Name>,
    /// The leases that are overdue, by demand.
    pub overdue_leases: BTreeMap<DemandId, OverdueLease>,
}

/// A lease whose grants are kept because its holder's machine is silent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OverdueLease {
    /// That machine.
    pub machine: Name,
    /// The store's time at its last renewal.
    pub renewed_at: Timestamp,
}

impl GrantFaults {
    /// Returns no faults if the file is missing, unreadable, or that of a store other than `store`.
    pub fn read(store_path: &Path, store: Uuid) -> Self {
        let path = beside(store_path, "-locks").join(FILE_NAME);
        let no_faults = Self { store, ..Self::default() };
        // Other users can write the directory, so `path` may be a link or a FIFO.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let Ok(file) = File::options().read(true).custom_flags(flags.bits()).open(path) else {
            return no_faults;
        };
        match serde_json::from_reader::<_, Self>(BufReader::new(file.take(MAX_FILE_BYTES))) {
            Ok(faults) if faults.store == store => faults,
            _ => no_faults,
        }
    }

    /// Atomically replaces the file of the store at `store_path`.
    pub fn write(&self, store_path: &Path) -> io::Result<()> {
        let directory = beside(store_path, "-locks");
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(directory.join(FILE_NAME))?;
        Ok(())
    }
}
