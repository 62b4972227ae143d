//! The replies that every route gives: JSON, errors, and health.

use bidtally_engine::LedgerError;
use bidtally_ledger::Refused;
use bidtally_rollup::query::QueryError;
use bytes::Bytes;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use hyper::{Method, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

const CAUSE_BYTES_MAX: usize = 1000;
/// The type of every reply that has no other.
pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// The type of a body in Prometheus's text format.
pub const PROMETHEUS: HeaderValue =
    HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
/// Keeps caches from answering in place of the server.
pub const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

/// A reply of any status, or why there is none.
pub type Answer = Result<Response<Bytes>, Failure>;

/// A request that did nothing, and why.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    cause: String,
    header: Option<(HeaderName, HeaderValue)>,
}

/// In the extensions of a failure's reply: what its body says.
#[derive(Clone)]
pub struct Cause(pub String);

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorBody {
    /// Names the cause.
    error: String,
}

/// A probe's answer.
#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// Always `ok`.
    status: &'static str,
}

impl Failure {
    /// It adds the header that a 401 or a 503 needs.
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Failure {
        let header = match status {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        Failure { status, cause: cause.into(), header }
    }

    /// A 503: the same request may succeed later.
    pub fn unavailable(cause: impl Into<String>) -> Failure {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    /// The status of its reply.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// What its reply says.
    pub fn into_cause(self) -> String {
        self.cause
    }

    /// Its reply has this header, in place of any other that it had.
    pub fn with_header(self, name: HeaderName, value: &'static str) -> Failure {
        Failure { header: Some((name, HeaderValue::from_static(value))), ..self }
    }

    /// A 405 that lists the methods that are allowed.
    pub fn wrong_method(allowed: &str) -> Failure {
        let cause = format!("this route takes only {allowed}");
        let header = HeaderValue::from_str(allowed).ok().map(|allowed| (ALLOW, allowed));
        Failure { status: StatusCode::METHOD_NOT_ALLOWED, cause, header }
    }

    /// A 404 that suggests the nearest name.
    pub fn unknown_stream(name: &str, plan: &bidtally_plan::Plan) -> Failure {
        // Twice the longest name. Finding the nearest takes time in proportion to the length.
        const NAME_BYTES_MAX: usize = 256;
        let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        let known = plan.input_streams().iter().map(|stream| stream.name.as_str());
        let hint =
            bidtally_expr::nearest(name, known).map(|near| format!("; did you mean `{near}`?"));
        let cause = format!("unknown stream `{name}`{}", hint.unwrap_or_default());
        Failure::new(StatusCode::NOT_FOUND, cause)
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Failure {
        match refused {
            Refused::Invalid(cause) => invalid(cause),
            Refused::NotFound(cause) => Failure::new(StatusCode::NOT_FOUND, cause),
            Refused::Conflict(cause) => Failure::new(StatusCode::CONFLICT, cause),
            Refused::Stale(cause) => Failure::new(StatusCode::PRECONDITION_FAILED, cause),
        }
    }
}

impl From<LedgerError> for Failure {
    fn from(error: LedgerError) -> Failure {
        match error {
            LedgerError::Refused(refused) => refused.into(),
            LedgerError::Unavailable(why) => Failure::unavailable(why.to_string()),
        }
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Failure {
        match error {
            QueryError::Invalid(cause) => invalid(cause),
            QueryError::TooLarge(cause) => Failure::new(StatusCode::UNPROCESSABLE_ENTITY, cause),
            QueryError::Stopped => Failure::unavailable(error.to_string()),
            QueryError::Failed(cause) => Failure::new(StatusCode::INTERNAL_SERVER_ERROR, cause),
        }
    }
}

impl From<Failure> for Response<Bytes> {
    fn from(failure: Failure) -> Response<Bytes> {
        let body = ErrorBody { error: failure.cause };
        let mut response = json(failure.status, &body);
        response.extensions_mut().insert(Cause(body.error));
        if let Some((name, value)) = failure.header {
            response.headers_mut().insert(name, value);
        }
        response
    }
}

/// One line of JSON.
pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Response<Bytes> {
    let mut body = serde_json::to_vec(value).expect("replies hold only what JSON can");
    body.push(b'\n');
    bytes(status, body.into())
}

/// A 400. Its cause may quote what was sent, so it is shortened.
pub fn invalid(mut cause: String) -> Failure {
    cause.truncate(cause.floor_char_boundary(CAUSE_BYTES_MAX));
    Failure::new(StatusCode::BAD_REQUEST, cause)
}

/// Keeps work that may take milliseconds off the thread that answers bidders.
pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let stopping = |_| Failure::unavailable("the server is stopping");
    tokio::task::spawn_blocking(work).await.map_err(stopping)?
}

/// Runs work that waits for Kafka, the saved state or the disk. Its failure becomes a 503.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, Failure> {
    aside(|| work().map_err(Failure::unavailable)).await
}

/// As [`ok`], for a value that may be large.
pub async fn ok_aside(value: impl Serialize + Send + 'static) -> Answer {
    aside(move || Ok(ok(&value))).await
}

/// A 200 with JSON.
pub fn ok(value: &impl serde::Serialize) -> Response<Bytes> {
    json(StatusCode::OK, value)
}

/// A body that is JSON, unless the caller sets another type.
pub fn bytes(status: StatusCode, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, JSON);
    headers.insert(CACHE_CONTROL, NO_STORE);
    // A reply may quote a stranger's text, which no browser must take for a page.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// A connection that is being served is both healthy and ready.
pub fn healthy(method: &Method) -> Response<Bytes> {
    match *method {
        Method::GET | Method::HEAD => json(StatusCode::OK, &Health { status: "ok" }),
        _ => Failure::wrong_method("GET, HEAD").into(),
    }
}
