//! The fields and checksums of binary records, for every format that is stored or sent.
//!
//! Each format fixes its own layout. Numbers are little-endian, and a checksum is a CRC-32.

const CHECKSUM_BYTES: usize = 4;

/// The checksum of these parts, one after another.
pub fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// A record of a fixed size: its fields, and then their checksum.
///
/// # Panics
///
/// Unless the fields and the checksum fill it exactly.
pub fn seal<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let (mut record, mut filled) = ([0; N], 0);
    for field in fields {
        record[filled..filled + field.len()].copy_from_slice(field);
        filled += field.len();
    }
    let checksum = checksum(&[&record[..filled]]);
    record[filled..].copy_from_slice(&checksum.to_le_bytes());
    record
}

/// The fields of a record that [`seal`] made, if their checksum holds.
pub fn unseal(record: &[u8]) -> Option<&[u8]> {
    let (fields, found) = record.split_last_chunk::<CHECKSUM_BYTES>()?;
    (checksum(&[fields]) == u32::from_le_bytes(*found)).then_some(fields)
}

/// Takes so many bytes off the front of a slice, if it has them.
pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Appends a text behind its length as a u16. A text that is too long for that is cut.
pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(u16::MAX.into())];
    out.extend((text.len() as u16).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}

/// Takes a text that [`put_text`] wrote off the front of a slice.
pub fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let len = usize::from(u16::from_le_bytes(take(bytes)?));
    str::from_utf8(bytes.split_off(..len)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_record_has_the_standard_checksum_and_any_flipped_bit_breaks_it() {
        let record = seal::<13>(&[b"1234", b"56789"]);
        assert_eq!(record[9..], 0xCBF4_3926_u32.to_le_bytes());
        assert_eq!(unseal(&record), Some(&b"123456789"[..]));
        for bit in 0..record.len() * 8 {
            let mut damaged = record;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(unseal(&damaged), None);
        }
    }
}
