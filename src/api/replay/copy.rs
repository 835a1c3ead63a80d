//! Taking a store elsewhere. These write files, so none is a [`Query`](crate::api::Query).

use std::{
    io::{BufWriter, Read, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use serde::Serialize;

use super::window;
use crate::{
    Code, Error, Result,
    audit::{
        At,
        export::{self, Exported},
    },
    engine::{BulkWriter, Clock},
    store::{Hash, NewStore, Store, permissions::get_derived_mode, scratch},
};

/// A copy that is in place.
#[derive(Clone, Debug, Serialize)]
pub struct Backup {
    /// The events in it.
    pub events: u64,
    /// The end of its chain, which is the store's as of then.
    pub head: Hash,
    /// What the chain shows, if it is broken. The copy is as damaged as the store.
    pub damage: Option<String>,
}

/// Copies `store`, which may be in use, to a new file, and checks the copy's chain.
pub fn backup(store: &mut Store, target: &Path) -> Result<Backup> {
    NewStore::check_vacant(target)?;
    let mut new = store.backup(target)?;
    let head = new.store.head()?;
    let damage = match new.store.check_chain(None) {
        Err(error) if error.code == Code::Damaged => Some(error.message),
        checked => checked.map(|_| None)?,
    };
    new.publish(false)?;
    Ok(Backup { events: head.seq, head: head.hash, damage })
}

/// A log, or a window of it with its opening state, as JSON Lines.
#[derive(Clone, Copy, Debug, Default)]
pub struct Export {
    /// Start after this round or event, or at this time. Absent: the start of the log.
    pub since: Option<At>,
    /// Where to stop. Absent: the end of the log.
    pub at: Option<At>,
    /// Whether people, groups and hosts get made-up names, and free text is left out.
    pub pseudonymise: bool,
}

impl Export {
    /// Writes it to `out`.
    pub fn write(self, store: &mut Store, clock: Clock, out: impl Write) -> Result<Exported> {
        let (from, to) = window(self.since, self.at, store, clock)?;
        let (after, last) = (from.map_or(0, |from| from.seq), to.map_or(u64::MAX, |to| to.seq));
        export::write(store, after, last, self.pseudonymise, BufWriter::with_capacity(1 << 16, out))
    }

    /// Writes it to a new file, which appears only when it is whole. One named `.gz` is zipped.
    pub fn save(self, store: &mut Store, clock: Clock, target: &Path) -> Result<Exported> {
        NewStore::check_vacant(target)?;
        let failed = |fault: std::io::Error| Error::new(Code::Storage, fault).at(target.display());
        let file = scratch::file_beside(target, get_derived_mode(store.path()))?;
        let exported = if target.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
        {
            let mut zipped = GzEncoder::new(&file, Compression::fast());
            let exported = self.write(store, clock, &mut zipped)?;
            zipped.finish().map(|_| exported).map_err(failed)?
        } else {
            self.write(store, clock, &file)?
        };
        file.as_file().sync_all().map_err(failed)?;
        NewStore::check_vacant(target)?;
        file.persist(target).map_err(|fault| failed(fault.error))?;
        Ok(exported)
    }
}

/// Makes a new store at `target` from an export, with `mode` less the umask.
pub fn restore(text: impl Read, target: &Path, mode: u32) -> Result<Exported> {
    NewStore::check_vacant(target)?;
    let (mut writer, mut records) = (BulkWriter::create_with_mode(target, mode)?, Vec::new());
    let (scheduler, exported) = export::read(text, |scheduler, record| {
        records.push(record);
        writer.offer(&mut records, scheduler.state(), scheduler.fair_share())
    })?;
    writer.finish(records, scheduler.state(), scheduler.fair_share())?.publish(false)?;
    Ok(exported)
}
