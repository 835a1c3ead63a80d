//! Whether the `fairlog run` behind a lease is still there. On its own machine a lock says so,
//! which no sleep, outage or load can make wrong.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::sys::signal::Signal;
use uuid::Uuid;

use super::{byte_range, lock, tree};
use crate::{
    Result,
    api::live::can_lapse,
    model::{Demand, DemandId, Name},
    state::State,
};

/// Set to the witness's id for the command, so that what is left of it can be found even after
/// both of the processes that watched it were killed.
pub const MARK: &str = "FAIRLOG_RUN";

/// Who answers for a lease. The demand's key says, so the log does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A `run` on the store itself, with the id of its [`Witness`].
    Local(Uuid),
    /// A `run` that renews through the server, with the name of its machine.
    Remote(Name),
    /// Any other program. It renews through the server.
    Other,
}

impl Holder {
    /// Who made a demand.
    pub fn of(demand: &Demand) -> Self {
        let parts = demand.key.as_ref().and_then(|key| key.strip_prefix("run/"));
        match parts.map(|parts| (parts.parse(), parts.split_once('@'))) {
            Some((Ok(witness), _)) => Self::Local(witness),
            Some((_, Some((_, machine)))) => Self::Remote(machine.into()),
            _ => Self::Other,
        }
    }

    /// A key for a new demand, from which [`Self::of`] gives this holder back.
    pub fn key(&self) -> Name {
        match self {
            Self::Local(witness) => format!("run/{witness}"),
            Self::Remote(machine) => format!("run/{}@{machine}", Uuid::new_v4()),
            Self::Other => Uuid::new_v4().to_string(),
        }
        .into()
    }
}

/// A lock that shows a `run` to be alive for as long as this value is.
#[derive(Debug)]
pub struct Witness {
    /// The value of [`MARK`].
    pub id: Uuid,
    path: PathBuf,
    _lock: File,
    /// See [`lock_parent`].
    _parent_lock: Option<File>,
}

impl Witness {
    /// Takes a new lock in `folder`.
    pub fn new(folder: &Path) -> Result<Self> {
        let id = Uuid::new_v4();
        let path = folder.join(id.to_string());
        // Under its own name it must never be seen unlocked.
        let draft = path.with_extension("new");
        let file = lock::open(&draft).and_then(|file| {
            file.lock()?;
            fs::rename(&draft, &path).map(|()| file)
        });
        let file = file.map_err(|error| lock::failed(&path, &error))?;
        Ok(Self { id, path, _lock: file, _parent_lock: lock_parent(folder, id).ok() })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Locks a byte of the parent of `directory`. That lock outlives the deletion of `directory`.
fn lock_parent(directory: &Path, witness: Uuid) -> io::Result<File> {
    let (parent, key) = open_parent(directory, witness)?;
    byte_range::lock_shared(&parent, byte_range::derive_offset(&key), 1)?;
    Ok(parent)
}

fn is_parent_locked(directory: &Path, witness: Uuid) -> io::Result<bool> {
    let (parent, key) = open_parent(directory, witness)?;
    byte_range::is_locked(&parent, byte_range::derive_offset(&key))
}

/// Returns the parent of `directory`, and a lock key that a copy of the store does not share.
fn open_parent(directory: &Path, witness: Uuid) -> io::Result<(File, String)> {
    let parent = directory.parent().ok_or(io::ErrorKind::NotFound)?;
    let name = directory.file_name().unwrap_or_default();
    Ok((File::open(parent)?, format!("{}\n{witness}", name.display())))
}

/// Whether a `run` has ended and nothing is left of its command. If the `run` has ended and
/// something is left, that is killed, and a later call finds it gone.
pub fn is_gone(folder: &Path, witness: Uuid) -> bool {
    let path = folder.join(witness.to_string());
    let is_unlocked = match lock::open_existing(&path) {
        Ok(file) => file.try_lock_shared().is_ok(),
        // With no file, as in a copy of the store, nothing shows that the processes are orphans.
        Err(error) => {
            return error.kind() == io::ErrorKind::NotFound
                && !is_parent_locked(folder, witness).unwrap_or(false);
        }
    };
    if !is_unlocked {
        return false;
    }
    let left = tree::marked(MARK, &witness.to_string());
    if left.is_empty() {
        _ = fs::remove_file(path);
        return true;
    }
    tree::signal(left, Signal::SIGKILL);
    false
}

/// The demands whose `run` worked on the store itself and is gone.
pub fn lapsed(store: &Path, state: &State) -> Vec<DemandId> {
    let folder = lock::store_folder(store);
    let leased = state.demands.values().filter(|live| can_lapse(state, live));
    let gone = leased.filter(
        |live| matches!(Holder::of(&live.demand), Holder::Local(id) if is_gone(&folder, id)),
    );
    gone.map(|live| live.demand.id).collect()
}

/// Kills what is left of the commands of every `run` that had its witness in `folder` and has
/// ended, and returns when it is gone.
pub fn end_orphans(folder: &Path) {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    for id in names.filter_map(|entry| entry.file_name().to_str()?.parse::<Uuid>().ok()) {
        let path = folder.join(id.to_string());
        let is_orphaned =
            || lock::open_existing(&path).is_ok_and(|it| it.try_lock_shared().is_ok());
        while is_orphaned() && !is_gone(folder, id) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// What this machine is called.
pub fn machine() -> Name {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}
