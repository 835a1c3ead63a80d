//! The server's own file of drivers.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    Error, Result,
    import::text,
    model::{Name, Span},
};

const FILE_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    drivers: Vec<Driver>,
}

/// The commands that launch and delete the grants of some hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Driver {
    /// Names, or starts of names followed by `*`.
    hosts: Vec<Name>,
    pub(super) launch: Vec<String>,
    pub(super) delete: Vec<String>,
    /// Exits 0 if a warm grant is usable. Empty: warm grants are not checked.
    pub(super) check: Vec<String>,
    /// The delay between checks of one grant.
    pub(super) check_interval: Span,
    /// For each check.
    pub(super) check_timeout: Span,
    /// For each launch or delete.
    pub(super) timeout: Span,
    /// Further tries of a launch on the same host. A delete is tried until it succeeds.
    pub(super) retries: u32,
    pub(super) concurrency: NonZeroUsize,
    /// The file's folder, where the commands run.
    #[serde(skip)]
    pub(super) folder: PathBuf,
}

impl Default for Driver {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            launch: Vec::new(),
            delete: Vec::new(),
            check: Vec::new(),
            check_interval: Span::from_secs(2),
            check_timeout: Span::from_secs(30),
            timeout: Span::from_secs(600),
            retries: 1,
            concurrency: NonZeroUsize::new(8).expect("it is not zero"),
            folder: PathBuf::new(),
        }
    }
}

impl Driver {
    /// Reads a file of drivers.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let text = text::read_at_most(path, FILE_BYTES)?;
        let in_file = |fault: &dyn std::fmt::Display| Error::bad_input(fault).at(path.display());
        let File { mut drivers } = serde_saphyr::from_str(&text).map_err(|it| in_file(&it))?;
        let whole_path = std::path::absolute(path).map_err(|it| in_file(&it))?;
        for (driver, number) in drivers.iter_mut().zip(1..) {
            if driver.hosts.is_empty() || driver.launch.is_empty() || driver.delete.is_empty() {
                return Err(in_file(&format!("driver {number} needs hosts, launch and delete")));
            }
            if driver.timeout == Span::ZERO {
                return Err(in_file(&format!("driver {number} needs a timeout above zero")));
            }
            if driver.check_interval == Span::ZERO || driver.check_timeout == Span::ZERO {
                return Err(in_file(&format!(
                    "driver {number} needs a check-interval and a check-timeout above zero"
                )));
            }
            driver.folder = whole_path.with_file_name("");
        }
        Ok(drivers)
    }

    /// Whether it names `host`.
    pub fn serves(&self, host: &str) -> bool {
        self.hosts.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => host.starts_with(start),
            None => pattern == host,
        })
    }
}
