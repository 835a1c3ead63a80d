//! Launches that failed, by host.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Name, Span, Timestamp};

/// When the latest launches on each host failed, since the last that succeeded there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failures(BTreeMap<Name, Vec<Timestamp>>);

impl Failures {
    /// A host with this many is in last place already.
    const KEPT: usize = 16;

    /// Records how a launch ended.
    pub fn note(&mut self, host: &Name, at: Timestamp, succeeded: bool) {
        if succeeded {
            self.0.remove(host);
            return;
        }
        let times = self.0.entry(host.clone()).or_default();
        times.push(at);
        if times.len() > Self::KEPT {
            times.remove(0);
        }
    }

    /// Forgets the hosts that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&Name) -> bool) {
        self.0.retain(|host, _| keep(host));
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each host that has any, with how many are younger than `memory`.
    pub fn recent(&self, now: Timestamp, memory: Span) -> impl Iterator<Item = (&Name, usize)> {
        let is_recent = move |at: &&Timestamp| now.millis() - at.millis() < memory.millis();
        self.0.iter().map(move |(host, times)| (host, times.iter().filter(is_recent).count()))
    }
}
