//! What needs no token, as it says nothing of the store: the page's files, health and the OpenAPI
//! document. Also what keeps other sites out.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header, uri::Authority},
    response::{IntoResponse, Response},
    routing::get,
};
use tower_http::set_header::SetResponseHeaderLayer;

use super::{
    App,
    http::{JSON, failure, json, with_type},
};
use crate::{Code, Error, Result, web};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; font-src 'self'; img-src 'self' data:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";

pub(super) fn mount(router: Router<Arc<App>>, document: Bytes) -> Router<Arc<App>> {
    let wrong_method = async |method: Method| {
        let error = Error::bad_input(format!("this path does not take {method}"));
        (StatusCode::METHOD_NOT_ALLOWED, failure(error)).into_response()
    };
    let set_header =
        |name, value| SetResponseHeaderLayer::overriding(name, HeaderValue::from_static(value));
    router
        .route("/health", get(health))
        .route("/openapi.json", get(async move || with_type(JSON, document)))
        .method_not_allowed_fallback(wrong_method)
        .fallback(page)
        .layer(set_header(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(set_header(header::CACHE_CONTROL, "no-store"))
}

async fn health(State(app): State<Arc<App>>) -> Response {
    if app.writer.as_ref().is_some_and(|writer| !writer.is_healthy()) {
        return failure(Error::new(Code::Storage, "the store cannot be written"));
    }
    if app.writer.as_ref().is_some_and(|writer| writer.is_stalled()) {
        let error =
            Error::new(Code::Storage, "the store's write lock is held, and nothing commits");
        return failure(error.hint("look for a stopped process or an open `sqlite3` transaction"));
    }
    json(&serde_json::json!({"status": "ok"}))
}

async fn page(State(app): State<Arc<App>>, request: Request) -> Response {
    let path = request.uri().path();
    let reads = [Method::GET, Method::HEAD].contains(request.method()) && !path.starts_with("/v1/");
    let asset = check(&app, request.headers()).and_then(|()| {
        web::asset(path).filter(|_| reads).ok_or_else(|| {
            Error::not_found(format!("there is no route {path}")).hint("/openapi.json lists them")
        })
    });
    let mut response = asset.map_or_else(failure, |(kind, bytes)| with_type(kind, bytes));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    response
}

/// Refuses a request that a page of another site made, whether from its own origin or by pointing
/// its name at this machine.
pub(super) fn check(app: &App, headers: &HeaderMap) -> Result<()> {
    let allowed = &app.settings.allowed_hosts;
    let is_listed = |name: &str| allowed.iter().any(|it| it.eq_ignore_ascii_case(name));
    let host = headers.get(header::HOST).map(HeaderValue::as_bytes);
    let host = host.and_then(|host| Authority::try_from(host).ok());
    let name = host.as_ref().map_or("", Authority::host);
    // A server that listens to the network is known by names that it cannot guess.
    let takes_any = allowed.is_empty() && !app.address.ip().is_loopback();
    let is_address = || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !(takes_any || is_address() || name.eq_ignore_ascii_case("localhost") || is_listed(name)) {
        return Err(Error::new(Code::Forbidden, format!("this server is not called `{name}`"))
            .hint("if it is, start it with --allow-host NAME"));
    }
    let is_own = |origin: &HeaderValue| {
        let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
        let authority = origin.authority().filter(|_| origin.scheme().is_some());
        authority.is_some_and(|it| Some(it) == host.as_ref() || is_listed(it.host()))
    };
    if !headers.get(header::ORIGIN).is_none_or(is_own) {
        return Err(Error::new(Code::Forbidden, "the request comes from another site"));
    }
    Ok(())
}
