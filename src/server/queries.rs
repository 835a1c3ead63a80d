//! One route for each [`Query`]: `POST /v1/query/NAME`.

use std::{path::Path, sync::Arc};

use axum::http::Method;
use futures_util::FutureExt;

use super::{
    Role, Token,
    http::{JSON, Nothing, Route, Routes, parse, with_type},
    worker::run_in_worker,
};
use crate::{
    Error, Result,
    api::{self, Query, log::Log, timeline::Lines, why::Bisect},
    engine::Clock,
    model::Span,
    store::Store,
};

/// The longest that a query sent to the server may run, as it keeps one of few places.
const LONGEST_SQL: Span = Span::from_secs(120);

/// The most memory for the answer to one, which the server buffers.
const SQL_BYTES: usize = 128 << 20;

/// The most events in one answer, for the same reason.
const EVENTS: usize = 100_000;

/// Maps the store's path, the clock, the caller's token and a request body to a JSON response.
type Executor = Arc<dyn Fn(&Path, Clock, &Token, &[u8]) -> Result<Vec<u8>> + Send + Sync>;

struct QueryRoute {
    name: &'static str,
    summary: &'static str,
    /// A function, so that a worker does not generate every schema.
    describe: fn(&mut Routes, &Route),
    execute: Executor,
}

pub(super) fn add_all(routes: &mut Routes) {
    for QueryRoute { name, summary, describe, execute } in list_query_routes() {
        let (path, operation_id) = (format!("/v1/query/{name}"), format!("query-{name}"));
        let route =
            Route { method: Method::POST, path, name: operation_id, role: Role::Read, summary };
        describe(routes, &route);
        routes.mount(route, move |call| {
            let (app, token, body, execute) =
                (call.app, call.token, call.body, Arc::clone(&execute));
            async move {
                let response = if app.writer.is_some() {
                    let _permits = app.turn().await?;
                    run_in_worker(&app, name, token, &body).await?
                } else {
                    // `fairlog ui` has one user and no writer to protect.
                    app.audit(move |app| execute(&app.db, app.clock, &token, &body)).await?
                };
                Ok(with_type(JSON, response))
            }
            .boxed()
        });
    }
}

pub(super) fn find_executor(query_name: &str) -> Result<Executor> {
    let route = list_query_routes().into_iter().find(|route| route.name == query_name);
    Ok(route.ok_or_else(|| Error::internal(format!("unknown query {query_name}")))?.execute)
}

fn list_query_routes() -> Vec<QueryRoute> {
    let mut query_routes = Vec::new();
    let routes = &mut query_routes;
    add::<api::status::Status>(routes, "The pool at a glance");
    add::<api::config::InForce>(routes, "The config in force");
    add::<api::list::Hosts>(routes, "Hosts and their use");
    add::<api::list::Labels>(routes, "Labels, with what they have and wait for");
    add::<api::list::Demands>(routes, "Demands");
    add_guarded::<api::list::Grants>(
        routes,
        "Grants",
        |_, _| Ok(()),
        |token, rows| {
            token.redact_grants(rows);
        },
    );
    add::<api::list::Rounds>(routes, "The latest rounds");
    add_guarded::<Log>(
        routes,
        "Events",
        |_, log| limit_events(log),
        |token, page| {
            page.events.iter_mut().for_each(|record| token.redact_event(&mut record.event));
        },
    );
    add::<api::groups::Groups>(routes, "Groups, with what they are entitled to and use");
    add::<api::why::Why>(routes, "Why a label, group or demand waited");
    add::<api::why::Starving>(routes, "What is starving, worst first");
    add::<api::why::Fix>(routes, "Cures for a wait, each measured by a replay");
    add_guarded::<Bisect>(
        routes,
        "The first round at which something was wrong",
        |token, bisect| check_bisect_access(token, bisect),
        |token, found| {
            found.events.iter_mut().for_each(|record| token.redact_event(&mut record.event));
        },
    );
    add_guarded::<api::why::BisectPolicy>(
        routes,
        "Which of the changes between two configs does harm",
        |token, bisect| check_bisect_access(token, &bisect.harm),
        |_, _| {},
    );
    add::<api::placement::Explain>(routes, "Every host's verdict and score");
    add::<api::placement::Preview>(routes, "Where a demand would go");
    add::<api::placement::Profile>(routes, "What each placement rule and weigher does");
    add::<api::replay::Replay>(routes, "Decide every round again and compare");
    add::<api::replay::WhatIf>(routes, "The same demands under another config");
    add::<api::replay::Verify>(routes, "Audit the log");
    add::<api::timeline::Timeline>(routes, "Use and waiting over time");
    add_guarded::<Lines>(
        routes,
        "Events as lines of text",
        |_, Lines(log)| limit_events(log),
        |token, lines| lines.iter_mut().for_each(|line| token.redact_line(line)),
    );
    add::<api::sql::Schema>(routes, "The SQL views with their columns, and a cookbook");
    add_guarded::<api::sql::Sql>(routes, "One read-only SQL statement", admit_sql, |_, _| {});
    query_routes
}

fn admit_sql(token: &Token, sql: &mut api::sql::Sql) -> Result<()> {
    sql.timeout = sql.timeout.map(|timeout| timeout.min(LONGEST_SQL));
    sql.max_bytes = Some(sql.max_bytes.unwrap_or(SQL_BYTES).min(SQL_BYTES));
    token.check_sql_access()
}

fn check_bisect_access(token: &Token, bisect: &Bisect) -> Result<()> {
    if bisect.bad.is_some() { token.check_sql_access() } else { Ok(()) }
}

fn limit_events(log: &mut Log) -> Result<()> {
    if log.tail.max(log.limit) > Some(EVENTS) {
        return Err(Error::bad_input(format!("a server gives at most {EVENTS} events at once"))
            .hint("ask for those after some round or time"));
    }
    if log.tail.is_none() {
        log.limit.get_or_insert(EVENTS);
    }
    Ok(())
}

fn add<Q: Query>(routes: &mut Vec<QueryRoute>, summary: &'static str) {
    add_guarded::<Q>(routes, summary, |_, _| Ok(()), |_, _| {});
}

/// Adds a route on which `admit` limits or refuses the query, and `redact` edits the response.
fn add_guarded<Q: Query>(
    routes: &mut Vec<QueryRoute>,
    summary: &'static str,
    admit: fn(&Token, &mut Q) -> Result<()>,
    redact: fn(&Token, &mut Q::Answer),
) {
    let describe = |routes: &mut Routes, route: &Route| {
        let (query, answer) =
            (routes.document.schema::<Q>(), routes.document.schema::<Q::Answer>());
        routes.document.describe::<Nothing>(route, Some(query), JSON, answer);
    };
    let execute: Executor = Arc::new(move |db, clock, token, body| {
        let mut query = parse::<Q>(body)?;
        admit(token, &mut query)?;
        let mut answer = query.answer(&mut Store::open(db)?, clock)?;
        redact(token, &mut answer);
        serde_json::to_vec(&answer).map_err(Error::internal)
    });
    routes.push(QueryRoute { name: Q::NAME, summary, describe, execute });
}
