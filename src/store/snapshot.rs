//! Snapshots, as opaque bytes. They are caches: one that is damaged is passed over.

use futures_executor::block_on;

use super::{Context, Store, signed};
use crate::Result;

impl Store {
    /// The latest intact snapshot of `version` that is no later than event `seq`.
    pub fn snapshot(&mut self, version: u32, mut seq: u64) -> Result<Option<(u64, Vec<u8>)>> {
        loop {
            let query = sqlx::query_as(
                "SELECT seq, hash, body FROM snapshots WHERE version = ? AND seq <= ? ORDER BY seq DESC LIMIT 1",
            );
            let query = query.bind(version).bind(signed(seq));
            let row: Option<(u64, Vec<u8>, Vec<u8>)> =
                block_on(query.fetch_optional(self.connection())).context(&self.path)?;
            match row {
                Some((found, hash, body)) if hash == checksum(found, &body) => {
                    return Ok(Some((found, body)));
                }
                Some((found, ..)) if found > 0 => seq = found - 1,
                _ => return Ok(None),
            }
        }
    }

    /// The events at which there are snapshots of `version`, in order.
    pub fn snapshot_seqs(&mut self, version: u32) -> Result<Vec<u64>> {
        let query = sqlx::query_scalar("SELECT seq FROM snapshots WHERE version = ? ORDER BY seq")
            .bind(version);
        block_on(query.fetch_all(self.connection())).context(&self.path)
    }

    /// Keeps a snapshot of the log up to event `seq`. Call it inside [`Self::write`].
    pub fn put_snapshot(&mut self, version: u32, seq: u64, body: Vec<u8>) -> Result<()> {
        let query = sqlx::query("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?)");
        let query = query.bind(signed(seq)).bind(version).bind(checksum(seq, &body)).bind(body);
        block_on(query.execute(self.connection())).map(drop).context(&self.path)
    }
}

fn checksum(seq: u64, body: &[u8]) -> Vec<u8> {
    blake3::Hasher::new().update(body).update(&seq.to_le_bytes()).finalize().as_bytes().to_vec()
}
