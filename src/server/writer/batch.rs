//! Many writes, one round, one commit.

use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::{
    liveness::{REGISTERED, SILENT},
    registration::keep_admin_settings,
};
use crate::{
    Code, Error, Result,
    api::{Action, DemandReceipt, Receipt, Ticket, live::FAIRLOG, read_demand_status},
    decide::Request,
    driver::is_stale_check,
    engine::Transaction,
    model::{Host, HostState, Name, config::Draft},
    server::Token,
    state::State,
    store::{KeptAnswer, Store},
};

/// What a write asks for.
#[derive(Serialize)]
pub(in crate::server) enum Deed {
    Act(Action),
    /// Its token has been found to speak for the host.
    Register(Box<Host>),
    /// Likewise.
    Heartbeat(Name),
}

impl Deed {
    /// The host that it shows to be alive.
    pub(super) fn host(&self) -> Option<&Name> {
        match self {
            Self::Act(_) => None,
            Self::Register(host) => Some(&host.name),
            Self::Heartbeat(host) => Some(host),
        }
    }
}

/// A write, with who asks and how it is to be answered.
pub(in crate::server) struct Order {
    pub deed: Deed,
    pub token: Arc<Token>,
    pub key: Option<Name>,
    pub no_round: bool,
    /// Whether the receipt repeats the round's events, which in a batch are mostly about others.
    pub tells_round: bool,
}

/// An order between its recording and the end of the round.
enum Entry {
    Recorded { ticket: Ticket, tells_round: bool, keyed: Option<Keyed> },
    Answered(Receipt),
}

struct Keyed {
    user: Name,
    key: Name,
    request: Vec<u8>,
}

/// Records what drivers report and then `orders`, of which no two may have the same key. An order
/// that is refused gets its error and leaves the others as they are.
pub(super) fn run(
    transaction: &mut Transaction<'_>,
    reports: Vec<Request>,
    orders: Vec<Order>,
) -> Result<Vec<Result<Receipt>>> {
    let mut actors = Vec::new();
    for report in reports {
        if is_stale_check(&report, transaction.scheduler().state()) {
            continue;
        }
        // A grant that was cancelled during its launch refuses the report, and is deleted next.
        if fatal(transaction.submit(&FAIRLOG, report))?.is_ok() {
            actors.push(FAIRLOG);
        }
    }
    let mut entries = Vec::with_capacity(orders.len());
    for order in orders {
        let (actor, before) = (order.token.name.clone(), transaction.records().len());
        let (no_round, is_action) = (order.no_round, order.deed.host().is_none());
        let entry = fatal(record(transaction, order))?;
        let recorded = matches!(entry, Ok(Entry::Recorded { .. }));
        if !no_round && recorded && (is_action || transaction.records().len() > before) {
            actors.push(actor);
        }
        entries.push(entry);
    }
    let round_start = transaction.records().len();
    if !actors.is_empty() {
        transaction.round(actors.iter().all_equal_value().unwrap_or(&FAIRLOG))?;
    }
    let answer = |entry| match entry {
        Ok(Entry::Recorded { ticket, tells_round, keyed }) => {
            let from = if tells_round { round_start } else { transaction.records().len() };
            let receipt = ticket.redeem(transaction, from);
            keyed.into_iter().try_for_each(|keyed| keep(transaction, keyed, &receipt))?;
            Ok(Ok(receipt))
        }
        Ok(Entry::Answered(receipt)) => {
            let state = transaction.scheduler().state();
            let demands = receipt.demands.into_iter().map(|demand| demand.into_current(state));
            Ok(Ok(Receipt { demands: demands.collect(), ..receipt }))
        }
        Err(refusal) => Ok(Err(refusal)),
    };
    entries.into_iter().map(answer).collect()
}

/// Parts a failure after which the transaction cannot go on from a mere refusal.
fn fatal<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if matches!(error.code, Code::Internal | Code::Storage | Code::Damaged) => {
            Err(error)
        }
        result => Ok(result),
    }
}

fn record(transaction: &mut Transaction<'_>, order: Order) -> Result<Entry> {
    let Order { deed, token, key, tells_round, .. } = order;
    let keyed = key.map(|key| {
        let request = serde_json::to_vec(&deed).expect("requests have text keys");
        Keyed { user: token.user().clone(), key, request: blake3::hash(&request).as_bytes().into() }
    });
    if let Some(keyed) = &keyed
        && let Some(receipt) = first_answer(transaction, keyed)?
    {
        return Ok(Entry::Answered(receipt));
    }
    let ticket = match deed {
        Deed::Act(mut action) => {
            token.admit(&mut action, transaction.scheduler(), transaction.now())?;
            action.record(transaction, &token.name)?
        }
        Deed::Register(host) => {
            let (name, mut draft) = (host.name.clone(), Draft::default());
            draft.host(keep_admin_settings(transaction, *host)?, &REGISTERED)?;
            let ticket = Action::Apply { draft, prune: false }.record(transaction, &token.name)?;
            revival(transaction.scheduler().state(), name)?.record(transaction, &token.name)?;
            ticket
        }
        Deed::Heartbeat(host) => {
            revival(transaction.scheduler().state(), host)?.record(transaction, &token.name)?
        }
    };
    Ok(Entry::Recorded { ticket, tells_round, keyed })
}

/// Marks a host up if it was its silence that took it down. An operator's mark stands.
fn revival(state: &State, host: Name) -> Result<Action> {
    if !state.config.hosts.contains_key(&host) {
        return Err(Error::not_found(format!("there is no host {host}"))
            .hint("register it with PUT /v1/hosts/NAME"));
    }
    let was_silent = state.outages.get(&host).is_some_and(|outage| outage.reason == Some(SILENT));
    let hosts = was_silent.then_some(host).into_iter().collect();
    Ok(Action::Mark { hosts, state: HostState::Up, reason: None })
}

fn first_answer(transaction: &mut Transaction<'_>, keyed: &Keyed) -> Result<Option<Receipt>> {
    let Some(kept) = store(transaction).kept_answer(&keyed.user, &keyed.key)? else {
        return Ok(None);
    };
    if kept.request != keyed.request {
        return Err(Error::conflict(format!("key {} belongs to another request", keyed.key))
            .hint("repeat the request exactly, or use a new key"));
    }
    let mut receipt: Receipt = serde_json::from_str(&kept.body).map_err(Error::conflict)?;
    // The stored response may list grants that have ended since.
    for demand in &mut receipt.demands {
        let repeated = demand.repeated;
        *demand = DemandReceipt { repeated, ..read_demand_status(transaction, demand.id)? };
    }
    Ok(Some(receipt))
}

fn keep(transaction: &mut Transaction<'_>, keyed: Keyed, receipt: &Receipt) -> Result<()> {
    let Keyed { user, key, request } = keyed;
    let (now, body) = (transaction.now(), serde_json::to_string(receipt).map_err(Error::internal)?);
    store(transaction).keep_answer(&user, &key, now, KeptAnswer { request, body })
}

fn store<'a>(transaction: &'a mut Transaction<'_>) -> &'a mut Store {
    transaction.store().expect("the server's transactions have a store")
}
