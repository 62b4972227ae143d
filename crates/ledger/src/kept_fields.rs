//! An event's fields as the books keep them for later rows: with marks in place of two ids.
//!
//! The auction's id is known again when such a row is written. The device's is kept once, in the
//! device's own record, so that no copy of it stays behind when the device is forgotten.

use crate::event::{put_bytes, take_array, take_bytes};

/// Neither is UTF-8, and no number is stored in one byte, so no real value looks like them.
const DEVICE: &[u8] = &[0xff];
const AUCTION: &[u8] = &[0xfe];

/// Copies the fields, each with the value that `change` gives, or left out if it gives none.
#[inline]
fn copy<'a>(
    mut fields: &'a [u8],
    out: &mut Vec<u8>,
    mut change: impl FnMut(&'a [u8]) -> Option<&'a [u8]>,
) {
    out.clear();
    let mut rest = fields;
    while let Some((tag, value)) = take_array::<4>(&mut rest).zip(take_bytes(&mut rest)) {
        if let Some(value) = change(value) {
            out.extend_from_slice(&tag);
            put_bytes(out, value);
        }
        fields = rest;
    }
    out.extend_from_slice(fields);
}

/// Writes the kept form, and gives the device's id as the fields spell it.
#[inline]
pub fn keep<'a>(fields: &'a [u8], [device, auction]: [&'a str; 2], out: &mut Vec<u8>) -> &'a [u8] {
    let mut spelled = device.as_bytes();
    copy(fields, out, |value| {
        Some(match value {
            [] => value,
            _ if value == auction.as_bytes() => AUCTION,
            _ if value.eq_ignore_ascii_case(device.as_bytes()) => {
                spelled = value;
                DEVICE
            }
            _ => value,
        })
    });
    spelled
}

/// The fields as they came, but with no device if its id is gone.
pub fn restore(kept: &[u8], device: &[u8], auction: &str) -> Vec<u8> {
    let mut fields = Vec::new();
    copy(kept, &mut fields, |value| match value {
        DEVICE => Some(device).filter(|device| !device.is_empty()),
        AUCTION => Some(auction.as_bytes()),
        _ => Some(value),
    });
    fields
}
