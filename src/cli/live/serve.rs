//! `fairlog serve`.

use std::{io::IsTerminal, net::SocketAddr, num::NonZeroU16, path::PathBuf};

use tracing_subscriber::EnvFilter;

use crate::{
    Error, Result,
    cli::{Exit, output, session::Session},
    driver::Driver,
    model::{Name, Span, parse_quantity},
    server::{Server, Settings},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  fairlog serve
  fairlog status --server http://127.0.0.1:7411
  fairlog serve --drivers drivers.yaml --allow-host fairlog.example.org

The first start writes an admin token to fairlog.db.token. Logs go to standard error, as JSON
unless that is a terminal; FAIRLOG_LOG=debug adds a line for each request.")]
pub(in crate::cli) struct Args {
    /// The address and port; port 0 takes any that is free
    #[arg(long, default_value = "127.0.0.1:7411", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// A name that a proxy or browser calls the server by
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<Name>,
    /// The commands that launch and delete grants on hosts with `driver: true`
    #[arg(long, value_name = "FILE")]
    drivers: Option<PathBuf>,
    /// After a start, how long holders and hosts have to get back in touch
    #[arg(long, value_name = "TIME", default_value_t = Settings::default().grace)]
    grace: Span,
    /// Mark a host down when its heartbeats stop for this long
    #[arg(long, value_name = "TIME", default_value_t = Settings::default().host_timeout)]
    host_timeout: Span,
    /// Take back the grants of a `run` whose whole machine is silent this long [default: never]
    #[arg(long, value_name = "TIME")]
    machine_timeout: Option<Span>,
    /// The largest request [default: 32Mi]
    #[arg(long, value_name = "BYTES", value_parser = |text: &str| parse_quantity("memory", text))]
    max_body: Option<i64>,
    /// The most writes that may wait [default: 4096]
    #[arg(long, value_name = "N")]
    max_queue: Option<NonZeroU16>,
    /// The most questions answered at once; eight times as many may wait [default: 4]
    #[arg(long, value_name = "N")]
    max_audits: Option<NonZeroU16>,
    /// The memory limit of one query or what-if [default: 1Gi]
    #[arg(long, value_name = "BYTES", value_parser = |text: &str| parse_quantity("memory", text))]
    max_query_memory: Option<i64>,
    /// The temporary file limit of one query or what-if [default: 1Gi]
    #[arg(long, value_name = "BYTES", value_parser = |text: &str| parse_quantity("memory", text))]
    max_query_temp: Option<i64>,
    /// Close a connection that sends no complete request headers for this long
    #[arg(long, value_name = "TIME", default_value_t = Settings::default().idle_timeout)]
    idle_timeout: Span,
}

impl Args {
    pub fn run(self, session: &Session) -> Result<Exit> {
        if session.at.is_some() {
            return Err(Error::bad_input("the past cannot be served").hint("leave out --at"));
        }
        if self.idle_timeout == Span::default() {
            return Err(Error::bad_input("--idle-timeout must be greater than 0"));
        }
        let usual = Settings::default();
        let settings = Settings {
            allowed_hosts: self.allow_host,
            max_body: self.max_body.map_or(usual.max_body, |bytes| bytes as usize),
            max_queue: self.max_queue.map_or(usual.max_queue, |most| most.get().into()),
            max_audits: self.max_audits.map_or(usual.max_audits, |most| most.get().into()),
            max_query_memory: self
                .max_query_memory
                .map_or(usual.max_query_memory, |bytes| bytes as u64),
            max_query_temp: self.max_query_temp.map_or(usual.max_query_temp, |bytes| bytes as u64),
            idle_timeout: self.idle_timeout,
            grace: self.grace,
            host_timeout: self.host_timeout,
            machine_timeout: self.machine_timeout,
            drivers: self.drivers.as_deref().map(Driver::read).transpose()?.unwrap_or_default(),
        };
        start_logging();
        let server =
            Server::live(&session.db, self.listen, session.clock, settings, &session.actor)?;
        let address = server.address();
        if !address.ip().is_loopback() {
            tracing::warn!("tokens cross the network in the clear unless a proxy adds TLS");
        }
        tracing::info!(%address, store = %session.db.display(), "listening");
        output::print(&format!("http://{address}\n"))?;
        server.run().map(|()| Exit::DONE)
    }
}

fn start_logging() {
    let filter = EnvFilter::try_from_env("FAIRLOG_LOG").unwrap_or_else(|_| "info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let logs = logs.log_internal_errors(false).with_writer(std::io::stderr);
    _ = match std::io::stderr().is_terminal() {
        true => logs.try_init(),
        false => logs.json().flatten_event(true).try_init(),
    };
}
