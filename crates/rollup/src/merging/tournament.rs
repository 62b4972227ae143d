//! The rows of several sections in key order: a tree of losers with offset-value codes.
//!
//! Each contender carries a code for where its key first differs from the key that beat it, and
//! how. Sections store just that for each row, so most matches compare two integers and no keys.

use std::hint::select_unpredictable;
use std::io::{self, Read};

use bidtally_expr::Nanos;

use crate::bytes::{damaged, shared_len};
use crate::segment::SectionReader;

/// The code of an input with no more rows. It loses to every other.
const EXHAUSTED: u64 = 0;

/// One input's current row. Of two codes against the same earlier key, the higher sorts first.
#[derive(Clone, Copy, Default)]
struct Contender {
    code: u64,
    input: usize,
}

#[inline(always)]
fn code_of(key: &[u8], shared: usize) -> u64 {
    (shared as u64) << 9 | key.get(shared).map_or(257, |&byte| 256 - u64::from(byte))
}

/// A row of one input.
pub struct StoredRow<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// How many bytes the key shares with that of the row before, from whichever input.
    pub shared: usize,
}

impl StoredRow<'_> {
    /// Whether the row before, which must exist, had the same key.
    #[inline(always)]
    pub fn repeats_key(&self) -> bool {
        self.shared == self.key.len()
    }
}

pub struct Tournament<R> {
    inputs: Vec<SectionReader<R>>,
    /// The loser at each inner node. The root is node 1, and input `i` is leaf `inputs.len() + i`.
    losers: Vec<Contender>,
    winner: Contender,
}

impl<R: Read> Tournament<R> {
    /// Opens sections, which must be of this rollup and, if one is given, this window.
    pub fn new(rollup: u64, window: Option<Nanos>, inputs: Vec<R>) -> io::Result<Self> {
        let count = inputs.len();
        let mut tournament = Self::empty();
        let mut winners = vec![Contender::default(); 2 * count];
        for (number, input) in inputs.into_iter().enumerate() {
            let input = SectionReader::new(input)?;
            if input.rollup() != rollup || window.is_some_and(|window| window != input.window()) {
                return Err(damaged("a section belongs to another rollup or window"));
            }
            tournament.inputs.push(input);
            winners[count + number] = tournament.next_of(number)?;
        }
        tournament.losers.resize(count, Contender::default());
        for node in (1..count).rev() {
            (winners[node], tournament.losers[node]) =
                tournament.play(winners[2 * node], winners[2 * node + 1]);
        }
        tournament.winner = winners.get(1).copied().unwrap_or_default();
        Ok(tournament)
    }

    pub fn empty() -> Self {
        Self { inputs: Vec::new(), losers: Vec::new(), winner: Contender::default() }
    }

    /// The least row not yet passed.
    #[inline(always)]
    pub fn current(&self) -> Option<StoredRow<'_>> {
        if self.winner.code == EXHAUSTED {
            return None;
        }
        let input = &self.inputs[self.winner.input];
        let shared = (self.winner.code >> 9) as usize;
        Some(StoredRow { key: input.key(), value: input.value(), shared })
    }

    /// Passes the current row, which must exist.
    #[inline(always)]
    pub fn advance(&mut self) -> io::Result<()> {
        let mut winner = self.next_of(self.winner.input)?;
        let mut node = (self.inputs.len() + winner.input) / 2;
        while node > 0 {
            (winner, self.losers[node]) = self.play(winner, self.losers[node]);
            node /= 2;
        }
        self.winner = winner;
        Ok(())
    }

    /// The events of all inputs, once every row has been passed.
    pub fn events(&self) -> u64 {
        self.inputs.iter().map(SectionReader::events).fold(0, u64::saturating_add)
    }

    #[inline(always)]
    fn next_of(&mut self, input: usize) -> io::Result<Contender> {
        let rows = &mut self.inputs[input];
        let code = if rows.advance()? { code_of(rows.key(), rows.shared()) } else { EXHAUSTED };
        Ok(Contender { code, input })
    }

    /// Returns the winner, and the loser with its code against the winner.
    #[inline(always)]
    fn play(&self, left: Contender, right: Contender) -> (Contender, Contender) {
        if left.code != right.code || left.code == EXHAUSTED {
            return select_unpredictable(left.code > right.code, (left, right), (right, left));
        }
        let known = (left.code >> 9) as usize;
        let (left_key, right_key) = (self.inputs[left.input].key(), self.inputs[right.input].key());
        let shared = known + shared_len(&left_key[known..], &right_key[known..]);
        let (left_code, right_code) = (code_of(left_key, shared), code_of(right_key, shared));
        let (winner, input) =
            select_unpredictable(left_code >= right_code, (left, right.input), (right, left.input));
        (winner, Contender { code: left_code.min(right_code), input })
    }
}
