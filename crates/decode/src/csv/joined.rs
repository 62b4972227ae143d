//! Follows the headers of files that were joined end to end, whose columns may differ in order.

use memchr::memmem;

use super::dialect::{ABSENT, Columns, Dialect, normal};
use super::rows::{Cell, Row, Rows};

/// What tells a later header from data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// Each field that is read from a column, with that column's name.
    wanted: Vec<(usize, String)>,
    /// The same for implied fields, whose columns a header may lack.
    implied: Vec<(usize, String)>,
    /// All the first header's names, sorted, if the wanted ones are too few to go by.
    whole: Option<Vec<String>>,
    /// One name that every header has, to rule most rows out quickly.
    probe: String,
}

impl Header {
    /// `None` for a single column, where the name may be data.
    pub fn new(names: &[String], columns: &Columns, implied: &[(usize, String)]) -> Option<Self> {
        let has_several = columns.windows(2).any(|pair| pair[0].1 != pair[1].1);
        let wanted: Vec<_> =
            columns.iter().map(|&(field, at)| (field, names[at].clone())).collect();
        let mut needed = match has_several {
            true => wanted.iter().map(|(_, name)| name.clone()).collect(),
            false => names.to_vec(),
        };
        needed.sort();
        let rank = |name: &&String| (!name.contains('"'), name.is_ascii(), name.len());
        let probe = needed.iter().max_by_key(rank).filter(|_| names.len() > 1)?.clone();
        Some(Self {
            wanted,
            implied: implied.to_vec(),
            whole: (!has_several).then_some(needed),
            probe,
        })
    }

    /// Where the fields lie from here on, if these cells are a header.
    fn columns(&self, cells: &[Cell], input: &[u8]) -> Option<Columns> {
        let is_ascii = self.probe.is_ascii();
        let is_probe = |cell: &Cell| match is_ascii {
            true => cell.raw(input).trim_ascii().eq_ignore_ascii_case(self.probe.as_bytes()),
            false => normal(cell.raw(input)) == self.probe,
        };
        if !cells.iter().any(is_probe) {
            return None;
        }
        let mut scratch = Vec::new();
        let mut names: Vec<_> =
            cells.iter().map(|cell| normal(cell.text(input, &mut scratch))).zip(0..).collect();
        names.sort();
        let sorted = names.iter().map(|(name, _)| name);
        if self.whole.as_ref().is_some_and(|whole| !sorted.eq(whole)) {
            return None;
        }
        let only_column = |(field, wanted): &(usize, String)| {
            let from = &names[names.partition_point(|(name, _)| name < wanted)..];
            let mut equal = from.iter().take_while(|(name, _)| name == wanted);
            equal.next().filter(|_| equal.next().is_none()).map(|(_, column)| (*field, *column))
        };
        let last_column = |(field, wanted): &(usize, String)| {
            let found = names.iter().rfind(|(name, _)| name == wanted);
            Some((*field, found.map_or(ABSENT, |(_, column)| *column)))
        };
        self.wanted.iter().map(only_column).chain(self.implied.iter().map(last_column)).collect()
    }

    /// A search that is much quicker than splitting rows, since one thread does it for all.
    fn may_be_in(&self, text: &[u8], delimiter: u8) -> bool {
        const BLOCK_BYTES: usize = 16 << 10;
        let is_gap = |byte: &u8| {
            *byte <= b' '
                || *byte == b'"'
                || !byte.is_ascii()
                || byte.eq_ignore_ascii_case(&delimiter)
        };
        let word = self.probe.as_bytes().split(is_gap).max_by_key(|word| word.len());
        let Some(word) = word.filter(|word| !word.is_empty() && self.probe.is_ascii()) else {
            return true;
        };
        let (finder, mut lower) = (memmem::Finder::new(word), Vec::new());
        (0..text.len()).step_by(BLOCK_BYTES).any(|start| {
            let block = &text[start..text.len().min(start + BLOCK_BYTES + word.len())];
            lower.clear();
            lower.extend(block.iter().map(u8::to_ascii_lowercase));
            finder.find_iter(&lower).map(|at| start + at).any(|at| {
                text[..at].last().is_none_or(is_gap) && text.get(at + word.len()).is_none_or(is_gap)
            })
        })
    }
}

impl Dialect {
    /// Where the fields lie from here on, if the row just read is a header.
    #[inline]
    pub(super) fn header_in(&self, rows: &Rows, row: &Row, input: &[u8]) -> Option<Columns> {
        let fits = row.width == Some(self.names.len()) && row.width == Some(rows.cells.len());
        self.header.as_ref().filter(|_| fits)?.columns(&rows.cells, input)
    }
}

/// Where the fields lie after these whole rows, if a header is among them.
pub(crate) fn columns_after(dialect: &Dialect, text: &[u8]) -> Option<Columns> {
    dialect.header.as_ref().filter(|header| header.may_be_in(text, dialect.marks.delimiter))?;
    let mut rows = dialect.rows(text, 0);
    let mut columns = None;
    while let Some(row) = rows.next_row() {
        columns = dialect.header_in(&rows, &row, text).or(columns);
    }
    columns
}
