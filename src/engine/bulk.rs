//! Writing a whole log to a new store, as simulation and import do.

use std::{
    path::Path,
    sync::mpsc::{SyncSender, sync_channel},
    thread::JoinHandle,
};

use super::{SNAPSHOT_VERSION, snapshot::Spacing};
use crate::{
    Error, Result,
    decide::FairShareState,
    event::Record,
    state::State,
    store::{NewStore, permissions::DEFAULT_MODE},
};

/// Events to a batch.
const BATCH: usize = 8_192;

/// Some events, and perhaps a snapshot as of the last of them.
type Batch = (Vec<Record>, Option<Vec<u8>>);

/// Writes on a thread of its own, so that deciding and storing overlap. The store appears only when
/// it is published; dropping the writer leaves nothing behind.
#[derive(Debug)]
pub struct BulkWriter {
    running: Option<(SyncSender<Batch>, JoinHandle<Result<NewStore>>)>,
    spacing: Spacing,
}

impl BulkWriter {
    /// Starts a store that will be `target`.
    pub fn create(target: &Path) -> Result<Self> {
        Self::create_with_mode(target, DEFAULT_MODE)
    }

    /// As [`Self::create`], with `mode` less the umask.
    pub fn create_with_mode(target: &Path, mode: u32) -> Result<Self> {
        let mut new = NewStore::create_for_bulk(target, mode)?;
        let (sender, batches) = sync_channel::<Batch>(4);
        let thread = std::thread::spawn(move || {
            new.fill(|store| {
                batches.into_iter().try_for_each(|(records, snapshot)| {
                    store.append(&records)?;
                    let snapshot = records.last().zip(snapshot);
                    snapshot.map_or(Ok(()), |(last, body)| {
                        store.put_snapshot(SNAPSHOT_VERSION, last.seq, body)
                    })
                })
            })?;
            Ok(new)
        });
        Ok(Self { running: Some((sender, thread)), spacing: Spacing::default() })
    }

    /// Takes the `records` if there are enough to be worth it. `state` and `memory` are the folds of
    /// the log up to the last of them; an observed log has no use for more than the default memory.
    pub fn offer(
        &mut self,
        records: &mut Vec<Record>,
        state: &State,
        memory: &FairShareState,
    ) -> Result<()> {
        if records.len() < BATCH {
            return Ok(());
        }
        self.send(std::mem::replace(records, Vec::with_capacity(BATCH + BATCH / 8)), state, memory)
    }

    /// Writes the last `records`. [`NewStore::publish`] then puts the store in place.
    pub fn finish(
        mut self,
        records: Vec<Record>,
        state: &State,
        memory: &FairShareState,
    ) -> Result<NewStore> {
        self.send(records, state, memory)?;
        self.join()
    }

    fn send(&mut self, records: Vec<Record>, state: &State, memory: &FairShareState) -> Result<()> {
        let snapshot = self.spacing.take_of(state, memory);
        match &self.running {
            Some((sender, _)) if sender.send((records, snapshot)).is_ok() => Ok(()),
            // The thread stops listening only when it has failed.
            _ => self.join().map(drop),
        }
    }

    fn join(&mut self) -> Result<NewStore> {
        let stopped = || Error::internal("the thread that writes the store has stopped");
        let (sender, thread) = self.running.take().ok_or_else(stopped)?;
        drop(sender);
        thread.join().map_err(|_| stopped())?
    }
}

impl Drop for BulkWriter {
    fn drop(&mut self) {
        _ = self.join();
    }
}
