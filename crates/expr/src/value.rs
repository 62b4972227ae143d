//! The six types, and one value of any of them.

use std::fmt;

use crate::Decimal;
use crate::time::{timestamp, write_time};

/// An instant, in nanoseconds since the Unix epoch.
pub type Nanos = i64;

/// The type of a field or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// An unsigned 64-bit integer.
    Uint,
    /// A signed 64-bit integer.
    Int,
    /// A fixed-point number with nine places.
    Decimal,
    /// UTF-8 text with no NUL.
    String,
    /// True or false.
    Bool,
    /// An instant.
    Time,
}

impl Type {
    /// Every type.
    pub const ALL: [Type; 6] =
        [Type::Uint, Type::Int, Type::Decimal, Type::String, Type::Bool, Type::Time];

    /// The name that a config uses.
    pub fn name(self) -> &'static str {
        match self {
            Type::Uint => "uint",
            Type::Int => "int",
            Type::Decimal => "decimal",
            Type::String => "string",
            Type::Bool => "bool",
            Type::Time => "time",
        }
    }

    /// Whether it is `uint`, `int` or `decimal`.
    pub fn is_number(self) -> bool {
        matches!(self, Type::Uint | Type::Int | Type::Decimal)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One value, borrowing its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the variants mirror `Type`")]
pub enum Value<'a> {
    Null,
    Uint(u64),
    Int(i64),
    Decimal(Decimal),
    String(&'a str),
    Bool(bool),
    Time(Nanos),
}

impl Value<'_> {
    /// Appends the value as output shows it, with no quoting. NULL appends nothing.
    ///
    /// ```
    /// use bidtally_expr::{Decimal, Value};
    ///
    /// let mut out = Vec::new();
    /// Value::Decimal(Decimal(2_500_000_000)).write_to(&mut out);
    /// assert_eq!(out, b"2.5");
    /// ```
    #[inline(always)]
    pub fn write_to(&self, out: &mut Vec<u8>) {
        match *self {
            Value::Null => {}
            Value::Uint(number @ ..100_000_000) => write_short(number, out),
            Value::Uint(number) => out.extend(itoa::Buffer::new().format(number).as_bytes()),
            Value::Int(number) => out.extend(itoa::Buffer::new().format(number).as_bytes()),
            Value::Decimal(number) => number.write_to(out),
            Value::String(text) => out.extend(text.as_bytes()),
            Value::Bool(true) => out.extend(b"true"),
            Value::Bool(false) => out.extend(b"false"),
            Value::Time(time) => write_time(time, out),
        }
    }
}

/// Spells up to eight digits at once, with no branch on how many there are.
#[inline(always)]
fn write_short(number: u64, out: &mut Vec<u8>) {
    // Each step halves every group of digits, dividing by a multiplication and a shift.
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let high = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = high | (fours - high * 100) << 16;
    let high = ((pairs * 103) >> 10) & 0xf_000f_000f_000f;
    let digits = high | (pairs - high * 10) << 8;
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    let end = out.len() + 8 - zeros as usize;
    out.extend_from_slice(&((digits | u64::from_le_bytes([b'0'; 8])) >> (8 * zeros)).to_le_bytes());
    out.truncate(end);
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Value::Null => f.pad(""),
            Value::Uint(number) => number.fmt(f),
            Value::Int(number) => number.fmt(f),
            Value::Decimal(number) => number.fmt(f),
            Value::String(text) => text.fmt(f),
            Value::Bool(truth) => truth.fmt(f),
            Value::Time(time) => write!(f, "{}", timestamp(time)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_spelled_as_the_standard_library_does() {
        let edges = (0..20).flat_map(|power| [10_u64.pow(power) - 1, 10_u64.pow(power)]);
        // Every value of either half of eight digits.
        for number in (0..10_000).flat_map(|half| [half, half * 10_001]).chain(edges) {
            let mut out = b"x".to_vec();
            Value::Uint(number).write_to(&mut out);
            assert_eq!(out, format!("x{number}").as_bytes());
        }
    }
}
