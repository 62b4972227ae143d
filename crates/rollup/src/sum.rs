//! The state of `sum` and `avg`.

use bidtally_expr::{Decimal, Type};

use crate::bytes::{put_count, put_wide_varint, take_varint, take_wide_varint};

/// A count that marks a total that left 128 bits. Counts saturate, so the mark stays.
const OVERFLOWED: Sum = Sum { count: i64::MAX, total: 0 };
/// The stored count of such a total. Counts below zero are stored one lower, to leave it free.
const STORED_OVERFLOW: i64 = -1;

/// A total of integers or billionths, and how many values are in it.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    /// Below zero where more values were taken back than added.
    pub count: i64,
    pub total: i128,
}

impl Sum {
    /// The sum with one more value.
    #[inline(always)]
    pub fn with(self, value: i128) -> Self {
        match self.total.checked_add(value) {
            Some(total) => Self { count: self.count.saturating_add(1), total },
            None => OVERFLOWED,
        }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        match self.total.checked_add(other.total) {
            Some(total) if !self.has_overflowed() && !other.has_overflowed() => {
                Self { count: self.count.saturating_add(other.count), total }
            }
            _ => OVERFLOWED,
        }
    }

    /// The sum that takes these values back.
    pub fn negated(self) -> Self {
        match self.total.checked_neg() {
            Some(total) if !self.has_overflowed() => Self { count: -self.count, total },
            _ => OVERFLOWED,
        }
    }

    #[inline(always)]
    fn has_overflowed(self) -> bool {
        self.count == OVERFLOWED.count
    }

    /// `None` if no values are left, or the total overflowed.
    #[inline]
    pub fn total(self) -> Option<i128> {
        (self.count > 0 && !self.has_overflowed()).then_some(self.total)
    }

    /// The mean of values of type `ty`, rounded half to even.
    pub fn mean(self, ty: Type) -> Option<Decimal> {
        let total = self.total()?;
        if ty == Type::Decimal {
            return Some(Decimal(total).div_count(self.count as u64));
        }
        // Dividing first keeps in range a total that would overflow as billionths.
        let count = i128::from(self.count);
        let fraction = Decimal(total % count * Decimal::SCALE).div_count(self.count as u64);
        (total / count).checked_mul(Decimal::SCALE)?.checked_add(fraction.0).map(Decimal)
    }

    #[inline]
    pub fn put(self, out: &mut Vec<u8>) {
        let count = match self.count {
            _ if self.has_overflowed() => STORED_OVERFLOW,
            below_zero @ ..0 => below_zero.saturating_sub(1),
            count => count,
        };
        put_count(out, count);
        put_wide_varint(out, (self.total << 1 ^ self.total >> 127) as u128);
    }

    #[inline]
    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        let count = match take_varint(bytes)? as i64 {
            STORED_OVERFLOW => OVERFLOWED.count,
            below_zero @ ..STORED_OVERFLOW => below_zero + 1,
            count => count,
        };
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
        assert_eq!(overflowed.plus(one(5).negated()).total(), None);
        assert_eq!(take_varint(&mut &stored[..]), Some(u64::MAX));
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
