//! Text in any encoding, to UTF-8.

use std::io::{self, BufRead, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::BodyError;

pub(crate) const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
pub(crate) const STILL_COMPRESSED: &str = "compressed twice";

/// The encoding of a text that starts with `head`, and the length of its byte-order mark.
pub(crate) fn detect(
    head: &[u8],
    declared: &'static Encoding,
) -> Result<(&'static Encoding, usize), BodyError> {
    let unreadable = match head {
        [b'P', b'K', 3, 4, ..] => "a zip archive, or a spreadsheet; unpack it or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook; save it as CSV",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "compressed with xz; use gzip, zlib or zstd",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "compressed with bzip2; use gzip, zlib or zstd"
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => "Parquet, and not JSON or CSV",
        [0x1f, 0x8b, 8, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => STILL_COMPRESSED,
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32; save it as UTF-8",
        [1..=255, 0, 1..=255, 0, ..] if Encoding::for_bom(head).is_none() => {
            return Ok((UTF_16LE, 0));
        }
        [0, 1..=255, 0, 1..=255, ..] => return Ok((UTF_16BE, 0)),
        _ => return Ok(Encoding::for_bom(head).unwrap_or((declared, 0))),
    };
    Err(BodyError::Unreadable(unreadable))
}

/// Whether bytes could be the start of a text. Some text starts like a zlib stream.
pub(crate) fn looks_like_text(head: &[u8]) -> bool {
    let head = &head[..head.len().min(64)];
    let is_control = |byte: &u8| *byte < b' ' && !b"\t\n\r".contains(byte);
    let is_utf8 = str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    is_utf8 && !head.iter().any(is_control)
}

/// How many NULs stand at a place. A log that is emptied under its writer starts with them.
#[inline]
pub(crate) fn nuls_at(text: &[u8], at: usize) -> usize {
    text[at..].iter().take_while(|byte| **byte == 0).count()
}

/// The end of the NULs that start a text, if it has any. There may be more of them than a record
/// could hold, so a file can be split there.
pub(crate) fn after_nuls(text: &[u8]) -> Option<usize> {
    Some(nuls_at(text, 0)).filter(|nuls| *nuls > 0)
}

pub(crate) fn needs_transcoding(encoding: &'static Encoding) -> bool {
    encoding != UTF_8
}

/// Converts text to UTF-8. Malformed input stays malformed, because a replacement character would
/// make distinct keys equal.
pub(crate) struct Transcoder<R> {
    inner: R,
    decoder: Option<encoding_rs::Decoder>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Transcoder<R> {
    pub fn new(inner: R, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self { inner, decoder, ready: io::Cursor::default() }
    }
}

impl<R: BufRead> Read for Transcoder<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        const STEP_BYTES: usize = 1 << 10;
        while self.ready.fill_buf()?.is_empty() {
            let Some(decoder) = &mut self.decoder else { return Ok(0) };
            let source = self.inner.fill_buf()?;
            let is_last = source.is_empty();
            self.ready.set_position(0);
            let ready = self.ready.get_mut();
            ready.resize(STEP_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(source, ready, is_last);
            ready.truncate(written);
            self.inner.consume(read);
            match result {
                DecoderResult::Malformed(..) => ready.push(0xff),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
        }
        self.ready.read(out)
    }
}
