//! Works out, from the head of a CSV file, how it is written and which column holds each field.

use bidtally_expr::Type;
use bidtally_plan::{DecimalMark, FieldSource, Stream};

use super::numbers;
use super::rows::{CELLS_MAX, Marks, Rows};
use crate::BodyError;
use crate::reject::excerpt;

/// How much of a file decides its dialect.
pub(crate) const HEAD_BYTES: usize = 256 << 10;
/// Rows that are looked through for the header, or for the delimiter.
const HEAD_ROWS: usize = 20;
const DELIMITERS: [u8; 4] = *b",\t;|";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub marks: Marks,
    /// The columns' names, as [`normal`] gives them.
    pub names: Vec<String>,
    /// Each field that is read from a column, with that column.
    pub columns: Vec<(usize, usize)>,
    /// `None` when the file could have either, and does not show which.
    pub decimal_mark: Option<DecimalMark>,
}

/// A name as it is matched: without regard to case or outer spaces.
pub(crate) fn normal(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim().to_lowercase()
}

impl Dialect {
    /// Returns the dialect and the start of the data, or `None` if the input is blank.
    pub fn detect(stream: &Stream, input: &[u8]) -> Result<Option<(Self, usize)>, BodyError> {
        if input.trim_ascii().is_empty() {
            return Ok(None);
        }
        let head = &input[..input.len().min(HEAD_BYTES)];
        let line_end = line_end(head);
        let (declared, start) = match excel_delimiter(head, line_end) {
            Some((delimiter, start)) => (stream.delimiter.or(Some(delimiter)), start),
            None => (stream.delimiter, 0),
        };
        let delimiters = declared.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let candidates = delimiters.iter().map(|&delimiter| Marks { delimiter, line_end });
        let (marks, names, start) = match &stream.columns {
            Some(names) => {
                let fit = |marks: &Marks| rows_of_width(head, start, *marks, names.len());
                let marks = candidates.rev().max_by_key(fit).expect("there is a delimiter");
                (marks, names.iter().map(|name| normal(name.as_bytes())).collect(), start)
            }
            None => find_header(stream, head, start, candidates)?,
        };
        let columns = bind(stream, &names)?;
        let mut dialect = Self { marks, names, columns, decimal_mark: stream.decimal_mark };
        if dialect.decimal_mark.is_none() {
            dialect.decimal_mark = dialect.infer_decimal_mark(stream, head, start);
        }
        Ok(Some((dialect, start)))
    }

    /// Goes by the numbers that can only be read one way.
    fn infer_decimal_mark(
        &self,
        stream: &Stream,
        head: &[u8],
        start: usize,
    ) -> Option<DecimalMark> {
        let (mut points, mut commas) = (0, 0);
        let mut rows = Rows::new(head, start, self.marks, Some(self.names.len()));
        while let Some(row) = rows.next_row() {
            for &(field, column) in
                self.columns.iter().filter(|_| row.width == Some(self.names.len()))
            {
                if is_number(stream.fields[field].column.ty) {
                    let text = rows.cells.get(column).map(|cell| cell.raw(head).trim_ascii());
                    match text.and_then(numbers::evident_mark) {
                        Some(DecimalMark::Point) => points += 1,
                        Some(DecimalMark::Comma) => commas += 1,
                        None => {}
                    }
                }
            }
        }
        match (points > 0, commas > 0) {
            (true, false) => Some(DecimalMark::Point),
            (false, true) => Some(DecimalMark::Comma),
            // Semicolons are what spreadsheets use where the comma is the decimal mark.
            (false, false) if self.marks.delimiter != b';' => Some(DecimalMark::Point),
            _ if points > commas && self.marks.delimiter != b';' => Some(DecimalMark::Point),
            _ => None,
        }
    }
}

pub(crate) fn is_number(ty: Type) -> bool {
    matches!(ty, Type::Uint | Type::Int | Type::Decimal)
}

/// Old Mac files end lines with a carriage return alone. What quoted cells hold does not count.
fn line_end(head: &[u8]) -> u8 {
    let unquoted = || head.split(|byte| *byte == b'"').step_by(2);
    let has = |wanted: u8| unquoted().any(|text| text.contains(&wanted));
    if !has(b'\n') && has(b'\r') { b'\r' } else { b'\n' }
}

/// Excel's first line `sep=;`, and its end.
fn excel_delimiter(head: &[u8], line_end: u8) -> Option<(u8, usize)> {
    let end = memchr::memchr(line_end, head)?;
    match head[..end].strip_prefix(b"sep=")? {
        [delimiter] | [delimiter, b'\r'] => Some((*delimiter, end + 1)),
        _ => None,
    }
}

fn rows_of_width(head: &[u8], start: usize, marks: Marks, width: usize) -> usize {
    let mut rows = Rows::new(head, start, marks, Some(width));
    std::iter::from_fn(|| rows.next_row())
        .take(HEAD_ROWS)
        .filter(|row| row.width == Some(width))
        .count()
}

fn wanted_columns(stream: &Stream) -> impl Iterator<Item = (usize, &str)> {
    stream.fields.iter().enumerate().filter_map(|(index, field)| match &field.source {
        FieldSource::Path(path) => Some((index, &path.text[..])),
        FieldSource::Expr(_) => None,
    })
}

/// The header is the row near the top that names the most of the stream's columns. Of equals, one
/// as wide as the row below it beats a title, and then the highest and the widest wins.
fn find_header(
    stream: &Stream,
    head: &[u8],
    start: usize,
    candidates: impl Iterator<Item = Marks>,
) -> Result<(Marks, Vec<String>, usize), BodyError> {
    let wanted: Vec<_> = wanted_columns(stream).map(|(_, name)| normal(name.as_bytes())).collect();
    let mut best = None;
    let mut scratch = Vec::new();
    for marks in candidates {
        let mut rows = Rows::new(head, start, marks, None);
        let mut found = Vec::new();
        while let Some(row) = rows.next_row().filter(|_| found.len() < HEAD_ROWS) {
            if row.width.is_some_and(|width| width <= CELLS_MAX) && !rows.is_blank(&row) {
                let cells = rows.cells.iter();
                let names: Vec<_> =
                    cells.map(|cell| normal(cell.text(head, &mut scratch))).collect();
                found.push((names, rows.position()));
            }
        }
        for (index, (names, end)) in found.iter().enumerate() {
            let named = wanted.iter().filter(|name| names.contains(name)).count();
            let below = found.get(index + 1).map_or(names.len(), |(below, _)| below.len());
            let is_title = names.len() == 1 && below > 1;
            let rank = (named, !is_title, std::cmp::Reverse(*end), names.len());
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                best = Some((rank, (marks, names.clone(), *end)));
            }
        }
    }
    best.map(|(_, header)| header).ok_or_else(|| BodyError::Header("found no header row".into()))
}

fn bind(stream: &Stream, names: &[String]) -> Result<Vec<(usize, usize)>, BodyError> {
    let mut columns = Vec::new();
    for (field, wanted) in wanted_columns(stream) {
        let name = normal(wanted.as_bytes());
        let mut matches = (0..names.len()).filter(|column| names[*column] == name);
        let problem = match (matches.next(), matches.next()) {
            (Some(column), None) => {
                columns.push((field, column));
                continue;
            }
            (Some(_), Some(_)) => format!("the header has two columns named `{wanted}`"),
            (None, _) => {
                let help = match bidtally_expr::nearest(&name, names.iter().map(String::as_str)) {
                    Some(near) => format!("did you mean `{}`?", excerpt(near.as_bytes())),
                    None => "if the file has no header, name its `columns` in the config".into(),
                };
                let found = excerpt(names.join(", ").as_bytes());
                format!("the header has no column `{wanted}` (it has: {found}); {help}")
            }
        };
        return Err(BodyError::Header(problem));
    }
    Ok(columns)
}
