//! Reads the next whole lines of a file that may be truncated at any moment.

use std::io;

use memchr::{memchr, memrchr};

use crate::log::Log;
use crate::position::{Fingerprint, State};

pub const LINE_BYTES_MAX: usize = 1 << 20;
const PIECE_BYTES_USUAL: usize = 256 << 10;
const HEADER_BYTES_MAX: usize = 64 << 10;

const NOT_LINES: [(&[u8], &str); 8] = [
    (b"\x1f\x8b", "compressed with gzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"BZh91AY&SY", "compressed with bzip2"),
    (b"\x04\x22\x4d\x18", "compressed with lz4"),
    (b"PK\x03\x04", "a zip archive"),
    (b"\xff\xfe", "UTF-16"),
    (b"\xfe\xff", "UTF-16"),
];

/// How the server's stream wants its text.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub needs_header: bool,
    /// Whether a line end inside quotes is part of a record.
    pub has_quotes: bool,
    /// With its line end. A header and a piece of this size together fit a batch.
    pub line_bytes_max: usize,
}

pub enum Step {
    Piece(Piece),
    /// Nothing, until the file changes.
    End,
    /// Nothing now, but ask again.
    Later,
}

pub struct Piece {
    /// Empty if the bytes were skipped.
    pub text: Vec<u8>,
    pub read: Fingerprint,
    pub state: State,
}

#[derive(Debug, PartialEq, Eq)]
enum Take {
    Lines(usize),
    Skip(usize, State),
    HalfLine,
    OpenQuote,
}

/// What the file is, if its lines cannot be followed.
pub fn foreign_kind(log: &impl Log) -> io::Result<Option<&'static str>> {
    let mut start = log.read(0, 10)?;
    // The digit is bzip2's block size.
    if let [b'B', b'Z', b'h', digit, ..] = &mut start[..] {
        *digit = b'9';
    }
    Ok(NOT_LINES.iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, kind)| *kind))
}

/// Reads from `offset`, provided that the file still starts with `known`. `is_quiet` says that the
/// writer has had time to close any quote.
pub fn next(
    log: &impl Log,
    (offset, state): (u64, State),
    known: &Fingerprint,
    rules: Rules,
    is_quiet: bool,
) -> io::Result<Step> {
    let mut limit = PIECE_BYTES_USUAL.min(rules.line_bytes_max);
    let (bytes, len, state, is_text) = loop {
        let bytes = log.read(offset, limit)?;
        let is_full = bytes.len() == limit;
        let is_at_most = is_full && limit == rules.line_bytes_max;
        let heeds_quotes = rules.has_quotes && !is_at_most && (is_full || !is_quiet);
        match take(&bytes, state, is_full, rules.has_quotes) {
            Take::Lines(len) => break (bytes, len, State::Reading, true),
            Take::Skip(len, state) => break (bytes, len, state, false),
            Take::OpenQuote if !heeds_quotes => {
                let len = memchr(b'\n', &bytes).map_or(0, |end| end + 1);
                break (bytes, len, State::Reading, true);
            }
            Take::HalfLine if is_at_most => break (bytes, limit, State::Skipping, false),
            _ if is_full => limit = rules.line_bytes_max,
            Take::HalfLine => return Ok(Step::End),
            Take::OpenQuote => return Ok(Step::Later),
        }
    };

    let mut text = Vec::new();
    if is_text {
        if rules.needs_header {
            let len = offset.min(HEADER_BYTES_MAX.min(rules.line_bytes_max) as u64);
            text.extend_from_slice(header(&log.read(0, len as usize)?));
        }
        text.extend_from_slice(&bytes[..len]);
    }
    let Some(read) = Fingerprint::of(log, offset + len as u64)? else { return Ok(Step::Later) };
    // These come last, so that they catch a truncation during any read above.
    if log.read(offset, len)? != bytes[..len] || !known.starts(log)? {
        return Ok(Step::Later);
    }
    Ok(Step::Piece(Piece { text, read, state }))
}

fn take(bytes: &[u8], state: State, is_full: bool, has_quotes: bool) -> Take {
    if state == State::Skipping && !bytes.is_empty() {
        return match memchr(b'\n', bytes) {
            Some(end) => Take::Skip(end + 1, State::Reading),
            None => Take::Skip(bytes.len(), State::Skipping),
        };
    }
    // A writer that does not append leaves a hole where the file was truncated.
    let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
    if zeros > 0 && (zeros < bytes.len() || is_full) {
        return Take::Skip(zeros, State::Reading);
    }
    match memrchr(b'\n', bytes) {
        None => Take::HalfLine,
        Some(end) if !has_quotes || memchr(b'"', bytes).is_none() => Take::Lines(end + 1),
        Some(_) => last_row_end(bytes).map_or(Take::OpenQuote, Take::Lines),
    }
}

/// A quote opens only at the start of a cell, or as the second of a pair.
fn last_row_end(bytes: &[u8]) -> Option<usize> {
    let (mut end, mut is_quoted, mut may_open) = (None, false, true);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte {
            b'"' if is_quoted || may_open => (is_quoted, may_open) = (!is_quoted, true),
            _ if is_quoted => {}
            b'\n' => (end, may_open) = (Some(at + 1), true),
            _ => may_open = matches!(byte, b',' | b';' | b'\t' | b'|'),
        }
    }
    end
}

/// The start of a file, through its first line that is neither blank nor Excel's `sep=`.
fn header(start: &[u8]) -> &[u8] {
    let mut len = 0;
    for line in start.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        len += line.len();
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line).trim_ascii();
        if !line.is_empty() && !line.starts_with(b"sep=") {
            break;
        }
    }
    &start[..len]
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Rules = Rules { needs_header: false, has_quotes: false, line_bytes_max: 16 };
    const CSV: Rules = Rules { needs_header: true, has_quotes: true, line_bytes_max: 16 };

    fn pieces(file: &str, rules: Rules, is_quiet: bool) -> Vec<String> {
        let (log, mut texts) = (file.as_bytes().to_vec(), Vec::new());
        let (mut read, mut state) = (Fingerprint::of(&log, 0).unwrap().unwrap(), State::Reading);
        while let Step::Piece(piece) =
            next(&log, (read.len, state), &read, rules, is_quiet).unwrap()
        {
            (read, state) = (piece.read, piece.state);
            texts.extend(String::from_utf8(piece.text).ok().filter(|text| !text.is_empty()));
        }
        texts
    }

    #[test]
    fn half_lines_wait_and_overlong_lines_and_holes_are_skipped() {
        assert_eq!(pieces("a\r\nb\nhalf", PLAIN, true), ["a\r\nb\n"]);
        assert_eq!(pieces("fifteen bytes..\n", PLAIN, true), ["fifteen bytes..\n"]);
        assert_eq!(pieces("a\nsixteen bytes...\nb\n", PLAIN, true), ["a\n", "b\n"]);
        assert_eq!(pieces(&format!("{}\nb\n", "x".repeat(99)), PLAIN, true), ["b\n"]);
        assert_eq!(pieces(&format!("{}a\n", "\0".repeat(99)), PLAIN, true), ["a\n"]);
    }

    #[test]
    fn each_piece_of_csv_has_the_header_and_whole_rows() {
        let file = "sep=;\na;b\n1;\"x\ny\"\"\nz\"\n2;5\" nail\n";
        let rows = ["", "1;\"x\ny\"\"\nz\"\n", "2;5\" nail\n"];
        assert_eq!(pieces(file, CSV, false), rows.map(|row| format!("sep=;\na;b\n{row}")));
    }

    #[test]
    fn a_quote_that_is_never_closed_holds_rows_back_only_for_a_while() {
        assert_eq!(pieces("a\n\"x\ny\n", CSV, false), ["a\n"]);
        assert_eq!(pieces("a\n\"x\ny\n", CSV, true), ["a\n", "a\n\"x\n", "a\ny\n"]);
    }

    #[test]
    fn compressed_files_are_known_by_their_first_bytes() {
        let kind = |bytes: &[u8]| foreign_kind(&bytes.to_vec()).unwrap();
        assert_eq!(kind(b"BZh11AY&SY..."), Some("compressed with bzip2"));
        assert_eq!(kind(b"BZh1,a row\n"), None);
    }
}
