//! Finding and ending all the processes that a command started. Only Linux can show them all.

use std::{
    fs, io,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustc_hash::FxHashMap;

/// Makes this process the parent of whatever its descendants leave behind, daemons included.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// Starts a command that dies if this thread does, and reaps it and all adopted orphans. `exited`
/// gets the status that a shell would give.
#[allow(unsafe_code)]
pub fn spawn(mut command: Command, exited: impl Fn(u8) + Send + 'static) -> io::Result<Pid> {
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is a bare system call, which may be made between fork and exec.
    unsafe {
        use std::os::unix::process::CommandExt;
        command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
    }
    let child = command.spawn()?.id().cast_signed();
    std::thread::spawn(move || {
        let mut status = 0;
        loop {
            // SAFETY: `status` is a live integer. nix's wrapper fails on real-time signals.
            match unsafe { nix::libc::wait(&mut status) } {
                -1 if Errno::last() != Errno::EINTR => return,
                pid if pid == child => {
                    let status = ExitStatus::from_raw(status);
                    exited(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8);
                }
                _ => {}
            }
        }
    });
    Ok(Pid::from_raw(child))
}

/// The running descendants of this process, apart from `spared` and theirs.
pub fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let mut children: FxHashMap<Pid, Vec<(Pid, bool)>> = FxHashMap::default();
    for (pid, stat) in each_process("stat") {
        // The name comes first, in brackets, and may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit(')').next().unwrap_or("").split_whitespace().collect();
        let Some(Ok(parent)) = fields.get(1).map(|field| field.parse()) else { continue };
        // A process whose first thread has ended shows as a zombie while its others run on.
        let is_over = fields[0] == "Z" && fields.get(17) == Some(&"1");
        children.entry(Pid::from_raw(parent)).or_default().push((pid, is_over));
    }
    let (mut found, mut parents) = (Vec::new(), vec![Pid::this()]);
    while let Some(parent) = parents.pop() {
        for (pid, is_over) in children.remove(&parent).unwrap_or_default() {
            if !spared.contains(&pid) {
                parents.push(pid);
                found.extend((!is_over).then_some(pid));
            }
        }
    }
    found
}

/// The other processes that were started with `variable` set to `value`, as far as they are shown.
pub(super) fn marked(variable: &str, value: &str) -> Vec<Pid> {
    let mark = format!("{variable}={value}");
    let has_mark = |environment: &[u8]| {
        environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
    };
    each_process("environ")
        .filter(|(pid, environment)| *pid != Pid::this() && has_mark(environment))
        .map(|(pid, _)| pid)
        .collect()
}

/// Signals processes. One that has ended meanwhile is no fault.
pub fn signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    processes.into_iter().for_each(|pid| _ = kill(pid, signal));
}

/// Kills all of [`descendants`], and returns only when none runs.
pub fn end_descendants(spared: &[Pid]) {
    // A process can fork and end between the listing of `/proc` and the reading of its entry.
    let mut clean_looks = 0;
    while clean_looks < 2 {
        let left = descendants(spared);
        clean_looks = if left.is_empty() { clean_looks + 1 } else { 0 };
        if !left.is_empty() {
            signal(left, Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn each_process(file: &str) -> impl Iterator<Item = (Pid, Vec<u8>)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        Some((pid, fs::read(entry.path().join(file)).ok()?))
    })
}
