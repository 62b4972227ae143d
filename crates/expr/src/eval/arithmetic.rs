//! `+`, `-`, `*` and `/`, with a loop for each pair of types.

use super::EvalError;
use super::lanes::{Evaluator, Lanes, Slot, Slots, each, is_integer, scale, those, type_of};
use crate::tree::{Node, Operator};
use crate::{Decimal, Type};

impl Evaluator<'_> {
    #[inline(never)]
    pub fn arithmetic(
        &mut self,
        operator: Operator,
        [left, right]: &[Node; 2],
        lanes: Lanes,
        out: &mut Slots,
    ) -> Lanes {
        let present = self.values(left, lanes, out);
        let vector = self.vector(right, lanes);
        let (types, right) = ([type_of(left), vector.ty], &*vector.slots);
        let mut present = present & vector.present;
        if operator == Operator::Divide {
            present = those(present, |lane| right[lane] != 0);
        }
        let [left_scale, right_scale] = types.map(|ty| scale(ty, Type::Decimal));
        let decimals = |a: Slot, b: Slot| (Decimal(a * left_scale), Decimal(b * right_scale));
        let decimal = |compute: fn(Decimal, Decimal) -> Option<Decimal>, a, b| {
            let (a, b) = decimals(a, b);
            compute(a, b).map(|result| result.0)
        };
        let integer = |result: Option<Slot>| within(result, u64::MAX.into());
        let mut operands = Operands { lanes: present, left: out, right };
        let overflowed = match (operator, types.map(is_integer)) {
            (Operator::Add, [true, true]) => operands.map(|a, b| integer(Some(a + b))),
            (Operator::Subtract, [true, true]) => operands.map(|a, b| integer(Some(a - b))),
            (Operator::Multiply, [true, true]) => operands.map(|a, b| integer(product(a, b))),
            (Operator::Add, _) => operands.map(|a, b| decimal(Decimal::checked_add, a, b)),
            (Operator::Subtract, _) => operands.map(|a, b| decimal(Decimal::checked_sub, a, b)),
            (Operator::Multiply, [false, false]) => {
                operands.map(|a, b| decimal(Decimal::checked_mul, a, b))
            }
            // With an integer, nothing needs rounding and the scale is already right.
            (Operator::Multiply, _) => operands.map(|a, b| within(product(a, b), Decimal::MAX.0)),
            (Operator::Divide, [_, true]) => operands.map(|a, b| {
                let dividend = within(Some(a * left_scale), Decimal::MAX.0)? * b.signum();
                Some(Decimal(dividend).div_count(b.unsigned_abs() as u64).0)
            }),
            (Operator::Divide, _) => operands.map(|a, b| decimal(Decimal::checked_div, a, b)),
        };
        for lane in each(overflowed) {
            let ((left, right), symbol) = (decimals(out[lane], right[lane]), operator.symbol());
            self.fail(lane, EvalError::new(format!("overflow in {left} {symbol} {right}")));
        }
        self.recycle(vector);
        present
    }
}

struct Operands<'a> {
    lanes: Lanes,
    left: &'a mut Slots,
    right: &'a Slots,
}

impl Operands<'_> {
    /// Replaces each left operand with the result. Returns the lanes that overflow, and keep theirs.
    #[inline(always)]
    fn map(&mut self, compute: impl Fn(Slot, Slot) -> Option<Slot>) -> Lanes {
        those(self.lanes, |lane| {
            let result = compute(self.left[lane], self.right[lane]);
            result.map(|result| self.left[lane] = result).is_none()
        })
    }
}

#[inline(always)]
pub(super) fn within(number: Option<Slot>, magnitude_max: Slot) -> Option<Slot> {
    number.filter(|number| number.unsigned_abs() <= magnitude_max.unsigned_abs())
}

#[inline(always)]
fn product(left: Slot, right: Slot) -> Option<Slot> {
    // Factors of 64 bits cannot overflow, and the check for wider ones is slow.
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(Slot::from(left) * Slot::from(right)),
        _ => left.checked_mul(right),
    }
}
