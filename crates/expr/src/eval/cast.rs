//! Converts a value to another type.

use super::EvalError;
use super::walk::{Datum, Evaluated, Evaluator};
use crate::tree::{Cast, Node, Rules, Scalar};
use crate::{Decimal, Type, parse_bool, parse_decimal, parse_int, parse_uint};

/// How much of a text that does not fit its error shows.
const SHOWN_BYTES_MAX: usize = 60;

impl<'a> Evaluator<'a, '_> {
    pub fn cast(&mut self, operand: &'a Node, cast: &Cast) -> Evaluated<'a> {
        let value = self.value(operand)?;
        if value.is_null() || cast.to == Type::String {
            return self.as_text(value);
        }
        // A number is read as a time just as its digits would be in a record.
        let input = if cast.to == Type::Time { self.as_text(value)? } else { value };
        let converted = match self.view(input) {
            Scalar::Text(text) => from_text(text.as_bytes(), cast),
            Scalar::Bool(truth) => from_number(Decimal(i128::from(truth) * Decimal::SCALE), cast),
            Scalar::Integer(number) if matches!(cast.to, Type::Uint | Type::Int) => {
                from_integer(number, cast.to)
            }
            other => other.as_decimal().and_then(|number| from_number(number, cast)),
        };
        match converted {
            Some(converted) => Ok(converted),
            None if cast.rules == Rules::TryCast => Ok(Scalar::Null),
            None => Err(failure(self.view(value), cast)),
        }
    }
}

fn from_text<'a>(text: &[u8], cast: &Cast) -> Option<Datum<'a>> {
    match cast.to {
        Type::Uint => parse_uint(text).map(|number| Scalar::Integer(number.into())),
        Type::Int => parse_int(text).map(|number| Scalar::Integer(number.into())),
        Type::Bool => parse_bool(text).map(Scalar::Bool),
        Type::Time => cast.format.parse(text).map(Scalar::Time),
        _ => from_number(parse_decimal(text)?, cast),
    }
}

fn from_integer<'a>(number: i128, to: Type) -> Option<Datum<'a>> {
    let fits = match to {
        Type::Uint => u64::try_from(number).is_ok(),
        _ => i64::try_from(number).is_ok(),
    };
    fits.then_some(Scalar::Integer(number))
}

fn from_number<'a>(Decimal(billionths): Decimal, cast: &Cast) -> Option<Datum<'a>> {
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
