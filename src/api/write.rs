//! Everything that appends to a live store.

use std::{collections::BTreeMap, ops::Range};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Applied, DemandReceipt, Receipt,
    apply::{apply, check_places},
    live::{Standing, check_exists, is_with_holder},
};
use crate::{
    Error, Result,
    decide::Request,
    engine::Transaction,
    event::{Event, Record},
    model::{Demand, DemandId, GrantId, GrantState, HostState, Name, Span, config::Draft},
};

/// An action, and the round that follows it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// What to do.
    pub action: Action,
    /// Whether to leave deciding to a later round.
    #[serde(default)]
    pub no_round: bool,
    /// Whether only to show what would happen.
    #[serde(default)]
    pub dry_run: bool,
}

/// What an operator or a program can do. It is done whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Action {
    /// Records the entries that differ from the config in force.
    Apply {
        /// The entries.
        draft: Draft,
        /// Whether to remove entries that the draft does not mention.
        #[serde(default)]
        prune: bool,
    },
    /// Asks for units.
    Demand(Vec<Demand>),
    /// Withdraws demands and releases their grants, except held ones.
    Cancel(Vec<DemandId>),
    /// Says that a demand's holder has stopped: gives back its grants, except held ones, and
    /// withdraws what still waits. For a demand that is already over it does nothing.
    Finish {
        /// The demand.
        demand: DemandId,
        /// Whether its grants end as `failed`.
        #[serde(default)]
        failed: bool,
        /// Whether those in use are held instead.
        #[serde(default)]
        hold: bool,
        /// With `hold`: the time until the holds expire.
        #[serde(default, rename = "for", skip_serializing_if = "Option::is_none")]
        hold_duration: Option<Span>,
        /// Why.
        reason: Option<Name>,
    },
    /// Gives grants back.
    Release {
        /// The grants.
        grants: Vec<GrantId>,
        /// Whether they end as `failed`.
        #[serde(default)]
        failed: bool,
        /// Why.
        reason: Option<Name>,
    },
    /// Keeps grants for inspection.
    Hold {
        /// The grants.
        grants: Vec<GrantId>,
        /// Why.
        reason: Option<Name>,
        /// How long until they expire.
        #[serde(rename = "for")]
        length: Option<Span>,
    },
    /// Lifts holds.
    Unhold(Vec<GrantId>),
    /// Marks hosts up, drained or down.
    Mark {
        /// The hosts.
        hosts: Vec<Name>,
        /// Their state from now on.
        state: HostState,
        /// Why.
        reason: Option<Name>,
    },
    /// Nothing but the round.
    Round,
}

/// An action that has been recorded, and whose round may be still to come.
#[derive(Debug)]
pub struct Ticket {
    /// Its events, among those of the transaction.
    records: Range<usize>,
    applied: Option<Applied>,
    demands: Vec<Asked>,
}

#[derive(Debug)]
enum Asked {
    Now(DemandId),
    /// Its key was used in an earlier transaction. This is its status before the round.
    Before(DemandReceipt),
}

impl Write {
    /// Does it all within one transaction.
    pub fn run(self, transaction: &mut Transaction<'_>, actor: &Name) -> Result<Receipt> {
        let ticket = self.action.record(transaction, actor)?;
        let round_start = transaction.records().len();
        if !self.no_round {
            transaction.round(actor)?;
        }
        Ok(Receipt { dry_run: self.dry_run, ..ticket.redeem(transaction, round_start) })
    }
}

impl Action {
    /// Records the action. If it is refused, the transaction is as it was.
    pub fn record(self, transaction: &mut Transaction<'_>, actor: &Name) -> Result<Ticket> {
        let start = transaction.records().len();
        let mut ticket = Ticket { records: start..start, applied: None, demands: Vec::new() };
        let request = match self {
            Self::Apply { draft, prune } => {
                ticket.applied = Some(apply(transaction, actor, draft, prune)?);
                None
            }
            Self::Demand(demands) => {
                let mut new;
                (new, ticket.demands) = part_by_key(transaction, demands)?;
                for demand in &mut new {
                    let config = &transaction.scheduler().state().config;
                    demand.check_zero_overrides(config)?;
                    demand.remove_zero_overrides();
                }
                check_places(transaction.scheduler().placer(), &new)?;
                Some(Request::Demand(new))
            }
            Self::Cancel(demands) => Some(Request::Cancel { demands, lease_expired: false }),
            Self::Finish { demand, failed, hold, hold_duration, reason } => {
                finish(transaction, actor, demand, failed, hold, hold_duration, reason)?;
                None
            }
            Self::Release { grants, failed, reason } => {
                Some(Request::Release { grants, failed, reason })
            }
            Self::Hold { grants, reason, length } => {
                Some(Request::Hold { grants, reason, duration: length })
            }
            Self::Unhold(grants) => Some(Request::Unhold(grants)),
            Self::Mark { hosts, state, reason } => Some(Request::Mark { hosts, state, reason }),
            Self::Round => None,
        };
        request.into_iter().try_for_each(|request| transaction.submit(actor, request))?;
        ticket.records.end = transaction.records().len();
        Ok(ticket)
    }
}

impl Ticket {
    /// The answer, given that the transaction's records from `round_start` on are its round's.
    pub fn redeem(self, transaction: &Transaction<'_>, round_start: usize) -> Receipt {
        let (state, records) = (transaction.scheduler().state(), transaction.records());
        let own = &records[self.records.clone()];
        let refusals: BTreeMap<_, _> = own
            .iter()
            .filter_map(|record| match &record.event {
                Event::Rejected(rejected) => Some((rejected.demand, &rejected.refusal)),
                _ => None,
            })
            .collect();
        let demands = self.demands.into_iter().map(|asked| match asked {
            Asked::Now(id) if refusals.contains_key(&id) => {
                DemandReceipt::rejected(id, refusals[&id], state)
            }
            // One that is not live was dealt with by another action of the same transaction.
            Asked::Now(id) => DemandReceipt::live(id, state)
                .unwrap_or_else(|| DemandReceipt::from_final_event(id, state, records)),
            Asked::Before(receipt) => receipt.into_current(state),
        });
        let events = own.iter().chain(&records[round_start..]);
        Receipt { demands: demands.collect(), applied: self.applied, ..Receipt::of(state, events) }
    }
}

fn finish(
    transaction: &mut Transaction<'_>,
    actor: &Name,
    id: DemandId,
    failed: bool,
    hold: bool,
    duration: Option<Span>,
    reason: Option<Name>,
) -> Result<()> {
    let state = transaction.scheduler().state();
    check_exists(id, state)?;
    let Some(live) = state.demands.get(&id) else { return Ok(()) };
    let waits = live.units_waiting() > 0;
    let (held, grants) = (live.grants.iter())
        .filter(|id| is_with_holder(&state.grants[id]))
        .partition(|id| hold && state.grants[id].state == GrantState::InUse);
    transaction.submit(actor, Request::Hold { grants: held, reason: reason.clone(), duration })?;
    transaction.submit(actor, Request::Release { grants, failed, reason })?;
    let demands = waits.then_some(id).into_iter().collect();
    transaction.submit(actor, Request::Cancel { demands, lease_expired: false })
}

/// Parts the demands that are new from those whose key has been seen.
fn part_by_key(
    transaction: &mut Transaction<'_>,
    demands: Vec<Demand>,
) -> Result<(Vec<Demand>, Vec<Asked>)> {
    let mut new: Vec<Demand> = Vec::new();
    let mut asked = Vec::new();
    let mut keys = rustc_hash::FxHashMap::default();
    let last = transaction.scheduler().state().last_demand;
    for mut demand in demands {
        demand.id = DemandId(last.0 + 1 + new.len() as u64);
        if let Some(key) = demand.key.as_deref().cloned() {
            let scoped_key = (demand.user.clone(), key.clone());
            if let Some(first) = keys.get(&scoped_key).map(|index: &usize| &new[*index]) {
                check_same(first, demand)?;
                asked.push(Asked::Now(first.id));
                continue;
            }
            if let Some(Record { seq, event: Event::Demanded(mut first), .. }) =
                transaction.demand_by_key(&demand.user, &key)?
            {
                transaction.scheduler().quotas().assign_group(&mut demand);
                transaction.scheduler().quotas().apply_default_limit(&mut demand);
                demand.remove_zero_overrides();
                first.remove_zero_overrides();
                check_same(&first, demand)?;
                asked.push(read_repeated_demand(transaction, first.id, seq)?);
                continue;
            }
            keys.insert(scoped_key, new.len());
        }
        asked.push(Asked::Now(demand.id));
        new.push(demand);
    }
    Ok((new, asked))
}

fn check_same(first: &Demand, again: Demand) -> Result<()> {
    let again = Demand { id: first.id, ..again };
    if *first == again {
        return Ok(());
    }
    let [was, is] = [first, &again].map(|demand| serde_json::to_value(demand).unwrap_or_default());
    let fields = [&was, &is]
        .into_iter()
        .filter_map(|value| value.as_object())
        .flat_map(|fields| fields.keys());
    let field =
        fields.into_iter().find(|field| was[field] != is[field]).cloned().unwrap_or_default();
    let (key, id) = (again.key.unwrap_or_default(), first.id);
    Err(Error::conflict(format!(
        "key {key} belongs to {id}, which differs in {field}: {}, not {}",
        was[&field], is[&field]
    ))
    .hint("repeat the demand exactly, or use a new key"))
}

/// Reads the current status of demand `id`, which event `seq` recorded.
fn read_repeated_demand(
    transaction: &mut Transaction<'_>,
    id: DemandId,
    seq: u64,
) -> Result<Asked> {
    if transaction.records().first().is_some_and(|first| first.seq <= seq) {
        return Ok(Asked::Now(id));
    }
    let receipt = read_demand_status(transaction, id)?;
    Ok(Asked::Before(DemandReceipt { repeated: true, ..receipt }))
}

/// Reads the current status of a demand that an earlier transaction committed.
pub fn read_demand_status(
    transaction: &mut Transaction<'_>,
    id: DemandId,
) -> Result<DemandReceipt> {
    let now = transaction.now();
    let (state, store) = transaction.get_state_and_store();
    let store =
        store.ok_or_else(|| Error::internal(format!("{id} is committed, with no store")))?;
    Ok(Standing::of(id, state, store, now)?.demand)
}
