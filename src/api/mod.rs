//! Requests and answers: the one door for the command line, the HTTP service and the web page.
//!
//! Reading is a [`Query`]; writing is a [`Write`]. Nothing here renders.

mod apply;
pub mod config;
pub mod groups;
pub mod history;
pub mod list;
pub mod live;
pub mod log;
pub mod placement;
mod receipt;
pub mod replay;
pub mod sql;
pub mod status;
pub mod timeline;
pub mod why;
mod write;

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    receipt::{Applied, DemandReceipt, EntryChange, GrantReceipt, Receipt},
    write::{Action, Ticket, Write, read_demand_status},
};
use crate::{Result, engine::Clock, store::Store};

/// A question about a store. Answering it never changes the store.
pub trait Query: Serialize + DeserializeOwned + JsonSchema + Send + 'static {
    /// Its name in a URL.
    const NAME: &'static str;

    /// What it gives.
    type Answer: Serialize + DeserializeOwned + JsonSchema + Send + 'static;

    /// Works out the answer. It may block for a long time.
    fn answer(self, store: &mut Store, clock: Clock) -> Result<Self::Answer>;
}
