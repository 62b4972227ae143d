//! The reply to a request that the engine has judged.

use bidtally_engine::Receipt;
use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{HeaderMap, Response, StatusCode};

use crate::reply::{JSON, NO_STORE};

const ERRORS_MAX: usize = 10;
/// One transparent dot.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff!\xf9\x04\x01\0\0\0\0\
                     ,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// How a route says yes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Counts,
    Empty,
    Pixel,
}

impl Form {
    /// It takes the request's header map, to save allocating another.
    pub fn reply(self, receipt: Option<&Receipt>, mut headers: HeaderMap) -> Response<Bytes> {
        headers.clear();
        if self != Form::Counts {
            headers.insert(CACHE_CONTROL, NO_STORE);
        }
        if receipt.is_some_and(|receipt| receipt.repeated) {
            let name = HeaderName::from_static("idempotent-replayed");
            headers.insert(name, HeaderValue::from_static("true"));
        }
        let (status, body) = match receipt {
            Some(receipt) if receipt.all_rejected() => {
                headers.insert(CONTENT_TYPE, JSON);
                headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                (StatusCode::BAD_REQUEST, counts(receipt))
            }
            Some(receipt) if self == Form::Counts => {
                headers.insert(CONTENT_TYPE, JSON);
                (StatusCode::OK, counts(receipt))
            }
            _ if self == Form::Pixel => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("image/gif"));
                (StatusCode::OK, Bytes::from_static(GIF))
            }
            _ => (StatusCode::NO_CONTENT, Bytes::new()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}

fn counts(receipt: &Receipt) -> Bytes {
    let mut json = String::with_capacity(80);
    let mut digits = itoa::Buffer::new();
    json.extend(["{\"accepted\":", digits.format(receipt.accepted)]);
    json.extend([",\"filtered\":", digits.format(receipt.filtered)]);
    json.extend([",\"rejected\":", digits.format(receipt.rejected), ",\"errors\":["]);
    for (index, reject) in receipt.rejects.iter().take(ERRORS_MAX).enumerate() {
        json.extend([if index > 0 { "," } else { "" }, "{\"line\":", digits.format(reject.line)]);
        json.extend([",\"reason\":", &quoted(&reject.reason), "}"]);
    }
    json.push(']');
    if let Some(first) = receipt.rejects.first().filter(|_| receipt.all_rejected()) {
        let cause = format!("every record was rejected; line {}: {}", first.line, first.reason);
        json.extend([",\"error\":", &quoted(&cause)]);
    }
    json.push_str("}\n");
    json.into()
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
