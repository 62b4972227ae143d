//! Reads up to an object's next member, and finds which declared one it is.

use super::scan::Scan;
use super::token::{self, Broken, Expected, byte, space};
use super::tree::{Node, NodeId};

/// What follows in an object: a declared member's node, or one of the two constants.
pub(crate) type Next = NodeId;
pub(crate) const UNDECLARED: Next = Next::MAX - 1;
pub(crate) const CLOSED: Next = Next::MAX;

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
