//! Remembers the transactions that were read, so that an id which is given out again can be told
//! from the one that was counted.
//!
//! The latest transactions each have a mark, and older ones a thinning sample. The marks are stored
//! as positions, in chunks, so that a delivery carries only the chunks that it changed.
//!
//! ```text
//! marks ID   the chunk that starts at that transaction
//! samples    marks of older transactions
//! each holds mark × n, with spaces between
//! mark       ids since the mark before : rows : key's hash : version's hash : record's hash, in hex
//! ```

use std::collections::{BTreeMap, BTreeSet};

use bidtally_connector::{Delivery, Positions};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cursor::Cursor;
use crate::sql::Outcome;

const CHUNK_PREFIX: &str = "marks ";
const SAMPLES: &str = "samples";
const CHUNK_MARKS: usize = 64;
/// These hold at least 4,096 transactions, in about 110 KiB.
const CHUNKS_MAX: usize = 65;
const SAMPLES_MAX: usize = 128;
/// A transaction's rows are counted only this far, which keeps a look at a huge one quick.
pub(super) const ROWS_MAX: u64 = 1000;

/// A transaction, known by its first row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub transaction: u64,
    pub rows: u64,
    pub key: u16,
    /// This hash changes when the row is updated, and when the table's columns are altered.
    pub version: u32,
    pub record: u32,
}

impl Mark {
    /// `xmin` is the row's system column, and `columns` stands for the table's names and types.
    pub fn new(transaction: u64, key: &[String], xmin: &str, columns: &str, record: &str) -> Self {
        Self {
            transaction,
            rows: 1,
            key: xxh3_64(key.join("\0").as_bytes()) as u16,
            version: xxh3_64_with_seed(xmin.as_bytes(), xxh3_64(columns.as_bytes())) as u32,
            record: xxh3_64(record.as_bytes()) as u32,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Marks {
    samples: Vec<Mark>,
    /// By the transaction of the first mark. No chunk is empty.
    chunks: BTreeMap<u64, Vec<Mark>>,
    unstored_chunks: BTreeSet<u64>,
    has_unstored_samples: bool,
}

impl Marks {
    pub fn load(positions: &Positions) -> Outcome<Self> {
        let mut marks = Self::default();
        for (part, text) in positions {
            let parsed = || parse(text).ok_or_else(|| format!("bad stored position: {part}"));
            if part == SAMPLES {
                marks.samples = parsed()?;
            } else if part.starts_with(CHUNK_PREFIX) {
                let chunk = parsed()?;
                marks.chunks.extend(chunk.first().copied().map(|first| (first.transaction, chunk)));
            }
        }
        Ok(marks)
    }

    /// Adds to a delivery what has changed since the last one.
    pub fn store(&mut self, delivery: &mut Delivery) {
        for first in std::mem::take(&mut self.unstored_chunks) {
            let part = format!("{CHUNK_PREFIX}{first}");
            match self.chunks.get(&first) {
                Some(chunk) => delivery.set_position(part, spell(chunk)),
                None => delivery.forget(part),
            }
        }
        if std::mem::take(&mut self.has_unstored_samples) {
            delivery.set_position(SAMPLES, spell(&self.samples));
        }
    }

    /// The mark of this transaction, or else the nearest below it.
    pub fn at_or_below(&self, transaction: u64) -> Option<Mark> {
        let chunk = self.chunks.range(..=transaction).next_back().map(|(_, chunk)| chunk);
        let mut marks = chunk.unwrap_or(&self.samples).iter().rev();
        marks.find(|mark| mark.transaction <= transaction).copied()
    }

    /// Counts one more row of the last transaction.
    pub fn add_row(&mut self) {
        if let Some((first, chunk)) = self.chunks.iter_mut().next_back()
            && let Some(last) = chunk.last_mut().filter(|last| last.rows < ROWS_MAX)
        {
            last.rows += 1;
            self.unstored_chunks.insert(*first);
        }
    }

    /// Adds a mark above all others. If old marks make way, the cursor is told which remain.
    pub fn push(&mut self, mark: Mark, cursor: &mut Cursor) {
        let open = self.chunks.last_key_value().filter(|(_, chunk)| chunk.len() < CHUNK_MARKS);
        let first = open.map_or(mark.transaction, |(first, _)| *first);
        self.chunks.entry(first).or_default().push(mark);
        self.unstored_chunks.insert(first);
        if self.chunks.len() > CHUNKS_MAX
            && let Some((first, oldest)) = self.chunks.pop_first()
            && let Some(&last) = oldest.last()
        {
            self.unstored_chunks.insert(first);
            self.add_sample(last);
            if let Some(origin) = &mut cursor.origin {
                origin.marked_from = last.transaction;
            }
        }
    }

    /// Drops the marks of this transaction and all later ones.
    pub fn forget_from(&mut self, transaction: u64) {
        self.samples.retain(|mark| mark.transaction < transaction);
        self.has_unstored_samples = true;
        self.chunks.retain(|first, chunk| {
            if chunk.last().is_some_and(|last| last.transaction >= transaction) {
                chunk.retain(|mark| mark.transaction < transaction);
                self.unstored_chunks.insert(*first);
            }
            !chunk.is_empty()
        });
    }

    /// Where there are too many, it drops the sample that leaves the smallest gap for its age.
    fn add_sample(&mut self, mark: Mark) {
        self.samples.push(mark);
        self.has_unstored_samples = true;
        if self.samples.len() <= SAMPLES_MAX {
            return;
        }
        let harm = |index: &usize| {
            let [before, after] = [index - 1, index + 1].map(|at| self.samples[at].transaction);
            after.abs_diff(before) as f64 / mark.transaction.abs_diff(before) as f64
        };
        let least = (1..SAMPLES_MAX).min_by(|one, other| harm(one).total_cmp(&harm(other)));
        self.samples.remove(least.unwrap_or_default());
    }
}

fn spell(marks: &[Mark]) -> String {
    let mut before = 0;
    let spell_one = |Mark { transaction, rows, key, version, record }: &Mark| {
        let step = transaction.wrapping_sub(std::mem::replace(&mut before, *transaction));
        format!("{step:x}:{rows:x}:{key:x}:{version:x}:{record:x}")
    };
    marks.iter().map(spell_one).collect::<Vec<_>>().join(" ")
}

fn parse(text: &str) -> Option<Vec<Mark>> {
    let mut transaction = 0_u64;
    let parse_one = |text: &str| {
        let numbers = text.split(':').map(|number| u64::from_str_radix(number, 16).ok());
        let [step, rows, key, version, record] = numbers.collect::<Option<Vec<_>>>()?[..] else {
            return None;
        };
        transaction = transaction.wrapping_add(step);
        let (version, record) = (version.try_into().ok()?, record.try_into().ok()?);
        Some(Mark { transaction, rows, key: key.try_into().ok()?, version, record })
    };
    text.split_whitespace().map(parse_one).collect()
}

#[cfg(test)]
mod tests {
    use super::super::cursor::Origin;
    use super::*;

    fn mark(transaction: u64) -> Mark {
        Mark::new(transaction, &["1".into(), "b".into()], "700", "columns", "{}")
    }

    #[test]
    fn the_stored_marks_stay_as_they_are() {
        let text = "2bc:1:87c9:8635fa8f:27705c16 2:1:87c9:8635fa8f:27705c16";
        assert_eq!(spell(&[mark(700), mark(702)]), text);
        assert_eq!(parse(text).unwrap(), [mark(700), mark(702)]);
        assert_eq!(parse("1:2:3"), None);
    }

    #[test]
    fn the_latest_marks_are_all_kept_and_older_ones_thin_out() {
        const LAST: u64 = 500_000;
        let mut marks = Marks::default();
        let mut cursor = Cursor { origin: Some(Origin::default()), ..Cursor::default() };
        (1..=LAST).for_each(|transaction| marks.push(mark(transaction), &mut cursor));
        let marked_from = cursor.origin.unwrap().marked_from;
        assert!((4096..=4160).contains(&(LAST - marked_from)));
        assert!((marked_from..=LAST).all(|id| marks.at_or_below(id) == Some(mark(id))));
        assert_eq!(marks.samples.len(), SAMPLES_MAX);
        for pair in marks.samples.windows(2) {
            let gap = pair[1].transaction - pair[0].transaction;
            assert!(gap * 8 <= LAST - pair[0].transaction, "{pair:?}");
        }

        marks.forget_from(LAST - 100);
        assert_eq!(marks.at_or_below(LAST), Some(mark(LAST - 101)));
    }
}
