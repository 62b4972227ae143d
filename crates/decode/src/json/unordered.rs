//! Reads a run of array elements that are flat objects, whatever members each has, in any order.
//!
//! Where layouts vary, wrong guesses by the processor cost more than reading does. So a name is
//! found by a hash, and a value is measured both as a string and as a number before either is
//! chosen. An element that is not this plain leaves no trace, and the recursive reader takes it.

use std::hint::select_unpredictable;

use super::run::{Backoff, Deferred, ROW_WORDS_MAX, Run, Target};
use super::scan::{Scan, chunk_at};
use super::token::{self, byte};
use super::tree::{Node, NodeId, Tree};

const SLOT_BITS: u32 = 6;
/// A word past the row's end, for numbers that no field takes.
const SPARE_WORD: u8 = ROW_WORDS_MAX as u8 - 1;
/// The word that has the bits of a row's first 64 columns.
const MASK_WORD: usize = 1;

/// A declared member.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// Its name and the closing quote.
    name: [u8; 32],
    node: NodeId,
    /// One bit for each member.
    bit: u64,
    /// Its word and its column's bit, if it is a whole number.
    integer: (u8, u64),
    is_leaf: bool,
}

/// The declared members of one array's elements.
#[derive(Debug)]
pub(crate) struct Unordered {
    slots: Box<[Slot; 1 << SLOT_BITS]>,
    /// It gives each name a slot of its own.
    multiplier: u32,
    pub backoff: Backoff,
}

/// `name` goes on with its closing quote, at `len`.
#[inline(always)]
fn slot_of(name: &[u8; 32], len: usize, multiplier: u32) -> usize {
    let traits = [len as u8, name[0], name[len / 2 % 32], name[len.saturating_sub(1) % 32]];
    (u32::from_le_bytes(traits).wrapping_mul(multiplier) >> (32 - SLOT_BITS)) as usize
}

impl Unordered {
    /// `None` if the names are too alike to tell apart quickly.
    pub fn new(tree: &Tree, object: &Node) -> Option<Self> {
        let mut members = Vec::new();
        // A name that needs an escape, or is this long, ends a run anyway.
        let is_plain = |name: &[u8]| name.len() < 32 && !name.contains(&b'"');
        for (name, id) in object.names().filter(|(name, _)| is_plain(name)) {
            let node = &tree.nodes[*id as usize];
            let mut slot = Slot { node: *id, is_leaf: node.is_leaf(), ..Slot::default() };
            slot.bit = 1_u64.checked_shl(members.len() as u32)?;
            slot.name[..name.len()].copy_from_slice(name);
            slot.name[name.len()] = b'"';
            if let Some(column) = node.integer() {
                (column.mask_word == MASK_WORD).then_some(())?;
                slot.integer = (column.word as u8, column.mask);
            }
            members.push((slot, name.len()));
        }
        (1..500_u32).map(|attempt| attempt.wrapping_mul(0x9e37_79b9) | 1).find_map(|multiplier| {
            let mut slots = Box::new([Slot::default(); 1 << SLOT_BITS]);
            for &(slot, len) in &members {
                let place = &mut slots[slot_of(&slot.name, len, multiplier)];
                (std::mem::replace(place, slot).bit == 0).then_some(())?;
            }
            Some(Self { slots, multiplier, backoff: Backoff::default() })
        })
    }

    /// Adds a row for each element from `start` that is plain enough.
    #[inline(always)]
    pub fn run(&mut self, scan: impl Scan, input: &[u8], start: usize, target: Target) -> Run {
        let (count_max, first_row, stride) = target.bounds();
        let Target { rows, parent_row, deferred, .. } = target;
        let room = rows.room(count_max * stride + ROW_WORDS_MAX);
        let (mut run, mut at) = (Run { count: 0, end: start }, start);
        let name_len = chunk_at(input, start + 2).map_or(0, |it| scan.stops(it).trailing_zeros());
        let is_spaced = byte(input, start + 4 + name_len as usize) == b' ';
        let mut has_failed = stride >= ROW_WORDS_MAX;
        while run.count < count_max && !has_failed {
            let row = room[run.count * stride..].first_chunk_mut().expect("it has this room");
            *row = [0; ROW_WORDS_MAX];
            row[0] = parent_row as u64;
            let row = (row, first_row + run.count);
            let end = match is_spaced {
                true => self.element::<1>(scan, input, at + 1, row, deferred),
                false => self.element::<0>(scan, input, at + 1, row, deferred),
            };
            let Some(end) = end else {
                has_failed = true;
                break;
            };
            run = Run { count: run.count + 1, end };
            at = end + 1 + usize::from(byte(input, end + 1) == b' ');
            if byte(input, end) != b',' || byte(input, at) != b'{' {
                break;
            }
        }
        run.keep(rows, deferred);
        self.backoff.note(run, has_failed, input);
        run
    }

    /// Reads from after the opening brace into a row, which has its number. Returns the end.
    /// `GAP` is the number of spaces after each colon and comma.
    #[inline(always)]
    fn element<const GAP: usize>(
        &self,
        scan: impl Scan,
        input: &[u8],
        mut at: usize,
        (row, row_number): (&mut [u64; ROW_WORDS_MAX], usize),
        deferred: &mut Vec<Deferred>,
    ) -> Option<usize> {
        let (mut seen, mut present) = (0, 0);
        loop {
            // Room for the longest name and value that the quick way takes, and what is between.
            let bytes: &[u8; 104] = chunk_at(input, at)?;
            let name = bytes[1..].first_chunk()?;
            let len = scan.stops(name).trailing_zeros() as usize;
            if (bytes[0] != b'"') | (len == 32) | (bytes[len + 1..len + 3] != *b"\":") {
                return None;
            }
            let slot = &self.slots[slot_of(name, len, self.multiplier)];
            let is_declared = scan.equal_bytes(name, &slot.name).trailing_ones() as usize > len;
            let bit = select_unpredictable(is_declared, slot.bit, 0);
            if seen & bit != 0 {
                return None;
            }
            seen |= bit;

            (GAP == 0 || bytes[len + 3] == b' ').then_some(())?;
            let start = len + 3 + GAP;
            let value: &[u8; 64] = bytes[start..].first_chunk()?;
            let Measured { len, is_plain, number, is_short_integer } = measure(scan, value);
            let is_taken = is_declared & (slot.integer.1 != 0) & is_short_integer;
            let (word, mask) = select_unpredictable(is_taken, slot.integer, (SPARE_WORD, 0));
            row[usize::from(word) % ROW_WORDS_MAX] = number;
            present |= mask;
            let mut end = at + start + len;
            if !is_plain | (is_declared & !is_taken) {
                end = token::scalar(scan, input, at + start).ok()?;
                if is_declared {
                    slot.is_leaf.then_some(())?;
                    deferred.push(Deferred { node: slot.node, row: row_number, at: at + start });
                }
            }
            let [mark, next] = *chunk_at(input, end)?;
            if mark == b'}' {
                row[MASK_WORD] = present;
                return Some(end + 1);
            }
            (mark == b',' && (GAP == 0 || next == b' ')).then_some(())?;
            at = end + 1 + GAP;
        }
    }
}

/// What a value's first 32 bytes show.
struct Measured {
    len: usize,
    /// Whether they hold all of a string with no escape, or of a number with no sign. If that has
    /// an exponent, `len` stops before it, where no member can end.
    is_plain: bool,
    is_short_integer: bool,
    /// Of a short integer.
    number: u64,
}

#[inline(always)]
fn measure(scan: impl Scan, value: &[u8; 64]) -> Measured {
    let first = value.first_chunk().expect("it is shorter");
    let quote = (scan.stops(first) & !1).trailing_zeros() as usize;
    let is_string = (value[0] == b'"') & (quote < 32) & (value[quote] == b'"');

    let digits = u64::from(scan.digits(first));
    let whole = digits.trailing_ones() as usize;
    let (has_point, fraction) = (value[whole] == b'.', (digits >> 1 >> whole).trailing_ones());
    let len = whole + select_unpredictable(has_point, 1 + fraction as usize, 0);
    let is_number = (whole > 0)
        & ((value[0] != b'0') | (whole == 1))
        & (!has_point | (fraction > 0))
        & (len < 32);
    let word = u64::from_le_bytes(*first.first_chunk().expect("it is shorter"));
    Measured {
        len: select_unpredictable(is_string, quote + 1, len),
        is_plain: is_string | is_number,
        is_short_integer: is_number & !has_point & (whole <= 8),
        number: token::digits_value(word, whole.wrapping_sub(1) % 8 + 1),
    }
}
