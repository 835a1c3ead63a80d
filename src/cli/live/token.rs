//! `fairlog token`.

use reqwest::Method;

use crate::{
    Result,
    cli::{
        Exit,
        output::{Screen, Show, time},
        session::Session,
        table::{Table, row},
    },
    event::Mode,
    model::{Name, Span, Timestamp},
    server::{NewToken, Role, Token, Tokens},
    store::Store,
};

#[derive(Debug, clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Make a token and print its secret, which cannot be shown again
    #[command(after_help = "\
Examples:
  fairlog token create grafana --role read
  fairlog token create ada --role submit --group physics > ada.token")]
    Create {
        /// The actor of the events that it causes
        name: Name,
        /// read, submit (its user's own demands and grants) or admin
        #[arg(long)]
        role: Role,
        /// Whom its demands are for [default: its name]
        #[arg(long)]
        user: Option<Name>,
        /// Let it ask only in this group and below
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<Name>,
        /// Let it register this host and send its heartbeats
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<Name>,
        /// Refuse it after this long, such as 90d [default: it does not expire]
        #[arg(long, value_name = "TIME")]
        expires_in: Option<Span>,
    },
    /// List tokens, without their secrets
    #[command(after_help = "\
Example:
  fairlog token list")]
    List,
    /// End a token at once, in a running server too
    #[command(after_help = "\
Example:
  fairlog token revoke ada")]
    Revoke {
        /// The token's name
        name: Name,
    },
}

impl Command {
    pub fn run(self, session: &Session) -> Result<Exit> {
        let server = session.remote.connect()?;
        let local = || Store::open(&session.db).map(|_| Tokens::of(&session.db));
        match self {
            Self::Create { name, role, user, groups, hosts, expires_in } => {
                let now = session.clock.now(Mode::Live, Timestamp::default());
                let expires_at = expires_in.map(|lifetime| now + lifetime);
                let token = Token { name, role, user, groups, hosts, expires_at };
                session.show(&match server {
                    Some(it) => it.send(it.request(Method::POST, &["tokens"]).json(&token))?,
                    None => local()?.create(token)?,
                })?;
            }
            Self::List => {
                let tokens: Vec<Token> = match server {
                    Some(it) => it.send(it.request(Method::GET, &["tokens"]))?,
                    None => local()?.list()?,
                };
                if tokens.is_empty() {
                    session.note("no tokens");
                }
                session.show(&tokens)?;
            }
            Self::Revoke { name } => session.show(&match server {
                Some(it) => it.send(it.request(Method::DELETE, &["tokens", &name]))?,
                None => local()?.revoke(&name)?,
            })?,
        }
        Ok(Exit::DONE)
    }
}

impl Show for NewToken {
    fn show(&self, screen: &mut Screen) {
        screen.line(&self.secret);
    }
}

impl Show for Token {
    fn show(&self, screen: &mut Screen) {
        screen.line(format_args!("revoked {}", self.name));
    }
}

impl Show for Vec<Token> {
    fn show(&self, screen: &mut Screen) {
        let rows = self.iter().map(|token| {
            let (groups, hosts) = (token.groups.join(","), token.hosts.join(","));
            let expiry = token.expires_at.map(time).unwrap_or_default();
            row![token.name, token.role, token.user(), groups, hosts, expiry]
        });
        screen.table(
            Table::new(["TOKEN", "ROLE", "USER", "GROUPS?", "HOSTS?", "EXPIRES?"]).with_rows(rows),
        );
    }
}
