//! Placement rules as `policy.group-rules`.

use super::{
    Reader,
    file::{Filter, Rule},
};
use crate::{
    Error, Result,
    model::{GroupRule, Name, Undeclared},
};

/// Where YuniKorn puts what no rule places, if there is such a queue.
const DEFAULT_QUEUE: &str = "default";

impl Reader {
    pub(super) fn rules(&mut self, rules: &[Rule]) -> Result<Vec<GroupRule>> {
        let lowered = rules.iter().filter_map(|rule| self.rule(rule).transpose());
        let mut lowered: Vec<_> =
            lowered.collect::<Result<_>>().map_err(|error| error.at("placementrules"))?;
        if !lowered.is_empty() && self.groups.contains_key(DEFAULT_QUEUE) {
            lowered.push(GroupRule { to: DEFAULT_QUEUE.into(), ..GroupRule::default() });
        }
        Ok(lowered)
    }

    /// A rule with its parents folded in, unless some part of it has no equal here.
    fn rule(&mut self, rule: &Rule) -> Result<Option<GroupRule>> {
        let kind = rule.name.to_lowercase();
        let to = match kind.as_str() {
            "provided" => GroupRule::GROUP,
            "user" => GroupRule::USER,
            "fixed" | "tag" if rule.value.is_empty() => {
                return Err(Error::bad_input(format!("a {kind} rule needs a value")));
            }
            "fixed" => &rule.value,
            "tag" => {
                let tag = rule.value.escape_debug();
                self.notes.push(format!(
                    "a demand has no tags, so the group that it asks for stands for `{tag}`"
                ));
                GroupRule::GROUP
            }
            _ => {
                let message =
                    format!("`{}` is not provided, user, fixed or tag", kind.escape_debug());
                return Err(Error::bad_input(message));
            }
        };
        let mut lowered = GroupRule {
            to: to.strip_prefix("root.").unwrap_or(to).into(),
            undeclared: if rule.create { Undeclared::Any } else { Undeclared::Nothing },
            ..GroupRule::default()
        };
        if !self.filter(&rule.filter, &mut lowered)? {
            return Ok(None);
        }
        // A full path needs no parent, and a parent of `root` adds nothing.
        let parent = rule.parent.as_deref().filter(|parent| parent.value != "root");
        let Some(parent) = parent.filter(|_| !to.starts_with("root.")) else {
            return Ok(Some(lowered));
        };
        let Some(above) = self.rule(parent)? else { return Ok(None) };

        lowered.to = smol_str::format_smolstr!("{}.{}", above.to, lowered.to);
        if rule.create && !parent.create {
            lowered.undeclared = Undeclared::Leaf;
        }
        lowered.except.extend(above.except);
        let is_too_much = lowered.users.is_some() && above.users.is_some()
            || lowered.to.matches(GroupRule::GROUP).count() > 1;
        self.name_if(
            is_too_much,
            format_args!("a {kind} rule that repeats its parent's filter or source"),
        );
        lowered.users = lowered.users.or(above.users);
        Ok((!is_too_much).then_some(lowered))
    }

    /// Narrows `rule` to those whom `filter` lets through. False if that cannot be done.
    fn filter(&mut self, filter: &Filter, rule: &mut GroupRule) -> Result<bool> {
        let is_pattern =
            |name: &Name| name.contains(['*', '+', '?', '[', '(', '|', '^', '$', '\\', '{']);
        if filter.users.iter().chain(&filter.groups).any(is_pattern) {
            self.name_if(true, "placement rules with a regular expression in their filter");
            return Ok(false);
        }
        let people = self
            .people(filter.users.iter().map(Name::as_str), filter.groups.iter().map(Name::as_str));
        match filter.kind.to_lowercase().as_str() {
            "" | "allow" => rule.users = Some(people).filter(|people| !people.is_empty()),
            "deny" if people.is_empty() => rule.users = Some(Vec::new()),
            "deny" => rule.except = people,
            _ => return Err(Error::bad_input("a filter's type is allow or deny")),
        }
        Ok(true)
    }
}
