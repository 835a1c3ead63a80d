//! The quota tree.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    Error, Result,
    audit::{At, Moment},
    decide::quota::GroupStatus,
    engine::{Clock, scheduler_at},
    model::Name,
    store::Store,
};

/// The root and every declared group, each followed by those under it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Groups {
    /// When. Absent: now.
    pub at: Option<At>,
    /// Only this group and those under it.
    pub group: Option<Name>,
}

impl Query for Groups {
    const NAME: &str = "groups";
    type Answer = Vec<GroupStatus>;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Vec<GroupStatus>> {
        let moment = Moment::resolve(self.at, store, clock)?;
        let scheduler = scheduler_at(store, moment.seq)?;
        let quotas = scheduler.quotas();
        let mut standings = quotas.list_group_statuses(
            scheduler.state(),
            &scheduler.fair_share().usage,
            moment.time,
        );
        if let Some(name) = self.group {
            let top = quotas.find_declared_group(&name).ok_or_else(|| {
                Error::not_found(format!("no group {name} is declared"))
                    .suggest(&name, quotas.names())
            })?;
            standings
                .retain(|standing| quotas.is_within(quotas.resolve_group(&standing.name), top));
        }
        Ok(standings)
    }
}
