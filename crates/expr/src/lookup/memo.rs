//! What one thread remembers of the answers that lookups of patterns have given it.
//!
//! Traffic repeats a few thousand user agents, and matching one costs as much as several records.
//! A memo that is full starts again empty, and the common keys are soon back in it.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// This many keys fill a hash table of 32,768 slots.
const KEYS_MAX: usize = 28_672;
const TEXT_BYTES_MAX: usize = 4 << 20;
/// About the most memory that one memo takes.
pub(super) const BYTES_MAX: usize = TEXT_BYTES_MAX + KEYS_MAX / 7 * 8 * size_of::<Entry>();

/// Names a table's contents, so that the answers of one are never given for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MemoId(u64);

impl MemoId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// One thing that is remembered of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cell {
    /// Nobody has asked for it yet.
    Unknown,
    Null,
    Row(u32),
    /// A start and an end in the memo's text.
    Text(u32, u32),
}

/// A key has a cell for each column of a user agent. Other tables use only the first.
pub(super) type Cells = [Cell; 5];

#[derive(Debug)]
struct Entry {
    /// The key's start and end in the memo's text.
    key: (u32, u32),
    cells: Cells,
}

#[derive(Debug, Default)]
struct Memo {
    entries: HashTable<Entry>,
    text: String,
    seeds: RandomState,
}

/// A thread's memory for [`LookupTable::look_up`](super::LookupTable::look_up).
#[derive(Debug, Default)]
pub(crate) struct Memos {
    by_table: Vec<(MemoId, Memo)>,
    /// Holds an answer that had to be spelled as text.
    pub(super) spare: String,
}

impl Memos {
    /// What is known of a key, and the text that its cells point into. More may be added to both.
    #[inline]
    pub(super) fn entry(&mut self, table: MemoId, key: &str) -> (&mut Cells, &mut String) {
        let place = self.by_table.iter().position(|(id, _)| *id == table).unwrap_or_else(|| {
            self.by_table.push((table, Memo::default()));
            self.by_table.len() - 1
        });
        let Memo { entries, text, seeds } = &mut self.by_table[place].1;
        if entries.len() == KEYS_MAX || text.len() > TEXT_BYTES_MAX {
            entries.clear();
            text.clear();
        }
        let key_of = |entry: &Entry| &text.as_bytes()[entry.key.0 as usize..entry.key.1 as usize];
        let found = entries.entry(
            seeds.hash_one(key.as_bytes()),
            |entry| key_of(entry) == key.as_bytes(),
            |entry| seeds.hash_one(key_of(entry)),
        );
        let entry = found.or_insert_with(|| {
            let start = text.len() as u32;
            text.push_str(key);
            Entry { key: (start, text.len() as u32), cells: [Cell::Unknown; 5] }
        });
        (&mut entry.into_mut().cells, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_memo_keeps_tables_apart_and_stays_within_its_bounds() {
        let (mut memos, one, other) = (Memos::default(), MemoId::fresh(), MemoId::fresh());
        memos.entry(one, "key").0[0] = Cell::Row(7);
        assert_eq!(memos.entry(one, "key").0[0], Cell::Row(7));
        assert_eq!(memos.entry(other, "key").0[0], Cell::Unknown);
        for (keys, width) in [(KEYS_MAX + 9, 1), (1100, 4096)] {
            for number in 0..keys {
                let (cells, text) = memos.entry(one, &format!("{number:width$}"));
                assert!(cells[0] == Cell::Unknown && text.len() <= TEXT_BYTES_MAX + width);
                cells[0] = Cell::Null;
            }
            assert!(memos.by_table[0].1.entries.len() < keys / 2);
        }
    }
}
