//! A store's errors in a few words.
//!
//! The whole of one holds timings, which differ each time, and may quote a signed request.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use object_store::Error;

use super::Address;
use super::federation::LoginFailed;

pub(super) const NO_CREDENTIALS: &str =
    "found no credentials in `options` or the environment, and the machine has no role";
/// Where each cloud's machines ask for their role.
const ROLE_PATHS: [&str; 3] = ["/latest/api/token", "/computeMetadata/", "/metadata/identity/"];
const WORDS_BYTES_MAX: usize = 300;

/// A missing object is [`ErrorKind::NotFound`], and an unmet condition [`ErrorKind::AlreadyExists`].
pub(super) fn explain(address: &Address, error: &Error) -> io::Error {
    if let Some(failure) = error.source().filter(|cause| cause.is::<LoginFailed>()) {
        return io::Error::other(failure.to_string());
    }
    let whole = error.to_string();
    let code = element(&whole, "Code");
    if matches!(code, Some("NoSuchBucket" | "ContainerNotFound")) {
        return io::Error::other(format!("the bucket `{}` does not exist", address.bucket));
    }
    if ROLE_PATHS.iter().any(|path| whole.contains(path)) {
        return io::Error::other(NO_CREDENTIALS);
    }
    let cause = match (code, element(&whole, "Message")) {
        (Some(code), Some(message)) => format!("{code}: {message}"),
        _ => std::iter::successors(error.source(), |cause| (*cause).source())
            .last()
            .map_or(whole.clone(), ToString::to_string),
    };
    let cause = address.options.masked(cause);
    let cause = cause.split(['\n', '<']).next().unwrap_or_default();
    let cause = cause[..cause.floor_char_boundary(WORDS_BYTES_MAX)].trim_end_matches([' ', ':']);
    let kind = match error {
        Error::NotFound { .. } => ErrorKind::NotFound,
        Error::AlreadyExists { .. } | Error::Precondition { .. } => ErrorKind::AlreadyExists,
        _ => ErrorKind::Other,
    };
    let is_refused = whole.contains("403 Forbidden") || whole.contains("401 Unauthorized");
    let words = match address.options.endpoint() {
        _ if is_refused => format!("access is denied; check the keys and their rights ({cause})"),
        Some(endpoint) if code.is_none() => format!("{endpoint}: {cause}"),
        _ => cause.to_owned(),
    };
    io::Error::new(kind, words)
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}
