//! Replay, what-if, verify, copies and SQL.

#[path = "../common/mod.rs"]
mod common;

mod audit;
mod copies;
mod lists;
mod properties;
mod sql;
mod story;
mod what_if;
