//! Reads numbers and truth values from text, exactly and in time linear in the text.

use crate::Decimal;

/// Reads a `uint`: any spelling of a whole number from 0 to 2^64 - 1.
///
/// ```
/// use bidtally_expr::parse_uint;
///
/// assert_eq!(parse_uint(b"1.2e1"), Some(12));
/// assert_eq!(parse_uint(b"12.5"), None);
/// ```
#[inline]
pub fn parse_uint(text: &[u8]) -> Option<u64> {
    plain_digits(text).or_else(|| u64::try_from(parse_whole(text)?).ok())
}

/// Reads an `int`: any spelling of a whole number from -2^63 to 2^63 - 1.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let number = match plain_digits(digits) {
        Some(magnitude) => sign * i128::from(magnitude),
        None => parse_whole(text)?,
    };
    i64::try_from(number).ok()
}

/// Reads a `decimal` below 10^20 in magnitude. Places past the ninth are rounded half to even.
///
/// ```
/// use bidtally_expr::{Decimal, parse_decimal};
///
/// assert_eq!(parse_decimal(b"2.5e-9"), Some(Decimal(2)));
/// ```
#[inline]
pub fn parse_decimal(text: &[u8]) -> Option<Decimal> {
    plain_decimal(text).or_else(|| {
        let Scaled { negative, magnitude, rest } = parse_scaled(text, 9)?;
        let round_up = rest == Rest::OverHalf || (rest == Rest::Half && magnitude % 2 == 1);
        Decimal::bounded(negative, magnitude.checked_add(u128::from(round_up))?)
    })
}

/// Reads a `bool`: `true` or `false` in any case, `1` or `0`.
#[inline]
pub fn parse_bool(text: &[u8]) -> Option<bool> {
    match text.trim_ascii() {
        b"1" => Some(true),
        b"0" => Some(false),
        word if word.eq_ignore_ascii_case(b"true") => Some(true),
        word if word.eq_ignore_ascii_case(b"false") => Some(false),
        _ => None,
    }
}

/// One to 19 digits and nothing else, which cannot overflow.
#[inline]
pub(crate) fn plain_digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 19 {
        return None;
    }
    let (words, rest) = text.as_chunks::<8>();
    let mut number = 0;
    for word in words {
        number = number * 100_000_000 + eight_digits(u64::from_le_bytes(*word))?;
    }
    if let Some(last) = text.last_chunk() {
        // The last eight bytes, with zeros for those that were read above.
        const SCALES: [u64; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
        let read = u64::MAX >> (8 * rest.len());
        let word = u64::from_le_bytes(*last) & !read | u64::from_le_bytes(*b"00000000") & read;
        return Some(number * SCALES[rest.len()] + eight_digits(word)?);
    }
    for byte in rest {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        number = number * 10 + u64::from(digit);
    }
    Some(number)
}

/// The number that eight bytes spell, if all are digits. The first is the lowest byte.
#[inline(always)]
fn eight_digits(word: u64) -> Option<u64> {
    let digits = word ^ u64::from_le_bytes(*b"00000000");
    if (digits.wrapping_add(0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

/// Billionths in one unit of the last place, by the number of places.
pub(crate) const BILLIONTHS_BY_PLACES: [u32; 10] =
    [1_000_000_000, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];

/// Digits with at most nine places, which need no rounding.
#[inline]
fn plain_decimal(text: &[u8]) -> Option<Decimal> {
    let (whole, rest) = split_digits(text);
    let billionths = match rest {
        [] => 0,
        [b'.', places @ ..] => {
            plain_digits(places)? as i128 * i128::from(*BILLIONTHS_BY_PLACES.get(places.len())?)
        }
        _ => return None,
    };
    Some(Decimal(i128::from(plain_digits(whole)?) * Decimal::SCALE + billionths))
}

fn parse_whole(text: &[u8]) -> Option<i128> {
    let Scaled { negative, magnitude, rest } = parse_scaled(text, 0)?;
    let magnitude = i128::try_from(magnitude).ok()?;
    (rest == Rest::Zero).then_some(if negative { -magnitude } else { magnitude })
}

/// A number, cut after some decimal place.
pub(crate) struct Scaled {
    pub negative: bool,
    /// In units of the last place kept.
    pub magnitude: u128,
    pub rest: Rest,
}

/// What was cut off, against one unit of the last place kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rest {
    Zero,
    UnderHalf,
    Half,
    OverHalf,
}

/// Reads a sign, digits with a point and an exponent. Spaces around them are ignored.
pub(crate) fn parse_scaled(text: &[u8], places: i64) -> Option<Scaled> {
    let (negative, text) = split_sign(text.trim_ascii());
    let (whole, text) = split_digits(text);
    let (fraction, text) = text.strip_prefix(b".").map_or((&[][..], text), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let exponent = match text {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => parse_exponent(exponent)?,
        _ => return None,
    };

    let mut to_keep = (whole.len() as i64 + places).saturating_add(exponent);
    let mut magnitude = 0_u128;
    let mut rest = Rest::Zero;
    for digit in whole.iter().chain(fraction).map(|byte| byte - b'0') {
        match (to_keep, digit, rest) {
            (1.., _, _) => magnitude = magnitude.checked_mul(10)?.checked_add(digit.into())?,
            (_, 0, _) => {}
            (0, 5, _) => rest = Rest::Half,
            (0, 6.., _) | (_, _, Rest::Half) => rest = Rest::OverHalf,
            (_, _, Rest::Zero) => rest = Rest::UnderHalf,
            _ => {}
        }
        to_keep = to_keep.saturating_sub(1);
    }
    if magnitude != 0 && to_keep > 0 {
        magnitude = magnitude.checked_mul(10_u128.checked_pow(to_keep.try_into().ok()?)?)?;
    }
    Some(Scaled { negative, magnitude, rest })
}

/// Saturates, since no text is long enough to bring such a number back into range.
fn parse_exponent(text: &[u8]) -> Option<i64> {
    let (negative, text) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(text) else { return None };
    let append = |sum: i64, byte: &u8| sum.saturating_mul(10).saturating_add((byte - b'0').into());
    let magnitude = digits.iter().fold(0, append);
    Some(if negative { -magnitude } else { magnitude })
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// The digits that the text starts with, and what follows them.
#[inline]
pub(crate) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
