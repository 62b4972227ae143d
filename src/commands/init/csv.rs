//! Finds a CSV sample's header, its rows of totals, and the texts that stand for NULL.

use std::collections::HashSet;

use anyhow::bail;
use bidtally_decode::{Head, Table, TableRow as Row, is_missing_number};
use bidtally_plan::{DecimalMark, Format, Step};

use super::draft::{list, quoted};
use super::sample::{Column, Sample};

const NULLS: [&str; 3] = ["null", "NULL", "\\N"];
/// Among words these may be values: `NA` is Namibia.
const NULLS_AMONG_NUMBERS: [&str; 6] = ["NA", "N/A", "n/a", "#N/A", "NaN", "None"];
/// As many as the decoder looks through for a header.
const TITLE_ROWS_MAX: usize = 20;
const UNKNOWN_FORMAT: &str = "it is neither JSON nor CSV, nor an access log of a known layout; \
    for a log, set `format = \"access_log\"` and `log_format` by hand";

pub fn sample(head: &Head) -> anyhow::Result<Sample> {
    let Table { delimiter, is_log, rows, ragged_rows, footer_rows } = head.table();
    let rows = &rows[if is_log { 0 } else { title_rows(&rows) }..];
    let Some(first) = rows.first().filter(|first| is_log || is_of_table(first)) else {
        bail!(UNKNOWN_FORMAT);
    };
    if is_log && rows.len() == 1 && footer_rows > 0 {
        bail!("no line has the {} values that its `#Fields:` line names", first.cells.len());
    }
    let has_header = is_log || is_header(first, &rows[1..]);
    // Free text has its commas anywhere, whereas a table has only the odd broken row.
    let odd_rows = ragged_rows + if has_header { 0 } else { footer_rows };
    if !is_log && odd_rows > 2 && 5 * odd_rows > rows.len() {
        bail!(
            "{odd_rows} of its lines differ from the rest in their number of cells, so {UNKNOWN_FORMAT}"
        );
    }
    let mut settings = vec!["format = \"csv\"".to_owned()];
    let mut names = Vec::new();
    for (index, cell) in first.cells.iter().enumerate() {
        names.push(match (has_header, str::from_utf8(cell)) {
            (true, Ok(name)) => name.trim().to_owned(),
            (true, Err(_)) => bail!("the name of column {} cannot be read", index + 1),
            (false, _) => format!("column_{}", index + 1),
        });
    }
    if !has_header {
        settings.push(format!("delimiter = {}", quoted(&char::from(delimiter).to_string())));
        settings.push("# The sample has no header. Rename the columns here and below.".into());
        settings.push(format!("columns = {}", list(&names)));
    }

    // Joined files repeat their header.
    let mut data: Vec<_> = rows.iter().filter(|row| !has_header || *row != first).collect();
    if data.iter().any(|row| !row.is_labelled_total) {
        data.retain(|row| !row.is_labelled_total);
    }
    if has_header && !is_log {
        take_unlabelled_totals(&mut data, head.is_partial);
    }
    // The W3C format has its times in UTC, unless IIS was told to log `time-local`.
    let is_utc = is_log && names.iter().any(|name| name == "time");
    let mut columns = Vec::new();
    let lowered: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
    for (index, name) in names.into_iter().enumerate() {
        // No path can single out such a column.
        if name.is_empty() || lowered.iter().filter(|other| **other == lowered[index]).count() > 1 {
            continue;
        }
        let cells = data.iter().map(|row| row.cells[index].trim_ascii());
        let is_null = |cell: &[u8]| cell.is_empty() || (is_log && cell == b"-");
        columns.push(Column {
            values: cells.filter(|cell| !is_null(cell)).map(Box::from).collect(),
            is_unnamed: !has_header,
            ..Column::at(vec![Step::Member(name)])
        });
    }
    let nulls = nulls(&columns);
    columns.iter_mut().for_each(|column| column.values.retain(|value| !is_one_of(&nulls, value)));
    if !nulls.is_empty() {
        settings.push(format!("nulls = {}", list(&[&[""], &nulls[..]].concat())));
    }
    let sample = Sample::new(Format::Csv, if is_log { "a W3C log" } else { "CSV" });
    Ok(Sample { records: data.len(), columns, settings, is_utc, ..sample })
}

/// Whether a first row may be a header or data, rather than binary, prose or a line of a log.
fn is_of_table(Row { cells, .. }: &Row) -> bool {
    let words = |cell: &[u8]| cell.split(|byte| *byte == b' ').count();
    let is_clock = |text: &[u8]| matches!(text, [b':', b'0'..=b'5', _, b':', b'0'..=b'5']);
    let is_logged = |cell: &Vec<u8>| words(cell) > 6 && cell.windows(5).any(is_clock);
    let is_prose = (cells.len() == 1 && words(&cells[0]) > 4) || cells.iter().any(is_logged);
    !is_prose && !cells.iter().any(|cell| cell.contains(&0))
}

/// A spreadsheet pads a title with empty cells to the table's width.
fn title_rows(rows: &[Row]) -> usize {
    let filled = |row: &Row| row.cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
    let top = || rows.iter().take(TITLE_ROWS_MAX);
    let fullest = top().map(filled).max().unwrap_or(0);
    let titles = top().take_while(|row| filled(row) <= 2 && filled(row) < fullest).count();
    if rows.get(titles).is_some_and(|row| is_header(row, &rows[titles + 1..])) { titles } else { 0 }
}

/// A header has no number or date, and its names do not come again as values.
fn is_header(row: &Row, below: &[Row]) -> bool {
    let is_value = |cell: &[u8]| {
        cell.iter().any(u8::is_ascii_digit)
            && cell.iter().all(|byte| b"0123456789+-.,:/ TZ".contains(byte))
    };
    let recurs = |other: &Row| {
        let mut pairs = other.cells.iter().zip(&row.cells);
        other != row && pairs.any(|(cell, name)| !name.is_empty() && cell == name)
    };
    let has_numbers = below.iter().take(100).flat_map(|row| &row.cells).any(|cell| is_value(cell));
    !row.cells.iter().any(|cell| is_value(cell)) && (has_numbers || !below.iter().any(recurs))
}

/// Meta's exports start with a row of totals that has no label, and Display & Video 360's end with
/// one. The stream will leave it out, so it must not shape the config.
fn take_unlabelled_totals(data: &mut Vec<&Row>, is_partial: bool) {
    for place in [0, data.len().saturating_sub(1)].into_iter().take(data.len()) {
        let mut others = data.clone();
        let row = others.remove(place);
        if row.cells.iter().any(Vec::is_empty) && row.holds_sums_of(&others, is_partial) {
            return *data = others;
        }
    }
}

fn is_number(cell: &[u8]) -> bool {
    let marks = [DecimalMark::Point, DecimalMark::Comma];
    marks.into_iter().any(|mark| Table::plain_number(cell, mark).is_some())
}

fn nulls(columns: &[Column]) -> Vec<&'static str> {
    let known = [&NULLS[..], &NULLS_AMONG_NUMBERS].concat();
    let (mut seen, mut among_words) = (HashSet::new(), HashSet::new());
    for column in columns {
        if column.all(|value| !is_one_of(&known, value)) {
            continue;
        }
        let is_missing = |value: &[u8]| is_missing_number(value) || is_one_of(&known, value);
        let is_numeric = column.values.iter().any(|value| is_number(value))
            && column.all(|value| is_number(value) || is_missing(value));
        for value in column.values.iter().filter(|value| is_one_of(&known, value)) {
            seen.insert(&value[..]);
            among_words.extend((!is_numeric).then_some(&value[..]));
        }
    }
    let is_null = |text: &&str| {
        seen.contains(text.as_bytes())
            && (NULLS.contains(text) || !among_words.contains(text.as_bytes()))
    };
    known.into_iter().filter(is_null).collect()
}

fn is_one_of(texts: &[&str], value: &[u8]) -> bool {
    texts.iter().any(|text| text.as_bytes() == value)
}
