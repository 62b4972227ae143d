//! The request headers that ingest reads.

use bidtally_decode::Compression;
use bidtally_routes::reply::Failure;
use hyper::StatusCode;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderName};

use crate::head::Headers;

pub(super) const FORM_TYPE: &str = "application/x-www-form-urlencoded";

static ENCODING: HeaderName = CONTENT_ENCODING;
static TYPE: HeaderName = CONTENT_TYPE;
static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// An empty key is refused: it is what an unset variable gives, and every request after the first
/// would count nothing.
pub(super) fn idempotency_key(headers: Headers<'_>) -> Result<Option<&[u8]>, Failure> {
    let mut keys = headers.all(&IDEMPOTENCY_KEY);
    let cause = match (keys.next(), keys.next()) {
        (_, Some(_)) => "there is more than one Idempotency-Key",
        (Some([]), _) => "the Idempotency-Key is empty",
        (key, _) => return Ok(key),
    };
    Err(Failure::new(StatusCode::BAD_REQUEST, cause))
}

pub(super) fn is_labelled_as_form(headers: Headers<'_>) -> bool {
    let label = headers.all(&TYPE).next().and_then(|value| value.split(|it| *it == b';').next());
    label.is_some_and(|it| it.trim_ascii().eq_ignore_ascii_case(FORM_TYPE.as_bytes()))
}

/// `None` means that the body must show it.
pub(super) fn compression(headers: Headers<'_>) -> Result<Option<Compression>, Failure> {
    const KNOWN: [(&str, Compression); 5] = [
        ("deflate", Compression::Deflate),
        ("gzip", Compression::Gzip),
        ("zstd", Compression::Zstd),
        ("x-gzip", Compression::Gzip),
        ("identity", Compression::None),
    ];
    let values = headers.all(&ENCODING);
    let listed = values.flat_map(|value| value.split(|byte| *byte == b','));
    let mut names = listed.map(<[u8]>::trim_ascii).filter(|name| !name.is_empty());
    let Some(name) = names.next() else { return Ok(None) };
    let known = KNOWN.iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    match (known, names.next()) {
        (Some((_, compression)), None) => Ok(Some(*compression)),
        _ => {
            let cause = "Content-Encoding must be just one of deflate, gzip and zstd";
            Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause)
                .with_header(ACCEPT_ENCODING, "deflate, gzip, zstd"))
        }
    }
}
