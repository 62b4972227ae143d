//! The arithmetic of a measure's formula. Totals are sums of many values, so its decimals reach
//! 10^29, which is all that a sink's `DECIMAL(38,9)` holds, where a record's stop at 10^20.

use crate::kernel::{Kernel, Nulls};
use crate::tree::{Kind, Node, Operator, Scalar};
use crate::{Decimal, EvalError, Type};

const SCALE: u128 = Decimal::SCALE as u128;
const BILLIONTHS_MAX: u128 = 10_u128.pow(38) - 1;

/// Turns arithmetic on decimals into a call of its wide form, and leaves any other node alone.
pub(crate) fn widen(node: Node) -> Node {
    let (operator, operands) = match node.kind {
        Kind::Arithmetic(operator, operands) if node.ty == Some(Type::Decimal) => {
            (operator, operands)
        }
        _ => return node,
    };
    let kernel = Kernel::new(Nulls::Strict, move |operands, _| {
        match operands[0].as_decimal().zip(operands[1].as_decimal()) {
            None => Ok(Scalar::Null),
            Some((_, Decimal(0))) if operator == Operator::Divide => Ok(Scalar::Null),
            Some((left, right)) => apply(operator, left, right)
                .map(Scalar::Decimal)
                .ok_or_else(|| EvalError::new("overflow")),
        }
    });
    let (name, arguments) = (operator.symbol(), Vec::from(*operands));
    Node::new(Type::Decimal, Kind::Call { name, kernel, arguments })
}

/// The result, rounded half to even. `None` if it is too large, or a division by zero.
fn apply(operator: Operator, left: Decimal, right: Decimal) -> Option<Decimal> {
    let (one, other) = (left.0.unsigned_abs(), right.0.unsigned_abs());
    let signed = |magnitude: u128| {
        let magnitude = i128::try_from(magnitude).ok()?;
        Some(if (left.0 < 0) != (right.0 < 0) { -magnitude } else { magnitude })
    };
    let billionths = match operator {
        Operator::Add => left.0.checked_add(right.0)?,
        Operator::Subtract => left.0.checked_sub(right.0)?,
        Operator::Multiply => signed(multiply(one, other)?)?,
        Operator::Divide => signed(divide(one, other)?)?,
    };
    (billionths.unsigned_abs() <= BILLIONTHS_MAX).then_some(Decimal(billionths))
}

/// Multiplies whole parts and fractions apart, since the product of billionths may pass 128 bits.
fn multiply(left: u128, right: u128) -> Option<u128> {
    let fractions = (left % SCALE) * (right % SCALE);
    let rest = (left % SCALE).checked_mul(right / SCALE)?.checked_add(fractions / SCALE)?;
    rounded((left / SCALE).checked_mul(right)?.checked_add(rest)?, fractions % SCALE, SCALE)
}

fn divide(dividend: u128, divisor: u128) -> Option<u128> {
    if let Some(scaled) = dividend.checked_mul(SCALE) {
        return rounded(scaled.checked_div(divisor)?, scaled % divisor, divisor);
    }
    // This is long division, one decimal place at a time.
    let (mut quotient, mut remainder) = (dividend.checked_div(divisor)?, dividend % divisor);
    for _ in 0..SCALE.ilog10() {
        let next = remainder.checked_mul(10)?;
        quotient = quotient.checked_mul(10)?.checked_add(next / divisor)?;
        remainder = next % divisor;
    }
    rounded(quotient, remainder, divisor)
}

fn rounded(quotient: u128, remainder: u128, divisor: u128) -> Option<u128> {
    let above = divisor - remainder;
    quotient.checked_add(u128::from(remainder > above || (remainder == above && quotient % 2 == 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_arithmetic_of_records_and_goes_further() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [left, right] = [(); 2].map(|()| Decimal(rng.i128(..) >> rng.u32(32..128)));
            for (operator, narrow) in [
                (Operator::Add, left.checked_add(right)),
                (Operator::Subtract, left.checked_sub(right)),
                (Operator::Multiply, left.checked_mul(right)),
                (Operator::Divide, left.checked_div(right)),
            ] {
                let wide = apply(operator, left, right);
                assert_eq!(wide.filter(|wide| wide.0.abs() <= Decimal::MAX.0), narrow);
            }
        }
        let whole = |number: i128| Decimal(number * Decimal::SCALE);
        let text = |operator, left, right| apply(operator, left, right).map(|it| it.to_string());
        let large = whole(2 * 10_i128.pow(25));
        let third = text(Operator::Divide, large, whole(-3));
        assert_eq!(third.unwrap(), "-6666666666666666666666666.666666667");
        let product = text(Operator::Multiply, large, Decimal(1_500_000_001));
        assert_eq!(product.unwrap(), "30000000020000000000000000");
        assert_eq!(text(Operator::Multiply, large, whole(5000)), None);
        assert_eq!(text(Operator::Divide, large, whole(0)), None);
    }
}
