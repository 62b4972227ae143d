//! Unpacks records that the Kinesis Producer Library has aggregated.
//!
//! ```text
//! record   F3 89 9A C2 | protobuf | MD5 of the protobuf
//! protobuf 1: partition key × n | 2: explicit hash key × n | 3: member × n
//! member   1: partition key's index | 2: hash key's index, if any | 3: data | 4: tags
//! ```

use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_BYTES: usize = 16;

/// One of the producer's own records.
#[derive(Debug, PartialEq, Eq)]
pub struct Member<'a> {
    /// Says which shard it belongs in.
    pub hash_key: u128,
    pub data: &'a [u8],
}

/// The members of a record, or `None` if it is not a sound aggregate.
pub fn unpack(record: &[u8]) -> Option<Vec<Member<'_>>> {
    let (mut message, digest) = record.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_BYTES>()?;
    if md5(message) != *digest {
        return None;
    }
    let (mut hashed_keys, mut explicit_keys, mut members) = (Vec::new(), Vec::new(), Vec::new());
    while !message.is_empty() {
        match take_field(&mut message)? {
            (1, Field::Bytes(key)) => hashed_keys.push(u128::from_be_bytes(md5(key))),
            (2, Field::Bytes(key)) => explicit_keys.push(str::from_utf8(key).ok()?.parse().ok()?),
            (3, Field::Bytes(member)) => members.push(member),
            _ => {}
        }
    }
    members.into_iter().map(|member| read_member(member, &hashed_keys, &explicit_keys)).collect()
}

fn read_member<'a>(
    mut bytes: &'a [u8],
    hashed_keys: &[u128],
    explicit_keys: &[u128],
) -> Option<Member<'a>> {
    let (mut hashed, mut explicit, mut data) = (None, None, None);
    let at = |keys: &[u128], index: u64| keys.get(usize::try_from(index).ok()?).copied();
    while !bytes.is_empty() {
        match take_field(&mut bytes)? {
            (1, Field::Number(index)) => hashed = Some(at(hashed_keys, index)?),
            (2, Field::Number(index)) => explicit = Some(at(explicit_keys, index)?),
            (3, Field::Bytes(found)) => data = Some(found),
            _ => {}
        }
    }
    Some(Member { hash_key: explicit.or(hashed)?, data: data? })
}

pub fn md5(bytes: &[u8]) -> [u8; DIGEST_BYTES] {
    Md5::digest(bytes).into()
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let tag = take_number(bytes)?;
    let field = match tag & 7 {
        0 => Field::Number(take_number(bytes)?),
        1 => bytes.split_off(..8).map(|_| Field::Fixed)?,
        2 => {
            let len = usize::try_from(take_number(bytes)?).ok()?;
            Field::Bytes(bytes.split_off(..len)?)
        }
        5 => bytes.split_off(..4).map(|_| Field::Fixed)?,
        _ => return None,
    };
    Some((tag >> 3, field))
}

fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
