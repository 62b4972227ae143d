//! Reads the pieces of a time from the front of some text.

use jiff::tz::Offset;

use crate::number::{BILLIONTHS_BY_PLACES, plain_digits, split_digits};

/// The text not yet read. A method that gives `None` has found something else there.
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_ascii_start();
    }

    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> Option<u8> {
        self.take_any(&[byte])
    }

    #[inline(always)]
    pub fn take_any<const N: usize>(&mut self, bytes: &[u8; N]) -> Option<u8> {
        let (first, rest) = self.rest.split_first()?;
        let found = bytes.iter().find(|byte| *byte == first)?;
        self.rest = rest;
        Some(*found)
    }

    /// Takes a word in any case.
    pub fn word(&mut self, word: &str) -> Option<()> {
        let (start, rest) = self.rest.split_at_checked(word.len())?;
        start.eq_ignore_ascii_case(word.as_bytes()).then(|| self.rest = rest)
    }

    /// Takes one of `names`, whole or as its first three letters, and gives its place from 1.
    pub fn name(&mut self, names: &[&str]) -> Option<u32> {
        let mut take = |name: &str| self.word(name).or_else(|| self.word(name.get(..3)?));
        names.iter().position(|name| take(name).is_some()).map(|index| index as u32 + 1)
    }

    /// Takes as many digits as there are, up to `digits_max`, which is at most nine.
    #[inline(always)]
    pub fn number(&mut self, digits_min: usize, digits_max: usize) -> Option<u32> {
        let (mut number, mut count) = (0, 0);
        while count < digits_max
            && let Some(byte @ b'0'..=b'9') = self.rest.get(count)
        {
            number = number * 10 + u32::from(byte - b'0');
            count += 1;
        }
        self.rest = &self.rest[count..];
        (count >= digits_min).then_some(number)
    }

    /// Takes a signed count of seconds.
    pub fn seconds(&mut self) -> Option<(bool, u64)> {
        let negative = self.take(b'-').is_some();
        let digits;
        (digits, self.rest) = split_digits(self.rest);
        Some((negative, plain_digits(digits)?))
    }

    /// Takes the digits after a point, exactly `places` or else all of them, as nanoseconds.
    #[inline]
    pub fn fraction(&mut self, places: Option<usize>) -> Option<u32> {
        let before = self.rest.len();
        let number = self.number(places.unwrap_or(1), places.unwrap_or(9))?;
        let nanoseconds = number * BILLIONTHS_BY_PLACES[before - self.rest.len()];
        if places.is_none() {
            self.rest = split_digits(self.rest).1;
        }
        Some(nanoseconds)
    }

    /// Takes a zone's initials, such as `PST`, unless they are an [`offset`](Self::offset).
    #[inline]
    pub fn initials(&mut self) -> Option<&'a [u8]> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (initials, rest) = self.rest.split_at(len);
        let is_offset =
            len < 2 || [b"UTC", b"GMT"].iter().any(|it| initials.eq_ignore_ascii_case(*it));
        (!is_offset).then(|| self.rest = rest)?;
        Some(initials)
    }

    /// Takes `Z`, `UTC`, `GMT`, `+01`, `+0100` or `+01:00`.
    #[inline]
    pub fn offset(&mut self) -> Option<Offset> {
        let sign = match self.take_any(b"Zz+-") {
            Some(b'+') => 1,
            Some(b'-') => -1,
            Some(_) => return Some(Offset::UTC),
            None => return self.word("UTC").or_else(|| self.word("GMT")).map(|()| Offset::UTC),
        };
        let hours = self.number(2, 2)?;
        let has_minutes =
            self.take(b':').is_some() || self.rest.first().is_some_and(u8::is_ascii_digit);
        let minutes = if has_minutes { self.number(2, 2)? } else { 0 };
        if hours > 23 || minutes > 59 {
            return None;
        }
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60) as i32).ok()
    }
}
