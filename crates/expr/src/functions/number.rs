//! Functions of numbers, and `%` and `//`. All are exact.

use std::cmp::Ordering;

use crate::kernel::{Arguments, Computed, NULL, Output, WRITTEN};
use crate::tree::Scalar::{self, Integer};
use crate::{Decimal, EvalError};

/// Rounding a number up to this size cannot pass 128 bits. A larger one is out of range anyway.
const BILLIONTHS_SAFE: i128 = 10_i128.pow(38);

pub(super) fn abs(arguments: Arguments, _: &mut String) -> Computed {
    match *arguments {
        [Integer(number)] => Ok(Integer(number.abs())),
        [Scalar::Decimal(number)] => Ok(Scalar::Decimal(Decimal(number.0.saturating_abs()))),
        _ => NULL,
    }
}

pub(super) fn floor(arguments: Arguments, _: &mut String) -> Computed {
    adjust("FLOOR", arguments[0], |billionths| billionths - billionths.rem_euclid(Decimal::SCALE))
}

pub(super) fn ceil(arguments: Arguments, _: &mut String) -> Computed {
    adjust("CEIL", arguments[0], |billionths| billionths + (-billionths).rem_euclid(Decimal::SCALE))
}

/// Halves go away from zero, as they do in `CAST`.
pub(super) fn round(arguments: Arguments, _: &mut String) -> Computed {
    let places = if let [_, Integer(places)] = *arguments { places } else { 0 };
    // Every number rounds to zero long before the unit outgrows 128 bits.
    let unit = 10_i128.pow((9 - places).clamp(0, 38) as u32);
    adjust("ROUND", arguments[0], |billionths| {
        (billionths + billionths.signum() * (unit / 2)) / unit * unit
    })
}

/// Changes a number's count of billionths, and keeps its type.
fn adjust(name: &str, number: Scalar<&str>, change: impl Fn(i128) -> i128) -> Computed {
    let Some(before) = number.as_decimal() else { return NULL };
    let after = change(before.0.clamp(-BILLIONTHS_SAFE, BILLIONTHS_SAFE));
    let result = match number {
        Integer(_) => {
            let whole = after / Decimal::SCALE;
            (whole.unsigned_abs() <= u64::MAX.into()).then_some(Integer(whole))
        }
        _ => bounded(after, before),
    };
    result.ok_or_else(|| EvalError::new(format!("overflow in {name} of {before}")))
}

/// `%`, whose result has the sign of the dividend.
pub(crate) fn remainder(arguments: Arguments, _: &mut String) -> Computed {
    let result = match *arguments {
        [Integer(left), Integer(right)] => left.checked_rem(right).map(Integer),
        [left, right] => left.as_decimal().zip(right.as_decimal()).and_then(|(left, right)| {
            left.0.checked_rem(right.0).map(|billionths| Scalar::Decimal(Decimal(billionths)))
        }),
        _ => None,
    };
    Ok(result.unwrap_or(Scalar::Null))
}

/// `//`, which rounds toward zero. It does so for decimals too, where DuckDB divides exactly,
/// because a measure's sum of integers is a decimal here.
pub(crate) fn quotient(arguments: Arguments, _: &mut String) -> Computed {
    if let [Integer(left), Integer(right)] = *arguments {
        return Ok(left.checked_div(right).map_or(Scalar::Null, Integer));
    }
    let Some((left, right)) = arguments[0].as_decimal().zip(arguments[1].as_decimal()) else {
        return NULL;
    };
    let Some(whole) = left.0.checked_div(right.0) else { return NULL };
    let result = whole.checked_mul(Decimal::SCALE).and_then(|billionths| bounded(billionths, left));
    result.ok_or_else(|| EvalError::new(format!("overflow in {left} // {right}")))
}

/// A decimal result, if it is in range. An `operand` past the range of a record's numbers is a
/// total, and its result may then have the 38 digits that totals do.
fn bounded(billionths: i128, operand: Decimal) -> Option<Scalar<Output>> {
    let is_total = operand.0.unsigned_abs() > Decimal::MAX.0.unsigned_abs();
    let limit = if is_total { 10_u128.pow(38) - 1 } else { Decimal::MAX.0.unsigned_abs() };
    (billionths.unsigned_abs() <= limit).then_some(Scalar::Decimal(Decimal(billionths)))
}

pub(super) fn greatest(arguments: Arguments, out: &mut String) -> Computed {
    extreme(Ordering::Greater, arguments, out)
}

pub(super) fn least(arguments: Arguments, out: &mut String) -> Computed {
    extreme(Ordering::Less, arguments, out)
}

fn extreme(wanted: Ordering, arguments: Arguments, out: &mut String) -> Computed {
    let values = arguments.iter().copied().filter(|value| !value.is_null());
    match values.reduce(|best, next| if next.compare(best) == Some(wanted) { next } else { best }) {
        Some(Scalar::Text(text)) => {
            out.push_str(text);
            WRITTEN
        }
        Some(value) => Ok(value.map(|_| Output::Written)),
        None => NULL,
    }
}
