//! Reads a run of array elements that are all spelled alike.
//!
//! A template is learned from one element, a flat object: the bytes around its values, and what
//! each value is for. Those bytes were checked then, so comparing them replaces reading them. An
//! element that differs leaves no trace, and the recursive reader takes it.

mod integers;

use super::member::{CLOSED, UNDECLARED, read_next};
use super::run::{Backoff, Deferred, ROW_WORDS_MAX, Run, Target};
use super::scan::{Scan, chunk_at};
use super::token::{self, byte, space};
use super::tree::{Node, NodeId, Tree};
use integers::Room;

const MEMBERS_MAX: usize = 32;

/// Up to 32 bytes that must stand at a place.
#[derive(Clone, Copy, Debug, Default)]
struct Literal {
    bytes: [u8; 32],
    needed: u32,
    len: u32,
}

impl Literal {
    fn new(parts: &[&[u8]]) -> Option<Self> {
        let (mut bytes, mut len) = ([0; 32], 0);
        for part in parts {
            bytes.get_mut(len..len + part.len())?.copy_from_slice(part);
            len += part.len();
        }
        Some(Self { bytes, needed: ((1_u64 << len) - 1) as u32, len: len as u32 })
    }

    #[inline(always)]
    fn is_in(&self, scan: impl Scan, bytes: &[u8; 32]) -> bool {
        self.needed & !scan.equal_bytes(bytes, &self.bytes) == 0
    }
}

#[derive(Clone, Copy, Debug)]
enum Use {
    /// A whole number, for this word of the row.
    Integer(u8),
    /// Any other value that fields take.
    Fields(NodeId),
    Skip,
}

/// A value, and the bytes from it to the next. After the last, the next is in the next element.
#[derive(Clone, Copy, Debug)]
struct Member {
    value: Use,
    then: Literal,
}

/// The layout of one array's elements.
#[derive(Debug, Default)]
pub(crate) struct Template {
    /// From the opening brace to the first value.
    opening: Literal,
    members: Vec<Member>,
    /// From the last value to the element's end.
    closing: Literal,
    /// A row whose integers are marked as present.
    blank: [u64; ROW_WORDS_MAX],
    is_all_integers: bool,
    /// Whether it has read an element since it last failed at once.
    is_trusted: bool,
    backoff: Backoff,
}

impl Template {
    /// Whether to try at this element, which starts at `at`.
    #[inline(always)]
    pub fn is_ready(
        &mut self,
        scan: impl Scan,
        input: &[u8],
        at: usize,
        (tree, object): (&Tree, &Node),
    ) -> bool {
        if !self.backoff.takes_turn() {
            return false;
        }
        if !self.is_trusted && self.learn(scan, input, at, tree, object).is_none() {
            self.backoff.fail();
            return false;
        }
        true
    }

    /// Adds a row for each element from `start` that fits.
    #[inline(always)]
    pub fn run(&mut self, scan: impl Scan, input: &[u8], start: usize, target: Target) -> Run {
        let (count_max, first_row, stride) = target.bounds();
        let Target { rows, parent_row, deferred, .. } = target;
        self.blank[0] = parent_row as u64;
        let room = rows.room(count_max * stride + ROW_WORDS_MAX);
        let (mut count, mut last_value_end) = (0, start);
        let mut read = || {
            let last = self.members.last()?;
            if stride > ROW_WORDS_MAX || !self.opening.is_in(scan, chunk_at(input, start)?) {
                return None;
            }
            let mut at = start + self.opening.len as usize;
            let room_now = Room { words: room, stride, count_max };
            let quick = self.read_integers(scan, &input[at..], room_now);
            if quick.count > 0 {
                (count, at) = (quick.count, at + quick.len);
                last_value_end = if quick.is_over { at } else { at - last.then.len as usize };
                if quick.is_over {
                    return Some(());
                }
            }
            while count < count_max {
                let row: &mut [u64; ROW_WORDS_MAX] = room[count * stride..].first_chunk_mut()?;
                row[..8].copy_from_slice(&self.blank[..8]);
                if stride > 8 {
                    row[8..].copy_from_slice(&self.blank[8..]);
                }
                for member in &self.members {
                    let row = (&mut *row, first_row + count);
                    let (end, following) = value(scan, input, at, member.value, row, deferred)?;
                    if !member.then.is_in(scan, following) {
                        let is_last = std::ptr::eq(member, last);
                        (is_last && self.closing.is_in(scan, following)).then_some(())?;
                        (count, last_value_end) = (count + 1, end);
                        return Some(());
                    }
                    at = end + member.then.len as usize;
                }
                (count, last_value_end) = (count + 1, at - last.then.len as usize);
            }
            Some(())
        };
        let has_failed = read().is_none();
        let run = Run { count, end: last_value_end + self.closing.len as usize };
        run.keep(rows, deferred);
        if self.backoff.note(run, has_failed, input) || !has_failed {
            self.is_trusted = count > 0;
        }
        run
    }

    /// After `None` it must not be run.
    #[cold]
    fn learn(
        &mut self,
        scan: impl Scan,
        input: &[u8],
        start: usize,
        tree: &Tree,
        object: &Node,
    ) -> Option<()> {
        self.members.clear();
        self.blank = [0; ROW_WORDS_MAX];
        let (mut next, mut at) = read_next(scan, input, start, true, object).ok()?;
        let (opening, mut seen) = (&input[start..at], 0);
        self.opening = Literal::new(&[opening])?;
        while next != CLOSED && self.members.len() < MEMBERS_MAX {
            let end = token::scalar(scan, input, at).ok()?;
            let mut value = Use::Skip;
            if next != UNDECLARED {
                let node = &tree.nodes[next as usize];
                (node.is_leaf() && seen & node.sibling_bit == 0).then_some(())?;
                seen |= node.sibling_bit;
                value = Use::Fields(next);
                if let Some(column) = node.integer()
                    && token::plain_integer(input, at).is_some()
                {
                    *self.blank.get_mut(column.mask_word)? |= column.mask;
                    value = Use::Integer(u8::try_from(column.word).ok()?);
                }
            }
            (next, at) = read_next(scan, input, end, false, object).ok()?;
            let mut then = Literal::new(&[&input[end..at]])?;
            if next == CLOSED {
                let comma = space(input, at);
                let has_next = byte(input, comma) == b',';
                let between = if has_next { &input[at..space(input, comma + 1)] } else { b"," };
                self.closing = then;
                then = Literal::new(&[&input[end..at], between, opening])?;
            }
            self.members.push(Member { value, then });
        }
        let is_integer = |member: &Member| matches!(member.value, Use::Integer(_));
        self.is_all_integers = self.members.iter().all(is_integer);
        (next == CLOSED).then_some(())
    }
}

/// Reads the value at `at` for a row and its number. Returns its end, and the bytes that follow.
#[inline(always)]
fn value<'a>(
    scan: impl Scan,
    input: &'a [u8],
    at: usize,
    purpose: Use,
    (row, row_number): (&mut [u64; ROW_WORDS_MAX], usize),
    deferred: &mut Vec<Deferred>,
) -> Option<(usize, &'a [u8; 32])> {
    let end = match purpose {
        Use::Integer(word) => {
            let cell = &mut row[usize::from(word) % ROW_WORDS_MAX];
            let bytes: &[u8; 40] = chunk_at(input, at)?;
            // No literal starts as a fraction or an exponent does.
            if let Some((number, digits)) = token::short_digits(bytes.first_chunk()?) {
                *cell = number;
                return Some((at + digits, bytes[digits..].first_chunk()?));
            }
            let end;
            (*cell, end) = token::plain_integer(input, at)?;
            end
        }
        Use::Fields(node) => {
            deferred.push(Deferred { node, row: row_number, at });
            token::scalar(scan, input, at).ok()?
        }
        Use::Skip => token::scalar(scan, input, at).ok()?,
    };
    Some((end, chunk_at(input, end)?))
}
