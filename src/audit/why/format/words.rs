//! Small pieces of sentences.

use crate::model::Cause;
pub use crate::model::phrase::{count, list, time};

/// A cause as a clause that can follow "because".
pub fn meaning(cause: Cause) -> &'static str {
    match cause {
        Cause::Capacity => "nothing that fits came free",
        Cause::Turn => "room came free and went to others",
        Cause::Priority => "room came free and went to a higher priority",
        Cause::Quota => "too little of its quota was left",
        Cause::Reserved => "the room was being kept for another demand",
        Cause::Held => "holds took the room",
        Cause::Constraint => "a placement rule refused the hosts that had room",
        Cause::HostDown => "a host that it would fit on was drained or down",
        Cause::NoHost => "no known host could ever serve it",
        Cause::Launching => "its grants were still being launched",
        Cause::LaunchFailed => "launches failed and had to be tried again",
        Cause::Preempted => "it was preempted and had to start again",
        Cause::Outside => "room stood free and the other scheduler did not start it",
    }
}

/// `once`, `twice`, `200 times`.
pub fn times(times: u64) -> String {
    match times {
        1 => "once".into(),
        2 => "twice".into(),
        _ => count(times, "time"),
    }
}

/// A fraction. It is never rounded to none or all unless it is that.
pub fn percent(fraction: f64) -> String {
    match fraction * 100.0 {
        small if small > 0.0 && small < 0.5 => "<1%".into(),
        large if (99.5..99.999).contains(&large) => ">99%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// `f20`, `f20 in physics`, `f20 for ann in physics`.
pub fn asker(label: &str, group: &str, user: &str) -> String {
    let part = |lead: &str, name: &str| {
        if name.is_empty() { String::new() } else { format!("{lead}{name}") }
    };
    format!("{label}{}{}", part(" for ", user), part(" in ", group))
}
