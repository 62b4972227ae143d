//! Replies that both listeners give: JSON errors, and health.

use bytes::Bytes;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use hyper::{Method, Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub(crate) const NO_STORE: HeaderValue = HeaderValue::from_static("no-store");

/// A request that did nothing, and why.
#[derive(Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    cause: String,
    header: Option<(HeaderName, HeaderValue)>,
}

/// In the extensions of a failure's reply: what its body says.
#[derive(Clone)]
pub(crate) struct Cause(pub String);

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub(crate) struct ErrorBody {
    /// Names the cause.
    error: String,
}

/// A probe's answer.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Health {
    /// Always `ok`.
    status: &'static str,
}

impl Failure {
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

    pub fn unavailable(cause: impl Into<String>) -> Failure {
        Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn into_cause(self) -> String {
        self.cause
    }

    pub fn with_header(self, name: HeaderName, value: &'static str) -> Failure {
        Failure { header: Some((name, HeaderValue::from_static(value))), ..self }
    }

    pub fn wrong_method(allowed: &str) -> Failure {
        let cause = format!("this route takes only {allowed}");
        let header = HeaderValue::from_str(allowed).ok().map(|allowed| (ALLOW, allowed));
        Failure { status: StatusCode::METHOD_NOT_ALLOWED, cause, header }
    }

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

pub(crate) fn json(status: StatusCode, value: &impl serde::Serialize) -> Response<Bytes> {
    let mut body = serde_json::to_vec(value).expect("replies hold only what JSON can");
    body.push(b'\n');
    bytes(status, body.into())
}

pub(crate) fn ok(value: &impl serde::Serialize) -> Response<Bytes> {
    json(StatusCode::OK, value)
}

/// A body that is JSON, unless the caller sets another type.
pub(crate) fn bytes(status: StatusCode, body: Bytes) -> Response<Bytes> {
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
pub(crate) fn healthy(method: &Method) -> Response<Bytes> {
    match *method {
        Method::GET | Method::HEAD => json(StatusCode::OK, &Health { status: "ok" }),
        _ => Failure::wrong_method("GET, HEAD").into(),
    }
}
