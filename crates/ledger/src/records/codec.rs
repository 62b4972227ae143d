//! The bytes of a record: its expiry, and then varints.
//!
//! Signed numbers are zigzagged. The expiry of a part is its distance from the record's. A time is
//! its distance from the time before, in the largest unit that divides it, so most take few bytes.

use std::time::Duration;

use bidtally_expr::{Decimal, Nanos};

use super::key::{DEVICE_PREFIX_LEN, Key};
use crate::{Money, Quantity};

/// Unix seconds. As an expiry, zero is "already".
pub type Seconds = u32;

pub const NEVER: Seconds = Seconds::MAX;
pub const SECOND: Nanos = 1_000_000_000;

/// Rounds down, and stays short of [`NEVER`].
#[inline]
pub fn seconds(time: Nanos) -> Seconds {
    (time / SECOND).clamp(0, Nanos::from(NEVER - 1)) as Seconds
}

#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

/// The expiry of what must still be there when `life` has passed since `time`.
#[inline]
pub fn expiry(time: Nanos, life: Duration) -> Seconds {
    seconds(time.saturating_add(nanos(life))) + 1
}

/// Something stored under a key. One value is reused for many loads, so that none allocates.
pub trait Record {
    fn expiry(&self) -> Seconds {
        NEVER
    }

    fn put(&self, out: &mut Writer);

    /// Fills a cleared record, leaving out the parts that have expired.
    fn take(&mut self, from: &mut RecordDecoder) -> Option<()>;

    /// Makes it what an absent record means. One that is never reused need not.
    fn clear(&mut self) {}
}

/// Bytes that the books do not look into, or read later.
#[derive(Default)]
pub struct Blob(pub Vec<u8>);

impl Record for Blob {
    fn put(&self, out: &mut Writer) {
        out.rest().extend_from_slice(&self.0);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.0.extend_from_slice(std::mem::take(from.rest()));
        Some(())
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    expiry: Seconds,
    time: Nanos,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, expiry: Seconds) -> Self {
        out.extend_from_slice(&expiry.to_le_bytes());
        Self { out, expiry, time: Nanos::from(expiry) * SECOND }
    }

    /// For bytes in a form of their own.
    pub fn rest(&mut self) -> &mut Vec<u8> {
        self.out
    }

    #[inline]
    fn wide(&mut self, mut number: u128) {
        while number > u64::MAX.into() {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.number(number as u64);
    }

    #[inline]
    pub fn number(&mut self, number: impl Into<u64>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.out.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.out.push(number as u8);
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    #[inline]
    pub fn signed(&mut self, number: impl Into<i128>) {
        self.wide(zigzag(number.into()));
    }

    #[inline]
    pub fn amount(&mut self, amount: Decimal) {
        self.signed(amount.0);
    }

    /// Which of up to eight parts follow.
    #[inline]
    pub fn flags<const N: usize>(&mut self, flags: [bool; N]) {
        self.out.push(flags.iter().rev().fold(0, |byte, &flag| byte << 1 | u8::from(flag)));
    }

    /// The expiry of a part, which is no later than the record's.
    #[inline]
    pub fn until(&mut self, until: Seconds) {
        self.number(self.expiry.saturating_sub(until));
    }

    #[inline]
    pub fn time(&mut self, time: Nanos) {
        let (mut distance, mut unit) = (time.wrapping_sub(self.time), 0);
        while unit < 3 && distance % 1000 == 0 {
            (distance, unit) = (distance / 1000, unit + 1);
        }
        self.wide(zigzag(distance.into()) << 2 | unit);
        self.time = time;
    }

    /// What a device's keys start with.
    #[inline]
    pub fn device(&mut self, device: Key) {
        self.out.extend_from_slice(&device.bytes()[..DEVICE_PREFIX_LEN]);
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.count(bytes.as_ref().len());
        self.out.extend_from_slice(bytes.as_ref());
    }
}

/// Reads what [`Writer`]'s method of the same name wrote.
pub struct RecordDecoder<'a> {
    bytes: &'a [u8],
    expiry: Seconds,
    forgotten: Seconds,
    time: Nanos,
}

impl<'a> RecordDecoder<'a> {
    #[inline]
    pub fn new(value: &'a [u8], forgotten: Seconds) -> Option<Self> {
        let (expiry, bytes) = value.split_first_chunk()?;
        let expiry = Seconds::from_le_bytes(*expiry);
        Some(Self { bytes, expiry, forgotten, time: Nanos::from(expiry) * SECOND })
    }

    pub fn expiry(&self) -> Seconds {
        self.expiry
    }

    pub fn rest(&mut self) -> &mut &'a [u8] {
        &mut self.bytes
    }

    #[inline]
    fn wide(&mut self) -> Option<u128> {
        // Nearly all numbers fit in one register, which is quicker to shift.
        let mut low = 0;
        for shift in (0..63).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            low |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(low.into());
            }
        }
        self.high(low.into())
    }

    #[cold]
    fn high(&mut self, mut number: u128) -> Option<u128> {
        for shift in (63..u128::BITS).step_by(7) {
            let byte = *self.bytes.split_off_first()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn number<T: TryFrom<u128>>(&mut self) -> Option<T> {
        self.wide()?.try_into().ok()
    }

    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        self.number()
    }

    #[inline]
    pub fn signed<T: TryFrom<i128>>(&mut self) -> Option<T> {
        unzigzag(self.wide()?).try_into().ok()
    }

    #[inline]
    pub fn amount(&mut self) -> Option<Decimal> {
        self.signed().map(Decimal)
    }

    #[inline]
    pub fn money(&mut self) -> Option<Money> {
        self.amount().map(Money)
    }

    /// A part that a flag says is there or not. The outer `None` is damage.
    #[inline]
    pub fn optional<T>(
        &mut self,
        is_stored: bool,
        take: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Option<T>> {
        if is_stored { take(self).map(Some) } else { Some(None) }
    }

    #[inline]
    pub fn quantity(&mut self, is_stored: bool) -> Option<Option<Quantity>> {
        self.optional(is_stored, |from| from.amount().map(Quantity))
    }

    #[inline]
    pub fn device(&mut self) -> Option<Key> {
        let mut bytes = [0; 16];
        bytes[..DEVICE_PREFIX_LEN].copy_from_slice(self.bytes.split_off(..DEVICE_PREFIX_LEN)?);
        Key::from_bytes(&bytes)
    }

    #[inline]
    pub fn flags<const N: usize>(&mut self) -> Option<[bool; N]> {
        let byte = *self.bytes.split_off_first()?;
        Some(std::array::from_fn(|bit| byte >> bit & 1 == 1))
    }

    /// Zero if the part has expired.
    #[inline]
    pub fn until(&mut self) -> Option<Seconds> {
        let until = self.expiry.checked_sub(self.number()?)?;
        Some(if until > self.forgotten { until } else { 0 })
    }

    #[inline]
    pub fn time(&mut self) -> Option<Nanos> {
        let number = self.wide()?;
        let unit = [1, 1_000, 1_000_000, SECOND][number as usize & 3];
        let distance = Nanos::try_from(unzigzag(number >> 2)).ok()?.checked_mul(unit)?;
        self.time = self.time.wrapping_add(distance);
        Some(self.time)
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.count()?;
        self.bytes.split_off(..len)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

fn zigzag(number: i128) -> u128 {
    (number << 1 ^ number >> 127) as u128
}

fn unzigzag(number: u128) -> i128 {
    (number >> 1) as i128 ^ -((number & 1) as i128)
}
