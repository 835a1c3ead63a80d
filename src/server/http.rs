//! From HTTP to typed calls and back. A route is declared once, and that declaration checks its
//! token, reads its input and describes it in the OpenAPI document.

use std::{any::TypeId, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{FromRequestParts, Path, Query, Request, State},
    http::{HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{App, Role, Token, openapi::Document, site};
use crate::{
    Code, Error, Result,
    event::Mode,
    model::{Name, Timestamp, check_name},
};

/// The longest pause within a request's body.
const BODY_PATIENCE: Duration = Duration::from_secs(30);

pub(super) const JSON: &str = "application/json";

/// The body of every answer that is not a success.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// What went wrong.
    pub error: Error,
}

/// For a route that takes no parameters, or no body.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// A request whose token has the role that its route needs.
pub(super) struct Call {
    pub app: Arc<App>,
    pub token: Arc<Token>,
    /// The one parameter in the path, if there is one.
    pub subject: String,
    pub parts: Parts,
    pub body: Bytes,
}

impl Call {
    pub fn header(&self, name: &str) -> Result<Option<&str>> {
        let value = self.parts.headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
        value.transpose().map_err(|fault| Error::bad_input(fault).at(name))
    }

    pub fn idempotency_key(&self) -> Result<Option<Name>> {
        let Some(value) = self.header("idempotency-key")? else { return Ok(None) };
        // The IETF draft makes the value a quoted string, whose two escapes JSON also has.
        let key = serde_json::from_str(value).unwrap_or_else(|_| Name::from(value));
        check_name("key", &key)?;
        Ok(Some(key))
    }

    pub fn parameters<P: DeserializeOwned>(&self) -> Result<P> {
        let parameters = Query::try_from_uri(&self.parts.uri);
        parameters.map(|Query(it)| it).map_err(|fault| Error::bad_input(fault.body_text()))
    }

    /// Whether the token is still good, for an answer that goes on.
    pub fn is_still_valid(&self) -> bool {
        authenticate(&self.app, &self.parts).is_ok()
    }
}

/// Reads a body. An empty one stands for `{}`.
pub(super) fn parse<B: DeserializeOwned>(body: &[u8]) -> Result<B> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|fault| Error::bad_input(fault).at("the request's body"))
}

pub(super) fn json(answer: &impl Serialize) -> Response {
    let body = serde_json::to_vec(answer).expect("answers have text keys");
    with_type(JSON, body)
}

pub(super) fn with_type(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, HeaderValue::from_static(content_type))], body.into()).into_response()
}

pub(super) fn status_of(code: Code) -> StatusCode {
    match code {
        Code::BadInput => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Conflict => StatusCode::CONFLICT,
        // Not 408 or 504, which browsers and proxies answer by asking the same again.
        Code::TimedOut => StatusCode::UNPROCESSABLE_ENTITY,
        Code::Busy => StatusCode::TOO_MANY_REQUESTS,
        Code::Storage => StatusCode::SERVICE_UNAVAILABLE,
        Code::Damaged | Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub(super) fn failure(error: Error) -> Response {
    let status = status_of(error.code);
    if status.is_server_error() {
        tracing::error!(error = ?error.message, "could not answer");
    }
    let advice = match error.code {
        Code::Unauthenticated => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
        Code::Busy => Some([(header::RETRY_AFTER, "1")]),
        _ => None,
    };
    (status, advice, json(&Failure { error })).into_response()
}

/// Where a route is, who may call it, and what it is for.
#[derive(Clone)]
pub(super) struct Route {
    pub method: Method,
    pub path: String,
    /// Its `operationId`.
    pub name: String,
    pub role: Role,
    pub summary: &'static str,
}

type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

#[derive(Default)]
pub(super) struct Routes {
    router: Router<Arc<App>>,
    pub document: Document,
}

impl Routes {
    /// Adds a route that takes the parameters `P` and the body `B`, and answers with `A`.
    pub fn add<P, B, A, F>(&mut self, route: Route, handler: fn(Call, P, B) -> F)
    where
        P: DeserializeOwned + JsonSchema + 'static,
        B: DeserializeOwned + JsonSchema + 'static,
        A: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let has_body = TypeId::of::<B>() != TypeId::of::<Nothing>();
        let body = has_body.then(|| self.document.schema::<B>());
        let answer = self.document.schema::<A>();
        self.document.describe::<P>(&route, body, JSON, answer);
        self.mount(route, move |call| {
            let input = call.parameters().and_then(|it| Ok((it, parse(&call.body)?)));
            let answer = input.map(|(parameters, body)| handler(call, parameters, body));
            async move { Ok(json(&answer?.await?)) }.boxed()
        });
    }

    /// Adds a route that reads its own input. It must be described apart.
    pub fn mount(
        &mut self,
        route: Route,
        handler: impl Fn(Call) -> BoxFuture<'static, Result<Response>> + Send + Sync + 'static,
    ) {
        self.mount_erased(route, Arc::new(handler));
    }

    fn mount_erased(&mut self, Route { method, path, role, .. }: Route, handler: Handler) {
        let filter = MethodFilter::try_from(method).expect("routes use the usual methods");
        let has_subject = path.contains('{');
        let serve = move |State(app): State<Arc<App>>, request: Request| async move {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            let response = match accept(&app, request, role, has_subject).await {
                Ok(call) => handler(call).await.unwrap_or_else(failure),
                Err(refusal) => *refusal,
            };
            let (path, status) = (uri.path(), response.status().as_u16());
            app.counters.record_response(status);
            match status {
                401 | 403 => tracing::info!(%method, path, status, "refused"),
                _ => tracing::debug!(%method, path, status, "answered"),
            }
            response
        };
        self.router = std::mem::take(&mut self.router).route(&path, on(filter, serve));
    }

    pub fn into_router(self, app: Arc<App>) -> Router {
        site::mount(self.router, self.document.finish()).with_state(app)
    }
}

/// The body is read last, so that a stranger cannot make the server hold one.
async fn accept(
    app: &Arc<App>,
    request: Request,
    role: Role,
    has_subject: bool,
) -> Result<Call, Box<Response>> {
    let (mut parts, body) = request.into_parts();
    let token = site::check(app, &parts.headers).and_then(|()| authenticate(app, &parts));
    let token = token.and_then(|token| token.require(role).map(|()| token)).map_err(failure)?;
    let mut subject = String::new();
    if has_subject {
        let path = Path::from_request_parts(&mut parts, &()).await;
        Path(subject) = path.map_err(|fault| failure(Error::bad_input(fault.body_text())))?;
    }
    let body = read(body, app.settings.max_body).await?;
    Ok(Call { app: Arc::clone(app), token, subject, parts, body })
}

fn authenticate(app: &App, parts: &Parts) -> Result<Arc<Token>> {
    let value = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
            app.tokens.find(secret.trim(), app.clock.now(Mode::Live, Timestamp::default()))
        }
        _ => Err(Error::new(Code::Unauthenticated, "the request has no token")
            .hint("send the header `Authorization: Bearer TOKEN`")),
    }
}

async fn read(body: Body, limit: usize) -> Result<Bytes, Box<Response>> {
    let too_large = || {
        let error = Error::bad_input(format!("the request's body is over {limit} bytes"));
        let error = error.hint("send it in parts, or start the server with a larger --max-body");
        Box::new((StatusCode::PAYLOAD_TOO_LARGE, failure(error)).into_response())
    };
    if axum::body::HttpBody::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    loop {
        match tokio::time::timeout(BODY_PATIENCE, chunks.next()).await {
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > limit => return Err(too_large()),
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            _ => return Err(failure(Error::bad_input("the request's body broke off")).into()),
        }
    }
}
