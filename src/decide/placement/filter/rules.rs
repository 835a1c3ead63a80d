//! Filter rules, and the description of each failure.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    affinity::AffinityTerm,
    devices::{HardwareRequest, HostHardware},
};
use crate::{
    decide::placement::{HostId, HostView, Placer, UnitSpec, host_view::AttributeFacts},
    model::{
        Name,
        config::{Key, Section},
        format_quantity,
        placement::{Condition, Fact, Filter, attribute},
    },
};

/// The name of the rule that checks a host's `labels` list.
pub(in crate::decide::placement) const LABELS_RULE: &str = "labels";

/// One filter predicate. Several may share a name.
#[derive(Clone, Debug)]
pub struct FilterRule {
    /// Its name in the config or the demand.
    pub name: Name,
    /// The config entry that defines it. `None` if it is built in, or set by the demand or the
    /// host.
    pub origin: Option<Key>,
    pub(in crate::decide::placement) check: Check,
}

#[derive(Clone, Debug)]
pub(in crate::decide::placement) enum Check {
    Up,
    ServesLabel(Name),
    /// The allowed hosts, in ascending order.
    HostList(Vec<HostId>),
    Admits,
    /// A unit attribute, and the host attribute that lists its allowed values.
    ListedIn(Name, Name),
    Condition(Condition),
    Capacity(Name, Option<Arc<Filter>>),
    Affinity(AffinityTerm),
    Devices(Arc<HardwareRequest>),
    Numa(Arc<HardwareRequest>),
}

/// Why a rule rejected a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterFailure {
    /// What the rule requires.
    pub expected: String,
    /// What the host has.
    pub actual: String,
}

impl FilterRule {
    pub(in crate::decide::placement) fn new(name: &str, origin: Option<Key>, check: Check) -> Self {
        Self { name: name.into(), origin, check }
    }

    /// Whether the result depends only on the config, so that it is computed once.
    pub fn is_static(&self) -> bool {
        match &self.check {
            Check::ServesLabel(_) | Check::HostList(_) | Check::Admits | Check::ListedIn(..) => {
                true
            }
            Check::Condition(condition) => condition.facts().iter().all(|fact| fact.is_settled()),
            _ => false,
        }
    }

    /// Whether the result can differ between two empty hosts of one class.
    pub(in crate::decide::placement) fn reads_host_name(&self) -> bool {
        match &self.check {
            Check::Condition(condition) => condition.facts().contains(&&Fact::Name),
            check => matches!(check, Check::HostList(_)),
        }
    }

    /// Returns the approximate number of lookups per host.
    pub(in crate::decide::placement) fn estimate_cost(&self) -> usize {
        match &self.check {
            Check::Condition(condition) => condition.facts().len(),
            Check::Affinity(term) => term.rule.together.0.len() + term.rule.apart.0.len(),
            Check::Devices(_) => 16,
            Check::Numa(_) => 256,
            _ => 1,
        }
    }

    /// Evaluates a rule that does not depend on the unit's size. Other rules pass.
    pub(in crate::decide::placement) fn passes_without_size(&self, view: HostView<'_>) -> bool {
        let (class, unit) = (view.class(), view.unit);
        match &self.check {
            Check::Up => view.load.ledger.is_up(view.host),
            Check::ServesLabel(label) => class.site.host.serves(label),
            Check::HostList(hosts) => hosts.binary_search(&view.host).is_ok(),
            Check::Admits => class.admits.iter().all(|(_, rule)| rule.holds(&AttributeFacts(unit))),
            Check::ListedIn(fact, list) => {
                let Some(list) = attribute(&class.site.attributes, list) else { return true };
                let values = attribute(unit, fact).unwrap_or_default();
                values.iter().any(|value| list.iter().any(|listed| listed.text() == value.text()))
            }
            Check::Condition(condition) => condition.holds(&view),
            Check::Affinity(term) => term.passes(&view.load.affinity, view.host),
            Check::Capacity(..) | Check::Devices(_) | Check::Numa(_) => true,
        }
    }

    pub(in crate::decide::placement) fn passes(&self, view: HostView<'_>, spec: &UnitSpec) -> bool {
        match &self.check {
            Check::Capacity(resource, filter) => {
                spec.resources.amount(resource)
                    <= get_available_amount(view, resource, filter.as_deref())
            }
            Check::Devices(_) | Check::Numa(_) => self.passes_hardware(view.hardware(), spec),
            _ => self.passes_without_size(view),
        }
    }

    fn passes_hardware(&self, host: HostHardware<'_>, spec: &UnitSpec) -> bool {
        match &self.check {
            Check::Devices(request) => request.match_anywhere(host, &spec.resources).is_some(),
            Check::Numa(it) => {
                it.numa.iter().all(|numa| numa.find_layout(it, host, &spec.resources).is_ok())
            }
            _ => true,
        }
    }
}

/// Returns the maximum amount of `resource` that one more unit could get.
fn get_available_amount(view: HostView<'_>, resource: &str, filter: Option<&Filter>) -> i64 {
    let site = &view.class().site;
    let available = site.room_under(resource, filter).saturating_sub(view.get_allocated(resource));
    available.clamp(0, site.capacity.amount(resource))
}

impl Placer {
    /// Whether the devices and NUMA cells of `host` would pass `rule` if none were allocated.
    pub(crate) fn passes_when_empty(
        &self,
        spec: &UnitSpec,
        rule: &FilterRule,
        host: HostId,
    ) -> bool {
        rule.passes_hardware(HostHardware { site: self.site(host), load: None }, spec)
    }

    /// Returns every rule of the unit, in name order. The unit fits the hosts that pass them all.
    pub fn list_rules(&self, spec: &UnitSpec) -> Vec<FilterRule> {
        let mut rules = vec![FilterRule::new("up", None, Check::Up)];
        rules.extend_from_slice(&spec.class.static_result.static_rules);
        rules.extend_from_slice(&spec.class.dynamic_rules);
        for (resource, _) in spec.resources.iter().filter(|(_, amount)| *amount > 0) {
            let filters = self.pool.config.capacity_filters(resource).map(Some);
            rules.extend(filters.pad_using(1, |_| None).map(|filter| {
                let name = filter.map(|filter| filter.name.clone());
                let origin = name.clone().map(|name| Key { section: Section::Filters, name });
                let check = Check::Capacity(resource.clone(), filter.cloned());
                FilterRule::new(name.as_deref().unwrap_or("capacity"), origin, check)
            }));
        }
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        rules
    }

    /// Whether `host` passes `rule` for the unit.
    pub fn passes_rule(&self, spec: &UnitSpec, rule: &FilterRule, host: HostId) -> bool {
        rule.passes(self.build_view(spec, host), spec)
    }

    /// Returns the hosts that fail any of `rules`.
    pub fn list_rejected_hosts(&self, spec: &UnitSpec, rules: &[FilterRule]) -> Vec<HostId> {
        let passes = |host| rules.iter().all(|rule| self.passes_rule(spec, rule, host));
        (0..self.hosts().len()).filter(|host| !passes(*host)).collect()
    }

    /// Returns why `host` fails `rule` for the unit, or `None` if it passes.
    pub fn explain_failure(
        &self,
        spec: &UnitSpec,
        rule: &FilterRule,
        host: HostId,
    ) -> Option<FilterFailure> {
        if self.passes_rule(spec, rule, host) {
            return None;
        }
        let view = self.build_view(spec, host);
        let site = &view.class().site;
        let join_values = |attributes, name| {
            attribute(attributes, name).iter().flatten().map(|value| value.text()).join(", ")
        };
        let (expected, actual) = match &rule.check {
            Check::Up => (
                "a host that is up".to_owned(),
                view.load.ledger.get_host_state(view.host).to_string(),
            ),
            Check::ServesLabel(label) => {
                let labels = site.host.labels.iter().flatten().map(Name::as_str);
                (label.to_string(), labels.pad_using(1, |_| "no labels").join(", "))
            }
            Check::HostList(hosts) => {
                let names = hosts.iter().map(|host| self.hosts()[*host].name.as_str());
                let names = names.pad_using(1, |_| "a host that the config lacks").join(" or ");
                (names, self.hosts()[host].name.to_string())
            }
            Check::Admits => {
                let unit = AttributeFacts(view.unit);
                let (aggregate, rule) =
                    view.class().admits.iter().find(|(_, rule)| !rule.holds(&unit))?;
                let source = aggregate.as_ref().map(|name| format!(" (aggregate {name})"));
                (format!("{rule}{}", source.unwrap_or_default()), rule.evidence(&unit))
            }
            Check::ListedIn(fact, list) => {
                let expected =
                    format!("{fact} among {list} ({})", join_values(&site.attributes, list));
                match join_values(view.unit, fact) {
                    values if values.is_empty() => (expected, format!("no {fact}")),
                    values => (expected, format!("{fact} = {values}")),
                }
            }
            Check::Condition(condition) => (condition.to_string(), condition.evidence(&view)),
            Check::Capacity(resource, filter) => {
                let format_amount = |amount| format_quantity(resource, amount);
                let available = get_available_amount(view, resource, filter.as_deref());
                let physical = site.capacity.amount(resource);
                let ratio = site.ratio(resource, filter.as_deref());
                let mut actual = format_amount(available);
                if available == physical {
                    actual += " in all";
                } else {
                    actual += &format!(" left of {}", format_amount(physical));
                    actual.extend((ratio != 1.0).then(|| format!(" at overcommit {ratio}")));
                }
                (format!("{resource} {}", format_amount(spec.resources.amount(resource))), actual)
            }
            Check::Affinity(term) => {
                let rule = &term.rule;
                let tags = rule.together.0.iter().chain(&rule.apart.0).join(", ");
                let domain = rule.by.as_deref().unwrap_or("host");
                let expected = match rule.max.unwrap_or(1) {
                    _ if term.is_together => format!("a {domain} with one of {tags}"),
                    1 => format!("a {domain} with none of {tags}"),
                    max => format!("a {domain} with fewer than {max} of {tags}"),
                };
                (expected, format!("{} there", term.count_in_domain(&self.load.affinity, host)))
            }
            Check::Devices(request) => {
                return Some(request.explain_failure(view.hardware(), &spec.resources));
            }
            Check::Numa(request) => {
                let (numa, host) = (request.numa.as_ref()?, view.hardware());
                let failure = numa.find_layout(request, host, &spec.resources).err()?;
                return Some(numa.explain_failure(failure, host, &spec.resources));
            }
        };
        Some(FilterFailure { expected, actual })
    }
}
