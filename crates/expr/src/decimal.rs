//! Fixed-point numbers with nine places: their arithmetic and their text.

use std::fmt;

const SCALE: u128 = Decimal::SCALE as u128;

/// A sign, 30 whole digits, the point and nine places.
const TEXT_BYTES_MAX: usize = 41;

/// A fixed-point number, as a count of billionths.
///
/// Inputs and the results of expressions stay below 10^20, which leaves room to sum them.
///
/// ```
/// use bidtally_expr::Decimal;
///
/// let two = Decimal(2 * Decimal::SCALE);
/// assert_eq!(two.div_count(3).to_string(), "0.666666667");
/// assert_eq!(two.checked_div(Decimal(0)), None);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Decimal(pub i128);

impl Decimal {
    /// Billionths in one.
    pub const SCALE: i128 = 1_000_000_000;

    /// The largest input or result of an expression: just below 10^20.
    pub const MAX: Decimal = Decimal(10_i128.pow(29) - 1);

    /// `None` if the magnitude is over [`Decimal::MAX`].
    #[inline]
    pub(crate) fn bounded(negative: bool, billionths: u128) -> Option<Decimal> {
        (billionths <= Self::MAX.0 as u128).then(|| Self::signed(negative, billionths))
    }

    fn signed(negative: bool, billionths: u128) -> Decimal {
        let billionths = billionths as i128;
        Decimal(if negative { billionths.wrapping_neg() } else { billionths })
    }

    /// The sum, or `None` if its magnitude is over [`Decimal::MAX`].
    #[inline]
    pub fn checked_add(self, other: Decimal) -> Option<Decimal> {
        let sum = self.0.checked_add(other.0)?;
        Self::bounded(sum < 0, sum.unsigned_abs())
    }

    /// The difference, or `None` if its magnitude is over [`Decimal::MAX`].
    #[inline]
    pub fn checked_sub(self, other: Decimal) -> Option<Decimal> {
        self.checked_add(Decimal(other.0.checked_neg()?))
    }

    /// The product, rounded half to even, or `None` if its magnitude is over [`Decimal::MAX`].
    #[inline]
    pub fn checked_mul(self, other: Decimal) -> Option<Decimal> {
        // The factors of any product in range multiply to below 10^38, which 128 bits hold.
        let product = self.0.unsigned_abs().checked_mul(other.0.unsigned_abs())?;
        Self::bounded((self.0 < 0) != (other.0 < 0), divide_half_even(product, SCALE))
    }

    /// The quotient, rounded half to even. `None` if `other` is zero, or if the magnitude of the
    /// dividend or the quotient is over [`Decimal::MAX`].
    #[inline]
    pub fn checked_div(self, other: Decimal) -> Option<Decimal> {
        if other.0 == 0 || self.0.unsigned_abs() > Self::MAX.0 as u128 {
            return None;
        }
        let quotient = divide_half_even(self.0.unsigned_abs() * SCALE, other.0.unsigned_abs());
        Self::bounded((self.0 < 0) != (other.0 < 0), quotient)
    }

    /// The mean of `count` values with this sum, rounded half to even. Zero if there are none.
    #[inline]
    pub fn div_count(self, count: u64) -> Decimal {
        if count == 0 {
            return Decimal(0);
        }
        Self::signed(self.0 < 0, divide_half_even(self.0.unsigned_abs(), u128::from(count)))
    }

    /// Appends the number, with no exponent and no trailing zeros.
    pub fn write_to(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.render(&mut [0; TEXT_BYTES_MAX]));
    }

    fn render(self, buffer: &mut [u8; TEXT_BYTES_MAX]) -> &[u8] {
        let magnitude = self.0.unsigned_abs();
        let mut digits = itoa::Buffer::new();
        // Dividing 64 bits by a constant is a multiplication; dividing 128 is a call.
        let (whole, mut fraction) = match u64::try_from(magnitude) {
            Ok(small) => (digits.format(small / SCALE as u64), (small % SCALE as u64) as u32),
            Err(_) => (digits.format(magnitude / SCALE), (magnitude % SCALE) as u32),
        };
        buffer[0] = b'-';
        let mut end = 1 + whole.len();
        buffer[1..end].copy_from_slice(whole.as_bytes());
        if fraction != 0 {
            buffer[end] = b'.';
            for place in buffer[end + 1..end + 10].iter_mut().rev() {
                *place = b'0' + (fraction % 10) as u8;
                fraction /= 10;
            }
            end += 10;
            while buffer[end - 1] == b'0' {
                end -= 1;
            }
        }
        &buffer[usize::from(self.0 >= 0)..end]
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffer = [0; TEXT_BYTES_MAX];
        f.pad(str::from_utf8(self.render(&mut buffer)).expect("digits are ASCII"))
    }
}

#[inline]
fn divide_half_even(dividend: u128, divisor: u128) -> u128 {
    // Dividing 64 bits is one instruction, while dividing 128 is a call.
    let quotient = match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => u128::from(dividend / divisor),
        _ => dividend / divisor,
    };
    let below = dividend - quotient * divisor;
    let above = divisor - below;
    quotient + u128::from(below > above || (below == above && quotient % 2 == 1))
}
