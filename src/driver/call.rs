//! One run of a driver's command.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use itertools::Itertools;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{Driver, Step, gpus::GpuMap, lock};
use crate::{
    api::GrantReceipt,
    decide::Scheduler,
    model::{Name, Span, limits, scale_of},
    state::Grant,
};

const POLL: Duration = Duration::from_millis(10);

/// How much of a failed command's last words to keep.
const REASON_BYTES: u64 = 512;

/// The variables that tell a command what it has been given. Several values are joined by commas.
pub fn environment(grants: &[GrantReceipt]) -> BTreeMap<String, String> {
    let assignments = || grants.iter().filter_map(|grant| grant.assignment.as_deref());
    let devices = assignments().flat_map(|it| it.shares()).map(|(name, _)| name);
    let variables = [
        ("FAIRLOG_GRANT", grants.iter().map(|grant| grant.id).join(",")),
        ("FAIRLOG_GRANT_HOST", grants.iter().map(|grant| &grant.host).unique().join(",")),
        ("FAIRLOG_DEVICES", devices.unique().join(",")),
        ("FAIRLOG_LAUNCHED", grants.iter().filter_map(|grant| grant.output.as_ref()).join(",")),
    ];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) struct Call {
    step: Step,
    command: Command,
    timeout: Span,
    lock: PathBuf,
}

impl Call {
    pub fn new(
        driver: &Driver,
        step: Step,
        scheduler: &Scheduler,
        grant: &Grant,
        locks: &Path,
    ) -> Self {
        let (state, placer) = (scheduler.state(), scheduler.placer());
        let name = format!("fairlog-{:08x}-{}", state.store.as_fields().0, grant.id);
        // Only what the operator named can reach an argument, never a user's text.
        let fill = |word: &String| {
            let word = word.replace("{name}", &name).replace("{grant}", &grant.id.to_string());
            word.replace("{label}", &grant.label).replace("{host}", &grant.host)
        };
        let (words, timeout) = match step {
            Step::Launch => (&driver.launch, driver.timeout),
            Step::Delete => (&driver.delete, driver.timeout),
            Step::Check => (&driver.check, driver.check_timeout),
        };
        let program = fill(&words[0]);
        let program =
            if program.contains('/') { driver.folder.join(program) } else { program.into() };
        let resources = grant.resources.iter().map(|(resource, amount)| {
            let word = resource.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let amount = amount as f64 / scale_of(resource) as f64;
            (format!("FAIRLOG_RESOURCE_{word}"), amount.to_string())
        });
        let mut command = Command::new(program);
        command.args(words[1..].iter().map(fill)).current_dir(&driver.folder).process_group(0);
        command.envs(environment(&[grant.into()])).envs(resources);
        let site = placer.find_host_id(&grant.host).map(|host| placer.site(host));
        let gpu_map = site.map(GpuMap::new).unwrap_or_default();
        let gpus = grant.assignment.iter().flat_map(|assignment| assignment.gpus());
        let gpu_ids = gpus.filter_map(|device| gpu_map.get_id(device)).cloned().collect_vec();
        command.envs(gpu_map.build_environment(&gpu_ids));
        command.env("FAIRLOG_NAME", &name).env("FAIRLOG_LABEL", &*grant.label);
        Self { step, command, timeout, lock: locks.join(grant.id.to_string()) }
    }

    /// What the command printed, or why it failed.
    pub fn run(mut self, stopping: &AtomicBool) -> Result<Name, Name> {
        let result = self.supervise(stopping);
        if !stopping.load(Ordering::Relaxed) {
            _ = fs::remove_file(&self.lock);
        }
        result.map_err(|fault| format!("{} failed: {fault}", self.step).into())
    }

    fn supervise(&mut self, stopping: &AtomicBool) -> io::Result<Name> {
        // A call that a killed server left running still has this lock, as its standard input.
        // Were a delete to overtake it, what it went on to launch would never be deleted.
        let lock = lock::open(&self.lock)?;
        self.wait(stopping, || Ok(lock.try_lock().ok()))?;
        if stopping.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        // Files, as a pipe would stay open in whatever the command leaves running.
        let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
        self.command.stdin(lock).stdout(out.try_clone()?).stderr(err.try_clone()?);
        let mut child = self.command.spawn().map_err(|fault| {
            io::Error::other(format!("{}: {fault}", self.command.get_program().display()))
        })?;
        let Some(status) = self.wait(stopping, || child.try_wait())? else {
            _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
            child.wait()?;
            return Err(io::Error::other(format!("it took more than {}", self.timeout)));
        };
        if !status.success() {
            let said = text(&err, err.metadata()?.len().saturating_sub(REASON_BYTES))?;
            let parts = [status.to_string()].into_iter().chain(said.lines().last().map(Into::into));
            return Err(io::Error::other(parts.format(": ").to_string()));
        }
        text(&out, 0)
    }

    /// Polls until there is a value, the timeout passes or the server stops.
    fn wait<T>(
        &self,
        stopping: &AtomicBool,
        mut poll: impl FnMut() -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let start = Instant::now();
        loop {
            let value = poll()?;
            let is_late = start.elapsed() >= self.timeout.into();
            if value.is_some() || is_late || stopping.load(Ordering::Relaxed) {
                return Ok(value);
            }
            std::thread::sleep(POLL);
        }
    }
}

/// As much of a file as the log takes and an environment can carry.
fn text(file: &File, from: u64) -> io::Result<Name> {
    let mut bytes = vec![0; limits::TEXT_BYTES];
    let length = file.read_at(&mut bytes, from)?;
    let text = String::from_utf8_lossy(&bytes[..length]).replace('\0', "");
    Ok(text[..text.floor_char_boundary(limits::TEXT_BYTES)].trim().into())
}
