//! `run`, `serve` and drivers, with real processes and sockets.

#![cfg(target_os = "linux")]

mod access;
mod availability;
mod caps;
#[path = "../common/mod.rs"]
mod common;
mod driver;
mod faults;
mod gpus;
mod keys;
mod lease;
mod redaction;
mod registration;
mod run;
mod serve;
mod support;
mod witness;
