//! What is kept with a store but outside its log.

use std::path::{Path, PathBuf};

use futures_executor::block_on;

use super::{Context, Store};
use crate::{
    Result,
    model::{Span, Timestamp},
};

/// How long a retry gets the first answer again.
const ANSWERS_KEPT: Span = Span::from_secs(86_400);

/// The answer to a write that had an idempotency key.
#[derive(Clone, Debug)]
pub struct KeptAnswer {
    /// A hash of what was asked.
    pub request: Vec<u8>,
    /// What was answered.
    pub body: String,
}

impl Store {
    /// The answer that `actor` was given under `key`.
    pub fn kept_answer(&mut self, actor: &str, key: &str) -> Result<Option<KeptAnswer>> {
        let query = sqlx::query_as("SELECT request, body FROM answers WHERE actor = ? AND key = ?");
        let row = block_on(query.bind(actor).bind(key).fetch_optional(self.connection()));
        Ok(row.context(&self.path)?.map(|(request, body)| KeptAnswer { request, body }))
    }

    /// Keeps an answer and forgets old ones. Call it inside the [`Self::write`] that it answers for.
    pub fn keep_answer(
        &mut self,
        actor: &str,
        key: &str,
        now: Timestamp,
        KeptAnswer { request, body }: KeptAnswer,
    ) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM answers WHERE at < ?; INSERT INTO answers VALUES (?, ?, ?, ?, ?)",
        );
        let query = query.bind((now - ANSWERS_KEPT).to_string());
        let query = query.bind(actor).bind(key).bind(now.to_string()).bind(request).bind(body);
        block_on(query.execute(self.connection())).map(drop).context(&self.path)
    }
}

/// The store's name with `suffix` added. Every path to one store gives the same file.
pub fn beside(store: &Path, suffix: &str) -> PathBuf {
    let mut name = store.canonicalize().unwrap_or_else(|_| store.to_owned()).into_os_string();
    name.push(suffix);
    name.into()
}
