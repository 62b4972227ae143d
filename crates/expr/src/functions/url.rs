//! The parts of URLs as bid requests carry them, which is often not as a browser would take them.
//!
//! A URL is split here, with no allocation. Only a host that is not a plain ASCII name goes to
//! the `url` crate, which would also read a store's numeric app id as an IPv4 address.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::percent_decode_str;

use crate::kernel::{Arguments, Computed, NULL, WRITTEN, part, write_bytes};
use crate::tree::Scalar::Text;

/// The longest name that DNS has room for.
const HOST_BYTES_MAX: usize = 253;

/// The longest spelling of a host that is converted, since Punycode takes quadratic time.
const SPELLING_BYTES_MAX: usize = 1024;

/// Each system that passes a URL on in a macro may percent-encode it once more.
const ENCODINGS_MAX: usize = 3;

pub(super) fn host(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    with_parts(text, |parts| if write_host(parts.authority, out) { WRITTEN } else { NULL })
}

pub(super) fn path(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    with_parts(text, |parts| {
        let is_relative = parts.authority.is_empty() && parts.rest.starts_with('/');
        if !is_relative && !write_host(parts.authority, out) {
            return NULL;
        }
        let path = before(parts.rest, |byte| matches!(byte, b'?' | b'#'));
        out.replace_range(.., if path.is_empty() { "/" } else { path });
        WRITTEN
    })
}

pub(super) fn parameter(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text), Text(name)] = arguments else { return NULL };
    with_parts(text, |parts| {
        let url = before(parts.whole, |byte| byte == b'#');
        let query = match url.split_once('?') {
            // With no scheme or path before its first `=`, the text is a query by itself.
            _ if url[before(url, |byte| b"=/?".contains(&byte)).len()..].starts_with('=') => url,
            Some((_, query)) => query,
            None => return NULL,
        };
        let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let Some((_, value)) = pairs.find(|(key, _)| form_decoded(key).eq(name.bytes())) else {
            return NULL;
        };
        write_bytes(out, |bytes| {
            bytes.extend(form_decoded(value));
            true
        })
    })
}

/// Decodes a part of a query, in which `+` is a space.
fn form_decoded(text: &str) -> impl Iterator<Item = u8> {
    text.split('+').enumerate().flat_map(|(index, word)| {
        (index > 0).then_some(b' ').into_iter().chain(percent_decode_str(word))
    })
}

pub(super) fn decode(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    if !text.contains('%') {
        return part(text, text);
    }
    write_bytes(out, |bytes| {
        bytes.extend(percent_decode_str(text));
        true
    })
}

pub(super) fn registered_domain(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    with_parts(text, |parts| {
        if !write_host(parts.authority, out) {
            return NULL;
        }
        if !parts.is_web && is_app_id(out) {
            return WRITTEN;
        }
        let is_address = out.starts_with('[') || out.rsplit('.').next().is_some_and(is_digits);
        let Some(domain) = psl::domain_str(out).filter(|_| !is_address) else { return NULL };
        out.drain(..out.len() - domain.len());
        WRITTEN
    })
}

/// Whether a name is a store's numeric id, or a bundle such as `com.example.game`. The end of a
/// bundle is not its owner's domain, and unrelated apps would share it.
fn is_app_id(name: &str) -> bool {
    let Some((first, rest)) = name.split_once('.') else {
        return is_digits(name.strip_prefix("id").unwrap_or(name));
    };
    let last = rest.rsplit('.').next().unwrap_or(rest);
    let is_top_level = |label: &str| psl::suffix(label.as_bytes()).is_some_and(|it| it.is_known());
    // These top-level names are set aside, and so are not in the list of suffixes.
    let is_reserved = matches!(last, "example" | "test" | "invalid" | "local" | "internal");
    match first {
        "com" => true,
        // A real name may start with `net` or `de`, so its end must also be unlike a real name's.
        _ if first.len() != 2 && !matches!(first, "org" | "net" | "air") => false,
        _ if last == "android" => true,
        _ => last.len() > 2 && !is_reserved && !is_top_level(last) && !is_digits(last),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The text up to the first ASCII byte that ends it.
#[inline]
fn before(text: &str, is_end: impl Fn(u8) -> bool) -> &str {
    &text[..text.bytes().position(is_end).unwrap_or(text.len())]
}

struct Parts<'a> {
    whole: &'a str,
    /// Whether the scheme is `http` or `https`.
    is_web: bool,
    /// The host and the port. It is empty if there is no host.
    authority: &'a str,
    /// The path, the query and the fragment.
    rest: &'a str,
}

/// Splits a URL, which is first decoded if it was percent-encoded as a whole.
fn with_parts(text: &str, read: impl FnOnce(Parts) -> Computed) -> Computed {
    let mut url = Cow::Borrowed(text.trim_ascii());
    for _ in 0..ENCODINGS_MAX {
        let parts = split(&url);
        if !is_encoded(parts.authority) {
            return read(parts);
        }
        url = percent_decode_str(&url).decode_utf8_lossy().replace('\0', "%00").into();
    }
    read(split(&url))
}

/// Whether what stands in the host's place holds an encoded `:`, `/`, `?` or `%`.
fn is_encoded(authority: &str) -> bool {
    let mut escapes = before(authority, |byte| byte == b'=').split('%').skip(1);
    let is_delimiter =
        |code: &str| ["3A", "2F", "3F", "25"].iter().any(|known| known.eq_ignore_ascii_case(code));
    escapes.any(|escape| escape.get(..2).is_some_and(is_delimiter))
}

fn split(whole: &str) -> Parts<'_> {
    let (mut rest, mut is_web, mut has_slashes) = (whole, false, false);
    // A sender that puts a scheme before every URL makes `http://https://example.com`.
    loop {
        let scheme = before(rest, |byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(&byte));
        let Some(after) = rest[scheme.len()..].strip_prefix(':') else { break };
        if scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http") {
            (rest, is_web) = (after.trim_start_matches(['/', '\\']), true);
        } else if let Some(after) = after.strip_prefix("//") {
            rest = after;
        } else {
            break;
        }
        has_slashes = true;
    }
    if !has_slashes && let Some(after) = rest.strip_prefix("//") {
        (rest, has_slashes) = (after, true);
    }
    let (mut authority, rest) = rest.split_at(before(rest, |byte| b"/\\?#".contains(&byte)).len());
    // With no slashes, what looks like a user's name is more likely `mailto:` or an address.
    if has_slashes && let Some((_, host)) = authority.rsplit_once('@') {
        authority = host;
    }
    Parts { whole, is_web, authority, rest }
}

/// Writes the host in lower case and ASCII, with no port or final dot. False if it is no host.
fn write_host(authority: &str, out: &mut String) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.is_empty() || is_digits(port) => host,
        _ => authority,
    };
    if host.len() > SPELLING_BYTES_MAX {
        return false;
    }
    if host.is_ascii() && !host.starts_with('[') && !host.contains('%') {
        out.push_str(host);
        out.make_ascii_lowercase();
    } else {
        let Ok(parsed) = url::Host::parse(host) else { return false };
        write!(out, "{parsed}").expect("writing to a String cannot fail");
        if matches!(parsed, url::Host::Ipv6(_)) {
            return true;
        }
    }
    if out.ends_with('.') {
        out.pop();
    }
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    let mut labels = out.as_bytes().split(|byte| *byte == b'.');
    out.len() <= HOST_BYTES_MAX
        && labels.all(|label| !label.is_empty() && label.iter().all(is_allowed))
}
