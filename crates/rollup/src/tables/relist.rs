//! Puts a rollup's keys back in the order in which they are listed, before its rows are sorted.
//!
//! Events are counted with their parents' keys first, wherever those are listed. So the order costs
//! one copy of each row at a write, and nothing for each event.

use bidtally_plan::Rollup;

use super::cells::words_of;
use super::count::RollupTables;
use super::count::{GROUP_KEYS_WORD, GROUP_WINDOW_WORD, ROW_GROUP_SHIFT, ROW_KEYS_WORD};
use super::words::WordTable;

/// Where a key is counted: in the group or in the row, with its bit of NULL and its words.
struct Source {
    is_in_group: bool,
    bit: usize,
    words: std::ops::Range<usize>,
}

impl RollupTables {
    /// Whether the keys are counted in the order in which they are listed.
    pub fn is_as_listed(&self) -> bool {
        self.key_order.is_sorted()
    }

    /// What `relisted` allocates, and what sorting its packed rows then does.
    pub fn relisting_bytes(&self) -> usize {
        let words = self.groups.key_words() + self.rows.row_words();
        let rows = self.rows.len() + self.packed.len();
        if self.is_as_listed() { 0 } else { rows * words * size_of::<u64>() }
    }

    /// Groups that are only windows, and rows that have every key. A row keeps its number.
    pub fn relisted(&self, rollup: &Rollup) -> [WordTable; 2] {
        let mut windows = WordTable::new(GROUP_KEYS_WORD, 1, 0);
        let mut window_of = Vec::with_capacity(self.groups.len());
        for group in (0..self.groups.len()).map(|number| self.groups.row(number)) {
            windows.find_all(&[0, group[GROUP_WINDOW_WORD]], |_, number, events| {
                events[0] += group[self.groups.key_words()];
                window_of.push(number);
            });
        }

        let sources = self.sources(rollup);
        let key_words = ROW_KEYS_WORD + sources.iter().map(|it| it.words.len()).sum::<usize>();
        let state_words = self.rows.row_words() - self.rows.key_words();
        let mut words =
            Vec::with_capacity((self.rows.len() + self.packed.len()) * (key_words + state_words));
        let mut push = |row: &[u64]| {
            let (number, first) = ((row[0] >> ROW_GROUP_SHIFT) as usize, words.len());
            words.push(u64::from(window_of[number]) << ROW_GROUP_SHIFT);
            for (bit, source) in sources.iter().enumerate() {
                let holder = if source.is_in_group { self.groups.row(number) } else { row };
                words[first] |= (holder[0] >> source.bit & 1) << bit;
                words.extend(source.words.clone().map(|word| holder[word]));
            }
            words.extend_from_slice(&row[self.rows.key_words()..]);
        };
        (0..self.rows.len()).for_each(|number| push(self.rows.row(number)));
        self.packed.for_each_row(push);
        [windows, WordTable::unindexed(key_words, state_words, words)]
    }

    /// By key, as they are listed.
    fn sources(&self, rollup: &Rollup) -> Vec<Source> {
        let (in_group, in_row) = self.key_order.split_at(self.group_keys);
        let mut sources = Vec::new();
        for (keys, is_in_group, mut word) in
            [(in_group, true, GROUP_KEYS_WORD), (in_row, false, ROW_KEYS_WORD)]
        {
            for (bit, &key) in keys.iter().enumerate() {
                let words = word..word + words_of(rollup.keys[key].ty);
                word = words.end;
                sources.push((key, Source { is_in_group, bit, words }));
            }
        }
        sources.sort_by_key(|(key, _)| *key);
        sources.into_iter().map(|(_, source)| source).collect()
    }
}
