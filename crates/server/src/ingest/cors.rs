//! Lets the pages of any site send to a public stream, and read its replies.

use bytes::Bytes;
use hyper::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, HeaderName, HeaderValue, ORIGIN, VARY,
};
use hyper::{Response, StatusCode};

use crate::head::Headers;

/// The site of the page that sent a request. A sandboxed frame, as an ad is in, gives `null`.
#[inline]
pub(super) fn origin(headers: Headers<'_>) -> Option<&[u8]> {
    static NAME: HeaderName = ORIGIN;
    headers.all(&NAME).next()
}

/// Tells a browser that it may send the request that it asks about, with whatever headers.
pub(super) fn preflight(asked: Headers<'_>) -> Response<Bytes> {
    static NAME: HeaderName = ACCESS_CONTROL_REQUEST_HEADERS;
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, HEAD, POST"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("86400"));
    for names in asked.all(&NAME).filter_map(|names| HeaderValue::from_bytes(names).ok()) {
        headers.append(ACCESS_CONTROL_ALLOW_HEADERS, names);
    }
    response
}

/// A beacon always carries credentials, and a browser then takes no `*` for the origin. Allowing
/// them gives a page nothing, since the server reads no cookie.
pub(super) fn allow(origin: &[u8], response: &mut Response<Bytes>) {
    let Ok(origin) = HeaderValue::from_bytes(origin) else { return };
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    let readable = HeaderValue::from_static("Retry-After, Idempotent-Replayed");
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, readable);
    headers.insert(VARY, HeaderValue::from_static("origin"));
}
