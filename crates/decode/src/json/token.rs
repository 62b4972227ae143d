//! Checks one JSON token and finds its end.
//!
//! Each function takes the place where a token starts and returns the place after it.

use bidtally_expr::Decimal;

use super::scan::{Scan, chunk_at};
use crate::reject::excerpt;

/// Where JSON stopped being JSON. At the input's length, it ended too soon.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Broken {
    pub at: usize,
    pub expected: Expected,
}

impl Broken {
    /// How much of the line from the broken place is shown.
    pub const SHOWN_BYTES: usize = 24;

    /// What stands at the broken place, in words that do not depend on where a chunk ends.
    pub fn found(self, input: &[u8]) -> String {
        let rest = input.get(self.at..).unwrap_or_default();
        if rest.is_empty() || starts_line(input, self.at) {
            return "the end of the record".to_owned();
        }
        let shown = &rest[..rest.len().min(Self::SHOWN_BYTES)];
        match &shown[..memchr::memchr2(b'\r', b'\n', shown).unwrap_or(shown.len())] {
            [] => "the end of the line".to_owned(),
            line => format!("`{}`", excerpt(line)),
        }
    }
}

/// What would have been right at a broken place.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Expected {
    Record,
    Value,
    Name,
    Colon,
    CommaOrBrace,
    CommaOrBracket,
    Digit,
    Escape,
    Quote,
}

impl Expected {
    pub fn text(self) -> &'static str {
        match self {
            Self::Record => "`{` to start a record",
            Self::Value => "a value",
            Self::Name => "a member's name in double quotes",
            Self::Colon => "`:`",
            Self::CommaOrBrace => "`,` or `}`",
            Self::CommaOrBracket => "`,` or `]`",
            Self::Digit => "a digit",
            Self::Escape => "an escape such as \\n or \\u00e9",
            Self::Quote => "the string's closing quote",
        }
    }

    #[cold]
    pub fn at<T>(self, at: usize) -> Result<T, Broken> {
        Err(Broken { at, expected: self })
    }
}

/// The byte at a place. Past the end it is NUL, which JSON allows nowhere.
#[inline(always)]
pub(crate) fn byte(input: &[u8], at: usize) -> u8 {
    input.get(at).copied().unwrap_or(0)
}

/// Whether an object starts both here and a line.
#[inline(always)]
pub(crate) fn starts_line(input: &[u8], at: usize) -> bool {
    byte(input, at) == b'{' && byte(input, at.wrapping_sub(1)) == b'\n'
}

#[inline(always)]
pub(crate) fn space(input: &[u8], mut at: usize) -> usize {
    loop {
        let next = byte(input, at);
        if next > b' ' || !matches!(next, b' ' | b'\n' | b'\r' | b'\t') {
            return at;
        }
        at += 1;
    }
}

/// Also says whether the string has escapes. Bytes need not be UTF-8 unless a field reads them.
#[inline(always)]
pub(crate) fn string(scan: impl Scan, input: &[u8], start: usize) -> Result<(usize, bool), Broken> {
    let mut at = start + 1;
    let mut escaped = false;
    loop {
        at = scan.string_stop(input, at);
        match byte(input, at) {
            b'"' => return Ok((at + 1, escaped)),
            b'\\' => (at, escaped) = (escape(input, at + 1)?, true),
            _ => return Expected::Quote.at(at),
        }
    }
}

fn escape(input: &[u8], at: usize) -> Result<usize, Broken> {
    match byte(input, at) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 1),
        b'u' => match (at + 1..at + 5).find(|&digit| !byte(input, digit).is_ascii_hexdigit()) {
            Some(wrong) => Expected::Escape.at(wrong),
            None => Ok(at + 5),
        },
        _ => Expected::Escape.at(at),
    }
}

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");

/// How many of these eight bytes, from the first, are digits.
#[inline(always)]
fn leading_digits(word: u64) -> usize {
    let values = word ^ ZEROS;
    // A carry can only spoil bytes after the first that is no digit.
    let others = (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080;
    others.trailing_zeros() as usize / 8
}

/// The number that the first `count` of these bytes spell, for 1 to 8 digits.
#[inline(always)]
pub(crate) fn digits_value(word: u64, count: usize) -> u64 {
    let digits = (word ^ ZEROS) << (64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

/// The value and length of the 1 to 7 digits that start these bytes, unless a zero leads them.
#[inline(always)]
pub(crate) fn short_digits(bytes: &[u8; 8]) -> Option<(u64, usize)> {
    let word = u64::from_le_bytes(*bytes);
    let count = leading_digits(word);
    // A zero may lead only itself. One comparison, as nothing predicts which numbers are zero.
    let count_max = if word as u8 == b'0' { 1 } else { 7 };
    (count.wrapping_sub(1) < count_max).then(|| (digits_value(word, count), count % 8))
}

/// The value and end of a plain whole number of up to 16 digits. `None` means anything else.
#[inline(always)]
pub(crate) fn plain_integer(input: &[u8], at: usize) -> Option<(u64, usize)> {
    const POWERS: [u64; 9] =
        [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    let bytes: &[u8; 17] = chunk_at(input, at)?;
    let first = u64::from_le_bytes(*bytes.first_chunk()?);
    let mut count = leading_digits(first);
    if count == 0 || (bytes[0] == b'0' && count > 1) {
        return None;
    }
    let mut value = digits_value(first, count);
    if count == 8 {
        let second = u64::from_le_bytes(*bytes[8..].first_chunk()?);
        let more = leading_digits(second);
        if more > 0 {
            value = value * POWERS[more] + digits_value(second, more);
            count += more;
        }
        if bytes[count].is_ascii_digit() {
            return None;
        }
    }
    let goes_on = bytes[count] == b'.' || bytes[count] | 0x20 == b'e';
    (!goes_on).then_some((value, at + count))
}

/// The value that is the first `len` of these bytes, if it is digits with at most a point in them.
#[inline(always)]
pub(crate) fn short_decimal(bytes: &[u8; 8], len: usize) -> Option<Decimal> {
    const BILLIONTHS_BY_PLACES: [u64; 8] =
        [1_000_000_000, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100];
    let word = u64::from_le_bytes(*bytes);
    let whole = leading_digits(word);
    ((whole..=8).contains(&len) && (1..8).contains(&whole)).then_some(())?;
    // The digits after the point move up into its place.
    let before = (1 << (8 * whole)) - 1;
    let (joined, places) = (word & before | word >> 8 & !before, (len - whole).saturating_sub(1));
    let is_plain =
        ((len == whole) | (bytes[whole] == b'.')) & (leading_digits(joined) >= whole + places);
    let digits = is_plain.then(|| digits_value(joined, whole + places))?;
    Some(Decimal((digits * BILLIONTHS_BY_PLACES[places]).into()))
}

/// One digit or more.
#[inline(always)]
fn digits(input: &[u8], start: usize) -> Result<usize, Broken> {
    let mut at = start;
    loop {
        let count = match chunk_at(input, at) {
            Some(bytes) => leading_digits(u64::from_le_bytes(*bytes)),
            None => (at..input.len()).take_while(|&place| input[place].is_ascii_digit()).count(),
        };
        at += count;
        if count < 8 {
            return if at == start { Expected::Digit.at(at) } else { Ok(at) };
        }
    }
}

#[inline(always)]
pub(crate) fn number(input: &[u8], mut at: usize) -> Result<usize, Broken> {
    at += usize::from(byte(input, at) == b'-');
    let end = digits(input, at)?;
    // A zero may lead only itself. One branch, as nothing predicts which numbers start with one.
    if (byte(input, at) == b'0') & (end > at + 1) {
        return Ok(at + 1);
    }
    at = end;
    if byte(input, at) == b'.' {
        at = digits(input, at + 1)?;
    }
    if byte(input, at) | 0x20 == b'e' {
        let signed = matches!(byte(input, at + 1), b'+' | b'-');
        at = digits(input, at + 1 + usize::from(signed))?;
    }
    Ok(at)
}

#[inline(always)]
fn word<const N: usize>(input: &[u8], at: usize, word: &[u8; N]) -> Result<usize, Broken> {
    if chunk_at(input, at) == Some(word) {
        return Ok(at + N);
    }
    let right = (0..N).take_while(|&index| byte(input, at + index) == word[index]).count();
    Expected::Value.at(at + right)
}

/// The end of `true`, `false` or `null`, found with no branch on which it is.
#[inline(always)]
pub(crate) fn any_word(input: &[u8], at: usize) -> Option<usize> {
    let [four @ .., fifth] = *chunk_at::<5>(input, at)?;
    let is_false = (four == *b"fals") & (fifth == b'e');
    (is_false | (four == *b"true") | (four == *b"null")).then_some(at + 4 + usize::from(is_false))
}

/// A string, a number, `true`, `false` or `null`.
#[inline(always)]
pub(crate) fn scalar(scan: impl Scan, input: &[u8], at: usize) -> Result<usize, Broken> {
    match byte(input, at) {
        b'"' => Ok(string(scan, input, at)?.0),
        b'0'..=b'9' | b'-' => number(input, at),
        b't' => word(input, at, b"true"),
        b'f' => word(input, at, b"false"),
        b'n' => word(input, at, b"null"),
        _ => Expected::Value.at(at),
    }
}

/// The colon after a member's name, with the space around it.
#[inline(always)]
pub(crate) fn colon(input: &[u8], at: usize) -> Result<usize, Broken> {
    let at = space(input, at);
    if byte(input, at) == b':' { Ok(space(input, at + 1)) } else { Expected::Colon.at(at) }
}

/// Writes the text of a checked string's content. Half a surrogate pair becomes broken UTF-8.
pub(crate) fn unescape(mut content: &[u8], out: &mut Vec<u8>) {
    let unit = |bytes: &[u8]| {
        let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    out.clear();
    while let Some(backslash) = memchr::memchr(b'\\', content) {
        out.extend_from_slice(&content[..backslash]);
        content = &content[backslash..];
        let Some(first) = unit(content) else {
            out.push(match byte(content, 1) {
                b'b' => 8,
                b'f' => 12,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                other => other,
            });
            content = content.get(2..).unwrap_or_default();
            continue;
        };
        let units = [first, unit(&content[6..]).unwrap_or(0)];
        if let Some(Ok(character)) = char::decode_utf16(units).next() {
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            content = &content[6 * character.len_utf16()..];
        } else {
            out.push(0xff);
            content = &content[6..];
        }
    }
    out.extend_from_slice(content);
}
