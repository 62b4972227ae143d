//! Tells the label of a row of totals.

use memchr::memmem;

use crate::csv::dialect::normal;
use crate::csv::rows::{Cell, Marks};

/// A label stands among a report's dimensions, which come first.
const COLUMNS_MAX: usize = 8;
/// Labels that are a whole cell, parted by commas.
const LABELS: &str = "total,totals,totale,totaal,subtotal,grand total,total general,total général,\
    gesamt,gesamtergebnis,gesamtsumme,summe,итого,合計,总计";
/// Phrases that some reports start a label with.
const PHRASES: &str = "overall,all campaigns,results from";
/// Every label and phrase holds one of these, in any usual case.
const PARTS: &str = "ota,OTA,esamt,umme,того,合計,总计,verall,ll campaigns,esults from";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// It may also be the name of a site or a campaign.
    Bare,
    /// Such as `Total: Search`, in the first cell that holds a word.
    Subtotal,
    /// It has other words too, as `Total of 3 results` does, and so has `Total Wine`.
    Loose,
    /// The row has nothing where its neighbour has a name.
    Absent,
}

impl Label {
    /// How many columns must be true sums of several rows. One alone may be so by chance.
    pub fn sums_min(self) -> usize {
        match self {
            Self::Bare | Self::Subtotal => 0,
            Self::Loose => 1,
            Self::Absent => 2,
        }
    }

    /// Whether ordinary rows often have it, so that sums which disagree are no cause for doubt.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::Loose | Self::Absent)
    }
}

/// Whether the line at the start of a text has no letter, and its first or second cell is empty.
pub(super) fn may_be_absent(text: &[u8], Marks { delimiter, line_end, .. }: Marks) -> bool {
    let len = text.iter().position(|byte| *byte == line_end || byte.is_ascii_alphabetic());
    let line = &text[..len.unwrap_or(text.len())];
    let mut cells = line.split(|byte| *byte == delimiter).take(2);
    text.get(line.len()).is_none_or(|byte| *byte == line_end)
        && line.contains(&delimiter)
        && cells.any(|cell| matches!(cell, b"" | b"\"\""))
}

/// Whether a row has an empty cell where its neighbour, which has these [`names`], has a word.
pub(super) fn is_absent(cells: &[Cell], neighbour: &[String], text: &[u8]) -> bool {
    let mut pairs = cells.iter().zip(neighbour);
    pairs.any(|(cell, name)| cell.raw(text).is_empty() && name.contains(char::is_alphabetic))
}

/// A search that is much quicker than splitting rows, since one thread does it for all.
/// `guesses` has it find the labels that are [guesses](Label::is_guess) too.
pub(super) fn may_be_in(text: &[u8], marks: Marks, guesses: bool) -> bool {
    let mut line_starts = memchr::memchr_iter(marks.line_end, text).map(|end| end + 1).chain([0]);
    has_word(text, marks.delimiter, guesses)
        || (guesses && line_starts.any(|start| may_be_absent(&text[start..], marks)))
}

/// Whether a label's last word ends a cell or, if `is_loose`, stands anywhere in one.
fn has_word(text: &[u8], delimiter: u8, is_loose: bool) -> bool {
    const BYTES_MAX: usize = 24;
    let is_label = |at: usize, part: &str| {
        let rest = &text[at..text.len().min(at + BYTES_MAX)];
        let ends = |byte: &u8| {
            *byte == delimiter || b"\":\r\n".contains(byte) || (is_loose && b" (-".contains(byte))
        };
        let end = rest[part.len()..].iter().position(ends).map_or(rest.len(), |it| it + part.len());
        let rest = normal(&rest[..end]);
        LABELS.split(',').chain(PHRASES.split(',')).any(|label| label.ends_with(&rest))
    };
    PARTS.split(',').any(|part| memmem::find_iter(text, part).any(|at| is_label(at, part)))
}

/// The cells of a row where a label could be, as [`normal`] gives them.
pub(super) fn names(cells: &[Cell], text: &[u8]) -> Vec<String> {
    cells.iter().take(COLUMNS_MAX).map(|cell| normal(cell.raw(text))).collect()
}

/// A row's label and its column. `above` has the [`names`] of the row before.
pub(super) fn find(cells: &[Cell], above: &[String], text: &[u8]) -> Option<(usize, Label)> {
    let cells = cells.iter().take(COLUMNS_MAX).map(|cell| cell.raw(text)).enumerate();
    let is_word = |cell: &[u8]| cell.iter().any(|it| it.is_ascii_alphabetic() || !it.is_ascii());
    let (first, _) = cells.clone().find(|(_, cell)| is_word(cell))?;
    // What the search would miss must be no label, or the splitting of a file would matter.
    let mut found = cells.filter(|(_, cell)| has_word(cell, b'"', true));
    let mut plain = found.clone().filter(|(_, cell)| has_word(cell, b'"', false));
    let known = plain.find_map(|(column, cell)| {
        let name = normal(cell);
        let (word, rest) = name.split_once(':').unwrap_or((&name, ""));
        let is_label = LABELS.split(',').any(|label| label == word.trim_end());
        // A spreadsheet names a subtotal after its group, as in `Brand Total`.
        let group = word.strip_suffix(" total");
        let names_group = group.is_some() && group == above.get(column).map(String::as_str);
        match rest {
            "" if is_label || names_group => Some((column, Label::Bare)),
            _ if is_label && column == first => Some((column, Label::Subtotal)),
            _ => None,
        }
    });
    let is_loose = |(_, cell): &(usize, &[u8])| {
        let name = format!(" {} ", normal(cell).replace([':', '(', '-'], " "));
        LABELS.split(',').chain(PHRASES.split(',')).any(|it| name.contains(&format!(" {it} ")))
    };
    known.or_else(|| found.find(is_loose).map(|(column, _)| (column, Label::Loose)))
}
