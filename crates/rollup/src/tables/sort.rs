//! Sorts the rows of a word table as plain integers.
//!
//! Each field is cut down to the bits that its range needs, and the fields together make one bit
//! string per row. As much of it as fits goes in a word above the row's number, and the words are
//! sorted. That is usually all of it. If not, rows that tie are sorted again on the next bits, so
//! a row is read once per round and never by a comparison.

use bidtally_expr::Type;

use super::words::{BATCH_KEYS_MAX, WordTable};

const SIGN_BIT: u64 = 1 << 63;

/// An unsigned number that is read from each row, to sort by.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    word: usize,
    shift: u32,
    mask: u64,
    flip: u64,
    ranks: Option<&'a [u32]>,
}

impl<'a> Field<'a> {
    fn unsigned(word: usize) -> Self {
        Self { word, shift: 0, mask: !0, flip: 0, ranks: None }
    }

    pub fn signed(word: usize) -> Self {
        Self { flip: SIGN_BIT, ..Self::unsigned(word) }
    }

    /// The rank of the number that lies in a word from bit `shift` up.
    pub fn ranked(word: usize, shift: u32, ranks: &'a [u32]) -> Self {
        Self { shift, ranks: Some(ranks), ..Self::unsigned(word) }
    }

    /// Puts first the rows whose first word has this bit set.
    pub fn null_first(bit: usize) -> Self {
        Self { shift: bit as u32, mask: 1, flip: 1, ..Self::unsigned(0) }
    }

    /// The fields that order the cell at `word`.
    pub fn of_cell(ty: Type, word: usize, string_ranks: &'a [u32]) -> Vec<Self> {
        match ty {
            Type::Uint | Type::Bool => vec![Self::unsigned(word)],
            Type::Int | Type::Time => vec![Self::signed(word)],
            Type::Decimal => vec![Self::signed(word + 1), Self::unsigned(word)],
            Type::String => vec![Self::ranked(word, 0, string_ranks)],
        }
    }

    #[inline(always)]
    fn read(&self, row: &[u64]) -> u64 {
        let number = (row[self.word] >> self.shift & self.mask) ^ self.flip;
        self.ranks.map_or(number, |ranks| ranks[number as usize].into())
    }
}

/// Some bits of a field, less its least value.
struct Piece<'a> {
    field: Field<'a>,
    least: u64,
    shift: u32,
    mask: u64,
    /// Where they go in the word that is sorted.
    place: u32,
}

/// The numbers of the table's rows, in the order of `fields`.
pub fn sorted(table: &WordTable, fields: &[Field]) -> Vec<u64> {
    let mut order: Vec<u64> = (0..table.len() as u64).collect();
    if order.len() > 1 {
        let number_bits = table.len().next_power_of_two().ilog2();
        sort_rounds(table, &plan_rounds(table, fields, number_bits), number_bits, &mut order);
    }
    order
}

/// By row number, each row's place in `order`.
pub fn ranks_of(order: &[u64]) -> Vec<u32> {
    let mut ranks = vec![0; order.len()];
    for (rank, &number) in order.iter().enumerate() {
        ranks[number as usize] = rank as u32;
    }
    ranks
}

/// The least and greatest value of each field.
fn ranges(table: &WordTable, fields: &[Field]) -> Vec<(u64, u64)> {
    let mut ranges = vec![(u64::MAX, 0); fields.len()];
    for start in (0..table.len()).step_by(BATCH_KEYS_MAX) {
        for (field, range) in fields.iter().zip(&mut ranges) {
            *range = (start..table.len().min(start + BATCH_KEYS_MAX))
                .map(|number| field.read(table.row(number)))
                .fold(*range, |(least, greatest), value| (least.min(value), greatest.max(value)));
        }
    }
    ranges
}

fn plan_rounds<'a>(
    table: &WordTable,
    fields: &[Field<'a>],
    number_bits: u32,
) -> Vec<Vec<Piece<'a>>> {
    let (mut rounds, mut round, mut place) = (Vec::new(), Vec::new(), u64::BITS);
    for (&field, (least, greatest)) in fields.iter().zip(ranges(table, fields)) {
        let mut shift = u64::BITS - (greatest - least).leading_zeros();
        while shift > 0 {
            if place == number_bits {
                rounds.push(std::mem::take(&mut round));
                place = u64::BITS;
            }
            let bits = shift.min(place - number_bits);
            (shift, place) = (shift - bits, place - bits);
            round.push(Piece { field, least, shift, mask: (1 << bits) - 1, place });
        }
    }
    rounds.push(round);
    rounds
}

/// Sorts `order`, which holds bare row numbers before and after.
fn sort_rounds(table: &WordTable, rounds: &[Vec<Piece>], number_bits: u32, order: &mut [u64]) {
    let Some((pieces, later_rounds)) = rounds.split_first() else { return };
    let number_mask = (1 << number_bits) - 1;
    for entries in order.chunks_mut(BATCH_KEYS_MAX) {
        entries.iter().for_each(|&number| table.prefetch_row(number as usize));
        for &Piece { field, least, shift, mask, place } in pieces {
            for entry in entries.iter_mut() {
                let value = field.read(table.row((*entry & number_mask) as usize));
                *entry |= ((value - least) >> shift & mask) << place;
            }
        }
    }
    order.sort_unstable();
    for tied in order.chunk_by_mut(|left, right| (left ^ right) >> number_bits == 0) {
        tied.iter_mut().for_each(|entry| *entry &= number_mask);
        if tied.len() > 1 {
            sort_rounds(table, later_rounds, number_bits, tied);
        }
    }
}
