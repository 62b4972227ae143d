//! The server's half of the protocol, which `docs/how-to/ship.md` gives byte by byte.

use bidtally_store::codec::{put_text, take, take_text};

const VERSION: u16 = 1;
pub const MESSAGE_BYTES_MAX: usize = 4 << 20;
pub const TEXT_BYTES_MAX: usize = 2 << 20;
const NAME_BYTES_MAX: usize = 128;
const FILE_BYTES_MAX: usize = 1024;
const POSITION_BYTES_MAX: usize = 2048;

pub type SessionKey = [u8; 16];

pub enum Request<'a> {
    Hello { stream: &'a str, shipper: &'a str, token: &'a str },
    Batch(Batch<'a>),
}

pub struct Batch<'a> {
    pub shipper: &'a str,
    pub session: SessionKey,
    pub number: u64,
    pub file: &'a str,
    /// An empty position is forgotten.
    pub moves: Vec<(&'a str, &'a str)>,
    pub lines: &'a [u8],
}

/// How the stream wants its text.
#[derive(Clone, Copy)]
pub struct Rules {
    pub needs_header: bool,
    pub has_quotes: bool,
    pub text_bytes_max: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Version = 1,
    Token = 2,
    Stream = 3,
    Malformed = 4,
    Limit = 5,
    Stale = 6,
}

pub struct Refusal(pub Code, pub String);

pub fn request(frames: &[Vec<u8>]) -> Result<Request<'_>, Refusal> {
    let request = match frames {
        [frame] => match frame[..] {
            [b'H', low, high, ref rest @ ..] => match u16::from_le_bytes([low, high]) {
                VERSION => hello(rest),
                other => {
                    let cause = format!("it speaks protocol version {VERSION}, and not {other}");
                    return Err(Refusal(Code::Version, cause));
                }
            },
            [b'B', ref rest @ ..] => batch(rest).map(Request::Batch),
            _ => None,
        },
        _ => None,
    };
    request.ok_or_else(|| Refusal(Code::Malformed, "the message is no valid hello or batch".into()))
}

fn hello(mut bytes: &[u8]) -> Option<Request<'_>> {
    let (stream, shipper) = (take_text(&mut bytes)?, take_name(&mut bytes)?);
    let token = take_text(&mut bytes)?;
    bytes.is_empty().then_some(Request::Hello { stream, shipper, token })
}

fn batch(mut bytes: &[u8]) -> Option<Batch<'_>> {
    let (shipper, session) = (take_name(&mut bytes)?, take(&mut bytes)?);
    let number = u64::from_le_bytes(take(&mut bytes)?);
    let file = take_text(&mut bytes).filter(|file| file.len() <= FILE_BYTES_MAX)?;
    let mut moves = Vec::new();
    for _ in 0..u32::from_le_bytes(take(&mut bytes)?) {
        let key = take_name(&mut bytes)?;
        moves.push((key, take_text(&mut bytes).filter(|text| text.len() <= POSITION_BYTES_MAX)?));
    }
    Some(Batch { shipper, session, number, file, moves, lines: bytes })
}

pub fn welcome(session: SessionKey, rules: Rules, positions: &[(&str, &str)]) -> Vec<u8> {
    let mut out = vec![b'W'];
    out.extend(session);
    out.push(u8::from(rules.needs_header) | u8::from(rules.has_quotes) << 1);
    out.extend(rules.text_bytes_max.to_le_bytes());
    out.extend((positions.len() as u32).to_le_bytes());
    for (key, position) in positions {
        put_text(&mut out, key);
        put_text(&mut out, position);
    }
    out
}

pub fn ack(number: u64) -> Vec<u8> {
    [&b"A"[..], &number.to_le_bytes()].concat()
}

pub fn refusal(Refusal(code, cause): &Refusal) -> Vec<u8> {
    let mut out = vec![b'R', *code as u8];
    put_text(&mut out, cause);
    out
}

/// Takes a name, which is safe to log. It has no `/`, since that separates a shipper from its keys.
fn take_name<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    take_text(bytes)
        .filter(|name| (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_allowed))
}
