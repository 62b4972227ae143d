//! The request headers that ingest reads.

use bidtally_decode::Compression;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderName};
use hyper::{HeaderMap, StatusCode};

use crate::reply::Failure;

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// An empty key is refused: it is what an unset variable gives, and every request after the first
/// would count nothing.
pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&[u8]>, Failure> {
    let mut keys = headers.get_all(&IDEMPOTENCY_KEY).iter();
    let cause = match (keys.next(), keys.next()) {
        (_, Some(_)) => "there is more than one Idempotency-Key",
        (Some(key), _) if key.is_empty() => "the Idempotency-Key is empty",
        (key, _) => return Ok(key.map(|key| key.as_bytes())),
    };
    Err(Failure::new(StatusCode::BAD_REQUEST, cause))
}

/// `None` means that the body must show it.
pub(super) fn compression(headers: &HeaderMap) -> Result<Option<Compression>, Failure> {
    const KNOWN: [(&str, Compression); 5] = [
        ("deflate", Compression::Deflate),
        ("gzip", Compression::Gzip),
        ("zstd", Compression::Zstd),
        ("x-gzip", Compression::Gzip),
        ("identity", Compression::None),
    ];
    let values = headers.get_all(CONTENT_ENCODING).iter();
    let listed = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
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
