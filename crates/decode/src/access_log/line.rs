//! Splits one line into its values, in one pass with no going back, and decodes their escapes.

use bidtally_plan::{LogFormat, LogSlot};

use crate::excerpt;

/// What parts the servers of an `$upstream_` variable, or the proxies of `X-Forwarded-For`.
const LIST_SEPARATORS: [&[u8]; 2] = [b", ", b" : "];

/// Where a line departs from its format.
#[derive(Debug)]
pub(crate) struct Mismatch<'a> {
    /// The value whose end was not found, or `None` if the line starts wrongly.
    slot: Option<usize>,
    /// The line from there on.
    rest: &'a [u8],
}

impl Mismatch<'_> {
    pub fn reason(&self, format: &LogFormat) -> String {
        let expected = match self.slot {
            None => format!("`{}`", excerpt(format.start.as_bytes())),
            Some(index) => {
                let slot = &format.slots[index];
                let is_last = index + 1 == format.slots.len();
                let more = if is_last { " and the end of the line" } else { "" };
                format!("`{}{}`{more}", slot.spell(), excerpt(slot.end.as_bytes()))
            }
        };
        let found = match self.rest {
            [] => "the end of the line".to_owned(),
            rest => format!("`{}`", excerpt(rest)),
        };
        format!("does not match log_format: expected {expected}, found {found}")
    }
}

/// Leaves a value in `values` for each slot, still escaped. With `takes_rest`, the last may hold
/// quoted values, as when a load balancer adds to its format.
pub(super) fn split<'a>(
    format: &LogFormat,
    line: &'a [u8],
    takes_rest: bool,
    values: &mut Vec<&'a [u8]>,
) -> Result<(), Mismatch<'a>> {
    values.clear();
    let rest = line.strip_prefix(format.start.as_bytes());
    let mut rest = rest.ok_or(Mismatch { slot: None, rest: line })?;
    for (index, slot) in format.slots.iter().enumerate() {
        let is_last = index + 1 == format.slots.len();
        let len = match is_last && takes_rest && is_whole(rest) {
            true => Some(rest.len()),
            false => value_len(slot, rest, is_last, format.is_escaped),
        };
        let len = len.ok_or(Mismatch { slot: Some(index), rest })?;
        values.push(&rest[..len]);
        rest = &rest[len + slot.end.len()..];
    }
    Ok(())
}

/// Whether the end of a line closes its quotes, and has no sign of another line joined to it.
fn is_whole(rest: &[u8]) -> bool {
    let is_quote = |at: &usize| !rest[..*at].ends_with(b"\\") || rest[..*at].ends_with(b"\\\\");
    memchr::memchr_iter(b'"', rest).filter(is_quote).count().is_multiple_of(2)
        && memchr::memchr2(b'\r', 0, rest).is_none()
}

/// A value runs to the first place where the slot's text follows, or for the last slot to where
/// that text ends the line.
fn value_len(slot: &LogSlot, text: &[u8], is_last: bool, is_escaped: bool) -> Option<usize> {
    let (variable, end) = (slot.variable(), slot.end.as_bytes());
    let is_closed = is_last && end.last().is_some_and(|byte| !byte.is_ascii_whitespace());
    let text = if is_closed { text.trim_ascii_end() } else { text };
    let is_list = variable.starts_with("upstream_") || variable.ends_with("_x_forwarded_for");
    let mut holds_space = variable == "time_local";
    let mut at = 0;
    loop {
        let rest = text.get(at..)?;
        let is_separator = |mark: &&[u8]| rest.starts_with(mark) && !end.starts_with(mark);
        if is_list && let Some(mark) = LIST_SEPARATORS.into_iter().find(is_separator) {
            at += mark.len();
            continue;
        }
        if holds_space && matches!(rest, [b' ', b'+' | b'-', ..]) {
            (holds_space, at) = (false, at + 1);
            continue;
        }
        if rest.first() == end.first() && if is_last { rest == end } else { rest.starts_with(end) }
        {
            return Some(at);
        }
        at += match rest.first()? {
            // nginx would have escaped these, so the line is torn or of another format.
            b'"' | b'\r' | 0 if is_escaped => return None,
            b'\\' if is_escaped && matches!(rest.get(1), Some(b'"' | b'\\')) => 2,
            _ => 1,
        };
    }
}

/// Appends what a value stands for. nginx's two kinds of escape never read differently, so both
/// are decoded. A backslash that starts none stands for itself.
pub(super) fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(backslash) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..backslash]);
        text = &text[backslash + 1..];
        let (byte, len) = escape(text).unwrap_or((b'\\', 0));
        out.push(byte);
        text = &text[len..];
    }
    out.extend_from_slice(text);
}

/// The byte that the text after a backslash stands for, and how much of that text is taken.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    let hex = |high: u8, low: u8| {
        Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
    };
    Some(match *text {
        [b'x', high, low, ..] => (hex(high, low)?, 3),
        // `escape=json` writes only control characters this way.
        [b'u', b'0', b'0', high @ b'0'..=b'7', low, ..] => (hex(high, low)?, 5),
        [same @ (b'"' | b'\\'), ..] => (same, 1),
        [b'b', ..] => (0x08, 1),
        [b'f', ..] => (0x0c, 1),
        [b'n', ..] => (b'\n', 1),
        [b'r', ..] => (b'\r', 1),
        [b't', ..] => (b'\t', 1),
        _ => return None,
    })
}
