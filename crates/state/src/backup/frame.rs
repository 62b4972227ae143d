//! The bytes of a backup's stream.
//!
//! Numbers are little-endian, and the checksum is the CRC-32 of the kind and the payload. A stream
//! is whole only if it has an end, whose totals agree with what came.
//!
//! ```text
//! stream  "BTBK" | version u32 | frame*
//! frame   kind u8 | length u32 | checksum u32 | payload
//! ```

use std::io::{self, ErrorKind, Read};

use bidtally_store::codec::checksum;

pub(super) const HEADER: [u8; 8] = *b"BTBK\x01\0\0\0";
pub(super) const PAYLOAD_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Begins a file. The payload is its path from the data folder.
    File = 1,
    /// More of that file.
    Data = 2,
    /// Why the server gave up.
    Failed = 3,
    /// See [`totals`].
    End = 4,
}

pub(super) fn put(out: &mut Vec<u8>, kind: Kind, payload: &[u8]) {
    out.push(kind as u8);
    out.extend((payload.len() as u32).to_le_bytes());
    out.extend(checksum(&[&[kind as u8], payload]).to_le_bytes());
    out.extend_from_slice(payload);
}

/// The number of files, and of the bytes in them.
pub(super) fn totals(files: u64, bytes: u64) -> Vec<u8> {
    [files.to_le_bytes(), bytes.to_le_bytes()].concat()
}

pub(super) fn take_header(from: &mut dyn Read) -> io::Result<()> {
    match take_array::<8>(from)? {
        HEADER => Ok(()),
        [b'B', b'T', b'B', b'K', ..] => {
            Err(malformed("it is in another format; use the server's own release of bidtally"))
        }
        _ => Err(malformed("it is not a backup")),
    }
}

/// Replaces `payload` with the next frame's.
pub(super) fn take(from: &mut dyn Read, payload: &mut Vec<u8>) -> io::Result<Kind> {
    let [kind] = take_array(from)?;
    let len = u32::from_le_bytes(take_array(from)?) as usize;
    let expected = u32::from_le_bytes(take_array(from)?);
    if len > PAYLOAD_BYTES_MAX {
        return Err(malformed("a frame is too long"));
    }
    payload.resize(len, 0);
    from.read_exact(payload)?;
    let kinds = [Kind::File, Kind::Data, Kind::Failed, Kind::End];
    let known = kinds.into_iter().find(|&known| known as u8 == kind);
    let good = known.filter(|_| checksum(&[&[kind], payload]) == expected);
    good.ok_or_else(|| malformed("a frame fails its checksum"))
}

pub(super) fn malformed(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}

fn take_array<const N: usize>(from: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
