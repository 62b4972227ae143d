//! Functions of numbers, and `%` and `//`. All are exact.

use std::cmp::Ordering;

use crate::kernel::{Arguments, Computed, NULL, Output, WRITTEN};
use crate::tree::Scalar::{self, Integer};
use crate::{Decimal, EvalError};

pub(super) fn abs(arguments: Arguments, _: &mut String) -> Computed {
    match *arguments {
        [Integer(number)] => Ok(Integer(number.abs())),
        [Scalar::Decimal(number)] => Ok(Scalar::Decimal(Decimal(number.0.abs()))),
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
    let after = change(before.0);
    let result = match number {
        Integer(_) => {
            let whole = after / Decimal::SCALE;
            (whole.unsigned_abs() <= u64::MAX.into()).then_some(Integer(whole))
        }
        _ => Decimal::bounded(after < 0, after.unsigned_abs()).map(Scalar::Decimal),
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

/// `//` on integers, which rounds toward zero.
pub(crate) fn quotient(arguments: Arguments, _: &mut String) -> Computed {
    let &[Integer(left), Integer(right)] = arguments else { return NULL };
    Ok(left.checked_div(right).map_or(Scalar::Null, Integer))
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
