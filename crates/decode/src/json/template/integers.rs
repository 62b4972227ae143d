//! Reads elements that are a few short whole numbers and nothing else.
//!
//! There is a loop for each number of members, which keeps the whole template in registers.

use super::super::scan::{Scan, chunk_at};
use super::super::token;
use super::{Member, Template, Use};

/// Words in the widest row that it fills.
const ROW_WORDS: usize = 8;
/// Room for four members: each has seven digits at most, and the literal after them.
const ELEMENT_BYTES: usize = 160;

/// The elements that were read whole.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub count: usize,
    /// The bytes up to the next element's first value, or if `is_over` to the last value's end.
    pub len: usize,
    /// Whether the last is not followed as the others were.
    pub is_over: bool,
}

/// Room for `count_max` rows, and [`ROW_WORDS`] more words.
pub(super) struct Room<'a> {
    pub words: &'a mut [u64],
    pub stride: usize,
    pub count_max: usize,
}

impl Template {
    /// `input` starts at an element's first value. It stops before any element that is unusual.
    #[inline(always)]
    pub(super) fn read_integers(&self, scan: impl Scan, input: &[u8], room: Room) -> Progress {
        if !self.is_all_integers || room.stride > ROW_WORDS {
            return Progress::default();
        }
        match &self.members[..] {
            [a] => self.read([a], scan, input, room),
            [a, b] => self.read([a, b], scan, input, room),
            [a, b, c] => self.read([a, b, c], scan, input, room),
            [a, b, c, d] => self.read([a, b, c, d], scan, input, room),
            _ => Progress::default(),
        }
    }

    #[inline(always)]
    fn read<const N: usize>(
        &self,
        members: [&Member; N],
        scan: impl Scan,
        input: &[u8],
        Room { words, stride, count_max }: Room,
    ) -> Progress {
        scan.enter(
            #[inline(always)]
            move || {
                let blank: [u64; ROW_WORDS] = std::array::from_fn(|word| self.blank[word]);
                let literals = members.map(|member| member.then);
                let cells = members.map(|member| match member.value {
                    Use::Integer(word) => usize::from(word) % ROW_WORDS,
                    Use::Fields(_) | Use::Skip => 0,
                });
                // It holds a whole row only `count_max` times, so the loop need not count them.
                let mut room = &mut words[..count_max * stride + ROW_WORDS - stride];
                let (mut rest, mut count) = (input, 0);
                'elements: while let Some(bytes) = rest.first_chunk::<ELEMENT_BYTES>()
                    && let Some(row) = room.first_chunk_mut()
                {
                    *row = blank;
                    let mut at = 0;
                    for (index, (literal, cell)) in literals.iter().zip(cells).enumerate() {
                        let read = chunk_at(bytes, at).and_then(token::short_digits);
                        let Some((number, digits)) = read else { break 'elements };
                        (row[cell], at) = (number, at + digits);
                        let Some(following) = chunk_at(bytes, at) else { break 'elements };
                        if !literal.is_in(scan, following) {
                            if index < N - 1 || !self.closing.is_in(scan, following) {
                                break 'elements;
                            }
                            let len = input.len() - rest.len() + at;
                            return Progress { count: count + 1, len, is_over: true };
                        }
                        at += (literal.len as usize).min(following.len());
                    }
                    (rest, room) = (&rest[at..], &mut room[stride.min(ROW_WORDS)..]);
                    count += 1;
                }
                Progress { count, len: input.len() - rest.len(), is_over: false }
            },
        )
    }
}
