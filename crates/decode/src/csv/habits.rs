//! Learns from the first rows of a file how its writer ends rows and spells numbers.

use bidtally_expr::Type;
use bidtally_plan::{DecimalMark, Stream};

use super::dialect::Dialect;
use super::numbers::{FileMark, Written, currency_code};
use super::rows::Rows;

impl Dialect {
    /// Sets the width, the decimal mark and the currencies from the rows below the header.
    pub(super) fn learn_habits(&mut self, stream: &Stream, head: &[u8]) {
        self.width = self.usual_width(head);
        let (mut rows, mut columns) = (self.rows(head, 0), self.columns.clone());
        let (mut points, mut commas, mut currencies) = (0, 0, Vec::new());
        let (mut has_whole, mut has_round_thousand) = (false, false);
        while let Some(row) = rows.next_row() {
            if let Some(moved) = self.header_in(&rows, &row, head) {
                columns = moved;
                continue;
            }
            let numbers =
                columns.iter().filter(|(field, _)| stream.fields[*field].column.ty.is_number());
            for &(field, column) in numbers.filter(|_| self.fits(&rows, &row)) {
                let cell = rows.cells.get(column).map_or(&[][..], |cell| cell.raw(head));
                let is_decimal = stream.fields[field].column.ty == Type::Decimal;
                if cell.iter().all(u8::is_ascii_digit) {
                    has_whole |= is_decimal && !matches!(cell, b"" | b"0");
                    continue;
                }
                let Some(written) = Written::of(cell) else { continue };
                match written.evident_mark() {
                    Some(DecimalMark::Point) => points += 1,
                    Some(DecimalMark::Comma) => commas += 1,
                    None => has_round_thousand |= is_decimal && written.may_be_round_thousand(),
                }
                if !written.currency.is_empty() {
                    let code = currency_code(written.currency);
                    currencies.resize(currencies.len().max(field + 1), None);
                    // A column with several signs has none that can be dropped.
                    currencies[field] =
                        Some(if currencies[field].unwrap_or(code) == code { code } else { 0 });
                }
            }
        }
        self.currencies = currencies.into_iter().map(Option::unwrap_or_default).collect();
        self.decimal_mark = match (stream.decimal_mark, points, commas) {
            (Some(mark), ..) => FileMark::Known(mark),
            (None, 1.., 0) => FileMark::Known(DecimalMark::Point),
            (None, 0, 1..) => FileMark::Known(DecimalMark::Comma),
            // Semicolons are what spreadsheets use where the comma is the decimal mark.
            _ if self.marks.delimiter == b';' => FileMark::Unknown,
            // A writer of fractions that keeps the zeros of `1.200` would not leave `950` bare.
            (None, 0, 0) if has_whole && has_round_thousand && self.marks.delimiter != b',' => {
                FileMark::Unknown
            }
            (None, 0, 0) => FileMark::LikelyPoint,
            _ if points > commas => FileMark::MostlyPoint,
            _ => FileMark::Unknown,
        };
    }

    /// A last delimiter is ignored only if most rows have one. In a lone row, it more likely shows
    /// that a stray delimiter has moved the cells along.
    fn usual_width(&self, head: &[u8]) -> usize {
        const ROWS_MAX: usize = 100;
        let named = self.names.len();
        let mut rows = Rows::new(head, 0, self.marks, Some(named));
        let (mut all, mut longer, mut shorter) = (0, 0, 0);
        while let Some(row) = rows.next_row().filter(|_| all < ROWS_MAX) {
            if !rows.is_blank(&row) {
                all += 1;
                longer += usize::from(row.width == Some(named + 1) && rows.ends_in_delimiter());
                shorter += usize::from(row.width.is_some_and(|width| width + 1 == named));
            }
        }
        if 2 * shorter > all && self.names.last().is_some_and(String::is_empty) {
            return named - 1;
        }
        named + usize::from(2 * longer > all)
    }
}
