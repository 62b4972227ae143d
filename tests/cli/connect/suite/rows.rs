//! Rows as a connector reads them back, and how they are compared with the tally.

use std::collections::BTreeMap;

use bidtally_expr::parse_decimal;
use serde_json::Value;

use super::Case;

/// A JSON object by column. Numbers may be text, decimals may end in zeros, times are in UTC with
/// a `T` or a space, and other members are ignored.
pub type Row = Value;

/// A time, a string that may be NULL, a `uint`, a count and a decimal.
pub const TOTAL_COLUMNS: [&str; 5] = ["window_start", "site", "slot", "hits", "cost"];

/// Reads a client's output, a row to a line. An empty cell, `NULL` or `\N` is NULL, and the suite
/// sends no text that needs quotes.
pub fn split_rows(text: &str, separator: char, columns: &[&str]) -> Vec<Row> {
    let cell = |text| if matches!(text, "" | "NULL" | "\\N") { Value::Null } else { text.into() };
    let row = |line| columns.iter().copied().zip(str::split(line, separator).map(cell)).collect();
    text.lines().map(row).collect()
}

/// The totals that a `files` sink wrote as CSV to a folder.
pub fn csv_totals(case: &Case, folder: &str) -> Vec<Row> {
    let rows = case.folder.rows(&format!("{folder}/{}", case.name));
    split_rows(&rows.join("\n"), ',', &TOTAL_COLUMNS)
}

/// Keeps the row with the highest `revision` for each window and key, as a reader of a log does.
pub fn latest_revisions(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| spell(row, "revision").parse::<u64>().unwrap());
    let keyed = rows.into_iter().map(|row| (line(&row, &TOTAL_COLUMNS[..3]), row));
    keyed.collect::<BTreeMap<_, _>>().into_values().collect()
}

/// A cell, in one spelling whichever system stored it.
pub(super) fn spell(row: &Row, column: &str) -> String {
    let text = row[column].as_str().map_or_else(|| row[column].to_string(), str::to_owned);
    match column {
        "window_start" => text.chars().take(19).collect::<String>().replace(' ', "T"),
        "cost" | "spend" | "balance" => {
            parse_decimal(text.as_bytes()).map(|decimal| decimal.to_string()).unwrap_or(text)
        }
        _ => text,
    }
}

fn line(row: &Row, columns: &[&str]) -> String {
    columns.iter().map(|column| spell(row, column)).collect::<Vec<_>>().join(",")
}

/// Whether the rows are the same in any order, each as many times.
pub(super) fn compare(actual: &[Row], expected: &[Row], columns: &[&str]) -> Result<(), String> {
    let mut surplus = BTreeMap::<String, i64>::new();
    for (rows, sign) in [(actual, 1), (expected, -1)] {
        rows.iter().for_each(|row| *surplus.entry(line(row, columns)).or_default() += sign);
    }
    let first = |sign: i64| -> Vec<_> {
        surplus.iter().filter(|(_, count)| count.signum() == sign).map(|it| it.0).take(5).collect()
    };
    let (unexpected, missing) = (first(1), first(-1));
    if unexpected.is_empty() && missing.is_empty() {
        return Ok(());
    }
    let (found, wanted) = (actual.len(), expected.len());
    Err(format!("{found} rows for {wanted}; unexpected {unexpected:?}; missing {missing:?}"))
}
