//! Guesses that an object's next member is spelled as it was last time.
//!
//! A guess is the bytes between one value and the next, such as `,"price":`, or the closing brace.
//! Those bytes were checked when they were learned, so one comparison replaces reading them.

use super::scan::{Scan, chunk_at};
use super::token::{self, Broken, Expected, byte, space};
use super::tree::{Node, NodeId};

/// What follows in an object: a declared member's node, or one of the two constants.
pub(crate) type Next = NodeId;
pub(crate) const UNDECLARED: Next = Next::MAX - 1;
pub(crate) const CLOSED: Next = Next::MAX;

#[derive(Clone, Debug)]
pub(crate) struct Guess {
    bytes: [u8; 32],
    /// The bytes that must agree. Before anything is learned, one that cannot.
    needed: u64,
    len: u32,
    next: Next,
}

impl Default for Guess {
    fn default() -> Self {
        Self { bytes: [0; 32], needed: 1 << 32, len: 0, next: CLOSED }
    }
}

impl Guess {
    /// If the guess is right at `at`: what follows, and where.
    #[inline(always)]
    pub fn check(&self, scan: impl Scan, input: &[u8], at: usize) -> Option<(Next, usize)> {
        let equal = u64::from(scan.equal_bytes(chunk_at(input, at)?, &self.bytes));
        (self.needed & !equal == 0).then_some((self.next, at + self.len as usize))
    }

    /// Reads from `start`, an opening brace or the end of a value, and remembers what it found.
    #[inline(always)]
    pub fn learn(
        &mut self,
        scan: impl Scan,
        input: &[u8],
        start: usize,
        is_first: bool,
        object: &Node,
    ) -> Result<(Next, usize), Broken> {
        let (next, end) = read_next(scan, input, start, is_first, object)?;
        let len = end - start;
        if let (Some(bytes), true) = (chunk_at(input, start), len <= 32) {
            *self = Self { bytes: *bytes, needed: (1 << len) - 1, len: len as u32, next };
        }
        Ok((next, end))
    }
}

/// Reads from an opening brace or the end of a value, to the next value or the object's end.
#[inline(always)]
pub(crate) fn read_next(
    scan: impl Scan,
    input: &[u8],
    start: usize,
    is_first: bool,
    object: &Node,
) -> Result<(Next, usize), Broken> {
    let mut at = space(input, start + usize::from(is_first));
    match byte(input, at) {
        b'}' => return Ok((CLOSED, at + 1)),
        _ if is_first => {}
        b',' => at = space(input, at + 1),
        _ => return Expected::CommaOrBrace.at(at),
    }
    if byte(input, at) != b'"' {
        return Expected::Name.at(at);
    }
    let (end, escaped) = token::string(scan, input, at)?;
    let name = &input[at + 1..end - 1];
    let next = if escaped { find_escaped(object, name) } else { find(object, name) };
    Ok((next, token::colon(input, end)?))
}

#[inline(always)]
fn find(object: &Node, name: &[u8]) -> Next {
    if let Some(by_name) = &object.by_name {
        return by_name.get(name).copied().unwrap_or(UNDECLARED);
    }
    // Names often differ only at the end, and looking there first saves a call to `memcmp`.
    let is_named = |known: &[u8]| known.last() == name.last() && known == name;
    let mut found = object.members.iter().find(|(known, _)| is_named(known));
    if found.is_none() && object.flattened_lengths >> (name.len() % 64) & 1 == 1 {
        found = object.flattened.iter().find(|(known, _)| is_named(known));
    }
    found.map_or(UNDECLARED, |(_, node)| *node)
}

#[cold]
fn find_escaped(object: &Node, content: &[u8]) -> Next {
    let mut name = Vec::new();
    token::unescape(content, &mut name);
    find(object, &name)
}
