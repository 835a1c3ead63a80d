//! The offset of the store's time from the machine's uptime. It is kept outside the log.

use futures_executor::block_on;

use super::{Context, Store};
use crate::{Result, model::Timestamp};

/// The first format that has the `clock` table.
const CLOCK_TABLE_FORMAT: i64 = 4;

impl Store {
    /// Returns the store's time at uptime zero, if it was recorded during the boot `boot_id`.
    pub fn get_boot_time(&mut self, boot_id: &str) -> Result<Option<Timestamp>> {
        if self.format < CLOCK_TABLE_FORMAT {
            return Ok(None);
        }
        let query = sqlx::query_scalar("SELECT boot_time_ms FROM clock WHERE boot_id = ?");
        let millis = block_on(query.bind(boot_id).fetch_optional(self.connection()));
        Ok(millis.context(&self.path)?.map(Timestamp::from_millis))
    }

    /// Replaces the recorded boot time. Call it inside [`Self::write`].
    pub fn set_boot_time(&mut self, boot_id: &str, boot_time: Timestamp) -> Result<()> {
        let query = sqlx::query("DELETE FROM clock; INSERT INTO clock VALUES (?, ?)");
        let query = query.bind(boot_id).bind(boot_time.millis());
        block_on(query.execute(self.connection())).map(drop).context(&self.path)
    }

    /// Deletes the recorded boot time, so that the next transaction takes the system clock as it is.
    pub fn clear_boot_time(&mut self) -> Result<()> {
        self.write(|store| store.execute("DELETE FROM clock"))
    }
}
