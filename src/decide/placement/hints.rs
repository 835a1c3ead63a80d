//! The inputs of placement that come from the history of the log and not from `State`.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{HostId, Placer, UnitSpec};
use crate::{
    model::{Ask, Demand, Name, Resources, is_default, placement::Needs},
    state::State,
};

/// What recent demands imply for the next selection. Hints affect only scores, never filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlacementHints {
    /// The most frequent shapes among recent units that request devices.
    pub shapes: Vec<DemandShape>,
    /// The labels whose demands recently reserved hosts.
    pub contended: BTreeSet<HostSelector>,
}

/// The units of one selector and one device amount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DemandShape {
    /// The hosts that they can use.
    pub selector: HostSelector,
    /// Their constraints, in addition to those of the label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub constraints: Option<Arc<Needs>>,
    /// Their device amounts, and their mean amount of every other resource.
    pub resources: Resources,
    /// Their decayed number.
    pub unit_count: f64,
}

/// Identifies the hosts that a label can use, in a form that survives config changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostSelector {
    /// The label.
    pub label: Name,
    /// The group and the user, if a rule of the config reads them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub submitter: Option<(Name, Name)>,
}

impl Placer {
    /// As [`Self::new`], with the hints of [`FairShareState`](crate::decide::FairShareState).
    pub fn with_hints(state: &State, hints: &Arc<PlacementHints>) -> Self {
        let mut placer = Self::new(state);
        placer.set_hints(hints);
        placer
    }

    /// Replaces the hints. Costs one pointer comparison if `hints` is the current value.
    pub fn set_hints(&mut self, hints: &Arc<PlacementHints>) {
        if Arc::ptr_eq(&self.hints, hints) {
            return;
        }
        let old = std::mem::replace(&mut self.hints, Arc::clone(hints));
        if old.shapes != hints.shapes || old.contended.is_empty() != hints.contended.is_empty() {
            (self.scorers, self.trees) = Default::default();
        }
        for selector in old.contended.difference(&hints.contended) {
            self.adjust_contention(selector, -1);
        }
        for selector in hints.contended.difference(&old.contended) {
            self.adjust_contention(selector, 1);
        }
    }

    /// Returns the selector of the units of `label` that `demand` requests.
    pub fn build_selector(&self, label: &Name, demand: &Demand) -> HostSelector {
        let submitter = || (demand.group.clone(), demand.user.clone());
        HostSelector { label: label.clone(), submitter: self.pool.reads_submitter.then(submitter) }
    }

    /// Returns the shape of `ask`, or `None` if it requests no device or has no feasible host.
    pub fn build_shape(
        &mut self,
        state: &State,
        ask: &Ask,
        demand: &Demand,
    ) -> Option<DemandShape> {
        if !self.pool.is_device_axis.contains(&true) {
            return None;
        }
        let resources = state.resources_of(ask);
        if !resources.iter().any(|(name, amount)| amount > 0 && self.is_device_resource(name))
            || !self.get_or_build_spec(state, ask, demand).has_feasible_host
        {
            return None;
        }
        // The other constraints are mostly unique to one demand, so they would never repeat.
        let constraints = demand.needs.as_deref().map(|needs| Needs {
            requires: needs.requires.clone(),
            rules: needs.rules.clone(),
            traits: needs.traits.clone(),
            devices: needs.devices.clone(),
            ..Needs::default()
        });
        Some(DemandShape {
            selector: self.build_selector(&ask.label, demand),
            constraints: constraints.filter(|needs| !is_default(needs)).map(Arc::new),
            resources,
            unit_count: f64::from(ask.count),
        })
    }

    /// Whether some host provides `resource` as devices.
    pub fn is_device_resource(&self, resource: &str) -> bool {
        self.pool.find_axis(resource).is_some_and(|axis| self.pool.is_device_axis[axis])
    }

    pub(super) fn build_selector_spec(
        &mut self,
        selector: &HostSelector,
        constraints: Option<Arc<Needs>>,
        resources: Resources,
    ) -> UnitSpec {
        let (group, user) = selector.submitter.clone().unwrap_or_default();
        let demand = Demand { group, user, needs: constraints, ..Demand::default() };
        self.build_spec(&selector.label, resources, Some(&demand))
    }

    /// Returns the first label in [`PlacementHints::contended`] that can use `host`.
    pub fn find_contended_label(&mut self, host: HostId) -> Option<Name> {
        let hints = Arc::clone(&self.hints);
        let selector = hints.contended.iter().find(|selector| {
            self.build_label_spec(selector).is_some_and(|spec| self.is_feasible(&spec, host))
        });
        Some(selector?.label.clone())
    }

    /// Returns the spec of a unit with the label's own resources, if the label is in the config.
    fn build_label_spec(&mut self, selector: &HostSelector) -> Option<UnitSpec> {
        let resources = self.pool.config.labels.get(&selector.label)?.resources.clone();
        Some(self.build_selector_spec(selector, None, resources))
    }

    /// Adds `delta` to the contention count of each host that `selector` can use.
    fn adjust_contention(&mut self, selector: &HostSelector, delta: i32) {
        let Some(spec) = self.build_label_spec(selector) else { return };
        self.contention_counts.resize(self.pool.hosts.len(), 0);
        for host in self.list_feasible_hosts(&spec) {
            let count = &mut self.contention_counts[host];
            let was_contended = *count > 0;
            *count += delta;
            if was_contended != (*count > 0) {
                self.trees.mark_changed(host);
            }
        }
    }
}
