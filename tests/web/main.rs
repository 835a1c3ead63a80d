//! What the web page is made from. The page itself is tested in a browser: `make test-browser`.

#[path = "../common/mod.rs"]
mod common;
mod report;
mod timeline;
