//! Questions about a log. Each answer is a typed value; nothing here prints or writes to the log.

pub mod bisect;
pub mod explain;
pub mod export;
mod lookup;
mod moment;
pub mod profile;
pub mod replay;
mod threads;
pub mod timeline;
pub mod verify;
pub mod why;
mod window;

pub(crate) use self::{
    lookup::{first_value, is_true, last_of},
    threads::in_parallel,
    why::is_within,
};
pub use self::{
    moment::{At, Moment},
    window::Window,
};
