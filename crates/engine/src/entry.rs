//! A journal entry: one request, with all that replay needs to read it the same way.
//!
//! Numbers are little-endian. The idempotency key is stored as its hash, and is zero if there is
//! none. `began` is when the ledger took its first event, or zero. A source's positions are
//! in its payload, a [`Delivery`](bidtally_connector::Delivery).
//!
//! ```text
//! version u8 | encoding u8 | stream u32 | generation u32 | arrival i64 | key u128 | began i64
//! zero u16 | payload
//! ```

use bidtally_decode::Compression;
use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::idempotency::KeyHash;
use bidtally_store::codec::take;

use crate::Payload;

const VERSION: u8 = 1;
pub const HEAD_BYTES: usize = 44;

/// A body's encoding is its index here.
const COMPRESSIONS: [Compression; 4] =
    [Compression::None, Compression::Deflate, Compression::Gzip, Compression::Zstd];
const QUERY: u8 = 0x80;
const DELIVERY: u8 = 0x81;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub stream: usize,
    /// Names the plan that `stream` indexes.
    pub generation: u64,
    pub arrival: Nanos,
    pub key: Option<KeyHash>,
    /// It decides how old an ad event may be.
    pub ledger_began: Option<Nanos>,
    pub payload: Payload<'a>,
}

impl<'a> Entry<'a> {
    /// All that comes before the payload.
    pub fn head(&self) -> [u8; HEAD_BYTES] {
        let mut head = [0; HEAD_BYTES];
        head[0] = VERSION;
        head[1] = match self.payload {
            Payload::Query(_) => QUERY,
            Payload::Delivery(_) => DELIVERY,
            Payload::Body { compression, .. } => {
                COMPRESSIONS.iter().take_while(|&&other| other != compression).count() as u8
            }
        };
        head[2..6].copy_from_slice(&(self.stream as u32).to_le_bytes());
        head[6..10].copy_from_slice(&(self.generation as u32).to_le_bytes());
        head[10..18].copy_from_slice(&self.arrival.to_le_bytes());
        head[18..34].copy_from_slice(&self.key.map_or(0, KeyHash::get).to_le_bytes());
        head[34..42].copy_from_slice(&self.ledger_began.unwrap_or(0).to_le_bytes());
        head
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        match bytes.first() {
            Some(&version) if version > VERSION => Err(Error::newer("the journal", version.into())),
            _ => Self::parse_current(bytes)
                .ok_or_else(|| Error::Damaged("the journal holds a malformed entry".into())),
        }
    }

    fn parse_current(mut bytes: &'a [u8]) -> Option<Self> {
        let [VERSION, encoding] = take(&mut bytes)? else { return None };
        let stream = u32::from_le_bytes(take(&mut bytes)?) as usize;
        let generation = u32::from_le_bytes(take(&mut bytes)?).into();
        let arrival = Nanos::from_le_bytes(take(&mut bytes)?);
        let key = KeyHash::new(u128::from_le_bytes(take(&mut bytes)?));
        let ledger_began = Some(Nanos::from_le_bytes(take(&mut bytes)?)).filter(|&time| time != 0);
        let [0, 0] = take(&mut bytes)? else { return None };
        let payload = match encoding {
            QUERY => Payload::Query(bytes),
            DELIVERY => Payload::Delivery(bytes),
            _ => Payload::Body { bytes, compression: *COMPRESSIONS.get(usize::from(encoding))? },
        };
        Some(Self { stream, generation, arrival, key, ledger_began, payload })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_entry_reads_back() {
        let bodies = COMPRESSIONS.map(|compression| Payload::Body { bytes: b"body", compression });
        for payload in bodies.into_iter().chain([Payload::Query(b"a=1"), Payload::Delivery(b"any")])
        {
            for key in [None, KeyHash::new(u128::MAX - 1)] {
                let entry = Entry {
                    stream: 3,
                    generation: 70_000,
                    arrival: -5,
                    key,
                    ledger_began: key.and(Some(9)),
                    payload,
                };
                let bytes = [&entry.head(), payload.bytes()].concat();
                assert_eq!(Entry::parse(&bytes).unwrap(), entry);
                assert!(matches!(Entry::parse(&bytes[..HEAD_BYTES - 1]), Err(Error::Damaged(_))));
            }
        }
    }

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let error = Entry::parse(&[2; 64]).unwrap_err().to_string();
        assert_eq!(error, "the journal has format version 2: a later release wrote it");
    }
}
