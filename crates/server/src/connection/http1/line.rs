//! Mends an HTTP/1 request line whose URL has unescaped characters.

use crate::connection::url;

/// Whether a request line could start with these bytes. TLS, for one, sends no line end to wait for.
pub(super) fn may_start_with(bytes: &[u8]) -> bool {
    bytes.first().is_none_or(u8::is_ascii_alphabetic)
}

/// The line with its URL escaped, or `None` if it needs no mending or is no request line.
pub(super) fn mended(line: &[u8]) -> Option<Vec<u8>> {
    let (method, rest) = line.split_at(memchr::memchr(b' ', line)? + 1);
    let (url, version) = rest.split_at(memchr::memrchr(b' ', rest)?);
    let url = url::mended(url).filter(|_| version.starts_with(b" HTTP/1."))?;
    Some([method, &url, version].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_url_cannot_hold_is_escaped() {
        for (url, expected) in [
            (&b"/a?b=\"c\" <d>\te"[..], "/a?b=%22c%22%20%3Cd%3E%09e"),
            (b"/a?b=caf\xe9&c=\x80&d=caf\xc3\xa9", "/a?b=caf%C3%A9&c=%E2%82%AC&d=café"),
            (b"/a?b=100% c%20d+${E}", "/a?b=100%%20c%20d+${E}"),
            (b"/a?b=GET /c HTTP/1.1", "/a?b=GET%20/c%20HTTP/1.1"),
            (b" /a?b=c  ", "/a?b=c"),
        ] {
            let line = mended(&[b"GET ", url, b" HTTP/1.0\r"].concat()).unwrap();
            assert_eq!(String::from_utf8(line).unwrap(), format!("GET {expected} HTTP/1.0\r"));
        }
        for line in ["GET /a?b=c HTTP/1.1\r", "GET /a b c\r", "GET /a\r b HTTP/1.1", "GET ", ""] {
            assert_eq!(mended(line.as_bytes()), None, "{line}");
        }
    }
}
