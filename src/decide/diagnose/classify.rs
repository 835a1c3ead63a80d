//! The one order of precedence among wait causes.

use crate::{
    decide::index::iter_launch_backoffs,
    model::{Cause, DemandId, Name, Obstacle, Timestamp},
    state::LiveDemand,
};

/// A cause, with what is known of its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitReason {
    /// Why the unit waits.
    pub cause: Cause,
    /// What is in its way.
    pub obstacle: Obstacle,
}

impl WaitReason {
    /// Builds a reason whose obstacle is `host`.
    pub fn on_host(cause: Cause, host: Name) -> Self {
        Self { cause, obstacle: Obstacle { host: Some(host), ..Obstacle::default() } }
    }
}

impl LiveDemand {
    /// Returns a host that the demand still avoids at `now` after a failed launch.
    pub fn find_launch_backoff(&self, now: Timestamp) -> Option<&Name> {
        iter_launch_backoffs(self).find(|(_, until)| *until > now).map(|(host, _)| host)
    }
}

impl From<Cause> for WaitReason {
    fn from(cause: Cause) -> Self {
        Self { cause, obstacle: Obstacle::default() }
    }
}

/// Whether more free capacity would let a unit start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitClass {
    /// It would not, or there is free capacity and the unit may not have it.
    Blocked(WaitReason),
    /// It would. If capacity has come free and gone to others, that is the cause instead.
    Shortage(WaitReason),
}

/// The facts about one pending unit, or gang, at one moment. Each is asked for only if needed.
/// The defaults are for a source that does not record that fact, such as an imported history.
pub trait WaitView {
    /// Whether some known host could serve the unit if it were up and empty.
    fn has_feasible_host(&mut self) -> bool;
    /// Returns one of its feasible hosts, if none of them is up.
    fn find_total_outage(&mut self) -> Option<Name> {
        None
    }
    /// Returns the demand that preempted it, if it is queued again for that reason.
    fn find_preemptor(&mut self) -> Option<DemandId> {
        None
    }
    /// Returns the hard limit that it would exceed.
    fn find_exceeded_limit(&mut self) -> Option<Obstacle> {
        None
    }
    /// Returns a host that it is avoiding after a failed launch.
    fn find_launch_backoff(&mut self) -> Option<Name> {
        None
    }
    /// Returns why it has not started, if it is not for lack of free capacity.
    fn explain_unused_capacity(&mut self) -> Option<WaitReason>;
    /// Returns a host where it would fit but for holds.
    fn find_held_host(&mut self) -> Option<Name> {
        None
    }
    /// Returns a host that is not up, where it would fit.
    fn find_down_host(&mut self) -> Option<Name> {
        None
    }
}

/// Returns why the unit that `view` describes waits.
pub fn classify_wait(view: &mut impl WaitView) -> WaitClass {
    let blocked = if !view.has_feasible_host() {
        Some(Cause::NoHost.into())
    } else if let Some(host) = view.find_total_outage() {
        Some(WaitReason::on_host(Cause::HostDown, host))
    } else if let Some(preemptor) = view.find_preemptor() {
        let obstacle = Obstacle { demand: Some(preemptor), ..Obstacle::default() };
        Some(WaitReason { cause: Cause::Preempted, obstacle })
    } else if let Some(obstacle) = view.find_exceeded_limit() {
        Some(WaitReason { cause: Cause::Quota, obstacle })
    } else if let Some(host) = view.find_launch_backoff() {
        Some(WaitReason::on_host(Cause::LaunchFailed, host))
    } else {
        view.explain_unused_capacity()
    };
    if let Some(reason) = blocked {
        return WaitClass::Blocked(reason);
    }
    WaitClass::Shortage(if let Some(host) = view.find_held_host() {
        WaitReason::on_host(Cause::Held, host)
    } else if let Some(host) = view.find_down_host() {
        WaitReason::on_host(Cause::HostDown, host)
    } else {
        Cause::Capacity.into()
    })
}
