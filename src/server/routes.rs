//! The routes for everyday things, which a program can use knowing nothing else.

use std::sync::Arc;

use axum::http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    NewToken, Role, Token, blocking, events,
    http::{Call, Nothing, Route, Routes},
    metrics, queries,
    writer::{Deed, Order, Registration},
};
use crate::{
    Error, Result,
    api::{
        Action, DemandReceipt, Receipt, Write,
        list::{DemandRow, GrantRow, Row, Selection},
        live::{Standing, Watch},
    },
    engine::Engine,
    model::{Demand, Name, Span},
    store::Store,
};

/// The most rows in one page, and the number where a request does not say.
const PAGE: usize = 1_000;

pub(super) fn route(role: Role, line: &str, name: &str, summary: &'static str) -> Route {
    let (method, path) = line.split_once(' ').expect("a route is a method and a path");
    let method = method.parse::<Method>().expect("routes use the usual methods");
    Route { method, path: path.to_owned(), name: name.to_owned(), role, summary }
}

pub(super) fn all() -> Routes {
    let mut routes = Routes::default();
    macro_rules! add {
        ($($role:ident $line:literal $handler:ident $summary:literal;)+) => {
            $(routes.add(route(Role::$role, $line, stringify!($handler), $summary), $handler);)+
        };
    }
    add! {
        Submit "POST /v1/demands" demand "Ask for units";
        Read "GET /v1/demands" list_demands "A page of demands";
        Read "GET /v1/demands/{demand}" watch "How a demand stands, or wait for it to be served";
        Submit "DELETE /v1/demands/{demand}" cancel "Withdraw a demand";
        Submit "POST /v1/demands/{demand}/renew" renew "Renew a demand's lease";
        Submit "POST /v1/demands/{demand}/finish" finish "Give back all that a demand has";
        Read "GET /v1/grants" list_grants "A page of grants";
        Submit "POST /v1/grants/{grant}/release" release "Give a grant back";
        Submit "POST /v1/grants/{grant}/hold" hold "Keep a grant for inspection";
        Submit "POST /v1/grants/{grant}/unhold" unhold "Lift a hold";
        Submit "PUT /v1/hosts/{host}" register "Add or change a host that sends heartbeats";
        Submit "POST /v1/hosts/{host}/heartbeat" heartbeat "Say that a host is still there";
        Submit "POST /v1/write" write "Any write of the command line, with all that it led to";
        Read "GET /v1/whoami" whoami "The token that asks";
        Admin "GET /v1/tokens" list_tokens "Every token";
        Admin "POST /v1/tokens" create_token "Make a token";
        Admin "DELETE /v1/tokens/{token}" revoke_token "End a token";
    }
    events::add(&mut routes);
    metrics::add(&mut routes);
    queries::add_all(&mut routes);
    routes
}

impl Call {
    /// An order whose receipt holds only its own events, and not those of the round.
    fn order(&self, deed: Deed, key: Option<Name>) -> Order {
        Order { deed, token: Arc::clone(&self.token), key, no_round: false, tells_round: false }
    }

    async fn submit(self, deed: Deed) -> Result<Receipt> {
        self.app.writer()?.write(self.order(deed, self.idempotency_key()?)).await
    }
}

async fn demand(call: Call, _: Nothing, mut demand: Demand) -> Result<DemandReceipt> {
    // A demand's key is in the log, so it holds for ever and costs no second write.
    demand.key = demand.key.or(call.idempotency_key()?.map(Box::new));
    let order = call.order(Deed::Act(Action::Demand(vec![demand])), None);
    let mut receipt = call.app.writer()?.write(order).await?;
    receipt.demands.pop().ok_or_else(|| Error::internal("a demand got no receipt"))
}

async fn watch(call: Call, watch: Watch, _: Nothing) -> Result<Standing> {
    let (writer, id) = (call.app.writer()?, call.subject.parse()?);
    let mut standing = writer.watch(id, watch, None).await?;
    let grants = &mut standing.demand.grants;
    if !call.token.reads_all_output() && grants.iter().any(|grant| grant.output.is_some()) {
        let user = writer
            .look(move |state, _| Ok(state.demands.get(&id).map(|live| live.demand.user.clone())))
            .await?;
        for grant in grants {
            call.token.redact_output(&mut grant.output, user.as_ref());
        }
    }
    Ok(standing)
}

async fn renew(call: Call, watch: Watch, _: Nothing) -> Result<Standing> {
    call.app.writer()?.watch(call.subject.parse()?, watch, Some(Arc::clone(&call.token))).await
}

async fn cancel(call: Call, _: Nothing, _: Nothing) -> Result<Receipt> {
    let action = Action::Cancel(vec![call.subject.parse()?]);
    call.submit(Deed::Act(action)).await
}

/// How a use ended.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Release {
    /// Whether to record it as `failed`.
    failed: bool,
    /// Why.
    reason: Option<Name>,
}

async fn finish(call: Call, _: Nothing, Release { failed, reason }: Release) -> Result<Receipt> {
    let action = Action::Finish {
        demand: call.subject.parse()?,
        failed,
        hold: false,
        hold_duration: None,
        reason,
    };
    call.submit(Deed::Act(action)).await
}

async fn release(call: Call, _: Nothing, Release { failed, reason }: Release) -> Result<Receipt> {
    let action = Action::Release { grants: vec![call.subject.parse()?], failed, reason };
    call.submit(Deed::Act(action)).await
}

/// Why a grant is held, and for how long.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "HoldTerms")]
struct Terms {
    /// For whoever finds the hold.
    reason: Option<Name>,
    /// How long until the grant expires.
    #[serde(rename = "for")]
    length: Option<Span>,
}

async fn hold(call: Call, _: Nothing, Terms { reason, length }: Terms) -> Result<Receipt> {
    let action = Action::Hold { grants: vec![call.subject.parse()?], reason, length };
    call.submit(Deed::Act(action)).await
}

async fn unhold(call: Call, _: Nothing, _: Nothing) -> Result<Receipt> {
    let action = Action::Unhold(vec![call.subject.parse()?]);
    call.submit(Deed::Act(action)).await
}

async fn register(call: Call, _: Nothing, body: Registration) -> Result<Receipt> {
    call.token.speaks_for(&call.subject)?;
    let host = body.into_host(&call.subject)?;
    call.submit(Deed::Register(Box::new(host))).await
}

async fn heartbeat(call: Call, _: Nothing, _: Nothing) -> Result<Receipt> {
    call.token.speaks_for(&call.subject)?;
    let host = call.subject.as_str().into();
    call.submit(Deed::Heartbeat(host)).await
}

async fn write(call: Call, _: Nothing, mut write: Write) -> Result<Receipt> {
    let writer = call.app.writer()?;
    if write.dry_run {
        // Copying the scheduler takes too long for the writer's thread.
        let token = Arc::clone(&call.token);
        let preview = call.app.audit(move |app| {
            Engine::open(&app.db, app.clock)?.dry_run(|transaction| {
                token.admit(&mut write.action, transaction.scheduler(), transaction.now())?;
                write.run(transaction, &token.name)
            })
        });
        return preview.await;
    }
    let order = call.order(Deed::Act(write.action), call.idempotency_key()?);
    writer.write(Order { no_round: write.no_round, tells_round: true, ..order }).await
}

/// Some rows, in order of id.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
struct Page<T> {
    /// At most 1,000.
    items: Vec<T>,
    /// Give this as `after` for the next page. Absent: there is none.
    next: Option<u64>,
}

async fn page<R: Row + Send + 'static>(call: Call, selection: Selection) -> Result<Page<R>> {
    let limit = selection.limit.unwrap_or(PAGE).clamp(1, PAGE);
    let selection = Selection { limit: Some(limit + 1), ..selection };
    // The writer has all that is live at hand, where each page would otherwise load it.
    let writer = call.app.writer.as_ref().filter(|_| !selection.all && selection.at.is_none());
    let mut items: Vec<R> = match writer {
        Some(writer) => {
            // A turn each keeps a crowd of readers from holding up the writes behind them.
            let _turn = call.app.turn().await?;
            writer.look(move |state, now| selection.rows_in(state, now)).await?
        }
        None => {
            call.app.audit(move |app| selection.rows(&mut Store::open(&app.db)?, app.clock)).await?
        }
    };
    let has_more = items.drain(limit.min(items.len())..).count() > 0;
    Ok(Page { next: items.last().filter(|_| has_more).map(R::id), items })
}

async fn list_demands(call: Call, selection: Selection, _: Nothing) -> Result<Page<DemandRow>> {
    page(call, selection).await
}

async fn list_grants(call: Call, selection: Selection, _: Nothing) -> Result<Page<GrantRow>> {
    let token = Arc::clone(&call.token);
    let mut page = page(call, selection).await?;
    token.redact_grants(&mut page.items);
    Ok(page)
}

async fn whoami(call: Call, _: Nothing, _: Nothing) -> Result<Arc<Token>> {
    Ok(call.token)
}

async fn list_tokens(call: Call, _: Nothing, _: Nothing) -> Result<Vec<Token>> {
    call.app.tokens.list()
}

async fn create_token(call: Call, _: Nothing, token: Token) -> Result<NewToken> {
    let (app, by) = (call.app, &call.token.name);
    let new = blocking(move || app.tokens.create(token)).await?;
    tracing::info!(token = %new.token.name, role = %new.token.role, %by, "made a token");
    Ok(new)
}

async fn revoke_token(call: Call, _: Nothing, _: Nothing) -> Result<Token> {
    let (app, name, by) = (call.app, call.subject, &call.token.name);
    let token = blocking(move || app.tokens.revoke(&name)).await?;
    tracing::info!(token = %token.name, %by, "revoked a token");
    Ok(token)
}
