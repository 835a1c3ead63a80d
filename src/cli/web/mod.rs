//! Commands for the web page.

mod report;

use std::net::SocketAddr;

use super::{Exit, output, session::Session};
use crate::{Error, Result, server::Server};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Serve the web page for any store, read-only, and print a link to it
    Ui(Ui),
    /// Write the web page as one file, to attach to a ticket
    Report(report::Args),
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        match self {
            Self::Ui(args) => args.run(session),
            Self::Report(args) => args.run(session),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The link holds a token that can only read, and that lasts until the command ends. Examples:
  fairlog ui --db fairlog-demo.db
  fairlog ui --listen 127.0.0.1:7412     a fixed port, for an SSH tunnel")]
pub(super) struct Ui {
    /// The address and port; port 0 takes any that is free
    #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDRESS")]
    listen: SocketAddr,
}

impl Ui {
    fn run(self, session: &mut Session) -> Result<Exit> {
        if session.remote.is_set() {
            return Err(Error::bad_input("`ui` opens a file, and a server has the page already")
                .hint("open the server's address in a browser, or leave out --server"));
        }
        let (server, token) = Server::read_only(&session.db, self.listen, session.clock)?;
        let address = server.address();
        if !address.ip().is_loopback() {
            session.note("the token and the answers cross the network in the clear");
        }
        let at = session.at.map(|at| format!("&at={}", at.to_string().replace(' ', "+")));
        output::print(&format!("http://{address}/#token={token}{}\n", at.unwrap_or_default()))?;
        session.note(format_args!("serving {} read-only; Ctrl-C stops", session.db.display()));
        server.run().map(|()| Exit::DONE)
    }
}
