//! Captures a failed assertion as a value, so that a run can be repeated and compared.

use std::{
    backtrace::Backtrace,
    cell::{Cell, RefCell},
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

#[derive(Default)]
pub struct Failure {
    /// The source position of the assertion, which identifies the check.
    pub location: String,
    pub message: String,
    /// Only for a panic outside the tests, whose location says too little.
    backtrace: Option<Backtrace>,
}

impl Failure {
    pub fn format_summary(&self) -> String {
        format!("Failed with: {:.100}", self.message.lines().next().unwrap_or_default())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.location, self.message)?;
        match &self.backtrace {
            Some(backtrace) => write!(formatter, "\n{backtrace}"),
            None => Ok(()),
        }
    }
}

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static LAST_FAILURE: RefCell<Failure> = RefCell::default();
}

/// Runs `body` and returns its panic, if any. The panic is not printed.
pub fn capture_failure<T>(body: impl FnOnce() -> T) -> Result<T, Failure> {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let default_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CAPTURING.get() {
                return default_hook(info);
            }
            let location = info.location().map_or_default(ToString::to_string);
            LAST_FAILURE.set(Failure {
                backtrace: (!location.starts_with("tests")).then(Backtrace::capture),
                location,
                message: info.payload_as_str().unwrap_or_default().to_owned(),
            });
        }));
    });
    IS_CAPTURING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CAPTURING.set(false);
    result.map_err(|_| LAST_FAILURE.take())
}
