//! Tells the label of a row of totals.

use memchr::memmem;

use crate::csv::dialect::normal;
use crate::csv::rows::{Cell, Marks};

/// A label stands among a report's dimensions, which come first.
const COLUMNS_MAX: usize = 8;
const LABELS: [&str; 11] = [
    "total",
    "totals",
    "totale",
    "subtotal",
    "grand total",
    "total general",
    "total général",
    "gesamt",
    "gesamtergebnis",
    "gesamtsumme",
    "合計",
];
/// Every label holds one of these, in any usual case.
const LABEL_PARTS: [&str; 4] = ["otal", "OTAL", "esamt", "合計"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// It may also be the name of a site or a campaign.
    Bare,
    /// Such as `Total: Search`, in the first cell that is not blank.
    Subtotal,
    /// The row names nothing.
    Absent,
}

impl Label {
    /// How many columns must be true sums of several rows. One alone may be so by chance.
    pub fn sums_min(self) -> usize {
        if self == Self::Absent { 2 } else { 0 }
    }
}

/// Whether the line at the start of a text has an empty first cell, and no letter.
pub(super) fn is_absent(text: &[u8], Marks { delimiter, line_end, .. }: Marks) -> bool {
    let mut line = text.iter().take_while(|byte| **byte != line_end);
    text.strip_prefix(b"\"\"").unwrap_or(text).first() == Some(&delimiter)
        && !line.any(u8::is_ascii_alphabetic)
}

/// Whether any line is as [`is_absent`] says.
pub(super) fn may_be_absent_in(text: &[u8], marks: Marks) -> bool {
    let starts = memchr::memchr_iter(marks.line_end, text).map(|end| end + 1);
    starts.chain([0]).any(|start| is_absent(&text[start..], marks))
}

/// A search that is much quicker than splitting rows, since one thread does it for all.
pub(super) fn may_be_in(text: &[u8], delimiter: u8) -> bool {
    const BYTES_MAX: usize = 24;
    let ends_label = |at: usize| {
        let rest = &text[at..text.len().min(at + BYTES_MAX)];
        let end = rest.iter().position(|byte| *byte == delimiter || b"\":\r\n".contains(byte));
        let rest = normal(&rest[..end.unwrap_or(rest.len())]);
        LABELS.iter().any(|label| label.ends_with(&rest))
    };
    LABEL_PARTS.iter().any(|part| memmem::find_iter(text, part).any(ends_label))
}

/// The cells of a row where a label could be, as [`normal`] gives them.
pub(super) fn names(cells: &[Cell], text: &[u8]) -> Vec<String> {
    cells.iter().take(COLUMNS_MAX).map(|cell| normal(cell.raw(text))).collect()
}

/// A row's label and its column. `above` has the [`names`] of the row before.
pub(super) fn find(cells: &[Cell], above: &[String], text: &[u8]) -> Option<(usize, Label)> {
    let mut cells = cells.iter().take(COLUMNS_MAX).map(|cell| cell.raw(text)).enumerate();
    let (first, _) = cells.clone().find(|(_, cell)| !cell.iter().all(|it| b"- ".contains(it)))?;
    cells.find_map(|(column, cell)| {
        // What the search would miss must be no label, or the splitting of a file would matter.
        let name = may_be_in(cell, b'"').then(|| normal(cell))?;
        let (word, rest) = name.split_once(':').unwrap_or((&name, ""));
        let is_label = LABELS.contains(&word.trim_end());
        // A spreadsheet names a subtotal after its group, as in `Brand Total`.
        let group = word.strip_suffix(" total");
        let names_group = group.is_some() && group == above.get(column).map(String::as_str);
        match rest {
            "" if is_label || names_group => Some((column, Label::Bare)),
            _ if is_label && column == first => Some((column, Label::Subtotal)),
            _ => None,
        }
    })
}
