//! Mends a URL whose sender left characters unescaped.
//!
//! An exchange that pastes a page's title into a pixel's URL does not send the pixel again.

use encoding_rs::WINDOWS_1252;
use percent_encoding::percent_encode_byte;

/// The URL escaped, or `None` if it needs no mending.
///
/// A byte that is not part of UTF-8 is read as browsers read Latin-1, which gives each byte a
/// character of its own. Spaces around the URL are dropped. A line end is never mended, since it
/// may be an attempt to add a header.
pub(super) fn mended(url: &[u8]) -> Option<Vec<u8>> {
    let is_plain = url.iter().fold(true, |all, byte| all & byte.is_ascii() & !needs_escape(*byte));
    if is_plain || memchr::memchr2(b'\r', b'\n', url).is_some() {
        return None;
    }
    let mut mended = Vec::new();
    for chunk in url.trim_ascii().utf8_chunks() {
        for byte in chunk.valid().bytes() {
            match needs_escape(byte) {
                true => mended.extend(percent_encode_byte(byte).bytes()),
                false => mended.push(byte),
            }
        }
        let (latin1, _) = WINDOWS_1252.decode_without_bom_handling(chunk.invalid());
        mended.extend(latin1.bytes().flat_map(|byte| percent_encode_byte(byte).bytes()));
    }
    Some(mended)
}

fn needs_escape(byte: u8) -> bool {
    matches!(byte, 0..=b' ' | b'"' | b'<' | b'>' | 0x7f)
}
