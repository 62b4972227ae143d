//! The state of `sum` and `avg`.

use bidtally_expr::{Decimal, Type};

use crate::bytes::{put_varint, put_wide_varint, take_varint, take_wide_varint};

/// A count that marks a total that left 128 bits. Counts saturate, so the mark stays.
const OVERFLOWED: u64 = u64::MAX;

/// A total of integers or billionths, and how many values are in it.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub count: u64,
    pub total: i128,
}

impl Sum {
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        match self.total.checked_add(other.total) {
            Some(total) => Self { count: self.count.saturating_add(other.count), total },
            None => Self { count: OVERFLOWED, total: 0 },
        }
    }

    /// `None` if there were no values, or the total overflowed.
    #[inline]
    pub fn total(self) -> Option<i128> {
        (self.count != 0 && self.count != OVERFLOWED).then_some(self.total)
    }

    /// The mean of values of type `ty`, rounded half to even.
    pub fn mean(self, ty: Type) -> Option<Decimal> {
        let total = self.total()?;
        if ty == Type::Decimal {
            return Some(Decimal(total).div_count(self.count));
        }
        // Dividing first keeps in range a total that would overflow as billionths.
        let count = i128::from(self.count);
        let fraction = Decimal(total % count * Decimal::SCALE).div_count(self.count);
        (total / count).checked_mul(Decimal::SCALE)?.checked_add(fraction.0).map(Decimal)
    }

    #[inline]
    pub fn put(self, out: &mut Vec<u8>) {
        put_varint(out, self.count);
        put_wide_varint(out, (self.total << 1 ^ self.total >> 127) as u128);
    }

    #[inline]
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let count = take_varint(bytes)?;
        let zigzag = take_wide_varint(bytes)?;
        Some(Self { count, total: (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflow_is_sticky_and_survives_storage() {
        let one = |total| Sum { count: 1, total };
        assert_eq!(one(i128::MAX).plus(one(0)).total(), Some(i128::MAX));

        let mut stored = Vec::new();
        one(i128::MAX).plus(one(1)).put(&mut stored);
        let overflowed = Sum::take(&mut &stored[..]).unwrap();
        assert_eq!(overflowed.plus(one(-5)).total(), None);
        assert_eq!(one(-5).plus(overflowed).mean(Type::Decimal), None);
    }

    #[test]
    fn means_round_half_to_even_at_any_size() {
        let mean = |count, total, ty| Sum { count, total }.mean(ty).unwrap().0;
        assert_eq!(mean(2, 5, Type::Decimal), 2);
        assert_eq!(mean(2, -7, Type::Decimal), -4);
        assert_eq!(mean(3, -5, Type::Int), -1_666_666_667);
        let largest = i128::from(u64::MAX);
        assert_eq!(mean(1 << 40, largest << 40, Type::Uint), largest * Decimal::SCALE);
    }
}
