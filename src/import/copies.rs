//! The limit on hosts that a file gives in bulk, by a count or a range of names.

use crate::{
    Error, Result,
    model::{Host, limits},
};

/// The most that such hosts may come to as JSON, once each is written out.
const BYTES: u64 = 256 << 20;

/// What the copies in one file have come to.
#[derive(Default)]
pub(super) struct Copies {
    bytes: u64,
}

impl Copies {
    /// Counts `host` under each of `names`, before any copy is made.
    pub fn add(&mut self, host: &Host, names: usize) -> Result<()> {
        let count = host.count.unwrap_or(1).saturating_mul(names as u64);
        // The limit on the number of hosts has a plainer message.
        if count <= 1 || host.count > Some(limits::HOSTS as u64) {
            return Ok(());
        }
        let each = serde_json::to_vec(host).map_err(Error::internal)?.len() as u64;
        self.bytes = self.bytes.saturating_add(count.saturating_mul(each));
        if self.bytes > BYTES {
            let limit = BYTES >> 20;
            let message = format!("{count} copies take the hosts past the limit of {limit} MiB");
            return Err(
                Error::bad_input(message).hint("give what they have in common to an aggregate")
            );
        }
        Ok(())
    }
}
