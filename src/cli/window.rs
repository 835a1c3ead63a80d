//! The flags that name a stretch of the log.

use super::session::Session;
use crate::{Error, Result, audit::At};

#[derive(Debug, clap::Args)]
pub(super) struct WindowFlags {
    /// Start after this round, or at this time [default: the start of the log]
    #[arg(long, value_name = "ROUND|TIME")]
    since: Option<At>,
    /// Stop after this round or time; the same as --at
    #[arg(long, value_name = "ROUND|TIME")]
    until: Option<At>,
}

impl WindowFlags {
    pub fn ends(self, session: &Session) -> Result<(Option<At>, Option<At>)> {
        match (self.until, session.at) {
            (Some(until), Some(at)) if until != at => {
                Err(Error::bad_input("--until and --at both say where to stop; give only one"))
            }
            (until, at) => Ok((self.since, until.or(at))),
        }
    }
}
