//! Readers that lower files, native or foreign, onto the model. They never touch the store.

pub mod config;
mod copies;
pub mod history;
pub mod text;
