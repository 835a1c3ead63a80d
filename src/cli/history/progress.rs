//! A progress bar for a terminal, and a clean stop on Ctrl-C.

use std::{
    io::Read,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nix::sys::signal::{SigSet, Signal};

use crate::{Error, Result, cli::Exit, store::scratch};

/// In place of a signal's number: the work is over, so a signal can end the process at once.
const OVER: i32 = -1;

pub struct Progress {
    bar: ProgressBar,
    /// The signal that has asked for a stop, or 0.
    signal: Arc<AtomicI32>,
}

impl Progress {
    /// The bar is drawn only where standard error is a terminal.
    pub fn new(quiet: bool) -> Self {
        let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        Self { bar: bar.with_finish(ProgressFinish::AndClear), signal: Arc::default() }
    }

    pub fn reading<R: Read>(&self, text: R) -> impl Read + use<R> {
        self.style("reading {binary_bytes}");
        self.bar.wrap_read(text)
    }

    /// Gives a function to tell of the jobs done so far. It fails once a stop has been asked for,
    /// so that the unfinished store is removed.
    pub fn working(
        &self,
        verb: &str,
        jobs: usize,
    ) -> Result<impl FnMut(u64) -> Result<()> + use<'_>> {
        self.style(&format!("{verb} {{wide_bar}} {{human_pos}} of {{human_len}} jobs"));
        self.bar.reset();
        self.bar.set_length(jobs as u64);
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block().map_err(Error::internal)?;
        let asked = Arc::clone(&self.signal);
        std::thread::spawn(move || {
            while let Ok(signal) = signals.wait() {
                if asked.swap(signal as i32, Ordering::Relaxed) != 0 {
                    scratch::abandon_all();
                    std::process::exit(status(signal as i32).into());
                }
            }
        });
        Ok(|done| {
            if done != self.bar.position() {
                self.bar.set_position(done);
            }
            match self.signal.load(Ordering::Relaxed) {
                0 => Ok(()),
                _ => Err(Error::conflict("interrupted: the store is as it was")),
            }
        })
    }

    /// Clears the bar. Gives the status to exit with, if a stop was asked for.
    pub fn end(self) -> Option<Exit> {
        self.bar.finish_and_clear();
        let signal = self.signal.swap(OVER, Ordering::Relaxed);
        (signal > 0).then(|| Exit(status(signal)))
    }

    fn style(&self, template: &str) {
        self.bar
            .set_style(ProgressStyle::with_template(template).expect("the templates are fixed"));
    }
}

/// What a shell reports for a process that a signal ended.
fn status(signal: i32) -> u8 {
    128 + signal as u8
}
