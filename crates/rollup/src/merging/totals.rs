//! The final rows of a window.

use std::cmp::Ordering;
use std::io::{self, Read};

use bidtally_expr::Value;
use bidtally_plan::Rollup;

use super::measures::{Deriver, Measured};
use super::states::States;
use super::tournament::Tournament;
use crate::bytes::damaged;
use crate::key::Cell;

type Input<'a> = Box<dyn Read + Send + 'a>;

/// The final rows of one window, in output order, merged from any number of sections.
///
/// It holds a block per section and one row, however many distinct values that row counts.
pub struct Totals<'a> {
    rollup: &'a Rollup,
    phase: Phase<'a>,
    rows: Tournament<Input<'a>>,
    /// If set, only the keys that it has are given.
    sieve: Option<Tournament<Input<'a>>>,
    keys: Vec<Cell>,
    /// Where each of `keys` ends in the encoded key.
    key_ends: Vec<usize>,
    states: States,
    deriver: Deriver<'a>,
}

enum Phase<'a> {
    Unopened { inputs: Vec<Input<'a>>, sieve: Option<Vec<Input<'a>>> },
    Reading,
    Failed(io::ErrorKind),
}

impl<'a> Totals<'a> {
    /// Each input yields exactly one section's bytes. Nothing is read before the first row is.
    pub fn new(rollup: &'a Rollup, inputs: Vec<Box<dyn Read + Send + 'a>>) -> Self {
        Self::unopened(rollup, inputs, None)
    }

    /// As [`new`](Self::new), less the rows whose keys are in none of the sections of `sieve`.
    pub fn sifted(
        rollup: &'a Rollup,
        inputs: Vec<Box<dyn Read + Send + 'a>>,
        sieve: Vec<Box<dyn Read + Send + 'a>>,
    ) -> Self {
        Self::unopened(rollup, inputs, Some(sieve))
    }

    fn unopened(rollup: &'a Rollup, inputs: Vec<Input<'a>>, sieve: Option<Vec<Input<'a>>>) -> Self {
        Self {
            rollup,
            phase: Phase::Unopened { inputs, sieve },
            rows: Tournament::empty(),
            sieve: None,
            keys: rollup.keys.iter().map(|key| Cell::new(key.ty)).collect(),
            key_ends: vec![usize::MAX; rollup.keys.len()],
            states: States::new(rollup),
            deriver: Deriver::new(rollup),
        }
    }

    /// The next row. Damage is an [`io::ErrorKind::InvalidData`], and after any error every call
    /// fails, so that part of a window never passes for all of it.
    #[inline(always)]
    pub fn next_row(&mut self) -> io::Result<Option<Row<'_>>> {
        match self.read_row() {
            Ok(repeated_keys) => Ok(repeated_keys.map(|repeated_keys| Row {
                keys: &self.keys,
                repeated_keys,
                measured: self.deriver.measured(&self.states),
            })),
            Err(error) => {
                self.phase = Phase::Failed(error.kind());
                Err(error)
            }
        }
    }

    /// Whether an input could not be read, as opposed to whatever the rows were written to.
    pub fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Failed(_))
    }

    #[cold]
    fn open(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.phase, Phase::Reading) {
            Phase::Unopened { inputs, sieve } => {
                let open = |inputs| Tournament::new(self.rollup.id, None, inputs);
                (self.rows, self.sieve) = (open(inputs)?, sieve.map(open).transpose()?);
            }
            Phase::Reading => {}
            Phase::Failed(kind) => return Err(io::Error::new(kind, "an earlier read failed")),
        }
        Ok(())
    }

    /// Reads all that the inputs hold for the next key, and returns how many key columns repeat.
    fn read_row(&mut self) -> io::Result<Option<usize>> {
        if !matches!(self.phase, Phase::Reading) {
            self.open()?;
        }
        let shared = match &mut self.sieve {
            None => self.rows.current().map(|row| row.shared),
            Some(sieve) => skip_to_next_key(&mut self.rows, sieve)?,
        };
        let Some((first, shared)) = self.rows.current().zip(shared) else { return Ok(None) };
        let key_len = first.key.len();
        let repeated_keys = decode_key(first.key, shared, &mut self.keys, &mut self.key_ends)
            .ok_or_else(|| damaged("a row does not hold the rollup's keys"))?;
        self.states.reset(first.value)?;
        loop {
            self.rows.advance()?;
            match self.rows.current().filter(|row| row.shared >= key_len) {
                None => break,
                Some(row) if row.key.len() == key_len => self.states.absorb(row.value)?,
                Some(row) if row.repeats_key() => {}
                Some(row) => self.states.add_distinct(&row.key[key_len..])?,
            }
        }
        self.deriver.derive(&self.states);
        Ok(Some(repeated_keys))
    }
}

/// Moves `rows` to the next key that `sieve` has too, and `sieve` past it. Returns how many bytes
/// that key shares with the last row that was read.
fn skip_to_next_key(
    rows: &mut Tournament<Input>,
    sieve: &mut Tournament<Input>,
) -> io::Result<Option<usize>> {
    let mut shared = usize::MAX;
    while let Some((row, wanted)) = rows.current().zip(sieve.current()) {
        shared = shared.min(row.shared);
        match row.key.cmp(wanted.key) {
            Ordering::Less => rows.advance()?,
            Ordering::Greater => sieve.advance()?,
            Ordering::Equal => {
                let key_len = row.key.len();
                sieve.advance()?;
                // Its repeats, and its distinct values.
                while sieve.current().is_some_and(|next| next.shared >= key_len) {
                    sieve.advance()?;
                }
                return Ok(Some(shared));
            }
        }
    }
    Ok(None)
}

/// Decodes the columns that reach past the `shared` bytes, and returns how many do not.
#[inline(always)]
fn decode_key(key: &[u8], shared: usize, cells: &mut [Cell], ends: &mut [usize]) -> Option<usize> {
    let repeated = ends.iter().filter(|&&end| end <= shared).count();
    let mut rest = key.get(ends[..repeated].last().copied().unwrap_or(0)..)?;
    for (cell, end) in cells[repeated..].iter_mut().zip(&mut ends[repeated..]) {
        cell.read(&mut rest)?;
        *end = key.len() - rest.len();
    }
    rest.is_empty().then_some(repeated)
}

/// The totals of one key.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    keys: &'a [Cell],
    repeated_keys: usize,
    measured: Measured<'a>,
}

impl<'a> Row<'a> {
    /// The key columns, in the rollup's order.
    #[inline]
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Value<'a>> + use<'a> {
        self.keys.iter().map(Cell::value)
    }

    /// The key column with this index.
    #[inline(always)]
    pub fn key(&self, index: usize) -> Value<'a> {
        self.keys[index].value()
    }

    /// The measure with this index.
    #[inline(always)]
    pub fn measure(&self, index: usize) -> Total<'a> {
        self.measured.total(index)
    }

    /// How many leading keys equal those of the row before, so that their text can be reused.
    #[inline]
    pub fn repeated_keys(&self) -> usize {
        self.repeated_keys
    }

    /// The measures, in the rollup's order.
    #[inline]
    pub fn measures(&self) -> impl ExactSizeIterator<Item = Total<'a>> + use<'a> {
        self.measured.totals()
    }
}

/// The final value of one measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total<'a> {
    /// A count, exact or estimated.
    Count(u64),
    /// A sum of `uint` or `int`.
    Integer(i128),
    /// Any other. It is NULL if there were no values, or if a sum overflowed.
    Value(Value<'a>),
}

impl Total<'_> {
    /// Appends the output text. NULL appends nothing.
    #[inline(always)]
    pub fn write_to(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Count(count) => Value::Uint(count).write_to(out),
            Self::Integer(sum) => out.extend_from_slice(itoa::Buffer::new().format(sum).as_bytes()),
            Self::Value(value) => value.write_to(out),
        }
    }
}
