//! The shipper's half of the protocol, which `docs/how-to/ship.md` gives byte by byte.

use bidtally_store::codec::{put_text, take, take_text};

use crate::lines::{LINE_BYTES_MAX, Rules};
use crate::tracker::Batch;

const VERSION: u16 = 1;
/// The one refusal that another handshake puts right.
const STALE: u8 = 6;

pub type SessionKey = [u8; 16];

pub enum Reply {
    Welcome(Welcome),
    /// Every batch up to this number is in the journal.
    Ack(u64),
    Stale(String),
    Refused(String),
}

pub struct Welcome {
    pub session: SessionKey,
    pub rules: Rules,
    pub positions: Vec<(String, String)>,
}

pub fn hello(stream: &str, name: &str, token: &str) -> Vec<u8> {
    let mut out = [&b"H"[..], &VERSION.to_le_bytes()].concat();
    [stream, name, token].iter().for_each(|text| put_text(&mut out, text));
    out
}

/// `lines` is the batch's text, compressed.
pub fn batch(name: &str, session: SessionKey, number: u64, batch: &Batch, lines: &[u8]) -> Vec<u8> {
    let mut out = vec![b'B'];
    put_text(&mut out, name);
    out.extend(session);
    out.extend(number.to_le_bytes());
    put_text(&mut out, &batch.file);
    out.extend((batch.moves.len() as u32).to_le_bytes());
    for (key, position) in &batch.moves {
        put_text(&mut out, key);
        put_text(&mut out, position);
    }
    out.extend_from_slice(lines);
    out
}

pub fn reply(mut bytes: &[u8]) -> Option<Reply> {
    let bytes = &mut bytes;
    Some(match take(bytes)? {
        [b'W'] => {
            let (session, [flags]) = (take(bytes)?, take(bytes)?);
            let text_bytes_max = u32::from_le_bytes(take(bytes)?) as usize;
            let rules = Rules {
                needs_header: flags & 1 != 0,
                has_quotes: flags & 2 != 0,
                line_bytes_max: (text_bytes_max / 2).clamp(1, LINE_BYTES_MAX),
            };
            let count = u32::from_le_bytes(take(bytes)?);
            let positions =
                (0..count).map(|_| Some((take_text(bytes)?.into(), take_text(bytes)?.into())));
            Reply::Welcome(Welcome { session, rules, positions: positions.collect::<Option<_>>()? })
        }
        [b'A'] => Reply::Ack(u64::from_le_bytes(take(bytes)?)),
        [b'R'] => match (take(bytes)?, take_text(bytes)?.replace(char::is_control, " ")) {
            ([STALE], cause) => Reply::Stale(cause),
            (_, cause) => Reply::Refused(cause),
        },
        _ => return None,
    })
}
