//! The process that the user started, and the line between it and the keeper.

use std::{
    ffi::{c_int, c_void},
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
};

use nix::{
    errno::Errno,
    libc,
    sys::{
        signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal},
        wait::{WaitStatus, waitpid},
    },
    unistd::{self, ForkResult, Pid},
};

use crate::{Code, Error, Result, cli::Exit, driver::tree, model::DemandId};

const PASSED_ON: [Signal; 6] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// Linux's `si_code` for a signal that a key on the terminal caused.
const SI_KERNEL: c_int = 0x80;

/// Added to the number of such a signal, on the line.
const TYPED: u8 = 0x80;

/// The front's end of the line, for the signal handler. In the keeper it is not a descriptor.
static LINE: AtomicI32 = AtomicI32::new(-1);

static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(super) enum Side {
    Front(Front),
    Keeper(Line),
}

pub(super) struct Front {
    keeper: Pid,
    line: UnixStream,
    /// The children that this process had before it became `fairlog`, which are not its to end.
    pub elders: Vec<Pid>,
}

/// The keeper's end of the line.
pub(super) struct Line {
    stream: UnixStream,
    /// The front's process group, which the terminal and the shell know.
    pub group: Pid,
}

/// A signal that the front got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relayed {
    pub signal: Signal,
    /// Whether it came from the terminal, which has sent it to the command as well.
    pub typed: bool,
}

/// Forks the keeper. Nothing may have started a thread before this.
#[allow(unsafe_code)]
pub(super) fn split() -> Result<Side> {
    let (line, stream) = UnixStream::pair().map_err(failed)?;
    let (group, elders) = (unistd::getpgrp(), tree::descendants(&[]));
    tree::adopt_orphans();
    LINE.store(line.as_raw_fd(), Relaxed);
    let relay = SigAction::new(SigHandler::SigAction(relay), SaFlags::SA_RESTART, SigSet::empty());
    for signal in PASSED_ON {
        // SAFETY: `relay` is safe in a signal handler, and what it replaces is not a function.
        let before = unsafe { signal::sigaction(signal, &relay) }.map_err(failed)?;
        if matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: this only puts back the ignoring that `nohup` or a shell asked for.
            unsafe { signal::sigaction(signal, &before) }.map_err(failed)?;
        }
    }
    // SAFETY: the default is no function. Were SIGCHLD ignored, no exit status would be kept.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map_err(failed)?;
    // SAFETY: the process has one thread, so the child may do all that the parent could.
    match unsafe { unistd::fork() }.map_err(failed)? {
        ForkResult::Parent { child } => Ok(Side::Front(Front { keeper: child, line, elders })),
        ForkResult::Child => {
            LINE.store(-1, Relaxed);
            // In a group of its own it outlives a kill of the whole job, and renews through Ctrl-Z.
            unistd::setpgid(Pid::this(), Pid::this()).map_err(failed)?;
            tree::adopt_orphans();
            Ok(Side::Keeper(Line { stream, group }))
        }
    }
}

#[allow(unsafe_code)]
extern "C" fn relay(number: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel gives a handler with SA_SIGINFO a valid `info`.
    let from_kernel = unsafe { (*info).si_code } == SI_KERNEL;
    let typed = from_kernel && [libc::SIGINT, libc::SIGQUIT].contains(&number);
    WAS_INTERRUPTED.fetch_or(typed && number == libc::SIGINT, Relaxed);
    let byte = number as u8 | if typed { TYPED } else { 0 };
    // SAFETY: `write` may be called in a handler, reads one live byte, and just fails on -1.
    unsafe { libc::write(LINE.load(Relaxed), (&raw const byte).cast(), 1) };
    Errno::set_raw(errno);
}

impl Front {
    /// Waits for the keeper. Gives its exit status, and its demand if it died before settling that.
    #[allow(unsafe_code)]
    pub fn wait(&self) -> Result<(Exit, Option<DemandId>)> {
        let exit = loop {
            match waitpid(self.keeper, None).map_err(failed)? {
                WaitStatus::Exited(_, code) => break Exit(code as u8),
                WaitStatus::Signaled(_, signal, _) => break exit_by(signal),
                _ => {}
            }
        };
        LINE.store(-1, Relaxed);
        let mut told = Vec::new();
        // The keeper may have left signals unread, which shows here as a reset after what it sent.
        _ = (&self.line).read_to_end(&mut told);
        let left = told.last_chunk().map(|id| DemandId(u64::from_le_bytes(*id)));
        let left = left.filter(|id| *id != DemandId::default());
        if left.is_none() && exit == exit_by(Signal::SIGINT) && WAS_INTERRUPTED.load(Relaxed) {
            // A shell stops its loop only if the command itself dies of the Ctrl-C.
            // SAFETY: the default is no function.
            _ = unsafe { signal::signal(Signal::SIGINT, SigHandler::SigDfl) };
            _ = signal::raise(Signal::SIGINT);
        }
        Ok((exit, left))
    }
}

impl Line {
    /// Says which demand the front must settle if the keeper dies.
    pub fn entrust(&self, demand: Option<DemandId>) {
        _ = (&self.stream).write_all(&demand.unwrap_or_default().0.to_le_bytes());
    }

    /// The signals that the front gets. They end when it does.
    pub fn signals(&self) -> Result<impl Iterator<Item = Relayed> + use<>> {
        let bytes = io::BufReader::new(self.stream.try_clone().map_err(failed)?).bytes();
        Ok(bytes.map_while(|byte| {
            let byte = byte.ok()?;
            let signal = Signal::try_from(c_int::from(byte & !TYPED)).ok()?;
            Some(Relayed { signal, typed: byte & TYPED != 0 })
        }))
    }
}

/// The status that a shell gives for a process that `signal` ended.
pub(super) fn exit_by(signal: Signal) -> Exit {
    Exit(128 + signal as u8)
}

fn failed(fault: impl std::fmt::Display) -> Error {
    Error::new(Code::Storage, fault).at("cannot watch over a command")
}
