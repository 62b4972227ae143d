//! What edges send each other about a keyed request.
//!
//! ```text
//! request  length of the head u32, little-endian | head, as JSON | the records, as they were sent
//! reply    repeated u8 | all rejected u8 | the sender's reply, as JSON
//! ```

use bidtally_decode::Compression;
use bidtally_engine::{Payload, Receipt};
use bidtally_routes::receipt::counts_of;
use bytes::Bytes;
use hyper::header::HeaderValue;
use serde::{Deserialize, Serialize};

/// How far a call may go past `max_body`. It holds any key, query string or page of keys.
pub const OVERHEAD_BYTES_MAX: usize = 1 << 20;

/// A body's encoding is its index here.
const COMPRESSIONS: [Compression; 4] =
    [Compression::None, Compression::Deflate, Compression::Gzip, Compression::Zstd];

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    /// By name, since two nodes' configs may number their streams differently.
    pub stream: String,
    pub key: Vec<u8>,
    /// `None` for a query string.
    encoding: Option<usize>,
}

/// Asks an earlier owner whether it has counted a key.
#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    /// The data folder that is meant.
    pub folder: String,
    /// The version of the asker's roster.
    pub version: u64,
    pub stream: String,
    pub key: Vec<u8>,
}

/// The counts of a key's first reply: accepted, filtered and rejected.
#[derive(Serialize, Deserialize)]
pub(super) struct Remembered(u64, u64, u64);

/// What a key's owner said of a request.
pub struct Relayed {
    pub owner: HeaderValue,
    pub is_repeated: bool,
    pub is_all_rejected: bool,
    pub counts: Bytes,
}

pub(super) fn encode_request(stream: &str, key: &[u8], payload: Payload) -> Vec<u8> {
    let (encoding, records) = match payload {
        Payload::Body { bytes, compression } => {
            (COMPRESSIONS.iter().position(|known| *known == compression), bytes)
        }
        Payload::Query(bytes) | Payload::Delivery(bytes) => (None, bytes),
    };
    let head = Head { stream: stream.into(), key: key.into(), encoding };
    let head = serde_json::to_vec(&head).expect("a head is plain data");
    [&(head.len() as u32).to_le_bytes()[..], &head, records].concat()
}

pub(super) fn decode_request(bytes: &[u8]) -> Option<(Head, Payload<'_>)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (head, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    let head: Head = serde_json::from_slice(head).ok()?;
    let payload = match head.encoding {
        Some(index) => Payload::Body { bytes, compression: *COMPRESSIONS.get(index)? },
        None => Payload::Query(bytes),
    };
    Some((head, payload))
}

impl Relayed {
    pub(super) fn encode(receipt: &Receipt) -> Bytes {
        let flags = [receipt.repeated, receipt.all_rejected()].map(u8::from);
        [&flags[..], &counts_of(receipt)].concat().into()
    }

    pub(super) fn decode(owner: &str, reply: Bytes) -> Option<Relayed> {
        let [is_repeated, is_all_rejected] = reply.first_chunk::<2>()?.map(|flag| flag == 1);
        let owner = owner.parse().ok()?;
        Some(Relayed { owner, is_repeated, is_all_rejected, counts: reply.slice(2..) })
    }
}

impl From<Receipt> for Remembered {
    fn from(receipt: Receipt) -> Self {
        Self(receipt.accepted, receipt.filtered, receipt.rejected)
    }
}

impl From<Remembered> for Receipt {
    fn from(Remembered(accepted, filtered, rejected): Remembered) -> Self {
        Receipt { accepted, filtered, rejected, repeated: true, ..Receipt::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_request_reads_back_and_a_short_one_is_refused() {
        let bodies = COMPRESSIONS.map(|compression| Payload::Body { bytes: b"", compression });
        for payload in bodies.into_iter().chain([Payload::Query(b"")]) {
            let bytes = encode_request("hits", b"\xff\"key", payload);
            let (head, read) = decode_request(&bytes).unwrap();
            assert_eq!((&*head.stream, &*head.key, read), ("hits", &b"\xff\"key"[..], payload));
            assert!((0..bytes.len()).all(|length| decode_request(&bytes[..length]).is_none()));
        }
    }
}
