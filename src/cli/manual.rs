//! `fairlog completions` and `fairlog man`, both made from the definitions that parse commands.

use std::path::Path;

use clap::CommandFactory;

use super::{Cli, Exit, output};
use crate::{Code, Error, Result};

pub(super) fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fairlog", &mut script);
    output::print(&String::from_utf8_lossy(&script)).map(|()| Exit::DONE)
}

pub(super) fn man(folder: Option<&Path>) -> Result<Exit> {
    let fault = |fault| Error::new(Code::Storage, fault);
    if let Some(folder) = folder {
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
        return written.map(|()| Exit::DONE).map_err(|cause| fault(cause).at(folder.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(Cli::command()).render(&mut page).map_err(fault)?;
    output::print(&String::from_utf8_lossy(&page)).map(|()| Exit::DONE)
}
