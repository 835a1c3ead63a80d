//! The config in force, and the first of a store.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Query, Receipt, Write};
use crate::{
    Code, Result,
    audit::{At, Moment},
    decide::Scheduler,
    engine::{Clock, Transaction, creation, state_at},
    event::Mode,
    model::{Config, Name, config::Change},
    store::{NewStore, Store},
};

/// Every entry of the config.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InForce {
    /// When. Absent: now.
    pub at: Option<At>,
}

/// A config as the entries that make it up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entries {
    /// Its revision.
    pub revision: u32,
    /// Each entry that has been set, with its source.
    pub entries: Vec<Change>,
}

impl Entries {
    /// The config that they make up.
    pub fn config(&self) -> Result<Config> {
        Config::default().revised(&self.entries)
    }
}

impl Query for InForce {
    const NAME: &str = "config";
    type Answer = Entries;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Entries> {
        let seq = Moment::resolve(self.at, store, clock)?.seq;
        let config = state_at(store, seq)?.config;
        let entries = config.keys().map(|key| Change {
            value: config.entry(&key),
            source: config
                .provenance(&key)
                .map(|provenance| provenance.1.clone())
                .unwrap_or_default(),
            section: key.section,
            name: key.name,
        });
        Ok(Entries { revision: config.revision, entries: entries.collect() })
    }
}

/// Makes a live store that begins with `write`, so that neither a dry run nor a bad config leaves
/// one behind. Absent: another process made a store there first, and nothing was written.
pub fn apply_first(
    path: &Path,
    clock: Clock,
    actor: &Name,
    write: Write,
) -> Result<Option<Receipt>> {
    let mut scheduler = Scheduler::default();
    let mut transaction = Transaction::new(&mut scheduler, None, clock);
    transaction.submit(actor, creation(Mode::Live))?;
    let receipt = write.run(&mut transaction, actor)?;
    if receipt.dry_run {
        return Ok(Some(receipt));
    }
    let mut new = NewStore::create_live(path)?;
    new.store.write(|store| {
        store.append(transaction.records())?;
        clock.record_boot_time(store)
    })?;
    match new.publish(false) {
        Err(error) if error.code == Code::Conflict => Ok(None),
        published => published.map(|()| Some(receipt)),
    }
}
