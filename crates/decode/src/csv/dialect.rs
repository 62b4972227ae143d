//! Works out, from the head of a CSV file, how it is written and which column holds each field.

use std::cmp::Reverse;
use std::slice;

use bidtally_plan::{Field, FieldSource, Stream};
use foldhash::HashMap;

use super::joined::Header;
use super::numbers::FileMark;
use super::rows::{CELLS_MAX, FIELDS, Marks, Row, Rows};
use crate::BodyError;
use crate::reject::excerpt;
use crate::text::nuls_at;

/// How much of a file decides its dialect.
pub(crate) const HEAD_BYTES: usize = 256 << 10;
/// Rows that are looked through for the header, or for the delimiter.
pub(super) const HEAD_ROWS: usize = 20;
pub(super) const DELIMITERS: [u8; 4] = *b",\t;|";
pub(crate) const NO_HEADER_HELP: &str =
    "if the file has no header, name its `columns` in the config";

/// The column of an implied field that the file lacks. No row has a cell there.
pub(crate) const ABSENT: usize = CELLS_MAX;

/// Each field that is read from a column, with that column.
pub(crate) type Columns = Vec<(usize, usize)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub marks: Marks,
    /// The columns' names, as [`normal`] gives them.
    pub names: Vec<String>,
    /// The cells in a usual row. It differs from the header's by one if a delimiter ends only the
    /// rows, or only the header.
    pub width: usize,
    /// As the latest header placed them.
    pub columns: Columns,
    pub header: Option<Header>,
    pub decimal_mark: FileMark,
    /// By field, the code of the one currency sign that its column has, or 0. It may end early.
    pub currencies: Vec<u32>,
    /// Whether a space follows each delimiter of the header, and so is no part of a cell.
    pub is_padded: bool,
}

/// A name as it is matched: without regard to case or outer spaces.
pub(crate) fn normal(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim().to_lowercase()
}

impl Dialect {
    /// Returns the dialect and the start of the data, or `None` if the input is blank.
    pub fn detect(stream: &Stream, input: &[u8]) -> Result<Option<(Self, usize)>, BodyError> {
        let nuls = nuls_at(input, 0);
        let input = &input[nuls..];
        if input.len() < HEAD_BYTES && input.trim_ascii().is_empty() {
            return Ok(None);
        }
        let mut head = &input[..input.len().min(HEAD_BYTES)];
        let has_quotes = stream.quotes;
        let line_end = line_end(head, has_quotes);
        if head.len() == HEAD_BYTES {
            // A row that is cut short misleads: `1,234` would show a decimal comma as `1,23`.
            head = &head[..memchr::memrchr(line_end, head).map_or(0, |end| end + 1)];
        }
        let (declared, start) = match excel_delimiter(head, line_end) {
            Some((delimiter, start)) => (stream.delimiter.or(Some(delimiter)), start),
            None => (stream.delimiter, 0),
        };
        let fields_line = fields_directive(head, start, line_end);
        let has_directives = fields_line.is_some();
        let usual: &[u8] = if has_directives { b"\t " } else { &DELIMITERS };
        let marks = |delimiter| Marks { delimiter, line_end, has_quotes, has_directives };
        let candidates =
            declared.as_ref().map_or(usual, slice::from_ref).iter().copied().map(marks);
        let (marks, names, start) = match (&stream.columns, fields_line) {
            (None, Some(fields_line)) => {
                let mut rows = Rows::new(head, fields_line, marks(b' '), None);
                rows.next_row();
                let names: Vec<_> = rows.cells.iter().map(|cell| normal(cell.raw(head))).collect();
                let start = rows.position();
                (marks_for_width(head, start, candidates, names.len())?, names, start)
            }
            (Some(names), _) => {
                let marks = marks_for_width(head, start, candidates, names.len())?;
                (marks, names.iter().map(|name| normal(name.as_bytes())).collect(), start)
            }
            (None, None) => find_header(stream, head, start, candidates)?,
        };
        let mut columns = bind(stream, &names)?;
        let is_padded =
            stream.columns.is_none() && !has_directives && is_padded(&head[..start], marks);
        let implied = implied_names(stream);
        let header = Header::new(&names, &columns, &implied);
        let last_column = |name| names.iter().rposition(|known| known == name).unwrap_or(ABSENT);
        columns.extend(implied.iter().map(|(field, name)| (*field, last_column(name))));
        let (width, decimal_mark, currencies) = (names.len(), FileMark::Unknown, Vec::new());
        let mut dialect =
            Self { marks, names, width, columns, header, decimal_mark, currencies, is_padded };
        dialect.learn_habits(stream, &head[start..]);
        Ok(Some((dialect, nuls + start)))
    }

    /// The rows of a text from `start`.
    pub(super) fn rows<'a>(&self, text: &'a [u8], start: usize) -> Rows<'a> {
        Rows::new(text, start, self.marks, Some(self.width))
    }

    /// Whether the row just read has a cell for each column, and no more.
    #[inline]
    pub(super) fn fits(&self, rows: &Rows, row: &Row) -> bool {
        let (named, found) = (self.names.len(), rows.cells.len());
        row.width == Some(found)
            && match self.width > named {
                // Where a delimiter ends each row, one that lacks it may be a cell short.
                true => found == named + usize::from(rows.ends_in_delimiter()),
                false => found == named || found == self.width,
            }
    }
}

/// Where a W3C log's `#Fields:` starts, if it is among the directives at the top.
pub(super) fn fields_directive(head: &[u8], mut start: usize, line_end: u8) -> Option<usize> {
    while !head[start..].starts_with(FIELDS) {
        let line = &head[start..start + memchr::memchr(line_end, &head[start..])?];
        (line.starts_with(b"#") || line.trim_ascii().is_empty()).then_some(())?;
        start += line.len() + 1;
    }
    Some(start)
}

/// `top` ends with the header.
fn is_padded(top: &[u8], Marks { delimiter, line_end, .. }: Marks) -> bool {
    let header = top.trim_ascii_end().rsplit(|&byte| byte == line_end).next().unwrap_or_default();
    let mut later_cells = header.split(|&byte| byte == delimiter).skip(1).peekable();
    later_cells.peek().is_some() && later_cells.all(|cell| cell.starts_with(b" "))
}

/// Old Mac files end lines with a carriage return alone. What quoted cells hold does not count.
pub(super) fn line_end(head: &[u8], has_quotes: bool) -> u8 {
    let unquoted = || head.split(|byte| has_quotes && *byte == b'"').step_by(2);
    let has = |wanted: u8| unquoted().any(|text| text.contains(&wanted));
    if !has(b'\n') && has(b'\r') { b'\r' } else { b'\n' }
}

/// Excel's first line `sep=;`, and its end.
pub(super) fn excel_delimiter(head: &[u8], line_end: u8) -> Option<(u8, usize)> {
    let end = memchr::memchr(line_end, head)?;
    match head[..end].strip_prefix(b"sep=")? {
        [delimiter] | [delimiter, b'\r'] if !b"\"\r\n".contains(delimiter) => {
            Some((*delimiter, end + 1))
        }
        _ => None,
    }
}

/// With no header to go by: the delimiter that gives the most rows their width.
fn marks_for_width(
    head: &[u8],
    start: usize,
    candidates: impl Iterator<Item = Marks>,
    width: usize,
) -> Result<Marks, BodyError> {
    let rank = |marks: Marks| {
        let mut rows = Rows::new(head, start, marks, Some(width));
        let fits = std::iter::from_fn(|| {
            let row = rows.next_row()?;
            let ends_in_delimiter = row.width == Some(width + 1) && rows.ends_in_delimiter();
            Some(!row.names_fields && (row.width == Some(width) || ends_in_delimiter))
        });
        let fitting = fits.take(HEAD_ROWS).filter(|fits| *fits).count();
        // Values often hold the other delimiters, and seldom a tab.
        (fitting, fitting > 0 && width > 1 && marks.delimiter == b'\t')
    };
    let mut ranked: Vec<_> = candidates.map(|marks| (rank(marks), marks)).collect();
    ranked.sort_by_key(|(rank, _)| Reverse(*rank));
    match ranked[..] {
        [(best, first), (next, second), ..] if best == next && best.0 > 0 && width > 1 => {
            let [first, second] = [first, second].map(|marks| char::from(marks.delimiter));
            Err(BodyError::Header(format!(
                "the delimiter could be `{first}` or `{second}`; set the stream's `delimiter`"
            )))
        }
        _ => Ok(ranked[0].1),
    }
}

/// The declared fields that are read from a column, each with that column's name.
fn wanted_columns(stream: &Stream) -> impl Iterator<Item = (usize, &str)> {
    column_names(stream.declared_fields())
}

/// The same for the implied fields, with names as [`normal`] gives them.
fn implied_names(stream: &Stream) -> Vec<(usize, String)> {
    let implied = column_names(&stream.fields).filter(|(at, _)| stream.fields[*at].is_implied);
    implied.map(|(field, name)| (field, normal(name.as_bytes()))).collect()
}

fn column_names(fields: &[Field]) -> impl Iterator<Item = (usize, &str)> {
    fields.iter().enumerate().filter_map(|(index, field)| match &field.source {
        FieldSource::Path(path) => Some((index, &path.text[..])),
        _ => None,
    })
}

/// The header is the row near the top that names the most of the stream's columns. Of equals, a
/// lone cell above a wider row is a title and loses, and then the highest and the widest wins.
fn find_header(
    stream: &Stream,
    head: &[u8],
    start: usize,
    candidates: impl Iterator<Item = Marks>,
) -> Result<(Marks, Vec<String>, usize), BodyError> {
    // By each column's name, how many fields read it.
    let mut wanted = HashMap::<String, usize>::default();
    let is_optional = |(field, _): &(usize, &str)| stream.fields[*field].candidate.is_some();
    let optional: Vec<_> = column_names(&stream.fields).filter(is_optional).collect();
    for (_, name) in wanted_columns(stream).chain(optional.iter().copied()) {
        *wanted.entry(normal(name.as_bytes())).or_default() += 1;
    }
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
            let named = names.iter().filter_map(|name| wanted.get_key_value(name));
            let named: usize = HashMap::from_iter(named).into_values().sum();
            let below = found.get(index + 1).map_or(names.len(), |(below, _)| below.len());
            let is_title = names.len() == 1 && below > 1;
            let rank = (named, !is_title, Reverse(*end), names.len());
            if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                let is_full = |(above, _): &(Vec<String>, usize)| {
                    above.len() == names.len() && !above.iter().any(String::is_empty)
                };
                let is_below_data = names.len() > 1 && found[..index].iter().any(is_full);
                best = Some((rank, (marks, names.clone(), *end, is_below_data)));
            }
        }
    }
    let problem = match best {
        None => "found no header row",
        Some(((named, ..), (.., true)))
            if named >= wanted.values().sum::<usize>() - optional.len() =>
        {
            "the header is below a full row, which may be data; move the header to the top"
        }
        Some((_, (marks, names, end, _))) => return Ok((marks, names, end)),
    };
    Err(BodyError::Header(problem.into()))
}

fn bind(stream: &Stream, names: &[String]) -> Result<Columns, BodyError> {
    // By name, the only column that has it, or `None` if several do.
    let mut by_name = HashMap::default();
    for (column, name) in names.iter().enumerate() {
        by_name.entry(name).and_modify(|only| *only = None).or_insert(Some(column));
    }
    let mut columns = Vec::new();
    for (field, wanted) in wanted_columns(stream) {
        let name = normal(wanted.as_bytes());
        let problem = match by_name.get(&name) {
            Some(&Some(column)) => {
                columns.push((field, column));
                continue;
            }
            Some(None) => format!("the header has two columns named `{wanted}`"),
            None => {
                let taken: Vec<_> =
                    wanted_columns(stream).map(|it| normal(it.1.as_bytes())).collect();
                let spare = names.iter().filter(|name| !taken.contains(name));
                let help = match bidtally_expr::nearest(&name, spare.map(String::as_str)) {
                    Some(near) => format!("did you mean `{}`?", excerpt(near.as_bytes())),
                    None => NO_HEADER_HELP.into(),
                };
                let found = excerpt(names.join(", ").as_bytes());
                format!("the header has no column `{wanted}` (it has: {found}); {help}")
            }
        };
        return Err(BodyError::Header(problem));
    }
    // Files may differ in which of a field's columns they have, but each must have one.
    for field in stream.declared_fields() {
        let FieldSource::FirstOf { paths, .. } = &field.source else { continue };
        if !paths.iter().any(|path| by_name.contains_key(&normal(path.text.as_bytes()))) {
            let wanted = paths.iter().map(|path| &path.text[..]).collect::<Vec<_>>().join("` or `");
            let found = excerpt(names.join(", ").as_bytes());
            return Err(BodyError::Header(format!(
                "the header has no column `{wanted}` (it has: {found}); {NO_HEADER_HELP}"
            )));
        }
    }
    Ok(columns)
}
