//! Why something waited, what would have cured it, and when it began.

mod bisect;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::bisect::{Bisect, BisectPolicy};
use super::Query;
use crate::{
    Error, Result,
    audit::{
        At, Window,
        why::{
            self, Diagnosis, Subject, Survey,
            recommend::{Recommendations, recommend_changes},
        },
    },
    engine::Clock,
    model::Name,
    store::Store,
};

/// Why the waiting that meets every condition given waited.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Why {
    /// A label, a group, a demand such as `d12`, a user, or a job's id in an imported history.
    pub name: Option<Name>,
    /// Only for this label.
    pub label: Option<Name>,
    /// Only in this group and those under it.
    pub group: Option<Name>,
    /// Only by this user.
    pub user: Option<Name>,
    /// Only for units that take some of this resource.
    pub resource: Option<Name>,
    /// The start of the window. Absent: that of the log.
    pub since: Option<At>,
    /// Its end. Absent: now.
    pub at: Option<At>,
}

impl Why {
    /// Whether it names anything to ask about.
    pub fn has_subject(&self) -> bool {
        [&self.name, &self.label, &self.group, &self.user, &self.resource]
            .iter()
            .any(|it| it.is_some())
    }

    fn resolve(self, store: &mut Store, clock: Clock) -> Result<(Subject, Window)> {
        if !self.has_subject() {
            return Err(Error::bad_input("name a label, a group, a demand, a user or a resource")
                .hint("`fairlog why` lists what has waited"));
        }
        let Self { name, label, group, user, resource, since, at } = self;
        let window = Window::resolve(since, at, store, clock)?;
        let mut subject = Subject { label, group, user, resource, demand: None };
        if let Some(name) = name {
            subject = subject.named(&name, store, window)?;
        }
        Ok((subject, window))
    }
}

impl Query for Why {
    const NAME: &str = "why";
    type Answer = Diagnosis;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Diagnosis> {
        let (subject, window) = self.resolve(store, clock)?;
        why::why(store, subject, window)
    }
}

/// The window of a [`Why`] replayed under each change that could help.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Fix(pub Why);

impl Query for Fix {
    const NAME: &str = "fix";
    type Answer = Recommendations;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Recommendations> {
        let (subject, window) = self.0.resolve(store, clock)?;
        recommend_changes(store, subject, window)
    }
}

/// What is starving or starved, worst first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Starving {
    /// The start of the window. Absent: that of the log.
    pub since: Option<At>,
    /// Its end. Absent: now.
    pub at: Option<At>,
}

impl Query for Starving {
    const NAME: &str = "starving";
    type Answer = Survey;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Survey> {
        let window = Window::resolve(self.since, self.at, store, clock)?;
        why::survey(store, window)
    }
}
