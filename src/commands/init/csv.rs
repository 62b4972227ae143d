//! Finds a CSV sample's header, if it has one, and the texts that stand for NULL.

use std::collections::HashSet;

use anyhow::bail;
use bidtally_decode::{Head, Table};
use bidtally_plan::Step;

use super::draft::{list, quoted};
use super::sample::{Column, Sample};
use super::types::is_number;

const NULLS: [&str; 3] = ["null", "NULL", "\\N"];
/// Among words these may be values: `NA` is Namibia.
const NULLS_AMONG_NUMBERS: [&str; 6] = ["NA", "N/A", "n/a", "#N/A", "NaN", "-"];
const TITLE_ROWS_MAX: usize = 10;

type Row = Vec<Vec<u8>>;

pub fn sample(head: &Head) -> anyhow::Result<Sample> {
    let Table { delimiter, rows } = head.table();
    let rows = &rows[title_rows(&rows)..];
    let is_text = |row: &Row| !row.iter().any(|cell| cell.contains(&0));
    let is_prose = |row: &Row| row.len() == 1 && row[0].split(|byte| *byte == b' ').count() > 4;
    let Some(first) = rows.first().filter(|first| is_text(first) && !is_prose(first)) else {
        bail!(
            "it is neither JSON nor CSV; for an nginx log, set `format = \"access_log\"` by hand"
        );
    };
    let has_header = is_header(first, &rows[1..]);
    let mut settings = vec!["format = \"csv\"".to_owned()];
    let mut names = Vec::new();
    for (index, cell) in first.iter().enumerate() {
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
    let has_total_row = data.len() > 1 && data.pop_if(|row| is_total(row)).is_some();
    let mut columns = Vec::new();
    let lowered: Vec<_> = names.iter().map(|name| name.to_lowercase()).collect();
    for (index, name) in names.into_iter().enumerate() {
        // No path can single out such a column.
        if name.is_empty() || lowered.iter().filter(|other| **other == lowered[index]).count() > 1 {
            continue;
        }
        let cells = data.iter().map(|row| row[index].trim_ascii());
        let values = cells.filter(|cell| !cell.is_empty()).map(Box::from).collect();
        let (steps, is_unnamed) = (vec![Step::Member(name)], !has_header);
        columns.push(Column { steps, values, is_unnamed, ..Column::default() });
    }
    let nulls = nulls(&columns);
    columns.iter_mut().for_each(|column| column.values.retain(|value| !is_one_of(&nulls, value)));
    if !nulls.is_empty() {
        settings.push(format!("nulls = {}", list(&[&[""], &nulls[..]].concat())));
    }
    Ok(Sample { is_csv: true, records: data.len(), columns, settings, has_total_row })
}

/// A spreadsheet pads a title with empty cells to the table's width.
fn title_rows(rows: &[Row]) -> usize {
    let filled = |row: &Row| row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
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
        other != row && other.iter().zip(row).any(|(cell, name)| !name.is_empty() && cell == name)
    };
    let has_numbers = below.iter().take(100).flatten().any(|cell| is_value(cell));
    !row.iter().any(|cell| is_value(cell)) && (has_numbers || !below.iter().any(recurs))
}

/// Reports often end with a row that sums the rest.
fn is_total(row: &Row) -> bool {
    let label = row.iter().map(|cell| cell.trim_ascii()).find(|cell| !cell.is_empty());
    let label = String::from_utf8_lossy(label.unwrap_or_default()).to_lowercase();
    ["total", "totals", "grand total"].contains(&label.trim_end_matches(':'))
}

fn nulls(columns: &[Column]) -> Vec<&'static str> {
    let known = [&NULLS[..], &NULLS_AMONG_NUMBERS].concat();
    let (mut seen, mut among_words) = (HashSet::new(), HashSet::new());
    for column in columns {
        let is_numeric = column.values.iter().any(|value| is_number(value, true))
            && column.all(|value| is_number(value, true) || is_one_of(&known, value));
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
