//! Varints, and copies and comparisons of the few bytes that a row has.

use std::io;

/// The error for bytes that no writer of ours produced.
#[cold]
pub fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("damaged segment: {cause}"))
}

/// Appends seven bits to a byte, low bits first. The top bit says that more follow.
#[inline(always)]
pub fn put_varint(out: &mut Vec<u8>, number: u64) {
    if number < 0x80 { out.push(number as u8) } else { put_wide_varint(out, number.into()) }
}

/// Appends a count, which is below zero where more events were taken back than added.
#[inline(always)]
pub fn put_count(out: &mut Vec<u8>, count: i64) {
    put_varint(out, count as u64);
}

/// As [`put_varint`], for a number of any width.
pub fn put_wide_varint(out: &mut Vec<u8>, mut number: u128) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Reads a varint off the front of `bytes`.
#[inline(always)]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    match **bytes {
        [byte @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Some(byte.into())
        }
        _ => take_wide_varint(bytes)?.try_into().ok(),
    }
}

/// As [`take_varint`], for a number of any width.
#[inline]
pub fn take_wide_varint(bytes: &mut &[u8]) -> Option<u128> {
    let mut number = 0;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        let bits = u128::from(byte & 0x7f);
        if bits.leading_zeros() < shift {
            return None;
        }
        number |= bits << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Appends the first `len` bytes of `source`.
#[inline(always)]
pub fn append_first(out: &mut Vec<u8>, source: &[u8], len: usize) {
    match source.first_chunk::<16>() {
        // A copy of fixed size is one store, where any other calls `memcpy`.
        Some(chunk) if len <= chunk.len() => {
            let end = out.len() + len;
            out.extend_from_slice(chunk);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&source[..len]),
    }
}

/// How many leading bytes are equal.
#[inline(always)]
pub fn shared_len(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_at_every_width() {
        for number in (0..128).flat_map(|bit| [1 << bit, u128::MAX >> bit]).chain([0]) {
            let mut out = Vec::new();
            put_wide_varint(&mut out, number);
            assert_eq!(take_wide_varint(&mut &out[..]), Some(number));
            assert_eq!(take_varint(&mut &out[..]), u64::try_from(number).ok());
            assert_eq!(take_wide_varint(&mut &out[..out.len() - 1]), None);
        }
    }

    #[test]
    fn a_varint_past_128_bits_is_refused() {
        let mut bytes = [0xff; 20];
        assert_eq!(take_wide_varint(&mut &bytes[..]), None);
        bytes[18] = 0x04;
        assert_eq!(take_wide_varint(&mut &bytes[..]), None);
    }
}
