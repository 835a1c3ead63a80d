//! Named fail points, which show that the simulation and the fuzzer detect defects.
//!
//! Without the `fault-injection` feature every fail point is the constant `false`.

use std::sync::LazyLock;

/// Whether the environment variable `FAIRLOG_FAIL_POINT` selects the fail point `name`.
#[inline(always)]
pub(crate) fn is_injected(name: &str) -> bool {
    static SELECTED: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("FAIRLOG_FAIL_POINT").ok());
    cfg!(feature = "fault-injection") && SELECTED.as_deref() == Some(name)
}
