//! Queues as groups.

use std::collections::BTreeMap;

use super::{
    Reader,
    file::{Limit, Queue},
};
use crate::{
    Error, Result,
    model::{Group, Name, Preemption, Resources, UserLimit, UserLimits, limits},
};

impl Reader {
    /// The group for `queue`, once those under it have been added. `name` is empty for the root.
    pub(super) fn queue(
        &mut self,
        mut queue: Queue,
        name: Name,
        mut is_fair: bool,
    ) -> Result<Group> {
        let path =
            Name::from(["root", &name].join(".").trim_end_matches('.').escape_debug().to_string());
        let mut group = Group {
            ceiling: queue.resources.max.0.clone(),
            max_running: Some(queue.maxapplications).filter(|most| *most > 0),
            user_limits: self.user_limits(&queue.limits),
            submitters: self.submitters(&queue, &path),
            name,
            ..Group::default()
        };
        self.properties(&queue.properties, &mut group, &mut is_fair)
            .map_err(|error| error.at(&path))?;
        self.name_if(queue.childtemplate.is_some(), "childtemplate");
        let guaranteed = &queue.resources.guaranteed.0;
        if group.name.is_empty() && !(guaranteed.is_empty() && group.ceiling.is_empty()) {
            return Err(Error::bad_input("the root queue may not set resources"));
        }
        if let Some((resource, _)) = guaranteed.iter().find(|(resource, amount)| {
            group.ceiling.get(resource).is_some_and(|most| *amount > most)
        }) {
            let resource = resource.escape_debug();
            return Err(Error::bad_input(format!("guaranteed {resource} is above max")).at(path));
        }

        if queue.queues.is_empty() {
            self.leaves[usize::from(is_fair)].push(path.clone());
        }
        // A child's quota comes out of its parent's, so a parent is given what its children need
        // of any resource that it has no guarantee of.
        let mut below: BTreeMap<Name, i64> = BTreeMap::new();
        for child in std::mem::take(&mut queue.queues) {
            let name = child_name(&group.name, &child.name).map_err(|error| error.at(&path))?;
            let mut child = self.queue(child, name, is_fair)?;
            // The root is never declared, so what it would pass down is written on each child.
            if group.name.is_empty() && group.preemption == Preemption::Exempt {
                child.preemption = Preemption::Exempt;
            }
            for (resource, amount) in child.quota.iter().flat_map(Resources::iter) {
                let sum = below.entry(resource.clone()).or_default();
                *sum = (*sum + amount).min(limits::QUANTITY);
            }
            self.add(child)?;
        }
        let quota = below.into_iter().collect::<Resources>().overridden_by(guaranteed);
        group.quota = Some(quota).filter(|quota| !quota.is_empty());
        Ok(group)
    }

    pub(super) fn add(&mut self, group: Group) -> Result<()> {
        group.check()?;
        match self.groups.insert(group.name.to_lowercase().into(), group) {
            Some(first) => Err(Error::bad_input(format!("root.{} is given twice", first.name))),
            None => Ok(()),
        }
    }

    fn properties(
        &mut self,
        properties: &BTreeMap<Name, String>,
        group: &mut Group,
        is_fair: &mut bool,
    ) -> Result<()> {
        for (key, value) in properties {
            let bad = |expected: &str| {
                Error::bad_input(format!(
                    "{key} is `{}`; expected {expected}",
                    value.escape_debug()
                ))
            };
            match (key.as_str(), value.trim().to_lowercase().as_str()) {
                ("application.sort.policy", "fair") => *is_fair = true,
                ("application.sort.policy", "fifo" | "stateaware") => *is_fair = false,
                ("application.sort.policy", _) => return Err(bad("fifo or fair")),
                ("priority.offset", offset) => {
                    group.priority = offset.parse().map_err(|_| bad("a whole number"))?;
                }
                ("priority.policy", "fence") => group.priority_fence = true,
                ("preemption.policy", "fence") => group.preemption = Preemption::Fence,
                ("preemption.policy", "disabled") => group.preemption = Preemption::Exempt,
                ("priority.policy" | "preemption.policy", "default")
                | ("application.sort.priority", "enabled") => {}
                ("priority.policy", _) => return Err(bad("default or fence")),
                ("preemption.policy", _) => return Err(bad("default, fence or disabled")),
                ("preemption.delay", delay) => {
                    group.preempt_delay =
                        Some(delay.parse().map_err(|_| bad("a time such as 30s"))?);
                }
                _ => self.name_if(true, format_args!("the property {key}")),
            }
        }
        Ok(())
    }

    fn user_limits(&mut self, limits: &[Limit]) -> UserLimits {
        let mut lowered = UserLimits::new();
        for limit in limits {
            let groups = limit.groups.iter().map(Name::as_str).filter(|group| *group != "*");
            self.name_if(groups.clone().count() < limit.groups.len(), "limits on the user group *");
            for name in self.people(limit.users.iter().map(Name::as_str), groups) {
                let max_running = Some(limit.maxapplications).filter(|most| *most > 0);
                lowered
                    .insert(name, UserLimit { ceiling: limit.maxresources.0.clone(), max_running });
            }
        }
        lowered
    }

    /// Either ACL lets one submit. Each is `*`, or users, a space and user groups.
    fn submitters(&mut self, queue: &Queue, path: &Name) -> Option<Vec<Name>> {
        let acls =
            [&queue.submitacl, &queue.adminacl].map(|acl| acl.split_once(' ').unwrap_or((acl, "")));
        let names = |list| str::split(list, ',').map(str::trim).filter(|name| !name.is_empty());
        let users: Vec<_> = acls.iter().flat_map(|(users, _)| names(users)).collect();
        let groups: Vec<_> = acls.iter().flat_map(|(_, groups)| names(groups)).collect();
        if users.contains(&"*") || groups.contains(&"*") {
            return Some(vec!["*".into()]);
        }
        let names_someone =
            !users.is_empty() || groups.iter().any(|group| self.known_teams.contains(*group));
        let people = self.people(users, groups);
        if !names_someone && !people.is_empty() {
            self.unguarded.push(path.clone());
        }
        names_someone.then_some(people)
    }
}

fn child_name(parent: &str, name: &str) -> Result<Name> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_:#/@-".contains(c);
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err(Error::bad_input(format!(
            "the queue name {name:?} is not 1 to 64 letters, digits or any of _:#/@-"
        )));
    }
    Ok(if parent.is_empty() { name.into() } else { smol_str::format_smolstr!("{parent}.{name}") })
}
