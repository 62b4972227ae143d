//! Converts a value to another type.

use std::fmt::Write;

use super::lanes::{Evaluator, Lanes, Slots, each, is_integer, slot_of};
use super::{EvalError, Scratch};
use crate::tree::{Cast, Node, Rules, Scalar};
use crate::{Decimal, Type, Value, parse_bool, parse_decimal, parse_int, parse_uint};

/// How much of a text that does not fit its error shows.
const SHOWN_BYTES_MAX: usize = 60;

/// A value that is not text.
type Datum = Scalar<()>;

impl Evaluator<'_> {
    #[inline(never)]
    pub fn cast(&mut self, operand: &Node, cast: &Cast, lanes: Lanes, out: &mut Slots) -> Lanes {
        let present = self.values(operand, lanes, out);
        let Some(from) = operand.ty else { return 0 };
        if cast.to == Type::Decimal && cast.digits.is_none() && is_integer(from) {
            each(present).for_each(|lane| out[lane] *= Decimal::SCALE);
            return present;
        }
        self.fill(present, out, |batch, scratch, _, slot| {
            let Scratch { texts, spare, .. } = scratch;
            let value = texts.view(batch, from, slot);
            if cast.to == Type::String {
                return match value {
                    Scalar::Text(_) => Ok(Some(slot)),
                    _ => {
                        spell(value, spare);
                        texts.push(spare).map(Some)
                    }
                };
            }
            match convert(value, cast, spare) {
                Some(converted) => Ok(slot_of(cast.to, &converted)),
                None if cast.rules == Rules::TryCast => Ok(None),
                None => Err(failure(value, cast)),
            }
        })
    }
}

fn convert(value: Scalar<&str>, cast: &Cast, spare: &mut String) -> Option<Datum> {
    match value {
        Scalar::Text(text) => from_text(text.as_bytes(), cast),
        // A number is read as a time just as its digits would be in a record.
        _ if cast.to == Type::Time => {
            spell(value, spare);
            from_text(spare.as_bytes(), cast)
        }
        Scalar::Bool(truth) => from_number(Decimal(i128::from(truth) * Decimal::SCALE), cast),
        Scalar::Integer(number) if is_integer(cast.to) => from_integer(number, cast.to),
        other => other.as_decimal().and_then(|number| from_number(number, cast)),
    }
}

/// Replaces `out` with a value as the output would show it.
fn spell(value: Scalar<&str>, out: &mut String) {
    out.clear();
    let written = match value {
        Scalar::Null => Ok(()),
        Scalar::Text(text) => out.write_str(text),
        Scalar::Integer(number) => out.write_str(itoa::Buffer::new().format(number)),
        Scalar::Decimal(number) => write!(out, "{number}"),
        Scalar::Bool(truth) => write!(out, "{truth}"),
        Scalar::Time(time) => write!(out, "{}", Value::Time(time)),
    };
    written.expect("writing to a String cannot fail");
}

fn from_text(text: &[u8], cast: &Cast) -> Option<Datum> {
    match cast.to {
        Type::Uint => parse_uint(text).map(|number| Scalar::Integer(number.into())),
        Type::Int => parse_int(text).map(|number| Scalar::Integer(number.into())),
        Type::Bool => parse_bool(text).map(Scalar::Bool),
        Type::Time => cast.format.parse(text).map(Scalar::Time),
        _ => from_number(parse_decimal(text)?, cast),
    }
}

fn from_integer(number: i128, to: Type) -> Option<Datum> {
    let fits = match to {
        Type::Uint => u64::try_from(number).is_ok(),
        _ => i64::try_from(number).is_ok(),
    };
    fits.then_some(Scalar::Integer(number))
}

fn from_number(Decimal(billionths): Decimal, cast: &Cast) -> Option<Datum> {
    let is_exact = cast.rules == Rules::Fit;
    match (cast.to, cast.digits) {
        (Type::Uint | Type::Int, _) if is_exact && billionths % Decimal::SCALE != 0 => None,
        (Type::Uint | Type::Int, _) => from_integer(round(billionths, Decimal::SCALE), cast.to),
        (Type::Bool, _) if is_exact && billionths != 0 && billionths != Decimal::SCALE => None,
        (Type::Bool, _) => Some(Scalar::Bool(billionths != 0)),
        (_, None) => Some(Scalar::Decimal(Decimal(billionths))),
        (_, Some((precision, places))) => {
            let unit = 10_i128.pow(9 - places);
            let units = round(billionths, unit);
            let number = Decimal::bounded(units < 0, (units * unit).unsigned_abs())?;
            (units.abs() < 10_i128.pow(precision)).then_some(Scalar::Decimal(number))
        }
    }
}

/// The nearest count of `unit`. Halves go away from zero, as in the `CAST` of SQL databases.
fn round(billionths: i128, unit: i128) -> i128 {
    (billionths + billionths.signum() * (unit / 2)) / unit
}

#[cold]
fn failure(value: Scalar<&str>, cast: &Cast) -> EvalError {
    let shown = match value {
        Scalar::Text(text) if text.len() > SHOWN_BYTES_MAX => {
            format!("{:?}...", &text[..text.floor_char_boundary(SHOWN_BYTES_MAX)])
        }
        Scalar::Text(text) => format!("{text:?}"),
        Scalar::Bool(truth) => truth.to_string(),
        number => number.as_decimal().unwrap_or_default().to_string(),
    };
    let to = match cast.digits {
        Some((precision, places)) => format!("decimal({precision}, {places})"),
        None if cast.to == Type::Time && cast.format.has_pattern() => cast.format.describe(),
        None => cast.to.to_string(),
    };
    EvalError::new(match cast.rules {
        Rules::Fit => format!("expected {to}, found {shown}"),
        Rules::Cast | Rules::TryCast => format!("cannot CAST {shown} to {to}"),
    })
}
