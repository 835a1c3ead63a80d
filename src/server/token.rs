//! Tokens. Only their hashes are kept, in a file of their own, so that no copy, backup or query
//! of the store can carry one.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Error, Result,
    api::live::FAIRLOG,
    model::{Name, Timestamp, check_name, words},
    store::{beside, folder_of},
};

words! {
    /// What a token may do. Each role may do all that those before it may, except that `submit`
    /// cannot run SQL or read the launch output of other users.
    pub enum Role {
        /// Read anything, the audit included.
        Read = "read",
        /// Make demands as its user, and act on that user's demands and grants.
        Submit = "submit",
        /// Anything.
        Admin = "admin",
    }
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Unique among tokens. It is the actor of the events that the token causes.
    pub name: Name,
    /// What it may do.
    pub role: Role,
    /// Whom its demands are for. Absent: the token's name.
    #[serde(default)]
    pub user: Option<Name>,
    /// For `submit`: it may ask only in these groups and below. Empty: wherever the config allows.
    #[serde(default)]
    pub groups: Vec<Name>,
    /// For `submit`: the hosts that it may register and send heartbeats for.
    #[serde(default)]
    pub hosts: Vec<Name>,
    /// The time from which it is refused. Absent: it does not expire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

impl Token {
    /// A token with no limits beyond its role.
    pub fn new(name: impl Into<Name>, role: Role) -> Self {
        Self {
            name: name.into(),
            role,
            user: None,
            groups: Vec::new(),
            hosts: Vec::new(),
            expires_at: None,
        }
    }

    /// Whom its demands are for.
    pub fn user(&self) -> &Name {
        self.user.as_ref().unwrap_or(&self.name)
    }

    fn check(&self) -> Result<()> {
        check_name("token", &self.name)?;
        check_name("user", self.user())?;
        self.groups.iter().try_for_each(|group| check_name("group", group))?;
        self.hosts.iter().try_for_each(|host| check_name("host", host))?;
        if self.name == FAIRLOG {
            return Err(Error::bad_input("`fairlog` is the actor of the server's own events"));
        }
        if self.role != Role::Submit && !(self.groups.is_empty() && self.hosts.is_empty()) {
            return Err(Error::bad_input("only a submit token has groups or hosts"));
        }
        Ok(())
    }
}

/// A token that has just been made. Its secret cannot be shown again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    /// What it is.
    pub token: Token,
    /// Send it as `Authorization: Bearer SECRET`.
    pub secret: String,
}

/// By the hash of the secret, which is too random to need a salt or a slow hash.
type Table = BTreeMap<String, Arc<Token>>;

/// Tells one version of the file from the next.
type Stamp = Option<(u64, u64, i64, i64)>;

/// The tokens of one store. A change by any process holds from the next request on.
#[derive(Debug)]
pub struct Tokens {
    /// Absent: they last only as long as this value.
    file: Option<PathBuf>,
    known: Mutex<(Stamp, Table)>,
}

impl Tokens {
    /// Those kept beside `store`.
    pub fn of(store: &Path) -> Self {
        Self { file: Some(beside(store, "-token-hashes")), known: Mutex::default() }
    }

    /// One token that may read and is written nowhere, with its secret.
    pub(super) fn throwaway() -> (Self, String) {
        let secret = new_secret();
        let table = [(hash(&secret), Arc::new(Token::new("viewer", Role::Read)))];
        (Self { file: None, known: Mutex::new((None, table.into())) }, secret)
    }

    /// Where the secret of the first token of `store` is.
    pub fn first_secret_file(store: &Path) -> PathBuf {
        beside(store, ".token")
    }

    /// Unless some token is an admin's, makes one for `user` and writes its secret to `file`.
    pub(super) fn ensure_admin(&self, user: &Name, file: &Path) -> Result<bool> {
        self.change(|table| {
            if table.values().any(|token| token.role == Role::Admin) {
                return Ok(false);
            }
            let token = Token { user: Some(user.clone()), ..Token::new("admin", Role::Admin) };
            write_private(file, format!("{}\n", add(table, token)?.secret).as_bytes())?;
            Ok(true)
        })
    }

    /// Makes a token.
    pub fn create(&self, token: Token) -> Result<NewToken> {
        self.change(|table| add(table, token))
    }

    /// Every token, by name.
    pub fn list(&self) -> Result<Vec<Token>> {
        let mut tokens: Vec<_> =
            self.read(|it| it.values().map(|it| Token::clone(it)).collect())?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    /// Ends a token. Its demands and grants stay.
    pub fn revoke(&self, name: &str) -> Result<Token> {
        self.change(|table| {
            let revoked = table.extract_if(.., |_, token| token.name == name).next();
            revoked.map(|(_, token)| Token::clone(&token)).ok_or_else(|| {
                Error::not_found(format!("there is no token {name}"))
                    .suggest(name, table.values().map(|token| &token.name))
            })
        })
    }

    /// Returns the token that has `secret`, unless it has expired by `now`.
    pub(super) fn find(&self, secret: &str, now: Timestamp) -> Result<Arc<Token>> {
        let hash = hash(secret);
        let message = match self.read(|table| table.get(&hash).cloned())? {
            Some(token) => match token.expires_at {
                Some(expiry) if expiry <= now => {
                    format!("the token {} expired at {expiry}", token.name)
                }
                _ => return Ok(token),
            },
            None => "the token is unknown or has been revoked".to_owned(),
        };
        Err(Error::new(Code::Unauthenticated, message)
            .hint("an admin can make one with `fairlog token create`"))
    }

    fn read<T>(&self, look: impl FnOnce(&Table) -> T) -> Result<T> {
        let stamp = self.file.as_ref().and_then(|file| fs::metadata(file).ok());
        let stamp = stamp.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = self.file.as_ref().filter(|_| known.0 != stamp) {
            *known = (stamp, load(file)?);
        }
        Ok(look(&known.1))
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        let file = self.file.as_ref().ok_or_else(super::read_only)?;
        let folder = File::open(folder_of(file)).and_then(|it| it.lock().map(|()| it));
        let folder = folder.map_err(|fault| failed(file, fault))?;
        let before = load(file)?;
        let mut table = before.clone();
        let value = edit(&mut table)?;
        if table != before {
            write_private(file, &serde_json::to_vec_pretty(&table).map_err(Error::internal)?)?;
            folder.sync_all().map_err(|fault| failed(file, fault))?;
        }
        Ok(value)
    }
}

fn add(table: &mut Table, token: Token) -> Result<NewToken> {
    token.check()?;
    if table.values().any(|other| other.name == token.name) {
        return Err(Error::conflict(format!("there is already a token {}", token.name))
            .hint("revoke it first, or choose another name and give --user"));
    }
    let secret = new_secret();
    table.insert(hash(&secret), Arc::new(token.clone()));
    Ok(NewToken { token, secret })
}

fn new_secret() -> String {
    format!("fairlog_{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

fn hash(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_hex().to_string()
}

fn load(file: &Path) -> Result<Table> {
    match fs::read(file) {
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|fault| failed(file, fault)),
        Err(fault) if fault.kind() == io::ErrorKind::NotFound => Ok(Table::new()),
        Err(fault) => Err(failed(file, fault)),
    }
}

/// Replaces a file whole, with one that only its owner can read. Root leaves the owner as it was,
/// or a token made with `sudo` would lock the server out.
fn write_private(file: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let mut new = tempfile::NamedTempFile::new_in(folder_of(file))?;
        if let Ok(old) = fs::metadata(file) {
            std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), None)?;
        }
        new.write_all(content)?;
        new.as_file().sync_all()?;
        new.persist(file).map(drop).map_err(|fault| fault.error)
    };
    write().map_err(|fault| failed(file, fault))
}

fn failed(file: &Path, fault: impl std::fmt::Display) -> Error {
    Error::new(Code::Storage, fault).at(file.display())
}
