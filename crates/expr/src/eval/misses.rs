//! The lookups that found no row, which would otherwise leave only a NULL behind.

use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

use crate::tree::Scalar;

/// A lookup that found no row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Miss {
    /// The lookup's place among those of the scope.
    pub lookup: usize,
    /// The record's row in its batch.
    pub record: usize,
    /// Whether the key was NULL, and not a value that the table lacks.
    pub is_null: bool,
    /// The start of the first key that missed.
    pub key: String,
}

impl Miss {
    fn kind(lookup: usize, is_null: bool) -> usize {
        2 * lookup + usize::from(is_null)
    }
}

/// The misses since they were last taken, with each lookup once a record however often it missed.
#[derive(Debug, Default)]
pub struct Misses {
    /// Only the first `len` count. The rest keep their buffers, so a miss allocates nothing.
    slots: Vec<Miss>,
    len: usize,
    /// For each [kind](Miss::kind) of miss, a bit for each record that has one.
    seen: Vec<Vec<u64>>,
}

impl Misses {
    const KEY_BYTES_MAX: usize = 80;

    /// Whether every lookup has found its row.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Gives them in the order of their records, and starts again with none.
    #[inline]
    pub fn take(&mut self) -> &[Miss] {
        let misses = &mut self.slots[..std::mem::take(&mut self.len)];
        for miss in misses.iter() {
            self.seen[Miss::kind(miss.lookup, miss.is_null)][miss.record / 64] = 0;
        }
        if !misses.is_sorted_by_key(|miss| miss.record) {
            misses.sort_by_key(|miss| miss.record);
        }
        misses
    }

    #[cold]
    pub(super) fn add(&mut self, lookup: usize, record: usize, key: Scalar<&str>) {
        let is_null = key.is_null();
        let kind = Miss::kind(lookup, is_null);
        self.seen.resize_with(self.seen.len().max(kind + 1), Vec::new);
        let (seen, word, bit) = (&mut self.seen[kind], record / 64, 1 << (record % 64));
        seen.resize(seen.len().max(word + 1), 0);
        if seen[word] & bit != 0 {
            return;
        }
        seen[word] |= bit;
        self.len += 1;
        self.slots.resize_with(self.slots.len().max(self.len), Miss::default);
        let miss = &mut self.slots[self.len - 1];
        (miss.lookup, miss.record, miss.is_null) = (lookup, record, is_null);
        miss.key.clear();
        let shown = &mut miss.key;
        // Writing to a `String` cannot fail.
        let _ = match key {
            Scalar::Null => Ok(()),
            Scalar::Text(text) => {
                shown.write_str(&text[..text.floor_char_boundary(Self::KEY_BYTES_MAX)])
            }
            Scalar::Integer(number) => write!(shown, "{number}"),
            Scalar::Decimal(number) => write!(shown, "{number}"),
            Scalar::Bool(truth) => write!(shown, "{truth}"),
            Scalar::Time(time) => write!(shown, "{}", crate::time::timestamp(time)),
        };
    }
}

/// How often a lookup has found no row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MissCounts {
    /// Records with a key that it lacks.
    pub misses: u64,
    /// Records that asked it for NULL.
    pub null_keys: u64,
    /// The start of a key that it lacked lately.
    pub recent_key: Option<String>,
}

/// A lookup's [`MissCounts`], which every thread that evaluates it adds to.
#[derive(Debug, Default)]
pub struct MissTally(Mutex<MissCounts>);

impl MissTally {
    /// Adds records that missed. `key` is one of their keys, or `None` if those were NULL.
    pub fn add(&self, records: u64, key: Option<&str>) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(key) = key else { return counts.null_keys += records };
        counts.misses += records;
        key.clone_into(counts.recent_key.get_or_insert_default());
    }

    /// The counts so far.
    pub fn counts(&self) -> MissCounts {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
