//! What a chunk of CSV needs from the rest of its file, and how a packed chunk stores that.

use std::sync::Arc;

use bidtally_plan::{DecimalMark, Stream};

use super::dialect::{ABSENT, Dialect};
use super::joined::columns_after;
use super::numbers::FileMark;
use super::rows::CELLS_MAX;
use super::totals::Labelled;

/// In the order of their numbers in a packed chunk.
const MARKS: [FileMark; 5] = [
    FileMark::Unknown,
    FileMark::LikelyPoint,
    FileMark::Known(DecimalMark::Point),
    FileMark::Known(DecimalMark::Comma),
    FileMark::MostlyPoint,
];

pub(super) struct CsvContext {
    /// The file's dialect, with the columns as they are at the start of the chunk.
    pub dialect: Arc<Dialect>,
    /// The chunk's rows that look like totals.
    pub labelled: Vec<Labelled>,
}

impl CsvContext {
    /// The numbers of a packed chunk that leaves out the rows in `skipped`.
    pub fn pack(&self, skipped: &[u8], top_len: usize) -> Vec<u64> {
        let Dialect { width, names, currencies, decimal_mark, columns, .. } = &*self.dialect;
        let labelled = self.labelled.iter().filter(|row| row.start >= skipped.len());
        let labelled: Vec<_> = labelled.collect();
        let mut numbers = vec![2];
        if *width != names.len() || !currencies.is_empty() || !labelled.is_empty() {
            numbers = vec![4, *width as u64, currencies.len() as u64];
            numbers.extend(currencies.iter().map(|&code| u64::from(code)));
            numbers.push(labelled.len() as u64);
            for Labelled { start, column, topic } in labelled {
                let topic = Labelled::TOPICS.iter().position(|known| known == topic);
                numbers.extend(
                    [start - skipped.len(), *column, topic.unwrap_or(0)].map(|it| it as u64),
                );
            }
        }
        let mark = MARKS.iter().position(|mark| mark == decimal_mark);
        numbers.extend([top_len as u64, mark.unwrap_or(0) as u64]);
        let moved = columns_after(&self.dialect, skipped);
        numbers.extend(moved.as_ref().unwrap_or(columns).iter().map(|(_, column)| *column as u64));
        numbers
    }

    /// Undoes [`pack`](Self::pack), and takes the top off `text`.
    pub fn unpack(stream: &Stream, numbers: &[u64], text: &mut &[u8]) -> Option<Self> {
        let (dialect, labelled) = match numbers {
            [2, rest @ ..] => (unpack_dialect(stream, rest, text)?, Vec::new()),
            [4, width, count, rest @ ..] => {
                let (currencies, rest) = rest.split_at_checked(*count as usize)?;
                let (count, rest) = rest.split_first()?;
                let (labelled, rest) = rest.split_at_checked((*count as usize).checked_mul(3)?)?;
                let mut dialect = unpack_dialect(stream, rest, text)?;
                let is_near = |width: &usize| width.abs_diff(dialect.names.len()) <= 1;
                dialect.width = Some(*width as usize).filter(is_near)?;
                dialect.currencies = currencies.iter().map(|&code| code as u32).collect();
                let row = |&[start, column, topic]: &[u64; 3]| {
                    let topic = *Labelled::TOPICS.get(topic as usize)?;
                    Some(Labelled { start: start as usize, column: column as usize, topic })
                };
                (dialect, labelled.as_chunks().0.iter().map(row).collect::<Option<_>>()?)
            }
            _ => return None,
        };
        Some(Self { dialect: Arc::new(dialect), labelled })
    }
}

/// Takes the top off `text`, and gives the dialect that it and the last of the numbers describe.
fn unpack_dialect(stream: &Stream, numbers: &[u64], text: &mut &[u8]) -> Option<Dialect> {
    let (&[top_len, mark], columns) = numbers.split_first_chunk()?;
    let top = text.split_off(..top_len as usize)?;
    let (mut dialect, _) = Dialect::detect(stream, top).ok()??;
    dialect.decimal_mark = *MARKS.get(mark as usize)?;
    let width = dialect.names.len().min(CELLS_MAX);
    let mut columns = columns.iter().map(|&moved| moved as usize);
    for (field, column) in &mut dialect.columns {
        let is_implied = stream.fields[*field].is_implied;
        *column = match columns.next() {
            None | Some(ABSENT) if is_implied => ABSENT,
            None => *column,
            Some(moved) => Some(moved).filter(|moved| *moved < width)?,
        };
    }
    Some(dialect)
}

/// The top of a packed chunk: text from which the same dialect is detected without any rows.
pub(super) fn top_of(dialect: &Dialect, before_rows: &[u8]) -> Vec<u8> {
    let (delimiter, line_end) = (dialect.marks.delimiter, dialect.marks.line_end);
    let own_line = before_rows.strip_prefix(b"sep=").and_then(|rest| match rest {
        [_, b'\r', b'\n', rest @ ..] | [_, b'\r' | b'\n', rest @ ..] => Some(rest),
        _ => None,
    });
    // With `columns`, a W3C log has no header to show that it has directives.
    let is_bare_log = dialect.marks.has_directives && own_line.unwrap_or(before_rows).is_empty();
    let directive = if is_bare_log { &b"#Fields:\n"[..] } else { b"" };
    [b"sep=", &[delimiter, line_end][..], own_line.unwrap_or(before_rows), directive].concat()
}
