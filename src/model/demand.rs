//! Demands: what a user asks for.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Config, DemandId, Name, Resources, Span, Timestamp, check_name, is_default, limits,
    placement::Needs,
};
use crate::{Error, Result};

/// Some units of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ask {
    /// The kind of unit.
    pub label: Name,
    /// How many.
    #[serde(default = "one")]
    pub count: u32,
    /// Amounts that replace the label's own.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
}

fn one() -> u32 {
    1
}

/// One or more asks by a user in a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// Given by the store. Whatever a request says here is ignored.
    #[serde(default, rename = "demand")]
    pub id: DemandId,
    /// What is wanted. Never empty.
    pub asks: SmallVec<Ask, 1>,
    /// The group as the user named it, declared or not. Empty: the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Name,
    /// Who asks. Empty: unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Name,
    /// Within a group, higher goes first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// The longest that it says it will keep a grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Span>,
    /// Whether it takes all its units at once or none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gang: bool,
    /// For a gang: `host`, or an attribute such as `zone`, that all its units must share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub together: Option<Box<Name>>,
    /// What it needs of a host, beyond what its labels need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Arc<Needs>>,
    /// Whether it waits even though no known host could ever serve it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queue_anyway: bool,
    /// If set, the demand lapses unless its holder renews it this often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Span>,
    /// Makes a retry safe: the same user, key and body returns the first demand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Box<Name>>,
    /// What the history that it came from says of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub foreign: Option<Box<Foreign>>,
}

/// Facts about a demand that come from another scheduler's history. They decide nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Foreign {
    /// Its id there, which need not be unique.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Name,
    /// When it was submitted, if that was before it became eligible and so began to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted_at: Option<Timestamp>,
    /// How many hosts it asked for, if several. Its one grant spans them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<u32>,
    /// Its quality of service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qos: Option<Name>,
    /// The last reason that the other scheduler gave for its wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
}

impl Demand {
    /// A demand for `count` units of `label`, with everything else left to its default.
    pub fn of(label: impl Into<Name>, count: u32) -> Self {
        let ask = Ask { label: label.into(), count, resources: Resources::default() };
        Self { asks: [ask].into(), ..Self::default() }
    }

    /// The units of all its asks together.
    pub fn count(&self) -> u64 {
        self.asks.iter().map(|ask| u64::from(ask.count)).sum()
    }

    /// Refuses an override of zero for a resource that the label takes. Such a unit would count
    /// against no capacity or ceiling of that resource.
    pub fn check_zero_overrides(&self, config: &Config) -> Result<()> {
        for ask in &self.asks {
            let Some(label) = config.labels.get(&ask.label) else { continue };
            for (resource, amount) in ask.resources.iter() {
                if amount == 0 && label.resources.amount(resource) > 0 {
                    let (name, resources) = (&label.name, &label.resources);
                    let message = format!("{resource} cannot be 0: label {name} takes {resources}");
                    return Err(Error::bad_input(message)
                        .hint(format!("use a label that takes no {resource}")));
                }
            }
        }
        Ok(())
    }

    /// Removes the overrides of zero, which would apply if the label gained the resource later.
    pub fn remove_zero_overrides(&mut self) {
        for ask in &mut self.asks {
            if ask.resources.iter().any(|(_, amount)| amount == 0) {
                let nonzero = ask.resources.iter().filter(|(_, amount)| *amount != 0);
                ask.resources = nonzero.map(|(name, amount)| (name.clone(), amount)).collect();
            }
        }
    }

    /// Refuses a demand that is malformed or breaks a limit.
    pub fn check(&self) -> Result<()> {
        let fault = if self.asks.is_empty() || self.asks.iter().any(|ask| ask.count == 0) {
            Some("a demand needs at least one unit of each label".to_owned())
        } else if self.asks.len() > limits::ASKS_PER_DEMAND {
            Some(format!("{} asks; the limit is {}", self.asks.len(), limits::ASKS_PER_DEMAND))
        } else if self.count() > u64::from(limits::UNITS_PER_DEMAND) {
            Some(format!("{} units; the limit is {}", self.count(), limits::UNITS_PER_DEMAND))
        } else if self.together.is_some() && !self.gang {
            Some("only a gang can be kept together".to_owned())
        } else if self.limit == Some(Span::ZERO) || self.lease == Some(Span::ZERO) {
            Some("a limit or lease must be above zero".to_owned())
        } else {
            None
        };
        if let Some(fault) = fault {
            return Err(Error::bad_input(fault));
        }
        for ask in &self.asks {
            check_name("label", &ask.label)?;
            ask.resources.check()?;
        }
        let names = [
            ("group", Some(&self.group).filter(|name| !name.is_empty())),
            ("user", Some(&self.user).filter(|name| !name.is_empty())),
            ("key", self.key.as_deref()),
            ("attribute", self.together.as_deref()),
        ];
        for (what, name) in names {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        self.needs.iter().try_for_each(|needs| needs.check())
    }
}
