//! Values as bytes that sort in output order.
//!
//! | Value | Tag | Then |
//! |---|---|---|
//! | NULL | `0x00` | nothing |
//! | a number below zero | `0x11 - n` | its low `n` bytes, big-endian, where the rest are `0xff` |
//! | any other number | `0x12 + n` | its low `n` bytes, big-endian, where the rest are zero |
//! | a string | `0x23` | each byte plus one (UTF-8 has no `0xff`), then zero |
//!
//! `n` is as small as it can be. A time is its nanoseconds, a decimal its billionths, a bool 0 or
//! 1. No encoding is a prefix of another, so several in a row sort as the tuple does.

use bidtally_expr::{Decimal, Type, Value};

pub const NULL: u8 = 0x00;
const MINUS_ONE: u8 = 0x11;
const ZERO: u8 = 0x12;
const STRING: u8 = 0x23;

/// Appends the encoding of a value.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Null => out.push(NULL),
        Value::Uint(number) => put_unsigned(out, number),
        Value::Bool(truth) => put_unsigned(out, truth.into()),
        Value::Int(number) | Value::Time(number) => put_signed(out, number.into()),
        Value::Decimal(Decimal(billionths)) => put_signed(out, billionths),
        Value::String(text) => put_string(out, text),
    }
}

#[inline(always)]
fn put_unsigned(out: &mut Vec<u8>, number: u64) {
    let unused = number.leading_zeros() / 8;
    let end = out.len() + 9 - unused as usize;
    out.push(ZERO + 8 - unused as u8);
    out.extend_from_slice(&number.wrapping_shl(unused * 8).to_be_bytes());
    out.truncate(end);
}

fn put_signed(out: &mut Vec<u8>, number: i128) {
    let unused = (number ^ (number >> 127)).leading_zeros() / 8;
    let len = 16 - unused as u8;
    let end = out.len() + 1 + usize::from(len);
    out.push(if number < 0 { MINUS_ONE - len } else { ZERO + len });
    out.extend_from_slice(&number.wrapping_shl(unused * 8).to_be_bytes());
    out.truncate(end);
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.push(STRING);
    out.extend(text.bytes().map(|byte| byte + 1));
    out.push(0);
}

/// Splits one encoded value off the front of `bytes`.
pub fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match *bytes.first()? {
        NULL => 0,
        tag @ ..ZERO => usize::from(MINUS_ONE - tag),
        tag @ ZERO..STRING => usize::from(tag - ZERO),
        STRING => memchr::memchr(0, bytes)?,
        _ => return None,
    };
    bytes.split_off(..=len)
}

/// A decoded value of one type, with a buffer for its text that is reused.
pub struct Cell {
    ty: Type,
    /// Any string here stands for `text`.
    value: Value<'static>,
    text: String,
}

impl Cell {
    pub fn new(ty: Type) -> Self {
        Self { ty, value: Value::Null, text: String::new() }
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'_> {
        match self.value {
            Value::String(_) => Value::String(&self.text),
            value => value,
        }
    }

    /// Decodes a value off the front of `bytes`. `None` if it is no value of this type.
    #[inline(always)]
    pub fn read(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let len = usize::from(bytes.first()?.wrapping_sub(ZERO));
        if self.ty != Type::Uint || len > 8 {
            return self.read_any(take(bytes)?);
        }
        let digits = &bytes.split_off(..=len)?[1..];
        self.value = Value::Uint(digits.iter().fold(0, |high, &low| high << 8 | u64::from(low)));
        Some(())
    }

    fn read_any(&mut self, encoded: &[u8]) -> Option<()> {
        let (&tag, body) = encoded.split_first()?;
        if tag == NULL {
            self.value = Value::Null;
            return Some(());
        }
        if tag == STRING {
            let mut text = std::mem::take(&mut self.text).into_bytes();
            text.clear();
            text.extend(body.split_last()?.1.iter().map(|byte| byte - 1));
            self.text = String::from_utf8(text).ok()?;
            self.value = Value::String("");
            return (self.ty == Type::String).then_some(());
        }
        let sign = -i128::from(tag < ZERO);
        let number = body.iter().fold(sign, |high, &low| high << 8 | i128::from(low));
        self.value = match self.ty {
            Type::Uint => Value::Uint(number.try_into().ok()?),
            Type::Int => Value::Int(number.try_into().ok()?),
            Type::Time => Value::Time(number.try_into().ok()?),
            Type::Decimal => Value::Decimal(Decimal(number)),
            Type::Bool if matches!(number, 0 | 1) => Value::Bool(number == 1),
            Type::Bool | Type::String => return None,
        };
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(ty: Type, values: impl IntoIterator<Item = Value<'static>>) {
        let mut values: Vec<_> = values.into_iter().chain([Value::Null]).collect();
        values.sort();
        values.dedup();
        let mut previous = Vec::new();
        for value in values {
            let mut encoded = Vec::new();
            put(&mut encoded, value);
            assert!(previous < encoded, "{value:?} is out of order");
            assert!(previous.is_empty() || !encoded.starts_with(&previous));

            let (mut cell, mut rest) = (Cell::new(ty), &encoded[..]);
            cell.read(&mut rest).unwrap();
            assert_eq!((cell.value(), rest.len()), (value, 0));
            assert_eq!(cell.read(&mut &encoded[..encoded.len() - 1]), None);
            previous = encoded;
        }
    }

    #[test]
    fn bytes_sort_as_values_do_and_decode_to_them() {
        let edges = (0..128).map(|bit| i128::MAX >> bit).flat_map(|n| [n, n.wrapping_add(1)]);
        let edges = || edges.clone().flat_map(|n| [n, !n]);
        check(Type::Uint, edges().map(|n| Value::Uint(n as u64)));
        check(Type::Int, edges().map(|n| Value::Int(n as i64)));
        check(Type::Time, edges().map(|n| Value::Time(n as i64)));
        check(Type::Decimal, edges().map(|n| Value::Decimal(Decimal(n))));
        check(Type::Bool, [false, true].map(Value::Bool));
        check(Type::String, ["", "\0", "a", "a\0", "ab", "é", "\u{10ffff}"].map(Value::String));
    }

    #[test]
    fn a_value_of_another_type_is_refused() {
        for (ty, value) in [
            (Type::Uint, Value::Int(-1)),
            (Type::Uint, Value::String("1")),
            (Type::Int, Value::Uint(u64::MAX)),
            (Type::Bool, Value::Uint(2)),
            (Type::String, Value::Uint(2)),
        ] {
            let mut encoded = Vec::new();
            put(&mut encoded, value);
            assert_eq!(Cell::new(ty).read(&mut &encoded[..]), None, "{value:?} as {ty:?}");
        }
    }
}
