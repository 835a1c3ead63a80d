//! An event-sourced resource scheduler that explains every decision.
//!
//! Each module uses only those listed before it; `docs/architecture.md` has the map.
//!
//! A program uses fairlog as the command line does: an [`api::Write`] inside an
//! [`engine::Engine`]'s transaction to change a store, and an [`api::Query`] to ask about it. To
//! decide with no store at all, use [`decide::Scheduler`].
//!
//! ```
//! use fairlog::{
//!     api::{Action, Query, Write, status::Status},
//!     engine::{Clock, Engine},
//!     import::config,
//!     model::{Cause, Config, Demand, Name},
//! };
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("fairlog.db");
//! let actor = Name::from("ci");
//! let mut engine = Engine::open_or_create(&path, Clock::System, &actor)?;
//! let mut write = |action| {
//!     let write = Write { action, no_round: false, dry_run: false };
//!     engine.transact(|transaction| write.run(transaction, &actor))
//! };
//!
//! let yaml = "
//! hosts: [{name: cloud, capacity: {servers: 2}}]
//! labels: [{name: f20, resources: {servers: 1}}]";
//! let draft = config::read_text("pool.yaml", yaml, &Default::default(), &Config::default())?;
//! write(Action::Apply { draft, prune: false })?;
//!
//! // By the time that there is a receipt, the grants are on disk.
//! let receipt = write(Action::Demand(vec![Demand::of("f20", 3)]))?;
//! assert_eq!(receipt.demands[0].grants.len(), 2);
//! assert_eq!(receipt.demands[0].cause, Some(Cause::Capacity));
//!
//! let status = Status::default().answer(engine.store(), Clock::System)?;
//! assert_eq!(status.labels[0].waiting, 1);
//! # Ok::<(), fairlog::Error>(())
//! ```

#![warn(missing_docs)]

mod disjoint_sets;
mod error;
mod fault_injection;

pub mod model;

pub mod event;

pub mod state;

pub mod decide;

pub mod store;

pub mod engine;

pub mod import;

pub mod simulate;

pub mod audit;

pub mod api;

pub mod driver;

pub mod web;

pub mod server;

pub mod cli;

pub use error::{Code, Error, Result};
