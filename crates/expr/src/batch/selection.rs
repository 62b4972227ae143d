//! The rows of a batch that are still wanted, while the others stay where they are.

use super::Batch;

/// The rows that are selected on each level, in rising order. A selected row's parent is selected.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The numbers from 0 up, whose start stands for a level that has all its rows.
    numbers: Vec<u32>,
    levels: Vec<Level>,
}

#[derive(Clone, Debug, Default)]
struct Level {
    len: usize,
    /// Whether `rows` lists them. If not, the level has them all, and so has its parent.
    is_listed: bool,
    rows: Vec<u32>,
}

impl Selection {
    /// Every row of a batch.
    pub fn all_of(batch: &Batch) -> Self {
        let mut selection = Self::default();
        selection.select_all(batch);
        selection
    }

    /// Selects every row of a batch, in place of what it held.
    pub fn select_all(&mut self, batch: &Batch) {
        self.levels.resize_with(batch.levels.len(), Level::default);
        for (level, rows) in self.levels.iter_mut().zip(&batch.levels) {
            (level.len, level.is_listed) = (rows.len, false);
            self.numbers.extend(self.numbers.len() as u32..rows.len as u32);
        }
    }

    /// The selected rows of a level.
    #[inline]
    pub fn rows(&self, level: usize) -> &[u32] {
        let Level { len, is_listed, rows } = &self.levels[level];
        if *is_listed { &rows[..*len] } else { &self.numbers[..*len] }
    }

    /// Drops the rows of a level that fail a test, which sees them in order, and all under them.
    pub fn retain(&mut self, batch: &Batch, level: usize, is_kept: impl FnMut(u32) -> bool) {
        self.levels[level].retain(&self.numbers, is_kept);
        for (inner, rows) in batch.levels.iter().enumerate().skip(level + 1) {
            let (outer, rest) = self.levels.split_at_mut(inner);
            let parents = &outer[rows.parent_level];
            if !parents.is_listed {
                continue;
            }
            let mut parents = parents.rows[..parents.len].iter().peekable();
            rest[0].retain(&self.numbers, |row| {
                let parent = rows.row(row as usize)[0] as u32;
                while parents.next_if(|kept| **kept < parent).is_some() {}
                parents.peek() == Some(&&parent)
            });
        }
    }

    /// Removes all other rows from the batch. The selection then means nothing.
    pub fn compact(&self, batch: &mut Batch) {
        for (index, rows) in batch.levels.iter_mut().enumerate() {
            if !self.levels[index].is_listed {
                continue;
            }
            let renumbers = index > 0 && self.levels[rows.parent_level].is_listed;
            let (parents, mut parent) = (self.rows(rows.parent_level), 0);
            let (kept, stride) = (self.rows(index), rows.stride);
            for (to, &from) in kept.iter().enumerate() {
                let from = from as usize * stride;
                rows.words.copy_within(from..from + stride, to * stride);
                if renumbers {
                    let link = &mut rows.words[to * stride];
                    while u64::from(parents[parent]) < *link {
                        parent += 1;
                    }
                    *link = parent as u64;
                }
            }
            rows.len = kept.len();
        }
    }

    /// Gives back the memory that an unusually large record took.
    pub fn release(&mut self) {
        const KEPT_ROWS_MAX: usize = 16 << 10;
        if self.numbers.len() > KEPT_ROWS_MAX {
            *self = Self::default();
        }
    }
}

impl Level {
    #[inline(always)]
    fn retain(&mut self, numbers: &[u32], mut is_kept: impl FnMut(u32) -> bool) {
        if !self.is_listed {
            self.rows.clear();
            self.rows.extend_from_slice(&numbers[..self.len]);
            self.is_listed = true;
        }
        // Whether a row is kept is hard to predict, so there is no branch on it.
        let mut kept = 0;
        for at in 0..self.len {
            let row = self.rows[at];
            self.rows[kept] = row;
            kept += usize::from(is_kept(row));
        }
        self.len = kept;
    }
}
